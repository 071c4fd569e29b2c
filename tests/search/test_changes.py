"""Searches see every write at once, and refreshes fold writes in without changing an answer."""

import gc
import string
import weakref

import numpy as np
import psycopg
import pytest
from modes import LONG
from table_scan import COLUMNS, CREATE, assert_same, fill, rows_by_series, scan

import tsindex
from tsindex.postgres.source import LATEST, Source
from tsindex.search import candidates, compaction, maintenance, segments

ROUNDS = 1500 if LONG else 30
MANY_EMPTY_ROWS = "SELECT 'a', 600, NULL, NULL FROM generate_series(1, 6000)"


def random_write(sql, rng):
    site, time, span = str(rng.choice(list("abcde"))), int(rng.integers(-10, 90)), int(rng.integers(0, 12))
    where = f"WHERE site = '{site}' AND time BETWEEN {time} AND {time + span}"
    sql.execute(
        rng.choice(
            [
                f"INSERT INTO readings SELECT '{site}', generate_series({time}, {time + span}), random(), random()",
                "INSERT INTO readings SELECT site, max(time) + 1, random(), random() FROM readings GROUP BY site",
                f"UPDATE readings SET a = a + random() {where}",
                f"UPDATE readings SET time = time + 7, site = 'b' {where}",
                f"UPDATE readings SET b = {rng.choice(['NULL', repr('NaN')])} {where} AND time % 4 = 0",
                f"DELETE FROM readings {where}",
                f"DELETE FROM readings WHERE time <= (SELECT min(time) + {span} / 4 FROM readings)",
                f"DELETE FROM readings WHERE site = '{site}' AND {span} = 0",
            ]
        )
    )


def assert_stores_only_what_the_table_has(sql):
    """With no step and no repeats, every stored number is a reading, even in rows that have been overridden."""
    table = {value for row in sql.execute("SELECT a, b FROM readings") for value in row}
    for (stored,) in sql.execute("SELECT readings || incomplete_readings FROM tsindex._segments"):
        assert {value for value in np.frombuffer(stored).tolist() if value == value} <= table


@pytest.mark.parametrize("step", [None, 3])
@pytest.mark.parametrize("match", ["windows", "series"])
@pytest.mark.parametrize("tiny_segments", [False, True])
def test_random_history_equals_a_scan(db, sql, monkeypatch, match, step, tiny_segments):
    if tiny_segments:
        monkeypatch.setattr(segments, "MOST_ROWS", 24)
        monkeypatch.setattr(maintenance, "_ONE_SCAN_BYTES", 0)
        monkeypatch.setattr(compaction, "_SHORT_SERIES", 5)
        monkeypatch.setattr(compaction, "_TRIVIAL_WEIGHT", 0)
        monkeypatch.setattr(compaction, "_FIRST_COHORT_ROWS_EACH", 2)
    rng, max_gap = np.random.default_rng(1), 4 if tiny_segments else None
    sql.execute(f"{CREATE}; SELECT setseed(0.5)")
    fill(sql, rng, "abcdfg", range(80))
    index = db.create_index("i", **COLUMNS, match=match, normalize="none", step=step, max_gap=max_gap)
    for _ in range(ROUNDS):
        for _ in range(rng.integers(0, 3)):
            random_write(sql, rng)
        if rng.random() < 0.3:
            index.refresh()
            assert db.status()[0].rows == sum(len(times) for times, _ in rows_by_series(sql, step).values())
        filters = [{}, {"channels": "a"}, {"among": ["b", "e", "z"]}, {"since": 11, "until": 95}][rng.integers(4)]
        query = rng.normal(size=(rng.integers(1, 9), len(filters.get("channels", "ab"))))
        expected = scan(sql, query, None, match=match, step=step, max_gap=max_gap, radius=2, **filters)
        assert_same(index.nearest(query, None, radius=2, max_distance=1e9, **filters), expected)


def test_appending_rows_rewrites_little_and_keeps_few_segments(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abcdefgh", range(2000))
    index = db.create_index("i", **COLUMNS, match="windows")
    (base,) = sql.execute("SELECT id FROM tsindex._segments").fetchone()
    for time in range(2000, 2100):
        sql.execute("INSERT INTO readings SELECT DISTINCT site, %s, 1, 2 FROM readings", [time])
        index.refresh()
    stored = dict(sql.execute("SELECT id, length(readings) / 16 FROM tsindex._segments").fetchall())
    assert stored.pop(base) == 16000
    assert sum(stored.values()) == 800
    assert len(stored) <= 4


@pytest.mark.parametrize("match", ["windows", "series"])
def test_a_late_row_takes_its_place_in_a_gap(db, sql, match):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "a", [*range(3000), *range(3001, 3100)])
    index = db.create_index("i", **COLUMNS, match=match)
    sql.execute("INSERT INTO readings VALUES ('a', 3000, 1, 1)")
    for _ in range(2):
        assert index.stretch("a").times == list(range(3100))
        index.refresh()


