"""The term that one channel of one cell adds to a distance: `weight * |gap| ** p`."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from tsindex.search.engine.inputs import Metric
from tsindex.search.engine.jit import allocating, inlined, inner
from tsindex.search.engine.lanes import Lanes, absolute, at, floor, greater, greater_positive, lesser, sqrt
from tsindex.search.engine.machine import rarely
from tsindex.search.engine.shuffles import decoded, encoding
from tsindex.search.engine.types import Floats

Four = tuple[Any, Any, Any, Any]

ROUGH_POWER_ERROR = 1.02
"""In float32, a distance with an unusual `p` may come out too small by this factor, but never too large."""


class Cost(NamedTuple):
    """`plain` marks the common case, squares with no weights, which has a loop of its own."""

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
    """Just under `size ** p`, from parabolas that stay below the logarithm and the exponential."""
    if p == 1:
        return size
    log = encoding(size) * 2.0**-23 - 127
    part = log - floor(log)
    log = lesser(greater((log + part * (1 - part) * 0.346 - 0.009) * p, -120), 120)
    part = log - floor(log)
    return decoded((log - part * (1 - part) * 0.343 + 126.996) * 2.0**23)


def _exact_power(size: Any, p: float) -> Any:
    if p > 8 or 2 * p != np.floor(2 * p):
        return size**p
    result = size if p == np.floor(p) else size * sqrt(size)
    while p >= 2:
        result, p = result * size, p - 1
    return result


def _power(size: Any, p: float) -> Any:
    return size**p


@overload(_power, jit_options={"_nrt": False}, strict=False)  # type: ignore[typeddict-unknown-key]
def _choose_power(size: Any, p: Any) -> Any:
    return _rough_power if isinstance(size, Lanes) and size.dtype.bitwidth == 32 else _exact_power


@inlined
def add_term(total: Any, gap: Any, cost: Cost, channel: int) -> Any:
    if rarely(not cost.plain):
        return total + _power(absolute(gap), cost.p) * at(cost.weights, channel)
    return total + gap * gap


@inlined
def squared(gaps: Four) -> Four:
    a, b, c, d = gaps
    return a * a, b * b, c * c, d * d


@inlined
def add_squares(sums: Four, gaps: Four) -> Four:
    a, b, c, d = gaps
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d


@inlined
def outside(value: Any, lower: Any, upper: Any) -> Any:
    """By how much `value` leaves the interval, with a sign."""
    return value - lesser(greater(value, lower), upper)


@inlined
def apart(lower: Any, upper: Any, other_lower: Any, other_upper: Any) -> Any:
    """The gap between two intervals."""
    return greater_positive(greater_positive(lower - other_upper, 0), other_lower - upper)


@inner
def root(total: float, p: float) -> float:
    return float(np.sqrt(total) if p == 2 else total ** (1 / p))
