"""Feeding a live dashboard, within a time budget, and less often when nobody is looking."""

import threading
import time
from collections import deque
from collections.abc import Iterable

from gpumem_widget.dashboard import channels, timeline
from gpumem_widget.dashboard.answers import answer_free
from gpumem_widget.dashboard.live_tabs import LiveTabs
from gpumem_widget.dashboard.outlet import Outlet
from gpumem_widget.diagnosis.wording import ledger_notes, process_label
from gpumem_widget.model.leaks import Notice
from gpumem_widget.model.ledger import Counters
from gpumem_widget.model.report import Report
from gpumem_widget.model.timeline import Cell
from gpumem_widget.model.units import size
from gpumem_widget.probe.collector import collector_paused
from gpumem_widget.session.monitor import Monitor
from gpumem_widget.views import pages
from gpumem_widget.views.report_page import report_page
from gpumem_widget.views.text import to_text
from gpumem_widget.views.wire import Channels, Frame, Request

_MOST_VIEWS = 64  # a page that is closed or reloaded never says that its views have gone
_RECENT_CELLS = 400
_MOST_LINES = 4  # of processes and of notices, so that a frame stays small
_BRIEF_SECONDS = 0.2  # a cell this short that changed nothing is not worth a refresh
_CHEAP_MAP_SECONDS = 0.05  # nobody notices this much at the end of a cell
_FRAME_SHARE = _MAP_SHARE = 0.001
_SLOW_SHARE = 0.0005
"""The shares of wall time for each of frames and the map, and for each of history and step."""
_BACK_OFF = ((86_400, float("inf")), (3600, 30.0), (600, 5.0), (120, 1.0))
"""(seconds without a word from the browser, seconds between frames)."""


class _Ration:
    """Says when a job may run again, so that it takes only a share of the time."""

    def __init__(self, share: float, least: float, most: float = float("inf")) -> None:
        self._share, self._least, self._most = share, least, most
        self.next = self.cost = 0.0

    def spent(self, now: float, began: float) -> None:
        self.cost = time.thread_time() - began
        self.next = now + min(self._most, max(self._least, self.cost / self._share))