@pytest.mark.parametrize(
    ("rows", "series", "logged"), [(1, "1", 1), (90, "n % 3", 90), (6000, "n % 3", 3), (6000, "least(n, 2)", 6000)]
)
def test_an_insert_of_any_shape_is_read_back_as_one_stretch_a_series(db, sql, rows, series, logged):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **COLUMNS, match="windows")
    sql.execute(f"INSERT INTO readings SELECT {series}, n, n, 0 FROM generate_series(1, {rows}) n")
    assert sql.execute("SELECT cardinality(keys) FROM tsindex._changes").fetchall() == [(logged,)]
    added = "SELECT site, min(time), max(time) + 1 FROM readings WHERE site < 'a' GROUP BY site"
    assert index.stretch("1").times == list(rows_by_series(sql)["1"][0])
    claimed = sql.execute("SELECT key, start, stop FROM tsindex._claim_changes(1, NULL)")
    assert sorted(claimed) == sorted(sql.execute(added))


@pytest.mark.parametrize("statement", ["UPDATE readings SET a = 0", "DELETE FROM readings"])
@pytest.mark.parametrize(
    ("condition", "logged"), [("time = 7 AND site = 'a'", 1), ("time BETWEEN 100 AND 900", 2), ("time % 50 = 0", 40)]
)
def test_corrections_are_logged_by_series_unless_they_are_far_apart(db, sql, statement, condition, logged):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab", range(1000))
    db.create_index("i", **COLUMNS, match="windows")
    sql.execute(f"{statement} WHERE {condition}")
    assert sql.execute("SELECT cardinality(keys) FROM tsindex._changes").fetchall() == [(logged,)]


def rows_read(monkeypatch):
    """A list that gets the number of readings in each later read of a table."""
    counts, decode = [], Source._in_order

    def counting(*arguments):
        readings = decode(*arguments)
        counts.append(len(readings.times))
        return readings

    monkeypatch.setattr(Source, "_in_order", counting)
    return counts


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE readings SET a = 0 WHERE time % 1000 = 500",
        "DELETE FROM readings WHERE time % 1000 = 500",
        "INSERT INTO readings SELECT site, time, 0, 0 FROM readings WHERE time % 1000 = 500",
    ],
)
def test_a_search_reads_only_around_scattered_changes(db, sql, monkeypatch, statement):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab", range(3000))
    index, counts = db.create_index("i", **COLUMNS, match="windows"), rows_read(monkeypatch)
    sql.execute(statement)
    for site, (times, values) in rows_by_series(sql).items():
        stretch = index.stretch(site)
        assert stretch.times == list(times)
        np.testing.assert_allclose(stretch.values, values)
    assert sum(counts) <= 12


def ways_of_reading(monkeypatch):
    """Lists the reads of changes that need no look-up for each range: "last pages" or "one scan"."""
    ways, decode = [], Source.decode_period

    def noting(source, row, margin):
        ways.append("last pages" if row[2] == LATEST else "one scan")
        return decode(source, row, margin)

    monkeypatch.setattr(Source, "decode_period", noting)
    return ways


def assert_has_the_rows_of_the_table(index, sql, step=None):
    for channels in ("ab", "a"):
        for site, (times, values) in rows_by_series(sql, step, channels).items():
            stretch = index.stretch(site, channels=list(channels))
            assert stretch.times == list(times)
            np.testing.assert_allclose(stretch.values, values)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("('c', 600, 1, 2), ('a', 600, 3, NULL), ('new', 600, 5, 6)", ["last pages"]),
        ("('a', 600, 1, 2); INSERT INTO readings VALUES ('b', 600, 3, 4)", ["last pages"]),
        (f"('a', 600, 1, 2) UNION ALL {MANY_EMPTY_ROWS} UNION ALL VALUES ('a', 600, 3, 4)", ["one scan"]),
        ("('b', 703, 1, 2), ('a', 591, 3, 4), ('b', 600, 5, 6), ('b', 703, 7, 8)", ["last pages"]),
        ("('b', 593, 1, 2), ('a', 591, 3, 4), ('b', 590, 5, 6), ('b', 593, 7, 8)", ["one scan"]),
        ("('a', 600, 1, 2), ('b', 600, NULL, 'NaN')", ["one scan"]),
        ("('a', 300, 1, 2), ('b', 305, 3, 4)", ["one scan"]),
        ("('a', 600, 1, 2), ('b', 590, 3, 4)", []),
    ],
)
def test_inserts_are_read_in_the_quickest_way_that_finds_them(db, sql, monkeypatch, rows, expected):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abc", range(0, 600, 10))
    index, ways = db.create_index("i", **COLUMNS, match="windows"), ways_of_reading(monkeypatch)
    sql.execute(f"INSERT INTO readings VALUES {rows}")
    assert_has_the_rows_of_the_table(index, sql)
    assert ways == expected


