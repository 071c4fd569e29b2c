"""Alerts, and what faults and changes do to the forecasts."""

import numpy as np
import pytest

from benchmarks import accuracy, panels
from benchmarks.panels import autoregression, coverage, panel_of
from tsindex.demo import motorway

AT = 288 * 3 + 130


def road(seconds=300):
    """Four sites in a row, by day at about 400, whose own noise is 5 and whose shared noise is 10."""
    random, steps = np.random.default_rng(3), 288 * 4
    level = 300 - 100 * np.cos(np.arange(steps) * 2 * np.pi / 288) * bool(seconds)
    shared = level[:, None] + 10 * autoregression(random, (steps, 1), 0.3)
    return panel_of(shared + 5 * random.normal(size=(steps, 4)), seconds)


def alerts(panel, steps, **options):
    found = panel.fit(panel.chain(), **options)[3].alerts
    return [(alert.series, alert.kind, alert.step - AT) for alert in found if AT <= alert.step < AT + steps]


def errors(panel, truth, ahead=1):
    """Absolute errors from AT on, as [step, series]."""
    return np.abs(panel.rolling(AT, panel.chain())[ahead].mean - truth.values[AT:, :, 0])


def test_a_calm_road_raises_next_to_no_alerts():
    assert len(road().fit(road().chain())[3].alerts) <= 2


@pytest.mark.parametrize("sites", [slice(1, 2), slice(1, None)])
def test_an_alert_points_at_where_trouble_begins(sites):
    panel = road()
    panel.values[AT : AT + 20, sites] *= 0.6
    found = alerts(panel, 12)
    assert {series for series, _, _ in found} == {"b"}
    assert found[0][2] == 0 and found[-1][1] == "change"


@pytest.mark.parametrize(("value", "kind"), [(0, "zero"), (-1, "zero"), (1e6, "outlier")])
def test_a_faulty_reading_is_flagged_and_does_no_harm(value, kind):
    panel = road()
    panel.values[AT, 1] = value
    assert alerts(panel, 20) == [("b", kind, 0)]
    assert np.abs(errors(panel, road()) - errors(road(), road())).max() < 5
    assert not panel.fit()[1].network.series["has_been_negative"].any()
    assert alerts(panel, 20, monitor=False) == []


@pytest.mark.parametrize(("code", "kind"), [(-9999, "zero"), (65_535, "outlier")])
def test_an_error_code_raises_the_same_kind_of_alert_each_time(code, kind):
    panel = road()
    panel.values[AT : AT + 150 : 50, 1] = code
    assert alerts(panel, 150) == [("b", kind, step) for step in (0, 50, 100)]


def test_a_zero_is_believed_when_it_lasts_and_dropped_when_the_road_reopens():
    panel = road()
    panel.values[AT : AT + 60, 1] = 0
    missed = errors(panel, panel)[:, 1]
    assert missed[2] > 300 and missed[3:60].max() < 25 and missed[61:].max() < 50
    assert alerts(panel, 100) == [("b", "zero", 0), ("b", "change", 2), ("b", "change", 60)]


def test_a_zero_is_believed_at_once_when_a_neighbour_agrees():
    panel = road()
    panel.values[AT : AT + 10, 1:3] = 0
    assert errors(panel, panel)[1:10, 1:3].max() < 25


@pytest.mark.parametrize("seconds", [300, None])
@pytest.mark.parametrize("shift", [-150, 60, 2000])
def test_the_model_adapts_to_a_lasting_change(seconds, shift):
    panel = road(seconds)
    panel.values[AT:, 3] += shift
    assert [kind for series, kind, _ in alerts(panel, 12) if series == "d"][-1] == "change"
    usual = errors(road(seconds), road(seconds))[:, 3].mean()
    assert errors(panel, panel)[12:36, 3].mean() < 1.6 * usual
    assert errors(panel, panel, 12)[48:, 3].mean() < 1.6 * usual + 0.04 * abs(shift)


def test_a_frozen_sensor_is_flagged_once_and_ignored():
    panel = road()
    panel.values[AT:, 1] = panel.values[AT - 1, 1]
    assert [alert for alert in alerts(panel, 150) if alert[0] == "b"] == [("b", "frozen", 3)]
    assert errors(panel, road())[:, 1].mean() < 1.2 * errors(road(), road())[:, 1].mean()


def test_a_series_may_rest_at_the_same_value_every_night():
    panel = road()
    panel.values[np.arange(len(panel.values)) % 288 < 50] = 200
    frozen = [alert.step for alert in panel.fit()[3].alerts if alert.kind == "frozen"]
    assert len(frozen) == 4 and max(frozen) < 2 * 288


def test_a_silent_sensor_is_flagged_once_unless_all_are_or_it_is_always_slow():
    panel = road()
    panel.values[AT:, 1] = np.nan
    panel.values[np.arange(len(panel.values)) % 12 > 0, 3] = np.nan
    panel.values[AT + 50 : AT + 70] = np.nan
    assert [alert for alert in alerts(panel, 150) if alert[1] == "silent"] == [("b", "silent", 5)]


