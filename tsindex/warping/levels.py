"""The stages of a search, and the query as each of them sees it."""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.band import STRIP, Band, fill_band, fill_envelope
from tsindex.warping.inputs import Metric
from tsindex.warping.jit import allocating, inner
from tsindex.warping.lanes import WIDTH, at, greater, lesser, put
from tsindex.warping.summary import FRAME
from tsindex.warping.types import Ints, Narrow

STAGES = (
    "paa",
    "paa of stored envelopes",
    "boxes of 16",
    "boxes of 8",
    "lb_mv",
    "boxes of 4",
    "boxes of 2",
    "dtw of 16 windows at once",
    "dtw in float32",
    "dtw in float64",
)
PAA, ENVELOPES, BOXES_16, BOXES_8, LB_MV, BOXES_4, BOXES_2, GROUPS, NARROW, EXACT = range(len(STAGES))


class Level(NamedTuple):
    """The query at one resolution: flat points or boxes, with its band and envelope for the lengths in `filled`."""

    query: Narrow
    envelope: Narrow
    band: Band
    filled: Ints


@allocating
def aligned(cells: int, dtype: Any) -> Any:
    """A tile whose cells are whole cache lines. It is not cleared."""
    raw = np.empty((cells + 1) * WIDTH, dtype)
    skip = -np.int64(raw.ctypes.data) % 64 // raw.itemsize
    return raw[skip : skip + cells * WIDTH].reshape(cells, WIDTH)


@allocating
def make_level(points: Narrow, channels: int, width: int, shift: int, longest: int) -> Level:
    length, rows = len(points) // channels, (longest + shift) // width + STRIP
    query, columns = points, length // width
    if width > 1:
        query = np.empty(2 * columns * channels, np.float32)
        for column in range(columns):
            for channel in range(channels):
                low = high = at(points, column * width * channels + channel)
                for row in range(column * width, length if column == columns - 1 else (column + 1) * width):
                    value = at(points, row * channels + channel)
                    low, high = lesser(low, value), greater(high, value)
                put(query, 2 * (column * channels + channel), low)
                put(query, 2 * (column * channels + channel) + 1, high)
    band = Band(np.empty((rows, 4), np.int64), aligned(2 * rows, np.float32), length, width, shift)
    filled = np.empty(2, np.int64)
    filled[:] = -1
    return Level(query, np.empty(2 * (rows * channels + columns), np.float32), band, filled)


@inner
def cover(level: Level, metric: Metric, extent: tuple[int, int], shortest: int, longest: int) -> bool:
    """Make the level serve these lengths, out of all in `extent`. Returns whether anything changed."""
    # Lengths are rounded outwards, so that ragged series do not need a new envelope for every tile.
    grain = level.band.length // 32 + 1
    shortest, longest = max(shortest - shortest % grain, extent[0]), min(longest + -longest % grain, extent[1])
    if level.filled[0] == shortest and level.filled[1] == longest:
        return False
    level.filled[0], level.filled[1] = shortest, longest
    band, channels = level.band, len(metric.weights)
    rows = fill_band(band, metric, shortest, longest)
    scratch = level.envelope[2 * len(band.reach) * channels :]
    fill_envelope(level.query, channels, 1 + (band.width > 1), band.reach, rows, level.envelope, scratch)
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
