"""Changing a model's settings keeps its history, and whatever it has learned that still applies."""

import psycopg
import pytest
import road
from road import COLUMNS, EDGES, at, issued
from safety.common import between_statements

import tsindex
from tsindex.forecasting.adaptive.terms import TERM_NAMES

BASE = {"edges": [("a", "b")], "replay": "3 days"}
HISTORY = "SELECT issue, series, horizon, mean FROM tsindex.forecast_history WHERE model = 'm'"
CHANGES = [
    {"keep": "30 days", "level": 0.8},
    {"edges": EDGES},
    {"edges": None, "groups": [["c", "d"]], "totals": {"t": {"a": 1, "c": 1}}},
    {"neighbours": [("c", "d"), ("d", "c")]},
    {"predictors": ["speed"]},
    {"known": ["speed"]},
    {"horizon": 30},
    {"hops": 2, "holidays": ["2024-03-08"]},
    {"step": "2 hours", "aggregate": "sum"},
    {"timezone": "Asia/Tokyo"},
    {"target": "speed"},
    {"edges": "learn", "target": {"half": "flow / 2"}},
    {"target": {"flow": "flow * 2"}},
    {"predictors": {"kmh": "speed * 1.6"}},
    {"where": "site <> 'x' AND speed > 52"},
]


@pytest.fixture
def values(sql):
    values = road.create(sql, 300, spare=2)
    sql.execute("UPDATE readings SET flow = 3 * flow WHERE site = 'a' AND time IN (%s, %s)", [at(100), at(280)])
    return values


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: ",".join(change))
def test_an_altered_model_keeps_its_history_and_equals_one_declared_so(db, sql, values, change):
    model = db.create_model("m", **COLUMNS, **BASE | {"replay": "30 days"})
    event, history = model.add_event("d", at(400), at(401), factor=0), sql.execute(HISTORY).fetchall()
    db.alter_model("m", **change)
    assert set(history) < set(sql.execute(HISTORY))
    assert [row.id for row in model.events()] == [event]
    clean = db.create_model("clean", **COLUMNS | BASE | {"replay": "30 days"} | change)
    assert model.forecast() == clean.forecast()
    declared, twin = sql.execute("SELECT to_jsonb(m) - 'name' FROM tsindex.models m").fetchall()
    assert declared == twin
    road.insert(sql, values, 300)
    road.clear_cache(db)
    db.refresh()
    assert issued(sql) == issued(sql, "clean")


@pytest.mark.parametrize("purged_hours", [0, 120, 270])
@pytest.mark.parametrize("change", [{"keep": "1 day"}, {"edges": [("a", "b"), ("c", "d"), ("new", "d")]}])
def test_series_that_a_change_does_not_touch_keep_what_purged_rows_taught(db, sql, values, change, purged_hours):
    model = db.create_model("m", **COLUMNS, **BASE)
    sql.execute("CREATE TABLE whole AS TABLE readings")
    whole = db.create_model("whole", **COLUMNS | {"table": "whole"}, **BASE)
    raised = "SELECT time, raised_at FROM tsindex.alerts WHERE model = 'm' AND series = 'a' ORDER BY time, kind"
    alerts = sql.execute(raised).fetchall()
    sql.execute("DELETE FROM readings WHERE time < %s", [at(purged_hours)])
    db.alter_model("m", **change)
    assert sql.execute(raised).fetchall() == alerts != []
    for table in ("readings", "whole"):
        sql.execute(f"UPDATE {table} SET flow = flow + 20 WHERE time = %s", [at(290)])
    road.clear_cache(db)
    db.refresh()
    assert model.forecast(series=["a", "b"]) == whole.forecast(series=["a", "b"])
    touched, untouched = (which.forecast(1, series="d")[0] for which in (model, whole))
    assert touched.mean == pytest.approx(untouched.mean, rel=0.15)


