"""DTW between two series, with its warping path, envelope and lower bound, and between all the pairs of two sets."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.frames import by_name, column_names, refuse_time_column
from tsindex.jit import allocating, kernel
from tsindex.normalisations import normalisation
from tsindex.search.engine.exact import make_exact_buffers
from tsindex.search.engine.interface import (
    BANDS,
    UNBOUNDED,
    Metric,
    Options,
    Spec,
    as_metric,
    as_series,
    thread_count,
)
from tsindex.search.engine.moments import normalised_pieces
from tsindex.search.engine.query import make_query, tile_cells
from tsindex.search.engine.recurrence import (
    FIRST,
    LAST,
    STRIP,
    Band,
    DtwBuffers,
    PathEnds,
    add_term,
    band_of_pair,
    cost_of,
    dtw_tile,
    fill_band,
    fill_envelope,
    fit_band_to_lanes,
    lb_mv_tile,
    root,
)
from tsindex.search.engine.segment_table import LANE_VALUES
from tsindex.search.engine.simd import WIDTH, as_cell, at, atomic_load, groups_of, new_tile, put
from tsindex.search.engine.threads import BRIEF_CELLS, STOP, CancellationCheck, ThreadGroup, interruptibly

Radius = int | None
_FLOAT = np.dtype(np.float64)


class Alignment(NamedTuple):
    """A best warping path and its distance. Each row `(i, j)` of the path pairs `a[i]` with `b[j]`."""

    path: Ints
    distance: float


class Envelope(NamedTuple):
    """Each channel's least and greatest value within the band, in the shape of the series."""

    lower: Floats
    upper: Floats


@allocating
def _buffers_for(series: Floats, columns: int, signals: Ints) -> DtwBuffers:
    """Copy a series into a tile of one lane."""
    tile, flat = np.zeros(series.size + STRIP * series.shape[1]), series.reshape(-1)
    for cell in range(len(flat)):
        tile[cell] = flat[cell]
    return DtwBuffers(tile, np.zeros(len(series) + 2 * STRIP), np.empty(columns), signals)


@kernel
def _distance(a: Floats, b: Floats, radius: int, slope: float, p: float, weights: Floats, signals: Ints) -> float:
    metric, ends = Metric(radius, slope, p, weights), PathEnds(len(b) - 1.0, len(b) - 1.0, len(b), len(b))
    band, buffers = band_of_pair(len(a), len(b), metric), _buffers_for(b, len(a), signals)
    return root(dtw_tile(buffers, a.reshape(-1), band, ends, cost_of(metric), np.inf), p)


@kernel
def _plain_distance(a: Floats, b: Floats, radius: int) -> float:
    """DTW with the default options. The result is not finite if any value is not."""
    check = 0.0
    for values in (a.reshape(-1), b.reshape(-1)):
        for value in values:
            check = check if abs(value) < np.inf else np.nan
    return check + _distance(a, b, radius, 0.0, 2.0, np.ones(a.shape[1]), np.zeros(1, np.int64))


def _quick_distance(a: Any, b: Any, radius: Any) -> float:
    """DTW of two short float64 arrays, without the usual checks, which would take several times as long.

    Returns NaN for any arguments that need those checks.
    """
    if not (type(a) is type(b) is np.ndarray and a.dtype == b.dtype == _FLOAT and a.flags.carray and b.flags.carray):
        return math.nan
    if a.ndim == b.ndim == 1:
        a, b = a[:, None], b[:, None]
    radius = UNBOUNDED if radius is None else radius
    if not (type(radius) is int and 0 <= radius <= UNBOUNDED and a.ndim == b.ndim == 2 and 0 < a.size * b.size < 1e7):
        return math.nan
    return _plain_distance(a, b, radius) if a.shape[1] == b.shape[1] <= limits.CHANNELS else math.nan


@kernel
def _fill_extremes(series: Floats, rows: int, metric: Metric, extremes: Floats) -> None:
    length, channels = series.shape
    reach = band_of_pair(length, rows, metric).reach
    fill_envelope(series.reshape(-1), channels, 1, reach, rows, extremes, np.empty(2 * length))


