"""Standing patterns: keeping the stored occurrences of each equal to the answer of its search.

A pattern keeps the deviations that its index had when it was added. So that answer depends only on the table, and is
the same however the rows were batched.

A refresh first searches only the windows that have changed. Where one of those matches, or an occurrence was, it
searches the neighbourhood too, because windows are chosen best first and each rules out those that overlap it. The
neighbourhood grows until it has an *anchor* on each side: a start at which the choice is the same whatever happens
beyond it.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tsindex.arguments import as_list, key_text
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.normalisations import normalisation
from tsindex.postgres.session import Host, Session, json_text, query
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, array_literal
from tsindex.rows import Rows
from tsindex.search import catalog, engine
from tsindex.search.catalog import IndexState
from tsindex.search.intervals import Intervals, union
from tsindex.search.layout import Layout
from tsindex.search.measurements import long_steps, max_gaps, stretch_edges
from tsindex.search.options import weights_by_name
from tsindex.search.query import Search, as_query, channel_names, channel_positions, locate
from tsindex.search.results import Occurrence, Pattern
from tsindex.search.snapshot import Snapshot

# A neighbourhood first reaches this many times the spacing of matches to each side of a change.
_FIRST_REACH = 3


class _StoredPattern(NamedTuple):
    id: str
    query: Floats
    options: dict[str, Any]
    is_examined: bool
    deviations: Floats | None

    @classmethod
    def of(cls, id_: str, length: int, rows: bytes, options: str, is_examined: bool, deviations: bytes | None) -> Self:
        def floats(packed: bytes) -> Floats:
            return np.frombuffer(packed, ">f8").astype(float)

        kept = floats(deviations) if deviations else None
        return cls(id_, floats(rows).reshape(length, -1), json.loads(options), is_examined, kept)


class _TimedMatch(NamedTuple):
    """An occurrence of one pattern in one series, with its times in ticks. It has an `id` once it is stored."""

    start: Any
    end: Any
    distance: float
    id: int | None = None


def add(session: Session, index: IndexState, name: str, pattern: Any, options: Mapping[str, Any]) -> None:
    """Save a pattern, with its options converted to the plain types that SQL takes."""
    given = {option: value for option, value in options.items() if value is not None}
    if "exclude" in given:
        raise InputError("a pattern takes no exclude", "limit it with among, since and until")
    channels = channel_positions(index, given.get("channels"))
    rows = as_query(pattern, index, channels)
    given["channels"] = channel_names(index, channels)
    if isinstance(given.get("weights"), Mapping):
        given["weights"] = weights_by_name(given["weights"], given["channels"])
    for option in given.keys() & {"among", "weekdays"}:
        given[option] = as_list(given[option])
    if "among" in given:
        given["among"] = list(map(key_text, given["among"]))
    if isinstance(given.get("timezone"), tzinfo):
        given["timezone"] = str(given["timezone"])
    plain = json.dumps(given, ensure_ascii=False, default=lambda value: getattr(value, "tolist", value.__str__)())
    literal = str(rows.tolist()).replace("[", "{").replace("]", "}")
    with session.transaction():
        session.fetch(query("search.patterns.add"), index.name, name, literal, plain)


def drop(session: Session, index_name: str, name: str, *, if_exists: bool) -> None:
    with session.transaction():
        session.fetch(query("search.patterns.drop"), index_name, name, if_exists)


def listed(session: Session, index_name: str) -> Rows[Pattern]:
    rows = session.fetch(query("search.patterns.list"), index_name)
    return Rows(Pattern, (Pattern._make((*row[:3], json.loads(row[3]), row[4])) for row in rows))


def occurrences(session: Session, index: IndexState, pattern: str | None) -> Rows[Occurrence]:
    rows = session.fetch(query("search.patterns.occurrences"), index.name, pattern)
    source = index.source
    keys = source.key_type.values([row[2] for row in rows])
    starts, ends = (source.time_type.values(np.array([row[n] for row in rows], source.time_type.dtype)) for n in (3, 4))
    located = zip(rows, keys, starts, ends, strict=True)
    return Rows(Occurrence, (Occurrence._make((*where, row[5], row[1], row[0])) for row, *where in located))


def any_are_new(session: Session, index: IndexState) -> bool:
    """Whether a pattern waits for its first search, which needs a refresh even if the table has not changed."""
    return bool(session.value(query("search.patterns.has_new"), index.id))


class PatternUpdate:
    """The part of one refresh that concerns patterns. Make it before any segment is replaced, and `finish` it after.

    Args:
        is_incremental: Whether the refresh reads only some ranges. If not, every pattern is searched for everywhere.
    """

    def __init__(self, host: Host, session: Session, index: IndexState, *, is_incremental: bool) -> None:
        self._host, self._session, self._before = host, session, index
        self._patterns = [_StoredPattern.of(*row) for row in session.fetch(query("search.patterns.load"), index.id)]
        # A change can move a series' spacing, and with it a gap far from the change. So the old limits are noted here.
        self._gaps_before: dict[frozenset[str], dict[Any, float]] = {}
        if self._patterns and is_incremental and index.match == "windows" and index.max_gap is None:
            snapshot = Snapshot.of_segments(index, None)
            for channels in {_channels_of(pattern) for pattern in self._patterns if pattern.is_examined}:
                layout = snapshot.searchable(channel_positions(index, list(channels))).layout
                self._gaps_before[channels] = dict(zip(layout.keys.values, max_gaps(layout).tolist(), strict=True))
        # For each pattern and series, the occurrences that were found, by their starts.
        self._found: dict[tuple[str, str], dict[Any, _TimedMatch]] = defaultdict(dict)
        # The spans of start times, by pattern and series, in which those replace the stored ones.
        self._spans: list[dict[str, Any]] = []

    def finish(self, changed: Ranges | None, to_announce: Ranges | None) -> None:
        """Bring the occurrences up to date, and announce those that new rows have made.

        Args:
            changed: The ranges that the refresh has read, or None if it read all.
            to_announce: The ranges in which rows have changed, or None for a build, which finds only the past.
        """
        if not self._patterns:
            return
        index = catalog.read_state(self._session, self._before.name)
        snapshot = Snapshot.of_segments(index, None)
        uses_deviations = normalisation(index.normalize).uses_scale and not index.scale
        following = {pattern.id for pattern in self._patterns if uses_deviations and pattern.deviations is None}
        rescaled = following if index.deviations != self._before.deviations else set()
        changes: dict[frozenset[str], _ChangedRows] = {}
        outcomes: dict[str, str | None] = {}
        for pattern in self._patterns:
            try:
                search = Search(self._host, self._session, snapshot, None, pattern.options)
                if uses_deviations and pattern.deviations is not None:
                    search.engine_options = search.engine_options._replace(scale=pattern.deviations)
                if changed is None or pattern.id in rescaled or not pattern.is_examined:
                    self._search_everything(pattern, search)
                else:
                    if (channels := _channels_of(pattern)) not in changes:
                        layout, gaps = search.searchable.layout, self._gaps_before.get(channels)
                        changes[channels] = _ChangedRows(self._session, layout, changed, gaps)
                    self._search_changes(pattern, search, changes[channels])
                if not pattern.is_examined:
                    outcomes[pattern.id] = None
            except InputError as error:
                # One pattern must not stop the refresh. It keeps no occurrences, since they could not be kept right.
                outcomes[pattern.id] = str(error)
                self._found = defaultdict(dict, {key: own for key, own in self._found.items() if key[0] != pattern.id})
                self._spans.append({"pattern": pattern.id})
        if following and not index.is_young:
            self._session.fetch(query("search.patterns.keep_deviations"), f"{{{','.join(following)}}}")
        if outcomes:
            self._session.fetch(query("search.patterns.mark"), json_text(outcomes))
        if self._spans:
            self._store(index, to_announce)

    def _search_everything(self, pattern: _StoredPattern, search: Search) -> None:
        parts = search.filters.parts(search.searchable, len(pattern.query))
        self._note(pattern, search, *_matches(pattern, search, parts))
        self._spans.append({"pattern": pattern.id})

    def _search_changes(self, pattern: _StoredPattern, search: Search, changes: "_ChangedRows") -> None:
        layout, length = search.searchable.layout, len(pattern.query)
        positions, distances = _matches(pattern, search, changes.parts(search, length))
        touched = changes.ranges_with_occurrences.get(pattern.id, [])
        if not (len(positions) or touched):
            return
        numbers = np.union1d(touched, changes.ranges_holding(positions, length)).astype(np.int64)
        has_rows = changes.series_start[numbers] < changes.series_stop[numbers]
        is_whole = ~has_rows if layout.index.match == "windows" else np.ones(len(numbers), bool)
        self._spans += [_span(pattern, changes.ranges.keys[number]) for number in numbers[is_whole].tolist()]
        if layout.index.match != "windows":
            self._note(pattern, search, positions, distances)
            return
        low, high = changes.starts(length)
        changed = low[numbers[has_rows]], high[numbers[has_rows]]
        for (first, last), positions, distances in _search_around(pattern, search, changed):
            self._note(pattern, search, positions, distances)
            (series,), times = layout.series_at(np.array([first])), layout.times_at(np.array([first, last])).tolist()
            start, stop = layout.extent(series)
            # At the ends of a series, the span takes in the times of any rows that have been deleted.
            bounds = EARLIEST if first == start else times[0], LATEST if last == stop - 1 else times[1]
            self._spans.append(_span(pattern, layout.keys.texts[series], *bounds))

    def _note(self, pattern: _StoredPattern, search: Search, positions: Ints, distances: Floats) -> None:
        if not len(positions):
            return
        layout = search.searchable.layout
        _, starts, ends = locate(layout, positions, len(pattern.query))
        columns = layout.series_at(positions), starts, ends, distances
        for series, start, end, distance in zip(*(column.tolist() for column in columns), strict=True):
            self._found[pattern.id, layout.keys.texts[series]][start] = _TimedMatch(start, end, distance)

    def _store(self, index: IndexState, to_announce: Ranges | None) -> None:
        """Write the differences between the stored occurrences and those found."""
        number = float if index.source.time_type.is_fractional else int
        stored: dict[tuple[str, str], dict[Any, _TimedMatch]] = defaultdict(dict)
        for id_, pattern, series, start, end, distance in self._fetch("stored", self._spans):
            stored[pattern, series][number(start)] = _TimedMatch(number(start), number(end), distance, id_)
        withdrawn, moved, new = [], [], []
        for pattern, series in sorted(stored.keys() | self._found.keys()):
            for old, now in _paired(stored[pattern, series], self._found[pattern, series]):
                if old and not now:
                    withdrawn.append(old.id)
                elif now and not old:
                    new.append(now._asdict() | {"pattern": pattern, "series": series})
                elif old and now and old[:3] != now[:3]:
                    moved.append(now._replace(id=old.id)._asdict())
        if withdrawn:
            self._session.fetch(query("search.patterns.withdraw"), index.id, array_literal(np.array(withdrawn)))
        if moved:
            self._fetch("move", moved)
        if new:
            recorded = self._fetch("record", sorted(new, key=lambda occurrence: occurrence["end"]), index.id)
            if to_announce and (ids := _overlapping(recorded, to_announce)):
                self._session.fetch(query("search.patterns.notify"), index.id, array_literal(np.array(ids)))

    def _fetch(self, title: str, records: list[dict[str, Any]], *first_params: str) -> list[tuple[Any, ...]]:
        return self._session.fetch(query(f"search.patterns.{title}"), *first_params, json_text(records))


def _overlapping(occurrences: list[tuple[Any, ...]], ranges: Ranges) -> list[int]:
    """Return the ids of the occurrences, given as (id, series, start, end), that overlap a range of their series."""
    by_series = defaultdict(list)
    for key, start, stop in zip(ranges.keys, ranges.start.tolist(), ranges.stop.tolist(), strict=True):
        by_series[key].append((start, stop))
    return [
        id_
        for id_, series, first, last in occurrences
        if any(start <= last and first < stop for start, stop in by_series[series])
    ]


def _channels_of(pattern: _StoredPattern) -> frozenset[str]:
    return frozenset(pattern.options["channels"])


def _span(pattern: _StoredPattern, series: str, low: Any = EARLIEST, high: Any = LATEST) -> dict[str, Any]:
    return {"pattern": pattern.id, "series": series, "low": low, "high": high}


def _matches(pattern: _StoredPattern, search: Search, parts: list[engine.Part], **options: Any) -> tuple[Ints, Floats]:
    found = engine.search(parts, pattern.query, search.snapshot.spec, search.engine_options._replace(**options))
    return found.position, found.distance


class _ChangedRows:
    """The ranges that a refresh has changed, as positions in the new layout of one set of channels.

    Attributes:
        ranges: Those ranges, and one for each step that may have become a gap or ceased to be one.
        series_start, series_stop: The positions of each range's series.
        ranges_with_occurrences: For each pattern's id, the numbers of the ranges that its stored occurrences reach.
    """

    def __init__(self, session: Session, layout: Layout, changed: Ranges, gaps_before: dict[Any, float] | None) -> None:
        if gaps_before is not None:
            old_limits = np.array([gaps_before.get(key, np.inf) for key in layout.keys.values])
            limits, series = max_gaps(layout), layout.codes_of(changed)
            after = np.setxor1d(stretch_edges(layout, old_limits), stretch_edges(layout, limits))
            # Whether a long step is a gap depends on the steps beside it, and so on one more row at each end.
            beside = np.append(layout.locate(series, changed.start) - 1, layout.locate(series, changed.stop) + 1)
            long = np.union1d(long_steps(layout, old_limits), long_steps(layout, limits))[:-1]
            beside = np.intersect1d(beside, long)
            after = np.union1d(after, beside[beside > layout.extent(layout.series_at(beside))[0]])
            keys = [layout.keys.texts[series] for series in layout.series_at(after).tolist()]
            ticks = (layout.times_at(after) // 1).astype(np.int64)
            changed = Ranges(changed.keys + keys, np.append(changed.start, ticks), np.append(changed.stop, ticks + 1))
        self.ranges, series = changed, layout.codes_of(changed)
        self._is_windows = layout.index.match == "windows"
        self._low, self._high = layout.locate(series, changed.start), layout.locate(series, changed.stop)
        self.series_start, self.series_stop = layout.extent(series)
        self._parts: dict[tuple[int, str], list[engine.Part]] = {}
        # A whole series' occurrence depends on all its rows, even those outside the times that it had.
        whole = Ranges(changed.keys, np.full(len(series), EARLIEST), np.full(len(series), LATEST))
        self.ranges_with_occurrences: dict[str, list[int]] = defaultdict(list)
        params = (changed if self._is_windows else whole).params()
        for pattern, number in session.fetch(query("search.patterns.touched"), layout.index.id, *params):
            self.ranges_with_occurrences[pattern].append(number)

    def starts(self, length: int) -> Intervals:
        """For each range, the starts of the candidates that it may have changed. If its series has rows, it has one."""
        if not self._is_windows:
            return self.series_start, self.series_stop
        low = np.clip(self._low - length + 1, self.series_start, np.maximum(self.series_stop - 1, self.series_start))
        return low, np.minimum(np.maximum(self._high, low + 1), self.series_stop)

    def parts(self, search: Search, length: int) -> list[engine.Part]:
        """The changed candidates that pass a search's filters. Patterns of one length mostly share them."""
        key = length if self._is_windows else 0, repr(search.filters)
        if key not in self._parts:
            self._parts[key] = search.filters.parts(search.searchable, length, union(self.starts(length)))
        return self._parts[key]

    def ranges_holding(self, positions: Ints, length: int) -> Ints:
        """The numbers of the ranges that have one of these positions, or one that overlaps it, among their starts."""
        (low, high), ordered = self.starts(length), np.sort(positions)
        reach = length - 1 if self._is_windows else 0
        low, high = np.maximum(low - reach, self.series_start), np.minimum(high + reach, self.series_stop)
        return np.flatnonzero(ordered.searchsorted(low) < ordered.searchsorted(high))


