"""Faults and lasting changes must not spoil later forecasts."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import MONDAY, columns, coverage, panel_of
from tsindex.forecasting.adaptive.tuning import Tuning

HOUR, DAY = 3600, 86_400
# Which readings become factor * reading + shift.
FAULTS = {
    "a wild first reading": (slice(1), 0, 350_000),
    "wild second and third readings": (slice(1, 3), 0, -9999),
    "sentinels at the start": (slice(50), 0, 65_535),
    "three sentinels": (slice(2100, 2103), 0, 2**32 - 1),
    "forty sentinels": (slice(2100, 2140), 0, -9999),
    "a short run of garbage": (slice(2100, 2106), 1e5, 0),
    "a long run of garbage": (slice(2100, 2130), 1e4, 0),
    "a step up": (slice(2100, None), 1, 3000),
    "a step below zero": (slice(2100, None), 1, -3000),
    "a smaller unit": (slice(2100), 1e-3, 0),
    "a larger unit": (slice(2100), 1000, 0),
    "a unit ten times larger": (slice(2100), 10, 0),
}


def wave(period, steps=3000):
    return 500 + 300 * np.sin(np.arange(steps) * 2 * np.pi / period) + 20 * np.random.default_rng(0).normal(size=steps)


@pytest.mark.parametrize(("seconds", "period"), [(300, 288), (HOUR, 24), (DAY, 7), (None, np.inf)])
def test_errors_and_intervals_recover_from_each_fault(seconds, period):
    values = np.tile(wave(period)[:, None], 1 + len(FAULTS))
    for column, (where, factor, shift) in enumerate(FAULTS.values(), 1):
        values[where, column] = values[where, column] * factor + shift
    forecasts = panel_of(values, seconds).rolling(2500)[12]
    errors, spreads = np.abs(forecasts.mean - values[2500:]).mean(axis=0), forecasts.sd.mean(axis=0)
    for column, fault in enumerate(FAULTS, 1):
        assert errors[column] < 1.2 * errors[0] and spreads[column] < 1.5 * spreads[0], fault
        assert coverage(columns(forecasts, column), values[2500:, column]) > 0.9, fault


@pytest.mark.parametrize(("seconds", "period"), [(300, 288), (HOUR, 24), (DAY, 7)])
def test_a_counter_is_followed_through_a_restart(seconds, period):
    values = np.tile(np.cumsum(wave(period))[:, None], 2)
    values[2100:, 1] -= values[2099, 1]
    steady, restarted = np.abs(panel_of(values, seconds).rolling(2150)[12].mean - values[2150:]).mean(axis=0)
    assert steady < 500 and restarted < 1.3 * steady  # It rises by 6,000 in those steps.


@pytest.mark.parametrize(("factor", "shift"), [(1 / 3.6, 0), (2.2, 0), (1, 300)])
def test_a_lesser_change_is_absorbed_within_three_weeks(factor, shift):
    values = np.tile(wave(24)[:, None], 2)
    values[:2000, 1] = (values[:2000, 1] - shift) / factor
    clean, changed = np.abs(panel_of(values, HOUR).rolling(2500)[12].mean - values[2500:]).mean(axis=0)
    assert changed < 1.3 * clean


@pytest.mark.parametrize(
    ("seconds", "period", "change", "steps"),
    [(HOUR, 24, 1010, 1300), (DAY, 7, 700, 900), (7 * DAY, 365.25 / 7, 220, 300), (2_629_800, 12, 130, 200)],
)
def test_each_change_of_unit_is_soon_absorbed_at_any_step(seconds, period, change, steps):
    """Each change comes at a time of the season at which it stands out from the noise."""
    earlier = [
        (1, 0),
        (1000, 0),
        (0.001, 0),
        (3.6, 0),
        (1.609, 0),
        (1 / 1.8, -32 / 1.8),
        (1.8, 32),
        (-1, 0),
        (-1, 1200),
    ]
    values, start = np.tile(wave(period, steps)[:, None], len(earlier)), change + 30
    factors, shifts = np.transpose(earlier)
    values[:change] = values[:change] * factors + shifts
    forecasts = panel_of(values, seconds).rolling(start)[3]
    errors, spreads = np.abs(forecasts.mean - values[start:]).mean(axis=0), forecasts.sd.mean(axis=0)
    assert (errors < 1.25 * errors[0]).all() and (spreads < 1.5 * spreads[0]).all()


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (0.001, 0), (3.6, 0), (-1, 0), (1, 3000)])
def test_forecasts_follow_a_change_before_it_is_known_to_last(factor, shift):
    values = wave(24, 1012)[:, None]
    values[1000:] = values[1000:] * factor + shift
    forecasts = panel_of(values, HOUR).rolling(1007)[4]
    assert np.abs(forecasts.median - values[1007:]).mean() < 40 * abs(factor)  # The noise is 20 times the factor.
    assert coverage(forecasts, values[1007:]) >= 0.8


def test_a_change_of_unit_is_recognised_among_unusual_readings():
    values = wave(np.inf, 1100)[:, None]
    values[1003:1006] += 300
    values[1000:] /= 1000
    assert panel_of(values, HOUR).rolling(1050)[1].sd.mean() < 0.04  # A step would leave it at 20.


@pytest.mark.parametrize("flipped", [[0], [1], [0, 1]])
def test_a_flip_of_sign_keeps_what_a_child_knows_of_its_parent(flipped):
    noise = np.random.default_rng(1).normal(size=3000)
    values = np.column_stack([wave(24), 0.5 * wave(24) + noise])
    scores = []
    for factor in 1000, -1000:
        changed = values.copy()
        changed[:2100, flipped] /= factor
        scores.append(panel_of(changed, HOUR).fit([("a", "b")])[3].scores[2200:2400, 1].mean())
    assert scores[1] > scores[0] - 0.3


@pytest.mark.parametrize("shift", [120, 300])
def test_days_follow_a_step_within_three_weeks(shift):
    values = np.tile(wave(7, 1100)[:, None], 2)
    values[1000:, 1] += shift
    clean, changed = np.abs(panel_of(values, DAY).rolling(1033)[12].mean - values[1033:]).mean(axis=0)
    assert changed < 1.5 * clean


def test_a_sentinel_is_never_forecast():
    values = wave(24)[:, None]
    values[2100:2140] = values[2200::50] = 65_535
    panel = panel_of(values, HOUR)
    assert panel.rolling(2100)[1].mean.max() < 900
    assert {alert.step for alert in panel.fit()[3].alerts} >= {2100, 2200, 2250}


def test_a_change_of_unit_keeps_what_was_learned():
    """The peak comes once a year, and the unit changes a month before it."""
    day = np.arange(1650)
    values = 100 + 50 * np.exp(-(((day % 365.25 - 170) / 20) ** 2)) + np.random.default_rng(0).normal(size=1650)
    values = np.column_stack([values * 1000, values * np.where(day < 1560, 1, 1000)])
    steady, changed = np.abs(panel_of(values, DAY).rolling(1590)[12].mean - values[1590:]).mean(axis=0)
    assert changed < 1.2 * steady < 4000


def test_a_parents_new_unit_leaves_its_child_alone():
    noise = np.random.default_rng(1).normal(size=3000)
    values = np.column_stack([wave(24), 0.5 * wave(24) + noise])
    clean = panel_of(values, HOUR).fit([("a", "b")])[3].scores[2200:2400, 1].mean()
    values[2100:, 0] *= 1000
    assert panel_of(values, HOUR).fit([("a", "b")])[3].scores[2200:2400, 1].mean() > clean - 0.5


def test_weekends_that_start_to_differ_are_learned_as_a_season():
    step = np.arange(24 * 7 * 16)
    values = 100 - 80 * ((step // 24 % 7 > 4) & (step > 24 * 7 * 6)) + np.random.default_rng(0).normal(size=len(step))
    start = 24 * 7 * 14
    assert np.abs(panel_of(values[:, None], HOUR).rolling(start)[12].mean[:, 0] - values[start:]).mean() < 2


@pytest.mark.parametrize("seconds", [900, 1800, HOUR])
@pytest.mark.parametrize("first_day", [0, 3])
def test_the_monday_after_a_first_weekend_is_no_lasting_change(seconds, first_day):
    day = np.arange(35 * DAY // seconds) * seconds // DAY + first_day
    values = np.where(day % 7 > 4, 20, 100) * np.random.default_rng(0).normal(1, 0.01, len(day))
    panel = panel_of(values[:, None], seconds)._replace(first=MONDAY + np.timedelta64(first_day, "D"))
    start = 28 * DAY // seconds
    no_breaks = Tuning(break_score=1e3, surprising_break_score=1e3, break_fall_share=0.0)
    errors = [
        np.abs(panel.rolling(start, tuning=tuning)[12].median[:, 0] - values[start:]).mean()
        for tuning in (Tuning(), no_breaks)
    ]
    assert errors[0] < 1.1 * errors[1]


def test_the_first_reading_is_not_kept():
    values = wave(24, 200)[:, None]
    state = panel_of(values, HOUR).fit()[1]
    assert not any(values[0].tobytes() in array.tobytes() for array in state.named().values())


@pytest.mark.parametrize("first_day", [0, 10])
def test_a_spike_that_comes_every_day_is_learned(first_day):
    hour = np.arange(24 * 30)
    values = 100 + 400 * ((hour % 24 == 8) & (hour >= 24 * first_day)) + np.random.default_rng(0).normal(size=len(hour))
    forecaster, state, calendar, _ = panel_of(values[:, None], HOUR).fit()
    np.testing.assert_allclose(forecaster.forecast(state, calendar).marginals.median[:, 0], values[-24:-12], rtol=0.2)


def test_a_count_that_stops_is_forecast_at_zero_until_it_starts_again():
    values = np.random.default_rng(0).poisson(50, (2900, 8)).astype(float)
    values[1500:2700] = 0
    forecasts = panel_of(values, HOUR).rolling(1500)[1]
    assert forecasts.mean[100:1200].max() < 0.2 and forecasts.interval()[1][100:1200].max() < 10
    assert np.abs(forecasts.mean[1220:] - 50).mean() < 4


@pytest.mark.parametrize("seconds", [None, 300, 3600, 86_400])
def test_no_run_of_changes_makes_a_forecast_wild(seconds):
    random = np.random.default_rng(1)

    def spell():
        steps, level = random.choice([1, 3, 15, 80, 400]), random.choice([0, 0.02, 1, 50, 1e4])
        return random.poisson(level, steps) if random.random() < 0.5 else level * np.exp(-np.arange(steps) / 50)

    values = np.column_stack([np.concatenate([spell() for _ in range(60)])[:2000] for _ in range(16)])
    largest = np.maximum.accumulate(values)[:-1]
    assert (np.abs(panel_of(values, seconds).rolling(12)[1].mean) <= 25 * largest[11:]).all()


@pytest.mark.parametrize("cause", ["known", "holidays"])
def test_a_large_effect_is_not_taken_for_a_wild_forecast(cause):
    is_big_day = np.arange(700) % 35 == 30
    values = np.where(is_big_day, 2000, 100)[:, None] * (1 + 0.05 * np.random.default_rng(0).normal(size=(700, 2)))
    panel = panel_of(values, 86_400)
    options = {"known": 1} if cause == "known" else {"holidays": [str(day)[:10] for day in panel.times()[is_big_day]]}
    forecaster, state, calendar = panel.model(**options)
    known = is_big_day[:, None, None] * 1.0 if cause == "known" else None
    forecasts = forecaster.backtest(state, panel.values, calendar, known=known).forecasts
    assert forecasts.median[is_big_day, 0][-3:] == pytest.approx(2000, rel=0.15)


@pytest.mark.parametrize("seconds", [300, 3600])
def test_a_line_without_noise_is_followed_into_new_types_of_day(seconds):
    values = np.arange(2000.0)[:, None]
    assert np.abs(panel_of(values, seconds).rolling(40)[12].mean - values[40:]).max() < 15


@pytest.mark.parametrize("holidays", [[], ["GB-ENG"]])
def test_a_rise_that_was_followed_before_a_break_does_not_count_twice(holidays):
    """The baseline is far behind this product's second season when its peak opens a break."""
    days = pd.date_range("2024-11-01", "2025-12-24")
    means = np.select([days.month == 11, (days.month == 12) & (days.day != 25)], [50.0, 100.0])
    means *= np.array([0.8, 0.85, 0.9, 1, 1.2, 1.5, 0.7])[days.day_of_week]
    means[(days.day >= 20) & (days.day <= 24) & (days.month == 12)] *= 1.7
    sales = np.column_stack([np.random.default_rng(seed).poisson(means) for seed in range(6)]).astype(float)
    panel = panel_of(sales, DAY)._replace(first=days[0].to_datetime64())
    forecasts = panel.rolling(len(days) - 2, holidays=holidays)[1].mean
    assert forecasts[0] == pytest.approx(means[-2], rel=0.2) and forecasts[1].max() < 1.3 * means[-1]


