import csv
import io
import uuid
from datetime import datetime

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

import tsindex
from benchmarks.networks import pairs, simulate
from tsindex.cli.main import main

SOURCE = {"table": "readings", "series": "site", "time": "time", "target": "flow"}
NAMES = ["a", "b", "c", "d", "=e", "f", "g"]


def long_frame(values, names, times):
    frame = pandas.DataFrame(values, columns=names).assign(time=times)
    return frame.melt("time", var_name="site", value_name="flow")


@pytest.fixture(scope="module")
def shared(fresh_database):
    """a and b drive c, d and =e share a hidden cause, f leads g by a step, and all have the same daily season."""
    values = simulate(8, 1, steps=960, drift=0, edges={(1, 3), (2, 3), (0, 4), (0, 5)}).values[:, 1:]
    values[1:, 6] += 0.7 * values[:-1, 5]
    season = np.arange(960)[:, None] * 2 * np.pi / 24
    values += 50 + 9 * np.sin(season) + 6 * np.cos(7 * season)
    times = pandas.date_range("2024-01-01", periods=960, freq="h")
    with fresh_database() as url, tsindex.connect(url) as db:
        db.load(long_frame(values, NAMES, times).sample(frac=0.98, random_state=0), "readings")
        db.load(pandas.DataFrame(values, columns=NAMES).assign(time=times, hour=range(960)), "wide")
        yield db


def assert_true_graph(graph):
    assert {edge[:4] for edge in graph if edge.group is None} == {
        ("a", "c", 0, True),
        ("b", "c", 0, True),
        ("f", "g", 1, True),
    }
    assert graph.groups == [["=e", "d"]] or graph.groups == [["d", "=e"]]


def test_learns_edges_and_groups_once_the_season_is_out(shared):
    graph = shared.learn_graph(**SOURCE)
    assert_true_graph(graph)
    assert all(edge.score > 20 for edge in graph)
    assert "group 0: '=e', 'd'" in repr(graph)
    assert len(shared.learn_graph(**SOURCE, seasonal=False)) > 2 * len(graph)
    with pytest.raises(tsindex.InputError, match="rank=True"):
        _ = graph.ranking


def test_wide_tables_numeric_times_and_a_ranking_on_request(shared):
    assert_true_graph(shared.learn_graph(table="wide", time="time", target=NAMES))
    graph = shared.learn_graph(table="wide", time="hour", period=24, rank=True)
    assert_true_graph(graph)
    assert len(graph.ranking) == 7 * 6
    assert graph.ranking[0][:3] == ("f", "g", 1)
    assert graph.ranking[0].stability == 1


def test_a_narrow_table_with_times_as_numbers_and_a_view_of_it(shared):
    with shared.session() as session:
        session.fetch("""CREATE TABLE narrow AS SELECT site, to_char(time, 'YYYYMMDDHH24')::int AS hour, metric, value
                         FROM readings, LATERAL (VALUES ('flow', flow), ('noise', random())) m (metric, value)""")
        session.fetch("CREATE VIEW flows AS SELECT site, hour, value FROM narrow WHERE metric = 'flow'")
    source = {"series": "site", "time": "hour", "time_unit": "yyyymmddhh"}
    expected = shared.learn_graph(**SOURCE)
    assert shared.learn_graph(table="narrow", **source, where="metric = 'flow' OR metric = '{x}' -- both") == expected
    assert shared.learn_graph(table="flows", **source) == expected
    for wrong, message in [
        ({"time_unit": None}, "holds dates as numbers"),
        ({"time_unit": "hours"}, "unknown time_unit"),
        ({"where": "metric = 'flwo'"}, "has no readings where metric = 'flwo'"),
        ({"where": "metric = = 1"}, "syntax error"),
    ]:
        with pytest.raises(tsindex.TsindexError, match=message):
            shared.learn_graph(table="narrow", **source | wrong)


def test_a_longer_step_turns_a_lag_into_the_same_time(shared):
    for aggregate in "mean", "sum":
        graph = shared.learn_graph(table="wide", time="time", target=["f", "g"], step="4 hours", aggregate=aggregate)
        assert {*graph[0][:3]} == {"f", "g", 0}


