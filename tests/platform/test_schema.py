"""What is true of every object in the schema, and of every way to build it."""

import subprocess

import psycopg

import tsindex
from benchmarks.support import new_database
from tsindex.postgres.install import SOURCES

IN_SCHEMA = "refclassid = 'pg_namespace'::regclass AND refobjid = 'tsindex'::regnamespace"


def dump(cluster, url):
    command = [cluster.programs / "pg_dump", "--schema-only", "--schema=tsindex", "-T", "tsindex.alembic_version", url]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))]


def test_migrations_and_the_extension_build_exactly_what_the_files_describe(extension_server):
    cluster = extension_server
    with new_database(cluster.url) as files, new_database(cluster.url) as migrated, new_database(cluster.url) as added:
        sources = [f"--file={path}" for path in sorted((SOURCES / "sql").glob("*.sql"))]
        psql = [cluster.programs / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", files]
        subprocess.run([*psql, "-c", "CREATE SCHEMA tsindex", *sources], check=True)
        with tsindex.connect(migrated) as db:
            db.install()
        with psycopg.connect(added) as connection:
            connection.execute("CREATE EXTENSION tsindex")
            # pg_dump shows an extension's objects only once they are no longer its members.
            connection.execute("DELETE FROM pg_depend WHERE deptype = 'e' AND objid >= 16384")
            connection.execute("DELETE FROM pg_init_privs WHERE objoid >= 16384; DROP EXTENSION tsindex")
        described = dump(cluster, files)
        assert any(line.startswith("CREATE FUNCTION tsindex.create_index(") for line in described)
        assert dump(cluster, migrated) == described
        assert dump(cluster, added) == described


def test_the_extension_has_every_table_and_sequence_dumped(extension_url):
    with psycopg.connect(extension_url) as connection:
        connection.execute("CREATE EXTENSION tsindex")
        registered = connection.execute("SELECT unnest(extconfig) FROM pg_extension").fetchall()
        stored = connection.execute(
            "SELECT oid FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace AND relkind NOT IN ('i', 'v', 'c')"
        ).fetchall()
    assert stored and sorted(registered) == sorted(stored)


def test_every_object_has_a_comment(sql):
    sql.execute("CREATE TABLE readings (time integer, flow real)")
    sql.execute("SELECT tsindex.create_index('shapes', 'readings', time_column => 'time', channels => '{flow}')")
    # An identity column's sequence is part of its table.
    comments = sql.execute(f"""
        SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name) FROM pg_depend d
        WHERE {IN_SCHEMA} AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = d.objid AND deptype = 'i')
        UNION ALL SELECT 'schema', obj_description('tsindex'::regnamespace, 'pg_namespace')
    """).fetchall()
    assert len(comments) > 20
    assert [name for name, comment in comments if not comment] == []


def test_every_security_definer_function_pins_its_search_path(sql):
    sql.execute("CREATE TABLE readings (time integer, flow real)")
    sql.execute("SELECT tsindex.create_index('shapes', 'readings', time_column => 'time', channels => '{flow}')")
    definers = sql.execute("SELECT proname, proconfig FROM pg_proc WHERE prosecdef AND oid >= 16384").fetchall()
    assert definers
    assert [name for name, settings in definers if "search_path=pg_catalog, pg_temp" not in (settings or [])] == []
