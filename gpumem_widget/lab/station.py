"""Keeps the pages that have said hello up to date, and answers them.

`%load_ext` imports this, so what only a page needs is imported when one asks for it.
"""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpumem_widget.lab import VERSION
from gpumem_widget.lab.line import Line
from gpumem_widget.lab.runs import Runs
from gpumem_widget.model.errors import GpumemError
from gpumem_widget.model.timeline import Cell
from gpumem_widget.session.monitor import Monitor

if TYPE_CHECKING:
    from gpumem_widget.lab.applying import Applier
    from gpumem_widget.lab.meter import Gauge
    from gpumem_widget.lab.panel import Panel
    from gpumem_widget.lab.wire import Hello, News, Question
    from gpumem_widget.model.report import Report

LEASE = 150.0
"""Seconds for which a hello keeps the news coming. A tab in the background can send only one a
minute. After that nothing is sent, since a server with no page keeps every message."""


class Station:
    """The kernel's end of the line."""

    def __init__(self, monitor: Monitor, kernel: Any) -> None:
        self._monitor, self._load = monitor, os.urandom(6).hex()
        self._runs, self._until = Runs(), 0.0
        self._failed: tuple[Report, int | None] | None = None
        self._line = Line(kernel, self._answer, lambda: monitor.work is not None)
        # Only JupyterLab's kind of front end names its cells. No other is sent anything.
        if self._line.cell_id:
            self._line.send(self._signed({}))

    @cached_property
    def _gauge(self) -> Gauge:
        from gpumem_widget.lab.meter import Gauge

        return Gauge(self._monitor)

    @cached_property
    def _panel(self) -> Panel:
        from gpumem_widget.lab.panel import Panel

        return Panel(self._monitor, self._tell, LEASE)

    @cached_property
    def _applier(self) -> Applier:
        from gpumem_widget.lab.applying import Applier

        return Applier(self._monitor, self._runs)

    def begin(self, number: int | None) -> None:
        """Note which of the front end's cells is starting."""
        if number is not None and (cell := self._line.cell_id):
            self._tell({"runs": [self._runs.begin(number, cell)]})

    def tick(self, now: float) -> None:
        if now < self._until and (meter := self._gauge.changed(now)):
            self._tell({"meter": meter})

    def eager(self, now: float) -> bool:
        return now < self._until

    def event(self, entry: Cell | Report | None) -> None:
        monitor = self._monitor
        if isinstance(entry, Cell):
            if run := self._runs.add(entry, several=len(monitor.latest) > 1):
                self._tell({"runs": [run]})
        elif entry is not None:
            self._failed = entry, monitor.work[0] if monitor.work else None
        elif monitor.now() < self._until and (meter := self._gauge.changed(monitor.now(), True)):
            self._tell({"meter": meter})

    def close(self) -> None:
        self._tell({"unloaded": True})
        self._until = 0.0
        self._line.close()

    def _signed(self, news: News) -> News:
        return {**news, "version": VERSION, "load": self._load}

    def _tell(self, news: News) -> None:
        if self._monitor.now() < self._until:
            self._line.send(self._signed(news))

    def _answer(self, question: Any) -> News:
        """Answer a page, on the kernel's control thread. One of another version is told ours."""
        if not isinstance(question, dict) or question.pop("version", None) != VERSION:
            return self._signed({})
        try:
            return self._signed(self._news_for(question))  # type: ignore[arg-type]
        except GpumemError as error:
            return self._signed({"refusal": str(error)})
        except Exception as error:  # with no reply the page would wait for ever
            problem = self._monitor.poller.problem = f"{type(error).__name__}: {error}"
            return self._signed({"refusal": f"gpumem failed. {problem}"})

    def _news_for(self, question: Question) -> News:
        if question["type"] == "hello":
            return self._greet(question)
        if question["type"] == "apply":
            return {"plan": self._applier.plan(question, self._failed)}
        if question["type"] == "view":
            self._panel.handle(question["request"])
        elif question["type"] == "dismiss":
            self._applier.applied = None
        return {}

    def _greet(self, hello: Hello) -> News:
        monitor = self._monitor
        whole = hello["whole"] or monitor.now() >= self._until
        # Made before the lease begins, so that the poller's thread never imports.
        meter = self._gauge.read()
        self._until = monitor.now() + LEASE
        wanted = hello["panel"] or "_panel" in vars(self)
        if wanted and monitor.devices.visible() and not monitor.barred:
            self._panel.note(hello["page"], is_open=hello["panel"], whole=whole)
        if not whole:
            return {"meter": meter}
        applied = self._applier.applied if "_applier" in vars(self) else None
        return {"meter": meter, "runs": self._runs.all(), "applied": applied}
