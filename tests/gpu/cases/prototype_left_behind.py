# The work has moved into a function, and the first cell's model is still there.
# cause: variable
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
def main():
    model = build(0.25)
    model(torch.randn(8, 8192, device="cuda")).sum().backward()
main()
