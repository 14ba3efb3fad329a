"""What the source around a failing line says about the names in it."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from gpumem_widget.fixes.cells.nodes import callee
from gpumem_widget.model.paths import Path, attribute, item

LOOPS = (ast.For, ast.While, ast.AsyncFor)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
ADDERS = ("append", "appendleft", "add", "extend", "insert")
GRADIENT_CALLS = ("backward", "grad", "manual_backward", "jacobian", "hessian", "vjp", "hvp")
MAPPERS = ("map", "apply", "progress_apply", "applymap", "starmap")


@dataclass(frozen=True)
class Names:
    """How one failing statement, and the cell or function around it, use names."""

    targets: frozenset[Path] = frozenset()
    """What the statement was about to assign."""
    operands: tuple[str, ...] = ()
    """Names that the statement passes whole, in the order written."""
    fresh: frozenset[str] = frozenset()
    spent: frozenset[str] = frozenset()
    """The fresh names that have been called or passed to a call, and are not read again."""
    mentioned: frozenset[str] = frozenset()
    piles: frozenset[str] = frozenset()
    """The names that the statement, or the loop or function around it, only adds to."""
    piled_attributes: frozenset[str] = frozenset()
    collects: bool = False
    """Whether the statement gathers results that so far have no name."""
    before_backward: bool = False
    """Whether a backward pass follows in the same turn of a loop, or call of a function."""
    in_step: frozenset[Path] = frozenset()
    """What this turn of a training loop, or this call of a `forward`, has made anew."""

    @property
    def rebinds(self) -> frozenset[str]:
        """The targets that are plain names."""
        return frozenset(path.root for path in self.targets if not path.links)


def parse(source: str) -> ast.Module | None:
    """Return the source's tree, or None if it is not Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def statements_at(tree: ast.AST, line: int) -> list[ast.stmt]:
    """Return the statements that contain the line, outermost first."""
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]


def path_of(node: ast.AST | None) -> Path | None:
    """Return the path that an expression spells, if it is only a name, attributes and keys."""
    match node:
        case ast.Name(name):
            return Path(name)
        case ast.Attribute(owner, name):
            link = attribute(name)
        case ast.Subscript(owner, ast.Constant(key)):
            link = item(key)
        case _:
            return None
    path = path_of(owner)
    return path / link if path and link else None


def targets(code: ast.AST) -> Iterator[Path]:
    """Yield what the code assigns to."""
    stored = (n for n in ast.walk(code) if isinstance(getattr(n, "ctx", None), ast.Store))
    return filter(None, map(path_of, stored))


def names_at(source: str, line: int) -> Names:
    """Return how names are used at a line of a cell or file."""
    tree = parse(source)
    chain = statements_at(tree, line) if tree else []
    if tree is None or not chain:
        return Names()
    scope = next((s for s in reversed(chain) if isinstance(s, _SCOPES)), tree)
    inside = chain[chain.index(scope) :] if isinstance(scope, ast.stmt) else chain
    running, names = _header(chain[-1]), list(_own_names(scope))
    stored = (name for name in names if isinstance(name.ctx, ast.Store))
    loop = next((s for s in inside if isinstance(s, LOOPS)), chain[-1])
    fresh = frozenset(name.id for name in stored if name.lineno < chain[-1].lineno)
    before_backward = _backward_follows(inside, line)
    return Names(
        targets=frozenset(targets(running)),
        operands=_passed_whole(running),
        fresh=fresh,
        spent=fresh & _put_to_use(scope) - {n.id for n in names if n.lineno >= loop.lineno},
        mentioned=frozenset(name.id for name in names if isinstance(name.ctx, ast.Load)),
        piles=_only_added_to(loop, "id") | _only_added_to(inside[0], "id"),
        piled_attributes=_only_added_to(loop, "attr"),
        collects=any(map(collects, ast.walk(running))),
        before_backward=before_backward,
        in_step=frozenset(_made_in_step(inside, line, before_backward)),
    )


