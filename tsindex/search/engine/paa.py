"""The first stage of a search, which bounds every candidate, and the queue that then hands them out best first.

The bound compares a candidate's PAA (the means of its frames) with the PAA of the query's envelope. A term of LB_MV is
convex in the value and in both edges of the envelope, so averaging them over a frame can only lower the sum.

Each unit also gets a *priority*, which estimates its rank: lower is better. The bound alone is often zero, so the
priority adds a little of the unwarped distance.
"""

from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, inlined, inner, jitable, separate_kernel
from tsindex.search.engine.interface import Floats32, Ints32
from tsindex.search.engine.layout import BASE, FRAME, LENGTH, ROW
from tsindex.search.engine.moments import fill_moment_ranges, normalised_interval, range_at
from tsindex.search.engine.query import LONGEST, PreparedQuery, Query, QueryLevel, fit_level, float32_cost, make_level
from tsindex.search.engine.recurrence import Cost, Four, add_term, gap_between_intervals, gap_to_interval
from tsindex.search.engine.segment_table import SegmentTable
from tsindex.search.engine.simd import (
    WIDTH,
    array_at,
    as_cell,
    at,
    atomic_load,
    bits,
    count_bits,
    greater,
    lesser,
    load,
    lowest_bit,
    min_of_lanes,
    new_tile,
    nonzero,
    opaque,
    prefetch,
    put,
    rarely,
    where,
)
from tsindex.search.engine.threads import STOP
from tsindex.search.engine.topk import choose_best, safe_spacing

UNIT = np.dtype([(name, np.int32) for name in ("base", "row", "length", "lanes", "part", "slot")])
"""A whole series or a group of windows on its way through the cascade.

`base` and `row` are its first row in `values32` and in `values`, `lanes` is a bit mask of its candidates, and `slot` is
its place in the queue.
"""

SEED = -1.0
"""The priority of the units that go before all others."""

UNWARPED_SHARE = 0.05
"""How much of the unwarped distance a priority adds to the bound."""

_SHORT_WINDOW = 3 * FRAME
"""Centred windows with fewer rows than this have too few frames for a useful bound."""

_MOST_KEPT_CELLS = 1 << 19
"""The limit on `UnitQueue.kept_ranges`: 32 MB for each thread."""


class UnitQueue(NamedTuple):
    """A *slot* for each unit in the selected blocks of a segment table, numbered `block * 16 + lane`.

    A slot is *live* while its bound is within the float32 limit of its part. A bound of NaN marks one that is empty or
    has been taken.

    Attributes:
        bounds: A tile of the units' lower bounds, with a cell for each block.
        priorities: A tile of their priorities.
        ranges: For centred windows, a tile with the `MomentRange` of each group, by block and channel.
        owners: The part that each block belongs to.
        first_block: The block at which each part starts.
        kept_ranges: Usually empty. Where many queries of one length use the queue, it keeps the `MomentRange` of each
            subgroup from one to the next. A block's first number is NaN until they have been computed.
    """

    bounds: Floats32
    priorities: Floats32
    ranges: Floats32
    owners: Ints32
    first_block: Ints
    kept_ranges: Floats32


@jitable
def _subgroup_size(query: Query) -> int:
    """How many neighbouring windows share a bound: as many as widen their band by only a small part of their length."""
    step = 1
    while step < WIDTH and step * (48 if query.centres else 24) <= query.window:
        step *= 2
    return step


@lru_cache(8)
def _number_blocks(block_counts: tuple[int, ...]) -> tuple[Ints32, Ints]:
    """`owners` and `first_block` for parts with these numbers of blocks. Successive searches usually have the same."""
    return np.arange(len(block_counts), dtype=np.int32).repeat(block_counts), np.array([0, *accumulate(block_counts)])


