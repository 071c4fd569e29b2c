"""Lists the segments of several parts in one table of addresses, so that one call of a kernel can search them all.

Numba cannot take a list of tuples of arrays cheaply, and a call for each segment would lose the best-first order
across them. So each part becomes one record, with the addresses of its segment's arrays and of the masks that say
which candidates its spans select.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Ints, frozen
from tsindex.jit import inlined, kernel
from tsindex.search.engine.interface import Floats32, Ints32, Part, PreparedSegment
from tsindex.search.engine.simd import WIDTH, aligned_zeros, array_at, at, groups_of, put
from tsindex.search.engine.topk import HIT

LANE_VALUES = 1 << 19
"""The most values of a whole series in a lane. Tiles take about 400 bytes for each, so longer ones are measured alone.
"""

_SPARSE = 3
"""Whole series are packed into new blocks if fewer than one lane in this many is selected."""

# The most that one batch of segments holds in memory.
_MOST_PARTS = 64
_MOST_ROWS, _MOST_VALUES = 7 << 20, 7 << 22

Batch = list[tuple[Part, PreparedSegment]]
"""Parts that are searched together, each with its loaded segment."""

_NO_HITS = np.empty(0, HIT)

_SEGMENT_ARRAYS = "values", "units", "centre", "spread", "values32", "boxes", "frames", "first_frame", "phases"
_ARRAYS = *_SEGMENT_ARRAYS, "start", "position", "blocks", "lanes"
_SIZES = "rows", "value_rows", "frame_rows", "spans"
PART_RECORD = np.dtype([(name, np.int64) for name in _ARRAYS + _SIZES])
"""A part as kernels see it.

It has the addresses of the arrays of its `PreparedSegment` and `SelectedUnits`, and then the numbers of rows in
`values32`, in `values` and in a frame, and the number of spans.
"""


class SelectedUnits(NamedTuple):
    """Which units of a segment the spans of a part select.

    Attributes:
        window: The length of a window, or zero for whole series.
        start: As in the part.
        position: As in the part.
        blocks: The blocks that hold any candidate.
        lanes: For each unit of those blocks, a bit mask of its selected windows, or 1 for a selected whole series.
        too_long: The spans that are too long for a lane.
        candidates: The number of candidates in lanes.
        shortest: The least length of a whole series among them.
        longest: The greatest.
        packed: If few series were selected in each block, arrays of denser blocks that replace the segment's own.
    """

    window: int
    start: Ints
    position: Ints
    blocks: Ints32
    lanes: NDArray[np.uint16]
    too_long: list[int]
    candidates: int
    shortest: int
    longest: int
    packed: dict[str, NDArray[Any]]


class _CachedPart(NamedTuple):
    """What `Part.memo` keeps between searches. `record` is valid only while the same `values32` is loaded."""

    selection: SelectedUnits
    values32: "weakref.ref[Any]"
    record: bytes


class _PartRecords(bytes):
    """The bytes of a table. They keep alive the arrays that they point to, for as long as any thread uses them."""

    held: list[tuple[PreparedSegment, SelectedUnits]]


class SegmentTable(NamedTuple):
    """The parts that are searched together.

    Attributes:
        parts: A `PART_RECORD` for each part.
        block_counts: The number of selected blocks in each part.
        extent: The least and greatest length of a candidate in a lane.
        candidates: The number of candidates in lanes.
        too_long: A `HIT` for each series that is too long for a lane. These skip the lower bounds.
    """

    parts: NDArray[Any]
    block_counts: list[int]
    extent: tuple[int, int]
    candidates: int
    too_long: NDArray[Any]


@inlined
def _select_windows(lanes: Any, first: int, stop: int) -> None:
    """Set the bits of the windows that start in the padded rows from `first` to `stop`."""
    for group in range(first // WIDTH, groups_of(WIDTH, stop)):
        mask = (1 << min(stop - group * WIDTH, WIDTH)) - (1 << max(first - group * WIDTH, 0))
        put(lanes, group, at(lanes, group) | mask)


@kernel
def _select_lanes(
    offsets: Ints, first_unit: Ints32, start: Ints, stop: Ints, window: int, most_rows: int, lanes: Any
) -> Any:
    """Set each unit's `lanes`. Returns the number of candidates, and the least and greatest length of a series."""
    piece = candidates = longest = 0
    shortest = most_rows
    for span in range(len(start)):
        while piece < len(first_unit) - 1 and offsets[piece + 1] <= start[span]:
            piece += 1
        unit, rows = first_unit[piece], stop[span] - start[span]
        if 0 < window <= rows:
            first = unit * WIDTH + start[span] - offsets[piece]
            _select_windows(lanes, first, first + rows - window + 1)
            candidates += rows - window + 1
        elif not window and rows <= most_rows:
            lanes[unit] = 1
            candidates += 1
            shortest, longest = min(shortest, rows), max(longest, rows)
    return candidates, shortest, longest


