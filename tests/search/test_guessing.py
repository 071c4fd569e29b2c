"""A search of a quiet index starts before the server has confirmed that nothing changed."""

from unittest.mock import Mock

import numpy as np
import psycopg
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

import tsindex
from tsindex import cache
from tsindex.postgres import indexes
from tsindex.search import attempts, engine

QUERY = np.full((3, 2), 77.0)
SETTINGS = {"match": "windows", "normalize": "none"}


@pytest.fixture
def guessing(db, sql, monkeypatch):
    """Gives a handle whose next search will be a guess."""
    monkeypatch.setattr(attempts, "_QUICK_SECONDS", np.inf)
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **COLUMNS, **SETTINGS)

    def settled(handle):
        index = handle.index("i")
        first = index.nearest(QUERY)
        assert index.nearest(QUERY) == first
        with monkeypatch.context() as patched:
            patched.setattr(indexes, "stamp", lambda *args: pytest.fail("waited for the stamp"))
            assert index.nearest(QUERY) == first
        return index

    return settled


def test_a_wrong_guess_is_discarded(db, sql, guessing):
    index = guessing(db)
    sql.execute("UPDATE readings SET a = 77, b = 77 WHERE site = 'b' AND time < 3")
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    guessing(db)
    sql.execute("INSERT INTO readings VALUES ('new', 0, 1, 2)")
    assert index.stretch("new").values.tolist() == [[1, 2]]


def test_a_guess_may_fetch_segments_or_meet_bad_input(db, sql, guessing):
    index = guessing(db)
    cache.process_cache()._entries.clear()
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    with pytest.raises(tsindex.InputError, match="transposed"):
        index.nearest(QUERY.T)
    guessing(db)
    sql.execute("DROP SCHEMA tsindex CASCADE")
    with pytest.raises(tsindex.NotFoundError, match="not installed"):
        index.nearest(QUERY)


def test_a_guess_shows_nothing_after_revoke(url, sql, guessing, make_role):
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    with tsindex.connect(role.url(url)) as reader:
        index = guessing(reader)
        sql.execute(f"REVOKE SELECT ON readings FROM {role.name}")
        with pytest.raises(tsindex.AccessError):
            index.nearest(QUERY)


def test_an_interrupted_guess_leaves_no_answer_for_the_next_call(db, sql, guessing, monkeypatch):
    index = guessing(db)
    with monkeypatch.context() as patched:
        patched.setattr(engine, "search_many", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            index.nearest(QUERY)
    sql.execute("UPDATE readings SET a = 77, b = 77 WHERE site = 'b' AND time < 3")
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))


def test_a_guess_whose_connection_dies_gives_no_answer(db, url, sql, guessing, monkeypatch):
    index = guessing(db)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tsindex'"

    def cut_off(*args, search_many=engine.search_many):
        sql.execute(f"SELECT pg_terminate_backend(pid, 10000) {others}")
        return search_many(*args)

    with psycopg.connect(url) as blocker, monkeypatch.context() as patched:
        blocker.execute("LOCK tsindex._indexes")
        patched.setattr(engine, "search_many", cut_off)
        with pytest.raises(tsindex.ServerError):
            index.nearest(QUERY)
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))


def test_a_long_search_gives_up_a_wrong_guess(db, sql, guessing, monkeypatch):
    index, finished = guessing(db), []
    sql.execute("UPDATE readings SET a = 77, b = 77 WHERE site = 'b' AND time < 3")

    def polling(*args, search_many=engine.search_many):
        args[3].poll()
        finished.append(search_many(*args))
        return finished[-1]

    monkeypatch.setattr(engine, "search_many", polling)
    assert_same(index.nearest(QUERY), scan(sql, QUERY, **SETTINGS))
    assert len(finished) == 1


def test_a_list_of_series_may_change_between_searches(db, sql, guessing):
    index, among = guessing(db), ["a"]
    assert {match.series for match in index.nearest(QUERY, among=among)} == {"a"}
    among[0] = "b"
    assert {match.series for match in index.nearest(QUERY, among=among)} == {"b"}