@pytest.mark.parametrize("is_refreshed", [False, True])
@pytest.mark.parametrize(
    ("older", "step"),
    [("1100, 1, 2", None), ("1100, 1, NULL", None), ("1100, NULL, 'inf'", None), ("1109, 1, 2", 10)],
)
def test_older_rows_in_the_last_pages_do_not_pass_for_new_ones_elsewhere(db, sql, older, step, is_refreshed):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab", range(1000))
    sql.execute(f"INSERT INTO readings VALUES ('a', {older}), ('b', {older})" if is_refreshed else "SELECT")
    index = db.create_index("i", **COLUMNS, match="windows", step=step)
    sql.execute("SELECT" if is_refreshed else f"INSERT INTO readings VALUES ('a', {older}), ('b', {older})")
    sql.execute("DELETE FROM readings WHERE site = 'a' AND time < 100")
    if is_refreshed:
        index.refresh()
    sql.execute("VACUUM readings")
    assert_has_the_rows_of_the_table(index, sql, step)
    # A new connection fills the space that has been freed.
    with psycopg.connect(sql.info.dsn, password=sql.info.password) as writer:
        inserted = writer.execute("INSERT INTO readings VALUES ('a', 1200, 3, 4), ('b', 1200, 5, 6) RETURNING ctid")
        assert all(address.startswith("(0,") for (address,) in inserted)
    assert_has_the_rows_of_the_table(index, sql, step)


def test_a_rollback_does_not_make_a_search_read_the_backlog_again(db, sql, monkeypatch):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **COLUMNS, match="windows")
    fill(sql, np.random.default_rng(1), "d")
    index, counts = tsindex.connect(sql).index("i"), rows_read(monkeypatch)
    assert index.stretch("d").end == 59
    with sql.transaction(force_rollback=True):
        for time in (60, 61):
            sql.execute("INSERT INTO readings VALUES ('d', %s, 1, 1)", [time])
            assert index.stretch("d").end == time
    assert index.stretch("d").end == 59
    assert sum(counts) == 62


def changes_read(sql):
    """How many rows of the change log this connection has fetched and not yet reported to the statistics."""
    counts = "pg_stat_get_xact_tuples_returned(oid) FROM pg_class WHERE relname IN ('_changes', '_changes_writer')"
    return sum(count for (count,) in sql.execute(f"SELECT {counts}"))


@pytest.mark.parametrize("commits", ["", "COMMIT;"])
def test_a_search_does_not_go_through_the_backlog_that_it_has_seen(db, sql, url, commits):
    sql.execute(f"{CREATE}; SET synchronous_commit = off")
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **COLUMNS, match="windows")
    index = tsindex.connect(sql).index("i")
    with psycopg.connect(url) as slow:
        slow.execute("INSERT INTO readings VALUES ('b', 60, 1, 1)")
        insert = "INSERT INTO readings VALUES ('a', n, n, 1);"
        sql.execute(f"DO $$ BEGIN FOR n IN 60 .. 1059 LOOP {insert} {commits} END LOOP; END $$")
        assert index.stretch("a").end == 1059
        sql.execute("INSERT INTO readings VALUES ('a', 1060, 1, 1)")
        with sql.transaction():
            before = changes_read(sql)
            assert index.stretch("a").end == 1060
            assert 0 < changes_read(sql) - before < 30
        assert index.stretch("b").end == 59
    assert index.stretch("b").end == 60


