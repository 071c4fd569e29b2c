"""Building an index, and folding changes into it. Each refresh is one transaction, so a killed one leaves no trace."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tsindex import progress
from tsindex.arrays import Floats, Ints
from tsindex.errors import NotFoundError, TsindexError
from tsindex.postgres import source, upkeep
from tsindex.postgres.catalog import INDEXES
from tsindex.postgres.changes import Outcome, claim
from tsindex.postgres.session import Host, Session
from tsindex.postgres.source import Ranges, Readings
from tsindex.search import blanking, catalog, compaction, measurements, patterns, segments
from tsindex.search.catalog import IndexState
from tsindex.search.compaction import Compaction, StoredRows
from tsindex.search.intervals import spread
from tsindex.search.layout import Layout
from tsindex.search.measurements import ChannelMoments
from tsindex.search.segments import EncodedSegment, Segment, StoredSegment, fetching_through, most_rows

# A table up to this size is read by one scan, which is quicker than series by series through the B-tree.
_ONE_SCAN_BYTES = 2**27
# About how many rows of a series are read together. Each may lie in a page of its own, so these can be 16 MB.
_ROWS_PER_PERIOD = 2048
# The deviations are measured again once the number of rows has grown or shrunk by this factor.
_GROWTH, _SHRINKAGE = 1.25, 0.5
# Whole series of this many rows are probably a sensor's records, since gestures and heartbeats are shorter.
_LONG_SERIES = 500


class _Batch(NamedTuple):
    """The segments made from one read of the table. Only a full build measures `moments`."""

    segments: list[EncodedSegment]
    is_expiring: bool = False
    moments: ChannelMoments | None = None


class _BatchJob(NamedTuple):
    url: str
    state: IndexState
    ranges: Ranges


def create(host: Host, arguments: Mapping[str, Any]) -> None:
    """Declare an index and build it. `arguments` are those that `catalog.sql_arguments` gives."""
    name, settings = arguments["name"], json.dumps(arguments, ensure_ascii=False, default=str)
    with host.session() as session:
        with INDEXES.declared(session, name, settings):
            refresh(host, session, name, wait=True, refuse_repeats=True)
        with fetching_through(session, host.cache):
            index = catalog.read_state(session, name)
            doubt = _doubt_about(index)
        INDEXES.warn_of_failing_expressions(session, name)
    if doubt:
        warnings.warn(doubt, stacklevel=3)


def alter(host: Host, name: str, settings: Mapping[str, Any]) -> None:
    """Change an index's settings and refresh it, in one transaction. Until it commits, searches use the old ones."""
    with host.session() as session, session.transaction():
        # Only a scale needs them, and an index cannot be read while its table lacks what it was declared over.
        needs_channels = "scale" in settings and "channels" not in settings
        current_channels = catalog.read_state(session, name).channels if needs_channels else []
        catalog.alter(session, name, catalog.alter_arguments(current_channels, **settings))
        refresh(host, session, name, wait=True)
        INDEXES.warn_of_failing_expressions(session, name)


def _doubt_about(index: IndexState) -> str | None:
    """Say why a new index is unlikely to do what its user wants, if there is a reason."""
    if index.problem or index.match_given or not index.measured_rows:
        return index.problem
    rows = index.measured_rows // max(1, len(Layout.stored(index, index.segments).all_series))
    if rows < _LONG_SERIES:
        return None
    return (
        f"index {index.name!r} compares whole series, of about {rows:,} rows each; "
        "to find a pattern inside them, create it with match='windows' (--match windows)"
    )


