"""Deleted readings leave a model's storage, and purged ones leave what they taught."""

import struct

import numpy as np
import psycopg
import pytest
import road
from modes import LONG
from road import COLUMNS, EDGES, at, issued

import tsindex

SECRET = 123456.789
GRAPHS = {"independent": {}, "two roads": {"edges": [("a", "b"), ("c", "d")]}, "one road": {"edges": EDGES}}


def stored_text(connection):
    """Every row of the tables and views of tsindex that this role can select."""
    names = """SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace
               AND relkind IN ('r', 'v') AND has_table_privilege(oid, 'SELECT')"""
    tables = [name for (name,) in connection.execute(names)]
    return " ".join(row for name in tables for (row,) in connection.execute(f"SELECT t::text FROM {name} t"))


def holds_secret(connection):
    text = stored_text(connection)
    return str(SECRET) in text or struct.pack("<d", SECRET).hex() in text


def note(db):
    return next(row.note for row in db.status() if row.name == "m")


@pytest.mark.parametrize("graph", ["independent", "one road"])
@pytest.mark.parametrize(
    ("hour", "deleted"),
    [
        (390, "site = 'b' AND time = %(time)s"),
        (40, "site = 'b' AND time = %(time)s"),
        (150, "site = 'b' AND time = %(time)s"),
        (350, "time <= %(time)s + interval '30 hours'"),
        (350, "site = 'b' AND time <= %(time)s + interval '30 hours'"),
        (399, "site = 'b'"),
        (399, "true"),
    ],
    ids=["recent", "long ago", "just before the window", "purge", "purge of one series", "one series", "all"],
)
def test_a_deleted_reading_is_gone_after_the_next_refresh(db, sql, graph, hour, deleted):
    road.create(sql, 400)
    sql.execute("UPDATE readings SET flow = %s WHERE site = 'b' AND time = %s", [SECRET, at(hour)])
    model = db.create_model("m", **COLUMNS, **GRAPHS[graph], replay="10 days")
    assert holds_secret(sql)
    sql.execute(f"DELETE FROM readings WHERE {deleted}", {"time": at(hour)})
    model.refresh()
    assert not holds_secret(sql)


@pytest.mark.parametrize("settings", [{}, {"edges": [("a", "c")], "totals": {"t": {"a": 1, "d": 1}}}])
def test_a_series_with_no_rows_left_is_erased(db, sql, settings):
    values = road.create(sql, spare=1)
    sql.execute("INSERT INTO readings SELECT 'a person', time, flow FROM readings WHERE site = 'b'")
    sql.execute("UPDATE readings SET flow = 9000 WHERE time = %s", [at(200)])
    model = db.create_model("m", **COLUMNS, **settings, replay="3 days")
    sql.execute("DELETE FROM readings WHERE site = 'a person'")
    model.refresh()
    assert "a person" not in stored_text(sql)
    assert note(db) is None
    road.insert(sql, values, 240)
    road.clear_cache(db)
    model.refresh()
    road.assert_equals_clean_fit(db, sql, **settings)


def test_a_series_that_came_and_went_between_refreshes_leaves_no_trace(db, sql):
    road.create(sql)
    model = db.create_model("m", **COLUMNS)
    sql.execute("INSERT INTO readings VALUES ('a person', %s, 1, 1)", [at(239)])
    sql.execute("DELETE FROM readings WHERE site = 'a person'")
    model.refresh()
    assert "a person" not in stored_text(sql)


def test_the_readings_of_a_dropped_table_are_gone_after_the_next_refresh(db, sql):
    road.create(sql)
    sql.execute("UPDATE readings SET flow = %s WHERE time = %s", [SECRET, at(239)])
    db.create_model("m", **COLUMNS)
    sql.execute("DROP TABLE readings")
    assert holds_secret(sql)
    assert "dropped" in db.refresh()[0].error
    assert not holds_secret(sql)