def test_forecasts_go_on_between_an_alteration_in_sql_and_the_next_refresh(db, sql, values):
    model = db.create_model("m", **COLUMNS, **BASE, predictors="speed", hops=2, lateness="1 hour")
    before = model.forecast(), model.forecast(given={"a": 300}), model.alerts(), model.recent(2), issued(sql)
    sql.execute("""SELECT tsindex.alter_model('m', edges => '[["c", "d"]]', horizon => 20, predictors => '{}');
                   SELECT tsindex.alter_model('m', options => '{"discount": 0.99}', reset => '{hops, lateness}');
                   ALTER TABLE readings DROP speed""")
    road.clear_cache(db)
    assert (model.forecast(), model.forecast(given={"a": 300}), model.alerts(), model.recent(2), issued(sql)) == before
    assert db.refresh()[0].outcome == "refreshed"
    settings = sql.execute("SELECT edges, options, lateness, replay FROM tsindex.models").fetchone()
    assert settings == ([["c", "d", 0]], {"discount": 0.99}, None, "3 days")
    assert (len(model.forecast()), db.status()[0].problem, db.refresh()[0].outcome) == (80, None, "current")


def test_a_wide_table_gains_and_loses_columns(db, sql):
    sql.execute("CREATE TABLE wide AS SELECT t AS time, sin(t) a, cos(t) b, t % 5 c FROM generate_series(1, 300) t")
    model = db.create_model("m", table="wide", time="time", target=["a", "b"], replay=50)
    before = model.forecast(series="b")
    sql.execute("DELETE FROM wide WHERE time < 200")
    db.alter_model("m", target=["c", "b"])
    assert {row.series for row in model.forecast()} == {"b", "c"}
    assert model.forecast(series="b") == before
    assert sql.execute("SELECT FROM tsindex.forecast_history WHERE series = 'a'").rowcount == 0


def test_a_change_that_fails_changes_nothing(db, sql, values):
    model = db.create_model("m", **COLUMNS, **BASE)
    before = model.forecast(), sql.execute("TABLE tsindex.models").fetchall()
    for change, message in [
        ({"edges": [("a", "a")]}, "cycle"),
        ({"step": "1 s"}, "too short"),
        ({"totals": {"c": {"a": 1}}}, "used for two"),
        ({"discont": 1}, "unknown model setting"),
        ({"discont": None}, "unknown model setting"),
        ({"series": "speed"}, "cannot be altered"),
        ({"predictors": "volume"}, "no column"),
    ]:
        with pytest.raises(tsindex.TsindexError, match=message):
            db.alter_model("m", **change)
    assert (model.forecast(), sql.execute("TABLE tsindex.models").fetchall()) == before
    with pytest.raises(psycopg.errors.UndefinedObject):
        sql.execute("SELECT tsindex.alter_model('absent', keep => '1 day')")


def test_sql_refuses_an_unknown_term_and_can_undo_what_only_a_refresh_refuses(db, sql, values):
    model = db.create_model("m", **COLUMNS, **BASE)
    before = model.forecast()
    assert sql.execute("SELECT tsindex._terms()").fetchone()[0] == list(TERM_NAMES)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="unknown term 'levl'"):
        sql.execute("""SELECT tsindex.alter_model('m', options => '{"terms": ["level", "levl"]}')""")
    sql.execute("""SELECT tsindex.alter_model('m', options => '{"terms": null, "holidays": ["DE-XX"]}')""")
    assert db.refresh()[0].outcome == "failed" and "DE-XX" in db.status()[0].problem
    assert model.forecast() == before
    sql.execute("SELECT tsindex.alter_model('m', reset => '{holidays}')")
    assert db.refresh()[0].outcome == "refreshed" and db.status()[0].problem is None
    assert model.forecast() == before


@pytest.mark.parametrize("replay", ["3 days", "30 days"])
@pytest.mark.parametrize("change", [{"monitor": False}, {"alert_threshold": 1e6, "edges": EDGES}])
def test_alerts_that_new_settings_would_not_raise_stay_without_deleted_readings(db, sql, values, change, replay):
    model = db.create_model("m", **COLUMNS, **BASE | {"replay": replay})
    before, incidents = model.alerts(), [row.id for row in model.incidents()]
    sql.execute("DELETE FROM readings WHERE site = 'a' AND time = %s", [at(280)])
    db.alter_model("m", **change)
    after = {alert[:3]: alert.actual for alert in model.alerts()}
    assert after.keys() >= {alert[:3] for alert in before}
    assert after["a", at(280), "outlier"] is None is not after["a", at(100), "outlier"]
    assert {row.id for row in model.incidents()} >= set(incidents)


