"""The DTW recurrence, for a tile of candidates against one query.

A tile is `[row * channels + channel]` of points or, with one more axis, of boxes: the lowest and highest value of
several steps. DTW between boxes, times their width, is a lower bound (Sakurai, Yoshikawa and Faloutsos's FTW).
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.band import FIRST, FIRST_OF_ALL, LAST, LAST_OF_ALL, STRIP, Band, free_starts
from tsindex.search.engine.costs import Cost, Four, add_squares, add_term, apart, squared
from tsindex.search.engine.jit import inlined, inner
from tsindex.search.engine.lanes import at, bits, lesser, lesser_positive, like, put, where
from tsindex.search.engine.machine import STOP, fits_a_register, opaque, peek, rarely
from tsindex.search.engine.types import Ints

Front = tuple[Any, Four]
"""The cell above the last column of a strip, and that column."""


class Sheet(NamedTuple):
    """A tile and the room to work on it.

    `rest[strip]` is a lower bound on what the strips from that one on will add. `row` is the recurrence's last row.
    """

    tile: Any
    rest: Any
    row: Any
    signals: Ints


class Ends(NamedTuple):
    """The first and last row in which each lane's path may end, and the numbers of rows of the shortest and longest."""

    first: Any
    last: Any
    fewest: int
    rows: int


@inlined
def _gaps(tile: Any, cell: int, step: int, query: Any, index: int) -> Four:
    """From one value of the query to the same channel of four rows."""
    if tile.ndim == 3:
        lower, upper = at(query, 2 * index), at(query, 2 * index + 1)
        cell, step = 2 * cell, 2 * step
        return (
            apart(at(tile, cell), at(tile, cell + 1), lower, upper),
            apart(at(tile, cell + step), at(tile, cell + step + 1), lower, upper),
            apart(at(tile, cell + 2 * step), at(tile, cell + 2 * step + 1), lower, upper),
            apart(at(tile, cell + 3 * step), at(tile, cell + 3 * step + 1), lower, upper),
        )
    value = at(query, index)
    return (
        value - at(tile, cell),
        value - at(tile, cell + step),
        value - at(tile, cell + 2 * step),
        value - at(tile, cell + 3 * step),
    )


@inlined
def _squares(tile: Any, cell: int, channels: int, query: Any, index: int) -> tuple[Four, Four]:
    """The plain costs of a column in four rows and, given the registers, of the next, to keep multipliers busy."""
    twice = fits_a_register(tile)
    here = after = squared(_gaps(tile, cell, channels, query, index))
    if twice:
        after = squared(_gaps(tile, cell, channels, query, index + channels))
    channel = 1
    while opaque(channel) < channels:
        here = add_squares(here, _gaps(tile, cell + channel, channels, query, index + channel))
        if twice:
            after = add_squares(after, _gaps(tile, cell + channel, channels, query, index + channels + channel))
        channel += 1
    return here, after


@inlined
def _other_costs(tile: Any, cell: int, query: Any, index: int, cost: Cost) -> Four:
    zero, channels, channel = like(tile, 0), len(cost.weights), 0
    sums = zero, zero, zero, zero
    while opaque(channel) < channels:
        a, b, c, d = _gaps(tile, cell + channel, channels, query, index + channel)
        a, b = add_term(sums[0], a, cost, channel), add_term(sums[1], b, cost, channel)
        sums = a, b, add_term(sums[2], c, cost, channel), add_term(sums[3], d, cost, channel)
        channel += 1
    return sums


@inlined
def _within_band(costs: Four, band: Band, row: int, column: int, inside: tuple[int, int]) -> Four:
    (a, b, c, d), edges, never, cell = costs, band.edges, np.inf, 2 * row
    if column < inside[0]:
        here = like(edges, column)
        a, b = where(here < at(edges, cell), never, a), where(here < at(edges, cell + 2), never, b)
        c = where(here < at(edges, cell + 4), never, c)
        d = where(here < at(edges, cell + 6), never, d)
    if column > inside[1]:
        here = like(edges, column)
        a, b = where(here > at(edges, cell + 1), never, a), where(here > at(edges, cell + 3), never, b)
        c, d = where(here > at(edges, cell + 5), never, c), where(here > at(edges, cell + 7), never, d)
    return a, b, c, d


@inlined
def _step(previous: Any, column: int, front: Front, costs: Four) -> Front:
    """A column's four cells, from those to its left."""
    (diagonal, left), above = front, at(previous, column)
    a = costs[0] + lesser(lesser_positive(diagonal, above), left[0])
    b = costs[1] + lesser(lesser_positive(left[0], a), left[1])
    c = costs[2] + lesser(lesser_positive(left[1], b), left[2])
    d = costs[3] + lesser(lesser_positive(left[2], c), left[3])
    put(previous, column, d)
    return above, (a, b, c, d)


