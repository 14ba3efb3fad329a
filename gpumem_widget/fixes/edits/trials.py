"""Models that stay on the card after their turn."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.edits import INDENT, Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import runs_module
from gpumem_widget.fixes.cells.nodes import (
    arguments,
    callee,
    header,
    is_load,
    last_name,
    names_in,
    within,
)
from gpumem_widget.fixes.edits.extent import growth
from gpumem_widget.fixes.edits.growth import name_of
from gpumem_widget.fixes.edits.moving import each_to_host, moved
from gpumem_widget.fixes.edits.returning import bring_back
from gpumem_widget.fixes.edits.stores import (
    UNKNOWN_GROWTH,
    How,
    Store,
    held_by,
    host_room,
    keys_along,
    piles,
    reads,
)
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.model.activity import Phase
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.holders import STATE_ROLES, Role
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import Effect, Remedy
from gpumem_widget.model.units import listed

_SELECTING = (
    "max",
    "min",
    "sorted",
    "values",
    "items",
    "enumerate",
    "zip",
    "list",
    "get",
    "eval",
    "train",
    "tqdm",
)
_WORDS = (
    "variable.keep-less",
    "variable.drop",
    "variable.move",
    "model.delete-old",
    "leftover.offload",
    "leftover.replaced",
)
_KEEPING = (ast.Assign, ast.Tuple, ast.List, ast.Dict)
_WEIGHTS = ("state_dict", "parameters", "named_parameters")
_WORTH = 0.25
"""Of the room, for the models that wait."""
_MODELS_IN = """
def NAME(value, kind=TORCH.nn.Module):
    \"""Return the models in a value: itself, its items or its attributes.\"""
    if isinstance(value, kind):
        return [value]
    if isinstance(value, (dict, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return [model for part in parts for model in NAME(part, kind)]
    attributes = getattr(value, "__dict__", {}).values()
    return [part for part in attributes if isinstance(part, kind)]
"""
_IN_TURN = """
def NAME(items, device):
    \"""Yield each item with its models on the card, and move them off it afterwards.\"""
    for item in items:
        on_card = [model.to(device) for model in MODELS(item)]
        yield item
        for model in on_card:
            model.cpu()
"""
_TO_HOST = """
def NAME(trial):
    \"""Return a finished trial, with its models and optimizers on the CPU.\"""
    for model in MODELS(trial):
        model.zero_grad()
        model.cpu()
    for optimizer in MODELS(trial, TORCH.optim.Optimizer):
        optimizer.load_state_dict(optimizer.state_dict())  # the state follows its weights
    return trial
"""
_ON_CARD = """
def NAME(owner, device):
    \"""Return an object, with its models on the card.\"""
    for model in MODELS(owner):
        model.to(device)
    return owner
"""


_FOLLOWING = """
def NAME(optimizer):
    \"""Return an optimizer, with its state on the device of its weights.\"""
    pairs = ((p, value) for p, state in optimizer.state.items() for value in state.values())
    if any(TORCH.is_tensor(v) and v.dim() and v.device != p.device for p, v in pairs):
        optimizer.load_state_dict(optimizer.state_dict())
    return optimizer
"""


def _helper(change: Change, name: str, definition: str) -> str:
    return change.helper(name, definition, MODELS=change.helper("models_in", _MODELS_IN))


@rule("trials.finished", tier=Tier.FREE, replaces=_WORDS)
def finished_trials(case: Case) -> Iterator[Remedy]:
    program, change = case.program, case.editing.change()
    found = {
        p.kept: p for p in piles(case, repeated=False) if p.has_models and p.store.how is How.ITEM
    }
    if not found:
        return
    first, holders = next(iter(found.values())), held_by(found.values())
    factor = growth(case, first)
    note = host_room(case, sum(h.bytes for h in holders), factor)
    crowded = (
        sum(h.role_bytes(Role.WEIGHTS) for h in holders) * (factor or UNKNOWN_GROWTH)
        > case.room // 2
    )
    for kept, pile in found.items():
        if kept is None:
            change.wrap(pile.store.value, f"{_helper(change, 'to_host', _TO_HOST)}(", ")")
            models_return(change, reads(program, pile.store), Value(0, Sort.LIST), crowded=crowded)
            continue
        around = [*program.loops(pile.store.value), program.function(pile.store.value)][0]
        if around is None:
            raise Unsure
        start = around.body[
            len(around.body) > 1
            and isinstance(getattr(around.body[0], "value", None), ast.Constant)
        ]
        change.insert_before(start, *each_to_host(change, program.text(pile.store.container), kept))
        read = [*reads(program, pile.store), *_other_names(program, pile.store, around)]
        models_return(change, read, kept, crowded=crowded)
    text = (
        f"Move each finished model in {name_of(program, first)} to the CPU before the next one"
        f" starts, with its optimizer if it has one, and without its last gradients.{note}"
    )
    yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=first.bytes)


