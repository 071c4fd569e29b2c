"""The DTW recurrence and its lower bound LB_MV, for a tile of candidates against one query.

In the matrix of cells, rows belong to the candidate and columns to the query. The module defines the cost of a cell,
then the band of cells that a warping path may use, then LB_MV, and last the recurrence itself.

A tile of *points* has the candidates' values at `[row * channels + channel]`. A tile of *boxes* has one more axis, for
the lowest and highest value of several consecutive steps. DTW between boxes, times the number of steps in a box, is a
lower bound on DTW between the points (FTW, by Sakurai, Yoshikawa and Faloutsos).
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, chosen_by_type, inlined, inner
from tsindex.search.engine.interface import Metric
from tsindex.search.engine.simd import (
    Lanes,
    absolute,
    as_cell,
    at,
    atomic_load,
    bits,
    bits_as_float,
    ceil,
    fits_a_register,
    float_as_bits,
    floor,
    greater,
    greater_positive,
    groups_of,
    lesser,
    lesser_positive,
    opaque,
    put,
    rarely,
    sqrt,
    where,
)
from tsindex.search.engine.threads import STOP

STRIP = 4
"""The recurrence takes a strip of this many rows at a time. Arrays that are indexed by row have as many to spare."""

FIRST, LAST, FIRST_OF_ALL, LAST_OF_ALL = range(4)
"""The columns of `Band.reach`."""

ROUGH_POWER_ERROR = 1.02
"""In float32, a distance with an unusual `p` may come out too small by this factor, but never too large."""

_NARROW_COLUMNS = 32
"""A strip this narrow is not trimmed while its middle is alive: the unpredictable branches would cost more."""

Four = tuple[Any, Any, Any, Any]
"""One value for each row of a strip."""

Wavefront = tuple[Any, Four]
"""The cell above the latest column of a strip, and the four cells of that column."""


class Cost(NamedTuple):
    """How a gap in one channel becomes a term of the distance: `weights[channel] * |gap| ** p`.

    `plain` marks the common case of squares with no weights, which has faster loops of its own.
    """

    plain: bool
    p: float
    weights: Floats


@allocating
def cost_of(metric: Metric) -> Cost:
    plain = metric.p == 2
    for weight in metric.weights:
        plain &= weight == 1
    return Cost(plain, metric.p, metric.weights)


def _rough_power(size: Any, p: float) -> Any:
    """Slightly less than `size ** p`, from parabolas that stay below the logarithm and the exponential."""
    if p == 1:
        return size
    log = bits_as_float(size) * 2.0**-23 - 127
    part = log - floor(log)
    log = lesser(greater((log + part * (1 - part) * 0.346 - 0.009) * p, -120), 120)
    part = log - floor(log)
    return float_as_bits((log - part * (1 - part) * 0.343 + 126.996) * 2.0**23)


def _exact_power(size: Any, p: float) -> Any:
    """`size ** p`. Small multiples of a half use products and a root, which are much faster than `pow`."""
    if p > 8 or 2 * p != np.floor(2 * p):
        return size**p
    result = size if p == np.floor(p) else size * sqrt(size)
    while p >= 2:
        result, p = result * size, p - 1
    return result


def _power(size: Any, p: float) -> Any:
    return size**p


@chosen_by_type(_power)
def _choose_power(size: Any, p: Any) -> Any:
    return _rough_power if isinstance(size, Lanes) and size.dtype.bitwidth == 32 else _exact_power


@inlined
def add_term(total: Any, gap: Any, cost: Cost, channel: int) -> Any:
    if rarely(not cost.plain):
        return total + _power(absolute(gap), cost.p) * at(cost.weights, channel)
    return total + gap * gap


@inlined
def _squared(gaps: Four) -> Four:
    a, b, c, d = gaps
    return a * a, b * b, c * c, d * d


@inlined
def _add_squares(sums: Four, gaps: Four) -> Four:
    a, b, c, d = gaps
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d


@inlined
def gap_to_interval(value: Any, lower: Any, upper: Any) -> Any:
    """How far `value` lies outside an interval: negative below it, zero within it and positive above it."""
    return value - lesser(greater(value, lower), upper)


@inlined
def gap_between_intervals(lower: Any, upper: Any, other_lower: Any, other_upper: Any) -> Any:
    """The distance between two intervals, which is zero if they overlap."""
    return greater_positive(greater_positive(lower - other_upper, 0), other_lower - upper)


@inner
def root(total: float, p: float) -> float:
    return float(np.sqrt(total) if p == 2 else total ** (1 / p))


class Band(NamedTuple):
    """The cells that a warping path may use, between points or between boxes.

    Attributes:
        reach: For each row, the first and last column that any lane may use, and then those that all lanes may.
        edges: A tile with two cells for each row: each lane's own first and last column.
        length: The length of the query, in steps.
        width: The number of steps that a row or column stands for. The last one also takes the steps that are left
            over.
        shift: If not zero, a lane holds `shift + 1` neighbouring windows, and this band is the union of theirs.
        slack: If not zero, the query is only the middle of a window. A path may then begin this many steps after a
            candidate does, and end this many before it.
    """

    reach: Ints
    edges: Any
    length: int
    width: int
    shift: int
    slack: int


@inlined
def columns_of(row: int, length: int, rows: Any, metric: Metric) -> tuple[Any, Any]:
    """The first and last column of a row, for a candidate of `rows` steps and a query of `length`.

    They may lie outside the matrix. Both rise with `row`, and both fall as `rows` grows.
    """
    if metric.slope == 0:
        return row - metric.radius - greater(rows - length, 0), row + metric.radius + greater(length - rows, 0)
    done, left, slope = float(row * length), (rows - 1 - row) * length, metric.slope
    first = greater(ceil((done - 1e-7) / (rows * slope)), length - 1 - floor((left * slope + 1e-7) / rows))
    last = lesser(floor((done * slope + 1e-7) / rows), length - 1 - ceil((left - 1e-7) / (rows * slope)))
    return first, last


@inlined
def last_start_row(band: Band) -> int:
    """The last row in which a path may begin. It is zero unless a lane holds several windows."""
    return (band.shift + band.slack + band.width - 1) // band.width


@inner
def fill_band(band: Band, metric: Metric, shortest: int, longest: int) -> int:
    """Make `band` cover candidates of every length from `shortest` to `longest`. Returns the number of rows filled."""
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
    """The band between a query of `length` steps and one candidate of `rows`."""
    band = Band(np.empty((rows + STRIP, 4), np.int64), np.empty(2 * (rows + STRIP)), length, 1, 0, 0)
    fill_band(band, metric, rows, rows)
    return band


@inner
def fit_band_to_lanes(band: Band, metric: Metric, lengths: Any, shortest: int, longest: int) -> None:
    """After `fill_band`, give each lane the exact edges for its own length."""
    for row in range(longest + STRIP):
        first, last = columns_of(row, band.length, lengths, metric)
        put(band.edges, 2 * row, first)
        put(band.edges, 2 * row + 1, last)
        band.reach[row, FIRST_OF_ALL] = int(columns_of(row, band.length, float(shortest), metric)[0])
        band.reach[row, LAST_OF_ALL] = int(columns_of(row, band.length, float(longest), metric)[1])


@inner
def fill_envelope(values: Any, channels: int, sides: int, reach: Ints, rows: int, envelope: Any, scratch: Any) -> None:
    """Fill the flat `envelope[row, channel, 2]` with the minimum and maximum of the columns within each row's reach.

    `values` is a flat [column, channel, sides], with one side for points and two for boxes. As in van Herk's running
    maximum, each range is split in two. The extremes of its first part were saved in `scratch`, and those of its second
    part grow with each row, so a row takes constant time on average.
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
                low = lesser(low, at(values, taken * step + low_at))
                high = greater(high, at(values, taken * step + high_at))
                taken += 1
            put(envelope, 2 * (row * channels + channel), lesser(low, at(scratch, 2 * first)))
            put(envelope, 2 * (row * channels + channel) + 1, greater(high, at(scratch, 2 * first + 1)))
            row += 1


