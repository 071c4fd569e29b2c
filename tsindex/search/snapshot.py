"""An index as the caller's transaction sees it: its stored segments, overridden by the rows that have changed since.

Every search first asks for the index's version token. While that stays the same, the snapshot that was made for it is
used again, and that request is the search's only round trip. After a write, one more statement reads the ranges that
changed, and they are laid over an earlier snapshot.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.cache import Cache
from tsindex.normalisations import normalisation
from tsindex.postgres.session import Host, Session
from tsindex.postgres.source import EARLIEST, Span, spans_of
from tsindex.search import catalog, measurements
from tsindex.search.candidates import Candidates
from tsindex.search.catalog import IndexState, PendingRows
from tsindex.search.layout import Layout
from tsindex.search.segments import ConcurrentRefreshError, fetching_through, rows_of, segments_of, spec_of
from tsindex.workers import Result

_MOST_ATTEMPTS = 20
_MOST_LAYERS = 8
_MOST_QUERY_LENGTHS = 8
_MOST_CHANNEL_SETS = 4


class Searchable:
    """The rows that a search of some channels may use, with the candidates that have been worked out from them.

    Args:
        earlier: The same for the layouts that this one was made from, oldest first. Their work is reused.
    """

    def __init__(self, layout: Layout, earlier: tuple["Searchable", ...] = ()) -> None:
        self.layout, self._earlier = layout, earlier
        self._max_gaps: Floats | None = None
        self._candidates: dict[int, Candidates] = {}
        # The last filters and what they gave. `filters.py` keeps this, since one filter often serves many queries.
        self.last_filtered: tuple[Any, Any] | None = None

    def candidates(self, length: int) -> Candidates:
        """The windows of this length or, in an index of whole series, the series."""
        is_whole = self.layout.index.match == "series"
        key = 0 if is_whole else length
        found = self._candidates.get(key)
        if found is None:
            earlier = next(filter(None, (one._candidates.get(key) for one in reversed(self._earlier))), None)
            if is_whole:
                found = Candidates.of_series(self.layout, earlier)
            else:
                found = Candidates.of_windows(self.layout, self.stretch_edges, length, earlier)
            self._candidates = _with_newest(self._candidates, key, found, _MOST_QUERY_LENGTHS)
        return found

    @cached_property
    def series_count(self) -> int:
        return len(self.layout.all_series)

    @cached_property
    def stretch_edges(self) -> Ints:
        known = ((one.layout, one._max_gaps) for one in reversed(self._earlier) if one._max_gaps is not None)
        self._max_gaps = measurements.max_gaps(self.layout, next(known, None))
        return measurements.stretch_edges(self.layout, self._max_gaps)


def _with_newest(held: dict[Any, Result], key: Any, value: Result, most: int) -> dict[Any, Result]:
    """Copy a dictionary, which other threads may be reading, with a new item and without the oldest if it is full."""
    return dict([*held.items(), (key, value)][-most:])


class Snapshot:
    """One version of an index. It never changes, so threads and transactions that see that version share it.

    Attributes:
        layout: The rows that have a value for every channel.
        bookmark: Stands for the pending changes that it includes.
        earlier: The snapshots that it was made from, oldest first. Each includes fewer of the pending changes.

    Args:
        new_times: The times of the rows that were laid over the last of the `earlier` ones.
    """

    def __init__(
        self,
        layout: Layout,
        make_incomplete: Callable[[], Layout],
        version_token: str | None,
        bookmark: str,
        earlier: tuple["Snapshot", ...] = (),
        *,
        was_truncated: bool = False,
        new_times: NDArray[Any] | None = None,
    ) -> None:
        self.index, self.spec, self.layout = layout.index, spec_of(layout.index), layout
        self.version_token, self.bookmark, self.earlier = version_token, bookmark, earlier
        self._make_incomplete, self._was_truncated, self._new_times = make_incomplete, was_truncated, new_times
        self._all_channels: Searchable = Searchable(layout, tuple(one._all_channels for one in earlier))
        self._by_channels: dict[frozenset[int], Searchable] = {}

    @classmethod
    def of_segments(cls, index: IndexState, version_token: str | None) -> "Snapshot":
        """The stored segments alone."""
        incomplete = partial(Layout.stored, index, index.segments, incomplete=True)
        return cls(Layout.stored(index, index.segments), incomplete, version_token, catalog.NO_CHANGES)

    @classmethod
    def of_table(cls, index: IndexState, pending: PendingRows) -> "Snapshot":
        """The whole table, read without the help of any segment."""
        layer = segments_of(index, rows_of(index, pending.readings, whole_series=True)[0])
        return cls(
            Layout.empty(index).overridden_by(layer),
            lambda: Layout.empty(index).overridden_by([segment.incomplete for segment in layer]),
            pending.version_token,
            pending.bookmark,
            was_truncated=not pending.follows,
        )

    def with_changes(self, pending: PendingRows, scanned_spans: list[Span]) -> "Snapshot":
        """This snapshot, overridden by the changed ranges and the scanned spans that `pending` has read."""
        rows = rows_of(self.index, pending.readings, whole_series=False)[0]

        def incomplete() -> Layout:
            layer = [segment.incomplete for segment in segments_of(self.index, rows)]
            return self.incomplete.without_spans(scanned_spans).overridden_by(layer)

        joined = rows
        if not scanned_spans:  # A long backlog then makes few pieces.
            ranges, first = rows.ranges.joined(self.layout.count_rows)
            joined = rows._replace(ranges=ranges, offsets=rows.offsets[first])
        return Snapshot(
            self.layout.without_spans(scanned_spans).overridden_by(segments_of(self.index, joined)),
            incomplete,
            pending.version_token,
            pending.bookmark,
            (*self.earlier, self),
            was_truncated=self._was_truncated,
            new_times=rows.times,
        )

    @cached_property
    def incomplete(self) -> Layout:
        """The rows that lack a value for some channel."""
        return self._make_incomplete()

    @cached_property
    def empty_from(self) -> int:
        """A tick that is later than every reading that has a value."""
        times = self._new_times
        if times is None:
            times = np.append(self.layout.runs.last, self.incomplete.runs.last)
        own = int(times.max(initial=EARLIEST)) + self.index.margin + 1
        return max(own, self.earlier[-1].empty_from) if self.earlier else own

    def searchable(self, channels: list[int] | None = None) -> Searchable:
        """The rows that have a value for each of these channels, or for all."""
        if channels is None or len(channels) == len(self.index.channels):
            return self._all_channels
        found = self._by_channels.get(frozenset(channels))
        if found is None:
            layout = self.layout.with_rows_of(self.incomplete, channels)
            found = self._all_channels if layout is self.layout else Searchable(layout)
            self._by_channels = _with_newest(self._by_channels, frozenset(channels), found, _MOST_CHANNEL_SETS)
        return found

    @cached_property
    def scale(self) -> Floats | None:
        """What each channel is divided by, or None if the index's normalisation uses no scale."""
        index = self.index
        if not normalisation(index.normalize).uses_scale:
            return None
        scale = index.scale or (None if index.is_young or self._was_truncated else index.deviations)
        if scale is None:
            layout = self.layout if self.layout.size else self.incomplete
            scale = measurements.measure_deviations(layout, lambda segment: segment.values())
        return np.array(scale, float)