class LiveFeed:
    """Keeps its outlets up to date with the monitor."""

    def __init__(self, monitor: Monitor, device: int, chosen: bool) -> None:
        self.device, self.chosen = device, chosen
        self.outlets: list[Outlet] = []
        self.sent: Channels = {}
        """The latest value of each channel."""
        self._views: deque[str] = deque(maxlen=_MOST_VIEWS)
        self._monitor = monitor
        self._lock = threading.RLock()
        self.heard = monitor.now()
        self._messages = 0
        self._framed = 0.0
        self.watched = True
        self._shown: object = None
        self._mapped: Counters | None = None
        self._exact = False
        self._marked: list[Cell] = []
        self._rows = timeline.RowKeeper()
        self._fragmentation: deque[tuple[float, float | None]] = deque(maxlen=150)
        self._tabs = LiveTabs(monitor, device, self._put)
        self._frame = _Ration(_FRAME_SHARE, least=0.45, most=0.9)
        self._map = _Ration(_MAP_SHARE, least=2)
        # An import or a collection can fall within one job, and must not hold up the next for long.
        self._history = _Ration(_SLOW_SHARE, least=10, most=120)
        self._step = _Ration(_SLOW_SHARE, least=1, most=10)
        if monitor.reports:
            self.event(monitor.reports[-1])

    def attach(self, outlet: Outlet) -> None:
        """Send every channel to an outlet, and keep it up to date from now on."""
        with self._lock:
            self.refresh()
            outlet.handler, self.watched = self._handle, True
            outlet.put(self.sent.copy())
            self.outlets = [*(o for o in self.outlets if not o.closed), outlet]

    def _put(self, values: Channels) -> None:
        with self._lock:
            self.sent.update(values)
            for outlet in self.outlets:
                if not outlet.closed:
                    outlet.put(values)

    def refresh(self) -> None:
        """Send everything now, from the calling thread."""
        monitor = self._monitor
        if monitor.barred:
            return
        with self._lock:
            # Follow the work to another card, but only off one that has never been used.
            if not self.chosen and not monitor.allocator.counters(self.device).peak_allocated:
                self._turn_to(monitor.devices.pick())
            now = monitor.now()
            monitor.read(self.device)
            self._tabs.catch_up()
            self._send_map(now, eager=True)
            self._send_history(now)
            self._send_frame(now)

    def tick(self, now: float) -> None:
        if now < self._frame.next or not self._in_use():
            return
        silence, monitor = now - self.heard, self._monitor
        pause = next((pause for after, pause in _BACK_OFF if silence > after), 0.0)
        reading = monitor.latest.get(self.device)
        # With nothing new, a busy kernel still sends once a second, to move the time axis.
        quiet = not self._outdated() and (monitor.work is None or now - self._framed < 1)
        if (
            reading is None
            or quiet
            or now - self._framed < pause
            or not self._lock.acquire(blocking=False)
        ):
            return
        try:
            self._send_map(now, eager=monitor.work is None)
            if now >= self._step.next:
                began = time.thread_time()
                self._tabs.send_step()
                self._step.spent(now, began)
            if now >= self._history.next:
                self._send_history(now)
            self._send_frame(now)
        finally:
            self._lock.release()

    def eager(self, now: float) -> bool:
        return self._in_use()

    def event(self, entry: Cell | Report | None) -> None:
        # Some front ends drop what a thread sends, so each cell's end is sent from its own.
        monitor = self._monitor
        if isinstance(entry, Report):
            self._put({"report": channels.tab(report_page(entry))})
        elif entry is None and self._in_use():
            last = monitor.cells[-1] if monitor.cells else None
            if self._outdated() or (
                last and (last.before != last.after or last.end - last.start > _BRIEF_SECONDS)
            ):
                self.refresh()
                self._tabs.cell_ended()

    def close(self) -> None:
        while self.outlets:
            outlet = self.outlets.pop()
            outlet.handler = None
            outlet.close()

    def _turn_to(self, device: int) -> None:
        if device != self.device:
            self.device, self._tabs = device, LiveTabs(self._monitor, device, self._put)
            self._mapped, self._map.next = None, 0.0
            self._fragmentation.clear()
            self._rows = timeline.RowKeeper()
            self._put({"segments": None, "holders": None})

    def _edges(self, cells: Iterable[Cell]) -> list[float]:
        running = [work[1]] if (work := self._monitor.work) else []
        return [*timeline.edges(cells, self._failures()), *running]

    def _failures(self) -> list[float]:
        reports = list(self._monitor.reports)  # a copy, since the program's thread may add one
        return [r.time for r in reports if r.time and r.ledger.device == self.device]

    def _outdated(self) -> bool:
        """Whether the card or its notices have changed since the last frame."""
        return (self._monitor.latest.get(self.device), self._noticed()) != self._shown

    def _noticed(self) -> list[Notice]:
        return self._monitor.watch.notices(self.device)

    def _in_use(self) -> bool:
        return self.watched and not all(outlet.closed for outlet in self.outlets)

    def _send_frame(self, now: float) -> None:
        monitor, began = self._monitor, time.thread_time()
        reading = monitor.latest[self.device]
        ledger, noticed = reading.ledger, self._noticed()
        since = min(self._framed, now - 1) // timeline.FINEST * timeline.FINEST
        spans, width = monitor.since(self.device, since), timeline.by_age(now)
        work = monitor.work
        notices = [*(ledger_notes(ledger) if ledger.spills else ()), *map(channels.notice, noticed)]
        self._framed, self._shown = now, (reading, noticed)
        processes = ledger.processes[:_MOST_LINES]
        frame: Frame = {
            "time": timeline.to_time(monitor.now()),
            "device": self.device,
            "since": timeline.to_time(since),
            "rows": timeline.to_rows(spans, self._edges(self._marked), width, since),
            "running": work and timeline.cell_span(work[0], monitor.title, work[1], now),
            "true_peak": timeline.to_size(reading.counters.peak_allocated) if self._exact else None,
            "bound": ledger.largest_is_bound,
            "inferred": ledger.context_inferred,
            "processes": [f"{process_label(p)} {size(p.bytes)}" for p in processes],
            "notices": notices[:_MOST_LINES],
            "heard": self._messages,
        }
        self._put({"frame": frame})
        self._frame.spent(now, began)

    def _send_history(self, now: float) -> None:
        monitor, began = self._monitor, time.thread_time()
        info = monitor.devices.visible()
        cells = list(monitor.cells)[-_RECENT_CELLS:]
        self._marked = timeline.marked(cell for cell in cells if cell.device == self.device)
        chart = channels.chart(
            info[self.device].total,
            monitor.latest[self.device].ledger.cap,
            monitor.host and monitor.host.limit,
            self._marked,
            self._failures(),
            list(self._fragmentation),
        )
        width, labels = timeline.by_age(now), (d.label for d in info)
        rows = self._rows.rows(monitor.spans(self.device), self._edges(self._marked), width)
        peak, holdings = monitor.peak(self.device), self._tabs.holdings
        self._exact = peak.exact
        self._put({"history": channels.history(self.device, labels, chart, rows, peak, holdings)})
        self._history.spent(now, began)

    def _send_map(self, now: float, *, eager: bool) -> None:
        """Send the segments if they have changed. Between cells, only a costly read has to wait."""
        counters, began = self._monitor.latest[self.device].counters, time.thread_time()
        if counters == self._mapped or (
            now < self._map.next and not (eager and self._map.cost < _CHEAP_MAP_SECONDS)
        ):
            return
        found, self._mapped = self._monitor.read_map(self.device), counters
        if found is not None:
            self._fragmentation.append((found.time, found.fragmentation))
            ledger = self._monitor.latest[self.device].ledger
            with collector_paused():
                self._put({"segments": channels.segments(found, ledger.free, ledger.total)})
        self._map.spent(now, began)

    def _handle(self, request: Request) -> None:
        """Answer the browser. With subshells this runs on another thread, even during a cell."""
        monitor = self._monitor
        self.heard = monitor.now()
        self._messages += 1
        if request["type"] == "shown" and request["value"] not in self._views:
            self._views.append(request["value"])
        elif request["type"] == "hidden" and request["value"] in self._views:
            self._views.remove(request["value"])
        self.watched = request["type"] != "hidden" or bool(self._views)
        if request["type"] == "choose" and 0 <= request["value"] < len(monitor.devices.visible()):
            with self._lock:
                self.chosen = True
                self._turn_to(request["value"])
                self.refresh()
        elif request["type"] == "shown":
            self.refresh()
        elif request["type"] == "ask" and not monitor.barred:
            monitor.read(self.device)
            if self._outdated():
                self.refresh()
        elif request["type"] == "tab":
            self._tabs.opened(request["value"])
        elif request["type"] == "blocks":
            self._tabs.list_blocks(request["value"])
        elif request["type"] == "modules":
            self._tabs.measure_by_module()
        elif request["type"] == "free":
            answer_free(monitor, self._put)

    def describe(self) -> str:
        """Return the ledger as text."""
        return to_text(pages.ledger_page([self._monitor.latest[self.device].ledger]))


def live_feed(monitor: Monitor, device: object = None) -> LiveFeed:
    """Return the feed for a device, having started the monitor. Asking again gives the same one."""
    index = monitor.devices.pick(device)
    monitor.start()
    for feed in monitor.listeners:
        if isinstance(feed, LiveFeed) and (device is None or feed.device == index):
            return feed
    feed = LiveFeed(monitor, index, chosen=device is not None)
    monitor.listeners.append(feed)
    return feed
