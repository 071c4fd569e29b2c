"""TimescaleDB's hypertables are followed exactly. These tests skip where the server's programs lack the extension."""

import numpy as np
import psycopg
import pytest
from safety.common import (
    INDEX,
    MODEL,
    assert_equals_a_clean_fit,
    assert_exact,
    assert_follows_merges,
    assert_follows_writes,
    indexed,
)
from table_scan import CREATE, fill

import tsindex
from tsindex import limits

CONVERT = "SELECT create_hypertable('readings', by_range('time', 20), migrate_data => true)"
COMPRESS = "ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_segmentby = 'site')"


@pytest.fixture
def url(timescale_url):
    return timescale_url


def chunk(sql, time):
    return sql.execute("SELECT tableoid::regclass::text FROM readings WHERE time = %s LIMIT 1", [time]).fetchone()[0]


def test_a_merge_that_inserts_and_moves_rows_within_a_chunk(db, sql):
    assert_follows_merges(indexed(db, sql, f"{CREATE}; {CONVERT.replace('20', '1000')}"), sql)


def test_every_kind_of_change_to_a_hypertable(db, sql):
    index = indexed(db, sql, f"{CREATE}; {CONVERT}")
    db.create_model("m", **MODEL)
    first, second = chunk(sql, 1), chunk(sql, 21)
    for change in [
        "INSERT INTO readings SELECT site, time + 60, b, a FROM readings WHERE time < 30",
        f"UPDATE {first} SET a = random(); DELETE FROM {second} WHERE time = 25",
        f"INSERT INTO {second} VALUES ('a', 25, 1, 1)",
        "SET session_replication_role = replica; INSERT INTO readings VALUES ('a', 200, 1, 1), ('a', 201, 2, 2);"
        "DELETE FROM readings WHERE time IN (70, 201); RESET session_replication_role",
        f"{COMPRESS}; SELECT compress_chunk(c) FROM show_chunks('readings') c",
        "UPDATE readings SET a = random() WHERE time BETWEEN 15 AND 24",
        "DELETE FROM readings WHERE site = 'b' AND time >= 40",
        "DELETE FROM readings WHERE site = 'c'",
        "INSERT INTO readings SELECT 'c', time, b, a FROM readings WHERE site = 'a'",
        "INSERT INTO readings SELECT site, time + 300, b, a FROM readings WHERE time < 30;"
        "SELECT compress_chunk(c) FROM show_chunks('readings') c",
        f"SELECT decompress_chunk('{second}')",
    ]:
        print(change)
        sql.execute(change)
        assert_exact(index, sql)
        assert [row.error for row in db.refresh()] == [None, None]
        assert_exact(index, sql)
        assert [row.problem for row in db.status()] == [None, None]
    assert_equals_a_clean_fit(db, sql)
    for change in [
        "SELECT drop_chunks('readings', older_than => 40)",
        f"TRUNCATE {chunk(sql, 41)}",
        "TRUNCATE readings",
    ]:
        print(change)
        sql.execute(change)
        assert_exact(index, sql)
        index.refresh()
        assert_exact(index, sql)
    fill(sql, np.random.default_rng(1))
    assert_follows_writes(index, sql)
    assert db.uninstall()
    assert sql.execute("SELECT FROM pg_trigger WHERE tgname LIKE 'tsindex%'").rowcount == 0


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_table_that_is_converted_after_it_was_indexed(db, sql, is_filled):
    index = indexed(db, sql)
    if not is_filled:
        sql.execute("DELETE FROM readings")
    sql.execute(CONVERT)
    assert_exact(index, sql)
    index.refresh()
    assert db.status()[0].problem is None
    sql.execute(COMPRESS)
    fill(sql, np.random.default_rng(1), times=range(60, 120))
    assert_follows_writes(index, sql)
    assert db.status()[0].problem is None


def test_new_dropped_and_compressed_chunks_cost_only_their_own_time(db, sql, url, monkeypatch):
    sql.execute(f"{CREATE.replace('bigint', 'timestamptz')}; SELECT create_hypertable('readings', by_range('time'))")
    days = "INSERT INTO readings SELECT 'a', to_timestamp(n * 86400), sin(n), cos(n) FROM generate_series({}, {}) n"
    sql.execute(f"{days.format(0, 139)}; {COMPRESS}")
    index = db.create_index("i", **INDEX | {"max_gap": None})
    size = index.definition.table_bytes
    monkeypatch.setattr(limits, "UNBUILT_TABLE_BYTES", size // 2)
    sql.execute(f"{days.format(140, 141)}; SELECT drop_chunks('readings', older_than => to_timestamp(7 * 86400))")
    sql.execute("SELECT compress_chunk(c) FROM show_chunks('readings', older_than => to_timestamp(14 * 86400)) c")
    for _ in range(2):
        assert len(index.stretch("a").times) == 142 - 7
        index.refresh()
    assert db.index("i").definition.table_bytes >= 0.9 * size
    assert sql.execute("SELECT count(*) FROM tsindex._changes").fetchone() == (0,)
    sql.execute(days.format(142, 145))
    assert sql.execute("SELECT count(*) FROM tsindex._changes").fetchone() == (1,)
    with psycopg.connect(url) as reader:
        assert len(tsindex.connect(reader).index("i").stretch("a").times) == 146 - 7
        held = "SELECT FROM pg_locks JOIN pg_inherits ON inhrelid = relation WHERE pid = pg_backend_pid()"
        assert reader.execute(held).rowcount == 1


def test_a_large_hypertable_gets_its_btree_chunk_by_chunk(db, sql):
    sql.execute(f"{CREATE} WITH (fillfactor = 10); {CONVERT}")
    fill(sql, np.random.default_rng(0))
    sql.execute("INSERT INTO readings SELECT NULL, n % 60, 0, 0 FROM generate_series(1, 20000) n")
    assert_follows_writes(db.create_index("i", **INDEX), sql)
    btrees = "SELECT FROM pg_class WHERE relname ~ 'tsindex_.*_btree'"
    assert sql.execute(btrees).rowcount > 3
    db.drop_index("i")
    assert sql.execute(btrees).rowcount == 0


def test_an_old_timescaledb_and_a_lone_chunk_are_refused(db, sql):
    sql.execute(f"{CREATE}; {CONVERT}")
    fill(sql, np.random.default_rng(0))
    with pytest.raises(tsindex.InputError, match="is a chunk of a hypertable"):
        db.create_index("i", **INDEX | {"table": chunk(sql, 1)})
    sql.execute("SELECT tsindex._check_timescale_version(v) FROM unnest('{2.29.0, 2.30.0-dev, 3.0}'::text[]) v")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"in TimescaleDB 2\.9\.3"):
        sql.execute("SELECT tsindex._check_timescale_version('2.9.3')")


def test_an_old_snapshot_equals_its_scan_after_a_chunk_is_compressed_again(db, sql, url):
    compress = "SELECT compress_chunk(c) FROM show_chunks('readings') c"
    index = indexed(db, sql, f"{CREATE}; {CONVERT}; {COMPRESS}")
    sql.execute(compress)
    sql.execute("UPDATE readings SET a = a + 1 WHERE site = 'a'")
    index.refresh()
    with psycopg.connect(url) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        sql.execute(compress)
        assert_exact(tsindex.connect(reader).index("i"), reader)
