"""Each job needs only its own rights: refreshing, recording, monitoring, and creating an index."""

from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
from safety.common import (
    INDEX,
    MODEL,
    assert_equals_a_clean_fit,
    assert_exact,
    assert_follows_writes,
    visible_relations,
)
from table_scan import CREATE, fill

import tsindex

PARTITIONED = f"""{CREATE} PARTITION BY RANGE (time);
    CREATE TABLE first PARTITION OF readings FOR VALUES FROM (0) TO (100)"""


@pytest.fixture
def login(empty_url, make_role):
    """Connects as a new role. The first owns the database."""
    with ExitStack() as stack:
        admin = stack.enter_context(psycopg.connect(empty_url, autocommit=True))

        def connect(*, owns_database=False):
            role = make_role()
            if owns_database:
                admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO {role.name}")
            return stack.enter_context(psycopg.connect(role.url(empty_url), autocommit=True))

        yield connect


@pytest.fixture
def owner(login):
    """The owner of tsindex and of a table with an index and a model."""
    sql = login(owns_database=True)
    sql.execute(PARTITIONED)
    fill(sql, np.random.default_rng(0))
    db = tsindex.connect(sql)
    db.install()
    db.create_index("i", **INDEX)
    db.create_model("m", **MODEL)
    return sql


def granted(owner, login, privilege, *, reads=True):
    sql = login()
    tsindex.connect(owner).grant(privilege, sql.info.user)
    if reads:
        owner.execute(f"GRANT SELECT ON readings TO {sql.info.user}")
    return sql


def assert_all_refused(sql, statements):
    for statement in statements:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql.execute(statement)


def test_a_worker_refreshes_and_can_harm_no_table(owner, login):
    worker, db = granted(owner, login, "refresh"), tsindex.connect(owner)
    owner.execute("CREATE TABLE second PARTITION OF readings FOR VALUES FROM (100) TO (200)")
    fill(owner, np.random.default_rng(1), times=range(60, 130))
    owner.execute("UPDATE readings SET a = 0 WHERE time = 7")
    owner.execute("SELECT tsindex.alter_index('i', max_gap => '5'), tsindex.alter_model('m', keep => '9 days')")
    assert [(row.outcome, row.error) for row in tsindex.connect(worker).refresh()] == [("refreshed", None)] * 2
    assert [(row.pending, row.problem) for row in db.status()] == [(0, None)] * 2
    owner.execute("UPDATE second SET a = 1 WHERE time = 101")
    assert db.status()[0].pending == 1
    assert_exact(db.index("i"), owner)
    tsindex.connect(worker).refresh()
    assert_equals_a_clean_fit(db, owner)
    assert_all_refused(
        worker,
        [
            "DROP TABLE readings",
            "DELETE FROM readings",
            "SELECT tsindex.drop_index('i')",
            "SELECT tsindex.drop_model('m')",
            "SELECT tsindex.alter_index('i', radius => 1)",
            "SELECT tsindex.alter_model('m', keep => '1 min')",
            "SELECT tsindex.grant('record', current_user)",
            """UPDATE tsindex._watches SET derivation = '{"filter": "false"}'""",
            "UPDATE tsindex._sources SET relation = 'first'",
            "SELECT tsindex._keep_up_as_owner('add B-tree', 1, 'tsindex._models')",
        ],
    )
    db.revoke("refresh", worker.info.user)
    assert all("permission denied" in row.error for row in tsindex.connect(worker).refresh())


def test_a_worker_builds_an_index_of_arrays_that_was_declared_on_an_empty_table(owner, login):
    worker = granted(owner, login, "refresh")
    owner.execute(f"CREATE TABLE beats (id int, x float8[]); GRANT SELECT ON beats TO {worker.info.user}")
    tsindex.connect(owner).create_index("beats", table="beats", series="id", channels="x", match="series")
    with pytest.raises(psycopg.Error, match="no array yet"):
        owner.execute("SELECT tsindex.add_pattern('beats', 'p', '{{0,1},{1,2}}', 1)")
    owner.execute("INSERT INTO beats VALUES (1, '{{0,1},{1,2}}')")
    index = tsindex.connect(worker).index("beats")
    assert index.refresh().outcome == "refreshed"
    owner.execute("INSERT INTO beats VALUES (2, '{1,2}')")
    with pytest.raises(tsindex.InputError, match='in series "2"'):
        index.refresh()


def test_a_worker_with_a_policy_of_its_own_refreshes_under_forced_row_security(owner, login):
    worker = granted(owner, login, "refresh")
    owner.execute("""ALTER TABLE readings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                     CREATE POLICY one ON readings USING (site = 'a'); UPDATE readings SET a = 0 WHERE time = 7""")
    assert ["a policy USING (true)" in row.error for row in tsindex.connect(worker).refresh()] == [True, True]
    owner.execute(f"CREATE POLICY all_rows ON readings FOR SELECT TO {worker.info.user} USING (true)")
    assert [row.outcome for row in tsindex.connect(worker).refresh()] == ["refreshed"] * 2
    for each in (worker, owner):
        assert_exact(tsindex.connect(each).index("i"), each)
    owner.execute("CREATE POLICY not_b ON readings AS RESTRICTIVE USING (site <> 'b')")
    assert "cannot read every row" in tsindex.connect(worker).refresh()[0].error


