# A memoised function keeps every result.
# cause: variable
# names: mask

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import functools
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
@functools.cache
def mask(length):
    return blob(0.1)
sizes = [len(mask(length)) for length in range(8)]

# %% oom
outputs = blob(0.3)
