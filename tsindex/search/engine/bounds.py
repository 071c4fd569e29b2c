"""Lower bounds on DTW from envelopes, for a tile of points or boxes against one query.

A cell costs at least its row's term, for leaving the query's envelope, plus its column's, for leaving the envelope of
what is left of the candidate inside the query's. The rows sum to LB_MV, and with the columns to Lemire's LB_Improved.
In float32, no value of the query may be negative.
"""

from typing import Any

import numpy as np

from tsindex.search.engine.band import STRIP, Band, free_starts
from tsindex.search.engine.costs import Cost, add_squares, add_term, apart
from tsindex.search.engine.jit import inlined, inner
from tsindex.search.engine.lanes import at, greater_positive, groups_of, lesser_positive, like, put, where
from tsindex.search.engine.levels import AFTER, BEFORE, Level
from tsindex.search.engine.machine import opaque, rarely
from tsindex.search.engine.recurrence import Ends, Sheet


@inlined
def _clipped(value: Any, lower: Any, upper: Any) -> Any:
    return lesser_positive(greater_positive(value, lower), upper)


@inlined
def _leaving(tile: Any, envelope: Any, cell: int) -> Any:
    lower, upper = at(envelope, 2 * cell), at(envelope, 2 * cell + 1)
    if tile.ndim == 3:
        return apart(at(tile, 2 * cell), at(tile, 2 * cell + 1), lower, upper)
    return at(tile, cell) - _clipped(at(tile, cell), lower, upper)


@inner
def bound_rows(sheet: Sheet, envelope: Any, band: Band, ends: Ends, cost: Cost) -> Any:
    """The sum of the terms of the rows that every path visits. Fills `sheet.rest`."""
    tile, channels, start, strip = sheet.tile, len(cost.weights), free_starts(band), groups_of(STRIP, ends.rows)
    total = zero = like(tile, 0)
    sums = zero, zero, zero, zero
    put(sheet.rest, strip, total)
    while opaque(strip) > 0:
        strip -= 1
        row, stop = strip * STRIP, (strip + 1) * STRIP
        if rarely(not cost.plain or row < start or stop > ends.fewest):
            while opaque(row) < stop:
                own = zero
                for channel in range(channels * (row >= start)):
                    own = add_term(own, _leaving(tile, envelope, row * channels + channel), cost, channel)
                sums, row = (sums[1], sums[2], sums[3], sums[0] + where(ends.first >= row, own, 0)), row + 1
        else:
            cell = row * channels
            while opaque(cell) < stop * channels:
                a, b = _leaving(tile, envelope, cell), _leaving(tile, envelope, cell + 1)
                c, d = _leaving(tile, envelope, cell + 2), _leaving(tile, envelope, cell + 3)
                sums, cell = add_squares(sums, (a, b, c, d)), cell + 4
        total = (sums[0] + sums[1]) + (sums[2] + sums[3])
        put(sheet.rest, strip, total)
    return total


@inlined
def _widened(low: Any, high: Any, tile: Any, envelope: Any, cell: int) -> tuple[Any, Any]:
    """A range that also holds a cell of the tile, once that is moved into the envelope."""
    lower, upper, sides = at(envelope, 2 * cell), at(envelope, 2 * cell + 1), tile.ndim - 1
    low = lesser_positive(low, _clipped(at(tile, sides * cell), lower, upper))
    return low, greater_positive(high, _clipped(at(tile, sides * cell + sides - 1), lower, upper))


@inlined
def _column_gap(tile: Any, low: Any, high: Any, query: Any, index: int) -> Any:
    if tile.ndim == 3:
        return apart(low, high, at(query, 2 * index), at(query, 2 * index + 1))
    return at(query, index) - _clipped(at(query, index), low, high)


@inner
def bound_columns(sheet: Sheet, level: Level, rows: int, cost: Cost, tails: Any, ahead: Any) -> Any:
    """The sum of the columns' terms. Sets `ahead[column]` to that sum from each column on.

    As in van Herk's filter, a column's rows are the tail of a stretch, whose extremes are in `tails`, and a head.
    """
    tile, envelope, channels, columns = sheet.tile, level.envelope, len(cost.weights), len(ahead) - 1
    before, after = level.sizes[BEFORE], level.sizes[AFTER]
    total = zero = like(tile, 0)
    for channel in range(channels):
        column = 0
        while column < columns:
            stop, split = min(column + before + after + 1, columns), min(column + after, rows - 1)
            low, high, row = zero + np.inf, zero, split
            while opaque(row) >= min(max(column - before, 0), split):
                low, high = _widened(low, high, tile, envelope, row * channels + channel)
                put(tails, 2 * (split - row), low)
                put(tails, 2 * (split - row) + 1, high)
                row -= 1
            low, high, longest = zero + np.inf, zero, split - row - 1
            while opaque(column) < stop:
                low, high = _widened(low, high, tile, envelope, min(column + after, rows - 1) * channels + channel)
                tail = 2 * max(min(split + before - column, longest), 0)
                lower, upper = lesser_positive(low, at(tails, tail)), greater_positive(high, at(tails, tail + 1))
                gap = _column_gap(tile, lower, upper, level.query, column * channels + channel)
                put(ahead, column, add_term(at(ahead, column) if channel else zero, gap, cost, channel))
                column += 1
    column = columns
    put(ahead, column, total)
    while opaque(column) > 0:
        column -= 1
        total = total + at(ahead, column)
        put(ahead, column, total)
    return total
