"""The buckets of time into which a model puts its readings.

Consecutive buckets have consecutive numbers, which are the model's *steps* and do not depend on the data. A bucket has
an *edge*, at which it begins, and a *label*, which is the time that its forecast carries. The label is the edge, unless
the readings keep a calendar of their own, such as Fridays or month ends.

Dates and timestamps are ticks: microseconds since 1970. An *instant* counts them in UTC, and a *wall time* on the local
clock. A column's own times are instants if it has a zone, and wall times otherwise.
"""

from datetime import datetime
from decimal import Decimal
from functools import cache
from math import floor
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.postgres.columns import TimeType
from tsindex.postgres.source import EARLIEST, LATEST
from tsindex.zones import clock_changes, offset_at

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
MONTH = 2_629_746 * SECOND

_FIRST_MONDAY = 4 * DAY
_YEAR_2025 = 1_735_689_600 * SECOND
_WEEK_SECONDS = 7 * 86_400
_WEEKS_1900_TO_2100 = range(-3_653 * _WEEK_SECONDS, 6_783 * _WEEK_SECONDS, _WEEK_SECONDS)
# This share of a step is added before rounding down, since 0.3 / 0.1 is just under 3, and more so in a `real` column.
_ROUNDING = 1e-4


class Step(NamedTuple):
    """A bucket's nominal length in ticks and, if it follows the calendar's months, the number that it touches."""

    ticks: float
    months: int = 0


