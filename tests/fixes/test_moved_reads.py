"""Whatever a fix moves to the host, the code that reads it still runs and gives the same."""

import pytest
import torch

from tests.support import playing
from tests.support.two_devices import TwoDevices

EARLIER = """\
# room: 30
# devices:
# %%
import functools, types
model = nn.Sequential(nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 3)).to(device)
X = torch.randn(2000, 4).to(device)
def made(rows): return torch.randn(rows, 5500).to(device)
def both(x, a, b): return x + a[0, :3] + b[0, :3]
{make}
# %% oom
with torch.no_grad():
    out = model(X)
result = {use}
"""
DICT = "store = {'a': made(500), 'b': made(500)}"
LIST = "store = [made(500), made(500)]"
BANK = "class Bank:\n    def __init__(self): self.t = made(1000)\n    {}\nstore = Bank()"
FOLLOWED = {
    "key": (DICT, "out + store['a'][0, :3]"),
    "key in a variable": (f"{DICT}\nkey = 'a'", "out + store[key][0, :3]"),
    "index in a variable": (f"{LIST}\ni = 1", "out + store[i][0, :3]"),
    "last of many": ("store = [made(25) for _ in range(40)]", "out + store[-1][0, :3]"),
    "item that was on the host": (f"{DICT} | dict(c=torch.ones(3))", "out.cpu() + store['c']"),
    "spread": (LIST, "both(out, *store)"),
    "spread by name": (DICT, "both(out, **store)"),
    "item changed in place": (DICT, "out\nstore['a'][0, :3] += out[0]"),
    "method": (BANK.format("def of(self, x): return x + self.t[0, :3]"), "store.of(out)"),
}
HIDDEN = {
    "indexed object": (BANK.format("def __getitem__(self, i): return self.t[i, :3]"), "out + store[0]"),
    "property": (BANK.format("row = property(lambda self: self.t[0, :3])"), "out + store.row"),
    "getattr": (BANK.format("pass"), "out + getattr(store, 't')[0, :3]"),
    "default": ("store = made(1000)\ndef f(x, t=store): return x + t[0, :3]", "f(out)"),
    "closure": ("store = made(1000)\nf = (lambda t: lambda x: x + t[0, :3])(store)", "f(out)"),
    "partial": ("store = made(1000)\nf = functools.partial(both, a=store, b=store)", "f(out)"),
    "hook": ("store = made(1000)\nmodel.register_forward_hook(lambda m, i, o: o + store[0, :3])", "out"),
    "new item": (DICT, "out\nstore['c'] = out\nresult = store['c'] + out"),
}  # fmt: skip

GROWING = """\
# room: 14
# devices:
# %%
model = nn.Sequential(nn.Linear(4, 2048), nn.Tanh()).to(device)
batches, w = [torch.randn(100, 4) for _ in range(40)], torch.randn(2048).to(device)
{make}
# %% oom
kept = {begin}
with torch.no_grad():
    for i, batch in enumerate(batches):
        out = model(batch.to(device))
        {store}
result = {use}
"""
PLAIN = {"make": "", "begin": "[]", "store": "kept.append(out)", "use": "kept[-1] @ w"}
BY_NAME = {"begin": "{'o': []}", "store": "kept['o'].append(out)"}
LOG = "class Log:\n    def __init__(self): self.items = []\n    def add(self, x): self.items.append(x)\n"
LOGGED = {"begin": "Log()", "store": "kept.add(out)"}
PILES = {
    "rollout": {"begin": "[w * 0]", "store": "kept.append(kept[-1] + 0.1 * out)"},
    "rollout from nothing": {"store": "kept.append(out + kept[-1] if kept else out)"},
    "rollout in a dict": {"begin": "{}", "store": "kept[i] = out + kept.get(i - 1, 0)", "use": "kept[39] @ w"},
    "spread": {"make": "def first(*parts): return parts[0] @ w", "use": "first(*kept)"},
    "either": {"use": "(out if i else kept[0]) @ w"},
    "walrus": {"use": "(one := kept[0]) @ w + one @ w"},
    "operands in a list": {"use": "torch.einsum('ij,j->i', [kept[0], w])"},
    "record of both": {"use": "{'all': kept, 'w': w}\nresult = result['all'][0] @ result['w']"},
    "items of a dict": dict(BY_NAME, use="sum(v[0] @ w for _, v in kept.items())"),
    "property": dict(LOGGED, make=f"{LOG}    @property\n    def all(self): return torch.cat(self.items)", use="kept.all @ w"),
    "iterated object": dict(LOGGED, make=f"{LOG}    def __iter__(self): return iter(self.items)", use="sum(k @ w for k in kept)"),
}  # fmt: skip


def fail(kernel, monkeypatch, text, **parts):
    kernel.card = TwoDevices()
    kernel.card.show_to_gpumem(monkeypatch)
    notebook = playing.parse(text.format(**parts))
    return notebook, kernel.fail(notebook).remedies


def finishes_the_same(kernel, notebook, remedy):
    kernel.follow(notebook, remedy)
    edited = kernel.from_the_top(notebook.edited(remedy))
    torch.testing.assert_close(edited, kernel.from_the_top(notebook), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("kind", FOLLOWED)
def test_reads_of_an_offloaded_variable_are_edited(kernel, monkeypatch, kind):
    make, use = FOLLOWED[kind]
    notebook, remedies = fail(kernel, monkeypatch, EARLIER, make=make, use=use)
    assert remedies[0].id == "leftover.offload"
    finishes_the_same(kernel, notebook, remedies[0])


@pytest.mark.parametrize("kind", HIDDEN)
def test_a_variable_stays_if_a_read_of_it_cannot_be_edited(kernel, monkeypatch, kind):
    make, use = HIDDEN[kind]
    notebook, remedies = fail(kernel, monkeypatch, EARLIER, make=make, use=use)
    assert {"leftover.offload", "variable.move", "variable.drop"}.isdisjoint(r.id for r in remedies)
    finishes_the_same(kernel, notebook, remedies[0])


@pytest.mark.parametrize("kind", PILES)
def test_reads_of_what_a_loop_now_stores_on_the_host_are_edited(kernel, monkeypatch, kind):
    notebook, remedies = fail(kernel, monkeypatch, GROWING, **PLAIN | PILES[kind])
    assert remedies[0].id == "growth.store"
    finishes_the_same(kernel, notebook, remedies[0])


def test_a_list_that_a_stored_function_reads_gets_no_edit(kernel, monkeypatch):
    parts = dict(PLAIN, make="score = lambda: kept[0] @ w", use="score()")
    _, remedies = fail(kernel, monkeypatch, GROWING, **parts)
    assert "growth.store" not in [remedy.id for remedy in remedies]


@pytest.mark.parametrize("read", ["getattr(kept, 'items')", "vars(kept)['items']", "kept.__dict__['items']"])  # fmt: skip
def test_a_list_that_is_read_by_its_name_gets_no_edit(kernel, monkeypatch, read):
    parts = dict(PLAIN | LOGGED, make=LOG, use=f"{read}[0] @ w")
    _, remedies = fail(kernel, monkeypatch, GROWING, **parts)
    assert "growth.store" not in [remedy.id for remedy in remedies]
