# A prediction of shape (n, 1) less a target of shape (n,) makes an n by n tensor.
# cause: request_too_large
# names: -
# remedy: squeeze

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
model = nn.Linear(16, 1).cuda()
x, y = torch.randn(400_000, 16, device="cuda"), torch.randn(400_000, device="cuda")

# %% oom
prediction = model(x)
loss = ((prediction - y) ** 2).mean()
