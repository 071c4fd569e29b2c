"""The candidates of a search, as spans of rows in segments, which is how the engine takes them.

Most candidates lie inside one run and are searched where they are. Those that cross from one run into the next are
copied into small extra segments, so that appending a row never copies a long series of windows.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from tsindex.arrays import Ints
from tsindex.search import engine
from tsindex.search.intervals import Intervals, chunks, intersect
from tsindex.search.layout import Layout
from tsindex.search.segments import most_rows, prepare, spec_of

# Once every long series has had a row appended, the copies are as large as the index. Only this many of their segments
# stay in memory, and the others are made again for each search.
_MOST_KEPT_COPIES = 8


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


def _at_least(length: int, spans: Intervals) -> Intervals:
    start, stop = spans
    (fits,) = (stop - start >= length).nonzero()
    return start[fits], stop[fits]


class Candidates:
    """Spans of positions, in order. Each is one whole series or, given a `length`, holds windows of that many rows.

    Args:
        in_place: The spans that lie inside one run.
        crossing: The spans that must be copied.
        earlier: The same candidates in a layout that this one was made from. Its copies serve the unchanged series.
    """

    def __init__(
        self, layout: Layout, length: int | None, in_place: Intervals, crossing: Intervals, earlier: Self | None
    ) -> None:
        self._length = length
        self._copies: _Copies = _Copies.of(layout, crossing, earlier._copies if earlier else None)
        self._loaders = [*(segment.prepared for segment in layout.segments), *self._copies.loaders]
        self._segments = dict(enumerate(layout.segments))
        run = layout.run_at(in_place[0])
        uncopied = (*in_place, layout.runs.segment[run], layout.runs.row[run] + in_place[0] - layout.edges[run])
        copied = (*crossing, self._copies.loader + len(layout.segments), self._copies.row)
        fields = np.concatenate([uncopied, copied], axis=1)
        self._start, self._stop, self._loader, self._row = fields.take(np.argsort(fields[0], kind="stable"), axis=1)

    @classmethod
    def of_series(cls, layout: Layout, earlier: Self | None = None) -> Self:
        start, stop = layout.extent(layout.all_series)
        run = layout.run_at(start)
        intact = layout.runs.is_whole_piece[run] & (layout.runs.length[run] == stop - start)
        return cls(layout, None, (start[intact], stop[intact]), (start[~intact], stop[~intact]), earlier)

    @classmethod
    def of_windows(cls, layout: Layout, stretch_edges: Ints, length: int, earlier: Self | None = None) -> Self:
        runs = _at_least(length, layout.run_intervals)
        stretches = _at_least(length, (stretch_edges[:-1], stretch_edges[1:]))
        start, stop = _at_least(length, intersect(runs, stretches)[2:])
        # In a stretch, the windows that cross from run to run lie before, between and after the ones in place.
        low = np.sort(np.concatenate([stretches[0], stop - length + 1]), kind="stable")
        high = np.sort(np.concatenate([start + length - 1, stretches[1]]), kind="stable")
        return cls(layout, length, (start, stop), _at_least(length, (low, high)), earlier)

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
        groups = np.split(order, np.flatnonzero(np.diff(loader[order])) + 1) if len(order) else []
        row_stop = row + stop - start
        return [
            engine.Part(self._loaders[number], row[own], row_stop[own], start[own], self._segments.get(number))
            for own in groups
            for number in [loader[own[0]]]
        ]
