"""How far the distance to a candidate's decoded values can be from its true distance.

DTW is a minimum of p-norms over warping paths. So an error in the values moves it by at most the p-norm of the error
along a path, which visits each of the candidate's rows once, and makes fewer further steps than the query has rows.

If each decoded value of a channel is off by at most `e`, then its normalised values are off as follows.

| Window is | Root mean square | One value, compared with the query's `q` at a gap of `g` |
|---|---|---|
| as it is | `e` | `e` |
| centred | `e` | `2 e` |
| z-scored, where `r = e / (deviation - e)` | `r` | `r (2 + abs(q) + abs(g))` |

The part `r abs(g)` is an error relative to the distance, and all the rest is its *slack*. Whole series are normalised
before they are encoded, so the first line holds for them.
"""

from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import inlined, kernel
from tsindex.search.engine.coarse.codes import ERROR_IN_STEPS, SCALED_ROWS, CoarseSegment
from tsindex.search.engine.interface import Metric
from tsindex.search.engine.query import Query

_ROUNDING = 1e-9
"""More than the relative error of a distance in float64."""

_MOST_RELATIVE = 0.5
"""A larger relative error leaves no bound worth computing."""


class Margins(NamedTuple):
    """For each block, a true distance is within `relative * d + slack` of the decoded one, `d`.

    The slack is infinite where nothing is known.
    """

    relative: Floats
    slack: Floats


@kernel
def fill_errors(segment: CoarseSegment, start: Ints, stop: Ints, errors: Floats) -> None:
    """Fill `errors[interval, channel]` with the most by which a decoded value in those rows is off."""
    for interval in range(len(start)):
        for channel in range(errors.shape[1]):
            step = 0.0
            for own in range(start[interval] // SCALED_ROWS, (stop[interval] - 1) // SCALED_ROWS + 1):
                step = max(step, segment.step[channel, own])
            errors[interval, channel] = step * ERROR_IN_STEPS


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
def _standardise_errors(values: Floats, start: Ints, stop: Ints, length: int, errors: Floats) -> None:
    for interval in range(len(start)):
        for channel in range(errors.shape[1]):
            if error := errors[interval, channel]:
                deviation = _least_deviation(values, start[interval], stop[interval], channel, length)
                errors[interval, channel] = error / (deviation - error) if deviation > error else np.inf


def lost_to_underflow(metric: Metric) -> float:
    """More than a distance in float64 can lose because its terms underflow."""
    return float((1e-300 * max(metric.weights.max(), 1)) ** (1 / metric.p))


def margins_of(query: Query, normalised: Floats, values: Floats, start: Ints, stop: Ints, errors: Floats) -> Margins:
    """The margins of some blocks.

    Args:
        query: The query and its options.
        normalised: Its values, centred or z-scored if the index does that.
        values: Decoded rows.
        start: The first of those rows in each block.
        stop: The row after the last.
        errors: The result of `fill_errors`, which is overwritten.
    """
    (length, channels), metric, p = normalised.shape, query.metric, query.metric.p
    errors[:, metric.weights == 0] = 0
    relative, peak = np.zeros(len(start)), np.full(channels, 2.0 if query.window and query.centres else 1.0)
    if query.window and query.standardises:
        _standardise_errors(values, start, stop, length, errors)
        relative, peak = errors.max(axis=1), peak + np.abs(normalised).max(axis=0)
    # A root mean square limits the mean of a power only up to the square.
    typical = np.ones(channels) if p <= 2 else peak
    rows = query.window or (stop - start)[:, None]
    further = 0 if query.window and not metric.radius else length - 1
    with np.errstate(all="ignore"):
        errors /= query.scale
        terms = (rows * (errors * typical) ** p + further * (errors * peak) ** p) @ metric.weights
        slack = terms ** (1 / p) * (1 + _ROUNDING) + 2 * lost_to_underflow(metric)
    slack[~((slack < np.inf) & (relative <= _MOST_RELATIVE))] = np.inf
    return Margins(np.minimum(relative, _MOST_RELATIVE) + _ROUNDING, slack)
