"""The planner inside the server: turning it on, stopping it, and what it may touch."""

import subprocess
import threading

import numpy as np
import psycopg
import pytest
import table_scan
from click.testing import CliRunner
from interfaces import sql_nearest

import tsindex
from benchmarks.support import new_database
from tsindex.cli.main import main

QUERY = np.array([[0, 0], [1, 8], [2, 15], [1, 9], [0, 2.0]])


@pytest.fixture
def index(db, sql):
    sql.execute(table_scan.CREATE)
    table_scan.fill(sql, np.random.default_rng(0))
    return db.create_index("shapes", **table_scan.COLUMNS, match="windows")


@pytest.fixture
def planned(sql, python_path):
    tsindex.connect(sql).install(plpython=True, python_path=python_path)


def test_the_first_search_of_large_segments(db, sql, planned):
    sql.execute(table_scan.CREATE)
    table_scan.fill(sql, np.random.default_rng(0), times=range(6000))
    db.create_index("shapes", **table_scan.COLUMNS, match="windows", normalize="none")
    assert sql.execute("SELECT FROM tsindex._pages WHERE part = 'coarse'").rowcount
    expected = table_scan.scan(sql, QUERY, match="windows")
    table_scan.assert_same(sql_nearest(sql, "shapes", QUERY, typed=True), expected)


def test_one_command_turns_it_on_and_status_says_so(index, url, sql, python_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--db", url])
        assert result.exit_code == 0, result.output
        return result.output

    assert "plpgsql" in run("status")
    run("install", "--plpython", *(f"--python-path={folder}" for folder in python_path))
    assert "plpython" in run("status")
    sql.execute("SET tsindex.max_scan_cost = 0")
    table_scan.assert_same(sql_nearest(sql, "shapes", QUERY, typed=True), index.nearest(QUERY))
    sql.execute(
        "CREATE FUNCTION modules() RETURNS text[] LANGUAGE plpython3u AS 'import sys; return list(sys.modules)'"
    )
    assert "psycopg" not in sql.execute("SELECT modules()").fetchone()[0]
    sql.execute("SET tsindex.plpython = off")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        sql_nearest(sql, "shapes", QUERY)
    run("install", "--no-plpython")
    assert "plpgsql" in run("status")


def test_a_failed_check_says_why_and_changes_nothing(index, db, url, sql, python_path, make_role):
    with pytest.raises(tsindex.TsindexError, match=r"server's Python 3\.\d+ cannot import tsindex: No module named"):
        db.install(plpython=True, python_path=python_path[:1])
    with pytest.raises(tsindex.NotFoundError, match="cannot read folder /no/such"):
        db.install(plpython=True, python_path=["/no/such"])
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with tsindex.connect(role.url(url)) as plain, pytest.raises(tsindex.AccessError, match="as a superuser"):
        plain.install(plpython=True)
    assert db.status()[0].sql_search == "plpgsql"


def test_it_obeys_a_timeout_and_a_cancel(db, sql, planned):
    sql.execute("CREATE TABLE noise AS SELECT t AS time, random() AS a FROM generate_series(1, 100000) t")
    db.create_index("noise", table="noise", time="time", channels="a", match="windows")
    for threads in (1, 2):
        sql.execute(f"SET tsindex.threads = {threads}")
        quick = sql_nearest(sql, "noise", [0.5, 0.1, 0.9])
        # Unpruned, this has 10^13 cells, and would run for hours.
        endless = {"query": np.random.default_rng(0).random(10_000), "radius": 10_000}
        sql.execute("SET statement_timeout = '300ms'")
        with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
            sql_nearest(sql, "noise", **endless)
        sql.execute("RESET statement_timeout")
        threading.Timer(0.5, sql.cancel_safe).start()
        with pytest.raises(psycopg.errors.QueryCanceled, match="user request"):
            sql_nearest(sql, "noise", **endless)
        assert sql_nearest(sql, "noise", [0.5, 0.1, 0.9]) == quick


def test_a_callers_own_types_do_not_reach_the_planner(index, sql, planned):
    sql.execute("CREATE DOMAIN pg_temp.uuid AS int; CREATE DOMAIN public.uuid AS boolean")
    for path in ("public", "public, pg_catalog"):
        index.rebuild()
        sql.execute("DELETE FROM readings WHERE time = (SELECT max(time) FROM readings)")
        with sql.transaction():
            sql.execute(f"SET LOCAL search_path = {path}")
            table_scan.assert_same(sql_nearest(sql, "shapes", QUERY, typed=True), index.nearest(QUERY))
            assert sql.execute("SHOW search_path").fetchone() == (path,)


def test_it_survives_dump_and_restore_and_uninstalls(index, db, url, planned, server, pg_bin):
    dump = subprocess.check_output([pg_bin / "pg_dump", url])
    with new_database(server.url) as copy, psycopg.connect(copy, autocommit=True) as restored:
        subprocess.run([pg_bin / "psql", "-Xq", "-vON_ERROR_STOP=1", copy], input=dump, check=True, capture_output=True)
        assert restored.execute("SELECT tsindex.sql_search()").fetchone() == ("plpython",)
        table_scan.assert_same(sql_nearest(restored, "shapes", QUERY, typed=True), index.nearest(QUERY))
    assert db.uninstall()


def test_both_ways_work_on_a_standby(start_server, python_path):
    primary = start_server()
    with tsindex.connect(primary.url, threads=1) as db, psycopg.connect(primary.url, autocommit=True) as sql:
        db.install(plpython=True, python_path=python_path)
        sql.execute(table_scan.CREATE)
        table_scan.fill(sql, np.random.default_rng(0))
        index = db.create_index("shapes", **table_scan.COLUMNS, match="windows")
        sql.execute("DELETE FROM readings WHERE time = 30")
        answer = index.nearest(QUERY)
    with psycopg.connect(start_server(copy_of=primary.url).url) as standby:
        for setting in ("on", "off"):
            standby.execute(f"SET tsindex.plpython = {setting}")
            table_scan.assert_same(sql_nearest(standby, "shapes", QUERY, typed=True), answer)
