"""The first stage on the coarse tier, which lists the blocks of candidates that their PAA cannot rule out.

A *block* is one whole series, or up to 128 neighbouring windows. The bound is that of `engine/paa.py`, but each frame
is an interval that holds the true mean, so it needs no margin for the tier's error. The kernels sum squares whatever
`p` is, and an inequality between norms converts the result.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints, frozen
from tsindex.jit import chosen_by_type, inlined, kernel
from tsindex.search.engine.coarse.codes import FRAME, LARGEST, CoarseSegment
from tsindex.search.engine.coarse.margins import lost_to_underflow
from tsindex.search.engine.interface import Floats32, Part
from tsindex.search.engine.paa import UNWARPED_SHARE
from tsindex.search.engine.pairs import envelope
from tsindex.search.engine.query import Query
from tsindex.search.engine.recurrence import gap_between_intervals
from tsindex.search.engine.simd import (
    ROUNDING,
    WIDTH,
    Lanes,
    as_cell,
    at,
    bits,
    groups_of,
    lesser,
    load,
    lowest_bit,
    mask_of,
    min_of_lanes,
    opaque,
    where,
)

BLOCK = np.dtype({"names": ["part", "start", "stop", "position", "bound", "priority"], "formats": [*"qqqqdd"]})
"""A span of rows in a part, as `Part` describes one, with a lower bound on its candidates' distances and a priority."""

Blocks = NDArray[Any]

BLOCK_WINDOWS = WIDTH * FRAME

_ROWS_PER_SHARED_BOUND = 12
"""Neighbouring windows share a bound, one of them for every this many rows of the query."""


class FrameTable(NamedTuple):
    """What the frames of candidates are compared with.

    Attributes:
        envelope: The means of the edges of the query's envelope, as [offset, channel, frame, lower and upper]. A
            candidate's offset is the number of its rows before its first whole frame. Neighbouring offsets of windows
            share one entry, which is the widest of theirs. A frame that runs past the query's end has no limits.
        query: The same of the query itself, for a middling offset.
        gains: What each channel's squared gaps are multiplied by.
        unit: The distance for which a sum of one stands.
        slack: What a bound is then lowered by.
    """

    envelope: Floats32
    query: Floats32
    gains: Floats32
    unit: float
    slack: float


