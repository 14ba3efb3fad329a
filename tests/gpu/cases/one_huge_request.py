# A distance matrix larger than the whole card.
# cause: request_too_large
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory

# %%
samples = torch.randn(600_000, 256, device="cuda")
centroids = torch.randn(90_000, 256, device="cuda")

# %% oom
labels = torch.cdist(samples, centroids).argmin(1)

# %% fix
labels = torch.cat([torch.cdist(part, centroids).argmin(1) for part in samples.split(20_000)])
