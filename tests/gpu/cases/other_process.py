# Another process holds most of the card.
# cause: other_process
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


import subprocess, sys

code = f"import torch; x = torch.empty({int(CARD * 0.7)}, dtype=torch.uint8, device='cuda'); print(flush=True); input()"
neighbour = subprocess.Popen(
    [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
_ready = neighbour.stdout.readline()

# %%
inputs = blob(0.1)

# %% oom
outputs = blob(0.3)

# %% fix
neighbour.communicate(b"\n")
outputs = blob(0.3)
