"""dtw and lb_mv, the scan's limit, and each index's own function."""

import naive
import numpy as np
import psycopg
import pytest
import table_scan
from interfaces import sql_nearest

import tsindex


def call(sql, function, a, b, **options):
    named = "".join(f", {name} => %({name})s" for name in options)
    arguments = {"a": a.tolist(), "b": b.tolist(), **options}
    return sql.execute(f"SELECT tsindex.{function}(%(a)s, %(b)s{named})", arguments).fetchone()[0]


def test_dtw_and_lb_mv_agree_with_the_naive_scan_and_with_python(sql):
    rng = np.random.default_rng(0)
    for trial in range(150):
        channels, size = rng.integers(1, 4), rng.choice([1, 1e-25, 1e25])
        a, b = (rng.normal(size=(rng.integers(1, 14), channels)).cumsum(0) * size for _ in range(2))
        options = [{}, {"radius": int(rng.integers(4))}, {"band": "itakura", "slope": rng.uniform(1, 3)}][trial % 3]
        options |= {"p": rng.choice([1, 2, 2.5]), "weights": rng.uniform(0.1, 2, channels).tolist()}
        distance, bound = call(sql, "dtw", a, b, **options), call(sql, "lb_mv", a, b, **options)
        assert distance == pytest.approx(naive.dtw(a, b, **options), rel=1e-12, abs=0)
        assert distance == call(sql, "dtw", b, a, **options)
        assert bound <= distance * (1 + 1e-12)
        if "radius" in options:
            assert bound == pytest.approx(tsindex.lb_mv(a, b, **options), rel=1e-12, abs=0)


def test_arrays_as_sql_writes_them(sql):
    assert sql.execute("""SELECT tsindex.dtw('{1,2,3}', ARRAY[1, 1, 2, 5]),
                                 tsindex.dtw('[0:2]={1,2,3}', '{{1},{2},{6}}', 0),
                                 tsindex.dtw(NULL, '{1}'), tsindex.lb_mv('{0,0,0}', '{3,0,-4}', 1),
                                 tsindex.dtw('{1e-200}', '{0}'), tsindex.dtw('{1.7e308}', '{-1.7e308}')
                       """).fetchone() == (2, 3, None, 5, 0, np.inf)
    for arguments, words in [("'{1,NaN}', '{1}'", "a has NaN at row 2"), ("'{{1,2}}', '{1,2}'", "transposed")]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=words):
            sql.execute(f"SELECT tsindex.dtw({arguments})")


@pytest.fixture
def readings(sql):
    sql.execute(table_scan.CREATE)
    table_scan.fill(sql, np.random.default_rng(0))


def test_the_scan_refuses_above_its_cost_and_names_the_fast_ways(db, sql, readings):
    sql.execute("SELECT tsindex.create_index('shapes', 'readings', 'site', 'time', '{a,b}', match => 'windows')")
    query = np.zeros((10, 2))
    sql.execute("SET tsindex.max_scan_cost = 10000")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match=r"max_scan_cost of 10000\nHINT.*--plpython.*among"):
        sql_nearest(sql, "shapes", query)
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="tsindex refresh"):
        sql_nearest(sql, "shapes", query, among=["a"])
    db.refresh()
    assert sql_nearest(sql, "shapes", query, among=["a"])
    assert sql_nearest(sql, "shapes", query, since=45)
    sql.execute("SET tsindex.max_scan_cost = 'lots'")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='must be a number, got "lots"'):
        sql_nearest(sql, "shapes", query)


def test_the_typed_function_follows_its_columns_and_goes_with_its_index(db, sql, readings):
    def first():
        return sql_nearest(sql, "shapes", [[0, 0], [1, 1]], k=1, typed=True)[0]

    db.create_index("shapes", **table_scan.COLUMNS, match="windows")
    site, start, *_ = first()
    sql.execute("ALTER TABLE readings ALTER time TYPE integer")
    assert first()[:2] == (site, start)
    sql.execute("ALTER TABLE readings ALTER time TYPE float8 USING time + 0.5, ALTER site TYPE int USING ascii(site)")
    with pytest.raises(psycopg.errors.DatatypeMismatch, match="has changed its type"):
        first()
    db.refresh()
    assert first()[:2] == (ord(site), start + 0.5)

    sql.execute("CREATE VIEW report AS SELECT distance FROM tsindex.shapes_nearest('{{0,0}}')")
    with pytest.raises(tsindex.TsindexError, match=r"still used by view public\.report"):
        db.drop_index("shapes")
    sql.execute("ALTER TABLE readings ALTER time TYPE numeric")
    assert [row.outcome for row in db.refresh()] == ["refreshed"]
    sql.execute("DROP VIEW report")
    db.drop_index("shapes")
    assert sql.execute("SELECT to_regproc('tsindex.shapes_nearest')").fetchone() == (None,)


def test_dropping_the_extension_takes_the_typed_function_along(extension_url):
    with psycopg.connect(extension_url, autocommit=True) as sql:
        sql.execute(f"CREATE EXTENSION tsindex; {table_scan.CREATE}")
        sql.execute("SELECT tsindex.create_index('shapes', 'readings', 'site', 'time', '{a,b}')")
        assert sql_nearest(sql, "shapes", [[0, 0]], typed=True) == []
        sql.execute("DROP EXTENSION tsindex")
        assert not sql.execute("SELECT FROM pg_proc WHERE proname = 'shapes_nearest'").rowcount
