"""The packed history of forecasts, and the actual values beside it."""

import re
from pathlib import Path

import numpy as np
import pytest
import road
from hypothesis import given
from hypothesis import strategies as st
from road import COLUMNS, EDGES, at

from tsindex.forecasting.history import pack

VALUES = "mean, sd, lower, upper, median"


@given(st.floats(-1e30, 1e30), st.floats(1e-30, 1e30), st.integers(0, 1000))
def test_packing_keeps_its_stated_precision(centre, spread, seed):
    columns = centre + spread * np.random.default_rng(seed).normal(size=(1, 12, 5))
    columns[:, :, 1] = spread * np.linspace(0, 1e-3, 12)
    ((base,), (codes,)) = pack(columns)
    assert np.abs(codes).max() <= 32767
    is_sd = np.arange(5) == 1
    unpacked = np.where(is_sd, 0, base) + (codes[2:].reshape(12, 5) + 32767) * 2.0 ** codes[is_sd.astype(int)]
    errors = np.abs(unpacked - columns[0])
    assert errors[:, ~is_sd].max() <= np.ptp(columns[0][:, ~is_sd]) / 65_000 + 2 * np.spacing(abs(centre))
    assert errors[:, 1].max() <= columns[0, :, 1].max() / 65_000


def test_whole_numbers_stay_whole_and_infinity_spoils_no_other_value():
    ((base,), (codes,)) = pack(np.array([[[2.3, np.inf, 0, 7, 2]]]))
    assert codes[3] == -32768
    assert (base + (codes[4:] + 32767) * 2.0 ** codes[0]).tolist() == [0, 7, 2]


def test_history_is_what_was_issued_across_blocks_groups_and_parts(db, sql):
    insert = """INSERT INTO readings SELECT site, time, 100 * site + time % 7 + random()
                FROM generate_series(%s::int, %s) site, generate_series(%s::int, %s) time"""
    sql.execute("CREATE TABLE readings (site integer, time integer, flow float8)")
    sql.execute(insert.replace(" % ", " %% "), [1, 220, 0, 30])
    model, issued = db.create_model("m", **COLUMNS, horizon=14), {}

    def read(view):
        rows = sql.execute(f"SELECT issue, series, numeric_time, horizon, {VALUES} FROM tsindex.{view}").fetchall()
        assert len({row[:4] for row in rows}) == len(rows)
        return {row[:4]: row[4:] for row in rows}

    for time in (31, 32, 33):
        issued |= read("forecasts")
        if time == 33:
            sql.execute("DELETE FROM readings WHERE site IN (5, 226)")
            model.refresh()
            issued = {key: values for key, values in issued.items() if key[1] not in ("5", "226")} | read("forecasts")
        sql.execute(insert.replace(" % ", " %% "), [6, 232 if time == 33 else 230, time, time])
        model.refresh()
    issued |= read("forecasts")
    history = read("forecast_history")
    assert history.keys() == issued.keys()
    np.testing.assert_allclose([history[key] for key in issued], list(issued.values()), rtol=1e-4)
    compared = sql.execute("""SELECT count(actual), count(*) FILTER (WHERE actual IS DISTINCT FROM flow)
                              FROM tsindex.forecasts_and_actuals
                              LEFT JOIN readings r ON series = site::text AND r.time = numeric_time""").fetchone()
    assert compared[0] > 1000 and compared[1] == 0


@pytest.fixture
def model(db, sql):
    """A model that has been refreshed at each hour from 240 to 246."""
    values = road.create(sql, spare=6)
    model = db.create_model(
        "road", **COLUMNS, edges=EDGES, horizon=3, totals={"in": {"a": 1, "b": 1}}, replay="2 hours"
    )
    for hour in range(240, 246):
        road.insert(sql, values, hour, hour + 1)
        model.refresh()
    return model


