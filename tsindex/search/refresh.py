"""Building an index, and folding changes into it. Each refresh is one transaction, so a killed one leaves no trace."""

from collections.abc import Iterator

import numpy as np

from tsindex import progress
from tsindex.search import merging
from tsindex.search.layout import Layout
from tsindex.search.scales import Scales
from tsindex.search.segment import fetching_through, most_rows, split
from tsindex.search.tidy import tidy
from tsindex.store import changes, indexes, segments, source
from tsindex.store.indexes import IndexState
from tsindex.store.session import Session, query
from tsindex.store.source import Ranges, Readings

# A table up to this size is read by one scan, which is quicker than series by series through the B-tree.
_ONE_SCAN_BYTES = 2**27


def refresh(session: Session, name: str, *, wait: bool, rebuild: bool = False, refuse_repeats: bool = False) -> str:
    """Bring an index up to date, and give the outcome. `rebuild` also measures its deviations and spacing anew."""
    watch = indexes.state(session, name).watch
    changes.maintain(session, watch)
    with session.transaction(), fetching_through(session):
        if session.value(query("indexes.lock" if wait else "indexes.try_lock"), name) != watch:
            return "busy"
        changed = changes.claim(session, watch)
        needed = rebuild or changed is None or bool(changed.keys)
        if needed:
            index = indexes.state(session, name)
            scales = Scales(index.source.channels) if rebuild or not index.deviations else None
            repeats = _fold(session, index, None if scales else changed, scales)
            if repeats and refuse_repeats:
                session.fetch(query("indexes.refuse_repeats"), name)
        session.fetch(query("indexes.record"), name, None)
    return "refreshed" if needed else "current"


def _fold(session: Session, index: IndexState, changed: Ranges | None, scales: Scales | None) -> int:
    """Write segments for the `changed` ranges, or for everything. Gives the number of repeated times."""
    dropped, ranges, kept = (
        (index.segments, None, Layout.empty(index)) if changed is None else merging.plan(index, changed)
    )
    segments.delete(session, [entry.id for entry in dropped])
    generation = 1 + max((entry.generation for entry in index.segments), default=0)
    total = 0 if ranges is None else kept.size - int(merging.overridden(kept, ranges).sum())
    all_repeats = 0
    for rows, repeats in _rows(session, index, ranges):
        all_repeats += repeats
        total += len(rows.times)
        if scales:
            scales.add(rows)
        for segment in split(index, _needed(rows, kept)):
            segments.insert(session, index.id, generation, segment.encoded(repeats))
            repeats = 0
    deviations, spacing = index.deviations, index.spacing
    if scales:
        deviations, spacing = (scales.deviations, scales.spacing) if scales.enough else (None, None)
    session.fetch(query("indexes.finish"), index.name, total, deviations, spacing)
    return all_repeats


def _rows(session: Session, index: IndexState, ranges: Ranges | None) -> Iterator[tuple[Readings, int]]:
    with progress.task(f"indexing {index.name}", 1.0) as advance:
        if ranges is None and index.table_bytes <= _ONE_SCAN_BYTES:
            yield tidy(source.read(session, index.source), index.step, whole=True)
            return advance(1.0)
        if ranges is None:
            ranges, counts = source.survey(session, index.source)
            ranges = ranges._replace(start=ranges.start - index.margin, stop=ranges.stop + index.margin)
        else:
            counts = source.count(session, index.source, ranges)
        for batch in source.batches(session, index.source, ranges, most_rows(index), counts):
            readings = source.read(session, index.source, batch, index.margin)
            yield tidy(readings, index.step, whole=False)
            advance(len(readings.times) / max(1, int(counts.sum())))


def _needed(rows: Readings, kept: Layout) -> Readings:
    """Without the empty ranges that have nothing to hide."""
    needed = np.diff(rows.offsets) > 0
    empty = np.flatnonzero(~needed)
    needed[empty] = merging.overridden(kept, rows.ranges.take(empty)) > 0
    pieces = np.flatnonzero(needed)
    return rows._replace(ranges=rows.ranges.take(pieces), offsets=np.append(rows.offsets[pieces], rows.offsets[-1]))
