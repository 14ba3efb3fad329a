# The model was deleted, but the optimizer still holds its weights and state.
# cause: variable
# names: optimizer

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])


# %%
model = build(0.2)
optimizer = torch.optim.Adam(model.parameters(), foreach=False)
model(torch.randn(4, 8192, device="cuda")).sum().backward()
optimizer.step()

# %%
del model
torch.cuda.empty_cache()

# %% oom
model = build(0.3)

# %% fix
del optimizer
import gc

gc.collect()
model = build(0.3)
