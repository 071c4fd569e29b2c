"""The first stage, which sees every candidate: its stored PAA against the PAA of the query's envelope.

A term is convex in the value and both edges of the envelope, so averaging them over a frame only lowers the sum.
The promise adds a little of the unwarped distance, because the bound alone is often zero.
"""

from typing import Any

import numpy as np

from tsindex.warping.costs import Cost, apart, outside, term
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, like, load, mask_of, put, store, where
from tsindex.warping.levels import Level, aligned, cover
from tsindex.warping.machine import opaque, peek, rarely
from tsindex.warping.moments import fill_ranges, range_at, scores_within
from tsindex.warping.recurrence import STOP
from tsindex.warping.slots import BOUNDS, PROMISES, RANGES, UNIT, Slots, describe, series_in, slot_of
from tsindex.warping.summary import FRAME
from tsindex.warping.tiles import Work, gather
from tsindex.warping.types import Floats, Narrow, Segment

_UNWARPED_SHARE = 0.05


@inlined
def _add(bound: Any, unwarped: Any, leaving: Any, gap: Any, cost: Cost) -> tuple[Any, Any]:
    if rarely(not cost.plain):
        return bound + term(leaving, cost, 0), unwarped + term(gap, cost, 0)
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
def _length(slots: Slots, segment: Segment, slot: int) -> int:
    piece = series_in(slots, segment, slot)[1]
    return int(at(segment.offsets, piece + 1) - at(segment.offsets, piece))


