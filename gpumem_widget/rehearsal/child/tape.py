"""The record of one rehearsal: each storage's birth and death, and what it was for."""

import gc
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple, NoReturn

import torch

from gpumem_widget.model.holders import Role
from gpumem_widget.model.rehearsals import BACKWARD, FORWARD, UPDATE
from gpumem_widget.model.units import one_line
from gpumem_widget.rehearsal.child.blanks import has_memory
from gpumem_widget.rehearsal.messages import Conditions


class Values(IntEnum):
    """What is known of a storage's contents. A result is no surer than its least sure operand."""

    KNOWN = 0
    ASSUMED = 1
    """Computed from something made up, such as the experts that a router chose."""
    SKIPPED = 2
    """They could be computed, but were not, to save time."""
    UNKNOWN = 3


class Refusal(BaseException):
    """The step cannot be rehearsed. It is no Exception, so that the model cannot swallow it."""


class Block:
    """One storage. It is `charged` once it counts as on the card."""

    __slots__ = ("charged", "guess", "module", "number", "ref", "role", "size", "values", "width")

    def __init__(self, number: int, size: int, values: Values, role: Role, module: str) -> None:
        self.number, self.size, self.values = number, size, values
        self.role, self.module = role, module
        self.charged = False
        self.guess = False
        """What to say if the step asks whether this is true."""
        self.width = 0
        self.ref: object = None


class Leap(NamedTuple):
    """Work that was skipped: where, the events that follow it, and how many it would have had."""

    start: int
    after: range
    events: int