def test_an_erased_parent_is_replayed_out_of_its_children(db, sql):
    road.create(sql)
    model = db.create_model("m", **COLUMNS, edges=EDGES)
    sql.execute("DELETE FROM readings WHERE site = 'a'")
    model.refresh()
    assert sql.execute("SELECT FROM tsindex.forecast_history WHERE series = 'a'").rowcount == 0
    road.assert_equals_clean_fit(db, sql, edges=EDGES)


def test_a_reader_cannot_find_the_last_purged_reading_in_a_checkpoint(db, sql, url, make_role):
    road.create(sql, 400)
    sql.execute("UPDATE readings SET flow = %s WHERE site = 'b' AND time = %s", [SECRET, at(99)])
    model, role = db.create_model("m", **COLUMNS), make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    sql.execute("DELETE FROM readings WHERE time < %s", [at(100)])
    model.refresh()
    road.clear_cache(db)
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        assert not holds_secret(reader)
        assert tsindex.connect(reader).model("m").forecast(given={}) == issued(sql)


def test_a_change_no_longer_waits_for_a_rebuild_once_its_row_is_purged(db, sql):
    road.create(sql)
    model = db.create_model("m", **COLUMNS, replay="1 day")
    sql.execute("UPDATE readings SET flow = 0 WHERE time = %s", [at(100)])
    for purged, is_waiting in (50, True), (220, False):
        sql.execute("DELETE FROM readings WHERE time < %s", [at(purged)])
        model.refresh()
        assert (note(db) is not None) == is_waiting


def test_a_truncated_table_shows_its_readers_nothing(db, sql, url, make_role):
    road.create(sql)
    sql.execute("UPDATE readings SET site = 'a person' WHERE site = 'b'")
    db.create_model("m", **COLUMNS, replay="3 days")
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    sql.execute("TRUNCATE readings")
    db.refresh()
    with psycopg.connect(role.url(url)) as reader:
        assert "a person" not in stored_text(reader)
        assert reader.execute("SELECT FROM tsindex._readable_checkpoints").rowcount == 0
    sql.execute(
        "INSERT INTO readings SELECT 'a', %s + h * interval '1 hour', h FROM generate_series(0, 9) h", [at(240)]
    )
    db.refresh()
    with psycopg.connect(role.url(url)) as reader:
        assert "a person" not in stored_text(reader)


@pytest.mark.parametrize("ending", ["a week", "forget", "rebuild"])
def test_a_series_that_no_reload_brings_back_is_erased(db, sql, ending):
    road.create(sql)
    sql.execute(
        "UPDATE readings SET site = 'a person', flow = CASE time WHEN %s THEN %s ELSE flow END WHERE site = 'b'",
        [at(160), SECRET],
    )
    model = db.create_model("m", **COLUMNS, replay="3 days")
    sql.execute("CREATE TABLE kept AS SELECT * FROM readings WHERE site <> 'a person'; TRUNCATE readings")
    sql.execute("INSERT INTO readings TABLE kept; DROP TABLE kept")
    model.refresh()
    assert "a person" in stored_text(sql) and not holds_secret(sql)
    if ending == "a week":
        sql.execute("UPDATE tsindex._absent_series SET since = since - interval '7 days'")
    {"a week": model.refresh, "forget": lambda: model.forget("a person"), "rebuild": model.rebuild}[ending]()
    assert "a person" not in stored_text(sql)


@pytest.mark.parametrize("graph", ["independent", "two roads"])
@pytest.mark.parametrize(
    "first", ["site IN ('a', 'b')", "site IN ('a', 'b') OR time > '2024-03-12'", "time > '2024-03-12'"]
)
def test_series_that_arrive_with_their_past_learn_from_all_of_it(db, sql, graph, first):
    road.create(sql)
    sql.execute(
        f"CREATE TABLE later AS SELECT * FROM readings WHERE NOT ({first}); DELETE FROM readings WHERE NOT ({first})"
    )
    settings = GRAPHS[graph] | {"replay": "3 days"}
    db.create_model("m", **COLUMNS, **settings)
    sql.execute("INSERT INTO readings TABLE later")
    db.refresh()
    road.clear_cache(db)
    clean = db.create_model("clean", **COLUMNS, **settings)
    assert db.model("m").forecast(given={}) == issued(sql) == clean.forecast()
    assert {(row.rows, row.note) for row in db.status()} == {(960, None)}


