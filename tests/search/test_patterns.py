"""After each refresh, a standing pattern's occurrences are the matches of its search."""

import json
from datetime import datetime

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from interfaces import engine as orm_engine
from search.test_changes import ROUNDS, random_write
from table_scan import COLUMNS, CREATE, assert_same, fill

import tsindex
from tsindex import limits
from tsindex.cli.main import main
from tsindex.search import engine
from tsindex.serving.log import Log
from tsindex.serving.webhook import Webhook
from tsindex.sqlalchemy import PatternOccurrence

BUMP = [0, 2, 5, 9, 5, 2, 0]


def assert_current(index, searches, searched=None):
    for name, (query, options) in searches.items():
        matches = sorted((searched or index).nearest(query, **options), key=lambda match: (match.start, match.series))
        assert_same(index.occurrences(name), [tuple(match) for match in matches])
    assert all(pattern.problem is None for pattern in index.patterns())


@pytest.mark.parametrize(
    "settings",
    [
        {"match": "windows", "normalize": "none"},
        {"match": "windows", "normalize": "center", "step": 2, "max_gap": 4},
        {"match": "windows"},
        {"match": "series", "normalize": "zscore"},
    ],
    ids=str,
)
def test_random_history(db, sql, settings):
    rng = np.random.default_rng(2)
    sql.execute(f"{CREATE}; SELECT setseed(0.5)")
    fill(sql, rng, "abc", range(90))
    fill(sql, rng, "d", [*range(0, 30, 6), *range(30, 90, 12)])
    # Equal distances make the longest chains of windows that rule each other out.
    sql.execute("INSERT INTO readings SELECT 'e', generate_series(0, 90), 0.5, 0.5")
    index, searches = db.create_index("i", **COLUMNS, **settings), {}
    overlap = 0.5 if settings["match"] == "windows" else 0
    for length, options in [(4, {}), (7, {"overlap": overlap}), (3, {"channels": ["a"], "among": ["a", "e"]}), (1, {})]:
        query = rng.random((length, len(options.get("channels", "ab"))))
        distances = [match.distance for match in index.nearest(query, 1000, **options)]
        for share in (0.3, 1):
            limit = {"max_distance": float(np.quantile(distances, share)) * 1.001}
            searches[f"{length} {share}"] = query, options | limit
            index.add_pattern(f"{length} {share}", query, **options, **limit)
    # The patterns keep today's deviations, while the index's own move with every write.
    scale = {} if "normalize" in settings else {"scale": index.definition.deviations}
    unmoved = db.create_index("unmoved", **COLUMNS, **settings, **scale)
    for _ in range(ROUNDS // 2):
        index.refresh()
        assert_current(index, searches, unmoved)
        for _ in range(rng.integers(1, 4)):
            random_write(sql, rng)


def test_a_pattern_keeps_its_meaning_when_the_deviations_change(db, sql):
    def grow(site, rows, size):
        sql.execute(
            "INSERT INTO readings SELECT %s, t, %s * sin(t), 0 FROM generate_series(1, %s) t", [site, size, rows]
        )

    def found(name):
        index.refresh()
        return [row for row in index.occurrences(name) if row.series == "a"]

    sql.execute(CREATE)
    index = db.create_index("i", **COLUMNS | {"channels": "a"}, match="windows")
    index.add_pattern("before any rows", np.sin([1, 2, 3]), max_distance=0.3)
    grow("a", 200, 1)
    index.add_pattern("calibrated", np.sin([1, 2, 3]), max_distance=0.3)
    expected = sorted(index.nearest(np.sin([1, 2, 3]), max_distance=0.3))
    assert_same(first := found("calibrated"), expected)
    assert_same(found("before any rows"), expected)
    grow("b", 20_000, 2)
    assert found("calibrated") == first and len(settled := found("before any rows")) > len(first) > 0
    grow("c", 6000, 1000)
    assert (found("calibrated"), found("before any rows")) == (first, settled)
    # In other units the old deviations would mean nothing.
    db.alter_index("i", channels={"a": "a * 1000"})
    assert_same(found("calibrated"), sorted(index.nearest(np.sin([1, 2, 3]), max_distance=0.3, among="a")))


def test_a_gap_that_closes_far_from_the_new_rows_is_searched(db, sql):
    sql.execute(f"{CREATE}; INSERT INTO readings SELECT 'a', t, t, 0 FROM unnest('{{0,1,2,3,10,11,12}}'::int[]) t")
    index = db.create_index("i", **COLUMNS, match="windows", normalize="none")
    index.add_pattern("jump", [3, 10], max_distance=0, channels="a")
    for statement, starts in [
        ("SELECT", []),
        ("INSERT INTO readings SELECT 'a', generate_series(20, 200, 5), 0, 0", [3]),
        ("DELETE FROM readings WHERE time > 22", []),
    ]:
        sql.execute(statement)
        index.refresh()
        assert [occurrence.start for occurrence in index.occurrences()] == starts


def test_occurrences_follow_a_series_whose_rate_changes(db, sql):
    rng = np.random.default_rng(0)
    sql.execute(CREATE)
    fill(sql, rng, "a", [*range(-60, 0), *range(0, 400, 20)])
    index = db.create_index("i", **COLUMNS, match="windows", normalize="none")
    searches = {f"{n}": (rng.random((n, 2)), {"max_distance": 1e3, "overlap": 1}) for n in (2, 3)}
    for name, (query, options) in searches.items():
        index.add_pattern(name, query, **options)
    for time in rng.choice(range(1, 440, 20), 10).tolist():
        for statement in ("INSERT INTO readings VALUES ('a', %s, 0, 0)", "DELETE FROM readings WHERE time = %s - 1"):
            sql.execute(statement, [time])
            index.refresh()
            assert_current(index, searches)


@pytest.fixture
def bumps(db, sql):
    sql.execute("CREATE TABLE readings (site int, time timestamp, a float8)")
    sql.execute(
        "INSERT INTO readings SELECT s, '2024-01-01'::date + n * interval '1 h', 0"
        " FROM generate_series(1, 2) s, generate_series(0, 2399) n"
    )
    index = db.create_index("i", **COLUMNS | {"channels": "a"}, match="windows", normalize="none")
    index.add_pattern("bump", BUMP, max_distance=9, radius=0)
    index.refresh()

    def append(value):
        sql.execute("INSERT INTO readings SELECT 2, max(time) + '1 h', %s FROM readings", [value])
        index.refresh()
        return index.occurrences()

    return index, append


def test_an_event_is_recorded_once_as_it_unfolds_and_withdrawn_by_a_correction(sql, bumps, monkeypatch):
    (index, append), searched, search = bumps, [], engine.search
    monkeypatch.setattr(
        engine,
        "search",
        lambda parts, *more: searched.extend(sum(p.stop - p.start) for p in parts) or search(parts, *more),
    )
    seen = [row for value in [*BUMP, 0, 0] for row in append(value)]
    assert len({row.id for row in seen}) == 1 and len({row.start for row in seen}) == 2
    assert seen[-1][:5] == (2, datetime(2024, 4, 10), datetime(2024, 4, 10, 6), 0, "bump")
    assert max(searched) < 50
    joined = (
        "SELECT a FROM tsindex.occurrences JOIN readings ON series = site::text AND time BETWEEN start_at AND end_at"
    )
    sql.execute("SET TimeZone = 'Asia/Tokyo'")
    assert sorted(a for (a,) in sql.execute(joined)) == sorted(BUMP)
    index.rebuild()
    assert index.occurrences() == seen[-1:]
    sql.execute("UPDATE readings SET a = 0")
    index.refresh()
    assert index.occurrences() == []


def test_the_first_rows_of_an_empty_index_are_not_announced(db, sql):
    sql.execute("CREATE TABLE readings (site int, time int, a float8)")
    index = db.create_index("i", **COLUMNS | {"channels": "a"}, match="windows", normalize="none")
    index.add_pattern("bump", BUMP, max_distance=1)
    index.refresh()
    for site in 0, 1:
        sql.execute("INSERT INTO readings SELECT %s, n, a FROM unnest(%s::int[]) WITH ORDINALITY r(a, n)", [site, BUMP])
        index.refresh()
        assert (len(index.occurrences()), sql.execute("TABLE tsindex._notifications").rowcount) == (site + 1, site)


def test_patterns_from_sql_the_command_line_and_the_orm(db, sql, url, bumps, tmp_path):
    index, append = bumps
    for value in BUMP:
        append(value)
    (tmp_path / "bump.csv").write_text("a\n" + "\n".join(map(str, BUMP)))

    def run(line):
        return CliRunner().invoke(main, line, env={"TSINDEX_DB": url}, catch_exceptions=False).stdout

    run(f"pattern add i typed {tmp_path}/bump.csv --max-distance 1 --among 2 --weekdays 3")
    sql.execute(
        "SELECT tsindex.add_pattern('i', 'sql', %s, 1, since => '2024-04-01', starts_between => '{0:00,1:00}')", [BUMP]
    )
    sql.execute("SELECT tsindex.add_pattern('i', 'never', %s, 1, among => '{1}')", [BUMP])
    assert [row.outcome for row in (index.refresh(), index.refresh())] == ["refreshed", "current"]
    assert [row["pattern"] for row in json.loads(run("pattern occurrences i --format json"))] == [
        "bump",
        "sql",
        "typed",
    ]
    run("pattern drop i typed")
    sql.execute("SELECT tsindex.drop_pattern('i', 'bump')")
    assert [row["name"] for row in json.loads(run("pattern list i --format json"))] == ["never", "sql"]
    with sa.orm.Session(orm_engine(url)) as session:
        found = session.scalars(sa.select(PatternOccurrence).where(PatternOccurrence.series == 2))
        assert [(row.pattern, row.distance) for row in found] == [("sql", 0)]
    db.drop_index("i")
    assert sql.execute("SELECT FROM tsindex._patterns UNION ALL SELECT FROM tsindex._occurrences").rowcount == 0


def test_a_pattern_is_the_same_from_any_time_zone(db, sql):
    sql.execute("CREATE TABLE t AS SELECT to_timestamp(n) AS time, n % 7 AS x FROM generate_series(0, 99) n")
    index = db.create_index("i", table="t", time="time", channels="x", match="windows")
    for zone in "UTC", "Asia/Tokyo":
        sql.execute(f"SET timezone = '{zone}'")
        sql.execute("SELECT tsindex.add_pattern('i', 'p', '{4, 5, 6}', 0.01, since => to_timestamp(90))")
    index.refresh()
    assert [match.start.timestamp() for match in index.occurrences("p")] == [95]


def test_bad_patterns_are_refused_or_set_aside(db, bumps, monkeypatch):
    index, append = bumps
    index.add_pattern("bump", BUMP, max_distance=9, radius=0)
    for call, error, words in [
        (lambda: index.add_pattern("bump", BUMP, max_distance=1), tsindex.AlreadyExistsError, "another pattern"),
        (lambda: index.add_pattern("p", BUMP), tsindex.InputError, "needs a max_distance"),
        (lambda: index.add_pattern("p", BUMP, max_distance=1, p=0), tsindex.InputError, "p must be"),
        (lambda: index.add_pattern("p", BUMP, max_distance=1, among=["x"]), tsindex.InputError, "series of type"),
        (lambda: index.drop_pattern("p"), tsindex.NotFoundError, "no pattern"),
    ]:
        with pytest.raises(error, match=words):
            call()
    monkeypatch.setattr(limits, "MATCHES", 100)
    index.add_pattern("flat", [0, 0], max_distance=1)
    assert [append(value) for value in BUMP][-1][0].pattern == "bump"
    assert "above the limit" in index.patterns()[1].problem
    assert "above the limit" in db.status()[0].problem


def test_who_may_record_and_see(db, sql, url, bumps, make_role):
    bumps[0].add_pattern("flat", np.zeros(2000), max_distance=0)
    bumps[0].refresh()
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with psycopg.connect(role.url(url), autocommit=True) as own:
        assert own.execute("SELECT FROM tsindex.occurrences UNION ALL SELECT FROM tsindex.patterns").rowcount == 0
        sql.execute(f"GRANT SELECT ON readings TO {role.name}")
        index = tsindex.connect(own).index("i")
        assert len(index.occurrences()) == 2
        for call in (lambda: index.add_pattern("mine", BUMP, max_distance=1), lambda: index.drop_pattern("flat")):
            with pytest.raises(tsindex.AccessError):
                call()
        sql.execute("SELECT tsindex.grant('record', %s)", [role.name])
        index.add_pattern("mine", BUMP, max_distance=1)
        index.drop_pattern("flat")
    assert sql.execute("SELECT FROM tsindex._occurrences").rowcount == 0


def test_a_reload_in_two_parts_keeps_the_ids_and_announces_nothing(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab")
    index = db.create_index("i", **COLUMNS, match="windows", normalize="none")
    index.add_pattern("p", np.zeros((4, 2)), max_distance=1e9)
    index.refresh()
    before, heard = index.occurrences(), []
    sql.add_notify_handler(heard.append)
    sql.execute("LISTEN tsindex; CREATE TABLE export AS TABLE readings; TRUNCATE readings")
    for site in "ab":
        sql.execute("INSERT INTO readings SELECT * FROM export WHERE site = %s", [site])
        index.refresh()
    assert index.occurrences() == before and {row.series for row in before} == {"a", "b"}
    sql.execute("INSERT INTO readings SELECT 'c', time, a, b FROM export WHERE site = 'a'")
    assert heard == []
    index.refresh()
    sql.execute("SELECT")
    assert heard


def test_an_occurrence_that_a_webhook_still_waits_for_is_announced_after_a_reload(db, sql, receiver):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "a")
    index = db.create_index("i", **COLUMNS, match="series", normalize="none")
    index.add_pattern("p", np.zeros((60, 2)), max_distance=1e9)
    Webhook(receiver.url, Log(lambda entry: None), 1).deliver(db)  # Notifications are queued for it from now on.
    for change in "INSERT INTO readings SELECT 'b', time, a, b FROM readings", "DELETE FROM readings WHERE site = 'b'":
        sql.execute(change)
        index.refresh()
    sql.execute("INSERT INTO readings SELECT 'b', time, a, b FROM readings")
    index.refresh()
    assert sql.execute("SELECT FROM tsindex._deliveries").rowcount == 1
