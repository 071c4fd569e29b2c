"""The default settings on series of many kinds, simulated and real."""

import numpy as np
import pytest
from modes import long_only

from benchmarks import accuracy, panels
from benchmarks.panels import Panel, autoregression, columns, coverage, panel_of

HOUR, DAY = 3600, 86_400


def wave(step, period):
    return np.sin(2 * np.pi * step / period)


# The step, the length, the known part, the noise's memory, and the most error allowed over the best possible.
KINDS = {
    "random walk": (300, 2000, lambda t: 0 * t, 1, 1.25),
    "white noise": (300, 2000, lambda t: 0 * t + 50, 0, 1.05),
    "hourly, trending through zero": (HOUR, 900, lambda t: 0.05 * t - 20 + 10 * wave(t, 24), 0.5, 1.15),
    "hourly, far from zero": (HOUR, 900, lambda t: 1e9 + 10 * wave(t, 24), 0.5, 1.15),
    "daily, with weekends": (DAY, 300, lambda t: 100 + 0.5 * t + 8 * (t % 7 > 4), 0.3, 1.2),
    "monthly": (2_629_800, 96, lambda t: 100 + t + 10 * wave(t, 12), 0.3, 1.4),
    "quarter hours": (900, 1500, lambda t: 100 + 20 * wave(t, 96) + 5 * wave(t, 32), 0.5, 1.15),
    "weekly": (7 * DAY, 300, lambda t: 100 + 0.1 * t + 10 * wave(t, 365.25 / 7), 0.3, 1.4),
    "quarterly": (7_889_400, 90, lambda t: 100 + t + 6 * wave(t + 0.5, 4), 0.3, 1.4),
    "falling, with no clock": (None, 150, lambda t: -2.0 * t, 0, 1.2),
    "four days": (HOUR, 96, lambda t: 50 + 10 * wave(t, 24), 0, 1.5),
}


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_near_the_best_possible(kind):
    seconds, steps, known, memory, allowed = KINDS[kind]
    noise, start = autoregression(np.random.default_rng(7), (steps, 8), memory), steps * 2 // 3
    values = known(np.arange(steps)[:, None]) + noise
    forecasts = panel_of(values, seconds).rolling(start)
    for ahead in 1, 12:
        best = np.abs(noise[start:] - memory**ahead * noise[start - ahead : -ahead]).mean()
        assert np.abs(forecasts[ahead].mean - values[start:]).mean() < allowed * best
        assert 0.92 < coverage(forecasts[ahead], values[start:]) <= (0.98 if steps > 300 else 1)


@pytest.mark.parametrize("steps", [1, 2, 3, 5, 10, 23, 24, 25, 30])
@pytest.mark.parametrize("seconds", [None, HOUR, DAY])
def test_a_few_readings_give_a_sensible_forecast(steps, seconds):
    values = 100 + np.random.default_rng(steps).normal(size=(steps + 12, 26))
    forecaster, state, calendar, _ = panel_of(values[:steps], seconds).fit([("a", "b")])
    marginals = forecaster.forecast(state, calendar).marginals
    assert np.abs(marginals.mean - 100).mean() < 1.5
    assert coverage(marginals, values[steps:]) > 0.85


def test_constant_and_unseen_series():
    forecaster, state, calendar, filtered = panel_of(np.tile([5.0, 0.0, np.nan], (500, 1)), HOUR).fit([("c", "a")])
    marginals = forecaster.forecast(state, calendar).marginals
    assert np.array_equal(marginals.mean, np.tile([5, 0, np.nan], (12, 1)), equal_nan=True)
    assert (marginals.sd[:, :2] < 0.02).all() and not filtered.alerts


def test_a_trend_and_a_random_walk_carry_on_past_the_models_horizon():
    random = np.random.default_rng(0)
    values = np.column_stack([3.0 * np.arange(2000) + random.normal(size=2000), autoregression(random, 2000, 1)])
    forecaster, state, calendar, _ = panel_of(values).fit()
    marginals = forecaster.forecast(state, calendar, 100).marginals
    assert marginals.mean[-1, 0] == pytest.approx(3 * 2099, abs=5)
    assert 6 < marginals.sd[-1, 1] < 15


