# Small long-lived tensors sit inside large cached segments, so the cache cannot be returned.
# cause: fragmentation
# names: summaries

# %%
import torch
from torch import nn

CARD = torch.cuda.get_device_properties(0).total_memory


def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")


def run(summaries):
    for _ in range(8):
        blob(0.1)  # scratch: freed at once, its segment stays cached
        summaries += [blob(0.001), blob(0.0985)]
    del summaries[1::2]
    return blob(0.3).numel()


# %% oom
summaries = []
run(summaries)

# %% fix
summaries.clear()
torch.cuda.empty_cache()
torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
run(summaries)
