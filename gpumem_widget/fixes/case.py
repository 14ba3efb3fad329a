"""What a rule is given, and how it writes a remedy whose code works when pasted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, cast

from gpumem_widget.diagnosis.causes import NEED, STATE, Finding, Verdict, short_by
from gpumem_widget.diagnosis.pins import largest_without
from gpumem_widget.fixes.cells.failed import FailedCell
from gpumem_widget.fixes.rehearsals import Outlook, Rehearsals
from gpumem_widget.model.activity import Activity, Phase
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Facts
from gpumem_widget.model.holders import RELEASABLE_KINDS, Holder
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import FREE, PYTORCH, Cause, Effect, Failure, Remedy
from gpumem_widget.model.units import MiB, listed

if TYPE_CHECKING:
    from gpumem_widget.fixes.cells.edits import Change
    from gpumem_widget.fixes.cells.flow import Flow
    from gpumem_widget.fixes.editor import Editor

_HOST_SHARE = 0.8
"""The share of free host RAM that a remedy may fill. Running out of it kills the kernel."""
_NOT_CURED_BY_BYTES = (*NEED, Cause.FRAGMENTATION, Cause.KEPT_GRAPH)
Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Case:
    """A failure, and the finding that remedies are wanted for."""

    failure: Failure
    verdict: Verdict
    finding: Finding
    editor: "Editor | None" = None
    rehearsals: Rehearsals | None = None

    @property
    def editing(self) -> "Editor":
        """The editor. With no notebook to read, a rule that asks for it gives up."""
        if self.editor is None:
            raise Unsure
        return self.editor

    @property
    def program(self) -> "Flow":
        return self.editing.program

    def once(self, read: Callable[["Case"], Reading]) -> Reading:
        """Return what a function reads from the notebook, worked out for the first rule to ask."""
        if read not in (readings := self.editing.readings):
            readings[read] = read(self)
        return cast(Reading, readings[read])

    @property
    def holders(self) -> Sequence[Holder]:
        return self.failure.holdings.holders if self.failure.holdings else ()

    @property
    def activity(self) -> Activity:
        return self.failure.activity

    @property
    def facts(self) -> Facts:
        known = self.editor.known.found if self.editor else ()
        return Facts(self.activity.facts.found + self.failure.message.facts.found + known)

    @cached_property
    def cell(self) -> FailedCell:
        lines = self.activity.lines
        return FailedCell(self.activity.cell_source, lines[0].number if lines else 0)

    @property
    def trains(self) -> bool:
        """Whether the failing step keeps activations for a backward pass that is wanted."""
        phase, recording = self.activity.phase, self.activity.thread.grad_enabled is not False
        if recording and phase in (None, Phase.EVALUATION) and self.editor is not None:
            return self.editor.takes_a_gradient
        return (recording and phase is Phase.FORWARD) or phase in (
            Phase.BACKWARD,
            Phase.OPTIMIZER_STEP,
        )

    @property
    def room(self) -> int:
        """The memory open to the allocator."""
        ledger = self.failure.ledger
        return min((ledger.reserved or 0) + (ledger.free or 0), ledger.cap or 1 << 62)

    @property
    def resident(self) -> int:
        """What stays on the card that is no part of the step or its model."""
        return self.verdict.bytes_of(Cause.VARIABLE, Cause.CARD_FULL, Cause.DUPLICATE_MODEL)

    @property
    def rehearsal_room(self) -> int:
        """The room for what was rehearsed, beside what stays and any other models."""
        own = self.rehearsals.state if self.rehearsals else 0
        return self.room - self.resident - max(0, self.verdict.bytes_of(*STATE) - own)

    def rehearsed(self, **setup: object) -> Outlook:
        """Return how the step would fare with some changes, which is unknown with no rehearsal."""
        return (
            self.rehearsals.outlook(self.rehearsal_room, **setup) if self.rehearsals else Outlook()
        )

    def edit(
        self,
        text: str,
        change: "Change",
        effect: Effect,
        outlook: Outlook,
        *,
        returns: int | None = None,
    ) -> Remedy:
        """Return a remedy that edits the notebook."""
        # An edit may shrink the request too, so one that fits need not return as much.
        covers = self._covers(returns, ())
        covers = None if outlook.fits and not covers else covers
        remedy = Remedy(text, None, returns, covers, effect=effect, **outlook._asdict())
        return self.editing.written(remedy, change)

    def option(
        self,
        text: str,
        change: "Change",
        effect: Effect,
        outlook: Outlook,
        setup: Mapping[str, object],
        *,
        returns: int | None = None,
    ) -> Remedy:
        """Return an edit to the step, and offer it for use with others. `setup` rehearses it."""
        remedy = self.edit(text, change, effect, outlook, returns=returns)
        self.editing.offer(text, change, effect, setup)
        return remedy

    def lever(self, text: str, change: "Change", effect: Effect, **setup: object) -> Remedy:
        """Return an edit to the step whose worth only a rehearsal can tell."""
        return self.option(text, change, effect, self.rehearsed(**setup), setup)

    @property
    def step_room(self) -> int:
        """What is left for one step beside everything that stays."""
        kept = self.verdict.bytes_of(*STATE, Cause.VARIABLE, Cause.KEPT_GRAPH, Cause.CARD_FULL)
        return max(0, self.room - kept)

    @property
    def half(self) -> str:
        """The 16-bit type to advise: bfloat16 only where the card is known to have it."""
        return "bfloat16" if self.failure.machine.bf16 else "float16"

    def host_has_room(self, size: int) -> bool:
        """Whether host RAM is known to have room for that many more bytes."""
        host = self.failure.machine.host
        return host is not None and size < _HOST_SHARE * (host.limit - host.used)

    def off_the_card(self, size: int) -> str:
        """Say where that many bytes could wait."""
        if self.failure.machine.host is None or self.host_has_room(size):
            return "on the CPU"
        return "on disk (host RAM has no room for it)"

    def reads(self, path: Path) -> bool:
        """Whether the failed cell, run again, may read what a path leads to now."""
        with suppress(Unsure):
            return self.editing.reads(path)
        return not path.links and self.cell.needs(path.root)

    def where_to_look(self, wanted: str) -> str:
        """Return a sentence for advice with no edit: where something is set, or how to find it."""
        lines = [line for line in self.activity.lines if line.function != "forward"]
        if not (self.editor and lines):
            return ""
        if lines[-1].cell is None:
            return f" gpumem does not edit files: look for {wanted} in {lines[-1].label}, or above."
        return f" Look for {wanted} behind cell {lines[-1].cell}, line {lines[-1].number}."

    def setting(
        self,
        text: str,
        name: Path | None,
        *lines: str,
        effect: Effect,
        fits: bool | None = None,
        returns: int | None = None,
    ) -> Remedy:
        """Return a remedy that runs some lines on an object, with `{}` for its name."""
        code = [line.replace("{}", str(name)) for line in lines]
        if name is not None:
            with suppress(Unsure):
                change = self.editing.before_the_failure(name, *code)
                return self.edit(text, change, effect, Outlook(fits=fits), returns=returns)
        lasts = name is not None and not self.cell.makes_afresh(name.root)
        return self.remedy(text, *code * lasts, effect=effect, returns=returns)

    def remedy(
        self,
        text: str,
        *steps: str,
        returns: int | None = None,
        delete: Sequence[Path] = (),
        rerun: bool = True,
        free: bool = False,
        frees: Iterable[Holder] = (),
        covers: bool | None = None,
        effect: Effect = Effect.SAME,
    ) -> Remedy:
        """Return a remedy that edits no cell. Its code deletes, frees and takes `steps`.

        `frees` are the holders whose blocks it releases, which tells if the gap is in one piece.
        It gets no code if the failed cell reads something that it would delete.
        """
        covers = self._covers(returns, frees) if covers is None else covers
        remedy = Remedy(text, None, returns, covers)
        if not (steps or delete or free):
            return remedy
        if needed := listed([path for path in delete if self.reads(path)]):
            return replace(
                remedy, text=f"{text} The failed cell reads {needed}: change that first."
            )
        if any("torch." in line for line in steps) and not self.activity.has_torch:
            steps = ("import torch", *steps)
        # Only taking away the cause itself is known to be enough.
        whole = self.finding is self.verdict.main and self.finding.cause not in _NOT_CURED_BY_BYTES
        remedy = replace(remedy, effect=effect, fits=(covers and whole and rerun) or None)
        if remedy.fits and self.rehearsals:
            enough = self.rehearsals.step.room <= self.rehearsal_room + (returns or 0)
            remedy = replace(remedy, fits=enough)
        if rerun and self.editor is not None:
            with suppress(Unsure):
                return self.editor.before_a_rerun(remedy, steps, delete)
        lines = [f"del {', '.join(map(str, delete))}"] * bool(delete)
        code = "\n".join([*lines, *self._release(free or bool(delete)), *steps])
        remedy = replace(remedy, code=code)
        return self._to_rerun(remedy) if rerun and self.failure.machine.notebook else remedy

    def _to_rerun(self, remedy: Remedy) -> Remedy:
        """Have the failed cell run again, unless the user must first set something afresh."""
        if unset := listed(self.cell.half_filled()):
            text = f"{remedy.text} Set {unset} afresh before you run the failed cell again."
            return replace(remedy, text=text, fits=None)
        return replace(remedy, rerun=True)

    def _release(self, needed: bool) -> list[str]:
        holdings = self.failure.holdings
        if not self.failure.machine.notebook:
            return ["import gpumem; gpumem.free()"] * needed
        held = (
            holdings is None or holdings.call_refers or holdings.bytes_of(*RELEASABLE_KINDS) > MiB
        )
        return [FREE] * (needed or held)

    def _covers(self, returns: int | None, frees: Iterable[Holder]) -> bool | None:
        missing = short_by(self.failure)
        if returns is None or missing is None:
            return None
        addresses = {address for holder in frees for address in holder.addresses}
        ours = addresses and self.failure.message.origin == PYTORCH
        largest = largest_without(self.failure, addresses) if ours else None
        return returns >= missing if largest is None else largest >= (self.failure.requested or 0)
