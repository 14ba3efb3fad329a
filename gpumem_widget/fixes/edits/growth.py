"""What grows on the card, changed at the line that stores it."""

import ast
from collections.abc import Iterator
from math import prod

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls, module_calls
from gpumem_widget.fixes.cells.indirect import is_read_by_name, pinned
from gpumem_widget.fixes.cells.nodes import arguments, callee, is_store, names_in, within
from gpumem_widget.fixes.cells.origins import sites
from gpumem_widget.fixes.cells.source import path_of
from gpumem_widget.fixes.edits.carried import carried_names
from gpumem_widget.fixes.edits.extent import growth, turns
from gpumem_widget.fixes.edits.graphs import drop_old_graphs, without_gradient
from gpumem_widget.fixes.edits.moving import in_place, move, moved, on_card
from gpumem_widget.fixes.edits.returning import bring_back
from gpumem_widget.fixes.edits.stores import (
    UNKNOWN_GROWTH,
    How,
    Pile,
    Store,
    container_of,
    held_by,
    host_room,
    joining,
    kin,
    owners,
    piles,
    reads,
    starts_afresh,
    stores,
)
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import Effect, Remedy
from gpumem_widget.model.units import listed

_CARD_SHARE = 0.25
"""Values that would come to less of the room than this can stay on the card."""
_ENOUGH = 0.3
"""A pile that takes, or will take, less of the room than this may not be all of the trouble."""


def name_of(program: Flow, pile: Pile) -> str:
    node = container_of(program, pile.store.container)[0]
    return "the list" if pile.kept is None or node is None else f"`{program.text(node)}`"


def _sample(program: Flow, store: Store) -> Value | None:
    """Return a value like the one that a line stores."""
    kept = program.live(store.container)
    if kept is None:
        outer = container_of(program, store.container)[1]
        return program.latest(program.latest(outer)) if store.how is How.ITEM else None
    if store.how is How.ITEMS:
        return program.live(store.value)
    return program.latest(kept) if kept.sort is not Sort.TENSOR else kept


def _is_a_state(program: Flow, store: Store) -> bool:
    """Whether what looks like a total goes into the model again, as the state of a rollout does."""
    local = isinstance(store.container, ast.Name) and program.owner(store.container)
    if local and not program.loops(store.value):
        return True  # one call works it out once, so something else carries it to the next
    given = (
        node for call, _ in module_calls(program, store.value) for node in within(call, ast.expr)
    )
    return any(program.text(node) == program.text(store.container) for node in given)


def _has_modules(program: Flow, pile: Pile) -> bool:
    """Whether a pile keeps its weights in models or optimizers, and not as a `state_dict` does."""
    if not pile.has_models:
        return False
    sample = _sample(program, pile.store)
    sorts = {value.sort for _, value in program.inside(sample)} if sample else {Sort.OBJECT}
    return not sorts.isdisjoint((Sort.MODULE, Sort.OPTIMIZER, Sort.OBJECT))


def _feeds_a_gradient(program: Flow, pile: Pile) -> bool:
    """Whether a backward pass needs a pile's graphs, though their bytes may count as another's."""
    sample = _sample(program, pile.store)
    inner = program.inside(sample) if sample else ()
    has_graphs = pile.graph or any(value.has_graph for _, value in inner)
    return bool(has_graphs and gradient_calls(program, reads(program, pile.store)))


def _worth_changing(case: Case) -> list[Pile]:
    """Return the piles of tensors, unless a backward pass needs the graphs that they keep."""
    program = case.program
    found = [p for p in piles(case) if not _has_modules(program, p)]
    found = [p for p in found if not _in_an_old_hook(program, p.store)]
    found = [
        p
        for p in found
        if p.store.how is not How.TOTAL or (p.graph and not _is_a_state(program, p.store))
    ]
    found = [p for p in found if not _feeds_a_gradient(program, p)]
    if not found:
        raise Unsure
    return found


