"""Declaring models from Python and from SQL."""

import json
from dataclasses import dataclass

import numpy as np
import psycopg
import pytest
import road
from road import COLUMNS, EDGES, issued

import tsindex
from tsindex import limits
from tsindex.forecasting.adaptive import Settings, default_options
from tsindex.forecasting.options import ModelOptions, sql_arguments

CREATE = "SELECT tsindex.create_model('m', 'readings', series => 'site', time_column => 'time', target => 'flow'{})"

REFUSED = [
    ({"edges": [("a", "b"), ("b", "c"), ("c", "a")]}, "edges form a cycle: a -> b -> c -> a"),
    ({"edges": [("a", "a")]}, "edges form a cycle: a -> a"),
    (
        {"edges": [("a", "c"), ("c", "b")], "groups": [["a", "b"]]},
        r"partly directed cycle: \(a - b\) -> c -> \(a - b\)",
    ),
    ({"edges": [("t", "a")], "totals": {"t": {"a": 1}}}, "edges form a cycle: a -> t -> a"),
    ({"edges": [("a", "t")], "totals": {"t": {"b": 1}}}, "total 't' is fixed by its members"),
    ({"totals": {"t": {"u": 1}, "u": {"t": 1}}}, "totals form a cycle: t -> u -> t"),
    ({"groups": [["a", "b"], ["b", "c"]]}, "series 'b' is in the groups twice"),
    ({"neighbours": [("a",)]}, "neighbours come in pairs"),
    ({"neighbours": [("a", "t")], "totals": {"t": {"b": 1}}}, "cannot be a neighbour"),
    ({"groups": ["ab"]}, "a group must be a list of series"),
    ({"groups": [[str(n) for n in range(limits.GROUP_SIZE + 1)]]}, "the size of a group is 65, above the limit of 64"),
    ({"edges": ["ab"]}, r"an edge must be \(parent, child\)"),
    ({"edges": [("a", "b", -1)]}, "the lag of edge a -> b must be a whole number"),
    ({"edges": [("a", "b", limits.EDGE_LAG + 1)]}, "the lag of an edge is 65, above the limit of 64"),
    ({"totals": {"t": {"a": float("nan")}}}, "the weight of 'a' in total 't' must be a number"),
    ({"totals": {"t": {"a": 10**400}}}, "the weight of 'a' in total 't' must be a number"),
    ({"edges": [("a", "b")], "groups": [["a", "b"]]}, "partly directed cycle"),
    ({"totals": {"t": {"a": 0}}}, "the weights of total 't' are all zero"),
    ({"totals": {"t": ["a"]}}, "total 't' must map series to weights"),
]
IMPOSSIBLE = [
    ({"horizon": 0}, "horizon must be a whole number of at least 1, got 0"),
    ({"horizon": 10**12}, "above the limit of 10,000"),
    ({"level": 95}, "level must be between 0 and 1, got 95"),
    ({"step": "5"}, "step must be a positive length of time"),
    ({"step": "-1 hour"}, "step must be a positive"),
    ({"step": "1 month 1 day"}, "step must be a positive"),
    ({"step": "1 s"}, "the readings are 3,600 steps apart"),
    ({"series": None}, 'times occur more than once .* for each value of "site"'),
    ({"lateness": "soon"}, "lateness must be a positive"),
    ({"aggregate": "mode"}, 'unknown aggregate "mode"'),
    ({"timezone": "Mars/Olympus"}, 'unknown timezone "Mars/Olympus"'),
    ({"target": "volume"}, 'no column "volume"'),
    ({"target": ["flow", "speed"]}, "has one target"),
    ({"predictors": ["flow"]}, "named twice"),
    ({"table": "absent"}, 'table "absent" does not exist'),
    ({"totals": {"a": {"b": 1}}}, "the name 'a' is used for two series or totals"),
    (
        {"series": None, "totals": {"flow": {"speed": 1}}, "target": ["flow", "speed"]},
        "the name 'flow' is used for two",
    ),
    ({"totals": {"t": {"a": 1}, "u": {"t": 1, "a": -1}}}, "the parts of total 'u' cancel out"),
    ({"series": None, "target": ["flow", "speed"], "groups": [["flow", "x"]]}, "unknown series 'x' in a group"),
    ({"known": "flow"}, "named twice"),
    ({"known": "wind"}, 'no column "wind"'),
    ({"known": "wind", "known_table": "absent"}, 'table "absent" does not exist'),
    ({"edges": "edges.csv"}, "edges must be a list"),
    ({"discont": 0.9}, "unknown model setting 'discont'"),
]


