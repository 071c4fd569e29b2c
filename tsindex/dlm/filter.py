"""One step of West and Harrison's dynamic linear model (DLM) with unknown observation variance.

Every model in this package is built from these functions. In the book's notation, the coefficients have mean m and
covariance V R, where V is the observation variance, which is estimated by S with n degrees of freedom. So R is
scale-free, and the forecast from regressors F is Student-t with centre F'm and squared scale S q, for q = F'RF + k.

R is stored in tiles (see `tiles`), and is already discounted for the next step. Every `size` is a multiple of 4.
`z2` always means a squared standardised error, e ** 2 / (S q).
"""

from math import lgamma, log, log1p, pi, sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined
from tsindex.dlm.tiles import cell_of, downdate_and_discount, get_entry, multiply, set_entry


@inlined
def dot(left: Floats, right: Floats, size: int) -> float:
    """The inner product, taken as four partial sums so that the additions need not wait for each other."""
    a = b = c = d = 0.0
    for band in range(np.uint64(size // 4)):
        at = np.uint64(4) * band
        a += left[at] * right[at]
        b += left[at + np.uint64(1)] * right[at + np.uint64(1)]
        c += left[at + np.uint64(2)] * right[at + np.uint64(2)]
        d += left[at + np.uint64(3)] * right[at + np.uint64(3)]
    return (a + b) + (c + d)


@inlined
def state_variance(covariance: Floats, regressors: Floats, gain: Floats, size: int) -> float:
    """Return F'RF, the part of q that is due to the coefficients, and leave RF in `gain` for `update`."""
    multiply(covariance, regressors, gain, size)
    return max(dot(regressors, gain, size), 0.0)


@inlined
def limit_discount(
    covariance: Floats, regressors: Floats, prior: Floats, rate: float, growth: Floats, size: int
) -> None:
    """Fill `growth` for `update`: `rate` for coefficients that are in use and below their prior variance, else 0.

    Discounting a coefficient that the data say nothing about would make its variance grow without bound.
    """
    for row in range(size):
        growth[row] = rate if regressors[row] != 0 and covariance[cell_of(row, row)] < prior[row] else 0.0


@inlined
def update(mean: Floats, covariance: Floats, gain: Floats, growth: Floats, error: float, q: float, size: int) -> None:
    """Update m and R from a forecast error, and discount R for the next step.

    `gain` holds RF, and is overwritten. `growth` holds sqrt(1 / discount - 1) for each coefficient.
    """
    root = 1 / sqrt(q)
    step = error * root
    for row in range(np.uint64(size)):
        gain[row] *= root
        mean[row] += gain[row] * step
    downdate_and_discount(covariance, gain, growth, size)


@inlined
def evolve_mean(mean: Floats, evolution: Floats, moving: int, scratch: Floats) -> None:
    """The part of `evolve` that replaces m by Gm."""
    for row in range(moving):
        scratch[row, 0] = mean[row]
    for row in range(moving):
        total = 0.0
        for inner in range(moving):
            total += evolution[row, inner] * scratch[inner, 0]
        mean[row] = total


@inlined
def evolve(mean: Floats, covariance: Floats, evolution: Floats, moving: int, scratch: Floats, size: int) -> None:
    """Replace m by Gm and R by GRG'.

    G is `evolution` for the first `moving` coefficients, and the identity for the rest. `scratch` is [moving, moving].
    """
    evolve_mean(mean, evolution, moving, scratch)
    for row in range(moving):
        for column in range(moving):
            total = 0.0
            for inner in range(moving):
                total += get_entry(covariance, row, inner) * evolution[column, inner]
            scratch[row, column] = total
    for row in range(moving):
        for column in range(row + 1):
            total = 0.0
            for inner in range(moving):
                total += evolution[row, inner] * scratch[inner, column]
            set_entry(covariance, row, column, total)
    for row in range(moving, size):
        for column in range(moving):
            scratch[0, column] = covariance[cell_of(row, column)]
        for column in range(moving):
            total = 0.0
            for inner in range(moving):
                total += scratch[0, inner] * evolution[column, inner]
            set_entry(covariance, row, column, total)


@inlined
def update_variance(variance: float, dof: float, z2: float, discount: float) -> tuple[float, float]:
    """Return S and n after an error, with n discounted for the next step."""
    return variance * (dof + z2) / (dof + 1), discount * (dof + 1)


@inlined
def tail_weight(z2: float, tail_dof: float) -> float:
    """The weight of an observation when the noise is Student-t rather than normal. Large errors weigh less."""
    return (tail_dof + 1) / (tail_dof + z2)


@inlined
def log_density(z2: float, squared_scale: float, dof: float) -> float:
    """The log density of a Student-t forecast at the observation."""
    if dof < 30:
        constant = lgamma((dof + 1) / 2) - lgamma(dof / 2) - 0.5 * log(dof / 2)
    else:  # The asymptotic series is quicker, and avoids the cancellation between the two log gammas.
        x = 1 / dof
        constant = x * (-1 / 4 + x * x * (1 / 24 + x * x * (-1 / 20 + x * x * 17 / 112)))
    return constant - 0.5 * (log(2 * pi * squared_scale) + (dof + 1) * log1p(z2 / dof))
