"""A model that is given everything at once, run on a piece at a time."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import sqrt
from typing import NamedTuple

from gpumem_widget.diagnosis.arithmetic import factors
from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.failing import failing_call, is_failing_call, surroundings
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import module_calls
from gpumem_widget.fixes.cells.nodes import arguments, receiver, within
from gpumem_widget.fixes.cells.program import Step
from gpumem_widget.fixes.edits.step.batch import last_batch, other_loops, row_effect, worst
from gpumem_widget.fixes.edits.step.cutting import (
    AGAIN,
    cut,
    effect_of,
    lost_words,
    on_the_host,
    result_room,
    rows_given,
    second_order,
    statistics_words,
    takes_gradient,
    uneven,
)
from gpumem_widget.fixes.edits.step.joining import joined_as_it_runs, piece_size
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rows.analysis import Rows
from gpumem_widget.fixes.rows.mixing import mixes_rows
from gpumem_widget.fixes.rows.parts import Part, Shape
from gpumem_widget.fixes.rows.regions import Region, around
from gpumem_widget.fixes.rows.writing import write
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.fixes.sizes import (
    MARGIN,
    batch_ratio,
    batch_returns,
    choose_batch,
    smaller,
    spare_room,
    step_is_large,
)
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Logits, Record, Unbatched
from gpumem_widget.model.notebook import NEEDS_TWO_ROWS, Sort, Value
from gpumem_widget.model.report import Basis, Cause, Effect, Remedy

_MANY_ROWS = 4
_PARTS_TO_COME = 2
"""The rest of the model gets as much room as the part that runs in pieces."""


class _Call(NamedTuple):
    """A module's call, with the shapes of those of its arguments that no name keeps."""

    node: ast.Call
    rows: int
    shapes: dict[ast.AST, Shape]


def _model_calls(case: Case) -> Iterator[_Call]:
    """Yield the failing model's call, and the others in the same loop or after it."""
    program, step, rows = case.program, case.program.outer_steps[-1], case.activity.rows
    yield from _near_calls(case, step)
    # What the code goes on to do with as many rows would fail in its turn.
    for outer in program.outer_steps if rows else ():
        block = program.block(outer.statement)
        later = block[block.index(outer.statement) + 1 :]
        for call, module in module_calls(program, program.reach(later)):
            function, loops = program.function(call), program.loops(call)
            if function is outer.function:
                wanted = outer is not step and loops == program.loops(outer.statement)
            else:
                wanted = not loops and not program.in_layer(call)
            if wanted and (module is program.model or _is_given_as_many(program, call, rows)):
                yield _other_call(program, call, rows)


def _is_given_as_many(program: Flow, call: ast.Call, rows: int) -> bool:
    """Whether a call's input is a parameter, for which some caller passes at least some rows."""
    function, given = program.function(call), next(iter(call.args), None)
    if function is None or not isinstance(given, ast.Name):
        return False
    passed = (program.passed(site, function).get(given.id) for site in program.call_sites(function))
    return any(program.is_sort(n, Sort.TENSOR) and (program.length(n) or 0) >= rows for n in passed)


def _other_call(program: Flow, call: ast.Call, rows: int) -> _Call:
    """Return a call that is not running. If its input does not exist yet, it has `rows` rows."""
    if own := rows_given(program, call):
        methods = (n for n in call.args[:1] if program.is_sort(receiver(n), Sort.TENSOR))
        return _Call(call, own, {n: (own, None) for n in methods if len(arguments(call)) == 1})
    return _Call(call, rows, {n: (rows, None) for n in call.args[:1] if isinstance(n, ast.Name)})


def _near_calls(case: Case, step: Step) -> Iterator[_Call]:
    program, rows = case.program, case.activity.rows
    for call, _ in module_calls(program, surroundings(program, step)):
        found = _other_call(program, call, rows)
        if rows and program.contains(step.statement, call) and is_failing_call(program, step, call):
            given = {f"input {index}": node for index, node in enumerate(call.args)}
            given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
            inputs = (info for info in case.activity.batch if info.name in given)
            found = _Call(call, rows, {given[info.name]: info.shape for info in inputs})
        if found.rows > 1 and program.loops(call)[:1] == program.loops(step.statement)[:1]:
            yield found


def _main_call(case: Case, calls: list[_Call]) -> _Call:
    """Return the call that failed, or else the largest of those that have filled the card."""
    program, step = case.program, case.program.outer_steps[-1]
    for found in calls:
        if program.contains(step.statement, found.node) and is_failing_call(
            program, step, found.node
        ):
            return found
    if calls and case.verdict.bytes_of(Cause.ACTIVATIONS) > 2 * (case.failure.requested or 0):
        return max(calls, key=lambda found: found.rows)
    if calls and case.activity.phase is None and step.frame.calls_library:
        return calls[-1]  # what it returned is worked out only now
    raise Unsure


