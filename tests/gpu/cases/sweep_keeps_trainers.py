# A sweep keeps each run's trainer, with its model and optimizer.
# cause: variable
# names: runs

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
def build(share, width=8192):
    depth = int(CARD * share) // (4 * width * width)
    return nn.Sequential(*[nn.Linear(width, width, device="cuda") for _ in range(depth)])
class Experiment:
    def __init__(self, rate):
        self.net = build(0.07)
        self.optimizer = torch.optim.SGD(self.net.parameters(), rate, momentum=0.9)
    def fit(self):
        self.net(torch.randn(8, 8192, device="cuda")).sum().backward()
        self.optimizer.step()
runs = []

# %% oom
for rate in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
    experiment = Experiment(rate)
    experiment.fit()
    runs.append(experiment)

# %% then
Experiment(0.1).fit()
