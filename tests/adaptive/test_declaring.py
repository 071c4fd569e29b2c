"""Networks, settings and calendars."""

import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import panel_of
from tsindex.errors import InputError
from tsindex.forecasting.adaptive import Network, Settings, calendar_of, default_options
from tsindex.forecasting.adaptive.tuning import Tuning


def test_lags_may_loop_and_totals_may_nest():
    network = Network("abc", [("c", "a"), ("a", "c", 1)], totals={"u": {"t": 2, "a": -2}, "t": {"a": 1, "b": 3}})
    assert network.order().index(2) < network.order().index(0)
    assert network.with_totals(np.array([1.0, 10.0, np.nan]))[3:].tolist() == [60, 31]


@pytest.mark.parametrize("seed", range(10))
def test_the_order_has_parents_first_and_each_group_together(seed):
    random = np.random.default_rng(seed)
    names = random.permutation(list("abcdefghijkl")).tolist()
    groups, total = [names[2:5], names[7:9]], dict.fromkeys(names[3:6], 1)
    pairs = [pair for pair in combinations(names, 2) if not any(set(pair) <= set(group) for group in groups)]
    edges = [pair for pair in pairs if random.random() < 0.15]
    network = Network(sorted(names), [*edges, ("total", names[6])], groups, {"total": total})
    order = "".join(network.names[number] for number in network.order())
    assert sorted(order) == sorted(names) and all("".join(group) in order for group in groups)
    assert all(order.index(parent) < order.index(child) for parent, child in [*edges, *product(total, [names[6]])])


@pytest.mark.parametrize("change", ["2024-03-31", "2024-10-27"])
def test_the_profile_follows_the_local_clock_through_a_change(change):
    local = pd.date_range(pd.Timestamp(change) - pd.Timedelta(days=27), periods=800, freq="h", tz="Europe/London")
    values = 100.0 + 50 * (local.hour == 8) + np.random.default_rng(0).normal(size=800)
    forecaster, state, _ = panel_of(values[:, None], 3600).model()
    calendar = calendar_of(forecaster.settings, local.tz_localize(None).to_numpy())
    means = forecaster.backtest(state, values[:720, None, None], calendar).forecasts.mean
    assert np.abs(means[630:709, 11, 0] - values[641:720]).max() < 5


def test_weeks_and_months_keep_their_slots_from_year_to_year():
    months = np.arange("2019-01", "2025-01", dtype="datetime64[M]")
    for settings in Settings(step_seconds=30.44 * 86_400), Settings(step_seconds=30.44 * 86_400, period=12):
        assert np.array_equal(calendar_of(settings, months).phase * 12 // 1, np.arange(72) % 12)
    weeks = calendar_of(Settings(step_seconds=7 * 86_400), np.arange("2019-01-07", "2025-01-01", 7, "datetime64[D]"))
    assert set(np.diff(weeks.phase * 52 // 1) % 52) <= {0, 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, s, c: f.advance(s, np.zeros((5, 1, 2)), c), r"\[steps, 2, 1\], got \[5, 1, 2\]"),
        (lambda f, s, c: f.advance(s, np.zeros((5, 2, 1)), c.rows(0, 5)), "must cover 17 steps, got 5"),
        (lambda f, s, c: f.advance(s, np.zeros((5, 2, 1)), c._replace(kind=c.kind + 9)), "other settings"),
        (
            lambda f, s, c: f.forecast(s._replace(network=s.network._replace(pending=s.network.pending[:, :3])), c),
            "another model",
        ),
        (lambda f, s, c: f.forecast(s, c, given={"x": 1}), "unknown series 'x' in given"),
        (lambda f, s, c: f.forecast(s, c, given={"a": np.nan}), "finite number"),
        (lambda f, s, c: f.forecast(s, c, 2, forced={"a": [1, 2, 3]}), "3 steps, but the horizon is 2"),
        (lambda f, s, c: f.forecast(s, c, forced={"a": "shut"}), "must be a number"),
        (lambda f, s, c: f.forecast(s, c, forced={"a": np.inf}), "must be finite"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, message):
    forecaster, state, calendar = panel_of(np.zeros((5, 2)), 3600).model()
    with pytest.raises(InputError, match=message):
        call(forecaster, state, calendar)
    assert state.steps == 0


def test_a_model_runs_on_the_constants_that_it_stored():
    stored = json.loads(json.dumps(default_options()))
    assert Settings.from_json(stored).tuning == Tuning()
    stored["tuning"]["level_gain"] = 1
    _, state, _, _ = panel_of(np.array([[1.0], [5.0], [3.0]])).fit(tuning=Settings.from_json(stored).tuning)
    assert state.network.channels["offset"] + state.network.channels["level"] == 3
