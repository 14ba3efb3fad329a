# Each epoch that improves keeps a deep copy of the weights.
# cause: variable
# names: history

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import copy
def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])
model = build(0.08)
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
history = []

# %% oom
for epoch in range(30):
    optimizer.zero_grad()
    model(torch.randn(8, 8192, device="cuda")).square().mean().backward()
    optimizer.step()
    history.append({"epoch": epoch, "state": copy.deepcopy(model.state_dict())})

# %% then
model(torch.randn(8, 8192, device="cuda")).sum().backward()
