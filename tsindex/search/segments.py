"""Segments: immutable copies of parts of a table, in the form that the engine searches.

A segment is a list of *pieces*. Each piece stands for all that one series has in a range of ticks, which may be
nothing. Its *rows* are the table's readings with one row to a time: those that share a time or a bucket are averaged,
channel by channel. Rows that lack a value for some channel are kept apart, since most searches leave them out.

These are the columns of a stored segment. Every number is little-endian.

    keys        a JSON list of each piece's series
    pieces      six arrays of eight bytes a piece: the fields of `Outline` after `keys`
    times       the differences of the times' 64-bit patterns, deflated
    readings    float64 [rows, channels]
    paa, paa_lower, paa_upper    float64, as `engine.Summary` describes
    incomplete_pieces, incomplete_times, incomplete_readings    the same for incomplete rows, or empty if it has none
    coarse      the readings in eight bits, as `engine/coarse/codes.py` describes, or empty if the segment is small

A segment that has a coarse tier keeps that, its readings and its PAA in `tsindex._pages`, for `blanking.py`.
"""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple, cast
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.cache import Arrays, Cache
from tsindex.errors import TsindexError
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Ranges, Readings, array_literal
from tsindex.search import engine
from tsindex.search.catalog import IndexState
from tsindex.search.engine import coarse
from tsindex.search.intervals import chunks

MOST_ROWS = 2**20
MOST_VALUES = 2**22
# Fewer values than this take less time to fetch than the round trips of a search on the coarse tier.
LEAST_COARSE_VALUES = 2**15
# Two pages fill one block of PostgreSQL's. This is part of the stored format.
PAGE_BYTES = 4000
_COLUMNS = (
    *("keys", "pieces", "times", "readings", "paa", "paa_lower", "paa_upper"),
    *("incomplete_pieces", "incomplete_times", "incomplete_readings", "coarse"),
)
_PAGED_COLUMNS = "readings", "paa", "paa_lower", "paa_upper", "incomplete_readings", "coarse"
_COARSE_NAME = f"{engine.LAYOUT_VERSION}.coarse"

# The shares of a step by which a fractional time may fall short of its bucket. tsindex._readings_sql has the same.
_LEAST_SLACK, _MOST_SLACK = 1e-9, 0.25

# Segments outlive any one search, so each fetches through the session and cache of the search that needs it.
_fetching: ContextVar[tuple[Session, Cache]] = ContextVar("fetching")


class ConcurrentRefreshError(TsindexError):
    """A refresh committed between two statements of one search, which then starts again."""

    sqlstate = "40001"

    def __init__(self, message: str = "the index kept changing during the search", hint: str | None = None) -> None:
        super().__init__(message, hint or "search in a REPEATABLE READ transaction")


@contextmanager
def fetching_through(session: Session, cache: Cache) -> Iterator[None]:
    """Let stored segments fetch their contents while the block runs."""
    token = _fetching.set((session, cache))
    try:
        yield
    finally:
        _fetching.reset(token)


def spec_of(index: IndexState) -> engine.Spec:
    return engine.Spec(index.match, index.normalize, index.radius)


