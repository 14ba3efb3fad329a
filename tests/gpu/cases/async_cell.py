# A cell with a top-level await fails.
# cause: variable
# names: table

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import asyncio
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
table = blob(0.7)
async def fetch():
    await asyncio.sleep(0)
    return blob(0.5)

# %% oom
outputs = await fetch()
