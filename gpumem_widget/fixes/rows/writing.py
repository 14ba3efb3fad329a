"""Writing a region of code as pieces."""

import ast
from collections.abc import Callable, Iterator, Sequence

from gpumem_widget.fixes.cells.edits import INDENT, Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls
from gpumem_widget.fixes.cells.nodes import (
    argument,
    arguments,
    callee,
    last_name,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.source import path_of
from gpumem_widget.fixes.rows.expressions import is_package
from gpumem_widget.fixes.rows.parts import Join, Part
from gpumem_widget.fixes.rows.regions import Region
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.notebook import NEEDS_TWO_ROWS, Sort

Share = Callable[[Part], str]
_WORKED_AGAIN = '''
def NAME(function, *args):
    """Run a function that takes derivatives, and keep no graph. Backward runs it again."""

    def copied(value):  # a view would keep its base's graph
        if isinstance(value, tuple):
            return tuple(map(copied, value))
        return value.clone() if TORCH.is_tensor(value) else value

    def run(_, *given):
        return copied(TORCH.enable_grad()(function)(*given))

    # The other form of checkpoint keeps what it works out again for each derivative.
    return CHECKPOINT(run, TORCH.empty(0, requires_grad=True), *args, use_reentrant=True)
'''


def write(change: Change, region: Region, size: int, *, gradient: bool, turn_off: bool) -> None:
    """Write a region as pieces of some size. With `gradient`, backward works out each again."""
    program = change.program
    if region.expression and region.on_host:
        change.call_on(region.expression, ".cpu()")
    cuts = sorted(region.cuts, key=program.order)
    alone = len({program.text(cut) for cut in cuts}) == 1 and _is_tensor(region, cuts[0])
    if region.expression and alone and region.results[0][1].join is Join.ROWS:
        part = program.fresh("part")
        source = (
            program.text(cuts[0])
            if isinstance(cuts[0], ast.Name | ast.Attribute | ast.Subscript | ast.Call)
            else f"({program.text(cuts[0])})"
        )
        for cut in cuts:
            change.replace(cut, part)
        pieces = f"{source}.split({size})"
        if NEEDS_TWO_ROWS in program.model_layers and size > 2 and path_of(cuts[0]):
            # A later batch may have any size, and even pieces leave no row by itself.
            pieces = f"{source}.tensor_split((len({source}) + {size - 1}) // {size})"
        _join_expression(change, region, f"for {part} in {pieces}", str, gradient)
    else:
        start = program.fresh("start")
        rows = f"{start} : {start} + {size}"
        length = _cut(change, region, cuts, start, rows)
        each = f"for {start} in range(0, {length}, {size})"

        def share(part: Part) -> str:
            """Return what makes a piece's mean its share of the whole's."""
            if not part.labels:
                return f" * min({size}, {length} - {start}) / {length}"
            counted = f"({part.labels}[{start} : {start} + {size}] != -100).sum()"
            # A piece with no label at all gives NaN.
            return f".nan_to_num() * {counted} / ({part.labels} != -100).sum()"

        if region.expression:
            _join_expression(change, region, each, share, gradient)
        else:
            _define(change, region, start, each, share, gradient=gradient, turn_off=turn_off)
        if region.inputs:
            lines = (f"{INDENT}{name} = {name}[{rows}]" for name in region.inputs)
            change.insert_before(region.statements[0], *lines)
    if turn_off and region.expression:
        change.put_under([program.statement(region.expression)], f"with {change.torch}.no_grad():")


def _is_tensor(region: Region, cut: ast.expr) -> bool:
    return cut in region.rows.shapes or region.rows.program.is_sort(cut, Sort.TENSOR)


def _cut(change: Change, region: Region, cuts: Sequence[ast.expr], start: str, rows: str) -> str:
    """Slice each cut, and return code for the number of rows."""
    program, lengths = change.program, [f"len({name})" for name in region.inputs]
    for cut in cuts:
        text = program.text(cut)
        if program.integer(cut) is not None:  # how many rows are to be drawn
            change.replace(cut, f"len(range({text})[{rows}])")
            lengths.append(text if path_of(cut) or isinstance(cut, ast.Constant) else f"({text})")
            continue
        if callee(cut) == "eye":
            count = program.text(side := arguments(cut)[0])
            change.wrap(side, f"len(range({count})[{rows}]), ", "")
            change.call_on(cut, f".roll({start}, 1)")
            lengths.append(count)
            continue
        if program.is_sort(cut, Sort.DICT):
            key, value = program.fresh("key"), program.fresh("value")
            piece = f"{{{key}: {value}[{rows}] for {key}, {value} in {text}.items()}}"
            # A tokenizer's result has methods, such as `to`, that a plain dict lacks.
            spread = getattr(program.parent(cut), "arg", "") is None
            own = program.is_a(cut, "collections.UserDict") and not spread
            change.replace(cut, f"type({text})({piece})" if own else piece)
            text = f"{text}{program.live(cut).members[0][0]}"  # type: ignore[union-attr]
        elif path_of(cut) is None:
            if any(map(program.is_passing, within(cut, ast.Name))):
                raise Unsure
            name = program.fresh(f"inputs{len(lengths) or ''}")
            change.insert_before(program.statement(region.nodes[0]), f"{name} = {text}")
            change.replace(cut, f"{name}[{rows}]")
            text = name
        else:
            change.wrap(cut, "", f"[{rows}]")
        lengths.append(f"len({text})")
    return min(lengths, key=len)


def _join_expression(
    change: Change, region: Region, each: str, share: Share, gradient: bool
) -> None:
    node, part = region.expression, region.results[0][1]
    assert node is not None
    if gradient and isinstance(node, ast.Call) and can_drop_its_graphs(region):
        change.hand_to(_worked_again(change), node, change.program.text(node.func))
    elif gradient and isinstance(node, ast.Call):
        checkpointed(change, node)
    if part.view and not region.on_host:
        change.call_on(node, ".clone()")
    if part.join is Join.ROWS:
        change.wrap(node, f"{change.torch}.cat([", f" {each}])")
    else:
        change.wrap(node, "sum((", f"){share(part) if part.join is Join.MEAN else ''} {each})")


def checkpointed(change: Change, call: ast.Call) -> None:
    """Make a call through `checkpoint`, which keeps only its inputs for the backward pass."""
    if not arguments(call):
        raise Unsure
    change.hand_to(
        change.imported("torch.utils.checkpoint", "checkpoint"),
        call,
        change.program.text(call.func),
    )
    change.set_keyword(call, "use_reentrant", "False")


def can_drop_its_graphs(region: Region) -> bool:
    """Whether a region takes derivatives, and the re-entrant form of `checkpoint` can run it.

    That form serves only a plain `backward()`, and graphs that come in through its arguments.
    """
    program, nodes = region.rows.program, region.nodes
    if not program.calls(nodes, "grad") or getattr(region.expression, "keywords", None):
        return False
    called = program.reach(nodes)[len(nodes) :]
    unpassed = [
        *(n for n in within(called, ast.Name) if program.is_global(n)),
        *(
            n
            for n in within([*called, *region.statements], ast.expr)
            if not isinstance(n, ast.Name)
        ),
    ]
    if any(value and value.has_graph for value in map(program.live, unpassed)):
        return False
    taken = set(gradient_calls(program, within(nodes, ast.Call))) - set(within(nodes, ast.Call))
    later = (c for c in taken - set(within(called, ast.Call)) if isinstance(c, ast.Call))
    return all(callee(call).endswith("backward") and not call.keywords for call in later)


def _worked_again(change: Change) -> str:
    checkpoint = change.imported("torch.utils.checkpoint", "checkpoint")
    return change.helper("worked_again", _WORKED_AGAIN, CHECKPOINT=checkpoint)


def _outer_tensors(program: Flow, statements: Sequence[ast.stmt]) -> list[str]:
    """Return the names of the tensors and dicts that some statements read and do not bind."""
    names = (name for name in within(statements, ast.Name) if not program.is_passing(name))
    read = {n.id for n in names if program.is_sort(n, Sort.TENSOR) or program.is_sort(n, Sort.DICT)}
    return sorted(read - program.bound_by(list(statements)))


def _shift_diagonals(change: Change, statements: Sequence[ast.stmt], start: str) -> None:
    """In a piece of a square matrix, the diagonal starts at the piece's first row."""
    for call in (s.value for s in statements if isinstance(s, ast.Expr)):
        if isinstance(call, ast.Call) and callee(call) == "fill_diagonal_":
            change.replace(call.func, f"{last_name(receiver(call))}.diagonal(offset={start}).fill_")


def _shift_triangles(change: Change, region: Region, start: str) -> None:
    program, calls = change.program, dict.fromkeys(region.rows.triangles)
    for call in (c for c in calls if any(program.contains(s, c) for s in region.statements)):
        if given := argument(call, "diagonal", int(is_package(program, receiver(call)))):
            change.wrap(given, "", f" + {start}")
        else:
            change.set_keyword(call, "diagonal", start)


def _last_lines(change: Change, region: Region, start: str) -> Iterator[str]:
    """Yield what a piece does after the user's own statements."""
    for name, node in region.lifted:
        yield f"{name} = {change.program.text(node)}"
        change.replace(node, name)
    # A view would keep its piece's whole tensor until the end.
    copies = {name: ".clone()" for name, part in region.results if part.view}
    copies |= dict.fromkeys(region.on_host, ".cpu()")
    if isinstance(last := region.statements[-1], ast.Return):
        for (name, _), value in zip(region.results, getattr(last.value, "elts", [last.value])):
            if copy := ".cpu()" * bool(region.on_host) or copies.get(name):
                change.call_on(value, copy)
    else:
        yield from (f"{name} = {name}{copy}" for name, copy in copies.items())
    for name, part in region.results:
        if part.join is Join.PLACES and not name.isidentifier():
            raise Unsure
        if part.join is Join.PLACES:
            yield f"{name}{'[:, 0]' * (part.rank == 2)} += {start}"


def _define(
    change: Change,
    region: Region,
    start: str,
    each: str,
    share: Share,
    *,
    gradient: bool,
    turn_off: bool,
) -> None:
    """Make the statements a function of one piece, and join what it returns."""
    program, statements, last = change.program, region.statements, region.statements[-1]
    function, parts = program.fresh("one_piece"), program.fresh("pieces")
    if gradient and not all(name.isidentifier() for name in region.rows.bound):
        raise Unsure  # backward would store each piece in the attribute again
    # Backward calls it later, when the names around it may have been bound anew.
    fixed = _outer_tensors(program, statements) * gradient
    heading = f"def {function}({', '.join([start, *(f'{name}={name}' for name in fixed)])}):"
    change.put_under(statements, f"@{change.torch}.no_grad()\n" * turn_off + heading)
    _shift_diagonals(change, statements, start)
    _shift_triangles(change, region, start)
    names, returns = [name for name, _ in region.results], isinstance(last, ast.Return)
    run = f"{function}({start})"
    if gradient and can_drop_its_graphs(region):
        run = f"{_worked_again(change)}({', '.join([function, start, *fixed])})"
    elif gradient:
        checkpoint = change.imported("torch.utils.checkpoint", "checkpoint")
        run = f"{checkpoint}({function}, {start}, use_reentrant=False)"
    lines = [INDENT + line for line in _last_lines(change, region, start)]
    lines += [] if returns else [f"{INDENT}return {', '.join(names)}"]
    joined = list(_joins(change, region, run, parts, each, share))
    if len(names) > 1:
        lines.append(f"{parts} = [{run} {each}]")
    lines += [
        f"{name} = {change.imported('types', 'SimpleNamespace')}()" for name in region.records
    ]
    lines += (
        [f"return {', '.join(joined)}"]
        if returns
        else [f"{name} = {text}" for name, text in zip(names, joined)]
    )
    deleted = program.deleted_after(last).intersection(region.rows.bound)
    lines += (f"{name} = None" for name in sorted(deleted - {*names, *region.records}))
    change.insert_after(last, *lines, *[f"del {parts}"] * (len(names) > 1 and not returns))


def _joins(
    change: Change, region: Region, run: str, parts: str, each: str, share: Share
) -> Iterator[str]:
    piece = change.program.fresh("piece")
    start, starts = each.removeprefix("for ").split(" in ", 1)
    for index, (_, part) in enumerate(region.results):
        one, loop = (
            (run, each)
            if len(region.results) == 1
            else (f"{piece}[{index}]", f"for {piece} in {parts}")
        )
        if part.join in (Join.ROWS, Join.FOUND, Join.PLACES):
            yield f"{change.torch}.cat([{one} {loop}])"
        elif part.join in (Join.MIN, Join.MAX):
            yield f"{change.torch}.stack([{one} {loop}]).a{part.join.name.lower()}(dim=0)"
        elif part.join is Join.SUM:
            yield f"sum({one} {loop})"
        else:
            loop = loop if loop is each else f"for {start}, {piece} in zip({starts}, {parts})"
            yield f"sum({one}{share(part)} {loop})"