@pytest.mark.parametrize("seed", range(60 if LONG else 3))
def test_after_purges_a_model_equals_one_whose_table_kept_every_row(db, sql, seed):
    random, hours = np.random.default_rng(seed), 150
    settings = list(GRAPHS.values())[seed % 3] | ({"step": "3 hours", "aggregate": "sum"} if seed % 2 else {})
    values = road.create(sql, hours, spare=200)
    sql.execute("UPDATE readings SET flow = 3 * flow WHERE time IN (%s, %s)", [at(60), at(100)])
    sql.execute("CREATE TABLE whole AS TABLE readings")
    model, whole = (
        db.create_model("m", **COLUMNS, **settings),
        db.create_model("whole", **COLUMNS | {"table": "whole"}, **settings),
    )
    linked = [["a", "b", "c", "d"], ["ab", "cd"], ["abcd"]][seed % 3]
    purged = dict.fromkeys("abcd", 0)
    for turn in range(12):
        site = random.choice(list("abcd"))
        if turn % 2 == 0:
            sites, hour = list("abcd") if random.random() < 0.3 else [site], int(random.integers(1, hours - 20))
            sql.execute("DELETE FROM readings WHERE site = ANY (%s) AND time < %s", [sites, at(hour)])
            purged |= {site: max(purged[site], hour) for site in sites}
        else:
            earliest = 6 + max(purged[other] for group in linked if site in group for other in group)
            for table, hour in zip(("readings", "whole"), [int(random.integers(earliest, hours))] * 2, strict=True):
                sql.execute(f"UPDATE {table} SET flow = flow + 30 WHERE site = %s AND time = %s", [site, at(hour)])
        if random.random() < 0.5:
            road.insert(sql, values, hours, hours + 15)
            sql.execute("INSERT INTO whole SELECT * FROM readings WHERE time >= %s", [at(hours)])
            hours += 15
        if random.random() < 0.5:
            road.clear_cache(db)
        db.refresh()
        assert (issued(sql), note(db)) == (issued(sql, "whole"), None)
        assert [alert._replace(actual=0) for alert in model.alerts()] == [a._replace(actual=0) for a in whole.alerts()]
    road.clear_cache(db)
    assert model.forecast(level=0.5) == whole.forecast(level=0.5)


@pytest.mark.parametrize(
    "purge",
    [
        "DROP TABLE early",
        "DELETE FROM readings WHERE time < '2024-03-08 05:00'",
        "CREATE TABLE kept AS TABLE late; TRUNCATE readings; INSERT INTO readings TABLE kept",
    ],
)
def test_every_way_of_purging_keeps_the_learning(db, sql, purge):
    sql.execute(f"""
        CREATE TABLE readings (site text, time timestamp, flow float8, speed float8) PARTITION BY RANGE (time);
        CREATE TABLE early PARTITION OF readings FOR VALUES FROM (MINVALUE) TO ('{at(100)}');
        CREATE TABLE late PARTITION OF readings FOR VALUES FROM ('{at(100)}') TO (MAXVALUE)""")
    road.insert(sql, road.simulate(200))
    model = db.create_model("m", **COLUMNS, edges=EDGES, step="2 hours")
    before = issued(sql)
    sql.execute(purge)
    model.refresh()
    road.clear_cache(db)
    assert (issued(sql), model.forecast(given={}), note(db)) == (before, before, None)


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_forgotten_series_starts_afresh_and_unlinked_ones_go_on(db, sql, graph):
    values = road.create(sql, spare=30)
    sql.execute("UPDATE readings SET flow = %s WHERE site = 'a' AND time = %s", [SECRET, at(230)])
    model = db.create_model("m", **COLUMNS, **GRAPHS[graph])
    before = model.forecast(series="d")
    model.forget("a")
    assert not holds_secret(sql)
    assert sql.execute("SELECT FROM tsindex.forecast_history WHERE series = 'a'").rowcount == 0
    assert (model.forecast(series="d") == before) == (graph != "one road")
    road.insert(sql, values, 240)
    model.refresh()
    road.clear_cache(db)
    assert model.forecast(given={}) == issued(sql)
    assert {row.series for row in model.forecast()} == set("abcd")
    assert not holds_secret(sql)
    with pytest.raises(tsindex.InputError, match="unknown series 'x'"):
        model.forget("x")