@pytest.mark.parametrize("edges", [None, EDGES])
def test_an_alteration_does_not_bring_back_a_forgotten_series(db, sql, values, edges):
    model = db.create_model("m", **COLUMNS, edges=edges, replay="3 days")
    model.forget("a")
    db.alter_model("m", horizon=3)
    assert {row.series for row in model.forecast()} == set("bcd")


def test_declaring_the_step_that_was_guessed_and_undoing_that_keeps_the_learning(db, sql, values):
    model = db.create_model("m", **COLUMNS, **BASE)
    before = model.forecast()
    sql.execute("DELETE FROM readings WHERE time < %s", [at(270)])
    for step in ("1 hour", None):
        assert db.alter_model("m", step=step).forecast() == before


def test_an_edge_to_a_site_with_no_readings_waits_for_it(db, sql, values):
    model = db.create_model("m", **COLUMNS, **BASE)
    db.alter_model("m", edges=[("a", "b"), ("d", "planned")])
    assert db.status()[0].problem is None and "planned" in db.status()[0].note
    sql.execute(
        "INSERT INTO readings SELECT 'planned', time, flow / 2 FROM readings WHERE site = 'd' AND time > %s", [at(250)]
    )
    model.refresh()
    assert db.status()[0].note is None and model.forecast(series="planned")


@pytest.mark.parametrize("horizon", [6, 60])
def test_a_new_horizon_keeps_the_yearly_season_of_purged_rows(db, sql, horizon):
    sql.execute("""SELECT setseed(0); CREATE TABLE readings AS
                   SELECT 'a' AS site, date '2020-01-01' + n AS time,
                          500 + 300 * sin(n * 2 * pi() / 365.25) + 20 * random() AS flow
                   FROM generate_series(0, 1460) n""")
    model = db.create_model("m", **COLUMNS)
    before = model.forecast(horizon)
    sql.execute("DELETE FROM readings WHERE time < '2023-12-25'")
    after = db.alter_model("m", horizon=horizon).forecast()
    assert [row.mean for row in after] == pytest.approx([row.mean for row in before], rel=0.02)
    assert [row.sd for row in after[:6]] == pytest.approx([row.sd for row in before[:6]], rel=0.3)


def test_writers_and_readers_go_on_while_a_model_changes_its_columns(db, sql, url, values):
    sql.execute("CREATE TABLE weather AS SELECT DISTINCT time, 1.0 AS rain FROM readings")
    db.create_model("m", **COLUMNS, **BASE, known="rain", known_table="weather")
    other, held = tsindex.connect(sql).model("m"), []

    def look():
        locks = """SELECT count(*) FROM pg_locks WHERE relation IN ('readings'::regclass, 'weather'::regclass)
                   AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
                   AND pid IN (SELECT pid FROM pg_stat_activity
                               WHERE datname = current_database() AND backend_type = 'client backend')"""
        held.append(sql.execute(locks).fetchone()[0])
        assert other.forecast(1)

    with between_statements(db, look):
        db.alter_model("m", predictors="speed", known=None)
    assert len(held) > 20 and not any(held)


def test_a_known_value_that_gets_another_expression_is_learned_again(db, sql, values):
    sql.execute("CREATE TABLE weather AS SELECT time, speed AS rain FROM readings WHERE site = 'a'")
    model = db.create_model("m", **COLUMNS, **BASE, known={"wet": "rain"}, known_table="weather")
    change = {"known": {"wet": "-rain"}, "known_table": "weather"}
    db.alter_model("m", **change)
    assert model.forecast() == db.create_model("clean", **COLUMNS, **BASE, **change).forecast()


def test_the_forecasts_of_a_former_target_stay_hidden_from_those_who_may_not_read_it(db, sql, url, values, make_role):
    db.create_model("m", **COLUMNS)
    role, runs = make_role(), "SELECT count(DISTINCT issue) FROM tsindex.forecast_history"
    sql.execute(f"""GRANT USAGE ON SCHEMA tsindex TO {role.name};
                    GRANT SELECT (site, time, speed) ON readings TO {role.name};
                    SELECT tsindex.alter_model('m', target => 'speed', predictors => '{{flow}}');
                    SELECT tsindex.alter_model('m', predictors => '{{}}')""")
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        for view in "forecasts", "forecast_history", "alerts", "coefficients":
            assert reader.execute(f"TABLE tsindex.{view}").fetchall() == []
        db.refresh()
        assert tsindex.connect(reader).model("m").forecast() == db.model("m").forecast() != []
        assert [each.execute(runs).fetchone()[0] for each in (reader, sql)] == [1, 2]