def test_since_and_until_choose_the_rows_and_keys_keep_their_type(db):
    values = np.random.default_rng(0).normal(size=(400, 3))
    values[1:200, 1] += values[:199, 0]
    values[201:, 2] += values[200:-1, 0]
    db.load(long_frame(values, [10, 20, 30], np.arange(400) / 10).astype({"site": int}), "readings")
    assert [edge[:3] for edge in db.learn_graph(**SOURCE, until=19.9)] == [(10, 20, 1)]
    assert [edge[:3] for edge in db.learn_graph(**SOURCE, since="20")] == [(10, 30, 1)]
    assert db.learn_graph(**SOURCE, since=20, forbid=[("10", 30)]) == []


def test_a_bucket_with_no_events_is_a_sum_of_zero(db, sql):
    sql.execute("""SELECT setseed(0);
                   CREATE TABLE readings AS
                   SELECT site, time + delay + random() * interval '1 day' AS time, 1 AS flow
                   FROM (SELECT time FROM generate_series(timestamp '2022-01-01', '2024-01-01', '1 day') time
                         WHERE random() < 0.4) busy,
                        (VALUES ('orders', interval '0'), ('deliveries', '1 day')) s (site, delay)""")
    graph = db.learn_graph(**SOURCE, step="1 day", aggregate="sum")
    assert [edge[:3] for edge in graph] == [("orders", "deliveries", 1)]


def test_a_period_is_on_the_local_clock(db, sql):
    sql.execute("""CREATE TABLE readings AS SELECT site, time, random() AS flow FROM unnest('{a,b}'::text[]) site,
                   generate_series(timestamptz '2024-01-01 00:00Z', '2024-01-01 05:00Z', '5 min') time""")
    graph = db.learn_graph(**SOURCE, timezone="Asia/Tokyo", since="2024-01-01 09:00", until="2024-01-01 14:00")
    assert graph.series == ["a", "b"]
    with pytest.raises(tsindex.InputError, match="no readings in the period"):
        db.learn_graph(**SOURCE, timezone="Asia/Tokyo", until="2024-01-01 08:00")


def test_composite_keys_and_stray_times(db):
    values = np.random.default_rng(0).normal(size=(200, 2))
    values[1:, 1] += values[:-1, 0]
    one, two = uuid.UUID(int=1), uuid.UUID(int=2)
    times = [datetime(1970, 1, 1), *pandas.date_range("2024-03-30", periods=198, freq="h"), datetime(2099, 1, 1)]
    db.load(long_frame(values, [str(one), str(two)], times).assign(lane=7), "readings")
    with db.session() as session:
        session.fetch("ALTER TABLE readings ALTER site TYPE uuid USING site::uuid, ALTER time TYPE timestamptz")
    graph = db.learn_graph(**SOURCE | {"series": ["site", "lane"]}, timezone="Europe/London")
    assert [edge[:3] for edge in graph] == [((one, 7), (two, 7), 1)]