class DtwBuffers(NamedTuple):
    """A tile of candidates and the working memory for their DTW.

    Attributes:
        tile: The candidates, as points or boxes.
        remaining: For each strip, a lower bound on what it and the later strips add to the distance.
        row: The latest row of the matrix of cumulative costs.
        signals: Tells the recurrence to stop early.
    """

    tile: Any
    remaining: Any
    row: Any
    signals: Ints


class PathEnds(NamedTuple):
    """Where the paths of a tile end.

    Attributes:
        first: For each lane, the first row in which its path may end.
        last: For each lane, the last such row. The two differ only if a lane holds several windows.
        fewest: The number of rows of the shortest candidate.
        rows: The number of rows of the longest.
    """

    first: Any
    last: Any
    fewest: int
    rows: int


@inlined
def _clipped(value: Any, lower: Any, upper: Any) -> Any:
    return lesser_positive(greater_positive(value, lower), upper)


@inlined
def _gap_to_envelope(tile: Any, envelope: Any, cell: int) -> Any:
    lower, upper = at(envelope, 2 * cell), at(envelope, 2 * cell + 1)
    if tile.ndim == 3:
        return gap_between_intervals(at(tile, 2 * cell), at(tile, 2 * cell + 1), lower, upper)
    return at(tile, cell) - _clipped(at(tile, cell), lower, upper)


