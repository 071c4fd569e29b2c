"""The step of `dlm` run as a plain regression, in which form other libraries can check it and be timed beside it."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import kernel
from tsindex.dlm.filter import dot, log_density, state_variance, update, update_variance
from tsindex.dlm.tiles import cell_of, padded, set_diagonals
from tsindex.errors import InputError

CHUNK_CELLS = 200_000_000


class Regression(NamedTuple):
    """One-step Student-t forecasts of every row, their log densities, and the final coefficients."""

    centre: Floats
    squared_scale: Floats
    dof: Floats
    scores: Floats
    coefficients: Floats


def filter_regression(
    target: Floats,
    regressors: Floats,
    discount: float = 1.0,
    variance_discount: float = 1.0,
    prior: float = 1.0,
    dof: float = 1.0,
    variance: float = 1.0,
) -> Regression:
    """The textbook filter alone, from m = 0, C = prior * I, n = dof and S = variance. NaN targets are skipped."""
    if regressors.ndim != 2 or target.shape != regressors.shape[:1]:
        raise InputError(f"regressors must be [{len(target)}, columns] to match the target, got {regressors.shape}")
    steps, columns = regressors.shape
    size = padded(columns)
    if size > columns:
        regressors = np.pad(regressors, ((0, 0), (0, size - columns)))
    target, rows = np.ascontiguousarray(target, float), np.ascontiguousarray(regressors, float)
    used = np.arange(size) < columns
    growth = np.where(used, sqrt(1 / discount - 1), 0.0)
    covariance, gain = np.zeros(cell_of(size, 0)), np.empty(size)
    set_diagonals(covariance, np.where(used, prior / discount, 0.0))
    result = Regression(np.empty(steps), np.empty(steps), np.empty(steps), np.empty(steps), np.zeros(size))
    noise = float(variance), float(dof)
    chunk = CHUNK_CELLS // len(covariance) + 1
    for start in range(0, steps, chunk):
        span = start, min(start + chunk, steps)
        noise = _filter(target, rows, span, covariance, gain, growth, noise, float(variance_discount), result)
    return result._replace(coefficients=result.coefficients[:columns])


@kernel
def _filter(
    target: Floats,
    rows: Floats,
    span: tuple[int, int],
    covariance: Floats,
    gain: Floats,
    growth: Floats,
    noise: tuple[float, float],
    variance_discount: float,
    result: Regression,
) -> tuple[float, float]:
    variance, dof = noise
    mean, size = result.coefficients, len(gain)
    for step in range(span[0], span[1]):
        centre = dot(rows[step], mean, size)
        q = state_variance(covariance, rows[step], gain, size) + 1
        error, squared_scale = target[step] - centre, variance * q
        z2 = error * error / squared_scale
        result.centre[step], result.squared_scale[step], result.dof[step] = centre, squared_scale, dof
        result.scores[step] = log_density(z2, squared_scale, dof)
        if not np.isnan(error):
            update(mean, covariance, gain, growth, error, q, size)
            variance, dof = update_variance(variance, dof, z2, variance_discount)
    return variance, dof
