# The cell that builds the model is run again while the first model is still bound.
# cause: duplicate_model
# names: model

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])


# %%
model = build(0.6)

# %% oom
model = build(0.6)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
del model
import gc

gc.collect()
model = build(0.6)