@inner
def lb_mv_tile(buffers: DtwBuffers, envelope: Any, band: Band, ends: PathEnds, cost: Cost) -> Any:
    """Each lane's LB_MV before its root: the sum of the terms by which its rows leave the query's envelope.

    Only the rows that every path visits count. They are summed from the end, to fill `buffers.remaining` for
    `dtw_tile`. In float32, no value of the query may be negative.
    """
    tile, channels, start, strip = buffers.tile, len(cost.weights), last_start_row(band), groups_of(STRIP, ends.rows)
    total = zero = as_cell(tile, 0)
    sums = zero, zero, zero, zero
    put(buffers.remaining, strip, total)
    while opaque(strip) > 0:
        strip -= 1
        row, stop = strip * STRIP, (strip + 1) * STRIP
        if rarely(not cost.plain or row < start or stop > ends.fewest):
            while opaque(row) < stop:
                own = zero
                for channel in range(channels * (row >= start)):
                    own = add_term(own, _gap_to_envelope(tile, envelope, row * channels + channel), cost, channel)
                sums, row = (sums[1], sums[2], sums[3], sums[0] + where(ends.first >= row, own, 0)), row + 1
        else:
            cell = row * channels
            while opaque(cell) < stop * channels:
                a, b = _gap_to_envelope(tile, envelope, cell), _gap_to_envelope(tile, envelope, cell + 1)
                c, d = _gap_to_envelope(tile, envelope, cell + 2), _gap_to_envelope(tile, envelope, cell + 3)
                sums, cell = _add_squares(sums, (a, b, c, d)), cell + 4
        total = (sums[0] + sums[1]) + (sums[2] + sums[3])
        put(buffers.remaining, strip, total)
    return total