def test_a_counter_keeps_its_trend_while_its_restart_is_in_doubt():
    values = np.cumsum(wave(24, 1012))[:, None]
    values[1000:] -= values[999]
    assert np.abs(panel_of(values, HOUR).rolling(1004)[1].median - values[1004:]).mean() < 100  # A step adds 500.


def test_readings_that_cannot_tell_do_not_settle_a_break():
    """A dull afternoon opens the break, and the night fits both it and the old series."""
    hour = np.arange(24 * 42)[:, None]
    clear = 800 * np.maximum(-np.cos(hour * np.pi / 12), 0)
    values = clear + 30 * np.random.default_rng(0).normal(size=(len(hour), 12))
    values[24 * 40 + 12 : 24 * 40 + 18] *= 0.5
    noon = 24 * 41 + 12
    is_wrong = np.abs(panel_of(values, HOUR).rolling(noon)[4].median[0] / clear[noon] - 1) > 0.1
    assert is_wrong.sum() <= 1  # In one series, noise halves the first reading of the dawn too.


def shops(seconds, noise, days):
    """Eight shops' expected and actual sales, with a weekly pattern and a December peak. Nights are closed."""
    hours = np.arange(days * DAY // seconds) * seconds // HOUR
    dates = pd.DatetimeIndex(MONDAY + hours * np.timedelta64(1, "h"))
    means = 400 * np.array([0.8, 0.8, 0.9, 1, 1.2, 1.6, 0.7])[dates.day_of_week]
    means *= np.where((dates.month == 12) & (dates.day < 25), 1 + dates.day / 40, 1)
    if seconds == HOUR:
        means *= (dates.hour >= 8) * (dates.hour < 20) / 12
    random = np.random.default_rng(0)
    return means, random.poisson(means[:, None] * random.lognormal(0, noise, (len(means), 8))).astype(float)


def next_week(values, seconds, days):
    """Each series' forecast total for the week that follows some days."""
    steps = DAY // seconds
    forecaster, state, calendar, _ = panel_of(values[: days * steps], seconds).fit(horizon=7 * steps)
    return forecaster.forecast(state, calendar).marginals.mean.sum(axis=0)


@pytest.mark.parametrize("closed", [7, 21, 60])
@pytest.mark.parametrize(("seconds", "noise", "reopens"), [(DAY, 0.07, 1155), (DAY, 0.15, 1155), (HOUR, 0.07, 140)])
def test_a_shop_that_reopens_is_forecast_at_its_old_level(seconds, noise, reopens, closed):
    (means, values), steps = shops(seconds, noise, reopens + 3), DAY // seconds
    values[(reopens - closed) * steps : reopens * steps] = 0
    ratios = next_week(values, seconds, reopens + 3) / means[: 7 * steps].sum()
    assert ratios.min() > 0.85 and np.abs(ratios - 1).mean() < 0.07


def test_a_second_closure_does_no_more_harm_than_the_first():
    means, values = shops(DAY, 0.07, 563)
    values[440:470] = values[546:560] = 0
    assert next_week(values, DAY, 563) == pytest.approx(means[:7].sum(), rel=0.12)


@pytest.mark.parametrize("share", [0.2, 0.5])
@pytest.mark.parametrize("days_open", [8, 15])
def test_a_shop_that_reopens_at_a_lower_level_is_followed(share, days_open):
    means, values = shops(DAY, 0.07, 1170)
    values[1134:1155], values[1155:] = 0, np.round(share * values[1155:])
    assert np.median(next_week(values, DAY, 1155 + days_open)) == pytest.approx(share * means[:7].sum(), rel=0.1)


@pytest.mark.parametrize(("seconds", "first_closed"), [(HOUR, 6), (DAY, 4)])
def test_days_that_start_to_be_closed_each_week_are_learned(seconds, first_closed):
    means, values = shops(seconds, 0.07, 280)
    day = np.arange(len(means)) * seconds // DAY
    is_closed = (day >= 196) & (day % 7 >= first_closed)
    values[is_closed], start = 0, 273 * DAY // seconds
    forecasts = panel_of(values, seconds).rolling(start)[12].median
    assert forecasts[is_closed[start:]].mean() < 0.15 * means[is_closed].mean()
