# A recurrent state carries the graph of every earlier step.
# cause: kept_graph
# names: hidden

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
cell = nn.GRUCell(1024, 1024).cuda().eval()
x = torch.randn(CARD >> 22, 1024, device="cuda")
hidden = torch.zeros_like(x)

# %% oom
for _ in range(400):
    hidden = cell(x, hidden)