@rule("growth.clone", tier=Tier.FREE, replaces=("variable.keep-less", "variable.clone"))
def copy_the_views(case: Case) -> Iterator[Remedy]:
    """A slice keeps all of its base alive."""
    program, change, pile = case.program, case.editing.change(), _worth_changing(case)[0]
    sample = _sample(program, pile.store)
    if not (sample and sample.sort is Sort.TENSOR and pile.store.how is How.ITEM) or pile.graph:
        return
    # Several of the items may be views of one base.
    kept = program.inside(pile.kept, 1) if pile.kept else ()
    listed_items = sum(v.length or 0 for _, v in kept if v.sort is not Sort.TENSOR)
    items = max(listed_items, sum(holder.tensors for holder in pile.holders))
    viewed = prod(sample.shape) * sample.item_size * items
    whole = viewed * (growth(case, pile) or UNKNOWN_GROWTH)
    if (
        not is_store(pile.store.value)
        and 2 * viewed < pile.bytes
        and whole < _CARD_SHARE * case.room
    ):
        change.call_on(pile.store.value, ".clone()")
        text = (
            f"Store a copy in {name_of(program, pile)}, with `.clone()`. Each item is a view that"
            " keeps a much larger tensor alive."
        )
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=pile.bytes - viewed)


@rule(
    "growth.store",
    tier=Tier.FREE,
    replaces=("graph.drop", "variable.keep-less", "lightning.kept-outputs"),
)
def store_less(case: Case) -> Iterator[Remedy]:
    program, found = case.program, _worth_changing(case)
    holders = held_by(p for p in found if p.store.how is not How.TOTAL)
    values = sum(h.bytes - h.graph for h in holders)
    copied = sum(h.viewed or h.bytes - h.graph for h in holders)  # a view's copy is only its part
    factor, graphs = growth(case, found[0]), sum(h.graph for h in held_by(found))
    to_host = values * (factor or UNKNOWN_GROWTH) > _CARD_SHARE * case.room or not graphs
    if not to_host and all(_is_a_models_own(program, pile.store) for pile in found):
        return  # with its results detached, the model could never be trained
    note = host_room(case, copied, factor) if to_host else ""
    change, returns = _stored_less(case, found, to_host=to_host), graphs + values * to_host
    how = "on the CPU, with `.detach().cpu()`" if to_host else "without its graph, with `.detach()`"
    if graphs and any(
        carried_names(program, loop, beside=found)
        for loop in program.loops(found[0].store.value)[:1]
    ):
        change, how = (
            change + without_gradient(case),
            f"{how}, and run the loop under `torch.no_grad()`",
        )
    text = f"Store what goes into {name_of(program, found[0])} {how}.{note}"
    fits = returns > _ENOUGH * case.room or None
    yield case.edit(text, change, Effect.SAME, Outlook(fits=fits), returns=returns)


def _is_a_models_own(program: Flow, store: Store) -> bool:
    """Whether a line gathers the results of a running model, in a local of one of its methods."""
    owner = isinstance(store.container, ast.Name) and program.owner(store.container)
    return any(step.frame.in_model and step.function is owner for step in program.steps)


def _must_stay(program: Flow, containers: list[ast.expr]) -> bool:
    """Whether one of some containers is read in a way that no edit can follow."""
    names = {node.id for node in containers if isinstance(node, ast.Name)}
    attributes = (node for node in containers if isinstance(node, ast.Attribute))
    if names and names & pinned(program, program.running_layers):
        return True
    return any(is_read_by_name(program, program.running_layers, node) for node in attributes)


def _stored_less(case: Case, found: list[Pile], *, to_host: bool) -> Change:
    program, change = case.program, case.editing.change()
    # Whatever else the same lines store may share the graphs, or be compared with the values later.
    blocks = (program.block(program.statement(pile.store.value)) for pile in found)
    beside = [
        s for block in blocks for s in stores(program, [*block]) if _goes_along(program, s, to_host)
    ]
    first = [store for pile in found if to_host for store in _other_stores(program, pile)]
    chosen = list(dict.fromkeys([*(pile.store for pile in found), *beside, *first]))
    moving = [store for store in chosen if to_host and store.how is not How.TOTAL]
    for store in chosen:
        _store(change, store, store in moving)
    if not change.splices or _must_stay(program, [store.container for store in moving]):
        raise Unsure
    bring_back(change, dict.fromkeys(node for store in moving for node in reads(program, store)))
    for pile in found:
        for kept in kin(program, pile.store, pile.kept) if pile.kept else ():
            _convert_the_rest(change, kept, to_host)
    drop_old_graphs(case, change)
    return change


