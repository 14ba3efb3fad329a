# A forward hook stores every batch's features, under no_grad.
# cause: variable
# names: features

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()).cuda()
features = []
model[0].register_forward_hook(lambda module, inputs, output: features.append(output))

# %% oom
with torch.no_grad():
    for _ in range(200):
        model(torch.ones(CARD >> 20, 4096, device="cuda"))

# %% then
with torch.no_grad():
    model(torch.ones(CARD >> 20, 4096, device="cuda"))