@pytest.mark.parametrize(
    "lost_history",
    [
        # After a failover, other changes can have the transaction ids of those that were lost.
        "UPDATE tsindex._changes SET token = token + 1, keys = '{b}'",
        # A restored change has the transaction id and the snapshot that it had on another server.
        "UPDATE tsindex._changes SET keys = '{b}', token = token + 1, writer = writer + 5,"
        " writer_snapshot = format('%1$s:%1$s:', writer + 99)",
    ],
)
def test_transaction_ids_from_another_history_hide_no_change(db, sql, lost_history):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **COLUMNS, match="windows")
    sql.execute("INSERT INTO readings VALUES ('a', 60, 1, 1)")
    assert index.stretch("a").end == 60
    with sql.transaction():
        (token,) = sql.execute("SELECT token FROM tsindex._changes").fetchone()
        sql.execute("UPDATE readings SET site = 'b' WHERE time = 60")
        sql.execute("DELETE FROM tsindex._changes WHERE token <> %s", [token])
        sql.execute(lost_history)
    assert (index.stretch("a").end, index.stretch("b").end) == (59, 60)
    for time in range(60, 70):
        sql.execute("INSERT INTO readings VALUES ('c', %s, 1, 1)", [time])
        assert index.stretch("c").end == time


@pytest.mark.parametrize("match", ["windows", "series"])
def test_a_refresh_erases_what_was_deleted_or_overwritten(db, sql, match):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abcdefgh", range(600))
    index = db.create_index("i", **COLUMNS, match=match)
    for statement in [
        "DELETE FROM readings WHERE site = 'b' AND time = 300",
        "UPDATE readings SET a = 0, b = NULL WHERE site = 'c' AND time = 7",
        "UPDATE readings SET b = NULL WHERE site = 'c' AND time = 8",
        "DELETE FROM readings WHERE site = 'c' AND time = 8",
        # A whole series is now written again, and its old copy is overridden but still stored.
        "INSERT INTO readings VALUES ('d', 600, 1, 1)",
        "DELETE FROM readings WHERE site = 'd' AND time = 9",
        "DELETE FROM readings WHERE site = 'e'",
        "DELETE FROM readings WHERE time < 500",
    ]:
        sql.execute(statement)
        index.refresh()
        assert_stores_only_what_the_table_has(sql)
    assert not any(b'"e"' in keys for (keys,) in sql.execute("SELECT keys FROM tsindex._segments"))


APPEND = "INSERT INTO readings SELECT site, {n} + 2000, 1, 2 FROM unnest('{{a,b,c,d,e,f,g,h}}'::text[]) site"
TRIP = "INSERT INTO readings SELECT 'trip ' || {n}, t, t, 1 FROM generate_series({n} * 20, {n} * 20 + 19) t"
STEADY_WRITES = {
    "appends to an open bucket": ({"step": 4}, APPEND),
    "rolling retention": ({}, APPEND + "; DELETE FROM readings WHERE time <= {n}"),
    "corrections of the latest rows": ({}, APPEND + "; UPDATE readings SET a = -a WHERE time > {n} + 1997"),
    "retention of whole series": ({"match": "series"}, "DELETE FROM readings WHERE site = 'trip ' || {n}"),
}


@pytest.mark.parametrize("case", STEADY_WRITES)
def test_steady_writes_do_not_keep_rewriting_the_index(db, sql, case):
    settings, statement = STEADY_WRITES[case]
    sql.execute(CREATE)
    if "whole series" in case:
        sql.execute("; ".join(TRIP.format(n=n) for n in range(800)))
    else:
        fill(sql, np.random.default_rng(0), "abcdefgh", range(2000))
    index = db.create_index("i", **COLUMNS, **{"match": "windows"} | settings)
    written = []
    for n in range(30):
        old = [id_ for (id_,) in sql.execute("SELECT id FROM tsindex._segments")]
        sql.execute(statement.format(n=n))
        index.refresh()
        new = "SELECT coalesce(sum(length(readings)), 0) / 16 FROM tsindex._segments WHERE id <> ALL (%s)"
        written += sql.execute(new, [old]).fetchone()
        if "step" not in settings and n % 10 == 0:
            assert_stores_only_what_the_table_has(sql)
    # The first erasure rearranges the index. After it, a refresh rewrites a small part on average.
    assert np.mean(written[1:]) < 0.06 * db.status()[0].rows
    assert sql.execute("SELECT count(*) FROM tsindex._segments").fetchone()[0] <= 9


def test_segments_that_are_gone_leave_the_cache(db, sql, cache_dir):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), times=range(6000))
    index, held = db.create_index("i", **COLUMNS, match="windows"), []
    for _ in range(3):
        index.rebuild()
        index.nearest(np.ones((5, 2)))
        held.append((len(db.cache._entries), len(list(cache_dir.glob("*/*/*")))))
    assert held[0] == held[2] and held[0][1] == 1


