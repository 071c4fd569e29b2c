"""The float32 stages of a search, which discard most of the candidates that the PAA bound leaves.

Units are taken from the queue in rounds of growing size, best first, so that the threshold falls early. Each batch of
them passes through ever tighter and costlier lower bounds, and at last through DTW in float32. What survives is a
*hit*, which has bounds on its distance and waits for float64.

Which bounds help depends on the data and on the threshold. So an optional stage that discards too few units lets the
next ones pass untried, and tries again later.

The module first fills tiles, then runs one stage on a batch, and ends with `run_cascade`, which runs the rounds.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, allocating_jitable, inlined, inner, jitable, separate_kernel
from tsindex.search.engine.interface import ENVELOPES, FLOAT32, GROUPS, PAA, Floats32
from tsindex.search.engine.layout import boxes_at, envelope_radius, envelopes_at
from tsindex.search.engine.moments import normalised_interval, range_at, window_moments
from tsindex.search.engine.paa import (
    SEED,
    UNIT,
    UnitQueue,
    block_and_lane,
    choose_cutoff,
    find_slots,
    mark_seeds,
    take_units,
)
from tsindex.search.engine.query import (
    PreparedQuery,
    Query,
    QueryLevel,
    distance_range,
    fit_level,
    float32_cost,
    float32_limit,
    make_level,
    make_paa_level,
)
from tsindex.search.engine.recurrence import STRIP, Cost, DtwBuffers, PathEnds, dtw_tile, fit_band_to_lanes, lb_mv_tile
from tsindex.search.engine.segment_table import position_of
from tsindex.search.engine.simd import (
    WIDTH,
    array_at,
    as_cell,
    at,
    atomic_load,
    bits,
    count_bits,
    floor,
    greater,
    groups_of,
    lesser,
    load,
    lowest_bit,
    mask_of,
    nanoseconds,
    new_tile,
    opaque,
    prefetch,
    put,
    rarely,
    sqrt,
    store,
    transpose,
    where,
)
from tsindex.search.engine.threads import STOP
from tsindex.search.engine.topk import HIT, TopK, tighten_threshold

BATCH = 1024
"""The most units that go through the stages together."""

EVERY_UNIT = 1 << 60
"""The size of a round that takes all the live units."""

STAGE_STATISTICS = np.dtype([(name, np.float64) for name in ("candidates", "left", "seconds", "skip")])
"""One thread's totals for a stage, as in `Stage`, and how many units the stage last let pass untried."""

_ROUND_GROWTH, _WINDOW_ROUND_GROWTH = 4, 2
"""Each round is this many times the last. Well-spaced windows are slow to turn up, so their threshold falls longer."""

_BETWEEN_ROUNDS = -1
_SLICE_NANOSECONDS = 5e7
_ALL_LANES = (1 << WIDTH) - 1

_NEEDED_SHARE = 0.3
"""The share of its units that an optional stage must discard to go on running."""

# A stage's credit is how many more units it has discarded than that share. It pauses when the credit runs out.
_FIRST_CREDIT, _MOST_CREDIT = 1.5, 8
_FIRST_SKIP, _LONGEST_SKIP = 2 * WIDTH, 1024


class CascadeState(NamedTuple):
    """One query against one segment table, with one thread's working memory.

    Attributes:
        query: The query and its options.
        prepared: The query in float32 units.
        parts: The records of the segment table.
        ranges: The moment ranges from the queue.
        cost: The cost of a cell in float32.
        limits: For each part, the threshold as a float32 sum.
        points: The tile of candidates, as points.
        boxes: The same memory, as boxes.
        spare: A tile for the points that boxes are made from, or for the moment ranges of the units in the tile.
        scratch: Two cells for numbers that are read or written one lane at a time.
        scaling: A tile with each lane's gain and shift for each channel.
        channels: The channel of each successive cell of a tile: row 0 for points, and row 1 for boxes.
        origins: For each part, the address of the array that the current stage reads.
        sources: The addresses of the 16 units in the tile, and of the next 16.
        rows32: One channel of the rows of a group, in float32.
        rows64: The same in float64.
    """

    query: Query
    prepared: PreparedQuery
    parts: Any
    ranges: Floats32
    cost: Cost
    limits: Floats32
    points: DtwBuffers
    boxes: DtwBuffers
    spare: Floats32
    scratch: Floats32
    scaling: Floats32
    channels: Ints
    origins: Ints
    sources: Ints
    rows32: Floats32
    rows64: Floats


