"""After any history of changes, a refresh ends where a clean fit would."""

from datetime import UTC, datetime, timedelta
from time import sleep

import numpy as np
import psycopg
import pytest
import road
from modes import LONG
from road import COLUMNS, EDGES, assert_equals_clean_fit, at, issued

import tsindex
from tsindex.forecasting import checkpoints, publish
from tsindex.postgres import source

SETTINGS = {"step": "1 hour", "edges": EDGES, "predictors": "speed", "totals": {"in": {"a": 1, "b": 1}}, "horizon": 3}


def status(db):
    return next(row for row in db.status() if row.name == "m")


@pytest.mark.parametrize("seed", range(40 if LONG else 2))
def test_random_histories(db, sql, seed):
    random, hours = np.random.default_rng(seed), 120
    settings = SETTINGS | ({"step": "3 hours", "aggregate": "sum", "groups": [["a", "b"]]} if seed % 2 else {})
    values = road.create(sql, hours, spare=400)
    model = db.create_model("m", **COLUMNS, **settings)
    for turn in range(24):
        site, hour = random.choice(list("abcd")), int(random.integers(hours) if turn % 2 else hours - 2)
        span = [site, at(hour), at(hour + int(random.integers(1, 9)))]
        match random.integers(8):
            case 0:
                sql.execute("UPDATE readings SET flow = flow / 2 WHERE site = %s AND time BETWEEN %s AND %s", span)
            case 1:
                # Deleting a series' first reading would be a purge, which a clean fit knows nothing of.
                span[1] = max(span[1], at(1))
                sql.execute("DELETE FROM readings WHERE site = %s AND time BETWEEN %s AND %s", span)
            case 2:
                sql.execute("INSERT INTO readings VALUES (%s, %s, 77, NULL)", [f"new {turn % 3}", at(hour - 30)])
            case 3:
                hours -= 5
                sql.execute("DELETE FROM readings WHERE time >= %s", [at(hours)])
            case 4:
                model.add_event(*span, factor=0.5, sd=10)
            case _:
                road.insert(sql, values, hours, hours := hours + int(random.integers(1, 16)))
        if random.random() < 0.4:
            road.clear_cache(db)
        model.refresh()
        if turn % 4 == 3:
            assert_equals_clean_fit(db, sql, **settings)


def test_one_new_step_reads_that_step_alone(db, sql, monkeypatch):
    values = road.create(sql, spare=1)
    db.create_model("m", **COLUMNS, **SETTINGS)
    rows, read = [], source.read
    monkeypatch.setattr(source, "read", lambda *args: rows.append(len((found := read(*args)).times)) or found)
    road.insert(sql, values, 240)
    road.clear_cache(db)
    assert [row.outcome for row in db.refresh() + db.refresh()] == ["refreshed", "current"]
    assert rows == [4]
    assert status(db).rows == 241 * 4


def test_a_purge_erases_no_learning_and_old_changes_wait_for_a_rebuild(db, sql):
    values, settings = road.create(sql, 400, spare=200), SETTINGS | {"replay": "2 days"}
    sql.execute("CREATE TABLE whole AS SELECT * FROM readings")
    model = db.create_model("m", **COLUMNS, **settings)
    assert status(db).note is None
    for hour in range(400, 600, 20):
        road.insert(sql, values, hour, hour + 20)
        sql.execute("INSERT INTO whole SELECT * FROM readings WHERE time >= %s", [at(hour)])
        model.refresh()
        sql.execute("DELETE FROM readings WHERE time < %s", [at(hour + 19 - 48)])
        for table in ("readings", "whole"):
            sql.execute(f"UPDATE {table} SET flow = flow + 9 WHERE time = %s", [at(hour + 19 - 48)])
        road.clear_cache(db)
        model.refresh()
    assert model.forecast() == db.create_model("whole", **COLUMNS | {"table": "whole"}, **settings).forecast()
    assert (status(db).problem, status(db).note) == (None, None)
    sql.execute("INSERT INTO readings VALUES ('a', %s, 1, 1)", [at(500)])
    model.refresh()
    note = "changes older than the replay window wait for `tsindex model rebuild`, which forgets "
    note += "what deleted rows have taught"
    assert (status(db).problem, status(db).note) == (None, note)
    assert sql.execute("SELECT max(stop) - min(first) FROM tsindex._journal").fetchone()[0] <= 2 * 48 + 1
    model.rebuild()
    assert status(db).note is None
    assert_equals_clean_fit(db, sql, **settings)


