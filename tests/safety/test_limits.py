"""Past a limit, the refusal comes before the memory is spent. Ctrl-C stops long work and leaves the handle usable."""

import os
import resource
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import psycopg
import pytest
from safety.common import INDEX, MODEL, PATIENCE, QUERY, assert_exact, forked, indexed, succeeded, wait_until
from table_scan import CREATE

import tsindex
from tsindex import limits


@pytest.mark.skipif(not psutil.LINUX, reason="needs a cap on address space")
def test_limits_are_refused_under_a_cap_on_memory(db, sql):
    index, model = indexed(db, sql), db.create_model("m", **MODEL)
    index.nearest(QUERY)
    columns = [f"c{place}" for place in range(limits.CHANNELS + 1)]
    sql.execute(f"CREATE TABLE wide (time int, {', '.join(f'{name} int' for name in columns)})")
    wide = {"table": "wide", "time": "time"}

    def huge(*shape):
        return np.broadcast_to(1.0, shape)

    calls = [
        lambda: index.nearest(huge(limits.QUERY_LENGTH + 1, 2)),
        lambda: index.nearest(huge(10**9, 2)),
        lambda: index.nearest(QUERY, limits.MATCHES + 1),
        lambda: index.nearest(QUERY, 10**30),
        lambda: tsindex.dtw(huge(2, limits.CHANNELS + 1), huge(2, limits.CHANNELS + 1)),
        lambda: tsindex.dtw(huge(2, 10**9), huge(2, 10**9)),
        lambda: tsindex.align(huge(10**5), huge(10**5)),
        lambda: db.create_index("j", **wide, channels=columns),
        lambda: db.create_model("n", **MODEL | {"horizon": limits.HORIZON + 1}),
        lambda: db.create_model("n", **wide, target=columns, groups=[columns[: limits.GROUP_SIZE + 1]]),
        lambda: model.forecast(limits.HORIZON + 1),
        lambda: model.forecast(10**30),
        lambda: model.backtest(horizon=10**9),
        lambda: model.sample(10**12),
    ]

    def refuse_all():
        cap = psutil.Process().memory_info().vms + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for call in calls:
            with pytest.raises(tsindex.LimitError, match="above the limit of"):
                call()
        # These are not limited, and cost no more than the data does.
        assert index.nearest(QUERY, radius=10**18) == index.nearest(QUERY, radius=4)
        assert len(index.nearest(QUERY, limits.MATCHES)) < 180
        assert len(index.stretch("a", length=10**18)) == 60

    assert succeeded(forked(refuse_all))
    assert [row.name for row in db.status()] == ["i", "m"]


def test_a_large_table_is_not_read_whole_for_a_search(db, sql, monkeypatch):
    index = indexed(db, sql)
    monkeypatch.setattr(limits, "UNBUILT_TABLE_BYTES", 1)
    sql.execute("VACUUM FULL readings")
    with pytest.raises(tsindex.LimitError, match="tsindex refresh"):
        index.nearest(QUERY)
    index.refresh()
    assert_exact(index, sql)


@contextmanager
def interrupted(when):
    """Expects Ctrl-C, which is pressed once `when()` holds, to stop the block and any threads that it started."""

    def press():
        wait_until(lambda: over.is_set() or when())
        if not over.is_set():
            os.kill(os.getpid(), signal.SIGINT)

    # A test run that a shell put in the background starts with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    over, began = threading.Event(), time.monotonic()
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        over.set()
        signal.signal(signal.SIGINT, previous)
    wait_until(is_idle)
    assert time.monotonic() - began < PATIENCE


def is_idle():
    used = time.process_time()
    time.sleep(0.05)
    return time.process_time() - used < 0.005


def has_worked():
    began = time.process_time()
    return lambda: time.process_time() > began + 0.3


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_search_that_would_take_hours(sql, url, threads):
    sql.execute(f"{CREATE}; INSERT INTO readings SELECT 'a', t, random(), random() FROM generate_series(1, 60000) t")
    with tsindex.connect(url, threads=threads) as db:
        index = db.create_index("i", **INDEX)
        before = index.nearest(QUERY)
        with interrupted(has_worked()):
            index.nearest(np.random.default_rng(0).random((20_000, 2)), radius=20_000, p=3)
        assert index.nearest(QUERY) == before


def test_ctrl_c_stops_one_long_distance():
    a, b = np.random.default_rng(0).random((2, 1_000_000))
    tsindex.dtw(a[:99], b[:99], p=3)
    with interrupted(has_worked()):
        tsindex.dtw(a, b, p=3)


def test_ctrl_c_stops_calls_that_wait_for_the_server(db, sql, url, tmp_path):
    (tmp_path / "r.csv").write_text("site,time,a,b\nz,1,1,1\n")
    index, model = indexed(db, sql), db.create_model("m", **MODEL)
    sql.execute("UPDATE readings SET a = 0 WHERE time = 3")
    before = db.status()
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK readings")
        for call in [
            lambda: index.nearest(QUERY),
            lambda: db.load(tmp_path / "r.csv", "readings", "append"),
            lambda: db.create_index("j", **INDEX),
            lambda: db.drop_index("i"),
            db.refresh,
            model.rebuild,
            model.backtest,
        ]:
            with interrupted(lambda: sql.execute(waiting).rowcount):
                call()
            assert not sql.execute(waiting).rowcount
    assert db.status() == before
    assert_exact(index, sql)
