"""The series and times that a user names, as intervals of positions in a layout."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, time, timedelta, tzinfo
from datetime import timezone as fixed_zone
from math import ceil, floor, inf, nextafter
from numbers import Integral
from typing import Any, NamedTuple, Self
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from tsindex.arguments import as_list
from tsindex.arrays import Ints
from tsindex.errors import InputError, NotFoundError
from tsindex.search import engine
from tsindex.search.intervals import Intervals, complement, intersect, union
from tsindex.search.layout import Layout
from tsindex.search.measurements import GAP_IN_SPACINGS, median_spacings
from tsindex.search.snapshot import Searchable
from tsindex.zones import clock_changes, offset_at

_DAY = 86_400_000_000
_SECOND = 1_000_000
# The days from 1970 to those near the ends of Python's calendar.
_FIRST_DAY, _LAST_DAY = -719_160, 2_932_894
# Keys of these types are equal exactly when the database finds them equal, so they need no parsing.
_PLAIN_KEY_TYPES = {int, str, UUID}


class Filters(NamedTuple):
    """The options of a search that choose its candidates. `Index.nearest` documents them."""

    among: list[Any] | None = None
    since: Any = None
    until: Any = None
    exclude: tuple[Sequence[Any], ...] = ()
    starts_between: tuple[int, int] | None = None
    weekdays: tuple[int, ...] | None = None
    timezone: tzinfo | None = None

    @classmethod
    def checked(
        cls,
        among: Any = None,
        since: Any = None,
        until: Any = None,
        exclude: Any = None,
        starts_between: Any = None,
        weekdays: Any = None,
        timezone: Any = None,
    ) -> Self:
        """Check a user's filters, as far as that needs no index. Times of day become microseconds after midnight."""
        if isinstance(among, np.ndarray) and among.dtype.kind in "iuU":
            among = among.tolist()
        if among is not None:
            among = as_list(among)
        excluded = tuple(exclude or ())
        if not all(isinstance(entry, tuple | list) and len(entry) >= 3 for entry in excluded):
            raise InputError(f"exclude must be a list of matches or of (series, start, end), got {exclude!r}")
        return cls(among, since, until, excluded, _times_of_day(starts_between), _weekdays(weekdays), _zone(timezone))

    def parts(self, searchable: Searchable, length: int, starts: Intervals | None = None) -> list[engine.Part]:
        """The candidates for a query of this length that pass the filters and, if given, start in `starts`."""
        candidates = searchable.candidates(length)
        if starts is None and self == _NO_FILTERS:
            return candidates.parts()
        # The times are compared as text, because the two readings of a repeated autumn hour are equal in Python.
        key, last = (candidates, self.among, repr(self[1:])), searchable.last_filtered
        if starts is None and last and last[0] == key:
            return last[1]  # type: ignore[no-any-return]
        allowed_starts = self._allowed_starts(searchable.layout)
        if starts is not None:
            allowed_starts = starts if allowed_starts is None else intersect(starts, allowed_starts)[2:]
        parts = candidates.parts(self.allowed_rows(searchable.layout), allowed_starts)
        if starts is None:
            searchable.last_filtered = key, parts
        return parts

    def chosen_series(self, layout: Layout) -> Ints:
        """The distinct codes of the series that `among` names, or of all."""
        if self.among is None:
            return layout.all_series
        own_type = type(next(iter(layout.keys.values), None))
        is_plain = own_type in _PLAIN_KEY_TYPES and set(map(type, self.among)) <= {own_type}
        if not is_plain or ((codes := layout.keys.codes(self.among)) < 0).any():
            codes = _codes(layout, self.among)
        codes.sort()
        return np.append(codes[:1], codes[1:][codes[1:] != codes[:-1]])

    def allowed_rows(self, layout: Layout) -> Intervals | None:
        """The positions that a match may use, or None for all."""
        if self.among is not None or self.since is not None or self.until is not None:
            allowed = _between(layout, self.chosen_series(layout), self.since, self.until, ("since", "until"))
        elif self.exclude:
            allowed = np.array([0]), np.array([layout.size])
        else:
            return None
        if self.exclude:
            excluded = (_between(layout, _codes(layout, [key]), start, end) for key, start, end, *_ in self.exclude)
            allowed = intersect(complement(union(*excluded), layout.size), allowed)[2:]
        return allowed

    def _allowed_starts(self, layout: Layout) -> Intervals | None:
        """The positions at which a match may start, in order, or None for all."""
        if self.starts_between is None and self.weekdays is None:
            return None
        time_type, runs = layout.index.source.time_type, layout.runs
        if not time_type.is_clock:
            raise InputError(
                "starts_between and weekdays need a time column of dates or timestamps", "use since and until"
            )
        if not layout.size:
            return layout.run_intervals
        # A column with no zone is on the local clock already.
        zone = (self.timezone or _session_zone(time_type.zone)) if time_type.kind == "timestamptz" else UTC
        assert zone
        ticks = self._allowed_ticks(zone, int(runs.first.min()), int(runs.last.max()) + 1)
        _, run, start, stop = intersect(ticks, (runs.first, runs.last + 1))
        return union((layout.locate(runs.series[run], start), layout.locate(runs.series[run], stop)))

    def _allowed_ticks(self, zone: tzinfo, start: int, stop: int) -> Intervals:
        """The ticks from `start` up to `stop` at which the zone's clock shows an allowed time and weekday."""
        early, late = self.starts_between or (0, _DAY - 1)
        daily = [(early, late + 1)] if early <= late else [(0, late + 1), (early, _DAY)]
        found = []
        for first, last, offset in _periods_of_one_offset(zone, start, stop):
            days = np.arange((first + offset) // _DAY, (last + offset) // _DAY + 1)
            if self.weekdays is not None:
                # The first of January 1970 was a Thursday.
                days = days[np.isin((days + 3) % 7 + 1, self.weekdays)]
            midnights = days * _DAY - offset
            found += [(np.maximum(midnights + low, first), np.minimum(midnights + high, last)) for low, high in daily]
        return union(*found)


_NO_FILTERS = Filters()


def _periods_of_one_offset(zone: tzinfo, start: int, stop: int) -> list[tuple[int, int, int]]:
    """Cut the ticks from `start` up to `stop` wherever the zone's clock changes, as (start, stop, offset from UTC)."""
    first, last = (min(max(tick, _FIRST_DAY * _DAY), _LAST_DAY * _DAY) // _SECOND for tick in (start, stop))
    # No zone changes its clock twice in one day.
    daily = range(first, last + _DAY // _SECOND, _DAY // _SECOND)
    changes = [change for change in clock_changes(zone, daily) if change[0] < stop] if zone is not UTC else []
    starts, offsets = zip((start, offset_at(zone, first)), *changes, strict=True)
    return list(zip(starts, (*starts[1:], stop), offsets, strict=True))


def _times_of_day(given: Any) -> tuple[int, int] | None:
    if given is None:
        return None
    try:
        first, second = map(_time_of_day, given)
    except (TypeError, ValueError):
        raise InputError(
            f"starts_between must be two times of day, such as ('05:30', '06:30'), got {given!r}"
        ) from None
    return first, second


def _time_of_day(given: Any) -> int:
    hour, colon, rest = str(given).partition(":")
    if hour == "24" and colon and not rest.strip("0:."):
        return _DAY
    clock = time.fromisoformat(f"{hour:0>2}:{rest}")
    if clock.tzinfo:
        raise ValueError
    return ((clock.hour * 60 + clock.minute) * 60 + clock.second) * _SECOND + clock.microsecond


def _weekdays(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    days = as_list(given)
    if not all(isinstance(day, Integral) and 1 <= int(day) <= 7 for day in days):
        raise InputError(f"weekdays must be numbers from 1 for Monday to 7 for Sunday, got {given!r}")
    return tuple(map(int, days))


def _zone(given: Any) -> tzinfo | None:
    if given is None or isinstance(given, tzinfo):
        return given
    try:
        return ZoneInfo(given)
    except (KeyError, ValueError, TypeError, OSError):
        # PostgreSQL takes a zone's name in any case.
        for name in available_timezones():
            if name.lower() == str(given).lower():
                return ZoneInfo(name)
        raise InputError(f"unknown timezone {given!r}", "give timezone a name such as Europe/London") from None


def _session_zone(setting: str) -> tzinfo | None:
    """PostgreSQL's setting may also be a fixed offset, such as `<+03>-03`, whose sign is positive west of Greenwich."""
    if offset := re.fullmatch(r"(?:<[^>]*>|[A-Za-z]*)([-+]?)(\d\d?)(?::(\d\d))?", setting):
        west = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return fixed_zone(west if offset[1] == "-" else -west)
    return _zone(setting)


class NoRowsError(InputError):
    """A series has no rows between two valid times."""


def stretch_positions(layout: Layout, key: Any, start: Any, end: Any, length: int | None) -> Ints:
    """The positions of a series from `start` to `end`, or of `length` rows from the one or up to the other."""
    if not layout.index.series and key not in (None, "", ()):
        raise InputError(
            f'index "{layout.index.name}" has no series column, but was given the series {key!r}',
            "name the times, as in stretch(start=..., end=...)",
        )
    series, time_type = _codes(layout, [key]), layout.index.source.time_type
    first, stop = layout.extent(series)
    if first[0] == stop[0]:
        some = ", ".join(repr(layout.keys.values[code]) for code in layout.all_series[:5].tolist())
        hint = (f"it has {some}, for example; " if some else "") + "a row that lacks a channel does not count"
        raise NotFoundError(f'index "{layout.index.name}" has no series {key!r}', hint)
    low, high = (int(edge[0]) for edge in _between(layout, series, start, end))
    if length is not None:
        if not isinstance(length, Integral) or length < 1 or (start is not None and end is not None):
            raise InputError(f"length must be a whole number from 1, with a start or an end but not both, got {length}")
        low, high = (low, min(high, low + length)) if start is not None else (max(low, high - length), high)
    series_name = "the series" if key is None else f"series {key!r}"
    if low >= high:
        extent = time_type.values(layout.times_at(np.concatenate([first, stop - 1])))
        raise NoRowsError(f"{series_name} has no rows at those times", "it runs from {} to {}".format(*extent))
    if length is not None and (start is not None or end is not None):
        # Counting rows from a time must not jump across a gap to rows of quite another time.
        wanted, position, side = (start, low, "next") if start is not None else (end, high - 1, "previous")
        nearest = layout.times_at(np.array([position]))
        distance = abs(nearest[0].item() - time_type.number(wanted))
        if distance and distance > _greatest_jump(layout, series):
            raise InputError(
                f"{series_name} has no row near {wanted}", f"its {side} row is at {time_type.values(nearest)[0]}"
            )
    return np.arange(low, high)


def _greatest_jump(layout: Layout, series: Ints) -> float:
    """How far from the time that a user gave the rows of one series may start or end."""
    index, (start, stop) = layout.index, layout.extent(series)
    if index.max_gap is not None and index.max_gap < inf:
        return index.max_gap
    return GAP_IN_SPACINGS * float(median_spacings(layout, series)[0]) if stop[0] - start[0] > 1 else index.step or 0


def _codes(layout: Layout, keys: Iterable[Any]) -> Ints:
    return layout.keys.codes(map(layout.index.source.key_type.value, keys))


def _between(
    layout: Layout, series: Ints, first: Any, last: Any, names: tuple[str, str] = ("start", "end")
) -> Intervals:
    """The positions of each series from one time to another, inclusive. `names` are theirs in an error."""
    times = layout.index.source.time_type
    start, stop = layout.extent(series)
    if first is not None:
        low = times.number(first, names[0])
        start = layout.locate(series, np.full(len(series), low if times.is_fractional else ceil(low), times.dtype))
    if last is not None:
        high = times.number(last, names[1])
        if first is not None and high < low:
            raise InputError(f"{names[0]} ({first}) is after {names[1]} ({last})")
        after = nextafter(high, inf) if times.is_fractional else floor(high) + 1
        stop = layout.locate(series, np.full(len(series), after, times.dtype))
    return start, stop
