"""What the rules that cut work into pieces share."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import (
    gradient_calls,
    is_off,
    module_calls,
    serves_training,
)
from gpumem_widget.fixes.cells.nodes import argument, arguments, callee, last_name, within
from gpumem_widget.fixes.cells.origins import sites
from gpumem_widget.fixes.edits.returning import bring_back
from gpumem_widget.fixes.rows.expressions import UNEVEN
from gpumem_widget.fixes.rows.mixing import layer_code
from gpumem_widget.fixes.rows.parts import Join
from gpumem_widget.fixes.rows.regions import Region, later_reads
from gpumem_widget.fixes.rows.writing import write
from gpumem_widget.fixes.sizes import spare_room
from gpumem_widget.model.activity import Phase
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.notebook import CACHE_NAMES, DRAWS, MIXES_ROWS, Sort, Value
from gpumem_widget.model.report import Effect
from gpumem_widget.model.units import listed, size

AGAIN = " The backward pass works each piece out again, which takes about a third more time."
_DRAWING = re.compile(r"(rand.*|normal|bernoulli|multinomial|r?sample|dropout.*|gumbel_softmax)_?")
_HOST_COPIES = 3
"""The pieces, their join, and one value that later code works out from it."""
_RESULT_SHARE = 0.25
"""Of the spare room, for the pieces' results. Joining them takes as much again."""


def result_room(case: Case) -> int:
    """Return how many bytes the joined results may take."""
    return int(spare_room(case) * _RESULT_SHARE)


def on_the_host(case: Case, make: Callable[[int], Region]) -> Region:
    """Return a region whose results do not fit the card, to be joined where there is room."""
    region, most = make(1 << 62), result_room(case)
    sizes = {name: part.bytes for name, part in region.results if part.bytes > most}
    plain = all(name.isidentifier() or name.startswith("<") for name in sizes)
    gradient = any(takes_gradient(case, node) for node in region.nodes)
    if gradient or not (sizes and plain and case.host_has_room(_HOST_COPIES * sum(sizes.values()))):
        raise Unsure
    return replace(region, on_host=list(sizes))


def _reads_of_results(program: Flow, region: Region) -> Sequence[ast.AST]:
    """Return where the code gets what a region joins on the host."""
    last = region.nodes[-1]
    function = program.function(last)
    if function and not set(sites(program, function)) <= set(program.call_sites(function)):
        raise Unsure  # its other callers expect the result on the card
    if not isinstance(last, ast.stmt):
        return [last]
    if isinstance(last, ast.Return) and function:
        return program.results_of(function)
    return [read for name in region.on_host for read in later_reads(program, last, name)]


def _is_a_detector(module: Value | None) -> bool:
    """Whether a model takes a list of pictures, as torchvision's detectors do."""
    return module is not None and "torchvision.GeneralizedRCNNTransform" in module.weights.layers


def rows_given(program: Flow, call: ast.Call) -> int | None:
    """Return the number of rows in a call's first argument, if that exists."""
    values = [*filter(None, map(program.live, within(arguments(call)[:1], ast.expr)))]
    if values and values[0].sort is Sort.LIST and _is_a_detector(program.live(call.func)):
        return values[0].length
    return next(
        (inner.shape[0] for v in values for _, inner in program.inside(v, 1) if inner.shape), None
    )


def handles_a_cache(program: Flow) -> bool:
    """Whether the notebook passes a KV cache to a model, or takes one from its result."""
    parts = (ast.keyword, ast.Attribute, ast.Subscript)
    return any(
        isinstance(node, parts) and getattr(node, "arg", last_name(node)) == name
        for name in CACHE_NAMES
        for node in program.current(name)
    )


def second_order(program: Flow, call: ast.Call) -> list[ast.Call]:
    """Return where a gradient with a graph of its own is taken of a call's result."""
    calls = (node for node in gradient_calls(program, [call]) if isinstance(node, ast.Call))
    return [node for node in calls if program.constant(argument(node, "create_graph"))]


