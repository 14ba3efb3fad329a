"""Leaks in real loops, and healthy runs that look like them."""

import time

import pytest

import gpumem
from gpumem_widget.session.monitor import current
from tests.support.growth import HEALTHY, LEAKS, NAMES, SETUP

_HEALTHY_STEPS = 110
_PATIENCE = 120


@pytest.fixture
def loops(card, run, bare_shell):
    def native(size):
        card.context += size

    bare_shell.user_ns.update(DEVICE="cpu", TOTAL=card.total, PACE=0.015, native=native)

    current().settings.interval = 0.01
    run(SETUP)
    return bare_shell.user_ns


def half_gone(card):
    return card.allocated + card.context > card.total / 2


@pytest.mark.parametrize("name", [name for name, leak in LEAKS.items() if not leak.again])
def test_a_leak_in_a_loop_is_named_with_its_line_before_half_the_card_is_gone(
    name, card, loops, run
):
    expected, seen, deadline = LEAKS[name], [], time.monotonic() + _PATIENCE

    def going():
        seen[:] = current().watch.notices(0)
        # A holder that grows once an epoch may be named only after the notice first appears.
        named = any(getattr(leak, "holder", None) == expected.holder for leak in seen)
        return not named and not half_gone(card) and time.monotonic() < deadline

    loops["going"] = going
    run(expected.cell)
    (leak,) = seen
    assert (leak.part, leak.per, leak.holder) == ("allocated", "second", expected.holder)
    assert (leak.line and leak.line.source[: len(expected.line)]) == expected.line


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_raises_no_notice(name, card, loops, said):
    drawn = []
    batch = loops["batch"]
    loops["batch"] = lambda *scale: drawn.append(None) or batch(*scale)
    loops["going"] = lambda: len(drawn) < _HEALTHY_STEPS
    assert said(HEALTHY[name]) == ""
    assert said.error is None
    assert list(current().watch.log) == []
    assert len(current().steps.floors_of(0)) > 5


@pytest.mark.parametrize("name", [name for name, leak in LEAKS.items() if leak.again])
def test_a_leak_over_different_cells_is_told_under_the_cell_that_shows_it(name, card, loops, said):
    expected = LEAKS[name]
    said(expected.cell)
    told = [said(expected.again.format(name=one)) for one in NAMES[:6]]
    (leak,) = gpumem.leaks()
    assert (leak.part, leak.per, leak.holder) == (expected.part, "cell", expected.holder)
    assert [text.startswith("Leak:") for text in told].count(True) == 1
    assert not half_gone(card)


WAITING = {
    "for the GPU": "model(batch(0.001)).sum().backward()\n    time.sleep(0.05)",
    "with a new model each time": "model = make()\n    model(batch(0.001)).sum().backward()\n    time.sleep(0.05)",
    "with no model": "scratch = batch(random.uniform(1, 30))\n    time.sleep(0.01)\n    del scratch",
}  # fmt: skip


@pytest.mark.parametrize("name", WAITING)
def test_a_loop_that_is_seldom_in_a_call_still_shows_its_leak(name, card, loops, run):
    loops["going"] = lambda: not current().watch.notices(0) and not half_gone(card)
    current().settings.interval = 0.05
    run(f"kept = []\nwhile going():\n    {WAITING[name]}\n    kept.append(batch(3))")
    assert not half_gone(card)
    assert [leak.holder for leak in gpumem.leaks()] == ["kept"]


def test_a_model_that_loads_slowly_is_no_leak(loops, said):
    said("def from_pretrained():\n    return [batch(4) for _ in range(90) if not time.sleep(0.03)]")
    assert (said("weights = from_pretrained()"), list(current().watch.log)) == ("", [])


def test_cells_that_each_make_something_new_are_no_leak(loops, said):
    assert [said(f"{name} = predict(batch(8))") for name in NAMES[:6]] == [""] * 6


def test_runs_of_one_cell_are_a_leak_with_a_line(loops, said):
    said("kept = []")
    told = [said(f"kept.append(predict(batch({8 + n / 10})))") for n in range(4)]
    assert told[:3] == [""] * 3
    assert "a run, in `kept`. Cell 7, line 1 adds to it" in " ".join(told[3].split())


def test_a_leak_that_has_ended_has_its_edit_and_no_countdown_and_goes_with_its_list(loops, said):
    loops["going"] = lambda: not current().watch.notices(0)
    told = said(
        "kept = []\nwhile going():\n    out = train(batch())\n    kept.append(out.detach())"
    )
    assert "Live tensors grew by" in told
    assert "full in" not in told
    assert "+     kept.append(out.detach().cpu())" in told
    (leak,) = gpumem.leaks().to_dict()["leaks"]
    assert leak["remedy"]["edits"][0]["after"].endswith("kept.append(out.detach().cpu())")
    assert said("kept[0].shape;") == ""
    said("del kept")
    assert (len(gpumem.leaks()), current().watch.notices(0)) == (0, [])


def test_a_leak_that_its_function_has_let_go_is_not_told_afterwards(loops, said):
    loops["going"] = lambda: not current().watch.notices(0)
    assert said(LEAKS["a_local_of_the_loop_s_function"].cell) == ""


def test_a_loss_of_several_terms_is_not_taken_for_the_holder(loops, run):
    seen, hidden = [], []
    loops["going"] = lambda: not seen.extend(current().watch.notices(0)) and not seen
    loops["hide"] = hidden.append
    run(
        "while going():\n    loss = model(batch()).mean()\n    loss += 1\n    loss.backward()\n"
        "    hide(predict(batch()))"
    )
    assert seen[0].holder in (None, "hidden")
