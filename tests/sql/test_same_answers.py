"""One set of searches gives the naive scan's answers through Python, the ORM, PL/Python, PL/pgSQL and a worker."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
import table_scan
from fixtures.pgbouncer import pooled
from fixtures.relay import relayed
from interfaces import engine, sql_nearest
from modes import LONG
from psycopg.conninfo import make_conninfo

import tsindex
from tsindex.normalisations import NORMALISATIONS
from tsindex.sqlalchemy import SearchIndex

INDEXES = {
    f"{match}_{normalize}": {"match": match, "normalize": normalize}
    for match in ("series", "windows")
    for normalize in NORMALISATIONS
} | {
    "stepped": {"match": "windows", "normalize": "channel", "step": 3, "max_gap": 6},
    "wide": {"match": "windows", "normalize": "none", "radius": 3, "max_gap": 1},
    "scaled": {"match": "windows", "normalize": "channel", "scale": [2.0, 30.0]},
}
OPTIONS = {
    "defaults": {},
    "one": {"k": 1},
    "more than there are": {"k": 500},
    "no warping": {"radius": 0},
    "wide band": {"radius": 50, "k": 4},
    "itakura": {"band": "itakura", "slope": 1.5},
    "manhattan": {"p": 1, "radius": 2},
    "cubic and weighted": {"p": 3, "weights": [2.0, 0.5]},
    "one channel": {"weights": [0.0, 1.0]},
    "within a distance": {"max_distance": "the twelfth"},
    "some series": {"among": ["b", "B", "unknown"], "k": 3},
    "some channels": {"channels": ["b"]},
    "channels in another order": {"channels": ["b", "a"], "weights": [3.0, 1.0]},
    "no series": {"among": []},
    "since": {"since": 1},
    "until": {"until": 25},
    "between": {"since": -7, "until": 40, "among": ["a", "c", "short", "é"]},
}
QUERY = np.random.default_rng(1).normal(size=(12, 2)).cumsum(0) * [1, 10]


def fill(connection):
    rng = np.random.default_rng(0)
    table_scan.fill(connection, rng, "ab", range(-10, 50))
    table_scan.fill(connection, rng, "c", [*range(20), *range(40, 55), *range(57, 80)])
    table_scan.fill(connection, rng, ["slow"], [*range(0, 200, 10), *range(300, 450, 10)])
    table_scan.fill(connection, rng, ["short"], range(2, 9))
    table_scan.fill(connection, rng, ["twelve", "fifteen"], range(3, 16))
    connection.execute("""
        INSERT INTO readings SELECT copy, time, a, b FROM readings, unnest('{B,é}'::text[]) copy WHERE site = 'b';
        INSERT INTO readings SELECT 'flat', time, 0.1, 7 FROM generate_series(1, 30) time;
        INSERT INTO readings SELECT 'only b', time, NULL, b + 1 FROM readings WHERE site = 'c';
        INSERT INTO readings SELECT 'apart', time, NULL, -b FROM readings WHERE site = 'c';
        INSERT INTO readings SELECT 'apart', time, a, NULL FROM readings WHERE site = 'c';
        INSERT INTO readings VALUES (NULL, 1, 1, 1), ('a', NULL, 1, 1);
        UPDATE readings SET a = CASE time WHEN 5 THEN NULL WHEN 6 THEN 'NaN' ELSE 'infinity'::float8 END
        WHERE site = 'a' AND time IN (5, 6, 30)""")


@pytest.fixture(scope="module", params=["refreshed", "never built"])
def table(request, fresh_database):
    with fresh_database() as url, psycopg.connect(url, autocommit=True) as sql, tsindex.connect(url, threads=1) as db:
        sql.execute(table_scan.CREATE)
        with engine(url).begin() as connection:
            readings = sa.Table("readings", sa.MetaData(), autoload_with=connection)
            columns = {"series": readings.c.site, "time": readings.c.time, "channels": [readings.c.a, readings.c.b]}
            declared = {name: SearchIndex(name, **columns, **settings) for name, settings in INDEXES.items()}
            readings.metadata.create_all(connection)
        fill(sql)
        sql.execute("INSERT INTO readings VALUES ('a', 20, 3, 30), ('a', 20, -1, 5)")
        if request.param == "refreshed":
            db.refresh()
        yield db, sql, declared


@pytest.fixture(scope="module", params=["python", "orm", "plpython", "plpgsql", "worker", "worker behind a pooler"])
def nearest(request, table, server):
    db, sql, declared = table
    if request.param == "python":
        yield lambda name, query, **options: db.index(name).nearest(query, **options)
    elif request.param == "orm":
        with engine(db.url).connect() as connection:
            yield lambda name, query, **options: connection.execute(
                sa.select(declared[name].nearest(query, **options))
            ).all()
    elif request.param.startswith("worker"):
        logins = request.getfixturevalue("logins")
        reader, name = make_conninfo(db.url, **logins.reader), logins.reader["user"]
        tsindex.connect(sql).install(plpython=False)
        # The reader may not scan, so every answer is the worker's.
        sql.execute(f"""GRANT USAGE ON SCHEMA tsindex TO {name}; GRANT SELECT ON readings TO {name};
                        ALTER ROLE {name} IN DATABASE {sql.info.dbname} SET tsindex.max_scan_cost = 0""")
        route = pooled(server, reader) if "pooler" in request.param else nullcontext(reader)
        with (
            relayed(db.url, logins),
            route as url,
            psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection,
        ):
            yield lambda name, query, **options: sql_nearest(connection, name, query, typed=True, **options)
    else:
        planned = request.param == "plpython"
        folders = request.getfixturevalue("python_path") if planned else None
        tsindex.connect(sql).install(plpython=planned, python_path=folders)
        assert {row.sql_search for row in db.status()} == {request.param}
        yield lambda name, query, **options: sql_nearest(sql, name, query, typed=True, **options)


@cache
def expected(sql, name, case):
    settings, options = {"max_gap": None, **INDEXES[name]}, dict(OPTIONS[case])
    if options.get("band"):
        settings.pop("radius", None)
    rows = table_scan.rows_by_series(sql, settings.get("step"))
    scale = np.array(settings.get("scale") or np.concatenate([values for _, values in rows.values()]).std(axis=0))
    compared = ["ab".index(channel) for channel in options.get("channels", "ab")]
    query, settings["scale"] = QUERY[:, compared], scale[compared]
    if "max_distance" in options:
        options["max_distance"] = table_scan.scan(sql, query, 12, **settings)[-1][3] * (1 + 1e-6)
        settings["k"] = None
    return query, options, table_scan.scan(sql, query, **(settings | options))


@pytest.mark.parametrize("name", INDEXES)
def test_every_option(table, nearest, name, request):
    # The two searches meet every option on every built index. Elsewhere each option meets a quarter of the indexes.
    chosen = request.node.callspec.params
    stride = 1 if LONG or (chosen["nearest"] in ("python", "plpgsql") and chosen["table"] == "refreshed") else 4
    for case in list(OPTIONS)[list(INDEXES).index(name) % stride :: stride]:
        query, options, answer = expected(table[1], name, case)
        assert answer or case == "no series", case
        table_scan.assert_same(nearest(name, query, **options), answer)


def test_overlapping_matches(table, nearest):
    every = nearest("wide", QUERY, k=1000, among=["b"], overlap=1.0)
    assert sorted(row[1] for row in every) == list(range(-10, 39))
    apart = []
    for row in every:
        apart += [row] if all(abs(row[1] - other[1]) >= 6 for other in apart) else []
    table_scan.assert_same(nearest("wide", QUERY, k=5, among=["b"], overlap=0.5), [row[:4] for row in apart[:5]])


def test_a_query_may_have_the_channels_that_are_not_compared(nearest):
    assert nearest("scaled", QUERY, channels=["b"]) == nearest("scaled", QUERY[:, 1], channels=["b"])


def test_excluded_rows_part_a_series(table, nearest):
    sql = table[1]
    found = nearest("wide", QUERY, k=50, among=["b", "c"], exclude=[("b", 10, 14), ("c", 0, 70)])
    with sql.transaction(force_rollback=True):
        sql.execute("DELETE FROM readings WHERE site = 'b' AND time BETWEEN 10 AND 14 OR site = 'c' AND time <= 70")
        answer = table_scan.scan(sql, QUERY, 50, among=["b", "c"], **INDEXES["wide"])
    table_scan.assert_same(found, answer)
    whole = nearest("series_none", QUERY, k=50, exclude=[("b", 10, 10)])
    assert {row[0] for row in whole} == set(table_scan.rows_by_series(sql)) - {"b"}


@pytest.mark.parametrize(
    ("query", "options", "words"),
    [
        (QUERY.T, {}, "transposed"),
        (QUERY[:, 0], {}, "expected 2 channels in the query, got 1"),
        (np.empty((0, 2)), {}, "the query is empty"),
        (QUERY * [1, np.nan], {}, "NaN at row"),
        (QUERY, {"k": 0}, "k must be"),
        (QUERY, {"radius": -1}, "radius must be"),
        (QUERY, {"p": 0.5}, "p must be"),
        (QUERY, {"max_distance": -1}, "max_distance must be"),
        (QUERY, {"weights": [1.0]}, "expected 2 weights"),
        (QUERY, {"weights": [0.0, 0.0]}, "not all zero"),
        (QUERY, {"band": "round"}, "round"),
        (QUERY, {"band": "itakura", "radius": 2}, "not a radius"),
        (QUERY, {"channels": ["a", "c"]}, "channels must name some"),
        (QUERY, {"overlap": 1.5}, "overlap must be at most 1"),
        (QUERY, {"weekdays": [0]}, "weekdays must be numbers"),
        (QUERY, {"weekdays": [1]}, "need a time column of dates"),
        (QUERY, {"starts_between": ["5:30", "soon"]}, "two times of day"),
        (QUERY, {"timezone": "Mars/Olympus"}, "unknown timezone"),
        (QUERY, {"since": "soon"}, "since must be a number"),
        (QUERY, {"since": 9, "until": 1}, "is after until"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(nearest, query, options, words):
    with pytest.raises((tsindex.InputError, psycopg.Error), match=words) as caught:
        nearest("windows_none", query, **options)
    assert caught.value.sqlstate == "22023"
    assert isinstance(caught.value, tsindex.InputError) or caught.value.diag.message_hint