@inlined
def _gaps(tile: Any, cell: int, step: int, query: Any, index: int) -> Four:
    """The gaps from one value of the query to the same channel in the four rows of a strip."""
    if tile.ndim == 3:
        lower, upper = at(query, 2 * index), at(query, 2 * index + 1)
        cell, step = 2 * cell, 2 * step
        return (
            gap_between_intervals(at(tile, cell), at(tile, cell + 1), lower, upper),
            gap_between_intervals(at(tile, cell + step), at(tile, cell + step + 1), lower, upper),
            gap_between_intervals(at(tile, cell + 2 * step), at(tile, cell + 2 * step + 1), lower, upper),
            gap_between_intervals(at(tile, cell + 3 * step), at(tile, cell + 3 * step + 1), lower, upper),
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
    """The plain costs of one column of a strip, and of the next column too if there are registers enough.

    Two columns at once keep the multipliers busy. The second may be one past the end of the query.
    """
    twice = fits_a_register(tile)
    here = after = _squared(_gaps(tile, cell, channels, query, index))
    if twice:
        after = _squared(_gaps(tile, cell, channels, query, index + channels))
    channel = 1
    while opaque(channel) < channels:
        here = _add_squares(here, _gaps(tile, cell + channel, channels, query, index + channel))
        if twice:
            after = _add_squares(after, _gaps(tile, cell + channel, channels, query, index + channels + channel))
        channel += 1
    return here, after


@inlined
def _other_costs(tile: Any, cell: int, query: Any, index: int, cost: Cost) -> Four:
    """The costs of one column of a strip, for any power and weights."""
    zero, channels, channel = as_cell(tile, 0), len(cost.weights), 0
    sums = zero, zero, zero, zero
    while opaque(channel) < channels:
        a, b, c, d = _gaps(tile, cell + channel, channels, query, index + channel)
        a, b = add_term(sums[0], a, cost, channel), add_term(sums[1], b, cost, channel)
        sums = a, b, add_term(sums[2], c, cost, channel), add_term(sums[3], d, cost, channel)
        channel += 1
    return sums


@inlined
def _within_band(costs: Four, band: Band, row: int, column: int, inside: tuple[int, int]) -> Four:
    """Make the costs of the cells outside the band infinite. Between the columns `inside`, there are none."""
    (a, b, c, d), edges, never, cell = costs, band.edges, np.inf, 2 * row
    if column < inside[0]:
        here = as_cell(edges, column)
        a, b = where(here < at(edges, cell), never, a), where(here < at(edges, cell + 2), never, b)
        c = where(here < at(edges, cell + 4), never, c)
        d = where(here < at(edges, cell + 6), never, d)
    if column > inside[1]:
        here = as_cell(edges, column)
        a, b = where(here > at(edges, cell + 1), never, a), where(here > at(edges, cell + 3), never, b)
        c, d = where(here > at(edges, cell + 5), never, c), where(here > at(edges, cell + 7), never, d)
    return a, b, c, d


@inlined
def _step(previous: Any, column: int, front: Wavefront, costs: Four) -> Wavefront:
    """Advance a strip by one column: each cell is its cost plus the least of the three cells that lead to it."""
    (diagonal, left), above = front, at(previous, column)
    a = costs[0] + lesser(lesser_positive(diagonal, above), left[0])
    b = costs[1] + lesser(lesser_positive(left[0], a), left[1])
    c = costs[2] + lesser(lesser_positive(left[1], b), left[2])
    d = costs[3] + lesser(lesser_positive(left[2], c), left[3])
    put(previous, column, d)
    return above, (a, b, c, d)


@inlined
def _sweep(
    buffers: DtwBuffers, query: Any, band: Band, cost: Cost, row: int, column: int, stop: int, front: Wavefront
) -> Wavefront:
    """Advance a strip from `column` up to `stop`.

    Each kind of cost has its own loop, so that the common ones do not give up registers to the others.
    """
    tile, channels, previous = buffers.tile, len(cost.weights), buffers.row
    inside = at(band.reach[np.uint64(row + STRIP - 1)], FIRST_OF_ALL), at(band.reach[np.uint64(row)], LAST_OF_ALL)
    if rarely(not cost.plain):
        while opaque(column) < stop:
            costs = _other_costs(tile, row * channels, query, column * channels, cost)
            front, column = _step(previous, column, front, _within_band(costs, band, row, column, inside)), column + 1
    elif channels == 1:
        while opaque(column) < stop:
            costs = _squared(_gaps(tile, row, 1, query, column))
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
def _is_alive(cell: Any, remaining: Any, limit: Any) -> bool:
    """Whether, in any lane, a path through this cell could still end within the limit."""
    return bool(bits(cell + remaining <= limit) != 0)


@inner
def dtw_tile(buffers: DtwBuffers, query: Any, band: Band, ends: PathEnds, cost: Cost, limit: Any) -> Any:
    """Each lane's DTW before its root, if that is within the lane's `limit`, and otherwise some number above the limit.

    Four rows advance together, which hides the wait of each cell for its neighbour. Columns in which no lane can still
    end within its limit are skipped, as in Herrmann and Webb's EAPrunedDTW, and the work is abandoned when no column is
    left.
    """
    previous, never, zero = buffers.row, as_cell(buffers.tile, np.inf), as_cell(buffers.tile, 0)
    starts, columns = last_start_row(band), band.length // band.width
    best, first_alive, last_alive = never, 0, -1
    for row in range(0, ends.rows, STRIP):
        first = max(at(band.reach[np.uint64(row)], FIRST), first_alive)
        end = at(band.reach[np.uint64(row + STRIP - 1)], LAST) + 1
        front = (
            at(previous, first - 1) if first_alive < first <= last_alive + 1 else never,
            (never, never, never, never),
        )
        # A path may begin in column 0 of any row up to `starts`.
        if rarely(row <= starts) and first == 0:
            free = as_cell(buffers.tile, starts - row)
            front = (
                zero,
                (where(free > 0, zero, never), where(free > 1, zero, never), where(free > 2, zero, never), never),
            )
        remaining, column, known = at(buffers.remaining, row // STRIP + 1), first, max(last_alive + 1, first)
        # Past the live columns of the row above, the strip goes on only while one of its own cells is alive.
        while column == first or (column < end and _is_alive(_least(front[1]), remaining, limit)):
            stop = end if end - known <= 3 * STRIP else known + STRIP
            while opaque(known) < stop:
                put(previous, known, never)
                known += 1
            front, column = _sweep(buffers, query, band, cost, row, column, stop, front), stop
            if stop == end:
                break
        # Collect the distances of the lanes that end in this strip, and then count those lanes as dead.
        if rarely(row + STRIP >= ends.fewest):
            for below, value in enumerate(front[1]):
                if column == columns:
                    is_end = (ends.first <= row + below) & (ends.last >= row + below)
                    best = where(is_end, lesser_positive(best, value), best)
            limit = where(ends.last < row + STRIP, -1, limit)
        first_alive, last_alive = first, column - 1
        is_kept = column - first <= _NARROW_COLUMNS and _is_alive(at(previous, (first + column) >> 1), remaining, limit)
        if row + STRIP > starts and not is_kept:
            while first_alive < column and not _is_alive(at(previous, first_alive), remaining, limit):
                first_alive += 1
            if first_alive == column:
                break
            while not _is_alive(at(previous, last_alive), remaining, limit):
                last_alive -= 1
        if atomic_load(buffers.signals, STOP):
            break
    return best