def with_snapshot(host: Host, name: str, work: Callable[[Snapshot, Session], Result]) -> Result:
    """Run `work` on the current snapshot of an index.

    A refresh may delete a segment that the work has yet to fetch, and it then runs again on a newer snapshot. Every
    second attempt is made in a REPEATABLE READ transaction, where the connection allows that, so that it cannot be
    overtaken.
    """
    with host.session() as session, fetching_through(session, host.cache):
        for attempt in range(_MOST_ATTEMPTS):
            with suppress(ConcurrentRefreshError):
                if not (session.autocommit and attempt % 2):
                    return work(_current(session, host.cache, name), session)
                with session.transaction(snapshot=True):
                    # A partition that was truncated after this transaction began looks empty to it, which the caller
                    # would never see. The version token is then not reusable.
                    snapshot = _current(session, host.cache, name)
                    if snapshot.version_token and catalog.is_reusable(snapshot.version_token):
                        return work(snapshot, session)
        with session.transaction(snapshot=True):
            return work(_current(session, host.cache, name), session)


def _current(session: Session, cache: Cache, name: str) -> Snapshot:
    token = catalog.version_token(session, name)
    snapshot: Snapshot | None = cache.get(_cache_name(token))
    if snapshot and snapshot.version_token == token:
        return snapshot
    if snapshot and catalog.is_reshaped(session, snapshot.index):
        snapshot = None
    index = snapshot.index if snapshot else catalog.read_state(session, name)
    if snapshot is None and index.version_token and index.sees_all_rows:
        # The segments have changed, so the earlier snapshot and the segments that are gone are of no more use.
        cache.retain(index.id, index.cached_ids)
        if index.deviations and spans_of(index.unseen) is not None:
            stored_token = None if index.unseen else catalog.with_nothing_pending(index.version_token)
            snapshot = Snapshot.of_segments(index, stored_token)
    if snapshot is None or snapshot.version_token is None or snapshot.version_token != token:
        snapshot = _read_changes(session, index, snapshot)
    if snapshot.version_token and catalog.is_reusable(snapshot.version_token):
        # A tenant's snapshot holds its rows itself, with their times and the kernels' copies of them.
        size = 0 if index.sees_all_rows else 32 * snapshot.layout.size * len(index.channels) + 1
        cache.put(index.id, _cache_name(snapshot.version_token), snapshot, size)
    return snapshot


