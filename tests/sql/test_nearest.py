"""tsindex.nearest as SQL users meet it, by the scan and by the planner, in the backend and in a worker."""

import subprocess
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
import table_scan
from fixtures.relay import relayed
from interfaces import sql_nearest

import tsindex

QUERY = np.array([[0, 0], [1, 8], [2, 15], [1, 9], [0, 2.0]])


@pytest.fixture(scope="module", params=["plpgsql", "plpython", "worker"])
def backend(request, fresh_database):
    """The tests share a connection, since each backend takes a second to import the planner."""
    with fresh_database() as url, psycopg.connect(url, autocommit=True) as connection, ExitStack() as stack:
        if request.param == "worker":
            stack.enter_context(relayed(url, request.getfixturevalue("logins")))
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET tsindex.max_scan_cost = 0")
        if request.param == "plpython":
            tsindex.connect(connection).install(plpython=True, python_path=request.getfixturevalue("python_path"))
        assert connection.execute("SELECT tsindex.sql_search()").fetchone() == (request.param,)
        yield url, connection


@pytest.fixture
def url(backend):
    return backend[0]


@pytest.fixture
def sql(backend, _role_names):
    if backend[1].execute("SELECT WHERE tsindex.sql_search() = 'worker'").rowcount:
        backend[1].execute("SET tsindex.max_scan_cost = 0")  # Every answer must be the worker's.
    yield backend[1]
    backend[1].execute("RESET ROLE; RESET ALL; SELECT tsindex.drop_all(); DROP SCHEMA public CASCADE")
    backend[1].execute("CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
    for role in _role_names:
        backend[1].execute(f"DROP OWNED BY {role}")


@pytest.fixture
def index(db, sql):
    sql.execute(table_scan.CREATE)
    table_scan.fill(sql, np.random.default_rng(0))
    return db.create_index("shapes", **table_scan.COLUMNS, match="windows")


def assert_same(rows, matches):
    assert matches
    table_scan.assert_same([(key, int(start), int(end), d) for key, start, end, d in rows], matches)


def test_from_psql(index, url, pg_bin):
    statement = (
        "SELECT series, start_at, end_at FROM tsindex.nearest('shapes', '{{0,0},{1,8},{2,15}}', k => 2, radius => 1)"
    )
    printed = subprocess.check_output([pg_bin / "psql", "-XAtc", statement, url], text=True)
    assert printed.split() == [f"{m.series}|{m.start}|{m.end}" for m in index.nearest(QUERY[:3], 2, radius=1)]


def test_in_a_lateral_join(index, sql):
    rows = sql.execute(
        """SELECT m.* FROM (VALUES ('a'), ('c')) sites(id),
           tsindex.shapes_nearest(%s, k => 2, among => ARRAY[sites.id]) m WHERE m.series = sites.id""",
        [QUERY.tolist()],
    ).fetchall()
    table_scan.assert_same(rows, [match for site in "ac" for match in index.nearest(QUERY, 2, among=[site])])


@pytest.mark.parametrize(
    ("arguments", "same"),
    [
        ("10, 17", {"start": 10, "end": 17}),
        ("10, length => 6", {"start": 10, "length": 6}),
        ("end_at => 30, length => 7", {"end": 30, "length": 7}),
        ("length => 8", {"length": 8}),
        ("-5, length => 8", {"start": -5, "length": 8}),
    ],
)
def test_more_like_this_is_one_statement(index, sql, arguments, same):
    rows = sql.execute(f"""SELECT m.* FROM tsindex.stretch('shapes', 'b', {arguments}) s,
                           tsindex.nearest('shapes', s.query, exclude => s.itself) m""").fetchall()
    assert_same(rows, index.nearest(index.stretch("b", **same)))
    assert rows[0][3] > 0


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_it_sees_its_own_transaction(index, sql, level):
    before = index.nearest(QUERY)
    with sql.transaction(force_rollback=True):
        sql.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        sql.cursor().executemany(
            "INSERT INTO readings VALUES ('z', %s, %s, %s)", [(t, *q) for t, q in enumerate(QUERY)]
        )
        assert sql_nearest(sql, "shapes", QUERY, k=1) == [("z", "0", "4", 0)]
    assert_same(sql_nearest(sql, "shapes", QUERY), before)


def test_a_reader_gets_exactly_the_rows_that_it_can_select(index, sql, url, make_role):
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    everything = sql_nearest(sql, "shapes", QUERY)
    # The same backend has just searched as a superuser, and holds the segments.
    sql.execute(f"SET ROLE {role.name}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match='permission denied for index "shapes"'):
        sql_nearest(sql, "shapes", QUERY)
    sql.execute(f"RESET ROLE; GRANT SELECT ON readings TO {role.name}")
    with psycopg.connect(role.url(url), autocommit=True, options="-c default_transaction_read_only=on") as reader:
        assert sql_nearest(reader, "shapes", QUERY) == everything
        # The policy's function finds its table through the caller's search path.
        sql.execute(f"""
            CREATE TABLE hidden AS SELECT 'b' AS site; GRANT SELECT ON hidden TO {role.name};
            CREATE FUNCTION hidden_site() RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (TABLE hidden); END';
            ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON readings USING (site <> hidden_site())""")
        rows = sql_nearest(reader, "shapes", QUERY, k=30)
        assert {row[0] for row in rows} == {"a", "c"}
        assert_same(rows, tsindex.connect(reader).index("shapes").nearest(QUERY, 30))
        assert reader.execute("SHOW search_path").fetchone() == ('"$user", public',)


def test_errors_have_a_state_and_a_hint(index, sql):
    for call, state, words in [
        ("nearest('none', '{1}')", "42704", 'index "none" does not exist'),
        ("nearest(NULL, '{1}')", "42704", "does not exist"),
        ("nearest('shapes', NULL)", "22023", "the query is NULL"),
        ("nearest('shapes', '{{1,NULL}}')", "22023", "the query has N"),
        ("nearest('shapes', '{{{1,2}}}')", "22023", "must have the shape"),
        ("nearest('shapes', array_fill(0, '{20001,2}'))", "54000", "the length of the query is 20"),
        ("nearest('shapes', '{{1,2}}', k => 2000000)", "54000", "above the limit"),
        ("nearest('shapes', '{{1,2}}', exclude => '{a,1}')", "22023", "exclude must be"),
        ("nearest('shapes', '{{1,2}}', exclude => '{a,5,1}')", "22023", "is after end"),
        ("stretch('shapes', 'z')", "42704", "has no rows of series 'z'"),
        ("stretch('shapes', 'a', -6, length => 3)", "22023", "no row near -6"),
        ("stretch('shapes', 'a', end_at => 65, length => 3)", "22023", "no row near 65"),
        ("stretch('shapes', 'a', 1, 5, 3)", "22023", "not both"),
    ]:
        with pytest.raises(psycopg.Error, match=words) as caught:
            sql.execute(f"SELECT * FROM tsindex.{call}")
        assert (caught.value.sqlstate, bool(caught.value.diag.message_hint)) == (state, True), call


KEYS_AND_TIMES = [
    ("n * 4 - 9", "timestamp '2024-03-01' + t * interval '1.5 s'", None),
    ("md5(n::text)::uuid", "timestamptz '2024-10-26 22:00Z' + t * interval '10 min'", "20 min"),
    ("(n * 2.50)::numeric(6, 2)", "date '1969-12-10' + t", "2 days"),
    ("(n * 3.3)::real", "(t * 0.1)::float8", "0.3"),
    ("date '2024-01-08' + n", "(t * 0.25)::numeric", None),
    ("timestamptz '2024-01-01 10:00:00.5Z' + n * interval '1 h'", "t::smallint", None),
    ("n > 2", "(t * 0.1 + n * 10)::real", None),
    ("(ARRAY['it''s', 'A\"b', '{x}', 'é,%', 'NULL'])[n]", "t", None),
]


def test_keys_and_times_of_every_type(db, sql):
    sql.execute("SET TimeZone = 'Europe/London'; SET DateStyle = 'SQL, DMY'")
    for place, (key, time, step) in enumerate(KEYS_AND_TIMES):
        # Every series is the same, so their order is that of the keys.
        sql.execute(f"""CREATE TABLE t{place} AS SELECT {key} AS site, n % 2 = 0 AS even, {time} AS time, sin(t) AS a
                        FROM generate_series(1, 5) n, generate_series(1, 40) t""")
        for name, series in ((f"one {place}", ["site"]), (f"Two%{place}", ["even", "site"])):
            db.create_index(
                name, table=f"t{place}", series=series, time="time", channels="a", match="windows", step=step
            )
            index = tsindex.connect(sql).index(name)
            first = index.nearest([0, 1, 0.5], 1)[0]
            text = sql_nearest(sql, name, [0, 1, 0.5], k=1)[0]
            for ours, theirs in [
                ({}, {}),
                (
                    {"among": [text[0]], "since": text[1], "until": text[2]},
                    {"among": [first.series], "since": first.start, "until": first.end},
                ),
                ({"exclude": [text]}, {"exclude": [first]}),
            ]:
                typed = "among" not in ours
                rows = sql_nearest(sql.cursor(binary=True), name, [0, 1, 0.5], k=7, typed=typed, **ours)
                matches = index.nearest([0, 1, 0.5], 7, **theirs)
                assert [row[-1] for row in rows] == pytest.approx([m.distance for m in matches]), (name, ours)
                if typed:
                    keys = [m.series if len(series) > 1 else (m.series,) for m in matches]
                    wanted = [(*key, m.start, m.end) for key, m in zip(keys, matches, strict=True)]
                    assert [tuple(map(rounded, row[:-1])) for row in rows] == [
                        tuple(map(rounded, row)) for row in wanted
                    ]


def rounded(value):
    return np.float32(value) if isinstance(value, float) else value


def test_tables_of_one_series_and_of_arrays(db, sql):
    sql.execute("""CREATE TABLE alone AS SELECT now() - t * interval '1 day' AS time, sin(t) AS a
                   FROM generate_series(1, 40) t;
                   CREATE TABLE gestures AS SELECT n AS id,
                       ARRAY(SELECT ARRAY[sin(t * n), t] FROM generate_series(1, 5 + n) t) AS xy
                   FROM generate_series(1, 12) n""")
    alone = db.create_index("alone", table="alone", time="time", channels="a", match="windows")
    rows = sql.execute("""SELECT m.* FROM tsindex.stretch('alone', length => 4) s, tsindex.alone_nearest(
                          s.query, exclude => s.itself,
                          since => now() - interval '19.5 days', until => 'infinity') m""")
    since = sql.execute("SELECT now() - interval '19.5 days'").fetchone()[0]
    table_scan.assert_same(rows.fetchall(), alone.nearest(alone.stretch(length=4), since=since))
    gestures = db.create_index("gestures", table="gestures", series="id", channels="xy", normalize="zscore")
    table_scan.assert_same(sql_nearest(sql, "gestures", QUERY, typed=True), gestures.nearest(QUERY))


@pytest.mark.parametrize("normalize", ["none", "channel", "zscore"])
def test_extreme_values_raise_no_error(db, sql, normalize):
    sql.execute(table_scan.CREATE)
    table_scan.fill(sql, np.random.default_rng(0), times=range(30))
    sql.execute("UPDATE readings SET a = CASE time WHEN 3 THEN 1e-200 WHEN 4 THEN 5e-324 WHEN 9 THEN 1e140 ELSE a END")
    index = db.create_index("shapes", **table_scan.COLUMNS, match="windows", normalize=normalize)
    assert_same(sql_nearest(sql, "shapes", QUERY, k=3), index.nearest(QUERY, 3))
    sql.execute(
        "UPDATE readings SET b = CASE time WHEN 20 THEN 1.7e308 WHEN 21 THEN -1.7e308 WHEN 5 THEN 1e200 ELSE b END"
    )
    sql.execute("INSERT INTO readings VALUES ('a', 20, 1e-320, 1.6e308)")
    assert len(sql_nearest(sql, "shapes", QUERY, k=3, p=7.5, weights=[1e-30, 1e30])) == 3
