"""Reading batches of a table and encoding them as segments, here or on other threads and machines."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tsindex import progress
from tsindex.errors import TsindexError
from tsindex.postgres import source
from tsindex.postgres.indexes import IndexState
from tsindex.postgres.segments import Encoded
from tsindex.postgres.session import Host, Session
from tsindex.postgres.source import Ranges, Readings
from tsindex.search import merging
from tsindex.search.layout import Layout
from tsindex.search.scales import Scales
from tsindex.search.segment import FreshSegment, most_rows, split
from tsindex.search.tidy import tidy

# A table up to this size is read by one scan, which is quicker than series by series through the B-tree.
_ONE_SCAN_BYTES = 2**27


class Built(NamedTuple):
    segments: list[Encoded]
    scales: Scales


class _Job(NamedTuple):
    url: str
    state: IndexState
    ranges: Ranges


def everything(session: Session, index: IndexState, helpers: Host | None) -> Iterator[Built]:
    """`helpers` read through connections of their own, so they suit only a transaction that has written nothing."""
    if index.table_bytes <= _ONE_SCAN_BYTES:
        with progress.task(f"indexing {index.name}"):
            yield _build(session, index, None)
        return
    ranges, counts = source.survey(session, index.source)
    ranges = ranges._replace(start=ranges.start - index.margin, stop=ranges.stop + index.margin)
    batches = list(source.batches(session, index.source, ranges, most_rows(index), counts))
    elsewhere: Iterator[Built | None] = iter([None] * len(batches))
    if helpers and helpers.url and (helpers.cluster or helpers.threads > 1):
        elsewhere = helpers.map(_build_elsewhere, [_Job(helpers.url, index, batch) for batch in batches])
    with progress.task(f"indexing {index.name}", len(batches)) as advance:
        for batch, built in zip(batches, elsewhere, strict=True):
            yield built or _build(session, index, batch)
            advance(1)


def changed(session: Session, index: IndexState, ranges: Ranges, kept: Layout) -> Iterator[Built]:
    batches = list(source.batches(session, index.source, ranges, most_rows(index)))
    with progress.task(f"refreshing {index.name}", len(batches)) as advance:
        for batch in batches:
            yield _build(session, index, batch, kept)
            advance(1)


def _build(session: Session, index: IndexState, ranges: Ranges | None, kept: Layout | None = None) -> Built:
    rows, repeats = tidy(source.read(session, index.source, ranges, index.margin), index, whole=ranges is None)
    pieces = split(index, _needed(rows, kept or Layout.empty(index)))
    return Built([segment.encoded(_repeats_in(segment, repeats)) for segment in pieces], Scales.of(rows))


def _repeats_in(segment: FreshSegment, repeats: Mapping[tuple[str, int], int]) -> int:
    """`repeats` counts the repeated times of each piece, by its key and start."""
    if not repeats:
        return 0
    ranges = segment.outline.ranges
    return sum(repeats[piece] for piece in zip(ranges.keys, ranges.start, strict=True))


def _build_elsewhere(job: _Job) -> Built | None:
    """None leaves the batch to the refresh's own connection."""
    from tsindex.postgres.pool import Pool

    pool = Pool(job.url)
    try:
        with pool.session() as session, session.transaction():
            # Queued behind DDL that waits for the refresh, this read would deadlock where PostgreSQL cannot see it.
            source.be_impatient(session)
            return _build(session, job.state, job.ranges)
    except TsindexError:
        return None
    finally:
        pool.close()


def _needed(rows: Readings, kept: Layout) -> Readings:
    """Without the empty ranges that have nothing to hide."""
    needed = np.diff(rows.offsets) > 0
    empty = np.flatnonzero(~needed)
    needed[empty] = merging.overridden(kept, rows.ranges.take(empty)) > 0
    pieces = np.flatnonzero(needed)
    return rows._replace(ranges=rows.ranges.take(pieces), offsets=np.append(rows.offsets[pieces], rows.offsets[-1]))
