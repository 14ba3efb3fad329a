"""Undoing what the failed run half did, so that a second run counts nothing twice."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import isfinite

from gpumem_widget.fixes.cells.additions import (
    added_by,
    additions,
    appended_files,
    functions_with_state,
)
from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.hooks import unhooking
from gpumem_widget.fixes.cells.nodes import callee, names_in, receiver, within
from gpumem_widget.fixes.cells.source import ADDERS, path_of
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Facts, Stateful, Wraps
from gpumem_widget.model.notebook import Constant, Sort, Start, Value
from gpumem_widget.model.paths import MOST_TALLIED, Path

_SCHEDULER = Stateful("torch.LRScheduler")
_IDEMPOTENT = (
    "to", "cuda", "cpu", "float", "half", "bfloat16", "long", "eval", "train", "contiguous",
    "as_tensor", "tensor", "detach",
)  # fmt: skip
_TAKERS = ("pop", "popleft", "popitem")
_ITERATORS = (
    "builtins.generator", "builtins.enumerate", "builtins.zip", "builtins.map", "builtins.filter",
    "itertools.islice", "itertools.product", "itertools.chain", "itertools.count",
    "itertools.cycle", "torch._BaseDataLoaderIter",
)  # fmt: skip
_SINKS = (*ADDERS, "put", "write", "writerow", "writerows", "add_batch")
"""Methods by which a library's object takes something in for good."""
_REORDERING = ("insert", "appendleft", "heappush", "insort", "sort")


@dataclass
class Resets:
    """Code that puts values back, and definitions to run again where no such code exists."""

    lines: list[str] = field(default_factory=list)
    definitions: list[ast.stmt] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    left: list[Path] = field(default_factory=list)
    """What the failed run may have added to, and no code can put back."""
    unseen: list[str] = field(default_factory=list)
    """The same for what is in no variable: a file's lines, or a function's own state."""
    advanced: list[Path] = field(default_factory=list)
    """The iterators that the failed run may have taken from, and that cannot start over."""

    def cover(self, path: Path) -> bool:
        return any(map(path.within, self.paths))


def resets(program: Flow, known: Facts) -> Resets:
    """Return what makes the failed cell start as it did the first time."""
    found = Resets(list(unhooking(program, _ran(program))))
    if program.notebook.started is None and any(_added_to(program)):
        raise Unsure
    for path in _used_up(program):
        _define_again(program, path, found)
    for path in _taken_from(program):
        if not (found.cover(path) or _defines_again(program, path, found)):
            found.advanced.append(path)
    _unwrap(program, known.all(Wraps), found)
    for path in _compounded(program):
        _define_again(program, path, found)
    for path in dict.fromkeys(_long_tables(program)):
        if not _defines_again(program, path, found):
            found.left.append(path)
    _put_all_back(program, found)
    for path in dict.fromkeys(_added_to(program)):
        if _is_a_total(program.at(path)) and not found.cover(path):
            _define_again(program, path, found)
    for path, value in _used(program):
        kind = next((k for k in (_SCHEDULER, *known.all(Stateful)) if value.is_a(k.cls)), None)
        if kind is not None and not _changed_earlier(program, path.root):
            _restart(program, path, value, kind, found)
    for path in _meters_from_files(program):
        if not (found.cover(path) or _changed_earlier(program, path.root)):
            _define_again(program, path, found)
    found.left += (path for path in _sinks(program) if not found.cover(path))
    ran = _ran(program)
    found.unseen += [*functions_with_state(program, ran), *appended_files(program, ran)]
    return found


def _long_tables(program: Flow) -> Iterator[Path]:
    """Yield the lists and dicts whose items the run added to, if they have too many to tally."""
    for added in (node for node in additions(_ran(program)) if isinstance(node, ast.Subscript)):
        table, path = program.live(added.value), _inherited(program, added.value)
        if path and table and not table.shape and (table.length or 0) > MOST_TALLIED:
            started = (s for s in program.notebook.started or () if s.path == path)
            yield from [path] * all(start.length for start in started)


def _compounded(program: Flow) -> Iterator[Path]:
    """Yield the arrays that a loop makes from themselves, since a later one may reuse an id."""
    ran = set(within(_ran(program), ast.Name))
    noted = {start.path for start in program.notebook.started or ()}
    for name, binders in program.binders(program.failed.tree).items():
        looped = (program.statement(b) for b in binders if b in ran and program.loops(b))
        values = (s.value for s in looped if isinstance(s, ast.Assign))
        feeds = any(name in names_in(value) for value in values)
        if feeds and _is_a_total(program.at(path := Path(name))) and path not in noted:
            yield from [path] * _feeds_itself(program, path)


def _sinks(program: Flow) -> Iterator[Path]:
    """Yield the earlier cells' files, queues and the like that the run may have added to."""
    for owner in filter(None, map(receiver, program.calls(_ran(program), *_SINKS))):
        value, path = program.live(owner), _inherited(program, owner)
        if path and value and not value.is_users:
            yield from [path] * (value.sort is Sort.OBJECT or value.is_a("collections.deque"))


