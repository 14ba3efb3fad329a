# Embeddings are moved to the CPU without detach, so each keeps its graph on the card.
# cause: kept_graph
# names: embeddings

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Sequential(*[m for _ in range(6) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
model.eval()
def encode(rows):
    return model(torch.randn(rows, 1024, device="cuda")).mean(0).cpu()
embeddings = []

# %% oom
for _ in range(200):
    embeddings.append(encode(CARD >> 21))

# %% then
encode(CARD >> 21);
