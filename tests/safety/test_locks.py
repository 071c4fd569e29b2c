"""Writers do not wait for a refresh, nor a refresh for them."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from safety.common import INDEX, PATIENCE, QUERY, assert_exact, between_statements, indexed, wait_until
from table_scan import CREATE, fill

import tsindex


@pytest.fixture
def writer(url):
    """A connection whose statements fail where they would wait for a lock."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET lock_timeout = '1ms'")
        yield connection


def writes(connection):
    times = itertools.count(60)

    def write():
        connection.execute("INSERT INTO readings VALUES ('a', %s, random(), random())", [next(times)])
        connection.execute("UPDATE readings SET a = random() WHERE site = 'b' AND time < 9")
        connection.execute("DELETE FROM readings WHERE site = 'c' AND time = floor(random() * 60)")

    return write


def test_writes_go_through_at_every_point_of_a_build_a_refresh_and_a_rebuild(db, sql, writer):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    sql.execute(
        "SELECT tsindex.create_index('i', 'readings', 'site', 'time', '{a,b}', 'windows', 'none', max_gap => '5')"
    )
    index = db.index("i")
    for work in (index.refresh, index.refresh, index.rebuild, db.refresh):
        with between_statements(db, writes(writer)):
            work()
        assert_exact(index, sql)


def test_a_refresh_passes_an_open_writer_and_does_not_miss_its_rows(db, sql, writer):
    index = indexed(db, sql)
    with db.session() as session:
        session.fetch("SET lock_timeout = '1ms'")
    with writer.transaction():
        writer.execute("UPDATE readings SET a = 7 WHERE time = 3")
        sql.execute("UPDATE readings SET a = 8 WHERE time = 4")
        index.refresh()
        assert_exact(index, sql)
    assert_exact(index, sql)
    assert [row.outcome for row in db.refresh()] == ["refreshed"]
    assert_exact(index, sql)


def test_a_refresh_skips_an_index_that_another_is_working_on(db, sql, url):
    index = indexed(db, sql)
    sql.execute("UPDATE readings SET a = 8 WHERE time = 4")
    with psycopg.connect(url) as other:
        tsindex.connect(other).refresh()
        assert [row.outcome for row in db.refresh()] == ["busy"]
        assert_exact(index, sql)
        other.rollback()
    assert [row.outcome for row in db.refresh()] == ["refreshed"]


def test_a_new_partition_gets_its_triggers_without_locking_the_others(db, sql, writer):
    sql.execute(f"{CREATE} PARTITION BY RANGE (time)")
    sql.execute("CREATE TABLE present PARTITION OF readings FOR VALUES FROM (0) TO (900)")
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **INDEX)
    sql.execute("CREATE TABLE future PARTITION OF readings FOR VALUES FROM (900) TO (999)")
    with between_statements(db, writes(writer)):
        index.refresh()
    assert_exact(index, sql)
    sql.execute("CREATE TABLE later PARTITION OF readings FOR VALUES FROM (999) TO (1999)")
    sql.execute("CREATE INDEX ON later (site, time)")
    with writer.transaction():
        writer.execute("INSERT INTO readings VALUES ('a', 899, 1, 1)")
        assert [row.outcome for row in db.refresh()] == ["refreshed"]
    assert db.status()[0].problem is None


def test_a_large_table_gets_its_btree_beside_writers_and_after_a_killed_attempt(db, sql, url, writer):
    sql.execute(f"{CREATE} WITH (fillfactor = 10)")
    fill(sql, np.random.default_rng(0))
    sql.execute("INSERT INTO readings SELECT NULL, n, 0, 0 FROM generate_series(1, 20000) n")
    # The build passes through two other waiting phases, and stays only in this one.
    waiting = """SELECT pid FROM pg_stat_progress_create_index
                 WHERE datname = current_database() AND phase = 'waiting for old snapshots'"""
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.execute("SELECT 1")
        creating = pool.submit(db.create_index, "i", **INDEX)
        wait_until(lambda: sql.execute(waiting).rowcount)
        writes(writer)()
        sql.execute(f"SELECT pg_terminate_backend(pid) FROM ({waiting}) builders")
        assert isinstance(creating.exception(PATIENCE), tsindex.ServerError)
    assert_exact(db.create_index("i", **INDEX), sql)
    assert sql.execute("SELECT indisvalid FROM pg_index WHERE indrelid = 'readings'::regclass").fetchall() == [(True,)]


def test_a_partitioned_table_is_locked_before_its_partitions(db, sql, url):
    """As dropping, detaching and truncating do, which would otherwise deadlock with a search or a refresh."""
    sql.execute(f"{CREATE} PARTITION BY RANGE (time); CREATE TABLE part PARTITION OF readings DEFAULT")
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **INDEX)
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    for call in (lambda: index.nearest(QUERY), lambda: db.index("i"), db.refresh, db.status):
        with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as rotation:
            rotation.execute("LOCK ONLY readings")
            running = pool.submit(call)
            wait_until(lambda running=running: running.done() or sql.execute(waiting).rowcount)
            assert not running.done()
            rotation.execute("LOCK part NOWAIT")
        running.result()
