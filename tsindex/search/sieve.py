"""Search under conditions that only the caller can evaluate, such as those of an ORM statement.

The answer is that of judging every candidate first, but few are judged. If the best matches of a search all pass,
they are also the best among those that pass. If one fails, the windows around it are judged, those that fail are
banned, and the search runs again, looking further each time.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tsindex.arguments import whole_number
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows
from tsindex.search import filters
from tsindex.search.attempts import with_view
from tsindex.search.candidates import Allowed
from tsindex.search.intervals import complement, intersect, spread, union
from tsindex.search.results import Match
from tsindex.search.searching import Search, SearchOptions, as_matches, as_query
from tsindex.search.view import View

Judge = Callable[[Sequence[Sequence[Any]]], list[int]]
"""Given the columns of some matches, in the order of `Match`, gives the places of those that pass."""

_FEW_SERIES = 2_000
_FIRST_REACH = 256
_MOST_JUDGED = 2**17


class Conditions(NamedTuple):
    """Each judge includes those before it, and is given the fields up to the one that it is named for.

    `bounds` are what `window` is known to require, as ("start" or "end", at least, at most). They only save work.
    """

    series: Judge | None = None
    window: Judge | None = None
    distance: Judge | None = None
    bounds: Sequence[tuple[str, Any, Any]] = ()


def nearest(
    host: Host, name: str, query: Any, k: int | None, options: SearchOptions, conditions: Conditions
) -> Rows[Match]:
    if k is not None:
        whole_number(k, "k", 1)
    with host.session() as session:
        return with_view(session, name, lambda view: _Sieve(host, session, view, query, conditions).nearest(k, options))


class _Sieve:
    """Candidates are named by their first positions, and sets of them by intervals."""

    def __init__(self, host: Host, session: Session, view: View, query: Any, conditions: Conditions) -> None:
        self._host, self._session, self._view, self._query, self._conditions = host, session, view, query, conditions
        self._layout, self._windows = view.layout, view.index.match == "windows"
        self._beyond = len(as_query(query, view)) - 1 if self._windows else 0
        self._banned = self._judged = np.empty(0, np.int64), np.empty(0, np.int64)
        self._whole_judge = conditions.series if self._windows else conditions.window or conditions.series

    def nearest(self, k: int | None, options: SearchOptions) -> Rows[Match]:
        conditions, count, reach = self._conditions, k, max(_FIRST_REACH, 2 * self._beyond)
        if self._windows:
            self._apply_bounds()
        if len(self._layout.keys.values) <= _FEW_SERIES:
            self._judge_series()
        while True:
            search = Search([self._query], count, options, self._host)
            length, found = search.found(self._view, self._session, self._within())[0]
            matches = as_matches(self._view, length, found)
            judge = (conditions.window if self._windows else None) or self._whole_judge
            failed = _failing(judge, matches)
            sound = matches[: failed[0]] if failed else matches
            skipped = set(_failing(conditions.distance, sound))
            kept = [match for place, match in enumerate(sound) if place not in skipped][:k]
            if len(kept) == k or not (failed or len(matches) == count):
                return Rows(Match, kept)
            if failed and not self._judge_series():
                self._judge_windows(found.position[failed], reach)
                reach *= 2
            if count:
                count *= 2

    def _within(self) -> Allowed | None:
        if not len(self._banned[0]):
            return None
        start, stop = complement(*self._banned, self._layout.size)
        return start[start < stop], stop[start < stop] + self._beyond

    def _ban(self, start: Ints, stop: Ints) -> None:
        if len(start):
            self._banned = _joined(self._banned, (start, stop))

    def _apply_bounds(self) -> None:
        for field, least, most in self._conditions.bounds:
            # A time that only the server can compare with this column is left to the judge.
            with suppress(InputError):
                if rows := filters.allowed(self._layout, None, least, most, []):
                    start, stop = np.maximum(np.array(rows) - (self._beyond if field == "end" else 0), 0)
                    self._ban(*complement(start, stop, self._layout.size))

    def _judge_series(self) -> bool:
        """Judge every series, unless that has been done. Says whether it did."""
        judge, self._whole_judge = self._whole_judge, None
        if judge is None:
            return False
        start, stop = self._layout.extent(np.arange(len(self._layout.keys.values)))
        start, stop = start[start < stop], stop[start < stop]
        timed = judge is self._conditions.window
        failed = ~self._passing(judge, start, stop - 1 if timed else None)
        self._ban(start[failed], stop[failed])
        return True

    def _judge_windows(self, failures: Ints, reach: int) -> None:
        assert self._conditions.window
        around = _joined((np.maximum(failures - reach, 0), failures + reach))
        edges = self._view.stretches
        _, start, stop = intersect(*around, edges[:-1], edges[1:] - self._beyond)
        known = _joined(self._banned, self._judged)
        first = spread(*intersect(start, stop, *complement(*known, self._layout.size))[1:])
        failed = np.append(first[~self._passing(self._conditions.window, first, first + self._beyond)], failures)
        self._ban(failed, failed + 1)
        self._judged = _joined(self._judged, (start, stop))

    def _passing(self, judge: Judge, first: Ints, last: Ints | None) -> np.ndarray[Any, np.dtype[np.bool_]]:
        layout, times, passing = self._layout, self._view.index.source.time_type, np.zeros(len(first), bool)
        for low in range(0, len(first), _MOST_JUDGED):
            chunk = slice(low, low + _MOST_JUDGED)
            series = layout.runs.series[layout.run_at(first[chunk])]
            columns = [[layout.keys.values[code] for code in series.tolist()]]
            if last is not None:
                columns += [times.values(layout.times_at(edge[chunk])) for edge in (first, last)]
            passing[chunk][judge(columns)] = True
        return passing


def _failing(judge: Judge | None, matches: Sequence[Match]) -> list[int]:
    if not (judge and matches):
        return []
    return sorted(set(range(len(matches))).difference(judge(list(zip(*matches, strict=True)))))


def _joined(*sets: Allowed) -> Allowed:
    start, stop = np.concatenate(sets, axis=1)
    filled = start < stop
    return union(np.zeros(filled.sum(), np.int64), start[filled], stop[filled])[1:]
