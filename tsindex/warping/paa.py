"""The first stage, which sees every candidate: its stored PAA against the PAA of the query's envelope.

A term is convex in the value and both edges of the envelope, so averaging them over a frame only lowers the sum.
The promise adds a little of the unwarped distance, because the bound alone is often zero.
"""

from typing import Any

import numpy as np

from tsindex.warping.costs import outside, term
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, like, load, mask_of, put, store, where
from tsindex.warping.levels import Level, aligned, cover
from tsindex.warping.machine import opaque
from tsindex.warping.scaling import ALL_LANES, window_scaling
from tsindex.warping.segment import CLIP
from tsindex.warping.shuffles import least
from tsindex.warping.slots import UNIT, Slots, describe, series_in, slot_of
from tsindex.warping.stages import Work
from tsindex.warping.summary import FRAME
from tsindex.warping.tiles import gather
from tsindex.warping.types import Floats, Narrow, Segment

_UNWARPED_SHARE = 0.05
_LONG_WINDOW = 64
"""From this length on, the 15 rows by which the windows of a group differ cost its bound little."""


@inner
def _accumulate(level: Level, channels: int, rows: int, sums: Floats) -> None:
    """Running sums by row of the envelope's two edges and of the query, stretched to that many rows."""
    step, delay = level.band.length / rows, level.band.shift // 2
    sums[0] = 0
    for row in range(rows):
        middle = max(int(row * step) - delay, 0) * channels
        for channel in range(channels):
            cell = row * channels + channel
            sums[row + 1, channel, 0] = sums[row, channel, 0] + at(level.envelope, 2 * cell)
            sums[row + 1, channel, 1] = sums[row, channel, 1] + at(level.envelope, 2 * cell + 1)
            sums[row + 1, channel, 2] = sums[row, channel, 2] + at(level.query, middle + channel)


@inner
def _tabulate(sums: Floats, origin: int, span: int, frames: int, table: Narrow) -> None:
    """The means of what `_accumulate` summed, as `table[frame, channel, 3]`, over frames of `span` rows."""
    step = sums.shape[1] * 3
    for frame in range(frames):
        before, after = sums[origin + frame * span], sums[origin + (frame + 1) * span]
        for cell in range(step):
            put(table, frame * step + cell, (after[0, cell] - before[0, cell]) / span)


@inlined
def _length(slots: Slots, segment: Segment, slot: int) -> int:
    piece = series_in(slots, segment, slot)[1]
    return int(at(segment.offsets, piece + 1) - at(segment.offsets, piece))


