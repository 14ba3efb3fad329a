# validation_step keeps a slice of every batch of logits.
# see: https://github.com/Lightning-AI/pytorch-lightning/issues/8453
# cause: variable
# names: outputs
# remedy: detach().cpu()

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import lightning
class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.outputs = nn.Linear(8, 1 << 18), []
    def validation_step(self, x, index):
        # A slice, so it keeps all the logits.
        self.outputs.append(self.layer(x)[:, :4])
module = Classifier()
data = torch.utils.data.DataLoader(torch.ones(CARD >> 19, 8), batch_size=2048)
trainer = lightning.Trainer(devices=1, logger=False, enable_progress_bar=False, enable_checkpointing=False)

# %% oom
trainer.validate(module, data, verbose=False)
