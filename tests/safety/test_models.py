"""Models under concurrent writes, changes to their table, and the rights of other roles."""

import itertools

import numpy as np
import psycopg
import pytest
from modes import LONG
from psycopg.pq import TransactionStatus
from safety.common import MODEL, assert_equals_a_clean_fit, between_statements, forecasts, visible_relations
from table_scan import CREATE, fill

import tsindex


@pytest.fixture
def model(db, sql):
    sql.execute(f"{CREATE}; SELECT setseed(0.5)")
    fill(sql, np.random.default_rng(0), times=range(100))
    return db.create_model("m", **MODEL)


def random_write(connection, rng):
    site, first = rng.choice(list("abcdef")), rng.integers(0, 130)
    where = f"WHERE site = '{site}' AND time BETWEEN {first} AND {first + rng.integers(9)}"
    statements = [
        "INSERT INTO readings SELECT site, max(time) + 1, random(), random() FROM readings GROUP BY site",
        f"INSERT INTO readings VALUES ('{site}', {min(first, 99)}, random(), random())",
        f"UPDATE readings SET a = a + random() {where}",
        f"DELETE FROM readings {where} AND site < 'd'",
        "DELETE FROM readings WHERE time = (SELECT max(time) FROM readings) AND site < 'd'",
    ]
    connection.execute(rng.choice(statements))


def test_writes_at_any_point_of_a_refresh_neither_wait_nor_get_lost(db, sql, url, model):
    rng = np.random.default_rng(0)
    sql.execute("SET lock_timeout = '1ms'")
    for _ in range(300 if LONG else 8):
        with psycopg.connect(url) as slow:
            slow.execute("INSERT INTO readings VALUES ('c', %s, random(), 1)", [int(rng.integers(99))])
            random_write(sql, rng)
            with between_statements(db, lambda: rng.random() < 0.15 and random_write(sql, rng)):
                model.refresh()
        model.refresh()
        assert_equals_a_clean_fit(db, sql)


@pytest.mark.parametrize("level", list(psycopg.IsolationLevel)[1:3])
def test_a_refresh_at_any_point_of_a_forecast_gives_the_old_or_the_new(db, sql, url, model, level):
    for point in itertools.count():
        statements, before = itertools.count(), forecasts(model)

        def refresh_once(point=point, statements=statements):
            if next(statements) == point:
                sql.execute("INSERT INTO readings VALUES (%s, 1, 1, 1)", [f"new {point}"])
                fill(sql, np.random.default_rng(point), times=range(100 + 40 * point, 140 + 40 * point))
                model.refresh()

        with psycopg.connect(url) as connection:
            connection.isolation_level = level
            own = tsindex.connect(connection)
            reading = own.model("m")
            own.cache.clear()
            with between_statements(own, refresh_once):
                got = forecasts(reading)
        assert got in (before, forecasts(model))
        if next(statements) <= point:
            break


def test_a_refresh_that_is_rolled_back_leaves_no_trace_in_this_process(db, sql, url, model):
    before = forecasts(model)
    with psycopg.connect(url) as lent:
        own = tsindex.connect(lent).model("m")
        fill(lent, np.random.default_rng(1), times=range(100, 110))
        own.refresh()
        assert forecasts(own) != before
        assert [row.outcome for row in db.refresh()] == ["busy"]
        lent.rollback()
    assert forecasts(model) == before
    fill(sql, np.random.default_rng(2), times=range(100, 111))
    model.refresh()
    assert_equals_a_clean_fit(db, sql)


def test_changes_that_no_trigger_sees(db, sql, model):
    for change in [
        "ALTER TABLE readings ALTER a TYPE numeric USING a * 2",
        "ALTER TABLE readings DISABLE TRIGGER USER; UPDATE readings SET a = a + 1 WHERE time > 50",
        "ALTER TABLE readings RENAME a TO x; ALTER TABLE readings RENAME b TO a; ALTER TABLE readings RENAME x TO b",
        "ALTER TABLE readings ALTER time TYPE integer USING time + 5",
        "CREATE TABLE x AS TABLE readings; TRUNCATE readings; INSERT INTO readings SELECT * FROM x WHERE time < 80",
    ]:
        print(change)
        sql.execute(change)
        model.refresh()
        assert_equals_a_clean_fit(db, sql)


