# All distances between two sets of points are asked for at once.
# cause: request_too_large
# names: -

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
queries = torch.randn(400_000, 64, device="cuda")
corpus = torch.randn(500_000, 64, device="cuda")

# %% oom
nearest = torch.cdist(queries, corpus).argmin(dim=1)
