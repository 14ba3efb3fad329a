"""Making a training loop update once for several batches, where that keeps its gradients."""

import ast
from contextlib import suppress

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import module_calls
from gpumem_widget.fixes.cells.live import LOADER, WRAPPERS
from gpumem_widget.fixes.cells.nodes import (
    argument,
    callee,
    is_load,
    last_name,
    names_in,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.origins import Place, origins, set_number
from gpumem_widget.fixes.cells.source import ADDERS
from gpumem_widget.fixes.edits.step.figures import reads_one_batch
from gpumem_widget.fixes.rows.analysis import Rows
from gpumem_widget.fixes.rows.expressions import UNEVEN
from gpumem_widget.fixes.rows.mixing import compares_rows, is_a_setting, mixes_rows
from gpumem_widget.fixes.rows.operations import LOSSES
from gpumem_widget.fixes.rows.parts import Join, Part
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Record
from gpumem_widget.model.notebook import Sort, Value

_UPDATING = ("step", "update", "zero_grad", "unscale_", "clip_grad_norm_", "clip_grad_value_")
_LOSS_SHARE = 0.001
"""Of the largest module's weights. One with less, such as a temperature, is a part of the loss."""


def accumulate(case: Case, loop: ast.For, rows: int, batches: int) -> tuple[Change, bool]:
    """Return the change, and whether everything that the loop works out stays as it was."""
    program, change = case.program, case.editing.change()
    backwards = program.calls(loop.body, "backward")
    if len(backwards) != 1 or program.statement(backwards[0]) not in loop.body:
        raise Unsure
    if program.hidden_gradients(backwards[0]) or any(
        isinstance(s, ast.Break | ast.Continue | ast.Return) for s in within(loop.body, ast.stmt)
    ):
        raise Unsure
    if _schedule_counts_batches(program):
        raise Unsure
    position = loop.body.index(program.statement(backwards[0]))
    before, after = loop.body[:position], loop.body[position + 1 :]
    if (every := _accumulates_every(program, after)) is not None:
        old = program.integer(every) or 0
        set_number(change, Place(every), old, old * batches, together=tuple(program.running))
        return change, False
    loss = _loss(backwards[0])
    join, exact = _how_it_joins(case, loop, before, loss, rows)
    update = _update(program, after)
    if _counts_steps(program, loop) or _scales_by(program, before, rows):
        raise Unsure
    number, total = _numbered(change, loop)
    for statement in before:
        if callee(getattr(statement, "value", None)) == "zero_grad":
            change.put_under([statement], f"if {number} % {batches} == 0:")
    if join is Join.MEAN:
        opening, closing = ("(", ")") if receiver(backwards[0]) is loss else ("", "")
        change.wrap(loss, opening, f" / {batches}{closing}")
    change.put_under(update, f"if ({number} + 1) % {batches} == 0 or {number} + 1 == {total}:")
    logs = any(callee(call) in ADDERS for call in within(loop.body, ast.Call))
    labelled = any(k.arg in ("labels", None) for k in within(before, ast.keyword))
    return change, exact and not (logs or labelled or reads_one_batch(program, loop))


def _loss(backward: ast.Call) -> ast.expr:
    """Return the loss in `loss.backward()`, `scaler.scale(loss).backward()` or `backward(loss)`."""
    found = backward.args[0] if backward.args else receiver(backward)
    found = found.args[0] if isinstance(found, ast.Call) and callee(found) == "scale" else found
    if not isinstance(found, ast.Name | ast.Attribute | ast.Call):
        raise Unsure
    return found


def _how_it_joins(
    case: Case, loop: ast.For, before: list[ast.stmt], loss: ast.expr, size: int
) -> tuple[Join, bool]:
    """Return whether the loss is a mean or a sum of each row's own, and if each counts the same."""
    program = case.program
    rows = Rows(program, size, case.facts.all(Record))
    for name in within(loop.target, ast.Name):
        value, counts = program.live(name), callee(loop.iter) == "range"
        batch = Part(value.shape if value and value.shape else None, False, frozenset())
        if value is not None and value.sort in (Sort.DICT, Sort.LIST, Sort.TUPLE):
            keys = [link.key for link, _ in value.members]
            batch = Part(None, False, frozenset(), Join.FIELDS, dict.fromkeys(keys, batch))
        rows.bound[name.id] = (
            Part() if value and value.sort is Sort.CONSTANT and not counts else batch
        )
    with suppress(Unsure):
        for statement in before:
            rows.run(statement)
        if (found := rows.part(loss)).join in (Join.MEAN, Join.SUM) and not found.whole:
            return found.join, UNEVEN not in rows.traits
    # The rows cannot be followed, as where time comes first. A plain mean still averages them.
    code = outside_the_model(program, before)
    mixes = compares_rows(code) or (program.model and mixes_rows(program, program.model))
    if mixes or not _is_a_plain_mean(program, loss):
        raise Unsure
    return Join.MEAN, False


def outside_the_model(program: Flow, code: list[ast.stmt]) -> list[ast.AST]:
    """Return what some code may run, less the model's layers. A loss may be a module too."""
    modules = [program.model, *(module for _, module in module_calls(program, program.reach(code)))]
    large = max((module.weights.bytes for module in modules if module), default=0)
    models = (m for m in modules if m and _LOSS_SHARE * large < m.weights.bytes)
    layers = {f for model in models for f in program.forwards(model.weights.layers)}
    return [node for node in program.reach(code) if program.function(node) not in layers]


def _is_a_plain_mean(program: Flow, loss: ast.expr) -> bool:
    """Whether a loss comes straight from one of torch's own, which takes the mean."""
    *_, made = origins(program, Place(loss))
    if made.keys or not isinstance(made.node, ast.Call):
        return False
    if callee(made.node) == "sum" and (named := program.calls(made.node.args, "values")):
        # A detector gives a dict of such losses.
        sources = (place.node for place in origins(program, Place(receiver(named[0]) or loss)))
        return any(program.is_sort(getattr(node, "func", None), Sort.MODULE) for node in sources)
    if (module := program.live(made.node.func)) and module.is_a("torch._Loss"):
        reduction = program.member(module, "reduction")
        return not module.is_users and reduction is not None and reduction.constant == "mean"
    return callee(made.node) in LOSSES.split() and argument(made.node, "reduction") is None


def _update(program: Flow, after: list[ast.stmt]) -> list[ast.stmt]:
    """Return the neighbouring statements that use the gradients."""

    def updates(statement: ast.stmt) -> bool:
        call = statement.value if isinstance(statement, ast.Expr) else None
        owner = program.live(receiver(call))
        return callee(call) in _UPDATING and (
            callee(call) != "update" or bool(owner and "Scaler" in owner.class_name)
        )

    places = [index for index, statement in enumerate(after) if updates(statement)]
    update = after[places[0] : places[-1] + 1] if places else []
    others = [s for s in after if s not in update]
    touches = program.calls(others, "parameters", "named_parameters", "step", "state_dict")
    touches += (n for n in within(program.reach(others), ast.Call) if _has_weights(program, n))
    if not program.calls(update, "step") or len(update) != len(places) or touches:
        raise Unsure
    return update


def _has_weights(program: Flow, call: ast.Call) -> bool:
    """Whether a call is given trained weights, as a moving average of them is."""
    values = filter(None, map(program.live, within(call, ast.expr)))
    each = (one for value in values for one in (value, program.latest(value)) if one)
    return any(v.weights.trainable or (v.needs_grad and not v.has_graph) for v in each)


def _scales_by(program: Flow, code: list[ast.stmt], size: int) -> bool:
    """Whether some code multiplies or divides by the batch's setting, which is to change."""
    scaling = (n for n in within(program.reach(code), ast.BinOp) if not program.in_layer(n))
    sides = (s for n in scaling if isinstance(n.op, ast.Mult | ast.Div) for s in (n.left, n.right))
    return any(last_name(side) and is_a_setting(program, side, size) for side in sides)


def _accumulates_every(program: Flow, after: list[ast.stmt]) -> ast.expr | None:
    """Return the number of batches to an update, in a loop that accumulates already."""
    tests = (s.test for s in after if isinstance(s, ast.If) and program.calls(s.body, "step"))
    remainders = (n.right for n in within(tests, ast.BinOp) if isinstance(n.op, ast.Mod))
    return next(
        (n for n in remainders if not isinstance(n, ast.Constant) and program.integer(n)), None
    )


def _schedule_counts_batches(program: Flow) -> bool:
    """Whether a schedule steps with each batch, so that its length may come from a loader's."""
    steps = program.calls(program.running, "step")
    scheduled = (call for call in steps if program.is_a(receiver(call), "torch.LRScheduler"))
    return any(
        program.statement(backward) in loop.body
        for call in scheduled
        for loop in program.loops(call)[:1]
        for backward in program.calls(loop.body, "backward")
    )


def _counts_steps(program: Flow, loop: ast.For) -> bool:
    """Whether anything but a message depends on how many batches have gone by."""
    counters = {
        n.id
        for s in within(loop.body, ast.AugAssign)
        if isinstance(s.value, ast.Constant)
        for n in within(s.target, ast.Name)
    }
    if callee(loop.iter) == "enumerate" and isinstance(loop.target, ast.Tuple):
        counters |= names_in(loop.target.elts[0])
    for name in (n for n in within(loop.body, ast.Name) if n.id in counters and is_load(n)):
        statement = program.statement(name)
        shown = statement.body if isinstance(statement, ast.If) else [statement]
        if not all(
            callee(getattr(s, "value", None)) in ("print", "set_postfix", "set_description")
            for s in shown
        ):
            return True
    return any(
        isinstance(s.value, ast.Constant) and not isinstance(s.target, ast.Name)
        for s in within(loop.body, ast.AugAssign)
    )


def _numbered(change: Change, loop: ast.For) -> tuple[str, str]:
    """Have the loop count its batches from 0. Return code for that number, and for their total."""
    program, source = change.program, loop.iter
    while isinstance(source, ast.Call) and callee(source) in WRAPPERS and source.args:
        source = source.args[0]
    if isinstance(source, ast.Call) or not _has_a_length(program, program.live(source)):
        raise Unsure
    total = f"len({program.text(source)})"
    plain = (
        isinstance(loop.iter, ast.Call)
        and callee(loop.iter) == "enumerate"
        and len(loop.iter.args) + len(loop.iter.keywords) == 1
    )
    if plain and isinstance(loop.target, ast.Tuple) and isinstance(loop.target.elts[0], ast.Name):
        return loop.target.elts[0].id, total
    number = program.fresh("batch_number")
    bare = isinstance(loop.target, ast.Tuple) and not _in_brackets(program, loop.target)
    change.wrap(loop.target, f"{number}, {'(' * bare}", ")" * bare)
    change.wrap(loop.iter, "enumerate(", ")")
    return number, total


def _has_a_length(program: Flow, batches: Value | None) -> bool:
    if batches is not None and batches.is_a(LOADER):
        data = program.member(batches, "dataset")
        streams = data is not None and data.is_a("torch.IterableDataset")
        return not streams or program.method(data, "__len__") is not None
    return program.size(batches) is not None or program.method(batches, "__len__") is not None


def _in_brackets(program: Flow, target: ast.Tuple) -> bool:
    cell = program.cell(target)
    return cell.span(target)[0] < cell.span(target.elts[0])[0]
