# JAX fails while a PyTorch variable has the card.
# cause: variable
# names: table

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import os
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax.numpy as jnp
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
table = blob(0.8)

# %% oom
grid = jnp.zeros(CARD // 12).block_until_ready()
