"""A query in float32, how to bring each part to its units, and the margins that let float32 discard safely.

DTW is a minimum of p-norms. If every gap is off by at most `e * |gap| + d[channel]`, a distance is therefore off by
at most `e` times itself plus `slack`, the p-norm of `d` along the longest path. A stored value is rounded relative
to its own size, which is at most the query's size plus the gap, so `slack` depends on no value of the data and a
spike costs nothing. `growth` covers the rounding of the sums, and `_TINY` their underflow. Clipping moves a value
towards the query, so it only lowers a bound.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.costs import ROUGH_POWER_ERROR, Cost, root
from tsindex.warping.inputs import Metric
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import at, put
from tsindex.warping.machine import array_at
from tsindex.warping.moments import WINDOW_ERROR
from tsindex.warping.scaling import standardise
from tsindex.warping.segment import CLIP
from tsindex.warping.types import Floats, Narrow

_ROUNDING = 2.0**-24
_GAP_ERROR = 16 * _ROUNDING
_TINY = 1e-27

MARGIN = np.dtype([(name, np.float64) for name in ("p", "unit", "error", "slack", "growth", "ceiling")])
"""Converts between true distances and float32 sums of terms. Past `ceiling`, a sum may hold a clipped value."""


class Question(NamedTuple):
    """One query and its checked options. `window` is its length for windows, and zero for whole series."""

    query: Floats
    scale: Floats
    metric: Metric
    k: int
    window: int
    zscore: bool
    stored_radius: int


class Probe(NamedTuple):
    """The query, flat: normalised for float64, and also centred and weighted for float32.

    A part's narrow values match the latter when multiplied by `scaling[part, 2 * channel]` and given the next number.
    All are raised by `lift`, so that none of the query's is negative.
    `extent` has the least and greatest length of a candidate.
    """

    exact: Floats
    narrow: Narrow
    scaling: Narrow
    lift: float
    margins: Any
    extent: tuple[int, int]


@inner
def narrow_limit(margin: Any, distance: float) -> float:
    """A float32 sum above this proves a distance above `distance`."""
    reach = distance / margin.unit * (1 + margin.error) + margin.slack
    limit = (reach * reach if margin.p == 2 else reach**margin.p) * margin.growth + _TINY
    return float(limit if limit < 1e30 else np.inf)


@inner
def distance_range(margin: Any, total: float) -> tuple[float, float]:
    """The least and the most that a distance can be whose float32 DTW came to `total`."""
    least = root(max(min(total, 1e30) - _TINY, 0) / margin.growth, margin.p) - margin.slack
    most = root((total + _TINY) * margin.growth, margin.p) * (1.0 if margin.p in (1.0, 2.0) else ROUGH_POWER_ERROR)
    most = most if total < 1e30 and most < margin.ceiling else np.inf
    return least * margin.unit / (1 + 2 * margin.error), (most + margin.slack) * margin.unit * (1 + 2 * margin.error)


@allocating
def narrow_cost(metric: Metric) -> Cost:
    """Float32 has the weights in its values."""
    return Cost(metric.p == 2, metric.p, np.ones(len(metric.weights)))


@inlined
def _frame_of(question: Question, part: Any, channel: int) -> tuple[float, float]:
    """The centre and spread of a part's narrow values. Windows are z-scored as they are read."""
    if question.zscore and question.window:
        return 0.0, 1.0
    return at(array_at(part.centre, np.float64), channel), at(array_at(part.spread, np.float64), channel)


@inner
def _fit_part(
    question: Question, part: Any, outline: Floats, lift: float, steps: int, scaling: Narrow, margin: Any
) -> None:
    """`outline[channel]` has the query's middle, how far it strays from that, and the factor to float32 units."""
    sliding, worst, usable = question.zscore and question.window > 0, 0.0, True
    margin.error, margin.ceiling = WINDOW_ERROR if sliding else _GAP_ERROR, CLIP
    for channel in range(len(outline)):
        (centre, spread), middle, factor = _frame_of(question, part, channel), outline[channel, 0], outline[channel, 2]
        gain, size = factor * spread, (abs(centre - middle) + outline[channel, 1]) / spread
        scaling[2 * channel], scaling[2 * channel + 1] = gain, 0.0 if sliding else (centre - middle) * factor + lift
        usable &= size < CLIP / 1000 and (1e-36 < gain < 2 or question.metric.weights[channel] == 0)
        # The last term is for float64's own rounding of values with a large offset.
        worst = max(worst, gain * (margin.error * (size + sliding) + 2.0**-48 * abs(centre) / spread))
        margin.ceiling = min(margin.ceiling, gain * CLIP / 10) if gain else margin.ceiling
    margin.slack = (worst + 4 * _ROUNDING * lift) * root(float(steps * len(outline)), margin.p) + root(
        1e-300, margin.p
    ) / margin.unit
    if not usable:
        scaling[:], margin.slack = 0, np.inf


@allocating
def make_probe(question: Question, shelf: Any) -> Probe:
    (length, channels), p, query = question.query.shape, question.metric.p, question.query.reshape(-1)
    exact, outline, unit = np.empty(query.size), np.empty((channels, 3)), 0.0
    for channel in range(channels):
        for cell in range(channel, query.size, channels):
            put(exact, cell, at(query, cell) / question.scale[channel])
    if question.zscore:
        standardise(exact, float(length), length, channels)
        query = exact
    for channel in range(channels):
        low, high = np.inf, -np.inf
        for cell in range(channel, query.size, channels):
            low, high = min(low, at(query, cell)), max(high, at(query, cell))
        middle = 0.0 if question.zscore else low / 2 + high / 2
        factor = root(question.metric.weights[channel], p) / question.scale[channel]
        outline[channel, 0], outline[channel, 1], outline[channel, 2] = middle, max(high - middle, middle - low), factor
        for part in shelf:
            unit = max(unit, factor * _frame_of(question, part, channel)[1])
    unit = min(max(unit, 1e-290), 1e290)

    # The recurrence reads one column too many.
    narrow = np.zeros(query.size + channels, np.float32)[: query.size]
    lift = 0.0
    for channel in range(channels):
        outline[channel, 2] /= unit
        reach = outline[channel, 1] * outline[channel, 2] * 1.001
        lift = max(lift, reach) if reach < CLIP else np.inf
    # A query past this size suits no part.
    lift, cells = (lift, query.size) if lift < CLIP else (0.0, 0)
    for channel in range(channels):
        for cell in range(channel, cells, channels):
            put(narrow, cell, max((at(query, cell) - outline[channel, 0]) * outline[channel, 2] + lift, 0.0))

    shortest, longest = shelf[0].shortest, 0
    for part in shelf:
        shortest, longest = min(shortest, part.shortest), max(longest, part.longest)
    scaling, margins, steps = (
        np.empty((len(shelf), 2 * channels), np.float32),
        np.empty(len(shelf), MARGIN),
        length + longest,
    )
    growth = np.exp(2 * _ROUNDING * (steps + steps * channels // 8 + channels + 16))
    for index in range(len(shelf)):
        margin: Any = margins[index]
        margin.p, margin.unit, margin.growth = p, unit, growth
        _fit_part(question, shelf[index], outline, lift, steps, scaling[index], margin)
    return Probe(exact, narrow, scaling, lift, margins, (min(shortest, longest), longest))