def _search_around(
    pattern: _StoredPattern, search: Search, changed: Intervals
) -> Iterator[tuple[tuple[int, int], Ints, Floats]]:
    """Choose the occurrences around intervals of changed starts, none of which leaves its series.

    Yields:
        The first and last start of a neighbourhood, and the positions and distances of the occurrences in it.
    """
    layout, length = search.searchable.layout, len(pattern.query)
    spacing = engine.match_spacing(length, search.snapshot.spec, search.engine_options)
    (low, high), reach = changed, _FIRST_REACH * spacing
    while len(low):
        series_start, series_stop = layout.extent(layout.series_at(low))
        start, stop = np.maximum(low - reach, series_start), np.minimum(high + reach, series_stop)
        parts = search.filters.parts(search.searchable, length, union((start, stop)))
        positions, distances = _matches(pattern, search, parts, overlap=1.0)
        order = np.argsort(positions)
        positions, distances = positions[order], distances[order]
        unsettled = []
        for number in range(len(low)):
            own = slice(*positions.searchsorted([start[number], stop[number]]))
            # Beyond the ends of its series there is no match, so those are anchors too.
            first = start[number] - 2 * spacing * (start[number] == series_start[number])
            last = stop[number] + 2 * spacing * (stop[number] == series_stop[number])
            profile = np.full(last - first, np.inf)
            profile[positions[own] - first] = distances[own]
            anchors = first + _anchors(profile, spacing)
            # An anchor must have been one before the change too, so it may not overlap a changed window.
            before, after = anchors[anchors <= low[number] - spacing], anchors[anchors >= high[number] - 1 + spacing]
            if not (len(before) and len(after)):
                unsettled.append(number)
                continue
            chosen = before[-1] + _choose(profile[before[-1] - first : after[0] + 1 - first], spacing)
            bounds = max(before[-1], series_start[number]), min(after[0], series_stop[number] - 1)
            yield bounds, chosen, profile[chosen - first]
        low, high, reach = low[unsettled], high[unsettled], 4 * reach


