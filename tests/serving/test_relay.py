"""The relay as it is run: turned on and off, with workers that come and go, and callers that give up."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import psycopg
import pytest
from click.testing import CliRunner
from fixtures.pgbouncer import pooled
from fixtures.relay import answering
from interfaces import sql_nearest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from safety.common import PATIENCE, QUERY, wait_until
from serving.common import assert_relayed, connect, queued, scrape
from table_scan import fill

import tsindex
from benchmarks.relay import asking_for_passwords, serving
from benchmarks.support import new_database
from tsindex import refreshing
from tsindex.cli.main import main
from tsindex.search import requests
from tsindex.serving.log import Log
from tsindex.serving.loop import RefreshLoop
from tsindex.serving.metrics import Metrics
from tsindex.serving.searches import SearchService


def sql_search(connection):
    return connection.execute("SELECT tsindex.sql_search()").fetchone()[0]


@pytest.fixture
def endless(monkeypatch):
    """Make the next search run until it is abandoned. Gives the events of its start and its end."""
    answer, started, ended = requests.answer, threading.Event(), threading.Event()

    def run(host, *arguments):
        if started.is_set():
            return answer(host, *arguments)
        started.set()
        try:
            with host.session() as session:
                wait_until(session.poll)
        finally:
            ended.set()

    monkeypatch.setattr(requests, "answer", run)
    return started, ended


def test_with_no_worker_a_small_search_is_scanned_and_a_large_one_says_what_to_start(managed, owner, reader):
    assert sql_search(reader) == "plpgsql"
    with pytest.raises(psycopg.errors.ProgramLimitExceeded) as caught:
        sql_nearest(reader, "i", QUERY)
    assert caught.value.diag.message_hint.startswith("start a worker with `tsindex serve`")
    assert_relayed(owner)
    assert queued(owner) == 0
    assert "`tsindex serve` has started and compiled" in tsindex.connect(reader).status()[0].problem
    with answering(managed.owner):
        assert_relayed(reader)
        [status] = tsindex.connect(reader).status()
        assert (status.sql_search, status.problem) == ("worker", None) and status.heartbeat_at
    assert sql_search(reader) == "plpgsql"


@pytest.mark.parametrize("how", ["timeout", "cancel", "terminate"])
def test_a_caller_that_gives_up_stops_its_search(managed, owner, reader, worker, endless, how):
    started, ended = endless
    reader.execute(f"SET statement_timeout = {300 if how == 'timeout' else 0}")
    with ThreadPoolExecutor() as pool, connect(managed.admin) as admin:
        search = pool.submit(sql_nearest, reader, "i", QUERY)
        assert started.wait(PATIENCE)
        if how != "timeout":
            admin.execute(f"SELECT pg_{how}_backend(%s)", [reader.info.backend_pid])
        assert search.exception(PATIENCE).sqlstate == ("57P01" if how == "terminate" else "57014")
    assert ended.wait(PATIENCE) and queued(owner) == 0
    if how != "terminate":
        reader.execute("RESET statement_timeout")
        assert_relayed(reader)
        assert not owner.execute("SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = %s",
                                 [reader.info.backend_pid]).rowcount  # fmt: skip


def test_another_worker_takes_over_a_search(managed, reader, endless):
    with ThreadPoolExecutor() as pool:
        first = answering(managed.owner)
        first.__enter__()
        search = pool.submit(assert_relayed, reader)
        assert endless[0].wait(PATIENCE)
        with answering(managed.owner):
            first.__exit__(None, None, None)
            search.result(PATIENCE)


def test_the_command_serves_until_it_is_killed_in_a_search(managed, owner, reader):
    with serving(managed.owner, "--every=0.2s") as process, ThreadPoolExecutor() as pool:
        assert_relayed(reader)
        assert psutil.CONN_LISTEN not in [socket.status for socket in psutil.Process(process.pid).net_connections()]
        owner.execute("UPDATE readings SET a = a + 1")
        assert any("searches from SQL: 1," in line for line in process.stderr)
        wait_until(lambda: tsindex.connect(owner).status()[0].pending == 0)
        # With so long a query and so large a k, the search takes minutes.
        fill(owner, np.random.default_rng(1), "z", range(12_000))
        search = pool.submit(sql_nearest, reader, "i", np.zeros((6000, 2)), k=1000, radius=6000, p=3)
        wait_until(lambda: owner.execute("SELECT FROM tsindex._relay_requests WHERE state = 'taken'").rowcount)
        process.kill()
        killed = time.monotonic()
        assert "tsindex serve" in search.exception(PATIENCE).diag.message_hint
        # This is before its heartbeat could have expired.
        assert time.monotonic() - killed < 3 and queued(owner) == 0


def test_a_frozen_worker_is_given_up(managed, owner, reader):
    owner.execute("INSERT INTO tsindex._workers VALUES (gen_random_uuid(), now() - interval '4.7 s', pg_backend_pid())")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        sql_nearest(reader, "i", QUERY)


def test_a_long_refresh_or_search_holds_up_no_search(managed, reader, endless, monkeypatch):
    log, is_refreshing, may_end = Log(lambda entry: None), threading.Event(), threading.Event()

    def refresh_slowly(host, catalog, name):
        with host.session() as session, session.transaction():
            session.fetch("SELECT FROM tsindex._indexes FOR UPDATE")
            is_refreshing.set()
            may_end.wait(PATIENCE)
        raise SystemExit

    monkeypatch.setattr(refreshing, "attempt", refresh_slowly)
    loop = RefreshLoop(log, companions=[SearchService(log)])
    with ThreadPoolExecutor() as pool, connect(managed.reader) as other:
        pool.submit(loop.run, lambda: tsindex.connect(managed.owner, threads=1), 1)
        try:
            wait_until(lambda: is_refreshing.is_set() and sql_search(reader) == "worker")
            pool.submit(sql_nearest, other, "i", QUERY)
            assert endless[0].wait(PATIENCE)
            assert_relayed(reader)
            assert not endless[1].is_set()
        finally:
            may_end.set()


def test_lost_connections_are_opened_again(managed, owner, reader, worker):
    assert_relayed(reader)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'tsindex%'"
    with connect(managed.admin) as admin:
        assert admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}").rowcount >= 3
    wait_until(lambda: [entry.event for entry in worker].count("listening") == 2)
    assert_relayed(reader)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_segments_that_the_worker_cannot_see_come_from_the_caller(
    managed, owner, reader, worker, monkeypatch, is_coarse
):
    index = tsindex.connect(owner).index("i")
    if is_coarse:
        for name, value in {
            "segments.LEAST_COARSE_VALUES": 1,
            "segments.MOST_ROWS": 70,
            "tiers._ROWS_PER_MATCHED_ROW": 0,
        }.items():
            monkeypatch.setattr(f"tsindex.search.{name}", value)
        index.rebuild()
    with reader.transaction():
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SELECT FROM readings")
        owner.execute("UPDATE readings SET a = -a")
        index.rebuild()
        assert_relayed(reader)
    with owner.transaction(force_rollback=True):
        owner.execute("SET LOCAL tsindex.max_scan_cost = 0; UPDATE readings SET b = -b")
        index.rebuild()
        assert_relayed(owner)
    assert_relayed(reader)


def test_a_worker_fetches_whole_segments_once_it_has_their_coarse_tier(managed, owner, reader, worker, monkeypatch):
    monkeypatch.setattr("tsindex.search.segments.LEAST_COARSE_VALUES", 1)
    monkeypatch.setattr("tsindex.search.tiers._ROWS_PER_MATCHED_ROW", 0)
    tsindex.connect(owner).index("i").rebuild()
    assert_relayed(reader)
    monkeypatch.setattr("tsindex.search.tiers.fetch_rows", None)
    assert_relayed(reader)


def test_searches_are_counted_by_outcome(managed, reader):
    entries, metrics = [], Metrics()
    service = SearchService(Log(entries.append), metrics)
    with tsindex.connect(managed.owner) as db, metrics.served("127.0.0.1", 0) as port:
        with service.running(db):
            wait_until(lambda: entries)
            assert_relayed(reader)
            with pytest.raises(psycopg.errors.InvalidParameterValue):
                sql_nearest(reader, "i", QUERY, k=-1)
        service.after_round(db)
        figures = scrape(port)
    assert [figures["tsindex_search_seconds_count", outcome] for outcome in ("answered", "failed")] == [1, 1]
    assert (entries[-1].event, entries[-1].searches) == ("searches", 2)


def test_discords_and_motifs(managed, owner, reader):
    with pytest.raises(psycopg.Error, match="start a worker with `tsindex serve`"):
        reader.execute("SELECT tsindex.discords('i', 5)")
    with answering(managed.owner):
        for kind in ("discords", "motifs"):
            rows = reader.execute(f"SELECT series, start_at::int, distance FROM tsindex.{kind}('i', 5, k => 3)")
            found = getattr(tsindex.connect(owner).index("i"), kind)(length=5, k=3)
            assert found and rows.fetchall() == [(one.series, one.start, one.distance) for one in found]


def test_long_messages_in_a_hostile_database(managed, owner):
    database = owner.info.dbname
    owner.execute("ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON readings USING (site <> 'a')")
    fill(owner, np.random.default_rng(1), ["é'\\"], range(1500))
    for setting in [
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
        "bytea_output = escape",
        "array_nulls = off",
        "search_path = public, pg_catalog",
    ]:
        owner.execute(f"ALTER DATABASE {database} SET {setting}")
    with answering(managed.owner), connect(managed.reader) as reader:
        assert_relayed(reader, k=400)


def test_twenty_clients_of_two_workers_and_one_behind_a_pooler(server, managed, logins, owner):
    def search(_):
        with connect(managed.reader) as reader:
            return [sql_nearest(reader, "i", QUERY) for _ in range(3)]

    with pooled(server, managed.admin) as url, answering(url) as log, ThreadPoolExecutor(20) as pool:
        assert "by polling" in log[0].message
        [expected, *_] = search(0)
        with answering(managed.owner):
            assert list(pool.map(search, range(20))) == [[expected] * 3] * 20
    assert queued(owner) == 0


def test_the_commands_that_turn_it_on_and_off(managed, logins, owner, reader, worker, monkeypatch):
    def install(*options, status=0):
        result = CliRunner().invoke(main, ["install", "--db", managed.owner, *options], catch_exceptions=False)
        assert result.exit_code == status and logins.relay["password"] not in result.output, result.output
        return result.output

    for wrong, words in [
        ({"password": "wrong"}, "password authentication failed"),
        ({"password": ""}, "must provide a password"),
        ({"dbname": "postgres"}, "names another database"),
    ]:
        assert words in install("--relay", make_conninfo(managed.relay, **wrong), status=1)
    assert "not valid" in install("--relay", f"postgresql://x:{logins.relay['password']}@[", status=1)
    with reader.transaction():
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM readings")
        install("--relay", managed.relay)
        assert_relayed(reader)

    install("--no-relay")
    assert sql_search(reader) == "plpgsql"
    assert not owner.execute(
        "SELECT WHERE has_schema_privilege(%s, 'tsindex', 'USAGE')", [logins.relay["user"]]
    ).rowcount
    with pytest.raises(psycopg.errors.ProgramLimitExceeded) as caught:
        sql_nearest(reader, "i", QUERY)
    assert caught.value.diag.message_hint.startswith("run `tsindex install --relay URL`")
    with pytest.raises(tsindex.AccessError):
        tsindex.connect(reader).install(relay=managed.relay)

    assert "has rights" in install("--relay", managed.owner)
    settings = conninfo_to_dict(managed.relay)
    password = settings.pop("password")
    with pytest.raises(tsindex.InputError, match="TSINDEX_RELAY_PASSWORD"):
        tsindex.connect(owner).install(relay=make_conninfo(**settings))
    monkeypatch.setenv("TSINDEX_RELAY_PASSWORD", password)
    assert "has rights" not in install("--relay", make_conninfo(**settings))
    assert_relayed(reader)


def test_a_url_with_rights_gives_way_to_a_role_made_without_any(server, managed, logins, owner, reader, worker):
    def made():
        return [name for (name,) in owner.execute("SELECT rolname FROM pg_roles WHERE rolname ~ '^tsindex_relay_'")]

    def connected_as():
        assert_relayed(reader)
        return reader.execute("SELECT * FROM links.dblink('tsindex_relay', 'SELECT user') found (role text)").fetchone()

    db, name = tsindex.connect(owner), logins.owner["user"]
    owner.execute(f"REVOKE CONNECT ON DATABASE {owner.info.dbname} FROM PUBLIC")
    with connect(managed.admin) as admin, ExitStack() as stack:
        admin.execute(f"ALTER ROLE {name} CREATEROLE")
        stack.callback(admin.execute, f"ALTER ROLE {name} NOCREATEROLE")
        # So far the server would not ask a new role for its password, and dblink refuses that.
        assert db.install(relay=managed.owner) and made() == []
        stack.enter_context(asking_for_passwords(server.cluster))

        assert db.install(relay=managed.owner) and not db.install(relay=managed.owner)
        [first] = made()
        assert connected_as() == (first,)
        assert logins.owner["password"] not in owner.execute("SELECT connection FROM tsindex._relay").fetchone()[0]
        admin.execute(f"ALTER ROLE {first} PASSWORD 'changed'")
        assert db.install(relay=managed.owner)
        [second] = made()
        assert connected_as() == (second,) != (first,)

        for remove in (lambda: db.install(relay=False), db.uninstall):
            db.install(relay=managed.owner)
            assert made() and remove() and made() == []


@pytest.mark.parametrize("command", [["uninstall"], ["install", "--no-relay"]])
def test_a_role_that_is_kept_is_named(managed, logins, command):
    first, again = (CliRunner().invoke(main, [*command, "--db", managed.owner]) for _ in range(2))
    assert f'kept the relay\'s role "{logins.relay["user"]}"' in first.stderr
    assert (first.exit_code, again.exit_code) == (0, 0) and "kept" not in again.stderr


def test_it_needs_dblink_and_this_server(managed, start_server, logins):
    other = start_server()
    with connect(managed.admin) as admin, connect(other.url) as elsewhere:
        elsewhere.execute(f"CREATE DATABASE {admin.info.dbname}")
        with tsindex.connect(other.url) as db:
            assert db.install(relay=other.url) and not db.install(relay=other.url)
        namesake = make_conninfo(other.url, dbname=admin.info.dbname)
        with tsindex.connect(namesake) as db, pytest.raises(tsindex.InputError, match="leads to another server"):
            db.install(relay=managed.admin)
        admin.execute("DROP EXTENSION dblink")
    with tsindex.connect(managed.owner) as db, pytest.raises(tsindex.AccessError, match="CREATE EXTENSION dblink"):
        db.install(relay=managed.relay)


def test_a_relay_that_cannot_connect_warns_and_scans(managed, owner, worker):
    owner.execute("UPDATE tsindex._relay SET connection = connection || ' password=wrong'")
    notices = []
    owner.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert_relayed(owner)
    assert notices == ["the relay cannot reach this database"]


def test_it_survives_a_dump_and_uninstalls(server, pg_bin, managed, logins, owner, worker):
    dump = subprocess.check_output([pg_bin / "pg_dump", managed.admin])
    with new_database(server.url, f"OWNER {logins.owner['user']}") as url:
        subprocess.run([pg_bin / "psql", "-Xq", "-vON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True)
        with connect(make_conninfo(url, **logins.reader)) as reader:
            reader.execute("SET tsindex.max_scan_cost = 0")
            # The original's worker is alive, and must not be the one to answer.
            with pytest.raises(psycopg.errors.ProgramLimitExceeded):
                sql_nearest(reader, "i", QUERY)
            with answering(make_conninfo(url, **logins.owner)), tsindex.connect(url) as db:
                assert_relayed(reader)
                assert db.uninstall()
            left = "SELECT FROM pg_shdepend, pg_database d WHERE refobjid = %s::regrole AND dbid = d.oid"
            assert not reader.execute(f"{left} AND datname = current_database()", [logins.relay["user"]]).rowcount
