# A tensor was the last expression of a cell, so deleting its variable frees nothing.
# cause: output_history
# names: Out[2]

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


# %%
embeddings = blob(0.6)
embeddings

# %%
del embeddings
torch.cuda.empty_cache()

# %% oom
scores = blob(0.5)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
# "%reset -f out" alone frees nothing: IPython keeps the value in two more places.
shell = get_ipython()
shell.displayhook.flush()
shell.displayhook._ = shell.displayhook.__ = shell.displayhook.___ = ""
for key in [key for key in shell.user_ns_hidden if key.strip("_").isdigit() or not key.strip("_")]:
    del shell.user_ns_hidden[key]
import gc

gc.collect()
scores = blob(0.5)
