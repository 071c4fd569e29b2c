"""Searches and builds on Dask workers in separate processes, on loopback."""

import os
import signal
import threading

import numpy as np
import psycopg
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

import tsindex
from tsindex import cache
from tsindex.search import cluster, maintenance, segments

distributed = pytest.importorskip("distributed")

QUERY = np.random.default_rng(9).normal(size=(9, 2))


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as local, distributed.Client(local, set_as_default=False) as client:
        yield client


@pytest.fixture
def index(url, sql, client, monkeypatch):
    monkeypatch.setattr(segments, "MOST_ROWS", 100)
    monkeypatch.setattr(maintenance, "_ONE_SCAN_BYTES", 0)
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abcdefgh", range(250))
    with tsindex.connect(url, cluster=client.scheduler.address) as db, monkeypatch.context() as here:
        here.setattr(maintenance, "_read_batch", lambda *args: pytest.fail("built by the caller"))
        created = db.create_index("i", **COLUMNS, match="windows", normalize="none")
        here.undo()
        yield created


def test_workers_keep_disjoint_shares(index, sql, client):
    client.run(lambda: cache.process_cache()._entries.clear())
    assert_same(index.nearest(QUERY, 20), scan(sql, QUERY, 20, match="windows"))
    first, second = client.run(lambda: {name.partition(".")[0] for name in cache.process_cache()._entries}).values()
    assert first
    assert second
    assert first.isdisjoint(second)
    assert len(first | second) == sql.execute("SELECT count(*) FROM tsindex._segments").fetchone()[0]


def test_workers_search_the_coarse_tier(url, sql, client):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab", range(9000))
    index = tsindex.connect(url, cluster=client).create_index("i", **COLUMNS, match="windows", normalize="none")
    fill(sql, np.random.default_rng(1), "c", range(100))
    _, tier, *_ = index.explain(QUERY)
    assert (tier.stage, tier.candidates) == ("coarse tier", 18_100 - 3 * 8)
    client.run(lambda: cache.process_cache().clear())
    assert_same(index.nearest(QUERY), scan(sql, QUERY, match="windows"))


def test_answers_are_those_of_the_callers_snapshot(index, url, sql, client):
    with psycopg.connect(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("UPDATE readings SET a = 0, b = 0 WHERE site = 'c' AND time < 30")
        sql.execute("UPDATE readings SET a = -a WHERE site = 'd'")
        index.rebuild()
        mine = tsindex.connect(connection, cluster=client).index("i")
        assert_same(mine.nearest(QUERY, 20), scan(connection, QUERY, 20, match="windows"))


def test_workers_share_the_search_for_motifs_and_discords(index, db, sql, client, monkeypatch):
    monkeypatch.setattr(cluster, "_LEAST_QUERIES_EACH", 1)
    fill(sql, np.random.default_rng(1), "ab", range(250, 260))
    for options in ({}, {"among": ["a", "b"], "within_series": True}):
        assert index.motifs(20, **options) == db.index("i").motifs(20, **options)
        assert index.discords(20, **options) == db.index("i").discords(20, **options)
    assert all(client.run(lambda: cache.process_cache().get("candidates")[0]).values())


def test_a_worker_that_dies_during_a_query_changes_nothing(index, sql, client):
    expected = scan(sql, QUERY, 20, match="windows")
    victim = next(iter(client.run(os.getpid).values()))
    # Stopped, it takes its share and never answers, so it dies with the query in its hands.
    os.kill(victim, signal.SIGSTOP)
    threading.Timer(1, os.kill, [victim, signal.SIGKILL]).start()
    assert_same(index.nearest(QUERY, 20), expected)
