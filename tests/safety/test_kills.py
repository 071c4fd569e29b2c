"""`kill -9` at a random point loses nothing that was committed, and the next run needs no repair."""

import itertools
import time
from collections import Counter
from contextlib import suppress
from multiprocessing import Value

import numpy as np
import psycopg
import pytest
from fixtures.servers import kill_server
from modes import LONG
from safety.common import (
    INDEX,
    MODEL,
    assert_equals_a_clean_fit,
    assert_exact,
    forked,
    indexed,
    succeeded,
    wait_until,
)
from table_scan import CREATE, fill

import tsindex
from tsindex.search import maintenance, segments

KILLS = 40 if LONG else 3
SERVER_KILLS = 40 if LONG else 2


def kills(sql, prepare, work):
    """Yields after each of `KILLS` runs of `work` that were killed before they ended, and after any that ended."""
    rng, killed = np.random.default_rng(0), 0
    connections = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type LIKE 'client%'"
    prepare()
    began = time.monotonic()
    assert succeeded(forked(work))
    seconds = time.monotonic() - began
    yield
    while killed < KILLS:
        prepare()
        earlier = set(sql.execute(connections))
        process = forked(work)
        process.join(rng.uniform(0.1, 1) * seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        killed += process.exitcode == -9
        seconds *= 1.05 if process.exitcode else 0.7
        wait_until(lambda: set(sql.execute(connections)) <= earlier)  # noqa: B023
        yield


@pytest.fixture
def small_segments(monkeypatch):
    """So that a build takes many statements."""
    monkeypatch.setattr(segments, "MOST_ROWS", 20)
    monkeypatch.setattr(maintenance, "_ONE_SCAN_BYTES", 0)


def test_a_load_is_all_or_nothing(db, sql, tmp_path):
    path, rows = tmp_path / "r.csv", 20_000
    path.write_text("site,time,a,b\n" + "".join(f"z,{time},{time % 7}.5,0.25\n" for time in range(rows)))
    index, modes, seen = indexed(db, sql), itertools.cycle(["append", "replace"]), Counter()
    mode = [None]

    def prepare():
        mode[0] = next(modes)
        sql.execute("DELETE FROM readings")
        fill(sql, np.random.default_rng(0))
        index.refresh()

    for _ in kills(sql, prepare, lambda: db.load(path, "readings", mode[0])):
        old, new = sql.execute(
            "SELECT count(*) FILTER (WHERE site < 'z'), count(*) FILTER (WHERE site = 'z') FROM readings"
        ).fetchone()
        assert (old, new) in [(180, 0), (180 * (mode[0] == "append"), rows)]
        seen[new] += 1
        if not new:
            assert_exact(index, sql)
            assert db.load(path, "readings", mode[0]) == rows
        assert len(index.stretch("z")) == rows
    print(seen)


def test_a_build_can_be_run_again(db, sql, small_segments):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    seen = Counter()
    for _ in kills(sql, lambda: db.drop_index("i", if_exists=True), lambda: db.create_index("i", **INDEX)):
        state = next(("built" if row.refreshed_at else "declared" for row in db.status()), "absent")
        seen[state] += 1
        sql.execute("UPDATE readings SET a = random() WHERE time = 5")
        if state != "absent":
            assert_exact(db.index("i"), sql)
        if state != "built":
            db.create_index("i", **INDEX)
        assert_exact(db.index("i"), sql)
        assert db.status()[0].problem is None
    print(seen)


def test_a_refresh_of_an_index(db, sql, small_segments):
    index, seen = indexed(db, sql), Counter()
    for _ in kills(sql, lambda: sql.execute("UPDATE readings SET a = random() WHERE time % 9 = 0"), index.refresh):
        assert_exact(index, sql)
        seen.update(row.outcome for row in db.refresh())
        assert_exact(index, sql)
        assert (db.status()[0].pending, db.status()[0].problem) == (0, None)
    assert set(seen) <= {"refreshed", "current"}
    print(seen)


def test_a_refresh_of_a_model(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    model, seen = db.create_model("m", **MODEL), Counter()

    def prepare():
        sql.execute("INSERT INTO readings SELECT site, max(time) + 1, random(), 1 FROM readings GROUP BY site")
        sql.execute("UPDATE readings SET a = random() WHERE time = 40")

    for _ in kills(sql, prepare, model.refresh):
        assert sql.execute("SELECT count(*), count(DISTINCT issued_at) FROM tsindex.forecasts").fetchone() == (9, 1)
        seen.update(row.outcome for row in db.refresh())
        assert_equals_a_clean_fit(db, sql)
    assert set(seen) <= {"refreshed", "current"}
    print(seen)


def test_the_server(start_server):
    cluster, rng, committed = start_server(), np.random.default_rng(0), Value("q", 59, lock=False)
    with tsindex.connect(cluster.url) as db:
        db.install()
        with psycopg.connect(cluster.url, autocommit=True) as sql:
            index = indexed(db, sql)
        db.create_model("m", **MODEL)

        def write():
            with suppress(psycopg.OperationalError), psycopg.connect(cluster.url, autocommit=True) as writer:
                append = "INSERT INTO readings SELECT 'a', max(time) + 1, random(), 1 FROM readings RETURNING time"
                while True:
                    (committed.value,) = writer.execute(append).fetchone()
                    writer.execute("UPDATE readings SET a = random() WHERE time = floor(random() * 60)")
                    time.sleep(0.01)

        def refresh():
            with suppress(tsindex.ServerError):
                while True:
                    db.refresh()

        for _ in range(SERVER_KILLS):
            workers, before = [forked(write), forked(refresh)], committed.value
            wait_until(lambda: committed.value > before + 2)  # noqa: B023
            time.sleep(rng.uniform(0, 0.15))
            kill_server(cluster)
            assert all(map(succeeded, workers))
            cluster.start()
            with psycopg.connect(cluster.url, autocommit=True) as sql:
                assert sql.execute("SELECT max(time) FROM readings").fetchone()[0] >= committed.value
                assert_exact(index, sql)
                assert [row.error for row in db.refresh()] == [None, None]
                assert_exact(index, sql)
                assert_equals_a_clean_fit(db, sql)
