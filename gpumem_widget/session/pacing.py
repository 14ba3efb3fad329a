"""How long the poller waits between two rounds of readings."""

from collections.abc import Collection

IDLE_INTERVAL = 1.0
_READING_SHARE = 0.0025
"""The share of wall time for readings, which a slow host keeps to by taking as few as half."""
_CALM_SHARE, _CALMEST = 0.25, 10
"""While steps repeat unchanged, the wait is a share of the time that they have, up to so many
intervals."""
_UNWANTED = 2
"""How many times as long that wait may become, where nothing needs a reading every second."""


def paced(interval: float, costs: Collection[float]) -> float:
    """Return the seconds until the next reading, given the CPU time of the last few."""
    return min(2 * interval, max(interval, sum(costs) / len(costs) / _READING_SHARE))


def calmed(interval: float, calm: float, *, wanted: bool) -> float:
    """Return the seconds until the next reading, when steps have been `calm` for so many."""
    longest = min(_CALMEST * interval, IDLE_INTERVAL) * (1 if wanted else _UNWANTED)
    return max(interval, min(calm * _CALM_SHARE, longest))
