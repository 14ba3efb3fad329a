# JAX takes three quarters of the card when it starts.
# cause: outside_allocator
# names: JAX
# remedy: XLA_PYTHON_CLIENT_PREALLOCATE

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import jax.numpy as jnp
def blob(share):
    return torch.empty(int(CARD * share) // 4, device="cuda")
small = jnp.zeros(8).block_until_ready()

# %% oom
outputs = blob(0.4)