def test_bad_declarations_are_named_and_leave_nothing(db, sql):
    road.create(sql, 30)
    for settings, message in REFUSED + IMPOSSIBLE:
        with pytest.raises(tsindex.TsindexError, match=message):
            db.create_model("m", **COLUMNS | settings)
    assert sql.execute("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'readings'::regclass").fetchone() == (0,)
    assert db.status() == []


def test_sql_refuses_bad_graphs_with_a_hint(sql):
    road.create(sql, 30)
    for settings, message in REFUSED:
        arguments = sql_arguments("m", **COLUMNS, **settings)
        named = "".join(f", {name} => %s::jsonb" for name in settings)
        with pytest.raises(psycopg.Error, match=message) as refusal:
            sql.execute(CREATE.format(named), [json.dumps(arguments[name]) for name in settings])
        assert refusal.value.sqlstate in ("22023", "54000")
        assert refusal.value.diag.message_hint


# For each setting, values at the edge of what is allowed, and values past it.
EDGE_CASES = {
    "seasonal": ([False], [0, "no"]),
    "monitor": ([False], [0]),
    "component": (["matrix"], ["both"]),
    "empty": (["missing"], ["none", 0]),
    "holidays": (
        [[], [np.datetime64("2024-12-25")], "US", ["GB-ENG", "2024-03-05"]],
        [["2024-13-01"], ["2024-1-5"], ["2024- 1- 5"], ["soon"], [3]],
    ),
    "terms": ([["level"], "level"], [[], [1]]),
    "bounds": ([(0, 1e4), (None, None), (-np.inf, 1e4)], [(1, 1), (0,), "0,1", (0, "x"), (np.nan, 1)]),
    "period": ([2, 24.0, np.int64(10_000)], [1, 2.5, 10_001]),
    "hops": ([0, 32.0], [-1, 33, False]),
    "predictor_spline": ([4, 24], [3, 25]),
    "share_spline": ([4.0, 24], [3, 25]),
    "discount": ([0.6, 1], [0.5, 1.1, np.nan]),
    "variance_discount": ([0.8, 1], [0.75, 2]),
    "tail_dof": ([2.5, 1e200], [2, np.inf, 10**400]),
    "alert_threshold": ([1], [0, "x"]),
}


def test_each_option_is_refused_or_fitted(db, sql):
    assert EDGE_CASES.keys() == default_options().keys() - {"tuning"} <= ModelOptions.__annotations__.keys()
    road.create(sql, 30)
    for name, (allowed, refused) in EDGE_CASES.items():
        for value in allowed:
            model = db.create_model("m", **COLUMNS, edges=EDGES, predictors=["speed"], **{name: value})
            assert np.isfinite([row[3:] for row in model.forecast()]).all()
            db.drop_model("m")
        for value in refused:
            with pytest.raises(tsindex.InputError, match=f"{name} must be"):
                db.create_model("m", **COLUMNS, **{name: value})


def test_a_model_keeps_the_defaults_of_its_first_fit(db, sql, monkeypatch):
    values = road.create(sql, 60, spare=1)
    model = db.create_model("m", **COLUMNS, edges=EDGES)

    @dataclass(frozen=True)
    class NextRelease(Settings):
        hops: int = 1

    for module in ("forecasting.adaptive.settings", "forecasting.adaptive"):
        monkeypatch.setattr(f"tsindex.{module}.Settings", NextRelease)
    road.clear_cache(db)
    road.insert(sql, values, 60)
    assert model.refresh() == ("model", "m", "refreshed", None)
    assert model.refresh().outcome == "current"
    road.assert_equals_clean_fit(db, sql, edges=EDGES, hops=6)
    before = model.forecast()
    model.rebuild()
    assert model.forecast() == before != db.create_model("new", **COLUMNS, edges=EDGES).forecast()


