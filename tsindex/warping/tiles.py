"""Fills tiles: with sixteen units from anywhere in a segment, or with the sixteen windows of one group."""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.band import STRIP
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, like, load, put, store
from tsindex.warping.levels import aligned
from tsindex.warping.machine import lowest_bit, prefetch
from tsindex.warping.moments import range_at, scores_within, window_scaling
from tsindex.warping.probe import Probe, Question
from tsindex.warping.ranking import Board
from tsindex.warping.recurrence import Sheet
from tsindex.warping.scaling import standardise
from tsindex.warping.shuffles import transpose
from tsindex.warping.slots import RANGES
from tsindex.warping.types import Floats, Ints, Narrow, Segment


class Work(NamedTuple):
    """One query against one segment, and the room for it. `extent` has the least and greatest length of a candidate.

    `points` and `boxes` share their memory. `notes` is a tile for numbers that are read or written lane by lane.
    """

    question: Question
    segment: Segment
    board: Board
    probe: Probe
    extent: tuple[int, int]
    marks: Narrow
    points: Sheet
    boxes: Sheet
    spare: Narrow
    notes: Narrow
    strip: Narrow
    raw: Floats
    starts: Ints


@allocating
def make_work(
    question: Question, segment: Segment, board: Board, probe: Probe, extent: tuple[int, int], marks: Narrow
) -> Work:
    (length, channels), rows = question.query.shape, extent[1] + WIDTH + 2 * STRIP
    tile = aligned((rows * channels + WIDTH) // 2 * 2, np.float32)
    points = Sheet(tile, aligned(rows // STRIP, np.float32), aligned(length, np.float32), board.signals)
    boxes = Sheet(tile.reshape(len(tile) // 2, 2, WIDTH), points.rest, points.row, board.signals)
    spare, notes = aligned(len(tile) * question.windows, np.float32), aligned(2, np.float32)
    strip, raw = np.empty(length + 2 * WIDTH, np.float32), np.empty((1, length + 2 * WIDTH))
    raw[0, length:] = 0
    starts = np.empty(2 * WIDTH, np.int64)
    return Work(question, segment, board, probe, extent, marks, points, boxes, spare, notes, strip, raw, starts)


@inlined
def _clear_spare_rows(tile: Any, rows: int, row_cells: int) -> None:
    """The last strip reads past the last row. Stale bits there could be denormal, and slow."""
    for cell in range(rows * row_cells, (rows + STRIP - 1) * row_cells):
        put(tile, cell, 0)


@inlined
def gather(source: Narrow, starts: Ints, rows: int, row_cells: int, gains: Narrow, tile: Narrow) -> None:
    """Fill lane `l` from `source[starts[l]:]`, while fetching the next tile's lanes, if they follow in `starts`."""
    phase, step = 0, WIDTH % row_cells
    for offset in range(0, rows * row_cells, WIDTH):
        if len(starts) > WIDTH:
            for lane in range(WIDTH, 2 * WIDTH):
                prefetch(source, at(starts, lane) + offset)
        transpose(source, starts, offset, load(gains, phase), tile)
        phase = phase + step if phase + step < row_cells else phase + step - row_cells


@inner
def gather_units(work: Work, source: Narrow, origin: int, width: int, units: Any, rows: int) -> None:
    """Fill the tile with the first 16 units, from boxes of `width` that begin at `origin`, or from points."""
    channels, tile = len(work.question.scale), work.points.tile
    sides, stored = (2, width) if width > 2 else (1, 1)
    for lane in range(2 * WIDTH):
        put(
            work.starts, lane, origin + (units[min(lane, len(units) - 1)].base >> lowest_bit(stored)) * channels * sides
        )
    target = work.spare if width == 2 else tile
    gather(source, work.starts, rows * width // stored, channels * sides, work.probe.gains[sides - 1], target)
    for row in range(rows if width == 2 else 0):
        for channel in range(channels):
            a, b = at(target, 2 * row * channels + channel), at(target, (2 * row + 1) * channels + channel)
            put(tile, 2 * (row * channels + channel), lesser(a, b))
            put(tile, 2 * (row * channels + channel) + 1, greater(a, b))
    _clear_spare_rows(tile, rows, channels * min(width, 2))


@inner
def score_boxes(work: Work, units: Any, rows: int) -> None:
    """Widen the boxes of up to 16 groups to hold the z-scores that any of a group's windows gives them."""
    channels, tile, ranges = len(work.question.scale), work.points.tile, work.spare
    for channel in range(channels):
        for part in range(4):
            kept = work.marks[RANGES + 4 * channel + part]
            for lane in range(WIDTH):
                ranges[part, lane] = at(kept, units[min(lane, len(units) - 1)].slot)
        scaling = range_at(ranges, 0)
        for cell in range(2 * channel, 2 * rows * channels, 2 * channels):
            low, high = scores_within(at(tile, cell), at(tile, cell + 1), scaling)
            put(tile, cell, low)
            put(tile, cell + 1, high)


@inner
def slide(work: Work, unit: Any) -> int:
    """Fill the tile with the windows of a group. Returns the lanes that can be trusted."""
    segment, tile, strip, (length, channels) = work.segment, work.points.tile, work.strip, work.question.query.shape
    trusted, raw = (1 << WIDTH) - 1, work.raw
    for channel in range(channels):
        gain, shift = like(tile, work.probe.gains[0, channel]), like(tile, 0)
        if work.question.zscore:
            values, rows = segment.values[unit.start :], min(length + WIDTH, len(segment.values) - unit.start)
            pivot = values[min(length, WIDTH) - 1, channel]
            for row in range(np.uint64(rows)):
                raw[0, row] = values[row, np.uint64(channel)] - pivot
            raw[0, rows : length + WIDTH] = 0
            shrink, slope, offset, sound = window_scaling(raw, length, tile)
            gain, shift, trusted = gain * slope, gain * offset, trusted & sound
            for row in range(0, length + WIDTH - 1, WIDTH):
                store(strip, row, load(raw, row) * shrink)
        else:
            for row in range(length + WIDTH - 1):
                put(strip, row, at(segment.narrow, (unit.base + row) * channels + channel))
        for row in range(length):
            put(tile, row * channels + channel, load(strip, row) * gain + shift)
    _clear_spare_rows(tile, length, channels)
    return trusted


@inner
def gather_exact(question: Question, segment: Segment, hits: Any, lengths: Any, rows: int, tile: Any) -> None:
    """Fill a float64 tile with up to 16 hits, normalised as a naive scan would."""
    channels = len(question.scale)
    for cell in range((rows + STRIP - 1) * channels):
        put(tile, cell, 0)
    for lane, hit in enumerate(hits):
        values = segment.values[hit.start :]
        for cell in range(np.uint64(hit.length * channels)):
            tile[cell, lane] = values[0, cell]
    if question.zscore:
        standardise(tile, lengths, rows, channels)
    for channel in range(channels):
        if question.scale[channel] != 1:
            for cell in range(channel, rows * channels, channels):
                put(tile, cell, at(tile, cell) / question.scale[channel])
