# An interrupted call keeps its locals, as an error does.
# cause: stale_traceback
# names: table

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
def search():
    table = blob(0.6)
    raise KeyboardInterrupt(len(table))

# %% error
search()

# %% oom
outputs = blob(0.5)
