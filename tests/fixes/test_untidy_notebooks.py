"""Notebooks as people really run them get a right fix, or none."""

import pytest

import gpumem
from tests.support.playing import START

MODEL = "model = nn.Sequential(nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 3)).eval()"
DATA = "data = torch.randn(2000, 4)"
LOADER = "loader = DataLoader(data, batch_size=BATCH)"
LOOP = """\
with torch.no_grad():
    for x in loader:
        seen += len(model(x))"""
ROOM = 6


def fail(kernel, *cells, failing=LOOP):
    kernel.run(START, MODEL, DATA, "seen = 0")
    for cell in cells:
        kernel.attempt(cell)
    return kernel.fail_in(failing, ROOM)


def finish(kernel, remedy, failing=LOOP):
    """Take a remedy, and check that each row went through once."""
    kernel.run(remedy.code, *[failing] * remedy.rerun)
    assert kernel.shell.user_ns["seen"] == 2000


def batch_edits(report):
    remedies = (r for r in report.remedies if r.id == "batch.loop")
    return [(edit.before, edit.after) for remedy in remedies for edit in remedy.edits]


@pytest.mark.parametrize(
    "setting",
    [
        "%env QUIET=1\nBATCH = 2000\n!true",
        "import asyncio\nawait asyncio.sleep(0)\nBATCH = 2000",
        "%%capture\nBATCH = 2000",
        "%%time\nBATCH = 2000",
        "größe = 'größe'; BATCH = 2000  # größe\r\n",
        "BATCH = (  # rows\n\t2000\n)",
    ],
)
def test_only_the_number_changes_in_an_unusual_cell(kernel, setting, monkeypatch):
    monkeypatch.setenv("QUIET", "0")
    report = fail(kernel, setting, LOADER)
    finish(kernel, report.remedies[0])
    new = kernel.shell.user_ns["loader"].batch_size
    text = setting.rstrip("\n")
    assert batch_edits(report) == [(text, text.replace("2000", str(new)))]


@pytest.mark.parametrize("head", ["%%time\n", "%pwd\n", "await __import__('asyncio').sleep(0)\n"])
def test_the_failed_cell_may_have_magics_or_await(kernel, head):
    failing = f"{head}with torch.no_grad():\n    seen = len(model(data))"
    remedy = fail(kernel, failing=failing).remedies[0]
    assert remedy.edits[0].after.startswith(head)
    finish(kernel, remedy, failing)


@pytest.mark.parametrize(
    "noise",
    [
        "BATCH = 2000 +",
        "1 / 0\nBATCH = 2000",
        "%%unknown\nBATCH = 2000",
        "if False:\n  BATCH = 2000",
    ],
)
def test_a_statement_that_never_ran_is_not_edited(kernel, noise):
    report = fail(kernel, "BATCH = 2000", noise, LOADER)
    assert noise not in [before for before, _ in batch_edits(report)]
    finish(kernel, report.remedies[0])


def test_a_cell_that_was_edited_and_run_again_is_edited_as_it_is_now(kernel):
    report = fail(kernel, "BATCH = 16", LOADER, "BATCH = 2000", LOADER)
    assert [before for before, _ in batch_edits(report)] == ["BATCH = 2000"]
    finish(kernel, report.remedies[0])


@pytest.mark.parametrize("later", ["BATCH = 16", "BATCH = 'large'", "del BATCH"])
def test_a_name_that_was_rebound_since_keeps_its_new_value(kernel, later):
    report = fail(kernel, "BATCH = 2000", LOADER, later)
    now = kernel.shell.user_ns.get("BATCH")
    finish(kernel, report.remedies[0])
    assert kernel.shell.user_ns.get("BATCH") == now


def test_a_loader_is_not_built_again_from_other_data(kernel):
    report = fail(kernel, "BATCH = 2000", LOADER, "data = data[:10]")
    finish(kernel, report.remedies[0])


