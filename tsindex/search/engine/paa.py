"""The first stage, which sees every candidate: its stored PAA against the PAA of the query's envelope.

A term is convex in the value and both edges of the envelope, so averaging them over a frame only lowers the sum.
The promise adds a little of the unwarped distance, because the bound alone is often zero.
"""

from typing import Any

import numpy as np

from tsindex.search.engine.aligned import new_tile
from tsindex.search.engine.costs import Cost, add_term, apart, outside
from tsindex.search.engine.jit import allocating, inlined, inner, kernel
from tsindex.search.engine.lanes import WIDTH, at, greater, lesser, like, load, put, where
from tsindex.search.engine.levels import LONGEST, Level, cover, make_level
from tsindex.search.engine.machine import STOP, array_at, opaque, peek, prefetch, rarely
from tsindex.search.engine.moments import fill_ranges, range_at, scores_within
from tsindex.search.engine.probe import Probe, Question, narrow_cost
from tsindex.search.engine.segment import LENGTH
from tsindex.search.engine.shuffles import nonzero
from tsindex.search.engine.slots import Slots
from tsindex.search.engine.summary import FRAME
from tsindex.search.engine.types import Floats, Ints, Narrow

_UNWARPED_SHARE = 0.05


@inlined
def _add(bound: Any, unwarped: Any, leaving: Any, gap: Any, cost: Cost) -> tuple[Any, Any]:
    if rarely(not cost.plain):
        return add_term(bound, leaving, cost, 0), add_term(unwarped, gap, cost, 0)
    return bound + leaving * leaving, unwarped + gap * gap


@inner
def _accumulate(level: Level, channels: int, rows: int, sums: Floats) -> None:
    """Running sums by row of the envelope's two edges and of the query, stretched to that many rows."""
    step = level.band.length / rows
    sums[0] = 0
    for row in range(rows):
        middle = int(row * step) * channels
        for channel in range(channels):
            cell = row * channels + channel
            sums[row + 1, channel, 0] = sums[row, channel, 0] + at(level.envelope, 2 * cell)
            sums[row + 1, channel, 1] = sums[row, channel, 1] + at(level.envelope, 2 * cell + 1)
            sums[row + 1, channel, 2] = sums[row, channel, 2] + at(level.query, middle + channel)


@inner
def _tabulate(sums: Floats, span: int, frames: int, table: Narrow) -> None:
    """The means of what `_accumulate` summed, as `table[frame, channel, 3]`, over frames of `span` rows."""
    step = sums.shape[1] * 3
    for frame in range(frames):
        before, after = sums[frame * span, 0], sums[(frame + 1) * span, 0]
        for cell in range(step):
            put(table, frame * step + cell, (at(after, cell) - at(before, cell)) / span)


@inlined
def _locate(slots: Slots, parts: Any, block: int) -> tuple[int, int, Any]:
    """A block's part, its number in that part's segment, and a mask of its selected units."""
    owner = at(slots.owners, block)
    part, local = parts[np.uint64(owner)], block - at(slots.first_block, owner)
    lanes = load(array_at(part.lanes, np.uint16), local * WIDTH)
    return owner, at(array_at(part.blocks, np.int32), local), nonzero(lanes)


@inlined
def _mark(slots: Slots, block: int, selected: Any, bound: Any, promise: Any) -> None:
    put(slots.bounds, block, where(selected, bound, np.nan))
    put(slots.promises, block, promise)


@inlined
def _bound_block(frames: Narrow, count: int, scaling: Narrow, table: Narrow, cost: Cost, zero: Any) -> tuple[Any, Any]:
    channels, channel, bound, unwarped = len(cost.weights), 0, zero, zero
    while opaque(channel) < channels:
        gain, shift, cell = at(scaling, 2 * channel), at(scaling, 2 * channel + 1), channel
        while opaque(cell) < count * channels:
            value = load(frames, cell * WIDTH) * gain + shift
            leaving = outside(value, at(table, 3 * cell), at(table, 3 * cell + 1))
            bound, unwarped = _add(bound, unwarped, leaving, value - at(table, 3 * cell + 2), cost)
            cell += channels
        channel += 1
    return bound, unwarped


