# The weights fit; their gradients do not, and the failure is on autograd's thread.
# cause: gradients
# names: model

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])
model = build(0.6)

# %% oom
model(torch.randn(4, 8192, device="cuda")).sum().backward()
