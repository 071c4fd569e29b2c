"""A holiday is forecast with the effect that it has had for some years, whatever the other holidays do."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import panel_of
from tsindex.forecasting.adaptive import Settings, calendar_of

DAY = 86_400
DAYS = pd.date_range("2020-01-01", "2027-12-31")
USUAL = 200 * np.array([0.8, 0.85, 0.9, 1, 1.2, 1.5, 0.7])[DAYS.day_of_week]
CHRISTMAS = (DAYS.month == 12) & (DAYS.day == 25)
THANKSGIVING = (DAYS.month == 11) & (DAYS.day_of_week == 3) & (DAYS.day > 21) & (DAYS.day < 29)


def shares_and_alerts(factor, country):
    """Each day's forecast from a week before, as a share of its usual sales, and whether it raised any alert."""
    sales = np.random.default_rng(0).poisson((USUAL * factor)[:, None], (len(DAYS), 4)).astype(float)
    panel = panel_of(sales, DAY)._replace(first=DAYS[0].to_datetime64())
    means = np.pad(panel.rolling(30, holidays=[country])[7].mean.mean(axis=1), (30, 0))
    return means / USUAL, np.isin(np.arange(len(DAYS)), [each.step for each in panel.fit(holidays=[country])[3].alerts])


@pytest.mark.parametrize("first_year", [2020, 2023])
@pytest.mark.parametrize(("country", "closed"), [("GB-ENG", CHRISTMAS), ("US", CHRISTMAS), ("US", THANKSGIVING)])
def test_the_one_holiday_with_a_closure_is_forecast_and_raises_no_alert(country, closed, first_year):
    shares, alerts = shares_and_alerts(~(closed & (DAYS.year >= first_year)), country)
    assert shares[closed & (DAYS.year == first_year + 2)] < 0.2
    later = closed & (DAYS.year > first_year + 2)
    assert shares[later].max() < 0.06 and not alerts[later].any()


def test_boxing_day_on_a_weekend_does_not_inherit_a_closure_from_christmas():
    shares, _ = shares_and_alerts(~CHRISTMAS, "GB-ENG")
    assert shares[np.roll(CHRISTMAS, 1) & (DAYS.year > 2022)] == pytest.approx(1, abs=0.1)


def test_a_substitute_friday_does_not_inherit_a_closure_from_christmas():
    shares, _ = shares_and_alerts(~CHRISTMAS, "US")
    assert shares[DAYS.isin(pd.to_datetime(["2027-12-24", "2027-12-31"]))] == pytest.approx(1, abs=0.15)


def test_a_holiday_that_moves_keeps_its_peak():
    shares, _ = shares_and_alerts(1 + THANKSGIVING, "US")
    assert shares[THANKSGIVING & (DAYS.year > 2021)] == pytest.approx(2, abs=0.12)


@pytest.mark.parametrize("closed", [CHRISTMAS, THANKSGIVING], ids=["Christmas", "Thanksgiving"])
def test_a_closure_that_has_ended_is_given_up_after_two_years(closed):
    shares, _ = shares_and_alerts(~(closed & (DAYS.year < 2023)), "US")
    assert shares[closed & (DAYS.year > 2024)] == pytest.approx(1, abs=0.1)


def test_good_friday_is_told_from_easter_monday():
    days = np.array(["2026-04-03", "2026-04-06"], "datetime64[D]")
    friday, monday = calendar_of(Settings(step_seconds=DAY, holidays=["GB-ENG"]), days).holiday
    assert friday != monday


def test_a_holiday_keeps_its_date_if_it_does_so_for_three_years():
    dates = [*(f"{year}-12-25" for year in range(2020, 2024)), "2021-12-27", "2022-12-27"]
    calendar = calendar_of(Settings(step_seconds=DAY, holidays=dates), np.array(dates, "datetime64[D]"))
    assert calendar.holiday_years.tolist() == [1, 2, 3, 3, 0, 0]
