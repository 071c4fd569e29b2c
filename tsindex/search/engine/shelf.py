"""Several loaded parts as one table of addresses, so that a kernel can search them all in one call."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.search.engine.jit import inlined
from tsindex.search.engine.lanes import at
from tsindex.search.engine.machine import array_at
from tsindex.search.engine.ranking import HIT
from tsindex.search.engine.selection import LANE_VALUES, Selection, select
from tsindex.search.engine.types import Part, Segment

_NO_HITS = np.empty(0, HIT)
_MOST_PARTS = 64
_MOST_ROWS, _MOST_VALUES = 7 << 20, 7 << 22

_ARRAYS: tuple[str, ...] = "values", "units", "centre", "spread", "narrow", "boxes", "frames", "first_frame", "phases"
_ARRAYS += "start", "position", "blocks", "lanes"
_SIZES = "rows", "value_rows", "frame_rows", "spans"
ENTRY = np.dtype([(name, np.int64) for name in _ARRAYS + _SIZES])
"""A part as kernels see it: the addresses of its arrays, and then its sizes."""


class _Memo(NamedTuple):
    """`entry` holds while the very arrays that it points to are loaded."""

    selection: Selection
    narrow: "weakref.ref[Any]"
    entry: bytes


class _Entries(bytes):
    """Keeps alive what its addresses point to, for as long as any thread has an array of it."""

    held: list[tuple[Segment, Selection]]


class Shelf(NamedTuple):
    """`extent` has the least and greatest length of a candidate in a lane.

    The series that are `too_long` for lanes are hits from the start.
    """

    entries: NDArray[Any]
    block_counts: list[int]
    extent: tuple[int, int]
    candidates: int
    too_long: NDArray[Any]


def _shelved(part: Part, segment: Segment, window: int) -> _Memo:
    memo: _Memo | None = part.memo
    if memo is None or memo.selection.window != window:
        chosen = select(part, segment, window)
    elif memo.narrow() is segment.narrow:
        return memo
    else:
        chosen = memo.selection
    arrays = segment._asdict() | chosen._asdict() | chosen.packed
    sizes = len(segment.narrow) // len(segment.centre), len(segment.values), segment.frame_rows[0], len(chosen.start)
    entry = np.array([*(arrays[name].ctypes.data for name in _ARRAYS), *sizes], np.int64)
    part.memo = memo = _Memo(chosen, weakref.ref(segment.narrow), entry.tobytes())
    return memo


def loaded(parts: Sequence[Part], watch: Callable[[], None]) -> Iterator[list[tuple[Part, Segment]]]:
    """The parts with their segments, in lots that fit in memory. Each lot is emptied before the next is loaded."""
    lot: list[tuple[Part, Segment]] = []
    rows = values = 0
    for part in parts:
        if len(lot) == _MOST_PARTS or rows > _MOST_ROWS or values > _MOST_VALUES:
            yield lot
            lot.clear()
            rows = values = 0
        lot.append((part, part.load()))
        watch()
        rows, values = rows + len(lot[-1][1].values), values + lot[-1][1].values.size
    if lot:
        yield lot


def shelve(lot: Sequence[tuple[Part, Segment]], window: int) -> Shelf:
    """`window` is the length of a window, or zero for whole series."""
    entries, held, block_counts, too_long = [], [], [], []
    shortest, longest, candidates = LANE_VALUES, 0, 0
    for index, (part, segment) in enumerate(lot):
        selection, _, entry = _shelved(part, segment, window)
        entries.append(entry)
        held.append((segment, selection))
        block_counts.append(len(selection.blocks))
        shortest, longest = min(shortest, selection.shortest), max(longest, selection.longest)
        candidates += selection.candidates
        for span in selection.too_long:
            rows = part.stop[span] - part.start[span]
            too_long.append((part.position[span], 0, np.inf, part.start[span], rows, index))
    extent = (window, window) if window else (min(shortest, longest), longest)
    hits = np.array(too_long, HIT) if too_long else _NO_HITS
    table = _Entries(b"".join(entries))
    table.held = held
    return Shelf(np.frombuffer(table, ENTRY), block_counts, extent, candidates, hits)


@inlined
def position_of(part: Any, row: int, guess: int) -> tuple[int, int]:
    """The position of the candidate that starts at a row, and its span, which is a good `guess` for the next."""
    start, low, high = array_at(part.start, np.int64), 0, part.spans
    if guess < high and at(start, guess) <= row and (guess + 1 == high or row < at(start, guess + 1)):
        low, high = guess, guess
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if at(start, middle) <= row else (low, middle)
    return at(array_at(part.position, np.int64), low) + row - at(start, low), low
