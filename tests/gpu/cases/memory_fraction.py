# The card has room, but a per-process cap set earlier forbids it.
# cause: memory_cap
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


torch.cuda.set_per_process_memory_fraction(0.25)

# %%
inputs = blob(0.2)

# %% oom
outputs = blob(0.2)

# %% fix
torch.cuda.set_per_process_memory_fraction(1.0)
outputs = blob(0.2)
