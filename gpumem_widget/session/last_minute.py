"""A small rolling record of a kernel's last minute, which outlives a kernel that is killed."""

from __future__ import annotations

import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpumem_widget.formats import RECORDING_SUFFIX
from gpumem_widget.model.errors import GpumemError
from gpumem_widget.model.timeline import COLUMN, Cell
from gpumem_widget.model.units import size
from gpumem_widget.probe.device.host import is_alive, machine_name
from gpumem_widget.session.monitor import Monitor
from gpumem_widget.trends.history import merge

if TYPE_CHECKING:
    from gpumem_widget.formats.recordings import RecordingWriter
    from gpumem_widget.model.recording import Recording
    from gpumem_widget.model.report import Report

_MINUTE = 60.0
_EVERY = 1.9  # seconds: every other tick of an idle poller
_JOINED = 20  # samples, which are as long as that while work runs
_KEPT_SECONDS = 14 * 86400


def cache_folder() -> Path:
    """Return the folder for the records."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or os.path.expanduser("~/.cache")) / "gpumem"


def _prefix(notebook: str) -> str:
    return f"{zlib.crc32(notebook.encode(errors='replace')):08x}"


class LastMinute:
    """Keeps the last one to two minutes on disk, and removes them at a clean exit."""

    def __init__(self, monitor: Monitor, notebook: str) -> None:
        self._monitor = monitor
        self._path = cache_folder() / f"{_prefix(notebook)}-{os.getpid()}{RECORDING_SUFFIX}"
        self._writer: RecordingWriter | None = None
        self._lock = threading.Lock()
        self._opened, self._flushed = 0.0, monitor.now()
        self._last: dict[int, object] = {}
        self._stopped = False

    def tick(self, now: float) -> None:
        if now - self._flushed < _EVERY or self._stopped:
            return
        with self._lock:
            try:
                if not self._monitor.settings.last_minute:
                    self._remove()
                elif not self._stopped:
                    self._append(now)
            except OSError:
                self._stopped = True  # a full or read-only disk is not worth a word here
                self._remove()
        self._flushed = now

    def _append(self, now: float) -> None:
        monitor = self._monitor
        fresh = {
            i: merge(spans) for i in monitor.active() if (spans := monitor.since(i, self._flushed))
        }
        if all(span.low == span.high == self._last.get(index) for index, span in fresh.items()):
            return
        self._last = {index: span.high for index, span in fresh.items()}
        if self._writer is None or now - self._opened > _MINUTE:
            self._roll(now)
            return
        for index, span in fresh.items():
            self._writer.add_span(index, span)
        self._writer.flush()

    def _roll(self, now: float) -> None:
        from gpumem_widget.formats.recordings import RecordingWriter

        monitor = self._monitor
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if self._writer is not None:
            self._writer.abandon()
        self._writer = RecordingWriter(self._path, monitor.origin(), overwrite=True, private=True)
        self._opened = now
        for index in monitor.active():
            self._writer.add(monitor.devices.visible()[index])
            spans = monitor.since(index, now - _MINUTE)
            for start in range(0, len(spans), _JOINED):
                self._writer.add_span(index, merge(spans[start : start + _JOINED]))
        self._writer.flush()

    def eager(self, now: float) -> bool:
        return False

    def event(self, entry: Cell | Report | None) -> None:
        """Only figures are kept: no source, and no names."""

    def close(self) -> None:
        with self._lock:
            self._stopped = True
            self._remove()

    def _remove(self) -> None:
        writer, self._writer = self._writer, None
        self._last = {}
        if writer is not None:
            with suppress(OSError):
                writer.abandon()
                self._path.unlink()


def last_kernel(notebook: str) -> str | None:
    """Say how full things were when this notebook's last kernel ended, if it left a record."""
    newest = None
    with suppress(OSError):
        for path in sorted(
            cache_folder().glob(f"*{RECORDING_SUFFIX}"), key=lambda p: p.stat().st_mtime
        ):
            with suppress(OSError, GpumemError):
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()
                elif path.name.startswith(f"{_prefix(notebook)}-"):
                    from gpumem_widget.formats.recordings import RecordingReader

                    reader = RecordingReader()
                    reader.feed(path.read_bytes())
                    recording = reader.recording()
                    origin = recording.origin
                    # On a shared home folder, another machine's kernel may still be running.
                    elsewhere = (
                        origin.host != machine_name()
                        and time.time() - path.stat().st_mtime < 2 * _MINUTE
                    )
                    if not elsewhere and (
                        origin.pid == os.getpid() or not is_alive(origin.pid or 0)
                    ):
                        newest = recording
                        path.replace(path.with_name(f"ended-{_prefix(notebook)}{RECORDING_SUFFIX}"))
    return _sentence(newest) if newest else None


def _sentence(recording: Recording) -> str | None:
    if not recording.spans:
        return None
    device, last = max(
        ((i, spans[-1]) for i, spans in recording.spans.items()),
        key=lambda pair: pair[1].high[0] or 0,
    )
    host, free, total = (
        last.high[COLUMN["host"]],
        last.low[COLUMN["free"]],
        recording.devices[device].total,
    )
    parts = []
    if host is not None and recording.origin.host_limit:
        parts.append(f"host RAM was at {size(host)} of {size(recording.origin.host_limit)}")
    if free is not None and total:
        parts.append(f"cuda:{device} at {size(total - free)} of {size(total)}")
    when = time.strftime("%b %d, %H:%M:%S", time.localtime(last.end))
    return (
        f"The last kernel here did not exit cleanly. At its last recorded change ({when}),"
        f" {', and '.join(parts) or 'nothing could be read'}."
    )