def _other_names(program: Flow, store: Store, around: ast.AST) -> Iterator[ast.AST]:
    """Yield the reads of variables, such as the best so far, that a stored model is given to."""
    stored = (node for node in within(store.value, ast.Name) if program.is_sort(node, Sort.MODULE))
    models = names_in(stored)
    for line in within(getattr(around, "body", []), ast.Assign):
        given = (n for n in within(line.value, ast.Name) if n.id in models)
        kept = (n for n in given if isinstance(program.parent(n), _KEEPING))
        if line is not program.statement(store.value):
            named = derived(program, kept, lambda n: not isinstance(n, (ast.Name, *_KEEPING)))
            yield from (n for n in named if isinstance(n, ast.Name) and n.id not in models)


def later_turns(case: Case) -> dict[ast.stmt, list[str]]:
    """Return the statements of the failed cell that do the failing work again, on another model.

    With each come the names that the turn before it made or used, and that nothing reads after.
    """
    program, turns = case.program, dict[ast.stmt, list[str]]()
    cell, failing = program.failed.tree.body, program.top(program.steps[0].statement)
    inner, before = program.outer_steps[-1].statement, failing
    for place, statement in list(enumerate(cell))[cell.index(failing) + 1 :]:
        alike = _callees(program, failing) <= _callees(program, statement)
        if not (
            alike if inner is program.steps[0].statement else inner in _code(program, statement)
        ):
            continue
        own = program.bound_by(before)
        own = own if case.activity.phase is Phase.LOADING else names_in(before) - own
        made = own & program.bound_by([*cell[:place]])
        done = made - program.variables_read(program.reach(cell[place:]))
        values = {name: program.at(Path(name)) for name in sorted(done)}
        names = [name for name, v in values.items() if not v or _has_a_model(program, v)]
        turns, before = turns | ({statement: names} if names else {}), statement
    return turns


def _callees(program: Flow, statement: ast.stmt) -> set[str]:
    return {program.text(call.func).rpartition(".")[2] for call in within(statement, ast.Call)}


def _code(program: Flow, statement: ast.stmt) -> Iterator[ast.stmt]:
    return within(program.reach([statement]), ast.stmt)


def _has_a_model(program: Flow, value: Value) -> bool:
    return program.has_a_model(value, depth=1)


def make_way(change: Change, turns: dict[ast.stmt, list[str]]) -> str:
    """Move each turn's finished models to the CPU before the next turn, and return their names."""
    to_host = _helper(change, "to_host", _TO_HOST)
    for statement, names in turns.items():
        change.insert_before(statement, *(f"{to_host}({name})" for name in names))
    return listed(name for names in turns.values() for name in names)


def _is_an_optimizer(program: Flow, node: ast.expr) -> bool:
    """Where it does not exist yet, its name must say so."""
    value = program.live(node)
    return value.sort is Sort.OPTIMIZER if value else "opt" in last_name(node).lower()


def _containers(program: Flow, code: ast.expr) -> list[tuple[ast.expr, Value]]:
    """Return the lists and dicts that an expression names."""
    named = ((node, program.live(node)) for node in within(code, ast.expr))
    return [
        (node, value) for node, value in named if value and value.sort in (Sort.LIST, Sort.DICT)
    ]


def _taken_in_turn(program: Flow, loop: ast.For) -> tuple[ast.For | ast.Assign, list[ast.Name]]:
    """Return the loop, or the line in it, that takes each turn's model, and the names it binds."""
    lines = (
        s for s in loop.body if isinstance(s, ast.Assign) and names_in(s) & names_in(loop.target)
    )
    takers: list[ast.For | ast.Assign] = [loop, *lines]
    for taker in takers:
        names = [n for n in within(header(taker), ast.Name) if not is_load(n)]
        if any((value := program.live(n)) and _has_a_model(program, value) for n in names):
            return taker, names
    return loop, []