def _cache_name(version_token: str | None) -> str:
    return f"snapshot.{catalog.stored_part(version_token)}"


def _read_changes(session: Session, index: IndexState, latest: Snapshot | None) -> Snapshot:
    """Read as little of the table as will bring the `latest` known snapshot up to date.

    That is only the newer changes, if the caller sees all those that it includes. After a rollback it may not, and the
    snapshots that it was made from are tried in turn. Failing those, as after TRUNCATE or under row security, the whole
    table is read.
    """
    spans = index.scanned_spans
    if latest is not None and (index.deviations or not index.sees_all_rows) and spans is not None:
        chain = [*latest.earlier, latest]
        newest = latest if len(chain) < _MOST_LAYERS else _base_for_merging(chain)
        for base in (newest, *reversed(newest.earlier)):
            # A fractional time after that tick may be rounded into a bucket before it.
            empty_from = None if index.source.time_type.is_fractional else base.empty_from
            pending = _read_pending(session, index, base.bookmark, empty_from)
            if pending.follows:
                return base.with_changes(pending, spans)
    if index.sees_all_rows:
        hint = "it has to be read whole until `tsindex refresh` has built the index"
        if index.deviations and index.version_token and not catalog.is_reusable(index.version_token):
            hint = "run `tsindex refresh` or, inside a statement that writes to it, use a deferred constraint trigger"
        limits.check("the table's size in bytes", index.table_bytes, limits.UNBUILT_TABLE_BYTES, hint)
    return Snapshot.of_table(index, _read_pending(session, index, None))


def _base_for_merging(chain: list[Snapshot]) -> Snapshot:
    """Choose the snapshot from which to read again, so that the layers above it become one.

    It is the last one before a layer that the later layers outweigh, so a changed row is read only log(n) times.
    """
    weights = [sum(len(one.outline.keys) + one.outline.rows.sum() for one in each.layout.segments) for each in chain]
    is_outweighed = (own - below <= weights[-1] - own for below, own in pairwise(weights))
    return next(compress(chain, is_outweighed), chain[-3])


def _read_pending(
    session: Session, index: IndexState, bookmark: str | None, empty_from: int | None = None
) -> PendingRows:
    pending = catalog.read_pending(session, index, bookmark, empty_from)
    if catalog.stored_part(pending.version_token) != catalog.stored_part(index.version_token):
        raise ConcurrentRefreshError
    return pending
