"""The buckets of a model. Consecutive buckets have consecutive numbers, which do not depend on the data."""

from decimal import Decimal
from math import floor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.buckets.zones import DAY, HOUR, SECOND, zone_named
from tsindex.postgres.columns import TimeType
from tsindex.postgres.source import EARLIEST, LATEST

MONTH = 2_629_746 * SECOND

_MONDAY = 4 * DAY
_YEAR_2025 = 1_735_689_600 * SECOND
# 0.3 / 0.1 is just under 3, and further under it in a `real` column.
_ROUNDING = 1e-4


class Step(NamedTuple):
    """A bucket's nominal length in ticks and, if it is a number of calendar months, that number."""

    ticks: float
    months: int = 0


class Grid:
    """Buckets of plain numbers. `times` are always as `Source` reads them from the table."""

    def __init__(self, time_type: TimeType, step: Step) -> None:
        self.time_type, self.step = time_type, step

    @property
    def step_seconds(self) -> float | None:
        return self.step.ticks / SECOND if self.time_type.is_clock else None

    def numbers(self, times: NDArray[Any]) -> Ints:
        """The bucket of each time."""
        if not self.time_type.is_fractional:
            return np.asarray(times // int(self.step.ticks), np.int64)
        return np.asarray(np.floor(np.clip(times / self.step.ticks + _ROUNDING, EARLIEST, LATEST)), np.int64)

    def starts(self, numbers: Ints) -> NDArray[Any]:
        if not self.time_type.is_fractional:
            return numbers * int(self.step.ticks)
        decimals = -int(Decimal(repr(self.step.ticks)).as_tuple().exponent)
        return np.round(numbers * float(self.step.ticks), decimals)

    def exist(self, times: NDArray[Any]) -> NDArray[np.bool_]:
        """False for a time in a bucket that the clock skips."""
        return np.ones(len(times), bool)

    def instants(self, numbers: Ints) -> NDArray[Any]:
        """The start of each bucket in UTC, or as a plain number."""
        return self.starts(numbers)

    def number_at(self, instant: float) -> int:
        """The bucket of an instant."""
        return self.number(instant if self.time_type.is_fractional else floor(instant))

    def local(self, numbers: Ints) -> NDArray[Any]:
        """The buckets as `calendar_of` takes them."""
        return numbers

    def lengths(self, numbers: Ints) -> Floats:
        """How long each bucket lasts, as a multiple of the nominal step."""
        return np.ones(len(numbers))

    def number(self, time: float) -> int:
        return int(self.numbers(np.array([time], self.time_type.dtype))[0])

    def span(self, start: float, end: float) -> tuple[int, int]:
        """The first bucket that overlaps the time between two instants, and the one after the last."""
        last = self.number_at(end)
        ends_inside = self.instants(np.array([last]))[0] < end
        return self.number_at(start), last + 1 if ends_inside else last

    def start(self, number: int) -> Any:
        return self.starts(np.array([number]))[0].item()

    def values(self, numbers: ArrayLike) -> list[Any]:
        """The start of each bucket in the table's own type."""
        return self.time_type.values(self.starts(np.asarray(numbers, np.int64)))

    def last_value(self, number: int) -> Any:
        """The last time in a bucket, in the table's own type."""
        room = 2 * _ROUNDING * self.step.ticks if self.time_type.is_fractional else 1
        return self.time_type.values(self.starts(np.array([number + 1])) - room)[0]

    def value_at(self, instant: float | Decimal) -> Any:
        """An instant as a user would write it."""
        return float(instant) if self.time_type.is_fractional or instant % 1 else int(instant)


class ClockGrid(Grid):
    """Buckets of dates or timestamps, on the local clock. Weeks start on Monday.

    Where the column has a zone and the step divides an hour, a repeated hour has buckets of its own. Otherwise the
    buckets that it falls in are longer. Those that lie wholly in a skipped hour have no number.
    """

    def __init__(self, time_type: TimeType, step: Step) -> None:
        super().__init__(time_type, step)
        self._zone = zone_named(time_type.zone)
        self._ticks = int(step.ticks)
        self._has_zone = time_type.kind == "timestamptz"
        # Even buckets all last as long, whatever the clock does: they are counted in UTC.
        self._is_even = self._has_zone and self._ticks < DAY and (HOUR % self._ticks == 0 or DAY % self._ticks != 0)
        self._anchor = _MONDAY if self._ticks % DAY == 0 else 0
        if self._is_even:
            self._anchor = _YEAR_2025 - int(self._zone.wall(np.array([_YEAR_2025]))[0])
        # The slots that each change of the clock skips, and how many have been skipped before each such gap.
        first = self._slots(self._zone.changes + self._zone.before - 1) + 1
        skipped = self._slots(self._zone.changes + self._zone.after) - first
        gaps = (skipped > 0) & (not self._is_even)
        self._gap_first, self._gap_stop = first[gaps], (first + skipped)[gaps]
        self._skipped = np.concatenate([[0], np.cumsum(skipped[gaps])])

    def _slots(self, walls: Ints) -> Ints:
        """Bucket numbers on a clock that never changes."""
        if self.step.months:
            return walls.view("datetime64[us]").astype("datetime64[M]").astype(np.int64) // self.step.months
        return (walls - self._anchor) // self._ticks

    def _edges(self, slots: Ints) -> Ints:
        if self.step.months:
            return (slots * self.step.months).view("datetime64[M]").astype("datetime64[us]").astype(np.int64)
        return slots * self._ticks + self._anchor

    def _slots_numbered(self, numbers: Ints) -> Ints:
        passed = np.searchsorted(self._gap_first - self._skipped[:-1], numbers, "right")
        return np.asarray(numbers + self._skipped[passed])

    def numbers(self, times: NDArray[Any]) -> Ints:
        slots = self._slots(self._zone.highest_wall(times) if self._has_zone and not self._is_even else times)
        if not len(self._gap_first):
            return slots
        passed = np.searchsorted(self._gap_stop, slots, "right")
        return np.asarray(np.minimum(slots, np.append(self._gap_first, LATEST)[passed]) - self._skipped[passed])

    def starts(self, numbers: Ints) -> Ints:
        edges = self._edges(self._slots_numbered(numbers))
        return self._zone.instant(edges) if self._has_zone and not self._is_even else edges

    def exist(self, times: NDArray[Any]) -> NDArray[np.bool_]:
        if self._has_zone or not len(self._gap_first):
            return super().exist(times)
        return np.asarray(times >= self.starts(self.numbers(times)))

    def instants(self, numbers: Ints) -> Ints:
        return self.starts(numbers) if self._has_zone else self._zone.instant(self.starts(numbers))

    def number_at(self, instant: float) -> int:
        return self.number(instant if self._has_zone else self._zone.highest_wall(np.array([int(instant)]))[0])

    def value_at(self, instant: float | Decimal) -> Any:
        moment = TimeType("timestamptz", self.time_type.zone).values(np.array([int(instant)]))[0]
        return moment if self._has_zone else moment.replace(tzinfo=None)

    def local(self, numbers: Ints) -> NDArray[Any]:
        edges = self._edges(self._slots_numbered(numbers))
        return (self._zone.wall(edges) if self._is_even else edges).view("datetime64[us]")

    def lengths(self, numbers: Ints) -> Floats:
        start, stop = self.starts(numbers), self.starts(numbers + 1)
        if self.time_type.kind == "timestamp":
            start, stop = self._zone.elapsed(start), self._zone.elapsed(stop)
        return np.asarray((stop - start) / self.step.ticks)


def grid_of(time_kind: str, step: Step, timezone: str = "UTC") -> Grid:
    time_type = TimeType(time_kind, timezone)
    return (ClockGrid if time_type.is_clock else Grid)(time_type, step)


def step_between(gaps: NDArray[Any], time_type: TimeType) -> Step | None:
    """The step that suits these gaps between readings: their median, or a round length close to it."""
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return None
    median = float(gaps[(len(gaps) - 1) // 2])
    if not time_type.is_clock:
        return Step(float(f"{median:.6g}") if time_type.is_fractional else median)
    months = round(median / MONTH)
    if months and abs(median - months * MONTH) < 2.6 * DAY and (gaps % (7 * DAY)).any():
        return Step(months * MONTH, months)
    for unit in (DAY, HOUR, 300 * SECOND, 60 * SECOND, 5 * SECOND, SECOND, 1_000):
        rounded = round(median / unit) * unit
        if abs(rounded - median) <= min(unit / 20, median / 50) or (rounded == unit and abs(unit - median) < unit / 20):
            return Step(rounded)
    return Step(median)
