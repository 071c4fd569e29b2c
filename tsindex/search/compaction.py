"""Deciding which segments a refresh drops, and which ranges of the table it reads to replace them.

A segment is dropped for one of three reasons, and its ranges are then read again, so merging needs no code of its own:

- It holds a reading that has been deleted or overwritten, which must not stay readable. If it is large and only a few
  were overwritten, `blanking.py` erases those instead.
- Most of its rows have been overridden by later segments.
- It is small, and smaller ones outweigh it, as in a log-structured merge tree. A row is so rewritten log(n) times.

Retention deletes the oldest rows of every series, and would thus touch every segment at each refresh. So when the
oldest rows are erased, the rest of their segments are rewritten in *cohorts* by age, each four times as large as the
one before. Later deletions then meet only the smallest cohorts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.postgres.changes import ClaimedChanges
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, Span
from tsindex.search import blanking
from tsindex.search.blanking import Blanking
from tsindex.search.catalog import IndexState, SegmentEntry
from tsindex.search.layout import Layout
from tsindex.search.ranges import difference, intersection, union
from tsindex.search.segments import StoredSegment, most_rows

# A whole series this short is rewritten when it changes, which spares every search from joining its pieces.
_SHORT_SERIES = 2048
# Segments this light are merged at once, which costs less than searching them apart.
_TRIVIAL_WEIGHT = 256
# Searches copy the windows around each blanked place, so a segment is rewritten once it has had this much of that.
_MOST_BLANKED_SHARE, _MOST_BLANKINGS = 1 / 8, 100
_COHORT_GROWTH = 4
# The least that the first cohort holds: rows of each series that is losing its oldest, or rows of whole series.
_FIRST_COHORT_ROWS_EACH, _FIRST_COHORT_ROWS = 16, 1024


class StoredRows(NamedTuple):
    """The complete and the incomplete rows of some stored segments."""

    complete: Layout
    incomplete: Layout

    @classmethod
    def of(cls, index: IndexState, entries: list[SegmentEntry]) -> "StoredRows":
        return cls(Layout.stored(index, entries), Layout.stored(index, entries, incomplete=True))

    def are_in(self, ranges: Ranges) -> NDArray[np.bool_]:
        """Whether each range has any row."""
        return self.complete.count_rows(ranges) + self.incomplete.count_rows(ranges) > 0


class RangeGroup(NamedTuple):
    """Ranges whose rows share segments only with each other."""

    ranges: Ranges
    is_expiring: bool = False


class Compaction(NamedTuple):
    """What one refresh does.

    Attributes:
        changed: The disjoint ranges whose rows may have changed.
        dropped: The segments to delete.
        blanked: What to erase from the others.
        groups: The disjoint ranges to read from the table.
        kept: The rows of the other segments.
        kept_rows: How many complete rows of those lie outside the ranges.
        erases_most: Whether more than half of the rows were deleted or overwritten.
    """

    changed: Ranges
    dropped: list[SegmentEntry]
    blanked: list[Blanking]
    groups: list[RangeGroup]
    kept: StoredRows
    kept_rows: int
    erases_most: bool


def plan(index: IndexState, changes: ClaimedChanges, unseen: dict[Span, list[str]]) -> Compaction:
    """Plan a refresh.

    Args:
        unseen: The spans in which any series may have changed, each with the series that now have rows there.
    """
    stored = StoredRows.of(index, index.segments)
    layout, swept = stored.complete, []
    for (start, stop), present in unseen.items():
        keys = list({*present, *layout.keys.texts})
        swept.append(Ranges(keys, np.full(len(keys), start), np.full(len(keys), stop)))
    changed = union(changes.changed, *swept).widened(index.margin)
    erased = union(union(changes.erased, *swept).widened(index.margin))
    changed = _with_short_series_whole(layout, changed)
    deleted = union(changes.deleted, *swept).widened(index.margin)

    tainted, blanked = _choose_erasures(index, layout.without_ranges(changed), erased, deleted)
    stale = _with_short_series_whole(layout, union(changed, *(one.ranges for one in blanked))) if blanked else changed
    dropped = tainted + _worth_merging(index, layout.without_ranges(stale), tainted)
    blanked = [one for one in blanked if one.entry not in dropped]
    kept = StoredRows.of(index, [entry for entry in index.segments if entry not in dropped]) if dropped else stored
    # Once joined, rows that were appended one by one make one piece.
    ranges, _ = union(stale, *_ranges_of(index, dropped)).joined(kept.are_in)
    kept_rows = kept.complete.size - int(kept.complete.count_rows(ranges).sum())
    if not tainted:
        return Compaction(changed, dropped, blanked, [RangeGroup(ranges)], kept, kept_rows, erases_most=False)

    survivors = layout.without_ranges(erased)
    carried = difference(union(*_ranges_of(index, tainted)).joined(kept.are_in)[0], changed)
    groups = [RangeGroup(intersection(carried, cohort), is_expiring=True) for cohort in _cohorts(layout, survivors)]
    # The latest rows, once overwritten, are likely to be overwritten again, so they too are kept apart from the bulk.
    after = Ranges(changed.keys, changed.stop, np.full(len(changed.keys), LATEST))
    groups.append(RangeGroup(changed.take(np.flatnonzero(layout.count_rows(after) == 0))))
    groups.append(RangeGroup(difference(ranges, union(*(group.ranges for group in groups)))))
    return Compaction(changed, dropped, blanked, groups, kept, kept_rows, erases_most=2 * survivors.size < layout.size)


def _with_short_series_whole(layout: Layout, ranges: Ranges) -> Ranges:
    """The same ticks as disjoint ranges and, in an index of whole series, all of each short series among them."""
    if layout.index.match == "series":
        low, high = layout.extent(layout.codes_of(ranges))
        short = high - low <= _SHORT_SERIES
        ranges = Ranges(ranges.keys, np.where(short, EARLIEST, ranges.start), np.where(short, LATEST, ranges.stop))
    return union(ranges)


def _live_rows(layout: Layout) -> list[int]:
    """The number of rows that a layout uses of each of its segments."""
    counts: list[int] = np.bincount(layout.runs.segment, layout.runs.length, len(layout.segments)).astype(int).tolist()
    return counts


def _choose_erasures(
    index: IndexState, unchanged: Layout, erased: Ranges, deleted: Ranges
) -> tuple[list[SegmentEntry], list[Blanking]]:
    """Of the segments that hold an erased reading, choose those to drop, and plan to blank the others.

    A blanked segment keeps its keys and times, and clients keep their copies of it, so a deletion always drops it.
    """
    dropped, blanked = [], []
    for entry, live in zip(index.segments, _live_rows(unchanged), strict=True) if erased.keys else ():
        # Each segment is examined alone, because rows that a later segment has overridden can still be read.
        own = StoredRows.of(index, [entry])
        if not own.are_in(erased).any():
            continue
        if entry.coarse_bytes and len(entry.earlier_ids) < _MOST_BLANKINGS and not own.are_in(deleted).any():
            planned = blanking.plan(index, entry, *own, erased)
            if own.complete.size - live + planned.rows <= _MOST_BLANKED_SHARE * own.complete.size:
                blanked.append(planned)
                continue
        dropped.append(entry)
    return dropped, blanked


def _worth_merging(index: IndexState, unchanged: Layout, dropped: list[SegmentEntry]) -> list[SegmentEntry]:
    """Of the segments not yet `dropped`, choose the mostly overridden ones, and the small ones that others outweigh."""
    chosen, small = [], []
    for entry, segment, live in zip(index.segments, unchanged.segments, _live_rows(unchanged), strict=True):
        rows, weight = int(segment.outline.rows.sum()), live + entry.incomplete_rows + len(segment.outline.keys)
        if entry in dropped:
            continue
        # A segment with repeats is also read again after any change, to correct the count that `status` shows.
        if 2 * live < rows - entry.incomplete_rows or (entry.repeats and live < rows):
            chosen.append(entry)
        elif weight < most_rows(index) // 2 and not entry.is_expiring:
            small.append((weight, entry))
    small.sort()
    lighter, merged = 0, 0
    for place, (weight, _) in enumerate(small):
        if weight <= lighter + _TRIVIAL_WEIGHT:
            merged = place + 1
        lighter += weight
    return chosen + [entry for _, entry in small[:merged]]


def _cohorts(before: Layout, after: Layout) -> list[Ranges]:
    """Divide the rows that survive an erasure into cohorts by age, if it looks like retention, and else give none.

    A series that has lost its first rows is cut by the number of rows from its new start. If the index's oldest row is
    among those erased, the other series are expected to follow in order of their first times, and each goes whole.
    """
    series = before.all_series
    if not after.size:
        return []
    first_time = before.times_at(before.extent(series)[0])
    start, stop = after.extent(series)
    survives = start < stop
    has_lost_start = ~survives
    has_lost_start[survives] = after.times_at(start[survives]) > first_time[survives]
    by_age = np.argsort(first_time, kind="stable")
    trimmed = np.flatnonzero(has_lost_start & survives)
    whole = by_age[~has_lost_start[by_age]] if has_lost_start[by_age[0]] else by_age[:0]
    rows_before_whole = np.cumsum(stop[whole] - start[whole]) - (stop[whole] - start[whole])

    # The first cohort is about as large as this erasure, so that the next one may take it all and rewrite nothing.
    erased_rows = before.size - after.size
    rows_each = max(_FIRST_COHORT_ROWS_EACH, erased_rows // max(len(trimmed), 1))
    rows_of_whole = max(_FIRST_COHORT_ROWS, erased_rows)
    cohorts, low = [], np.full(len(trimmed), EARLIEST)
    while len(trimmed) or len(whole):
        high, continues = np.full(len(trimmed), LATEST), start[trimmed] + rows_each < stop[trimmed]
        high[continues] = after.times_at(start[trimmed][continues] + rows_each) // 1
        count = int(np.searchsorted(rows_before_whole, rows_of_whole))
        keys = [before.keys.texts[code] for code in series[np.append(trimmed, whole[:count])].tolist()]
        cohorts.append(Ranges(keys, np.append(low, np.full(count, EARLIEST)), np.append(high, np.full(count, LATEST))))
        trimmed, low = trimmed[continues], high[continues]
        whole, rows_before_whole = whole[count:], rows_before_whole[count:]
        rows_each, rows_of_whole = rows_each * _COHORT_GROWTH, rows_of_whole * _COHORT_GROWTH
    return cohorts


def _ranges_of(index: IndexState, entries: list[SegmentEntry]) -> list[Ranges]:
    return [StoredSegment(index, entry.id).outline.ranges for entry in entries]
