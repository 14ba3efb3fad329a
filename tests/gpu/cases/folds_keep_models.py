# Cross-validation keeps the model of every fold on the card.
# cause: variable
# names: results

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])
def train_fold():
    net = build(0.09)
    net(torch.randn(8, 8192, device="cuda")).sum().backward()
    return net, 0.9
results = {}

# %% oom
for fold in range(10):
    results[fold] = train_fold()

# %% then
train_fold();
