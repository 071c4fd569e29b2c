"""Forecasts and backtests through the database, beside the array model fed directly."""

import numpy as np
import pytest
import road
from road import COLUMNS, EDGES, at

import tsindex
from tsindex.forecasting import backtest
from tsindex.forecasting.adaptive import Forecaster, Network, Settings, calendar_of

TOTALS = {"in": {"a": 1, "b": 1}}


@pytest.fixture
def values(sql):
    values = road.create(sql)
    sql.execute("DELETE FROM readings WHERE site = 'b' AND time BETWEEN %s AND %s", [at(210), at(219)])
    values[210:220, 1] = np.nan
    return values


@pytest.fixture
def model(db, values):
    return db.create_model("m", **COLUMNS, edges=EDGES, predictors=["speed"], totals=TOTALS, horizon=3)


def on_arrays():
    settings = Settings(step_seconds=3600, horizon=3, predictors=1)
    forecaster = Forecaster(settings, Network(list("abcd"), EDGES, totals=TOTALS))
    return forecaster, forecaster.start(), calendar_of(settings, road.START + np.arange(300) * road.HOUR)


def test_forecasts_are_those_of_the_array_model(db, model, values, sql):
    forecaster, state, calendar = on_arrays()
    forecaster.advance(state, values, calendar)
    for options in ({}, {"given": {"a": 310}}, {"forced": {"c": [0, np.nan]}}):
        expected = forecaster.forecast(state, calendar.rows(240), 5, **options).marginals
        road.clear_cache(db)
        rows = model.forecast(5, 0.8, **options)
        assert [row[:3] for row in rows] == [(name, at(240 + h), h + 1) for name in [*"abcd", "in"] for h in range(5)]
        found = np.array([row[3:] for row in rows]).reshape(5, 5, 5).T
        np.testing.assert_array_equal(found, [expected.mean, expected.sd, *expected.interval(0.8), expected.median])
    assert road.issued(sql) == model.forecast() == model.forecast(given={})
    assert model.forecast(2, series=["in", "b"]) == model.forecast(2, series=["in", "b"], given={})


def test_the_joint_forecast(model):
    rows = {row.series: row for row in model.forecast(2) if row.horizon == 2}
    covariance = model.covariance(["a", "c", "in"], 2)
    np.testing.assert_allclose(np.diag(covariance), [rows[name].sd ** 2 for name in ("a", "c", "in")])
    paths = model.sample(4000, 2, seed=1)
    assert (paths.series, paths.times) == ([*"abcd", "in"], [at(240), at(241)])
    np.testing.assert_allclose(paths.values[:, 1].mean(axis=0), [row.mean for row in rows.values()], atol=2)
    assert model.recent(2, "in")["in"][0] == [at(238), at(239)]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_backtest_has_every_row_and_its_scores_sum_them_up(model, values, url, monkeypatch, threads):
    monkeypatch.setattr(backtest, "_JOB_FORECASTS", 200)
    with tsindex.connect(url, threads=threads) as db:
        result = db.model("m").backtest(start=at(200))
    forecaster, state, calendar = on_arrays()
    expected = forecaster.backtest(state, values, calendar)
    actual = forecaster.network.with_totals(values[:, :, 0])
    assert [(row.series, row.time, row.horizon, row.mean, row.actual) for row in result] == [
        (name, at(t), h + 1, expected.forecasts.mean[t - h, h, n], None if np.isnan(actual[t, n]) else actual[t, n])
        for n, name in enumerate([*"abcd", "in"])
        for t in range(200, 240)
        for h in range(3)
    ]
    scores = {(score.method, score.horizon): score for score in result.scores}
    rows = [row for row in result if row.horizon == 2 and row.series != "in" and row.actual is not None]
    errors = np.array([row.mean - row.actual for row in rows])
    covered = np.mean([row.lower <= row.actual <= row.upper for row in rows])
    assert scores["model", 2][2:6] == pytest.approx((150, abs(errors).mean(), np.sqrt((errors**2).mean()), covered))
    assert scores["model", 1].joint_lpl == pytest.approx(np.nansum(expected.scores[200:]))
    assert scores["model", 1].joint_lpl > scores["model", 1].lpl
    for method, first, stride in (("last value", 2, 1), ("seasonal", 24, 24)):
        guesses = [
            [next(v for v in actual[t - first :: -stride, n] if not np.isnan(v)) for n in range(4)]
            for t in range(200, 240)
        ]
        assert scores[method, 2].mae == pytest.approx(np.nanmean(abs(guesses - actual[200:, :4])))


def test_a_backtest_uses_no_later_data(model, sql):
    before = model.backtest(at(0), end=at(150))
    assert before[0].mean is None
    sql.execute("UPDATE readings SET flow = -5 * flow, speed = 0 WHERE time >= %s", [at(100)])
    for old, new in zip(before, model.backtest(at(0), end=at(150)), strict=True):
        if old.time <= at(99 + old.horizon):
            assert old[:7] == new[:7]
    sql.execute("DELETE FROM readings WHERE time >= %s", [at(100)])
    model.refresh()
    assert model.forecast() == [(*row[:7], row.median) for row in before if row.time == at(99 + row.horizon)]


def test_bad_arguments_are_named(model):
    for call, message in [
        (lambda: model.forecast(0), "horizon must be a whole number of at least 1, got 0"),
        (lambda: model.forecast(10**9), "above the limit"),
        (lambda: model.forecast(level=95), "level must be between 0 and 1, got 95"),
        (lambda: model.forecast(given={"x": 1}), "unknown series 'x' in given"),
        (lambda: model.forecast(given={"a": float("nan")}), "must be a finite number"),
        (lambda: model.forecast(given=[1]), "given must map series to values"),
        (lambda: model.forecast(series=["x"]), "unknown series 'x'"),
        (lambda: model.backtest("2030-01-01"), "nothing to test from 2030-01-01"),
        (lambda: model.backtest("soon"), "start must be a date or time"),
        (lambda: model.sample(2.5), "paths must be a whole number of at least 1, got 2.5"),
        (lambda: model.sample(2, seed=-1), "seed must be a whole number"),
        (lambda: model.recent(1.5), "steps must be a whole number"),
        (lambda: model.episodes(5), "expected an alert or"),
        (lambda: model.backtest(at(0), 10_000), "above the limit"),
    ]:
        with pytest.raises(tsindex.InputError, match=message):
            call()
    assert len(model.forecast()) == 15
