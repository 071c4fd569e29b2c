"""The cascade's DTW of 16 windows at once, run straight on the codes of the coarse tier.

The PAA leaves a few in a hundred windows, and laying those out for the usual planner would take most of a search of a
large index. This discards nearly all of them first. It does not apply to centred windows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.jit import inlined, kernel
from tsindex.search.engine.coarse.blocks import Blocks
from tsindex.search.engine.coarse.codes import ERROR_IN_STEPS, LARGEST, SCALED_ROWS, CoarseSegment
from tsindex.search.engine.coarse.margins import lost_to_underflow
from tsindex.search.engine.coarse.rounds import runs_of
from tsindex.search.engine.interface import Floats32, Metric
from tsindex.search.engine.query import Query, float32_cost, tile_cells
from tsindex.search.engine.recurrence import STRIP, Band, DtwBuffers, PathEnds, dtw_tile, fill_band
from tsindex.search.engine.simd import (
    ROUNDING,
    WIDTH,
    Lanes,
    as_cell,
    at,
    bits,
    greater,
    groups_of,
    lesser,
    load,
    new_tile,
    prefetch,
    put,
    store,
    transpose,
)
from tsindex.search.engine.threads import ThreadGroup

_CLIP = 4.0
"""Values are clipped to this size, which moves them towards the query's. A gap is then off by a fixed rounding."""

_GAP_ROUNDING = 4 * _CLIP * ROUNDING


class GroupQuery(NamedTuple):
    """A query in units in which neither its own values nor the threshold are above one.

    Attributes:
        values: Its values, flat, with a spare row.
        centre, gain: A value in these units is `(value - centre[channel]) * gain[channel]`.
        metric: The band and the power. The weights are part of `gain`.
        threshold: The threshold.
    """

    values: Floats32
    centre: Floats
    gain: Floats
    metric: Metric
    threshold: float


def _group_query(query: Query, threshold: float) -> GroupQuery | None:
    """Prepare a query, or give None if this stage does not apply to it."""
    values, metric = query.values, query.metric
    with np.errstate(all="ignore"):
        centre, gain = values.min(axis=0) / 2 + values.max(axis=0) / 2, metric.weights ** (1 / metric.p) / query.scale
        threshold += lost_to_underflow(metric)
        unit = np.abs((values - centre) * gain).max(initial=threshold)
        gain /= unit
    if not query.window or query.centres or not (unit < np.inf and gain.max() < np.inf):
        return None
    flat = np.append((values - centre) * gain, np.zeros(len(gain))).astype(np.float32)
    return GroupQuery(flat, centre, gain, metric, float(threshold / unit))


