# room: 6
# remedy: leftover.buffer same
# devices:
# %%
features, labels = torch.randn(3000, 1000), torch.arange(3000) % 3
model = nn.Linear(1000, 3)
# %% oom
X = features.to(device)
y = labels.to(device)
model.to(X.device)
order, losses = torch.arange(len(X), device=X.device).flip(0), []
for i in range(0, len(X), 100):
    losses.append(F.cross_entropy(model(X[order[i : i + 100]]), y[order[i : i + 100]]).item())
# %% check
assert model.weight.is_cuda
result = losses
