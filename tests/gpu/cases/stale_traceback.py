# A first failure leaves its locals alive, so a smaller retry that would fit fails too.
# cause: stale_traceback
# names: features

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


def run(share):
    features = blob(share)
    return blob(share).numel() + features.numel()


# %% oom
run(0.6)

# %% oom
run(0.3)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
import gc

gc.collect()
run(0.3)
