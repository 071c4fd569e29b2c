"""What a refresh rewrites besides the changed stretches.

Merging segments is dropping them and reading their ranges from the table again, so it shares the one way of building.
"""

import numpy as np

from tsindex.arrays import Ints
from tsindex.postgres.indexes import IndexState, Listed
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, Span
from tsindex.search.intervals import union
from tsindex.search.layout import Layout
from tsindex.search.segment import StoredSegment, most_rows

# A whole series this short is rewritten when it changes, which spares every search from joining its parts.
_SHORT_SERIES = 2048
# Segments this light are merged at once; it costs less than searching them apart.
_TRIVIAL_WEIGHT = 256


def plan(index: IndexState, changed: Ranges, unseen: dict[Span, list[str]]) -> tuple[list[Listed], Ranges, Layout]:
    """The segments to drop, the ranges to read, and the layout of the segments that stay.

    `unseen` has the spans in which any series may have changed, each with the series that now have rows there.
    """
    known: dict[str, StoredSegment] = {}
    layout = Layout.stored(index, index.segments, known)
    for span, present in unseen.items():
        keys = list({*present, *(key for segment in known.values() for key in segment.outline.keys)})
        changed = _joined([changed, Ranges(keys, np.full(len(keys), span[0]), np.full(len(keys), span[1]))])
    changed = changed._replace(start=changed.start - index.margin, stop=changed.stop + index.margin)
    if index.match == "series":
        low, high = layout.extent(_codes(layout, changed))
        short = high - low <= _SHORT_SERIES
        changed = Ranges(changed.keys, np.where(short, EARLIEST, changed.start), np.where(short, LATEST, changed.stop))
    changed = _joined([changed])
    left = layout.without(_codes(layout, changed), changed.start, changed.stop)
    live = np.bincount(left.segment, left.length, len(index.segments)).astype(np.int64)
    dropped = _worth_rewriting(index, [known[entry.id] for entry in index.segments], live)
    if dropped:
        layout = Layout.stored(index, [entry for entry in index.segments if entry not in dropped], known)
    ranges = _joined([changed, *(known[entry.id].outline.ranges for entry in dropped)])
    return dropped, _joined([ranges, _empty_gaps(layout, ranges)]), layout


def overridden(layout: Layout, ranges: Ranges) -> Ints:
    """How many rows each range has in `layout`."""
    series = _codes(layout, ranges)
    return layout.locate(series, ranges.stop) - layout.locate(series, ranges.start)


def _codes(layout: Layout, ranges: Ranges) -> Ints:
    return layout.keys.codes(layout.index.source.key_type.values(ranges.keys))


def _worth_rewriting(index: IndexState, segments: list[StoredSegment], live: Ints) -> list[Listed]:
    """Segments that are mostly dead, and small ones that newer ones outweigh: a row is rewritten log(n) times."""
    dropped = []
    small: list[tuple[Listed, int]] = []
    for entry, segment, alive in zip(index.segments, segments, live.tolist(), strict=True):
        rows = int(segment.outline.rows.sum())
        # Its count of repeats, which status shows, may have been put right.
        if 2 * alive < rows or (entry.repeats and alive < rows):
            dropped.append(entry)
        elif (weight := alive + len(segment.outline.keys)) < most_rows(index) // 2:
            small.insert(0, (entry, weight))
    newer, merged = 0, 0
    for place, (_, weight) in enumerate(small):
        if weight <= newer + _TRIVIAL_WEIGHT:
            merged = place + 1
        newer += weight
    return dropped + [entry for entry, _ in small[:merged]]


def _joined(parts: list[Ranges]) -> Ranges:
    codes: dict[str, int] = {}
    series = np.array([codes.setdefault(key, len(codes)) for part in parts for key in part.keys], np.int64)
    series, start, stop = union(series, *(np.concatenate([part[field] for part in parts]) for field in (1, 2)))
    keys = list(codes)
    return Ranges([keys[code] for code in series.tolist()], start, stop)


def _empty_gaps(layout: Layout, ranges: Ranges) -> Ranges:
    """The gaps between a series' ranges that hold no stored row. Closing them makes appended rows one piece."""
    before = np.flatnonzero([key == following for key, following in zip(ranges.keys, ranges.keys[1:], strict=False)])
    gaps = Ranges(ranges.take(before).keys, ranges.stop[before], ranges.start[before + 1])
    return gaps.take(np.flatnonzero(overridden(layout, gaps) == 0))