def most_rows(index: IndexState) -> int:
    """The most rows that a segment holds, unless one piece is larger."""
    return min(MOST_ROWS, MOST_VALUES // index.source.channels)


class Outline(NamedTuple):
    """The pieces of a segment, with one element of each field for each piece.

    A piece stands for all that series `keys` has from tick `start` up to `stop`. If it has any `rows`, then `first`
    and `last` are their first and last times, and `longest_step` is the longest time from one row to the next.
    """

    keys: list[str]
    start: Ints
    stop: Ints
    rows: Ints
    first: NDArray[Any]
    last: NDArray[Any]
    longest_step: NDArray[Any]

    @property
    def ranges(self) -> Ranges:
        return Ranges(self.keys, self.start, self.stop)

    @property
    def offsets(self) -> Ints:
        """The row at which each piece that has rows starts, and then the number of rows."""
        return np.append(0, np.cumsum(self.rows[self.rows > 0]))


class Segment(ABC):
    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    @property
    @abstractmethod
    def incomplete(self) -> "Segment":
        """A segment of the same pieces, which holds the rows that have NaN for some channel."""

    @abstractmethod
    def times(self) -> NDArray[Any]: ...

    @abstractmethod
    def values(self) -> Floats:
        """The rows, as [row, channel]."""

    def values_at_hand(self, places: int) -> Floats | None:
        """The same as `values`, or None if they are not cached and `fetch_rows` is quicker for this many places."""
        return self.values()

    @abstractmethod
    def prepared(self) -> engine.PreparedSegment: ...


class StoredSegment(Segment):
    """A row of `tsindex._segments`. Its contents are fetched when they are first needed, and then cached.

    Attributes:
        may_use_coarse: Whether it has a coarse tier that suits the index's settings. `tiers.py` clears this once the
            segment is to be searched whole.
    """

    def __init__(self, index: IndexState, segment_id: str, *, has_incomplete: bool = False, prefix: str = "") -> None:
        self.index, self.id, self._has_incomplete = index, segment_id, has_incomplete
        # The columns that hold the incomplete rows have the same names as the others, after this prefix.
        self._prefix = prefix
        self.entry = index.entries[segment_id]
        self.may_use_coarse = not prefix and index.measured_rows is not None and self.entry.coarse_bytes > 0
        self._last_found_under = self.entry.first_id

    @cached_property
    def outline(self) -> Outline:
        cache, name = _fetching.get()[1], f"{self.entry.first_id}.{self._prefix}outline"
        outline: Outline | None = cache.get(name)
        if outline is None:
            keys, pieces = self._fetch("columns", columns=f"keys, {self._prefix}pieces")[0]
            fields = np.frombuffer(pieces, np.int64).reshape(6, -1)
            outline = Outline(json.loads(keys), *fields[:3], *fields[3:].view(self.index.source.time_type.dtype))
            cache.put(self.index.id, name, outline, len(keys) + len(pieces))
        return outline

    @cached_property
    def incomplete(self) -> Segment:
        if self._has_incomplete:
            return StoredSegment(self.index, self.id, prefix="incomplete_")
        source, ranges = self.index.source, self.outline.ranges
        no_rows = np.empty(0, source.time_type.dtype), np.empty((0, source.channels))
        return MemorySegment(self.index, Readings(ranges, np.zeros(len(ranges.keys) + 1, np.int64), *no_rows))

    def times(self) -> NDArray[Any]:
        def fetch() -> Arrays:
            (deflated,) = self._fetch("columns", columns=f"{self._prefix}times")[0]
            steps = np.frombuffer(zlib.decompress(deflated), np.int64)
            return [np.cumsum(steps).view(self.index.source.time_type.dtype)]

        return _fetching.get()[1].arrays(self.index.id, f"{self.entry.first_id}.{self._prefix}times", fetch)[0]

    def values(self) -> Floats:
        if not self._prefix:
            return self.prepared().values
        return self._cached(f"{self._prefix}values", self._fetch_values)[0]

    def values_at_hand(self, places: int) -> Floats | None:
        # The server reads at least a page for each place.
        if not self.may_use_coarse or places * PAGE_BYTES >= 8 * self.outline.rows.sum() * self.index.source.channels:
            return self.values()
        arrays = self._find(self._prepared_name)
        return engine.PreparedSegment(*arrays).values if arrays else None

    def is_cached(self) -> bool:
        """Whether either tier has been fetched before."""
        return any(map(self._find, (self._prepared_name, _COARSE_NAME)))

    def uncached_values(self) -> Floats:
        """The same as `values`, fetched for a caller that reads them once and has no use for the engine's arrays."""
        return self._fetch_values()[0]

    def prepared(self) -> engine.PreparedSegment:
        def fetch() -> Arrays:
            if self.index.measured_rows is None:
                # The index has been altered since its summaries were stored, so they are made here until its rebuild.
                return list(engine.prepare(self.uncached_values(), self.outline.offsets, spec))
            values, *summary = self._fetch_arrays(np.float64, "readings", "paa", "paa_lower", "paa_upper")
            values = values.reshape(-1, self.index.source.channels)
            return list(engine.prepare(values, self.outline.offsets, spec, engine.Summary(*summary)))

        spec = spec_of(self.index)
        return engine.PreparedSegment(*self._cached(self._prepared_name, fetch))

    def coarse(self) -> coarse.CoarseSegment:
        def fetch() -> Arrays:
            return list(coarse.unpack(self._fetch_arrays(np.uint8, "coarse")[0], self.index.source.channels))

        return coarse.CoarseSegment(*self._cached(_COARSE_NAME, fetch))

    @cached_property
    def _prepared_name(self) -> str:
        return f"{engine.LAYOUT_VERSION}.{self.index.match}.{self.index.normalize}.{self.index.radius}"

    def _find(self, name: str) -> Arrays | None:
        """The arrays of this name that were cached under the segment's id or an earlier one."""
        for one in dict.fromkeys([self._last_found_under, self.id, *reversed(self.entry.earlier_ids)]):
            if arrays := _fetching.get()[1].find(self.index.id, f"{one}.{name}"):
                self._last_found_under = one
                return arrays
        return None

    def _cached(self, name: str, fetch: Callable[[], Arrays]) -> Arrays:
        found = self._find(name) if self.entry.earlier_ids else None
        return found or _fetching.get()[1].arrays(self.index.id, f"{self.id}.{name}", fetch)

    def _fetch_values(self) -> Arrays:
        return [self._fetch_arrays(np.float64, f"{self._prefix}readings")[0].reshape(-1, self.index.source.channels)]

    def _fetch_arrays(self, dtype: type, *columns: str) -> Arrays:
        """Fetch columns of numbers, of which the first must be the longest."""
        slices = ", ".join(query("search.segments.slice").format(column=one, page_bytes=PAGE_BYTES) for one in columns)
        _, *fetched = zip(*sorted(self._fetch("slices", slices=slices, longest=columns[0])), strict=True)
        return [np.concatenate([np.frombuffer(part, dtype) for part in column]) for column in fetched]

    def _fetch(self, title: str, **pieces_of_sql: str) -> list[tuple[Any, ...]]:
        rows = _fetching.get()[0].fetch(query(f"search.segments.{title}").format_map(pieces_of_sql), self.id)
        if not rows:
            raise ConcurrentRefreshError
        return rows


def fetch_rows(segments: Sequence[Segment], which: Ints, start: Ints, stop: Ints) -> Floats:
    """Fetch the rows from `start[i]` up to `stop[i]` of the stored `segments[which[i]]`, for each i in turn."""
    stored = [cast(StoredSegment, segments[number]) for number in which.tolist()]
    channels, found = stored[0].index.source.channels, dict[int, bytes]()
    # One statement is enough, except through the relay, which has only the first of the segments that it cannot see.
    while missing := [place for place in range(len(stored)) if place not in found]:
        ids, places = [stored[place].id for place in missing], np.array(missing)
        slices = map(array_literal, (places, start[places] * 8 * channels, (stop - start)[places] * 8 * channels))
        params = ids[0], "{" + ",".join(ids) + "}", *slices, PAGE_BYTES
        rows = _fetching.get()[0].fetch(query("search.segments.rows"), *params)
        if not rows:
            raise ConcurrentRefreshError
        found.update(rows)
    return np.frombuffer(b"".join(found[place] for place in range(len(stored)))).reshape(-1, channels)


class EncodedSegment(NamedTuple):
    """A segment that is ready to be stored. `columns` are in the order of `_COLUMNS`."""

    rows: int
    repeats: int
    columns: list[bytes]


class MemorySegment(Segment):
    """Rows that have just been read from the table."""

    def __init__(self, index: IndexState, rows: Readings, incomplete_rows: Readings | None = None) -> None:
        self._index, self._rows, self._incomplete_rows = index, rows, incomplete_rows

    @cached_property
    def outline(self) -> Outline:
        rows, counts = self._rows, np.diff(self._rows.offsets)
        filled = counts > 0
        starts, stops = rows.offsets[:-1][filled], rows.offsets[1:][filled]
        first, last, longest_step = np.zeros((3, len(counts)), rows.times.dtype)
        if len(starts):
            steps = np.diff(rows.times, prepend=0)
            steps[starts] = 0
            first[filled], last[filled] = rows.times[starts], rows.times[stops - 1]
            longest_step[filled] = np.maximum.reduceat(steps, starts)
        return Outline(*rows.ranges, counts, first, last, longest_step)

    @cached_property
    def incomplete(self) -> "MemorySegment":
        rows = self._rows.where(np.zeros(len(self._rows.times), bool))
        return MemorySegment(self._index, self._incomplete_rows or rows)

    def times(self) -> NDArray[Any]:
        return self._rows.times

    def values(self) -> Floats:
        return self._rows.values

    def prepared(self) -> engine.PreparedSegment:
        return self._prepared

    @cached_property
    def _prepared(self) -> engine.PreparedSegment:
        return engine.prepare(self.values(), self.outline.offsets, spec_of(self._index))

    def encode(self, repeats: int) -> EncodedSegment:
        rows, contents = len(self.times()), (self.values(), self.outline.offsets, spec_of(self._index))
        summary = engine.summarise(*contents) if rows else None
        columns = [json.dumps(self.outline.keys).encode(), *self._encode_rows()]
        columns += [array.tobytes() for array in summary] if summary else [b""] * 3
        columns += self.incomplete._encode_rows() if self._incomplete_rows else [b""] * 3
        columns.append(coarse.encode(*contents) if self.values().size >= LEAST_COARSE_VALUES else b"")
        return EncodedSegment(rows, repeats, columns)

    def _encode_rows(self) -> list[bytes]:
        pieces = b"".join(field.tobytes() for field in self.outline[1:])
        steps = np.diff(self.times().view(np.int64), prepend=0)
        return [pieces, zlib.compress(steps.tobytes(), 1), self.values().tobytes()]


def insert(session: Session, index_id: str, generation: int, segment: EncodedSegment, *, is_expiring: bool) -> None:
    segment_id, columns, paged_bytes = str(uuid4()), dict(zip(_COLUMNS, segment.columns, strict=True)), {}
    for name in _PAGED_COLUMNS if columns["coarse"] else ():
        if columns[name]:
            session.fetch(query("search.segments.insert_pages"), segment_id, index_id, name, columns[name], PAGE_BYTES)
        paged_bytes[name], columns[name] = len(columns[name]), b""
    header = segment_id, index_id, generation, segment.repeats, is_expiring
    sizes = json.dumps(paged_bytes) if paged_bytes else None
    session.fetch(query("search.segments.insert"), *header, *columns.values(), sizes)


def delete(session: Session, ids: list[str]) -> None:
    if ids:
        session.fetch(query("search.segments.delete"), ids)


def segments_of(index: IndexState, rows: Readings) -> list[MemorySegment]:
    """Group the pieces of `rows`, in order, into segments of a bounded size, and set the incomplete rows apart."""
    segments = []
    for pieces in chunks(np.diff(rows.offsets), most_rows(index)):
        offsets = rows.offsets[pieces.start : pieces.stop + 1]
        ranges, held = Ranges._make(field[pieces] for field in rows.ranges), slice(offsets[0], offsets[-1])
        own = Readings(ranges, offsets - offsets[0], rows.times[held], rows.values[held])
        if (is_missing := np.isnan(own.values)).any():
            is_incomplete = np.asarray(is_missing.any(axis=1))
            segments.append(MemorySegment(index, own.where(~is_incomplete), own.where(is_incomplete)))
        else:
            segments.append(MemorySegment(index, own))
    return segments


def rows_of(index: IndexState, readings: Readings, *, whole_series: bool) -> tuple[Readings, Ints]:
    """Turn a table's readings into an index's rows, in which a missing value is NaN.

    Args:
        whole_series: Whether each range is the extent of its series. It then grows to take in its first bucket.

    Returns:
        The rows, and for each range the number of readings that repeated a time although the index has no step.
    """
    is_finite = np.isfinite(readings.values)
    if not is_finite.all():
        readings = readings._replace(values=np.where(is_finite, readings.values, np.nan))
        readings = readings.where(np.asarray(is_finite.any(axis=1)))
    if index.step is None:
        return _average_each_time(readings)
    readings = readings._replace(times=_bucket_starts(index, readings.times, index.step))
    if whole_series:
        readings = readings._replace(ranges=readings.ranges.widened(int(index.step) + 1))
    rows, repeats = _average_each_time(readings.within())
    return rows, np.zeros_like(repeats)


def _bucket_starts(index: IndexState, times: NDArray[Any], step: float) -> NDArray[Any]:
    if times.dtype.kind != "f":
        whole_starts: Ints = times // int(step) * int(step)
        return whole_starts
    # 0.3 / 0.1 is just under 3, and must count as 3. Large times are off by more, in proportion to their size.
    steps = times / step
    slack = np.minimum(_LEAST_SLACK + np.abs(steps) * index.source.sql["time_error"], _MOST_SLACK)
    starts: Floats = np.floor(steps + slack) * step
    return starts


def _average_each_time(readings: Readings) -> tuple[Readings, Ints]:
    """Average each channel over the readings that share a time, and count each range's surplus readings."""
    times, values = readings.times, readings.values
    is_new_time = np.ones(len(times) + 1, bool)
    np.not_equal(times[1:], times[:-1], out=is_new_time[1:-1])
    is_new_time[readings.offsets] = True
    if is_new_time.all():
        return readings, np.zeros(len(readings.ranges.keys), np.int64)
    edges = np.flatnonzero(is_new_time)
    firsts, sizes, is_present = edges[:-1], np.diff(edges), ~np.isnan(values)
    counts = np.add.reduceat(is_present, firsts, dtype=np.int64)
    # Averaging the differences from one of the values keeps a constant exactly constant. Halved, they cannot overflow.
    base = values[firsts]
    if not is_present.all():
        base = np.where(is_present[firsts], base, np.fmax.reduceat(values, firsts))
    halves = (values / 2 - np.repeat(base / 2, sizes, axis=0)) / np.repeat(np.maximum(counts, 1), sizes, axis=0)
    half_shift = np.add.reduceat(np.where(is_present, halves, 0), firsts)
    offsets = np.searchsorted(firsts, readings.offsets)
    repeats = np.diff(np.append(0, np.cumsum(counts.max(axis=1) - 1))[offsets])
    return Readings(readings.ranges, offsets, times[firsts], base + half_shift + half_shift), repeats