def assert_actuals_are_the_tables(sql):
    rows = sql.execute("SELECT series, local_time, horizon, actual FROM tsindex.forecasts_and_actuals").fetchall()
    table = {row[:2]: row[2] for row in sql.execute("SELECT site, time, flow FROM readings")}
    table |= {("in", time): flow + table["b", time] for (site, time), flow in table.items() if site == "a"}
    assert len({row[:3] for row in rows}) == len(rows) > 0
    assert [row[3] for row in rows] == pytest.approx([table.get(row[:2]) for row in rows])


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE readings SET flow = flow + 1 WHERE time IN (%(241)s, %(245)s)",
        "DELETE FROM readings WHERE time < %(243)s",
        "DELETE FROM readings WHERE site = 'd' AND time IN (%(241)s, %(244)s)",
        "DELETE FROM readings WHERE time >= %(245)s",
    ],
)
@pytest.mark.parametrize("method", ["refresh", "rebuild"])
def test_actuals_follow_the_table(model, sql, change, method):
    assert_actuals_are_the_tables(sql)
    history = "SELECT * FROM tsindex.forecast_history WHERE issue <= 7 ORDER BY issue, series, horizon"
    before = sql.execute(history).fetchall()
    sql.execute(change, {str(hour): at(hour) for hour in range(240, 246)})
    getattr(model, method)()
    assert_actuals_are_the_tables(sql)
    assert sql.execute(history).fetchall() == before


def test_a_forgotten_series_is_overwritten(model, sql):
    (slot,) = sql.execute("SELECT slot FROM tsindex._history_slots WHERE series = 'd'").fetchone()
    model.forget("d")
    for bases, codes in sql.execute("SELECT bases, codes FROM tsindex._history"):
        assert np.isnan(bases[slot]) and not any(codes[slot * 17 : (slot + 1) * 17])
    actuals = sql.execute("SELECT actuals FROM tsindex._history_times WHERE actuals IS NOT NULL").fetchall()
    assert np.isnan([row[0][slot] for row in actuals]).tolist() == [True] * 6
    assert_actuals_are_the_tables(sql)


def test_history_outlasts_changes_of_horizon_and_step(model, db, sql):
    history = "SELECT * FROM tsindex.forecast_history WHERE issue <= 7 ORDER BY issue, series, horizon"
    before = sql.execute(history).fetchall()
    for horizon in (14, 1):
        db.alter_model("road", horizon=horizon)
        assert_actuals_are_the_tables(sql)
    db.alter_model("road", step="2 hours")
    assert sql.execute(history).fetchall() == before
    assert sql.execute("SELECT count(*) FROM tsindex.forecast_history WHERE issue = 8").fetchone() == (5 * 14,)
    assert sql.execute("SELECT DISTINCT issue FROM tsindex.forecasts_and_actuals").fetchall() == [(10,)]
    assert sql.execute("SELECT FROM tsindex._history_times WHERE actuals IS NOT NULL").rowcount == 0


def test_times_expire_with_their_runs(model, sql):
    sql.execute("UPDATE tsindex._models SET keep = '7 days'")
    sql.execute("UPDATE tsindex._issues SET issued_at = issued_at - interval '8 days' WHERE id <= 4")
    model.rebuild()
    assert sql.execute("SELECT min(time AT TIME ZONE 'UTC') FROM tsindex._history_times").fetchone() == (at(244),)
    assert sql.execute("SELECT count(*) FROM tsindex.forecast_history").fetchone() == (4 * 5 * 3,)


def test_the_manuals_grafana_panel(model, sql):
    page = (Path(__file__).parents[2] / "docs" / "evaluating.md").read_text()
    panel = re.search(r"```grafana\n(.*?)```", page, re.S)[1].replace("${series:sqlstring}", "'c'")
    panel = panel.replace("$__timeFilter(time)", f"time BETWEEN '{at(242)}Z' AND '{at(246)}Z'")
    rows = sql.execute(panel).fetchall()
    flows = sql.execute("SELECT flow FROM readings WHERE site = 'c' AND time >= %s ORDER BY time", [at(242)]).fetchall()
    assert [row[1:2] for row in rows] == [*flows, (None,)]
    assert all(lower < forecast < upper for _, _, forecast, lower, upper in rows)
    assert "_history_times_time" in str(
        sql.execute(f"SET enable_seqscan = off; EXPLAIN {panel}").set_result(1).fetchall()
    )
