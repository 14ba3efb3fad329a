# Dead objects in reference cycles hold tensors until the collector runs.
# cause: garbage
# names: Node

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


import gc


class Node:
    def __init__(self):
        self.value = blob(0.05)
        self.root = self


# %% oom
gc.collect()
for _ in range(40):
    Node()

# %% fix
for _ in range(40):
    gc.collect()
    Node()