def _envelope(series: Floats, rows: int, metric: Metric) -> Floats:
    """The flat [row, channel, low and high] envelope of a series, for a candidate of that many rows."""
    extremes = np.empty(rows * series.shape[1] * 2)
    _fill_extremes(series, rows, metric, extremes)
    return extremes


@kernel
def _bound(extremes: Floats, length: int, b: Floats, metric: Metric) -> float:
    buffers, ends = _buffers_for(b, length, np.zeros(1, np.int64)), PathEnds(len(b) - 1.0, len(b) - 1.0, len(b), len(b))
    return root(lb_mv_tile(buffers, extremes, band_of_pair(length, len(b), metric), ends, cost_of(metric)), metric.p)


@kernel
def _trace(a: Floats, b: Floats, metric: Metric, path: Ints, signals: Ints) -> tuple[int, float]:
    """Run the textbook recurrence and trace the best path back. Returns the path's length and the distance.

    `path` is filled from the last cell to the first. The step into each cell of the band is noted in one byte: 0 for a
    diagonal step, 1 for one along `b`, and 2 for one along `a`.
    """
    band, cost, starts = band_of_pair(len(a), len(b), metric), cost_of(metric), np.zeros(len(b) + 1, np.int64)
    for j in range(len(b)):
        starts[j + 1] = starts[j] + band.reach[j, LAST] - band.reach[j, FIRST] + 1
    steps, totals = np.zeros(starts[-1], np.uint8), np.full(len(a) + 1, np.inf)
    totals[0] = cleared = 0
    for j in range(len(b)):
        first = band.reach[j, FIRST]
        diagonal, left = totals[first], np.inf
        totals[cleared : first + 1], cleared = np.inf, first
        for i in range(first, band.reach[j, LAST] + 1):
            here = 0.0 if band.edges[2 * j] <= i <= band.edges[2 * j + 1] else np.inf
            for channel in range(len(metric.weights)):
                here = add_term(here, a[i, channel] - b[j, channel], cost, channel)
            above = totals[i + 1]
            best = min(diagonal, above, left)
            steps[starts[j] + i - first] = (best != diagonal) * (1 + (best != above))
            left = totals[i + 1] = here + best
            diagonal = above
        if atomic_load(signals, STOP):
            break
    count, i, j = 0, len(a) - 1, len(b) - 1
    while j >= 0 and totals[-1] < np.inf:
        path[count, 0], path[count, 1], count = i, j, count + 1
        step = steps[starts[j] + i - band.reach[j, FIRST]]
        i, j = i - (step != 1), j - (step != 2)
    return count, root(totals[-1], metric.p)


def _checked_pair(a: Any, b: Any, names: tuple[str, str], *options: Any) -> tuple[Floats, Floats, Metric]:
    """Check two series and the options of their distance. The columns of two data frames are matched by name."""
    first = as_series(a, names[0])
    columns = column_names(a)
    second = as_series(by_name(b, columns, names[1]), names[1], first.shape[1])
    if columns:
        refuse_time_column([a, b], "drop it, or pass arrays to compare every column")
    return first, second, as_metric(first.shape[1], *options)


def _cells(a: Floats, b: Floats, metric: Metric) -> int:
    return len(b) * min(2 * metric.radius + 1 + abs(len(a) - len(b)), len(a))


def _is_brief(a: Floats, b: Floats, metric: Metric) -> bool:
    return _cells(a, b, metric) * len(metric.weights) * (16 if metric.p == 2 else 200) < BRIEF_CELLS


def _checked_distance(distance: float, a: Floats, b: Floats, metric: Metric) -> float:
    """Return a finite distance, or raise an error that says why there is none."""
    if distance < math.inf:
        return distance
    if metric.slope:
        raise InputError(
            f"no path within slope {metric.slope:g} joins lengths {len(a)} and {len(b)}", "pass a larger slope"
        )
    raise InputError(f"the distance overflows float64 with p={metric.p:g}", "scale the values down")


