# The cache has taken the whole card, so cuBLAS cannot create its handle. The error does not say "out of memory".
# cause: cache_starves_library
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory

# %%
a = torch.ones(8, 8, device="cuda")
staging = torch.empty(torch.cuda.mem_get_info()[0] - (8 << 20), dtype=torch.uint8, device="cuda")
del staging

# %% oom
b = a @ a

# %% fix
torch.cuda.empty_cache()
b = a @ a
