"""Writing a Recording as the program runs. No trouble with the file ever stops the program."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpumem_widget.formats.recordings import Entry, RecordingWriter
from gpumem_widget.model.leaks import Notices
from gpumem_widget.model.report import Report
from gpumem_widget.model.steps import Step
from gpumem_widget.model.timeline import Cell, Peak, Span
from gpumem_widget.session.monitor import Monitor
from gpumem_widget.trends.history import merge, peak_between

_FLUSH_SECONDS = 0.95
_MAP_STRIPS = 60
_MAP_SPACING = 0.25
"""Maps are the bulk of a file, so the wait for the next is this share of the time so far."""
_MAP_SHARE = 0.002
"""The share of wall time that reading segments may take."""


class Recorder:
    """Appends each second's lowest, highest and fullest figures, with cells, maps and reports."""

    def __init__(self, monitor: Monitor, path: Path, warn: Callable[[str], None]) -> None:
        self._monitor, self._path, self._warn = monitor, path, warn
        self._lock = threading.Lock()
        self._started = self._flushed = self._next_map = monitor.now()
        self._written: dict[int, float] = {}
        self._first = {index: reading.counters for index, reading in dict(monitor.latest).items()}
        self._peaks: dict[int, Peak] = {}
        self._noted, self._stepped = self._started, 0.0
        self._writer: RecordingWriter | None = None
        self._write(self._open)

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = RecordingWriter(self._path, self._monitor.origin())
        self._writer.flush()

    def _write(self, action: Callable[[], None]) -> None:
        with self._lock:
            try:
                action()
            except OSError as error:
                writer, self._writer = self._writer, None
                if writer is not None:
                    with suppress(OSError):
                        writer.abandon()
                self._warn(
                    f"gpumem: not recording to {self._path}: {error.strerror}. The job goes on."
                )

    def _flush(self, *entries: Entry) -> None:
        monitor, writer = self._monitor, self._writer
        if writer is None:
            return
        for index in monitor.active():
            if index not in self._written:
                writer.add(monitor.devices.visible()[index])
            spans = monitor.since(index, self._written.get(index, self._started))
            self._written[index] = (
                spans[-1].end if spans else self._written.get(index, self._started)
            )
            if spans:
                span = merge(spans)
                writer.add_span(index, span)
                if (peak := self._peak(index, span)) != self._peaks.get(index):
                    self._peaks[index] = peak
                    writer.add(peak)
        for entry in [*self._fresh(), *entries]:
            writer.add(entry)
        writer.flush()

    def _peak(self, index: int, span: Span) -> Peak:
        counters, known = self._monitor.latest[index].counters, self._peaks.get(index)
        high = max(span.high[0] or 0, known.bytes if known else 0)
        return peak_between(index, high, self._first.setdefault(index, counters), counters)

    def _fresh(self) -> list[Step | Notices]:
        """Return the steps and notices that have come since the last flush."""
        known: list[Step | Notices] = [*self._monitor.steps.kept, *self._monitor.watch.log]
        fresh = [entry for entry in known if entry.time > self._noted]
        self._noted = max((entry.time for entry in fresh), default=self._noted)
        # A step's chart is as large as a map, and is kept as seldom.
        wait = (self._noted - self._started) * _MAP_SPACING
        steps = [e for e in fresh if isinstance(e, Step) and e.time - self._stepped >= wait]
        self._stepped = steps[-1].time if steps else self._stepped
        return [*steps, *(entry for entry in fresh if isinstance(entry, Notices))]

    def tick(self, now: float) -> None:
        if self._writer is None or now - self._flushed < _FLUSH_SECONDS:
            return
        self._flushed, maps = now, []
        if now >= self._next_map and self._monitor.allocator.ready():
            began = time.thread_time()
            maps = [self._monitor.read_map(index, _MAP_STRIPS) for index in self._monitor.active()]
            spacing = (now - self._started) * _MAP_SPACING
            self._next_map = now + max(spacing, (time.thread_time() - began) / _MAP_SHARE)
        self._write(lambda: self._flush(*filter(None, maps)))

    def eager(self, now: float) -> bool:
        return self._writer is not None

    def event(self, entry: Cell | Report | None) -> None:
        if entry is not None:
            self._write(lambda: self._flush(entry))

    def close(self) -> None:
        self._write(self._finish)

    def _finish(self) -> None:
        self._flush()
        if self._writer is None:
            return
        if (snapshot := self._monitor.latest_trace()) is not None:
            self._writer.add(snapshot)
        self._writer.finish()
        self._writer = None
