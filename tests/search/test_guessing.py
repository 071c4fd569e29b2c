"""A search of a quiet index starts before the server has confirmed that nothing changed."""

from itertools import count
from unittest.mock import Mock

import numpy as np
import psycopg
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

import tsindex
from tsindex.search import catalog, engine, guessing

QUERY = np.full((3, 2), 77.0)
SETTINGS = {"match": "windows", "normalize": "none"}
PLANT = "UPDATE readings SET a = 77, b = 77 WHERE site = 'b' AND time < 3"


@pytest.fixture
def settled(db, sql, monkeypatch):
    """Gives a handle on the index whose next search will be a guess."""
    monkeypatch.setattr(guessing, "_SAVED_SECONDS", 1e9)
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **COLUMNS, **SETTINGS)

    def settle(database):
        index = database.index("i")
        first = index.nearest(QUERY)
        assert index.nearest(QUERY) == first
        with monkeypatch.context() as patched:
            patched.setattr(catalog, "version_token", lambda *args: pytest.fail("waited for the token"))
            assert index.nearest(QUERY) == first
        return index

    return settle


def test_a_wrong_guess_is_discarded_and_so_is_its_error(db, sql, settled):
    index = settled(db)
    sql.execute(PLANT)
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    index = settled(db)
    sql.execute("INSERT INTO readings SELECT 'new', time, 1, 2 FROM generate_series(0, 2) time")
    assert [match.series for match in index.nearest(QUERY, among=["new"])] == ["new"]


def test_regular_writes_do_not_keep_wasting_guesses(db, sql, settled, monkeypatch):
    index, searches = settled(db), Mock(side_effect=engine.search_many)
    # Each search now takes a second, so the first guess would be the one that follows each write.
    monkeypatch.setattr(guessing, "perf_counter", count().__next__)
    monkeypatch.setattr(guessing, "_SAVED_SECONDS", 0.4)
    monkeypatch.setattr(engine, "search_many", searches)
    for _ in range(5):
        sql.execute(PLANT)
        for _ in range(4):
            index.nearest(QUERY)
    assert searches.call_count <= 5 * 4 + 1


def test_a_guess_may_need_the_database_or_meet_bad_input(db, sql, settled, monkeypatch, tmp_path):
    index = settled(db)
    held = index._guesser._snapshot()
    db.cache.clear()
    monkeypatch.setenv("TSINDEX_CACHE", str(tmp_path))
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    assert index._guesser._snapshot() is not held
    with pytest.raises(tsindex.InputError, match="transposed"):
        settled(db).nearest(QUERY.T)
    index = settled(db)
    sql.execute("DROP SCHEMA tsindex CASCADE")
    with pytest.raises(tsindex.NotFoundError, match="not installed"):
        index.nearest(QUERY)


def test_a_guess_shows_nothing_after_revoke(url, sql, settled, make_role):
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    with tsindex.connect(role.url(url)) as reader:
        index = settled(reader)
        sql.execute(f"REVOKE SELECT ON readings FROM {role.name}")
        with pytest.raises(tsindex.AccessError):
            index.nearest(QUERY)


def test_an_interrupted_guess_leaves_no_token_for_the_next_call(db, sql, settled, monkeypatch):
    index = settled(db)
    with monkeypatch.context() as patched:
        patched.setattr(engine, "search_many", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            index.nearest(QUERY)
    sql.execute(PLANT)
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))


def test_a_guess_whose_connection_dies_is_made_again(db, url, sql, settled, monkeypatch):
    index, search_many = settled(db), engine.search_many
    own = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tsindex'"

    def cut_off(*args):
        monkeypatch.setattr(engine, "search_many", search_many)
        sql.execute(f"SELECT pg_terminate_backend(pid, 10000) {own}")
        blocker.rollback()
        sql.execute(PLANT)
        return search_many(*args)

    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK tsindex._indexes")
        monkeypatch.setattr(engine, "search_many", cut_off)
        assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))


def test_a_long_search_gives_up_a_wrong_guess(db, sql, settled, monkeypatch):
    index, finished, search_many = settled(db), [], engine.search_many
    sql.execute(PLANT)

    def polling(parts, queries, spec, options):
        options.poll()
        finished.append(search_many(parts, queries, spec, options))
        return finished[-1]

    monkeypatch.setattr(engine, "search_many", polling)
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    assert len(finished) == 1
