"""Erasing a few overwritten readings from a large segment, without writing the rest of it again.

Their bytes are set to zero, and so are the frames of the PAA and the codes of the coarse tier that were made from
them. Those also stood for some neighbouring rows, so the same refresh reads all of these rows again, into a generation
that overrides them. No search then looks at a blanked byte.

The segment takes a new id, so that a search which still needs its old contents cannot fetch the new ones by mistake.
What a client has cached under an earlier id stays good, since it differs only in rows that have been overridden.
"""

from typing import NamedTuple

import numpy as np

from tsindex.arrays import Ints
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Ranges, array_literal
from tsindex.search.catalog import IndexState, SegmentEntry
from tsindex.search.engine import coarse
from tsindex.search.engine.layout import FRAME
from tsindex.search.intervals import Intervals, intersect, spread, union
from tsindex.search.layout import Layout
from tsindex.search.segments import PAGE_BYTES


class Blanking(NamedTuple):
    """What to erase from one segment.

    Attributes:
        byte_ranges: The bytes to set to zero, by the name of their column.
        ranges: The ranges that must be overridden, beside those that were overwritten.
        rows: The number of the segment's rows in those.
    """

    entry: SegmentEntry
    byte_ranges: dict[str, Intervals]
    ranges: Ranges
    rows: int


def plan(index: IndexState, entry: SegmentEntry, complete: Layout, incomplete: Layout, erased: Ranges) -> Blanking:
    """Find what a segment holds of the `erased` ranges. The layouts are those of that segment alone."""
    row_bytes, offsets = 8 * index.source.channels, complete.segments[0].outline.offsets
    start, stop = _rows_in(complete, erased)
    piece = np.searchsorted(offsets, start, "right") - 1
    base, lengths = offsets[piece], np.diff(offsets)
    if index.match == "series":
        # A whole series is normalised as one, so each of its readings bears on all that is made from it.
        low, high = np.zeros_like(piece), lengths[piece]
    else:
        low, high = (start - base) // FRAME * FRAME, np.minimum(-((base - stop) // FRAME) * FRAME, lengths[piece])
    frames = np.append(0, np.cumsum(lengths // FRAME))[piece] + np.array([low, high]) // FRAME
    # The coarse tier scales 64 rows together, so a reading bears on the codes of them all.
    size = coarse.SCALED_ROWS
    coded = union(((base + low) // size * size, -(-(base + high) // size) * size))
    in_rows = {"readings": (start, stop), "incomplete_readings": _rows_in(incomplete, erased)}
    in_rows |= dict.fromkeys(["paa", "paa_lower", "paa_upper"] if index.match == "series" else ["paa"], tuple(frames))
    byte_ranges = {name: (first * row_bytes, last * row_bytes) for name, (first, last) in in_rows.items()}
    byte_ranges["coarse"] = coarse.bytes_of_rows(*coded, complete.size, index.source.channels)
    return Blanking(entry, byte_ranges, *_ranges_at(complete, *coded))


def _rows_in(layout: Layout, ranges: Ranges) -> Intervals:
    """The rows of a layout's one segment that lie in some ranges. Each interval is within one piece."""
    if not layout.size:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    series = layout.codes_of(ranges)
    positions = layout.locate(series, ranges.start), layout.locate(series, ranges.stop)
    run, _, start, stop = intersect(layout.run_intervals, positions)
    shift = layout.runs.row[run] - layout.edges[run]
    return start + shift, stop + shift


def _ranges_at(layout: Layout, start: Ints, stop: Ints) -> tuple[Ranges, int]:
    """The ranges that hold some rows of a layout's one segment, and the number of those rows."""
    by_row = np.argsort(layout.runs.row)
    runs = layout.runs.take(by_row)
    run, _, start, stop = intersect((runs.row, runs.row + runs.length), (start, stop))
    shift = layout.edges[by_row[run]] - runs.row[run]
    first, last = ((layout.times_at(rows + shift) // 1).astype(np.int64) for rows in (start, stop - 1))
    keys = [layout.keys.texts[code] for code in runs.series[run].tolist()]
    return Ranges(keys, first, last + 1), int((stop - start).sum())


def carry_out(session: Session, blanking: Blanking) -> None:
    """Blank the segment's pages, and give it a new id."""
    for column, byte_ranges in blanking.byte_ranges.items():
        start, stop = union(byte_ranges)
        if not len(start):
            continue
        pages = spread(*union((start // PAGE_BYTES, -(-stop // PAGE_BYTES))))
        which = blanking.entry.first_id, column, array_literal(pages)
        content = bytearray(session.value(query("search.segments.pages"), *which))
        # The pages of one interval follow each other, so it is one slice of the content too.
        places = np.searchsorted(pages, start // PAGE_BYTES) * PAGE_BYTES + start % PAGE_BYTES
        for place, size in zip(places.tolist(), (stop - start).tolist(), strict=True):
            content[place : place + size] = bytes(size)
        session.fetch(query("search.segments.replace_pages"), *which, bytes(content), PAGE_BYTES)
    session.fetch(query("search.segments.renew_id"), blanking.entry.id)
