"""With row_security="series", a tenant gets all that is stored for its own series, and nothing of any other."""

from datetime import date, timedelta

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from safety.common import INDEX, MODEL, QUERY, assert_exact, between_statements, visible_relations
from table_scan import CREATE, fill

import tsindex
from tsindex.cli.main import main

POLICY = """
    CREATE TABLE members (tenant text, site text); INSERT INTO members VALUES ('x', 'a'), ('y', 'b'), ('y', 'c');
    CREATE FUNCTION own_sites() RETURNS text[] LANGUAGE plpgsql STABLE
        AS $$ BEGIN RETURN ARRAY(SELECT site FROM members WHERE tenant = current_setting('app.tenant')); END $$;
    ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON readings USING ({1});
    GRANT USAGE ON SCHEMA tsindex TO {0}; GRANT SELECT ON members TO {0}; GRANT ALL ON readings TO {0}
"""


@pytest.fixture(params=["site = ANY (own_sites())", "site IN (SELECT unnest(own_sites()))"])
def tenant(db, sql, url, make_role, request):
    """A connection of tenant x, who has site a. The same role can become tenant y, who has the others."""
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0))
    db.create_index("i", **INDEX, row_security="series")
    role = make_role()
    sql.execute(POLICY.format(role.name, request.param))
    with psycopg.connect(role.url(url), autocommit=True, options="-c app.tenant=x") as connection:
        yield connection


def statements_of_a_search(db):
    index, count = db.index("i"), []
    with between_statements(db, lambda: count.append(1)):
        index.nearest(QUERY)
    return len(count)


def test_a_tenant_searches_exactly_its_own_series_without_reading_them_again(db, sql, tenant):
    own = tsindex.connect(tenant)
    index = own.index("i")
    for name, sites in [("x", "a"), ("y", "bc")]:
        tenant.execute(f"SET app.tenant = {name}")
        assert_exact(index, tenant)
        assert {match.series for match in index.nearest(QUERY, 1000)} == set(sites)
    tenant.execute("SET app.tenant = x")
    sql.execute("UPDATE readings SET a = 0 WHERE site = 'b'")
    assert statements_of_a_search(own) == 1
    assert tenant.execute("SELECT FROM tsindex._visible_changes WHERE token IS NOT NULL").fetchall() == []
    for change in [
        "UPDATE readings SET a = 1 WHERE time = 7",
        "DELETE FROM readings WHERE time > 50",
        "UPDATE members SET tenant = 'x' WHERE site = 'c'",
        "UPDATE readings SET site = 'b', time = time + 100 WHERE site = 'a' AND time < 20",
        "DELETE FROM members WHERE site = 'a'",
        "TRUNCATE readings",
    ]:
        sql.execute(change)
        assert_exact(index, tenant)
        assert "b" not in {key for (key,) in tenant.execute("SELECT unnest(keys) FROM tsindex._visible_changes")}
        if "members" in change:
            db.refresh()
            assert_exact(index, tenant)
    fill(sql, np.random.default_rng(1))
    assert_exact(index, tenant)
    assert_exact(db.index("i"), sql)
    assert not {"_readable_segments", "_readable_changes", "_readable_indexes", "status"} & visible_relations(tenant)


@pytest.mark.parametrize(
    ("time", "unit"), [("to_timestamp(n)", None), ("n", None), ("n::float8", None), ("n * 1000", "ms")]
)
def test_a_tenant_looks_a_change_up_by_both_key_and_time(db, sql, url, make_role, time, unit):
    rows = f"SELECT site, {time} AS time, random() AS a FROM generate_series(1, 2) site, generate_series"
    role = make_role()
    sql.execute(f"""CREATE TABLE readings AS {rows}(1, 5000) n; ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY own ON readings USING (site + 0 = 1); ANALYZE readings;
                    GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}""")
    columns = {"table": "readings", "series": "site", "time": "time", "channels": "a", "time_unit": unit}
    db.create_index("i", **columns, match="windows", row_security="series")
    fetched = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'readings'"
    with psycopg.connect(role.url(url)) as connection:
        index = tsindex.connect(connection).index("i")
        index.stretch(1)
        sql.execute(f"INSERT INTO readings {rows}(5001, 5001) n")
        (before,) = connection.execute(fetched).fetchone()
        assert len(index.stretch(1).values) == 5001
        assert connection.execute(fetched).fetchone()[0] - before < 100


