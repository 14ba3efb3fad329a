# A log of dicts keeps every validation loss, with its graph.
# cause: kept_graph
# names: log

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
net = nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
log = []

# %% oom
for step in range(120):
    loss = net(torch.randn(CARD >> 21, 1024, device="cuda")).abs().mean()
    log.append({"step": step, "loss": loss})
