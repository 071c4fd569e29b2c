"""Search under conditions that only the caller can evaluate, such as the joins and WHERE of an ORM statement.

The answer is that of testing every candidate first, but few are tested. If the best matches of a search all pass, they
are also the best among those that pass. If one fails, the windows around it are tested, those that fail are rejected,
and the search runs again. Each round tests further around a failure, and asks for more matches.

Discords and motifs depend on every candidate, so for those every one is tested.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arguments import whole_number
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows
from tsindex.search import discovery
from tsindex.search.filters import Filters
from tsindex.search.intervals import Intervals, complement, intersect, spread, union
from tsindex.search.options import check_options
from tsindex.search.query import Search, SearchOptions, as_query
from tsindex.search.results import Discovery, Match
from tsindex.search.snapshot import Snapshot, with_snapshot

Predicate = Callable[[Sequence[Sequence[Any]]], list[int]]
"""Takes the leading columns of some matches, in the order of `Match`, and gives the indexes of those that pass."""

# With no more series than this, testing them all at once is quicker than a search that may have to run again.
_FEW_SERIES = 2_000
_FIRST_REACH = 256
_MOST_TESTED_AT_ONCE = 2**17


class Predicates(NamedTuple):
    """A caller's conditions, by how much of a match they need. Each predicate includes those before it.

    Attributes:
        series: Is given only the keys.
        window: Is given the keys, starts and ends.
        distance: Is given the distances too.
        bounds: What `window` is known to require, as ("start" or "end", at least, at most). They only save work.
    """

    series: Predicate | None = None
    window: Predicate | None = None
    distance: Predicate | None = None
    bounds: Sequence[tuple[str, Any, Any]] = ()


def nearest(
    host: Host, name: str, query: Any, k: int | None, options: Mapping[str, Any], predicates: Predicates
) -> Rows[Match]:
    """Give what `Index.nearest` would if the candidates that fail the predicates were not there."""
    check_options(options, SearchOptions.__annotations__)
    if k is not None:
        whole_number(k, "k", 1)

    def search(snapshot: Snapshot, session: Session) -> Rows[Match]:
        planned = Search(host, session, snapshot, k, options)
        length = len(as_query(query, snapshot.index, planned.channels))
        return _PredicateSearch(planned, length, predicates).nearest(query)

    return with_snapshot(host, name, search)


def discover(
    host: Host,
    name: str,
    kind: discovery.DiscoveryKind,
    length: int | None,
    within_series: bool,
    k: int | None,
    options: Mapping[str, Any],
    predicates: Predicates,
) -> Rows[Discovery]:
    """Find discords or motifs among the candidates that pass. The predicate on distances is not used."""
    check_options(options, SearchOptions.__annotations__)

    def passing(search: Search) -> Intervals | None:
        return _PredicateSearch(search, length or 0, predicates).test_everything()

    def search(snapshot: Snapshot, session: Session) -> Rows[Discovery]:
        planned, found = discovery.find_pairs(host, session, snapshot, kind, length, k, within_series, options, passing)
        return discovery.as_discoveries(planned, found, length)

    return with_snapshot(host, name, search)


class _PredicateSearch:
    """The state of one such search. A candidate is known by its first position, and a set of them by intervals."""

    def __init__(self, search: Search, length: int, predicates: Predicates) -> None:
        self._search, self._predicates = search, predicates
        self._layout = search.searchable.layout
        self._is_windows = self._layout.index.match == "windows"
        self._rows_after_first = length - 1 if self._is_windows else 0
        self._rejected = self._tested = np.empty(0, np.int64), np.empty(0, np.int64)
        # The predicate that accepts or rejects a whole series, until it has been applied to all of them.
        self._series_predicate = predicates.series if self._is_windows else predicates.window or predicates.series

    def nearest(self, query: Any) -> Rows[Match]:
        search, predicates = self._search, self._predicates
        k = wanted = search.engine_options.k
        reach = max(_FIRST_REACH, 2 * self._rows_after_first)
        if self._is_windows:
            self._apply_bounds()
        if len(self._layout.keys.values) <= _FEW_SERIES:
            self._test_every_series()
        while True:
            search.engine_options = search.engine_options._replace(k=wanted)
            [(length, found)] = search.run([query], self._allowed_starts())
            matches = search.as_matches(length, found)
            failed = _failing((predicates.window if self._is_windows else None) or self._series_predicate, matches)
            # A failed match may have ruled out overlapping windows that pass, so only the matches before it are sure.
            sure = matches[: failed[0]] if failed else matches
            skipped = set(_failing(predicates.distance, sure))
            kept = [match for place, match in enumerate(sure) if place not in skipped][:k]
            if len(kept) == k or not (failed or len(matches) == wanted):
                return Rows(Match, kept)
            if failed and not self._test_every_series():
                failures = found.position[failed]
                self._test_windows((np.maximum(failures - reach, 0), failures + reach))
                self._reject((failures, failures + 1))
                reach *= 2
            if wanted:
                wanted *= 2

    def test_everything(self) -> Intervals | None:
        """Give the starts of the candidates that pass, or None for all."""
        self._test_every_series()
        if self._is_windows and self._predicates.window:
            self._apply_bounds()
            self._test_windows(self._layout.extent(self._search.filters.chosen_series(self._layout)))
        return self._allowed_starts()

    def _allowed_starts(self) -> Intervals | None:
        return union(complement(self._rejected, self._layout.size)) if len(self._rejected[0]) else None

    def _reject(self, candidates: Intervals) -> None:
        if len(candidates[0]):
            self._rejected = union(self._rejected, candidates)

    def _apply_bounds(self) -> None:
        for field, least, most in self._predicates.bounds:
            # A time that only the server can compare with this column is left to the predicate.
            with suppress(InputError):
                if rows := Filters(since=least, until=most).allowed_rows(self._layout):
                    start, stop = np.maximum(np.array(rows) - (self._rows_after_first if field == "end" else 0), 0)
                    self._reject(complement((start, stop), self._layout.size))

    def _test_every_series(self) -> bool:
        """Reject the series that fail, unless that has been done. Says whether it tested them now."""
        predicate, self._series_predicate = self._series_predicate, None
        if predicate is None:
            return False
        start, stop = self._layout.extent(self._layout.all_series)
        failed = ~self._passing(predicate, start, stop - 1 if predicate is self._predicates.window else None)
        self._reject((start[failed], stop[failed]))
        return True

    def _test_windows(self, starts: Intervals) -> None:
        assert self._predicates.window
        edges = self._search.searchable.stretch_edges
        windows = intersect(union(starts), (edges[:-1], edges[1:] - self._rows_after_first))[2:]
        untested = complement(union(self._rejected, self._tested), self._layout.size)
        first = spread(*intersect(windows, untested)[2:])
        passed = self._passing(self._predicates.window, first, first + self._rows_after_first)
        self._reject((first[~passed], first[~passed] + 1))
        self._tested = union(self._tested, windows)

    def _passing(self, predicate: Predicate, first: Ints, last: Ints | None) -> NDArray[np.bool_]:
        """Test candidates, given their first positions and, if the predicate needs times, their last."""
        layout, time_type, passing = self._layout, self._layout.index.source.time_type, np.zeros(len(first), bool)
        for low in range(0, len(first), _MOST_TESTED_AT_ONCE):
            chunk = slice(low, low + _MOST_TESTED_AT_ONCE)
            columns = [layout.keys_at(first[chunk])]
            if last is not None:
                columns += [time_type.values(layout.times_at(edge[chunk])) for edge in (first, last)]
            passing[chunk][predicate(columns)] = True
        return passing


def _failing(predicate: Predicate | None, matches: Sequence[Match]) -> list[int]:
    if not (predicate and matches):
        return []
    return sorted(set(range(len(matches))).difference(predicate(list(zip(*matches, strict=True)))))