def _anchors(profile: Floats, spacing: int) -> Ints:
    """Find the starts that are chosen for certain, or near which nothing matches, given the distance at each start.

    A window is chosen for certain if it is nearer than every window that it rules out. A tie goes to the earlier one.
    """
    if spacing == 1:
        return np.arange(len(profile))
    if len(profile) < 2 * spacing - 1:
        return np.empty(0, np.int64)
    least = sliding_window_view(profile, spacing - 1).min(axis=1)
    own, left, right = profile[spacing - 1 : 1 - spacing], least[:-spacing], least[spacing:]
    is_anchor: NDArray[np.bool_] = ((own < left) | (left == np.inf)) & (own <= right)
    return np.flatnonzero(is_anchor) + spacing - 1


def _choose(profile: Floats, spacing: int) -> Ints:
    """Choose matches best first, as a search does."""
    candidates, is_free, chosen = np.flatnonzero(profile < np.inf), np.ones(len(profile), bool), []
    for start in candidates[np.argsort(profile[candidates], kind="stable")].tolist():
        if is_free[start]:
            chosen.append(start)
            is_free[max(start - spacing + 1, 0) : start + spacing] = False
    return np.array(chosen, np.int64)


def _paired(
    stored: dict[Any, _TimedMatch], found: dict[Any, _TimedMatch]
) -> Iterator[tuple[_TimedMatch | None, _TimedMatch | None]]:
    """Pair each occurrence that was found with the stored one that has its start or, failing that, that it overlaps.

    As an event unfolds, each new row may give a window that fits it better. That is still the same occurrence.
    """
    for start in stored.keys() & found.keys():
        yield stored[start], found[start]
    unpaired = sorted(stored[start] for start in stored.keys() - found.keys())
    for start in sorted(found.keys() - stored.keys()):
        place = bisect_left(unpaired, start, key=lambda old: old.end)
        overlaps = place < len(unpaired) and unpaired[place].start <= found[start].end
        yield unpaired.pop(place) if overlaps else None, found[start]
    for old in unpaired:
        yield old, None