def _goes_along(program: Flow, store: Store, to_host: bool) -> bool:
    sample, kept = _sample(program, store), program.live(store.container)
    if sample is None or kept is None or (store.how is How.ITEM and kept.sort is Sort.TENSOR):
        return False
    if any(value.has_graph for _, value in program.inside(sample)):
        lasts = not starts_afresh(program, store) and path_of(store.container) is not None
        return lasts and not gradient_calls(program, reads(program, store))
    return to_host and store.how is not How.TOTAL and on_card(program, sample)


def _other_stores(program: Flow, pile: Pile) -> Iterator[Store]:
    """Yield what other lines put in a pile's container, such as the items that it starts with."""
    container = pile.store.container
    if pile.store.how is not How.ITEM or pile.kept is None or not path_of(container):
        return
    for store in stores(program, program.running):
        if store.how is How.ITEM and program.live(store.container) is pile.kept:
            yield store
    for made in within(program.running, ast.Assign):
        if program.live(made.targets[0]) is pile.kept and isinstance(made.value, ast.List):
            yield from (Store(container, item, How.ITEM) for item in made.value.elts)


def _may_vary(program: Flow, store: Store) -> bool:
    """Whether a line stores what it is handed, for several keys or callers. Some may be numbers."""
    function, parts = program.function(store.value), list(within(store.value, ast.expr))
    if store.how is How.ITEMS or any(map(callee, parts)):
        return False
    keys = (n.slice for n in within(store.container, ast.Subscript))
    if names_in(keys) & names_in(
        n.target for n in program.loops(store.value) if isinstance(n, ast.For)
    ):
        return True
    given = function and names_in(parts).intersection(program.parameters(function))
    callers = sites(program, function) if function and given else []
    return len(callers) > 1 or (bool(callers) and len(owners(program, store)) > 1)


def _joined_parts(value: ast.expr) -> list[ast.expr]:
    """Return what a concatenation joins, and what stands in its place the first time."""
    join = joining(value)
    others = [value.body, value.orelse] if isinstance(value, ast.IfExp) else []
    return [*getattr(arguments(join)[0], "elts", ()), *(n for n in others if n is not join)]


def _store(change: Change, store: Store, to_host: bool) -> None:
    program, value = change.program, store.value
    latest = program.latest(program.live(store.container))
    if is_store(value):
        item, device = program.text(value), ', "cpu"' * to_host
        change.insert_after(program.statement(value), f"{item} = {moved(change)}({item}{device})")
    elif store.how is How.JOINED and to_host:
        for part in _joined_parts(value):
            change.call_on(part, ".detach().cpu()")
    elif _may_vary(program, store):
        change.wrap(value, f"{moved(change)}(", ', "cpu")' if to_host else ")")
    elif store.how in (How.TOTAL, How.JOINED):
        change.call_on(value, ".detach()")
    elif store.how is How.ITEMS and isinstance(value, ast.Call) and callee(value) == "zip":
        for index, part in enumerate(value.args):
            if on_card(program, program.member(latest, index, item=True)):
                move(change, part, None, to_host=to_host)
    elif store.how is How.ITEMS and isinstance(value, ast.GeneratorExp | ast.ListComp):
        move(change, value.elt, latest, to_host=to_host)
    else:
        move(change, value, _sample(program, store), to_host=to_host)


def _convert_the_rest(change: Change, kept: Value, to_host: bool) -> None:
    """Convert what a container had before the failed cell, which a second run does not refill."""
    program = change.program
    if kept.sort not in (Sort.LIST, Sort.DICT):
        return
    lasting = [p for p in program.paths.get(kept.key, []) if not program.made_afresh(p.root)]
    if lasting and not any(
        s.path in lasting and s.length == 0 for s in program.notebook.started or ()
    ):
        change.first.append(in_place(change, str(lasting[0]), kept, '"cpu"' if to_host else "None"))


