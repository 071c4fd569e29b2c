"""The DTW recurrence and LB_MV, for a tile of candidates against one query.

A tile is `[row * channels + channel]` of points or, with one more axis, of boxes: the lowest and highest value of
several steps. DTW between boxes, times their width, is a lower bound (Sakurai, Yoshikawa and Faloutsos's FTW).
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.band import FIRST, FIRST_OF_ALL, LAST, LAST_OF_ALL, STRIP, Band, free_starts
from tsindex.warping.costs import Cost, apart, outside, term
from tsindex.warping.jit import inlined, inner
from tsindex.warping.lanes import at, bits, lesser, like, put, where
from tsindex.warping.machine import peek
from tsindex.warping.types import Ints

STOP = 0
"""The index of the signal by which Python asks a kernel to return."""


class Sheet(NamedTuple):
    """A tile and the room to work on it.

    `rest[row]` is a lower bound on what the rows from that one on will add. `row` is the recurrence's last row.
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


@inner
def lb_mv(sheet: Sheet, envelope: Any, band: Band, ends: Ends, cost: Cost) -> Any:
    """How far each lane leaves the query's envelope, over the rows that every path visits. Fills `sheet.rest`."""
    tile, channels, start = sheet.tile, len(cost.weights), free_starts(band)
    total = like(tile, 0)
    for row in range(ends.rows, ends.rows + STRIP + 1):
        put(sheet.rest, row, total)
    for row in range(ends.rows - 1, start - 1, -1):
        part = like(tile, 0)
        for channel in range(channels):
            cell = row * channels + channel
            lower, upper = at(envelope, 2 * cell), at(envelope, 2 * cell + 1)
            if tile.ndim == 3:
                gap = apart(at(tile, 2 * cell), at(tile, 2 * cell + 1), lower, upper)
            else:
                gap = outside(at(tile, cell), lower, upper)
            part = part + term(gap, cost, channel)
        total = total + where(ends.first >= row, part, 0)
        put(sheet.rest, row, total)
    for row in range(start):
        put(sheet.rest, row, total)
    return total


@inlined
def _gaps(tile: Any, cell: int, step: int, query: Any, index: int) -> tuple[Any, Any, Any, Any]:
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
def _costs(tile: Any, row: int, query: Any, column: int, cost: Cost) -> tuple[Any, Any, Any, Any]:
    """The costs of one column's cells in four rows."""
    channels = len(cost.weights)
    cell, index = row * channels, column * channels
    if cost.plain:
        e, f, g, h = _gaps(tile, cell, channels, query, index)
        a, b, c, d = e * e, f * f, g * g, h * h
        for channel in range(1, channels):
            e, f, g, h = _gaps(tile, cell + channel, channels, query, index + channel)
            a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
        return a, b, c, d
    a = b = c = d = like(tile, 0)
    for channel in range(channels):
        e, f, g, h = _gaps(tile, cell + channel, channels, query, index + channel)
        a, b = a + term(e, cost, channel), b + term(f, cost, channel)
        c, d = c + term(g, cost, channel), d + term(h, cost, channel)
    return a, b, c, d


@inner
def warp(sheet: Sheet, query: Any, band: Band, ends: Ends, cost: Cost, limit: Any) -> Any:
    """Each lane's least path cost if that is within its `limit`, and otherwise something above it.

    Four rows go together, which hides the wait of each cell for its neighbour. Columns in which no lane can
    still finish within its limit are skipped, as in Herrmann and Webb's EAPrunedDTW.
    """
    tile, previous, edges, reach = sheet.tile, sheet.row, band.edges, band.reach
    never, zero = like(tile, np.inf), like(tile, 0)
    starts, columns = free_starts(band), band.length // band.width
    best, first_alive, last_alive = never, 0, -1
    for row in range(0, ends.rows, STRIP):
        first, last = max(reach[row, FIRST], first_alive), reach[row + 3, LAST]
        first_of_all, last_of_all = reach[row + 3, FIRST_OF_ALL], reach[row, LAST_OF_ALL]
        diagonal = at(previous, first - 1) if first_alive < first <= last_alive + 1 else never
        w = x = y = z = never
        if first == 0 and row <= starts:
            diagonal = zero
            w, x, y = (
                (zero if row < starts else w),
                (zero if row + 1 < starts else x),
                (zero if row + 2 < starts else y),
            )
        rest, column = at(sheet.rest, row + STRIP), first
        while column <= last:
            above = never
            if column <= last_alive:
                above = at(previous, column)
            elif last_alive + STRIP < column < last - 1 and not bits(
                lesser(lesser(w, x), lesser(y, z)) + rest <= limit
            ):
                break
            a, b, c, d = _costs(tile, row, query, column, cost)
            if column < first_of_all:
                here = like(edges, column)
                a, b = where(here < at(edges, 2 * row), never, a), where(here < at(edges, 2 * row + 2), never, b)
                c, d = where(here < at(edges, 2 * row + 4), never, c), where(here < at(edges, 2 * row + 6), never, d)
            if column > last_of_all:
                here = like(edges, column)
                a, b = where(here > at(edges, 2 * row + 1), never, a), where(here > at(edges, 2 * row + 3), never, b)
                c, d = where(here > at(edges, 2 * row + 5), never, c), where(here > at(edges, 2 * row + 7), never, d)
            a = a + lesser(lesser(diagonal, above), w)
            b = b + lesser(lesser(w, x), a)
            c = c + lesser(lesser(x, y), b)
            z = d + lesser(lesser(y, z), c)
            w, x, y, diagonal = a, b, c, above
            put(previous, column, z)
            column += 1
        if column == columns and bits(ends.first < row + STRIP):
            for below, value in enumerate((w, x, y, z)):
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
