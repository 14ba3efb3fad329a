# A small slice keeps the whole storage that it was cut from.
# cause: variable
# names: first_rows

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


# %%
first_rows = [blob(0.2)[:10] for _ in range(4)]

# %% oom
outputs = blob(0.3)

# %% fix
first_rows = [row.clone() for row in first_rows]
outputs = blob(0.3)
