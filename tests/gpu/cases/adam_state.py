# Weights and gradients fit; the first Adam step does not.
# cause: optimizer_state
# names: optimizer

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])


# %%
model = build(0.3)
optimizer = torch.optim.Adam(model.parameters())

# %% oom
model(torch.randn(4, 8192, device="cuda")).sum().backward()
optimizer.step()

# %% fix
torch.optim.SGD(model.parameters(), lr=0.1).step()
