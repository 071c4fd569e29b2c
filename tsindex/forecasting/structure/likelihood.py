"""The log predictive likelihood of many small regression DLMs at once.

A search scores thousands of regressor sets against one target and needs only their totals. So this filter runs them
side by side in SIMD lanes, keeps no forecasts, and takes its logarithms once a block of steps instead of once a step.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import cached

BLOCK = 10
# Keeps the score finite when one series is a copy of another.
_FLOOR = 1e-12


class Models(NamedTuple):
    """One model a lane. Each array is [regressors, lanes]; a column of zeros pads the smaller models."""

    columns: Ints
    discount: Floats
    prior_variance: Floats


class Noise(NamedTuple):
    """The unknown observation variance: its prior (n0, S0), and the discounts, applied once a block, to try."""

    degrees: float
    scale: float
    discounts: Floats


def log_likelihoods(design: Floats, target: Floats, models: Models, noise: Noise, burn_in: int) -> Floats:
    """The summed scores of the steps from `burn_in` on, as [noise discounts, lanes]."""
    total = np.zeros((len(noise.discounts), models.columns.shape[1]))
    _add_scores(design, target, models, noise, burn_in, total)
    return total


@partial(cached, error_model="numpy", fastmath={"contract"})
def _add_scores(design: Floats, target: Floats, models: Models, noise: Noise, burn_in: int, total: Floats) -> None:
    size, lanes = models.columns.shape
    mean = np.zeros((size, lanes))
    covariance = np.zeros((size, size, lanes))
    widening = 1.0 / np.sqrt(models.discount)
    for i in range(size):
        for lane in range(lanes):
            covariance[i, i, lane] = models.prior_variance[i, lane]
    regressors, widen, spread = np.zeros((size, lanes)), np.zeros((size, lanes)), np.zeros((size, lanes))
    error, variance, gain = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    squares, variances = np.zeros(lanes), np.zeros(lanes)
    degrees = np.zeros(len(noise.discounts)) + noise.degrees
    sums = np.zeros(total.shape) + noise.degrees * noise.scale

    start = 0
    while start < len(target):
        stop = min(start + BLOCK, burn_in if start < burn_in else len(target))
        for lane in range(lanes):
            squares[lane], variances[lane] = _FLOOR, 1.0
        for step in range(start, stop):
            for lane in range(lanes):
                error[lane], variance[lane] = target[step], 1.0
            for i in range(size):
                for lane in range(lanes):
                    regressors[i, lane] = design[step, np.uint64(models.columns[i, lane])]
                for lane in range(lanes):
                    # Past its prior variance a coefficient stops drifting, or an idle regressor would wind it up.
                    widen[i, lane] = (
                        1.0 if covariance[i, i, lane] > models.prior_variance[i, lane] else widening[i, lane]
                    )
                    spread[i, lane] = 0.0
            for i in range(size):
                for lane in range(lanes):
                    covariance[i, i, lane] *= widen[i, lane] * widen[i, lane]
                    spread[i, lane] += covariance[i, i, lane] * regressors[i, lane]
                for j in range(i):
                    for lane in range(lanes):
                        covariance[i, j, lane] *= widen[i, lane] * widen[j, lane]
                        spread[i, lane] += covariance[i, j, lane] * regressors[j, lane]
                    for lane in range(lanes):
                        spread[j, lane] += covariance[i, j, lane] * regressors[i, lane]
            for i in range(size):
                for lane in range(lanes):
                    error[lane] -= mean[i, lane] * regressors[i, lane]
                    variance[lane] += spread[i, lane] * regressors[i, lane]
            for lane in range(lanes):
                variances[lane] *= variance[lane]
                variance[lane] = 1.0 / variance[lane]
                squares[lane] += error[lane] * error[lane] * variance[lane]
            for i in range(size):
                for lane in range(lanes):
                    gain[lane] = spread[i, lane] * variance[lane]
                    mean[i, lane] += gain[lane] * error[lane]
                for j in range(i + 1):
                    for lane in range(lanes):
                        covariance[i, j, lane] -= gain[lane] * spread[j, lane]

        # Within a block the Student-t scores telescope to the ratio of two normal-gamma constants.
        steps = stop - start
        for kind in range(len(degrees)):
            before, after = degrees[kind], degrees[kind] + steps
            constant = math.lgamma(after / 2) - math.lgamma(before / 2) - steps / 2 * math.log(math.pi)
            for lane in range(lanes):
                old, new = sums[kind, lane], sums[kind, lane] + squares[lane]
                if start >= burn_in:
                    total[kind, lane] += constant + 0.5 * (
                        before * math.log(old / new) - math.log(variances[lane]) - steps * math.log(new)
                    )
                sums[kind, lane] = new * noise.discounts[kind]
            degrees[kind] = after * noise.discounts[kind]
        start = stop
