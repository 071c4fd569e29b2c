"""Partitions of every kind, in any number, neither fail a write nor cost a search more than it reads."""

from contextlib import suppress

import numpy as np
import psycopg
import pytest
from safety.common import (
    INDEX,
    MODEL,
    assert_exact,
    assert_follows_merges,
    assert_follows_writes,
    between_statements,
    indexed,
)
from table_scan import CREATE, fill

import tsindex
from tsindex import limits

BY_TIME = f"""{CREATE} PARTITION BY RANGE (time);
    CREATE TABLE early PARTITION OF readings FOR VALUES FROM (0) TO (30);
    CREATE TABLE late PARTITION OF readings FOR VALUES FROM (30) TO (900)"""
BY_SITE = f"""{CREATE} PARTITION BY LIST (site);
    CREATE TABLE abc PARTITION OF readings FOR VALUES IN ('a', 'b', 'c')"""
HELD_LOCKS = "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation::regclass::text ~ '^part_'"


@pytest.fixture
def archive(sql, server):
    """Attaches a foreign partition for the times before 0, whose rows are in another table of the same database."""
    if (
        not sql.execute("SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'").rowcount
        or not server.cluster
    ):
        pytest.skip("needs postgres_fdw and a local server")
    return lambda: sql.execute(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER archive FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{server.cluster.host}', dbname '{sql.info.dbname}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER archive;
        CREATE TABLE archived (LIKE readings);
        CREATE FOREIGN TABLE ancient PARTITION OF readings FOR VALUES FROM (MINVALUE) TO (0)
            SERVER archive OPTIONS (table_name 'archived')""")


def test_a_refresh_lets_writes_reach_a_foreign_partition(db, sql, archive):
    index = indexed(db, sql, BY_TIME)
    archive()
    assert "ancient is not an ordinary or partitioned table" in db.refresh()[0].error
    sql.execute("INSERT INTO readings SELECT site, time - 60, b, a FROM readings")
    sql.execute("UPDATE readings SET a = a + 1; DELETE FROM readings WHERE time % 9 = 0")
    assert_exact(index, sql)
    assert db.status()[0].problem
    sql.execute("ALTER TABLE readings DETACH PARTITION ancient")
    assert_follows_writes(index, sql)
    assert db.status()[0].problem is None


def test_everything_can_be_dropped_beside_a_foreign_partition(db, sql, archive):
    indexed(db, sql, BY_TIME)
    db.create_index("second", **INDEX)
    db.create_model("m", **MODEL)
    archive()
    db.drop_index("i")
    db.drop_model("m")
    assert db.uninstall()
    assert sql.execute("SELECT tgname FROM pg_trigger").fetchall() == []


@pytest.mark.parametrize("table", [BY_TIME, BY_SITE], ids=["time", "site"])
def test_a_merge_that_inserts_and_moves_rows_within_a_partition(db, sql, table):
    assert_follows_merges(indexed(db, sql, table), sql)


def test_a_detached_partition_loses_its_triggers(db, sql):
    indexed(db, sql, BY_TIME)
    sql.execute("ALTER TABLE readings DETACH PARTITION early")
    db.refresh()
    sql.execute("DELETE FROM early")
    assert db.status()[0].pending == 0


@pytest.mark.parametrize(
    ("create", "bounds", "row"), [(BY_TIME, "FROM (900) TO (999)", "'a', 900"), (BY_SITE, "IN ('z')", "'z', 1")]
)
def test_a_new_empty_partition_is_healthy_and_costs_no_rebuild(db, sql, monkeypatch, create, bounds, row):
    index = indexed(db, sql, create)
    segments = sql.execute("SELECT id FROM tsindex._segments").fetchall()
    sql.execute(f"CREATE TABLE ahead PARTITION OF readings FOR VALUES {bounds}")
    assert db.status()[0].problem is None
    with monkeypatch.context() as patch:
        patch.setattr(limits, "UNBUILT_TABLE_BYTES", 0)
        assert_exact(index, sql)
    assert db.refresh()[0].outcome == "current"
    assert sql.execute("SELECT id FROM tsindex._segments").fetchall() == segments
    sql.execute(f"INSERT INTO ahead VALUES ({row}, 1, 1)")
    assert_follows_writes(index, sql)


def test_rows_in_a_new_partition_wait_for_a_refresh_as_writes_do(db, sql):
    index = indexed(db, sql, BY_TIME)
    sql.execute("CREATE TABLE today PARTITION OF readings FOR VALUES FROM (900) TO (999)")
    assert_exact(index, sql)
    sql.execute("INSERT INTO today SELECT site, time + 900, b, a FROM readings")
    assert_exact(index, sql)
    assert db.status()[0].problem is None
    sql.execute("UPDATE tsindex._indexes SET refreshed_at = now() - interval '2 hours'")
    assert "stale" in db.status()[0].problem


def test_ordinary_writes_to_partitions_are_logged_once_a_statement(db, sql):
    indexed(db, sql, BY_TIME)
    sql.execute("ALTER TABLE readings ADD UNIQUE (site, time)")
    with sql.transaction():
        sql.execute("UPDATE readings SET time = 100 WHERE time = 3 AND site = 'a'")
        before = sql.execute("SELECT count(*) FROM tsindex._changes").fetchone()[0]
        sql.execute("DELETE FROM readings WHERE site = 'b'")
        sql.execute("""INSERT INTO readings
                       SELECT site, n, 0, 0 FROM unnest('{a,b}'::text[]) site, generate_series(0, 50) n
                       ON CONFLICT (site, time) DO UPDATE SET a = 0""")
        assert sql.execute("SELECT count(*) FROM tsindex._changes").fetchone()[0] == before + 3


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize(
    ("scheme", "time_type", "bounds"),
    [
        ("RANGE (time)", "bigint", "FROM ({0}::int * 10) TO ({0}::int * 10 + 10)"),
        ("RANGE (time)", "timestamptz", "FROM (to_timestamp({0} * 10)) TO (to_timestamp({0} * 10 + 10))"),
        ("HASH (site)", "bigint", "WITH (MODULUS 40, REMAINDER {0})"),
    ],
)
def test_a_search_locks_only_the_partitions_that_it_reads(db, sql, url, level, scheme, time_type, bounds):
    as_time = "to_timestamp({})".format if time_type == "timestamptz" else str
    sql.execute(f"{CREATE.replace('bigint', time_type)} PARTITION BY {scheme}")
    for part in range(40):
        sql.execute(f"CREATE TABLE part_{part} PARTITION OF readings FOR VALUES {bounds.format(part)}")
    sql.execute(f"INSERT INTO readings SELECT 'a', {as_time('n')}, sin(n), cos(n) FROM generate_series(0, 394) n")
    db.create_index("i", **INDEX | {"max_gap": None})
    sql.execute(f"INSERT INTO readings VALUES ('a', {as_time(395)}, 9, 9)")
    sql.execute(f"UPDATE readings SET a = 7, b = 7 WHERE time = {as_time(15)}")
    with psycopg.connect(url) as reader:
        reader.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        found = tsindex.connect(reader).index("i").nearest(np.array([[9.0, 9.0]]), 2)
        assert [match.distance for match in found] == pytest.approx([0, 8**0.5])
        # Two partitions, each with its B-tree.
        assert reader.execute(HELD_LOCKS).fetchone()[0] <= 4


@pytest.mark.parametrize(
    ("scheme", "bounds"), [("LIST (site)", "IN ('{}')"), ("HASH (site)", "WITH (MODULUS 20, REMAINDER {})")]
)
def test_the_scan_locks_only_the_partitions_of_its_series(db, sql, scheme, bounds):
    sql.execute(f"{CREATE} PARTITION BY {scheme}")
    for part in range(20):
        sql.execute(f"CREATE TABLE part_{part} PARTITION OF readings FOR VALUES {bounds.format(part)}")
    sql.execute("INSERT INTO readings SELECT n % 20, n / 20, n, n FROM generate_series(0, 199) n")
    db.create_index("i", **INDEX | {"max_gap": None, "normalize": "none"})
    with sql.transaction():
        found = sql.execute("""
            SELECT series, distance FROM tsindex.stretch('i', '7', length => 3) s,
                                         tsindex.nearest('i', s.query, k => 1, among => '{7}')""").fetchall()
        assert found == [("7", 0)]
        assert sql.execute(HELD_LOCKS).fetchone()[0] <= 2


def test_partitions_that_pg_partman_keeps(db, sql):
    if not sql.execute("SELECT FROM pg_available_extensions WHERE name = 'pg_partman'").rowcount:
        pytest.skip("the server has no pg_partman")
    sql.execute(f"CREATE EXTENSION pg_partman; {CREATE.replace('bigint', 'bigint NOT NULL')} PARTITION BY RANGE (time)")
    is_old = sql.execute("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'").fetchone()[0]
    kind = "native" if is_old else "range"
    sql.execute(
        f"SELECT create_parent('public.readings', 'time', p_type => '{kind}', p_interval => '20', p_premake => 2)"
    )
    sql.execute("UPDATE part_config SET retention = '100', retention_keep_table = false")
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **INDEX)
    db.create_model("m", **MODEL)
    for start in range(60, 200, 35):
        sql.execute("SELECT run_maintenance()")
        assert [row.problem for row in db.status()] == [None, None]
        fill(sql, np.random.default_rng(start), times=range(start, start + 35))
        assert_exact(index, sql)
        assert [row.error for row in db.refresh()] == [None, None]
    assert sql.execute("SELECT min(time) FROM readings").fetchone()[0] > 0
    # Rows that came before their partition wait in the default one, and are moved from there.
    fill(sql, np.random.default_rng(1), times=range(400, 410))
    index.refresh()
    sql.execute("SELECT partition_data_id('public.readings')")
    assert_follows_writes(index, sql)


def test_a_search_that_starts_again_does_not_take_a_reloaded_partition_for_empty(db, sql, url):
    indexed(db, sql, BY_TIME)
    reload = "CREATE TEMP TABLE kept AS TABLE late; TRUNCATE late; INSERT INTO late TABLE kept; DROP TABLE kept"
    reloads = []

    def reload_unless_locked():
        if len(reloads) < 12:
            with suppress(psycopg.errors.LockNotAvailable):
                reloads.append(sql.execute(f"SET LOCAL lock_timeout = '1ms'; {reload}"))

    with psycopg.connect(url, autocommit=True) as connection:
        client = tsindex.connect(connection)
        index = client.index("i")
        with between_statements(client, reload_unless_locked):
            assert len(index.stretch("a")) == 60
    assert len(reloads) > 6