def test_a_lost_column_or_table_is_named_and_other_models_go_on(db, sql, model):
    db.create_model("other", **MODEL | {"predictors": []})
    sql.execute("ALTER TABLE readings DROP b; INSERT INTO readings VALUES ('a', 100, 1)")
    failed, other = db.refresh()
    assert 'no column "b"' in failed.error
    assert other.outcome == "refreshed"
    assert 'no column "b"' in db.status()[0].problem
    sql.execute("DROP TABLE readings")
    with pytest.raises(tsindex.NotFoundError, match="table has been dropped"):
        model.forecast()
    assert ["dropped" in row.error for row in db.refresh()] == [True, True]
    db.drop_model("m")


def test_forecasts_states_and_status_follow_the_tables_privileges(sql, url, model, make_role):
    role = make_role()
    sql.execute("INSERT INTO readings VALUES ('a', 100, 1e6, 0)")
    model.add_event("a", 101, 103, factor=0.5)
    sql.execute(
        f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT (site, time, a, b) ON readings TO {role.name}"
    )
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        own = tsindex.connect(reader).model("m")
        reads = [
            own.forecast,
            own.backtest,
            own.alerts,
            own.events,
            own.graph,
            lambda: own.recent(3),
            lambda: own.sample(2),
        ]
        for hide, show in [
            (f"REVOKE SELECT (b) ON readings FROM {role.name}", f"GRANT SELECT ON readings TO {role.name}"),
            ("ALTER TABLE readings ENABLE ROW LEVEL SECURITY", f"ALTER ROLE {role.name} BYPASSRLS"),
        ]:
            assert forecasts(own) == forecasts(model)
            assert {"forecasts", "forecast_history", "alerts", "events", "status", "models"} <= visible_relations(
                reader
            )
            sql.execute(hide)
            assert visible_relations(reader) == set()
            for read in reads:
                with pytest.raises(tsindex.AccessError, match='permission denied for model "m"'):
                    read()
            sql.execute(show)
        for write in (own.refresh, lambda: own.add_event("a", 1, 2), lambda: tsindex.connect(reader).drop_model("m")):
            with pytest.raises(tsindex.AccessError):
                write()


def test_bad_input_leaves_a_borrowed_transaction_usable(url, model):
    with psycopg.connect(url) as lent:
        lent.execute("INSERT INTO readings VALUES ('a', 100, 1, 1)")
        db = tsindex.connect(lent)
        own = db.model("m")
        for call in [
            lambda: db.model("none"),
            lambda: db.drop_model("none"),
            lambda: db.create_model("m", **MODEL | {"horizon": 4}),
            lambda: db.create_model("n", **MODEL | {"edges": [("a", "b"), ("b", "a")]}),
            lambda: db.create_model("n", **MODEL | {"timezone": "Mars"}),
            lambda: db.create_model("n", **MODEL | {"horizon": 10**30}),
            lambda: db.learn_graph(table="none", series="site", time="time", target="a"),
            lambda: db.learn_graph(table="readings", series="site", time="time", target="none"),
            lambda: db.learn_graph(table="readings", series="site", time="time", target="a", step="soon"),
            lambda: own.forecast(given={"none": 1}),
            lambda: own.backtest("soon"),
            lambda: own.alerts("soon"),
            lambda: own.recent(-1),
            lambda: own.add_event("a", "soon", 2),
            lambda: own.drop_event("first"),
            lambda: own.episodes(("a", 50)),
        ]:
            with pytest.raises(tsindex.TsindexError):
                call()
            assert lent.info.transaction_status == TransactionStatus.INTRANS
        assert lent.execute("SELECT max(time) FROM readings").fetchone() == (100,)