def _regions_of(case: Case, calls: list[_Call]) -> list[Region]:
    """Return the code to cut around the first call, and around each other one that allows it."""
    program, regions = case.program, list[Region]()
    most, result = result_room(case), _result_too_large(case)
    for call, rows, shapes in calls:
        if any(
            program.contains(n, call) or program.contains(call, n) for r in regions for n in r.nodes
        ):
            continue
        reading = partial(
            Rows,
            program,
            rows,
            case.facts.all(Record),
            shapes,
            case.facts.has(Logits),
            result=result,
        )
        make = partial(around, call, reading, gradient=takes_gradient(case, call))
        for choose in (partial(make, most), partial(on_the_host, case, make)):
            with suppress(Unsure):
                regions.append(choose())
                break
        if not regions:
            raise Unsure
    return regions


def _result_too_large(case: Case) -> Shape:
    """Return the rehearsed shape of the model's result, if its pieces and their join cannot fit."""
    shape = case.rehearsals.step.output if case.rehearsals else None
    return shape if 2 * Part(shape).bytes > spare_room(case) else None


def _with_a_segment_to_spare(case: Case, rows: int) -> int:
    """Return the most rows for which the failed request fits twice.

    What is kept between pieces can land in the segment that one has freed, and split it.
    """
    share = MARGIN * spare_room(case) / (2 * (case.failure.requested or 1))
    return smaller(rows, share) if 0 < share < 1 else rows


def _with_no_lone_row(case: Case, size: int, *rows: int) -> int:
    """Return a size near another. For a model that cannot take one row, none may be left over."""
    size = uneven(size, *rows)
    if NEEDS_TWO_ROWS not in case.program.model_layers:
        return size
    for larger in range(max(2, size), size + 3):
        if all(n % larger != 1 for n in rows):
            return larger
    raise Unsure


@rule("pieces.model", tier=Tier.SLOWER, replaces=("step.batch", "request.split"))
def model_in_pieces(case: Case) -> Iterator[Remedy]:
    if not step_is_large(case) or case.facts.has(Unbatched):
        return
    main = _main_call(case, calls := list(_model_calls(case)))
    if second_order(case.program, main.node):
        return
    gradient = takes_gradient(case, main.node)
    setup = {"accumulate": True} if gradient else {"train": False, "keep_graph": False}
    size, outlook = choose_batch(case, main.rows, **setup)
    if (
        outlook.basis is not Basis.REHEARSED
        and (found := factors(case.failure))
        and found[0].count(main.rows) > 1
    ):
        # The request is for every pair of rows, and so falls as the square.
        size, outlook = smaller(main.rows, sqrt(batch_ratio(case))), Outlook(fits=True)
    elif (most := _with_a_segment_to_spare(case, main.rows)) < size:
        size, rehearsed = most, case.rehearsed(batch=most, **setup)
        outlook = rehearsed if rehearsed.basis else outlook
    size = _with_no_lone_row(case, size, main.rows, last_batch(case))
    try:
        regions = _regions_of(case, [main, *(c for c in calls if c is not main and c.rows > size)])
        change = sum((cut(case, region, size) for region in regions), case.editing.change())
        effect = effect_of(regions)
    except Unsure:
        size = piece_size(size, main.rows)
        regions, change = [], joined_as_it_runs(case, main.node, main.rows, size)
        averaged = any(n.attr == "loss" for n in within(case.program.running, ast.Attribute))
        effect = worst(row_effect(case), Effect.CLOSE if averaged else Effect.SAME)
    text = (
        f"Run `{case.program.text(main.node.func)}` on {size:,} of the {main.rows:,} rows at a"
        " time."
    )
    more, words, other = other_loops(case, size, main.node, [n for r in regions for n in r.nodes])
    yield case.option(
        text + statistics_words(case, size) + AGAIN * gradient + lost_words(regions) + words,
        change + more,
        worst(effect, other),
        outlook,
        {"batch": size, **setup},
        returns=batch_returns(case, main.rows, size),
    )


@rule("pieces.layer", tier=Tier.SLOWER, replaces=("step.batch", "request.split"))
def layer_in_pieces(case: Case) -> Iterator[Remedy]:
    """The model cannot take fewer rows, but a part of it takes many, each by itself."""
    program = case.program
    rows = next((info.shape[0] for info in case.activity.inputs if info.shape), 0)
    whole = program.model and (mixes_rows(program, program.model) or case.activity.rows == 1)
    if not (whole and step_is_large(case) and rows >= _MANY_ROWS) or case.facts.has(Unbatched):
        return
    step = program.steps[-1]
    call = failing_call(program, step)
    if step.frame.in_model and len(call.args) == 1 and _passes_rows_on(program.live(call.func)):
        size = uneven(smaller(rows, batch_ratio(case) / _PARTS_TO_COME), rows)
        reading = partial(Rows, program, rows, case.facts.all(Record), {call.args[0]: (rows, None)})
        records = case.trains and bool(case.activity.model.trainable_bytes)
        backward = case.trains and case.editing.takes_a_gradient
        region = around(call, reading, result_room(case), gradient=records or backward)
        change = case.editing.change()
        write(change, region, size, gradient=records or backward, turn_off=False)
        text = f"Run `{program.text(call.func)}` on {size:,} of its {rows:,} rows at a time."
        yield case.edit(text + AGAIN * backward, change, effect_of([region]), Outlook(fits=True))


def _passes_rows_on(module: Value | None) -> bool:
    """Whether a module's inner layers get as many rows as it does, as a stack of convolutions'."""
    return module is not None and "torch._ConvNd" in module.weights.layers
