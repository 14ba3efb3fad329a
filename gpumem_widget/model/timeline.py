"""Memory over time: samples, cells, leaks and recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpumem_widget.model.ledger import PARTS
from gpumem_widget.model.report import Report
from gpumem_widget.model.segments import SegmentMap, Snapshot

FIGURES = (*PARTS, "stranded", "largest_allocatable", "requested", "retries", "host")
COLUMN = {name: index for index, name in enumerate(FIGURES)}

Sample = Sequence[int | None]
"""One reading of a device: a value for each of FIGURES."""


class Span(NamedTuple):
    """A stretch of samples: each figure's lowest and highest, and the fullest whole sample."""

    start: float
    end: float
    low: Sample
    high: Sample
    peak: Sample


@dataclass(frozen=True, slots=True)
class Cell:
    """What one run of a cell did to one device. `key` is the same for a re-run."""

    number: int | None
    source: str
    key: int
    device: int
    start: float
    end: float
    before: Sample
    after: Sample
    peak: int | None
    peak_exact: bool
    failed: bool = False
    grew: tuple[tuple[str, int], ...] = ()

    @property
    def kept(self) -> int | None:
        """The change in allocated."""
        return self.change("allocated")

    @property
    def context(self) -> int | None:
        """The change in context."""
        return self.change("context")

    def change(self, figure: str) -> int | None:
        """Return how far a figure moved while the cell ran."""
        before, after = self.before[COLUMN[figure]], self.after[COLUMN[figure]]
        return None if before is None or after is None else after - before


@dataclass(frozen=True)
class Leak:
    """Steady growth in one part's floor. `rate` and `until_full` are in units of `per`."""

    device: int
    part: str
    rate: float
    per: str
    grown: int
    until_full: float | None
    since: float
    cell: int | None = None
    holder: str | None = None


@dataclass(frozen=True)
class MapReading:
    """The segments of a device at one time."""

    time: float
    device: int
    fragmentation: float | None
    segment_map: SegmentMap


@dataclass(frozen=True)
class DeviceInfo:
    """What does not change about a device."""

    index: int
    name: str | None = None
    total: int | None = None
    uuid: str | None = None


@dataclass(frozen=True)
class Origin:
    """The process that a Recording is of."""

    started: float
    title: str = ""
    pid: int | None = None
    host: str | None = None
    rank: int | None = None
    host_limit: int | None = None


@dataclass(frozen=True)
class Recording:
    """Samples, cells and reports that the dashboard can play."""

    origin: Origin
    devices: Mapping[int, DeviceInfo] = field(default_factory=dict)
    spans: Mapping[int, Sequence[Span]] = field(default_factory=dict)
    cells: Sequence[Cell] = ()
    maps: Sequence[MapReading] = ()
    reports: Sequence[Report] = ()
    snapshot: Snapshot | None = None
    finished: bool = False
    """False while it is being written, and if its writer was killed or the file cut off."""


@dataclass(frozen=True)
class Rank:
    """One process of a job, in brief."""

    label: str
    host: str | None
    device: int | None
    peak: int | None
    failed_at: float | None
    cause: str | None
    summary: str | None
    finished: bool
    stray: tuple[tuple[int, int], ...] = ()
    """(device, bytes) of each context that it has on a card where it does no work."""