@allocating
def make_state(query: Query, prepared: PreparedQuery, parts: Any, ranges: Floats32, signals: Ints) -> CascadeState:
    (length, channels), rows = query.values.shape, prepared.extent[1] + WIDTH + 2 * STRIP
    # Centred windows are compared in groups as boxes of one row, which take twice the cells that points do.
    sides = 2 if query.window and query.centres else 1
    cells = (rows * channels + WIDTH) // 2 * 2
    tile, spare_cells = new_tile(cells * sides, np.float32), cells if query.window else 0
    points = DtwBuffers(tile, new_tile(rows // STRIP, np.float32), new_tile(length, np.float32), signals)
    cycles, raw = np.empty((2, 2 * channels + WIDTH), np.int64), np.empty((1, length + 2 * WIDTH))
    for cell in range(2 * channels + WIDTH):
        cycles[0, cell], cycles[1, cell] = cell % channels, cell // 2 % channels
    raw[0, length:] = 0
    return CascadeState(
        query=query,
        prepared=prepared,
        parts=parts,
        ranges=ranges,
        cost=float32_cost(query.metric),
        limits=np.empty(len(parts), np.float32),
        points=points,
        boxes=DtwBuffers(tile.reshape(len(tile) // 2, 2, WIDTH), points.remaining, points.row, signals),
        spare=new_tile(spare_cells, np.float32),
        scratch=new_tile(2, np.float32),
        scaling=new_tile(2 * channels, np.float32),
        channels=cycles,
        origins=np.empty(len(parts), np.int64),
        sources=np.empty(2 * WIDTH, np.int64),
        rows32=np.empty(length + 2 * WIDTH, np.float32),
        rows64=raw,
    )


@inlined
def _clear_spare_rows(tile: Any, rows: int, row_cells: int) -> None:
    """Zero the rows that the last strip reads past the end. Stale bits there could be slow denormal numbers."""
    cell = rows * row_cells
    while opaque(cell) < groups_of(STRIP, rows) * STRIP * row_cells:
        put(tile, cell, 0)
        cell += 1


@inlined
def lengths_of(items: Any, scratch: Floats32) -> tuple[Any, int, int]:
    """The lengths of up to 16 units or hits as lanes, and the least and greatest of them."""
    shortest = longest = items[0].length
    put(scratch, 0, shortest)
    for lane, item in enumerate(items):
        if item.length != items[0].length:
            scratch[0, lane], shortest, longest = item.length, min(shortest, item.length), max(longest, item.length)
    return at(scratch, 0), shortest, longest


@inlined
def _load_part_scaling(state: CascadeState, units: Any) -> Any:
    """Give each lane the scaling of its unit's part, and return the lanes' limits. The units are in order of part."""
    limit, part = as_cell(state.scratch, 0), -1
    for lane in range(len(units) if units[0].part != units[-1].part else 1):
        if units[lane].part != part:
            part, later_lanes, cell = units[lane].part, mask_of(-1 << lane), 0
            limit = where(later_lanes, at(state.limits, part), limit)
            while opaque(cell) < len(state.scaling):
                own = at(state.prepared.scaling[np.uint64(part)], cell)
                put(state.scaling, cell, where(later_lanes, own, at(state.scaling, cell)))
                cell += 1
    return limit


@inlined
def _enclose(points: Floats32, width: int, rows: int, channels: int, boxes: Floats32) -> None:
    """Make `rows` boxes, each from `width` consecutive rows of points, which is one or two."""
    step = (width - 1) * channels
    for row in range(rows):
        cell = row * channels
        while opaque(cell) < (row + 1) * channels:
            a, b = at(points, cell + row * step), at(points, cell + (row + 1) * step)
            put(boxes, 2 * cell, lesser(a, b))
            put(boxes, 2 * cell + 1, greater(a, b))
            cell += 1


@inlined
def _unit_in(units: Any, lane: int) -> Any:
    """The unit in a lane. The last unit is repeated in the lanes that are left over."""
    return units[np.uint64(min(lane, len(units) - 1))]


@inlined
def _gather_units(state: CascadeState, level: QueryLevel, units: Any, rows: int, is_ragged: bool) -> None:
    """Fill the tile with the first 16 units, as the level's points or boxes, and prefetch the next 16.

    Boxes of one or two rows are not stored, but made here from points.
    """
    channels, tile, sources, width = len(state.query.scale), state.points.tile, state.sources, level.band.width
    sides, stored = (2, width) if width > 2 else (1, 1)
    row_cells = channels * sides
    lane = 0
    while opaque(lane) < 2 * WIDTH:
        unit = _unit_in(units, lane)
        put(sources, lane, at(state.origins, unit.part) + 4 * (unit.base >> lowest_bit(stored)) * row_cells)
        lane += 1
    target, stored_rows = (state.spare, width * rows) if sides < level.sides else (tile, rows)
    # A transposition fills 16 cells, which may begin anywhere in a row. `phase` is where, and so gives their channels.
    cycle = state.channels[np.uint64(sides - 1)]
    phase, step = 0, WIDTH % row_cells
    for offset in range(0, stored_rows * row_cells, WIDTH):
        if rarely(is_ragged):
            # A lane whose series has ended reads the same values again, since its segment may end there too.
            for lane in range(WIDTH):
                is_over = _unit_in(units, lane).length * row_cells <= offset * stored
                put(sources, lane, at(sources, lane) - (4 * WIDTH if is_over else 0))
        for lane in range(WIDTH, 2 * WIDTH):
            prefetch(at(sources, lane) + 4 * offset)
        transpose(sources, offset, cycle[np.uint64(phase) :], state.scaling, target)
        phase = phase + step if phase + step < row_cells else phase + step - row_cells
    if sides < level.sides:
        _enclose(target, width, rows, channels, tile)
    _clear_spare_rows(tile, rows, channels * level.sides)


@inlined
def _normalise_boxes(state: CascadeState, units: Any, rows: int) -> None:
    """Widen the boxes of up to 16 groups to hold the normalised values that any window of the group gives them."""
    channels, tile, ranges, lane = len(state.query.scale), state.points.tile, state.spare, 0
    # The queue has a group's ranges in the lane of its slot, so first copy them to its lane of this tile.
    queued, gathered = state.ranges[0], ranges[0]
    while opaque(lane) < WIDTH:
        block, own_lane = block_and_lane(_unit_in(units, lane).slot)
        first, cell = block * 4 * channels * WIDTH + own_lane, 0
        while opaque(cell) < 4 * channels * WIDTH:
            put(gathered, cell + lane, at(queued, first + cell))
            cell += WIDTH
        lane += 1
    for channel in range(channels):
        scaling, cell = range_at(ranges, channel), 2 * channel
        while opaque(cell) < 2 * rows * channels:
            low, high = normalised_interval(at(tile, cell), at(tile, cell + 1), scaling, state.prepared.bias)
            put(tile, cell, low)
            put(tile, cell + 1, high)
            cell += 2 * channels


@inlined
def _gather_centred_channel(state: CascadeState, unit: Any, channel: int, gain: float) -> int:
    """Fill one channel of the tile with the 16 windows of a group, each normalised by its own moments.

    Returns a bit mask of the lanes that are as accurate as the margin assumes. The others are left flat.
    """
    tile, raw, (length, channels) = state.points.tile, state.rows64, state.query.values.shape
    part, bias = state.parts[np.uint64(unit.part)], state.prepared.bias
    values = array_at(part.values + 8 * (unit.row * channels + channel), np.float64)
    rows = min(length + WIDTH, part.value_rows - unit.row)
    # Measuring from a row that the windows share avoids most cancellation.
    pivot = at(values, (min(length, WIDTH, rows) - 1) * channels)
    for row in range(rows):
        put(raw[0], row, at(values, row * channels) - pivot)
    raw[0, rows : length + WIDTH] = 0
    mean, variance, energy = window_moments(raw, length)
    spread = at(array_at(part.spread, np.float64), channel)
    if state.query.standardises and 1e-280 < energy < np.inf:
        is_accurate = (variance > energy * 1e-7) & (variance * 4e4 > mean * mean)
        shrink = 1 / np.sqrt(energy)
        slope = where(is_accurate, 1 / sqrt(as_cell(tile, variance * (shrink * shrink))), 0)
        gains, shifts = slope * gain, as_cell(tile, mean * -shrink) * slope * gain + bias
        for row in range(0, length + WIDTH - 1, WIDTH):
            store(state.rows32, row, load(raw, row) * shrink)
        for row in range(length):
            put(tile, row * channels + channel, load(state.rows32, row) * gains + shifts)
        return int(bits(is_accurate))
    # Under this test, the rounding of a float64 mean stays below the error that the margin allows for one spread.
    if not state.query.standardises and spread > 1e-140 and np.sqrt(energy * length) * length < 1e9 * spread:
        for row in range(length):
            put(tile, row * channels + channel, (load(raw, row) - mean) * (gain / spread) + bias)
        return _ALL_LANES
    for row in range(length):
        put(tile, row * channels + channel, bias)
    return _ALL_LANES if energy == 0 and spread > 1e-140 else 0


@inlined
def _gather_windows(state: CascadeState, unit: Any) -> int:
    """Fill the tile with the 16 windows of one group. Returns a bit mask of the lanes that float32 can bound."""
    tile, (length, channels) = state.points.tile, state.query.values.shape
    part, scaling = state.parts[np.uint64(unit.part)], state.prepared.scaling[np.uint64(unit.part)]
    accurate = _ALL_LANES
    for channel in range(channels):
        gain, shift = at(scaling, 2 * channel), at(scaling, 2 * channel + 1)
        if state.query.centres:
            lanes = _gather_centred_channel(state, unit, channel, gain)
            accurate &= lanes if state.query.metric.weights[channel] else _ALL_LANES
        else:
            values32 = array_at(part.values32 + 4 * (unit.base * channels + channel), np.float32)
            for row in range(length + WIDTH - 1):
                put(state.rows32, row, at(values32, row * channels))
            for row in range(length):
                put(tile, row * channels + channel, load(state.rows32, row) * gain + shift)
    _clear_spare_rows(tile, length, channels)
    return accurate


@inlined
def _prefetch_group(state: CascadeState, unit: Any) -> None:
    """Start to load what `_gather_windows` will read."""
    part, (length, channels) = state.parts[np.uint64(unit.part)], state.query.values.shape
    first, size = (
        (part.values + 8 * unit.row * channels, 8)
        if state.query.centres
        else (part.values32 + 4 * unit.base * channels, 4)
    )
    for place in range(first, first + min(size * (length + WIDTH) * channels, 2048), 64):
        prefetch(place)


@inlined
def _stored_envelopes_apply(query: Query, shortest: int, longest: int) -> bool:
    """Whether the stored envelopes of series of these lengths are at least as wide as the query's band."""
    length, stored = len(query.values), query.stored_radius
    radius = query.metric.radius + max(length - shortest, longest - length)
    return radius <= envelope_radius(stored, shortest)


@inlined
def _bound_tile(
    state: CascadeState, buffers: DtwBuffers, stage: int, level: QueryLevel, ends: PathEnds, lanes: int, limit: Any
) -> tuple[int, Any]:
    """Run LB_MV and then DTW on a filled tile. Returns which of `lanes` are within their limits, and their sums."""
    sums = lb_mv_tile(buffers, level.envelope, level.band, ends, state.cost)
    lanes &= bits(sums <= limit)
    if lanes and stage != ENVELOPES:
        sums = dtw_tile(buffers, level.values, level.band, ends, state.cost, where(mask_of(lanes), limit, -1))
        lanes &= bits(sums <= limit)
    return lanes, sums


@inlined
def _bound_units(state: CascadeState, stage: int, level: QueryLevel, units: Any) -> tuple[int, Any]:
    """Run a stage on the first 16 units. Returns a bit mask of those that pass, and their sums."""
    query, extent, band, width = state.query, state.prepared.extent, level.band, level.band.width
    lengths, shortest, longest = lengths_of(units[: WIDTH if extent[0] < extent[1] else 1], state.scratch)
    lanes, is_ragged = (1 << min(len(units), WIDTH)) - 1, shortest < longest
    if shortest < width or (stage == ENVELOPES and not _stored_envelopes_apply(query, shortest, longest)):
        return lanes, lengths  # The stage cannot bound these, so all pass and the sums are not used.
    if stage == ENVELOPES:
        # Here the query is compared with the candidates' envelopes, over the rows that both have.
        lengths, longest = lesser(lengths, len(query.values)), min(longest, len(query.values))
    else:
        fit_level(level, state.prepared.values32, query.metric, extent, shortest, longest)
    if stage == FLOAT32 and extent[0] < extent[1]:
        fit_band_to_lanes(band, query.metric, as_cell(state.rows64, lengths), shortest, longest)
    first, last = floor((lengths - band.slack) * (1 / width)) - 1, floor(lengths * (1 / width)) - 1
    # The later windows of a group end in later rows.
    later = (longest + band.shift - 1) // width - longest // width + 1 if band.shift else 0
    ends = PathEnds(first, last + later, (min(shortest, longest) - band.slack) // width, longest // width + later)
    limit = _load_part_scaling(state, units[:WIDTH])
    _gather_units(state, level, units, ends.rows, is_ragged)
    if level.sides == 1:
        return _bound_tile(state, state.points, stage, level, ends, lanes, limit)
    if query.window and query.centres:
        _normalise_boxes(state, units, ends.rows)
    # A cell between boxes stands for at least `width` cells of a path.
    return _bound_tile(state, state.boxes, stage, level, ends, lanes, limit * (1 / width))


@inlined
def _record_hit(state: CascadeState, hit: Any, unit: Any, step: int, sums: float, span: int) -> int:
    """Describe candidate `step` of a unit in `hit`. `span` and the result are as for `position_of`."""
    hit.row, hit.length, hit.part = unit.row + step, unit.length, unit.part
    hit.position, span = position_of(state.parts[unit.part], hit.row, span)
    hit.lower, hit.upper = distance_range(state.prepared.margins[unit.part], sums)
    return span


@inlined
def _locate_stage_arrays(state: CascadeState, stage: int, width: int) -> None:
    """Fill `state.origins` with the address at which each part keeps what this stage reads."""
    channels = len(state.query.scale)
    for index, part in enumerate(state.parts):
        first = envelopes_at(part.rows, channels) if stage == ENVELOPES else boxes_at(width, part.rows, channels)
        state.origins[index] = part.boxes + 4 * first if width > 2 else part.values32


@inner
def filter_units(state: CascadeState, stage: int, level: QueryLevel, units: Any, hits: Any, statistics: Any) -> int:
    """Move the units that pass a stage to the front of `units`, or at the last stage to `hits`. Returns their number.

    Whenever an optional stage falls behind the share that it must discard, it lets some units pass untried, and twice
    as many the next time.
    """
    first, kept, credit = 0, 0, _FIRST_CREDIT
    needed = 0.0 if stage == FLOAT32 else _NEEDED_SHARE
    _locate_stage_arrays(state, stage, level.band.width)
    while first < len(units) and not atomic_load(state.points.signals, STOP):
        lanes, sums = _bound_units(state, stage, level, units[first:])
        put(state.scratch, 1, sums)
        size = min(len(units) - first, WIDTH)
        credit += size * (1 - needed) - count_bits(lanes)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            if stage == FLOAT32:
                _record_hit(state, hits[kept], units[first + lane], 0, float(state.scratch[1, lane]), 0)
            else:
                units[np.uint64(kept)] = units[np.uint64(first + lane)]
            kept += 1
        first += size
        if credit >= _MOST_CREDIT:
            credit, statistics.skip = _MOST_CREDIT, 0
        elif credit < 0:
            credit, statistics.skip = _FIRST_CREDIT, min(max(2 * statistics.skip, _FIRST_SKIP), _LONGEST_SKIP)
            skipped = min(int(statistics.skip), len(units) - first)
            for index in range(skipped):
                units[np.uint64(kept + index)] = units[np.uint64(first + index)]
            kept, first = kept + skipped, first + skipped
    return kept


@inner
def filter_windows(state: CascadeState, level: QueryLevel, units: Any, hits: Any) -> int:
    """Run the last float32 stage on groups, with each window in a lane of its own. Returns the number of `hits`.

    A window that could not be normalised accurately becomes a hit with no bounds.
    """
    length, found, span = state.query.window, 0, 0
    last = as_cell(state.scratch, length - 1)
    fit_level(level, state.prepared.values32, state.query.metric, state.prepared.extent, length, length)
    for index, unit in enumerate(units):
        if atomic_load(state.points.signals, STOP):
            break
        inaccurate = unit.lanes & ~_gather_windows(state, unit)
        limit = as_cell(state.scratch, at(state.limits, unit.part))
        _prefetch_group(state, units[min(index + 1, len(units) - 1)])
        ends = PathEnds(last, last, length, length)
        lanes, sums = _bound_tile(state, state.points, FLOAT32, level, ends, unit.lanes & ~inaccurate, limit)
        put(state.scratch, 1, sums)
        lanes |= inaccurate
        while lanes:
            lane, lanes, hit = lowest_bit(lanes), lanes & (lanes - 1), hits[found]
            span, found = _record_hit(state, hit, unit, lane, float(state.scratch[1, lane]), span), found + 1
            if inaccurate >> lane & 1:
                hit.lower, hit.upper = 0, np.inf
    return found


@allocating
def _make_levels(query: Query, prepared: PreparedQuery) -> Any:
    """The query's level for each stage from `ENVELOPES` to `FLOAT32`. A stage that cannot apply gets the last one's."""
    points, channels, longest = prepared.values32, len(query.scale), prepared.extent[1]
    fine = make_level(points, channels, 1, 1, 0, longest)
    shift = WIDTH - 1 if query.window else 0
    return (
        fine if shift else make_paa_level(points, channels, longest),
        make_level(points, channels, 8, 2, shift, longest),
        make_level(points, channels, 4, 2, shift, longest),
        make_level(points, channels, 2, 2, shift, longest) if shift else fine,
        make_level(points, channels, 1, 1 + query.centres, shift, longest) if shift else fine,
        fine,
    )


@inlined
def _stage_applies(query: Query, stage: int, width: int, units: int) -> bool:
    """Whether an optional stage, with boxes of `width`, could repay its cost on this many units."""
    if query.window:
        if stage == GROUPS:
            return units > 3
        # A group of centred windows costs more at the last stage, and its boxes are looser.
        fewest_boxes, fewest_units = (6, 3) if query.centres else (3, WIDTH)
        return width > 1 and query.window >= fewest_boxes * width and units > fewest_units
    if stage == ENVELOPES:
        return units > WIDTH and not query.metric.slope
    # Boxes that are wider than the band give a weaker bound than the PAA did.
    return 1 < width <= min(query.metric.radius, len(query.values) // 4) and units > WIDTH


@inlined
def _count_candidates(query: Query, units: Any) -> int:
    if not query.window:
        return len(units)
    count = 0
    for unit in units:
        count += count_bits(unit.lanes)
    return count


@inlined
def _run_stages(state: CascadeState, levels: Any, units: Any, hits: Any, statistics: Any, has_threshold: bool) -> int:
    """Send one batch of units through the stages. Returns the number of new hits."""
    query = state.query
    candidates = _count_candidates(query, units)
    statistics[PAA].left += candidates
    for stage in range(ENVELOPES, FLOAT32 + 1):
        own, level, count = statistics[stage], levels[stage - ENVELOPES], len(units)
        is_last = stage == FLOAT32
        if not count or not (is_last or (has_threshold and _stage_applies(query, stage, level.band.width, count))):
            continue
        began = nanoseconds()
        if is_last and query.window:
            kept = filter_windows(state, level, units, hits)
        else:
            kept = filter_units(state, stage, level, units, hits, own)
        own.candidates += candidates
        if is_last:
            candidates = kept
        elif kept < count:
            units = units[:kept]
            candidates = _count_candidates(query, units)
        own.left += candidates
        own.seconds += (nanoseconds() - began) * 1e-9
    return candidates


@inner
def _keep_within(hits: Any, threshold: float) -> int:
    """Move the hits that may be within the threshold to the front, and return their number."""
    count = 0
    for hit in hits:
        hits[count] = hit
        count += hit.lower <= threshold
    return count


@allocating_jitable
def room_for_hits(query: Query) -> Any:
    """An array for `run_cascade` to fill. It holds the candidates of two batches."""
    return np.empty(2 * BATCH * WIDTH if query.window else 2 * BATCH, HIT)


@jitable
def first_round(k: int) -> int:
    """The number of units in the first round: whole tiles, with a few more units than it takes to get a threshold."""
    return int(groups_of(WIDTH, k + k // 6 + 1)) * WIDTH if k else EVERY_UNIT


@separate_kernel
def run_cascade(
    query: Query,
    prepared: PreparedQuery,
    parts: Any,
    queue: UnitQueue,
    top_k: TopK,
    statistics: Any,
    share: int,
    shares: int,
    wanted: int,
    patience: float,
    enough: float,
    hits: Any,
) -> tuple[int, int]:
    """Take units from the queue in rounds, send them through the stages, and collect the `hits`.

    Each thread has a `share`: every `shares`-th block from that one. The first round takes about `wanted` units. The
    call returns early once `hits` is half full, after a twentieth of a second, once the threshold is down to `enough`,
    or if the rest looks like taking more than `patience` nanoseconds.

    Returns:
        The number of hits, and `wanted` for the next call, which is zero when the share is finished.
    """
    state = make_state(query, prepared, parts, queue.ranges, top_k.signals)
    levels = _make_levels(query, prepared)
    size = min(BATCH, len(queue.owners) * WIDTH)
    units, listed = np.empty(size, UNIT), np.empty(size + 2 * WIDTH, np.int32)
    count = offered = taken = alive = 0
    cutoff, block = np.inf, _BETWEEN_ROUNDS
    needs_seeds = query.window > 0 and query.k > 0 and top_k.threshold[0] == np.inf and statistics[PAA].left == 0
    started = nanoseconds()
    while wanted and 2 * count <= len(hits) and not atomic_load(top_k.signals, STOP):
        began, threshold = nanoseconds(), top_k.threshold[0]
        for index, margin in enumerate(prepared.margins):
            state.limits[index] = float32_limit(margin, threshold)
        if block == _BETWEEN_ROUNDS:
            if needs_seeds and mark_seeds(queue, query, top_k.signals):
                cutoff = SEED
            else:
                cutoff, alive = choose_cutoff(queue, share, shares, state.limits, wanted)
            block, taken, needs_seeds = share, 0, False

        is_limited = SEED < cutoff < np.inf
        most = min(wanted - taken, size) if is_limited else size
        found, block = find_slots(queue, shares, state.limits, cutoff, block, most, listed)
        take_units(queue, parts, query.window, listed, units[:found])
        taken += found
        alive -= found
        count += _run_stages(state, levels, units[:found], hits[count:], statistics, threshold < np.inf)
        if tighten_threshold(top_k, hits[offered:count], query.spacing):
            offered = count

        if block >= len(queue.owners) or (is_limited and taken == wanted):
            block = _BETWEEN_ROUNDS
            wanted = 0 if cutoff == np.inf else wanted * (_WINDOW_ROUND_GROWTH if query.window else _ROUND_GROWTH)
        now = nanoseconds()
        # Estimate the time that is left. Later units cost less than these, and a short start says little about them.
        ahead = min(alive * (now - began) / (_ROUND_GROWTH * found + 1), _ROUND_GROWTH * (now - started))
        is_due = now - started > _SLICE_NANOSECONDS or top_k.threshold[0] <= enough
        if is_due or (threshold < np.inf and ahead > patience):
            break
    return _keep_within(hits[:count], top_k.threshold[0]), wanted
