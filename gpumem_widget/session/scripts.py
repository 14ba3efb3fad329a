"""Watching a plain script: `with watch():`, and `python -m gpumem run`."""

import atexit
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from gpumem_widget.formats import RECORDING_SUFFIX
from gpumem_widget.model.report import Report
from gpumem_widget.model.timeline import Cell
from gpumem_widget.model.units import one_line
from gpumem_widget.session import failures, launching
from gpumem_widget.session.monitor import Monitor, current
from gpumem_widget.session.recorder import Recorder
from gpumem_widget.views.notices import notice_page
from gpumem_widget.views.report_page import report_page
from gpumem_widget.views.text import to_text


def _say(text: str) -> None:
    # One write, so that the reports of several ranks do not interleave.
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()


def _report(monitor: Monitor, error: BaseException) -> None:
    try:
        found = failures.recognise(monitor, error)
        if found is not None:
            report = failures.report_on(monitor, found)
            monitor.announce(report)
            _say(f"\n{_who(monitor)}:\n{to_text(report_page(report, plain=True))}\n")
    except Exception as problem:
        _say(f"gpumem could not explain this error: {one_line(repr(problem))}")


class _Crier:
    """Says each leak and warning once. A script has no dashboard, and no end of a cell."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def tick(self, now: float) -> None:
        for notice in self._monitor.news():
            _say(f"{_who(self._monitor)}: {to_text(notice_page(notice))}")

    def eager(self, now: float) -> bool:
        return False

    def event(self, entry: Cell | Report | None) -> None:
        self.tick(self._monitor.now())

    def close(self) -> None:
        """There is nothing to close."""


def _who(monitor: Monitor) -> str:
    rank = monitor.origin().rank
    return "gpumem" if rank is None else f"gpumem, rank {rank}"


def _recording_path(name: str, rank: int | None) -> Path:
    """Return the file itself, or in a folder a name that no other process or run takes."""
    record = Path(name).absolute()
    if name.endswith(RECORDING_SUFFIX) and not record.is_dir():
        return record if rank is None else record.with_stem(f"{record.stem}-rank{rank}")
    who = "run" if rank is None else f"rank{rank}"
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{time.time_ns() % 1000:03}"
    return record / f"{who}-{stamp}{RECORDING_SUFFIX}"


def _begin(monitor: Monitor, record: str | None) -> Recorder | None:
    monitor.start()
    if not monitor.scope().notebook and not any(type(one) is _Crier for one in monitor.listeners):
        monitor.listeners.append(_Crier(monitor))
    if record is None:
        return None
    recorder = Recorder(monitor, _recording_path(record, monitor.origin().rank), _say)
    monitor.listeners.append(recorder)
    monitor.poller.wake()
    return recorder


@contextmanager
def _thread_reports(monitor: Monitor) -> Iterator[None]:
    earlier = threading.excepthook

    def hook(arguments: threading.ExceptHookArgs) -> None:
        if arguments.exc_value is not None and monitor is current():
            _report(monitor, arguments.exc_value)
        earlier(arguments)

    threading.excepthook = hook
    try:
        yield
    finally:
        if threading.excepthook is hook:
            threading.excepthook = earlier


@contextmanager
def watch(record: str | None) -> Iterator[None]:
    """Watch a block, and print a report if it runs out of memory. The exception goes on."""
    monitor = current()
    was_running = monitor.poller.running
    recorder = _begin(monitor, record)
    try:
        with (
            monitor.working(),
            nullcontext() if monitor.scope().notebook else _thread_reports(monitor),
        ):
            try:
                yield
            except Exception as error:
                # In a notebook the exception hook reports it, unless a recording needs it first.
                if monitor is current() and (recorder or not monitor.scope().notebook):
                    _report(monitor, error)
                raise
    finally:
        if recorder in monitor.listeners and recorder is not None:
            for index in monitor.active():
                monitor.read(index)
            monitor.listeners.remove(recorder)
            recorder.close()
        if not was_running and monitor is current():
            monitor.stop()


def run(target: str, arguments: Sequence[str], record: str | None, *, is_module: bool) -> int:
    """Run a script or a module as `python` would. Return its status, or let its exit through."""
    gc.unfreeze()
    monitor = current()
    start = launching.prepare(target, arguments, is_module=is_module)
    _begin(monitor, record)
    monitor.begin()
    # Threads may outlive the script's last line, so all of this ends only when the process does.
    threads = _thread_reports(monitor)
    threads.__enter__()
    atexit.register(_end, monitor, threads)
    try:
        start()
    except KeyboardInterrupt as interrupt:
        _print_traceback(interrupt)
        # It goes on only so that the interpreter dies of the signal, as a shell expects.
        sys.excepthook = lambda *_: None
        raise
    except Exception as error:
        _print_traceback(error)
        if monitor is current():
            _report(monitor, error)
        return 1
    return 0


def _end(monitor: Monitor, _kept_alive: object) -> None:
    if monitor is current():
        with suppress(Exception):  # the program's exit is not to be disturbed
            monitor.end()


def _print_traceback(error: BaseException) -> None:
    """Print the program's traceback, less the frames that started it."""
    shown = error.__traceback__
    while shown and shown.tb_frame.f_globals.get("__package__") == __package__:
        shown = shown.tb_next
    sys.excepthook(type(error), error.with_traceback(shown), shown)
