"""The spans of rows that the planner searches.

Most candidates lie inside one run and are searched where they are. Those that cross from one run into the next are
copied into small extra segments, so that appending a row never copies a long series of windows.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from tsindex.arrays import Ints
from tsindex.search import engine
from tsindex.search.intervals import chunks, distinct, intersect, spread
from tsindex.search.layout import Layout
from tsindex.search.segment import most_rows, prepared, spec_of

Allowed = tuple[Ints, Ints]

# Once every long series has had a row appended, the copies are as large as the index. Others are made when needed.
_MOST_KEPT = 8


def stretch_edges(layout: Layout, max_gap: float) -> Ints:
    """The positions that a window cannot reach back across: the start of a series, or the row after a gap."""
    runs, edges = layout.runs, layout.edges
    breaks = (runs.series[1:] != runs.series[:-1]) | (runs.first[1:] - runs.last[:-1] > max_gap)
    found = [edges[:1], edges[1:-1][breaks], edges[1:][-1:]]
    gapped = np.flatnonzero(runs.jump > max_gap)
    for segment in distinct(runs.segment[gapped]):
        run = gapped[runs.segment[gapped] == segment]
        after_gap = np.flatnonzero(np.diff(layout.segments[segment].times()) > max_gap) + 1
        low = np.searchsorted(after_gap, runs.row[run], "right")
        high = np.searchsorted(after_gap, runs.row[run] + runs.length[run])
        found.append(after_gap[spread(low, high)] + np.repeat(edges[run] - runs.row[run], high - low))
    return np.sort(np.concatenate(found))


class _Copies(NamedTuple):
    """Span i, which is of `series[i]`, starts at `row[i]` in the segment that `loads[load[i]]` makes."""

    depth: int
    loads: list[Callable[[], engine.Segment]]
    series: Ints
    load: Ints
    row: Ints

    @classmethod
    def of(cls, layout: Layout, start: Ints, stop: Ints, beneath: "_Copies | None") -> Self:
        series = layout.runs.series[layout.run_at(start)]
        load, row = np.full((2, len(start)), -1)
        loads = []
        if beneath:
            # An unchanged series has the same spans, in the same order, in both layouts.
            unchanged = layout.revised <= beneath.depth
            here, there = unchanged[series], unchanged[beneath.series]
            loads, load[here], row[here] = beneath.loads.copy(), beneath.load[there], beneath.row[there]
        new = np.flatnonzero(load < 0)
        for count, chunk in enumerate(chunks(stop[new] - start[new], most_rows(layout.index))):
            own = new[chunk]
            offsets = np.append(0, np.cumsum(stop[own] - start[own]))
            load[own], row[own] = len(loads), offsets[:-1]
            make = partial(_copied, layout, start[own], stop[own], offsets)
            loads.append(cache(make) if count < _MOST_KEPT else make)
        return cls(layout.depth, loads, series, load, row)


class Candidates:
    """Spans in order of position. Each is one whole series or, given `length`, holds windows of that many rows.

    `beneath` are the same candidates in a layout that this one was made from. Its copies serve the unchanged series.
    """

    def __init__(
        self,
        layout: Layout,
        length: int | None,
        in_place: tuple[Ints, Ints, Ints],
        copied: Allowed,
        beneath: Self | None,
    ) -> None:
        self._length = length
        self._last_filter: tuple[bytes, list[engine.Part]] | None = None
        self._copies: _Copies = _Copies.of(layout, *copied, beneath._copies if beneath else None)
        self._loads = [*(segment.arrays for segment in layout.segments), *self._copies.loads]
        run, start, stop = in_place
        spans = (start, stop, layout.runs.segment[run], layout.runs.row[run] + start - layout.edges[run])
        fields = np.concatenate([spans, (*copied, self._copies.load + len(layout.segments), self._copies.row)], axis=1)
        self._start, self._stop, self._segment, self._row = fields.take(np.argsort(fields[0], kind="stable"), axis=1)

    @classmethod
    def of_series(cls, layout: Layout, beneath: Self | None = None) -> Self:
        start, stop = layout.extent(np.argsort(layout.keys.rank))
        start, stop = start[start < stop], stop[start < stop]
        run = layout.run_at(start)
        intact = layout.runs.is_whole_piece[run] & (layout.runs.length[run] == stop - start)
        return cls(layout, None, (run[intact], start[intact], stop[intact]), (start[~intact], stop[~intact]), beneath)

    @classmethod
    def of_windows(cls, layout: Layout, stretches: Ints, length: int, beneath: Self | None = None) -> Self:
        run, start, stop = intersect(layout.edges[:-1], layout.edges[1:], stretches[:-1], stretches[1:])
        fits = stop - start >= length
        joints = layout.edges[1:-1]
        stretch = np.searchsorted(stretches, joints, "right") - 1
        # The windows that cross a joint start from `low` up to `high`.
        low = np.maximum(joints - length + 1, stretches[stretch])
        high = np.minimum(joints, stretches[stretch + 1] - length + 1)
        low, high = low[low < high], high[low < high]
        overlaps = np.flatnonzero(low[1:] <= high[:-1])
        low, high = np.delete(low, overlaps + 1), np.delete(high, overlaps)
        return cls(layout, length, (run[fits], start[fits], stop[fits]), (low, high + length - 1), beneath)

    def parts(self, allowed: Allowed | None) -> list[engine.Part]:
        """The candidates that lie wholly inside one of the `allowed` intervals of positions."""
        if allowed is None:
            return self._all
        # One filter often serves many queries in a row.
        last, content = self._last_filter, allowed[0].tobytes() + allowed[1].tobytes()
        if last is None or last[0] != content:
            span, start, stop = intersect(self._start, self._stop, *allowed)
            fits = stop - start >= (self._length or self._stop[span] - self._start[span])
            last = self._last_filter = content, self._by_segment(span[fits], start[fits], stop[fits])
        return last[1]

    @cached_property
    def _all(self) -> list[engine.Part]:
        return self._by_segment(np.arange(len(self._start)), self._start, self._stop)

    def _by_segment(self, span: Ints, start: Ints, stop: Ints) -> list[engine.Part]:
        segment, row = self._segment[span], self._row[span] + start - self._start[span]
        order = np.argsort(segment << 32 | row)
        groups = np.split(order, np.flatnonzero(np.diff(segment[order])) + 1) if len(order) else []
        return [
            engine.Part(self._loads[segment[own[0]]], row[own], row[own] + stop[own] - start[own], start[own])
            for own in groups
        ]


def _copied(layout: Layout, start: Ints, stop: Ints, offsets: Ints) -> engine.Segment:
    return prepared(layout.values_between(start, stop), offsets, spec_of(layout.index))