def make_queue(query: Query, table: SegmentTable, *, is_reused: bool = False) -> UnitQueue:
    """An unfilled queue. `is_reused` says that other queries with the same length and options will follow."""
    owners, first_block = _number_blocks(tuple(table.block_counts))
    blocks, ranges = len(owners), 4 * len(query.scale) if query.centres and query.window else 0
    cells = np.empty((blocks * (2 + ranges), WIDTH), np.float32)
    kept = cells[:0]
    if is_reused and (size := blocks * ranges * WIDTH // _subgroup_size(query)) <= _MOST_KEPT_CELLS:
        kept = np.full((size, WIDTH), np.nan, np.float32)
    return UnitQueue(cells[:blocks], cells[blocks : 2 * blocks], cells[2 * blocks :], owners, first_block, kept)


@inlined
def _add_frame(sums: Four, outside: Any, gap: Any, cost: Cost) -> Four:
    """Add one frame's terms to the bound, `sums[0] + sums[1]`, and to the unwarped distance, `sums[2] + sums[3]`.

    The two halves of each take turns, so that an addition does not wait for the one before it.
    """
    if rarely(not cost.plain):
        return sums[1], add_term(sums[0], outside, cost, 0), sums[3], add_term(sums[2], gap, cost, 0)
    return sums[1], sums[0] + outside * outside, sums[3], sums[2] + gap * gap


@inlined
def _bound_and_priority(sums: Four) -> tuple[Any, Any]:
    bound = sums[0] + sums[1]
    return bound, bound + (sums[2] + sums[3]) * UNWARPED_SHARE


@inner
def _fill_running_sums(level: QueryLevel, channels: int, rows: int, sums: Floats) -> None:
    """Fill `sums[row, channel]` with running sums of the envelope's two edges and of the query, stretched to `rows`."""
    step = level.band.length / rows
    sums[0] = 0
    for row in range(rows):
        middle = int(row * step) * channels
        for channel in range(channels):
            cell = row * channels + channel
            sums[row + 1, channel, 0] = sums[row, channel, 0] + at(level.envelope, 2 * cell)
            sums[row + 1, channel, 1] = sums[row, channel, 1] + at(level.envelope, 2 * cell + 1)
            sums[row + 1, channel, 2] = sums[row, channel, 2] + at(level.values, middle + channel)


@inner
def _fill_frame_means(sums: Floats, span: int, frames: int, table: Floats32) -> None:
    """Fill the flat `table[frame, channel, 3]` with the means of those three over frames of `span` rows."""
    step = sums.shape[1] * 3
    for frame in range(frames):
        before, after = sums[frame * span, 0], sums[(frame + 1) * span, 0]
        for cell in range(step):
            put(table, frame * step + cell, (at(after, cell) - at(before, cell)) / span)


@inlined
def _locate_block(queue: UnitQueue, parts: Any, block: int) -> tuple[int, int, Any]:
    """A block's part, its number within that part's segment, and a mask of its selected units."""
    owner = at(queue.owners, block)
    part, local = parts[np.uint64(owner)], block - at(queue.first_block, owner)
    lanes = load(array_at(part.lanes, np.uint16), local * WIDTH)
    return owner, at(array_at(part.blocks, np.int32), local), nonzero(lanes)


@inlined
def _store_bounds(queue: UnitQueue, block: int, selected: Any, bound: Any, priority: Any) -> None:
    put(queue.bounds, block, where(selected, bound, np.nan))
    put(queue.priorities, block, priority)


@inlined
def _bound_block(
    frames: Floats32, count: int, scaling: Floats32, table: Floats32, cost: Cost, zero: Any
) -> tuple[Any, Any]:
    """The bounds and priorities of one block of whole series, over `count` frames of one row each."""
    channels, channel, sums = len(cost.weights), 0, (zero, zero, zero, zero)
    while opaque(channel) < channels:
        gain, shift, cell = at(scaling, 2 * channel), at(scaling, 2 * channel + 1), channel
        while opaque(cell) < count * channels:
            value = load(frames, cell * WIDTH) * gain + shift
            outside = gap_to_interval(value, at(table, 3 * cell), at(table, 3 * cell + 1))
            sums = _add_frame(sums, outside, value - at(table, 3 * cell + 2), cost)
            cell += channels
        channel += 1
    return _bound_and_priority(sums)


@inner
def _bound_series_blocks(
    query: Query, prepared: PreparedQuery, parts: Any, queue: UnitQueue, blocks: Any, buffers: Any
) -> None:
    """The loop of `bound_series`. It is a function of its own so that it can be compiled without reference counts."""
    (level, cost, sums, table), channels, tabulated = buffers, len(query.scale), 0
    for block in range(*blocks):
        owner, number, selected = _locate_block(queue, parts, block)
        part = parts[np.uint64(owner)]
        span, first_frame, units = part.frame_rows, array_at(part.first_frame, np.int64), array_at(part.units, np.int32)
        # The means of the envelope depend on the lengths in the block, and on the part's rows in a frame.
        if rarely(prepared.extent[0] < prepared.extent[1] or span != tabulated):
            shortest = max(at(units, 3 * WIDTH * number + LENGTH), prepared.extent[0])
            longest = min(at(units, 3 * WIDTH * (number + 1) - 3 + LENGTH), prepared.extent[1])
            if fit_level(level, prepared.values32, query.metric, prepared.extent, shortest, longest):
                _fill_running_sums(level, channels, level.sizes[LONGEST], sums)
                tabulated = 0
            if span != tabulated:
                _fill_frame_means(sums, span, level.sizes[LONGEST] // span, table)
                tabulated = span
        first, count = at(first_frame, number), at(first_frame, number + 1) - at(first_frame, number)
        frames = array_at(part.frames + 4 * first * channels * WIDTH, np.float32)
        bound, priority = _bound_block(
            frames, count, prepared.scaling[np.uint64(owner)], table, cost, as_cell(queue.bounds, 0)
        )
        _store_bounds(queue, block, selected, bound * span, priority * span)


@separate_kernel
def bound_series(
    query: Query, prepared: PreparedQuery, parts: Any, queue: UnitQueue, signals: Ints, first: int, stop: int
) -> None:
    """Give a bound and a priority to each whole series in the blocks from `first` to `stop`."""
    channels, longest = len(query.scale), prepared.extent[1]
    level = make_level(prepared.values32, channels, 1, 1, 0, longest)
    sums, table = np.empty((longest + 1, channels, 3)), np.empty(longest * channels * 3, np.float32)
    _bound_series_blocks(query, prepared, parts, queue, (first, stop), (level, float32_cost(query.metric), sums, table))


@allocating
def _window_table(level: QueryLevel, channels: int, step: int) -> Floats32:
    """The means of the query's envelope that the frames of a group are compared with, as [subgroup, channel, frame, 3].

    A *subgroup* is `step` neighbouring windows, which share one bound. A frame lies at a different offset in each of
    them, so it gets the widest of the envelopes at those offsets, or no limit if it is not wholly inside all of them.
    The group's first frame is never used. The three numbers are the lower edge, the upper edge and the query itself.
    """
    length = level.band.length
    sums = np.empty((length + 1, channels, 3))
    table = np.empty((WIDTH // step, channels, length // FRAME, 3), np.float32)
    _fill_running_sums(level, channels, length, sums)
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


@allocating
def _row_table(level: QueryLevel, channels: int) -> Floats32:
    """Like `_window_table`, where each window is a subgroup and each of its own rows is a frame."""
    table = np.empty((WIDTH, channels, level.band.length, 3), np.float32)
    for subgroup in range(WIDTH):
        for channel in range(channels):
            for row in range(level.band.length):
                entry, cell = table[subgroup, channel, row], row * channels + channel
                entry[0], entry[1] = at(level.envelope, 2 * cell), at(level.envelope, 2 * cell + 1)
                entry[2] = at(level.values, cell)
    return table


@inlined
def _uses_rows(query: Query) -> bool:
    """Whether the first stage compares each window's rows instead of frames. With a wide band, neither bounds much."""
    return query.centres and 3 * query.metric.radius <= query.window < _SHORT_WINDOW


@inlined
def _load_frames(query: Query, part: Any, block: int, channel: int, scaling: Floats32, values: Floats32) -> None:
    """Fill `values` with one channel's frames, or rows, for the 16 groups of a block of the part's segment."""
    gain, shift, groups = at(scaling, 2 * channel), at(scaling, 2 * channel + 1), part.rows // WIDTH
    if _uses_rows(query):
        for row in range(query.window + WIDTH - 1):
            place = (channel * WIDTH + row % WIDTH) * groups + block * WIDTH + row // WIDTH
            put(values, row, load(array_at(part.phases, np.float32), place) * gain + shift)
        return
    frames, frame = query.window // FRAME, 1
    for parity in range(2):
        prefetch(part.frames + 4 * ((2 * channel + parity) * groups + (block + 3) * WIDTH + frames // 2))
    while opaque(frame) <= frames:
        place = (2 * channel + (frame & 1)) * groups + block * WIDTH + (frame >> 1)
        put(values, frame - 1, load(array_at(part.frames, np.float32), place) * gain + shift)
        frame += 1


@inlined
def _store_group_range(out: Floats32, first: int, ranges: Floats32, subgroups: int) -> None:
    """Merge the moment ranges of a group's subgroups into one, which the stages of boxes will need."""
    for side in range(4):
        extreme, cell = at(ranges, side), side + 4
        while opaque(cell) < 4 * subgroups:
            extreme = greater(extreme, at(ranges, cell)) if side % 2 else lesser(extreme, at(ranges, cell))
            cell += 4
        put(out, first + side, extreme)


@inlined
def _bound_groups(
    query: Query, values: Floats32, ranges: Floats32, table: Floats32, bias: float, cost: Cost
) -> tuple[Any, Any]:
    """The bounds and priorities of the 16 groups whose frames are `values`. Each is the least over its subgroups."""
    (subgroups, channels, frames, _), means = table.shape, table[0, 0, 0]
    uses_rows, least = _uses_rows(query), as_cell(values, np.inf)
    best = least
    for subgroup in range(subgroups):
        zero = as_cell(values, 0)
        sums = zero, zero, zero, zero
        cell, mean = 0, 3 * subgroup * channels * frames
        for channel in range(channels * query.centres):
            scaling = range_at(ranges, channel * subgroups + subgroup)
            cell = channel * (frames + WIDTH - 1) + subgroup if uses_rows else channel * frames
            stop = cell + frames
            while opaque(cell) < stop:
                low, high = normalised_interval(at(values, cell), at(values, cell), scaling, bias)
                outside = gap_between_intervals(low, high, at(means, mean), at(means, mean + 1))
                sums = _add_frame(sums, outside, (low + high) * 0.5 - at(means, mean + 2), cost)
                cell, mean = cell + 1, mean + 3
        # Centred windows have used up all the cells by now.
        while opaque(cell) < channels * frames:
            outside = gap_to_interval(at(values, cell), at(means, mean), at(means, mean + 1))
            sums = _add_frame(sums, outside, at(values, cell) - at(means, mean + 2), cost)
            cell, mean = cell + 1, mean + 3
        bound, priority = _bound_and_priority(sums)
        least, best = lesser(least, bound), lesser(priority, best)
    return (least, best) if uses_rows else (least * FRAME, best * FRAME)


@inner
def _bound_window_blocks(
    query: Query, prepared: PreparedQuery, parts: Any, queue: UnitQueue, blocks: Any, buffers: Any
) -> None:
    """The loop of `bound_windows`. It is a function of its own so that it can be compiled without reference counts."""
    table, cost, values, scratch, signals = buffers
    subgroups, channels, _, _ = table.shape
    cells = len(values) // channels
    for block in range(*blocks):
        owner, number, selected = _locate_block(queue, parts, block)
        if not bits(selected):
            put(queue.bounds, block, np.nan)
            continue
        part, scaling = parts[np.uint64(owner)], prepared.scaling[np.uint64(owner)]
        is_kept = len(queue.kept_ranges) > 0
        ranges = queue.kept_ranges[4 * block * channels * subgroups :] if is_kept else scratch
        needs_ranges = query.centres and (not is_kept or np.isnan(ranges[0, 0]))
        for channel in range(channels):
            _load_frames(query, part, number, channel, scaling, values[channel * cells :])
            if needs_ranges:
                own, gain = ranges[4 * channel * subgroups :], at(scaling, 2 * channel)
                fill_moment_ranges(
                    part, channel, number * WIDTH, query.window, WIDTH // subgroups, gain, query.standardises, own
                )
                _store_group_range(queue.ranges, 4 * (block * channels + channel), own, subgroups)
        bound, priority = _bound_groups(query, values, ranges, table, prepared.bias, cost)
        _store_bounds(queue, block, selected, bound, priority)
        if is_kept and prepared.margins[np.uint64(owner)].slack == np.inf:
            # This query is too large for float32, so its scaling is zero and the ranges would serve no other.
            ranges[0, 0] = np.nan
        if atomic_load(signals, STOP):
            break


@separate_kernel
def bound_windows(
    query: Query, prepared: PreparedQuery, parts: Any, queue: UnitQueue, signals: Ints, first: int, stop: int
) -> None:
    """Give a priority, and a bound on all its windows, to each group in the blocks from `first` to `stop`."""
    (length, channels), step = query.values.shape, _subgroup_size(query)
    level = make_level(prepared.values32[: length * channels], channels, 1, 1, 0, length)
    fit_level(level, prepared.values32, query.metric, prepared.extent, length, length)
    if _uses_rows(query):
        table, cells = _row_table(level, channels), length + WIDTH - 1
    else:
        table, cells = _window_table(level, channels, step), length // FRAME
    values, ranges = new_tile(channels * cells, np.float32), new_tile(4 * channels * WIDTH // step, np.float32)
    buffers = table, float32_cost(query.metric), values, ranges, signals
    _bound_window_blocks(query, prepared, parts, queue, (first, stop), buffers)


@inlined
def block_and_lane(slot: int) -> tuple[int, int]:
    return slot >> lowest_bit(WIDTH), slot & (WIDTH - 1)


@inlined
def _is_live(queue: UnitQueue, limits: Floats32, block: int) -> Any:
    return at(queue.bounds, block) <= at(limits, at(queue.owners, block))


@allocating
def mark_seeds(queue: UnitQueue, query: Query, signals: Ints) -> int:
    """Give the priority `SEED` to some good groups that lie far apart, and return their number.

    The best groups are usually neighbours, and windows give a threshold only once `k` of them are well spaced.
    """
    blocks, scratch, count = len(queue.owners), new_tile(1, np.float32), 0
    step = max(query.window // (WIDTH * WIDTH), blocks // (8 * (query.k + 4)), 1)
    rows, priorities = np.empty(blocks // step + 1, np.int64), np.empty(blocks // step + 1)
    for first in range(0, blocks, step):
        best, places = as_cell(scratch, np.inf), as_cell(scratch, 0)
        for block in range(first, min(first + step, blocks)):
            better = (at(queue.bounds, block) >= 0) & (at(queue.priorities, block) < best)
            best, places = where(better, at(queue.priorities, block), best), where(better, block - first, places)
        put(scratch, 0, places)
        priority = min_of_lanes(best)
        if priority < np.inf:
            lane = lowest_bit(bits(best <= priority))
            rows[count], priorities[count] = ((first + int(scratch[0, lane])) * WIDTH + lane) * WIDTH, priority
            count += 1
    chosen = np.empty(min(query.k + query.k // 4 + 2, count), np.int64)
    spacing = safe_spacing(query.spacing) + WIDTH - 1
    chosen = chosen[: choose_best(rows[:count], priorities[:count], spacing, chosen, signals)]
    for index in chosen:
        queue.priorities.reshape(-1)[rows[index] // WIDTH] = SEED
    return len(chosen)


@allocating
def choose_cutoff(queue: UnitQueue, share: int, shares: int, limits: Floats32, wanted: int) -> tuple[float, int]:
    """Choose the priority up to which the next round takes units, so that it gets about `wanted` of them.

    Only every `shares`-th block from `share` counts. Returns the cutoff, which is infinite if few more than `wanted`
    are left, and an estimate of the number of live slots.
    """
    blocks = len(queue.owners)
    sampling = max(min(wanted // 64, blocks // (256 * shares)), 1)
    # Fold the priorities into a short tile of minima. The best few seldom collide, so their quantile survives.
    size, place, alive = max(min(blocks, wanted // (4 * sampling)), 8), 0, 0
    folded = new_tile(size, np.float32)
    folded[:] = np.inf
    for block in range(share, blocks, shares * sampling):
        within = _is_live(queue, limits, block)
        alive += count_bits(bits(within)) * sampling
        put(folded, place, lesser(where(within, at(queue.priorities, block), np.inf), at(folded, place)))
        place = place + 1 if place + 1 < size else 0
    if alive <= wanted * (2 if limits[0] < np.inf else 1):
        return np.inf, alive
    # Find that quantile by a binary search on the leading bits of a float32.
    pattern = 0
    for bit in range(30, 16, -1):
        trial, below = np.int32(pattern | 1 << bit).view(np.float32), 0
        for place in range(size):
            below += count_bits(bits(at(folded, place) < trial))
        if below * sampling < wanted - wanted // 8 and trial < np.inf:
            pattern |= 1 << bit
    return float(np.int32(pattern + (1 << 17)).view(np.float32)), alive


@inlined
def _slots_within(queue: UnitQueue, limits: Floats32, cutoff: float, block: int) -> int:
    """A bit mask of the live slots of a block whose priority is within `cutoff`."""
    return int(bits((at(queue.priorities, block) <= cutoff) & _is_live(queue, limits, block)))


@inner
def find_slots(
    queue: UnitQueue, step: int, limits: Floats32, cutoff: float, block: int, most: int, found: Ints32
) -> tuple[int, int]:
    """List in `found` up to `most` live slots whose priority is within `cutoff`, in every `step`-th block from `block`.

    Returns their number and the block at which to go on.
    """
    count = 0
    while block < len(queue.owners):
        # Marking many blocks before reading any spares a branch for each that the processor could not predict.
        first, marked, marks = block, 0, 0
        while opaque(marked) < 63 and block < len(queue.owners):
            marks |= (_slots_within(queue, limits, cutoff, block) != 0) << marked
            marked, block = marked + 1, block + step
        while marks:
            own, marks = first + step * lowest_bit(marks), marks & (marks - 1)
            chosen = _slots_within(queue, limits, cutoff, own)
            stop = count + count_bits(chosen)
            # So does writing four at a time, needed or not.
            while count < stop:
                for place in range(count, count + 4):
                    put(found, place, own * WIDTH + lowest_bit(chosen))
                    chosen &= chosen - 1
                count += 4
            count = stop
            if count >= most:
                return most, own
    return count, block


@inner
def take_units(queue: UnitQueue, parts: Any, window: int, found: Ints32, units: Any) -> None:
    """Fill `units` from the slots that were `found`, and take those out of the queue."""
    for index, unit in enumerate(units):
        unit.slot = at(found, index)
        block, lane = block_and_lane(unit.slot)
        put(queue.bounds[0], unit.slot, np.nan)
        unit.part = at(queue.owners, block)
        part = parts[np.uint64(unit.part)]
        block -= at(queue.first_block, unit.part)
        unit.lanes = at(array_at(part.lanes, np.uint16), block * WIDTH + lane)
        table, row = array_at(part.units, np.int32), at(array_at(part.blocks, np.int32), block) * WIDTH + lane
        unit.base, unit.row = at(table, 3 * row + BASE), at(table, 3 * row + ROW)
        unit.length = window + at(table, 3 * row + LENGTH)
