"""How far the distance to a candidate's decoded values can be from its true distance.

DTW is a minimum of p-norms over warping paths. So an error in the values moves it by at most the p-norm of the error
along a path. A path enters each of the candidate's rows once, and each further step enters a new row of the query.

If each decoded value of a channel is off by at most `e`, then its normalised values are off as follows.

| Window is | Root mean square | One value, compared with the query's `q` at a gap of `g` |
|---|---|---|
| as it is | `e` | `e` |
| centred | `e` | `2 e` |
| z-scored, where `r = e / (deviation - e)` | `r` | `r (1 + sqrt(1 + q * q) + abs(g))` |

The last holds because the squares of the errors in the mean and in the deviation add up to at most `e * e`. Its part
`r abs(g)` is an error relative to the distance, and all the rest is its *slack*. Whole series are normalised before
they are encoded, so the first line holds for them.
"""

from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import inlined, kernel
from tsindex.search.engine.interface import Metric
from tsindex.search.engine.query import Query
from tsindex.search.engine.simd import at, greater

_ROUNDING = 1e-9
"""More than the relative error of a distance in float64."""

_MOST_RELATIVE = 0.5
"""A larger relative error leaves no bound worth computing."""


class Margins(NamedTuple):
    """For each span of rows, a true distance is within `relative * d + slack` of the decoded one, `d`.

    The slack is infinite where nothing is known.
    """

    relative: Floats
    slack: Floats


@inlined
def _least_deviation(values: Floats, start: int, stop: int, channel: int, length: int) -> float:
    """At most the standard deviation of any window between two rows."""
    pivot, sums, squares, energy, least = values[start, channel], 0.0, 0.0, 0.0, np.inf
    for row in range(start, stop):
        entering = values[np.uint64(row), channel] - pivot
        leaving = values[np.uint64(row - length), channel] - pivot if row - length >= start else 0.0
        sums, squares = sums + (entering - leaving), squares + (entering * entering - leaving * leaving)
        energy += entering * entering
        if row + 1 - length >= start:
            least = min(least, squares - sums * sums * (1 / length))
    return float(np.sqrt(max(least - energy * _ROUNDING, 0.0) / length))


@kernel
def _fill_worst_errors(
    values: Floats, errors: Floats, start: Ints, stop: Ints, z_scored_rows: int, worst: Floats
) -> None:
    """Fill `worst[span, channel]` with `e`, or with `r` if the windows, of so many rows, are z-scored."""
    channels, flat = errors.shape[1], errors.reshape(-1)
    for span in range(len(start)):
        for channel in range(channels):
            error = 0.0
            for row in range(start[span], stop[span]):
                error = greater(error, at(flat, row * channels + channel))
            if z_scored_rows and error > 0:
                deviation = _least_deviation(values, start[span], stop[span], channel, z_scored_rows)
                error = error / (deviation - error) if deviation > error else np.inf
            worst[span, channel] = error


def lost_to_underflow(metric: Metric) -> float:
    """More than a distance in float64 can lose because its terms underflow."""
    return float((1e-300 * max(metric.weights.max(), 1)) ** (1 / metric.p))


def margins_of(query: Query, normalised: Floats, values: Floats, errors: Floats, start: Ints, stop: Ints) -> Margins:
    """The margins that hold for all the candidates in each of some spans.

    Args:
        query: The query and its options.
        normalised: Its values, centred or z-scored if the index does that.
        values: Decoded rows.
        errors: The most by which each of them is off.
        start: The first of those rows in each span.
        stop: The row after the last.
    """
    metric, p, z_scored_rows = query.metric, query.metric.p, query.window * query.standardises
    worst = np.empty((len(start), values.shape[1]))
    _fill_worst_errors(values, errors, start, stop, z_scored_rows, worst)
    worst[:, metric.weights == 0] = 0
    relative = worst.max(axis=1) if z_scored_rows else np.zeros(len(start))
    if z_scored_rows:
        peaks = 1 + np.hypot(1, normalised)
    else:
        peaks = np.full(normalised.shape, 2.0 if query.window and query.centres else 1.0)
    with np.errstate(all="ignore"):
        # A root mean square limits the mean of a power only up to the square.
        steps = (query.window or (stop - start)[:, None]) * (peaks.max(axis=0) ** p if p > 2 else 1.0)
        if metric.radius or not query.window:
            steps = steps + (peaks[1:] ** p).sum(axis=0)
        # Taking each channel's root first keeps a power of a small error from underflowing before it is multiplied.
        terms = (worst / query.scale * steps ** (1 / p)) ** p @ metric.weights
        slack = terms ** (1 / p) * (1 + _ROUNDING) + 2 * lost_to_underflow(metric)
    slack[~((slack < np.inf) & (relative <= _MOST_RELATIVE))] = np.inf
    return Margins(np.minimum(relative, _MOST_RELATIVE) + _ROUNDING, slack)