def _meters_from_files(program: Flow) -> list[Path]:
    """Return the earlier cells' objects, other than models, that a file's method has updated."""
    updates = (
        c for c in program.calls(_ran(program), "update") if program.in_a_file(c) is not None
    )
    owners = (node for node in map(receiver, updates) if isinstance(node, ast.Name))
    names = {name.id for name in owners if program.is_global(name)} & program.inherited
    values = ((path, program.at(path)) for path in map(Path, sorted(names)))
    return [path for path, value in values if value and not program.has_a_model(value)]


def _unwrap(program: Flow, wrappers: Sequence[Wraps], found: Resets) -> None:
    """Take off what the failed cell wrapped a model in, since a second run wraps it again."""
    rebound = (s.path for s in program.notebook.started or () if s.sort and s.replaced)
    for path in (path for path in rebound if _feeds_itself(program, path)):
        for wrapper in wrappers:
            if (value := program.at(path)) and value.is_a(wrapper.cls):
                found.lines.append(f"{path} = {path}.{wrapper.undo}()")
                found.paths.append(path)


def _is_a_total(value: Value | None) -> bool:
    """Whether a value that is added to in place is numbers, and not weights that are trained."""
    if value is None or value.sort not in (Sort.TENSOR, Sort.ARRAY):
        return False
    return value.has_graph or not value.needs_grad


def _used_up(program: Flow) -> list[Path]:
    """Return the earlier cells' iterators that the failed run looped over, and lists it emptied."""
    sources = (getattr(node, "iter", None) for node in within(program.running, ast.AST))
    looped = (name for name in within(filter(None, sources), ast.Name) if _runs_once(program, name))
    started = program.notebook.started or ()
    shorter = {
        s.path.root
        for s in started
        if not s.path.links
        and (s.length or 0) > (program.size(program.at(s.path)) or 0)
        and not s.replaced
    }
    taken = names_in(filter(None, map(receiver, program.calls(program.running, *_TAKERS))))
    return [
        Path(name) for name in sorted((names_in(looped) | (shorter & taken)) & program.inherited)
    ]


def _taken_from(program: Flow) -> list[Path]:
    """Return the earlier cells' iterators that the failed run may have given to `next`."""
    given = (node for call in program.calls(_ran(program), "next") for node in call.args[:1])
    names = {n.id for n in given if isinstance(n, ast.Name) and _runs_once(program, n)}
    return [Path(name) for name in sorted(names & program.inherited)]


def _runs_once(program: Flow, name: ast.Name) -> bool:
    value = program.live(name) if program.is_global(name) else None
    return value is not None and (value.class_name.endswith("_iterator") or value.is_a(*_ITERATORS))


def _put_all_back(program: Flow, found: Resets) -> None:
    """Put back each of the user's own values that has changed since the cell started."""
    seen = set[int]()
    for start in sorted(program.notebook.started or (), key=lambda start: len(start.path.links)):
        path, now = start.path, program.at(start.path)
        lasts = path.typeable and not program.made_afresh(path.root) and (path.links or start.sort)
        own = all(link.item or _is_written(program, str(link.key)) for link in path.links)
        done = found.cover(path) or any(map(path.within, found.left))
        if lasts and own and not done and not (now and now.length and now.key in seen):
            seen.add(now.key if now else 0)
            _put_back(program, start, found)


def _is_written(program: Flow, name: str) -> bool:
    """Whether an attribute is in the user's own text, and not only in a library's base class."""
    in_files = (f".{name}" in file.text for file in program.notebook.files)
    return bool(program.mentioning(name)) or any(in_files)


def _put_back(program: Flow, start: Start, found: Resets) -> None:
    path, now = start.path, program.at(start.path) or Value(0, start.sort or Sort.OBJECT)
    if now.sort in (Sort.MODULE, Sort.OPTIMIZER):
        if start.sort and start.replaced and _is_rebuilt_from_itself(program, path):
            _define_again(program, path, found)
        return  # otherwise trained weights are kept
    if start.sort is None:
        line = f"del {path}"
    elif start.sort is Sort.CONSTANT:
        line = f"{path} = {_literal(start.constant)}"
    elif start.length == 0 and now.sort is start.sort:
        line = f"{path}.clear()"
    elif now.sort is Sort.LIST and not start.replaced and (now.length or 0) > (start.length or 0):
        if not (line := _shortened(program, path, now, start.length or 0)):
            found.left.append(path)
            return
    else:
        if start.replaced and _feeds_itself(program, path):
            _define_again(program, path, found)
        return
    found.lines.append(line)
    found.paths.append(path)


def _shortened(program: Flow, path: Path, now: Value, length: int) -> str:
    """Return code that takes a list's or a deque's new items off, if they are all at its end."""
    calls = program.calls(_ran(program), *_REORDERING)
    if now in (program.live(node) for call in calls for node in (receiver(call), *call.args[:1])):
        return ""
    if now.is_a("builtins.list"):
        return f"del {path}[{length}:]"
    return "" if now.length == now.limit else f"while len({path}) > {length}:\n    {path}.pop()"


