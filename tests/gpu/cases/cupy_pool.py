# CuPy keeps freed arrays in its own pool, out of the sight of PyTorch.
# cause: outside_allocator
# names: CuPy

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


import cupy

# %%
inputs = blob(0.05)
grid = cupy.empty(int(CARD * 0.7), dtype="uint8")
del grid

# %% oom
outputs = blob(0.4)

# %% fix
cupy.get_default_memory_pool().free_all_blocks()
outputs = blob(0.4)
