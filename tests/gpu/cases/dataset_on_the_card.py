# A data set that was moved to the card leaves a step no room.
# cause: variable
# names: features

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Sequential(*[m for _ in range(6) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
features = torch.zeros(int(CARD * 0.93) // 4096, 1024, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), 1e-4)

# %% oom
for start in range(0, 3):
    batch = features[start : start + (CARD >> 19)]
    model(batch).sum().backward()

# %% then
model(torch.zeros(CARD >> 22, 1024, device="cuda")).sum().backward()