def _define_as_float32(typing: Any, codes: Any) -> Any:
    """Convert lanes of unsigned integers to float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(args[0], context.get_value_type(signature.return_type))

    return Lanes(types.float32)(codes), emit


_as_float32: Any = intrinsic(_define_as_float32)


@inlined
def _decode_lane(
    segment: CoarseSegment, query: GroupQuery, channel: int, first: int, rows: int, out: Floats32
) -> float:
    """Decode one channel from row `first`, rounded down to 64, past so many `rows`. Returns the largest error."""
    side, gain, centre = segment.step.shape[1], at(query.gain, channel), at(query.centre, channel)
    lows, steps, codes, error, done = segment.low[0], segment.step[0], segment.codes[0], 0.0, 0
    stop = min(groups_of(SCALED_ROWS, first + rows), side)
    for own in range(channel * side + first // SCALED_ROWS, channel * side + stop):
        low, step = np.float32((at(lows, own) - centre) * gain), np.float32(at(steps, own) * gain if gain else 0.0)
        for row in range(0, SCALED_ROWS, WIDTH):
            store(out, done + row, _as_float32(load(codes, own * SCALED_ROWS + row)) * step + low)
        error, done = max(error, float(step) * ERROR_IN_STEPS), done + SCALED_ROWS
    return error


@inlined
def _prefetch_lane(segment: CoarseSegment, channel: int, first: int) -> None:
    own = channel * segment.step.shape[1] + first // SCALED_ROWS
    prefetch(segment.low.ctypes.data + 4 * own)
    prefetch(segment.step.ctypes.data + 4 * own)
    for ahead in range(3):
        prefetch(segment.codes.ctypes.data + (own + ahead) * SCALED_ROWS)


@kernel
def _bound_groups(
    segment: CoarseSegment, query: GroupQuery, first: Ints, signals: Ints, is_live: NDArray[np.bool_]
) -> None:
    """Say for each of the rows `first` whether any of the 16 windows from there on may be within the threshold."""
    channels, p = len(query.gain), query.metric.p
    length = len(query.values) // channels - 1
    rows = length + WIDTH - 1
    tile, remaining = new_tile((rows + 2 * STRIP) * channels, np.float32), new_tile(rows // STRIP + 2, np.float32)
    tile[:], remaining[:] = 0, 0
    buffers, errors = DtwBuffers(tile, remaining, new_tile(length, np.float32), signals), new_tile(1, np.float32)
    reach, edges = np.empty((rows + STRIP, 4), np.int64), new_tile(2 * (rows + STRIP), np.float32)
    band = Band(reach, edges, length, 1, WIDTH - 1, 0)
    fill_band(band, query.metric, length, length)
    ends = PathEnds(as_cell(tile, length - 1), as_cell(tile, rows - 1), length, rows)
    decoded = new_tile(groups_of(SCALED_ROWS, rows + 2 * SCALED_ROWS) * SCALED_ROWS, np.float32).reshape(WIDTH, -1)
    column, unscaled = new_tile(rows + WIDTH, np.float32), new_tile(2, np.float32)
    sources, one_channel = np.empty(WIDTH, np.int64), np.zeros(WIDTH, np.int64)
    decoded[:], unscaled[0], unscaled[1] = 0, 1, 0
    # A path has fewer terms than this. Each is off by at most the lane's error, and each addition rounds.
    terms, cost = 2 * length * channels, float32_cost(query.metric)
    path, growth = terms ** (1 / p), np.exp(2 * ROUNDING * (terms + 8 * p + 16))
    for done in range(0, len(first), WIDTH):
        count = min(len(first) - done, WIDTH)
        put(errors, 0, 0)
        for channel in range(channels):
            for lane in range(WIDTH):
                row = first[done + min(lane, count - 1)]
                errors[0, lane] = max(errors[0, lane], _decode_lane(segment, query, channel, row, rows, decoded[lane]))
                _prefetch_lane(segment, channel, first[min(done + WIDTH + lane, len(first) - 1)])
                sources[lane] = decoded[lane].ctypes.data + 4 * (row % SCALED_ROWS)
            for row in range(0, rows, WIDTH):
                transpose(sources, row, one_channel, unscaled, column)
            for row in range(rows):
                put(tile, row * channels + channel, lesser(greater(at(column, row), -_CLIP), _CLIP))
        reach = (at(errors, 0) + _GAP_ROUNDING) * path + query.threshold
        limit = (reach * reach if p == 2 else reach**p) * growth + terms / LARGEST
        dead = bits((dtw_tile(buffers, query.values, band, ends, cost, limit) > limit) & (limit < LARGEST))
        for lane in range(count):
            is_live[done + lane] = not dead >> lane & 1


def live_groups(
    tiers: dict[int, CoarseSegment], blocks: Blocks, query: Query, threshold: float, threads: ThreadGroup
) -> Blocks:
    """Cut blocks, which are in order of part, into groups of 16 windows, and keep those that may hold a match."""
    window, prepared = query.window, _group_query(query, threshold)
    if prepared is None:
        return blocks
    counts = groups_of(WIDTH, blocks["stop"] - blocks["start"] - window + 1)
    owner, part = np.repeat(np.arange(len(blocks)), counts), np.repeat(blocks["part"], counts)
    first = np.repeat(blocks["start"] - WIDTH * (np.cumsum(counts) - counts), counts) + WIDTH * np.arange(len(owner))
    is_live = np.empty(len(owner), bool)

    def bound_some(low: int, high: int) -> None:
        for number, own in runs_of(part[low:high]):
            _bound_groups(tiers[number], prepared, first[low:high][own], threads.signals, is_live[low:high][own])

    threads.in_ranges(bound_some, len(owner), WIDTH, tile_cells(query, (window, window)))
    groups, first = blocks.take(owner[is_live]), first[is_live]
    groups["position"] += first - groups["start"]
    groups["start"], groups["stop"] = first, np.minimum(groups["stop"], first + window + WIDTH - 1)
    return groups
