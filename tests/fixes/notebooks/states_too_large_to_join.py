# room: 100
# remedy: pieces.model same
# says: `states` then never exists whole
# rehearse:
# %%
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 64), nn.Linear(64, 2048)

    def forward(self, x):
        return self.second(self.first(x).tanh()).view(len(x), 32, 64)


encoder, data = Encoder().to(device).eval(), torch.randn(30_000, 4).to(device)
# %% oom
with torch.no_grad():
    states = encoder(data)
    pooled = states.mean(1)
# %% check
result = pooled