def test_a_column_that_was_given_up_stays_hidden_from_those_who_may_not_read_it(db, sql, url, values, make_role):
    db.create_model("m", **COLUMNS, predictors="speed")
    role = make_role()
    sql.execute(f"""GRANT USAGE ON SCHEMA tsindex TO {role.name};
                    GRANT SELECT (site, time, flow) ON readings TO {role.name};
                    SELECT tsindex.alter_model('m', predictors => '{{}}')""")
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        road.clear_cache(db)
        model = tsindex.connect(reader).model("m")
        assert model.forecast() and reader.execute("TABLE tsindex._readable_journal").fetchall() == []
        with pytest.raises(tsindex.AccessError, match="may not read"):
            model.forecast(level=0.5)
        db.refresh()
        assert model.forecast(level=0.5) == db.model("m").forecast(level=0.5)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_renamed_target_keeps_all_that_the_model_has(db, sql, is_wide):
    values = road.create(sql, 240, spare=2)
    sql.execute("UPDATE readings SET flow = flow * 3 WHERE site = 'a' AND time = %s", [road.at(200)])
    series, shape = ("flow", {"where": "site = 'a'"}) if is_wide else ("a", {"series": "site"})

    def settings(name):
        return {"target": [name, "speed"], "edges": [(name, "speed")]} if is_wide else {"target": name}

    sql.execute("CREATE TABLE twin AS TABLE readings")
    for name, table in ("m", "readings"), ("twin", "twin"):
        model = db.create_model(name, table=table, time="time", **shape, **settings("flow"), replay="3 days")
        model.add_event(series, road.at(243), road.at(245), factor=0.5)
        model.acknowledge(model.incidents()[0].id)
    for hour in 240, 241:
        road.insert(sql, values, hour, hour + 1)
        sql.execute("INSERT INTO twin SELECT * FROM readings WHERE time = %s", [road.at(hour)])
        if hour == 241:
            sql.execute("ALTER TABLE readings RENAME flow TO cars")
            db.alter_model("m", **settings("cars"))
        db.refresh()
        sql.execute("DELETE FROM readings WHERE time < '2024-03-12'; DELETE FROM twin WHERE time < '2024-03-12'")
        db.refresh()

    road.clear_cache(db)
    assert [row[1:] for row in db.model("m").forecast(level=0.5)] == [
        row[1:] for row in db.model("twin").forecast(level=0.5)
    ]
    for view, columns in [
        ("forecasts", "time, mean"),
        ("forecasts_and_actuals", "time, horizon, actual"),
        ("alerts", "time, actual"),
        ("incidents", "opened_at, acknowledged_by"),
        ("events", "start_at"),
    ]:
        query = f"SELECT replace(series, %s, 'flow'), {columns} FROM tsindex.{view} WHERE model = %s ORDER BY 1, 2"
        rows = sql.execute(query, ["cars", "m"]).fetchall()
        assert rows and set(rows) == set(sql.execute(query, ["flow", "twin"])), view
        assert not sql.execute(f"SELECT FROM tsindex.{view} WHERE (model, series) = ('m', 'flow')").rowcount


@pytest.mark.parametrize("role", ["target", "predictors", "known"])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_column_in_any_role_can_be_renamed_after_a_purge_and_a_truncate(db, sql, role, is_reloaded):
    road.create(sql, 240)
    old = "flow" if role == "target" else "speed"
    model = db.create_model("m", **COLUMNS | {role: old}, replay="2 days")
    sql.execute("DELETE FROM readings WHERE time < %s", [road.at(150)])
    model.refresh()
    before = model.forecast(level=0.5)
    if is_reloaded:
        sql.execute("CREATE TABLE export AS TABLE readings; TRUNCATE readings")
        model.refresh()
        sql.execute("INSERT INTO readings TABLE export")
    sql.execute(f"ALTER TABLE readings RENAME {old} TO renamed")
    db.alter_model("m", **{role: "renamed"})
    assert model.forecast(level=0.5) == before


