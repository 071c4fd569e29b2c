"""Marginal moments, covariances, conditioning, paths and interventions."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from benchmarks.panels import Panel, autoregression, columns, coverage, joint_scores, panel_of, shared_cause
from tsindex.dlm.tiles import cell_of
from tsindex.forecasting.adaptive import Intervention, Network, Settings, one_step
from tsindex.forecasting.adaptive.baseline import locate
from tsindex.forecasting.adaptive.graph import build_graph
from tsindex.forecasting.adaptive.state import new_workspace

# A fork that joins again: a -> b, a -> c, b + c -> d. The last series is on its own.
LOADINGS = np.array([[4, 0, 0, 0, 0], [2.4, 1, 0, 0, 0], [1.6, 0, 1, 0, 0], [4, 1, 1, 1, 0], [0, 0, 0, 0, 2]])
MEANS = np.array([100, 60, 40, 100, 50])
EDGES = [("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")]
TOTALS = {"both": {"b": 1, "c": 1}, "net": {"d": 1, "both": -1}}
NAMES = [*"abcde", *TOTALS]
SUMS = np.vstack([np.eye(5), [0, 1, 1, 0, 0], [0, -1, -1, 1, 0]])


def diamond(steps=2500, memory=0.0):
    return panel_of(MEANS + autoregression(np.random.default_rng(0), (steps, 5), memory) @ LOADINGS.T)


@pytest.fixture(scope="module")
def forecast():
    forecaster, state, calendar, _ = diamond(memory=0.7).fit(EDGES, (), TOTALS, variance_discount=0.999)
    return lambda **options: forecaster.forecast(state, calendar, **options)


def test_marginals_agree_with_drawing_coefficients_and_then_series():
    """So few readings that the coefficients' uncertainty, times the parents', is much of the variance."""
    forecaster, state, calendar, _ = diamond(14).fit(EDGES, terms=["level", "baseline", "parents", "lags"])
    result = forecaster.forecast(state, calendar, 1)
    plan, random, draws = forecaster._plan, np.random.default_rng(1), 400_000
    work = new_workspace(plan)
    with np.errstate(invalid="ignore", divide="ignore"):
        one_step.forecast_means(plan, state.network, work, locate(plan, calendar, 0, state.steps, work.kernel_weights))
    scale, residuals = state.network.channels[:, 0]["scale"], np.zeros((5, draws))
    for series in range(5):
        slots, node, own = range(plan.one_step.size[series]), plan.graph.nodes[series], state.network.series[series]
        unit = np.array(
            [[state.network.covariance[series, cell_of(max(i, j), min(i, j))] for j in slots] for i in slots]
        )
        dof = one_step.forecast_dof(plan, state.network, series)
        deviation = np.sqrt(own["variance"] * own["inflation"] * dof / random.chisquare(dof, draws))
        wobble = random.multivariate_normal(np.zeros(len(slots)), unit, draws, method="eigh")
        coefficients = scale[series] * state.network.mean[series, slots] + deviation[:, None] * wobble
        regressors = np.tile(work.regressors[series, slots], (draws, 1))
        for link in range(node["first_link"], node["end_link"]):
            parent = plan.graph.links[link]["source"]
            regressors[:, one_step.parent_column(plan, link)] = residuals[parent] / scale[parent]
        noise = deviation * np.sqrt(work.current[series]["variance_law"]) * random.normal(size=draws)
        residuals[series] = (regressors * coefficients).sum(axis=1) + noise
    values, sd = residuals.T + state.network.channels[:, 0]["offset"] + work.current["baseline"], result.marginals.sd[0]
    np.testing.assert_allclose((values.mean(axis=0) - result.marginals.mean[0]) / sd, 0, atol=0.006)
    np.testing.assert_allclose((np.cov(values.T) - result.covariance("abcde")) / np.outer(sd, sd), 0, atol=0.012)


@pytest.mark.parametrize("ahead", [1, 3, 12])
def test_covariances_are_those_of_the_process(forecast, ahead):
    result, truth = forecast(), SUMS @ LOADINGS @ LOADINGS.T @ SUMS.T * (1 - 0.49**ahead) / 0.51
    covariance, sd, true_sd = result.covariance(NAMES, ahead), result.marginals.sd[ahead - 1], np.sqrt(np.diag(truth))
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), sd)
    np.testing.assert_allclose(sd, true_sd, rtol=0.25)
    np.testing.assert_allclose(covariance / np.outer(sd, sd), truth / np.outer(true_sd, true_sd), atol=0.2)
    np.testing.assert_allclose(result.marginals.mean, result.marginals.mean[:, :5] @ SUMS.T)


@pytest.mark.parametrize("given", [None, {"b": 63.0}])
def test_paths_have_the_forecasts_moments_and_persist(forecast, given):
    result = forecast(horizon=6, given=given)
    paths = result.sample(60_000, seed=0)
    for ahead in 1, 6:
        np.testing.assert_allclose(paths[:, ahead - 1].mean(axis=0), result.marginals.mean[ahead - 1], atol=0.1)
        np.testing.assert_allclose(np.cov(paths[:, ahead - 1].T), result.covariance(NAMES, ahead), 0.04, 0.25)
    assert np.corrcoef(paths[:, 4, 4], paths[:, 5, 4])[0, 1] == pytest.approx(0.7, abs=0.15)
    assert np.array_equal(result.sample(3, seed=1), result.sample(3, seed=1))


def test_quantiles_and_densities_are_student_t_on_each_side(forecast):
    marginals = forecast().marginals
    for side, probability in (-1, 0.1), (1, 0.9):
        sd = marginals.sd * (1 + side * marginals.skew) / np.sqrt(1 + marginals.skew**2)
        law = stats.t(marginals.dof, marginals.median, sd * np.sqrt(1 - 2 / marginals.dof))
        np.testing.assert_allclose(marginals.quantile(probability), law.ppf(probability))
        np.testing.assert_allclose(marginals.log_density(marginals.median + side), law.logpdf(marginals.median + side))


def test_given_values_inform_parents_children_and_later_steps(forecast):
    free = forecast()
    mean, covariance = free.marginals.mean, free.covariance(NAMES)
    known = forecast(given={"b": mean[0, 1] + 5}).marginals
    np.testing.assert_allclose(known.mean[0], mean[0] + 5 * covariance[1] / covariance[1, 1])
    np.testing.assert_allclose(known.sd[0] ** 2, np.diag(covariance) - covariance[1] ** 2 / covariance[1, 1], atol=1e-9)
    assert known.mean[1, 1] - mean[1, 1] == pytest.approx(0.7 * 5, abs=0.6)
    assert np.array_equal(known.mean[:, 4], mean[:, 4])
    redundant = forecast(given={"b": 61, "c": 42, "both": 103}).marginals
    np.testing.assert_allclose(redundant.mean, forecast(given={"b": 61, "c": 42}).marginals.mean)


def test_forcing_moves_descendants_only(forecast):
    free, forced = forecast().marginals, forecast(forced={"b": 20}).marginals
    assert (forced.mean[:, 1] == 20).all() and (forced.sd[:, 1] == 0).all()
    np.testing.assert_allclose(forced.mean[:, 3] - free.mean[:, 3], 20 - free.mean[:, 1], rtol=0.2)
    assert np.array_equal(columns(forced, [0, 2, 4]), columns(free, [0, 2, 4]))
    later = forecast(forced={"b": [np.nan, -5]}).marginals.mean[:, 1]
    assert later[:3].tolist() == [free.mean[0, 1], -5, free.mean[2, 1]]


@pytest.mark.parametrize("component", ["recursive", "matrix"])
def test_forcing_a_member_leaves_its_group_alone(component):
    forecaster, state, calendar, _ = diamond().fit(EDGES, [["b", "c"]], component=component)
    free, member, parent = (forecaster.forecast(state, calendar, forced=f).marginals for f in ({}, {"b": 0}, {"a": 50}))
    assert np.array_equal(member.mean[:, 2], free.mean[:, 2])
    np.testing.assert_allclose(member.sd[:, 2], free.sd[:, 2], rtol=0.25)
    np.testing.assert_allclose(parent.mean[:, :4], np.tile(MEANS[:4] / 2, (12, 1)), rtol=0.15)


def test_an_effect_follows_a_lagged_edge():
    values = 100 + np.random.default_rng(0).normal(size=(1500, 2)) * [5, 1]
    values[3:, 1] += values[:-3, 0] - 100
    forecaster, state, calendar, _ = panel_of(values).fit([("a", "b", 3)])
    free, event = (
        forecaster.forecast(state, calendar, events=e).marginals for e in ([], [Intervention("a", 1500, 1501, 30)])
    )
    np.testing.assert_allclose((event.mean - free.mean)[:6, 1], [0, 0, 0, 30, 0, 0], atol=3)
    np.testing.assert_allclose(free.mean[:2, 1], values[-3:-1, 0], atol=2)


@pytest.mark.parametrize("event", [{"shift": -50}, {"factor": 0.5}, {"factor": 0}, {"shift": -40, "sd": 20}])
def test_a_known_event_raises_no_alert_and_leaves_no_trace(event):
    calm, panel = diamond(1000), diamond(1000)
    panel.values[960:990, :4, 0] -= (
        MEANS[:4] / 100 * (panel.values[960:990, 0] * (0.5 if event != {"factor": 0} else 1))
    )
    forecaster, state, calendar, filtered = panel.fit(EDGES, events=[Intervention("a", 960, 990, **event)])
    assert [alert for alert in filtered.alerts if alert.step >= 960] == []
    assert [alert.series for alert in panel.fit(EDGES)[3].alerts if alert.step == 960] == ["a"]
    usual = forecaster.forecast(calm.fit(EDGES)[1], calendar).marginals.mean
    np.testing.assert_allclose(forecaster.forecast(state, calendar).marginals.mean, usual, atol=1.5)


def test_a_total_can_be_a_parent():
    panel = diamond()
    forecasts = panel.rolling(1500, [*EDGES[:2], ("both", "d")], (), TOTALS)
    actual = panel.values[1500:, :, 0] @ SUMS.T
    for ahead in 1, 12:
        assert forecasts[ahead].sd[:, 6].mean() < 1.6  # The noise of d alone is 1, and d itself varies by 4.4.
    assert 0.93 < coverage(columns(forecasts[1], 6), actual[:, 6]) < 0.99


def test_a_group_beats_independent_roots_when_they_share_a_cause():
    separate, recursive, matrix = joint_scores(shared_cause(1), 500)
    assert min(recursive, matrix) > separate + 1.5
    assert recursive == pytest.approx(matrix, abs=0.15)


def test_a_matrix_component_shares_one_covariance():
    panel = shared_cause(2)
    forecaster, state, calendar, _ = panel.fit((), [list("abcd")], component="matrix", variance_discount=0.99)
    assert (state.network.covariance[:4] == state.network.covariance[0]).all()
    result = forecaster.forecast(state, calendar)
    correlations = result.covariance("abcd") / np.outer(*[result.marginals.sd[0, :4]] * 2)
    np.testing.assert_allclose(correlations[np.triu_indices(4, 1)], 0.8, atol=0.1)


@pytest.mark.parametrize("shape", ["road", "star", "mesh"])
def test_covariance_pairs_grow_with_the_series(shape):
    names = [str(number) for number in range(4900)]
    edges = {
        "road": Panel(names, None).chain(),
        "star": [(names[0], name) for name in names[1:]],
        "mesh": [(names[at - back], names[at]) for at in range(4900) for back in (1, 70) if at >= back],
    }[shape]
    pairs = len(build_graph(Network(names, edges), Settings()).first_lookup)
    assert pairs < len(names) * (100 if shape == "mesh" else 4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_grandparent_does_not_bypass_a_closed_site(sign):
    """Each site is a noisy reading of the same traffic, so the last leans on the two before it alike."""
    random = np.random.default_rng(0)
    traffic = 20 * random.normal(size=(1500, 1)) + 5 * random.normal(size=(1500, 4))
    forecaster, state, calendar, _ = panel_of(300 + traffic * [1, sign, 1, 1]).fit(list(pairwise("abcd")))
    for closure in {"forced": {"c": 0}}, {"events": [Intervention("c", 1500, 1512, factor=0)]}:
        assert forecaster.forecast(state, calendar, **closure).marginals.mean[:, 3].max() < 45
    held, also = (forecaster.forecast(state, calendar, 1, forced={"c": 200} | more) for more in ({}, {"b": 0}))
    assert also.marginals.mean[0, 3] == pytest.approx(held.marginals.mean[0, 3])
