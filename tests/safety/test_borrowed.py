"""A connection that the caller lends is never committed, rolled back, changed or left aborted."""

import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from safety.common import INDEX, QUERY, assert_exact, assert_follows_writes, indexed

import tsindex


@pytest.fixture
def lent(url):
    with psycopg.connect(url) as connection:
        yield connection


@pytest.mark.parametrize("level", [None, *list(psycopg.IsolationLevel)[-2:]])
def test_all_work_belongs_to_the_callers_transaction(db, sql, lent, level, tmp_path):
    (tmp_path / "r.csv").write_text("t,v\n1,2\n")
    indexed(db, sql)
    sql.execute("UPDATE readings SET a = 0 WHERE time = 3")
    before = db.status()
    lent.isolation_level = level
    settings = lent.execute("SELECT name, setting FROM pg_settings WHERE context = 'user' AND name !~ '\\.'").fetchall()
    lent.rollback()
    with tsindex.connect(lent) as own:
        own.refresh()
        own.load(tmp_path / "r.csv", "loaded")
        assert_follows_writes(own.create_index("j", **INDEX), lent)
        own.drop_index("i")
    assert set(settings) <= set(lent.execute("SELECT name, setting FROM pg_settings"))
    lent.rollback()
    assert db.status() == before
    assert db.columns("loaded") == {}
    assert_exact(db.index("i"), sql)


def test_bad_input_leaves_the_transaction_usable(db, sql, lent, tmp_path):
    (tmp_path / "r.csv").write_text("site,time,a,b\nz,soon,1,1\n")
    indexed(db, sql)
    sql.execute("CREATE TABLE traces (id int, v float8[]); INSERT INTO traces VALUES (1, '{1,2}')")
    db.create_index("traces", table="traces", series="id", channels="v")
    lent.execute("INSERT INTO readings VALUES ('a', 60, 1, 1); INSERT INTO traces VALUES (2, '{{1,2},{3,4}}')")
    own = tsindex.connect(lent)
    index = own.index("i")
    for call in [
        lambda: own.index("none"),
        lambda: own.index("a\0b"),
        lambda: own.index("\ud800"),
        lambda: own.drop_index("none"),
        lambda: own.create_index("i", **INDEX | {"radius": 1}),
        lambda: own.create_index("j", **INDEX | {"table": "a.b.c.d"}),
        lambda: own.create_index("j", **INDEX | {"table": '"'}),
        lambda: own.create_index("j", **INDEX | {"series": None}),
        lambda: own.create_index("j", **INDEX | {"radius": 10**30}),
        lambda: own.create_index("j", **INDEX | {"step": "soon"}),
        lambda: own.create_index("j", **INDEX | {"channels": ["a", 5]}),
        lambda: own.create_index("j", **INDEX | {"match": {}}),
        lambda: own.load(tmp_path / "r.csv", "readings"),
        lambda: own.load(tmp_path / "r.csv", "readings", "append"),
        lambda: index.nearest(QUERY, since="soon"),
        lambda: index.nearest(QUERY, k=-1),
        lambda: index.stretch("a", length=2.5),
        lambda: own.index("traces").nearest([1, 2]),
        lambda: own.index("traces").refresh(),
    ]:
        with pytest.raises(tsindex.TsindexError) as caught:
            call()
        assert not isinstance(caught.value, tsindex.ServerError)
        assert lent.info.transaction_status == TransactionStatus.INTRANS
    assert [row.outcome for row in own.refresh()] == ["refreshed", "failed"]
    lent.commit()
    assert db.index("i").stretch("a").end == 60


def test_a_database_without_tsindex_is_named(empty_url):
    with psycopg.connect(empty_url) as lent:
        own = tsindex.connect(lent)
        for call in (own.status, own.refresh, lambda: own.index("i"), lambda: own.create_index("i", **INDEX)):
            with pytest.raises(tsindex.NotFoundError, match="tsindex is not installed"):
                call()
            assert lent.info.transaction_status == TransactionStatus.INTRANS


def test_the_caller_can_still_roll_back_a_transaction_that_had_failed(db, sql, lent):
    indexed(db, sql)
    own = tsindex.connect(lent)
    with pytest.raises(psycopg.errors.DivisionByZero):
        lent.execute("SELECT 1 / 0")
    with pytest.raises(tsindex.ServerError, match="aborted"):
        own.drop_index("i")
    lent.rollback()
    assert_exact(own.index("i"), lent)


def test_the_callers_settings_do_not_matter(db, sql, url):
    options = (
        "-c search_path= -c DateStyle=German -c IntervalStyle=iso_8601 -c extra_float_digits=-3 -c bytea_output=escape"
    )
    sql.execute("CREATE TABLE t AS SELECT (1 / 3.0)::float8 AS key, i AS time, i AS v FROM generate_series(0, 200) i")
    with psycopg.connect(url, options=options, row_factory=dict_row, cursor_factory=psycopg.ClientCursor) as lent:
        own = tsindex.connect(lent)
        index = own.create_index("i", table="public.t", series="key", time="time", channels="v", match="windows")
        lent.execute("UPDATE public.t SET v = -1 WHERE time = 9")
        for _ in range(2):
            assert index.nearest([8, -1, 10], 1) == [(1 / 3, 8, 10, 0)]
            index.refresh()
        assert own.status()[0].rows == 201