def test_no_lag_reaches_across_a_silence_or_a_replicate(db):
    values = np.random.default_rng(0).normal(size=(300, 2))
    values[3::3, 1] += 3 * values[2:-1:3, 0]
    steps = np.arange(300)
    columns = {"step": steps, "gappy": steps + steps // 3 * 10, "within": steps % 3, "run": steps // 3}
    db.load(pandas.DataFrame(values, columns=["x", "y"]).assign(**columns), "wide")
    source = {"table": "wide", "target": ["x", "y"]}
    assert pairs(db.learn_graph(**source, time="step"), 1) == {("x", "y")}
    assert db.learn_graph(**source, time="gappy") == []
    assert db.learn_graph(**source, time="within", replicate="run") == []
    with pytest.raises(tsindex.InputError, match=r"repeat a time.*`replicate`"):
        db.learn_graph(**source, time="within")


def test_rules(shared):
    graph = shared.learn_graph(**SOURCE, require=[("d", "=e"), ("a", "g", 3)], forbid=[("f", "g"), ("a", "c", 1)])
    found = {edge[:3]: edge for edge in graph}
    assert {("d", "=e", 0), ("a", "g", 3), ("a", "c", 0)} <= found.keys()
    assert not any(edge[:2] == ("f", "g") for edge in graph)
    assert found["d", "=e", 0].directed
    assert graph.groups == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "nope"}, "nope"),
        ({"table": "nope", "target": None}, "nope"),
        ({"target": "nope"}, "nope"),
        ({"target": ["flow", "time"]}, "takes one target, got 2"),
        ({"replicate": "site"}, "'site' is named twice"),
        ({"table": "wide", "series": None, "target": "a"}, "at least 2 series, got 1"),
        ({"since": "2030-01-01"}, "no readings in the period"),
        ({"since": "soon"}, "since must be a date"),
        ({"until": "2024-01-01 02:00"}, "needs 5 steps"),
        ({"until": "2024-01-01 00:00"}, "several times"),
        ({"step": "often"}, "often"),
        ({"timezone": "Mars"}, "unknown timezone"),
        ({"aggregate": "mode"}, 'unknown aggregate "mode"'),
        ({"period": 1}, "period must be a whole number from 2"),
        ({"holidays": ["soon"]}, "holidays must be a list of dates"),
        ({"require": [("a", "b", -1)]}, "the lag of edge a -> b"),
        ({"lags": -1}, "lags must be"),
        ({"lags": 1000}, "above the limit"),
        ({"lags": 0, "rank": True}, "at least 1"),
        ({"penalty": float("nan")}, "finite"),
        ({"colour": 1}, "unknown option 'colour'"),
        ({"require": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"require": [("a", "z")]}, "unknown series 'z'"),
        ({"forbid": [("z", "a")]}, "unknown series 'z'"),
        ({"forbid": ("a", "b")}, "an edge must be"),
        ({"require": [("a", "a", 1)]}, "two series"),
        ({"require": [("a", "b")], "forbid": [("a", "b")]}, "both required and forbidden"),
    ],
    ids=str,
)
def test_bad_input_is_named(shared, options, message):
    with pytest.raises(tsindex.TsindexError, match=message):
        shared.learn_graph(**SOURCE | options)


def test_the_command_writes_an_edges_file_and_a_picture(shared, tmp_path):
    (tmp_path / "forbid.csv").write_text("parent,child\nf,g\n")
    command = ["learn", "--db", shared.url, "--table", "readings", "--series", "site", "--time", "time"]
    result = CliRunner().invoke(main, [*command, "--format", "csv", "--plot", str(tmp_path / "graph.png")])
    assert result.exit_code == 0, result.output
    graph = shared.learn_graph(**SOURCE)
    graph.to_csv(tmp_path / "edges.csv")
    assert (tmp_path / "edges.csv").read_text() == result.stdout
    edges = tsindex.read_edges(tmp_path / "edges.csv")
    assert edges == [edge[:3] for edge in graph]
    assert [sorted(group) for group in edges.groups] == graph.groups
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")

    result = CliRunner().invoke(main, [*command, "--ranking", "--forbid", tmp_path / "forbid.csv", "--format", "csv"])
    ranked = {(row["parent"], row["child"]) for row in csv.DictReader(io.StringIO(result.stdout))}
    assert len(ranked) == 7 * 6 - 1
    assert ("f", "g") not in ranked


def test_a_cluster_gives_the_same_graph(shared):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client,
        tsindex.connect(shared.url, cluster=client) as db,
    ):
        assert db.learn_graph(**SOURCE) == shared.learn_graph(**SOURCE)


def test_a_model_takes_the_graph_its_file_or_learns_its_own(shared, tmp_path):
    graph = shared.learn_graph(**SOURCE)
    graph.to_csv(tmp_path / "edges.csv")
    ways = {"graph": graph, "file": tsindex.read_edges(tmp_path / "edges.csv"), "learned": "learn"}
    for name, edges in ways.items():
        model_edges, groups = shared.create_model(name, **SOURCE, edges=edges, horizon=1).graph()
        assert {tuple(edge) for edge in model_edges} == {("a", "c", 0), ("b", "c", 0), ("f", "g", 1)}
        assert [sorted(group) for group in groups] == graph.groups
