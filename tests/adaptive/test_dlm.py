"""The public array models, against three outside implementations, naive versions and simulation."""

import numpy as np
import pandas
import pytest
from scipy import stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from benchmarks.panels import panel_of
from tsindex.dlm import DCGM, DLM, MDM, MatrixDLM, models
from tsindex.errors import InputError


def drifting(columns, steps=200):
    random = np.random.default_rng(columns)
    regressors = random.normal(size=(steps, columns))
    coefficients = 1 + np.cumsum(random.normal(0, 0.05, (steps, columns)), axis=0)
    return (regressors * coefficients).sum(axis=1) + random.normal(size=steps), regressors


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("trend", "columns", "discount", "variance_discount"),
    [(0, 1, 1, 1), (0, 5, 0.95, 0.97), (0, 16, 0.99, 0.9), (2, 3, 0.98, 0.95)],
)
def test_agrees_with_pybats(trend, columns, discount, variance_discount):
    from pybats.dglm import dlm as pybats_dlm

    target, regressors = drifting(columns)
    size, evolution, design = (
        trend + columns,
        np.eye(trend + columns),
        np.hstack([np.tile([1, 0][:trend], (200, 1)), regressors]),
    )
    evolution[: trend // 2, 1:2] = 1
    blocks = {(0, 1): 0.9, tuple(range(2, size)): discount} if trend else discount
    model = DLM(
        size,
        evolution=evolution,
        discount=blocks,
        prior_covariance=2,
        prior_dof=3,
        prior_variance=1.5,
        variance_discount=variance_discount,
    )
    ours, first = model.filter(target, design), model.filter([], design[:0])
    theirs = pybats_dlm(
        a0=np.zeros(size),
        R0=1.5 * first.covariance,
        nregn=columns,
        ntrend=trend,
        deltrend=0.9,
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
    mean, squared_scale, dof = np.transpose(expected)
    np.testing.assert_allclose(ours.one_step, [mean, squared_scale, dof], rtol=0, atol=1e-9)
    np.testing.assert_allclose(
        ours.scores, stats.t.logpdf(target, dof, mean, np.sqrt(squared_scale)), rtol=0, atol=1e-9
    )
    np.testing.assert_allclose(ours.coefficients[-1], theirs.m.ravel(), rtol=0, atol=1e-9)
    np.testing.assert_allclose(
        ours.one_step.interval(0.8), stats.t.interval(0.8, dof, mean, np.sqrt(squared_scale)), atol=1e-7
    )


@pytest.mark.parametrize(("size", "moving"), [(3, 3), (4, 0), (9, 3), (14, 6)])
def test_agrees_with_statsmodels_through_gaps_chunks_and_forecasts(size, moving, monkeypatch):
    monkeypatch.setattr(models, "CHUNK_CELLS", 5000)
    random, (target, design) = np.random.default_rng(0), drifting(size)
    target[[0, 50, 51, 120]] = target[190:] = np.nan
    evolution, noise, law = np.eye(size), 0.01 * np.cov(random.normal(size=(size, 50))), random.uniform(0.5, 2, 200)
    evolution[:moving, :moving] = random.normal(0, 0.3, (moving, moving))
    model = DLM(size, evolution=evolution, evolution_covariance=noise, prior_mean=1, prior_covariance=3, prior_dof=1e15)
    ours = model.filter(target[:100], design[:100], law[:100]).update(target[100:190], design[100:190], law[100:190])
    theirs = KalmanFilter(1, size, transition=evolution, selection=np.eye(size), state_cov=noise)
    theirs.bind(target[:, None].copy())
    theirs["design"], theirs["obs_cov"] = np.asfortranarray(design.T[None]), law[None, None]
    theirs.initialize_known(evolution.sum(axis=1), 3 * evolution @ evolution.T + noise)
    theirs, ahead = theirs.filter(), ours.forecast(10, design[190:], law[190:])
    np.testing.assert_allclose(np.r_[ours.one_step.mean, ahead.mean], theirs.forecasts[0, 100:], atol=1e-9)
    np.testing.assert_allclose(
        np.r_[ours.one_step.variance, ahead.variance], theirs.forecasts_error_cov[0, 0, 100:], atol=1e-9
    )
    np.testing.assert_allclose(ours.coefficients, theirs.filtered_state.T[100:190], atol=1e-9)
    assert np.array_equal(np.isnan(ours.scores), np.isnan(target[100:190]))


def test_an_mdm_agrees_with_the_r_package_dgm(data_dir):
    values = np.loadtxt(data_dir / "netsim" / "sim22_subject1.csv", delimiter=",", skiprows=1)
    reference = np.loadtxt(data_dir / "netsim" / "sim22_subject1_reference_lpl.csv", skiprows=1)
    nodes = {"n1": DLM(2, discount=0.93, prior_covariance=3), "n2": DLM(1)}
    np.testing.assert_allclose(
        MDM(nodes, [("n2", "n1")]).filter(values[:, :2]).components["n1"].scores, reference, rtol=0, atol=1e-9
    )


def test_a_stored_model_of_level_and_parents_is_this_mdm():
    random = np.random.default_rng(0)
    values = 10 + random.normal(size=(300, 1)) * [3, 2] + random.normal(size=(300, 2))
    options = {"discount": 0.98, "variance_discount": 0.99}
    forecaster, state, calendar, filtered = panel_of(values).fit(
        [("a", "b")], terms=["level", "parents"], tail_dof=1e15, monitor=False, **options
    )
    # A stored model takes its units and its first S from the first step, and starts on the second.
    priors = 1e8 / np.array([1, values[0, 0] ** 2]) * 0.98
    nodes = {
        name: DLM(
            size, prior_covariance=priors[:size], prior_dof=1, prior_variance=values[0, size - 1] ** 2 / 1e8, **options
        )
        for name, size in {"a": 1, "b": 2}.items()
    }
    fit = MDM(nodes, [("a", "b")]).filter(values[1:])
    stored, expected = forecaster.forecast(state, calendar, 5), fit.forecast(5)
    np.testing.assert_allclose(filtered.scores[200:].sum(axis=1), fit.scores[199:], atol=1e-3)
    np.testing.assert_allclose(stored.marginals.mean, expected.mean, rtol=1e-5)
    np.testing.assert_allclose(
        [stored.covariance("ab", ahead) for ahead in range(1, 6)], expected.covariance, rtol=1e-3
    )


def test_the_matrix_normal_dlm_agrees_with_its_equations():
    random = np.random.default_rng(0)
    design, values, evolution = random.normal(size=(40, 5)), random.normal(size=(40, 3)), np.eye(5) + np.eye(5, k=1) / 9
    values[7, 1] = np.nan
    fit = MatrixDLM(
        5, 3, evolution=evolution, discount=0.9, prior_covariance=2, prior_dof=4, variance_discount=0.98
    ).filter(values, design)
    mean, covariance, variance, dof = np.zeros((5, 3)), 2 * np.eye(5), np.eye(3), 4
    for step, (row, value) in enumerate(zip(design, values, strict=True)):
        mean, covariance = evolution @ mean, evolution @ covariance @ evolution.T / 0.9
        q, error = 1 + row @ covariance @ row, value - row @ mean
        if step != 7:
            assert fit.scores[step] == pytest.approx(stats.multivariate_t.logpdf(error, None, q * variance, dof))
            gain = covariance @ row / q
            mean, covariance = mean + np.outer(gain, error), covariance - q * np.outer(gain, gain)
            variance, dof = (dof * variance + np.outer(error, error) / q) / (dof + 1), 0.98 * (dof + 1)
        np.testing.assert_allclose(fit.coefficients[step], mean, atol=1e-10)
    np.testing.assert_allclose(fit.variance, variance)


def test_the_moments_of_a_chain_graph_are_those_of_its_paths():
    """There are so few observations that the coefficients' uncertainty is much of the variance."""
    random = np.random.default_rng(0)
    values = 5 + random.normal(size=(16, 1)) + random.normal(size=(16, 4))
    trend = DLM(2, evolution=[[1, 1], [0, 1]], discount=0.9, prior_covariance=10)
    components = {
        "d": DLM(3, discount=0.9, prior_covariance=10),
        ("b", "c"): MatrixDLM(2, 2, discount=0.9, prior_covariance=10),
        "a": trend,
    }
    fit = DCGM(components, [("a", "b"), ("b", "d"), ("c", "d")]).filter(values, {"a": [1, 0]})
    moments, paths = fit.forecast(3, {"a": [1, 0]}), fit.sample(100_000, 3, {"a": [1, 0]}, seed=0)
    for step, sd in enumerate(moments.sd):
        np.testing.assert_allclose((paths[:, step].mean(axis=0) - moments.mean[step]) / sd, 0, atol=0.015)
        np.testing.assert_allclose(
            (np.cov(paths[:, step].T) - moments.covariance[step]) / np.outer(sd, sd), 0, atol=0.025
        )
    nowcast = moments.given({"d": 9.0})
    slope, intercept = np.polyfit(paths[:, 0, 0], paths[:, 0, 1], 1)
    assert nowcast.mean[0, :2] == pytest.approx([9, intercept + 9 * slope], abs=0.05) and nowcast.sd[0, 0] < 1e-6


def test_a_frame_is_read_by_name_and_a_masked_value_is_missing():
    model, values = MDM({"a": DLM(1), "b": DLM(2)}, ["ab"]), np.array([[1, 20], [2, np.nan], [4, 50], [3, 45]])
    scores = model.filter(values).scores.tolist()
    assert model.filter(pandas.DataFrame(values[:, ::-1], columns=["b", "a"])).scores.tolist() == scores
    assert model.filter(np.ma.masked_equal(np.nan_to_num(values, nan=-999), -999)).scores.tolist() == scores


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DLM(0), "size must be"),
        (lambda: DLM(2, discount=1.5), "discount must be above 0"),
        (lambda: DLM(2, discount={(0, 1): 0.9, (1,): 0.8}), "in no other block"),
        (lambda: DLM(2, prior_covariance=[[1, 2], [2, 1]]), "must be a covariance"),
        (lambda: DLM(2, evolution=np.eye(3)), r"evolution must have the shape \[2, 2\]"),
        (lambda: DLM(2).filter(np.zeros(5), np.zeros((2, 5))), r"design must have the shape \[5, 2\], got \[2, 5\]"),
        (lambda: DLM(1).filter([1, np.inf], [1]), "must be finite"),
        (lambda: DLM(1).filter(["high"], [1]), "must be numbers"),
        (lambda: MDM({"a": DLM(2), "b": DLM(2)}, ["ab", "ba"]), "cycle: a -> b -> a"),
        (lambda: MDM({"a": DLM(1)}, [("a", "x")]), "must be a pair of the series"),
        (lambda: MDM({name: DLM(1) for name in "abc"}, ["ac", "bc"]), "2 parents"),
        (lambda: DCGM({("a", "b"): MatrixDLM(2, 2), "c": DLM(2)}, ["ac", "cb"]), "cycle"),
        (lambda: DCGM({("a", "b"): DLM(1)}), "needs a DLM if it is one series, or a MatrixDLM"),
        (lambda: MDM({"a": DLM(2)}).filter(np.zeros((3, 1))), "needs a design of 2 columns"),
        (lambda: MDM({"a": DLM(1)}).filter(np.ones((1, 1))).forecast(), "variance is infinite"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
