"""Fills tiles: with sixteen units from anywhere on a shelf, or with the sixteen windows of one group."""

from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.aligned import new_tile
from tsindex.search.engine.band import STRIP
from tsindex.search.engine.costs import Cost
from tsindex.search.engine.jit import allocating, inlined
from tsindex.search.engine.lanes import WIDTH, at, greater, groups_of, lesser, like, load, mask_of, put, store, where
from tsindex.search.engine.machine import array_at, lowest_bit, opaque, prefetch, rarely
from tsindex.search.engine.moments import range_at, scores_within, window_scaling
from tsindex.search.engine.probe import Probe, Question, narrow_cost
from tsindex.search.engine.recurrence import Sheet
from tsindex.search.engine.shuffles import transpose
from tsindex.search.engine.slots import block_and_lane
from tsindex.search.engine.types import Floats, Ints, Narrow


class Work(NamedTuple):
    """One query against one shelf, and the room for it. `limits` and `origins` have a number for each part.

    `points` and `boxes` share their memory. `notes` is a tile for numbers that are read or written lane by lane.
    `channels[sides - 1]` repeats each channel's number in turn: once for rows of points, and twice for boxes.
    """

    question: Question
    probe: Probe
    parts: Any
    ranges: Narrow
    cost: Cost
    limits: Narrow
    points: Sheet
    boxes: Sheet
    ahead: Narrow
    spare: Narrow
    notes: Narrow
    scaling: Narrow
    channels: Ints
    origins: Ints
    sources: Ints
    strip: Narrow
    raw: Floats


