"""The DTW recurrence and LB_MV, for a tile of candidates against one query.

A tile is `[row * channels + channel]` of points or, with one more axis, of boxes: the lowest and highest value of
several steps. DTW between boxes, times their width, is a lower bound (Sakurai, Yoshikawa and Faloutsos's FTW).
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.band import FIRST, FIRST_OF_ALL, LAST, LAST_OF_ALL, STRIP, Band, free_starts
from tsindex.warping.costs import Cost, Four, add_squares, add_terms, apart, outside, squared
from tsindex.warping.jit import inlined, inner
from tsindex.warping.lanes import at, bits, lesser, like, put, where
from tsindex.warping.machine import has_wide_registers, opaque, peek, rarely
from tsindex.warping.types import Ints

STOP = 0
"""The index of the signal by which Python asks a kernel to return."""


class Sheet(NamedTuple):
    """A tile and the room to work on it.

    `rest[strip]` is a lower bound on what the strips from that one on will add. `row` is the recurrence's last row.
    """

    tile: Any
    rest: Any
    row: Any
    signals: Ints


class Ends(NamedTuple):
    """The first and last row in which each lane's path may end, and the number of rows of the longest lane."""

    first: Any
    last: Any
    rows: int


@inlined
def _leaving(tile: Any, envelope: Any, cell: int) -> Any:
    lower, upper = at(envelope, 2 * cell), at(envelope, 2 * cell + 1)
    if tile.ndim == 3:
        return apart(at(tile, 2 * cell), at(tile, 2 * cell + 1), lower, upper)
    return outside(at(tile, cell), lower, upper)


@inner
def lb_mv(sheet: Sheet, envelope: Any, band: Band, ends: Ends, cost: Cost) -> Any:
    """How far each lane leaves the query's envelope, over the rows that every path visits. Fills `sheet.rest`."""
    tile, step, start, strip = sheet.tile, len(cost.weights), free_starts(band), -(ends.rows // -STRIP)
    total = zero = like(tile, 0)
    put(sheet.rest, strip, total)
    while opaque(strip) > 0:
        strip -= 1
        row, channel = strip * STRIP, 0
        a = b = c = d = zero
        while opaque(channel) < step:
            cell = row * step + channel
            e, f = _leaving(tile, envelope, cell), _leaving(tile, envelope, cell + step)
            g, h = _leaving(tile, envelope, cell + 2 * step), _leaving(tile, envelope, cell + 3 * step)
            a, b, c, d = add_terms((a, b, c, d), (e, f, g, h), cost, channel)
            channel += 1
        if rarely(row < start or bits(ends.first < row + STRIP) != 0):
            for below, part in enumerate((a, b, c, d)):
                if row + below >= start:
                    total = total + where(ends.first >= row + below, part, 0)
        else:
            total = total + ((a + b) + (c + d))
        put(sheet.rest, strip, total)
    return total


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
def _squares(tile: Any, cell: int, channels: int, query: Any, index: int, twice: bool) -> tuple[Four, Four]:
    """The plain costs of a column in four rows and, if `twice`, of the next: eight sums keep the multipliers busy."""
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
        sums = add_terms(sums, _gaps(tile, cell + channel, channels, query, index + channel), cost, channel)
        channel += 1
    return sums


@inlined
def _within_band(costs: Four, edges: Any, row: int, column: int, first_of_all: int, last_of_all: int) -> Four:
    (a, b, c, d), never, cell = costs, np.inf, 2 * row
    if column < first_of_all:
        here = like(edges, column)
        a, b = where(here < at(edges, cell), never, a), where(here < at(edges, cell + 2), never, b)
        c, d = where(here < at(edges, cell + 4), never, c), where(here < at(edges, cell + 6), never, d)
    if column > last_of_all:
        here = like(edges, column)
        a, b = where(here > at(edges, cell + 1), never, a), where(here > at(edges, cell + 3), never, b)
        c, d = where(here > at(edges, cell + 5), never, c), where(here > at(edges, cell + 7), never, d)
    return a, b, c, d


@inlined
def _step(left: Four, diagonal: Any, above: Any, costs: Four) -> Four:
    """A column's four cells, from those to its left."""
    a = costs[0] + lesser(lesser(diagonal, above), left[0])
    b = costs[1] + lesser(lesser(left[0], a), left[1])
    c = costs[2] + lesser(lesser(left[1], b), left[2])
    return a, b, c, costs[3] + lesser(lesser(left[2], c), left[3])


@inlined
def _least(cells: Four) -> Any:
    return lesser(lesser(cells[0], cells[1]), lesser(cells[2], cells[3]))


@inner
def warp(sheet: Sheet, query: Any, band: Band, ends: Ends, cost: Cost, limit: Any) -> Any:
    """Each lane's least path cost if that is within its `limit`, and otherwise something above it.

    Four rows go together, which hides the wait of each cell for its neighbour. Columns in which no lane can
    still finish within its limit are skipped, as in Herrmann and Webb's EAPrunedDTW.
    """
    tile, previous, channels = sheet.tile, sheet.row, len(cost.weights)
    never, zero = like(tile, np.inf), like(tile, 0)
    starts, columns = free_starts(band), band.length // band.width
    twice = has_wide_registers() and tile.ndim == 2 and tile.itemsize == 4
    best, first_alive, last_alive = never, 0, -1
    for row in range(0, ends.rows, STRIP):
        top, bottom = band.reach[np.uint64(row)], band.reach[np.uint64(row + STRIP - 1)]
        first, last, inside = max(top[FIRST], first_alive), bottom[LAST], (bottom[FIRST_OF_ALL], top[LAST_OF_ALL])
        diagonal = at(previous, first - 1) if first_alive < first <= last_alive + 1 else never
        cells = never, never, never, never
        if rarely(row <= starts) and first == 0:
            diagonal, free = zero, like(tile, starts - row)
            cells = where(free > 0, zero, never), where(free > 1, zero, never), where(free > 2, zero, never), never
        rest, column, cell = at(sheet.rest, row // STRIP + 1), first, row * channels
        # Past the live columns, the strip goes on only while one of its own cells is alive.
        sure = last if last - last_alive < 3 * STRIP else last_alive + STRIP
        while column <= last:
            if rarely(column > sure) and not bits(_least(cells) + rest <= limit):
                break
            if rarely(not cost.plain):
                costs = after = _other_costs(tile, cell, query, column * channels, cost)
            else:
                costs, after = _squares(tile, cell, channels, query, column * channels, twice)
            above = at(previous, column) if column <= last_alive else never
            cells = _step(cells, diagonal, above, _within_band(costs, band.edges, row, column, inside[0], inside[1]))
            put(previous, column, cells[3])
            diagonal, column = above, column + 1
            if twice and cost.plain and column <= last:
                above = at(previous, column) if column <= last_alive else never
                cells = _step(
                    cells, diagonal, above, _within_band(after, band.edges, row, column, inside[0], inside[1])
                )
                put(previous, column, cells[3])
                diagonal, column = above, column + 1
        if rarely(column == columns) and bits(ends.first < row + STRIP):
            for below, value in enumerate(cells):
                best = where((ends.first <= row + below) & (ends.last >= row + below), lesser(best, value), best)
            limit = where(ends.last < row + STRIP, -1, limit)
        first_alive, last_alive = first, column - 1
        if row + STRIP > starts:
            while first_alive <= last_alive and not bits(at(previous, first_alive) + rest <= limit):
                first_alive += 1
            if first_alive > last_alive or peek(sheet.signals, STOP):
                break
            while not bits(at(previous, last_alive) + rest <= limit):
                last_alive -= 1
    return best
