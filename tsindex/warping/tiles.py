"""Fills tiles: with sixteen units from anywhere in a segment, or with the sixteen windows of one group."""

from typing import Any

import numpy as np

from tsindex.warping.band import STRIP
from tsindex.warping.jit import inlined, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, like, load, put, store
from tsindex.warping.machine import prefetch
from tsindex.warping.probe import Probe, Question
from tsindex.warping.scaling import ALL_LANES, standardise, window_scaling
from tsindex.warping.shuffles import transpose
from tsindex.warping.types import Ints, Narrow, Segment


@inlined
def _clear_spare_rows(tile: Any, cells: int, row_cells: int) -> None:
    """The last strip reads past the last row. Stale bits there could be denormal, and slow."""
    for cell in range(cells, cells + (STRIP - 1) * row_cells):
        put(tile, cell, 0)


@inner
def gather(source: Narrow, starts: Ints, rows: int, row_cells: int, gains: Narrow, tile: Narrow) -> None:
    """Fill lane `l` from `source[starts[l]:]`, while fetching the next tile's lanes, which follow in `starts`."""
    phase, step = 0, WIDTH % row_cells
    for offset in range(0, rows * row_cells, WIDTH):
        for lane in range(WIDTH, 2 * WIDTH):
            prefetch(source, at(starts, lane) + offset)
        transpose(source, starts, offset, load(gains, phase), tile)
        phase = phase + step if phase + step < row_cells else phase + step - row_cells
    _clear_spare_rows(tile, rows * row_cells, row_cells)


@inner
def slide(
    question: Question, segment: Segment, probe: Probe, base: int, width: int, strip: Narrow, tile: Narrow
) -> int:
    """Fill the tile with a group's windows, as points or as boxes. Returns the lanes that can be trusted."""
    length, channels = question.query.shape
    rows, trusted = length // width, ALL_LANES
    for channel in range(channels):
        gain, shift = like(tile, probe.gains[0, channel]), like(tile, 0)
        if question.zscore:
            first = channel * segment.planar.shape[1] + base
            pivot, shrink, slope, offset, sound = window_scaling(segment.planar, first, length, tile)
            gain, shift, trusted = gain * slope, gain * offset, trusted & sound
            for row in range(0, length + WIDTH - 1, WIDTH):
                store(strip, row, (load(segment.planar, first + row) - pivot) * shrink)
        else:
            for row in range(length + WIDTH - 1):
                put(strip, row, at(segment.narrow, (base + row) * channels + channel))
        if width == 1:
            for row in range(length):
                put(tile, row * channels + channel, load(strip, row) * gain + shift)
            continue
        for box in range(rows):
            low = high = load(strip, box * width)
            for row in range(box * width + 1, length if box == rows - 1 else (box + 1) * width):
                low, high = lesser(low, load(strip, row)), greater(high, load(strip, row))
            put(tile, 2 * (box * channels + channel), low * gain + shift)
            put(tile, 2 * (box * channels + channel) + 1, high * gain + shift)
    row_cells = channels * min(width, 2)
    _clear_spare_rows(tile, rows * row_cells, row_cells)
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
