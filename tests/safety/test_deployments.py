"""Poolers, standbys, subscribers, threads and forks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from fixtures.pgbouncer import pooled
from safety.common import (
    INDEX,
    MODEL,
    QUERY,
    assert_equals_a_clean_fit,
    assert_exact,
    assert_follows_writes,
    forked,
    indexed,
    succeeded,
    wait_until,
)
from table_scan import CREATE, assert_same, fill, scan

import tsindex


@pytest.fixture
def pooled_url(server, url):
    with pooled(server, url) as through:
        yield through


def test_pgbouncer_in_transaction_mode(pooled_url, sql, tmp_path):
    (tmp_path / "r.csv").write_text("site,time,a,b\na,-1,0.5,1.5\n")
    with tsindex.connect(pooled_url) as db:
        assert db.uninstall()
        assert db.install()
        db.load(tmp_path / "r.csv", "readings")
        fill(sql, np.random.default_rng(0))
        index = db.create_index("i", **INDEX)
        model = db.create_model("m", **MODEL)
        for _ in range(7):
            assert_follows_writes(index, sql)
            model.refresh()
        # The model still knows the oldest rows, which those writes purged, and a clean fit cannot.
        model.rebuild()
        sql.execute("UPDATE readings SET a = a + 1 WHERE time = 50; DELETE FROM readings WHERE time = 55")
        db.refresh()
        assert_equals_a_clean_fit(db, sql)
        assert [row.outcome for row in db.refresh()] == ["current", "current"]
        db.drop_index("i")


def test_a_hot_standby_before_and_after_promotion(start_server):
    primary = start_server()
    with tsindex.connect(primary.url) as db, psycopg.connect(primary.url, autocommit=True) as sql:
        db.install()
        index = indexed(db, sql)
        model = db.create_model("m", **MODEL)
        standby = start_server(copy_of=primary.url)
        with tsindex.connect(standby.url) as copy, psycopg.connect(standby.url, autocommit=True) as replica:
            for statement in ["UPDATE readings SET a = random() WHERE time < 9", None, "TRUNCATE readings", None]:
                sql.execute(statement) if statement else index.refresh()
                if statement == "TRUNCATE readings":
                    fill(sql, np.random.default_rng(1))
                # A commit that writes is flushed, and so sent, at once.
                sql.execute("SELECT pg_logical_emit_message(true, '', '')")
                written = sql.execute("SELECT pg_current_wal_flush_lsn()::text").fetchone()
                replayed = "SELECT WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn"
                wait_until(lambda: replica.execute(replayed, written).rowcount)  # noqa: B023
                assert_exact(copy.index("i"), sql)
            assert copy.status() == db.status()
            expected = model.forecast(given={})
            copy.cache.clear()
            assert copy.model("m").forecast(given={}) == expected
            with pytest.raises(tsindex.TsindexError, match="read-only"):
                copy.index("i").refresh()
            replica.execute("SELECT pg_promote()")
            assert_follows_writes(copy.index("i"), replica)


def test_a_logical_replication_subscriber(start_server):
    cluster = start_server(wal_level="logical", wal_retrieve_retry_interval="50ms")
    with psycopg.connect(cluster.url, autocommit=True) as publisher:
        publisher.execute("CREATE DATABASE subscriber")
        publisher.execute(f"{CREATE}; ALTER TABLE readings ADD PRIMARY KEY (site, time)")
        publisher.execute("CREATE PUBLICATION p FOR TABLE readings")
        fill(publisher, np.random.default_rng(0))
        publisher.execute("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
        with psycopg.connect(cluster.url, dbname="subscriber", autocommit=True) as sql:
            db = tsindex.connect(sql)
            db.install()
            sql.execute(f"{CREATE} PARTITION BY RANGE (time); ALTER TABLE readings ADD PRIMARY KEY (site, time)")
            sql.execute("CREATE TABLE early PARTITION OF readings FOR VALUES FROM (0) TO (30)")
            sql.execute("CREATE TABLE late PARTITION OF readings DEFAULT")
            fill(sql, np.random.default_rng(1), "xy")
            index = db.create_index("i", **INDEX)
            sql.execute(f"CREATE SUBSCRIPTION s CONNECTION '{cluster.url}' PUBLICATION p WITH (create_slot = false)")
            rows = "SELECT * FROM readings WHERE site < 'x' ORDER BY site, time"
            for statement in [
                "SELECT",
                "INSERT INTO readings VALUES ('a', 60, 1, 2), ('d', 0, 3, 4)",
                "UPDATE readings SET a = random() WHERE time = 5",
                "UPDATE readings SET time = time + 61 WHERE site = 'b' AND time < 9",
                "DELETE FROM readings WHERE time BETWEEN 20 AND 22",
                "TRUNCATE readings",
            ]:
                publisher.execute(statement)
                wait_until(lambda: sql.execute(rows).fetchall() == publisher.execute(rows).fetchall())
                assert_exact(index, sql)
                index.refresh()
                assert_exact(index, sql)


@pytest.mark.parametrize("borrowed", [False, True])
def test_threads_share_a_handle_while_it_refreshes(db, sql, url, borrowed):
    indexed(db, sql)
    expected = scan(sql, QUERY, 30, match="windows", max_gap=5)
    with psycopg.connect(url, autocommit=True) as lent, tsindex.connect(lent if borrowed else url, threads=2) as shared:
        index = shared.index("i")

        model = shared.create_model("m", **MODEL)
        forecast = model.forecast(given={})

        def work(number):
            if number % 4 == 0:
                sql.execute("UPDATE readings SET a = a WHERE time = %s", [number // 2])
            if number % 12 == 0:
                shared.refresh()
            assert_same(index.nearest(QUERY, 30), expected)
            assert model.forecast(given={}) == forecast

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(72)))


def test_forked_workers_share_a_handle_and_leave_the_parent_its_connection(sql, url):
    with tsindex.connect(url, threads=2) as db:
        sql.execute(CREATE)
        fill(sql, np.random.default_rng(0), "ab", range(17_000))
        index = db.create_index("i", **INDEX)
        query = np.random.default_rng(1).normal(size=(40, 2)).cumsum(0)
        expected = index.nearest(query)

        def backend():
            with db.session() as session:
                return session.value("SELECT pg_backend_pid()")

        def work():
            assert backend() != parents
            index.rebuild()
            assert index.nearest(query) == expected
            db.close()

        parents = backend()
        assert [succeeded(worker) for worker in [forked(work) for _ in range(3)]] == [True] * 3
        assert backend() == parents
        assert index.nearest(query) == expected


def test_a_handle_outlives_its_connection(db, sql):
    index = indexed(db, sql)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tsindex'"
    assert sql.execute(f"SELECT pg_terminate_backend(pid) {others}").rowcount
    wait_until(lambda: not sql.execute(f"SELECT {others}").rowcount)
    assert_follows_writes(index, sql)


def test_a_publication_of_all_tables_stops_nothing(db, sql):
    """PostgreSQL refuses to update or delete from a published table that has no replica identity."""
    sql.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    index = indexed(db, sql, f"{CREATE}; ALTER TABLE readings REPLICA IDENTITY FULL")
    model = db.create_model("m", **MODEL)
    assert_follows_writes(index, sql)
    model.drop_event(model.add_event("a", 50, 55, factor=0))
    db.drop_model("m")
    db.drop_index("i")
    assert db.status() == []
