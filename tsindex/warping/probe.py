"""A query in the float32 units of one segment, and the margins that let float32 discard without changing an answer.

DTW is a minimum of p-norms. If every gap is off by at most `e * |gap| + d[channel]`, a distance is therefore off by
at most `e` times itself plus `slack`, the p-norm of `d` along the longest path. A stored value is rounded relative
to its own size, which is at most the query's size plus the gap, so `slack` depends on the query alone and a spike
in the data costs nothing. `growth` covers the rounding of the sums, and `_TINY` their underflow. Clipping moves a
value towards the query, so it only lowers a bound.
"""

from typing import NamedTuple

import numpy as np

from tsindex.warping.costs import ROUGH_POWER_ERROR, Cost, root
from tsindex.warping.inputs import Metric
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH
from tsindex.warping.moments import WINDOW_ERROR
from tsindex.warping.scaling import standardise
from tsindex.warping.segment import CLIP
from tsindex.warping.types import Floats, Narrow, Segment

_ROUNDING = 2.0**-24
_GAP_ERROR = 16 * _ROUNDING
_TINY = 1e-27


class Question(NamedTuple):
    """One query and its checked options. `spacing` is how far apart two matches must be."""

    query: Floats
    scale: Floats
    metric: Metric
    k: int
    spacing: int
    windows: bool
    zscore: bool
    stored_radius: int


class Margin(NamedTuple):
    """Converts between true distances and float32 sums of terms. Past `ceiling`, a sum may hold a clipped value."""

    p: float
    unit: float
    error: float
    slack: float
    growth: float
    ceiling: float


class Probe(NamedTuple):
    """The query, flat: normalised for float64, and for float32 also multiplied by `gains`.

    `gains[0]` repeats each channel's factor in turn, for rows of points, and `gains[1]` each twice, for boxes.
    """

    exact: Floats
    narrow: Narrow
    gains: Narrow
    exact_cost: Cost
    cost: Cost
    margin: Margin


@inner
def narrow_limit(margin: Margin, distance: float) -> float:
    """A float32 sum above this proves a distance above `distance`."""
    reach = distance / margin.unit * (1 + margin.error) + margin.slack
    limit = (reach * reach if margin.p == 2 else reach**margin.p) * margin.growth + _TINY
    return float(limit if limit < 1e30 else np.inf)


@inner
def upper_bound(margin: Margin, total: float) -> float:
    """The most that a distance can be whose float32 DTW came to `total`."""
    reach = root((total + _TINY) * margin.growth, margin.p) * (1.0 if margin.p in (1.0, 2.0) else ROUGH_POWER_ERROR)
    if not (total < 1e30 and reach < margin.ceiling):
        return np.inf
    return (reach + margin.slack) * margin.unit * (1 + 2 * margin.error)


@inlined
def _factor(question: Question, segment: Segment, channel: int) -> float:
    weight = root(question.metric.weights[channel], question.metric.p)
    if question.zscore and question.windows:
        return weight
    return float(weight * (segment.unit[channel] / question.scale[channel]))


@allocating
def make_probe(question: Question, segment: Segment, longest: int) -> Probe:
    (length, channels), p = question.query.shape, question.metric.p
    exact, narrow = np.empty(length * channels), np.empty((length + 1) * channels, np.float32)
    narrow[:] = 0  # The recurrence reads one column too many.
    narrow = narrow[: length * channels]
    gains, ones = np.empty((2, 2 * channels + WIDTH), np.float32), np.empty(channels)
    unit, unweighted = 0.0, True
    for channel in range(channels):
        unit, ones[channel] = max(unit, _factor(question, segment, channel)), 1.0
        unweighted &= question.metric.weights[channel] == 1
        for row in range(length):
            exact[row * channels + channel] = question.query[row, channel] / question.scale[channel]
    if question.zscore:
        standardise(exact, float(length), length, channels)

    sliding_scores = question.zscore and question.windows
    error = WINDOW_ERROR if sliding_scores else _GAP_ERROR
    usable, worst, ceiling = 1e-290 < unit < 1e290, 0.0, CLIP
    for channel in range(channels):
        gain, size = _factor(question, segment, channel) / unit, 0.0
        centre, spread = (0.0, 1.0) if sliding_scores else (segment.centre[channel], segment.unit[channel])
        for row in range(length):
            raw = exact[row * channels + channel] if question.zscore else question.query[row, channel]
            value = (raw - centre) / spread
            narrow[row * channels + channel], size = value * gain, max(size, abs(value))
        usable &= size < CLIP / 1000 and (gain > 1e-36 or question.metric.weights[channel] == 0)
        # The last term is for float64's own rounding of values with a large offset.
        worst = max(worst, gain * (error * (size + sliding_scores) + 2.0**-48 * abs(centre) / spread))
        ceiling = min(ceiling, gain * CLIP / 10) if gain else ceiling
        for place in range(channel, channels + WIDTH, channels):
            gains[0, place] = gain
        for place in range(2 * channel, 2 * channels + WIDTH, 2 * channels):
            gains[1, place] = gains[1, place + 1] = gain
    steps = length + longest
    slack = worst * root(float(steps * channels), p) + root(1e-300, p) / unit
    if not usable:
        narrow[:], gains[:], unit, slack = 0, 0, 1.0, np.inf
    growth = np.exp(2 * _ROUNDING * (steps + steps * channels // 8 + channels + 16))
    margin = Margin(p, unit, error, slack, growth, ceiling)
    exact_cost = Cost(p == 2 and unweighted, p, question.metric.weights)
    return Probe(exact, narrow, gains, exact_cost, Cost(p == 2, p, ones), margin)
