"""No fix turns gradients off for work that a backward pass will go through."""

import pytest
import torch

from gpumem_widget.model.report import Effect
from tests.support import playing

NOTEBOOK = """\
# room: 3
# %%
layers = [m for _ in range(10) for m in (nn.Tanh(), nn.LayerNorm(512))]
model = nn.Sequential(nn.Linear(4, 512), *layers, nn.Linear(512, 3))
x = torch.randn(200, 4)
{make}
# %% oom
{work}
# %% check
{later}
assert model[0].weight.grad is not None
"""
WRAPPER = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = model
    def forward(self, x):
        self.penalty = self.inner(x).square().mean()
net = Net()"""
RECORDER = """\
class Recorder:
    def __init__(self, layer): layer.register_forward_hook(self.note)
    def note(self, layer, given, output): self.output = output
recorder = Recorder(model[-2])"""
HOOK = "seen = {}\nmodel[-2].register_forward_hook(lambda m, i, o: seen.update(last=o))"
SCORE = "def score(rows): return model(rows).sum()\nscore(x[:3]).backward()"
WORK = {
    "hook": (HOOK, "model(x)\nseen['last'].sum().backward()", ""),
    "hook of an object": (RECORDER, "model(x)\nrecorder.output.sum().backward()", ""),
    "attribute of a layer": (WRAPPER, "net(x)\nnet.penalty.backward()", ""),
    "retained gradient": ("", "out = model(x)\nout.retain_grad()", "out.sum().backward()"),
    "input of a saliency map": ("", "x.requires_grad_()\nout = model(x)", "out.sum().backward()"),
    "function that another cell trains by": (SCORE, "total = score(x).item()", "score(x[:3]).backward()"),
    "stored lambda": ("learn = lambda loss: loss.backward()", "out = model(x)\nlearn(out.sum())", ""),
    "lambda that reads a variable": ("learn = lambda: out.sum().backward()", "out = model(x)\nlearn()", ""),
    "lambda in a dict": ("do = {'learn': lambda loss: loss.backward()}", "out = model(x)\ndo['learn'](out.sum())", ""),
    "second name of a function": ("def f(loss): loss.backward()\nlearn = f", "out = model(x)\nlearn(out.sum())", ""),
    "second name of torch's": ("learn = torch.autograd.backward", "out = model(x)\nlearn(out.sum())", ""),
    "imported under another name": ("from torch.autograd import backward as learn", "out = model(x)\nlearn(out.sum())", ""),
    "closure": ("def make():\n    def f(loss): loss.backward()\n    return f\nlearn = make()", "out = model(x)\nlearn(out.sum())", ""),
    "partial": ("import functools\ndef f(k, loss): (k * loss).backward()\nlearn = functools.partial(f, 2)", "out = model(x)\nlearn(out.sum())", ""),
}  # fmt: skip


@pytest.mark.parametrize("kind", WORK)
def test_the_backward_pass_still_works(kernel, kind):
    make, work, later = WORK[kind]
    notebook = playing.parse(NOTEBOOK.format(make=make, work=work, later=later))
    edits = [remedy for remedy in kernel.fail(notebook).remedies if remedy.edits]
    assert edits
    for remedy in (remedy for remedy in edits if remedy.id != "lever.autocast"):
        kernel.from_the_top(notebook.edited(remedy))


TRAINING = """\
# room: 6
# %%
layers = [m for _ in range(6) for m in (nn.Tanh(), nn.LayerNorm(512))]
model = nn.Sequential(nn.Linear(4, 512), *layers, nn.Linear(512, 3))
loader = DataLoader(TensorDataset(torch.randn(1024, 4), torch.randn(1024, 3)), batch_size=512)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
{make}
# %% oom
for x, y in loader:
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    {call}
    optimizer.step()
result = model[0].weight
"""


@pytest.mark.parametrize(("make", "call"), [
    ("learn = lambda: loss.backward()", "learn()"),
    ("learn = torch.autograd.backward", "learn(loss)"),
    ("def f(loss): loss.backward()\nlearn = f", "learn(loss)"),
])  # fmt: skip
def test_a_loop_that_trains_through_a_stored_function_keeps_its_updates(kernel, make, call):
    notebook = playing.parse(TRAINING.format(make=make, call=call))
    remedies = kernel.fail(notebook).remedies
    assert remedies[0].effect is Effect.SAME
    assert all(r.effect is Effect.DIFFERENT for r in remedies if r.id == "batch.loop")
    kernel.follow(notebook, remedies[0])
    edited = kernel.from_the_top(notebook.edited(remedies[0]))
    torch.testing.assert_close(edited, kernel.from_the_top(notebook), rtol=1e-4, atol=1e-5)
