"""The tables that people have: their keys, times, names and clock changes."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from road import COLUMNS

LONDON = ZoneInfo("Europe/London")


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("s * 8 - 6", 2, 10),
        ("s * 1.0::float8", 1.0, 2.0),
        ("s * 1.50", Decimal("1.5"), Decimal(3)),
        ("lpad(s::text, 32, '0')::uuid", UUID(int=1), UUID(int=2)),
        ("repeat('%s \"é''{', s)", "%s \"é'{", "%s \"é'{" * 2),
    ],
)
def test_keys_keep_their_types(db, sql, key, first, second):
    sql.execute(f"CREATE TABLE readings AS SELECT {key} site, t AS time, s * 9 + sin(t) flow"
                " FROM generate_series(1, 2) s, generate_series(1, 60) t")  # fmt: skip
    model = db.create_model("m", **COLUMNS, edges=[(first, second)], totals={"t": {first: 1, second: -1}}, horizon=1)
    assert [row.series for row in model.forecast()] == [first, second, "t"]
    assert model.graph() == ([(first, second, 0)], [])
    assert model.forecast(given={first: 7})[0].mean == model.forecast(given={str(first): 7})[0].mean == pytest.approx(7)
    model.add_event(second, 61, 62, factor=0, shift=3)
    assert (model.events()[0].series, model.forecast()[1].mean) == (second, 3)


def test_odd_names_and_a_key_of_two_columns(db, sql):
    sql.execute('''CREATE TABLE "A %s" AS SELECT 'M"1' "road, no", s "Lane {1}", t "when", s + sin(t) "flöw"
                   FROM generate_series(1, 2) s, generate_series(1, 60) t''')  # fmt: skip
    one, two = ('M"1', 1), ('M"1', 2)
    columns = {"table": "A %s", "series": ["road, no", "Lane {1}"], "time": "when", "target": "flöw"}
    model = db.create_model("it's; 100%", **columns, edges=[(one, two)], horizon=1)
    assert [row.series for row in model.forecast(given={one: 1})] == [one, two]


@pytest.mark.parametrize(
    ("time", "step", "expected"),
    [
        ("t * 10", None, [410, 420]),
        ("t", 4, [44, 48]),
        ("t / 10.0", None, [Decimal("4.1"), Decimal("4.2")]),
        ("(t / 10.0)::real", 0.1, [4.1, 4.2]),
        ("t * 2500.0::float8", None, [102_500, 105_000]),
        ("date '2024-01-01' + t", None, [date(2024, 2, 11), date(2024, 2, 12)]),
        ("date '2024-01-01' + t", "1 week", [date(2024, 2, 12), date(2024, 2, 19)]),
        ("(date '2020-01-31' + t * interval '1 month')::date", None, [date(2023, 6, 30), date(2023, 7, 31)]),
        ("timestamp '2024-01-01' + t * interval '15 min'", None, [datetime(2024, 1, 1, 10, m) for m in (15, 30)]),
        (
            "timestamptz '2024-01-01Z' + t * interval '1 h'",
            "2 h",
            [datetime(2024, 1, 2, h, tzinfo=UTC) for h in (18, 20)],
        ),
    ],
)
def test_times_keep_their_types(db, sql, time, step, expected):
    sql.execute(f"CREATE TABLE readings AS SELECT {time} AS time, t % 3 flow FROM generate_series(0, 30) t")
    model = db.create_model("m", table="readings", time="time", target="flow", step=step, horizon=2)
    sql.execute(f"INSERT INTO readings SELECT {time}, t % 3 FROM generate_series(31, 40) t")
    model.refresh()
    rows = model.forecast()
    assert [(row.series, row.time) for row in rows] == [("flow", moment) for moment in expected]
    stored = sql.execute("SELECT local_time, numeric_time FROM tsindex.forecasts WHERE horizon = 1").fetchone()
    if isinstance(expected[0], date):
        assert stored == (datetime(*expected[0].timetuple()[:6]), None)
    else:
        assert stored == (None, Decimal(str(expected[0])))
    model.rebuild()
    assert model.forecast() == rows
    assert model.backtest()[-1].actual is not None


def test_a_wide_table_is_a_long_one(db, sql):
    sql.execute(
        "CREATE TABLE wide AS SELECT t AS time, sin(t) a, nullif(t % 7, 0) b, cos(t) x FROM generate_series(1, 90) t"
    )
    sql.execute(
        "CREATE TABLE readings AS SELECT 'a' site, time, a flow, x FROM wide UNION SELECT 'b', time, b, x FROM wide"
    )
    settings = {"edges": [("a", "b")], "predictors": "x"}
    wide = db.create_model("wide", table="wide", time="time", target=["b", "a"], **settings)
    assert wide.forecast() == db.create_model("long", **COLUMNS, **settings).forecast()


def steady(sql, kind, first, last):
    """A reading of 10 every five minutes, in London."""
    time = "t" if kind == "timestamptz" else "t AT TIME ZONE 'Europe/London'"
    sql.execute(f"""CREATE TABLE readings AS SELECT 'a' site, {time} AS time, 10 flow
                    FROM generate_series(timestamptz '{first}', '{last}', '5 min') t""")  # fmt: skip


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
@pytest.mark.parametrize(("first", "last"), [("2024-03-20Z", "2024-04-02Z"), ("2024-10-16Z", "2024-10-29Z")])
def test_a_clock_change_passes_for_no_low_or_high_sum(db, sql, kind, first, last):
    steady(sql, kind, first, last)
    for step, total in (("5 min", 10), ("1 hour", 120), ("6 hours", 720), ("1 day", 2880)):
        model = db.create_model(step, **COLUMNS, step=step, aggregate="sum", timezone="Europe/London", horizon=1)
        result = model.backtest()
        expected = [row.actual if kind == "timestamptz" and row.actual else total for row in result]
        np.testing.assert_allclose([row.mean for row in [*result, *model.forecast()]], [*expected, total], rtol=1e-5)
        assert [alert for alert in model.alerts() if alert.kind != "frozen"] == []
    assert {row.time.hour for row in result} == {0}
    assert {row.actual for row in result} == {2880, 2760 if "03" in first else 3000}


@pytest.mark.parametrize(("hours", "length"), [(range(24), 25 / 24), (range(9, 17), 1), (range(0, 24, 3), 1)])
def test_a_long_day_is_forecast_with_its_extra_hour_if_that_has_a_reading(db, sql, hours, length):
    sql.execute(f"""CREATE TABLE readings AS SELECT site, t AS time, 100 + sin(extract(epoch FROM t) + ascii(site)) flow
                    FROM generate_series(timestamptz '2024-08-01 00:00+01', '2024-10-26 23:00+01', '1 hour') t,
                         unnest('{{a, b}}'::text[]) site
                    WHERE extract(hour FROM t AT TIME ZONE 'Europe/London') IN {tuple(hours)}""")  # fmt: skip
    settings = {"step": "1 day", "aggregate": "sum", "timezone": "Europe/London", "totals": {"all": {"a": 1, "b": 1}}}
    model = db.create_model("m", **COLUMNS, **settings, edges=[("a", "b")], horizon=2)
    usual = 100 * len(hours)
    rows = model.forecast()
    np.testing.assert_allclose([row.mean for row in rows], np.outer([1, 1, 2], [usual * length, usual]).ravel(), 0.01)
    np.testing.assert_allclose(np.diag(model.covariance(["a", "b", "all"])), [row.sd**2 for row in rows[::2]])
    assert model.sample(500, seed=1).values[:, 0, 0].mean() == pytest.approx(usual * length, rel=0.01)
    assert model.forecast(forced={"a": 2000}, series="a")[0].mean == pytest.approx(2000)
    given = model.forecast(given={"a": rows[0].mean})
    np.testing.assert_allclose([row.mean for row in given], [row.mean for row in rows])


@pytest.mark.parametrize(("step", "hours"), [("1 day", {24, 25}), ("6 hours", {6, 7})])
def test_a_counter_is_forecast_to_rise_for_as_long_as_its_bucket_lasts(db, sql, step, hours):
    sql.execute("""CREATE TABLE readings AS SELECT 'a' site, t AS time, extract(epoch FROM t) / 3600 flow
                   FROM generate_series(timestamptz '2024-10-01Z', '2024-10-30Z', '1 hour') t""")
    model = db.create_model("m", **COLUMNS, step=step, aggregate="increase", timezone="Europe/London", horizon=1)
    rows = model.backtest()
    assert {round(row.actual) for row in rows} == hours
    np.testing.assert_allclose([row.mean for row in rows], [row.actual for row in rows], rtol=1e-3)


def test_forecasts_step_through_both_clock_changes(db, sql):
    steady(sql, "timestamptz", "2024-10-26Z", "2024-10-26 23:55Z")
    autumn = db.create_model("autumn", **COLUMNS, step="1 hour", timezone="Europe/London", horizon=3).forecast()
    assert [row.time.isoformat()[11:] for row in autumn] == ["01:00:00+01:00", "01:00:00+00:00", "02:00:00+00:00"]
    db.drop_model("autumn")
    sql.execute("DROP TABLE readings")
    steady(sql, "timestamp", "2024-03-30Z", "2024-03-30 23:55Z")
    spring = db.create_model("spring", **COLUMNS, step="1 hour", timezone="Europe/London", horizon=3).forecast()
    assert [row.time.hour for row in spring] == [0, 2, 3]
    stored = sql.execute("SELECT time FROM tsindex.forecasts ORDER BY horizon").fetchall()
    assert [time.astimezone(UTC).hour for (time,) in stored] == [0, 1, 2]


def test_the_daily_profile_follows_the_local_clock(db, sql):
    sql.execute("""CREATE TABLE readings AS SELECT 'a' site, t AS time, sin(extract(epoch FROM t))
                   + CASE extract(hour FROM t AT TIME ZONE 'Europe/London') WHEN 8 THEN 500 ELSE 100 END flow
                   FROM generate_series(timestamptz '2024-03-04Z', '2024-03-30 23:00Z', '1 hour') t""")  # fmt: skip
    rows = db.create_model("m", **COLUMNS, timezone="Europe/London").forecast()
    assert max(rows, key=lambda row: row.mean).time == datetime(2024, 3, 31, 8, tzinfo=LONDON)


@pytest.mark.parametrize("zone", ["CET", "WET", "EST", "UTC", "Etc/GMT+5", "europe/london"])
def test_sql_reads_a_zone_name_as_python_does(db, sql, zone):
    steady(sql, "timestamptz", "2024-07-01Z", "2024-07-02Z")
    sql.execute("UPDATE readings SET flow = flow + sin(extract(epoch FROM time)) + 900 * (time = '2024-07-02Z')::int")
    model = db.create_model("m", **COLUMNS, timezone=zone, horizon=1)
    model.add_event("a", "2024-07-09 08:00", "2024-07-09 09:00")
    assert model.events()[0].start.hour == 8
    for view, rows in (("forecasts", model.forecast()), ("alerts", model.alerts())):
        (local,) = sql.execute(f"SELECT max(local_time) FROM tsindex.{view}").fetchone()
        assert local == rows[-1].time.replace(tzinfo=None)


def test_a_system_with_no_zone_database_uses_the_packaged_one(url, sql):
    steady(sql, "timestamptz", "2024-07-01Z", "2024-07-02Z")
    program = f"""import tsindex
