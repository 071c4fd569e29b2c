"""Under "sum", an empty bucket is zero for a sporadic series, and missing for a steady one."""

from datetime import date, datetime, timedelta

import holidays
import numpy as np
import pytest
import road
from road import COLUMNS

from tsindex import InputError

DAILY = {"step": "1 day", "aggregate": "sum"}
EVENTS = "SELECT timestamp '2023-01-01' + random() * interval '400 days' AS time FROM generate_series(1, {})"
STEADY = "SELECT time FROM generate_series(timestamp '2023-01-01', '2024-02-04 23:59', '{}') time"


def create(sql, times, flow="1.0"):
    sql.execute(
        f"SELECT setseed(0); CREATE TABLE readings AS SELECT 'a' AS site, time, {flow} AS flow FROM ({times}) t"
    )


@pytest.mark.parametrize(("times", "flow", "mean"), [
    (EVENTS.format(200), "1.0", 0.5),
    (EVENTS.format(40), "1.0", 0.1),
    (f"SELECT time::date FROM ({EVENTS.format(800)}) e", "1.0", 2),
    (STEADY.format("1 day") + " WHERE random() < 0.4", "5.0", 2),
], ids=["slow", "very slow", "dated", "one row on each day with sales"])  # fmt: skip
def test_days_with_no_events_are_zero(db, sql, times, flow, mean):
    create(sql, times, flow)
    model = db.create_model("m", **COLUMNS, **DAILY)
    rows = model.backtest(horizon=1)
    assert model.recent(30)["a"][1] == [row.actual for row in rows[-30:]]
    assert np.mean([row.mean for row in rows]) == pytest.approx(mean, rel=0.25)
    assert min(row.actual for row in rows) == 0 == np.median([row.lower for row in rows])


@pytest.mark.parametrize(("times", "flow", "mean"), [
    (STEADY.format("1 day") + " WHERE random() < 0.9", "5.0", 5),
    (STEADY.format("1 day"), "CASE WHEN random() < 0.5 THEN 5.0 END", 5),
    (STEADY.format("1 hour") + " WHERE extract(day FROM time) < 20", "1.0", 24),
    (STEADY.format("1 day") + ", generate_series(1, 3) lane WHERE extract(day FROM time) < 20", "1.0", 3),
], ids=["dropouts", "nulls", "outages", "outages of three lanes"])  # fmt: skip
def test_days_on_which_a_sensor_is_silent_are_missing(db, sql, times, flow, mean):
    create(sql, times, flow)
    assert {row.actual for row in db.create_model("m", **COLUMNS, **DAILY).backtest(horizon=1)} == {None, mean}