def refresh(
    host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False, refuse_repeats: bool = False
) -> Outcome:
    """Bring an index up to date.

    Args:
        wait: Whether to wait for another refresh of the index, or else give "busy".
        rebuild: Read the whole table and measure it again, whatever has changed.
        refuse_repeats: Raise an error if a time occurs twice in a series, instead of averaging its readings.
    """
    try:
        index = catalog.read_state(session, name)
    except NotFoundError:
        with suppress(TsindexError):
            catalog.erase_if_dropped(session, name)
        raise
    if not upkeep.maintain(session, index.watch, wait=wait):
        return "busy"
    # Other connections cannot see what an open transaction has written, so they help only outside one.
    helpers = host if session.autocommit else None
    with session.transaction(), fetching_through(session, host.cache):
        if not INDEXES.lock(session, name, index.watch, wait=wait):
            return "busy"
        changes = claim(session, index.watch, is_index=True)
        INDEXES.record(session, name)
        has_changed = rebuild or index.measured_rows is None or bool(changes.changed.keys) or changes.unseen != []
        if not (has_changed or patterns.any_are_new(session, index)):
            return "current"
        if index.measured_rows is None or changes.unseen != []:
            catalog.retype(session, name)
        index = catalog.read_state(session, name)
        host.cache.retain(index.id, index.cached_ids)
        # Segments that were made by format 1, or before the index was altered, follow other rules.
        rebuild = rebuild or changes.was_truncated or index.measured_rows is None or not index.deviations
        if rebuild and index.time is None:
            catalog.save_width(session, index)
        plan = None
        if not rebuild and changes.unseen is not None:
            present = {span: source.keys_between(session, index.source, span) for span in changes.unseen}
            plan = compaction.plan(index, changes, present)
        pattern_update = patterns.PatternUpdate(host, session, index, is_incremental=plan is not None)
        if _write_segments(session, index, plan, helpers, must_measure=rebuild) and refuse_repeats:
            catalog.refuse_repeats(session, name)
        # An empty index's first rows are usually a load of the past, as they are at a build.
        is_news = bool(index.segments) and not rebuild
        to_announce = plan.changed if plan else changes.changed
        pattern_update.finish(plan.changed if plan else None, to_announce if is_news else None)
    return "refreshed"


def _write_segments(
    session: Session, index: IndexState, plan: Compaction | None, helpers: Host | None, *, must_measure: bool
) -> int:
    """Store a new generation of segments, and what was measured of it. With no `plan`, it replaces all the others.

    Returns:
        The number of its readings that repeated a time.
    """
    if plan is None:
        dropped, rows, batches = index.segments, 0, _read_everything(session, index, helpers)
    else:
        dropped, rows, batches = plan.dropped, plan.kept_rows, _read_groups(session, index, plan)
        must_measure = plan.erases_most

    generation = 1 + max((entry.generation for entry in index.segments), default=0)
    repeats, moments = 0, []
    for batch in batches:
        moments += [batch.moments] if batch.moments else []
        for segment in batch.segments:
            segments.insert(session, index.id, generation, segment, is_expiring=batch.is_expiring)
            rows, repeats = rows + segment.rows, repeats + segment.repeats
    segments.delete(session, [entry.id for entry in dropped])
    for planned in plan.blanked if plan else ():
        blanking.carry_out(session, planned)
    catalog.save_version(session, index, rows)

    measured_rows = index.measured_rows or 0
    must_measure = must_measure or index.is_young or not _SHRINKAGE * measured_rows <= rows <= _GROWTH * measured_rows
    if must_measure:
        written = catalog.read_state(session, index.name)
        spacing = measurements.usual_spacing(Layout.stored(written, written.segments))
        catalog.save_measurements(session, index.name, _deviations(written, moments if rows else []), spacing)
    if index.problem or (must_measure and (not rows or index.max_gap is not None)):
        _record_problem(session, catalog.read_state(session, index.name))
    return repeats


def _deviations(index: IndexState, moments: list[ChannelMoments]) -> list[float]:
    """Take the deviations from the `moments` of a full build if there are any, and else measure the segments."""
    if moments:
        return measurements.deviations_of(moments, index.source.channels)

    def values_of(segment: Segment) -> Floats:
        assert isinstance(segment, StoredSegment)
        return segment.uncached_values()

    complete, incomplete = StoredRows.of(index, index.segments)
    return measurements.measure_deviations(complete if complete.size else incomplete, values_of)


def _record_problem(session: Session, index: IndexState) -> None:
    """Note, for `status`, whether the index's settings leave nothing of the table's readings to match."""
    layout, reason = Layout.stored(index, index.segments), None
    if measurements.can_match_nothing(layout):
        reason = catalog.why_nothing_matches(session, index.name, has_rows=layout.size > 0)
    catalog.save_problem(session, index.name, "; ".join(reason) if reason else None)


