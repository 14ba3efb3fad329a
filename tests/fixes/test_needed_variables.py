"""No fix takes away a variable that the failed cell reads, however indirectly it does so."""

import pytest

from tests.support import playing
from tests.support.two_devices import TwoDevices

NOTEBOOK = """\
# room: 30
# devices:
# %%
model = nn.Sequential(nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 3)).to(device)
X, table = torch.randn(2000, 4).to(device), torch.randn(1000, 5500).to(device)
# %%
READER
# %% oom
with torch.no_grad():
    out = model(X)
result = USE
"""
ROW = "table[0, :3]"
IMPORT = "from types import SimpleNamespace"
READERS = {
    "function": (f"def shift(x): return x + {ROW}", "shift(out)"),
    "function in a list": (f"def shift(x): return x + {ROW}\nsteps = [shift]", "steps[0](out)"),
    "method": (f"class Shift:\n    def of(self, x): return x + {ROW}\ns = Shift()", "s.of(out)"),
    "property": (
        f"class Shift:\n    @property\n    def by(self): return {ROW}\ns = Shift()",
        "out + s.by",
    ),
    "inner layer": (
        f"class Shift(nn.Module):\n    def forward(self, x): return x + {ROW}\n"
        "head = nn.Sequential(Shift())",
        "head(out)",
    ),
    "data set": (
        "class Rows(torch.utils.data.Dataset):\n    def __len__(self): return 4\n"
        "    def __getitem__(self, i): return table[i, :3]\nloader = DataLoader(Rows())",
        "[out + batch for batch in loader]",
    ),
    "lambda": (f"shift = lambda x: x + {ROW}", "shift(out)"),
    "lambda in a dict": (f"steps = {{'a': lambda x: x + {ROW}}}", "steps['a'](out)"),
    "collate function": (
        "def rows(indices): return table[indices, :3]\n"
        "loader = DataLoader(range(4), collate_fn=rows)",
        "[out + batch for batch in loader]",
    ),
}


def report_on(kernel, monkeypatch, reader, use, text=NOTEBOOK):
    kernel.card = TwoDevices()
    kernel.card.show_to_gpumem(monkeypatch)
    notebook = playing.parse(text.replace("READER", reader).replace("USE", use))
    return notebook, kernel.fail(notebook)


@pytest.mark.parametrize("kind", READERS)
def test_every_fix_leaves_the_cell_what_it_reads(kernel, monkeypatch, kind):
    notebook, report = report_on(kernel, monkeypatch, *READERS[kind])
    assert report.remedies[0].code
    assert {"variable.drop", "variable.move"}.isdisjoint(remedy.id for remedy in report.remedies)
    kernel.follow(notebook, report.remedies[0])
    assert len(kernel.shell.user_ns["result"]) in (4, 2000)


@pytest.mark.parametrize("kind", READERS)
def test_code_that_the_cell_cannot_reach_protects_nothing(kernel, monkeypatch, kind):
    _, report = report_on(kernel, monkeypatch, READERS[kind][0], "out")
    assert "variable.drop" in {remedy.id for remedy in report.remedies}


@pytest.mark.parametrize("kind", READERS)
def test_nor_does_a_fix_take_away_a_model_that_the_cell_reads(kernel, monkeypatch, kind):
    reader, use = READERS[kind]
    text = NOTEBOOK.replace("torch.randn(1000, 5500)", "nn.Linear(5500, 1000)")
    reader = reader.replace("table[", "table.weight[")
    notebook, report = report_on(kernel, monkeypatch, reader, use, text)
    assert not any("del table" in (remedy.code or "") for remedy in report.remedies)
    kernel.follow(notebook, report.remedies[0])


TENSOR, LAYER = "torch.randn(1000, 5500).to(device)", "nn.Linear(5500, 1000).to(device)"
PARTS = {
    "item": (f"{{'big': {TENSOR}, 'n': 1}}", "table['big']"),
    "attribute": (f"SimpleNamespace(big={TENSOR}, n=1)", "table.big"),
    "model as an item": (f"{{'big': {LAYER}, 'n': 1}}", "table['big'].weight"),
    "model as an attribute": (f"SimpleNamespace(big={LAYER}, n=1)", "table.big.weight"),
}


def report_on_a_part(kernel, monkeypatch, value, row):
    reader, use = READERS["method"]
    text = NOTEBOOK.replace(TENSOR, value).replace("model =", f"{IMPORT}\nmodel =")
    return report_on(kernel, monkeypatch, reader.replace(ROW, row), use, text)


@pytest.mark.parametrize("kind", PARTS)
def test_nor_a_part_of_a_variable(kernel, monkeypatch, kind):
    value, way = PARTS[kind]
    notebook, report = report_on_a_part(kernel, monkeypatch, value, f"{way}[0, :3]")
    assert {"variable.drop", "variable.move"}.isdisjoint(remedy.id for remedy in report.remedies)
    kernel.follow(notebook, report.remedies[0])


def test_a_read_of_one_item_does_not_protect_the_others(kernel, monkeypatch):
    _, report = report_on_a_part(kernel, monkeypatch, PARTS["item"][0], "table['n']")
    assert any('del table["big"]' in (remedy.code or "") for remedy in report.remedies)


@pytest.mark.parametrize(("other", "rows"), [("table", 2), ("table[:1]", 1)])
def test_cloning_a_view_keeps_the_storages_other_names(kernel, monkeypatch, other, rows):
    text = NOTEBOOK.replace(TENSOR, f"{TENSOR}[:2]\nother = {other}")
    notebook, report = report_on(kernel, monkeypatch, "pass", "out + other[0, :3]", text)
    assert report.remedies[0].id == "variable.clone"
    kernel.follow(notebook, report.remedies[0])
    names = kernel.shell.user_ns
    assert (len(names["other"]), names["other"] is names["table"]) == (rows, rows == 2)


def remedies_for_a_second_model(kernel, cell):
    kernel.run(
        playing.START,
        "def build(level=0): return nn.Linear(2000, 2000)\nmodel = build()",
        "scores = {'bias': lambda: model.bias.sum().item()}",
    )
    return {remedy.id: remedy for remedy in kernel.fail_in(cell, 24).remedies}


def test_an_old_model_stays_while_its_successor_is_made_from_it(kernel):
    offered = remedies_for_a_second_model(kernel, "model = build(scores['bias']())")
    assert "leftover.replaced" not in offered
    assert offered["model.delete-old"].code is None
    assert "The failed cell reads `model`" in offered["model.delete-old"].text


def test_an_old_model_goes_if_only_its_successor_is_read(kernel):
    offered = remedies_for_a_second_model(kernel, "model = build()\nscores['bias']()")
    assert "model = None" in offered["leftover.replaced"].code
