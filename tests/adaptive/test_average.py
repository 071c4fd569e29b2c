"""What the average adds to the network model: seasons, holidays, known regressors, skew, counts and bounds."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from benchmarks.panels import autoregression, coverage, panel_of
from tsindex.errors import InputError
from tsindex.forecasting.adaptive import Forecaster, Network, Settings, calendar_of
from tsindex.forecasting.adaptive.members import CORRELATION, LAST_READING

HOUR, DAY, MONTH = 3600, 86_400, 2_629_800


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def error(values, seconds, start, ahead=12, **options):
    return np.abs(panel_of(values, seconds).rolling(start, **options)[ahead].median - values[start:]).mean()


def test_days_have_a_weekly_and_a_yearly_season():
    day = np.arange(1500)[:, None]
    values = 100 + 10 * (day % 7 > 4) + 20 * np.sin(day * 2 * np.pi / 365.25) + 8 * np.cos(day * 8 * np.pi / 365.25)
    assert error(values + noise(1500, 4), DAY, 1100) < 1.1  # The best possible is 0.8.


def test_a_season_may_multiply():
    month = np.arange(144)[:, None]
    values = 100 * np.exp(0.02 * month + 0.4 * np.sin(month * np.pi / 6) + 0.02 * noise(144, 8))
    assert error(values, MONTH, 120) < 0.03 * values[120:].mean()


def test_days_may_grow_by_a_fixed_share():
    values = 10 * np.exp(0.015 * np.arange(330)[:, None] + 0.03 * noise(330, 8))
    assert error(values, DAY, 300) < 0.035 * values[300:].mean()  # The best possible is 0.024.


def test_a_week_of_hours_is_learned_in_a_few_weeks():
    hour = np.arange(1100)[:, None]
    values = 100 + 10 * np.sin(hour * 2 * np.pi / 24) + 8 * np.sin(hour * 6 * np.pi / 168) + 2 * noise(1100, 8)
    assert error(values, HOUR, 1000, 48, horizon=48) < 0.9 * np.abs(values[1000:] - values[832:-168]).mean()


def test_minutes_show_a_job_that_runs_on_the_clock():
    values = 10 + 20 * (np.arange(3000)[:, None] % 15 == 0) + noise(3000, 4)
    assert error(values, 60, 2700) < 1.4  # The best possible is 0.8, and 2.1 without the job.


def test_the_last_reading_gets_weight_on_a_random_walk_and_none_on_noise():
    values = 100 + np.hstack([autoregression(np.random.default_rng(0), (600, 8), 1), noise(600, 8)])
    weights = panel_of(values, HOUR).fit()[1].members.weights[:, 0, LAST_READING]
    assert weights[:8].mean() > 0.15 and weights[8:].max() < 0.01


def test_weeks_in_their_first_year_already_use_the_other_members():
    values = 100 + autoregression(np.random.default_rng(0), (48, 50), 1)
    assert panel_of(values, 7 * DAY).fit()[1].members.weights[:, 0, LAST_READING].mean() > 0.1


def test_there_is_no_sunshine_at_night():
    hour = np.arange(24 * 90)[:, None]
    clouds = 1 / (1 + np.exp(-1 - 0.4 * autoregression(np.random.default_rng(0), (len(hour), 2), 0.95)))
    values = np.round(900 * np.maximum(-np.cos(hour * np.pi / 12), 0) * clouds)
    forecasts = panel_of(values, HOUR).rolling(24 * 60, horizon=24)
    assert max(each.median[3::24].mean() for each in forecasts.values()) < 10
    assert forecasts[8].interval()[0].min() == 0


def test_a_countrys_holidays_each_have_their_own_effect():
    panel = panel_of(100 + noise(365 * 7, 2), DAY)
    days = np.array([str(day)[5:10] for day in panel.times()])
    panel.values[days == "12-25"] -= 40
    panel.values[days == "07-04"] -= 15
    missed = np.abs(panel.rolling(365 * 6, holidays=["US"])[12].median - panel.values[365 * 6 :, :, 0])
    assert missed[np.isin(days[365 * 6 :], ["12-25", "07-04", "11-11"])].max() < 12


def test_boxing_day_is_told_from_christmas_day():
    panel = panel_of(100 + noise(365 * 7, 2), DAY)
    days = np.array([str(day)[5:10] for day in panel.times()])
    panel.values[days == "12-25"] = 0
    panel.values[days == "12-26"] += 40
    missed = np.abs(panel.rolling(365 * 6, holidays=["GB-ENG"])[12].median - panel.values[365 * 6 :, :, 0])
    assert missed[np.isin(days[365 * 6 :], ["12-25", "12-26"])].max() < 30


def test_substitute_days_are_told_from_boxing_day():
    # Christmas fell on a weekend in 2021 and 2022, so the 27th and 28th were holidays too.
    panel = panel_of(100 + noise(1453, 2), DAY)._replace(first=np.datetime64("2021-01-04T00:00:00"))
    days = np.array([str(day)[5:10] for day in panel.times()])
    panel.values[days == "12-26"] *= 2
    panel.values[np.isin(panel.times(), np.array(["2021-12-27", "2021-12-28", "2022-12-27"], "datetime64[s]"))] /= 2
    assert days[-1] == "12-26" and panel.rolling(1452, holidays=["GB-ENG"])[4].median.min() > 150


def holidays_in(panel):
    import holidays

    dates = list(holidays.country_holidays("US", years=range(2024, 2030)))
    return np.isin(panel.times().astype("datetime64[D]"), np.array(dates, "datetime64[D]"))


@pytest.mark.parametrize("share", [0, 0.4])
def test_a_holiday_keeps_a_share_of_the_sales_on_any_day_of_the_week(share):
    usual = 200 * np.array([0.7, 0.75, 0.8, 1, 1.5, 1.7, 0.9])[np.arange(365 * 4) % 7]
    panel = panel_of(usual[:, None] * np.exp(0.05 * noise(len(usual), 4)), DAY)
    is_holiday = holidays_in(panel)
    panel.values[is_holiday] *= share
    # These two years have holidays on a Friday, a Saturday and a Sunday.
    forecast = panel.rolling(730, holidays=["US"])[7].median.mean(axis=1)
    assert np.abs(forecast / usual[730:] - share)[is_holiday[730:]].max() < 0.12


def test_holidays_that_are_hard_to_forecast_get_wider_intervals():
    panel = panel_of(100 + noise(365 * 5, 16), DAY)
    is_holiday = holidays_in(panel)
    panel.values[is_holiday, :, 0] += 3 * noise(is_holiday.sum(), 16)
    forecasts = panel.rolling(730, holidays=["US"])[1]
    actual, is_holiday = panel.values[730:, :, 0], is_holiday[730:, None]
    assert coverage(forecasts, np.where(is_holiday, actual, np.nan)) > 0.9
    assert 0.93 < coverage(forecasts, np.where(is_holiday, np.nan, actual)) < 0.97


@pytest.mark.parametrize(("seconds", "period", "horizon"), [(None, 7.3, 12), (60, 17.2, 12), (HOUR, 12.42, 24)])
def test_a_cycle_that_follows_no_clock_is_forecast_at_every_horizon(seconds, period, horizon):
    values = 10 + np.sin(2 * np.pi * np.arange(2000)[:, None] / period) + 0.1 * noise(2000, 4)
    values[1500:1503] = np.nan
    for forecasts in panel_of(values, seconds).rolling(1200, horizon=horizon).values():
        assert np.nanmean(np.abs(forecasts.median - values[1200:])) < 0.11  # The best possible is 0.08.
        assert 0.9 < coverage(forecasts, values[1200:]) < 0.99


def test_the_lattice_finds_the_partial_autocorrelations():
    first, second = 1.2, -0.7
    values = 100 + lfilter([1], [1, -first, -second], noise(3000, 8), axis=0)
    correlations = panel_of(values).fit()[1].members.lattice[:, CORRELATION].mean(axis=0)
    assert correlations == pytest.approx([first / (1 - second), second, *[0] * 30], abs=0.04)


def test_an_unknown_country_is_refused():
    with pytest.raises(InputError, match="no holidays are known for 'XX'"):
        Forecaster(Settings(step_seconds=DAY, holidays=["XX"]), Network("a"))


def weather_and_demand(steps):
    weather = 15 + 2 * autoregression(np.random.default_rng(1), (steps, 1, 1), 0.9)
    return weather, 100 + 4 * np.abs(weather[:, 0] - 15) + noise(steps, 2)


@pytest.mark.parametrize("seconds", [HOUR, DAY])
def test_a_known_regressor_may_bend(seconds):
    weather, values = weather_and_demand(2000)
    forecaster, state, calendar = panel_of(values, seconds).model(known=1)
    forecasts = forecaster.backtest(state, values[:, :, None], calendar, known=weather).forecasts
    assert np.abs(forecasts.median[1500:-11, 11] - values[1511:]).mean() < 0.3 * error(values, seconds, 1511)

    def next_steps(known):
        return forecaster.forecast(state, calendar.rows(2000), known=known).marginals

    mild, hot, unknown = next_steps(np.full((12, 1, 1), 15.0)), next_steps(np.full((12, 2, 1), 22.0)), next_steps(None)
    np.testing.assert_allclose(hot.mean - mild.mean, 28, atol=6)
    assert (unknown.sd[-1] > 2 * mild.sd[-1]).all()


def test_a_rare_flag_is_learned_and_later_values_change_no_state():
    flag = (np.random.default_rng(1).random((900, 1, 1)) < 0.02).astype(float)
    values = 100 + 30 * flag[:800, 0] + noise(800, 1)
    forecaster, state, calendar = panel_of(values, DAY).model(known=1)
    twin = state.copy()
    forecaster.advance(state, values[:, :, None], calendar, known=flag)
    forecaster.advance(twin, values[:, :, None], calendar, known=flag[:800])
    assert all(array.tobytes() == twin.named()[name].tobytes() for name, array in state.named().items())
    means = forecaster.forecast(state, calendar.rows(800), 3, known=np.array([0.0, 1, 0])[:, None, None]).marginals.mean
    np.testing.assert_allclose(means[:, 0], [100, 130, 100], atol=3)


def test_skewed_errors_get_skewed_intervals():
    values = 50 + 5 * np.exp(0.7 * noise(6000, 4))
    forecasts = panel_of(values).rolling(4000)[1]
    lower, upper = forecasts.interval()
    assert (values[4000:] < lower).mean() == pytest.approx(0.025, abs=0.015)
    assert (values[4000:] > upper).mean() == pytest.approx(0.025, abs=0.015)
    assert forecasts.median.mean() == pytest.approx(55, abs=0.6)
    assert forecasts.mean.mean() == pytest.approx(values.mean(), abs=0.4)


@pytest.mark.parametrize("rate", [0.2, 3.0])
def test_small_counts_are_negative_binomial(rate):
    values = np.random.default_rng(0).poisson(rate, (400, 20)).astype(float)
    panel = panel_of(values, DAY)
    forecasts = panel.rolling(300)[6]
    assert forecasts.mean.mean() == pytest.approx(rate, rel=0.15) and np.median(forecasts.median) == int(rate)
    assert 0.95 < coverage(forecasts, values[300:]) < 0.999
    dispersion = np.maximum(forecasts.sd**2 / forecasts.mean, 1.0001)
    law = stats.nbinom(forecasts.mean / (dispersion - 1), 1 / dispersion)
    assert np.array_equal(forecasts.interval(0.9), law.interval(0.9))
    np.testing.assert_allclose(forecasts.log_density(values[300:]), law.logpmf(values[300:]), atol=1e-6)
    forecaster, state, calendar, _ = panel.fit()
    paths = forecaster.forecast(state, calendar).sample(500, seed=0)
    assert np.array_equal(paths, np.round(paths)) and paths.mean() == pytest.approx(rate, rel=0.2)


def test_intermittent_amounts_have_a_median_of_zero_and_a_mean_above_it():
    random = np.random.default_rng(0)
    values = (random.random((1500, 6)) < 0.25) * random.gamma(2, 5, (1500, 6))
    forecasts = panel_of(values, DAY).rolling(1000)[3]
    assert forecasts.median.mean() < 0.5 and forecasts.mean.mean() == pytest.approx(2.5, rel=0.25)
    assert coverage(forecasts, values[1000:]) > 0.93 and forecasts.interval()[0].min() == 0


def test_a_floor_needs_evidence():
    step = np.arange(100)
    falling = 20 - 0.195 * step + 0.3 * noise(100)
    resting, counts = np.maximum(5 * np.sin(step / 3) + noise(100), 0), np.random.default_rng(0).poisson(40, 100)
    forecaster, state, calendar, _ = panel_of(np.column_stack([falling, np.round(falling), resting, counts]), DAY).fit()
    marginals = forecaster.forecast(state, calendar, 14).marginals
    assert marginals.floor[0].tolist() == [-np.inf, -np.inf, 0, 0]
    assert marginals.interval()[0][-1, 0] < -2 < marginals.interval()[1][-1, 0]


def test_bounds_hold_for_series_totals_and_paths():
    panel = panel_of(np.clip(95 + 10 * noise(300, 2), 0, 100))
    forecaster, state, calendar, _ = panel.fit((), (), {"both": {"a": 1, "b": 1}}, bounds=(0, 100))
    forecast = forecaster.forecast(state, calendar)
    assert forecast.marginals.quantile(0.9999).max(axis=0).tolist() == [100, 100, 200]
    assert forecast.sample(200, seed=0)[:, :, :2].max() == 100
    forecaster, state, calendar, _ = panel_of(np.maximum(noise(300, 1), 0)).fit(bounds=(None, None))
    assert forecaster.forecast(state, calendar).marginals.floor.max() == -np.inf


def test_neighbours_may_form_a_cycle():
    values = noise(2000, 3)
    for step in range(1, 2000):
        values[step] += 0.9 * np.roll(values[step - 1], 1)
    settings = Settings()
    forecaster = Forecaster(settings, Network("abc", neighbours=["ab", "bc", "ca"]))
    rolling = forecaster.backtest(forecaster.start(), values[:, :, None], calendar_of(settings, np.arange(2020)))
    assert np.abs(rolling.forecasts.mean[1000:, 0] - values[1000:]).mean() < 0.85 < 1.2 < error(values, None, 1000, 1)


def test_a_state_without_the_members_keeps_its_forecasts_while_they_start():
    """This is how a format 1 state opens."""
    values = 100 + 10 * np.sin(np.arange(900)[:, None] * np.pi / 12) + noise(900, 2)
    network_only = ["level", "baseline", "trend", "parents", "lags", "neighbours"]
    old, old_state, calendar, _ = panel_of(values[:800], HOUR).fit([("a", "b")], terms=network_only)
    new, state, new_calendar = panel_of(values, HOUR).model([("a", "b")])
    for name, array in old_state.network._asdict().items():
        getattr(state.network, name)[:] = array
    before = old.backtest(old_state, values[800:, :, None], calendar).forecasts
    after = new.backtest(state, values[800:, :, None], new_calendar.rows(800)).forecasts
    assert np.array_equal(np.array(before)[:, :60], np.array(after)[:, :60])
    assert not np.array_equal(before.mean[-1], after.mean[-1])
    assert np.abs(after.mean[:, 0] - values[800:]).mean() < 1.05 * np.abs(before.mean[:, 0] - values[800:]).mean()


def test_a_product_that_is_no_longer_sold_fades_to_zero():
    day = np.arange(700)[:, None]
    values = np.random.default_rng(0).poisson(3 * (1 + (day % 7 == 5)) * (day < 600), (700, 8)).astype(float)
    assert panel_of(values, DAY).rolling(640, holidays=["US"])[3].mean.max() < 0.3


def test_a_promotion_lifts_a_slow_seller():
    random = np.random.default_rng(0)
    promotion = np.repeat(random.random(90) < 0.2, 7)[:, None, None].astype(float)
    sales = random.poisson(2 + promotion, (630, 16, 1)).astype(float)
    forecaster, state, calendar = panel_of(sales[:, :, 0], DAY).model(known=1)
    forecaster.advance(state, sales, calendar, known=promotion)
    off, on = (forecaster.forecast(state, calendar.rows(630), known=np.full((12, 1, 1), flag)) for flag in (0.0, 1.0))
    assert (on.marginals.mean - off.marginals.mean).mean() > 0.6  # The true effect is 1.


def test_rain_keeps_its_mean():
    rain = np.round(5 * np.maximum(0.6 * autoregression(np.random.default_rng(0), (1500, 16), 0.8) - 1, 0) ** 2, 1)
    assert panel_of(rain, DAY).rolling(900)[6].mean.mean() == pytest.approx(rain[900:].mean(), rel=0.2)


@pytest.mark.parametrize("returned", [0, 0.05, 0.25])
@pytest.mark.parametrize("rate", [0.15, 0.5, 1.5])
def test_a_steady_slow_seller_is_forecast_as_well_as_by_its_half_year_mean(rate, returned):
    random = np.random.default_rng(0)
    sales = (random.poisson(rate, (758, 60)) - random.poisson(rate * returned, (758, 60))).astype(float)
    forecaster, state, calendar, _ = panel_of(sales[:730], DAY).fit(horizon=28)
    forecasts = forecaster.forecast(state, calendar).marginals
    errors = forecasts.mean.mean(axis=0) - rate * (1 - returned)
    assert np.sqrt(np.mean(errors**2)) < 1.3 * np.sqrt(rate * (1 + returned) / 182)
    assert coverage(forecasts, sales[730:]) > 0.93


def test_a_slow_seller_that_was_steady_is_followed_when_it_changes():
    sales = np.random.default_rng(0).poisson(np.where(np.arange(730) < 700, 1, 3)[:, None], (730, 40)).astype(float)
    assert panel_of(sales, DAY).rolling(729)[1].mean.mean() == pytest.approx(3, abs=0.4)


def test_whole_numbers_about_zero_are_no_counts():
    values = np.round(3 * noise(400, 8) + 0.2)
    forecasts = panel_of(values, DAY).rolling(300)[1]
    assert not forecasts.is_count.any() and 0.93 < coverage(forecasts, values[300:]) < 0.98


def test_a_promotion_widens_the_intervals_with_the_level():
    random = np.random.default_rng(0)
    promotion = np.repeat(random.random((180, 16, 1)) < 0.12, 7, axis=0).astype(float)
    means = 60 * np.array([0.6, 0.85, 0.9, 1, 1.2, 1.8, 0.7])[np.arange(1260) % 7, None, None] * (1 + promotion)
    sales = random.poisson(means).astype(float)
    forecaster, state, calendar = panel_of(sales[:, :, 0], DAY).model(known=1, horizon=7)
    forecasts = forecaster.backtest(state, sales, calendar, known=promotion).forecasts
    week_ahead = forecasts._make(field[600:-6, 6] for field in forecasts)
    assert coverage(week_ahead, np.where(promotion, sales, np.nan)[606:, :, 0]) > 0.92
