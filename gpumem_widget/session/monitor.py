"""The running monitor: its thread, its listeners, and the start and end of work.

`%load_ext` imports this, so what only reports and recordings need is imported where it is used.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from gpumem_widget.model.segments import Snapshot
from gpumem_widget.model.timeline import Cell
from gpumem_widget.model.units import MiB
from gpumem_widget.probe.collector import collector_paused
from gpumem_widget.probe.device.allocator import TorchAllocator
from gpumem_widget.probe.device.devices import Devices
from gpumem_widget.probe.device.host import machine_name
from gpumem_widget.probe.device.nvml import Nvml
from gpumem_widget.probe.device.observer import Observer
from gpumem_widget.probe.device.poller import Poller
from gpumem_widget.session.pacing import IDLE_INTERVAL, calmed, paced
from gpumem_widget.session.readings import Readings
from gpumem_widget.session.steps import Steps

if TYPE_CHECKING:
    from gpumem_widget.model.last_failure import LastFailure
    from gpumem_widget.model.leaks import Notice
    from gpumem_widget.model.recording import MapReading, Origin, Recording
    from gpumem_widget.model.report import Report
    from gpumem_widget.session.lookout import Lookout

_QUIET_SECONDS = 2.0
_SETTLING = 0.5  # seconds of work, before which there is nothing to judge
_MOST_MAPS = 60
_HOST_STEP = 16 * MiB


class Listener(Protocol):
    """Something that follows the monitor: a dashboard, a meter or a recorder."""

    def tick(self, now: float) -> None:
        """Called on the poller's thread after each round of readings."""

    def eager(self, now: float) -> bool:
        """Whether it needs a reading every second, even of a run that does not change."""

    def event(self, entry: Cell | Report | None) -> None:
        """Called on the program's thread for a report or a cell, and with None when work ends."""

    def close(self) -> None:
        """Called when the monitor stops."""