def _to_the_card(program: Flow, names: list[ast.Name]) -> Iterator[str]:
    """Yield statements that bring back the models in some names, and then their optimizers."""
    values = ((name, value) for name in names if (value := program.live(name)))
    inner = [
        (name.id + "".join(map(str, links)), part)
        for name, value in values
        for links, part in program.inside(value, int(value.sort is not Sort.MODULE))
    ]
    for code, part in inner:
        if part.sort is Sort.MODULE and part.weights.bytes:
            yield f"{code}.to({program.device(names[0])})"
    yield from (_follows(code) for code, part in inner if part.sort is Sort.OPTIMIZER)


def _follows(optimizer: str) -> str:
    return f"{optimizer}.load_state_dict({optimizer}.state_dict())  # the state follows its weights"


@rule("trials.in-turn", tier=Tier.FREE, replaces=_WORDS)
def one_at_a_time(case: Case) -> Iterator[Remedy]:
    """A loop takes its models from a list or a dict that was made beforehand."""
    program, change = case.program, case.editing.change()
    for loop in (
        n for s in program.outer_steps for n in program.loops(s.statement) if isinstance(n, ast.For)
    ):
        taker, names = _taken_in_turn(program, loop)
        sources = _containers(program, taker.iter if isinstance(taker, ast.For) else taker.value)
        sources = [
            (node, value)
            for node, value in sources
            if any(v.sort in (Sort.MODULE, Sort.OPTIMIZER) for _, v in program.inside(value))
        ]
        if not (names and sources):
            continue
        (source, kept), keys = sources[0], {value.key for _, value in sources}
        total = sum(
            h.role_bytes(*STATE_ROLES)
            for h in case.holders
            if h.root not in names_in(names) and keys & keys_along(program, h)
        )
        if total < _WORTH * case.room or not program.calls(
            loop.body, "backward", "eval", "no_grad"
        ):
            continue
        away = [
            line
            for node, value in sources
            for line in each_to_host(change, program.text(node), value)
        ]
        if taker is loop:
            change.insert_before(loop.body[0], *away, *_to_the_card(program, names))
        else:
            change.insert_before(loop.body[0], *away)
            change.insert_after(taker, *_to_the_card(program, names))
        later = [n for n in program.reads_of(source) if not program.contains(loop, n)]
        models_return(change, later, kept, crowded=True)
        text = (
            "Keep only the model whose turn it is on the card, and the rest of"
            f" `{program.text(source)}` on the CPU.{host_room(case, total, 2)}"
        )
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=total)
        return


@rule("trials.owners", tier=Tier.FREE, replaces=_WORDS)
def owners_take_turns(case: Case) -> Iterator[Remedy]:
    """A loop's objects, such as the clients of a federation, each make a model and keep it."""
    program, change = case.program, case.editing.change()
    loops = (n for s in program.outer_steps for n in program.loops(s.statement))
    for loop in (n for n in loops if isinstance(n, ast.For) and not any(within(n, ast.Continue))):
        names = {n: v for n in within(loop.target, ast.Name) if (v := program.live(n))}
        owners = [n.id for n, v in names.items() if v.is_users and not _has_a_model(program, v)]
        lists = [(n, v) for n, v in _containers(program, loop.iter) if v.sort is Sort.LIST]
        if len(owners) != 1 or not lists:
            continue
        (source, kept), owner = lists[0], owners[0]
        held = (h for h in case.holders if kept.key in keys_along(program, h))
        total = sum(holder.role_bytes(*STATE_ROLES) for holder in held)
        done = [v for _, v in program.members(kept) if v.is_users and _has_a_model(program, v)]
        if total < _WORTH * case.room or not done:
            continue
        to_host, each = _helper(change, "to_host", _TO_HOST), program.fresh("finished")
        kind, models = f"{change.torch}.optim.Optimizer", change.helper("models_in", _MODELS_IN)
        back = [f"{_helper(change, 'on_card', _ON_CARD)}({owner}, {program.device(loop)})"]
        if any(v.sort is Sort.OPTIMIZER for _, v in program.members(done[0])):
            back += [f"for {each} in {models}({owner}, {kind}):", INDENT + _follows(each)]
        everyone = f"for {each} in {program.text(source)}:", f"{INDENT}{to_host}({each})"
        change.insert_before(loop, *everyone)
        change.insert_before(loop.body[0], *back)
        change.insert_after(loop.body[-1], f"{to_host}({owner})")
        later = [n for n in program.reads_of(source) if not program.contains(loop, n)]
        models_return(change, later, kept, crowded=True)
        text = (
            f"Move the models of each object in `{program.text(source)}` to the CPU when its turn"
            f" ends, without their last gradients.{host_room(case, total, None)}"
        )
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=total)
        return