def turned_off(case: Case) -> bool:
    """Whether the user's code had turned gradients off. Backward and an update do so themselves."""
    own = case.activity.phase in (Phase.BACKWARD, Phase.OPTIMIZER_STEP)
    return case.activity.thread.grad_enabled is False and not own


def takes_gradient(case: Case, code: ast.AST) -> bool:
    """Whether a backward pass will go through some code."""
    program = case.program
    if turned_off(case) and any(
        program.contains(s.statement, code)
        or (
            program.function(code) is s.function
            and program.block(program.statement(code)) is program.block(s.statement)
        )
        for s in program.steps
    ):
        return False
    values = (
        [code] if isinstance(code, ast.expr) else [n for n in [getattr(code, "value", None)] if n]
    )
    if is_off(program, code):
        return False
    return bool(gradient_calls(program, values)) or serves_training(program, program.function(code))


def records_needlessly(case: Case, code: ast.AST) -> bool:
    program = case.program
    # A function of the user's may run the model. One that takes gradients needs its graph.
    whole = [code] if program.calls([code], "grad", "backward") else program.reach([code])
    nodes = (n for n in within(whole, ast.expr) if not is_off(program, n))
    inputs = map(program.live, nodes)
    recording = any(v and (v.needs_grad or v.weights.trainable) for v in inputs)
    return recording and not turned_off(case) and not is_off(program, code)


def cut(case: Case, region: Region, size: int) -> Change:
    change, program = case.editing.change(), case.program
    gradient = any(takes_gradient(case, node) for node in region.nodes[-1:])
    recording = any(records_needlessly(case, node) for node in region.nodes)
    if not gradient and recording and program.calls(region.nodes, "grad", "backward"):
        raise Unsure  # the work takes a gradient of its own
    write(change, region, size, gradient=gradient, turn_off=recording and not gradient)
    if region.on_host:
        bring_back(change, _reads_of_results(program, region))
    return change


def draws(program: Flow, code: Iterable[ast.AST]) -> bool:
    """Whether some code, or a layer of the user's, draws numbers that depend on a batch's size."""
    layers = filter(program.in_layer, program.running_layers)
    files = (home for module in program.running_modules for home in program.files_of(module))
    in_files = (node for home in files for node in layer_code(*home))
    calls = map(callee, within([*program.reach([*code, *layers]), *in_files], ast.Call))
    return any(map(_DRAWING.fullmatch, calls))


def effect_of(regions: list[Region]) -> Effect:
    # A library's model averages its loss over tokens, and pieces have more of those or fewer.
    weighed = any(
        part.join is Join.MEAN and module.is_a(record.cls)
        for region in regions
        for _, part in region.results
        for _, module in module_calls(region.rows.program, region.nodes)
        for record in region.rows.records
    )
    return (
        Effect.CLOSE
        if weighed
        or any(
            r.rows.traits & {MIXES_ROWS, DRAWS, UNEVEN} or draws(r.rows.program, r.nodes)
            for r in regions
        )
        else Effect.SAME
    )


def lost_words(regions: list[Region]) -> str:
    names = [name for region in regions for name in region.lost]
    exist = "exist" if names[1:] else "exists"
    hosted = sum(p.bytes for r in regions for name, p in r.results if name in r.on_host)
    words = f" The result, {size(hosted)}, is joined in host RAM, which has room for it."
    return f" {listed(names)} then never {exist} whole." * bool(names) + words * bool(hosted)


def statistics_words(case: Case, rows: int) -> str:
    """Return what fewer rows at a time mean for a model with batch norms that are learning."""
    learns = {MIXES_ROWS, "torch._BatchNorm"} <= case.program.model_layers
    return f" The batch norms then learn from {rows:,} rows at a time." * learns


def uneven(size: int, *rows: int) -> int:
    """A last piece of one row would lose its axis to `squeeze()`, and fail in a batch norm."""
    return next((n for n in range(size, 1, -1) if all(r % n != 1 for r in rows)), size)