@pytest.mark.parametrize(
    ("seconds", "known", "most"),
    [
        (DAY, lambda t: 50 * wave(t, 365.25), 100),
        (HOUR, lambda t: 10 * wave(t, 24) + 20 * wave(t, 700), 30),
        (HOUR, lambda t: 10 * wave(t, 24), 1.4),
        (DAY, lambda t: 0 * t, 1.4),
    ],
    ids=["a yearly season", "slow swings", "a daily season", "noise"],
)
def test_intervals_hold_at_ten_times_the_horizon_and_widen_only_with_cause(seconds, known, most):
    values = 100 + known(np.arange(1800)[:, None]) + np.random.default_rng(0).normal(size=(1800, 4))
    panel = panel_of(values, seconds)
    forecaster, state, calendar = panel.model(horizon=6)
    forecaster.advance(state, panel.values[:1100], calendar)
    far = forecaster.backtest(state, panel.values[1100:-59], calendar.rows(1100), 60).forecasts
    far = far._make(field[:, -1] for field in far)
    assert coverage(far, values[1159:]) > 0.9 and far.sd.mean() < most


def test_a_holiday_is_like_a_sunday_until_it_has_a_profile():
    day = np.arange(24 * 45) // 24
    values = np.where((day % 7 > 4) | (day == 30), 20, 100) + np.random.default_rng(0).normal(size=len(day))
    panel = panel_of(values[:, None], HOUR)
    errors = [
        np.abs(panel.rolling(720, holidays=days)[12].mean[:24, 0] - values[720:744]).mean()
        for days in (("2024-01-31",), ())
    ]
    assert errors[0] < 2 and errors[1] > 30


def test_intervals_follow_the_level_of_a_count():
    level = 210 + 200 * wave(np.arange(288 * 8), 288)
    values = np.random.default_rng(0).poisson(level[:, None], (len(level), 4)).astype(float)
    forecasts = panel_of(values, 300).rolling(288 * 2)[1]
    for hours in level[288 * 2 :] < 40, level[288 * 2 :] > 380:
        assert np.median(forecasts.sd[hours] / np.sqrt(level[288 * 2 :][hours, None])) == pytest.approx(1.15, abs=0.2)
    assert forecasts.interval(0.9999)[0].min() == 0


def test_a_series_that_reports_every_other_step_still_learns():
    values = autoregression(np.random.default_rng(0), (3000, 4), 0.97)
    values[::2] = np.nan
    errors = panel_of(values).rolling(2000)[1].mean - values[2000:]
    assert np.sqrt(np.nanmean(errors**2)) < 1.15 * np.sqrt(2)


def test_a_spline_finds_a_predictors_curve():
    random = np.random.default_rng(0)
    speed = random.normal(size=3000)
    flow = 50 - 4 * np.abs(np.roll(speed, 1)) + random.normal(size=3000)
    panel = Panel(["a"], np.stack([flow, speed], axis=-1)[:, None])
    line, curve = (np.std(panel.rolling(2000, predictor_spline=n)[1].mean[:, 0] - flow[2000:]) for n in (0, 8))
    assert curve < 1.4 and line > 2.4


def test_a_spline_finds_a_share_that_changes_over_the_day():
    random, step = np.random.default_rng(0), np.arange(3000)
    parent = 100 + 10 * random.normal(size=3000)
    child = (0.5 + 0.4 * wave(step, 24)) * parent + random.normal(size=3000)
    panel = panel_of(np.column_stack([parent, child]), HOUR)
    fixed, varying = (panel.fit([("a", "b")], share_spline=n)[3].scores[2000:, 1].mean() for n in (0, 6))
    assert varying > fixed + 0.3


@pytest.mark.parametrize("road", accuracy.ROADS)
@pytest.mark.parametrize("spoil", [None, accuracy.with_silent_parent])
def test_roads_beat_the_ridge_var_with_honest_intervals(data_dir, road, spoil):
    panel = panels.road(data_dir / road, "flow")
    for error, baseline, sites, total in accuracy.road_scores(spoil(panel) if spoil else panel, panel):
        assert error <= baseline
        assert 0.93 <= sites <= 0.97 and 0.93 <= total <= 0.97


@pytest.mark.parametrize("road", accuracy.ROADS)
def test_a_silent_parents_child_keeps_its_coverage(data_dir, road):
    panel = panels.road(data_dir / road, "flow")
    start = accuracy.last_third(panel)
    forecasts = accuracy.with_silent_parent(panel).rolling(start, panel.chain())
    for ahead in accuracy.AHEADS:
        assert 0.93 <= coverage(columns(forecasts[ahead], 3), panel.values[start:, 3, 0]) <= 0.97


