"""The code that reads what a fix would move to the host, and whether all of it can be edited."""

import ast
from collections.abc import Iterable, Iterator

from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.live import LOADER
from gpumem_widget.fixes.cells.nodes import callee, is_load, is_store, receiver, within
from gpumem_widget.fixes.cells.source import ADDERS
from gpumem_widget.fixes.edits.moving import on_card
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path

_SHARED = (Sort.OBJECT, Sort.CONSTANT, Sort.CODE)
"""What a moved value may refer to without owning it, as a pipeline does to the number 512."""
_DATA_SETS = (LOADER, "torch.Dataset")
_CONTAINERS = (Sort.LIST, Sort.DICT)
_DEPTH = 5


def _wholes(program: Flow, code: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, Value]]:
    """Yield the reads of known values that do not go on to a known attribute or item."""
    for node in filter(is_load, within(code, ast.expr)):
        outer = program.parent(node)
        is_owner = getattr(outer, "value", None) is node and program.live(outer)
        if not is_owner and (value := program.live(node)):
            yield node, value


def reads_of_values(program: Flow, code: list[ast.AST], keys: set[int]) -> list[ast.AST]:
    """Return where some code reads one of some values, or a loader of them."""
    found: list[ast.AST] = []
    for node, value in _wholes(program, code):
        inner = program.inside(value, 4) if value.is_a(*_DATA_SETS) else [((), value)]
        moved = (v for _, v in inner if v.key in keys or _is_an_item(program, node, v, keys))
        if value.sort not in (Sort.MODULE, Sort.OPTIMIZER) and any(
            v.on_card or v.sort not in _SHARED for v in moved
        ):
            found.append(node)
    return found


def _is_an_item(program: Flow, node: ast.expr, value: Value, keys: set[int]) -> bool:
    """Whether a read takes tensors out of a container that moves whole."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        owner = program.live(node := node.value)
        if owner and owner.key in keys and owner.sort in _CONTAINERS:
            return on_card(program, value)
    return False


def can_follow(program: Flow, code: list[ast.AST], names: Iterable[str]) -> bool:
    """Whether every use that some code makes of the variables' tensors is there to be edited."""
    values = {name: program.at(Path(name)) for name in names}
    parts = {n: [p for _, p in program.inside(v, _DEPTH)] if v else [] for n, v in values.items()}
    # A closure, a default or a `partial` keeps a tensor where no text reads it.
    hiding = {name for name in parts if not any(part.on_card for part in parts[name])}
    if hiding & program.variables_read(code):
        return False
    keys = {part.key for found in parts.values() for part in found if on_card(program, part)}
    uses = [(node, value) for node, value in _wholes(program, code) if value.key in keys]
    return not any(_is_opaque(program, *use) for use in uses) and not _mixes(program, code, uses)


def _is_opaque(program: Flow, node: ast.expr, value: Value) -> bool:
    """Whether an object is used in a way that runs code which the cells do not plainly call."""
    if value.sort is not Sort.OBJECT or value.is_a(*_DATA_SETS) or program.has_a_model(value):
        return False
    use = program.parent(node)
    if isinstance(use, ast.Attribute | ast.keyword):
        use = program.parent(use)
    plain = isinstance(use, ast.Call) and (program.called(use) or callee(use) in ("len", "print"))
    return not plain


def _mixes(program: Flow, code: list[ast.AST], uses: list[tuple[ast.expr, Value]]) -> bool:
    """Whether code adds to a container that it also reads, which would then span two devices."""
    items = (node.value for node in filter(is_store, within(code, ast.Subscript)))
    calls = (receiver(c) for c in within(code, ast.Call) if callee(c) in (*ADDERS, "update"))
    owners = {*items, *calls}
    filled = (v for v in map(program.live, owners) if v and v.sort in _CONTAINERS)
    kept = {part.key for v in filled if on_card(program, v) for _, part in program.inside(v)}
    read = (value for node, value in uses if node not in owners)
    return any(value.key in kept for value in read)
