"""Where each row of an index lives, once later segments have overridden earlier ones.

Think of all series end to end, in order of key and time. A row's place in that line is its *position*, and a *run*
is consecutive positions held by consecutive rows of one segment. A series is known here by its *code*, a small number.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints, frozen
from tsindex.postgres.columns import KeyType
from tsindex.postgres.source import Ranges, Readings, Span
from tsindex.search.catalog import IndexState, SegmentEntry
from tsindex.search.intervals import Intervals, bisect, complement, copy_rows, distinct, intersect
from tsindex.search.segments import MemorySegment, Segment, StoredSegment, fetch_rows


class Keys:
    """The keys of the series. Their codes are in order of arrival, and `rank` gives each code's place in key order.

    Args:
        texts: Keys as the database writes them. Any that are repeated keep their first code.
    """

    def __init__(self, key_type: KeyType, texts: list[str]) -> None:
        self._key_type, parsed = key_type, key_type.values(texts)
        by_value = dict(zip(parsed, texts, strict=True))
        self.values, self.texts = list(by_value), list(by_value.values())
        self._codes = dict(zip(self.values, range(len(by_value)), strict=True))
        self._codes_by_text = dict(zip(self.texts, range(len(by_value)), strict=True))
        self.rank = np.empty(len(by_value), np.int64)
        self.rank[sorted(range(len(by_value)), key=self.values.__getitem__)] = np.arange(len(by_value))

    def codes(self, values: Iterable[Any]) -> Ints:
        """The code of each key, or -1 for an unknown one."""
        return np.fromiter(map(self._codes.get, values, repeat(-1)), np.int64)

    def codes_of_texts(self, texts: list[str]) -> Ints:
        """The same for keys as the database writes them, which are parsed only if one has not been met before."""
        try:
            return np.fromiter(map(self._codes_by_text.__getitem__, texts), np.int64, len(texts))
        except KeyError:
            return self.codes(self._key_type.values(texts))

    def including(self, texts: list[str]) -> tuple["Keys", Ints]:
        """These keys with the new ones among `texts` added, and the codes of `texts`."""
        codes = self.codes_of_texts(texts)
        if (codes >= 0).all():
            return self, codes
        keys = Keys(self._key_type, self.texts + texts)
        return keys, keys.codes_of_texts(texts)


class Runs(NamedTuple):
    """The runs of a layout in order of position, with one element of each field for each run.

    Attributes:
        series: The code of its series.
        segment: The index of its segment in `Layout.segments`.
        row: Its first row in that segment.
        first, last: The times of its first and last rows.
        longest_step: No two of its rows that follow each other are further apart in time than this.
        is_whole_piece: Whether it is all of a piece of its segment.
    """

    series: Ints
    segment: Ints
    row: Ints
    length: Ints
    first: NDArray[Any]
    last: NDArray[Any]
    longest_step: NDArray[Any]
    is_whole_piece: NDArray[np.bool_]

    def take(self, which: NDArray[Any]) -> "Runs":
        places = which.nonzero()[0] if which.dtype == bool else which
        return Runs._make([field.take(places) for field in self])

    def in_order(self, rank: Ints) -> "Runs":
        """Sort by the rank of the series and then by time. Appended rows need only the first, which is quick."""
        runs = self.take(rank[self.series].argsort(kind="stable"))
        if ((runs.first[1:] < runs.first[:-1]) & (runs.series[1:] == runs.series[:-1])).any():
            return runs.take(np.lexsort((runs.first, rank[runs.series])))
        return runs


class Layout:
    """The rows of an index, as runs in segments. It never changes; its methods give new layouts.

    Attributes:
        edges: Run i holds the positions from `edges[i]` up to `edges[i + 1]`.
        size: The number of rows.
        depth: The number of steps by which this layout was made from an empty one.
        changed_at: For each series, the depth of its last change. What was worked out for a series in an earlier
            layout still holds if this is not above that layout's depth.
    """

    def __init__(
        self, index: IndexState, keys: Keys, segments: list[Segment], runs: Runs, depth: int, changed_at: Ints
    ) -> None:
        self.index, self.keys, self.segments, self.runs = index, keys, segments, runs
        self.depth, self.changed_at = depth, changed_at
        self.edges = np.append(0, np.cumsum(runs.length))
        self.size = int(self.edges[-1])
        # The runs of each series. The last slot, which the code -1 reaches, is an empty series.
        counts = np.bincount(keys.rank[runs.series], minlength=len(keys.rank))
        self._run_stop = np.append(np.cumsum(counts)[keys.rank], 0)
        self._run_start = self._run_stop - np.append(counts[keys.rank], 0)

    @classmethod
    def empty(cls, index: IndexState) -> "Layout":
        ints, times = np.empty(0, np.int64), np.empty(0, index.source.time_type.dtype)
        runs = Runs(ints, ints, ints, ints, times, times, times, np.empty(0, bool))
        return cls(index, Keys(index.source.key_type, []), [], runs, 0, ints)

    @classmethod
    def stored(cls, index: IndexState, entries: Sequence[SegmentEntry], *, incomplete: bool = False) -> "Layout":
        """The layout of the complete rows, or else of the incomplete rows, of stored segments."""
        layout = cls.empty(index)
        if incomplete and not any(entry.incomplete_rows for entry in entries):
            return layout
        for _, generation in groupby(entries, lambda entry: entry.generation):
            layer = [StoredSegment(index, entry.id, has_incomplete=entry.incomplete_rows > 0) for entry in generation]
            layout = layout.overridden_by([segment.incomplete for segment in layer] if incomplete else layer)
        return layout

    def overridden_by(self, layer: Sequence[Segment]) -> "Layout":
        """Replace what this layout has in the ranges of some segments, which do not overlap, with their rows."""
        if not layer:
            return self
        outlines = [segment.outline for segment in layer]
        start, stop, rows, *times = (np.concatenate([outline[field] for outline in outlines]) for field in range(1, 7))
        keys, series = self.keys.including(list(chain.from_iterable(outline.keys for outline in outlines)))
        segment = np.repeat(np.arange(len(layer)), [len(outline.keys) for outline in outlines]) + len(self.segments)
        row = np.concatenate([np.cumsum(outline.rows) - outline.rows for outline in outlines])
        added = Runs._make((series, segment, row, rows, *times, np.ones(len(rows), bool))).take(rows > 0)
        kept = self._runs_outside(np.where(series < len(self.keys.values), series, -1), start, stop)
        runs = Runs._make(map(np.concatenate, zip(kept, added, strict=True)))
        return self._changed(series, keys, [*self.segments, *layer], runs.in_order(keys.rank))

    def without_spans(self, spans: Iterable[Span]) -> "Layout":
        """Take out the rows of every series in these spans of ticks."""
        layout, series = self, np.arange(len(self.keys.values))
        for start, stop in spans:
            runs = layout._runs_outside(series, np.full(len(series), start), np.full(len(series), stop))
            layout = layout._changed(series, self.keys, self.segments, runs)
        return layout

    def without_ranges(self, ranges: Ranges) -> "Layout":
        """Take out the rows in these disjoint ranges."""
        series = self.codes_of(ranges)
        runs = self._runs_outside(series, ranges.start, ranges.stop)
        return self._changed(series[series >= 0], self.keys, self.segments, runs)

    def with_rows_of(self, other: "Layout", channels: Sequence[int]) -> "Layout":
        """Add those rows of another layout that have a value for each of `channels`. No time may be in both."""
        everything = np.array([0]), np.array([other.size])
        values = other.values_between(*everything)
        positions = np.flatnonzero(~np.isnan(values[:, channels]).any(axis=1))
        if not len(positions):
            return self
        their_series, times = other.series_at(positions), other.times_at(positions)
        # Rows that fall between the same two rows of this layout make one piece, whose range hides nothing here.
        places = self.locate(self.keys.codes(other.keys.values)[their_series], times)
        offsets = np.flatnonzero(np.r_[True, (np.diff(their_series) != 0) | (np.diff(places) != 0), True])
        texts, first = other.keys.texts, times[offsets[:-1]]
        ranges = Ranges([texts[code] for code in their_series[offsets[:-1]].tolist()], first, first)
        return self.overridden_by([MemorySegment(self.index, Readings(ranges, offsets, times, values[positions]))])

    def _changed(self, series: Ints, keys: Keys, segments: list[Segment], runs: Runs) -> "Layout":
        changed_at = np.resize(self.changed_at, len(keys.values))
        changed_at[series] = self.depth + 1
        return Layout(self.index, keys, segments, runs, self.depth + 1, changed_at)

    def _runs_outside(self, series: Ints, start: Ints, stop: Ints) -> Runs:
        """The runs that are left when these disjoint ranges of ticks are taken out."""
        if not self.size or (self.runs.last[self._run_stop[series] - 1] < start).all():
            return self.runs
        low, high = self.locate(series, start), self.locate(series, stop)
        # A range with no rows still cuts a run that it lies inside, since late rows may go there.
        if (low == high).all() and (self.edges[self.run_at(low)] == low).all():
            return self.runs
        run, _, low, high = intersect(self.run_intervals, complement((low, high), self.size))
        runs = self.runs.take(run)
        cut = high - low < runs.length
        runs.first[cut], runs.last[cut] = self.times_at(low[cut]), self.times_at(high[cut] - 1)
        runs.is_whole_piece[cut] = False
        return runs._replace(row=runs.row + low - self.edges[run], length=high - low)

    @property
    def run_intervals(self) -> Intervals:
        """The positions of each run."""
        return self.edges[:-1], self.edges[1:]

    @cached_property
    def all_series(self) -> Ints:
        """The codes of the series that have rows, in order of key."""
        series = self.runs.series
        return np.concatenate([series[:1], series[1:][series[1:] != series[:-1]]])

    def codes_of(self, ranges: Ranges) -> Ints:
        return self.keys.codes_of_texts(ranges.keys)

    def count_rows(self, ranges: Ranges) -> Ints:
        """The number of rows in each range."""
        if not self.size:
            return np.zeros(len(ranges.keys), np.int64)
        series = self.codes_of(ranges)
        return self.locate(series, ranges.stop) - self.locate(series, ranges.start)

    def runs_of(self, series: Ints) -> Intervals:
        """The runs of each series."""
        return self._run_start[series], self._run_stop[series]

    def extent(self, series: Ints) -> Intervals:
        """The positions of each series."""
        return self.edges[self._run_start[series]], self.edges[self._run_stop[series]]

    def locate(self, series: Ints, times: NDArray[Any]) -> Ints:
        """The position of each series' first row at or after its time, or of the series' end."""
        runs, stop = self.runs, self._run_stop[series]
        run = bisect(runs.last, self._run_start[series], stop, times)
        position = self.edges[run]
        inside = np.flatnonzero(run < stop)
        inside = inside[runs.first[run[inside]] < times[inside]]
        is_even = self._is_evenly_spaced[run[inside]]
        even, inside = inside[is_even], inside[~is_even]
        position[even] -= ((runs.first[run[even]] - times[even]) // runs.longest_step[run[even]]).astype(np.int64)
        segments = runs.segment[run[inside]]
        for segment in distinct(segments):
            which = inside[segments == segment]
            row = runs.row[run[which]]
            found = bisect(self.segments[segment].times(), row, row + runs.length[run[which]], times[which])
            position[which] += found - row
        return position

    def run_at(self, positions: Ints) -> Ints:
        return self.edges.searchsorted(positions, "right") - 1

    def series_at(self, positions: Ints) -> Ints:
        return self.runs.series[self.run_at(positions)]

    def keys_at(self, positions: Ints) -> list[Any]:
        return [self.keys.values[code] for code in self.series_at(positions).tolist()]

    def whole_series_at(self, positions: Ints) -> tuple[Ints, NDArray[Any], NDArray[Any]]:
        """The code, first time and last time of the series that start at these positions."""
        runs, run = self.runs, self.run_at(positions)
        series = runs.series[run]
        return series, runs.first[run], runs.last[self._run_stop[series] - 1]

    def windows_at(self, positions: Ints, length: int | Ints) -> tuple[Ints, NDArray[Any], NDArray[Any]]:
        """The same for windows of `length` rows."""
        both, count = np.concatenate([positions, positions + (length - 1)]), len(positions)
        run = self.run_at(both)
        times = self._times_in(run, both)
        return self.runs.series[run[:count]], times[:count], times[count:]

    def times_at(self, positions: Ints) -> NDArray[Any]:
        return self._times_in(self.run_at(positions), positions)

    def _times_in(self, run: Ints, positions: Ints) -> NDArray[Any]:
        runs = self.runs
        offset = positions - self.edges[run]
        times: NDArray[Any] = runs.first[run] + offset * runs.longest_step[run]
        (uneven,) = (~self._is_evenly_spaced[run]).nonzero()
        if len(uneven):
            segments, rows = runs.segment[run[uneven]], (runs.row[run] + offset)[uneven]
            for segment in distinct(segments):
                own = segments == segment
                times[uneven[own]] = self.segments[segment].times()[rows[own]]
        return times

    @cached_property
    def _is_evenly_spaced(self) -> NDArray[np.bool_]:
        """The runs whose times follow from the first one, so that none need be fetched. Fractions would round."""
        runs = self.runs
        is_even: NDArray[np.bool_] = (runs.last - runs.first) // np.maximum(runs.length - 1, 1) == runs.longest_step
        return is_even & (not self.index.source.time_type.is_fractional)

    def times_of(self, series: Ints) -> Iterable[NDArray[Any]]:
        """All the times of each of these series, which have rows, in turn."""
        segment, row, stop = self.runs.segment, self.runs.row, self.runs.row + self.runs.length
        for first, last in zip(self._run_start[series].tolist(), self._run_stop[series].tolist(), strict=True):
            yield np.concatenate(
                [self.segments[segment[run]].times()[row[run] : stop[run]] for run in range(first, last)]
            )

    def values_between(self, start: Ints, stop: Ints) -> Floats:
        """The rows of each interval of positions in turn, as [row, channel]."""
        run, _, start, stop = intersect(self.run_intervals, (start, stop))
        segments, rows, lengths = self.runs.segment[run], self.runs.row[run] + start - self.edges[run], stop - start
        values, places = np.empty((lengths.sum(), self.index.source.channels)), np.cumsum(lengths) - lengths
        pieces = np.bincount(segments)
        is_remote = np.zeros(len(pieces), bool)
        for segment in pieces.nonzero()[0].tolist():
            held = self.segments[segment].values_at_hand(pieces[segment])
            if held is None:
                is_remote[segment] = True
            else:
                copy_rows(frozen(held), segment, segments, rows, lengths, values, places)
        if is_remote.any():
            own = is_remote[segments]
            fetched = fetch_rows(self.segments, segments[own], rows[own], (rows + lengths)[own])
            values[np.repeat(own, lengths)] = fetched
        return values
