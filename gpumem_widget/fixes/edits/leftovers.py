"""What earlier work left on the card and nothing needs: replaced values, checkpoints, garbage."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.failing import surroundings
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.indirect import unseen_reads
from gpumem_widget.fixes.cells.nodes import (
    argument,
    arguments,
    callee,
    names_in,
    within,
)
from gpumem_widget.fixes.cells.origins import Place, origins
from gpumem_widget.fixes.cells.program import Step
from gpumem_widget.fixes.edits.moving import moved
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.model.holders import STATE_ROLES, Holder, Kind
from gpumem_widget.model.report import Cause, Effect, Remedy
from gpumem_widget.model.units import listed

_WORTH = 0.05
"""A variable that takes less of the room than this is left where it is."""
_REPLACED_SHARE = 0.2


@rule("leftover.replaced", tier=Tier.FREE, replaces=("model.delete-old",))
def replaced_while_it_is_held(case: Case) -> Iterator[Remedy]:
    """The failing line makes the successor of something that is still on the card."""
    program, change = case.program, case.editing.change()
    for step in program.outer_steps:
        body = surroundings(program, step)
        rest = body[next(i for i, s in enumerate(body) if program.contains(s, step.statement)) :]
        stale = {name for name in program.bound_by([*rest]) if _is_dead(case, rest, name)}
        held = _held_only_by(case, step, stale)
        if (total := sum(holder.bytes for holder in held)) > _REPLACED_SHARE * case.room:
            names = dict.fromkeys(
                p.root
                for h in held
                for p in (h.path, *(a for a, _ in h.aliases))
                if p.root in stale
            )
            change.insert_before(rest[0], " = ".join([*names, "None"]))
            models = any(holder.role_bytes(*STATE_ROLES) for holder in held)
            if models:  # an optimizer and its model may be in a cycle
                change.insert_before(rest[0], f"{change.imported('gc')}.collect()")
            text = (
                f"Let go of the earlier {listed(names)} before making the next, so that the two"
                " are not on the card together."
            )
            text += (
                " The cell was about to replace those weights; save them first if you want them."
                * models
            )
            main = case.verdict.main.cause in (
                Cause.DUPLICATE_MODEL,
                Cause.VARIABLE,
                Cause.KEPT_GRAPH,
            )
            fits = main and 2 * total > case.verdict.main.bytes
            yield case.edit(text, change, Effect.SAME, Outlook(fits=fits or None), returns=total)
            return


def _held_only_by(case: Case, step: Step, names: set[str]) -> list[Holder]:
    """Return the holders that some names of one scope keep, and no other variable does."""
    function = step.function and step.function.name
    own = (
        h for h in case.holders if h.kind in (Kind.VARIABLE, Kind.CALL) and h.function == function
    )
    return [
        h
        for h in own
        if h.root in names
        and all(p.root in names for p, kind in h.aliases if kind is Kind.VARIABLE)
    ]


def _is_dead(case: Case, rest: list[ast.stmt], name: str) -> bool:
    """Whether some statements surely bind a name before they read it."""
    program = case.program
    for statement in rest:
        code: list[ast.AST] = [statement]
        if program.function(statement) is None:
            code = [*program.reach(code), *unseen_reads(program, code)]
        if any(
            n.id == name and program.is_read(n) and program.owner(n) is program.function(statement)
            for n in within(code, ast.Name)
        ) and not (isinstance(statement, ast.With) and _is_dead(case, statement.body, name)):
            return False
        if name in program.bound_by(statement):
            return isinstance(statement, ast.Assign | ast.With)
    return False


@rule("leftover.collect", Cause.GARBAGE, tier=Tier.FREE, replaces=("holder.release",))
def collect_each_turn(case: Case) -> Iterator[Remedy]:
    program, change = case.program, case.editing.change()
    loops = [loop for step in program.outer_steps for loop in program.loops(step.statement)[::-1]]
    if loops:
        change.insert_before(loops[0].body[0], f"{change.imported('gc')}.collect()")
        text = (
            "Call `gc.collect()` on each turn of the loop, since Python's collector does not know"
            " how much these objects hold."
        )
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True), returns=case.finding.bytes)


def _loads(program: Flow) -> Iterator[tuple[ast.Call, set[str]]]:
    """Yield each `torch.load` to the card that feeds `load_state_dict`, with the names between."""
    for restore in program.calls_of("load_state_dict"):
        chain = [
            place.node
            for given in arguments(restore)[:1]
            for place in origins(program, Place(given))
        ]
        match chain[-1:]:
            case [ast.Call(args=[_]) as load] if callee(load) == "load":
                place = program.constant(argument(load, "map_location"))
                if program.notebook.device.startswith(str(place or "")):
                    yield load, names_in(chain)


@rule("leftover.checkpoint", tier=Tier.FREE, replaces=("leftover.offload",))
def load_to_the_host(case: Case) -> Iterator[Remedy]:
    program, change = case.program, case.editing.change()
    large = {holder.root for holder in case.holders if holder.bytes > _WORTH * case.room}
    loading = [step.statement for step in program.steps if step.frame.callee == "load"]
    for load, names in dict(_loads(program)).items():
        if (program.statement(load) in loading or names & large) and case.host_has_room(case.room):
            change.set_keyword(load, "map_location", '"cpu"')
            if program.cell(load) is not program.failed and not program.function(load):
                change.settled.append(program.top(load))
                change.first += [
                    f'{name} = {moved(change)}({name}, "cpu")' for name in names & large
                ]
    if change.splices:
        text = (
            'Load the checkpoint with `map_location="cpu"`. `load_state_dict` copies it to the'
            " card, so it need not be there twice."
        )
        yield case.edit(text, change, Effect.SAME, Outlook(fits=True))
