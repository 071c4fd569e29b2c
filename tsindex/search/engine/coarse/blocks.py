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
from tsindex.jit import inlined, kernel
from tsindex.search.engine.coarse.codes import FRAME, LARGEST, CoarseSegment
from tsindex.search.engine.coarse.margins import lost_to_underflow
from tsindex.search.engine.interface import Floats32, Part
from tsindex.search.engine.pairs import envelope
from tsindex.search.engine.query import Query
from tsindex.search.engine.recurrence import gap_between_intervals
from tsindex.search.engine.simd import (
    ROUNDING,
    WIDTH,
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

_UNWARPED_SHARE = 0.05
"""How much of the unwarped distance a priority adds to the bound."""

_ROWS_PER_SHARED_BOUND = 12
"""Neighbouring windows share a bound, one of them for every this many rows of the query."""


class FrameTable(NamedTuple):
    """What the frames of candidates are compared with.

    Attributes:
        means: The means of the query's lower envelope, of its upper one and of itself, as [offset, channel, frame, 3].
            A candidate's offset is the number of its rows before its first whole frame. Neighbouring offsets of windows
            share one entry, which is the widest of theirs. A frame that runs past the query's end has no limits.
        gains: What each channel's gaps are multiplied by.
        unit: The distance for which a sum of one stands.
        slack: What a bound is then lowered by.
    """

    means: Floats32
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
        return FrameTable(np.empty((1, channels, 0, 3), np.float32), np.ones(channels, np.float32), 1.0, 0.0)
    uneven = max(length - shortest, longest - length)
    if metric.slope and not uneven:
        edges = envelope(values, band="itakura", slope=metric.slope)
    else:
        edges = envelope(values, min(metric.radius + uneven, length))
    rows = sliding_window_view(np.stack([*edges, values], axis=2), FRAME, axis=0)
    means = np.tile([-np.inf, np.inf, 0], (frames * FRAME, channels, 1))
    means[: len(rows)] = rows.mean(axis=3) + np.abs(rows).mean(axis=3) * (np.array([-2, 2, 0]) * ROUNDING)
    means[len(rows) :, :, 2] = values[-1]
    grouped = means.reshape(frames, FRAME // shared, shared, channels, 3).transpose(4, 1, 3, 0, 2)
    table = np.stack([grouped[0].min(axis=3), grouped[1].max(axis=3), grouped[2].mean(axis=3)], 3, dtype=np.float32)
    relative = np.where(gains > gains.max() / LARGEST, gains / gains.max(), 0).astype(np.float32)
    return FrameTable(np.ascontiguousarray(table), relative, float(unit), lost_to_underflow(metric))


@inlined
def _add_frame(sums: tuple[Any, Any], lower: Any, upper: Any, means: Floats32, cell: int, gain: Any) -> tuple[Any, Any]:
    """Add one frame's terms to the bound and to the unwarped distance."""
    outside = gap_between_intervals(lower, upper, at(means, 3 * cell), at(means, 3 * cell + 1)) * gain
    gap = (lower - at(means, 3 * cell + 2)) * gain
    return sums[0] + outside * outside, sums[1] + gap * gap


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
    (offsets, channels, count, _), means, found = table.means.shape, table.means.reshape(-1), 0
    flat, side, zero = frames.reshape(-1), frames.shape[2], as_cell(frames, 0)
    for span in range(len(spans[0])):
        first, last = spans[0][span], spans[1][span] - length
        for frame in range(groups_of(FRAME, first), groups_of(FRAME, last) + 1 if first <= last else 0, WIDTH):
            least = priority = zero + np.inf
            cell = 0
            for _ in range(offsets):
                sums = zero, zero
                for channel in range(channels):
                    gain, place, stop = at(table.gains, channel), 2 * channel * side + frame, cell + count
                    while opaque(cell) < stop:
                        sums = _add_frame(sums, load(flat, place), load(flat, place + side), means, cell, gain)
                        cell, place = cell + 1, place + 1
                least, priority = lesser(least, sums[0]), lesser(sums[0] + sums[1] * _UNWARPED_SHARE, priority)
            lanes = bits(least <= limit) & ((1 << min(groups_of(FRAME, last) + 1 - frame, WIDTH)) - 1)
            if lanes:
                top = WIDTH - 1
                while not lanes >> top:
                    top -= 1
                start = max((frame + lowest_bit(lanes) - 1) * FRAME + 1, first)
                stop, live = min((frame + top) * FRAME, last) + length, mask_of(lanes)
                bound, best = min_of_lanes(where(live, least, np.inf)), min_of_lanes(where(live, priority, np.inf))
                _record(blocks[found], start, stop, spans[2][span] + start - first, bound, best, table)
                found += 1
    return found


@kernel
def _list_series(
    frames: Floats32, spans: tuple[Ints, Ints, Ints], table: FrameTable, limit: float, blocks: Blocks
) -> int:
    """List the whole series that have a sum within `limit`."""
    (offsets, channels, most, _), means, found = table.means.shape, table.means.reshape(-1), 0
    flat, side = frames.reshape(-1), frames.shape[2]
    for span in range(len(spans[0])):
        start, stop = spans[0][span], spans[1][span]
        first, sums = groups_of(FRAME, start), (np.float32(0), np.float32(0))
        for channel in range(channels):
            cell, place = (-start % offsets * channels + channel) * most, 2 * channel * side + first
            for frame in range(min(stop // FRAME - first, most)):
                lower, upper = at(flat, place + frame), at(flat, place + side + frame)
                sums = _add_frame(sums, lower, upper, means, cell + frame, at(table.gains, channel))
        if sums[0] <= limit:
            _record(blocks[found], start, stop, spans[2][span], sums[0], sums[0] + sums[1] * _UNWARPED_SHARE, table)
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
    blocks = np.empty(
        int(np.maximum(part.stop - part.start - window, 0).sum()) // BLOCK_WINDOWS + 2 * len(part.start), BLOCK
    )
    return blocks[: _list_windows(segment.frames, spans, window, table, limit, blocks)]
