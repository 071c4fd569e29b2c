"""A change to the table either just works or fails with a clear message. It never breaks a write."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import numpy as np
import psycopg
import pytest
from safety.common import INDEX, QUERY, assert_exact, assert_follows_writes, between_statements, indexed, wait_until
from table_scan import CREATE, fill

import tsindex
from tsindex.postgres import upkeep

SHIFT = "UPDATE readings SET a = a + 3 WHERE time < 30"
RETYPE_TIME = "ALTER TABLE readings ALTER time TYPE float8 USING time + 0.75"


def swap(one, other):
    renames = [(one, "spare"), (other, one), ("spare", other)]
    return "; ".join(f"ALTER TABLE readings RENAME {old} TO {new}" for old, new in renames)


HARMLESS = [
    "ALTER TABLE readings ADD note text DEFAULT 'x'",
    "ALTER TABLE readings DROP note",
    "ALTER TABLE readings ALTER a TYPE float8 USING a * 2",
    "ALTER TABLE readings ALTER site TYPE varchar(5)",
    "ALTER TABLE readings ALTER site TYPE text USING upper(site)",
    "ALTER TABLE readings ALTER time TYPE integer",
    swap("a", "b"),
    "ALTER TABLE readings DROP b; ALTER TABLE readings ADD b float8 DEFAULT 4",
    f"ALTER TABLE readings RENAME time TO at; {SHIFT.replace('time', 'at')}; ALTER TABLE readings RENAME at TO time",
    f"ALTER TABLE readings DISABLE TRIGGER USER; {SHIFT}",
    f"ALTER TABLE readings DISABLE TRIGGER ALL; {SHIFT}; ALTER TABLE readings ENABLE TRIGGER ALL",
    f"ALTER TABLE readings DISABLE TRIGGER tsindex_1_update; {SHIFT};"
    "ALTER TABLE readings ENABLE ALWAYS TRIGGER tsindex_1_update",
    f"DROP TRIGGER tsindex_1_update ON readings; {SHIFT}",
    f"DROP FUNCTION tsindex._capture_1 CASCADE; {SHIFT}",
    f"DROP FUNCTION tsindex._count_1 CASCADE; {SHIFT}",
    f"SET session_replication_role = replica; {SHIFT}; RESET session_replication_role",
    f"ALTER TABLE readings SET UNLOGGED; {SHIFT}; ALTER TABLE readings SET LOGGED",
    "VACUUM FULL readings",
    "CREATE SCHEMA moved; ALTER TABLE readings SET SCHEMA moved; SET search_path = moved",
    RETYPE_TIME,
]


def test_changes_that_just_work(db, sql):
    index = indexed(db, sql)
    for change in HARMLESS:
        print(change)
        sql.execute(change)
        assert_exact(index, sql)
        sql.execute("UPDATE readings SET a = random() WHERE time BETWEEN 40 AND 44")
        assert_exact(index, sql)
        index.refresh()
        assert db.status()[0].problem is None
        sql.execute("UPDATE readings SET a = random() WHERE time BETWEEN 50 AND 54")
        assert_exact(index, sql)


@pytest.mark.parametrize(
    "retype", ["time TYPE timestamp USING timestamp '2024-01-01' + time * interval '1 min'", "site TYPE int USING 1"]
)
def test_a_refresh_fits_the_triggers_to_a_retyped_column(db, sql, retype):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "a", range(200))
    index = db.create_index("i", **INDEX | {"max_gap": None})
    sql.execute(f"ALTER TABLE readings ALTER {retype}")
    index.refresh()
    changed = sql.execute(
        "UPDATE readings SET a = 99, b = 99 WHERE a = (SELECT max(a) FROM readings) RETURNING site, time"
    )
    assert index.nearest([[99, 99]], 1)[0][:2] == changed.fetchone()
    assert sql.execute("SELECT cardinality(keys) FROM tsindex._changes").fetchall() == [(1,)]
    assert len(index.nearest(QUERY, 5)) == 5


def test_renaming_a_label_renames_its_series(db, sql):
    sql.execute("CREATE TYPE place AS ENUM ('a', 'b', 'c'); CREATE DOMAIN site AS place")
    index = indexed(db, sql, CREATE.replace("site text", "site site"))
    assert_exact(index, sql)
    sql.execute("ALTER TYPE place RENAME VALUE 'b' TO 'z'")
    assert_follows_writes(index, sql)
    sql.execute("ALTER TYPE place RENAME TO spot")
    assert_follows_writes(index, sql)


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        ("RENAME a TO c", "RENAME c TO a", 'no column "a"'),
        ("RENAME site TO c", "RENAME c TO site", 'no column "site"'),
        ("DROP b", "ADD b float8 DEFAULT 1", 'no column "b"'),
        ("ALTER a TYPE text", "ALTER a TYPE float8 USING a::float8", '"a" is of type text'),
        ("ALTER time TYPE text", "ALTER time TYPE bigint USING time::bigint", '"time" is of type text'),
        ("ALTER site TYPE jsonb USING to_jsonb(site)", "ALTER site TYPE text USING site ->> 0", "cannot name a series"),
    ],
)
def test_changes_that_are_named_until_undone(db, sql, change, undo, message):
    index = indexed(db, sql)
    index.nearest(QUERY)
    sql.execute(f"ALTER TABLE readings {change}")
    for _ in range(2):
        with pytest.raises(tsindex.TsindexError, match=message):
            index.nearest(QUERY)
        assert db.status()[0].problem
        sql.execute(
            "WITH gone AS (DELETE FROM readings WHERE random() < 0.1 RETURNING *) INSERT INTO readings TABLE gone"
        )
        sql.execute("DELETE FROM readings WHERE random() < 0.1")
        (refreshed,) = db.refresh()
        assert refreshed.outcome == "failed"
        assert message in refreshed.error
    sql.execute(f"ALTER TABLE readings {undo}")
    assert_follows_writes(index, sql)
    assert db.status()[0].problem is None


@pytest.mark.parametrize(
    ("change", "is_erased"),
    [
        ("DROP TABLE readings", True),
        ("ALTER TABLE readings DROP a", True),
        ("ALTER TABLE readings RENAME a TO c", False),
    ],
)
def test_the_readings_of_a_dropped_table_or_column_are_erased(db, sql, change, is_erased):
    indexed(db, sql)
    sql.execute(change)
    assert db.refresh()[0].outcome == "failed"
    assert (sql.execute("SELECT FROM tsindex._segments").rowcount == 0) == is_erased


def test_an_index_follows_its_table_through_a_swap_and_says_when_it_is_dropped(db, sql):
    index = indexed(db, sql)
    before = index.nearest(QUERY)
    sql.execute(f"ALTER TABLE readings RENAME TO old; {CREATE}")
    fill(sql, np.random.default_rng(1))
    assert index.nearest(QUERY) == before
    assert db.status()[0].table == "old"
    sql.execute("DROP TABLE old")
    with pytest.raises(tsindex.NotFoundError, match="table has been dropped"):
        index.nearest(QUERY)
    assert "dropped" in db.status()[0].problem
    assert "dropped" in db.refresh()[0].error
    assert db.status()[0].table is None
    assert_follows_writes(db.create_index("i", **INDEX), sql)


def test_a_deploy_in_sql_can_be_run_again_even_after_its_table_was_made_anew(db, sql):
    index = "SELECT tsindex.create_index('i', 'readings', 'site', 'time', '{a,b}', match => 'windows'%s)"
    model = """SELECT tsindex.create_model('m', 'readings', 'site', 'time', 'a', edges => '[["a", "b"]]'%s)"""
    seen = []
    for step in CREATE, "SELECT", f"DROP TABLE readings; {CREATE}":
        sql.execute(f"{step}; {index % ''}; {model % ''}")
        seen.append(sql.execute("SELECT i.id, m.id FROM tsindex._indexes i, tsindex._models m").fetchall())
    assert seen[0] == seen[1] != seen[2]
    assert [row.table for row in db.status()] == ["readings"] * 2
    for statement in index % ", radius => 2", model % ", horizon => 2", model % """, "where" => 'a > 0'""":
        with pytest.raises(psycopg.errors.DuplicateObject, match="already exists with other settings"):
            sql.execute(statement)


@pytest.mark.parametrize("kind", ["index", "model"])
def test_a_declaration_waits_for_the_same_one_in_another_session_and_does_not_own_it(db, sql, url, monkeypatch, kind):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(upkeep, "maintain", interrupt)
    sql.execute(CREATE)
    declare = f"SELECT tsindex.create_{kind}('x', 'readings', 'site', 'time', '{{a}}')"
    source = {"table": "readings", "series": "site", "time": "time", "channels" if kind == "index" else "target": ["a"]}
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with ThreadPoolExecutor() as pool, psycopg.connect(url, autocommit=True) as other, psycopg.connect(url) as first:
        first.execute(declare)
        in_sql, in_python = (
            pool.submit(other.execute, declare),
            pool.submit(getattr(db, f"create_{kind}"), "x", **source),
        )
        wait_until(lambda: sql.execute(waiting).rowcount == 2)
        first.commit()
        assert in_sql.exception() is None
        assert isinstance(in_python.exception(), KeyboardInterrupt)
    assert [row.name for row in db.status()] == ["x"]


@pytest.mark.parametrize("work", ["refresh", "search"])
def test_a_swap_at_any_point_never_mixes_in_the_other_table(db, sql, work):
    index = indexed(db, sql)
    sql.execute("CREATE TABLE other AS SELECT site, time, b AS a, a AS b FROM readings; SET lock_timeout = '1ms'")
    exchange = "ALTER TABLE readings RENAME TO x; ALTER TABLE other RENAME TO readings; ALTER TABLE x RENAME TO other"
    for point in itertools.count():
        statements, swapped = itertools.count(), []

        def swap_once(point=point, statements=statements, swapped=swapped):
            if next(statements) == point:
                with suppress(psycopg.errors.LockNotAvailable):
                    swapped.append(sql.execute(exchange))

        sql.execute(SHIFT)
        with between_statements(db, swap_once):
            index.refresh() if work == "refresh" else index.nearest(QUERY)
        if swapped:
            sql.execute(exchange)
        assert_exact(index, sql)
        if next(statements) <= point:
            break


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE readings",
        "ALTER TABLE readings ALTER a TYPE float8 USING a * 2",
        "ALTER TABLE readings DISABLE TRIGGER USER",
        "SELECT tsindex.drop_index('i')",
    ],
)
def test_a_snapshot_older_than_a_change_still_agrees_with_its_own_scan(db, sql, url, change):
    indexed(db, sql)
    db.create_index("keeps the triggers", **INDEX)
    with psycopg.connect(url) as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        index = tsindex.connect(old).index("i")
        index.nearest(QUERY)
        old.commit()
        old.execute("SELECT 1")
        sql.execute(change)
        assert_exact(index, old)
        old.execute(SHIFT)
        assert_exact(index, old)
        old.execute("TRUNCATE readings")
        fill(old, np.random.default_rng(1))
        assert_exact(index, old)


def test_a_repeatable_search_holds_off_a_truncate_as_a_scan_does(db, sql, url):
    indexed(db, sql).nearest(QUERY)
    with psycopg.connect(url) as reader:
        index = tsindex.connect(reader).index("i")
        reader.commit()
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        index.nearest(QUERY)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            sql.execute("SET lock_timeout = '1ms'; TRUNCATE readings")


def test_partitions_at_two_levels_with_a_default(db, sql):
    sql.execute(f"""{CREATE} PARTITION BY LIST (site);
        CREATE TABLE ab PARTITION OF readings FOR VALUES IN ('a', 'b') PARTITION BY RANGE (time);
        CREATE TABLE ab_early PARTITION OF ab FOR VALUES FROM (0) TO (30);
        CREATE TABLE ab_late PARTITION OF ab DEFAULT;
        CREATE TABLE c PARTITION OF readings FOR VALUES IN ('c')""")
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **INDEX)
    for change in [
        "UPDATE ab SET time = time + 70 WHERE time < 8",
        "UPDATE ab_early SET a = random()",
        "TRUNCATE ab_early",
        "ALTER TABLE readings DETACH PARTITION c CONCURRENTLY",
        "UPDATE c SET a = random(); ALTER TABLE readings ATTACH PARTITION c DEFAULT",
        "ALTER TABLE readings DETACH PARTITION c; ALTER TABLE c DISABLE TRIGGER USER; UPDATE c SET b = random();"
        "ALTER TABLE readings ATTACH PARTITION c FOR VALUES IN ('c')",
        "ALTER TABLE ab_late DISABLE TRIGGER USER; UPDATE ab_late SET a = random()",
        "DROP TABLE ab",
    ]:
        print(change)
        sql.execute(change)
        assert_exact(index, sql)
        index.refresh()
        assert_exact(index, sql)
        assert db.status()[0].problem is None


def test_rows_of_a_table_that_inherits_later_are_seen(db, sql):
    index = indexed(db, sql)
    sql.execute(
        "CREATE TABLE heir () INHERITS (readings);"
        "INSERT INTO heir SELECT 'z', time, b, a FROM readings WHERE site = 'a'"
    )
    assert_exact(index, sql)
    assert "inheritance" in db.refresh()[0].error
    sql.execute("DROP TABLE heir")
    assert_follows_writes(index, sql)


def test_status_complains_when_nothing_refreshes(db, sql):
    indexed(db, sql)
    sql.execute(SHIFT)
    (status,) = db.status()
    assert (status.pending, status.problem) == (1, None)
    assert isinstance(status.pending_since, datetime)
    sql.execute("UPDATE tsindex._changes SET changed_at = changed_at - interval '2 hours'")
    assert "have waited 02:00" in db.status()[0].problem
    db.refresh()
    assert db.status()[0].problem is None
    assert sql.execute("SELECT count(*) FROM tsindex._changes").fetchone() == (0,)
    sql.execute("INSERT INTO tsindex._changes (watch, token) SELECT 1, n FROM generate_series(0, 100000) n")
    assert "100001 changes wait" in db.status()[0].problem


def test_status_tells_a_new_index_from_an_altered_table(db, sql):
    sql.execute(f"{CREATE}; SELECT tsindex.create_index('i', 'readings', 'site', 'time', '{{a}}')")
    assert "not built yet" in db.status()[0].problem
    db.refresh()
    sql.execute("VACUUM FULL readings")
    assert "has been altered" in db.status()[0].problem


def test_no_trigger_is_added_that_a_writer_could_not_run(db, sql):
    sql.execute(f"{CREATE}; REVOKE EXECUTE ON FUNCTION set_config FROM PUBLIC")
    with pytest.raises(tsindex.AccessError, match="set_config has been revoked"):
        db.create_index("i", **INDEX)
    assert not sql.execute("SELECT FROM pg_trigger WHERE tgrelid = 'readings'::regclass").fetchall()


def test_what_cannot_be_followed_is_refused(db, sql):
    sql.execute(f"{CREATE}; CREATE VIEW shown AS TABLE readings; CREATE UNLOGGED TABLE fleeting (LIKE readings)")
    refused = {"shown": "not an ordinary", "fleeting": "unlogged"}
    if sql.info.server_version >= 180000:
        sql.execute(
            CREATE.replace("readings", "derived").replace("b float8", "b float8 GENERATED ALWAYS AS (a) VIRTUAL")
        )
        refused["derived"] = "virtual"
    for table, reason in refused.items():
        with pytest.raises(tsindex.InputError, match=f"{reason}.* cannot be followed"):
            db.create_index("i", **INDEX | {"table": table})
    assert db.status() == []