def test_truncate_reload_and_rewrite(db, sql):
    values, settings = road.create(sql), SETTINGS | {"replay": "3 days"}
    model = db.create_model("m", **COLUMNS, **settings)
    before = issued(sql)
    sql.execute("VACUUM FULL readings")
    model.refresh()
    assert (issued(sql), status(db).note) == (before, None)
    sql.execute("TRUNCATE readings")
    model.refresh()
    assert issued(sql) == model.forecast() == []
    assert "no readings" in status(db).note
    road.insert(sql, values, 160)
    model.refresh()
    assert issued(sql) == before
    sql.execute("TRUNCATE readings")
    road.insert(sql, values, 0, 50)
    model.refresh()
    assert_equals_clean_fit(db, sql, **settings)


def test_partitions_come_and_go(db, sql):
    sql.execute(
        "CREATE TABLE readings (site text, time timestamp, flow float8, speed float8) PARTITION BY RANGE (time)"
    )
    for name, first in (("old", 0), ("new", 100)):
        sql.execute(
            f"CREATE TABLE {name} PARTITION OF readings FOR VALUES FROM ('{at(first)}') TO ('{at(first + 100)}')"
        )
    road.insert(sql, road.simulate(200))
    model = db.create_model("m", **COLUMNS, **SETTINGS, replay="2 days")
    sql.execute("CREATE TABLE next AS SELECT site || '2' AS site, time + '100 h' AS time, flow, speed FROM new")
    sql.execute(f"ALTER TABLE readings ATTACH PARTITION next FOR VALUES FROM ('{at(200)}') TO (MAXVALUE)")
    model.refresh()
    assert_equals_clean_fit(db, sql, **SETTINGS)
    before = issued(sql)
    sql.execute("DROP TABLE old")
    model.refresh()
    assert issued(sql) == before


def test_stray_dates_cost_little_and_the_future_changes_nothing(db, sql):
    road.create(sql)
    sql.execute("INSERT INTO readings VALUES ('a', '0001-01-01', 300, 60), ('a', '1970-01-01', 300, 60)")
    model = db.create_model("m", **COLUMNS, **SETTINGS, replay="infinity")
    before = model.forecast()
    assert before[0].time == at(240)
    sql.execute("INSERT INTO readings VALUES ('a', '2099-01-01', 1, 1), ('z', '2099-01-01', 1, 1)")
    sql.execute("INSERT INTO readings VALUES ('a', %s, NULL, 1), ('b', %s, 'NaN', 1)", [at(250), at(251)])
    model.refresh()
    assert model.forecast() == before
    assert sql.execute("SELECT count(*) FROM tsindex._issues").fetchone() == (1,)
    sql.execute("INSERT INTO readings VALUES ('b', '2000-01-01', 200, 60)")
    model.refresh()
    assert_equals_clean_fit(db, sql, **SETTINGS)


def test_a_bucket_ends_by_the_clock_with_no_new_change(db, sql):
    sql.execute("CREATE TABLE readings (site text, time timestamptz, flow float8)")
    sql.execute("INSERT INTO readings SELECT 'a', now() + s * interval '0.1 s', 5 FROM generate_series(-200, 900) s")
    model = db.create_model("m", **COLUMNS, step="0.1 s", lateness="2 s", horizon=1)
    first = model.forecast()[0].time
    assert first <= datetime.now(UTC) - timedelta(seconds=2)
    sleep(0.3)
    sql.execute("SET tsindex.stale_after = '0.05 s'")
    assert sql.execute("SELECT problem FROM tsindex.status").fetchone()[0].startswith("stale: a step has waited")
    began = datetime.now(UTC)
    assert db.refresh()[0].outcome == "refreshed"
    assert began - timedelta(seconds=2.1) < model.forecast()[0].time <= datetime.now(UTC) - timedelta(seconds=2)


def test_forecasts_are_kept_as_issued_until_they_expire(db, sql):
    values = road.create(sql, spare=1)
    model = db.create_model("m", **COLUMNS, **SETTINGS, keep="1 day")
    history = "SELECT issue, mean FROM tsindex.forecast_history WHERE series = 'a' AND horizon = 1 ORDER BY issue"
    first = sql.execute(history).fetchall()
    sql.execute("UPDATE readings SET flow = flow + 10 WHERE time = %s", [at(239)])
    model.refresh()
    assert sql.execute(history).fetchall() == [*first, (2, pytest.approx(model.forecast()[0].mean, abs=0.01))]
    sql.execute("UPDATE tsindex._issues SET issued_at = issued_at - interval '25 hours' WHERE id = 1")
    road.insert(sql, values, 240)
    model.refresh()
    assert sql.execute("SELECT DISTINCT issue FROM tsindex._history ORDER BY 1").fetchall() == [(2,), (3,)]


