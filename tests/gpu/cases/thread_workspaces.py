# 128 threads each multiply one small matrix; each gets a cuBLAS workspace that no variable holds.
# cause: workspaces
# names: -

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


import threading

# %%
x = torch.randn(64, 64, device="cuda")
together = threading.Barrier(128)


def work():
    x @ x
    together.wait()


threads = [threading.Thread(target=work) for _ in range(128)]
for t in threads:
    t.start()
for t in threads:
    t.join()
size = torch.cuda.mem_get_info()[0] + (1 << 30)

# %% oom
table = torch.empty(size, dtype=torch.uint8, device="cuda")

# %% fix
torch._C._cuda_clearCublasWorkspaces()
table = torch.empty(size, dtype=torch.uint8, device="cuda")