class Monitor(Readings):
    """Once started, it reads on a thread, follows the steps and tells its listeners."""

    def __init__(self, devices: Devices | None = None) -> None:
        super().__init__(devices or Devices(Nvml(), TorchAllocator()))
        self.observer = Observer(self.devices, lambda: self.scope(), self.signs, self.note)
        self.poller = Poller(self._tick)
        self.steps = Steps(self)
        self.listeners: list[Listener] = []
        self.last_failure: LastFailure | None = None
        self.maps: deque[MapReading] = deque(maxlen=_MOST_MAPS)
        self.traced: Snapshot | None = None
        """The last finished trace."""
        self._turn = threading.RLock()
        self._waiting: dict[str, Callable[[], None]] = {}
        self._slow_at = self._calm = 0.0
        self._costs: deque[float] = deque([0.0], maxlen=10)

    @cached_property
    def watch(self) -> Lookout:
        """The leaks and warnings."""
        from gpumem_widget.session.lookout import Lookout

        return Lookout(self, self.steps)

    def news(self) -> list[Notice]:
        """Return the leaks and warnings that have not been said yet."""
        return self.watch.news() if "watch" in vars(self) else []

    def start(self) -> None:
        """Arm the observer and start polling."""
        self.allocator.observe(self.observer)
        self.allocator.arm()
        if not self.poller.running:
            atexit.register(self.stop)
            self.poller.start()

    def stop(self) -> None:
        """Undo `start`, and close every listener."""
        atexit.unregister(self.stop)
        self.allocator.observe(None)
        self.poller.stop()
        self.steps.end()
        while self.listeners:
            self.listeners.pop().close()
        self.observer.forget()
        self.devices.nvml.close()

    def read_map(self, index: int, strips: int | None = None) -> MapReading | None:
        """Read a device's segments, binned. The cost grows with the blocks, so ration it."""
        from gpumem_widget.allocator.segment_map import MAX_STRIPS, build_map
        from gpumem_widget.model.recording import MapReading

        with collector_paused():
            reading, snapshot = self.devices.inspect(index)
            self.note(reading)
            if snapshot is None:
                return None
            found = build_map(snapshot, limit=strips or MAX_STRIPS)
            share = self.devices.fragmentation(index)
            del snapshot  # before the collector runs again, so that it has nothing new to scan
        self.maps.append(MapReading(self.now(), index, share, found))
        return self.maps[-1]

    def latest_trace(self) -> Snapshot | None:
        """Return the trace that is being recorded, or else the last finished one."""
        if self.allocator.history_on():
            return self.devices.inspect(self.devices.pick(), traces=True)[1]
        return self.traced

    def announce(self, entry: Cell | Report | None) -> None:
        """Keep a report or a cell, and tell the listeners."""
        if isinstance(entry, Cell):
            self.cells.append(entry)
        elif entry is not None:
            self.reports.append(entry)
        for listener in list(self.listeners):
            listener.event(entry)

    def begin(self, number: int | None = None, source: str = "") -> None:
        """Note that the program's own work starts. It waits for a button's action to finish."""
        with self._turn:
            self.work, self.highs = (number, self.now()), {}
        self.observer.forget()
        self.allocator.arm()
        self.steps.begin(source)
        self.poller.wake()

    def end(self) -> None:
        """Note that the work has ended, and do what was waiting for that."""
        try:
            self.steps.end()
            loading = self.now() - self.started < _SETTLING and not self.allocator.ready()
            if self.work is not None and self.latest and not loading:
                read_already = self.cells and self.cells[-1].start == self.work[1]
                for index in () if read_already else self.active():
                    self.read(index)
                self.watch.end()
        finally:
            with self._turn:
                self.work = None
                while self._waiting:
                    self._waiting.popitem()[1]()
            self.announce(None)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Treat a block as the program's work, unless a cell already is."""
        outermost = self.work is None
        if outermost:
            self.begin()
        try:
            yield
        finally:
            if outermost:
                self.end()

    def when_idle(self, name: str, action: Callable[[], None]) -> None:
        """Run a button's action now, or when the running cell ends. It may be on any thread."""
        with self._turn:
            if self.work is None:
                action()
            else:
                self._waiting[name] = action

    def origin(self) -> Origin:
        """Return what a Recording says of this process."""
        from gpumem_widget.model.recording import Origin

        rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", ""))
        host = self.host or self.ram.read()
        title = "" if self.scope().notebook else os.path.basename(sys.argv[0] if sys.argv else "")
        return Origin(
            self.started,
            title,
            os.getpid(),
            machine_name(),
            int(rank) if rank.isdecimal() else None,
            host and host.limit,
        )

    def recording(self) -> Recording:
        """Return everything so far."""
        from gpumem_widget.model.recording import Recording

        spans = {index: self.spans(index) for index in sorted(self.latest)}
        return Recording(
            origin=self.origin(),
            devices={device.index: device for device in self.devices.visible()},
            spans=spans,
            cells=tuple(self.cells),
            maps=tuple(self.maps),
            reports=tuple(self.reports),
            finished=True,
            steps=tuple(self.steps.kept),
            peaks={i: self.peak(i) for i in spans},
            notices=tuple(self.watch.log),
        )

    def _tick(self) -> float:
        if self.barred:
            return IDLE_INTERVAL
        now = self.now()
        slow = now - self._slow_at >= IDLE_INTERVAL * 0.95  # a tick may come a little early
        self.allocator.arm()
        earlier = self.host
        if slow:
            self._slow_at, host = now, self.ram.read()
            if host is None or self.host is None or abs(host.used - self.host.used) > _HOST_STEP:
                self.host = host
        for device in self.devices.visible():
            known = self.latest.get(device.index)
            if (
                slow
                or known is None
                or not device.index
                or known.counters.reserved
                or known.ledger.context
            ):
                self.note(self.devices.read(device.index, polling=True, calm=self._calm > 0))
        self.steps.tick(now)
        self._costs.append(time.thread_time() - self.poller.cpu_seconds)
        if (work := self.work) and self.latest and now - work[1] > _SETTLING:
            self.watch.tick(now)
        for listener in self.listeners:
            listener.tick(now)
        interval, self._calm = self.settings.interval, self.steps.calm
        if self._calm:
            # RAM that moves may end in a kill, and the last reading is all that explains one.
            wanted = self.host is not earlier or any(one.eager(now) for one in self.listeners)
            return calmed(interval, self._calm, wanted=wanted)
        if self.work is not None or now - self.changed_at < _QUIET_SECONDS:
            return paced(interval, self._costs)
        return max(interval, IDLE_INTERVAL)


_current: list[Monitor] = []


def current() -> Monitor:
    """Return this process's monitor, which is not polling unless something has started it."""
    if not _current:
        _current.append(Monitor())
    return _current[0]


def install(monitor: Monitor | None) -> None:
    """Stop this process's monitor, and put another in its place."""
    if _current:
        _current.pop().stop()
    _current.extend(filter(None, [monitor]))


def _forget_in_child() -> None:
    # A forked child has none of our threads, may hold our locks, and must not write our files.
    if _current:
        inherited = _current.pop()
        atexit.unregister(inherited.stop)
        inherited.allocator.observe(None)
        inherited.listeners = []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
