"""Segments as a search sees them: stored in PostgreSQL, or fresh from the table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex import cache
from tsindex.arrays import Floats, Ints
from tsindex.postgres import segments
from tsindex.postgres.indexes import IndexState
from tsindex.postgres.segments import Outline
from tsindex.postgres.session import Session
from tsindex.postgres.source import Ranges, Readings
from tsindex.search import engine
from tsindex.search.intervals import chunks

MOST_ROWS = 2**20
MOST_VALUES = 2**22

# Segments outlive any one search, so each fetches through the session of the search that needs it.
_session: ContextVar[Session] = ContextVar("session")


@contextmanager
def fetching_through(session: Session) -> Iterator[None]:
    token = _session.set(session)
    try:
        yield
    finally:
        _session.reset(token)


def spec_of(index: IndexState) -> engine.Spec:
    return engine.Spec(index.match, index.normalize, index.radius)


def most_rows(index: IndexState) -> int:
    return min(MOST_ROWS, MOST_VALUES // index.source.channels)


def prepared(values: Floats, offsets: Ints, spec: engine.Spec, summary: engine.Summary | None = None) -> engine.Segment:
    summary = summary or engine.summarise(values, offsets, spec)
    return engine.prepare(values, offsets, summary, spec)


class Segment(ABC):
    outline: Outline

    @abstractmethod
    def times(self) -> NDArray[Any]: ...

    @abstractmethod
    def arrays(self) -> engine.Segment: ...

    @property
    def offsets(self) -> Ints:
        """The edges of the pieces that have rows."""
        return np.append(0, np.cumsum(self.outline.rows[self.outline.rows > 0]))

    def values(self) -> Floats:
        return self.arrays().values


class StoredSegment(Segment):
    def __init__(self, index: IndexState, segment_id: str) -> None:
        self.index, self.id = index, segment_id

    @cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        return segments.fetch_outline(_session.get(), self.id, self.index.source.time_type.dtype)

    def times(self) -> NDArray[Any]:
        return cache.process_cache().arrays(self.index.id, f"{self.id}.times", self._fetch_times)[0]

    def arrays(self) -> engine.Segment:
        return engine.Segment(
            *cache.process_cache().arrays(self.index.id, f"{self.id}.{engine.LAYOUT_VERSION}", self._fetch_arrays)
        )

    def _fetch_times(self) -> cache.Arrays:
        return [segments.fetch_times(_session.get(), self.id, self.index.source.time_type.dtype)]

    def _fetch_arrays(self) -> cache.Arrays:
        values, summary = segments.fetch_arrays(_session.get(), self.id)
        values = values.reshape(-1, self.index.source.channels)
        return list(prepared(values, self.offsets, spec_of(self.index), engine.Summary(*summary)))


class FreshSegment(Segment):
    def __init__(self, index: IndexState, rows: Readings) -> None:
        self._spec, self._rows = spec_of(index), rows
        counts = np.diff(rows.offsets)
        starts, stops = rows.offsets[:-1][counts > 0], rows.offsets[1:][counts > 0]
        first, last, jump = np.zeros((3, len(counts)), rows.times.dtype)
        if len(starts):
            steps = np.diff(rows.times, prepend=0)
            steps[starts] = 0
            first[counts > 0], last[counts > 0] = rows.times[starts], rows.times[stops - 1]
            jump[counts > 0] = np.maximum.reduceat(steps, starts)
        self.outline = Outline(*rows.ranges, counts, first, last, jump)

    def times(self) -> NDArray[Any]:
        return self._rows.times

    def values(self) -> Floats:
        return self._rows.values

    def arrays(self) -> engine.Segment:
        return self._arrays

    @cached_property
    def _arrays(self) -> engine.Segment:
        return prepared(self.values(), self.offsets, self._spec)

    def encoded(self, repeats: int) -> segments.Encoded:
        summary = engine.summarise(self.values(), self.offsets, self._spec) if len(self.times()) else [np.empty(0)] * 3
        return segments.encode(self.outline, self.times(), [self.values(), *summary], repeats)


def split(index: IndexState, rows: Readings) -> list[FreshSegment]:
    found = []
    for pieces in chunks(np.diff(rows.offsets), most_rows(index)):
        offsets = rows.offsets[pieces.start : pieces.stop + 1]
        held = slice(offsets[0], offsets[-1])
        ranges = Ranges._make(field[pieces] for field in rows.ranges)
        found.append(FreshSegment(index, Readings(ranges, offsets - offsets[0], rows.times[held], rows.values[held])))
    return found
