# A validation function sums its losses in a meter object, with no no_grad.
# cause: kept_graph
# names: meter

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Sequential(*[m for _ in range(6) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
class Meter:
    def __init__(self):
        self.total, self.count = 0, 0
    def update(self, value):
        self.total += value
        self.count += 1
def validate(batches):
    model.eval()
    meter = Meter()
    for _ in range(batches):
        meter.update(model(torch.randn(CARD >> 21, 1024, device="cuda")).square().mean())
    return meter.total.item() / meter.count

# %% oom
score = validate(200)

# %% then
with torch.no_grad():
    score = validate(200)
