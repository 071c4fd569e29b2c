"""The single dynamic regression against three outside implementations."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.filter import statsmodels_filter
from tsindex.dlm import regression
from tsindex.dlm.regression import filter_regression
from tsindex.errors import InputError


def drifting(columns, steps=200):
    random = np.random.default_rng(columns)
    regressors = random.normal(size=(steps, columns))
    coefficients = 1 + np.cumsum(random.normal(0, 0.05, (steps, columns)), axis=0)
    return (regressors * coefficients).sum(axis=1) + random.normal(size=steps), regressors


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("columns", "discount", "variance_discount"), [(1, 1, 1), (5, 0.95, 0.97), (16, 0.99, 0.9)])
def test_agrees_with_pybats(columns, discount, variance_discount):
    from pybats.dglm import dlm as pybats_dlm

    target, regressors = drifting(columns)
    ours = filter_regression(target, regressors, discount, variance_discount, prior=2, dof=3, variance=1.5)
    theirs = pybats_dlm(
        a0=np.zeros(columns),
        R0=np.eye(columns) * 2 * 1.5 / discount,
        nregn=columns,
        ntrend=0,
        delregn=discount,
        n0=3,
        s0=1.5,
        delVar=variance_discount,
    )
    expected = []
    for value, row in zip(target, regressors, strict=True):
        dof = np.ravel(theirs.n)[0]
        theirs.update(y=value, X=row)
        expected.append([np.ravel(theirs.param1)[0], np.ravel(theirs.param2)[0], dof])
    centre, squared_scale, dof = np.transpose(expected)
    scores = stats.t.logpdf(target, dof, centre, np.sqrt(squared_scale))
    np.testing.assert_allclose(ours[:4], [centre, squared_scale, dof, scores], rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.coefficients, theirs.m.ravel(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("columns", [3, 4, 9, 40])
def test_agrees_with_statsmodels_through_gaps_and_chunks(columns, monkeypatch):
    monkeypatch.setattr(regression, "CHUNK_CELLS", 1000)
    target, regressors = drifting(columns)
    target[[0, 50, 51, 120]] = np.nan
    ours, theirs = filter_regression(target, regressors), statsmodels_filter(target, regressors).filter()
    np.testing.assert_allclose(ours.centre, theirs.forecasts[0], atol=1e-9)
    np.testing.assert_allclose(ours.coefficients, theirs.filtered_state[:, -1], atol=1e-9)
    assert np.array_equal(np.isnan(ours.scores), np.isnan(target))


def test_agrees_with_the_netsim_reference(data_dir):
    values = np.loadtxt(data_dir / "netsim" / "sim22_subject1.csv", delimiter=",", skiprows=1)
    reference = np.loadtxt(data_dir / "netsim" / "sim22_subject1_reference_lpl.csv", skiprows=1)
    regressors = np.column_stack([np.ones(len(values)), values[:, 1]])
    scores = filter_regression(values[:, 0], regressors, discount=0.93, prior=3, dof=0.001).scores
    np.testing.assert_allclose(scores, reference, rtol=0, atol=1e-9)


def test_transposed_regressors_are_refused():
    with pytest.raises(InputError, match=r"\[5, columns\].*\(2, 5\)"):
        filter_regression(np.zeros(5), np.zeros((2, 5)))
