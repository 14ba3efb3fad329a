"""Ledgers of the visible devices, from the two doors."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpumem_widget.allocator.cache import Cache, survey, with_cache, with_counters
from gpumem_widget.allocator.settings import parse_settings
from gpumem_widget.diagnosis.ledger import Ownership, build_ledger, follower, identify
from gpumem_widget.formats.snapshots import environment_settings, read_addresses, read_device
from gpumem_widget.model.ledger import Card, Counters, Ledger, Process
from gpumem_widget.model.segments import Snapshot
from gpumem_widget.probe.collector import collector_paused
from gpumem_widget.probe.device import host
from gpumem_widget.probe.device.allocator import TorchAllocator
from gpumem_widget.probe.device.numbering import Numbering
from gpumem_widget.probe.device.nvml import Nvml

_LIST_AGE, _CALM_LIST_AGE = 5.0, 20.0
"""The seconds for which a list of processes is kept while no byte of the card changes hands.
Listing them is the driver's slowest call."""
_DRIVER_AGE = 0.9  # just under the idle poller's second, so that each of its ticks asks
_ATTEMPTS = 4  # to read the driver while another thread's allocations leave reserved still


class Reading(NamedTuple):
    """A ledger, and the counters that it was made from."""

    ledger: Ledger
    counters: Counters


class _Driver(NamedTuple):
    """The last full reading. One value, so that threads cannot mix two of them."""

    card: Card | None = None
    reserved: int = 0
    time: float = 0.0
    ledger: Ledger = Ledger()


@dataclass
class _Memory:
    """What is remembered of a device between readings."""

    cache: Cache
    surveyed: Counters | None = None
    last: _Driver = field(default_factory=_Driver)
    asked: float = 0.0
    drifts: bool = False
    """Whether the context had grown at the last reading, with reserved standing still."""
    tracked: int | None = None
    used_device: bool = False
    cap: int | None = None
    described: dict[int, Process] = field(default_factory=dict)


