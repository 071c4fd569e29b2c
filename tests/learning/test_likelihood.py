import numpy as np
import pytest
from scipy import stats

from tsindex.forecasting.structure.scoring import BLOCK, NoisePrior, RegressionBatch, log_likelihoods


def naive(regressors, target, discount, prior_variance, noise, noise_discount, burn_in):
    """The textbook recursion, one step and one Student-t density at a time."""
    mean, covariance = np.zeros(len(discount)), np.diag(prior_variance)
    degrees, scale, total = noise.degrees, noise.scale, 0.0
    for step, (row, value) in enumerate(zip(regressors, target, strict=True)):
        widen = np.where(np.diag(covariance) > prior_variance, 1.0, discount**-0.5)
        covariance = covariance * np.outer(widen, widen)
        error, variance = value - row @ mean, row @ covariance @ row + 1
        if step >= burn_in:
            total += stats.t.logpdf(error, degrees, scale=np.sqrt(scale * variance))
        gain = covariance @ row / variance
        mean, covariance = mean + gain * error, covariance - variance * np.outer(gain, gain)
        scale, degrees = (degrees * scale + error**2 / variance) / (degrees + 1), degrees + 1
        if (step + 1) % BLOCK == 0:
            degrees *= noise_discount
    return total


def test_each_lane_equals_the_textbook_filter():
    random = np.random.default_rng(0)
    design, target = random.normal(size=(95, 6)), random.normal(size=95)
    design[20:70, 2] = 0
    columns = np.array([random.permutation(6)[:3] for _ in range(19)]).T.copy()
    models = RegressionBatch(
        columns, random.choice([1, 0.95, 0.7], columns.shape), random.uniform(0.2, 3, columns.shape)
    )
    noise = NoisePrior(2.0, 0.3, np.array([1.0, 0.8]))
    expected = [
        [
            naive(design[:, used], target, discount, prior, noise, noise_discount, BLOCK)
            for used, discount, prior in zip(*(array.T for array in models), strict=True)
        ]
        for noise_discount in noise.discounts
    ]
    np.testing.assert_allclose(log_likelihoods(design, target, models, noise, BLOCK), expected, rtol=1e-9)


def test_agrees_with_the_r_package_dgm(data_dir):
    values = np.loadtxt(data_dir / "netsim/sim22_subject1.csv", delimiter=",", skiprows=1)
    design = np.c_[np.ones(len(values)), values[:, 1]]
    models = RegressionBatch(np.array([[0], [1]]), np.full((2, 1), 0.93), np.full((2, 1), 3.0))
    total = log_likelihoods(design, values[:, 0].copy(), models, NoisePrior(0.001, 1.0, np.ones(1)), 14)
    # DGM does not cap the variances, which matters in the first steps only.
    assert total.item() == pytest.approx(-396.71609062, abs=1e-2)