def test_a_model_declared_on_an_empty_table_waits_for_its_series(db, sql):
    road.create(sql, 0)
    model = db.create_model("m", **COLUMNS, edges=EDGES)
    assert model.forecast() == model.alerts() == []
    sql.execute(
        "INSERT INTO readings SELECT 'c', %s + h * interval '1 hour', 5 FROM generate_series(-9, -1) h", [at(0)]
    )
    model.refresh()
    assert {row.series for row in model.forecast()} == {"c"}
    road.insert(sql, road.simulate(60))
    model.refresh()
    assert_equals_clean_fit(db, sql, edges=EDGES)


@pytest.mark.parametrize(
    "point", [(checkpoints.Journal, "append"), (checkpoints.Checkpoints, "prune"), (publish, "store_forecasts")]
)
def test_a_refresh_whose_connection_dies_leaves_no_trace(db, sql, monkeypatch, point):
    values = road.create(sql, spare=40)
    db.create_model("m", **COLUMNS, **SETTINGS)
    before = issued(sql)
    road.insert(sql, values, 240)

    def die(first, *args):
        getattr(first, "session", first).fetch("SELECT pg_terminate_backend(pg_backend_pid())")

    with monkeypatch.context() as patch:
        patch.setattr(*point, die)
        assert db.refresh()[0].outcome == "failed"
    assert issued(sql) == before
    assert db.model("m").forecast(level=0.5)[0].time == at(240)
    assert status(db).problem.startswith("failing")
    db.refresh()
    assert status(db).problem is None
    assert_equals_clean_fit(db, sql, **SETTINGS)


def test_a_refresh_in_an_open_transaction_holds_up_nobody_and_can_be_undone(db, sql, url):
    values = road.create(sql, spare=9)
    model = db.create_model("m", **COLUMNS, **SETTINGS)
    before = model.forecast()
    with psycopg.connect(url) as connection:
        road.insert(connection, values * 2, 240, 243)
        own = tsindex.connect(connection).model("m")
        own.refresh()
        assert own.forecast()[0].time == at(243)
        sql.execute("SET lock_timeout = '1s'")
        road.insert(sql, values, 240, 243)
        assert db.refresh()[0].outcome == "busy"
        assert model.forecast() == before
        own.forecast(level=0.5)
        connection.rollback()
    model.refresh()
    assert_equals_clean_fit(db, sql, **SETTINGS)


def test_one_failing_model_does_not_stop_another(db, sql):
    values = road.create(sql, spare=1)
    db.create_model("broken", **COLUMNS, predictors="speed")
    model = db.create_model("m", **COLUMNS)
    road.insert(sql, values, 240)
    sql.execute("ALTER TABLE readings DROP COLUMN speed")
    broken, sound = db.refresh()
    assert (broken.outcome, sound.outcome) == ("failed", "refreshed")
    assert 'no column "speed"' in broken.error
    assert model.forecast()[0].time == at(241)


def test_a_retyped_time_column_is_fitted_afresh(db, sql):
    road.create(sql)
    model = db.create_model("m", **COLUMNS, **SETTINGS)
    before = issued(sql)
    sql.execute("ALTER TABLE readings ALTER time TYPE timestamptz USING time AT TIME ZONE 'UTC'")
    with pytest.raises(tsindex.TsindexError, match="has not been fitted"):
        model.forecast()
    model.refresh()
    assert issued(sql) == before
    assert model.forecast()[0].time == at(240).replace(tzinfo=UTC)


@pytest.mark.parametrize("prefix", ["0", "S"])
def test_names_from_before_a_series_column_was_retyped_are_refused_until_replaced(db, sql, prefix):
    sql.execute("CREATE TABLE t AS SELECT s, t, random() v FROM unnest(ARRAY['1', '2']) s, generate_series(1, 40) t")
    sql.execute("UPDATE t SET s = %s || s", [prefix])
    model = db.create_model("m", table="t", series="s", time="t", target="v", edges=[(prefix + "1", prefix + "2")])
    event = model.add_event(prefix + "1", 41, 43, factor=0)
    sql.execute("ALTER TABLE t ALTER s TYPE int USING right(s, 1)::int")
    with pytest.raises(tsindex.InputError, match=f"before its column changed type.*{prefix}1"):
        model.refresh()
    sql.execute("SELECT tsindex.alter_model('m', edges => '[[1, 2]]')")
    with pytest.raises(tsindex.InputError, match="before its column changed type"):
        model.refresh()
    model.drop_event(event)
    assert [row.series for row in model.forecast(horizon=1)] == [1, 2]


