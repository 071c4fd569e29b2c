"""The options of a search, and the tables that can be indexed."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from uuid import UUID

import naive
import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pytest
from interfaces import sql_nearest
from modes import LONG
from table_scan import COLUMNS, CREATE, assert_same, fill, rows_by_series, scan

import tsindex

QUERY = np.random.default_rng(9).normal(size=(12, 2)).cumsum(0)


@pytest.fixture
def readings(sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "abc", [*range(40), *range(45, 70), *range(75, 110)])
    fill(sql, np.random.default_rng(1), "de", range(14))


@pytest.mark.parametrize("normalize", ["channel", "zscore", "none"])
@pytest.mark.parametrize("match", ["windows", "series"])
def test_options_equal_a_scan(db, sql, readings, match, normalize):
    index = db.create_index("i", **COLUMNS, match=match, normalize=normalize)
    scale = np.concatenate([values for _, values in rows_by_series(sql).values()]).std(axis=0)
    settings = {"match": match, "normalize": normalize, "scale": scale, "max_gap": 5}
    for options in [
        {},
        {"k": 2, "radius": 0},
        {"radius": 30, "p": 1, "weights": [1, 0]},
        {"band": "itakura", "slope": 3},
        {"k": None, "max_distance": 4},
        {"k": 3, "among": ["c", "d"]},
        {"among": []},
        {"since": 3, "until": 60},
        {"until": 13},
    ]:
        assert_same(index.nearest(QUERY, **options), scan(sql, QUERY, **options, **settings))
    batch = [QUERY, QUERY[:5], QUERY * 2]
    assert index.nearest_many(batch, 3) == [index.nearest(query, 3) for query in batch]


def test_a_stretch_is_left_out_of_its_own_answer(db, readings):
    index = db.create_index("i", **COLUMNS, match="windows")
    stretch = index.stretch("b", 10, 21)
    assert (stretch.start, stretch.end, len(stretch)) == (10, 21, 12)
    assert index.nearest(stretch.values, 1) == [("b", 10, 21, 0)]
    others = index.nearest(stretch, 50)
    assert any(match.series == "b" for match in others)
    assert not any(match.series == "b" and match.start <= 21 and match.end >= 10 for match in others)
    assert index.stretch("b", "38", length=3).times == [38, 39, 45]
    assert index.stretch("b", length=2).times == [108, 109]
    whole = db.create_index("whole", **COLUMNS)
    assert sorted(match.series for match in whole.nearest(whole.stretch("d"))) == list("abce")


def test_frames_and_weights_go_by_channel_name(db, readings):
    index = db.create_index("i", **COLUMNS, match="windows")
    frame = pd.DataFrame({"b": QUERY[:, 1], "note": "x", "a": QUERY[:, 0]})
    assert index.nearest(frame, weights={"b": 0}) == index.nearest(QUERY, weights=[1, 0])


def test_a_frame_is_read_in_order_of_its_times(db, readings):
    index = db.create_index("i", **COLUMNS, match="windows")
    frame = pd.DataFrame({"a": QUERY[:, 0], "b": QUERY[:, 1]})
    days = pd.date_range("2024-01-01", periods=len(frame))
    for timed in [
        frame.assign(time=range(12)),
        frame.assign(time=days.astype(str)),
        frame.assign(time=days.strftime("%d %b %Y")),
        frame.assign(when=days.tz_localize("CET")),
        frame.set_index(days),
        frame.set_index(days.astype(str)),
        frame.set_index(days - days[0]),
        frame.assign(site="a", when=days.astype(str)),
        frame.assign(when=days, loaded=days[0]),
        frame.assign(site="a", time=range(12)).set_index(["site", "time"]),
    ]:
        for order in (timed[::-1], timed.sample(frac=1, random_state=0)):
            assert index.nearest(order) == index.nearest(QUERY)
    assert index.nearest(pl.from_dict({"time": range(12), **frame.to_dict("list")}).reverse()) == index.nearest(QUERY)
    assert index.nearest(frame.assign(time=days.strftime("%m/%d/%Y"))[::-1]) == index.nearest(QUERY)
    two_months = pd.date_range("2024-01-25", periods=len(frame))
    assert index.nearest(frame.assign(time=two_months.strftime("%y/%m/%d"))) == index.nearest(QUERY)
    for form in "%d.%m.%Y", "%d/%m/%Y":
        assert index.nearest(frame.assign(time=two_months.strftime(form)).sort_values("time")) == index.nearest(QUERY)
    assert index.nearest(frame.assign(time=list(map(str, range(94, 106))))) == index.nearest(QUERY)
    assert index.nearest(frame[::-1]) == index.nearest(QUERY[::-1])
    with pytest.raises(tsindex.InputError, match="pass one series"):
        index.nearest(frame.assign(time=[*range(6)] * 2))
    with pytest.raises(tsindex.InputError, match="expected the columns"):
        index.nearest(frame.set_axis(["b", "A"], axis=1))


def test_a_query_file_is_read_in_order_of_a_numeric_time(tmp_path):
    (tmp_path / "query.csv").write_text("t,a\n10,3\n9.5,2\n8,1\n")
    assert tsindex.read_query(tmp_path / "query.csv", ["a"], time="t").tolist() == [[1], [2], [3]]


def test_a_stretch_takes_a_match_and_does_not_jump_to_another_time(db, sql, readings):
    sql.execute("DELETE FROM readings WHERE time BETWEEN 80 AND 99; UPDATE readings SET b = NULL WHERE site = 'e'")
    index = db.create_index("i", **COLUMNS, match="windows")
    match = index.nearest(QUERY, 1)[0]
    assert index.stretch(match).times == index.stretch(*match[:3]).times
    assert index.stretch(match, length=2).times == index.stretch(match).times[:2]
    assert index.stretch("a", 95, length=2).times == [100, 101]
    assert index.stretch("a", 85, 101).times == [100, 101]
    assert index.stretch("e", channels="a").values.shape == (14, 1)
    for times, hint in [({"start": 94}, "next row is at 100"), ({"end": 85}, "previous row is at 79")]:
        with pytest.raises(tsindex.InputError, match=f"no row near .*{hint}"):
            index.stretch("a", **times, length=2)


def test_a_list_of_series_may_change_between_searches(db, readings):
    index, among = db.create_index("i", **COLUMNS, match="windows"), ["a"]
    assert {match.series for match in index.nearest(QUERY, among=among)} == {"a"}
    among[0] = "b"
    assert {match.series for match in index.nearest(QUERY, among=among)} == {"b"}


def test_explain_starts_from_every_window(db, readings):
    stages = db.create_index("i", **COLUMNS, match="windows").explain(QUERY, 3)
    assert stages[0].candidates == 3 * (40 - 11 + 60 - 11 - 11) + 2 * 3
    assert stages[-1].left < stages[0].candidates


KEYS = [
    ("integer", [2, 10]),
    ("varchar(9)", ["B", "a%s'\"é"]),
    ("uuid", [UUID(int=1), UUID(int=2)]),
    ("numeric", [Decimal("1.50"), Decimal(12)]),
    ("float8", [0.1, 288.54]),
    ("date", [date(2024, 3, 4), date(2024, 4, 3)]),
]
TIMES = [
    ("timestamp", datetime(1969, 12, 31, 23, 59), timedelta(seconds=1, microseconds=1)),
    ("timestamptz", datetime(2024, 10, 27, 0, 0, tzinfo=UTC), timedelta(minutes=5)),
    ("date", date(2024, 1, 1), timedelta(days=1)),
    ("bigint", 1_700_000_000_000_000_001, 3),
    ("float8", -2.0, 0.125),
    ("numeric", Decimal("-0.3"), Decimal("0.1")),
]


@pytest.mark.parametrize(
    ("key_type", "keys", "time_type", "first", "tick"),
    [key + time for key, time in (product if LONG else zip)(KEYS, TIMES)],
)
def test_keys_and_times_keep_their_types(db, sql, key_type, keys, time_type, first, tick):
    sql.execute(f'CREATE TABLE "Odd %s" ("the key" {key_type}, "Time" {time_type}, "{{v}}" numeric)')
    insert = 'INSERT INTO "Odd %%s" VALUES (%s, %s, %s)'
    sql.cursor().executemany(insert, [(key, first + tick * row, row) for key in keys for row in range(60)])
    index = db.create_index("i", table="Odd %s", series="the key", time="Time", channels="{v}", match="windows")
    sql.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'")
    sql.cursor().executemany(insert, [(key, first + tick * 60, 60) for key in keys])
    expected = [(key, first + tick * 58, first + tick * 60, 0) for key in keys]
    for _ in range(2):
        assert index.nearest([58, 59, 60], 2) == expected
        assert index.nearest([58, 59, 60], 1, among=[str(keys[1])], since=str(expected[1][1])) == expected[1:]
        index.refresh()


def test_several_key_columns_and_none(db, sql, readings):
    sql.execute("ALTER TABLE readings ADD lane int DEFAULT 7")
    index = db.create_index("two", **COLUMNS | {"series": ["site", "lane"]}, match="windows")
    sql.execute("UPDATE readings SET lane = 8 WHERE site = 'a' AND time < 20")
    assert index.nearest(index.stretch(("a", 8), 3, 9).values, 1, among=[("a", 8)]) == [(("a", 8), 3, 9, 0)]
    sql.execute("CREATE TABLE one AS SELECT t, t % 70 AS v FROM generate_series(0, 119) t")
    index = db.create_index("one", table="one", time="t", channels=["v"], match="windows")
    sql.execute("INSERT INTO one VALUES (120, 0)")
    assert index.nearest([48, 49, 0], 1) == [(None, 118, 120, 0)]
    for start in (0, 3):
        with pytest.raises(tsindex.InputError, match=r"stretch\(start=.*end="):
            index.stretch(start, 9)


def test_many_answers_print_as_a_few(db, readings):
    answers = db.create_index("i", **COLUMNS, match="windows").nearest_many([QUERY] * 50, k=2)
    assert repr(answers) == f"{answers[0]}\n\n" * 3 + "(the first 3 of 50 answers)"


@pytest.mark.parametrize("channels", [1, 3])
def test_one_array_a_row(db, sql, channels):
    rng = np.random.default_rng(3)
    series = [rng.normal(size=(length, channels)) for length in (50, 40, 45, 30)]
    stored = [(key, (values if channels > 1 else values[:, 0]).tolist()) for key, values in enumerate(series)]
    sql.execute("CREATE TABLE gestures (id int PRIMARY KEY, trace float8[])")
    sql.cursor().executemany("INSERT INTO gestures VALUES (%s, %s)", stored[:3])
    index = db.create_index("i", table="gestures", series="id", channels="trace", normalize="none")
    sql.execute("INSERT INTO gestures VALUES (%s, %s)", stored[3])
    query = rng.normal(size=(35, channels))
    assert_same(index.nearest(query), [(key, 1, len(series[key]), d) for key, _, d in naive.search(series, query)])
    sql.execute("INSERT INTO gestures VALUES (9, '{{1,2},{3,4}}')")
    with pytest.raises(tsindex.InputError, match="expected arrays of"):
        index.nearest(query)


def test_the_rows_that_a_table_has_now_set_the_shape_of_its_arrays(db, sql, url, make_role):
    sql.execute("CREATE TABLE beats (id int PRIMARY KEY, x float8[])")
    index = db.create_index("i", table="beats", series="id", channels="x", match="series")
    reader = make_role()
    sql.execute(f"GRANT SELECT ON beats TO {reader.name}; GRANT USAGE ON SCHEMA tsindex TO {reader.name}")
    with psycopg.connect(reader.url(url), autocommit=True) as theirs:
        theirs.execute("SET default_transaction_read_only = on")

        def found(query):
            answers = [index.nearest(query), tsindex.connect(theirs).index("i").nearest(query)]
            return [[int(match[0]) for match in one] for one in [*answers, sql_nearest(theirs, "i", query)]]

        for shape, names in [((4, 2), ["x[1]", "x[2]"]), ((4, 3), ["x[1]", "x[2]", "x[3]"]), ((4,), ["x"])]:
            beats = np.random.default_rng(0).normal(size=(2, *shape))
            assert found(beats[1]) == [[]] * 3
            sql.cursor().executemany("INSERT INTO beats VALUES (%s, %s)", enumerate(beats.tolist()))
            assert found(beats[1]) == [[1, 0]] * 3
            assert index.refresh().outcome == "refreshed" and index.channels == names
            assert found(beats[0]) == [[0, 1]] * 3 and index.refresh().outcome == "current"
            index.add_pattern(str(shape), beats[0], max_distance=0, channels=names[-2:])
            sql.execute("DELETE FROM beats")


def test_a_scale_fixes_the_number_of_channels_in_arrays(db, sql):
    sql.execute("CREATE TABLE beats (id int PRIMARY KEY, x float8[])")
    index = db.create_index("i", table="beats", series="id", channels="x", scale=[1, 2], where="id > 0")
    sql.execute("INSERT INTO beats VALUES (0, '{{1,2}}'), (1, '{{1,2,3}}')")
    with pytest.raises(tsindex.InputError, match=r"expected arrays of \[length, 2\].*scale"):
        index.refresh()
    assert db.alter_index("i", scale=[1, 2, 4]).nearest([[1, 2, 7]]) == [(1, 1, 1, 1)]


@pytest.mark.parametrize(
    ("kind", "first"), [("float8", 0), ("real", -10), ("real", 3000), ("float8", 1_700_000_000), ("numeric", 10**9)]
)
def test_a_fractional_step_holds_one_reading_a_bucket(db, sql, kind, first):
    times = f"({first} + i / 10.0)::{kind}"
    sql.execute(f"CREATE TABLE t AS SELECT {times} AS time, i AS v FROM generate_series(0, 200) i")
    index = db.create_index("i", table="t", time="time", channels="v", match="windows", normalize="none", step=0.1)
    sql.execute("UPDATE t SET v = -v WHERE v = 30")
    values = [-30 if row == 30 else row for row in range(201)]
    assert index.stretch().values[:, 0].tolist() == values
    assert sql.execute("SELECT distance FROM tsindex.nearest('i', %s::float8[])", [values]).fetchall() == [(0,)]


@pytest.mark.parametrize("kind", ["float8", "real"])
def test_a_reading_just_before_a_bucket_stays_out_of_it(db, sql, kind):
    sql.execute(f"CREATE TABLE t AS SELECT time::{kind}, v FROM (VALUES (3599.999, 1), (3600, 2)) r(time, v)")
    index = db.create_index("i", table="t", time="time", channels="v", match="windows", step=3600)
    assert index.stretch().values[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"table": "nope"}, tsindex.NotFoundError, 'table "nope" does not exist'),
        ({"channels": ["a", "c"]}, tsindex.NotFoundError, 'no column "c"; its columns are site, time, a, b'),
        ({"channels": ["site"], "series": None}, tsindex.InputError, "not a number"),
        ({"channels": []}, tsindex.InputError, "no channels"),
        ({"channels": ["a", "a"]}, tsindex.InputError, "named twice"),
        ({"time": None}, tsindex.InputError, "no time column"),
        ({"match": "window"}, tsindex.InputError, "use one of series, windows"),
        ({"step": "5 min"}, tsindex.InputError, "step must be a positive number"),
        ({"step": 2.5}, tsindex.InputError, "whole number"),
        ({"radius": -1}, tsindex.InputError, "radius must be a whole number of at least 0, got -1"),
        ({"scale": [1]}, tsindex.InputError, "each of the 2 channels"),
        ({"scale": [1, 0]}, tsindex.InputError, "positive number"),
        ({"scale": {"a": 1}}, tsindex.InputError, "must name each"),
        ({"scale": [1, 1], "normalize": "zscore"}, tsindex.InputError, "no effect"),
        ({"match": "windows", "step": 4, "max_gap": 2}, tsindex.InputError, "shorter than step"),
        ({"radius": 0.1}, tsindex.InputError, "whole number"),
    ],
)
def test_bad_settings_are_named_and_change_nothing(db, readings, settings, error, message):
    with pytest.raises(error, match=message):
        db.create_index("i", **COLUMNS | settings)
    assert db.status() == []


def test_a_stretch_of_a_series_that_lacks_a_channel_says_so(db, sql):
    sql.execute("CREATE TABLE t (s text, n int, x real, y real)")
    sql.execute("INSERT INTO t VALUES ('a', 1, 1, NULL), ('b', 1, 1, 1)")
    index = db.create_index("i", table="t", series="s", time="n", channels=["x", "y"], match="windows")
    with pytest.raises(tsindex.NotFoundError, match="lacks a channel"):
        index.stretch("a", length=3)
    with pytest.raises(psycopg.errors.UndefinedObject, match="lacks a channel"):
        sql.execute("SELECT tsindex.stretch('i', 'a', length => 3)")


def test_bad_searches_are_named(db, readings):
    index = db.create_index("i", **COLUMNS, match="windows")
    for call, error, message in [
        (lambda: index.nearest(QUERY.T), tsindex.InputError, "transpose"),
        (lambda: index.nearest(QUERY * np.nan), tsindex.InputError, "(?i)nan"),
        (lambda: index.nearest(QUERY, raduis=3), tsindex.InputError, "unknown option 'raduis'"),
        (lambda: index.nearest(QUERY, since="Monday"), tsindex.InputError, "since must be a number"),
        (lambda: index.nearest(QUERY, since=9, until=2), tsindex.InputError, "after until"),
        (lambda: index.stretch("z"), tsindex.NotFoundError, "no series 'z'; it has 'a', 'b'"),
        (lambda: index.nearest([QUERY, QUERY]), tsindex.InputError, "nearest_many takes several"),
        (lambda: index.nearest_many(QUERY), tsindex.InputError, "nearest takes a single one"),
        (lambda: index.nearest("jam.csv"), tsindex.InputError, "read_query"),
        (lambda: index.nearest([[1, 2], [3]]), tsindex.InputError, "rows differ in length"),
        (lambda: index.stretch("a", 500), tsindex.InputError, "runs from 0 to 109"),
        (lambda: db.index("j"), tsindex.NotFoundError, 'index "j" does not exist; the indexes are: i'),
        (lambda: db.create_index("i", **COLUMNS, radius=7), tsindex.AlreadyExistsError, "already exists"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_stretch_rules_out_nothing_where_its_key_means_another_series(db, sql, readings):
    sql.execute("ALTER TABLE readings ADD road text; UPDATE readings SET road = translate(site, 'ab', 'ba')")
    stretch = db.create_index("i", **COLUMNS, match="windows").stretch("b", 10, 21)
    for name, series in (("j", "road"), ("k", ["road", "site"])):
        other = db.create_index(name, **COLUMNS | {"series": series}, match="windows")
        assert other.nearest(stretch, 50) == other.nearest(stretch.values, 50)


def test_creating_again_with_the_same_settings_returns_the_index(db, sql):
    db.load(np.arange(60.0).reshape(30, 2), "t", columns=["a", "b"])
    settings = {"table": "t", "time": "time", "channels": ["a", "b"], "match": "windows", "scale": {"b": 2, "a": 1}}
    db.create_index("i", **settings)
    first = sql.execute("SELECT id FROM tsindex._indexes").fetchall()
    assert db.create_index("i", **settings).nearest([[4, 5]], k=1)[0].start == 2
    assert sql.execute("SELECT id FROM tsindex._indexes").fetchall() == first
    for change in {"channels": ["b", "a"]}, {"match": "series"}, {"scale": None}, {"step": 2}:
        with pytest.raises(tsindex.AlreadyExistsError):
            db.create_index("i", **settings | change)


def test_a_match_given_as_the_query_is_told_to_read_its_rows(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    index = db.create_index("i", **COLUMNS, match="windows")
    with pytest.raises(tsindex.InputError, match=r"index\.stretch\(match\)"):
        index.nearest(index.nearest(np.zeros((4, 2)))[0])
