"""Indexes and models follow a series or time column to its new name, and keep all that they have."""

import pytest
import road
from click.testing import CliRunner
from road import COLUMNS, at

import tsindex
from tsindex.cli.main import main

INDEX = {"table": "readings", "series": "site", "time": "time", "channels": "flow", "match": "windows"}
KEPT = """SELECT ARRAY(SELECT id FROM tsindex.events), ARRAY(SELECT id FROM tsindex._occurrences ORDER BY id),
                 (SELECT min(issue) FROM tsindex.forecast_history),
                 ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = 'readings'::regclass)"""


def test_one_call_keeps_all_that_the_tables_indexes_and_models_have(db, sql):
    values = road.create(sql, 200, spare=3)
    sql.execute("CREATE TABLE plan AS SELECT site, time, speed AS price FROM readings")
    sql.execute("CREATE TABLE twin AS TABLE readings; CREATE TABLE twin_plan AS TABLE plan")
    settings = COLUMNS | {"known": "price", "replay": "2 days"}
    model = db.create_model("m", **settings, known_table="plan")
    twin = db.create_model("twin", **settings | {"table": "twin"}, known_table="twin_plan")
    index = db.create_index("i", **INDEX, normalize="none")
    index.add_pattern("p", values[150:160, 0, 0], max_distance=0.01)
    sql.execute("CREATE VIEW best AS SELECT * FROM tsindex.i_nearest('{123456}', k => 1)")
    for each, table in (model, "readings"), (twin, "twin"):
        each.add_event("d", at(400), at(401), factor=0)
        sql.execute(f"DELETE FROM {table} WHERE time < %s", [at(100)])
    db.refresh()
    kept = sql.execute(KEPT).fetchone()
    assert all(kept)

    sql.execute("ALTER TABLE readings RENAME site TO place; ALTER TABLE readings RENAME time TO at")
    road.insert(sql, values, 200)
    sql.execute("INSERT INTO twin SELECT * FROM readings WHERE at >= %s", [at(200)])
    errors = [row.error for row in db.refresh() if row.name != "twin"]
    assert ["as series to alter_index or alter_model" in error for error in errors] == [True, True]
    for change, words in [
        ({"series": "place", "time": "at"}, "plan still has it"),
        ({"series": "speed", "time": "at"}, 'renamed to "place"'),
        ({"series": ["place", "speed"]}, "number of series"),
        ({"series": None}, "cannot be altered"),
    ]:
        with pytest.raises(tsindex.InputError, match=words):
            db.alter_model("m", **change)
    sql.execute("ALTER TABLE plan RENAME site TO place; ALTER TABLE plan RENAME time TO at")
    db.alter_model("m", series="place", time="at")
    db.refresh()
    assert model.forecast(level=0.5) == twin.forecast(level=0.5)
    assert sql.execute(KEPT).fetchone() == kept
    assert [(row.problem, row.note) for row in db.status()] == [(None, None)] * 3
    sql.execute("INSERT INTO readings VALUES ('b', %s, 123456)", [at(203)])
    assert sql.execute("SELECT DISTINCT keys FROM tsindex._changes").fetchall() == [(["b"],)]
    assert sql.execute("SELECT series, distance FROM best").fetchall() == [("b", 0)]


def test_an_index_joins_one_that_was_declared_under_the_new_name(db, sql, url):
    road.create(sql, 30)
    old = db.create_index("old", **INDEX, normalize="none", where="site <> 'c'")
    sql.execute("ALTER TABLE readings RENAME site TO place")
    new = db.create_index("new", **INDEX | {"series": "place"}, normalize="none")
    arguments = ["index", "alter", "old", "--series", "place", "--where", "place <> 'c'", "--db", url]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    sql.execute("INSERT INTO readings VALUES ('b', %s, 123456)", [at(30)])
    assert old.nearest([123456], k=1)[0].distance == new.nearest([123456], k=1)[0].distance == 0
    assert sql.execute("SELECT FROM tsindex._sources").rowcount == 1


def test_another_column_cannot_stand_in_for_a_dropped_one(db, sql):
    road.create(sql, 30)
    db.create_index("i", **INDEX)
    sql.execute("ALTER TABLE readings DROP site")
    with pytest.raises(tsindex.InputError, match="was dropped"):
        db.alter_index("i", series="speed")


def test_a_former_targets_runs_are_guarded_by_the_new_name(db, sql):
    road.create(sql, 30)
    db.create_model("m", **COLUMNS)
    sql.execute("SELECT tsindex.alter_model('m', target => 'speed'); ALTER TABLE readings RENAME time TO at")
    sql.execute("SELECT tsindex.alter_model('m', time_column => 'at')")
    guards = "SELECT former_columns::text, fitted_as ->> 'former_columns' FROM tsindex._issues, tsindex._models"
    assert sql.execute(guards).fetchall() == [("{site,at,flow}",) * 2]