@allocating
def bound_series(work: Work, level: Level, slots: Slots) -> int:
    """Mark each series with its bound and promise. Returns how many there are."""
    segment, cost, tile, gains = work.segment, work.probe.cost, work.points.tile, work.probe.gains[0]
    channels, span, (shortest, longest) = len(segment.centre), segment.extent[2], work.extent
    sums, table = np.empty((longest + 1, channels, 3)), np.empty(longest // span * channels * 3, np.float32)
    bounds, promises, frames, count = work.marks[BOUNDS], work.marks[PROMISES], shortest // span, 0
    in_order = not len(slots.links) and slots.total == len(segment.by_length)
    starts = work.starts[:WIDTH] if in_order else work.starts
    for local in range(0, slots.size, WIDTH):
        first = slot_of(slots, local)
        size = min(slots.total - first, WIDTH)
        if size <= 0:
            store(bounds, local, np.nan)
            continue
        if in_order:
            for lane in range(WIDTH):
                put(starts, lane, min(first + lane, slots.total - 1) * frames * channels)
        else:
            for lane in range(2 * WIDTH):
                piece = series_in(slots, segment, min(first + lane, slots.total - 1))[1]
                put(starts, lane, at(segment.first_frame, piece) * channels)
        if len(slots.links) or not count:
            shortest, longest = _length(slots, segment, first), _length(slots, segment, first + size - 1)
            frames = shortest // span
            if cover(level, work.question.metric, work.extent, shortest, longest):
                _accumulate(level, channels, level.filled[1], sums)
                _tabulate(sums, span, level.filled[1] // span, table)
        gather(segment.frames, starts, frames, channels, gains, tile)
        bound = unwarped = like(tile, 0)
        for cell in range(frames * channels):
            value = at(tile, cell)
            leaving = outside(value, at(table, 3 * cell), at(table, 3 * cell + 1))
            bound, unwarped = _add(bound, unwarped, leaving, value - at(table, 3 * cell + 2), cost)
        store(bounds, local, where(mask_of((1 << size) - 1), bound * span, np.nan))
        store(promises, local, (bound + unwarped * _UNWARPED_SHARE) * span)
        count += size
    return count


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
def _keep_ranges(out: Narrow, channel: int, ranges: Narrow, subgroups: int) -> None:
    """Note the range of each whole group, for the stages of boxes."""
    for part in range(4):
        extreme, cell = at(ranges, part), part + 4
        while opaque(cell) < 4 * subgroups:
            extreme = greater(extreme, at(ranges, cell)) if part % 2 else lesser(extreme, at(ranges, cell))
            cell += 4
        put(out, RANGES + 4 * channel + part, extreme)


@inlined
def _bound_groups(work: Work, table: Narrow, first: int, ranges: Narrow, out: Narrow) -> None:
    """The marks of 16 consecutive groups, one a lane, as the cells of `out`."""
    segment, cost, (subgroups, channels, frames, _) = work.segment, work.probe.cost, table.shape
    groups, values, means = len(segment.frames) // (2 * channels), work.points.tile, table[0, 0, 0]
    for channel in range(channels):
        gain, frame = work.probe.gains[0, channel], 1
        while opaque(frame) <= frames:
            place = (2 * channel + frame % 2) * groups + first + frame // 2
            put(values, channel * frames + frame - 1, load(segment.frames, place) * gain)
            frame += 1
        if work.question.zscore:
            own = ranges[4 * channel * subgroups :]
            fill_ranges(segment, channel, first, len(work.question.query), WIDTH // subgroups, gain, own)
            _keep_ranges(out, channel, own, subgroups)
    least = promise = like(values, np.inf)
    for subgroup in range(subgroups):
        bound = unwarped = like(values, 0)
        cell, mean = 0, 3 * subgroup * channels * frames
        for channel in range(channels * work.question.zscore):
            scaling = range_at(ranges, channel * subgroups + subgroup)
            while opaque(cell) < (channel + 1) * frames:
                low, high = scores_within(at(values, cell), at(values, cell), scaling)
                leaving = apart(low, high, at(means, mean), at(means, mean + 1))
                bound, unwarped = _add(bound, unwarped, leaving, (low + high) * 0.5 - at(means, mean + 2), cost)
                cell, mean = cell + 1, mean + 3
        while opaque(cell) < channels * frames:
            leaving = outside(at(values, cell), at(means, mean), at(means, mean + 1))
            bound, unwarped = _add(bound, unwarped, leaving, at(values, cell) - at(means, mean + 2), cost)
            cell, mean = cell + 1, mean + 3
        least, promise = lesser(least, bound), lesser(bound + unwarped * _UNWARPED_SHARE, promise)
    put(out, BOUNDS, least * FRAME)
    put(out, PROMISES, promise * FRAME)


@inner
def _mark_groups(work: Work, slots: Slots, table: Narrow, ranges: Narrow, ready: Narrow, unit: Any) -> int:
    """Short spans that lie close together share the marks that are `ready`, which begin at group `first`."""
    marks, local, count, span, first = work.marks, 0, 0, 0, -WIDTH
    while local < slots.size and slot_of(slots, local) < slots.total and not peek(work.board.signals, STOP):
        span = describe(slots, work.segment, local, span, unit)
        size, group = (
            min(slots.links[span + 1] - slot_of(slots, local), slots.run - local % slots.run),
            unit.base // WIDTH,
        )
        last = min(unit.start + size * WIDTH, slots.spans.stop[span] - slots.window + 1)
        count, stop = count + last - max(unit.start, slots.spans.start[span]), local + size
        while local < stop:
            if not first <= group < first + WIDTH:
                first = group
                _bound_groups(work, table, first, ranges, ready)
            for row in range(len(marks)):
                store(marks, row * marks.shape[1] + local, load(ready, row * WIDTH + group - first))
            step = min(stop - local, first + WIDTH - group)
            local, group = local + step, group + step
    marks[BOUNDS, local:], marks[PROMISES, local:] = np.nan, np.inf
    return count


@allocating
def bound_windows(work: Work, level: Level, slots: Slots) -> int:
    """Mark each group with a bound on all its windows, and a promise. Returns how many windows there are."""
    (length, channels), step = work.question.query.shape, 1
    # Neighbours share a bound while that widens their band by little.
    while step < WIDTH and step * (48 if work.question.zscore else 24) <= length:
        step *= 2
    cover(level, work.question.metric, work.extent, length, length)
    ranges, ready = aligned(4 * channels * WIDTH // step, np.float32), aligned(len(work.marks) + 1, np.float32)
    return _mark_groups(work, slots, _window_table(level, channels, step), ranges, ready, np.empty(1, UNIT)[0])
