"""A segment's first search reads its coarse tier, and so does every search of an index too large to cache."""

import numpy as np
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, rows_by_series, scan

from tsindex.postgres import client
from tsindex.search import maintenance, segments, tiers

QUERY = np.random.default_rng(9).normal(size=(24, 2)).cumsum(0) * [1, 10]


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "LEAST_COARSE_VALUES", 1)
    monkeypatch.setattr(segments, "MOST_ROWS", 2500)
    monkeypatch.setattr(maintenance, "_ONE_SCAN_BYTES", 0)


@pytest.fixture
def no_whole_segments(monkeypatch):
    """No index fits in the cache, and fetching a whole segment that has a coarse tier fails the test."""
    monkeypatch.setattr(tiers, "_PREPARED_TIMES_COARSE", 10**9)
    monkeypatch.setattr(segments.StoredSegment, "prepared", lambda self: pytest.fail("fetched a whole segment"))


@pytest.fixture
def fetched(monkeypatch):
    """Gives the number of bytes of `bytea` that have been fetched since it was last called."""
    sizes, fetch = [], client.ClientSession.fetch

    def counting(self, *args):
        rows = fetch(self, *args)
        sizes.extend(len(value) for row in rows for value in row if isinstance(value, bytes))
        return rows

    def since():
        total = sum(sizes)
        sizes.clear()
        return total

    monkeypatch.setattr(client.ClientSession, "fetch", counting)
    return since


def create(db, sql, sites=6, rows=3500, **settings):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), [f"s{site}" for site in range(sites)], range(rows))
    index = db.create_index("i", **COLUMNS, **{"match": "windows", "normalize": "none"} | settings)
    db.cache.clear()
    return index


def test_the_first_search_fetches_little_and_the_third_nothing(db, sql, fetched):
    index, size = create(db, sql), 6 * 3500 * 16
    expected, shares = scan(sql, QUERY, 3, match="windows"), []
    for _ in range(3):
        fetched()
        assert_same(index.nearest(QUERY, 3), expected)
        shares.append(fetched() / size)
    assert 0.14 < shares[0] < 0.25
    assert shares[1] > 1
    assert shares[2] == 0


@pytest.mark.parametrize(
    ("match", "sites", "rows", "normalize"),
    [("windows", 4, 3500, "channel"), ("windows", 4, 3500, "zscore"), ("series", 400, 26, "center")],
)
def test_an_index_larger_than_the_cache(db, sql, no_whole_segments, fetched, match, sites, rows, normalize):
    scale = {"scale": [2, 7]} if normalize == "channel" else {}
    index = create(db, sql, sites, rows, match=match, normalize=normalize, **scale)
    settings = {"match": match, "normalize": normalize, **scale}
    best = index.nearest(QUERY, 3)
    sql.execute("UPDATE readings SET a = a + 5 WHERE site = %s AND time = %s", [best[0].series, best[0].start + 3])
    sql.execute("DELETE FROM readings WHERE site = %s AND time = %s", [best[1].series, best[1].end - 1])
    fill(sql, np.random.default_rng(1), ["s0", "s1"], range(rows, rows + 2))
    fetched()
    assert_same(index.nearest(QUERY, 3), scan(sql, QUERY, 3, **settings))
    assert fetched() < 0.15 * sites * rows * 16
    among = [f"s{site}" for site in range(0, sites, 2)]
    expected = scan(sql, QUERY[:, 1:], 2, among=among, channels="b", **settings | ({"scale": [7]} if scale else {}))
    assert_same(index.nearest(QUERY[:, 1:], 2, among=among, channels="b"), expected)


def test_batches_stretches_and_stages(db, sql, no_whole_segments):
    index = create(db, sql)
    stretch = index.stretch("s2", 1000, 2999)
    table = sql.execute("SELECT a, b FROM readings WHERE site = 's2' AND time BETWEEN 1000 AND 2999 ORDER BY time")
    assert stretch.values.tolist() == list(map(list, table))
    queries = [QUERY, stretch.values[:24]]
    for found, query in zip(index.nearest_many(queries, 2), queries, strict=True):
        assert_same(found, scan(sql, query, 2, match="windows"))
    _, tier, first, *_ = index.explain(QUERY, 2)
    assert (tier.stage, tier.candidates, tier.left) == ("coarse tier", 6 * (3500 - 23), first.candidates)
    assert 2 <= tier.left < 1000


def test_a_refresh_between_the_tier_and_the_rows(db, sql, no_whole_segments, monkeypatch):
    index, fetch_rows, changes = create(db, sql), tiers.fetch_rows, ["UPDATE readings SET a = -a"]

    def overtaken(*args):
        if changes:
            sql.execute(changes.pop())
            index.refresh()
        return fetch_rows(*args)

    monkeypatch.setattr(tiers, "fetch_rows", overtaken)
    assert_same(index.nearest(QUERY, 3), scan(sql, QUERY, 3, match="windows"))
    assert not changes


@pytest.mark.parametrize("step", [None, 7])
def test_a_build_that_reads_period_by_period(db, sql, monkeypatch, step):
    monkeypatch.setattr(maintenance, "_ROWS_PER_PERIOD", 50)
    sql.execute(CREATE)
    for place, site in enumerate("abcde"):
        fill(sql, np.random.default_rng(place), site, range(place * 100, 500 + place * 130))
    index = db.create_index("i", **COLUMNS, match="windows", step=step)
    for site, (times, values) in rows_by_series(sql, step).items():
        stored = index.stretch(site)
        assert stored.times == times.tolist()
        np.testing.assert_allclose(stored.values, values, rtol=1e-12)


def test_a_tier_made_under_other_settings_is_not_used(db, sql):
    index = create(db, sql, 200, 26, match="series", normalize="zscore")
    sql.execute("""SELECT tsindex.alter_index('i', "normalize" => 'none')""")
    assert_same(index.nearest(QUERY, 3), scan(sql, QUERY, 3, match="series"))


@pytest.mark.parametrize(("built", "appended", "has_note"), [("false", "true", False), ("time % 5 > 0", "false", True)])
def test_status_counts_the_incomplete_rows_of_paged_segments(db, sql, monkeypatch, built, appended, has_note):
    insert = (
        "INSERT INTO readings (site, time, a, b) "
        "SELECT 'a', time, random(), CASE WHEN NOT ({}) THEN random() END FROM generate_series({}) time"
    )
    monkeypatch.setattr(segments, "LEAST_COARSE_VALUES", 100)
    sql.execute(CREATE)
    sql.execute(insert.format(built, "1, 2000"))
    index = db.create_index("i", **COLUMNS, match="windows")
    sql.execute(insert.format(appended, "2001, 2001"))
    index.refresh()
    assert set(sql.execute("SELECT paged_bytes IS NULL FROM tsindex._segments")) == {(True,), (False,)}
    assert ("most rows lack a channel" in (db.status()[0].note or "")) == has_note
