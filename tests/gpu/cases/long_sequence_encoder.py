# An encoder is trained on sequences that are too long for its batch.
# cause: activations
# names: -

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
encoder = nn.TransformerEncoder(layer, 24).cuda()
optimizer = torch.optim.AdamW(encoder.parameters())
def train_step(tokens):
    optimizer.zero_grad()
    loss = encoder(tokens).square().mean()
    loss.backward()
    optimizer.step()
    return loss
last = train_step(torch.randn(2, 64, 1024, device="cuda"))

# %% oom
batch_size = 256
last = train_step(torch.randn(batch_size, 512, 1024, device="cuda"))