def test_a_recorder_adds_events_only_to_what_it_may_read(owner, login):
    recorder, blind = granted(owner, login, "record"), granted(owner, login, "record", reads=False)
    first = recorder.execute("SELECT tsindex.add_event('m', 'a', 70, 72, shift => 5)").fetchone()[0]
    theirs = tsindex.connect(recorder).model("m")
    theirs.add_event("b", 70, 72, shift=5)
    theirs.drop_event(first)
    assert [event.series for event in tsindex.connect(owner).model("m").events()] == ["b"]
    assert_all_refused(recorder, ["SELECT tsindex.drop_model('m')", "DELETE FROM tsindex._changes"])
    assert_all_refused(blind, ["SELECT tsindex.add_event('m', 'a', 70, 72)"])
    assert blind.execute("DELETE FROM tsindex._events").rowcount == 0
    assert visible_relations(blind) == set()


def test_a_reader_is_told_which_privilege_it_lacks(owner, login):
    reader = granted(owner, login, "monitor")
    calls = [f"{action}('m', 1)" for action in ("acknowledge", "mute", "unmute", "drop_event")]
    calls += ["add_event('m', 'a', 70, 72)", "add_pattern('i', 'p', '{{1,2}}', 1)", "drop_pattern('i', 'p')"]
    for call in calls:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"(?s)may not.*tsindex.grant\('record', '"):
            reader.execute(f"SELECT tsindex.{call}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="do it as tsindex's owner"):
        reader.execute("SELECT tsindex.drop_all()")


def test_a_monitor_sees_health_and_no_data(owner, login):
    monitor = granted(owner, login, "monitor", reads=False)
    owner.execute("ALTER TABLE readings DROP b")
    assert [(row.name, row.rows, bool(row.problem)) for row in tsindex.connect(monitor).status()] == [
        ("i", None, True),
        ("m", None, True),
    ]
    assert visible_relations(monitor) == {"status", "_watch_status"}
    assert [row.outcome for row in tsindex.connect(monitor).refresh()] == ["failed"] * 2


def make_triggers_fire_always(owner):
    """The table's owner makes them fire for the writes that skip ordinary triggers, as docs/access.md says."""
    for (trigger,) in owner.execute("SELECT tgname FROM pg_trigger WHERE tgname LIKE 'tsindex%'").fetchall():
        firing = "REPLICA" if trigger.endswith("replica") else "ALWAYS"
        owner.execute(f"ALTER TABLE readings ENABLE {firing} TRIGGER {trigger}")


def test_an_index_needs_only_the_rights_of_its_triggers_and_btree(login, empty_url):
    owner, creator = login(owns_database=True), login()
    name = creator.info.user
    owner.execute(
        f"{CREATE}; GRANT CREATE ON DATABASE {owner.info.dbname} TO {name}; GRANT SELECT ON readings TO {name}"
    )
    fill(owner, np.random.default_rng(0))
    db = tsindex.connect(creator)
    db.install()
    for hint, remedy in [
        ("GRANT TRIGGER", f"GRANT TRIGGER ON readings TO {name}"),
        ("CREATE INDEX ON", "CREATE INDEX ON readings (site, time)"),
    ]:
        with pytest.raises(tsindex.AccessError, match=hint):
            db.create_index("i", **INDEX)
        owner.execute(remedy)
    index = db.create_index("i", **INDEX)
    db.create_model("m", **MODEL)
    assert_follows_writes(index, owner)
    assert [row.problem for row in db.status()] == [None, None]
    owner.execute("ALTER TABLE readings DISABLE TRIGGER USER; UPDATE readings SET a = 1 WHERE time = 20")
    assert_follows_writes(index, owner)
    assert db.status()[0].problem is None
    make_triggers_fire_always(owner)
    index.refresh()
    with psycopg.connect(empty_url, options="-c session_replication_role=replica") as loader:
        loader.execute("UPDATE readings SET a = 2 WHERE time = 20")
    assert_follows_writes(index, owner)
    assert db.uninstall()
    assert owner.execute("SELECT tgname FROM pg_trigger").fetchall() == []


def test_a_writer_that_skips_ordinary_triggers_is_not_missed_on_another_roles_table(login, empty_url):
    owner, creator = login(owns_database=True), login()
    database, name = owner.info.dbname, creator.info.user
    owner.execute(f"""{CREATE}; CREATE INDEX ON readings (site, time); GRANT SELECT, TRIGGER ON readings TO {name};
                      GRANT CREATE ON DATABASE {database} TO {name}""")
    fill(owner, np.random.default_rng(0))
    db = tsindex.connect(creator)
    db.install()
    index = db.create_index("i", **INDEX)
    with psycopg.connect(empty_url, autocommit=True) as admin:
        admin.execute(f"ALTER ROLE {owner.info.user} IN DATABASE {database} SET session_replication_role = replica")
        admin.execute("SET session_replication_role = replica; UPDATE readings SET a = 2 WHERE time = 20")
    assert_exact(index, owner)
    for refused in index.refresh, lambda: db.create_index("other", **INDEX):
        with pytest.raises(tsindex.TsindexError, match=f"written by role {owner.info.user} with session_replication"):
            refused()
    make_triggers_fire_always(owner)
    assert_follows_writes(db.create_index("other", **INDEX), owner)