@pytest.mark.parametrize("seed", range(40 if LONG else 2))
def test_after_any_history_every_process_recovers_the_state_that_was_published(db, sql, seed):
    random, hours = np.random.default_rng(seed), 100
    values = road.create(sql, hours, spare=600)
    model = db.create_model("m", **COLUMNS, **list(GRAPHS.values())[seed % 3], replay=["5 hours", "3 days"][seed % 2])
    for _ in range(25):
        site, hour = str(random.choice(list("abcde"))), at(hours - int(random.integers(1, 90)))
        match random.integers(12):
            case 0:
                sql.execute("DELETE FROM readings WHERE time < %s", [hour])
            case 1:
                sql.execute("DELETE FROM readings WHERE site = %s AND time < %s", [site, hour])
            case 2:
                sql.execute("DELETE FROM readings WHERE site = %s", [site])
            case 3:
                sql.execute("DELETE FROM readings WHERE time > %s", [hour])
            case 4:
                sql.execute("INSERT INTO readings VALUES (%s, %s, 250, 60)", [site, hour])
            case 5:
                sql.execute(random.choice(["VACUUM FULL readings", "TRUNCATE readings"], p=[0.8, 0.2]).item())
            case 6 if issued(sql):
                model.forget(issued(sql)[0][0])
            case 7:
                db.alter_model("m", edges=list(GRAPHS.values())[random.integers(3)].get("edges"))
            case _:
                road.insert(sql, values, hours, hours := hours + int(random.integers(1, 24)))
        if random.random() < 0.7:
            model.refresh()
            road.clear_cache(db)
            assert model.forecast(given={}) == issued(sql)
            present = {site for (site,) in sql.execute("SELECT site FROM readings")}
            assert {site for (site,) in sql.execute("SELECT series FROM tsindex.forecast_history")} <= present


def test_a_deleted_series_is_not_forecast_for_its_closure(db, sql):
    road.create(sql)
    model = db.create_model("m", **COLUMNS)
    model.add_event("b", at(230), "9999-12-31", factor=0)
    sql.execute("DELETE FROM readings WHERE site = 'b'")
    model.refresh()
    assert {row.series for row in [*model.forecast(), *model.forecast(level=0.5)]} == set("acd")
    assert note(db).endswith("readings of b")


def test_an_attached_partition_of_earlier_rows_is_noted(db, sql):
    road.create(sql)
    sql.execute(f"""ALTER TABLE readings RENAME TO early; CREATE TABLE readings (LIKE early) PARTITION BY RANGE (time);
                    CREATE TABLE late PARTITION OF readings FOR VALUES FROM ('{at(100)}') TO (MAXVALUE);
                    WITH moved AS (DELETE FROM early WHERE time >= '{at(100)}' RETURNING *)
                    INSERT INTO readings TABLE moved""")
    model = db.create_model("m", **COLUMNS, replay="1 day")
    for change, is_noted in [
        ("VACUUM FULL readings", False),
        (f"ALTER TABLE readings ATTACH PARTITION early FOR VALUES FROM (MINVALUE) TO ('{at(100)}')", True),
    ]:
        sql.execute(change)
        model.refresh()
        assert (note(db) is not None) == is_noted
