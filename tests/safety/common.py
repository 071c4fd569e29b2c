"""What the safety tests share: an index over `readings`, its comparison with a scan, and ways to wait and interrupt."""

import multiprocessing
import time
from contextlib import contextmanager

import numpy as np
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

# Seconds after which something that should be immediate counts as hung.
PATIENCE = 120
QUERY = np.random.default_rng(9).normal(size=(4, 2))
INDEX = COLUMNS | {"match": "windows", "normalize": "none", "max_gap": 5}
MODEL = {"table": "readings", "series": "site", "time": "time", "target": "a", "predictors": ["b"], "step": 1}
MODEL |= {"edges": [("a", "b"), ("b", "c")], "horizon": 3}


def indexed(db, connection, create=CREATE):
    connection.execute(create)
    fill(connection, np.random.default_rng(0))
    return db.create_index("i", **INDEX)


def assert_exact(index, connection, k=1000):
    """With its default `k`, the answer has windows all over the table."""
    assert_same(index.nearest(QUERY, k), scan(connection, QUERY, k, match="windows", max_gap=5))


def assert_follows_writes(index, connection):
    """Exact now, after a write of each kind, and after a refresh."""
    assert_exact(index, connection)
    for statement in [
        "INSERT INTO readings (site, time, a, b) SELECT site, max(time) + 1, random(), 0 FROM readings GROUP BY site",
        "UPDATE readings SET a = a + 1 WHERE time BETWEEN 10 AND 14",
        "DELETE FROM readings WHERE time = (SELECT min(time) FROM readings)",
    ]:
        connection.execute(statement)
        assert_exact(index, connection)
    index.refresh()
    assert_exact(index, connection)


def forecasts(model):
    """From the model's state. With no `given` they would be read as they were issued."""
    return {(row.series, row.time): (row.mean, row.sd) for row in model.forecast(given={})}


def assert_equals_a_clean_fit(db, connection):
    """Model "m" forecasts, from Python and in SQL, as one fitted afresh does."""
    issued = "SELECT series, numeric_time, mean, sd FROM tsindex.forecasts WHERE model = 'm'"
    clean = forecasts(db.create_model("clean", **MODEL))
    db.drop_model("clean")
    assert clean
    for got in (forecasts(db.model("m")), {row[:2]: row[2:] for row in connection.execute(issued)}):
        assert got.keys() == clean.keys()
        np.testing.assert_allclose([got[key] for key in clean], list(clean.values()), rtol=1e-9)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


@contextmanager
def between_statements(db, action):
    """Call `action` before each statement that `db` runs from this thread."""
    with db.session() as session:
        fetch = session.fetch

    def fetch_later(statement, *params):
        # This one belongs to the BEGIN before it.
        if not statement.startswith("SET TRANSACTION"):
            action()
        return fetch(statement, *params)

    session.fetch = fetch_later
    try:
        yield
    finally:
        del session.fetch


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


def succeeded(process):
    process.join(PATIENCE)
    process.kill()
    return process.exitcode == 0


def visible_relations(connection):
    """The tables and views of tsindex in which this role sees a row, but for those that only describe an index."""
    names = connection.execute("""SELECT relname FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace
                                  AND relkind IN ('r', 'v') AND has_any_column_privilege(oid, 'SELECT')""").fetchall()
    filled = {name for (name,) in names if connection.execute(f"SELECT FROM tsindex.{name} LIMIT 1").rowcount}
    return filled - {"indexes", "_index_catalog", "_model_catalog"}


def assert_follows_merges(index, sql):
    """Each MERGE inserts rows and, between those, moves others far in time. The table has times below 60."""
    if sql.info.server_version < 150000:
        pytest.skip("MERGE needs PostgreSQL 15")
    index.refresh()
    sql.execute("SET enable_hashjoin = off; SET enable_mergejoin = off")  # The actions then come in the order given.
    for site, shift in ("a", 10), ("b", 500):
        sql.execute(f"DELETE FROM readings WHERE site = '{site}' AND time BETWEEN 44 AND 59")
        index.refresh()
        sql.execute(f"""
            MERGE INTO readings r USING unnest('{{-1, 40, -2, 41, 42, -3, 43}}'::int[]) n(time)
            ON r.site = '{site}' AND r.time = n.time
            WHEN MATCHED THEN UPDATE SET time = r.time + {shift}
            WHEN NOT MATCHED THEN INSERT VALUES ('{site}', 800 - n.time, 1, 1)""")
        assert index.stretch(site, 40 + shift, 43 + shift).values.shape == (4, 2)
        assert_exact(index, sql)
