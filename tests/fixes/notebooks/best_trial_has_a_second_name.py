# room: 14
# remedy: trials.finished same
# devices:
# %%
X = torch.randn(8, 700).to(device)
# %% oom
trials, lowest = [], float("inf")
for seed in range(10):
    torch.manual_seed(seed)
    model = nn.Linear(700, 700).to(device)
    score = abs(seed - 2)
    trials.append(model)
    if score < lowest:
        lowest, best = score, model
prediction = best(X)
# %% check
assert len(trials) == 10 and best is trials[2]
result = prediction
