# A convolutional network is trained on images at their full resolution.
# cause: activations
# names: -

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import timm
net = timm.create_model("resnet50").cuda()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
data = torch.utils.data.TensorDataset(torch.zeros(1, 3, 1024, 1024).expand(128, -1, -1, -1))

# %% oom
loader = torch.utils.data.DataLoader(data, batch_size=128)
for (images,) in loader:
    optimizer.zero_grad()
    net(images.cuda()).mean().backward()
    optimizer.step()