print(tsindex.connect({url!r}).create_model("m", **{COLUMNS}, timezone="Europe/London").forecast()[0].time)"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONTZPATH": ""}, text=True)
    assert printed.strip() == "2024-07-02 01:05:00+01:00"


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [("min", "min(flow)"), ("max", "max(flow)"), ("last", "(array_agg(flow ORDER BY time DESC))[1]")],
)
def test_aggregates_agree_with_sql(db, sql, aggregate, expected):
    sql.execute("""CREATE TABLE readings AS SELECT site, time, CASE WHEN time % 7 > 0 THEN sin(site * time) END flow
                   FROM generate_series(1, 2) site, generate_series(0, 299) time""")
    found = db.create_model("m", **COLUMNS, step=10, aggregate=aggregate).recent(30)[2][1]
    buckets = (
        f"SELECT {expected} FROM readings WHERE site = 2 AND flow IS NOT NULL GROUP BY time / 10 ORDER BY time / 10"
    )
    assert found == [value for (value,) in sql.execute(buckets)]


@pytest.mark.parametrize("step", [1, 10])
def test_the_increase_of_a_counter_survives_restarts_gaps_and_purges(db, sql, step):
    sql.execute("""CREATE TABLE readings AS SELECT site, time, site * (1 + time % 73) flow
                   FROM generate_series(1, 2) site, generate_series(0, 399) time
                   WHERE time NOT IN (150, 205, 206, 207)""")
    model = db.create_model("m", **COLUMNS, step=step, aggregate="increase")
    sql.execute("INSERT INTO readings SELECT site, time, site * (1 + time % 73)"
                " FROM generate_series(1, 2) site, generate_series(400, 409) time")  # fmt: skip
    model.refresh()
    assert set(model.recent(400 // step)[2][1]) - {None} == {2 * step}
    before = model.forecast()
    assert before == db.create_model("clean", **COLUMNS, step=step, aggregate="increase").forecast()
    sql.execute("DELETE FROM readings WHERE time < 300; UPDATE readings SET flow = flow WHERE time = 320")
    model.refresh()
    assert model.forecast() == before
