"""Where each row of an index lives, once later segments have overridden earlier ones.

Think of all series end to end, in order of key and time. A row's place in that line is its *position*, and a *run*
is consecutive positions held by consecutive rows of one segment.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints, frozen
from tsindex.postgres.indexes import IndexState, Listed
from tsindex.postgres.source import Span
from tsindex.search.intervals import bisect, complement, copy_rows, distinct, intersect
from tsindex.search.segment import Segment, StoredSegment


class Keys:
    """Numbers the series in order of arrival, and ranks them in order of key. It never changes once made."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self._codes = dict(zip(values, range(len(values)), strict=True))
        self.rank = np.empty(len(values), np.int64)
        self.rank[sorted(range(len(values)), key=values.__getitem__)] = np.arange(len(values))

    def codes(self, values: Iterable[Any]) -> Ints:
        """An unknown key gets -1."""
        return np.fromiter(map(self._codes.get, values, repeat(-1)), np.int64)

    def including(self, values: list[Any]) -> tuple["Keys", Ints]:
        """These keys and the new ones among `values`, and the codes of `values`."""
        codes = self.codes(values)
        if (codes >= 0).all():
            return self, codes
        keys = Keys(list(dict.fromkeys(self.values + values)))
        return keys, keys.codes(values)


class Runs(NamedTuple):
    series: Ints
    segment: Ints
    row: Ints
    length: Ints
    first: NDArray[Any]
    last: NDArray[Any]
    jump: NDArray[Any]
    is_whole_piece: NDArray[np.bool_]

    def take(self, which: NDArray[Any]) -> "Runs":
        return Runs._make(field[which] for field in self)