HALF_MONTH = Step(MONTH // 2, 1)


class Timetable(NamedTuple):
    """When a table's readings fall within their buckets. The defaults describe readings that keep no calendar."""

    is_regular: bool = False
    """Whether there is one reading a bucket, at its label."""
    usual_gap: float = 0
    """The ticks between two readings of a series."""
    earliness: float = 0
    """A reading that is stamped up to this many ticks before an edge belongs to the bucket after it."""
    offset: float = 0
    """The ticks from a bucket's edge to its label or, for steps of months, from midnight on the label's day."""
    month: int = 0
    """For steps of months, the month of the bucket that holds its label, from 0."""
    day: int = 0
    """For steps of months, the label's day of the month. The first is 0, and the last is -1."""
    weekmask: str = "1111111"
    """The days that have readings, from Monday. Daily steps skip the others, and monthly labels avoid them."""
    zone: str | None = None
    """The zone whose clock the readings follow, if it is not the model's."""
    first_half: int = 15
    """For steps of half a month, the number of days in the first half. `day` then counts within each half."""

    def is_like(self, other: "Timetable") -> bool:
        """Tell whether two timetables differ only as two samples of the same readings would."""
        has_like_gap = other.usual_gap / 2 <= self.usual_gap <= 2 * other.usual_gap
        return has_like_gap and self._replace(usual_gap=0) == other._replace(usual_gap=0)


class Zone:
    """A time zone as a table of its clock changes, so that whole arrays are converted at once.

    From the instant `changes[i]` on, the clock is `after[i]` ticks ahead of UTC. Until then it was `before[i]` ahead.
    """

    def __init__(self, name: str) -> None:
        try:
            info = ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise InputError(f'unknown timezone "{name}"', "use a name such as Europe/London") from None
        found = clock_changes(info, _WEEKS_1900_TO_2100) if name != "UTC" else []
        changes, offsets = zip((EARLIEST, offset_at(info, _WEEKS_1900_TO_2100[0])), *found, strict=True)
        self.changes: Ints = np.array(changes)
        self.after: Ints = np.array(offsets)
        self.before: Ints = np.array(offsets[:1] + offsets[:-1])

    def wall(self, instants: Ints) -> Ints:
        return instants + self.after[_last_change_by(self.changes, instants)]

    def highest_wall(self, instants: Ints) -> Ints:
        """Return the latest wall time reached by each instant, which stands still through a repeated hour."""
        change = _last_change_by(self.changes, instants)
        return np.asarray(np.maximum(instants + self.after[change], self.changes[change] + self.before[change] - 1))

    def instant(self, walls: Ints) -> Ints:
        """Return the first instant at which the clock reaches each wall time."""
        change = _last_change_by(self.changes + self.before, walls)
        return np.asarray(np.maximum(walls - self.after[change], self.changes[change]))

    def elapsed(self, walls: Ints) -> Ints:
        """Return numbers whose differences are the time spent between wall times, with any repeated hour."""
        change = _last_change_by(self.changes + self.after, walls)
        repeated = walls < (self.changes + self.before)[change]
        return self.instant(walls) + np.where(repeated, walls - (self.changes + self.after)[change], 0)


def _last_change_by(ascending: Ints, times: Ints) -> Ints:
    return np.searchsorted(ascending[1:], times, "right")


zone_named = cache(Zone)


class Grid:
    """Buckets of a time column that holds plain numbers."""

    def __init__(self, time_type: TimeType, step: Step, timetable: Timetable) -> None:
        self.time_type, self.step, self.timetable = time_type, step, timetable
        self.earliness = time_type.dtype.type(timetable.earliness).item()
        self._offset = time_type.dtype.type(timetable.offset).item()

    @property
    def step_seconds(self) -> float | None:
        return self.step.ticks / SECOND if self.time_type.is_clock else None

    @property
    def spans_days(self) -> bool:
        """Whether a bucket holds several days."""
        return self.time_type.is_clock and self.step.ticks >= 2 * DAY

    @property
    def holds_several_readings(self) -> bool:
        """Whether a bucket usually has room for two or more readings of a series."""
        return 0 < 2 * self.timetable.usual_gap <= self.step.ticks

    def numbers(self, times: NDArray[Any]) -> Ints:
        """Return the bucket of each of the column's times."""
        if not self.time_type.is_fractional:
            return np.asarray((times + self.earliness) // int(self.step.ticks), np.int64)
        steps = (times + self.earliness) / self.step.ticks + _ROUNDING
        return np.asarray(np.floor(np.clip(steps, EARLIEST, LATEST)), np.int64)

    def edges(self, numbers: Ints) -> NDArray[Any]:
        """Return the column's time at which each bucket begins."""
        if not self.time_type.is_fractional:
            return numbers * int(self.step.ticks)
        return np.round(numbers * float(self.step.ticks), _decimals(self.step.ticks))

    def labels(self, numbers: Ints) -> NDArray[Any]:
        """Return the column's time that each bucket's forecast carries."""
        labels = self.edges(numbers) + self._offset
        if self.time_type.is_fractional:
            labels = np.round(labels, max(_decimals(self.step.ticks), _decimals(self._offset)))
        return np.asarray(labels)

    def instants(self, times: NDArray[Any]) -> NDArray[Any]:
        """Convert the column's times to instants. Plain numbers stay as they are."""
        return times

    def exist(self, times: NDArray[Any]) -> NDArray[np.bool_]:
        """Tell which of the column's times have a bucket. One in an hour that the clock skips may have none."""
        return np.ones(len(times), bool)

    def number_at(self, instant: float | Decimal) -> int:
        """Return the bucket of an instant."""
        return self.number(instant if self.time_type.is_fractional else floor(instant))

    def local_times(self, numbers: Ints) -> NDArray[Any]:
        """Describe the buckets as the forecaster's calendar takes them."""
        return numbers

    def places_in_week(self, numbers: Ints) -> Ints:
        """Return each bucket's place in a week of the local clock. The step must divide a day."""
        return np.asarray(self.local_times(numbers).view(np.int64) % (7 * DAY) // int(self.step.ticks))

    def lengths(self, numbers: Ints) -> Floats:
        """Return how long each bucket lasts, as a multiple of the nominal step."""
        return np.ones(len(numbers))

    def lengths_of_totals(self, numbers: Ints) -> Floats:
        """Return the factor by which a clock change alters each bucket's total of a flow that never stops.

        A column without a zone cannot show whether its readings skip or repeat an hour. Months differ anyway.
        """
        is_certain = self.time_type.kind == "timestamptz" and not self.step.months
        return self.lengths(numbers) if is_certain else np.ones(len(numbers))

    def value_at(self, instant: float | Decimal) -> Any:
        """Return an instant as a user would write it."""
        return float(instant) if self.time_type.is_fractional or instant % 1 else int(instant)

    def number(self, time: float | Decimal) -> int:
        return int(self.numbers(np.array([time], self.time_type.dtype))[0])

    def edge_instant(self, number: int) -> Any:
        return self.instants(self.edges(np.array([number])))[0].item()

    def opening_instant(self, number: int) -> Any:
        """Return the instant at which a bucket's own time begins, after any days that are skipped before it."""
        return self.edge_instant(number)

    def span(self, start: float, end: float) -> tuple[int, int]:
        """Return the first bucket that overlaps the time between two instants, and the one after the last."""
        last = self.number_at(end)
        return self.number_at(start), last + 1 if self.opening_instant(last) < end else last

    def values(self, numbers: ArrayLike) -> list[Any]:
        """Return the label of each bucket in the column's own type."""
        return self.time_type.values(self.labels(np.asarray(numbers, np.int64)))

    def last_value(self, number: int) -> Any:
        """Return the last time in a bucket, in the column's own type."""
        room = 2 * _ROUNDING * self.step.ticks if self.time_type.is_fractional else 1
        return self.time_type.values(self.edges(np.array([number + 1])) - self.earliness - room)[0]

    def step_holding(self, time: Any, argument: str) -> int:
        """Return the bucket of a time that a user gave as `argument`."""
        return self.number(self.parse_time(time, argument))

    def first_step_from(self, time: Any, argument: str) -> int:
        """Return the first bucket whose label is not before a time that a user gave as `argument`."""
        step = self.step_holding(time, argument)
        return step + 1 if self.labels(np.array([step]))[0] < self.parse_time(time, argument) else step

    def steps_between(self, since: Any, until: Any) -> tuple[int, int]:
        """Return the first and the last bucket of a period that a user gave. None leaves that end open."""
        first = EARLIEST if since is None else self.first_step_from(since, "since")
        return first, LATEST if until is None else self.step_holding(until, "until")

    def parse_time(self, time: Any, argument: str) -> float:
        """Return as the column's time one that a user gave as `argument`. Without a zone it is on the local clock."""
        if isinstance(time, datetime) and time.tzinfo and self.time_type.kind in ("date", "timestamp"):
            time = self.value_at(round(time.timestamp() * 1e6))
        return self.time_type.number(time, argument)


def _decimals(number: float) -> int:
    return -int(Decimal(repr(number)).as_tuple().exponent)


class ClockGrid(Grid):
    """Buckets of dates or timestamps, which follow the local clock. Weeks start on Monday.

    If the column has a zone and the step divides an hour, a repeated hour has buckets of its own. Otherwise the buckets
    that it falls in are longer. A bucket that lies wholly in a skipped hour has no number.

    A *slot* is the number that a bucket would have on a clock that never changed.
    """

    def __init__(self, time_type: TimeType, step: Step, timetable: Timetable) -> None:
        super().__init__(time_type, step, timetable)
        self._zone = zone_named(time_type.zone)
        self._ticks = int(step.ticks)
        self._has_zone = time_type.kind == "timestamptz"
        self._skips_days = "0" in timetable.weekmask and not step.months
        # Buckets that all last as long, whatever the clock does, are counted in UTC.
        self._is_utc = self._has_zone and self._ticks < DAY and (HOUR % self._ticks == 0 or DAY % self._ticks != 0)
        self._anchor = _FIRST_MONDAY if self._ticks % DAY == 0 else 0
        if self._is_utc:
            self._anchor = _YEAR_2025 - int(self._zone.wall(np.array([_YEAR_2025]))[0])
        # Each change of the clock may skip the slots from `_gap_first` to `_gap_stop`.
        first = self._slots(self._zone.changes + self._zone.before - 1) + 1
        skipped = self._slots(self._zone.changes + self._zone.after) - first
        is_gap = (skipped > 0) & (not self._is_utc)
        self._gap_first, self._gap_stop = first[is_gap], (first + skipped)[is_gap]
        self._skipped_before_gap = np.concatenate([[0], np.cumsum(skipped[is_gap])])

    def _slots(self, walls: Ints) -> Ints:
        if self.step.months:
            months = walls.view("datetime64[us]").astype("datetime64[M]").astype(np.int64)
            if self.step == HALF_MONTH:
                return np.asarray(2 * months + (walls >= self._slot_starts(2 * months + 1)))
            return months // self.step.months
        if self._skips_days:
            # A day that is skipped belongs to the next bucket, so that Friday's ends on Friday night.
            days, weekmask = (walls // DAY).view("datetime64[D]"), self.timetable.weekmask
            weeks, weekday = np.divmod(days.astype(np.int64) - _FIRST_MONDAY // DAY, 7)
            return np.asarray(weeks * weekmask.count("1") + np.cumsum([0, *map(int, weekmask)])[weekday])
        return (walls - self._anchor) // self._ticks

    def _slot_starts(self, slots: Ints) -> Ints:
        """Return the wall time at which each slot begins, leaving out any days that are skipped before it."""
        if self.step == HALF_MONTH:
            return _ticks_of((slots // 2).view("datetime64[M]")) + slots % 2 * self.timetable.first_half * DAY
        if self.step.months:
            return _ticks_of((slots * self.step.months).view("datetime64[M]"))
        if self._skips_days:
            weekdays = np.flatnonzero(list(map(int, self.timetable.weekmask)))
            weeks, position = np.divmod(slots, len(weekdays))
            return np.asarray(_FIRST_MONDAY + (7 * weeks + weekdays[position]) * DAY)
        return slots * self._ticks + self._anchor

    def _slots_of_numbers(self, numbers: Ints) -> Ints:
        passed = np.searchsorted(self._gap_first - self._skipped_before_gap[:-1], numbers, "right")
        return np.asarray(numbers + self._skipped_before_gap[passed])

    def _column_times(self, walls: Ints) -> Ints:
        return self._zone.instant(walls) if self._has_zone and not self._is_utc else walls

    def numbers(self, times: NDArray[Any]) -> Ints:
        times = times + self.earliness
        slots = self._slots(self._zone.highest_wall(times) if self._has_zone and not self._is_utc else times)
        if not len(self._gap_first):
            return slots
        passed = np.searchsorted(self._gap_stop, slots, "right")
        next_gap = np.append(self._gap_first, LATEST)[passed]
        return np.asarray(np.minimum(slots, next_gap) - self._skipped_before_gap[passed])

    def edges(self, numbers: Ints) -> Ints:
        slots = self._slots_of_numbers(numbers)
        return self._column_times(self._slot_starts(slots - 1) + DAY if self._skips_days else self._slot_starts(slots))

    def opening_instant(self, number: int) -> Any:
        walls = self._slot_starts(self._slots_of_numbers(np.array([number])))
        return self.instants(self._column_times(walls))[0].item()

    def labels(self, numbers: Ints) -> Ints:
        slots, timetable = self._slots_of_numbers(numbers), self.timetable
        if not self.step.months:
            return self._column_times(self._slot_starts(slots) + self._offset)
        if self.step == HALF_MONTH:
            starts = [self._slot_starts(slots + ahead).view("datetime64[us]") for ahead in (0, 1)]
        else:
            starts = [(slots * self.step.months + timetable.month + ahead).view("datetime64[M]") for ahead in (0, 1)]
        first, last = starts[0].astype("datetime64[D]"), starts[1].astype("datetime64[D]") - 1
        if timetable.day < 0:
            days = np.busday_offset(last + timetable.day + 1, 0, "backward", timetable.weekmask)
        else:
            days = np.busday_offset(np.minimum(first + timetable.day, last), 0, "forward", timetable.weekmask)
        return self._column_times(_ticks_of(days) + self._offset)

    def exist(self, times: NDArray[Any]) -> NDArray[np.bool_]:
        if self._has_zone or not len(self._gap_first):
            return super().exist(times)
        return np.asarray(times + self.earliness >= self.edges(self.numbers(times)))

    def instants(self, times: NDArray[Any]) -> Ints:
        return times if self._has_zone else self._zone.instant(times)

    def number_at(self, instant: float | Decimal) -> int:
        return self.number(instant if self._has_zone else self._zone.highest_wall(np.array([int(instant)]))[0])

    def value_at(self, instant: float | Decimal) -> Any:
        moment = TimeType("timestamptz", self.time_type.zone).values(np.array([int(instant)]))[0]
        return moment if self._has_zone else moment.replace(tzinfo=None)

    def local_times(self, numbers: Ints) -> NDArray[Any]:
        starts = self._slot_starts(self._slots_of_numbers(numbers))
        return (self._zone.wall(starts) if self._is_utc else starts).view("datetime64[us]")

    def lengths(self, numbers: Ints) -> Floats:
        if self._skips_days:
            return super().lengths(numbers)
        start, stop = self.edges(numbers), self.edges(numbers + 1)
        if self.time_type.kind == "timestamp":
            start, stop = self._zone.elapsed(start), self._zone.elapsed(stop)
        return np.asarray((stop - start) / self.step.ticks)


def _ticks_of(dates: NDArray[Any]) -> Ints:
    return dates.astype("datetime64[us]").astype(np.int64)


def grid_of(time_kind: str, step: Step, timezone: str = "UTC", timetable: Timetable | None = None) -> Grid:
    timetable = timetable or Timetable()
    time_type = TimeType(time_kind, timetable.zone or timezone)
    return (ClockGrid if time_type.is_clock else Grid)(time_type, step, timetable)
