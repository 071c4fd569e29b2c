"""The query as each stage of a search sees it."""

from typing import NamedTuple

import numpy as np

from tsindex.search.engine.aligned import new_tile
from tsindex.search.engine.band import FIRST, LAST, STRIP, Band, fill_band, fill_envelope
from tsindex.search.engine.inputs import Metric
from tsindex.search.engine.jit import allocating, inner
from tsindex.search.engine.lanes import at, greater, lesser, put
from tsindex.search.engine.summary import FRAME
from tsindex.search.engine.types import Ints, Narrow

SHORTEST, LONGEST, BEFORE, AFTER = range(4)


class Level(NamedTuple):
    """The query at one resolution: flat points or boxes, with its band and envelope.

    `sizes` has the lengths that those were made for, and how far before and after a column its rows may lie.
    """

    query: Narrow
    envelope: Narrow
    band: Band
    sizes: Ints


@allocating
def make_level(points: Narrow, channels: int, width: int, shift: int, longest: int) -> Level:
    """Nothing is filled in until `cover` is called, since most searches use few levels."""
    length = len(points) // channels
    rows, columns = (longest + shift) // width + STRIP, length // width
    query = np.zeros(2 * (columns + 1) * channels, np.float32) if width > 1 else points
    band = Band(np.empty((rows, 4), np.int64), new_tile(2 * rows, np.float32), length, width, shift)
    sizes = np.empty(4, np.int64)
    sizes[SHORTEST] = -1
    return Level(query, np.empty(2 * (rows * channels + columns), np.float32), band, sizes)


@inner
def _fill_boxes(points: Narrow, channels: int, band: Band, boxes: Narrow) -> None:
    columns = band.length // band.width
    for column in range(columns):
        for channel in range(channels):
            low = high = at(points, column * band.width * channels + channel)
            for row in range(column * band.width, band.length if column == columns - 1 else (column + 1) * band.width):
                value = at(points, row * channels + channel)
                low, high = lesser(low, value), greater(high, value)
            put(boxes, 2 * (column * channels + channel), low)
            put(boxes, 2 * (column * channels + channel) + 1, high)


@inner
def cover(level: Level, points: Narrow, metric: Metric, extent: tuple[int, int], shortest: int, longest: int) -> bool:
    """Make the level serve these lengths, out of all in `extent`. Returns whether anything changed."""
    # Lengths are rounded outwards, so that ragged series do not need a new envelope for every tile.
    grain = level.band.length // 16 + 1
    shortest, longest = max(shortest - shortest % grain, extent[0]), min(longest + -longest % grain, extent[1])
    if level.sizes[SHORTEST] == shortest and level.sizes[LONGEST] == longest:
        return False
    band, channels = level.band, len(metric.weights)
    if level.sizes[SHORTEST] < 0 and band.width > 1:
        _fill_boxes(points, channels, band, level.query)
    level.sizes[SHORTEST], level.sizes[LONGEST] = shortest, longest
    rows = fill_band(band, metric, shortest, longest)
    scratch = level.envelope[2 * len(band.reach) * channels :]
    fill_envelope(level.query, channels, 1 + (band.width > 1), band.reach, rows, level.envelope, scratch)
    before = after = 0
    for row in range(rows - STRIP + 1):
        before, after = max(before, at(band.reach[row], LAST) - row), max(after, row - at(band.reach[row], FIRST))
    level.sizes[BEFORE], level.sizes[AFTER] = before, after
    return True


@allocating
def make_frames(points: Narrow, channels: int, longest: int) -> Level:
    """For the bound in the other direction: the query's PAA, as an envelope without thickness."""
    level = make_level(points[:0], channels, FRAME, 0, longest)
    for frame in range(min(len(points) // channels, longest) // FRAME):
        for channel in range(channels):
            mean = 0.0
            for row in range(frame * FRAME, (frame + 1) * FRAME):
                mean += at(points, row * channels + channel) / FRAME
            put(level.envelope, 2 * (frame * channels + channel), mean)
            put(level.envelope, 2 * (frame * channels + channel) + 1, mean)
    return level