def test_a_model_follows_a_renamed_label(db, sql):
    sql.execute("CREATE TYPE place AS ENUM ('a', 'b', 'c')")
    sql.execute("CREATE TABLE t AS SELECT s, t, random() v FROM unnest('{a,b,c}'::place[]) s, generate_series(1, 40) t")
    model = db.create_model("m", table="t", series="s", time="t", target="v", edges=[("a", "b")])
    sql.execute("ALTER TYPE place RENAME VALUE 'c' TO 'z'")
    model.refresh()
    assert [row.series for row in model.forecast(horizon=1)] == ["a", "b", "z"]
    sql.execute("ALTER TYPE place RENAME VALUE 'a' TO 'y'")
    model.refresh()
    assert "a" in status(db).note.replace("'", " ").replace('"', " ").split()
    db.alter_model("m", edges=[("y", "b")])
    assert [row.series for row in model.forecast(horizon=1)] == ["b", "y", "z"]


def test_a_series_named_like_a_total_does_no_harm_once_it_is_deleted(db, sql):
    values, settings = road.create(sql, spare=1), {"totals": {"t": {"a": 1, "b": 1}}}
    model = db.create_model("m", **COLUMNS, **settings)
    sql.execute("INSERT INTO readings VALUES ('t', %s, 1, 1)", [at(240)])
    with pytest.raises(tsindex.InputError, match="the name 't' is used for"):
        model.refresh()
    sql.execute("DELETE FROM readings WHERE site = 't'")
    model.refresh()
    road.insert(sql, values, 240)
    model.refresh()
    road.assert_equals_clean_fit(db, sql, **settings)


def test_revised_monthly_figures_are_replayed_by_default(db, sql):
    sql.execute(
        """CREATE TABLE readings AS SELECT 'a' AS site, time::date, 100 + n % 3 AS flow
           FROM generate_series(timestamp '2018-01-01', '2023-12-01', '1 month') WITH ORDINALITY months(time, n)"""
    )
    model = db.create_model("m", **COLUMNS)
    sql.execute("UPDATE readings SET flow = flow + 30 WHERE time >= '2023-01-01'")
    model.refresh()
    assert model.forecast() == db.create_model("clean", **COLUMNS).forecast()


def test_a_job_that_starts_afresh_each_time_replays_only_a_few_steps(db, sql, monkeypatch):
    values, replayed, blocks = road.create(sql, spare=24), [], checkpoints.Journal.blocks
    monkeypatch.setattr(checkpoints, "_PART_BYTES", 2000)
    model = db.create_model("m", **COLUMNS)
    monkeypatch.setattr(
        checkpoints.Journal, "blocks", lambda *args: replayed.append(args[2] - args[1]) or blocks(*args)
    )
    for hour in range(240, 264):
        road.clear_cache(db)
        road.insert(sql, values, hour, hour + 1)
        model.refresh()
    assert max(replayed[8:]) <= 8
    assert_equals_clean_fit(db, sql)


def test_a_late_row_writes_little_more_than_a_punctual_step(db, sql):
    rows = """INSERT INTO readings SELECT site, timestamp '2024-03-04' + step * interval '5 min', 99 + 9 * random()
              FROM generate_series(1, 100) site, generate_series(%s::int, %s::int) step
              WHERE (site, step) <> (7, 530)"""
    sql.execute("CREATE TABLE readings (site integer, time timestamp, flow float8); SELECT setseed(0)")
    sql.execute(rows, [0, 599])
    settings = {"edges": [(site, site + 1) for site in range(1, 100)]}
    model = db.create_model("m", **COLUMNS, **settings)

    def bytes_written():
        """The size of the rows that one refresh writes."""
        with sql.transaction():
            tsindex.connect(sql).model("m").refresh()
            written = """SELECT sum(pg_column_size(t.*)) FROM tsindex._{} t WHERE age(xmin) <= 0"""
            tables = (
                "checkpoints",
                "journal",
                "latest_forecasts",
                "history",
                "history_times",
                "alerts",
                "coefficients",
            )
            return sum(sql.execute(written.format(table)).fetchone()[0] or 0 for table in tables)

    sql.execute(rows, [600, 600])
    bytes_written()
    sql.execute(rows, [601, 601])
    punctual = bytes_written()
    sql.execute("INSERT INTO readings VALUES (7, timestamp '2024-03-04' + 530 * interval '5 min', 104)")
    assert punctual < bytes_written() < 1.5 * punctual
    road.clear_cache(db)
    assert_equals_clean_fit(db, sql, **settings)
    sql.execute(rows, [602, 640])
    model.refresh()
    assert sql.execute("SELECT stale_after FROM tsindex._fits").fetchone() == (None,)
    road.clear_cache(db)
    assert_equals_clean_fit(db, sql, **settings)


