"""An altered index answers as one created with its new settings, and keeps what depends on it."""

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from interfaces import sql_nearest
from safety.common import between_statements
from table_scan import COLUMNS, CREATE, assert_same, fill

import tsindex
from tsindex.cli.main import main
from tsindex.search.catalog import alter_arguments

QUERY = np.random.default_rng(9).normal(size=(40, 2)).cumsum(0)
CHANGES = [
    {"radius": 12},
    {"normalize": "zscore"},
    {"match": "windows", "normalize": None},
    {"scale": {"b": 9, "a": 2}, "radius": None},
    {"step": 2, "max_gap": 4},
    {"channels": {"b": "b", "a": "a * a"}, "scale": None, "where": "site <> 'c'"},
    {"normalize": "center"},
    {"channels": ["a", "b"], "where": None, "step": None, "match": "series"},
]


@pytest.fixture
def index(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abcdefghijklmnopqrstuvwxyz", range(84))
    return db.create_index("i", **COLUMNS, match="series", radius=0)


@pytest.mark.parametrize("in_sql", [False, True])
def test_each_change_gives_the_answers_of_a_new_index(db, sql, index, in_sql):
    settings = COLUMNS | {"match": "series", "radius": 0}
    index.add_pattern("p", QUERY, max_distance=1e6, channels=["a", "b"], among=["a", "b"])
    sql.execute(f"CREATE VIEW best AS SELECT * FROM tsindex.i_nearest(ARRAY{QUERY.tolist()}, 1, among => '{{a}}')")
    for change in CHANGES:
        index.nearest(QUERY)
        if in_sql:
            arguments = alter_arguments(["a", "b"], **change)
            named = "".join(f', "{name}" => %s' for name in arguments)
            values = [psycopg.types.json.Jsonb(v) if isinstance(v, dict) else v for v in arguments.values()]
            sql.execute(f"SELECT tsindex.alter_index('i'{named})", values)
        else:
            db.alter_index("i", **change)
        settings = {name: value for name, value in (settings | change).items() if value is not None}
        fresh = db.create_index("fresh", **settings)
        for _ in range(2):
            assert_same(index.nearest(QUERY, 3), fresh.nearest(QUERY, 3))
            index.refresh()
        assert_same(
            sql.execute("TABLE best").fetchall(), sql_nearest(sql, "fresh", QUERY, typed=True, k=1, among=["a"])
        )
        matches = fresh.nearest(QUERY, max_distance=1e6, channels=["a", "b"], among=["a", "b"])
        assert_same(sorted(index.occurrences()), sorted(matches))
        db.drop_index("fresh")
    assert sql.execute("SELECT FROM pg_proc WHERE proname ~ '^_expression_'").rowcount == 0


def test_others_search_with_the_old_settings_until_it_commits(db, sql, index):
    other, seen = tsindex.connect(sql).index("i"), set()
    before = tuple(other.nearest(QUERY))
    with between_statements(db, lambda: seen.add(tuple(other.nearest(QUERY)))):
        db.alter_index("i", step=2)
    assert seen == {before, tuple(other.nearest(QUERY))} and len(seen) == 2


def test_a_change_that_the_segments_do_not_depend_on_keeps_them(db, sql, url, index):
    db.alter_index("i", match="windows")
    segments = sql.execute("SELECT id FROM tsindex._segments").fetchall()
    result = CliRunner().invoke(main, "index alter i --scale a=2,b=3 --reset radius", env={"TSINDEX_DB": url})
    assert result.exit_code == 0, result.output
    assert sql.execute("SELECT radius, scale FROM tsindex.indexes").fetchall() == [(None, [2, 3])]
    assert sql.execute("SELECT id FROM tsindex._segments").fetchall() == segments


def test_a_pattern_that_loses_its_channel_says_so(db, index):
    index.add_pattern("p", QUERY, max_distance=1e6)
    db.alter_index("i", channels="a")
    assert "channels must name" in db.status()[0].problem and index.occurrences() == []
    db.alter_index("i", channels=["a", "b"])
    assert db.status()[0].problem is None and len(index.occurrences()) == 26


def test_a_bad_change_changes_nothing(db, sql, index):
    db.alter_index("i", step=2)
    sql.execute("INSERT INTO readings VALUES ('a', 1, 1, 1)")
    before = sql.execute("TABLE tsindex.indexes").fetchall(), index.nearest(QUERY)
    for change, words in [
        ({"time": "a"}, "cannot be altered"),
        ({"raduis": 1}, "unknown setting"),
        ({"channels": None}, "no channels"),
        ({"channels": ["a", "z"]}, 'no column "z"'),
        ({"normalize": "odd"}, "unknown normalize"),
        ({"step": None}, "more than once"),
    ]:
        with pytest.raises(tsindex.TsindexError, match=words):
            db.alter_index("i", **change)
    assert (sql.execute("TABLE tsindex.indexes").fetchall(), index.nearest(QUERY)) == before