@pytest.mark.parametrize("road", accuracy.ROADS)
def test_a_group_of_real_sites_beats_independent_roots(data_dir, road):
    panel = panels.four_pairs(panels.road(data_dir / road, "flow"))
    separate, recursive, matrix = panels.joint_scores(panel, accuracy.last_third(panel))
    assert recursive > matrix > separate


def test_the_transformer_beats_both_baselines(data_dir):
    for error, seasonal, last, covered in accuracy.transformer_scores(panels.transformer(data_dir)):
        assert error < min(seasonal, last) and 0.93 <= covered <= 0.97


@pytest.mark.parametrize("before", [0, 6])
def test_a_time_of_day_never_seen_carries_on_with_a_wider_interval(before):
    """A survey from 10:00 to 21:00 that ends on a Friday, while traffic is falling fast."""
    step = np.arange(12 * 288)
    truth = 300 - 200 * np.cos(2 * np.pi * step[:, None] / 288) + np.random.default_rng(0).normal(0, 8, (len(step), 2))
    surveyed = np.where((step % 288 >= 120) & (step % 288 < 252), truth.T, np.nan).T
    end = 11 * 288 + 252
    forecaster, state, calendar, _ = panel_of(surveyed[: end - before], 300).fit([("a", "b")])
    night = forecaster.forecast(state, calendar, 60 + before).marginals
    assert np.abs(night.mean[before:] - truth[end - 1]).max() < 25
    assert np.abs(np.diff(night.mean[before:], axis=0)).max() < 2 * 8  # Within the noise.
    lower, upper = night.interval(0.95)
    assert ((lower[before:][:36] < truth[end:]) & (truth[end:] < upper[before:][:36])).all()
    assert (night.sd[-1] > 5 * night.sd[0]).all()


@pytest.mark.parametrize("hours", [(10, 21), (11, 15)])
def test_a_total_is_covered_at_times_of_day_never_seen(hours):
    """By day the sites err apart, but all of them fall at night. The short survey sees only the day's flat top."""
    step, names = np.arange(12 * 288), list("abcdefghijkl")
    truth = 300 - 200 * np.cos(2 * np.pi * step[:, None] / 288) + np.random.default_rng(0).normal(0, 8, (len(step), 12))
    first, stop = 12 * hours[0], 12 * hours[1]
    surveyed = np.where((step % 288 >= first) & (step % 288 < stop), truth.T, np.nan).T
    end, horizon = 10 * 288 + stop, 288 - stop + first
    forecaster, state, calendar, _ = panel_of(surveyed[:end], 300).fit(
        (), (), {"all": dict.fromkeys(names, 1)}, horizon=200
    )
    night = forecaster.forecast(state, calendar, horizon)
    assert coverage(columns(night.marginals, -1), truth[end : end + horizon].sum(axis=1)) > 0.9
    assert night.covariance(names, 60).sum() == pytest.approx(night.marginals.sd[59, -1] ** 2)
    paths = night.sample(2000, seed=0)[:, 59]
    assert np.corrcoef(paths[:, 0], paths[:, 1])[0, 1] == pytest.approx(0.5, abs=0.1)


def test_scattered_gaps_in_the_profile_leave_intervals_narrow():
    random = np.random.default_rng(0)
    values = 300 - 200 * np.cos(2 * np.pi * np.arange(2 * 288)[:, None] / 288) + random.normal(0, 8, (2 * 288, 1))
    whole = panel_of(values, 300).rolling(400)[1].sd.mean()
    values[1:288:3] = np.nan
    assert panel_of(values, 300).rolling(400)[1].sd.mean() < 1.3 * whole


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("vic_hourly", 0.372),
        ("m4_hourly", 0.924),
        ("solar_hourly", 0.821),
        ("vic_daily", 0.5),
        ("wiki_daily", 0.65),
        ("m3_monthly", 0.84),
        ("carparts", 0.889),
    ],
)
def test_general_series_are_forecast_well_with_honest_intervals(data_dir, name, allowed):
    error, covered = accuracy.general_scores(data_dir / "forecasting" / f"{name}.npz")
    assert error < allowed and 0.92 <= covered <= 0.98


@long_only
def test_a_network_of_speeds_is_forecast_as_well_as_by_a_network_trained_on_it(data_dir):
    error, covered = accuracy.general_scores(data_dir / "forecasting" / "los_loop.npz", "mae")
    assert error <= 3.294 and 0.92 <= covered <= 0.98  # That is STID's error.
