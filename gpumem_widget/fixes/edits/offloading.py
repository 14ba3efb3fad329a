"""Variables that the step does not need all at once, moved to host RAM: models and data sets."""

import ast
from collections import Counter
from collections.abc import Iterator

from gpumem_widget.diagnosis.causes import short_by
from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls
from gpumem_widget.fixes.cells.indirect import pinned
from gpumem_widget.fixes.edits.moving import (
    each_to_host,
    has_objects,
    in_place,
    models_to_host,
    on_card,
)
from gpumem_widget.fixes.edits.readers import can_follow, reads_of_values
from gpumem_widget.fixes.edits.returning import bring_back, is_used_in_parts
from gpumem_widget.fixes.edits.stores import held_by, piles
from gpumem_widget.fixes.edits.trials import later_turns, make_way
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.fixes.sizes import spare_room, working_memory
from gpumem_widget.model.holders import STATE_ROLES, Form, Holder, Kind, Role
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import Cause, Effect, Remedy
from gpumem_widget.model.units import listed, size

_WORTH = 0.05
"""A variable that takes less of the room than this is left where it is."""
_WASTES = (Cause.VARIABLE, Cause.KEPT_GRAPH, Cause.DUPLICATE_MODEL)


def _idle(case: Case) -> list[Holder]:
    """Return the large variables that the step does not need and the failed run did not fill."""
    findings, piled = case.verdict.findings, {id(holder) for holder in held_by(piles(case))}
    shares = (share for cause in _WASTES if cause in findings for share in findings[cause].shares)
    holders = {id(s.holder): s.holder for s in shares if s.holder.kind is Kind.VARIABLE}
    totals, busy = Counter[str](), _grown(case.program) | _running(case.program)
    for holder in holders.values():
        totals[holder.root] += holder.bytes
    large = (h for h in holders.values() if totals[h.root] > _WORTH * case.room)
    plain = (h for h in large if h.path.typeable and h.viewed is None and id(h) not in piled)
    added = [s.path for s in case.program.notebook.started or () if s.path.links and not s.sort]
    older = (h for h in plain if not any(map(h.path.within, added)))
    return [h for h in older if h.root not in busy and not case.activity.replaces(h)]


def _finished_optimizers(case: Case, used: set[str]) -> Iterator[Holder]:
    """Yield the optimizers that the code has done with, though it may still run their models."""
    program = case.program
    reached = {v.key for n in used if (one := program.at(Path(n))) for _, v in program.inside(one)}
    for holder in case.holders:
        value = program.at(holder.path) if holder.kind is Kind.VARIABLE else None
        if value and value.sort is Sort.OPTIMIZER and holder.bytes > _WORTH * case.room:
            done = value.key not in (*reached, program.notebook.optimizer)
            yield from [holder] * (done and not holder.links and not holder.aliases)


def _grown(program: Flow) -> set[str]:
    """Return the variables that the failed run filled, or bound again and again."""
    started, binders = program.notebook.started or (), program.binders(program.failed.tree)
    changed = {start.path.root for start in started if start.replaced or start.length is not None}
    once = {name for name, nodes in binders.items() if not any(map(program.loops, nodes))}
    filled = {name for name in changed if program.size(program.at(Path(name)))}
    tensors = {name for name in filled if program.is_sort(program.variable(name), Sort.TENSOR)}
    return (changed - once) | (filled - tensors)


def _running(program: Flow) -> set[str]:
    """Return the variables that are a library's objects at work, which manage their own tensors."""
    owners = (program.values.get(frame.receiver or 0) for frame in program.notebook.frames)
    ways = (program.paths.get(owner.key, []) for owner in owners if owner and not owner.is_users)
    return {path.root for paths in ways for path in paths if not path.links}


def _roots(holders: list[Holder]) -> list[str]:
    paths = (
        p for h in holders for p, kind in ((h.path, h.kind), *h.aliases) if kind is Kind.VARIABLE
    )
    return sorted({path.root for path in paths if path.typeable})


def _offload(change: Change, code: str, value: Value, seen: set[int]) -> Iterator[str]:
    """Yield statements that move all that a variable has on the card, each object in its place."""
    program = change.program
    if value.key in seen or not (on_card(program, value) or value.sort is Sort.OPTIMIZER):
        return
    many = value.sort is Sort.LIST or (
        value.sort is Sort.DICT and (value.length or 0) > len(value.members)
    )
    if any(inner.sort in (Sort.MODULE, Sort.OPTIMIZER) for _, inner in program.inside(value)):
        yield from (
            each_to_host(change, code, value) if many else models_to_host(change, code, value, seen)
        )
        return
    seen.add(value.key)
    if value.sort is Sort.TENSOR:
        yield (
            f"{code} = {code}.detach().cpu()"
            if value.has_graph
            else f"{code}.data = {code}.data.cpu()"
        )
    elif many or (value.sort is Sort.DICT and not has_objects(program, value)):
        yield in_place(change, code, value, '"cpu"')
    else:
        for link, member in program.members(value):
            yield from _offload(change, f"{code}{link}", member, seen)