@inner
def _mark_series(question: Question, probe: Probe, parts: Any, slots: Slots, blocks: Any, room: Any) -> None:
    (level, cost, sums, table), channels, tabulated = room, len(question.scale), 0
    for block in range(*blocks):
        owner, number, selected = _locate(slots, parts, block)
        part = parts[np.uint64(owner)]
        span, first_frame, units = part.frame_rows, array_at(part.first_frame, np.int64), array_at(part.units, np.int32)
        if rarely(probe.extent[0] < probe.extent[1] or span != tabulated):
            shortest = max(at(units, 3 * WIDTH * number + LENGTH), probe.extent[0])
            longest = min(at(units, 3 * WIDTH * (number + 1) - 3 + LENGTH), probe.extent[1])
            if cover(level, probe.narrow, question.metric, probe.extent, shortest, longest):
                _accumulate(level, channels, level.sizes[LONGEST], sums)
                tabulated = 0
            if span != tabulated:
                _tabulate(sums, span, level.sizes[LONGEST] // span, table)
                tabulated = span
        first, count = at(first_frame, number), at(first_frame, number + 1) - at(first_frame, number)
        frames = array_at(part.frames + 4 * first * channels * WIDTH, np.float32)
        bound, unwarped = _bound_block(
            frames, count, probe.scaling[np.uint64(owner)], table, cost, like(slots.bounds, 0)
        )
        _mark(slots, block, selected, bound * span, (bound + unwarped * _UNWARPED_SHARE) * span)


@kernel
def bound_series(
    question: Question, probe: Probe, parts: Any, slots: Slots, signals: Ints, first: int, stop: int
) -> None:
    """Give each series of these blocks its bound and promise."""
    channels, longest = len(question.scale), probe.extent[1]
    level = make_level(probe.narrow, channels, 1, 0, longest)
    sums, table = np.empty((longest + 1, channels, 3)), np.empty(longest * channels * 3, np.float32)
    _mark_series(question, probe, parts, slots, (first, stop), (level, narrow_cost(question.metric), sums, table))


@allocating
def _window_table(level: Level, channels: int, step: int) -> Narrow:
    """`[subgroup, channel, frame, 3]`: what each `step` windows compare their group's frames with, bar the first."""
    length = level.band.length
    sums, table = (
        np.empty((length + 1, channels, 3)),
        np.empty((WIDTH // step, channels, length // FRAME, 3), np.float32),
    )
    _accumulate(level, channels, length, sums)
    for channel in range(channels):
        for subgroup in range(WIDTH // step):
            for frame in range(length // FRAME):
                last = (frame + 1) * FRAME - subgroup * step
                low, high, middle = -np.inf, np.inf, min(max(last - step // 2, 0), length - FRAME)
                if step - 1 <= last <= length - FRAME:
                    low, high = high, low
                    for row in range(last - step + 1, last + 1):
                        low = lesser(low, sums[row + FRAME, channel, 0] - sums[row, channel, 0])
                        high = greater(high, sums[row + FRAME, channel, 1] - sums[row, channel, 1])
                entry = table[subgroup, channel, frame]
                entry[0], entry[1] = low / FRAME, high / FRAME
                entry[2] = (sums[middle + FRAME, channel, 2] - sums[middle, channel, 2]) / FRAME
    return table


@inlined
def _keep_ranges(out: Narrow, first: int, ranges: Narrow, subgroups: int) -> None:
    """Note the range of each whole group, for the stages of boxes."""
    for side in range(4):
        extreme, cell = at(ranges, side), side + 4
        while opaque(cell) < 4 * subgroups:
            extreme = greater(extreme, at(ranges, cell)) if side % 2 else lesser(extreme, at(ranges, cell))
            cell += 4
        put(out, first + side, extreme)


@inlined
def _bound_groups(
    values: Narrow, ranges: Narrow, table: Narrow, zscore: bool, lift: float, cost: Cost
) -> tuple[Any, Any]:
    """The bounds and promises of the 16 groups whose frames are `values`."""
    (subgroups, channels, frames, _), means = table.shape, table[0, 0, 0]
    least = promise = like(values, np.inf)
    for subgroup in range(subgroups):
        bound = unwarped = like(values, 0)
        cell, mean = 0, 3 * subgroup * channels * frames
        for channel in range(channels * zscore):
            scaling = range_at(ranges, channel * subgroups + subgroup)
            while opaque(cell) < (channel + 1) * frames:
                low, high = scores_within(at(values, cell), at(values, cell), scaling, lift)
                leaving = apart(low, high, at(means, mean), at(means, mean + 1))
                bound, unwarped = _add(bound, unwarped, leaving, (low + high) * 0.5 - at(means, mean + 2), cost)
                cell, mean = cell + 1, mean + 3
        while opaque(cell) < channels * frames:
            leaving = outside(at(values, cell), at(means, mean), at(means, mean + 1))
            bound, unwarped = _add(bound, unwarped, leaving, at(values, cell) - at(means, mean + 2), cost)
            cell, mean = cell + 1, mean + 3
        least, promise = lesser(least, bound), lesser(bound + unwarped * _UNWARPED_SHARE, promise)
    return least * FRAME, promise * FRAME


@inner
def _mark_groups(question: Question, probe: Probe, parts: Any, slots: Slots, blocks: Any, room: Any) -> None:
    table, cost, values, ranges, signals = room
    subgroups, channels, frames, _ = table.shape
    for block in range(*blocks):
        owner, number, selected = _locate(slots, parts, block)
        part, scaling = parts[np.uint64(owner)], probe.scaling[np.uint64(owner)]
        stored, groups = array_at(part.frames, np.float32), part.rows // WIDTH
        for channel in range(channels):
            gain, shift, frame = at(scaling, 2 * channel), at(scaling, 2 * channel + 1), 1
            for parity in range(2):
                prefetch(part.frames + 4 * ((2 * channel + parity) * groups + (number + 3) * WIDTH + frames // 2))
            while opaque(frame) <= frames:
                place = (2 * channel + (frame & 1)) * groups + number * WIDTH + (frame >> 1)
                put(values, channel * frames + frame - 1, load(stored, place) * gain + shift)
                frame += 1
            if question.zscore:
                own = ranges[4 * channel * subgroups :]
                fill_ranges(part, channel, number * WIDTH, question.window, WIDTH // subgroups, gain, own)
                _keep_ranges(slots.ranges, 4 * (block * channels + channel), own, subgroups)
        bound, promise = _bound_groups(values, ranges, table, question.zscore, probe.lift, cost)
        _mark(slots, block, selected, bound, promise)
        if peek(signals, STOP):
            break


@kernel
def bound_windows(
    question: Question, probe: Probe, parts: Any, slots: Slots, signals: Ints, first: int, stop: int
) -> None:
    """Give each group of these blocks a bound on all its windows, and a promise."""
    (length, channels), step = question.query.shape, 1
    # Neighbours share a bound while that widens their band by little.
    while step < WIDTH and step * (48 if question.zscore else 24) <= length:
        step *= 2
    level = make_level(probe.narrow, channels, 1, 0, length)
    cover(level, probe.narrow, question.metric, probe.extent, length, length)
    values, ranges = (
        new_tile(channels * (length // FRAME), np.float32),
        new_tile(4 * channels * WIDTH // step, np.float32),
    )
    room = _window_table(level, channels, step), narrow_cost(question.metric), values, ranges, signals
    _mark_groups(question, probe, parts, slots, (first, stop), room)