def test_a_model_declared_in_sql_is_fitted_by_the_next_refresh(db, sql):
    road.create(sql)
    sql.execute(CREATE.format(""", step => '1 hour', edges => %s, options => '{"hops": 2}'"""), [json.dumps(EDGES)])
    assert db.status()[0].problem.startswith("stale")
    with pytest.raises(tsindex.TsindexError, match="has not been fitted yet"):
        db.model("m").forecast()
    assert db.refresh() == [("model", "m", "refreshed", None)]
    db.create_model("twin", **COLUMNS, step="1 hour", edges=EDGES, hops=2)
    assert issued(sql) == issued(sql, "twin") == db.model("m").forecast()
    declared, twin = sql.execute("SELECT to_jsonb(m) - 'name' FROM tsindex.models m").fetchall()
    assert declared == twin


def test_creating_again_finishes_a_fit_that_was_killed(db, sql):
    road.create(sql, 30)
    sql.execute(CREATE.format(", edges => %s"), [json.dumps(EDGES)])
    with pytest.raises(tsindex.AlreadyExistsError):
        db.create_model("m", **COLUMNS)
    assert db.create_model("m", **COLUMNS, edges=EDGES).forecast()


@pytest.mark.parametrize("graph", [{"edges": "learn"}, {"edges": [("01", 2)], "totals": {"both": {"01": 1, 2: 0.5}}}])
def test_creating_again_with_the_same_settings_returns_the_model(db, sql, graph):
    sql.execute("""CREATE TABLE t AS SELECT site, timestamp '2024-01-01' + step * interval '1h' AS time,
                   sin(step * site) AS flow FROM generate_series(1, 2) site, generate_series(1, 200) step""")
    settings = {"table": "t", "series": "site", "time": "time", "target": "flow", "timezone": "europe/paris"} | graph
    event = db.create_model("m", **settings).add_event(1, "2025-01-01", "2025-01-02", factor=0)
    assert [kept.id for kept in db.create_model("m", **settings).events()] == [event]
    for change in {"horizon": 3}, {"edges": [(2, 1)]}, {"timezone": "UTC"}, {"monitor": False}:
        with pytest.raises(tsindex.AlreadyExistsError):
            db.create_model("m", **settings | change)


def test_dropping_leaves_no_rows_behind(db, sql):
    road.create(sql)
    db.create_model("m", **COLUMNS).add_event("a", road.at(200), road.at(300), factor=0)
    db.drop_model("m")
    for table in (
        "fits",
        "checkpoints",
        "journal",
        "issues",
        "forecasts",
        "alerts",
        "events",
        "watches",
        "coefficients",
    ):
        assert sql.execute(f"SELECT count(*) FROM tsindex._{table}").fetchone() == (0,)
    db.drop_model("m", if_exists=True)
    for call in (db.drop_model, db.model):
        with pytest.raises(tsindex.NotFoundError, match='model "m" does not exist'):
            call("m")


def test_a_callers_transaction_survives_errors_and_can_undo_a_model(url, sql):
    road.create(sql, 30)
    with psycopg.connect(url) as connection:
        db = tsindex.connect(connection)
        model = db.create_model("m", **COLUMNS)
        for mistake in (
            lambda: db.create_model("cycle", **COLUMNS, edges=[("a", "a")]),
            lambda: db.model("absent"),
            lambda: model.add_event("a", "soon", "later"),
        ):
            with pytest.raises(tsindex.TsindexError):
                mistake()
        assert len(model.forecast()) == 48
        connection.rollback()
        assert db.status() == []


def test_a_graph_is_learned_or_passed_on(db, sql):
    road.create(sql, 400)
    learned = db.create_model("learned", **COLUMNS, edges="learn")
    passed = db.create_model("passed", **COLUMNS, edges=db.learn_graph(**COLUMNS))
    assert learned.graph() == passed.graph() != ([], [])
    assert learned.forecast() == passed.forecast()
    assert learned.backtest(horizon=1) == passed.backtest(horizon=1)


def test_a_graph_waits_for_a_series_that_has_no_readings_yet(db, sql):
    road.create(sql)
    settings = {"edges": [*EDGES, ("x", "d"), ("d", "y")], "groups": [["a", "z"]]}
    model = db.create_model("m", **COLUMNS, **settings)
    assert {row.series for row in model.forecast()} == set("abcd")
    assert db.status()[0][7:9] == (None, "its graph or an event waits for the first readings of x, y, z")
    sql.execute("INSERT INTO readings SELECT unnest('{x, y, z}'::text[]), time, flow FROM readings WHERE site = 'b'")
    model.refresh()
    assert db.status()[0].note is None
    road.assert_equals_clean_fit(db, sql, **settings)