def frame_table(query: Query, values: Floats, shortest: int, longest: int) -> FrameTable:
    """The table for candidates of these lengths. `values` are the query's, in the units of the tier.

    The means of a centred window are not known, so the table then has no frames, and every bound is zero.
    """
    (length, channels), metric = values.shape, query.metric
    frames, shared = 0 if query.window and query.centres else length // FRAME, 1
    while shared < FRAME and 2 * shared * _ROWS_PER_SHARED_BOUND <= query.window:
        shared *= 2
    with np.errstate(all="ignore"):
        gains = metric.weights ** (1 / metric.p) / query.scale
        rounding = np.exp(-ROUNDING * (frames * channels + 16))
        unit = gains.max() * FRAME**0.5 * (length * channels) ** min(1 / metric.p - 0.5, 0) * rounding
    if not (frames and 0 < unit < np.inf and np.abs(values).max() <= LARGEST):
        empty = np.empty((1, channels, 0, 2), np.float32)
        return FrameTable(empty, empty[0], np.ones(channels, np.float32), 1.0, 0.0)
    uneven = max(length - shortest, longest - length)
    if metric.slope and not uneven:
        edges = envelope(values, band="itakura", slope=metric.slope)
    else:
        edges = envelope(values, min(metric.radius + uneven, length))
    relative = np.where(gains > gains.max() / LARGEST**0.5, gains / gains.max(), 0) ** 2
    means = _frame_means(edges, shared), _frame_means((values, values), 1)[FRAME // 2]
    return FrameTable(*means, relative.astype(np.float32), float(unit), lost_to_underflow(metric))


def _frame_means(edges: tuple[Floats, Floats], shared: int) -> Floats32:
    """`FrameTable.envelope` for these edges, rounded outwards."""
    (length, channels), rows = edges[0].shape, sliding_window_view(np.stack(edges, axis=2), FRAME, axis=0)
    means = np.tile([-np.inf, np.inf], (length // FRAME * FRAME, channels, 1))
    means[: len(rows)] = rows.mean(axis=3) + np.abs(rows).mean(axis=3) * (np.array([-2, 2]) * ROUNDING)
    lower, upper = means.reshape(-1, FRAME // shared, shared, channels, 2).transpose(4, 1, 3, 0, 2)
    return np.ascontiguousarray(np.stack([lower.min(axis=3), upper.max(axis=3)], axis=3), np.float32)


def _read(array: Floats32, place: int, like: Any) -> Any:
    """Read one number, or a vector of them if `like` is one."""
    return array[place]


@chosen_by_type(_read)
def _choose_read(array: Any, place: Any, like: Any) -> Any:
    if isinstance(like, Lanes):
        return lambda array, place, like: load(array, place)
    return lambda array, place, like: at(array, place)


@inlined
def _sum_squares(frames: Floats32, first: int, count: int, edges: Floats32, gains: Floats32, limit: Any) -> Any:
    """Sum the squared gaps between `count` frames from `first` on and `edges`, stopping once all are above `limit`.

    If `limit` has lanes, they stand for candidates that begin in successive frames.
    """
    side, flat, zero = frames.shape[2], frames[0, 0], lesser(limit, 0)
    total = zero
    for channel in range(len(edges)):
        own, place, frame, some = edges[np.uint64(channel), 0], 2 * channel * side + first, 0, zero
        while opaque(frame) < count:
            lower, upper = _read(flat, place + frame, zero), _read(flat, place + side + frame, zero)
            gap = gap_between_intervals(lower, upper, at(own, 2 * frame), at(own, 2 * frame + 1))
            some, frame = some + gap * gap, frame + 1
        total = total + lesser(some, LARGEST) * at(gains, channel)
        if not bits(total <= limit):
            break
    return total


@inlined
def _record(block: Any, start: int, stop: int, position: int, bound: Any, priority: Any, table: FrameTable) -> None:
    block.start, block.stop, block.position, block.priority = start, stop, position, priority
    # The sum may have overflowed, or have been rounded up from underflow.
    block.bound = np.sqrt(max(min(np.float64(bound), LARGEST) - 1 / LARGEST, 0.0)) * table.unit - table.slack


@kernel
def _list_windows(
    frames: Floats32, spans: tuple[Ints, Ints, Ints], length: int, table: FrameTable, limit: float, blocks: Blocks
) -> int:
    """List the blocks that have a sum within `limit`. A lane holds the 8 windows that have the same first frame."""
    count, found, limits = table.envelope.shape[2], 0, as_cell(frames, limit)
    for span in range(len(spans[0])):
        first, last = spans[0][span], spans[1][span] - length
        for frame in range(groups_of(FRAME, first), groups_of(FRAME, last) + 1 if first <= last else 0, WIDTH):
            least = as_cell(frames, np.inf)
            for offset in range(len(table.envelope)):
                least = lesser(least, _sum_squares(frames, frame, count, table.envelope[offset], table.gains, limits))
            lanes = bits(least <= limit) & ((1 << min(groups_of(FRAME, last) + 1 - frame, WIDTH)) - 1)
            if lanes:
                top = WIDTH - 1
                while not lanes >> top:
                    top -= 1
                start = max((frame + lowest_bit(lanes) - 1) * FRAME + 1, first)
                stop, live = min((frame + top) * FRAME, last) + length, mask_of(lanes)
                unwarped = _sum_squares(frames, frame, count, table.query, table.gains, as_cell(frames, np.inf))
                priority = least + unwarped * UNWARPED_SHARE
                bound, best = min_of_lanes(where(live, least, np.inf)), min_of_lanes(where(live, priority, np.inf))
                _record(blocks[found], start, stop, spans[2][span] + start - first, bound, best, table)
                found += 1
    return found


@kernel
def _list_series(
    frames: Floats32, spans: tuple[Ints, Ints, Ints], table: FrameTable, limit: float, blocks: Blocks
) -> int:
    """List the whole series that have a sum within `limit`."""
    found = 0
    for span in range(len(spans[0])):
        start, stop = spans[0][span], spans[1][span]
        first, edges = groups_of(FRAME, start), table.envelope[-start % len(table.envelope)]
        count = min(stop // FRAME - first, edges.shape[1])
        bound = _sum_squares(frames, first, count, edges, table.gains, np.float32(limit))
        if bound <= np.float32(limit):
            unwarped = _sum_squares(frames, first, count, table.query, table.gains, np.float32(np.inf))
            _record(blocks[found], start, stop, spans[2][span], bound, bound + unwarped * UNWARPED_SHARE, table)
            found += 1
    return found


def list_blocks(segment: CoarseSegment, part: Part, window: int, table: FrameTable, threshold: float) -> Blocks:
    """The blocks of a part that may hold a candidate within `threshold`, in order. Their field `part` is not set."""
    spans = frozen(part.start, np.int64), frozen(part.stop, np.int64), frozen(part.position, np.int64)
    reach = (threshold + table.slack) / table.unit
    limit = reach * reach + 1 / LARGEST if reach < LARGEST**0.5 else np.inf
    if not window:
        blocks = np.empty(len(part.start), BLOCK)
        return blocks[: _list_series(segment.frames, spans, table, limit, blocks)]
    most = int(np.maximum(part.stop - part.start - window, 0).sum()) // BLOCK_WINDOWS + 2 * len(part.start)
    blocks = np.empty(most, BLOCK)
    return blocks[: _list_windows(segment.frames, spans, window, table, limit, blocks)]