@pytest.mark.parametrize(("expression", "is_truncated"), [("cars * 1", False), ("cars * 9", False), ("cars * 9", True)])
def test_an_expression_is_followed_through_a_rename_only_if_it_gives_the_same(db, sql, expression, is_truncated):
    road.create(sql, 240)
    model = db.create_model("m", **COLUMNS | {"target": {"y": "flow * 1"}}, replay="2 days")
    sql.execute("DELETE FROM readings WHERE time < %s", [road.at(100)])
    model.refresh()
    if is_truncated:
        sql.execute("CREATE TABLE export AS TABLE readings; TRUNCATE readings")
        model.refresh()
        sql.execute("INSERT INTO readings TABLE export")
    sql.execute("ALTER TABLE readings RENAME flow TO cars")
    db.alter_model("m", target={"y": expression})
    assert db.status()[0].rows == 4 * (240 if expression == "cars * 1" else 140)


def test_a_former_targets_runs_stay_guarded_when_a_predictor_is_renamed(db, sql):
    road.create(sql, 240)
    db.create_model("m", **COLUMNS, predictors="speed")
    sql.execute("ALTER TABLE readings RENAME speed TO pace; ALTER TABLE readings ADD lanes int DEFAULT 3")
    db.alter_model("m", target="lanes", predictors="pace")
    runs = sql.execute("SELECT former_columns IS NOT NULL FROM tsindex._issues ORDER BY id")
    assert runs.fetchall() == [(True,), (False,)]


def test_a_cleaned_copy_of_a_dropped_target_is_learned_afresh(db, sql):
    road.create(sql, 240)
    sql.execute("UPDATE readings SET flow = 12345 WHERE time = %s", [road.at(150)])
    assert 12345 in [alert.actual for alert in db.create_model("m", **COLUMNS, replay="2 days").alerts()]
    sql.execute("ALTER TABLE readings ADD cars float8; UPDATE readings SET cars = nullif(flow, 12345)")
    sql.execute("ALTER TABLE readings DROP flow")
    db.alter_model("m", target="cars")
    clean = db.create_model("clean", **COLUMNS | {"target": "cars"})
    assert (db.model("m").forecast(), db.model("m").alerts()) == (clean.forecast(), clean.alerts())


def test_a_wide_model_can_rename_add_and_remove_columns_that_have_events_at_once(db, sql):
    road.create(sql, 240)
    sql.execute("DELETE FROM readings WHERE site <> 'a'; ALTER TABLE readings ADD lanes int DEFAULT 3")
    model = db.create_model("m", table="readings", time="time", target=["flow", "speed"], horizon=1)
    for column in "flow", "speed":
        model.add_event(column, road.at(240), road.at(241), factor=0)
    sql.execute("ALTER TABLE readings RENAME flow TO cars")
    db.alter_model("m", target=["lanes", "cars"])
    assert [(row.series, row.mean) for row in model.forecast()] == [("cars", 0), ("lanes", 3)]
    runs = sql.execute("SELECT series, count(*) FROM tsindex.forecast_history GROUP BY 1 ORDER BY 1")
    assert runs.fetchall() == [("cars", 4), ("lanes", 1)]


@pytest.mark.parametrize(
    ("purge", "is_refreshed"),
    [(None, False), ("DELETE FROM early", True), ("DELETE FROM early", False), ("DROP TABLE early", False)],
)
def test_another_condition_applies_to_old_rows_unless_that_would_lose_purged_ones(db, sql, purge, is_refreshed):
    sql.execute(f"""
        CREATE TABLE readings (site text, time timestamp, flow float8, speed float8) PARTITION BY RANGE (time);
        CREATE TABLE early PARTITION OF readings FOR VALUES FROM (MINVALUE) TO ('{at(50)}');
        CREATE TABLE late PARTITION OF readings FOR VALUES FROM ('{at(50)}') TO (MAXVALUE)""")
    road.insert(sql, road.simulate(240))
    db.create_model("m", **COLUMNS, replay="1 day")
    if is_purged := purge is not None:
        sql.execute(purge)
    if is_refreshed:
        db.refresh()
    db.alter_model("m", where="speed > 60")
    assert (db.status()[0].note is not None) == is_purged
    if is_purged:
        assert db.status()[0].rows > 4 * 200
    else:
        assert db.model("m").forecast() == db.create_model("clean", **COLUMNS, where="speed > 60").forecast()
