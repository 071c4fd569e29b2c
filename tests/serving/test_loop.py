"""The worker's loop, and what an operator sees of it."""

import csv
import io
import json
import os
import re
import signal
import socket

import psutil
import pytest
from click.testing import CliRunner
from safety.common import indexed
from serving.common import scrape

import tsindex
from tsindex import jit
from tsindex.cli.main import main
from tsindex.serving.log import Log
from tsindex.serving.loop import Companion, RefreshLoop
from tsindex.serving.metrics import Metrics


@pytest.fixture
def behind(db, sql):
    """Index "i", with two changes of which the older has waited a minute."""
    indexed(db, sql)
    for time in (100, 101):
        sql.execute("INSERT INTO readings VALUES ('a', %s, 1, 2)", [time])
    sql.execute("UPDATE tsindex._changes SET changed_at = now() - interval '1 min' WHERE starts[1] = 100")
    return sql.execute("SELECT count(*) FROM readings").fetchone()[0]


@pytest.fixture
def run_one_round(url, monkeypatch):
    """Run `tsindex refresh --every`, call `then` after its first round, and stop it with SIGTERM."""

    def run(*options, then=lambda: None):
        run_round = RefreshLoop.run_round

        def run_and_stop(loop, db):
            run_round(loop, db)
            then()
            os.kill(os.getpid(), signal.SIGTERM)

        monkeypatch.setattr(RefreshLoop, "run_round", run_and_stop)
        return CliRunner().invoke(main, ["refresh", "--every", "1h", "--db", url, *options], catch_exceptions=False)

    return run


def test_the_log_as_text_and_the_heartbeat(db, behind, run_one_round):
    assert db.status()[0].heartbeat_at is None
    result = run_one_round()
    assert (result.exit_code, result.stdout) == (0, "")
    assert db.status()[0].heartbeat_at
    assert re.search(rf"index i: refreshed \([\d.]+ s, changes 2, lag \d\d+\.\d s, rows {behind}\)", result.stderr)


@pytest.mark.parametrize("output_format", ["json", "csv"])
def test_the_log_as_data(behind, run_one_round, output_format):
    text = run_one_round("--format", output_format).stdout
    entries = list(map(json.loads, text.splitlines()) if output_format == "json" else csv.DictReader(io.StringIO(text)))
    assert [entry["event"] for entry in entries] == ["started", "refresh", "stopped"]
    entry = entries[1]
    assert (entry["name"], entry["outcome"], int(entry["changes"]), int(entry["rows"])) == ("i", "refreshed", 2, behind)
    assert 0 < float(entry["seconds"]) < float(entry["lag_seconds"]) - 59


@pytest.mark.parametrize("is_worker", [False, True])
def test_compiling_is_logged_once_without_a_terminal(url, run_one_round, monkeypatch, tmp_path, is_worker):
    def compile_twice(host):
        double = jit.kernel(lambda number: 2 * number)
        assert double(1) == double(1.0)
        return []

    monkeypatch.setenv("TSINDEX_KERNELS", str(tmp_path / "kernels"))
    monkeypatch.setattr("tsindex.refreshing.list_jobs", compile_twice)
    result = run_one_round() if is_worker else CliRunner().invoke(main, ["refresh", "--db", url])
    assert result.exit_code == 0 and result.stderr.count("compiling kernels") == 1


def test_metrics_are_served_on_loopback(behind, run_one_round):
    seen = {}

    def look():
        (address,) = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        seen.update(scrape(address.port), host=address.ip)

    run_one_round("--metrics-port", "0", then=look)
    assert seen["host"] == "127.0.0.1"
    assert seen["tsindex_refreshes_total", "index", "i", "refreshed"] == 1
    assert seen["tsindex_lag_seconds", "index", "i"] > 60
    assert seen["tsindex_pending_changes", "index", "i"] == seen["tsindex_problem", "index", "i"] == 0


def test_a_port_that_is_taken_is_an_error(run_one_round):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_one_round("--metrics-port", str(taken.getsockname()[1]))
    assert result.exit_code == 1 and "already in use; choose another --metrics-port" in result.stderr


def test_a_failure_is_reported_until_its_index_is_dropped(db, sql, behind):
    entries, metrics = [], Metrics()
    loop = RefreshLoop(Log(entries.append), metrics)
    sql.execute("DROP TABLE readings")
    with metrics.served("127.0.0.1", 0) as port:
        loop.run_round(db)
        assert [(entry.outcome, "dropped" in entry.error) for entry in entries] == [("failed", True)]
        assert scrape(port)["tsindex_problem", "index", "i"] == 1
        db.drop_index("i")
        loop.run_round(db)
        assert not [labels for labels in scrape(port) if "i" in labels]


def test_work_after_a_round_cannot_stop_the_loop(db, behind):
    entries, pending = [], []
    failing, looking = Companion(), Companion()
    failing.after_round = lambda db: 1 / 0
    looking.after_round = lambda db: pending.append(db.status()[0].pending)
    RefreshLoop(Log(entries.append), companions=[failing, looking]).run_round(db)
    assert entries[-1].error == "ZeroDivisionError: division by zero"
    assert pending == [0]


def test_a_role_that_may_not_refresh_is_told_so_before_any_other_work_starts(url, sql, make_role):
    role, started, companion = make_role(), [], Companion()
    companion.running = started.append
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with pytest.raises(tsindex.AccessError, match=rf"may not run a worker.*tsindex.grant\('refresh', '{role.name}'\)"):
        RefreshLoop(Log(print), companions=[companion]).run(lambda: tsindex.connect(role.url(url)), 1)
    assert started == []