@kernel
def _pack_frames(frames: Floats32, first_cell: Ints, chosen: Ints, packed: Floats32, packed_first_cell: Ints) -> None:
    for place, unit in enumerate(chosen):
        source = first_cell[unit // WIDTH] * WIDTH + unit % WIDTH
        first, stop = packed_first_cell[place // WIDTH], packed_first_cell[place // WIDTH + 1]
        for cell in range(stop - first):
            put(packed, (first + cell) * WIDTH + place % WIDTH, at(frames, source + cell * WIDTH))


def _packed(segment: PreparedSegment, whole: SelectedUnits) -> SelectedUnits:
    """Copy the PAA of the selected series into full blocks, so that the first stage wastes no lanes."""
    block, lane = whole.lanes.reshape(-1, WIDTH).nonzero()
    lanes = np.arange(groups_of(WIDTH, len(block)) * WIDTH)
    chosen = (whole.blocks[block] * np.int64(WIDTH) + lane).take(lanes, mode="clip")
    first_frame, channels = np.zeros(len(lanes) // WIDTH + 1, np.int64), len(segment.centre)
    np.cumsum(np.diff(segment.first_frame)[chosen[::WIDTH] // WIDTH], out=first_frame[1:])
    frames = aligned_zeros(int(first_frame[-1]) * channels * WIDTH)
    _pack_frames(segment.frames, segment.first_frame * channels, chosen, frames, first_frame * channels)
    return whole._replace(
        blocks=np.arange(len(lanes) // WIDTH, dtype=np.int32),
        lanes=(lanes < len(block)).astype(np.uint16),
        packed={"units": segment.units[chosen], "frames": frames, "first_frame": first_frame},
    )


def _select_units(part: Part, segment: PreparedSegment, window: int) -> SelectedUnits:
    start, stop, position = (frozen(array, np.int64) for array in (part.start, part.stop, part.position))
    most_rows = LANE_VALUES // len(segment.centre)
    lanes = np.zeros(groups_of(WIDTH, len(segment.units)) * WIDTH, np.uint16)
    figures = _select_lanes(segment.offsets, segment.first_unit, start, stop, window, most_rows, lanes)
    words = lanes.view(np.uint64)
    blocks = (words[0::4] | words[1::4] | words[2::4] | words[3::4]).nonzero()[0].astype(np.int32)
    lanes = lanes.reshape(-1, WIDTH).take(blocks, axis=0).reshape(-1)
    too_long = [] if window else (stop - start > most_rows).nonzero()[0].tolist()
    selection = SelectedUnits._make((window, start, position, blocks, lanes, too_long, *figures, {}))
    is_sparse = not window and len(selection.lanes) > _SPARSE * (selection.candidates + WIDTH)
    return _packed(segment, selection) if is_sparse else selection


def _cached_part(part: Part, segment: PreparedSegment, window: int) -> _CachedPart:
    """The selected units and the record of a part, reused from its last search where they still hold."""
    memo: _CachedPart | None = part.memo
    if memo is None or memo.selection.window != window:
        chosen = _select_units(part, segment, window)
    elif memo.values32() is segment.values32:
        return memo
    else:
        chosen = memo.selection
    arrays = segment._asdict() | chosen._asdict() | chosen.packed
    sizes = len(segment.values32) // len(segment.centre), len(segment.values), segment.frame_rows[0], len(chosen.start)
    record = np.array([*(arrays[name].ctypes.data for name in _ARRAYS), *sizes], np.int64)
    part.memo = memo = _CachedPart(chosen, weakref.ref(segment.values32), record.tobytes())
    return memo


def load_batches(parts: Sequence[Part], check_cancelled: Callable[[], None]) -> Iterator[Batch]:
    """Load the parts' segments in batches that fit in memory. Each batch is emptied before the next is loaded."""
    batch: Batch = []
    rows = values = 0
    for part in parts:
        if len(batch) == _MOST_PARTS or rows > _MOST_ROWS or values > _MOST_VALUES:
            yield batch
            batch.clear()
            rows = values = 0
        batch.append((part, part.load()))
        check_cancelled()
        rows, values = rows + len(batch[-1][1].values), values + batch[-1][1].values.size
    if batch:
        yield batch


def make_table(batch: Batch, window: int) -> SegmentTable:
    """Make the table of some loaded parts. `window` is the length of a window, or zero for whole series."""
    records, held, block_counts, too_long = [], [], [], []
    shortest, longest, candidates = LANE_VALUES, 0, 0
    for index, (part, segment) in enumerate(batch):
        selection, _, record = _cached_part(part, segment, window)
        records.append(record)
        held.append((segment, selection))
        block_counts.append(len(selection.blocks))
        shortest, longest = min(shortest, selection.shortest), max(longest, selection.longest)
        candidates += selection.candidates
        for span in selection.too_long:
            rows = part.stop[span] - part.start[span]
            too_long.append((part.position[span], 0, np.inf, part.start[span], rows, index))
    extent = (window, window) if window else (min(shortest, longest), longest)
    hits = np.array(too_long, HIT) if too_long else _NO_HITS
    table = _PartRecords(b"".join(records))
    table.held = held
    return SegmentTable(np.frombuffer(table, PART_RECORD), block_counts, extent, candidates, hits)


@inlined
def position_of(part: Any, row: int, guess: int) -> tuple[int, int]:
    """The position of the candidate that starts at a row of a part, and its span, which is a good next `guess`."""
    start, low, high = array_at(part.start, np.int64), 0, part.spans
    if guess < high and at(start, guess) <= row and (guess + 1 == high or row < at(start, guess + 1)):
        low, high = guess, guess
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if at(start, middle) <= row else (low, middle)
    return at(array_at(part.position, np.int64), low) + row - at(start, low), low
