# One long sequence is too much without checkpointing.
# see: https://github.com/gke-labs/open-rl/pull/99
# cause: activations
# names: -
# remedy: gradient_checkpointing

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import tempfile
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
quiet = dict(output_dir=tempfile.mkdtemp(), report_to=[], disable_tqdm=True, save_strategy="no", max_steps=1)
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(vocab_size=512, hidden_size=256, intermediate_size=8192, num_hidden_layers=CARD >> 30, num_attention_heads=2, use_cache=False))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 512, (1, 12288))]
trainer = Trainer(model, TrainingArguments(per_device_train_batch_size=1, **quiet), train_dataset=rows)

# %% oom
trainer.train()