@inlined
def _sweep(sheet: Sheet, query: Any, band: Band, cost: Cost, row: int, column: int, stop: int, front: Front) -> Front:
    """Take a strip from a column up to `stop`. Each kind of cost has a loop, so that none takes another's registers."""
    tile, channels, previous = sheet.tile, len(cost.weights), sheet.row
    inside = at(band.reach[np.uint64(row + STRIP - 1)], FIRST_OF_ALL), at(band.reach[np.uint64(row)], LAST_OF_ALL)
    if rarely(not cost.plain):
        while opaque(column) < stop:
            costs = _other_costs(tile, row * channels, query, column * channels, cost)
            front, column = _step(previous, column, front, _within_band(costs, band, row, column, inside)), column + 1
    elif channels == 1:
        while opaque(column) < stop:
            costs = squared(_gaps(tile, row, 1, query, column))
            front, column = _step(previous, column, front, _within_band(costs, band, row, column, inside)), column + 1
    else:
        while opaque(column) < stop:
            costs, after = _squares(tile, row * channels, channels, query, column * channels)
            front, column = _step(previous, column, front, _within_band(costs, band, row, column, inside)), column + 1
            if fits_a_register(tile) and column < stop:
                front = _step(previous, column, front, _within_band(after, band, row, column, inside))
                column += 1
    return front


@inlined
def _least(cells: Four) -> Any:
    return lesser_positive(lesser_positive(cells[0], cells[1]), lesser_positive(cells[2], cells[3]))


@inlined
def _is_alive(cell: Any, rest: Any, ahead: Any, column: int, limit: Any) -> bool:
    return bool(bits(cell + (rest + at(ahead, min(column, len(ahead) - 1))) <= limit) != 0)


@inner
def warp(sheet: Sheet, query: Any, band: Band, ends: Ends, cost: Cost, limit: Any, ahead: Any) -> Any:
    """Each lane's least path cost if that is within its `limit`, and otherwise something above it.

    Four rows go together, which hides the wait of each cell for its neighbour. Columns in which no lane can
    still finish within its limit are skipped, as in Herrmann and Webb's EAPrunedDTW. `ahead[column]` is a lower bound
    on what the columns from that one on add to `sheet.rest`. Its last cell serves all later columns.
    """
    previous, never, zero = sheet.row, like(sheet.tile, np.inf), like(sheet.tile, 0)
    starts, columns = free_starts(band), band.length // band.width
    best, first_alive, last_alive = never, 0, -1
    for row in range(0, ends.rows, STRIP):
        first = max(at(band.reach[np.uint64(row)], FIRST), first_alive)
        end = at(band.reach[np.uint64(row + STRIP - 1)], LAST) + 1
        front = (
            at(previous, first - 1) if first_alive < first <= last_alive + 1 else never,
            (never, never, never, never),
        )
        if rarely(row <= starts) and first == 0:
            free = like(sheet.tile, starts - row)
            front = (
                zero,
                (where(free > 0, zero, never), where(free > 1, zero, never), where(free > 2, zero, never), never),
            )
        rest, column, known = at(sheet.rest, row // STRIP + 1), first, max(last_alive + 1, first)
        # Past the live columns, the strip goes on only while one of its own cells is alive.
        while column == first or (column < end and _is_alive(_least(front[1]), rest, ahead, column, limit)):
            stop = end if end - known <= 3 * STRIP else known + STRIP
            while opaque(known) < stop:
                put(previous, known, never)
                known += 1
            front, column = _sweep(sheet, query, band, cost, row, column, stop, front), stop
            if stop == end:
                break
        if rarely(row + STRIP >= ends.fewest):
            for below, value in enumerate(front[1]):
                if column == columns:
                    is_end = (ends.first <= row + below) & (ends.last >= row + below)
                    best = where(is_end, lesser_positive(best, value), best)
            limit = where(ends.last < row + STRIP, -1, limit)
        first_alive, last_alive = first, column - 1
        if row + STRIP > starts:
            while first_alive < column and not _is_alive(
                at(previous, first_alive), rest, ahead, first_alive + 1, limit
            ):
                first_alive += 1
            if first_alive == column or peek(sheet.signals, STOP):
                break
            while not _is_alive(at(previous, last_alive), rest, ahead, last_alive + 1, limit):
                last_alive -= 1
    return best
