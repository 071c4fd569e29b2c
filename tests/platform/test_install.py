import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic.script import ScriptDirectory
from fixtures.databases import Role

import tsindex
from benchmarks.support import new_database
from tsindex.postgres.catalog import FORMAT
from tsindex.postgres.install import SOURCES, install_statement, uninstall_statement

both_modes = pytest.mark.parametrize("extension", [False, True], ids=["plain", "extension"])

READINGS = """
    CREATE TABLE readings AS SELECT 'a' AS site, timestamp '2024-01-01' + n * interval '1 hour' AS time, sin(n) AS flow
    FROM generate_series(1, 50) n
"""
INDEX = "SELECT tsindex.create_index('shapes', 'readings', 'site', 'time', '{flow}')"
# Every object that initdb did not make.
OBJECTS = """
    SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM pg_depend WHERE objid >= 16384
    UNION SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_'
"""


@pytest.fixture
def owner(extension_url):
    """A connection of the database's owner, who is no superuser, to a database that holds only `readings`."""
    role = Role(f"owner_{secrets.token_hex(4)}", "unused")
    with psycopg.connect(extension_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role.name} LOGIN; ALTER DATABASE {admin.info.dbname} OWNER TO {role.name}")
    with psycopg.connect(role.url(extension_url), autocommit=True) as connection:
        connection.execute(READINGS)
        yield connection


def objects(connection):
    return set(connection.execute(OBJECTS))


def test_one_number_names_the_format(sql):
    assert sql.execute("SELECT tsindex.format_version()").fetchone() == (FORMAT,)
    assert sql.execute("TABLE tsindex.alembic_version").fetchall() == [(f"{FORMAT:04}",)]
    assert ScriptDirectory(SOURCES / "migrations").get_heads() == [f"{FORMAT:04}"]
    assert f"default_version = '{FORMAT}'" in (SOURCES / "sql" / "tsindex.control").read_text()


@both_modes
def test_an_owner_installs_and_uninstalls_without_a_trace(owner, extension):
    before, rows = objects(owner), owner.execute("TABLE readings").fetchall()
    db = tsindex.connect(owner)
    assert (db.install(extension=extension), db.install(extension=extension), db.install()) == (True, False, False)
    assert owner.execute("SELECT count(*) FROM pg_extension WHERE extname = 'tsindex'").fetchone() == (extension,)
    owner.execute(INDEX)
    assert (db.uninstall(), db.uninstall()) == (True, False)
    assert objects(owner) == before
    assert owner.execute("TABLE readings").fetchall() == rows


@both_modes
def test_uninstall_spares_what_the_user_built_on_it(owner, extension):
    db = tsindex.connect(owner)
    db.install(extension=extension)
    owner.execute(f"{INDEX}; CREATE VIEW dashboard AS TABLE tsindex.status")
    with pytest.raises(tsindex.TsindexError, match="tsindex is still used by view dashboard"):
        db.uninstall()
    assert owner.execute("SELECT name FROM dashboard").fetchall() == [("shapes",)]


@pytest.mark.parametrize(
    ("extension", "drop"),
    [
        (False, "DROP SCHEMA tsindex CASCADE"),
        (True, "DROP SCHEMA tsindex CASCADE"),
        (True, "DROP EXTENSION tsindex"),
        (True, "DROP EXTENSION tsindex CASCADE"),
    ],
)
def test_dropping_by_hand_breaks_no_write(owner, extension, drop):
    db = tsindex.connect(owner)
    db.install(extension=extension)
    owner.execute(INDEX)
    owner.execute(drop)
    assert owner.execute("SELECT tgname FROM pg_trigger").fetchall() == []
    assert owner.execute("INSERT INTO readings VALUES ('b', '2025-01-01', 1)").rowcount == 1
    assert db.install()
    owner.execute(INDEX)


@both_modes
def test_a_borrowed_transaction_is_left_open_and_as_it_was(owner, extension):
    before = objects(owner)
    owner.execute("SET search_path = public")
    owner.autocommit = False
    tsindex.connect(owner).install(extension=extension)
    assert owner.execute("SHOW search_path").fetchone() == ("public",)
    assert objects(owner) != before
    owner.rollback()
    assert objects(owner) == before


def test_several_may_install_at_once(empty_url):
    with tsindex.connect(empty_url) as db, ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: db.install(), range(3))) == [False, False, True]


def test_the_statements_for_offline_migrations_can_be_repeated(owner):
    before = objects(owner)
    for statement in (install_statement(), install_statement(), INDEX, uninstall_statement(), uninstall_statement()):
        owner.execute(statement)
    assert objects(owner) == before


def test_a_newer_format_is_refused(db, sql):
    sql.execute("CREATE OR REPLACE FUNCTION tsindex.format_version() RETURNS integer LANGUAGE sql RETURN 99")
    with pytest.raises(tsindex.TsindexError, match=f"has tsindex format 99, and this package reads format {FORMAT}"):
        db.install()


def test_a_plain_install_does_not_pass_for_an_extension(db):
    with pytest.raises(tsindex.AlreadyExistsError, match="installed as plain SQL"):
        db.install(extension=True)


@both_modes
def test_someone_elses_schema_of_that_name_is_not_taken_over(owner, extension):
    owner.execute("CREATE SCHEMA tsindex; CREATE TABLE tsindex.mine AS SELECT 1")
    db = tsindex.connect(owner)
    with pytest.raises(tsindex.AlreadyExistsError, match="not an empty schema"):
        db.install(extension=extension)
    assert db.uninstall() is False
    assert owner.execute("TABLE tsindex.mine").fetchall() == [(1,)]


def test_a_role_that_may_not_create_a_schema_is_told_so(empty_url, make_role):
    with tsindex.connect(make_role().url(empty_url)) as db, pytest.raises(tsindex.AccessError, match="for database"):
        db.install()


def test_a_database_in_another_encoding_will_do(server):
    with new_database(server.url, "TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'") as url, tsindex.connect(url) as db:
        assert db.install()
