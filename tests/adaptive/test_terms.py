"""Models with named terms, their coefficients, and carrying learning from one model to another."""

import numpy as np
import pytest

from benchmarks.panels import Panel, autoregression, coverage, panel_of
from tsindex.errors import InputError

HOUR, DAY = 3600, 86_400


def pair(steps=1000):
    random = np.random.default_rng(0)
    parent = 100 + 10 * random.normal(size=steps)
    return np.column_stack([parent, 5 + 0.7 * parent + random.normal(size=steps)])


def coefficients(forecaster, state, **names):
    labels = zip(*forecaster.coefficient_labels(**names), strict=True)
    return dict(zip(labels, zip(*forecaster.coefficient_values(state), strict=True), strict=True))


def test_level_and_parents_are_the_only_coefficients():
    found = coefficients(*panel_of(pair(), HOUR).fit([("a", "b")], terms=["level", "parents"])[:2])
    assert list(found) == [("a", "level", None), ("b", "level", None), ("b", "parents", "a")]
    for (mean, sd), truth in zip(found.values(), (100, 5, 0.7), strict=True):
        assert abs(mean - truth) < 3 * sd < 0.4 * truth


def test_a_plain_dlm_has_calendar_trend_and_known_terms():
    random, day = np.random.default_rng(0), np.arange(712)
    price = 5 + random.normal(size=(712, 1, 1))
    values = 50 + 0.1 * day + 7 * (day % 7 == 5) - 3 * price[:, 0, 0] + random.normal(size=712)
    forecaster, state, calendar = panel_of(values[:, None], DAY).model(
        terms=["level", "trend", "weekly", "known"], known=1
    )
    forecaster.advance(state, values[:700, None, None], calendar, known=price)
    found = {label[1:]: mean for label, (mean, _) in coefficients(forecaster, state, known=["price"]).items()}
    assert found["trend", None] == pytest.approx(0.1, abs=0.002) and found["known", "price"] == pytest.approx(
        -3, abs=0.15
    )
    assert found["weekly", "Saturday"] - found["weekly", "Monday"] == pytest.approx(7, abs=0.5)
    means = forecaster.forecast(state, calendar.rows(700), known=price[700:]).marginals.mean
    assert np.abs(means[:, 0] - values[700:]).max() < 3.5


def test_a_plain_dlm_iterates_its_lags():
    values = 100 + autoregression(np.random.default_rng(0), (2000, 8), 0.8)
    forecasts = panel_of(values).rolling(1500, terms=["level", "lags"])
    for ahead in 1, 4, 12:
        best = 100 + 0.8**ahead * (values[1500 - ahead : -ahead] - 100)
        assert np.abs(forecasts[ahead].mean - best).mean() < 0.15
        assert 0.92 < coverage(forecasts[ahead], values[1500:]) < 0.98


def test_a_plain_dlm_learns_again_after_a_change():
    values = pair()
    values[900:, 1] += 200
    forecasts = panel_of(values).rolling(960, [("a", "b")], terms=["level", "parents"])[1]
    assert np.abs(forecasts.mean[:, 1] - 275).max() < 4


def test_the_default_model_names_every_coefficient():
    values = np.stack([pair(), pair() ** 2], axis=-1)
    panel = Panel(["a", "b", "c"], np.concatenate([values, np.full((1000, 1, 2), np.nan)], axis=1), DAY)
    found = coefficients(*panel.fit([("a", "b"), ("a", "b", 2)], predictor_spline=4)[:2], predictors=["speed"])
    assert found["b", "parents", "a"][0] == pytest.approx(0.7, abs=0.03)
    assert {
        ("b", "lagged_parents", "a, lag 2"),
        ("a", "predictors", "a, speed, lag 1"),
        ("a", "weekly", "Monday"),
    } < set(found)
    assert sum(mean for label, (mean, _) in found.items() if label[:2] == ("a", "average")) == pytest.approx(1)
    assert all(np.isnan(mean) == (label[0] == "c") for label, (mean, _) in found.items())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["level", "moon"], "unknown term 'moon'"),
        ([], "at least one term"),
        (["level", "daily"], "'daily' does not apply"),
        (["baseline", "weekly"], "'weekly' needs the term 'average'"),
    ],
)
def test_terms_that_cannot_be_given_are_refused(terms, message):
    with pytest.raises(InputError, match=message):
        panel_of(pair(), DAY).model(terms=terms)


@pytest.mark.parametrize("seconds", [None, HOUR, DAY])
def test_an_untouched_series_forecasts_as_before_when_its_model_is_altered(seconds):
    panel = panel_of(np.hstack([pair(300), pair(300)[::-1]]), seconds)
    old, old_state, calendar, _ = panel.fit([("a", "b")])
    new, state, _ = Panel(["d", "c", "b", "a"], panel.values, seconds).model([("a", "b"), ("a", "c")], hops=6)
    untaught = state.network.mean.copy()
    new.adopt(state, old, old_state)
    assert (state.network.mean != untaught).any(axis=1)[:4].tolist() == [True, False, True, False]
    before, after = old.forecast(old_state, calendar).marginals, new.forecast(state, calendar).marginals
    np.testing.assert_allclose(np.array(after)[..., 0], np.array(before)[..., 3], rtol=1e-12)
    assert np.array_equal(state.network.mean[2, :12], old_state.network.mean[1, :12])