def test_intervals_widen_while_a_wandering_series_is_silent():
    truth = panel_of(autoregression(np.random.default_rng(0), (1030, 26), 1))
    panel = truth._replace(values=np.where(np.arange(1030)[:, None, None] < 1000, truth.values, np.nan))
    assert coverage(panel.rolling(1000)[1], truth.values[1000:, :, 0]) > 0.85


@pytest.mark.parametrize("name", accuracy.ROADS)
def test_drops_in_real_traffic_are_flagged_within_the_budget(data_dir, name):
    panel = panels.road(data_dir / name, "flow")
    assert panels.incidents(panel, accuracy.last_third(panel), (2 / 3, 2 / 3), 0)[0] >= 0.9
    assert panels.alerts_a_day(panel) < 1


@pytest.mark.parametrize("name", accuracy.ROADS)
def test_false_zeros_in_real_traffic_cost_little(data_dir, name):
    panel = panels.road(data_dir / name, "flow")
    clean, faulty = (next(accuracy.road_scores(data, panel))[0] for data in (panel, accuracy.with_false_zeros(panel)))
    assert faulty < 1.02 * clean


def test_a_jump_within_the_range_of_a_series_is_flagged_and_believed():
    panel = road()
    panel.values[AT : AT + 8] -= 200
    assert alerts(panel, 2) == [("a", "outlier", 0)]
    believed = panel.rolling(AT, panel.chain(), monitor=False)[1].mean[1]
    np.testing.assert_allclose(panel.rolling(AT, panel.chain())[1].mean[1], believed, atol=5)


@pytest.mark.parametrize("edges", [motorway.EDGES[:2], motorway.EDGES])
def test_jams_do_not_leave_the_model_behind_the_last_value(edges):
    traffic = motorway.simulate()
    values = np.stack([traffic.flow, traffic.speed], axis=-1).astype(float)
    panel, start = panels.Panel(list(motorway.SITES), values, 300), 14 * 288
    missed = panel.rolling(start, edges, [["a", "b"]])[1].mean - traffic.flow[start:]
    assert np.mean(missed**2) < 0.9 * np.mean(np.diff(traffic.flow[start - 1 :], axis=0) ** 2)


def shop(days):
    """Four shops' daily sales from a Monday, at about 100."""
    return panel_of(100 + 3 * np.random.default_rng(0).normal(size=(days, 4)), 86_400)


@pytest.mark.parametrize("sunday", [0, 400])
def test_a_change_on_one_day_of_each_week_is_learned(sunday):
    panel = shop(7 * 62)
    panel.values[7 * 50 + 6 :: 7] = sunday
    assert np.abs(panel.rolling(7 * 60)[3].median - panel.values[7 * 60 :, :, 0]).max() < 15
    assert not [alert for alert in panel.fit()[3].alerts if alert.step > 7 * 56]