def test_an_unchanged_index_is_searched_in_one_statement(db, sql, monkeypatch):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **COLUMNS, match="windows")
    sql.execute("INSERT INTO readings VALUES ('a', 60, 1, 1)")
    first = index.nearest(np.ones((5, 2)))
    with db.session() as session:
        statements, fetch = [], session.fetch
        monkeypatch.setattr(session, "fetch", lambda *args: statements.append(args) or fetch(*args))
    assert index.nearest(np.ones((5, 2))) == first
    assert len(statements) == 1


def test_the_hour_that_autumn_repeats_needs_a_step(db, sql):
    sql.execute("""CREATE TABLE log AS SELECT t::timestamp AS time, random() AS kw
                   FROM unnest('{2024-10-27 01:00, 2024-10-27 02:00, 2024-10-27 02:00, 2024-10-27 03:00}'::text[]) t""")
    with pytest.raises(tsindex.InputError, match="if the clocks went back then, give a step"):
        db.create_index("i", table="log", time="time", channels="kw")
    db.create_index("i", table="log", time="time", channels="kw", step="1 hour")


def test_repeated_times_are_refused_at_creation_and_reported_later(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    with pytest.raises(tsindex.InputError, match=r"occurs more than once in table .*give as series"):
        db.create_index("i", **COLUMNS | {"series": None})
    assert db.status() == []
    assert sql.execute("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'readings'::regclass").fetchone() == (0,)
    db.create_index("i", **COLUMNS, match="windows")
    sql.execute("INSERT INTO readings VALUES ('a', 5, 99, 99)")
    assert [row.outcome for row in db.refresh()] == ["refreshed"]
    assert "1 readings repeat" in db.status()[0].note
    sql.execute("DELETE FROM readings WHERE a = 99")
    db.refresh()
    assert db.status()[0].note is None
    assert [row.outcome for row in db.refresh()] == ["current"]


def test_appending_to_every_long_series_leaves_no_copy_of_the_index_in_memory(db, sql, monkeypatch):
    monkeypatch.setattr(segments, "MOST_ROWS", 24)
    copies, prepared = [], candidates.prepare
    monkeypatch.setattr(candidates, "prepare", lambda *args: copies.append(weakref.ref(args[0])) or prepared(*args))
    rng, sites = np.random.default_rng(0), string.ascii_lowercase
    sql.execute(CREATE)
    fill(sql, rng, sites, range(20))
    index = db.create_index("i", **COLUMNS, normalize="none")
    fill(sql, rng, sites, [20])
    query = rng.normal(size=(21, 2))
    assert_same(index.nearest(query, 5, radius=2), scan(sql, query, 5, match="series", radius=2))
    gc.collect()
    assert (len(copies), sum(copy() is not None for copy in copies)) == (26, candidates._MOST_KEPT_COPIES)


@pytest.mark.parametrize("match", ["windows", "series"])
def test_appending_to_one_series_copies_none_of_the_others_again(db, sql, monkeypatch, match):
    rng, query, sites = np.random.default_rng(0), np.ones((5, 2)), string.ascii_lowercase
    sql.execute(CREATE)
    fill(sql, rng, sites, range(20))
    index = db.create_index("i", **COLUMNS, match=match, normalize="none")
    fill(sql, rng, sites, [20])
    index.nearest(query)
    copied, prepared = [], candidates.prepare
    monkeypatch.setattr(candidates, "prepare", lambda *args: copied.append(len(args[0])) or prepared(*args))
    for time in range(21, 41):
        fill(sql, rng, "m", [time])
        assert_same(index.nearest(query, 200, radius=2), scan(sql, query, 200, match=match, radius=2))
    assert len(copied) == 20
    assert max(copied) <= 41


def test_a_search_refuses_to_hold_a_huge_unrefreshed_load(db, sql, monkeypatch):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **COLUMNS, match="windows")
    monkeypatch.setattr("tsindex.limits.UNBUILT_TABLE_BYTES", 2**17)
    fill(sql, np.random.default_rng(1), "d")
    assert len(index.nearest(np.ones((5, 2)))) == 10
    fill(sql, np.random.default_rng(2), "e", range(5000))
    with pytest.raises(tsindex.LimitError, match=r"growth in bytes .*run `tsindex refresh`"):
        index.nearest(np.ones((5, 2)))
    index.refresh()
    assert len(index.nearest(np.ones((5, 2)))) == 10
