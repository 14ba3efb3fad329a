# A generator that was left half used keeps its locals.
# cause: variable
# names: batches

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def shuffled():
    everything = torch.zeros(int(CARD * 0.75) // 4096, 1024, device="cuda")
    for start in range(0, len(everything), 64):
        yield everything[start : start + 64].clone()
batches = shuffled()
first = next(batches)

# %% oom
weights = torch.zeros(int(CARD * 0.4) // 4, device="cuda")
