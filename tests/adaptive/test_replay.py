"""Random models over faulty data: any split into calls gives the same bits, and nothing stops being finite."""

import numpy as np
import pytest
from modes import LONG

from benchmarks.panels import Panel, autoregression
from tsindex.forecasting.adaptive import Intervention
from tsindex.forecasting.adaptive import forecaster as forecaster_module

SEEDS = range(400 if LONG else 16)
STEPS = 330


def random_case(seed):
    random, names = np.random.default_rng(seed), list("abcdefg")
    shape = STEPS, len(names), random.integers(1, 3)
    values = 40 + 10 * np.sin(np.arange(STEPS) * np.pi / 12)[:, None, None] + autoregression(random, shape, 0.7)
    values += 3 * autoregression(random, (STEPS, 1, 1), 0.5)
    for fault in np.nan, np.nan, np.nan, 0.0, 0.0, 7.0, -1.0, 1e6, np.inf:
        start = random.integers(STEPS) * random.integers(2)
        values[start : start + random.choice([1, 8, 100]), random.integers(len(names))] = fault
    values[random.random(shape) < 0.03] = np.nan
    edges = [("a", "c"), ("b", "d"), ("both", "e"), ("e", "f"), ("f", "a", 2), ("both", "f", 5)]
    model = {
        "edges": [edge for edge in edges if random.random() < 0.8],
        "groups": [group for group in (["a", "b"], ["d", "c"]) if random.random() < 0.6],
        "totals": {"both": {"c": 1, "d": 1}, "net": {"both": 1, "e": -1}},
        "component": random.choice(["recursive", "matrix"]).item(),
        "horizon": random.choice([1, 12, 40]),
        "predictor_spline": random.choice([0, 5]),
        "share_spline": random.choice([0, 4]),
        "period": 24 if random.random() < 0.2 else None,
    }
    if random.random() < 0.2:
        model["terms"] = ["level", "trend", "parents", "lags", "lagged_parents", "predictors"]
    unit = 10.0 ** random.integers(-20, 20)
    guess = unit * random.choice([9, 1e12])  # None of the events really happens.
    events = [
        Intervention("a", 102, 110, factor=0),
        Intervention("e", 105, 200, guess, sd=unit),
        Intervention("c", 325, 335, factor=2),
    ]
    seconds = [None, 20, 300, 3600, 3600, 86_400, 7 * 86_400][random.integers(7)]
    return Panel(names, values * unit, seconds), model, events[: random.integers(4)]


def assert_same(state, other, rows=slice(None)):
    for name, array in state.named().items():
        assert array[slice(None) if name == "clock" else rows].tobytes() == other.named()[name].tobytes(), name


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_ends_where_one_call_does(seed):
    panel, model, events = random_case(seed)
    forecaster, whole, _, filtered = panel.fit(events=events, **model)
    _, state, calendar = panel.model(**model)
    alerts, scores = [], []
    for number, part in enumerate(np.split(panel.values, np.sort(np.random.default_rng(seed).choice(STEPS, 9)))):
        state = state.copy()
        forecaster.forecast(state, calendar.rows(state.steps), given={"c": 1.0}, forced={"a": 0}, events=events)
        feed = forecaster.backtest if number % 2 else forecaster.advance
        result = feed(state, part, calendar.rows(state.steps), events=events)
        alerts, scores = alerts + result.alerts, [*scores, *result.scores]
    assert_same(state, whole)
    assert repr(alerts) == repr(filtered.alerts)
    assert np.array_equal(scores, filtered.scores, equal_nan=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_backtests_are_finite_and_equal_live_forecasts(seed, monkeypatch):
    panel, model, events = random_case(seed)
    forecaster, state, calendar = panel.model(**model)
    rolling = forecaster.backtest(state, panel.values, calendar, 15, events).forecasts
    started = np.logical_or.accumulate(np.isfinite(panel.values[:-1, :, 0]))
    for field in rolling.mean, rolling.sd:
        assert np.isfinite(field[1:, :, :7]).all(axis=1)[started].all()

    monkeypatch.setattr(forecaster_module, "CHUNK_CELLS", 20_000)
    _, state, calendar, _ = panel._replace(values=panel.values[:103]).fit(events=events, **model)
    live = forecaster.forecast(state, calendar, 15, events=events).marginals
    assert np.array_equal(live, np.array(rolling)[:, 103], equal_nan=True)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_series_added_later_is_as_if_it_had_been_there(seed):
    panel, model, events = random_case(seed)
    panel.values[:150, -1] = np.nan
    _, whole, _, _ = panel.fit(events=events, **model)
    _, before, _, _ = Panel(panel.names[:-1], panel.values[:150, :-1], panel.seconds).fit(events=events, **model)
    forecaster, state, calendar = panel.model(**model)
    for array, old in zip(state.named().values(), before.named().values(), strict=True):
        array[: len(old)] = old
    forecaster.advance(state, panel.values[150:], calendar.rows(150), events)
    assert_same(state, whole)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_the_order_of_the_series_does_not_matter(seed):
    panel, model, events = random_case(seed)
    backwards = Panel(panel.names[::-1], panel.values[:, ::-1], panel.seconds)
    assert_same(panel.fit(events=events, **model)[1], backwards.fit(events=events, **model)[1], slice(None, None, -1))


def test_a_model_of_no_series_forecasts_nothing():
    forecaster, state, calendar, _ = Panel([], np.zeros((3, 0, 1)), 300).fit()
    assert forecaster.forecast(state, calendar).marginals.mean.shape == (12, 0)