@allocating
def bound_series(work: Work, level: Level, slots: Slots, marks: Narrow) -> int:
    """Mark each series with its bound and promise. Returns how many there are."""
    segment, cost, tile, starts = work.segment, work.probe.cost, work.points.tile, work.starts
    channels, span = len(segment.centre), segment.extent[2]
    sums, table = (
        np.empty((work.extent[1] + 1, channels, 3)),
        np.empty(work.extent[1] // span * channels * 3, np.float32),
    )
    bounds, promises, count = marks[0], marks[1], 0
    for local in range(0, slots.count, WIDTH):
        first = slot_of(slots, local)
        size = min(slots.total - first, WIDTH)
        if size <= 0:
            store(bounds, local, np.nan)
            continue
        for lane in range(2 * WIDTH):
            piece = series_in(slots, segment, min(first + lane, slots.total - 1))[1]
            put(starts, lane, at(segment.first_frame, piece) * channels)
        shortest, longest = _length(slots, segment, first), _length(slots, segment, first + size - 1)
        if cover(level, work.question.metric, work.extent, shortest, longest):
            _accumulate(level, channels, level.filled[1], sums)
            _tabulate(sums, 0, span, level.filled[1] // span, table)
        gather(segment.frames, starts, shortest // span, channels, work.probe.gains[0], tile)
        bound = unwarped = like(tile, 0)
        for cell in range(shortest // span * channels):
            value = at(tile, cell)
            bound = bound + term(outside(value, at(table, 3 * cell), at(table, 3 * cell + 1)), cost, 0)
            unwarped = unwarped + term(value - at(table, 3 * cell + 2), cost, 0)
        store(bounds, local, where(mask_of((1 << size) - 1), bound * span, np.nan))
        store(promises, local, (bound + unwarped * _UNWARPED_SHARE) * span)
        count += size
    return count


@allocating
def _window_table(level: Level, channels: int, frames: int) -> Any:
    """For each channel and each frame of a group but the first, the means that its 16 windows compare it with."""
    length = level.band.length
    sums, table = np.empty((length + 1, channels, 3)), aligned(3 * channels * frames, np.float32)
    _accumulate(level, channels, length if frames else 0, sums)
    for channel in range(channels):
        for frame in range(frames):
            cell = 3 * (channel * frames + frame)
            for lane in range(WIDTH):
                row = (frame + 1) * FRAME - lane
                inside = min(max(row, 0), length - FRAME)
                for kind in range(3):
                    table[cell + kind, lane] = (
                        sums[inside + FRAME, channel, kind] - sums[inside, channel, kind]
                    ) / FRAME
                if row != inside:
                    table[cell, lane], table[cell + 1, lane] = -np.inf, np.inf
    return table


@inner
def _bound_each_window(work: Work, table: Narrow, base: int, bounds: Narrow, promises: Narrow) -> None:
    """For consecutive groups from `base` on, with a window in each lane."""
    segment, cost, (length, channels), scores = work.segment, work.probe.cost, work.question.query.shape, work.strip
    frames, zero = length // FRAME, like(table, 0)
    for group in range(len(bounds)):
        bound, unwarped, trusted, row = zero, zero, ALL_LANES, base + group * WIDTH
        for channel in range(channels):
            pivot, shrink = at(segment.centre, channel), 1 / at(segment.unit, channel)
            gain, shift = like(table, work.probe.gains[0, channel]), zero
            if work.question.zscore:
                first = channel * segment.planar.shape[1] + row
                pivot, shrink, slope, offset, sound = window_scaling(segment.planar, first, length, table)
                gain, shift, trusted = gain * slope, gain * offset, trusted & sound
            first = channel * segment.means.shape[1] + row // FRAME + 1
            for frame in range(0, frames, WIDTH):
                store(
                    scores, frame, lesser(greater((load(segment.means, first + frame) - pivot) * shrink, -CLIP), CLIP)
                )
            frame = 0
            while opaque(frame) < frames:
                value, cell = gain * at(scores, frame) + shift, 3 * (channel * frames + frame)
                bound = bound + term(outside(value, at(table, cell), at(table, cell + 1)), cost, 0)
                unwarped, frame = unwarped + term(value - at(table, cell + 2), cost, 0), frame + 1
        put(bounds, group, least(where(mask_of(trusted), bound, 0)) * FRAME)
        put(promises, group, least(bound + unwarped * _UNWARPED_SHARE) * FRAME)


@inner
def _bound_whole_groups(work: Work, table: Narrow, base: int, bounds: Narrow, promises: Narrow) -> None:
    """As above but with a group in each lane, against the envelope of all its windows. Writes whole vectors."""
    frames, cost, channels = work.segment.frames, work.probe.cost, len(work.question.scale)
    groups = len(frames) // (2 * channels)
    for group in range(0, len(bounds), WIDTH):
        bound = unwarped = like(work.notes, 0)
        for channel in range(channels):
            gain = work.probe.gains[0, channel]
            for frame in range(len(table) // (3 * channels)):
                value = load(frames, (2 * channel + frame % 2) * groups + base // WIDTH + group + 1 + frame // 2) * gain
                cell = 3 * (frame * channels + channel)
                bound = bound + term(outside(value, at(table, cell), at(table, cell + 1)), cost, 0)
                unwarped = unwarped + term(value - at(table, cell + 2), cost, 0)
        store(bounds, group, bound * FRAME)
        store(promises, group, (bound + unwarped * _UNWARPED_SHARE) * FRAME)


@allocating
def bound_windows(work: Work, fine: Level, grouped: Level, slots: Slots, marks: Narrow) -> int:
    """Mark each group with a bound on all its windows, and a promise. Returns how many windows there are."""
    length, channels = work.question.query.shape
    together = grouped.band.shift > 0 and length >= _LONG_WINDOW
    cover(grouped if together else fine, work.question.metric, work.extent, length, length)
    table = _window_table(fine, channels, 0 if together else length // FRAME)
    frames = (length - WIDTH) // FRAME * together
    sums, shared = np.empty((length + 1, channels, 3)), np.empty(3 * frames * channels, np.float32)
    if together:
        _accumulate(grouped, channels, length, sums)
        _tabulate(sums, WIDTH, FRAME, frames, shared)
    unit, local, count, span = np.empty(1, UNIT)[0], 0, 0, 0
    while local < slots.count and slot_of(slots, local) < slots.total:
        slot = slot_of(slots, local)
        span = describe(slots, work.segment, slot, span, unit)
        size = min(slots.links[span + 1] - slot, slots.run - local % slots.run)
        bounds, promises = marks[0, local : local + size], marks[1, local : local + size]
        if together:
            _bound_whole_groups(work, shared, unit.base, bounds, promises)
        else:
            _bound_each_window(work, table, unit.base, bounds, promises)
        stop = min(unit.start + size * WIDTH, slots.spans.stop[span] - length + 1)
        local, count = local + size, count + stop - max(unit.start, slots.spans.start[span])
    marks[0, local:], marks[1, local:] = np.nan, np.inf
    return count
