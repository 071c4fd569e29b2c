"""A model does not average rows that are really of different series."""

import pytest
from road import COLUMNS

import tsindex

ROWS = """
    SELECT 'a' AS site, timestamp '2024-01-01' + n * interval '5 min' + part * interval '{delay}' AS time, {columns},
           100 + 50 * part + sin(n) AS flow
    FROM generate_series({first}, {last}) n, generate_series(0, {subseries} - 1) part WHERE {where}"""


def rows(columns="part AS metric", *, subseries=2, delay="0 s", first=1, last=300, where="true"):
    return ROWS.format(columns=columns, subseries=subseries, delay=delay, first=first, last=last, where=where)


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


@pytest.mark.parametrize(("select", "named"), [
    (rows("part + 0.5::float8 AS depth"), '"depth"'),
    (rows(delay="30 s"), '"metric"'),
    (rows(where="part = 0 OR n % 12 = 0"), '"metric"'),
    (rows("part % 2 AS phase, n % 3 AS other, part / 2 AS metric", subseries=4), '"phase" and "metric"'),
], ids=["a number", "later", "rarer", "two columns"])  # fmt: skip
def test_other_forgotten_columns(db, sql, select, named):
    sql.execute(f"CREATE TABLE readings AS {select}")
    with pytest.raises(tsindex.InputError, match=f"add {named} to series"):
        db.create_model("m", **COLUMNS)


def test_a_metric_that_begins_later_stops_the_model_until_its_rows_are_chosen(db, sql):
    sql.execute(f"CREATE TABLE readings AS {rows(subseries=1)}")
    model = db.create_model("m", **COLUMNS)
    before = model.forecast()
    sql.execute(f"INSERT INTO readings {rows(first=301, last=310)}")
    assert '"metric"' in db.refresh()[0].error and model.forecast() == before
    db.alter_model("m", where="metric = 0")
    assert model.forecast() == db.create_model("clean", **COLUMNS, where="metric = 0").forecast()


def test_redelivered_rows_and_irregular_events_are_averaged(db, sql):
    sql.execute(f"CREATE TABLE readings AS {rows('1 AS batch', subseries=1)}")
    sql.execute(f"INSERT INTO readings {rows('2 AS batch', subseries=1, first=260)}")
    assert db.create_model("m", **COLUMNS).forecast()
    sql.execute("""SELECT setseed(0); CREATE TABLE sales AS
                   SELECT timestamp '2024-01-01' + random() * interval '30 days' AS time, n % 3 AS product,
                          10 ^ (n % 3) AS price FROM generate_series(1, 3000) n""")
    assert db.create_model("sales", table="sales", time="time", target="price", step="1 day").forecast()
