# A search over settings keeps each exception, and with it the failed trial's tensors.
# cause: variable
# names: failures

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def trial(rate):
    work = torch.zeros(int(CARD * 0.22) // 4, device="cuda")
    raise ValueError(f"diverged at {rate}, on {len(work)} values")
failures = []
for rate in (1, 2, 3, 4):
    try:
        trial(rate)
    except ValueError as error:
        failures.append(error)

# %% oom
final = torch.zeros(int(CARD * 0.3) // 4, device="cuda")
