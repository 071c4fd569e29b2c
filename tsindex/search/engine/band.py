"""Which cells a warping path may use, and the envelopes that follow from that.

Throughout, rows belong to the candidate and columns to the query.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.inputs import Metric
from tsindex.search.engine.jit import allocating, inlined, inner
from tsindex.search.engine.lanes import at, ceil, floor, greater, lesser, put
from tsindex.search.engine.machine import opaque, rarely
from tsindex.search.engine.types import Ints

STRIP = 4
"""Rows that the recurrence takes at once. Every table by row has this many spare rows."""

FIRST, LAST, FIRST_OF_ALL, LAST_OF_ALL = range(4)


class Band(NamedTuple):
    """A band at some resolution. A row or a column stands for `width` steps, and the last also for the remainder.

    `reach[row]` has the columns that any lane may use, and then those that all may. `edges` is a tile with each
    lane's first and last column. With a `shift`, the band is the union of those of `shift + 1` neighbouring windows.
    """

    reach: Ints
    edges: Any
    length: int
    width: int
    shift: int


@inlined
def columns_of(row: int, length: int, rows: Any, metric: Metric) -> tuple[Any, Any]:
    """The first and last column of a row, unclipped. Both rise with `row`, and fall as the number of `rows` grows."""
    if metric.slope == 0:
        return row - metric.radius - greater(rows - length, 0), row + metric.radius + greater(length - rows, 0)
    done, left, slope = float(row * length), (rows - 1 - row) * length, metric.slope
    first = greater(ceil((done - 1e-7) / (rows * slope)), length - 1 - floor((left * slope + 1e-7) / rows))
    last = lesser(floor((done * slope + 1e-7) / rows), length - 1 - ceil((left - 1e-7) / (rows * slope)))
    return first, last


@inlined
def free_starts(band: Band) -> int:
    """The last row in which a path may begin."""
    return (band.shift + band.width - 1) // band.width


@inner
def fill_band(band: Band, metric: Metric, shortest: int, longest: int) -> int:
    """Make `band` cover candidates of all these lengths. Returns the number of rows filled."""
    width, columns = band.width, band.length // band.width
    rows = (longest + band.shift) // width + STRIP
    for row in range(rows):
        first = columns_of(row * width - band.shift, band.length, float(longest), metric)[0]
        last = columns_of(row * width + width - 1, band.length, float(shortest), metric)[1]
        if width > 1:
            first = lesser(floor(first * (1 / width)), columns - 1)
            last = floor(last * (1 / width)) if row < shortest // width - 1 else float(columns)
        put(band.edges, 2 * row, first)
        put(band.edges, 2 * row + 1, last)
        band.reach[row, FIRST_OF_ALL], band.reach[row, LAST_OF_ALL] = int(first), int(last)
        band.reach[row, FIRST] = int(lesser(greater(first, 0), columns - 1))
        band.reach[row, LAST] = int(lesser(greater(greater(first, last), 0), columns - 1))
    return rows


@allocating
def band_of_pair(length: int, rows: int, metric: Metric) -> Band:
    band = Band(np.empty((rows + STRIP, 4), np.int64), np.empty(2 * (rows + STRIP)), length, 1, 0)
    fill_band(band, metric, rows, rows)
    return band


@inner
def fit_band(band: Band, metric: Metric, lengths: Any, shortest: int, longest: int) -> None:
    """Give each lane of a filled band the exact edges for its own length."""
    for row in range(longest + STRIP):
        first, last = columns_of(row, band.length, lengths, metric)
        put(band.edges, 2 * row, first)
        put(band.edges, 2 * row + 1, last)
        band.reach[row, FIRST_OF_ALL] = int(columns_of(row, band.length, float(shortest), metric)[0])
        band.reach[row, LAST_OF_ALL] = int(columns_of(row, band.length, float(longest), metric)[1])


@inner
def fill_envelope(values: Any, channels: int, sides: int, reach: Ints, rows: int, envelope: Any, scratch: Any) -> None:
    """Set the flat `envelope[row, channel, 2]` to the extremes of `values[column, channel, sides]` within reach.

    Each range is the tail of a stretch whose running extremes are in `scratch`, plus a head that grows.
    """
    step = channels * sides
    for channel in range(channels):
        low_at, high_at = channel * sides, channel * sides + sides - 1
        low = high = at(values, 0)
        split = taken = row = 0
        while opaque(row) < rows:
            first, last = at(reach[np.uint64(row)], FIRST), at(reach[np.uint64(row)], LAST)
            if rarely(first >= split):
                low, high = at(values, last * step + low_at), at(values, last * step + high_at)
                tail_low, tail_high, column, split, taken = low, high, last, last + 1, last + 1
                while opaque(column) >= first:
                    tail_low = lesser(tail_low, at(values, column * step + low_at))
                    tail_high = greater(tail_high, at(values, column * step + high_at))
                    put(scratch, 2 * column, tail_low)
                    put(scratch, 2 * column + 1, tail_high)
                    column -= 1
            while opaque(taken) <= last:
                low, high = (
                    lesser(low, at(values, taken * step + low_at)),
                    greater(high, at(values, taken * step + high_at)),
                )
                taken += 1
            put(envelope, 2 * (row * channels + channel), lesser(low, at(scratch, 2 * first)))
            put(envelope, 2 * (row * channels + channel) + 1, greater(high, at(scratch, 2 * first + 1)))
            row += 1
