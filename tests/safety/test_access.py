"""A role gets from an index exactly what it may read in the table, whatever another role has cached."""

import logging
import subprocess
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from safety.common import INDEX, MODEL, QUERY, assert_exact, assert_follows_writes, indexed, visible_relations
from table_scan import CREATE, fill

import tsindex
from tsindex.cli.main import main


@pytest.fixture
def index(db, sql):
    """With segments, a pending change, and a view of both that this process has cached."""
    index = indexed(db, sql)
    sql.execute("UPDATE readings SET a = a + 1 WHERE time = 7")
    index.nearest(QUERY)
    return index


@pytest.fixture
def reader(sql, url, make_role):
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with psycopg.connect(role.url(url), autocommit=True) as connection:
        yield connection


def test_a_role_without_usage_is_told_what_to_ask_for(db, url, make_role):
    with tsindex.connect(make_role().url(url)) as stranger, pytest.raises(tsindex.AccessError, match="GRANT USAGE"):
        stranger.status()


def assert_refused(reader, index):
    with pytest.raises(tsindex.AccessError, match='permission denied for index "i"'):
        index.nearest(QUERY)
    with pytest.raises(tsindex.AccessError):
        index.stretch("a")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        reader.execute("SELECT * FROM tsindex.nearest('i', %s)", [QUERY.tolist()])
    assert tsindex.connect(reader).status() == []
    assert visible_relations(reader) == set()


def test_column_privileges_and_revoke(index, sql, reader):
    role = reader.info.user
    sql.execute(f"ALTER TABLE readings ADD private text; GRANT SELECT (site, time, a, b) ON readings TO {role}")
    own = tsindex.connect(reader).index("i")
    for column in ("site", "time", "b"):
        assert_exact(own, reader)
        assert {"status", "_readable_segments", "_readable_changes"} <= visible_relations(reader)
        sql.execute(f"REVOKE SELECT ({column}) ON readings FROM {role}")
        assert_refused(reader, own)
        sql.execute(f"GRANT SELECT ({column}) ON readings TO {role}")
    sql.execute("REVOKE USAGE ON SCHEMA public FROM PUBLIC")
    assert_refused(reader, own)


def test_row_security_gives_each_tenant_its_own_rows(index, sql, reader):
    sql.execute(f"GRANT SELECT ON readings TO {reader.info.user}")
    own = tsindex.connect(reader).index("i")
    assert_exact(own, reader)
    sql.execute("ALTER TABLE readings ENABLE ROW LEVEL SECURITY")
    assert own.nearest(QUERY) == []
    sql.execute("CREATE POLICY tenant ON readings USING (site = current_setting('app.site'))")
    for site in "ab":
        reader.execute(f"SET app.site = {site}")
        assert_exact(own, reader)
        assert {match.series for match in own.nearest(QUERY)} == {site}
        assert set(reader.execute("SELECT series FROM tsindex.nearest('i', %s)", [QUERY.tolist()])) == {(site,)}
        assert_exact(index, sql)
    with pytest.raises(tsindex.NotFoundError):
        own.stretch("c")
    assert visible_relations(reader) == set()


def test_set_role_on_one_connection(index, sql, reader):
    own = tsindex.connect(sql).index("i")
    for _ in range(7):
        assert_exact(own, sql)
    sql.execute(f"SET ROLE {reader.info.user}")
    assert_refused(sql, own)


def test_hidden_rows_do_not_show_in_the_deviations(db, sql, reader):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **INDEX | {"normalize": "channel"})
    sql.execute(f"""GRANT SELECT ON readings TO {reader.info.user}; ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY one ON readings USING (site = 'a')""")
    deviations = reader.execute("SELECT stddev_pop(a), stddev_pop(b) FROM readings").fetchone()
    assert tsindex.connect(reader).index("i").normalised([deviations]) == pytest.approx(np.ones((1, 2)))


def test_a_reader_can_change_nothing(index, sql, reader):
    sql.execute(f"GRANT SELECT ON readings TO {reader.info.user}")
    own = tsindex.connect(reader)
    for call in (
        own.index("i").refresh,
        lambda: own.drop_index("i"),
        lambda: own.create_index("j", **INDEX),
        own.uninstall,
    ):
        with pytest.raises(tsindex.AccessError, match="owner"):
            call()
    for call in (
        "create_index('j', 'readings', 'site', 'time', '{a}')",
        "alter_index('i', radius => 1)",
        "drop_index('i')",
        "create_model('m', 'readings', 'site', 'time', 'a')",
        "alter_model('m', horizon => 1)",
        "drop_model('m')",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"may not .*\n.*tsindex's owner"):
            reader.execute(f"SELECT tsindex.{call}")
    writable = """SELECT relname FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace AND relkind IN ('r', 'v')
                  AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')"""
    assert reader.execute(writable).fetchall() == []
    assert_exact(index, sql)