def test_a_function_may_be_defined_before_what_it_reads(kernel):
    define = "def make():\n    return DataLoader(data, batch_size=BATCH)"
    report = fail(kernel, define, "loader = make()", "BATCH = 2000", "loader = make()")
    assert [before for before, _ in batch_edits(report)] == ["BATCH = 2000"]
    finish(kernel, report.remedies[0])


def test_a_cell_that_failed_twice_counts_nothing_twice(kernel):
    failing = LOOP.replace("seen += len(model(x))", "seen += len(x)\n        model(x)")
    fail(kernel, "BATCH = 2000", LOADER, failing=failing)
    finish(kernel, kernel.fail_in(failing, ROOM).remedies[0], failing)


def test_a_number_from_a_file_is_overridden_and_the_file_is_left_alone(kernel, tmp_path):
    (tmp_path / "settings_of_a_user.py").write_text("BATCH = 2000\n")
    load = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\nfrom settings_of_a_user import BATCH"
    )
    report = fail(kernel, load, "sys.path.pop(0)", LOADER)
    assert [before for before, _ in batch_edits(report)] == [LOADER]
    finish(kernel, report.remedies[0])


def test_a_batch_that_a_file_sets_gets_its_place_and_no_code(kernel, tmp_path):
    path = tmp_path / "evaluation.py"
    lines = ["import torch", "@torch.no_grad()", "def evaluate(model, data):"]
    lines += ["    loader = torch.utils.data.DataLoader(data, batch_size=2000)"]
    path.write_text("\n".join([*lines, "    for x in loader:", "        model(x)"]))
    load = f"evaluate = __import__('runpy').run_path({str(path)!r})['evaluate']"
    remedy = fail(kernel, load, failing="evaluate(model, data)").remedies[0]
    assert remedy.code is None
    assert "evaluation.py, line 6, in evaluate" in remedy.text


@pytest.mark.parametrize("key", ['"]; ran = 1; _ = ["', "a\nran = 1", "'''\\", "{ran}", "`<b>`"])
def test_a_users_key_stays_text_in_the_code(kernel, key):
    kept = f"log = {{{key!r}: [torch.zeros(())]}}"
    failing = f"for x in data.split(100):\n    log[{key!r}].append(model(x).mean())"
    remedy = fail(kernel, kept, failing=failing).remedies[0]
    kernel.run(remedy.code, *[failing] * remedy.rerun)
    assert len(kernel.shell.user_ns["log"][key]) == 21
    assert "ran" not in kernel.shell.user_ns


def test_a_report_shows_each_line_once_and_blames_no_loss_that_was_not_reached(kernel):
    failing = "[F.cross_entropy(model(x), x[:, 0].long()) for x in [data]]"
    report = fail(kernel, failing=failing)
    assert repr(gpumem.last_oom()).count("line 1:") == 1
    assert not any("computing a loss" in note for note in report.notes)


@pytest.mark.parametrize(
    ("setting", "others", "edited"),
    [
        ("options = {'batch_size': 2000}", "", "options = {{'batch_size': {}}}"),
        ("SIZE = 2000\noptions = dict(batch_size=SIZE)", "", "SIZE = {}"),
        ("options = {'batch_size': 2000}", "other = DataLoader(data, **options)", '**{{**options, "batch_size": {}}}'),
    ],
)  # fmt: skip
def test_a_batch_is_traced_through_unpacked_options(kernel, setting, others, edited):
    report = fail(kernel, setting, "loader = DataLoader(data, **options)", others)
    finish(kernel, report.remedies[0])
    ((_, after),) = batch_edits(report)
    assert edited.format(kernel.shell.user_ns["loader"].batch_size) in after


def test_a_failure_is_forgotten_when_a_reset_gives_its_number_to_another_cell(kernel):
    kernel.restart()
    for _ in range(8):
        kernel.attempt("1 / 0")
    kernel.restart()
    remedy = fail(kernel, "BATCH = 1000", LOADER).remedies[0]
    assert remedy.id == "batch.loop"
    finish(kernel, remedy)
