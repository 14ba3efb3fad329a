"""The timeline: one chart whose rows the kernel sends and the browser keeps adding to."""

from collections.abc import Sequence
from typing import Any

from gpumem_widget.model.ledger import PARTS
from gpumem_widget.model.timeline import COLUMN, FIGURES, Cell, Span
from gpumem_widget.model.units import GiB, MiB, size
from gpumem_widget.views.charts import GIB_HOVER, area, axis, failure_mark, layout, level
from gpumem_widget.views.document import Figure
from gpumem_widget.views.palette import COLOURS, LABELS

_MOST_MARKS = 24
_TICKS = [
    {"dtickrange": [None, 999], "value": "%M:%S.%L"},
    {"dtickrange": [999, 6 * 3600_000], "value": "%H:%M:%S"},
    {"dtickrange": [6 * 3600_000, None], "value": "%b %d, %H:%M"},
]
_LINE = {"type": "scatter", "mode": "lines"}
_UNMEASURED = {"automargin": False, "ticklabeloverflow": "allow", "tickangle": 0}
"""Spares plotly from measuring each tick's label, which lays the page out again at every frame."""
_STACK = ("context", "other_processes", "unattributed", "allocated", "cached_free")
"""The steady parts lie at the bottom, where they do not ride on the busy ones."""

Row = list[float | None]
"""Milliseconds since 1970, then FIGURES with sizes in MiB."""


def to_row(span: Span) -> Row:
    """Return a span's fullest sample, as the browser takes it."""
    sizes = [
        None if value is None else round(value / MiB, 1) for value in span.peak[: len(FIGURES)]
    ]
    sizes[COLUMN["retries"]] = span.peak[COLUMN["retries"]]
    return [round(span.end * 1000), *sizes]


def parts() -> list[dict[str, str]]:
    """Return the ledger's parts, in the order of their columns."""
    return [{"label": LABELS[part], "colour": COLOURS[part]} for part in PARTS]


def timeline_chart(
    total: int | None,
    host_limit: int | None,
    cells: Sequence[Cell],
    running: tuple[int | None, float] | None,
    failures: Sequence[float],
    fragmentation: Sequence[tuple[float, float | None]],
) -> Figure:
    """Return the chart without its rows. A trace's `meta` is the column that fills it."""
    quiet = {"color": COLOURS["quiet"], "width": 1.5}
    edge = {"color": COLOURS["stranded"], "width": 0}
    data: list[dict[str, Any]] = [area(LABELS[p], COLOURS[p], meta=COLUMN[p] + 1) for p in _STACK]
    data += [
        # With expandable segments or a private pool, stranded is known only when the map is read.
        # A stack would draw the readings between as zero.
        _filled("stranded", "stranded", "y2", COLOURS["stranded"], edge) | {"connectgaps": True},
        {
            **_LINE,
            "name": "fragmentation",
            "x": [round(time * 1000) for time, _ in fragmentation],
            "y": [None if share is None else round(share, 3) for _, share in fragmentation],
            "yaxis": "y4",
            "line": {**quiet, "shape": "hv"},
            "hovertemplate": "%{y:.0%}",
        },
        _filled("host RAM", "host", "y3", COLOURS["free"], quiet),
    ]
    starts = [(cell.number, cell.start) for cell in cells] + ([running] if running else [])
    shapes = [_cell_mark(number, start) for number, start in starts[-_MOST_MARKS:]]
    shapes += [failure_mark(round(time * 1000)) for time in failures[-_MOST_MARKS:]]
    shapes += [level(total / GiB, "")] if total else []

    def upright(domain: list[float], top: int | None, **settings: Any) -> dict[str, Any]:
        extent = {"range": [0, top / GiB]} if top else {"rangemode": "tozero"}
        return axis(
            domain=domain,
            ticksuffix=" GiB",
            fixedrange=True,
            **_UNMEASURED,
            **extent,
            **settings,
        )

    limit = f", of {size(host_limit)}" if host_limit else ""
    return {
        "data": data,
        "layout": layout(
            330,
            margin={"l": 54, "r": 38, "t": 16, "b": 22},
            showlegend=False,
            hovermode="x unified",
            hoversubplots="axis",
            xaxis=axis(
                type="date",
                anchor="y3",
                showgrid=False,
                hoverformat="%b %d, %H:%M:%S",
                tickformatstops=_TICKS,
                **_UNMEASURED,
            ),
            yaxis=upright([0.42, 1], total),
            yaxis2=upright([0.19, 0.35], None, nticks=3),
            yaxis3=upright([0, 0.11], host_limit, nticks=2),
            yaxis4=axis(
                overlaying="y2",
                side="right",
                range=[0, 1.05],
                tickvals=[0, 1],
                tickformat=".0%",
                showgrid=False,
                fixedrange=True,
                **_UNMEASURED,
            ),
            shapes=shapes,
            annotations=[
                _caption("stranded, and fragmentation as a line", 0.35),
                _caption(f"host RAM{limit}", 0.11),
            ],
        ),
    }


def _filled(name: str, figure: str, panel: str, fill: str, line: dict[str, Any]) -> dict[str, Any]:
    """Return one figure in a panel of its own, filled down to zero."""
    return {
        **_LINE,
        "name": name,
        "meta": COLUMN[figure] + 1,
        "yaxis": panel,
        "line": line,
        "fill": "tozeroy",
        "fillcolor": fill,
        "hovertemplate": GIB_HOVER,
    }


def _cell_mark(number: int | None, start: float) -> dict[str, Any]:
    mark = failure_mark(round(start * 1000), f"[{number or ' '}]")
    mark["line"] = {"color": "rgba(140,146,156,0.55)", "width": 1}
    mark["label"] |= {"xanchor": "left", "font": {"size": 10}}
    return mark | {"y0": 0.42}


def _caption(text: str, y: float) -> dict[str, Any]:
    place = {
        "xref": "paper",
        "yref": "paper",
        "x": 0,
        "y": y,
        "xanchor": "left",
        "yanchor": "bottom",
    }
    return {
        "text": text,
        "showarrow": False,
        "font": {"size": 10},
        "opacity": 0.75,
        "borderpad": 0,
        **place,
    }