def _made_from(program: Flow, read: ast.AST) -> Iterator[ast.AST]:
    """Yield what may stand for some stored models, or for a part of one."""

    def ends(node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return isinstance(node, ast.BinOp | ast.Compare)
        return callee(node) not in _SELECTING and (
            not program.called(node) or program.is_sort(node.func, Sort.MODULE)
        )

    return derived(program, [read], ends)


def _needs_the_weights(program: Flow, call: ast.Call) -> bool:
    """Whether copies will not do for a model's weights: for an optimizer, or to find its device."""
    user = callee(program.parent(call))
    return callee(call) in _WEIGHTS and (user[:1].isupper() or user.endswith("_") or user == "next")


def _weights_on_the_host(change: Change, read: list[ast.AST]) -> None:
    """The latest model is still on the card, so weights that are read must all leave it."""
    program, taken = change.program, list[ast.expr]()
    for node in dict.fromkeys(n for one in read for n in _made_from(program, one)):
        call = program.parent(node) if isinstance(node, ast.Attribute) else None
        if last_name(node) in ("weight", "bias") and is_load(node) and isinstance(node, ast.expr):
            change.call_on(node, ".cpu()")
            taken.append(node)
        elif isinstance(call, ast.Call) and call.func is node and callee(call) in _WEIGHTS:
            if _needs_the_weights(program, call):
                continue
            listing = callee(call) != "state_dict"
            change.wrap(call, f"{moved(change)}({'list(' * listing}", ")" * listing + ', "cpu")')
            taken.append(call)
    bring_back(change, taken)


def _runs(program: Flow, read: ast.AST, kept: Value) -> Iterator[ast.expr]:
    """Yield each expression, made from a read of some stored models, that is run as a model."""
    inside = list(program.inside(kept))
    fields = {link.key for links, _ in inside for link in links}

    for node in _made_from(program, read):
        call = program.parent(node)
        if not isinstance(call, ast.Call) or call.func is not node or callee(call) in _SELECTING:
            continue
        if not isinstance(node, ast.Attribute) or node.attr in fields:
            yield call.func
        elif (
            runs_module(program, call)
            or _needs_the_weights(program, call)
            or node.attr == "generate"
            or any(program.method(v, node.attr) for _, v in inside)
        ):
            yield node.value


def _iterated(program: Flow, read: ast.AST) -> ast.expr | None:
    """Return the expression around a read whose items are taken one after the other."""
    for node in (n for n in (read, *program.ancestors(read)) if isinstance(n, ast.expr)):
        user = program.parent(node)
        by_key = callee(user) in ("min", "max") and arguments(user)[:-1] == [node]
        if by_key or getattr(user, "iter", None) is node:
            return node
    return None


def models_return(change: Change, read: list[ast.AST], kept: Value, *, crowded: bool) -> None:
    """Bring stored models back to the card where they are run. If `crowded`, a loop takes turns."""
    program = change.program
    owners = [value for _, value in program.inside(kept) if value.sort is Sort.OBJECT]

    def through(name: str, helper: str, node: ast.expr) -> None:
        change.wrap(node, f"{_helper(change, name, helper)}(", f", {program.device(node)})")

    _weights_on_the_host(change, read)
    for use in (program.parent(n) for one in read for n in _made_from(program, one)):
        if isinstance(use, ast.Call) and callee(use) == "deepcopy" and use.args:
            through("on_card", _ON_CARD, use)
    if any(
        value.sort is Sort.OPTIMIZER for _, value in program.inside(program.latest(kept) or kept)
    ):
        for step in (n for one in read for n in _made_from(program, one) if last_name(n) == "step"):
            if isinstance(step, ast.Attribute) and _is_an_optimizer(program, step.value):
                change.wrap(step.value, f"{change.helper('following', _FOLLOWING)}(", ")")
    for node in read:
        models = list(_runs(program, node, kept))
        if crowded and models and (source := _iterated(program, node)):
            through("in_turn", _IN_TURN, source)
            turn = program.parent(source)
            turn = program.parent(turn) if isinstance(turn, ast.comprehension) else turn
            inside = set(within(program.reach([turn]), ast.expr))
            models = [model for model in models if model not in inside]
        for model in models:
            method = getattr(program.parent(model), "attr", "__call__")
            if any(program.method(owner, method) for owner in owners) or not kept.key:
                through("on_card", _ON_CARD, model)
            else:
                change.call_on(model, f".to({program.device(model)})")
