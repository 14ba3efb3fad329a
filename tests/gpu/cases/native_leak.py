# Each solve leaks device memory in native code; gc and empty_cache get none of it back.
# cause: outside_allocator
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


import gc
from cuda.bindings import runtime


def solve():
    blob(0.1)
    torch.cuda.empty_cache()
    runtime.cudaMalloc(CARD // 33)


# %% oom
for _ in range(50):
    solve()
    gc.collect()