def _put_to_use(scope: ast.AST) -> set[str]:
    """Return the names that are called, or given whole to a function whose result is kept."""
    values = (node.value for node in ast.walk(scope) if isinstance(node, ast.Assign))
    calls = (node for value in values for node in ast.walk(value) if isinstance(node, ast.Call))
    # A constructor, or a copy, goes on needing what it is given.
    plain = (c for c in calls if not callee(c)[:1].isupper() and callee(c) != "deepcopy")
    return {n.id for call in plain for n in (call.func, *call.args) if isinstance(n, ast.Name)}


def _backward_follows(chain: list[ast.stmt], line: int) -> bool:
    turn = next((s for s in reversed(chain) if isinstance(s, LOOPS + _SCOPES)), None)
    later = [s for s in getattr(turn, "body", ()) if s.lineno > line and not isinstance(s, LOOPS)]
    return any(callee(node) == "backward" for statement in later for node in ast.walk(statement))


def _made_in_step(chain: list[ast.stmt], line: int, trains: bool) -> Iterator[Path]:
    """Yield what the step has assigned before a line, other than from its own earlier value."""
    turns = [s for s in chain if isinstance(s, LOOPS)][-1:] * trains
    forwards = [s for s in chain if isinstance(s, _SCOPES) and s.name == "forward"]
    for statement in (s for turn in (*turns, *forwards) for s in getattr(turn, "body", ())):
        if isinstance(statement, ast.Assign) and (statement.end_lineno or line) < line:
            read = set(map(path_of, ast.walk(statement.value)))
            whole = (path for path in targets(statement) if not any(k.item for k in path.links))
            yield from (path for path in whole if path not in read and (turns or path.links))


def collects(node: ast.AST) -> bool:
    """Whether an expression gathers results: a comprehension, a `map` or a generator's list."""
    match node:
        case ast.Call(ast.Name("list" | "tuple"), [ast.Call(ast.Name())]):
            return True
    return isinstance(node, _COMPREHENSIONS) or callee(node) in MAPPERS


def _header(statement: ast.stmt) -> ast.AST:
    """Return what was running: of a compound statement, only its header."""
    if not hasattr(statement, "body"):
        return statement
    parts = [node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.expr)]
    return ast.Tuple(parts, ast.Load())


def _passed_whole(code: ast.AST) -> tuple[str, ...]:
    nodes = list(ast.walk(code))
    sliced = {id(node.value) for node in nodes if isinstance(node, ast.Subscript)}
    loads = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    loads.sort(key=lambda name: (name.lineno, name.col_offset))
    return tuple(dict.fromkeys(name.id for name in loads if id(name) not in sliced))


def _own_names(scope: ast.AST) -> Iterator[ast.Name]:
    """Yield a scope's names, less the locals of the functions that it defines."""
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        if isinstance(node, ast.Name):
            yield node
        elif isinstance(node, (*_SCOPES, ast.Lambda)):
            inner = list(_own_names(node))
            local = {n.id for n in inner if isinstance(n.ctx, ast.Store)}
            local |= {n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg)}
            for statement in ast.walk(node):
                if isinstance(statement, ast.Global | ast.Nonlocal):
                    local -= set(statement.names)
            yield from (name for name in inner if name.id not in local)
        else:
            pending += ast.iter_child_nodes(node)


def _only_added_to(statement: ast.stmt, field: str) -> frozenset[str]:
    """Return the names (`id`) or attributes (`attr`) whose every use adds to them."""
    nodes = list(ast.walk(statement))
    receivers = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in ADDERS:
            receivers.add(_unsubscripted(node.value))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            receivers.add(_unsubscripted(node))
    labels = {node: getattr(node, field) for node in nodes if hasattr(node, field)}
    return frozenset(labels.values()) - {text for n, text in labels.items() if n not in receivers}


def _unsubscripted(node: ast.AST) -> ast.AST:
    return _unsubscripted(node.value) if isinstance(node, ast.Subscript) else node