def _orphans_to_host(program: Flow, holder: Holder) -> Iterator[str]:
    """Yield a loop that moves the weights which only an optimizer keeps."""
    if holder.form is Form.OPTIMIZER and Role.WEIGHTS in holder.roles:
        group, weight = program.fresh("group"), program.fresh("weight")
        yield f"for {group} in {holder.path}.param_groups:"
        yield f'    for {weight} in {group}["params"]:'
        yield f"        {weight}.grad, {weight}.data = None, {weight}.data.cpu()"


def _feeds_a_gradient(program: Flow, code: list[ast.AST], holder: Holder) -> bool:
    """Whether a backward pass in some code needs a holder's graphs, which a move would drop."""
    value = program.at(holder.path)
    keys = {part.key for _, part in program.inside(value) if part.has_graph} if value else set()
    return bool(keys and gradient_calls(program, reads_of_values(program, code, keys)))


@rule("leftover.offload", tier=Tier.LIBRARY, replaces=("variable.keep-less", "variable.move"))
def offload_variables(case: Case) -> Iterator[Remedy]:
    program, change, seen = case.program, case.editing.change(), set[int]()
    cell, failing = program.failed.tree.body, program.top(program.steps[0].statement)
    later = program.reach(
        [
            *cell[cell.index(failing) :],
            *(s for step in program.steps if step.function for s in step.function.body),
        ]
    )
    used = program.variables_read(later)
    staying = pinned(program, later)
    holders = [
        h
        for h in _idle(case)
        if not (h.role_bytes(*STATE_ROLES) and used.intersection(_roots([h])))
        if staying.isdisjoint(_roots([h])) and not _feeds_a_gradient(program, later, h)
        if can_follow(program, later, _roots([h]))
    ]
    finished = [h for h in _finished_optimizers(case, used) if h not in holders]
    holders += finished
    # A name that only the failing code binds, such as a batch's, is not there before it.
    earlier = program.inherited | program.bound_by([*cell[: cell.index(failing)]])
    unborn = program.bound_by([*cell[cell.index(failing) :]]) - earlier
    names = (name for name in _roots(holders) if name not in unborn)
    values = {name: value for name in names if (value := program.at(Path(name)))}
    nearest = sorted(values, key=lambda name: values[name].sort is Sort.OBJECT)
    lines = [line for name in nearest for line in _offload(change, name, values[name], seen)]
    lines += [line for holder in holders for line in _orphans_to_host(program, holder)]
    total, read = sum(holder.bytes for holder in holders), reads_of_values(program, later, seen)
    hopeless = (case.failure.requested or 0) > case.room and not read
    if hopeless or not (lines and case.host_has_room(total)):
        return
    change.insert_before(failing, *lines)
    bring_back(change, read)
    text = (
        f"Move {listed(dict.fromkeys(h.root for h in holders))} to the CPU, where host RAM has"
        f" room for the {size(total)}."
    )
    turns = later_turns(case) if any(h.role_bytes(*STATE_ROLES) for h in holders) else {}
    if turns and case.host_has_room(total * (1 + len(turns))):
        text += f" The cell's later models make way in turn: {make_way(change, turns)}."
    fits = _fits_without(case, total, bool(finished))
    if _is_work_in_hand(program, read):
        text, fits = f"{text} Work on the whole of it then runs on the CPU.", fits and None
    elif read:
        text += " Each part goes back to the card as it is used."
    yield case.edit(text, change, Effect.SAME, Outlook(fits=fits), returns=total)


def _is_work_in_hand(program: Flow, read: list[ast.AST]) -> bool:
    """Whether the cell has just made a tensor for arithmetic, whose other terms are as large."""
    return any(
        isinstance(node, ast.Name)
        and isinstance(program.parent(node), ast.BinOp)
        and program.made_afresh(node.id)
        and not is_used_in_parts(program, [node])
        for node in read
    )


def _fits_without(case: Case, moved: int, optimizers: bool) -> bool | None:
    """Return whether the work fits once some bytes have left the card, if that is known."""
    wasteful = case.verdict.main.cause in _WASTES
    if wasteful and 2 * moved > case.verdict.main.bytes:
        return True
    if case.rehearsals:
        enough = case.rehearsals.step.room < case.rehearsal_room + moved
        return enough or (None if wasteful else False)
    needed = max(case.activity.model.bytes, working_memory(case))
    if optimizers and spare_room(case) + moved > needed:
        return True
    return None if wasteful or moved >= (short_by(case.failure) or 0) else False
