"""No fix turns gradients off for work that a backward pass will go through."""

import pytest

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
}  # fmt: skip


@pytest.mark.parametrize("kind", WORK)
def test_the_backward_pass_still_works(kernel, kind):
    make, work, later = WORK[kind]
    notebook = playing.parse(NOTEBOOK.format(make=make, work=work, later=later))
    edits = [remedy for remedy in kernel.fail(notebook).remedies if remedy.edits]
    assert edits
    for remedy in (remedy for remedy in edits if remedy.id != "lever.autocast"):
        kernel.from_the_top(notebook.edited(remedy))
