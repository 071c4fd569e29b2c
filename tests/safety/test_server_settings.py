"""The settings of a real server, and the other transactions on it, change no answer and do not stop the refresh job."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from safety.common import INDEX, PATIENCE, QUERY, assert_exact, between_statements, indexed
from table_scan import CREATE, fill

import tsindex
from benchmarks.support import new_database
from tsindex import limits
from tsindex.cli.main import main
from tsindex.postgres import upkeep

PARTITIONED = f"""{CREATE} PARTITION BY RANGE (time);
    CREATE TABLE first PARTITION OF readings FOR VALUES FROM (MINVALUE) TO (100)"""
# Rows with no site are left out of an index, so they make a table large without making a scan of it slow.
PADDING = "INSERT INTO readings SELECT NULL, 100, 0, 0 FROM generate_series(1, 20000)"
BTREES = "SELECT indisvalid FROM pg_index WHERE indrelid = %s::regclass"
UNUSUAL = """array_nulls = off; standard_conforming_strings = off; transform_null_equals = on; bytea_output = escape;
    DateStyle = 'SQL, DMY'; IntervalStyle = sql_standard; extra_float_digits = 0; quote_all_identifiers = on;
    default_transaction_isolation = serializable; TimeZone = 'CET'; search_path = ''"""


def set_defaults(sql, settings):
    for setting in settings:
        sql.execute(f"ALTER DATABASE {sql.info.dbname} SET {setting}")


def whole_workflow(db, sql, tmp_path):
    """Load, index, model, write and refresh, with names outside ASCII. Returns every answer."""
    db.install()
    sql.execute(
        """CREATE TABLE public.t (site text, time timestamp, débit float8) PARTITION BY RANGE (time);
                   CREATE TABLE public.t1 PARTITION OF public.t FOR VALUES FROM (MINVALUE) TO ('2024-01-05');
                   CREATE TABLE public.t2 PARTITION OF public.t DEFAULT""".encode()
    )
    times = np.datetime64("2024-01-01T00") + np.arange(200)
    rows = [f"{site},{at}:00,{50 + n * n % 17 + len(site)}" for site in ("Köln", "NULL") for n, at in enumerate(times)]
    (tmp_path / "t.csv").write_text("\n".join(["site,time,débit", *rows]).replace("NULL", "流量"), "utf-8")
    db.load(tmp_path / "t.csv", "public.t", "append")
    columns = {"table": "public.t", "series": "site", "time": "time"}
    index = db.create_index("índice", **columns, channels="débit", match="windows")
    model = db.create_model("modèle", **columns, target="débit", edges=[("Köln", "流量")], holidays=["2024-01-03"])
    model.add_event("Köln", "2024-01-09 09:00", "2024-01-09 10:00", shift=5, label="fête")
    sql.execute("UPDATE public.t SET débit = 0 WHERE time = '2024-01-08 12:00'".encode())
    query, left_out = [60, 0, 55], ("Köln", "2024-01-02", "2024-01-03")
    answers = [index.nearest(query, 3, among=["Köln"], exclude=[left_out])]
    assert [row.error for row in db.refresh()] == [None, None]
    scanned = "SELECT convert_to(series, 'UTF8'), start_at FROM tsindex.\"índice_nearest\"(ARRAY[60, 0, 55], 3)"
    answers += [sql.execute(scanned.encode(), binary=True).fetchall(), index.nearest(query, 3), model.forecast()]
    answers += [model.forecast(given={"Köln": 60}), model.alerts(), model.backtest().scores]
    answers += [[(row.name, row.problem) for row in db.status()], [event.label for event in model.events()]]
    assert db.uninstall()
    return answers


def test_unusual_settings_and_encodings_give_the_usual_answers(server, tmp_path):
    def answers(options="", settings=(), *, borrowed=False):
        with new_database(server.url, options) as url:
            with psycopg.connect(url, autocommit=True) as sql:
                set_defaults(sql, settings)
            with psycopg.connect(url, autocommit=True) as sql, tsindex.connect(sql if borrowed else url) as db:
                return whole_workflow(db, sql, tmp_path)

    usual, no_encoding = answers(), "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0"
    assert answers(settings=UNUSUAL.split(";")) == usual
    assert answers(no_encoding) == usual
    assert answers(no_encoding, borrowed=True) == usual


def test_a_connection_in_pipeline_mode_is_refused_and_left_as_it_was(db, sql):
    index = indexed(db, sql)
    own = tsindex.connect(sql)
    borrowed = own.index("i")
    with sql.pipeline():
        for call in (own.status, own.refresh, lambda: borrowed.nearest(QUERY), borrowed.refresh):
            with pytest.raises(tsindex.InputError, match="pipeline mode"):
                call()
        assert sql.execute("SELECT 1").fetchone() == (1,)
    assert borrowed.nearest(QUERY) == index.nearest(QUERY)


def test_a_numeric_that_float8_cannot_hold_is_missing_or_zero(db, sql):
    sql.execute(CREATE.replace("float8", "numeric").replace("bigint", "numeric"))
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **INDEX)
    sql.execute("UPDATE readings SET a = 1e400 WHERE time = 3; UPDATE readings SET b = -1e400 WHERE time = 4")
    sql.execute("UPDATE readings SET a = 1e-400, time = 1e-400 WHERE time = 0")
    sql.execute("INSERT INTO readings VALUES ('a', 1e400, 1, 1)")
    for _ in range(2):
        stretch = index.stretch("a", start=0, length=4)
        assert (stretch.times, stretch.values[0, 0]) == ([0, 1, 2, 5], 0)
        scanned = sql.execute("SELECT series, start_at FROM tsindex.i_nearest(%s)", [QUERY.tolist()]).fetchall()
        assert scanned == [match[:2] for match in index.nearest(QUERY)]
        index.rebuild()
    model = db.create_model("m", table="readings", series="site", time="time", target="a", step=1)
    assert np.isfinite([row.mean for row in model.forecast()]).all()


@pytest.mark.parametrize("is_large", [False, True])
def test_an_old_snapshot_does_not_stall_the_job_on_a_new_partition(db, sql, url, monkeypatch, is_large):
    monkeypatch.setattr(upkeep, "_PATIENCE", 0.1)
    index = indexed(db, sql, PARTITIONED)
    sql.execute("CREATE TABLE second PARTITION OF readings FOR VALUES FROM (100) TO (200) WITH (fillfactor = 10)")
    fill(sql, np.random.default_rng(1), times=range(100, 130))
    if is_large:
        sql.execute(PADDING)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM readings")
        if is_large:
            with monkeypatch.context() as patch:
                patch.setattr(limits, "UNBUILT_TABLE_BYTES", 2**20)
                assert pool.submit(db.refresh).result(PATIENCE)[0].outcome == "busy"
        assert pool.submit(db.refresh).result(PATIENCE)[0].outcome == "refreshed"
        assert sql.execute(BTREES, ["second"]).fetchall() == ([] if is_large else [(True,)])
        assert_exact(index, sql)
    db.refresh()
    assert sql.execute(BTREES, ["second"]).fetchall() == [(True,)]


def test_the_servers_timeouts_do_not_apply_to_a_build_or_a_refresh(sql, url):
    sql.execute(f"{CREATE} WITH (fillfactor = 10); {PADDING}")
    fill(sql, np.random.default_rng(0))
    # Building a B-tree, and writing to tsindex's tables, each outlast the statement timeout.
    sql.execute("""
        CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.2); END';
        CREATE EVENT TRIGGER slow ON ddl_command_start WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION slow();
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.2); RETURN NULL; END';
        CREATE TRIGGER slow AFTER INSERT ON tsindex._segments EXECUTE FUNCTION slowly()""")
    set_defaults(sql, ["statement_timeout = '1s'", "idle_in_transaction_session_timeout = '1s'"])
    with tsindex.connect(url, threads=1) as db, db.session() as session:
        own, statements = tsindex.connect(session.connection), iter(range(10**6))
        with between_statements(own, lambda: time.sleep(1.2) if next(statements) == 3 else None):
            index = own.create_index("i", **INDEX)
        assert session.value("SHOW statement_timeout") == "1s"
        assert sql.execute(BTREES, ["readings"]).fetchall() == [(True,)]
        assert_exact(index, sql)


def test_a_timeout_that_the_user_set_holds_and_leaves_no_invalid_btree(sql, url):
    sql.execute(f"{CREATE} WITH (fillfactor = 10); {PADDING}")
    fill(sql, np.random.default_rng(0))
    with psycopg.connect(url, autocommit=True) as own, psycopg.connect(url) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        own.execute("SET statement_timeout = '1s'")
        index = tsindex.connect(own).create_index("i", **INDEX)
        assert sql.execute(BTREES, ["readings"]).fetchall() == []
        assert_exact(index, sql)


def test_the_environments_connect_timeout_is_obeyed(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "77")
    asked = []

    def record(*arguments, **settings):
        asked.append(psycopg.conninfo.timeout_from_conninfo(settings))
        raise psycopg.OperationalError("no server")

    monkeypatch.setattr(psycopg, "connect", record)
    for _ in range(2):
        with pytest.raises(tsindex.ServerError):
            tsindex.connect("postgresql://localhost/unused")
        monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    assert asked[0] == 77 and asked[1] >= 60


def test_a_health_check_fails_for_a_role_that_cannot_see_everything(db, sql, url, make_role):
    def check(url):
        return CliRunner().invoke(main, ["status", "--check", "--db", url])

    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    assert check(role.url(url)).exit_code == 0
    indexed(db, sql)
    assert (check(url).exit_code, check(role.url(url)).exit_code) == (0, 1)
    sql.execute(f"GRANT SELECT ON readings TO {role.name}")
    assert check(role.url(url)).exit_code == 0


def test_a_member_of_pg_monitor_sees_health_and_no_data(db, sql, url, make_role):
    indexed(db, sql)
    role = make_role("IN ROLE pg_monitor")
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with tsindex.connect(role.url(url)) as monitor:
        assert [(row.name, row.rows, row.problem) for row in monitor.status()] == [("i", None, None)]
        sql.execute("UPDATE tsindex._indexes SET error = 'series secret is at fault'")
        assert [row.problem for row in monitor.status()] == ["failing"]
