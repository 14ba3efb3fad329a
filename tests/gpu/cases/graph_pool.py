# A CUDA graph keeps its private pool: cached, yet usable by nothing else.
# cause: private_pool
# names: graph

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


# %%
out = torch.zeros(1, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out.copy_(blob(0.6).fill_(1)[:1])

# %% oom
outputs = blob(0.5)

# %% fix
del graph
outputs = blob(0.5)
