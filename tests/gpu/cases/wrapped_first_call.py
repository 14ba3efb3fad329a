# The process's first CUDA call fails, and a library wraps the error.
# cause: request_too_large
# names: -


# %% oom
import torch
try:
    torch.empty(1 << 40, device="cuda")
except RuntimeError as error:
    raise ValueError("could not prepare the table") from error
