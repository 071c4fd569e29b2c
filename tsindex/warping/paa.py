"""The first stage, which sees every candidate: its stored PAA against the PAA of the query's envelope.

A term is convex in the value and both edges of the envelope, so averaging them over a frame only lowers the sum.
The promise adds a little of the unwarped distance, because the bound alone is often zero.
"""

from typing import Any

import numpy as np

from tsindex.warping.costs import outside, term
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, like, mask_of, put, store, where
from tsindex.warping.levels import Level, aligned, cover
from tsindex.warping.machine import count_bits
from tsindex.warping.probe import Probe, Question
from tsindex.warping.scaling import ALL_LANES, window_scaling
from tsindex.warping.segment import CLIP, FRAMES, LONGEST, MOST_FRAMES, OFFSET, SHORTEST, SPAN
from tsindex.warping.shuffles import least
from tsindex.warping.slots import UNIT, Slots, describe, slot_of
from tsindex.warping.summary import FRAME
from tsindex.warping.types import Floats, Narrow, Segment

_UNWARPED_SHARE = 0.05


@inner
def _accumulate(level: Level, channels: int, rows: int, sums: Floats) -> None:
    """Running sums by row of the envelope's two edges and of the query, stretched to that many rows."""
    step = level.band.length / rows
    sums[0] = 0
    for row in range(rows):
        for channel in range(channels):
            cell = row * channels + channel
            sums[row + 1, channel, 0] = sums[row, channel, 0] + at(level.envelope, 2 * cell)
            sums[row + 1, channel, 1] = sums[row, channel, 1] + at(level.envelope, 2 * cell + 1)
            sums[row + 1, channel, 2] = sums[row, channel, 2] + at(level.query, int(row * step) * channels + channel)


@inlined
def _selected(slots: Slots, segment: Segment, first: int) -> int:
    """Which members of a block are to be searched."""
    count = min(slots.total - first, WIDTH)
    lanes = (1 << count) - 1
    if len(slots.links):
        for lane in range(count):
            lanes ^= (slots.links[segment.members[first + lane]] < 0) << lane
    return lanes


@allocating
def bound_series(question: Question, segment: Segment, probe: Probe, level: Level, slots: Slots, marks: Any) -> int:
    """Mark each series with its bound and promise. Returns how many there are."""
    channels, extent = len(segment.centre), (segment.extent[0], segment.extent[1])
    sums, table = np.empty((extent[1] + 1, channels, 3)), np.empty(4 * MOST_FRAMES * channels, np.float32)
    bounds, promises, count, frames, span = marks[0], marks[1], 0, -1, -1
    for local in range(0, slots.count, WIDTH):
        first = slot_of(slots, local)
        lanes, block = _selected(slots, segment, first), segment.blocks[first // WIDTH]
        bound = unwarped = like(segment.frames, 0)
        if lanes:
            moved = cover(level, question.metric, extent, block[SHORTEST], block[LONGEST])
            if moved or span < 0:
                _accumulate(level, channels, level.filled[1], sums)
            if moved or block[FRAMES] != frames or block[SPAN] != span:
                frames, span = block[FRAMES], block[SPAN]
                for cell in range(frames * channels):
                    row, channel = cell // channels * span, cell % channels
                    for kind in range(3):
                        table[4 * cell + kind] = (sums[row + span, channel, kind] - sums[row, channel, kind]) / span
                    table[4 * cell + 3] = probe.gains[0, channel]
            for cell in range(frames * channels):
                value = at(segment.frames, block[OFFSET] + cell) * at(table, 4 * cell + 3)
                bound = bound + term(outside(value, at(table, 4 * cell), at(table, 4 * cell + 1)), probe.cost, 0)
                unwarped = unwarped + term(value - at(table, 4 * cell + 2), probe.cost, 0)
        store(bounds, local, where(mask_of(lanes), bound * span, np.nan))
        store(promises, local, (bound + unwarped * _UNWARPED_SHARE) * span)
        count += count_bits(lanes)
    return count


@allocating
def _window_table(level: Level, channels: int, origin: int, span: int, frames: int) -> Narrow:
    """For each channel and frame of a group, the means that each of its 16 windows compares that frame with."""
    length = level.band.length
    sums, table = np.empty((length + 1, channels, 3)), aligned(3 * channels * frames, np.float32)
    _accumulate(level, channels, length, sums)
    for channel in range(channels):
        for frame in range(frames):
            cell = 3 * (channel * frames + frame)
            for lane in range(WIDTH):
                row = origin + frame * span - lane
                inside = min(max(row, 0), length - span)
                for kind in range(3):
                    table[cell + kind, lane] = (sums[inside + span, channel, kind] - sums[inside, channel, kind]) / span
                if row != inside:
                    table[cell, lane], table[cell + 1, lane] = -np.inf, np.inf
    return table  # type: ignore[no-any-return]


@allocating
def bound_windows(question: Question, segment: Segment, probe: Probe, level: Level, slots: Slots, marks: Any) -> int:
    """Mark each group with the least bound and promise of its windows. Returns how many windows there are."""
    length, channels = question.query.shape
    merged = max(-(length // FRAME // -MOST_FRAMES), 1)
    span, origin = merged * FRAME, FRAME * min(merged, 2)
    frames = max((length + FRAME - origin) // span, 0) * (length >= span)
    cover(level, question.metric, (length, length), length, length)
    table = _window_table(level, channels, origin, span, frames)
    unit, means = np.empty(1, UNIT)[0], segment.means.reshape(-1)
    bounds, promises, count, guess = marks[0], marks[1], 0, 0
    for local in range(slots.count):
        slot = slot_of(slots, local)
        if slot >= slots.total:
            bounds[local] = promises[local] = np.nan
            continue
        guess = describe(slots, segment, slot, guess, unit)
        bound = unwarped = like(table, 0)
        trusted = ALL_LANES
        for channel in range(channels):
            pivot, shrink = segment.centre[channel], 1 / segment.unit[channel]
            gain, shift = like(table, probe.gains[0, channel]), like(table, 0)
            if question.zscore:
                first = channel * segment.planar.shape[1] + unit.base
                pivot, shrink, slope, offset, sound = window_scaling(segment.planar, first, length)
                gain, shift, trusted = gain * slope, gain * offset, trusted & sound
            source, shrink = (unit.base + origin) // FRAME * channels + channel, shrink / merged
            for cell in range(3 * channel * frames, 3 * (channel + 1) * frames, 3):
                mean = 0.0
                for _ in range(merged):
                    mean, source = mean + (at(means, source) - pivot), source + channels
                value = gain * lesser(greater(mean * shrink, -CLIP), CLIP) + shift
                bound = bound + term(outside(value, at(table, cell), at(table, cell + 1)), probe.cost, 0)
                unwarped = unwarped + term(value - at(table, cell + 2), probe.cost, 0)
        present = mask_of(unit.lanes)
        put(bounds, local, least(where(present, where(mask_of(trusted), bound, 0), np.inf)) * span)
        put(promises, local, least(where(present, bound + unwarped * _UNWARPED_SHARE, np.inf)) * span)
        count += count_bits(unit.lanes)
    return count
