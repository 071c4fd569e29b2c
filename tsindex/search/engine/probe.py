"""A query in float32, how to bring each part to its units, and the margins that let float32 discard safely.

DTW is a minimum of p-norms. If every gap is off by at most `e * |gap| + d[channel]`, a distance is therefore off by
at most `e` times itself plus `slack`, the p-norm of `d` along the longest path. A stored value is rounded relative
to its own size, which is at most the query's size plus the gap, so `slack` depends on no value of the data and a
spike costs nothing. `growth` covers the rounding of the sums, and `_TINY` their underflow. Clipping moves a value
towards the query, so it only lowers a bound.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.costs import ROUGH_POWER_ERROR, Cost, root
from tsindex.search.engine.inputs import Metric
from tsindex.search.engine.jit import allocating, inlined, inner, kernel
from tsindex.search.engine.lanes import ROUNDING, at, put
from tsindex.search.engine.machine import array_at
from tsindex.search.engine.moments import WINDOW_ERROR
from tsindex.search.engine.scaling import standardise
from tsindex.search.engine.segment import CLIP
from tsindex.search.engine.shelf import Shelf
from tsindex.search.engine.types import Floats, Narrow

_GAP_ERROR = 16 * ROUNDING
_TINY = 1e-27

MARGIN = np.dtype([(name, np.float64) for name in ("p", "unit", "error", "slack", "growth", "ceiling")])
"""Converts between true distances and float32 sums of terms. Past `ceiling`, a sum may hold a clipped value."""

_OUTLINE = np.dtype([(name, np.float64) for name in ("middle", "reach", "factor")])
"""A channel of the query: its middle, how far it strays from that, and its factor to float32 units."""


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
    question: Question, part: Any, outline: Any, lift: float, steps: int, scaling: Narrow, margin: Any
) -> None:
    """Fill in a part's scaling, and the error, slack and ceiling of its margin."""
    is_sliding = question.zscore and question.window > 0
    margin.error = WINDOW_ERROR if is_sliding else _GAP_ERROR
    margin.ceiling = CLIP
    worst, is_usable = 0.0, True
    for channel, own in enumerate(outline):
        centre, spread = _frame_of(question, part, channel)
        gain = own.factor * spread
        size = (abs(centre - own.middle) + own.reach) / spread
        scaling[2 * channel] = gain
        scaling[2 * channel + 1] = 0.0 if is_sliding else (centre - own.middle) * own.factor + lift
        is_usable &= size < CLIP / 1000 and (1e-36 < gain < 2 or question.metric.weights[channel] == 0)
        # The last term is for float64's own rounding of values with a large offset.
        worst = max(worst, gain * (margin.error * (size + is_sliding) + 2.0**-48 * abs(centre) / spread))
        if gain:
            margin.ceiling = min(margin.ceiling, gain * CLIP / 10)
    path = root(float(steps * len(outline)), margin.p)
    margin.slack = (worst + 4 * ROUNDING * lift) * path + root(1e-300, margin.p) / margin.unit
    if not is_usable:
        scaling[:] = 0
        margin.slack = np.inf


@inner
def _fill_outline(question: Question, parts: Any, query: Floats, outline: Any) -> float:
    """Returns the distance that float32 counts as one: the largest spread in any part, once weighted."""
    unit = 0.0
    for channel, own in enumerate(outline):
        low, high = np.inf, -np.inf
        for cell in range(channel, len(query), len(outline)):
            low, high = min(low, at(query, cell)), max(high, at(query, cell))
        own.middle = 0.0 if question.zscore else low / 2 + high / 2
        own.reach = max(high - own.middle, own.middle - low)
        own.factor = root(question.metric.weights[channel], question.metric.p) / question.scale[channel]
        for part in parts:
            unit = max(unit, own.factor * _frame_of(question, part, channel)[1])
    unit = min(max(unit, 1e-290), 1e290)
    for own in outline:
        own.factor /= unit
    return unit


@inner
def _fill_narrow(query: Floats, outline: Any, narrow: Narrow) -> float:
    """Returns the lift. A query too large for float32 suits no part, and is left at zero."""
    lift = 0.0
    for own in outline:
        if not own.reach * own.factor < CLIP:
            return 0.0
        lift = max(lift, own.reach * own.factor * 1.001)
    for channel, own in enumerate(outline):
        for cell in range(channel, len(query), len(outline)):
            put(narrow, cell, max((at(query, cell) - own.middle) * own.factor + lift, 0.0))
    return lift


@kernel
def _fill_probe(
    question: Question, parts: Any, longest: int, exact: Floats, narrow: Narrow, scaling: Narrow, margins: Any
) -> float:
    """Returns the lift."""
    length, channels = question.query.shape
    query = question.query.reshape(-1)
    for channel in range(channels):
        for cell in range(channel, len(query), channels):
            put(exact, cell, at(query, cell) / question.scale[channel])
    if question.zscore:
        standardise(exact, float(length), length, channels)
        query = exact
    outline = np.empty(channels, _OUTLINE)
    unit = _fill_outline(question, parts, query, outline)
    lift = _fill_narrow(query, outline, narrow)
    steps = length + longest
    growth = np.exp(2 * ROUNDING * (steps + steps * channels // 8 + channels + 16))
    for index, margin in enumerate(margins):
        margin.p, margin.unit, margin.growth = question.metric.p, unit, growth
        _fit_part(question, parts[index], outline, lift, steps, scaling[index], margin)
    return lift


def make_probe(question: Question, shelf: Shelf) -> Probe:
    size, channels, count = question.query.size, len(question.scale), len(shelf.entries)
    exact = np.empty(size)
    # The recurrence reads one column too many.
    narrow = np.zeros(size + channels, np.float32)[:size]
    scaling, margins = np.empty((count, 2 * channels), np.float32), np.empty(count, MARGIN)
    lift = _fill_probe(question, shelf.entries, shelf.extent[1], exact, narrow, scaling, margins)
    return Probe(exact, narrow, scaling, lift, margins, shelf.extent)
