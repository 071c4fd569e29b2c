"""A product that sells only in season is forecast from earlier seasons, until its season fails to come."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import coverage, panel_of
from tsindex.forecasting.adaptive.tuning import Tuning

DAY = 86_400
DAYS = pd.date_range("2024-01-01", "2028-12-31")
WEEKDAYS = np.array([0.8, 0.8, 0.9, 1, 1.2, 1.6, 0.7])[DAYS.day_of_week]
DATE = DAYS.day_of_year.to_numpy()
SUMMER = 60 * DAYS.month.isin([5, 6, 7, 8])
HUMP = 80 * np.sin(np.pi * np.clip((DATE - 105) / 153, 0, 1))
WINTER = np.where((DATE >= 305) & (DATE < 359), 20 + 1.6 * (DATE - 305), 0)


def sales_of(means):
    return np.random.default_rng(0).poisson(means[:, None], (len(means), 6)).astype(float)


def four_weeks_from(day, sales, **options):
    """The forecasts that are made on the eve of a day, and their rows."""
    first = DAYS.get_loc(day)
    forecaster, state, calendar = panel_of(sales, DAY).model(horizon=28, **options)
    forecaster.advance(state, sales[:first, :, None], calendar)
    forecasts = forecaster.backtest(state, sales[first : first + 1, :, None], calendar.rows(first)).forecasts
    return forecasts._make(field[0] for field in forecasts), slice(first, first + 28)


@pytest.mark.parametrize(
    ("season", "day"),
    [(SUMMER, "2027-04-20"), (SUMMER, "2027-05-05"), (HUMP, "2027-04-20"), (WINTER, "2027-11-03")],
    ids=["before summer", "early in summer", "hump", "winter"],
)
def test_the_start_of_a_season_is_forecast(season, day):
    means = season * WEEKDAYS
    sales = sales_of(means)
    forecasts, rows = four_weeks_from(day, sales, holidays=["GB-ENG"])
    assert forecasts.mean.mean() == pytest.approx(means[rows].mean(), rel=0.12)
    assert coverage(forecasts, sales[rows]) > 0.87


def test_a_season_follows_this_years_sales_and_keeps_its_closed_day():
    means = SUMMER * (DAYS.day_of_week < 6) * np.where(DAYS.year == 2027, 1.5, 1)
    forecasts, rows = four_weeks_from("2027-06-15", sales_of(means))
    assert forecasts.mean[means[rows] > 0].mean() == pytest.approx(90, rel=0.15)
    assert forecasts.median[means[rows] == 0].mean() < 3


@pytest.mark.parametrize("day", ["2027-05-20", "2028-04-20"])
def test_a_season_that_has_failed_to_come_is_given_up(day):
    assert four_weeks_from(day, sales_of(SUMMER * WEEKDAYS * (DAYS.year < 2027)))[0].mean.mean() < 2


def test_a_season_that_runs_on_is_followed():
    means = np.where(DAYS >= "2027-09-01", 60, SUMMER) * WEEKDAYS
    assert four_weeks_from("2027-09-21", sales_of(means))[0].mean[:7].mean() == pytest.approx(60, rel=0.2)


@pytest.mark.parametrize(
    "means", [60 * WEEKDAYS * ~((DAYS.year == 2025) & DAYS.month.isin([5, 6])), 0.05 * WEEKDAYS], ids=["outage", "rare"]
)
def test_zeros_that_keep_no_dates_cost_next_to_nothing(means):
    panel = panel_of(sales_of(means), DAY)
    forecasts = [panel.rolling(730, tuning=each)[7] for each in (Tuning(), Tuning(off_season_days=np.inf))]
    errors = [np.mean((each.mean - panel.values[730:, :, 0]) ** 2) for each in forecasts]
    assert errors[0] < 1.02 * errors[1]


def test_any_split_of_the_steps_ends_in_the_same_state():
    panel = panel_of(sales_of(SUMMER * WEEKDAYS), DAY)
    forecaster, state, calendar = panel.model()
    for steps in np.array_split(panel.values, 97):
        forecaster.advance(state, steps, calendar.rows(state.steps))
    for name, array in panel.fit()[1].named().items():
        assert state.named()[name].tobytes() == array.tobytes(), name
