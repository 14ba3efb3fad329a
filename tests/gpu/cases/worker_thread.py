# A background thread fails, and the cell itself succeeds.
# cause: variable
# names: table

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import threading
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
table = blob(0.7)

# %% oom
worker = threading.Thread(target=blob, args=(0.5,))
worker.start()
worker.join()
