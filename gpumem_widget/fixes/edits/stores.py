"""The lines that add to what is filling the card."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.flow import HOOK_TABLES, Flow
from gpumem_widget.fixes.cells.nodes import (
    Function,
    arguments,
    callee,
    header,
    is_load,
    last_name,
    only_result,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.origins import sites
from gpumem_widget.fixes.cells.source import MAPPERS, collects, path_of
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.holders import STATE_ROLES, UNNAMED_RESULTS, Holder, Kind
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path
from gpumem_widget.model.units import size

UNKNOWN_GROWTH = 4
"""Where the loops do not say how far a pile grows, host RAM must have room for this many of it."""
_JOINS = ("cat", "concat", "vstack", "hstack")
_MOST_HOLDERS = 200
_WORTH = 0.04
"""A pile that takes less of the room than this is not what ran it out."""


class How(Enum):
    """How a line stores a value."""

    ITEM = auto()
    ITEMS = auto()
    TOTAL = auto()
    JOINED = auto()
    """It is concatenated to a tensor."""


@dataclass(frozen=True)
class Store:
    """One line that adds to a container or a total. A comprehension is its own container.

    Where the line unpacks a tuple into it, the item that it assigns stands for the value.
    """

    container: ast.expr
    value: ast.expr
    how: How

    @property
    def is_unnamed(self) -> bool:
        """Whether its container is a list that an expression is still building."""
        return collects(self.container)


@dataclass(frozen=True)
class Pile:
    """A store, with what it has put on the card."""

    store: Store
    holders: tuple[Holder, ...]
    kept: Value | None

    @property
    def bytes(self) -> int:
        return sum(holder.bytes for holder in self.holders)

    @property
    def graph(self) -> int:
        return sum(holder.graph for holder in self.holders)

    @property
    def has_models(self) -> bool:
        return 2 * sum(holder.role_bytes(*STATE_ROLES) for holder in self.holders) > self.bytes


def held_by(piles: Iterable[Pile]) -> list[Holder]:
    """Return the holders of some piles, each once."""
    return list({id(holder): holder for pile in piles for holder in pile.holders}.values())


def stores(program: Flow | None, code: list[ast.AST]) -> Iterator[Store]:
    """Yield the lines of some code that store a value. With no program, it goes by their form."""
    for node in within(code, ast.AST):
        match node:
            case ast.Call(ast.Attribute(owner, method), [*_, value]) if not (
                program and program.called(node)
            ):
                if method in ("append", "appendleft", "insert", "add", "put", "extend", "update"):
                    yield Store(
                        owner, value, How.ITEMS if method in ("extend", "update") else How.ITEM
                    )
            case ast.AugAssign(target, ast.Add(), ast.List() | ast.Tuple() as items):
                yield Store(target, items, How.ITEMS)
            case ast.Assign(
                [target], ast.BinOp(_, ast.Add(), ast.List() | ast.Tuple() as items) as value
            ) if _feeds(target, value):
                yield Store(target, items, How.ITEMS)
            case ast.AugAssign(target, _, value):
                yield Store(
                    target,
                    value,
                    How.ITEMS if program and program.is_sort(target, Sort.LIST) else How.TOTAL,
                )
            case ast.Assign([target], value) if _feeds(target, value):
                yield Store(target, value, How.JOINED if joining(value) else How.TOTAL)
            case ast.Assign([ast.Subscript(owner)], value):
                yield Store(owner, value, How.ITEM)
            case ast.Assign([ast.Tuple(targets)]):
                places = (target for target in targets if isinstance(target, ast.Subscript))
                yield from (Store(item.value, item, How.ITEM) for item in places)


def joining(value: ast.expr) -> ast.Call | None:
    """Return the call in an expression that concatenates some tensors which it names one by one."""
    joins = (call for call in within(value, ast.Call) if callee(call) in _JOINS and call.args)
    return next((call for call in joins if hasattr(call.args[0], "elts")), None)


def _feeds(target: ast.expr, value: ast.expr) -> bool:
    """Whether an assignment is arithmetic on its own target, or a concatenation to it."""
    plain = isinstance(value, ast.BinOp | ast.IfExp) or joining(value) is value
    return plain and any(ast.unparse(n) == ast.unparse(target) for n in within(value, ast.expr))


def container_of(program: Flow, node: ast.expr | None) -> tuple[ast.expr | None, Value | None]:
    """Return the nearest container that is known, as `history` for `history[name]`."""
    while isinstance(node, ast.Subscript | ast.Call) and program.live(node) is None:
        node = node.value if isinstance(node, ast.Subscript) else receiver(node)
    return node, program.live(node)


def owners(program: Flow, store: Store) -> list[Value]:
    """Return the objects of a class, if a line of its method stores in an attribute of `self`."""
    node, method = container_of(program, store.container)[0], program.function(store.value)
    if not (method and isinstance(node, ast.Attribute) and last_name(node.value) == "self"):
        return []
    return program.instances(program.parent(method))


def kin(program: Flow, store: Store, kept: Value) -> list[Value]:
    """Return a store's container, and those that other objects of its class keep by that name."""
    name = last_name(container_of(program, store.container)[0])
    others = (program.member(one, name) for one in owners(program, store))
    return list({v.key: v for v in (kept, *others) if v and v.sort is kept.sort}.values())


def keys_along(program: Flow, holder: Holder) -> set[int]:
    """Return the values on the way to what a holder holds, and those inside it."""
    frames = [s.frame.locals for s in program.steps if s.frame.function == holder.function]
    names = (
        frames[-1]
        if holder.kind is Kind.CALL and frames
        else None
        if holder.kind is Kind.VARIABLE
        else {}
    )
    along = [
        program.at(Path(holder.root, holder.links[:n]), names) for n in range(len(holder.links) + 1)
    ]
    inner = program.inside(along[-1], 2) if along[-1] else ()
    return {value.key for value in along if value} | {value.key for _, value in inner}