@pytest.mark.parametrize(("step", "days"), [("1 day", 1), ("1 week", 7)])
def test_small_counts_whose_zeros_have_no_row_are_events_but_a_sensor_of_small_counts_is_not(db, sql, step, days):
    rng = np.random.default_rng(0)
    counts, is_up = rng.poisson(1.7, 350), rng.random(350) < 0.85
    tables = {
        "seller": (counts, counts > 0),
        "seller with returns": (counts, (counts > 0) | (np.arange(350) % 100 == 99)),
        "sensor with zeros": (counts, is_up),
        "sensor of larger counts": (counts + 2, is_up),
        "sensor of ones": (np.ones(350), is_up),
        "sensor with one outage": (counts + 1, np.arange(350) // 14 != 20),
    }
    sql.execute("CREATE TABLE readings (site text, time date, flow int)")
    for site, (values, has_row) in tables.items():
        sql.execute(
            "INSERT INTO readings SELECT %s, date '2024-01-01' + unnest(%s::int[]), unnest(%s::int[])",
            [site, np.flatnonzero(has_row).tolist(), values[has_row].tolist()],
        )
    rows = db.create_model("m", **COLUMNS, step=step, aggregate="sum").backtest("2024-07-01", horizon=1)
    assert {row.series for row in rows if row.actual is None} == {site for site in tables if "sensor" in site}
    sold, seller = counts[182:].reshape(-1, days).sum(axis=1), [row for row in rows if row.series == "seller"]
    assert [row.actual for row in seller] == sold.tolist()
    assert np.mean([row.mean for row in seller]) == pytest.approx(sold.mean(), rel=0.08)


@pytest.mark.parametrize("share", [0.3, 0.08])
def test_a_daily_export_of_slow_sellers_is_forecast_by_the_day(db, sql, share):
    create(sql, STEADY.format("1 day") + f" WHERE random() < {share}")
    first, second = db.create_model("m", **COLUMNS, aggregate="sum").forecast(2)
    assert second.time - first.time == timedelta(days=1)


def test_late_events_end_where_a_clean_fit_does(db, sql):
    create(sql, EVENTS.format(200))
    model = db.create_model("m", **COLUMNS, **DAILY)
    for site, days in [("b", [390, 391, 394, 400, 401, 404, 409]), ("a", [395, 420]), ("b", [410]), ("c", [421])]:
        sql.execute("INSERT INTO readings SELECT %s, date '2023-01-01' + unnest(%s::int[]), 1", [site, days])
        model.refresh()
        road.clear_cache(db)
    road.assert_equals_clean_fit(db, sql, **DAILY)


@pytest.mark.parametrize(
    ("step", "type", "end", "first_forecast"),
    [
        ("1 month", "date", "2024-07-18", "2024-07-01"),
        ("1 month", "date", "2024-07-30", "2024-07-01"),
        ("1 month", "timestamp", "2024-07-01", "2024-07-01"),  # June ends with a weekend, when there are no sales.
        ("1 week", "timestamp", "2024-07-18", "2024-07-15"),
        ("1 week", "date", "2024-07-20", "2024-07-22"),
    ],
)
def test_an_export_that_ends_partway_through_a_sum_of_events_shows_no_slump(db, sql, step, type, end, first_forecast):
    sql.execute(
        f"""SELECT setseed(0);
            CREATE TABLE every_sale AS
            SELECT id, (timestamp '2023-01-02' + random() * interval '600 days')::{type} AS at, 1 AS units
            FROM generate_series(1, 18000) id;
            DELETE FROM every_sale WHERE extract(isodow FROM at) > 5"""
    )
    forecasts = []
    for name, until in ("cut", end), ("whole", first_forecast):
        sql.execute(f"CREATE TABLE {name} AS SELECT * FROM every_sale WHERE at < '{until}'")
        model = db.create_model(name, table=name, time="at", target="units", step=step, aggregate="sum")
        forecasts.append(model.forecast())
    assert forecasts[0] == forecasts[1] and str(forecasts[0][0].time)[:10] == first_forecast

    for name in "cut", "whole":
        sql.execute(f"INSERT INTO {name} SELECT * FROM every_sale WHERE at < '2024-08-01' EXCEPT TABLE {name}")
    db.refresh()
    assert db.model("cut").forecast() == db.model("whole").forecast() != forecasts[0]


@pytest.mark.parametrize(("first", "every", "last", "step", "first_forecast"), [
    ("2022-01-01", "1 month", "2024-07-01", None, "2024-08-01"),
    ("2020-01-01", "1 month", "2024-03-01", "3 months", "2024-04-01"),
    ("2023-01-02", "7 days", "2024-03-25", "1 month", "2024-04-01"),
    ("2024-01-01 00:00:09", "02:59:59.98", "2024-02-01", "1 day", "2024-02-01"),  # The clock runs a little fast.
])  # fmt: skip
def test_a_last_bucket_with_all_the_readings_of_many_series_is_kept(db, sql, first, every, last, step, first_forecast):
    sql.execute(
        f"""CREATE TABLE readings AS SELECT site, time, 5 AS flow
            FROM generate_series(timestamp '{first}', '{last}', '{every}') time, generate_series(1, 40) site"""
    )
    model = db.create_model("m", **COLUMNS, step=step, aggregate="sum")
    assert f"{model.forecast()[0].time:%F}" == first_forecast


def test_an_export_of_many_series_that_each_sell_little_shows_no_slump(db, sql):
    sql.execute(f"{ORDERS}; DELETE FROM orders WHERE at >= '2024-07-03 16:00'")
    sql.execute("ALTER TABLE orders ADD product int DEFAULT random() * 150")
    columns = {"table": "orders", "series": "product", "time": "at", "target": "units"}
    assert f"{db.create_model('m', **columns, **DAILY).forecast()[0].time:%F}" == "2024-07-03"


def test_a_counter_that_was_exported_at_dawn_does_not_stand_for_the_week_by_its_night(db, sql):
    sql.execute(
        """CREATE TABLE meter AS
           SELECT at, sum(CASE WHEN extract(hour FROM at) < 8 THEN 1 ELSE 4 END) OVER (ORDER BY at) AS kwh
           FROM generate_series(timestamp '2024-01-01', '2024-07-15 06:00', '1 hour') at;
           INSERT INTO meter VALUES ('2099-01-01', 0)"""
    )
    first = db.create_model(
        "m", table="meter", time="at", target="kwh", step="1 week", aggregate="increase"
    ).forecast()[0]
    assert str(first.time.date()) == "2024-07-15" and first.mean == pytest.approx(7 * 72, rel=0.01)


# Shops open at nine. They close at six, but at one on Saturdays, and stay closed on Sundays.
ORDERS = """SELECT setseed(0);
    CREATE TABLE orders AS
    SELECT day + time '09:00' + random() * interval '9 hours' AS at, 1 AS units
    FROM generate_series(timestamp '2024-06-03', '2024-07-06', '1 day') day, generate_series(1, 400);
    DELETE FROM orders WHERE extract(isodow FROM at) = 7 OR extract(isodow FROM at) = 6 AND at::time > '13:00'"""


@pytest.mark.parametrize(("step", "end", "first_forecast"), [
    ("1 day", "2024-07-03 11:30", "2024-07-03 00:00"),
    ("1 day", "2024-07-03 17:00", "2024-07-03 00:00"),
    ("1 day", "2024-07-04 00:00", "2024-07-04 00:00"),
    ("1 day", "2024-07-06 11:00", "2024-07-06 00:00"),
    ("1 day", "2024-07-07 00:00", "2024-07-07 00:00"),  # Saturday has ended as early as it always does.
    ("1 hour", "2024-07-03 11:20", "2024-07-03 11:00"),
    ("1 hour", "2024-07-03 12:00", "2024-07-03 12:00"),
])  # fmt: skip
def test_an_export_that_ends_partway_through_a_day_or_an_hour_shows_no_slump(db, sql, step, end, first_forecast):
    sql.execute(f"{ORDERS}; DELETE FROM orders WHERE at >= '{end}'")
    model = db.create_model("m", table="orders", time="at", target="units", step=step, aggregate="sum")
    assert f"{model.forecast()[0].time:%F %R}" == first_forecast
    assert not model.alerts(since=first_forecast)


@pytest.mark.parametrize(("step", "is_open"), [
    ("1 day", "extract(isodow FROM time) < 7"), ("1 hour", "extract(hour FROM time) BETWEEN 9 AND 17")
])  # fmt: skip
def test_a_shop_sells_nothing_at_the_times_when_it_never_reports(db, sql, step, is_open):
    sql.execute(
        f"""CREATE TABLE readings AS SELECT site, time, 100 AS flow
            FROM generate_series(timestamp '2024-01-01', '2024-03-31 23:00', '{step}') time,
                 unnest(ARRAY['a', 'b']) site
            WHERE site = 'a' OR {is_open}"""
    )
    model = db.create_model("m", **COLUMNS, aggregate="sum", totals={"both": {"a": 1, "b": 1}})
    sales = dict(sql.execute("SELECT time, sum(flow) FROM readings WHERE time >= '2024-03-01' GROUP BY 1").fetchall())
    assert {row.time: row.actual for row in model.backtest("2024-03-01", horizon=1, series=["both"])} == sales

    sql.execute("DELETE FROM readings WHERE site = 'b' AND time >= '2024-03-11'")  # An outage is still no zero.
    assert {row.actual for row in model.backtest("2024-03-18", horizon=1, series=["b"])} == {None}


def test_the_hourly_figures_of_a_day_that_is_always_short_make_a_whole_sum(db, sql):
    last_hour = "CASE extract(isodow FROM time) WHEN 6 THEN 12 WHEN 7 THEN 16 ELSE 17 END"
    is_open = f"extract(hour FROM time) BETWEEN 9 AND {last_hour}"
    has_failed = "time BETWEEN '2024-01-30 12:00' AND '2024-01-31'"
    create(sql, f"{STEADY.format('1 hour')} WHERE {is_open} AND NOT {has_failed}", 10)
    rows = db.create_model("m", **COLUMNS, **DAILY).backtest("2024-01-29", horizon=1)
    assert [row.actual for row in rows] == [90, None, 90, 90, 90, 40, 80]
    assert [row.mean for row in rows] == pytest.approx([90, 90, 90, 90, 90, 40, 80], rel=0.03)


def test_a_shop_with_no_rows_on_holidays_is_closed_then_but_a_patchy_sensor_is_not(db, sql):
    holidays = [date(2024, 1, 1) + timedelta(days=30 * n) for n in range(1, 9)]
    sql.execute(
        """CREATE TABLE readings AS SELECT site, time::date, 100 + n %% 5 AS flow
           FROM generate_series(timestamp '2024-01-01', '2024-08-27', '1 day') WITH ORDINALITY days(time, n),
                unnest(ARRAY['open', 'patchy', 'shop']) site
           WHERE site = 'open' OR time::date <> ALL (%s) AND n %% CASE site WHEN 'shop' THEN 7 ELSE 13 END > 0""",
        [holidays],
    )
    model = db.create_model("m", **COLUMNS, aggregate="sum", holidays=holidays)
    forecasts = model.forecast(1)
    assert {row.time for row in forecasts} == {holidays[-1]}
    assert {row.series: row.mean for row in forecasts} == pytest.approx({"open": 102, "patchy": 102, "shop": 0}, abs=10)
    assert [model.recent(30)[site][1][0] for site in ("patchy", "shop")] == [None, 0]


@pytest.mark.parametrize(("step", "unit"), [("1 week", "week"), ("1 month", "month")])
@pytest.mark.parametrize(("every", "is_open", "is_declared"), [
    ("1 day", "extract(isodow FROM time) < 7", False),
    ("1 hour", "extract(hour FROM time) BETWEEN 9 AND CASE extract(dow FROM time) WHEN 0 THEN 13 ELSE 17 END", False),
    ("1 day", "true", True),
], ids=["closed on Sundays", "closed at night", "closed only on its holidays"])  # fmt: skip
def test_closed_days_are_no_dropouts_in_a_week_or_a_month(db, sql, step, unit, every, is_open, is_declared):
    holidays = ["2023-05-01", "2023-05-08", "2023-05-29", "2023-08-28", "2023-12-25", "2023-12-26", "2024-01-01"]
    create(sql, f"{STEADY.format(every)} WHERE {is_open} AND time::date::text <> ALL (ARRAY{holidays})", 10)
    model = db.create_model("m", **COLUMNS, step=step, aggregate="sum", holidays=holidays if is_declared else None)
    sums = dict(sql.execute(f"SELECT date_trunc('{unit}', time), sum(flow) FROM readings GROUP BY 1").fetchall())
    rows = model.backtest("2023-05-01", horizon=1)
    assert len(rows) > 8 and [row.actual for row in rows] == [sums[row.time] for row in rows]


def test_a_month_with_four_weekly_rows_is_whole_but_one_with_three_is_not(db, sql):
    create(sql, f"{STEADY.format('7 days')} WHERE time <> '2023-11-12'")
    rows = db.create_model("m", **COLUMNS, step="1 month", aggregate="sum").backtest("2023-07-01", horizon=1)
    assert [row.actual for row in rows] == [5, 4, 4, 5, None, 5, 4]


@pytest.mark.parametrize(("step", "last", "first_forecast"), [
    ("1 week", "2024-01-25", "2024-01-22"),
    ("1 week", "2024-01-26", "2024-01-29"),
    ("1 month", "2024-01-30", "2024-01-01"),
    ("1 month", "2023-12-29", "2024-01-01"),  # December ends with a weekend.
])  # fmt: skip
def test_one_missing_day_of_one_shops_figures_leaves_a_week_or_a_month_unfinished(db, sql, step, last, first_forecast):
    create(sql, f"{STEADY.format('1 day')} WHERE extract(isodow FROM time) < 6 AND time <= '{last}'")
    assert f"{db.create_model('m', **COLUMNS, step=step, aggregate='sum').forecast()[0].time:%F}" == first_forecast


def test_a_product_that_is_out_of_season_sells_nothing_once_empty_buckets_are_declared_zero(db, sql):
    sql.execute(
        """SELECT setseed(0);
           CREATE TABLE readings AS SELECT site, time::date, 40 + 10 * random() AS flow
           FROM generate_series(timestamp '2022-11-01', '2024-03-01', '1 day') time, unnest(ARRAY['bread', 'pie']) site
           WHERE site = 'bread' OR extract(month FROM time) > 10"""
    )
    model = db.create_model("m", **COLUMNS, aggregate="sum")
    assert model.forecast(1)[1].mean > 40 and "set empty to zero" in db.status()[0].note
    db.alter_model("m", empty="zero")
    assert [row.mean for row in model.forecast(1)] == pytest.approx([45, 0], abs=2) and db.status()[0].note is None
    assert model.recent(3)["pie"][1] == [0, 0, 0] == [row.actual for row in model.backtest("2024-02-28", horizon=1)[3:]]
    road.assert_equals_clean_fit(db, sql, aggregate="sum", empty="zero")
    with pytest.raises(InputError, match="only in a sum"):
        db.alter_model("m", aggregate="mean")


def test_even_a_sporadic_series_empty_buckets_can_be_declared_missing(db, sql):
    create(sql, EVENTS.format(200))
    actuals = {row.actual for row in db.create_model("m", **COLUMNS, **DAILY, empty="missing").backtest(horizon=1)}
    assert None in actuals and 1 in actuals and 0 not in actuals


@pytest.mark.parametrize(("aggregate", "means"), [("sum", [50, 0, 60, 70]), ("max", [0, 0, 0, 10])])
def test_a_closure_takes_its_share_of_a_weekly_sum(db, sql, aggregate, means):
    create(sql, STEADY.format("1 day"), 10)
    model = db.create_model("m", **COLUMNS, step="1 week", aggregate=aggregate)
    model.add_event("a", "2024-02-10", "2024-02-20", factor=0)
    assert [row.mean for row in model.forecast(4)] == pytest.approx(means)
    for day in range(5, 10):
        model.add_event("a", date(2024, 2, day), date(2024, 2, day + 1), factor=0)
    assert model.forecast(1)[0].mean == 0


def test_the_actual_value_of_an_empty_sum_is_that_of_a_backtest(db, sql):
    def stored():
        rows = sql.execute("SELECT series, local_time, actual FROM tsindex.forecasts_and_actuals WHERE actual >= 0")
        return set(rows.fetchall())

    def tested():
        return {(row.series, row.time, row.actual) for row in model.backtest("2024-02-05", horizon=1)}

    create(sql, EVENTS.format(200))
    sql.execute(f"INSERT INTO readings SELECT 'b', time, 1 FROM ({STEADY.format('1 day')}) t")
    model = db.create_model("m", **COLUMNS, **DAILY, totals={"both": {"a": 1, "b": 1}}, replay="2 days")
    sql.execute("INSERT INTO readings SELECT 'b', date '2024-02-05' + n, 1 FROM generate_series(0, 9) n")
    model.refresh()
    assert stored() == tested() >= {("a", datetime(2024, 2, 6), 0), ("both", datetime(2024, 2, 6), 1)}

    sql.execute("UPDATE readings SET flow = 7 WHERE time = '2024-02-06'")  # This is too old to be replayed.
    model.refresh()
    assert stored() == tested() >= {("both", datetime(2024, 2, 6), 7)}


@pytest.mark.parametrize(
    ("step", "start", "end", "effect", "expected"),
    [
        ("1 day", "2024-02-05 02:00", "2024-02-05 03:00", {"factor": 0}, 80),
        ("1 day", "2024-02-05 09:00", "2024-02-05 11:30", {"factor": 0}, 55),
        ("1 day", "2024-02-05 09:00", "2024-02-05 17:00", {"factor": 0}, 0),
        ("1 day", "2024-02-05 09:00", "2024-02-05 10:00", {"shift": 15}, 95),
        ("1 week", "2024-02-10", "2024-02-11", {"factor": 0}, 480),  # Saturday sells twice as much.
    ],
)
def test_an_event_takes_what_its_hours_usually_hold(db, sql, step, start, end, effect, expected):
    sql.execute("""
        CREATE TABLE readings AS
        SELECT 'a' AS site, time, (extract(hour FROM time) BETWEEN 9 AND 16)::int * 10
                                  * CASE extract(dow FROM time) WHEN 6 THEN 2 ELSE 1 END AS flow
        FROM generate_series(timestamp '2023-10-02', '2024-02-04 23:00', '1 hour') time""")
    settings = {"step": step, "aggregate": "sum", "replay": "infinity"}
    model = db.create_model("m", **COLUMNS, **settings)
    model.add_event("a", "2024-01-07", "2024-02-05", factor=1.001)  # This must not hide the usual hours.
    model.add_event("a", start, end, **effect)
    assert model.forecast(1)[0].mean == pytest.approx(expected, rel=0.03)
    sql.execute("INSERT INTO readings SELECT site, time + interval '14 days', flow + 1 FROM readings "
                "WHERE time >= '2024-01-22'")  # fmt: skip
    model.refresh()
    sql.execute("UPDATE readings SET flow = 99 WHERE time = '2024-01-29 10:00'")
    model.refresh()
    road.assert_equals_clean_fit(db, sql, **settings)


@pytest.mark.parametrize(("closed", "expected"), [([(3, 38)], 400), ([(n, n + 1) for n in range(5, 42, 7)], 600)])
def test_earlier_closures_do_not_count_as_what_is_usual(db, sql, closed, expected):
    sql.execute("""CREATE TABLE readings AS SELECT 'a' AS site, date '2024-01-01' + n AS time, 100 AS flow
                   FROM generate_series(-210, 34) n""")
    closures = [[date(2024, 1, 1) + timedelta(days) for days in span] for span in closed]
    sql.cursor().executemany("UPDATE readings SET flow = 0 WHERE time >= %s AND time < %s", closures)
    model = db.create_model("m", **COLUMNS, step="1 week", aggregate="sum")
    for start, end in closures:
        model.add_event("a", start, end, factor=0)
    assert model.forecast(1)[0].mean == pytest.approx(expected, rel=0.01)


def test_several_closures_on_the_day_of_one_row_take_that_day_once(db, sql):
    create(sql, STEADY.format("1 day"), 10)
    model = db.create_model("m", **COLUMNS, step="1 week", aggregate="sum")
    for hour in 10, 12, 14:
        model.add_event("a", f"2024-02-07 {hour}:00", f"2024-02-07 {hour}:30", factor=0)
    assert model.forecast(1)[0].mean == pytest.approx(60)


@pytest.mark.parametrize(("step", "aggregate"), [("1 day", "sum"), ("1 hour", "mean")])
def test_an_event_on_a_skipped_sunday_leaves_monday_alone(db, sql, step, aggregate):
    sql.execute(f"""CREATE TABLE readings AS SELECT 'a' AS site, time, 9 AS flow
                    FROM generate_series(timestamp '2024-01-01', '2024-03-02 23:00', '{step}') time
                    WHERE extract(isodow FROM time) < 7""")
    model = db.create_model("m", **COLUMNS, step="1 day", aggregate=aggregate)
    model.add_event("a", "2024-03-03", "2024-03-04", factor=0, shift=5)
    model.add_event("a", "2024-03-08", "2024-03-11", factor=0)
    model.add_event("a", "2024-03-18", "2024-03-19", shift=2)
    expected = [9] * 4 + [0] * 2 + [9] * 6 + [11]
    assert [row.mean for row in model.forecast(13)] == pytest.approx(expected)


def test_an_event_from_before_the_replay_window_asks_for_a_rebuild(db, sql):
    create(sql, STEADY.format("1 day"), 10)
    with pytest.warns(UserWarning, match="rebuild"):
        db.create_model("m", **COLUMNS).add_event("a", "2023-11-01", "2024-02-20", factor=0)


@pytest.mark.parametrize("seed", range(2))
def test_a_promotion_sells_nothing_on_a_holiday_when_the_shop_is_shut(db, sql, seed):
    days = np.arange("2023-01-02", "2025-12-23", dtype="datetime64[D]")
    random, shut = np.random.default_rng(seed), holidays.country_holidays("DE")
    is_promoted = np.repeat(random.random(len(days)) < 0.25, 7)[: len(days)]
    rows = zip(days.tolist(), is_promoted.tolist(), random.poisson(200 + 100 * is_promoted).tolist(), strict=True)
    sql.execute("CREATE TABLE readings (site text, time date, promo boolean, flow float8)")
    sql.cursor().executemany(
        "INSERT INTO readings VALUES ('a', %s, %s, %s)", [(day, on, 0 if day in shut else n) for day, on, n in rows]
    )
    model = db.create_model("m", **COLUMNS, aggregate="sum", holidays="DE", known="promo", horizon=7)
    assert [row.mean for row in model.forecast(5, known={"promo": True})] == pytest.approx(
        [300, 300, 0, 0, 300], abs=30
    )


@pytest.mark.parametrize("table", ["promotions", None])
def test_one_day_of_a_promotion_is_a_seventh_of_a_week(db, sql, table):
    sql.execute("""
        SELECT setseed(0);
        CREATE TABLE promotions AS SELECT date '2022-01-03' + n AS time, true AS promo FROM generate_series(0, 700) n
        WHERE n / 7 % 9 = 4 OR n = 700;
        CREATE TABLE readings AS
        SELECT 'a' AS site, time, promo,
               CASE WHEN n < 700 THEN 98 + 4 * random() + 100 * (promo IS TRUE)::int END AS flow
        FROM generate_series(0, 700) n CROSS JOIN LATERAL (SELECT date '2022-01-03' + n AS time) t
        LEFT JOIN promotions USING (time)""")
    model = db.create_model("m", **COLUMNS, step="1 week", aggregate="sum", known="promo", known_table=table)
    assert [row.mean for row in model.forecast(2)] == pytest.approx([800, 700], rel=0.03)


def test_an_event_adds_as_much_after_a_change_of_step(db, sql):
    sql.execute("""CREATE TABLE sales AS SELECT day::date, 100 units
                   FROM generate_series(date '2024-01-01', '2024-05-05', '1 day') day""")
    model = db.create_model("m", table="sales", time="day", target="units", aggregate="sum", horizon=14)
    model.add_event("units", "2024-05-06", "2024-05-09", shift=50, sd=10)
    for step, buckets, shift in ("1 week", 1, 350), (None, 7, 50):
        db.alter_model("m", step=step)
        assert sum(row.mean for row in model.forecast(horizon=buckets)) == pytest.approx(850, abs=1)
        assert [(event.shift, event.sd) for event in model.events()] == [pytest.approx((shift, shift / 5))]