def test_a_tenant_gets_what_a_model_published_for_its_series_and_no_trace_of_others(db, sql, tenant):
    sql.execute("UPDATE readings SET site = 'secret' WHERE site = 'b'; UPDATE readings SET a = a + 90 WHERE time = 57")
    graph = {"edges": [("secret", "c")], "totals": {"sum": {"a": 1, "secret": 1}}}
    model = db.create_model("m", **MODEL | graph, row_security="series")
    db.create_model("closed", **MODEL | graph)
    db.alter_index("i", normalize="channel")
    db.index("i").add_pattern("anything", QUERY, max_distance=1e9)
    for site in ("a", "secret"):
        model.add_event(site, 61, 62, shift=1)
    sql.execute("INSERT INTO members VALUES ('x', 'sum'); INSERT INTO readings VALUES ('sum', NULL, 0, 0)")
    db.refresh()
    own = tsindex.connect(tenant).model("m")
    for read in ("forecast", "alerts", "incidents", "events"):
        assert getattr(own, read)() == [row for row in getattr(model, read)() if row.series == "a"] != [], read
    for view in ("forecasts", "forecast_history", "alerts", "incidents", "events"):
        assert set(tenant.execute(f"SELECT model, series FROM tsindex.{view}")) == {("m", "a")}, view
    assert set(tenant.execute("SELECT series, distance FROM tsindex.occurrences")) == {("a", None)}
    for name in visible_relations(tenant):
        assert "secret" not in str(tenant.execute(f"SELECT t::text FROM tsindex.{name} t").fetchall()), name
    assert not {"coefficients", "models", "_readable_checkpoints"} & visible_relations(tenant)
    for refused in (own.graph, own.backtest, own.refresh, lambda: own.sample(1), lambda: own.forecast(given={})):
        with pytest.raises(tsindex.AccessError):
            refused()
    with pytest.raises(tsindex.AccessError):
        tsindex.connect(tenant).model("closed")


@pytest.fixture
def shop_url(db, sql, url, make_role):
    """The URL of the tenant of shop a. Model m sums the sales of two shops, which have no rows on holidays."""
    role, holidays = make_role(), [str(date(2024, 1, 1) + timedelta(days=30 * n)) for n in range(1, 9)]
    sql.execute(f"""
        CREATE TABLE sales AS
        SELECT site, time, 100 + 10 * random() + 900 * (time = '2024-08-01 0:00Z')::integer AS sold, random() AS other
        FROM unnest(ARRAY['a', 'secret']) site,
             generate_series(timestamptz '2024-01-01 0:00Z', '2024-09-01 0:00Z', '24 hours') time
        WHERE (time AT TIME ZONE 'GMT')::date::text <> ALL (ARRAY{holidays});
        ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON sales USING (site = 'a');
        GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON sales TO {role.name}""")
    source = {"table": "sales", "series": "site", "time": "time", "row_security": "series"}
    graph = {"edges": [("secret", "a", 1)], "totals": {"secret sum": {"a": 1, "secret": 1}}}
    db.create_index("i", **source, channels="sold", match="windows")
    db.create_model("m", **source, **graph, target="sold", step="1 day", aggregate="sum", holidays=holidays)
    return role.url(url)