def _read_everything(session: Session, index: IndexState, helpers: Host | None) -> Iterator[_Batch]:
    """Read the whole table, in batches if it is large, which `helpers` read through connections of their own."""
    if index.table_bytes <= _ONE_SCAN_BYTES:
        with progress.task(f"indexing {index.name}"):
            yield _read_batch(session, index, None)
        return
    extents, counts = source.survey(session, index.source)
    batches = list(source.batches(session, index.source, extents.widened(index.margin), most_rows(index), counts))
    read_elsewhere: Iterator[_Batch | None] = iter([None] * len(batches))
    if helpers and helpers.url and (helpers.cluster or helpers.threads > 1):
        read_elsewhere = helpers.map(_read_on_own_connection, [_BatchJob(helpers.url, index, one) for one in batches])
    with progress.task(f"indexing {index.name}", len(batches)) as advance:
        for ranges, batch in zip(batches, read_elsewhere, strict=True):
            yield batch or _read_batch(session, index, ranges)
            advance(1)


def _read_groups(session: Session, index: IndexState, plan: Compaction) -> Iterator[_Batch]:
    batches = [
        (ranges, group.is_expiring)
        for group in plan.groups
        if group.ranges.keys
        for ranges in source.batches(session, index.source, group.ranges, most_rows(index))
    ]
    with progress.task(f"refreshing {index.name}", len(batches)) as advance:
        for ranges, is_expiring in batches:
            yield _read_batch(session, index, ranges, plan.kept)._replace(is_expiring=is_expiring)
            advance(1)


def _read_batch(session: Session, index: IndexState, ranges: Ranges | None, kept: StoredRows | None = None) -> _Batch:
    """Read some ranges, or by one scan the whole table, and encode them. `kept` is None for a full build."""
    if ranges and not kept and (periods := most_rows(index) // (len(ranges.keys) * _ROWS_PER_PERIOD)) > 1:
        rows, repeats = _read_period_by_period(session, index, ranges, periods)
    else:
        readings = source.read(session, index.source, ranges, index.margin)
        rows, repeats = segments.rows_of(index, readings, whole_series=ranges is None)
    # A range with no rows becomes a piece only if it has older rows to hide.
    is_needed = np.diff(rows.offsets) > 0
    if kept:
        is_needed[~is_needed] = kept.are_in(rows.ranges.take(np.flatnonzero(~is_needed)))
    pieces = np.flatnonzero(is_needed)
    rows = rows._replace(ranges=rows.ranges.take(pieces), offsets=np.append(rows.offsets[pieces], rows.offsets[-1]))
    made = segments.segments_of(index, rows)
    repeats_by_segment = np.split(repeats[pieces], np.cumsum([len(one.outline.keys) for one in made], dtype=np.int64))
    encoded = [one.encode(int(own.sum())) for one, own in zip(made, repeats_by_segment, strict=False)]
    if kept or not made:
        return _Batch(encoded)
    return _Batch(encoded, moments=ChannelMoments.of(np.concatenate([one.values() for one in made])))


def _read_period_by_period(session: Session, index: IndexState, ranges: Ranges, periods: int) -> tuple[Readings, Ints]:
    """Give what `rows_of` would for a few long ranges, but read a period of each before the next period of any.

    Series that were written at the same time share the table's pages. Read whole, each would push those out of the
    server's buffers before the next series came to them.
    """
    first, last = int(ranges.start.min()), int(ranges.stop.max())
    cuts = np.array([first + (last - first) * period // periods for period in range(periods + 1)])
    edges = cuts[:, None].clip(ranges.start, ranges.stop)
    period, owner = np.nonzero(edges[:-1] < edges[1:])
    parts = Ranges(ranges.take(owner).keys, edges[period, owner], edges[period + 1, owner])
    rows, repeats = segments.rows_of(index, source.read(session, index.source, parts, index.margin), whole_series=False)
    order = np.argsort(owner, kind="stable")
    taken = spread(rows.offsets[order], rows.offsets[order + 1])
    counts, repeats = (
        np.bincount(owner, own, len(ranges.keys)).astype(np.int64) for own in (np.diff(rows.offsets), repeats)
    )
    offsets = np.append(0, np.cumsum(counts))
    return Readings(ranges, offsets, rows.times[taken], rows.values.take(taken, axis=0)), repeats


def _read_on_own_connection(job: _BatchJob) -> _Batch | None:
    """Read a batch on another thread or machine, or give None to leave it to the refresh's own connection."""
    from tsindex.postgres.client import Pool

    pool = Pool(job.url)
    try:
        with pool.session() as session, session.transaction():
            # Queued behind DDL that waits for the refresh, this read would deadlock where PostgreSQL cannot see it.
            source.be_impatient(session)
            return _read_batch(session, job.state, job.ranges)
    except TsindexError:
        return None
    finally:
        pool.close()
