"""Segments as PostgreSQL stores them. Every number is little-endian.

keys       a JSON list of each piece's series
pieces     six arrays of eight bytes a piece: the fields of `Outline` after `keys`
times      differences of the times' 64-bit patterns, deflated
readings   float64 [rows, channels]
paa, paa_lower, paa_upper   float64, see `tsindex.search.engine.Summary`
"""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.errors import TsindexError
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Ranges


class MovedOnError(TsindexError):
    """A refresh committed between two statements of one search, which then starts again."""

    sqlstate = "40001"

    def __init__(self, message: str = "the index kept changing during the search", hint: str | None = None) -> None:
        super().__init__(message, hint or "search in a REPEATABLE READ transaction")


class Outline(NamedTuple):
    """The pieces of a segment. Each stands for all that its series has from tick `start` up to `stop`.

    `first` and `last` are the times of its rows, if it has any, and `jump` the longest step between them.
    """

    keys: list[str]
    start: Ints
    stop: Ints
    rows: Ints
    first: NDArray[Any]
    last: NDArray[Any]
    jump: NDArray[Any]

    @property
    def ranges(self) -> Ranges:
        return Ranges(self.keys, self.start, self.stop)


class Encoded(NamedTuple):
    repeats: int
    columns: list[bytes]


def encode(outline: Outline, times: NDArray[Any], arrays: Sequence[NDArray[Any]], repeats: int) -> Encoded:
    pieces = b"".join(field.tobytes() for field in outline[1:])
    steps = np.diff(times.view(np.int64), prepend=0)
    packed = [json.dumps(outline.keys).encode(), pieces, zlib.compress(steps.tobytes(), 1)]
    return Encoded(repeats, packed + [array.tobytes() for array in arrays])


def insert(session: Session, index_id: str, generation: int, segment: Encoded) -> None:
    session.fetch(query("segments.insert"), str(uuid4()), index_id, generation, segment.repeats, *segment.columns)


def delete(session: Session, ids: list[str]) -> None:
    if ids:
        session.fetch(query("segments.delete"), ids)


def fetch_outline(session: Session, segment_id: str, time_dtype: np.dtype[Any]) -> Outline:
    keys, pieces = _fetch(session, "segments.outline", segment_id)[0]
    fields = np.frombuffer(pieces, np.int64).reshape(6, -1)
    return Outline(json.loads(keys), *fields[:3], *fields[3:].view(time_dtype))


def fetch_times(session: Session, segment_id: str, time_dtype: np.dtype[Any]) -> NDArray[Any]:
    (times,) = _fetch(session, "segments.times", segment_id)[0]
    return np.cumsum(np.frombuffer(zlib.decompress(times), np.int64)).view(time_dtype)


def fetch_arrays(session: Session, segment_id: str) -> tuple[Floats, list[Floats]]:
    """The readings and their summary, all flat."""
    _, *columns = zip(*sorted(_fetch(session, "segments.arrays", segment_id)), strict=True)
    readings, *summary = (np.concatenate([np.frombuffer(part, np.float64) for part in column]) for column in columns)
    return readings, summary


def _fetch(session: Session, name: str, segment_id: str) -> list[tuple[Any, ...]]:
    rows = session.fetch(query(name), segment_id)
    if not rows:
        raise MovedOnError
    return rows