def dtw(
    a: Any, b: Any, radius: Radius = None, *, band: str = BANDS[0], slope: float = 2, p: float = 2, weights: Any = None
) -> float:
    """Compute the dependent DTW distance between two series.

    All channels follow one warping path. The distance is the least `(sum of weights[c] * |a[i, c] - b[j, c]| ** p) **
    (1 / p)` over the paths in the band. Nothing is normalised.

    Args:
        a: A series of shape [length, channels], or [length] for one channel.
        b: Another with the same channels. If both are data frames, their columns are matched by name.
        radius: The Sakoe-Chiba band allows `|i - j| <= radius`, plus the difference in length. None allows any path.
        band: "sakoe_chiba", or "itakura" for a parallelogram, which takes a slope instead of a radius.
        slope: The steepest that a path in the Itakura band may be.
        p: The power, at least 1.
        weights: A weight for each channel, in the order of `a`.

    Returns:
        The distance.

    Raises:
        InputError: If a series is empty or not finite, an option is not valid, or no path fits the band.
    """
    if weights is None and p == 2 and band == BANDS[0] and (distance := _quick_distance(a, b, radius)) < math.inf:
        return distance
    a, b, metric = _checked_pair(a, b, ("the first series", "the second series"), radius, band, slope, p, weights)
    return _checked_distance(interruptibly(_distance, a, b, *metric, brief=_is_brief(a, b, metric)), a, b, metric)


def align(
    a: Any, b: Any, radius: Radius = None, *, band: str = BANDS[0], slope: float = 2, p: float = 2, weights: Any = None
) -> Alignment:
    """Find the warping path behind `dtw`.

    Args:
        a: A series of shape [length, channels], or [length] for one channel.
        b: Another with the same channels.
        radius: As for `dtw`.
        band: As for `dtw`.
        slope: As for `dtw`.
        p: As for `dtw`.
        weights: As for `dtw`.

    Returns:
        The path, from `(0, 0)` to the last rows of both series, and its distance.

    Raises:
        InputError: As for `dtw`, or if the band has more than a billion cells.
    """
    a, b, metric = _checked_pair(a, b, ("the first series", "the second series"), radius, band, slope, p, weights)
    limits.check("the number of cells to align", _cells(a, b, metric), limits.ALIGNED_CELLS, "pass a smaller radius")
    path = np.empty((len(a) + len(b), 2), np.int64)
    count, distance = interruptibly(_trace, a, b, metric, path, brief=_is_brief(a, b, metric))
    return Alignment(path[:count][::-1].copy(), _checked_distance(distance, a, b, metric))


def envelope(series: Any, radius: Radius = None, *, band: str = BANDS[0], slope: float = 2.0) -> Envelope:
    """Compute the running minimum and maximum of each channel over the band.

    Args:
        series: A series of shape [length, channels], or [length] for one channel.
        radius: As for `dtw`.
        band: As for `dtw`.
        slope: As for `dtw`.

    Returns:
        The lower and upper envelopes, each in the shape of the series.
    """
    values = as_series(series, "the series")
    extremes = _envelope(values, len(values), as_metric(values.shape[1], radius, band, slope, None, None))
    return Envelope(*(extremes[side::2].reshape(np.shape(series)).copy() for side in (0, 1)))


def lb_mv(
    query: Any,
    candidate: Any,
    radius: Radius = None,
    *,
    band: str = BANDS[0],
    slope: float = 2,
    p: float = 2,
    weights: Any = None,
) -> float:
    """Compute Rath and Manmatha's lower bound on `dtw`.

    Args:
        query: The series whose envelope is taken, as [length, channels], or [length] for one channel.
        candidate: Another with the same channels.
        radius: As for `dtw`.
        band: As for `dtw`.
        slope: As for `dtw`.
        p: As for `dtw`.
        weights: As for `dtw`.

    Returns:
        How far `candidate` lies outside the envelope of `query`. This is never above their DTW distance.
    """
    a, b, metric = _checked_pair(query, candidate, ("the query", "the candidate"), radius, band, slope, p, weights)
    # The terms are summed in another order than along a path, so a tight bound could otherwise exceed the distance.
    rounding = (len(a) + len(b) + len(metric.weights)) * math.ulp(1.0)
    return _bound(_envelope(a, len(b), metric), len(a), b, metric) * (1 - rounding)


