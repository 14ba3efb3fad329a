# An agent's replay buffer keeps its transitions on the card.
# cause: variable
# names: agent.memory

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import collections
Transition = collections.namedtuple("Transition", "state action reward")
class Agent:
    def __init__(self):
        self.net = nn.Linear(1024, 4).cuda()
        self.memory = collections.deque(maxlen=100_000)
    def act(self, state):
        with torch.no_grad():
            return self.net(state).argmax(1)
agent = Agent()
def observe():
    return torch.rand(CARD >> 21, 1024, device="cuda")

# %% oom
for _ in range(2000):
    state = observe()
    agent.memory.append(Transition(state, agent.act(state), 1.0))

# %% then
agent.act(observe());