def _in_an_old_hook(program: Flow, store: Store) -> bool:
    """Whether a store runs in a hook that an earlier cell registered, which no edit would reach."""
    running = set(within(program.running, ast.Call))
    return any(
        program.contains(hook, store.value) and call not in running for call, hook in program.hooks
    )


def _hooked(case: Case) -> tuple[list[Pile], list[Value], list[ast.expr]]:
    """Return the piles that hooks fill, their containers, and the running code's reads of those."""
    program = case.program
    found = [pile for pile in piles(case) if _in_an_old_hook(program, pile.store)]
    kept = {p.kept.key: p.kept for p in found if p.kept and p.kept.key in program.paths}
    if not kept:
        raise Unsure
    paths = filter(path_of, within(program.running, ast.expr))
    return (
        found,
        [*kept.values()],
        [n for n in paths if (value := program.live(n)) and value.key in kept],
    )


def _calls_so_far(program: Flow, kept: Value) -> int:
    """Return how many items a hook has added: to a list, or to one of a list for each layer."""
    inner = program.latest(kept)
    return (inner if inner and inner.sort is Sort.LIST else kept).length or 1


def _takes_the_latest(program: Flow, read: ast.AST) -> bool:
    """Whether a read is of a list's last item, or of that of a list inside it."""
    while isinstance(outer := program.parent(read), ast.Subscript) and outer.value is read:
        if ast.unparse(outer.slice) == "-1":
            return True
        read = outer
    return False


_HOOK_WORDS = (
    "variable.keep-less",
    "graph.drop",
    "variable.drop",
    "variable.move",
    "leftover.offload",
)


@rule("growth.remove-hook", tier=Tier.FREE, replaces=_HOOK_WORDS)
def remove_hook(case: Case) -> Iterator[Remedy]:
    program, (found, kept, read) = case.program, _hooked(case)
    ways = [
        ways[0]
        for key, ways in program.paths.items()
        if program.values[key].is_a("torch.RemovableHandle")
    ]
    if ways and not read and len(program.hooks) <= len(ways):
        lists = {
            Path(way.root, way.links[:-1])
            for way in ways
            if way.links and type(way.links[-1].key) is int
        }
        each = program.fresh("handle")
        lines = [f"for {each} in {path}:\n    {each}.remove()" for path in lists]
        lines += [f"{way}.remove()" for way in ways if not any(map(way.within, lists))]
        text = (
            f"Remove the hook that fills {listed(program.paths[v.key][0] for v in kept)} on every"
            " call: this cell never reads it. What it has stored so far stays."
        )
        change = case.editing.before_the_failure(ways[0], *lines)
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=found[0].bytes)


@rule("growth.hook", tier=Tier.LIBRARY, replaces=_HOOK_WORDS)
def hook_fills_a_list(case: Case) -> Iterator[Remedy]:
    program, change, (found, kept, read) = case.program, case.editing.change(), _hooked(case)
    loops = [
        loop for step in reversed(program.outer_steps) for loop in program.loops(step.statement)
    ]
    if not loops:
        return
    paths, total = [program.paths[value.key][0] for value in kept], turns(program, loops)
    done = min(_calls_so_far(program, value) for value in kept)
    note = host_room(
        case, sum(h.bytes - h.graph for h in held_by(found)), total and max(1.0, total / done)
    )
    for path, value in zip(paths, kept):
        change.insert_after(loops[0].body[-1], in_place(change, str(path), value, '"cpu"'))
    turn = set(within(program.reach(loops[0].body), ast.expr))
    older = [node for node in read if not (node in turn and _takes_the_latest(program, node))]
    if gradient_calls(program, older):
        raise Unsure
    bring_back(change, older)
    text = (
        f"A hook adds to {listed(paths)} on every call. Remove the hook if you are done with it;"
        f" until then, move what it has stored to the CPU after each turn.{note}"
    )
    yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=found[0].bytes)
