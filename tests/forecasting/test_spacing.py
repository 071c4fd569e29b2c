"""Models follow the calendar of their readings, and are not misled by jitter, wild times or test rows."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from road import COLUMNS

import tsindex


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


@pytest.mark.parametrize(("step", "readings"), [(300, 1), (3600, 12)])
@pytest.mark.parametrize("kind", ["timestamp", "bigint"])
def test_jitter_does_not_bias_sums(db, sql, kind, step, readings):
    seconds = 1_700_002_800 + 300 * np.arange(1200) + np.random.default_rng(0).integers(-20, 21, 1200)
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


@pytest.mark.parametrize("step", [None, "5 min"])
@pytest.mark.parametrize("delay", ["0 s", "1 s"])
def test_a_forgotten_key_column_is_named(db, sql, step, delay):
    sql.execute(f"""
        CREATE TABLE readings AS SELECT 'a' AS site, n % 7 AS weekday, metric, length(metric) * 50 + sin(n) AS flow,
               timestamp '2024-01-01' + n * interval '5 min' + length(metric) * interval '{delay}' AS time
        FROM generate_series(1, 300) n, unnest('{{watts, amps}}'::text[]) metric""")
    with pytest.raises(tsindex.InputError, match='add "metric" to series'):
        db.create_model("m", **COLUMNS, step=step)
    assert db.create_model("asked", **COLUMNS, step="5 min", aggregate="mean").forecast()
    assert db.create_model("keyed", **COLUMNS | {"series": ["site", "metric"]}, step=step).forecast()
    sql.execute("UPDATE readings SET metric = 'watts'")
    assert db.create_model("repeats", **COLUMNS, step="5 min").forecast()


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
