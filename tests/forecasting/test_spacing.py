"""Models follow the calendar of their readings, and are not misled by jitter, wild times or test rows."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from road import COLUMNS


def write(sql, kind, times, flows=None, site="a"):
    sql.execute(f"CREATE TABLE IF NOT EXISTS readings (site text, time {kind}, flow float8)")
    flows = 100 + np.sin(np.arange(len(times))) if flows is None else flows
    with sql.cursor().copy("COPY readings FROM STDIN") as copy:
        for time, flow in zip(times, flows, strict=True):
            copy.write_row((site, str(time), float(flow)))


def times_of(model, horizon):
    return [row.time for row in model.forecast(horizon)]


@pytest.mark.parametrize("every", ["W-FRI", "2W-TUE", "ME", "BME", "BMS", "QE", "QS-FEB", "YE-JUN", "B", "D"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Asia/Tokyo", "America/New_York"])
def test_forecasts_keep_the_calendar_of_the_readings(db, sql, every, zone):
    times = pd.date_range(end="2024-03-25", periods=300 if every in "BD" else 40, freq=every, tz=zone)
    times = pd.date_range(times[0], periods=len(times) + 8, freq=every, tz=zone)
    times = list(times) if zone else list(times.date)
    write(sql, "timestamptz" if zone else "date", times[:-8])
    # With no change of the clock to reveal a zone, its working days cannot be told.
    timezone = zone if zone == "Asia/Tokyo" and every.startswith("BM") else None
    model = db.create_model("m", **COLUMNS, horizon=8, timezone=timezone)
    assert times_of(model, 8) == times[-8:]
    stored = [time for (time,) in sql.execute("SELECT time FROM tsindex.forecasts ORDER BY horizon")]
    assert (stored if zone else [time.astimezone(UTC).date() for time in stored]) == times[-8:]


@pytest.mark.parametrize(("kind", "times"), [
    ("timestamp", pd.date_range("2024-01-01 00:30", periods=52, freq="h")),
    ("timestamp", pd.date_range("2024-01-01 09:00", periods=52, freq="D")),
    ("timestamp", pd.date_range("2020-01-01", periods=52, freq="MS") + pd.Timedelta(days=14)),
    ("timestamp", pd.bdate_range("2024-01-01", periods=52, freq="C", weekmask="Sun Mon Tue Wed Thu")),
    ("integer", range(5, 525, 10)),
])  # fmt: skip
def test_other_timetables(db, sql, kind, times):
    write(sql, kind, times[:-6])
    assert times_of(db.create_model("m", **COLUMNS), 6) == list(times[-6:])


def test_a_zone_is_found_at_the_first_change_of_the_clock_and_no_learning_is_lost(db, sql):
    days = list(pd.date_range("2023-11-01", "2024-04-04", freq="D", tz="Europe/London"))
    write(sql, "timestamptz", days[:-8])
    model = db.create_model("m", **COLUMNS)
    sql.execute("DELETE FROM readings WHERE time < '2024-03-01'")
    write(sql, "timestamptz", days[-8:-2])
    model.refresh()
    assert (times_of(model, 2), db.status()[0].rows) == (days[-2:], len(days) - 2)


def test_a_shop_that_begins_to_open_on_saturdays(db, sql):
    write(sql, "date", pd.bdate_range("2023-01-02", "2023-12-29").date)
    model = db.create_model("m", **COLUMNS)
    assert times_of(model, 1)[0].weekday() == 0
    write(sql, "date", pd.bdate_range("2024-01-01", "2024-01-19", freq="C", weekmask="1111110").date)
    model.refresh()
    assert [time.weekday() for time in times_of(model, 2)] == [5, 0]


@pytest.mark.parametrize(("step", "readings", "jitter"), [(300, 1, 20), (300, 1, 70), (3600, 12, 20)])
@pytest.mark.parametrize("kind", ["timestamp", "bigint"])
def test_jitter_does_not_bias_sums(db, sql, kind, step, readings, jitter):
    seconds = 1_700_002_800 + 300 * np.arange(1200) + np.random.default_rng(0).integers(-jitter, jitter + 1, 1200)
    write(sql, kind, seconds if kind == "bigint" else pd.to_datetime(seconds, unit="s"), [10] * 1200)
    model = db.create_model("m", **COLUMNS, step=step if kind == "bigint" else f"{step} s", aggregate="sum")
    assert {row.actual for row in model.backtest(horizon=1)} == {10 * readings}


def test_jitter_at_one_sensor_among_others_with_their_own_phases_does_not_bias_its_sums(db, sql):
    random = np.random.default_rng(0)
    for site, phase in zip("abc", (0, 100, 200), strict=True):
        seconds = 1_700_002_800 + phase + 300 * np.arange(1200) + random.integers(-2, 3, 1200)
        write(sql, "timestamp", pd.to_datetime(seconds, unit="s"), 100 + random.normal(size=1200), site)
    rows = db.create_model("m", **COLUMNS, step="5 min", aggregate="sum").backtest(horizon=1)
    assert np.mean([row.mean for row in rows if row.series == "a"]) == pytest.approx(100, abs=2)
    assert 0 not in {row.actual for row in rows}


@pytest.mark.parametrize(("kind", "wild"), [
    ("bigint", [1_700_100_000_000]),
    ("bigint", [1_700_100_000_000, 1_700_100_300_000, 1_700_100_600_000, 5]),
    ("timestamp", ["2025-11-15", "1970-01-01"]),
])  # fmt: skip
def test_wild_times_are_left_out(db, sql, kind, wild):
    times = 1_700_000_100 + 300 * np.arange(403)
    times = times.tolist() if kind == "bigint" else list(pd.to_datetime(times, unit="s"))
    write(sql, kind, times[:300])
    model = db.create_model("m", **COLUMNS)
    for later in (wild, times[300:400]):
        write(sql, kind, later)
        model.refresh()
    assert "left out" in db.status()[0].note
    clean = db.create_model("clean", **COLUMNS)
    assert times_of(model, 3) == times_of(clean, 3) == times[400:]
    assert len(clean.backtest(horizon=1)) == 134


def test_a_feed_that_comes_back_after_a_long_silence_is_followed(db, sql):
    write(sql, "integer", range(200))
    model = db.create_model("m", **COLUMNS)
    write(sql, "integer", [9000, 9001])
    model.refresh()
    assert times_of(model, 1) == [9002]


@pytest.mark.parametrize("emptied", ["TRUNCATE readings", "DELETE FROM readings"])
@pytest.mark.parametrize("refreshes_between", [False, True])
def test_a_step_that_was_guessed_from_test_rows_goes_with_them(db, sql, emptied, refreshes_between):
    write(sql, "timestamp", pd.date_range("2023-01-01", periods=200, freq="D"))
    model = db.create_model("m", **COLUMNS)
    sql.execute(emptied)
    if refreshes_between:
        model.refresh()
    times = pd.date_range("2023-08-01", periods=301, freq="5min")
    write(sql, "timestamp", times[:-1])
    model.refresh()
    assert model.forecast() == db.create_model("clean", **COLUMNS).forecast()
    assert times_of(model, 1) == [times[-1]]


def test_a_young_model_follows_the_spacing_of_its_readings(db, sql):
    write(sql, "timestamp", ["2024-01-01", "2024-01-02"])
    model = db.create_model("m", **COLUMNS)
    times = pd.date_range("2024-01-03", periods=51, freq="min")
    write(sql, "timestamp", times[:-1])
    model.refresh()
    assert times_of(model, 1) == [times[-1]]


@pytest.mark.parametrize("every", ["SME", "SMS", "SMS-16", "WOM-3FRI", "LWOM-THU", "Mon Wed Fri", "Tue Thu"])
def test_calendars_that_have_no_usual_gap(db, sql, every):
    frequency = pd.offsets.CustomBusinessDay(weekmask=every) if " " in every else every
    times = list(pd.date_range("2019-01-01", periods=48, freq=frequency).date)
    write(sql, "date", times[:-8], [100] * 40)
    rows = db.create_model("m", **COLUMNS, aggregate="sum").forecast(8)
    assert [(row.time, round(row.mean)) for row in rows] == [(time, 100) for time in times[-8:]]


@pytest.mark.parametrize(("zone", "every"), [("Africa/Cairo", "D"), ("Australia/Lord_Howe", "D"), ("CET", "6h")])
def test_other_changes_of_the_clock(db, sql, zone, every):
    times = pd.date_range("2024-03-01", "2024-11-09", freq=every)
    times = list(times.tz_localize(zone, nonexistent="shift_forward"))
    write(sql, "timestamptz", times[:-4])
    assert times_of(db.create_model("m", **COLUMNS), 4) == times[-4:]


def test_a_stamp_at_the_last_second_of_a_day_belongs_to_that_day(db, sql):
    times = pd.date_range("2024-01-01 00:59:59", periods=24 * 30, freq="h")
    write(sql, "timestamp", times, times.day)
    rows = db.create_model("m", **COLUMNS, step="1 day", aggregate="sum").backtest(horizon=1)
    assert [row.actual for row in rows] == [24 * day for day in range(21, 31)]


def test_a_new_day_of_the_week_costs_no_learning_from_purged_rows(db, sql):
    write(sql, "date", pd.bdate_range("2023-01-02", "2023-12-29").date)
    model = db.create_model("m", **COLUMNS)
    sql.execute("DELETE FROM readings WHERE time < '2023-12-01'")
    write(sql, "date", pd.bdate_range("2024-01-01", "2024-01-19", freq="C", weekmask="1111110").date)
    model.refresh()
    assert db.status()[0].rows == 275 and "rebuild" in db.status()[0].note


def test_a_burst_of_milliseconds_among_seconds_is_left_out(db, sql):
    times = (1_700_000_100 + 10 * np.arange(3000)).tolist()
    write(sql, "bigint", times[:2000])
    model = db.create_model("m", **COLUMNS, step=300)
    for later in ([1000 * time for time in times[2000:2100]], times[2100:]):
        write(sql, "bigint", later)
        model.refresh()
    assert times_of(model, 1) == times_of(db.create_model("clean", **COLUMNS, step=300), 1) == [times[-1] + 10]


def test_a_few_seconds_among_milliseconds_do_not_outweigh_them(db, sql):
    write(sql, "bigint", [1_700_000_100, 1_700_000_400, *(1_700_000_700_000 + 300_000 * np.arange(20))])
    assert times_of(db.create_model("m", **COLUMNS), 1) == [1_700_000_700_000 + 300_000 * 20]


def test_a_model_of_format_1_takes_the_calendar_of_its_readings_and_keeps_its_learning(db, sql):
    days = list(pd.date_range("2020-01-03", periods=61, freq="W-FRI").date)
    write(sql, "date", days[:-1])
    model = db.create_model("m", **COLUMNS)
    (before,) = model.forecast(1)
    sql.execute("DELETE FROM readings WHERE time < %s", [days[50]])
    model.refresh()
    sql.execute("UPDATE tsindex._fits SET timetable = NULL")
    assert times_of(model, 1)[0].weekday() == 0
    assert [model.refresh().outcome for _ in range(2)] == ["refreshed", "current"]
    assert model.forecast(1) == [before] and before.time == days[-1]
