"""The variables that code reads through its values: their methods, layers and stored functions."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import Function, callee, is_load, last_name, within
from gpumem_widget.model.notebook import Sort
from gpumem_widget.model.paths import Path

_DEPTH = 5
"""Enough for a loader, a subset, a data set, its transforms and their list."""


def unseen_reads(program: Flow, code: list[ast.AST]) -> list[ast.Name]:
    """Return the reads of variables that some code could lead to, beyond what it plainly runs.

    It errs on the side of too many, so it is for telling what a fix must not take away.
    """
    plain, seen = program.reach(code), set[str]()
    found = dict.fromkeys([*plain, *program.reach(program.hook_code)])
    while names := sorted(program.variables_read(found) - seen):
        seen.update(names)
        found |= dict.fromkeys(program.reach(n for name in names for n in _brought(program, name)))
    visible = set(within(plain, ast.Name))
    reads = (name for name in within(found, ast.Name) if name not in visible)
    return [name for name in reads if is_load(name) and program.is_global(name)]


def ways_read(program: Flow, read: ast.Name) -> list[Path]:
    """Return every way to the part of a variable that a read takes, or else to all of it."""
    part: ast.AST = read
    while getattr(outer := program.parent(part), "value", None) is part:
        if (member := program.live(outer)) is None or member.sort is Sort.CODE:
            break
        part = outer
    value = program.live(part)
    return program.paths.get(value.key, []) if value else [Path(read.id)]


def pinned(program: Flow, code: list[ast.AST]) -> set[str]:
    """Return the variables that must stay on their device, since no edit reaches a read of them."""
    return {read.id for read in unseen_reads(program, code) if not _is_only_measured(program, read)}


def _is_only_measured(program: Flow, read: ast.Name) -> bool:
    """Whether a read asks for a size, which is the same on any device."""
    use = program.parent(read)
    return callee(use) == "len" or last_name(use) in ("shape", "size")


def is_read_by_name(program: Flow, code: list[ast.AST], attribute: ast.Attribute) -> bool:
    """Whether some code may read an attribute through `getattr`, `vars` or `__dict__`."""
    holder = program.live(attribute.value)
    for node in within(code if holder else [], ast.expr):
        match node:
            case ast.Call(ast.Name("getattr"), [owner, name, *_]):
                reads = program.constant(name) in (None, attribute.attr)
            case ast.Call(ast.Name("vars"), [owner]) | ast.Attribute(owner, "__dict__"):
                reads = True
            case _:
                continue
        if reads and program.live(owner) is holder:
            return True
    return False


def _brought(program: Flow, name: str) -> Iterator[ast.AST]:
    """Yield the bodies of the user's functions that a variable keeps, or has as methods."""
    value, binder = program.at(Path(name)), program.inherited_from(name)
    parts = [part for _, part in program.inside(value, _DEPTH)] if value else []
    classes = {cls for part in parts for cls in (*part.classes, *part.weights.layers)}
    stored = [part for part in parts if part.sort is Sort.CODE]
    ways = (path for part in stored for path in program.paths.get(part.key, []))
    names = sorted({path.root for path in ways if not path.links})
    for definition in (*program.defined(sorted(classes)), *map(program.variable, names)):
        for function in definition.body if isinstance(definition, ast.ClassDef) else [definition]:
            if isinstance(function, Function) and function.name != "__init__":
                yield from function.body
    if stored and isinstance(binder, ast.Name):
        yield from (one.body for one in within(program.statement(binder), ast.Lambda))
