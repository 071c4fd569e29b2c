"""A refresh erases a few overwritten readings from a large segment without writing the rest of it again."""

import numpy as np
import psycopg
import pytest
from search.test_tiers import QUERY, fetched  # noqa: F401
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

import tsindex
from tsindex.search import blanking, segments

SHAPES = {"windows": (3, 1203), "series": (150, 27)}
CONTENTS = """
SELECT keys, pieces, times, readings, paa, paa_lower, paa_upper, incomplete_readings, ARRAY(
    SELECT bytes FROM tsindex._pages WHERE segment = coalesce(earlier_ids[1], id) ORDER BY part, page)
FROM tsindex._segments ORDER BY generation, keys
"""


@pytest.fixture(autouse=True)
def pages_for_small_segments(monkeypatch):
    monkeypatch.setattr(segments, "LEAST_COARSE_VALUES", 2000)
    for module in (segments, blanking):
        monkeypatch.setattr(module, "PAGE_BYTES", 500)


def create_table(sql, match):
    sites, rows = SHAPES[match]
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), [f"s{site}" for site in range(sites)], range(rows))
    sql.execute("UPDATE readings SET b = NULL WHERE site = 's1' AND time IN (3, 20)")


def create_index(db, match, **settings):
    return db.create_index("i", **COLUMNS, match=match, **{"normalize": "none"} | settings)


def blankings(sql):
    return sql.execute("SELECT max(cardinality(earlier_ids)) FROM tsindex._segments").fetchone()[0]


@pytest.mark.parametrize("step", [None, 2])
@pytest.mark.parametrize("match", SHAPES)
def test_what_is_stored_does_not_depend_on_the_overwritten_values(db, sql, match, step):
    create_table(sql, match)
    rows, stored = "(site, time) IN (('s0', 26), ('s1', 0), ('s1', 3), ('s2', 15), ('s2', 1202))", []
    for secret in (-1234.5, 987.25):
        sql.execute(f"UPDATE readings SET a = {secret} WHERE {rows}")
        index = create_index(db, match, normalize="zscore", step=step)
        sql.execute(f"UPDATE readings SET a = 1 WHERE {rows}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tsindex.search.compaction._MOST_BLANKED_SHARE", 0.4)
            index.refresh()
        assert blankings(sql) == 1
        stored.append(sql.execute(CONTENTS).fetchall())
        db.drop_index("i")
    assert stored[0] == stored[1]
    assert sql.execute("TABLE tsindex._pages").fetchall() == []


@pytest.mark.parametrize(("match", "normalize"), [("windows", "none"), ("windows", "zscore"), ("series", "zscore")])
def test_searches_around_blanked_rows_equal_a_scan(db, sql, match, normalize):
    create_table(sql, match)
    index, rng = create_index(db, match, normalize=normalize), np.random.default_rng(1)
    history = []
    for _ in range(9):
        site, time = f"s{rng.integers(SHAPES[match][0])}", int(rng.integers(SHAPES[match][1]))
        sql.execute("UPDATE readings SET a = a + 3 WHERE site = %s AND time = %s", [site, time])
        index.refresh()
        history.append(blankings(sql))
        query = index.stretch(site, max(time - int(rng.integers(60)), 0) * (match == "windows"), length=24).values + 0.1
        expected = scan(sql, query, 3, match=match, normalize=normalize)
        # The first search has cached rows. The second reads the coarse tier, and the third the whole segment.
        assert_same(index.nearest(query, 3), expected)
        db.cache.clear()
        for _ in range(2):
            assert_same(index.nearest(query, 3), expected)
    assert history[:2] == [1, 2]
    assert 0 in history


def test_neither_the_refresh_nor_a_client_goes_through_the_whole_segment(db, sql, fetched):  # noqa: F811
    sql.execute(f"{CREATE}; INSERT INTO readings SELECT 's2', n, sin(n), cos(n) FROM generate_series(1, 25000) n")
    index, size = create_index(db, "windows"), 25000 * 16
    for _ in range(2):
        index.nearest(QUERY)
    sql.execute("UPDATE readings SET a = 0 WHERE site = 's2' AND time IN (100, 24000)")
    fetched()
    index.refresh()
    for _ in range(2):
        index.nearest(QUERY)
    assert fetched() < size / 20
    versions = sql.execute("SELECT count(*) FROM tsindex._pages GROUP BY xmin::text ORDER BY 1").fetchall()
    assert versions[0][0] < versions[1][0] / 20


def test_an_older_snapshot_never_gets_blanked_rows(db, sql, url):
    create_table(sql, "windows")
    index, update = create_index(db, "windows"), "UPDATE readings SET a = 0 WHERE site = 's2' AND time = %s"
    before = index.stretch("s2").values
    with psycopg.connect(url) as other:
        own = tsindex.connect(other)
        own.cache, their_index = db.cache, own.index("i")
        other.execute(update, [500])
        their_index.refresh()
        db.cache.clear()
        for _ in range(2):
            their_index.nearest(QUERY)
        other.rollback()

        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        sql.execute(update, [900])
        index.refresh()
        for _ in range(2):
            index.nearest(QUERY)
        assert np.flatnonzero((index.stretch("s2").values != before).any(axis=1)).tolist() == [900]
        assert (their_index.stretch("s2").values == before).all()


def test_a_deletion_drops_the_segment_with_its_pages(db, sql):
    create_table(sql, "windows")
    index = create_index(db, "windows")
    (old,) = sql.execute("SELECT id FROM tsindex._segments").fetchone()
    for statement, remains in [("UPDATE readings SET a = 0", True), ("DELETE FROM readings", False)]:
        sql.execute(f"{statement} WHERE site = 's2' AND time = 500")
        index.refresh()
        assert bool(sql.execute("SELECT FROM tsindex._pages WHERE segment = %s", [old]).rowcount) == remains
