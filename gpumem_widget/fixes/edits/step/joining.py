"""A model's call in pieces, where the form of its result is known only when it runs."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.edits.step.cutting import handles_a_cache, takes_gradient, turned_off
from gpumem_widget.fixes.rows.mixing import (
    columns_are_apart,
    layer_code,
    left_behind,
    needs_all_rows,
    stated_rows,
    takes_time_first,
)
from gpumem_widget.fixes.rows.outputs import output
from gpumem_widget.fixes.rows.parts import Join
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Logits, Record
from gpumem_widget.model.notebook import Sort, Value

_IN_PIECES = '''
def NAME(model, at_once, axes, *args, **kwargs):
    """Run a model a few rows at a time. `axes` says which arguments have rows, and where."""
    given = dict(enumerate(args)) | kwargs
    key, axis = next(iter(axes.items()))
    rows = given[key].size(axis) if axis else len(given[key])
    # Pieces of two sizes show which axis of each result has the rows.
    ends = [*range(at_once - 1 - (rows == 2 * at_once - 2), rows, at_once), rows]
    sizes = [end - start for start, end in zip([0, *ends], ends)]

    def piece(value, axis, rows):
        if isinstance(value, tuple):
            return tuple(piece(item, axis, rows) for item in value)
        return value if axis is None else value[:, rows] if axis else value[rows]

    def run(rows):
        cut = {key: piece(value, axes.get(key), rows) for key, value in given.items()}
        return model(*(cut[i] for i in range(len(args))), **{key: cut[key] for key in kwargs})

    def joined(parts):
        first = parts[0]
        if isinstance(first, dict):
            return type(first)(**{key: joined([part[key] for part in parts]) for key in first})
        if isinstance(first, list) and list(map(len, parts)) == sizes:
            return sum(parts, [])
        if isinstance(first, (list, tuple)):
            return getattr(first, "_make", type(first))(map(joined, zip(*parts)))
        if not TORCH.is_tensor(first):
            return None
        if not first.dim():
            return sum(part * size for part, size in zip(parts, sizes)) / rows
        shares = [{p.size(axis) / n for p, n in zip(parts, sizes)} for axis in range(first.dim())]
        return next((TORCH.cat(parts, a) for a, s in enumerate(shares) if len(s) == 1), first)

    return joined([run(slice(end - size, end)) for end, size in zip(ends, sizes)])
'''
_LEAST_PIECE = 3


def piece_size(size: int, rows: int) -> int:
    """Return a size near another. The first piece has a row less, and none may have only one."""
    size = min(max(size, _LEAST_PIECE), rows - 1)
    if size < _LEAST_PIECE:
        raise Unsure
    return next((n for n in range(size, _LEAST_PIECE - 1, -1) if rows % n), size)


def joined_as_it_runs(case: Case, call: ast.Call, rows: int, size: int) -> Change:
    """Return the change that hands the running model's call to a helper, which joins it whole."""
    program, change = case.program, case.editing.change()
    model, *given = (program.values.get(key) for key in program.notebook.call or (0, 0, 0))
    if model is None or model is not program.live(call.func) or takes_gradient(case, call):
        raise Unsure
    time_first = takes_time_first(program, model)
    axes = dict(_axes(program, model, given, rows))
    if time_first and next(iter(axes.values()), 0) != 1:
        raise Unsure  # `rows` then counts the steps of time
    if not axes or _is_tied(program, model, rows, time_first, axes):
        raise Unsure
    form = output(program, case.facts.all(Record), call, model)
    parts = [*form.fields.values()] if form.join is Join.FIELDS else [form]
    unknown = any(p.cuts is None or (p.join is Join.FIELDS and not p.fields) for p in parts)
    # A mean over labels that count unequally could not be joined by rows.
    if unknown or not parts or case.facts.has(Logits) or "labels" in axes:
        raise Unsure
    if handles_a_cache(program) or left_behind(program, model):
        raise Unsure
    # Where the caller has turned gradients off, another may run the same line to train.
    definition = _IN_PIECES if turned_off(case) else f"@TORCH.no_grad(){_IN_PIECES}"
    helper, table = change.helper("in_pieces", definition), str(axes).replace("'", '"')
    change.hand_to(helper, call, program.text(call.func), str(size), table)
    return change


def _is_tied(
    program: Flow, model: Value, rows: int, time_first: bool, axes: dict[int | str, int]
) -> bool:
    """Whether a row's result may depend on the others, or on their number."""
    if time_first:
        stated = stated_rows(program, layer_code(program, model), rows)
        return bool(stated) or not columns_are_apart(program, model)
    # A model with two towers scores every picture against every text.
    towers = program.member(model, "logit_scale") and {"input_ids", "pixel_values"} <= {*axes}
    return bool(towers) or needs_all_rows(program, model, rows)


def _axes(
    program: Flow, model: Value, given: list[Value | None], rows: int
) -> Iterator[tuple[int | str, int]]:
    """Yield each argument that has the rows, with their axis. A recurrent state has them second."""
    second = takes_time_first(program, model) or "torch.RNNBase" in model.weights.layers
    for table in filter(None, given):
        members = [(link.key, value) for link, value in program.members(table) if link.item]
        if len(members) != table.length:
            raise Unsure
        for key, value in members:
            found = {*_axes_in(program, value, rows)}
            if len(found) > 1 or found - {0, int(second)}:
                raise Unsure
            name = key if type(key) is int or str(key).isidentifier() else None
            yield from ((name, axis) for axis in found if isinstance(name, int | str))


def _axes_in(program: Flow, value: Value, rows: int) -> Iterator[int]:
    """Yield the axes of a value that are as long as the rows, or -1 where they lie too deep."""
    if value.sort in (Sort.TENSOR, Sort.ARRAY):
        yield from (axis for axis, length in enumerate(value.shape[:2]) if length == rows)
    elif value.sort is Sort.LIST and value.length == rows:
        yield 0
    elif value.sort is Sort.TUPLE and value.is_a("builtins.tuple") and len(value.classes) == 1:
        for _, item in program.members(value):
            yield from [*_axes_in(program, item, rows)] or [-1]
    elif any(rows in inner.shape[:2] for _, inner in program.inside(value)):
        yield -1
