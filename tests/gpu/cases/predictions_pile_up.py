# An evaluation loop keeps every batch of logits on the GPU.
# cause: variable
# names: results

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from transformers import GPT2Config, GPT2LMHeadModel
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(use_cache=False))
def batch(rows, length=512):
    return torch.randint(0, 50257, (rows, length), device="cuda")
model.eval()

# %% oom
results = {"logits": []}
with torch.no_grad():
    for _ in range(400):
        results["logits"].append(model(batch(16)).logits)

# %% fix
results.clear()
with torch.no_grad():
    model(batch(16))

# %% then
with torch.no_grad():
    model(batch(16))