def test_a_writer_needs_no_right_in_tsindex(index, sql, url, make_role):
    role = make_role()
    sql.execute(f"GRANT INSERT ON readings TO {role.name}")
    with psycopg.connect(role.url(url)) as writer:
        writer.execute("SET search_path = ''; INSERT INTO public.readings VALUES ('a', 60, 1, 1)")
    assert index.stretch("a").end == 60


@pytest.fixture
def owner(empty_url, make_role):
    """The owner of a database, who is no superuser, with tsindex installed and `readings` filled."""
    role = make_role()
    with ExitStack() as stack:
        admin = stack.enter_context(psycopg.connect(empty_url, autocommit=True))
        admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO {role.name}")
        connection = stack.enter_context(psycopg.connect(role.url(empty_url), autocommit=True))
        connection.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC; {CREATE}")
        tsindex.connect(connection).install()
        fill(connection, np.random.default_rng(0))
        yield connection, admin


def test_writes_and_refreshes_outlive_the_role_that_created_the_index(owner, empty_url, make_role):
    (connection, admin), colleague = owner, make_role(f"IN ROLE {owner[0].info.user}")
    with tsindex.connect(colleague.url(empty_url)) as db:
        db.create_index("i", **INDEX)
    admin.execute(f"REVOKE {connection.info.user} FROM {colleague.name}")
    db = tsindex.connect(connection)
    assert_follows_writes(db.index("i"), connection)
    db.drop_index("i")


def test_forced_row_security_keeps_a_refresh_from_storing_part_of_the_table(owner):
    connection, admin = owner
    db = tsindex.connect(connection)
    index = db.create_index("i", **INDEX)
    connection.execute("""ALTER TABLE readings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                          CREATE POLICY one ON readings USING (site = 'a')""")
    with pytest.raises(tsindex.AccessError, match="cannot read every row"):
        index.rebuild()
    assert_exact(index, connection)
    assert_exact(tsindex.connect(admin).index("i"), admin)


def test_default_privileges_do_not_open_the_copies(owner, make_role):
    connection, admin = owner
    tsindex.connect(connection).create_index("i", **INDEX)
    stranger = make_role().name
    admin.execute(
        f"REVOKE ALL ON readings FROM PUBLIC; GRANT USAGE ON SCHEMA tsindex TO {stranger}; SET ROLE {stranger}"
    )
    assert visible_relations(admin) == set()


def test_every_security_definer_pins_its_search_path(index, sql):
    settings = "SELECT proconfig FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND prosecdef"
    pinned = ["search_path=pg_catalog, pg_temp" in (config or []) for (config,) in sql.execute(settings)]
    assert pinned
    assert all(pinned)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://nobody:Sesame@/none?host={folder}",
        "postgresql://nobody:Sesame@/none?host={folder}&sslmode=Wrong",
        "postgresql://nobody:Sesame%zz@/none?host={folder}",
        "postgresql://nobody:open@Sesame@/none?host={folder}",
        "postgresql://nobody:1/Sesame@/none?host={folder}",
        "postgresql://nobody:1Sesame/x@/none?host={folder}",
        "postgresql+psycopg://nobody:Sesame@/none?host={folder}",
        "mysql://nobody:Sesame@/none?host={folder}",
        "host={folder} password='Sesame",
        "host={folder} password=open Sesame",
    ],
)
def test_no_password_in_a_message_or_log(template, tmp_path, caplog):
    """Each names an empty folder as its socket's."""
    url = template.format(folder=tmp_path)
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    with pytest.raises(tsindex.TsindexError) as caught:
        tsindex.connect(url)
    result = CliRunner().invoke(main, ["status", "--db", url])
    assert result.exit_code == 1
    assert caught.value.__cause__ is None
    assert "Sesame" not in f"{caught.value!r} {result.output} {caplog.text}"


def test_pg_read_all_data_gets_nothing_past_row_security(index, db, sql, reader, url, pg_bin):
    def dump():
        return subprocess.check_output([pg_bin / "pg_dump", "--enable-row-security", f"--role={reader.info.user}", url])

    db.create_model("m", **MODEL)
    sql.execute(f"GRANT pg_read_all_data TO {reader.info.user}")
    (segment,) = sql.execute("SELECT id::text FROM tsindex._segments").fetchone()
    assert segment.encode() in dump()
    sql.execute("ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON readings USING (site = 'a')")
    assert visible_relations(reader) == {"alembic_version"}
    assert segment.encode() not in dump()
    assert_exact(tsindex.connect(reader).index("i"), reader)
