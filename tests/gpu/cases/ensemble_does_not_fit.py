# The members of an ensemble do not fit together.
# cause: weights
# names: -

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])
class Ensemble(nn.Module):
    def __init__(self, members):
        super().__init__()
        self.members = nn.ModuleList(build(0.3) for _ in range(members))

# %% oom
ensemble = Ensemble(4)
