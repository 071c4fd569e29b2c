"""A database restored from pg_dump answers as the first did, and goes on following its table."""

import subprocess

import numpy as np
import psycopg
import pytest

import tsindex
from benchmarks.support import new_database

QUERY = np.array([[95.0], [120], [140], [110], [80]])
# The dropped column and the table made first give the restored table other column numbers and another OID.
TABLE = """
    CREATE TABLE earlier ();
    CREATE TABLE readings (dropped integer, site text, time timestamp, flow float8);
    ALTER TABLE readings DROP dropped;
"""
HOURS = """
    INSERT INTO readings
    SELECT site, timestamp '2024-01-01' + n * interval '1 hour', 100 + 40 * sin(n * 0.26) + sin(n * n * ascii(site))
    FROM unnest('{a,b}'::text[]) site, generate_series(%s::integer, %s::integer) n
"""
COLUMNS = {"table": "readings", "series": "site", "time": "time"}


def answers(db):
    with psycopg.connect(db.url) as connection:
        issued = connection.execute(
            "SELECT series, time, horizon, mean, sd FROM tsindex.forecasts ORDER BY series, horizon"
        ).fetchall()
    matches = db.index("shapes").nearest(QUERY, k=5)
    assert len(matches) == 5 and len(issued) == 2 * 3
    return matches, issued, db.model("hourly").forecast(horizon=3)


def write(db, statement, *params):
    with psycopg.connect(db.url) as connection:
        connection.execute(statement, params or None)


@pytest.mark.parametrize("extension", [False, True], ids=["plain", "extension"])
def test_dump_and_restore_keep_matches_and_forecasts(extension_server, extension_url, extension, tmp_path, monkeypatch):
    programs = extension_server.programs
    with tsindex.connect(extension_url, threads=1) as first, new_database(extension_server.url) as url:
        first.install(extension=extension)
        write(first, TABLE)
        write(first, HOURS, 0, 500)
        first.create_index("shapes", **COLUMNS, channels=["flow"], match="windows")
        first.create_model("hourly", **COLUMNS, target="flow", step="1 hour", edges=[("a", "b")], horizon=3)
        write(first, HOURS, 501, 505)  # Still in the change table when the dump is taken.
        expected = answers(first)

        subprocess.run([programs / "pg_dump", "--format=custom", "-f", tmp_path / "dump", first.url], check=True)
        subprocess.run([programs / "pg_restore", "--exit-on-error", "-d", url, tmp_path / "dump"], check=True)
        monkeypatch.setenv("TSINDEX_CACHE", str(tmp_path / "empty cache"))
        with tsindex.connect(url, threads=1) as restored:
            assert answers(restored) == expected
            for db in (first, restored):
                write(db, HOURS, 506, 530)
                write(db, "UPDATE readings SET flow = flow + 5 WHERE time = '2024-01-20'")
                db.refresh()
            assert answers(restored) == answers(first) != expected

            # Sequences carry on from where they were.
            restored.create_index("second", **COLUMNS, channels=["flow"], match="series")
            assert restored.uninstall()
            write(restored, HOURS, 531, 531)


@pytest.fixture
def dumped(db, server, pg_bin, tmp_path):
    """An empty database, and a function that restores into it a part of a database with an index and a model."""
    write(db, TABLE)
    write(db, HOURS, 0, 500)
    db.create_index("shapes", **COLUMNS, channels=["flow"], match="windows")
    db.create_model("hourly", **COLUMNS, target="flow", step="1 hour", edges=[("a", "b")], horizon=3)
    subprocess.run([pg_bin / "pg_dump", "--format=custom", "-f", tmp_path / "dump", db.url], check=True)
    with new_database(server.url) as url, tsindex.connect(url, threads=1) as restored:
        command = [pg_bin / "pg_restore", "--exit-on-error", "-d", url, tmp_path / "dump"]
        yield restored, lambda part: subprocess.run([*command, part], check=True)


def test_the_schema_and_then_the_data_can_be_restored(db, dumped):
    restored, restore = dumped
    restore("--schema-only")
    restore("--data-only")
    assert answers(restored) == answers(db)
    for each in (db, restored):
        write(each, HOURS, 501, 530)
        each.refresh()
    assert answers(restored) == answers(db)


def test_triggers_restored_without_their_index_log_nothing(dumped):
    restored, restore = dumped
    restore("--schema-only")
    write(restored, HOURS, 0, 50)
    with psycopg.connect(restored.url, autocommit=True) as sql:
        assert sql.execute("TABLE tsindex._changes").fetchall() == []
        sql.execute("CREATE TABLE other AS TABLE readings")
        restored.create_index("other", **COLUMNS | {"table": "other"}, channels=["flow"], match="windows")
        write(restored, HOURS, 51, 60)
        assert sql.execute("TABLE tsindex._changes").fetchall() == []
        assert sql.execute("SELECT FROM pg_trigger WHERE tgrelid = 'readings'::regclass").rowcount == 0
    assert restored.create_index("shapes", **COLUMNS, channels=["flow"], match="windows").nearest(QUERY)


def callable_as_owner(sql, role):
    """The functions that run as tsindex's owner, and that the role may call."""
    return sql.execute(
        """SELECT proname FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND prosecdef
           AND has_function_privilege(%s, oid, 'EXECUTE') ORDER BY 1""",
        [role.name],
    ).fetchall()


def test_installing_sets_the_rights_that_a_restore_left_out(db, sql, make_role, dumped):
    (restored, restore), reader = dumped, make_role()
    restore("--no-privileges")
    write(restored, f"GRANT USAGE ON SCHEMA tsindex TO {reader.name}; GRANT SELECT ON readings TO {reader.name}")
    assert [restored.install(), restored.install()] == [True, False]
    with tsindex.connect(reader.url(restored.url), threads=1) as theirs:
        assert answers(theirs) == answers(db)
    with psycopg.connect(restored.url) as connection:
        assert callable_as_owner(connection, reader) == callable_as_owner(sql, reader)


def test_default_privileges_open_no_private_function(sql, empty_url, make_role):
    role = make_role()
    with tsindex.connect(empty_url) as db, psycopg.connect(empty_url, autocommit=True) as connection:
        connection.execute(f"ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO {role.name}; {TABLE}")
        db.install()
        connection.execute("SELECT tsindex.create_index('i', 'readings', 'site', 'time', '{flow}')")
        assert callable_as_owner(connection, role) == callable_as_owner(sql, role)
