# A comprehension gathers every batch's output on the card, in a list that has no name yet.
# cause: variable
# names: [...]

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()).cuda().eval()

# %% oom
with torch.no_grad():
    outputs = torch.cat([model(torch.ones(CARD >> 20, 4096, device="cuda")) for _ in range(200)])