class Tape:
    """An event `n` allocates `blocks[n]`, and `~n` frees it."""

    def __init__(self, conditions: Conditions, *, thorough: bool) -> None:
        self.conditions = conditions
        self.thorough = thorough
        self.blocks: list[Block] = []
        self.events: list[int] = []
        self.live: dict[int, Block] = {}
        self.optional: set[int] = set()
        self.doubt = 0
        """The most by which one of cuDNN's workspaces is likely to be off."""
        self.stand_in_loss = 0
        """What a real loss may add, where the output's mean stood in for one."""
        self.marks: list[tuple[int, str]] = []
        """Where each phase begins, as an index into the events."""
        self.step_start = 0
        self.leap: Leap | None = None
        self.phase = FORWARD
        self.recording = False
        self.root = "model"
        self.names: dict[int, str] = {}
        self.repeated: set[str] = set()
        """The paths of numbered modules that have a sibling of their own class."""
        self.stack: list[str] = []
        self.notes: dict[str, str] = {}
        self.seen: set[str] = set()
        """Things that happen once, or that the levers need to know of."""
        self.sequences: dict[tuple[int, ...], str] = {}
        """Each (length, batch) that a module was given in that order, with the module."""
        self.squares: set[int] = set()
        """The sides of the square matrices that products made in the forward pass."""
        self.on_output: Callable[[object], None] = lambda _: None
        """Told what each outermost call of a module returns."""
        self.outputs: list[tuple[int, ...] | None] = []
        """The shape of what each such call returned, if that was one tensor."""
        self._node_numbers: list[int] = []
        self._node_modules: list[str] = []

    def enter(self, phase: str) -> None:
        """Start a phase."""
        gc.collect(0)
        self.phase = phase
        self.marks.append((len(self.events), phase))

    def moved(self) -> None:
        """Note which module makes the next autograd nodes, to name it again in backward."""
        self._node_numbers.append(torch.autograd._get_sequence_nr())
        self._node_modules.append(self.stack[-1] if self.stack else "")

    @property
    def module(self) -> str:
        """The path of the module at work, forward or backward."""
        if self.stack:
            return self.stack[-1]
        node = torch._C._current_autograd_node() if self.phase == BACKWARD else None
        at = bisect_right(self._node_numbers, node._sequence_nr()) if node else 0
        return self._node_modules[at - 1] if at else ""

    def named(self, module: str | None = None) -> str:
        """Return a module's name for a sentence. The default is the one at work."""
        path = self.module if module is None else module
        return f"`{one_line(f'{self.root}.{path}'.rstrip('.'))}`"

    def note(self, topic: str, text: str) -> None:
        """Tell the user of an assumption, once for each topic."""
        self.notes.setdefault(topic, text)

    def refuse(self, what: str) -> NoReturn:
        """Stop, saying what the module at work does that cannot be rehearsed."""
        raise Refusal(
            f"Cannot rehearse {self.named()}: it {what}. Measure the step on a GPU with"
            " `gpumem.fit` instead."
        )

    def _block(self, size: int, values: Values, role: Role) -> Block:
        self.blocks.append(Block(len(self.blocks), size, values, role, self.module))
        return self.blocks[-1]

    def adopt(self, tensor: torch.Tensor, values: Values, *, charge: bool = True) -> Block:
        """Follow a tensor's storage until it dies."""
        storage = tensor.untyped_storage()
        key = storage._cdata
        if key in self.live:
            return self.live[key]
        working = self.recording and self.phase != UPDATE
        role = Role.ACTIVATIONS if working and charge else Role.OTHER
        block = self.live[key] = self._block(storage.nbytes(), values, role)
        block.width = tensor.shape[-1] if tensor.dim() else 0
        block.ref = weakref.ref(storage, lambda _: self._free(self.live.pop(key)))
        if charge and self.recording:
            self.charge(block)
        return block

    def block_of(self, tensor: torch.Tensor) -> Block:
        """Return a tensor's block. One that was made out of sight is followed from now on."""
        storage = tensor.untyped_storage()
        return self.live.get(storage._cdata) or self.adopt(
            tensor, Values.KNOWN if has_memory(tensor) else Values.UNKNOWN, charge=False
        )

    def unknown(self, tensor: torch.Tensor) -> torch.Tensor:
        """Mark a tensor as the result of a kernel that did not run, and return it."""
        self.block_of(tensor).values = Values.UNKNOWN
        return tensor

    def charge(self, block: Block) -> None:
        """Count a block as on the card from now on."""
        if not block.charged:
            block.charged = True
            if block.size:
                self.events.append(block.number)

    def _free(self, block: Block) -> None:
        if block.charged and block.size:
            self.events.append(~block.number)

    def label(self, tensors: Iterable[torch.Tensor], role: Role, module: str | None = None) -> None:
        """Say what some tensors are for, and count them as on the card."""
        for tensor in tensors:
            block = self.block_of(tensor)
            block.role = role
            block.module = block.module if module is None else module
            if self.recording:
                self.charge(block)

    def hold(self, size: int, role: Role = Role.WORKSPACES) -> Block:
        """Allocate bytes that no tensor stands for."""
        block = self._block(size, Values.UNKNOWN, role)
        if self.recording:
            self.charge(block)
        return block

    def scratch(self, sizes: Iterable[int], *, optional: int = 0) -> None:
        """Allocate what a kernel needs while it runs, and a workspace that it could do without."""
        blocks = [self.hold(size) for size in (*sizes, optional) if size]
        if optional:
            self.optional.add(blocks[-1].number)
        for block in reversed(blocks):
            self._free(block)

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Skip some work, and count only what it leaves alive."""
        first, self.recording = len(self.blocks), False
        try:
            yield
        finally:
            self.recording = True
        for block in list(self.live.values()):
            if block.number >= first:
                block.role = Role.ACTIVATIONS if block.role is Role.OTHER else block.role
                self.charge(block)


_tapes: list[Tape] = []


def current() -> Tape:
    """Return the tape of the rehearsal that is running. The patches to torch have no other way."""
    return _tapes[-1]


@contextmanager
def running(tape: Tape) -> Iterator[None]:
    """Make a tape the current one."""
    _tapes.append(tape)
    # The collector runs between phases only, so that one step always gives one answer.
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _tapes.pop()