class Devices(Numbering):
    """Reads the devices that this process can use."""

    def __init__(self, nvml: Nvml, allocator: TorchAllocator, pid: int | None = None) -> None:
        super().__init__(nvml, allocator)
        self.cell_files: Mapping[str, int] = {}
        """Set by a notebook: the execution count of each file name that stands for a cell."""
        self._pid = pid
        self._memory: dict[int, _Memory] = {}

    def _renumbered(self) -> None:
        self._memory.clear()

    def _of(self, index: int) -> _Memory:
        memory = self._memory.get(index)
        if memory is None:
            settings = parse_settings(environment_settings(), strict=False)
            memory = self._memory[index] = _Memory(Cache(settings))
        return memory

    def read(
        self,
        index: int,
        *,
        polling: bool = False,
        calm: bool = False,
        failure: tuple[int, int] | None = None,
    ) -> Reading:
        """Return a device's ledger from counters.

        `calm` says that steps repeat unchanged, and `failure` is the observer's limit and free.
        """
        info, memory = self.visible()[index], self._of(index)
        counters, now = self.allocator.counters(index), time.monotonic()
        last = memory.last
        fresh = (
            last.card is not None
            and counters.reserved == last.reserved
            and now - last.time < (_CALM_LIST_AGE if calm else _LIST_AGE)
        )
        # The driver is the costly part, and has little to add while reserved stands still.
        just_asked = polling and now - memory.asked < _DRIVER_AGE and not memory.drifts
        if fresh and (just_asked or _same_room(last.ledger, failure, info.total)):
            return self._moved_within(last, counters, memory)
        memory.asked, memory.drifts = now, False
        for _ in range(_ATTEMPTS):
            card = self.nvml.read(info.uuid, last.card if fresh else None, wait=polling)
            if card is last.card and failure is None:
                return self._moved_within(last, counters, memory)
            before, counters = counters, self.allocator.counters(index)
            steady = before.reserved == counters.reserved
            if steady:
                break
            fresh = False
        ownership = self._ownership(index, card, counters, memory)
        seen = self._in_cudas_terms(card, info.total)
        seen = self._note_cap(index, seen, failure)
        if not steady:
            # The driver's figures belong to no one value of reserved, so they cannot be split.
            room = max(0, (seen.total or 0) - counters.reserved)
            seen = seen._replace(free=None if seen.free is None else min(seen.free, room))
            ownership = replace(ownership, own=None)
        ledger = build_ledger(
            seen,
            counters.allocated,
            counters.reserved,
            ownership,
            device=index,
            name=info.name,
            cap=memory.cap,
        )
        if seen.free is None:  # what is left over may well be free, so it is not known to be used
            ledger = replace(ledger, unattributed=None)
        memory.drifts = fresh and (ledger.context or 0) > (last.ledger.context or 0)
        memory.last = _Driver(card if steady else None, counters.reserved, now, ledger)
        return self._finish(ledger, counters, memory)

    def _in_cudas_terms(self, card: Card, total: int | None) -> Card:
        """Return the card with CUDA's total, where the driver does not say what it keeps."""
        if card.driver_reserved is not None or self._from_torch is None or not total:
            return card
        beyond = None if card.total is None else max(0, card.total - total)
        return card._replace(total=total, driver_reserved=beyond)

    def _note_cap(self, index: int, card: Card, failure: tuple[int, int] | None) -> Card:
        """Remember the process's cap. A failure also tells what is free, if the driver does not."""
        if failure is not None:
            self._of(index).cap, free = failure
            return card._replace(free=free) if card.free is None else card
        if (fraction := self.allocator.fraction(index)) is not None and card.total:
            self._of(index).cap = int(fraction * card.total)
        return card

    def _moved_within(self, last: _Driver, counters: Counters, memory: _Memory) -> Reading:
        """Return the last ledger, in which only the split of reserved has changed."""
        cached = counters.reserved - counters.allocated
        return self._finish(
            last.ledger.changed(allocated=counters.allocated, cached_free=cached), counters, memory
        )

    @staticmethod
    def _finish(ledger: Ledger, counters: Counters, memory: _Memory) -> Reading:
        if counters == memory.surveyed:
            return Reading(with_cache(ledger, memory.cache), counters)
        return Reading(with_counters(ledger, counters, memory.cache), counters)

    def _ownership(self, index: int, card: Card, counters: Counters, memory: _Memory) -> Ownership:
        pid, listed = self._pid or os.getpid(), card.processes or ()
        visible = any(process.pid == pid for process in listed)
        memory.used_device = memory.used_device or counters.peak_allocated > 0 or visible
        last = memory.last
        if not visible and last.card is not None and last.card.processes:
            moved = counters.reserved - last.reserved
            memory.tracked = follower(last.card.processes, listed, moved) or memory.tracked
        on_device = memory.used_device or host.has_context(index)
        ownership = identify(
            card.processes, pid, counters.reserved, on_device=on_device, tracked=memory.tracked
        )
        if not ownership.others:
            return ownership
        same_ids = visible and ownership.inferred_pid is None and self._pid is None
        known = {
            p.pid: memory.described.get(p.pid) or host.describe_process(p, same_ids)
            for p in ownership.others
        }
        memory.described = {key: process for key, process in known.items() if process.user}
        named = tuple(replace(known[p.pid], bytes=p.bytes) for p in ownership.others)
        return replace(ownership, others=named)

    def segments(self, index: int, *, traces: bool = False) -> Snapshot | None:
        """Return a device's segments, or None under a backend that has none."""
        with collector_paused():
            raw = self.allocator.snapshot(traces=traces)
            return None if raw is None else self._parse(raw, index)

    def addresses_in_use(self, index: int) -> set[int] | None:
        """Return the addresses of a device's allocated blocks, more cheaply than `segments`."""
        raw = self.allocator.snapshot()
        return None if raw is None else read_addresses(raw["segments"], index)

    def fragmentation(self, index: int) -> float:
        """Return a device's fragmentation when its segments were last surveyed."""
        return self._of(index).cache.fragmentation

    def _parse(self, raw: dict[str, Any], index: int) -> Snapshot:
        """Return one device of a snapshot of this process."""
        if "allocator_settings" not in raw:
            raw = {**raw, "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": environment_settings()}}
        return replace(read_device(raw, index), cells=self.cell_files)

    def inspect(self, index: int, *, traces: bool = False) -> tuple[Reading, Snapshot | None]:
        """Return a device's ledger with the figures that only its segments give."""
        memory = self._of(index)
        memory.last = memory.last._replace(time=0.0)
        reading = self.read(index)
        snapshot = self.segments(index, traces=traces)
        if snapshot is None:
            return reading, None
        return self.surveyed(reading, snapshot), with_room(snapshot, reading.ledger)

    def surveyed(self, reading: Reading, snapshot: Snapshot, stream: int = 0) -> Reading:
        """Return the reading with its cache surveyed, if the snapshot is of the same moment."""
        memory, ledger = self._of(snapshot.device), reading.ledger
        cache = memory.cache = survey(snapshot.segments, snapshot.settings, stream)
        same = cache.stranded + cache.releasable + cache.private == ledger.cached_free
        memory.surveyed = reading.counters if same and stream == 0 else None
        if not same:
            return reading
        return Reading(with_cache(replace(ledger, largest_is_bound=False), cache), reading.counters)


def _same_room(ledger: Ledger, failure: tuple[int, int] | None, total: int | None) -> bool:
    """Whether the observer's limit and free are those that the ledger has already."""
    if failure is None:
        return False
    limit, free = failure
    return free == ledger.free and min(limit, total or 0) == (ledger.cap or total)


def with_room(snapshot: Snapshot, ledger: Ledger) -> Snapshot:
    """Return the snapshot with the memory that the ledger says is open to the allocator."""
    room = None if ledger.free is None else ledger.free + (ledger.reserved or 0)
    return replace(snapshot, room=room, cap=ledger.cap)
