"""Networks, settings and calendars."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import panel_of
from tsindex.errors import InputError
from tsindex.forecast import Event, Network, Settings, calendar_of


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"edges": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle: a -> b -> c -> a"),
        ({"edges": [("a", "a")]}, "cycle: a -> a"),
        ({"edges": [("a", "c"), ("c", "b")], "groups": [["a", "b"]]}, r"partly directed cycle: \(a - b\) -> c"),
        ({"edges": [("a", "b")], "groups": [["a", "b"]]}, "partly directed cycle"),
        ({"edges": [("t", "a")], "totals": {"t": {"a": 1}}}, "cycle: a -> t -> a"),
        ({"edges": [("a", "x")]}, "unknown series 'x'"),
        ({"edges": [("a", "b", -1)]}, "lag of edge a -> b"),
        ({"edges": [("a", "b", 65)]}, "65, above the limit of 64"),
        ({"edges": ["ab"]}, "an edge must be"),
        ({"edges": [("a", "t")], "totals": {"t": {"b": 1}}}, "total 't' is fixed"),
        ({"groups": [["a", "b"], ["b", "c"]]}, "'b' is in the groups twice"),
        ({"groups": ["ab"]}, "list of series"),
        ({"totals": {"a": {"b": 1}}}, "'a' is used for two"),
        ({"totals": {"t": {"x": 1}}}, "unknown series 'x' in total 't'"),
        ({"totals": {"t": {"a": np.nan}}}, "weight of 'a'"),
        ({"totals": {"t": {"u": 1}, "u": {"t": 1}}}, "totals form a cycle"),
    ],
)
def test_a_bad_graph_is_named(graph, message):
    with pytest.raises(InputError, match=message):
        Network(["a", "b", "c"], **graph)


def test_lags_may_loop_and_totals_may_nest():
    network = Network("abc", [("c", "a"), ("a", "c", 1)], totals={"u": {"t": 2, "a": -2}, "t": {"a": 1, "b": 3}})
    assert network.order.index(2) < network.order.index(0)
    assert network.with_totals(np.array([1.0, 10.0, np.nan]))[3:].tolist() == [60, 31]


@pytest.mark.parametrize(
    "option",
    [
        {"horizon": 0},
        {"horizon": 10_001},
        {"horizon": 1.5},
        {"discount": 1.1},
        {"tail_dof": 2},
        {"step_seconds": np.nan},
        {"component": "both"},
        {"share_spline": 2},
        {"monitor": "no"},
        {"colour": 1},
    ],
)
def test_an_impossible_setting_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Settings.from_json(option)


def test_settings_survive_json():
    settings = Settings(step_seconds=300, holidays=(np.datetime64("2024-12-25"),), horizon=np.int64(3))
    assert Settings.from_json(json.loads(json.dumps(settings.to_json()))) == settings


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
        (lambda f, s, c: f.forecast(s._replace(pending=s.pending[:, :3]), c), "another model"),
        (lambda f, s, c: f.forecast(s, c, 0), "horizon"),
        (lambda f, s, c: f.forecast(s, c, given={"x": 1}), "unknown series 'x' in given"),
        (lambda f, s, c: f.forecast(s, c, given={"a": np.nan}), "finite number"),
        (lambda f, s, c: f.forecast(s, c, 2, forced={"a": [1, 2, 3]}), "3 steps, but the horizon is 2"),
        (lambda f, s, c: f.forecast(s, c, forced={"a": "shut"}), "must be a number"),
        (lambda f, s, c: f.forecast(s, c, events=[Event("a", 0, 1, sd=-1)]), "sd from 0"),
        (lambda f, s, c: f.forecast(s, c).marginals.interval(95), "between 0 and 1"),
        (lambda f, s, c: f.forecast(s, c).covariance(["a"], 13), "from 1 to 12, got 13"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, message):
    forecaster, state, calendar = panel_of(np.zeros((5, 2)), 3600).model()
    with pytest.raises(InputError, match=message):
        call(forecaster, state, calendar)
    assert state.steps == 0
