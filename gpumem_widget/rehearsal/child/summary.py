"""From a tape to figures: the peak, how it divides, and the room that it needs."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from gpumem_widget.allocator import needs, sizing
from gpumem_widget.model.holders import Role
from gpumem_widget.model.rehearsals import Instant, Rehearsed, Setup, Traits
from gpumem_widget.model.units import size
from gpumem_widget.rehearsal.child.tape import Leap, Tape
from gpumem_widget.trends.outline import by_module, chart_instants

_WORTH_DOUBTING = 0.05
"""Of the peak."""


def _modules(tape: Tape, events: Sequence[int], sizes: Sequence[int]) -> dict[str, int]:
    by_path = Counter[str]()
    for number in {e for e in events if e >= 0} - {~e for e in events if e < 0}:
        by_path[tape.blocks[number].module] += sizes[number]
    return by_module(by_path, tape.repeated)


def _instants(
    tape: Tape, events: Sequence[int], levels: Sequence[int], chosen: set[int]
) -> dict[int, Instant]:
    """What blocks have beyond their tensors' sizes is counted as other."""
    starts, held, found = [start for start, _ in tape.marks], Counter[Role](), {}
    for at, event in enumerate(events):
        block = tape.blocks[event if event >= 0 else ~event]
        held[block.role] += sizing.round_up(block.size, sizing.MIN_BLOCK) * (
            1 if event >= 0 else -1
        )
        if at in chosen:
            roles = held + Counter({Role.OTHER: levels[at] - held.total()})
            # The instant before a step belongs to its first phase, not to the last step's update.
            moment = at + (at + 1 == tape.step_start)
            phase = tape.marks[max(0, bisect_right(starts, moment) - 1)][1]
            found[at] = Instant(at, phase, {role: roles[role] for role in Role if roles[role]})
    return found


def _curve(instants: Iterable[Instant], leap: Leap | None) -> tuple[Instant, ...]:
    """Where tokens were skipped, the chart runs straight from the first ones to the last."""
    if leap is None:
        return tuple(instants)
    return tuple(
        instant if instant.at < leap.start else replace(instant, at=instant.at + leap.events)
        for instant in instants
        if instant.at < leap.start or instant.at in leap.after
    )


def _without_workspaces(tape: Tape, sizes: Sequence[int], most: int) -> list[int]:
    """Return the sizes with nothing for each optional workspace that would pass a level."""
    levels = needs.levels(tape.events, sizes)
    refused = {e for e, level in zip(tape.events, levels) if level > most and e in tape.optional}
    for number in refused:
        tape.blocks[number].size = 0
    if refused:
        tape.note(
            "refused",
            "This card has no room for cuDNN's largest workspaces. It does without them, by slower"
            " algorithms, so they are not counted.",
        )
    return [0 if number in refused else size for number, size in enumerate(sizes)]


def _fitted(tape: Tape, setup: Setup) -> tuple[list[int], int, int]:
    """Return the blocks' sizes on this card, the room that they need, and the least on any."""
    conditions = tape.conditions
    # With accumulation, a step that makes the gradients alternates with one that adds to them.
    cycle = tape.marks[0][0] if setup.accumulate else max(tape.step_start, tape.marks[0][0])
    asked = [block.size for block in tape.blocks]
    requests = needs.Requests(list(tape.events), asked, tape.optional, cycle)
    sizes = needs.granted(requests, conditions.allocator)
    least = needs.room_needed(requests, conditions.allocator, conditions.room)
    room = max(least, int(max(needs.levels(requests.events, sizes)) * needs.MARGIN))
    if conditions.room is not None and least <= conditions.room < room:
        return _without_workspaces(tape, sizes, least), least, least
    return sizes, room, least


def _note_doubts(tape: Tape, peak: int) -> None:
    least = max(peak * _WORTH_DOUBTING, sizing.SHARED_SEGMENT_LIMIT)
    if tape.doubt > least:
        tape.note(
            "cudnn",
            f"cuDNN may choose convolutions whose workspaces differ by about {size(tape.doubt)}."
            " Where there is no room for one, it does without.",
        )
    if tape.stand_in_loss > least:
        tape.note(
            "loss",
            f"{tape.named('')} returns no loss, so the mean of its output stood in. A loss such as"
            f" cross-entropy can add about {size(tape.stand_in_loss)}. Give `loss`, or labels"
            " among the inputs.",
        )


def summarise(tape: Tape, setup: Setup, traits: Traits, kv_cache: int | None) -> Rehearsed:
    """Return the figures of a step that has run."""
    events = list(tape.events)
    sizes, room, least_room = _fitted(tape, setup)
    levels = needs.levels(events, sizes)
    peak = max(levels)
    peak_at = len(levels) - 1 - levels[::-1].index(peak)
    phases: dict[str, int] = {}
    for (start, phase), (end, _) in pairwise([*tape.marks, (len(levels), "")]):
        phases[phase] = max(phases.get(phase, 0), *levels[max(0, start - 1) : max(1, end)])
    first = max(0, max(tape.step_start, tape.marks[0][0]) - 1)
    shown = chart_instants(levels, first, [start for start, _ in tape.marks])
    instants = _instants(tape, events, levels, shown | {peak_at})
    _note_doubts(tape, peak)
    return Rehearsed(
        setup=setup,
        traits=traits,
        peak=peak,
        room=room,
        needed=room + tape.conditions.context,
        phases=phases,
        roles=instants[peak_at].roles if events else {},
        modules=_modules(tape, events[: peak_at + 1], sizes),
        curve=_curve((instant for at, instant in instants.items() if at in shown), tape.leap),
        kv_cache=kv_cache,
        least_room=least_room,
        output=next(iter(tape.outputs), None),
        notes=tuple(tape.notes.values()),
        caveats=tuple(text for topic, text in tape.notes.items() if topic == "checkpointing"),
    )
