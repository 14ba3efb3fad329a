# A lambda made in a function keeps the large table that it closed over.
# cause: variable
# names: lookup

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def make_lookup():
    table = torch.zeros(int(CARD * 0.7) // 4, device="cuda")
    return lambda i: table[i].item()
lookup = make_lookup()

# %% oom
result = torch.ones(int(CARD * 0.4) // 4, device="cuda")