def _literal(constant: Constant) -> str:
    endless = isinstance(constant, float) and not isfinite(constant)
    return f'float("{constant}")' if endless else repr(constant)


def _feeds_itself(program: Flow, path: Path) -> bool:
    """Whether the failed cell assigns a variable something that a second run would compound."""
    if path.links or path.root not in program.inherited:
        return False
    statements = map(program.statement, program.binders(program.failed.tree).get(path.root, []))
    return not all(_is_idempotent(getattr(statement, "value", None)) for statement in statements)


def _is_idempotent(value: ast.expr | None) -> bool:
    """Whether an expression only moves or converts a value, or each of its items."""
    match value:
        case ast.DictComp(value=item) | ast.ListComp(elt=item):
            return _is_idempotent(item) and isinstance(receiver(item), ast.Name)
    return callee(value) in _IDEMPOTENT


def _is_rebuilt_from_itself(program: Flow, path: Path) -> bool:
    """Whether the failed cell makes a model of its own parts, as when it takes off its head."""
    binders = program.binders(program.failed.tree).get(path.root, [])
    values = (getattr(program.statement(binder), "value", None) for binder in binders)
    made = (v for v in values if v and callee(v)[:1].isupper() and "Parallel" not in callee(v))
    return _feeds_itself(program, path) and any(path.root in names_in(value) for value in made)


def _ran(program: Flow) -> list[ast.AST]:
    """Return the code that the failed run may have reached."""
    reached = program.top(program.steps[0].statement)
    return program.reach(s for s in program.failed.tree.body if s.lineno <= reached.lineno)


def _inherited(program: Flow, node: ast.expr) -> Path | None:
    """Return the path that an expression spells, if it starts at an earlier cell's variable."""
    path = path_of(node)
    lasts = path and path.root in program.inherited
    return path if lasts and program.is_global(next(within(node, ast.Name))) else None


def _added_to(program: Flow) -> Iterator[Path]:
    """Yield the earlier cells' variables that the failed run may have added to."""
    for added in additions(_ran(program)):
        while isinstance(added, ast.Subscript) and program.live(added) is None:
            added = added.value
        yield from filter(None, [_inherited(program, added)])


def _define_again(program: Flow, path: Path, found: Resets) -> None:
    binder = program.inherited_from(path.root)
    plain = binder is not None and isinstance(program.top(binder), ast.Assign | ast.AnnAssign)
    if binder is None or not plain or _changed_earlier(program, path.root):
        raise Unsure
    found.definitions.append(program.top(binder))
    found.paths.append(Path(path.root))


def _defines_again(program: Flow, path: Path, found: Resets) -> bool:
    """Define a variable again if that is safe, and return whether it is then put back."""
    with suppress(Unsure):
        _define_again(program, path, found)
    return found.cover(path)


def _used(program: Flow) -> Iterator[tuple[Path, Value]]:
    """Yield the failed cell's inherited variables, and the attributes of the user's objects."""
    for name in sorted(program.inherited):
        value = program.at(Path(name))
        if value is not None and Path(name).typeable:
            yield Path(name), value
            if value.is_users or value.sort is Sort.DICT:
                yield from ((Path(name) / link, member) for link, member in program.members(value))


def _changed_earlier(program: Flow, name: str) -> bool:
    """Whether a cell that finished has advanced a variable since it was made."""
    binder = program.inherited_from(name)
    for cell in program.mentioning(name) if binder else ():
        if binder and cell.stopped is None and cell.number >= program.cell(binder).number:
            later = [s for s in program.tree(cell).body if program.order(s) > program.order(binder)]
            named = (n for n in within(program.reach(later), ast.Name) if n.id == name)
            same = derived(program, named, lambda node: not isinstance(node, ast.Name))
            if any(_advances(program, node) for node in same):
                return True
    return False


def _advances(program: Flow, name: ast.AST) -> bool:
    """Whether a use of a name adds to its value or to an item of it, or steps it on."""
    if isinstance(name, ast.Name) and _runs_once(program, name):
        return True
    use = next(node for node in program.ancestors(name) if not isinstance(node, ast.Subscript))
    added = added_by(use)
    is_stepped = getattr(program.parent(name), "attr", "") in ("step", "update", "fit")
    return is_stepped or (added is not None and program.contains(added, name))


def _restart(program: Flow, path: Path, value: Value, kind: Stateful, found: Resets) -> None:
    if kind.reset:
        found.lines.append(f"{path}.{kind.reset}()")
    elif not path.links and (kind is not _SCHEDULER or program.integer_member(value, "last_epoch")):
        _define_again(program, path, found)
        if kind is _SCHEDULER and program.member(value, "base_lrs"):
            group = program.fresh("group")
            found.lines.append(
                f'for {group} in {path}.optimizer.param_groups:\n    {group}["lr"] ='
                f' {group}["initial_lr"]'
            )
