"""The candidates of a search, as spans of rows in segments, which is how the engine takes them.

Most candidates lie inside one run and are searched where they are. Those that cross from one run into the next are
copied into small extra segments, so that appending a row never copies a long series of windows.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from tsindex.arrays import Ints
from tsindex.jit import kernel
from tsindex.search import engine
from tsindex.search.engine import prepare
from tsindex.search.intervals import Intervals, chunks, intersect
from tsindex.search.layout import Layout
from tsindex.search.segments import most_rows, spec_of

# Once every long series has had a row appended, the copies are as large as the index. Only this many of their segments
# stay in memory, and the others are made again for each search.
_MOST_KEPT_COPIES = 8

_CROSSING = -1


class _Copies(NamedTuple):
    """The copied spans of a layout of this `depth`.

    Span i is of `series[i]`, and starts at `row[i]` in the segment that `loaders[loader[i]]` makes.
    """

    depth: int
    loaders: list[Callable[[], engine.PreparedSegment]]
    series: Ints
    loader: Ints
    row: Ints

    @classmethod
    def of(cls, layout: Layout, spans: Intervals, earlier: "_Copies | None") -> Self:
        start, stop = spans
        series = layout.series_at(start)
        loader, row = np.full((2, len(start)), -1)
        loaders = []
        if earlier:
            # An unchanged series has the same spans, in the same order, in both layouts.
            is_unchanged = layout.changed_at <= earlier.depth
            here, there = is_unchanged[series], is_unchanged[earlier.series]
            loaders, loader[here], row[here] = earlier.loaders.copy(), earlier.loader[there], earlier.row[there]
        new = np.flatnonzero(loader < 0)
        for count, chunk in enumerate(chunks(stop[new] - start[new], most_rows(layout.index))):
            own = new[chunk]
            offsets = np.append(0, np.cumsum(stop[own] - start[own]))
            loader[own], row[own] = len(loaders), offsets[:-1]
            copy = partial(_copy_spans, layout, start[own], stop[own], offsets)
            loaders.append(cache(copy) if count < _MOST_KEPT_COPIES else copy)
        return cls(layout.depth, loaders, series, loader, row)


def _copy_spans(layout: Layout, start: Ints, stop: Ints, offsets: Ints) -> engine.PreparedSegment:
    return prepare(layout.values_between(start, stop), offsets, spec_of(layout.index))


@kernel
def list_window_spans(run_edges: Ints, stretch_edges: Ints, length: int, spans: Ints) -> int:
    """Fill the rows of `spans` with the start, stop and run of each span of windows, and return their number."""
    count = run = 0
    for stretch in range(len(stretch_edges) - 1):
        # The windows from `first` on have yet to be listed. Those before the next run that holds one must be copied.
        first, end = stretch_edges[stretch], stretch_edges[stretch + 1]
        stop = first
        while stop < end:
            start, stop = stop, min(run_edges[run + 1], end)
            if stop - start >= length:
                if first < start:
                    spans[0, count], spans[1, count], spans[2, count] = first, start + length - 1, _CROSSING
                    count += 1
                spans[0, count], spans[1, count], spans[2, count] = start, stop, run
                count, first = count + 1, stop - length + 1
            run += stop == run_edges[run + 1]
        if end - first >= length:
            spans[0, count], spans[1, count], spans[2, count] = first, end, _CROSSING
            count += 1
    return count


class Candidates:
    """Spans of positions, in order. Each is one whole series or, given a `length`, holds windows of that many rows.

    Args:
        run: The run inside which each span lies, or `_CROSSING` if it must be copied.
        earlier: The same candidates in a layout that this one was made from. Its copies serve the unchanged series.
    """

    def __init__(self, layout: Layout, length: int | None, spans: Intervals, run: Ints, earlier: Self | None) -> None:
        self._length, (self._start, self._stop) = length, spans
        (copied,) = (run == _CROSSING).nonzero()
        crossing = self._start[copied], self._stop[copied]
        self._copies: _Copies = _Copies.of(layout, crossing, earlier._copies if earlier else None)
        self._loaders = [*(segment.prepared for segment in layout.segments), *self._copies.loaders]
        self._segments = dict(enumerate(layout.segments))
        self._loader, self._row = layout.runs.segment[run], layout.runs.row[run] + self._start - layout.edges[run]
        self._loader[copied], self._row[copied] = self._copies.loader + len(layout.segments), self._copies.row

    @classmethod
    def of_series(cls, layout: Layout, earlier: Self | None = None) -> Self:
        start, stop = layout.extent(layout.all_series)
        run = layout.run_at(start)
        intact = layout.runs.is_whole_piece[run] & (layout.runs.length[run] == stop - start)
        return cls(layout, None, (start, stop), np.where(intact, run, _CROSSING), earlier)

    @classmethod
    def of_windows(cls, layout: Layout, stretch_edges: Ints, length: int, earlier: Self | None = None) -> Self:
        # A span in place ends where a run or a stretch does, and each copied one holds the edge of a run.
        spans = np.empty((3, 2 * len(layout.edges) + len(stretch_edges)), np.int64)
        start, stop, run = spans[:, : list_window_spans(layout.edges, stretch_edges, length, spans)].copy()
        return cls(layout, length, (start, stop), run, earlier)

    def parts(self, rows: Intervals | None = None, starts: Intervals | None = None) -> list[engine.Part]:
        """The candidates that pass the filters, grouped by segment.

        Args:
            rows: Disjoint intervals of positions. A candidate must lie wholly inside one of them.
            starts: Disjoint intervals of positions, in order. A candidate must start inside one of them.
        """
        if rows is None and starts is None:
            return self._all_parts
        span, start, stop = np.arange(len(self._start)), self._start, self._stop
        if rows is not None:
            span, _, start, stop = intersect((start, stop), rows)
            fits = stop - start >= (self._length or self._stop[span] - self._start[span])
            span, start, stop = span[fits], start[fits], stop[fits]
        if starts is not None:
            after_first_row = (np.full(len(span), self._length) if self._length else stop - start) - 1
            _, which, start, stop = intersect(starts, (start, stop - after_first_row))
            span, stop = span[which], stop + after_first_row[which]
        return self._group_by_segment(span, start, stop)

    @cached_property
    def _all_parts(self) -> list[engine.Part]:
        return self._group_by_segment(np.arange(len(self._start)), self._start, self._stop)

    def _group_by_segment(self, span: Ints, start: Ints, stop: Ints) -> list[engine.Part]:
        loader, row = self._loader[span], self._row[span] + start - self._start[span]
        order = np.argsort(loader << 32 | row, kind="stable")
        row, row_stop, start = row[order], (row + stop - start)[order], start[order]
        edges = [0, *np.bincount(loader).cumsum().tolist()]
        return [
            engine.Part(self._loaders[number], row[own], row_stop[own], start[own], self._segments.get(number))
            for number, own in enumerate(map(slice, edges, edges[1:]))
            if own.start < own.stop
        ]