@kernel
def _fill_matrix(
    values: Floats,
    offsets: Ints,
    metric: Metric,
    queries: Ints,
    candidates: Ints,
    is_symmetric: bool,
    matrix: Floats,
    signals: Ints,
    first: int,
    stop: int,
) -> None:
    """Do the jobs from `first` to `stop`. Job `tile * len(queries) + i` measures query i against 16 candidates.

    Both lists number series of the flat `values`, in order of length. The columns of `matrix` are the last series.
    """
    channels, cost, first_column = len(metric.weights), cost_of(metric), len(offsets) - 1 - matrix.shape[1]
    longest = max(
        offsets[queries[-1] + 1] - offsets[queries[-1]], offsets[candidates[-1] + 1] - offsets[candidates[-1]]
    )
    buffers, widest = make_exact_buffers(longest, longest, channels, signals)
    lengths, sums = new_tile(1, np.float32), new_tile(1, np.float64)
    for tile in range(first // len(queries), groups_of(len(queries), stop)):
        # The tile that is not full comes first, where a symmetric matrix gives it the fewest queries.
        end = (tile + 1) * WIDTH - -len(candidates) % WIDTH
        lanes = candidates[max(end - WIDTH, 0) : end]
        fewest, most = offsets[lanes[0] + 1] - offsets[lanes[0]], offsets[lanes[-1] + 1] - offsets[lanes[-1]]
        buffers.tile[: (most + STRIP) * channels] = 0
        put(lengths, 0, most)
        for lane, series in enumerate(lanes):
            lengths[0, lane] = offsets[series + 1] - offsets[series]
            for cell, value in enumerate(values[offsets[series] * channels : offsets[series + 1] * channels]):
                buffers.tile[cell, lane] = value
        ends, fitted = PathEnds(at(lengths, 0) - 1, at(lengths, 0) - 1, fewest, most), 0
        done, needed = tile * len(queries), end if is_symmetric else len(queries)
        for query in queries[max(first - done, 0) : min(stop - done, needed)]:
            if atomic_load(signals, STOP):
                return
            band = Band(widest.reach, widest.edges, offsets[query + 1] - offsets[query], 1, 0, 0)
            if band.length != fitted:
                fitted = band.length
                fill_band(band, metric, fewest, most)
                fit_band_to_lanes(band, metric, as_cell(sums, at(lengths, 0)), fewest, most)
            own = values[offsets[query] * channels :]
            put(sums, 0, dtw_tile(buffers, own, band, ends, cost, as_cell(sums, np.inf)))
            for lane, series in enumerate(lanes):
                matrix[query, series - first_column] = root(sums[0, lane], cost.p)
                if is_symmetric:
                    matrix[series, query] = matrix[query, series]


def distance_matrix(values: Floats, offsets: Ints, rows: int | None, spec: Spec, options: Options) -> Floats:
    """The distances between the whole series `values[offsets[i]:offsets[i + 1]]`, which must be finite.

    The first `rows` series are measured against the others. If `rows` is None, all are measured against each other.
    The radius must be given in `options`. A pair that no path joins, or that overflows, gets infinity.
    """
    lengths, channels, first_column = np.diff(offsets), values.shape[1], rows or 0
    extent, shape = (int(lengths.min()), int(lengths.max())), (rows or len(lengths), len(lengths) - first_column)
    limits.check("the number of values in a series", extent[1] * channels, LANE_VALUES, "call dtw for each pair")
    limits.check("the number of distances", shape[0] * shape[1], limits.DISTANCES)
    longest = make_query(np.zeros((extent[1], channels)), spec, options, channels)
    flat = (normalised_pieces(values, offsets, normalisation(spec.normalize)) / longest.scale).ravel()
    # In order of length, the series in a tile are alike, and the band seldom changes.
    queries, candidates = np.argsort(lengths[: shape[0]]), np.argsort(lengths[first_column:]) + first_column
    matrix, signals = np.empty(shape), np.zeros(1, np.int64)
    job = partial(_fill_matrix, flat, offsets, longest.metric, queries, candidates, rows is None, matrix, signals)
    group = ThreadGroup(thread_count(options.threads), signals, CancellationCheck(options.poll))
    group.in_ranges(job, groups_of(WIDTH, shape[1]) * shape[0], 1, 2 * tile_cells(longest, extent))
    return matrix
