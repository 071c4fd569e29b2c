"""How a model's readings arrive: which series are merely late, and by when the feed as a whole should deliver again.

The model's origin is the latest step of any series, so a site that reports in a later batch looks silent until then.
`Arrivals` learns each series' usual delay from one refresh to the next, so that incidents can wait for a late site.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.grid import DAY, SECOND, Grid
from tsindex.postgres.source import EARLIEST

# Any series, and any feed, may be this many steps late.
_LEAST_PATIENCE = 6
# One that has been later than that before is allowed this many times as long.
_PATIENCE_MULTIPLE = 2
# A past delay counts for this much less after each delivery, so that a single one is soon forgotten.
_MEMORY = 0.8
# A gap in the whole feed, such as a night, is usual if there have been this many as long within `_GAP_TICKS`.
_USUAL_GAP_COUNT = 3
_GAP_TICKS = 35 * DAY
_GAPS_KEPT = 12
# A feed that keeps pace with the clock is live if its readings are no older than this when they arrive.
_LONGEST_LIVE_LAG = 2 * DAY
# Any other is live if they are from the last two steps, or if they are within its patience and no older than this.
_RECENT_STEPS, _RECENT_TICKS = 2, 3600 * SECOND
# However short the steps are, readings this old are from the present, and a pause this long is no stop.
_FRESH_TICKS, _SHORTEST_STOP = 60 * SECOND, 5 * SECOND


@dataclass(frozen=True)
class Arrivals:
    """What is remembered between refreshes. It is stored as JSON, and its times and lengths are steps."""

    origin: int = EARLIEST
    behind: dict[str, int] = field(default_factory=dict)
    """The step of the last reading of each series that has none at the origin."""
    delays: dict[str, int] = field(default_factory=dict)
    """How far each series that reports late has recently been behind the origin."""
    batch: int = 0
    """The most readings that one series has delivered at once since the origin last moved."""
    arrived: int | None = None
    """The step that the server's clock was in when readings last arrived."""
    interval: int = 0
    """How long the feed has recently taken between two deliveries."""
    gaps: list[list[int]] = field(default_factory=list)
    """The length and the end of the longest recent stretches in which no series had a reading."""
    is_live: bool = False

    def last_step(self, series: str) -> int:
        return self.behind.get(series, self.origin)

    def usual_lag(self, series: str) -> int:
        """Return how far behind the origin a series may be, to judge by its own past."""
        return _PATIENCE_MULTIPLE * self.delays.get(series, 0)

    def is_awaited(self, series: str) -> bool:
        """Tell whether a series is behind, but so little that its readings are probably on their way."""
        patience = max(_LEAST_PATIENCE, self.usual_lag(series), self.batch * 3 // 2)
        return 0 < self.origin - self.last_step(series) <= patience

    def final_until(self, series: str) -> int:
        """Return the last step for which no more readings of a series are expected."""
        return self.last_step(series) if self.is_awaited(series) else self.origin

    @property
    def feed_patience(self) -> int:
        """The number of steps for which the whole feed may deliver nothing."""
        usual_gap = self.gaps[_USUAL_GAP_COUNT - 1][0] if len(self.gaps) >= _USUAL_GAP_COUNT else 0
        return max(_LEAST_PATIENCE, _PATIENCE_MULTIPLE * self.interval) + usual_gap * 5 // 4

    def deadline(self, grid: Grid, now: int, lateness: int) -> int | None:
        """Return the instant after which a feed that has delivered at `now` has stopped, or None if it is not live."""
        if not self.is_live or self.arrived is None:
            return None
        return int(max(grid.edge_instant(self.arrived + 1 + self.feed_patience) + lateness, now + _SHORTEST_STOP))


class Delivery:
    """Finds what is new among the buckets that one refresh reads.

    Args:
        before: The arrivals up to the last refresh.
        last_steps: The step of each series' last reading then.
        read_from: The step from which each series is read now.
    """

    def __init__(self, before: Arrivals, last_steps: Ints, read_from: Ints) -> None:
        self._before, self._old_last = before, last_steps
        self._last = np.minimum(last_steps, read_from - 1)
        self._counts = np.zeros(len(last_steps), np.int64)
        self._was_late = np.zeros(len(last_steps), bool)
        self._last_filled, self._gaps = before.origin, list(before.gaps)

    @property
    def has_new_readings(self) -> bool:
        return bool(self._counts.any())

    def observe(self, first: int, readings: Floats) -> None:
        """Take the readings from step `first` on, as [step, series]."""
        steps, is_read = first + np.arange(len(readings)), ~np.isnan(readings)
        self._last = np.maximum(self._last, np.where(is_read, steps[:, None], EARLIEST).max(axis=0, initial=EARLIEST))
        is_new = is_read & (steps[:, None] > self._old_last)
        self._counts += is_new.sum(axis=0)
        self._was_late |= is_new[steps <= self._before.origin].any(axis=0)

        filled = steps[is_read.any(axis=1) & (steps > self._last_filled)]
        if len(filled):
            lengths = np.diff(filled, prepend=filled[0] if self._last_filled == EARLIEST else self._last_filled) - 1
            self._gaps += np.stack([lengths, filled], axis=1)[lengths > 0].tolist()
            self._last_filled = int(filled[-1])

    def arrivals(self, series: list[str], origin: int, grid: Grid, present: int) -> Arrivals:
        """Return the arrivals after this refresh. `present` is the step that the server's clock is in."""
        before, last = self._before, self._last
        behind = {series[column]: int(last[column]) for column in np.flatnonzero(last < origin).tolist()}
        after = replace(before, origin=origin, behind=behind)
        if not self.has_new_readings:
            return after
        batch = 0 if before.origin == EARLIEST else int(self._counts.max())
        after = replace(after, delays=self._delays(series, origin))
        after = replace(after, batch=batch if origin != before.origin else max(batch, before.batch))
        return self._with_timing(after, batch, grid, present) if grid.time_type.is_clock else after

    def _delays(self, series: list[str], origin: int) -> dict[str, int]:
        delays = np.array([self._before.delays.get(name, 0) for name in series], np.int64)
        delays = np.where(self._counts > 0, delays * _MEMORY, delays).astype(np.int64)
        was_late = self._was_late & (self._old_last > EARLIEST)
        delays[was_late] = np.maximum(delays[was_late], origin - self._old_last[was_late])
        notable = np.flatnonzero(_PATIENCE_MULTIPLE * delays > _LEAST_PATIENCE)
        return {series[column]: int(delays[column]) for column in notable.tolist()}

    def _with_timing(self, after: Arrivals, batch: int, grid: Grid, present: int) -> Arrivals:
        before, lag = self._before, present - after.origin
        waited = 0 if before.arrived is None else present - before.arrived
        recent = (gap for gap in self._gaps if (after.origin - gap[1]) * grid.step.ticks <= _GAP_TICKS)
        # A long wait for a few readings was an outage, and many readings after a short wait were a backlog.
        interval = max(min(waited, batch), int(before.interval * _MEMORY))
        after = replace(after, arrived=present, interval=interval, gaps=sorted(recent, reverse=True)[:_GAPS_KEPT])
        keeps_pace = 0 < waited / 2 <= after.origin - before.origin <= 2 * waited
        age = lag * grid.step.ticks
        if keeps_pace:
            is_fresh = lag <= after.feed_patience or age <= _LONGEST_LIVE_LAG
        else:
            is_fresh = lag <= _RECENT_STEPS or age <= (_RECENT_TICKS if lag <= after.feed_patience else _FRESH_TICKS)
        return replace(after, is_live=before.is_live or is_fresh)
