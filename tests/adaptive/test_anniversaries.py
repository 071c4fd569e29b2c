"""Sharp features that come on the same dates each year are forecast, and those that came once are not."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import coverage, panel_of
from tsindex.forecasting.adaptive.tuning import Tuning

DAY = 86_400
DAYS = pd.date_range("2024-01-01", "2027-12-31")
WEEKDAYS = np.array([0.85, 0.85, 0.9, 1, 1.2, 1.5, 0.7])[DAYS.day_of_week]
RUSH = (DAYS.month == 12) & (DAYS.day < 25)
FESTIVAL = (DAYS.month == 6) & (DAYS.day >= 10) & (DAYS.day < 17)
WITHOUT = Tuning(anniversary_evidence=np.inf)


def sales_of(means, series=12):
    random = np.random.default_rng(0)
    return random.poisson(means[:, None] * random.gamma(100, 0.01, (len(means), series))).astype(float)


def forecasts_of(sales, where, ahead=7, **options):
    forecasts = panel_of(sales, DAY).rolling(365, **options)[ahead]
    return forecasts._make(field[where[365:]] for field in forecasts)


@pytest.mark.parametrize("level", [4, 100])
@pytest.mark.parametrize(
    ("where", "factor"),
    [(RUSH & (DAYS.day > 14), 1 + 2 * RUSH * (DAYS.day.to_numpy() / 24) ** 2), (FESTIVAL, 1 + 2 * FESTIVAL)],
    ids=["rush", "festival"],
)
def test_a_peak_of_earlier_years_is_forecast(level, where, factor):
    means, where = level * WEEKDAYS * factor, where & (DAYS.year == 2027)
    sales = sales_of(means)
    forecasts = forecasts_of(sales, where, holidays=["GB-ENG"])
    assert forecasts.mean.mean() == pytest.approx(means[where].mean(), rel=0.1)
    assert coverage(forecasts, sales[where]) > 0.87


def test_a_peak_is_forecast_from_its_third_year_and_raises_no_alert():
    means = 100 * WEEKDAYS * (1 + FESTIVAL)
    sales, where = sales_of(means), FESTIVAL & (DAYS.year == 2026)
    assert forecasts_of(sales, where).mean.mean() == pytest.approx(means[where].mean(), rel=0.12)
    alerts = panel_of(sales, DAY).fit()[3].alerts
    assert sum(FESTIVAL[alert.step] and DAYS.year[alert.step] == 2027 for alert in alerts) <= 1


def test_a_day_that_is_always_closed_stays_closed_in_a_peak():
    is_sunday = DAYS.day_of_week == 6
    sales = sales_of(100 * ~is_sunday * (1 + 2 * FESTIVAL))
    assert forecasts_of(sales, FESTIVAL & is_sunday & (DAYS.year == 2027)).median.mean() < 5


@pytest.mark.parametrize("year", [2024, 2025, 2026])
def test_a_peak_of_one_year_is_not_forecast_again(year):
    sales = sales_of(100 * WEEKDAYS * (1 + 4 * FESTIVAL * (DAYS.year == year)))
    where = FESTIVAL & (DAYS.year > year)
    levels = forecasts_of(sales, where).mean / WEEKDAYS[where, None]
    assert levels.mean() == pytest.approx(100, rel=0.03) and levels.max() < 135  # The peak was 500.


def test_a_peak_that_fails_to_come_is_given_up_within_days():
    sales = sales_of(100 * WEEKDAYS * (1 + 2 * FESTIVAL * (DAYS.year < 2027)))
    where = FESTIVAL & (DAYS.year == 2027) & (DAYS.day > 12)
    assert (forecasts_of(sales, where, ahead=1).mean / WEEKDAYS[where, None]).mean() == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("wander", [0, 0.03])
def test_a_series_without_such_features_loses_next_to_nothing(wander):
    sales = sales_of(100 * WEEKDAYS * np.exp(np.cumsum(np.random.default_rng(1).normal(0, wander, len(DAYS)))))
    where = DAYS.year > 2025
    errors = [np.abs(forecasts_of(sales, where, tuning=each).median - sales[where]) for each in (Tuning(), WITHOUT)]
    assert errors[0].mean() < 1.01 * errors[1].mean()


def test_weeks_have_a_peak_of_a_single_week():
    is_peak = ((DAYS.month == 6) & (DAYS.day == 14))[: 208 * 7].reshape(-1, 7).any(axis=1)
    values = 100 * (1 + is_peak[:, None]) + 5 * np.random.default_rng(0).normal(size=(208, 8))
    forecasts = panel_of(values, 7 * DAY).rolling(104)[4]
    assert forecasts.mean[is_peak[104:]][0].mean() == pytest.approx(200, rel=0.1)