def test_each_method_of_a_model_gives_a_tenant_its_own_series_or_refuses(db, shop_url):
    model = db.model("m")
    event = model.add_event("a", "2024-09-03", "2024-09-04", shift=1)
    incident = model.incidents(series="a")[0]
    answered = {"forecast": [], "recent": [10], "alerts": [], "incidents": [], "events": [], "checked": []}
    refused = {name: [] for name in ("backtest", "graph", "coefficients", "refresh", "rebuild")}
    refused |= {name: [incident.id] for name in ("acknowledge", "mute", "unmute")}
    refused |= {"covariance": [["a"]], "sample": [1], "episodes": [incident], "forget": ["a"], "drop_event": [event]}
    refused |= {"add_event": ["a", "2024-09-05", "2024-09-06"]}
    assert {name for name in dir(tsindex.Model) if name[0] != "_"} == {*answered, *refused, "definition"}
    with tsindex.connect(shop_url) as tenant_db:
        own = tenant_db.model("m")
        assert "secret" not in repr(own.definition)
        for name, arguments in answered.items():
            answer = getattr(own, name)(*arguments)
            assert answer and "secret" not in repr(list(answer) if isinstance(answer, list) else answer), name
        for name, arguments in refused.items():
            with pytest.raises(tsindex.AccessError) as refusal:
                getattr(own, name)(*arguments)
            assert "secret" not in str(refusal.value), name
        with pytest.raises(tsindex.AccessError, match=r"is a tenant of it.*use a role that can read every row"):
            own.add_event(*refused["add_event"])
        for read in (own.forecast, own.alerts, own.incidents, lambda series: own.recent(10, series)):
            for hidden in ("secret", "secret sum"):
                with pytest.raises(tsindex.InputError, match="unknown series") as refusal:
                    read(series=[hidden])
                assert refusal.value.hint == "the model has 'a'"
        assert own.recent(10) == model.recent(10, ["a"])
        assert 0 in own.recent(10)["a"][1]  # The last holiday is among these days.


def test_a_tenant_plots_its_forecasts(shop_url, tmp_path):
    file = tmp_path / "forecasts.svg"
    result = CliRunner().invoke(main, ["forecast", "m", "--db", shop_url, "--plot", str(file)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "secret" not in result.output + file.read_text()


def test_a_tenant_reads_a_model_as_it_was_fitted_until_an_alteration_is_refreshed(db, sql, shop_url):
    model = db.model("m")
    with tsindex.connect(shop_url) as tenant_db:
        own = tenant_db.model("m")
        for change in ("timezone => 'Asia/Tokyo'", "aggregate => 'mean'", "target => 'other'"):
            sql.execute(f"SELECT tsindex.alter_model('m', {change})")
            assert own.forecast() == model.forecast(series="a"), change
            assert own.recent(10) == model.recent(10, ["a"]), change


def test_a_removed_total_stays_hidden_until_a_refresh_deletes_its_forecasts(db, sql, shop_url):
    sql.execute("""ALTER POLICY own ON sales USING (site <> 'secret'); INSERT INTO sales VALUES ('secret sum');
                   SELECT tsindex.alter_model('m', totals => '{}')""")
    with psycopg.connect(shop_url) as tenant:
        assert set(tenant.execute("SELECT series FROM tsindex.forecasts")) == {("a",)}
        tenant.rollback()
        db.model("m").refresh()
        assert set(tenant.execute("SELECT series FROM tsindex.forecast_history")) == {("a",)}


def test_a_tenant_with_no_series_has_no_recent_values(sql, shop_url):
    sql.execute("ALTER POLICY own ON sales USING (site = 'new')")
    with tsindex.connect(shop_url) as tenant_db:
        assert tenant_db.model("m").recent(10) == {}


def test_no_edge_between_tenants_is_learned(db, sql):
    sql.execute(CREATE)
    with pytest.raises(tsindex.InputError, match="one tenant's readings"):
        db.create_model("m", **MODEL | {"edges": "learn"}, row_security="series")
    db.create_model("m", **MODEL | {"edges": "learn"})
    with pytest.raises(tsindex.InputError, match="one tenant's readings"):
        db.alter_model("m", row_security="series")