@allocating
def make_work(question: Question, probe: Probe, parts: Any, ranges: Narrow, signals: Ints) -> Work:
    (length, channels), rows = question.query.shape, probe.extent[1] + WIDTH + 2 * STRIP
    tile = new_tile((rows * channels + WIDTH) // 2 * 2, np.float32)
    points = Sheet(tile, new_tile(rows // STRIP, np.float32), new_tile(length, np.float32), signals)
    cycles, raw = np.empty((2, 2 * channels + WIDTH), np.int64), np.empty((1, length + 2 * WIDTH))
    for cell in range(2 * channels + WIDTH):
        cycles[0, cell], cycles[1, cell] = cell % channels, cell // 2 % channels
    raw[0, length:] = 0
    ahead = new_tile(length + 1, np.float32)
    put(ahead, length, 0)
    spare_cells = max(len(tile), 2 * rows) if question.window else 2 * rows
    return Work(
        question=question,
        probe=probe,
        parts=parts,
        ranges=ranges,
        cost=narrow_cost(question.metric),
        limits=np.empty(len(parts), np.float32),
        points=points,
        boxes=Sheet(tile.reshape(len(tile) // 2, 2, WIDTH), points.rest, points.row, signals),
        ahead=ahead,
        spare=new_tile(spare_cells, np.float32),
        notes=new_tile(2, np.float32),
        scaling=new_tile(2 * channels, np.float32),
        channels=cycles,
        origins=np.empty(len(parts), np.int64),
        sources=np.empty(2 * WIDTH, np.int64),
        strip=np.empty(length + 2 * WIDTH, np.float32),
        raw=raw,
    )


@inlined
def _clear_spare_rows(tile: Any, rows: int, row_cells: int) -> None:
    """The last strip reads past the last row. Stale bits there could be denormal, and slow."""
    cell = rows * row_cells
    while opaque(cell) < groups_of(STRIP, rows) * STRIP * row_cells:
        put(tile, cell, 0)
        cell += 1


@inlined
def lengths_of(items: Any, notes: Narrow) -> tuple[Any, int, int]:
    """The lengths of up to 16 units or hits as lanes, and the least and greatest of them."""
    shortest = longest = items[0].length
    put(notes, 0, shortest)
    for lane, item in enumerate(items):
        if item.length != items[0].length:
            notes[0, lane], shortest, longest = item.length, min(shortest, item.length), max(longest, item.length)
    return at(notes, 0), shortest, longest


@inlined
def adopt_parts(work: Work, units: Any) -> Any:
    """Give each lane the scaling of its unit's part, and return their limits. The parts of `units` must ascend."""
    limit, part = like(work.notes, 0), -1
    for lane in range(len(units) if units[0].part != units[-1].part else 1):
        if units[lane].part != part:
            part, onwards, cell = units[lane].part, mask_of(-1 << lane), 0
            limit = where(onwards, at(work.limits, part), limit)
            while opaque(cell) < len(work.scaling):
                put(
                    work.scaling,
                    cell,
                    where(onwards, at(work.probe.scaling[np.uint64(part)], cell), at(work.scaling, cell)),
                )
                cell += 1
    return limit


@inlined
def _pair_up(points: Narrow, rows: int, channels: int, boxes: Narrow) -> None:
    for row in range(rows):
        cell = row * channels
        while opaque(cell) < (row + 1) * channels:
            a, b = at(points, cell + row * channels), at(points, cell + (row + 1) * channels)
            put(boxes, 2 * cell, lesser(a, b))
            put(boxes, 2 * cell + 1, greater(a, b))
            cell += 1


@inlined
def _unit_in(units: Any, lane: int) -> Any:
    """The last unit also fills the spare lanes."""
    return units[np.uint64(min(lane, len(units) - 1))]


@inlined
def gather(work: Work, width: int, units: Any, rows: int, is_ragged: bool) -> None:
    """Fill the tile with points, or boxes of `width`, of the first 16 units, while fetching those of the next 16.

    Boxes of two rows are not stored, but made here from points.
    """
    channels, tile, sources = len(work.question.scale), work.points.tile, work.sources
    sides, stored = (2, width) if width > 2 else (1, 1)
    row_cells = channels * sides
    lane = 0
    while opaque(lane) < 2 * WIDTH:
        unit = _unit_in(units, lane)
        put(sources, lane, at(work.origins, unit.part) + 4 * (unit.base >> lowest_bit(stored)) * row_cells)
        lane += 1
    target, stored_rows = (work.spare, 2 * rows) if width == 2 else (tile, rows)
    cycle = work.channels[np.uint64(sides - 1)]
    phase, step = 0, WIDTH % row_cells
    for offset in range(0, stored_rows * row_cells, WIDTH):
        if rarely(is_ragged):
            # A lane that has run out stays where it is, since its segment may end there.
            for lane in range(WIDTH):
                is_over = _unit_in(units, lane).length * row_cells <= offset * stored
                put(sources, lane, at(sources, lane) - (4 * WIDTH if is_over else 0))
        for lane in range(WIDTH, 2 * WIDTH):
            prefetch(at(sources, lane) + 4 * offset)
        transpose(sources, offset, cycle[np.uint64(phase) :], work.scaling, target)
        phase = phase + step if phase + step < row_cells else phase + step - row_cells
    if width == 2:
        _pair_up(target, rows, channels, tile)
    _clear_spare_rows(tile, rows, channels * min(width, 2))


@inlined
def score_boxes(work: Work, units: Any, rows: int) -> None:
    """Widen the boxes of up to 16 groups to hold the z-scores that any of a group's windows gives them."""
    channels, tile, ranges, lane = len(work.question.scale), work.points.tile, work.spare, 0
    kept, mine = work.ranges[0], ranges[0]
    while opaque(lane) < WIDTH:
        block, own_lane = block_and_lane(_unit_in(units, lane).slot)
        first, cell = block * 4 * channels * WIDTH + own_lane, 0
        while opaque(cell) < 4 * channels * WIDTH:
            put(mine, cell + lane, at(kept, first + cell))
            cell += WIDTH
        lane += 1
    for channel in range(channels):
        scaling, cell = range_at(ranges, channel), 2 * channel
        while opaque(cell) < 2 * rows * channels:
            low, high = scores_within(at(tile, cell), at(tile, cell + 1), scaling, work.probe.lift)
            put(tile, cell, low)
            put(tile, cell + 1, high)
            cell += 2 * channels


@inlined
def slide(work: Work, unit: Any) -> int:
    """Fill the tile with the windows of a group. Returns the lanes that can be trusted."""
    tile, strip, raw, (length, channels) = work.points.tile, work.strip, work.raw, work.question.query.shape
    part, scaling = work.parts[np.uint64(unit.part)], work.probe.scaling[np.uint64(unit.part)]
    trusted = (1 << WIDTH) - 1
    for channel in range(channels):
        gain, shift = like(tile, at(scaling, 2 * channel)), like(tile, at(scaling, 2 * channel + 1))
        if work.question.zscore:
            values = array_at(part.values + 8 * (unit.row * channels + channel), np.float64)
            rows, pivot = (
                min(length + WIDTH, part.value_rows - unit.row),
                at(values, (min(length, WIDTH) - 1) * channels),
            )
            for row in range(rows):
                put(raw[0], row, at(values, row * channels) - pivot)
            raw[0, rows : length + WIDTH] = 0
            shrink, slope, offset, sound = window_scaling(raw, length, tile)
            gain, shift, trusted = gain * slope, gain * offset + work.probe.lift, trusted & sound
            for row in range(0, length + WIDTH - 1, WIDTH):
                store(strip, row, load(raw, row) * shrink)
        else:
            narrow = array_at(part.narrow + 4 * (unit.base * channels + channel), np.float32)
            for row in range(length + WIDTH - 1):
                put(strip, row, at(narrow, row * channels))
        for row in range(length):
            put(tile, row * channels + channel, load(strip, row) * gain + shift)
    _clear_spare_rows(tile, length, channels)
    return trusted


@inlined
def fetch_group(work: Work, unit: Any) -> None:
    """Start to fetch what `slide` will read."""
    part, (length, channels) = work.parts[np.uint64(unit.part)], work.question.query.shape
    first, size = (
        (part.values + 8 * unit.row * channels, 8)
        if work.question.zscore
        else (part.narrow + 4 * unit.base * channels, 4)
    )
    for place in range(first, first + min(size * (length + WIDTH) * channels, 2048), 64):
        prefetch(place)