def test_an_idle_timeout_stops_neither_learning_nor_a_backtest(sql, url, monkeypatch):
    road.create(sql)
    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET idle_in_transaction_session_timeout = '50 ms'")
    monkeypatch.setattr("tsindex.progress.task", lambda *args, task=tsindex.progress.task: sleep(0.1) or task(*args))
    with tsindex.connect(url, threads=1) as db:
        assert db.learn_graph(**COLUMNS)
        assert db.create_model("m", **COLUMNS, edges="learn").backtest(horizon=1)


def test_the_former_default_of_keep_matches_a_model_that_has_the_default(db, sql):
    road.create(sql)
    db.create_model("m", **COLUMNS)
    assert db.create_model("m", **COLUMNS, keep="7 days").forecast()
    with pytest.raises(tsindex.AlreadyExistsError):
        db.create_model("m", **COLUMNS, keep="8 days")


def test_by_default_a_run_waits_for_its_actual_values(db, sql):
    add = (
        "INSERT INTO readings SELECT 'a', date '2020-01-01' + n * interval '1 month', n FROM generate_series(%s, %s) n"
    )
    sql.execute("CREATE TABLE readings (site text, time date, flow float8)")
    sql.execute(add.replace("%s, %s", "0, 29"))
    db.create_model("m", **COLUMNS, horizon=3)
    db.create_model("brief", **COLUMNS, horizon=3, keep="7 days")
    for month in range(30, 36):
        sql.execute("UPDATE tsindex._issues SET issued_at = issued_at - interval '30 days'")
        sql.execute(add.replace("%s, %s", f"{month}, {month}"))
        db.refresh()
    scored = sql.execute("SELECT model, horizon FROM tsindex.forecasts_and_actuals WHERE actual = 35 ORDER BY 2")
    assert scored.fetchall() == [("m", 1), ("m", 2), ("m", 3)]
    assert sql.execute("SELECT count(*) FROM tsindex._issues").fetchone() == (4 + 1,)
    assert sql.execute("SELECT count(*) FROM tsindex._history_times").fetchone() == (6 + 3,)

    sql.execute("UPDATE tsindex._issues SET issued_at = issued_at - interval '365 days'")
    for first, last in (36, 46), (47, 47):  # The actual values come in one batch, and then another run is made.
        sql.execute(add.replace("%s, %s", f"{first}, {last}"))
        db.refresh()
    assert sql.execute("SELECT horizon FROM tsindex.forecasts_and_actuals WHERE actual = 38").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("ahead", "lead"),
    [
        ("time < now + interval '9 h'", 9),
        ("time < now OR (site = 'a' AND time < now + interval '9 h')", 0),  # One sensor's clock is fast.
        ("time < now OR time = date_trunc('hour', now) + interval '9 h'", 0),  # One time is faulty.
        ("true", 0),  # The table has been filled in advance.
    ],
)
def test_local_times_that_run_ahead_of_the_server_are_the_present(db, sql, ahead, lead):
    sql.execute(f"""
        CREATE TABLE readings AS SELECT site, time, random() AS flow
        FROM unnest('{{a, b, c}}'::text[]) site, timezone('UTC', now()) now,
             generate_series(date_trunc('hour', now) - interval '2 days', now + interval '2 days', '5 min') time
        WHERE {ahead}""")
    model, present = db.create_model("m", **COLUMNS), datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=lead)
    assert abs(model.forecast()[0].time - present) < timedelta(minutes=11)
    if lead:
        before = model.forecast()[0].time
        sql.execute("INSERT INTO readings SELECT site, max(time) + interval '5 min', 0.5 FROM readings GROUP BY site")
        model.refresh()
        assert model.forecast()[0].time == before + timedelta(minutes=5)
        assert (status(db).problem, status(db).note) == (None, None)
        for pause, moved in ("3 hours", 5), ("5 min", 190):  # The first reading after an outage stands alone.
            sql.execute(f"INSERT INTO readings SELECT site, max(time) + '{pause}', 0.5 FROM readings GROUP BY site")
            model.refresh()
            assert model.forecast()[0].time == before + timedelta(minutes=moved)
        wrong = [before + timedelta(minutes=250 + later) for later in (0, 5)]  # One sensor's clock jumps.
        sql.execute("INSERT INTO readings SELECT 'a', unnest(%s), 0.5", [wrong])
        model.refresh()
        assert model.forecast()[0].time == before + timedelta(minutes=190)
