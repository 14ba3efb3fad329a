# CuPy fails while PyTorch's cache has the card.
# cause: cache_starves_library
# names: -
# remedy: empty_cache

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import cupy
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
blob(0.8);

# %% oom
grid = cupy.empty(int(CARD * 0.5), dtype="uint8")
