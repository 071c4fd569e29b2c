"""One dynamic regression with unknown variance (West and Harrison), the step that every model here is made of.

The coefficients have mean m and scale-free covariance R, kept in tiles and already discounted for the next step.
The observation variance is estimated by S with n degrees of freedom.
"""

from math import lgamma, log, log1p, pi, sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.jit import inlined
from tsindex.forecasting.adaptive.tiles import cell_of, multiply, revise


@inlined
def dot(left: Floats, right: Floats, size: int) -> float:
    """`size` is a multiple of 4; four partial sums keep the adder busy."""
    a = b = c = d = 0.0
    for band in range(np.uint64(size // 4)):
        at = np.uint64(4) * band
        a += left[at] * right[at]
        b += left[at + np.uint64(1)] * right[at + np.uint64(1)]
        c += left[at + np.uint64(2)] * right[at + np.uint64(2)]
        d += left[at + np.uint64(3)] * right[at + np.uint64(3)]
    return (a + b) + (c + d)


@inlined
def leverage(covariance: Floats, regressors: Floats, gain: Floats, size: int) -> float:
    """F'RF, leaving RF in `gain` for `update`."""
    multiply(covariance, regressors, gain, size)
    return max(dot(regressors, gain, size), 0.0)


@inlined
def gate(covariance: Floats, regressors: Floats, prior: Floats, rate: float, growth: Floats, size: int) -> None:
    """Discounts only coefficients that are in use and below their prior variance, so that none winds up."""
    for row in range(size):
        growth[row] = rate if regressors[row] != 0 and covariance[cell_of(row, row)] < prior[row] else 0.0


@inlined
def update(mean: Floats, covariance: Floats, gain: Floats, growth: Floats, error: float, q: float, size: int) -> None:
    """Learns from an error of scale-free variance q, then discounts by growth = sqrt(1 / discount - 1)."""
    root = 1 / sqrt(q)
    step = error * root
    for row in range(np.uint64(size)):
        gain[row] *= root
        mean[row] += gain[row] * step
    revise(covariance, gain, growth, size)


@inlined
def next_variance(variance: float, dof: float, surprise: float, discount: float) -> tuple[float, float]:
    """S and n after an error whose square is `surprise` times its squared scale."""
    return variance * (dof + surprise) / (dof + 1), discount * (dof + 1)


@inlined
def tail_weight(surprise: float, tail_dof: float) -> float:
    """How much an error counts under Student-t noise."""
    return (tail_dof + 1) / (tail_dof + surprise)


@inlined
def log_density(surprise: float, squared_scale: float, dof: float) -> float:
    if dof < 30:
        constant = lgamma((dof + 1) / 2) - lgamma(dof / 2) - 0.5 * log(dof / 2)
    else:  # The same by its series, which is quicker and does not cancel.
        x = 1 / dof
        constant = x * (-1 / 4 + x * x * (1 / 24 + x * x * (-1 / 20 + x * x * 17 / 112)))
    return constant - 0.5 * (log(2 * pi * squared_scale) + (dof + 1) * log1p(surprise / dof))
