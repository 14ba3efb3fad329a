"""Where a value goes from the place that makes it."""

import ast
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import Function, argument, arguments, callee, within
from gpumem_widget.fixes.cells.source import ADDERS, MAPPERS

Test = Callable[[ast.AST], bool]
_MOST_NODES = 20_000
_DEEPEST_CALL = 5


class _At(NamedTuple):
    """A node, and the calls through which the value came to its function."""

    node: ast.AST
    calls: tuple[ast.Call, ...] = ()


def derived(
    program: Flow, origins: Iterable[ast.AST], ends: Test, stops: Test = lambda _: False
) -> Iterator[ast.AST]:
    """Yield every node that may get a value made from these.

    It leaves out the nodes at which the value `ends`, and goes no further from those it `stops` at.
    """
    pending = list(map(_At, origins))
    seen, shown = set(pending), set[ast.AST]()
    for at in pending:
        if at.node not in shown:
            shown.add(at.node)
            yield at.node
        if len(seen) < _MOST_NODES and not isinstance(at.node, ast.stmt) and not stops(at.node):
            new = [
                n for n in dict.fromkeys(_next(program, at)) if n not in seen and not ends(n.node)
            ]
            seen.update(new)
            pending += new


def _next(program: Flow, at: _At) -> list[_At]:
    node, parent = at.node, program.parent(at.node)
    match parent:
        case ast.Assign(targets):
            return _reads(program, targets, at)
        case (
            ast.AugAssign(target)
            | ast.AnnAssign(target)
            | ast.For(target)
            | ast.comprehension(target)
        ):
            return _reads(program, [target], at)
        case ast.NamedExpr(target):
            return [_At(parent, at.calls), *_reads(program, [target], at)]
        case ast.Return() | ast.Yield():
            return [_At(parent, at.calls), *_callers(program, at)]
        case ast.Tuple() if (unpacked := _unpacked(program, parent, at)) is not None:
            return unpacked
    call = program.parent(parent) if isinstance(parent, ast.keyword) else parent
    if isinstance(call, ast.Call) and node is not call.func:
        return _into(program, call, at)
    return [] if isinstance(parent, ast.stmt) else [_At(parent, at.calls)]


def _reads(program: Flow, targets: Iterable[ast.AST], at: _At) -> list[_At]:
    here = program.function(at.node)
    found = (read for target in targets for read in program.reads_of(target))
    return [_At(read, at.calls if program.function(read) is here else ()) for read in found]


def _callers(program: Flow, at: _At) -> list[_At]:
    """Return the calls that get a function's result: the one it came through, or all."""
    function = program.function(at.node)
    if at.calls:
        return [_At(at.calls[-1], at.calls[:-1])]
    found = [*program.results_of(function), *program.implicit_calls(function)] if function else []
    return list(map(_At, found))


def _unpacked(program: Flow, values: ast.Tuple, at: _At) -> list[_At] | None:
    """Return the reads of one part of a tuple, if the tuple is only ever unpacked."""
    index = [item is at.node for item in values.elts].index(True)
    returned = isinstance(program.parent(values), ast.Return)
    places = _callers(program, at) if returned else [_At(values, at.calls)]
    found = []
    for place in places:
        match program.parent(_unzipped(program, place.node)):
            case ast.Assign([ast.Tuple(parts)]) if len(parts) == len(values.elts):
                found += _reads(program, [parts[index]], place)
            case _:
                return None
    return found if places else None


def _unzipped(program: Flow, row: ast.AST) -> ast.AST:
    """Return the `zip(*[row for ...])` that turns some rows into columns, or else the row."""
    match [*islice(program.ancestors(row), 3)]:
        case [
            ast.ListComp(item) | ast.GeneratorExp(item),
            ast.Starred(),
            ast.Call(ast.Name("zip"), [_]) as columns,
        ] if item is row:
            return columns
    return row


def _item_reads(program: Flow, call: ast.Call, given: ast.expr) -> list[ast.Name]:
    """Return where a function that is passed as a key, or to `map`, reads the items it gets."""
    if isinstance(given, ast.Lambda):
        return [name for name in within(given.body, ast.Name) if program.is_passing(name)]
    takes_items = callee(call) in MAPPERS or given is argument(call, "key")
    function = program.binder(given) if takes_items and isinstance(given, ast.Name) else None
    if not isinstance(function, Function):
        return []
    return [
        n for p in program.parameters(function)[:1] for n in program.parameter_reads(function, p)
    ]


def _into(program: Flow, call: ast.Call, at: _At) -> list[_At]:
    """Return where a call takes one of its arguments."""
    function, result = program.called(call), _At(call, at.calls)
    if function is None or len(at.calls) > _DEEPEST_CALL:
        stores = isinstance(call.func, ast.Attribute) and call.func.attr in (*ADDERS, "update")
        beside = (given for given in arguments(call) if given is not at.node)
        items = [_At(name, at.calls) for one in beside for name in _item_reads(program, call, one)]
        return [result, *items, *(_reads(program, [call], at) if stores else ())]
    passed = program.passed(call, function)
    names = [name for name, given in passed.items() if given is at.node]
    spread = isinstance(at.node, ast.Starred) or any(
        k.value is at.node and k.arg is None for k in call.keywords
    )
    rest = (one.arg for one in (function.args.vararg, function.args.kwarg) if one)
    unnamed = [n for n in (*program.parameters(function), *rest) if spread and n not in passed]
    inside = [
        _At(read, (*at.calls, call))
        for name in (*names, *unnamed)
        for read in program.parameter_reads(function, name)
    ]
    return [*inside, *[result] * (not names or function.name in ("forward", "__init__"))]