class Layout:
    """`depth` counts the layouts that this one was made from. `revised` is the depth of each series' last change."""

    def __init__(
        self, index: IndexState, keys: Keys, segments: list[Segment], runs: Runs, depth: int, revised: Ints
    ) -> None:
        self.index, self.keys, self.segments, self.runs = index, keys, segments, runs
        self.depth, self.revised = depth, revised
        # Run i holds the positions from edges[i] up to edges[i + 1].
        self.edges = np.append(0, np.cumsum(runs.length))
        self.size = int(self.edges[-1])
        # The last slot, which code -1 reaches, is an empty series.
        counts = np.bincount(keys.rank[runs.series], minlength=len(keys.rank))
        self._run_stop = np.append(np.cumsum(counts)[keys.rank], 0)
        self._run_start = self._run_stop - np.append(counts[keys.rank], 0)

    @classmethod
    def empty(cls, index: IndexState) -> "Layout":
        ints, times = np.empty(0, np.int64), np.empty(0, index.source.time_type.dtype)
        return cls(index, Keys([]), [], Runs(ints, ints, ints, ints, times, times, times, np.empty(0, bool)), 0, ints)

    @classmethod
    def stored(cls, index: IndexState, listed: Iterable[Listed], known: dict[str, StoredSegment]) -> "Layout":
        """The layout of these segments. `known` keeps their outlines from being fetched twice."""
        layout = cls.empty(index)
        for _, generation in groupby(listed, lambda entry: entry.generation):
            ids = [entry.id for entry in generation]
            known.update({id_: StoredSegment(index, id_) for id_ in ids if id_ not in known})
            layout = layout.under([known[id_] for id_ in ids])
        return layout

    def under(self, layer: Sequence[Segment]) -> "Layout":
        """This layout, overridden by segments that do not overlap each other."""
        if not layer:
            return self
        outlines = [segment.outline for segment in layer]
        values = self.index.source.key_type.values([key for outline in outlines for key in outline.keys])
        start, stop, rows, first, last, jump = (np.concatenate([o[field] for o in outlines]) for field in range(1, 7))
        keys, series = self.keys.including(values)
        segment = np.repeat(np.arange(len(layer)), [len(outline.keys) for outline in outlines]) + len(self.segments)
        row = np.concatenate([np.cumsum(outline.rows) - outline.rows for outline in outlines])
        added = Runs(series, segment, row, rows, first, last, jump, np.ones(len(rows), bool)).take(rows > 0)
        kept = self.without(np.where(series < len(self.keys.values), series, -1), start, stop)
        runs = Runs._make(map(np.concatenate, zip(kept, added, strict=True)))
        order = np.lexsort((runs.first, keys.rank[runs.series]))
        return self._revising(series, keys, [*self.segments, *layer], runs.take(order))

    def cleared(self, spans: Iterable[Span]) -> "Layout":
        """This layout with no row of any series in these spans of ticks."""
        layout, series = self, np.arange(len(self.keys.values))
        for start, stop in spans:
            runs = layout.without(series, np.full(len(series), start), np.full(len(series), stop))
            layout = layout._revising(series, self.keys, self.segments, runs)
        return layout

    def _revising(self, series: Ints, keys: Keys, segments: list[Segment], runs: Runs) -> "Layout":
        revised = np.resize(self.revised, len(keys.values))
        revised[series] = self.depth + 1
        return Layout(self.index, keys, segments, runs, self.depth + 1, revised)

    def without(self, series: Ints, start: Ints, stop: Ints) -> Runs:
        """The runs that are left when these disjoint ranges of ticks are taken out."""
        low, high = self.locate(series, start), self.locate(series, stop)
        # A range with no rows still cuts a run that it lies inside, since late rows may go there.
        if (low == high).all() and (self.edges[self.run_at(low)] == low).all():
            return self.runs
        run, low, high = intersect(self.edges[:-1], self.edges[1:], *complement(low, high, self.size))
        runs = self.runs.take(run)
        cut = high - low < runs.length
        runs.first[cut], runs.last[cut] = self.times_at(low[cut]), self.times_at(high[cut] - 1)
        runs.is_whole_piece[cut] = False
        return runs._replace(row=runs.row + low - self.edges[run], length=high - low)

    def extent(self, series: Ints) -> tuple[Ints, Ints]:
        return self.edges[self._run_start[series]], self.edges[self._run_stop[series]]

    def locate(self, series: Ints, times: NDArray[Any]) -> Ints:
        """The position of each series' first row at or after its time, or of the series' end."""
        runs, stop = self.runs, self._run_stop[series]
        run = bisect(runs.last, self._run_start[series], stop, times)
        position = self.edges[run]
        inside = np.flatnonzero(run < stop)
        inside = inside[runs.first[run[inside]] < times[inside]]
        owners = runs.segment[run[inside]]
        for segment in distinct(owners):
            which = inside[owners == segment]
            row = runs.row[run[which]]
            found = bisect(self.segments[segment].times(), row, row + runs.length[run[which]], times[which])
            position[which] += found - row
        return position

    def run_at(self, positions: Ints) -> Ints:
        return self.edges.searchsorted(positions, "right") - 1

    def times_at(self, positions: Ints) -> NDArray[Any]:
        runs, run = self.runs, self.run_at(positions)
        offset = positions - self.edges[run]
        found: NDArray[Any] = runs.first[run] + offset * runs.jump[run]
        uneven = np.flatnonzero(~self._is_even[run])
        if len(uneven):
            owners, rows = runs.segment[run[uneven]], (runs.row[run] + offset)[uneven]
            for segment in distinct(owners):
                own = owners == segment
                found[uneven[own]] = self.segments[segment].times()[rows[own]]
        return found

    @cached_property
    def _is_even(self) -> NDArray[np.bool_]:
        """The runs whose times follow from the first, since no step is below the longest. Fractions would round."""
        runs = self.runs
        is_even: NDArray[np.bool_] = (runs.last - runs.first) // np.maximum(runs.length - 1, 1) == runs.jump
        return is_even & (not self.index.source.time_type.is_fractional)

    def values_between(self, start: Ints, stop: Ints) -> Floats:
        """The rows of each interval of positions in turn."""
        run, start, stop = intersect(self.edges[:-1], self.edges[1:], start, stop)
        owners, rows, lengths = self.runs.segment[run], self.runs.row[run] + start - self.edges[run], stop - start
        found, places = np.empty((lengths.sum(), self.index.source.channels)), np.cumsum(lengths) - lengths
        for segment in distinct(owners):
            own = owners == segment
            copy_rows(frozen(self.segments[segment].values()), rows[own], lengths[own], found, places[own])
        return found
