# A validation loop in eval mode, without no_grad, sums losses that keep their graphs.
# cause: kept_graph
# names: total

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
total = 0
for _ in range(400):
    ids = batch(4)
    total = total + model(ids, labels=ids).loss

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
total = 0
import gc

gc.collect()
with torch.no_grad():
    for _ in range(60):
        ids = batch(4)
        total = total + model(ids, labels=ids).loss
