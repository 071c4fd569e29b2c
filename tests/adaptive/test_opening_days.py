"""A shop's forecasts must follow a change of its opening days, and must not take a long weekend for the end."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import panel_of

DAY = 86_400
DAYS = pd.date_range("2023-01-02", "2025-04-06")
WEEK = np.array([0.8, 0.8, 0.9, 1, 1.25, 1.6, 0.65])
CHANGE = DAYS.get_loc("2025-02-10")
IS_AFTER = np.arange(len(DAYS)) >= CHANGE
# Promotions last a week, and run in the second and third weeks of the change.
PROMOTED = np.repeat(np.random.default_rng(5).random(len(DAYS) // 7) < 0.15, 7)


def shops(means, noise):
    random = np.random.default_rng(0)
    sales = random.poisson(means[:, None] * random.lognormal(0, noise, (len(means), 6))).astype(float)
    return panel_of(sales, DAY)._replace(first=DAYS[0].to_datetime64())


def weeks_of_change(is_closed, has_flag, noise):
    """The true means and the forecasts a day ahead, as [week, weekday, shop], and the days of the alerts."""
    means = 300 * WEEK[DAYS.day_of_week] * ~is_closed * (1 + 0.5 * PROMOTED * has_flag)
    panel = shops(means, noise)
    forecaster, state, calendar = panel.model(horizon=7, holidays=["GB-ENG"], known=int(has_flag))
    known = PROMOTED[:, None, None] * 1.0 if has_flag else None
    forecasts, alerts, _ = forecaster.backtest(state, panel.values, calendar, horizon=1, known=known)
    days = np.array([alert.step - CHANGE for alert in alerts])
    return means[CHANGE:].reshape(-1, 7, 1), forecasts.mean[CHANGE:].reshape(-1, 7, 6), days


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("has_flag", [False, True])
def test_a_weekday_that_opens_is_forecast_from_its_fourth_week(has_flag, noise):
    means, forecasts, _ = weeks_of_change((DAYS.day_of_week == 6) & ~IS_AFTER, has_flag, noise)
    assert forecasts[3:].mean(axis=2) == pytest.approx(means[3:, :, 0], rel=0.12)
    assert forecasts[3:, 6].min() > 0.65 * 195


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("has_flag", [False, True])
@pytest.mark.parametrize("weekday", [0, 5])
def test_a_weekday_that_closes_is_believed_the_third_time_and_leaves_the_others_alone(weekday, has_flag, noise):
    means, forecasts, alerts = weeks_of_change((DAYS.day_of_week == weekday) & IS_AFTER, has_flag, noise)
    assert forecasts[3:, weekday].max() < 0.1 * 300 * WEEK[weekday]
    is_open = np.arange(7) != weekday
    assert forecasts[:, is_open].mean(axis=2) == pytest.approx(means[:, is_open, 0], rel=0.15)
    assert set(alerts[(alerts >= 0) & (alerts % 7 == weekday)]) == {weekday, 7 + weekday}


def test_a_closed_weekday_that_opens_twice_is_forecast_closed():
    is_extra = DAYS.isin(pd.to_datetime(["2025-02-16", "2025-02-23"]))
    _, forecasts, _ = weeks_of_change((DAYS.day_of_week == 6) & ~is_extra, False, 0.1)
    assert forecasts[2:, 6].mean() < 15


def test_a_flag_that_closes_some_wednesdays_is_learned():
    is_flagged = np.arange(len(DAYS)) % 49 == 44
    panel = shops(300 * WEEK[DAYS.day_of_week] * ~is_flagged, 0.1)
    forecaster, state, calendar = panel.model(known=1)
    forecasts = forecaster.backtest(state, panel.values, calendar, 1, known=is_flagged[:, None, None] * 1.0).forecasts
    assert forecasts.mean[is_flagged][-10:].mean() < 15


def week_after(first_closed, last_closed):
    """The forecasts on the last night of a closure that was not recorded."""
    days = DAYS[last_closed >= DAYS]
    panel = shops(200 * WEEK[days.day_of_week] * (days < first_closed), 0.1)
    forecaster, state, calendar, _ = panel.fit(horizon=7, holidays=["GB-ENG"])
    return forecaster.forecast(state, calendar).marginals


@pytest.mark.parametrize(("saturday", "monday"), [("2024-05-04", "2024-05-06"), ("2024-08-24", "2024-08-26")])
def test_a_shop_is_forecast_to_reopen_after_a_weekend_and_a_holiday(saturday, monday):
    assert week_after(saturday, monday).mean.mean(axis=1) == pytest.approx(200 * np.roll(WEEK, -1), rel=0.1)


def test_a_closure_over_easter_does_not_close_later_sundays():
    assert week_after("2024-03-29", "2024-04-01").mean[5].mean() == pytest.approx(130, rel=0.15)


@pytest.mark.parametrize("first_closed", ["2024-06-08", "2024-06-04"])
def test_the_intervals_of_a_short_closure_admit_a_reopening(first_closed):
    forecasts = week_after(first_closed, "2024-06-10")
    lower, upper = forecasts.interval()
    assert forecasts.mean[0].max() < 20 and not lower[0].any()
    assert (upper > 200 * np.roll(WEEK, -1)[:, None]).all()
