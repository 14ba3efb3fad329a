# GPT-2 training with a batch that the card cannot hold.
# cause: activations
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory
from transformers import GPT2Config, GPT2LMHeadModel

with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(use_cache=False))


def batch(rows, length=512):
    return torch.randint(0, 50257, (rows, length), device="cuda")


optimizer = torch.optim.AdamW(model.parameters())


def step(rows):
    ids = batch(rows)
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


# %%
step(2)

# %% oom
step(CARD >> 28)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
import gc

gc.collect()
step(CARD >> 31)
