"""What the failed run half filled is put back, or the remedy says that it is not."""

import pytest

from tests.support import playing

NOTEBOOK = """\
# room: 8
# %%
import collections, heapq, io, itertools, numpy as np
model = nn.Sequential(nn.Linear(4, 2048), nn.Tanh())
batches = [torch.randn(100, 4) for _ in range(20)]
{make}
# %%
{earlier}
# %% oom
for i, batch in enumerate(batches):
    kept.append(model(batch).detach())
    {add}
"""
METER = "class Meter:\n    {}\n    def add(self): self.{} += 1\nlog = Meter()"
PUT_BACK = {
    "array made from itself": ("log = np.array([])", "log = np.append(log, i)", "len(log)"),
    "deque with items": ("log = collections.deque([7], maxlen=50)", "log.append(i)", "len(log) - 1"),
    "long list of counts": ("log = [0] * 100", "log[i + 70] += 1", "sum(log)"),
    "long list of lists": ("log = [[] for _ in range(100)]", "log[i].append(i)", "sum(map(len, log))"),
    "long dict": ("log = dict.fromkeys(range(100), 0)", "log[i + 70] += 1", "sum(log.values())"),
    "class attribute": ("class Log:\n    n = 0", "Log.n += 1", "Log.n"),
    "private attribute": (METER.format("def __init__(self): self._n = 0", "_n"), "log.add()", "log._n"),
    "slot": (METER.format("__slots__ = ('n',)", "n") + "\nlog.n = 0", "log.add()", "log.n"),
    "array added to at indices": ("log = np.zeros(3)", "np.add.at(log, [0], 1)", "log[0]"),
    "array given as `out`": ("log = np.zeros(3)", "np.add(log, 1, out=log)", "log[0]"),
    "tensor that accumulates": (
        "log = torch.zeros(3)", "log.index_put_((torch.tensor([0]),), torch.ones(1), accumulate=True)", "log[0]",
    ),
    "endless counter": ("log = itertools.count()", "next(log)", "next(log)"),
    "iterator": ("log = iter(range(99))", "next(log)", "next(log)"),
}  # fmt: skip
MAKER = (
    "def make():\n    n, seen = 0, []\n    def count():\n        {}\n    return count\nlog = make()"
)
LEFT = {
    "file": ("log = io.StringIO()", "pass", "log.write('x')"),
    "heap": ("log = [7]", "pass", "heapq.heappush(log, i)"),
    "full deque": ("log = collections.deque([7], maxlen=1)", "pass", "log.append(i)"),
    "counts that a function has added to": (
        "log = [0] * 100\ndef count(table): table[99] += 1", "count(log)", "log[i + 70] += 1",
    ),
    "closure's number": (MAKER.format("nonlocal n; n += 1"), "pass", "log()"),
    "closure's list": (MAKER.format("seen.append(1)"), "pass", "log()"),
    "decorator's count": (
        "def counted(f):\n    def run(): run.calls += 1\n    run.calls = 0\n    return run\n@counted\ndef log(): pass",
        "pass", "log()",
    ),
    "default argument": ("def log(x, seen=[]): seen.append(x)", "pass", "log(i)"),
    "attribute of a function": ("def log(): log.calls += 1\nlog.calls = 0", "pass", "log()"),
}  # fmt: skip


def first_remedy(kernel, make, add, earlier="pass"):
    notebook = playing.parse(NOTEBOOK.format(make=f"kept = []\n{make}", add=add, earlier=earlier))
    notebook.header["host"] = ""
    return notebook, kernel.fail(notebook).remedies[0]


@pytest.mark.parametrize("rows", [1, 100])  # which makes it fail on an odd turn and an even one
@pytest.mark.parametrize("kind", PUT_BACK)
def test_nothing_is_counted_twice(kernel, kind, rows):
    make, add, count = PUT_BACK[kind]
    notebook, remedy = first_remedy(kernel, f"{make}\nbatches[0] = torch.randn({rows}, 4)", add)
    kernel.follow(notebook, remedy)
    assert eval(count, kernel.shell.user_ns) == 20
    assert "stays there" not in remedy.text


@pytest.mark.parametrize("kind", LEFT)
def test_what_cannot_be_put_back_is_named_and_left_alone(kernel, kind):
    make, earlier, add = LEFT[kind]
    _, remedy = first_remedy(kernel, make, add, earlier)
    assert "Whatever the failed run added to `log` stays there." in remedy.text
    assert not any(line.startswith(("log", "del log")) for line in remedy.code.split("\n"))


@pytest.mark.parametrize("make", [
    "def log(x, seen=None):\n    seen = []\n    seen.append(x)",
    "def log(x, start=0): start += x",
    "def log(x):\n    seen = []\n    def note(): seen.append(x)\n    note()",
])  # fmt: skip
def test_a_function_that_keeps_nothing_is_not_named(kernel, make):
    assert "stays there" not in first_remedy(kernel, make, "log(i)")[1].text


def test_an_iterator_that_an_earlier_cell_took_from_is_not_started_over(kernel):
    _, remedy = first_remedy(kernel, "log = itertools.count()", "next(log)", earlier="next(log)")
    assert "`log` goes on from where the failed run left it." in remedy.text
    assert "itertools.count" not in remedy.code


@pytest.mark.parametrize("mode", ["'a'", "mode='a+'", "'w'"])
def test_a_file_that_was_appended_to_is_named(kernel, tmp_path, mode):
    add = f"with open(log, {mode}) as file: print(i, file=file)"
    _, remedy = first_remedy(kernel, f"log = {str(tmp_path / 'log')!r}", add)
    assert ("added to `log` stays there" in remedy.text) is ("a" in mode)