def piles(case: Case, *, repeated: bool = True) -> list[Pile]:
    """Return the stores that have filled a real share of the card, largest first."""
    repeats = case.program.repeats
    return [p for p in case.once(_large) if not repeated or not p.kept or repeats(p.store.value)]


def _large(case: Case) -> list[Pile]:
    found = (*_comprehensions(case), *_containers(case))
    return sorted((p for p in found if p.bytes > _WORTH * case.room), key=lambda p: -p.bytes)


def _containers(case: Case) -> Iterator[Pile]:
    """Yield each store that has begun to fill a container or a total."""
    program = case.program
    holders = [(holder, keys_along(program, holder)) for holder in case.holders[:_MOST_HOLDERS]]
    for store in stores(program, program.running_layers):
        kept = container_of(program, store.container)[1]
        if kept is not None and _has_begun(store, kept) and not starts_afresh(program, store):
            own = {value.key for value in kin(program, store, kept)}
            # The best name of a list that a hook closes over leads through the hook's layer.
            hooked = program.in_hook(store.value) and kept.key not in program.paths
            # A meter's graphs may count toward its mean, which is made from its total.
            meters = owners(program, store) if store.how is How.TOTAL and kept.has_graph else []
            beside = {meter.key for meter in meters if meter.sort is Sort.OBJECT}
            held = (
                h
                for h, keys in holders
                if own & keys or (h.graph and beside & keys) or (hooked and _is_a_hooks(h))
            )
            yield Pile(store, tuple(held), kept)


def _is_a_hooks(holder: Holder) -> bool:
    return any(link.key in HOOK_TABLES.values() for link in holder.links)


def starts_afresh(program: Flow, store: Store) -> bool:
    """Whether a total is begun beside the line that adds to it, as a loss of several terms is."""
    earlier: list[ast.AST] = []
    for statement in program.enclosing(store.value):
        block = program.block(statement)
        earlier += (part for s in block[: block.index(statement)] for part in header(s))
        if not isinstance(program.parent(statement), ast.If | ast.With):
            break
    begun = isinstance(store.container, ast.Name) and store.container.id in program.bound_by(
        earlier
    )
    return begun and store.how is How.TOTAL


def _has_begun(store: Store, kept: Value) -> bool:
    if store.how in (How.TOTAL, How.JOINED):
        return True
    # Writing into a buffer adds nothing to it, unless a graph comes along.
    return kept.has_graph if kept.sort is Sort.TENSOR else bool(kept.length)


def _comprehensions(case: Case) -> Iterator[Pile]:
    """Yield the comprehension that was running, with what it had gathered."""
    unnamed = tuple(holder for holder in case.holders if holder.root == UNNAMED_RESULTS)
    running = [n for step in case.program.outer_steps for n in header(step.statement)]
    for node in within(running if unnamed else [], ast.expr):
        if isinstance(node, ast.ListComp | ast.DictComp | ast.GeneratorExp):
            value = node.value if isinstance(node, ast.DictComp) else node.elt
            yield Pile(Store(node, value, How.ITEM), unnamed, None)
        elif collects(node) and (result := _mapped(case.program, node)):
            yield Pile(Store(node, result, How.ITEM), unnamed, None)


def _mapped(program: Flow, call: ast.expr) -> ast.expr | None:
    """Return what a call such as `map` or `list` gathers, if nothing else gets it."""
    given = next(iter(arguments(call)), None)
    if isinstance(given, ast.Call) and callee(call) not in MAPPERS:
        generator = program.called(given)
        alone = generator.body if generator and sites(program, generator) == [given] else []
        yielded = [node.value for node in within(alone, ast.Yield)]
        return yielded[0] if len(yielded) == 1 else None
    function = program.binder(given) if isinstance(given, ast.Name) else given
    if isinstance(function, ast.Lambda):
        return function.body
    if isinstance(function, Function) and not sites(program, function):
        return only_result(function)
    return None


def reads(program: Flow, store: Store) -> list[ast.AST]:
    """Return where the stored values are read, other than to add to them."""
    if store.is_unnamed:
        return [store.container]
    node, kept = container_of(program, store.container)
    found = program.reads_of(node) if node else []
    if kept is not None and kept.sort is not Sort.CONSTANT:
        paths = (n for n in within(program.running, ast.expr) if is_load(n) and path_of(n))
        found += [n for n in paths if program.live(n) is kept]
    if isinstance(store.container, ast.Subscript) and (key := last_name(store.container)):
        # Of a dict of lists, the other keys' reads are not of this store.
        uses = {n: program.parent(n) for n in found if program.live(n) is not kept}
        keyed = {n: last_name(use) for n, use in uses.items() if isinstance(use, ast.Subscript)}
        found = [
            program.parent(n) if keyed.get(n) else n for n in found if keyed.get(n, "") in ("", key)
        ]
    own = program.statement(store.value)
    # A rollout makes each item from the last.
    inputs = set(within(store.value, ast.expr)) if store.how is How.ITEM else ()
    return [n for n in dict.fromkeys(found) if program.statement(n) is not own or n in inputs]


def host_room(case: Case, needed: int, factor: float | None) -> str:
    """Say what the host will hold. Running out there would kill the kernel, so then refuse."""
    total = int(needed * (factor or UNKNOWN_GROWTH))
    if not case.host_has_room(2 * total):  # joining them makes a copy
        raise Unsure
    if factor is None:
        return (
            " The code does not show how far it grows; host RAM has room for at least"
            f" {size(total)}."
        )
    return f" Host RAM has room for the {size(total)} or so that this comes to."
