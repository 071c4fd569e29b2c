"""Under default settings a search of a messy table is right or refused, in every way, before and after a refresh."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import psycopg
import pytest
import table_scan
from interfaces import sql_nearest
from table_scan import COLUMNS, CREATE, fill

import tsindex
from tsindex.normalisations import NORMALISATIONS
from tsindex.search.measurements import ChannelMoments, deviations_of

QUERY = np.array([[0, 0], [1, 8], [2, 15], [1, 9.0]])
ERRORS = (tsindex.InputError, psycopg.errors.InvalidParameterValue)


@pytest.fixture(scope="module")
def backend(fresh_database, python_path):
    """The tests share a connection, since each backend takes a second to import the planner."""
    with fresh_database() as url, psycopg.connect(url, autocommit=True) as connection:
        tsindex.connect(connection).install(plpython=True, python_path=python_path)
        yield url, connection


@pytest.fixture
def url(backend):
    return backend[0]


@pytest.fixture
def sql(backend):
    backend[1].execute(CREATE)
    yield backend[1]
    backend[1].execute("RESET ALL; SELECT tsindex.drop_all(); DROP TABLE readings")


@pytest.fixture
def ways(db, sql):
    """Yields searches of index "i" from Python, PL/Python and PL/pgSQL, and then does so again after a refresh."""

    def each():
        for _ in range(2):
            yield tsindex.connect(sql, threads=1).index("i").nearest
            for setting in ("on", "off"):
                sql.execute(f"SET tsindex.plpython = {setting}")
                yield lambda query, **options: sql_nearest(sql, "i", query, typed=True, **options)
            assert [row.error for row in db.refresh()] == [None]

    return each


def deviations(sql):
    return np.concatenate([values for _, values in table_scan.rows_by_series(sql).values()]).std(axis=0)


def assert_scale(ways, sql, scale, **options):
    expected = table_scan.scan(sql, QUERY, match="windows", normalize="channel", scale=scale, max_gap=None, **options)
    assert expected
    for nearest in ways():
        table_scan.assert_same(nearest(QUERY, **options), expected)


def test_sql_has_the_same_normalisations(sql):
    assert {name: tuple(fields) for name, *fields in sql.execute("SELECT * FROM tsindex._normalisations()")} == {
        name: tuple(fields) for name, fields in NORMALISATIONS.items()
    }


def test_each_series_has_its_own_gaps(db, sql, ways):
    rng = np.random.default_rng(0)
    fill(sql, rng, "ab", [*range(30), *range(40, 70)])
    db.create_index("i", **COLUMNS, match="windows")
    fill(sql, rng, ["slow"], [*range(0, 1000, 100), *range(2000, 3000, 100)])
    fill(sql, rng, ["uneven"], rng.geometric(0.1, 80).cumsum().tolist())
    assert_scale(ways, sql, deviations(sql), k=200)
    # The old gap of this series is now no gap, even for a search that sees none of the new rows.
    fill(sql, rng, "a", range(100, 900, 10))
    assert_scale(ways, sql, deviations(sql), k=200, since=28, until=41)


def test_a_series_is_searched_at_each_rate_that_it_has_had(db, sql, ways):
    rng = np.random.default_rng(0)
    fill(sql, rng, "a", [*range(0, 100, 20), *range(100, 170), *range(200, 400, 20), *range(900, 1000, 20)])
    db.create_index("i", **COLUMNS, match="windows")
    fill(sql, rng, "b", rng.choice([1, 8, 30, 90], 200, p=[0.6, 0.2, 0.1, 0.1]).cumsum().tolist())
    slow_starts = {0, 20, *range(200, 340, 20), 900, 920}
    for nearest in ways():
        starts = {int(match[1]) for match in nearest(QUERY, k=500, among=["a"], overlap=1)}
        assert starts == slow_starts | set(range(100, 167))
    assert_scale(ways, sql, deviations(sql), k=200)
    assert_scale(ways, sql, deviations(sql), k=200, since=169, until=390)


def test_deviations_follow_a_young_table_and_then_only_its_growth(db, sql, ways):
    rng, narrow = np.random.default_rng(0), {"among": ["a"]}
    db.create_index("i", **COLUMNS, match="windows")
    assert [nearest(QUERY) for nearest in ways()] == [[]] * 6
    for sites in ("a", "bc"):
        fill(sql, rng, sites)
        assert_scale(ways, sql, deviations(sql), **narrow)
    fill(sql, rng, "d", range(20_000))
    db.refresh()
    mature = deviations(sql)
    fill(sql, rng, "e", range(2000))
    assert_scale(ways, sql, mature, **narrow)
    fill(sql, rng, "f", range(4000))
    db.refresh()
    assert_scale(ways, sql, deviations(sql), **narrow)
    sql.execute("TRUNCATE readings")
    fill(sql, rng)
    assert_scale(ways, sql, deviations(sql))


def test_wild_values_are_left_out_of_the_deviations_and_scale_replaces_them(db, sql, ways):
    fill(sql, np.random.default_rng(0))
    clean = np.array(sql.execute("SELECT a, b FROM readings WHERE site <> 'c' OR time >= 9").fetchall()).std(axis=0)
    db.create_index("i", **COLUMNS, match="windows")
    sql.execute("UPDATE readings SET a = 65535, b = -9999 WHERE site = 'c' AND time < 9")
    assert_scale(ways, sql, clean)
    db.drop_index("i")
    db.create_index("i", **COLUMNS, match="windows", scale={"b": 7, "a": 3})
    assert_scale(ways, sql, np.array([3, 7]))


def test_only_wild_values_are_left_out(sql):
    rng = np.random.default_rng(0)
    normal, is_on = rng.normal(300, 50, 1000), rng.random(1000) < 0.1
    clean = [normal, rng.lognormal(0, 1.5, 1000), rng.standard_t(3, 1000), rng.poisson(0.1, 1000), is_on, [7.1] * 9]
    clean += [is_on * rng.exponential(5, 1000), is_on * 900 + rng.normal(size=1000), ~is_on * rng.normal(230, 1, 1000)]
    dirty = [[65535], [65535] * 400, [-9999, 32767] * 30, rng.uniform(1e5, 1e9, 15), [1.7e308, -1.7e308]]
    cases = [(values, []) for values in clean] + [(normal, wild) for wild in dirty] + [(is_on, [255])]
    cases += [(is_on, [65535, -1000]), (rng.normal(20, 3, 1000), [255, 999, 9999, 65535, -32768] * 10)]
    in_most_rows = [[65535] * 9000, [-9999] * 1000, [-9999, -32768, 65535] * 2000]
    in_most_rows += [[float(type(code))] * 2000 for code in (-9999.9, 9.96921e36) for type in (float, np.float32)]
    cases += [(normal, wild) for wild in in_most_rows] + [(np.append(normal, [999] * 2000), []), ([999] * 9, [])]
    cases += [(~is_on * 400 + is_on * rng.random(1000), []), (~is_on * 65535, [])]
    for kept, wild in cases:
        values, expected = rng.permutation(np.append(kept, wild)), np.std(np.subtract(kept, kept[0], dtype=float))
        assert ChannelMoments.of(values[:, None]).deviation[0] == pytest.approx(expected, rel=1e-12)
        in_sql = "SELECT tsindex._deviation(array_agg(tsindex._clamped(x))) FROM unnest(%s::float8[]) x"
        assert sql.execute(in_sql, [values.tolist()]).fetchone()[0] == pytest.approx(expected or 1, rel=1e-12)
    batches = [ChannelMoments.of(values[:, None]) for values in (normal, np.full(5000, -9999.0))]
    assert deviations_of(batches, 1) == pytest.approx([normal.std()])


@pytest.mark.parametrize(("step", "lag"), [(None, 0), (10, 3)])
def test_channels_on_separate_rows_meet(db, sql, ways, step, lag):
    fill(sql, np.random.default_rng(0), times=range(0, 300, 10))
    expected = table_scan.scan(sql, QUERY, match="windows")
    sql.execute("CREATE TEMP TABLE late AS SELECT site, time, NULL::float8 AS a, b FROM readings")
    sql.execute("UPDATE readings SET b = NULL")
    sql.execute(f"INSERT INTO readings SELECT site, time + {lag}, a, b FROM late WHERE time < 99")
    db.create_index("i", **COLUMNS, match="windows", normalize="none", step=step)
    sql.execute(f"INSERT INTO readings SELECT site, time + {lag}, a, b FROM late WHERE time > 99; DROP TABLE late")
    for nearest in ways():
        table_scan.assert_same(nearest(QUERY), expected)
    assert db.status()[0][7:9] == (None, None)


@pytest.mark.parametrize(
    ("settings", "damage", "words"),
    [
        ({}, "UPDATE readings SET b = NULL", "has a value for every channel"),
        ({}, "UPDATE readings SET site = NULL", "lack a series or a time"),
        ({"max_gap": 2}, "UPDATE readings SET time = time * 3", "further apart than its max_gap"),
    ],
)
def test_an_index_that_can_match_nothing_says_so(db, sql, ways, settings, damage, words):
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **COLUMNS, match="windows", **settings)
    sql.execute(damage)
    for nearest in ways():
        with pytest.raises(ERRORS, match=words):
            nearest(QUERY)
    assert words in db.status()[0].problem
    with pytest.warns(UserWarning, match=words):
        db.create_index("j", **COLUMNS, match="windows", **settings)
    db.drop_index("j")
    fill(sql, np.random.default_rng(0), "z")
    assert all(nearest(QUERY) for nearest in ways())
    assert db.status()[0].problem is None


def test_bursts_that_the_default_gap_parts_are_not_silently_empty(db, sql, ways):
    fill(sql, np.random.default_rng(0), "a", [3600 * (row // 3) + row % 3 for row in range(90)])
    db.create_index("i", **COLUMNS, match="windows")
    for nearest in ways():
        with pytest.raises(ERRORS, match=r"has 4 rows.*max_gap.*at most 3 together"):
            nearest(QUERY)
        assert nearest(QUERY[:3])
        assert not nearest(QUERY[:3], max_distance=0)
        assert not nearest(QUERY, among=["a"])
        assert not nearest(np.ones((91, 2)))


def test_a_short_query_is_compared_with_long_records_only_on_request(db, sql, ways):
    fill(sql, np.random.default_rng(0), "abcd")
    fill(sql, np.random.default_rng(0), ["new"], range(5))
    sql.execute("SELECT tsindex.create_index('i', 'readings', 'site', 'time', '{a,b}')")
    for nearest in ways():
        with pytest.raises(ERRORS, match=r"whole series of 60 rows[\s\S]*match"):
            nearest(QUERY)
        assert len(nearest(np.ones((15, 2)))) == 5
    db.drop_index("i")
    db.create_index("i", **COLUMNS, match="series")
    assert [len(nearest(QUERY)) for nearest in ways()] == [5] * 6


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp"])
def test_filters_by_time_of_day_and_weekday(db, sql, ways, kind):
    # Berlin's clocks went back on the Sunday of these five days.
    times = [datetime(2024, 10, 24, 12, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(240) if n % 50]
    times = times if kind == "timestamptz" else [moment.replace(tzinfo=None) for moment in times]
    sql.execute(f"ALTER TABLE readings ALTER time TYPE {kind} USING NULL; SET TimeZone = 'Asia/Kolkata'")
    fill(sql, np.random.default_rng(0), "ab", times)
    every = db.create_index("i", **COLUMNS, match="windows").nearest(QUERY, max_distance=1e9, overlap=1)
    cases = [
        {"starts_between": ["2:00", "02:30"], "timezone": "Europe/Berlin"},
        {"starts_between": ["23:00", "01:00"], "weekdays": [5, 7], "timezone": "CET"},
        {"weekdays": [6]},
        {"weekdays": []},
    ]

    def passes(match, starts_between=("0:00", "23:59"), weekdays=range(8), timezone="Asia/Kolkata"):
        local = match.start.astimezone(ZoneInfo(timezone)) if kind == "timestamptz" else match.start
        early, late = (time.fromisoformat(text.zfill(5)) for text in starts_between)
        in_time = early <= local.time() <= late if early <= late else not late < local.time() < early
        return in_time and local.isoweekday() in weekdays

    def instants(rows):
        return [(row[0], row[1].timestamp()) for row in rows]

    for nearest in ways():
        for options in cases:
            expected = [match for match in every if passes(match, **options)]
            assert instants(nearest(QUERY, k=25, overlap=1.0, **options)) == instants(expected[:25])
    # Drivers may set the zone as an offset, and PostgreSQL reads more forms of a time than Python does.
    sql.execute("SET TimeZone = 'GMT-05:30'")
    expected = [match for match in every if passes(match, ("5:30", "18:30"))]
    for setting in ("on", "off"):
        sql.execute(f"SET tsindex.plpython = {setting}")
        found = sql_nearest(sql, "i", QUERY, typed=True, k=25, overlap=1.0, starts_between=["5:30am", "6:30 pm"])
        assert instants(found) == instants(expected[:25])