def test_a_zero_that_comes_each_week_stops_raising_alerts():
    panel = panel_of(100 + 3 * np.random.default_rng(0).normal(size=(168 * 10, 1)), 3600)
    panel.values[168 * 4 + 3 :: 168] = 0
    weeks = [alert.step // 168 for alert in panel.fit()[3].alerts if alert.kind == "zero"]
    assert weeks[:2] == [4, 5] and max(weeks) <= 6


def test_closing_at_christmas_and_new_year_leaves_the_next_week_alone():
    panel = shop(380)
    panel.values[[359, 366]] = 0
    assert panel.rolling(367)[1].median.min() > 90


def test_a_known_promotion_raises_no_alert_and_keeps_its_effect_at_a_new_value():
    random = np.random.default_rng(1)
    promotion = np.repeat(random.random(150) < 0.15, 7).astype(float)
    sales = random.poisson(200 + 100 * promotion[:, None, None], (1050, 4, 1)).astype(float)
    promotion[-7:], sales[-7:] = 0.5, 200
    forecaster, state, calendar = panel_of(sales[:, :, 0], 86_400).model(known=1)
    found = forecaster.advance(state, sales, calendar, known=promotion[:, None, None]).alerts
    assert len([alert for alert in found if 150 < alert.step < 1040]) <= 1
    promoted = forecaster.forecast(state, calendar.rows(1050), known=np.ones((12, 1, 1))).marginals
    assert promoted.mean[6] == pytest.approx(300, abs=25)


def test_a_first_holiday_does_not_borrow_the_certainty_of_a_closed_sunday():
    panel = panel_of(500 + 80 * np.random.default_rng(0).normal(size=(281, 4)), 86_400)
    panel.values[6::7] = 0
    holiday = panel.rolling(280, holidays=[str(panel.times()[280])[:10]])[1]
    assert holiday.sd.min() > 60


@pytest.mark.parametrize("size", [1, 60])
def test_an_intermittent_series_raises_no_alerts_and_keeps_its_mean(size):
    values = size * (np.random.default_rng(0).random((3000, 8)) < 0.04).astype(float)
    panel = panel_of(values, 3600)
    assert not [alert for alert in panel.fit()[3].alerts if alert.step > 1000]
    assert panel.rolling(2000)[1].mean.mean() == pytest.approx(values[2000:].mean(), rel=0.35)
    panel.values[2500, 0] = 100 * size
    assert [alert.step for alert in panel.fit()[3].alerts if alert.step > 1000] == [2500]


@pytest.mark.parametrize("seconds", [3600, 86_400])
def test_an_intermittent_series_that_stays_at_zero_raises_one_alert(seconds):
    random = np.random.default_rng(0)
    values = np.repeat(random.random((700, 4)) < 0.4, 4, axis=0) * random.normal(50, 2, (2800, 4))
    values[1999, 0], values[2000:, 0] = 50, 0
    (alert,) = [alert for alert in panel_of(values, seconds).fit()[3].alerts if alert.step > 1000]
    assert (alert.kind, alert.since, alert.actual) == ("zero", 2000, 0) and alert.step < 2250


def test_closed_hours_do_not_narrow_the_intervals_of_open_ones():
    hour = np.arange(168 * 16)[:, None]
    is_open = (hour % 24 > 6) & (hour % 24 < 18) & (hour % 168 < 120)
    values = is_open * (100 + 5 * np.random.default_rng(0).normal(size=(len(hour), 4)))
    panel = panel_of(values, 3600)
    assert coverage(panel.rolling(168 * 10)[1], np.where(is_open, values, np.nan)[168 * 10 :]) > 0.92
    assert len([alert for alert in panel.fit()[3].alerts if alert.step > 168 * 10]) <= 2


@pytest.mark.parametrize("seconds", [86_400, 3600])
def test_a_zero_on_a_holiday_is_believed(seconds):
    day = np.arange(400 * 86_400 // seconds) * seconds // 86_400
    closed = np.arange(60, 400, 45)
    values = (100 + 3 * np.random.default_rng(0).normal(size=(len(day), 4))) * ~np.isin(day, closed)[:, None]
    holidays = [str(panels.MONDAY.astype("datetime64[D]") + number) for number in closed]
    forecast = panel_of(values, seconds).rolling(20, holidays=holidays)[1].median
    assert forecast[np.isin(day[20:], closed[3:])].mean() < 10


def test_a_zero_under_a_known_flag_is_believed():
    is_closed = (np.random.default_rng(1).random(500) < 0.2) & (np.arange(500) > 60)
    is_closed[1:] &= ~is_closed[:-1]
    panel = shop(500)
    panel.values[is_closed] = 0
    forecaster, state, calendar = panel.model(known=1)
    forecasts = forecaster.backtest(state, panel.values, calendar, known=is_closed[:, None, None] * 1.0).forecasts
    assert np.abs(forecasts.median[150:, 0] - panel.values[150:, :, 0]).mean() < 4


def pumps():
    """Pumps that start with a surge at about seven and run for twelve hours, and noon on their last day but one."""
    random, hour = np.random.default_rng(0), np.arange(24 * 60)[:, None]
    since_start = hour % 24 - 7 - random.normal(0, 0.3, (60, 4)).repeat(24, axis=0)
    values = ((since_start > 0) & (since_start < 12)) * random.normal(100 + 40 * (since_start < 1), 3)
    return panel_of(values, 3600), 24 * 58 + 12


@pytest.mark.parametrize(("value", "kind"), [(0, "zero"), (30, "outlier"), (500, "outlier")])
def test_a_pump_that_starts_at_no_exact_time_is_monitored_while_it_should_run(value, kind):
    panel, noon = pumps()
    panel.values[noon] = value
    found = panel.fit()[3].alerts
    assert [alert.kind for alert in found if alert.step == noon] == [kind] * 4
    assert len([alert for alert in found if noon - 672 < alert.step < noon]) < 32  # Two a week for each pump.


def test_a_machine_that_runs_at_no_fixed_times_raises_an_alert_only_when_it_freezes():
    random = np.random.default_rng(0)
    is_on = np.repeat(np.arange(80) % 2, random.integers(50, 200, 80))
    panel = panel_of(is_on[:, None] * (100 + 3 * random.normal(size=(len(is_on), 1))), 300)
    panel.values[-10:] = panel.values[-10]
    assert [alert.kind for alert in panel.fit()[3].alerts if alert.step > 3000] == ["frozen"]


def test_no_alert_expects_less_than_zero_of_a_closed_shop():
    hour, random = np.arange(168 * 13)[:, None], np.random.default_rng(0)
    is_open = (hour % 24 > 8) & (hour % 24 < 18) & (hour % 168 < 144)
    takings = is_open * 15.0 * random.poisson(7, (len(hour), 100))
    takings[(~is_open & (hour < 336))[:, 0]] = np.nan  # A sum's closed hours are known only from its third week.
    assert min(alert.expected for alert in panel_of(takings, 3600).fit()[3].alerts) >= 0
