import numpy as np
import pytest

from tsindex.forecasting.backtest import SeasonalNaive


@pytest.mark.parametrize("period", [1, 3, 7, 50])
def test_a_baseline_gives_the_latest_earlier_value_at_the_same_point_of_the_season(period):
    random, origin, horizon, offset = np.random.default_rng(period), 20, 8, -13
    values = np.where(random.random((45, 2)) < 0.4, np.nan, random.normal(size=(45, 2)))
    baseline = SeasonalNaive(period, 2)
    baseline.observe(offset, values[:origin])
    for ahead, forecasts in enumerate(baseline.forecasts(offset + origin, values[origin:], horizon)):
        expected = np.full((45, 2), np.nan)
        for target, series in np.ndindex(expected.shape):
            for step in range(target % period, target - ahead, period):
                if not np.isnan(values[step, series]):
                    expected[target, series] = values[step, series]
        np.testing.assert_array_equal(forecasts, expected[origin + horizon - 1 :])


@pytest.mark.parametrize("open_days", [5, 6, 7])
def test_the_seasonal_baseline_repeats_the_same_day_of_the_week(db, sql, open_days):
    sql.execute(
        "CREATE TABLE sales AS SELECT day::date, 10 * extract(isodow FROM day)::float8 AS units"
        " FROM generate_series(timestamp '2024-01-01', '2024-04-01', '1 day') day"
        f" WHERE extract(isodow FROM day) <= {open_days}"
    )
    scores = db.create_model("sales", table="sales", time="day", target="units").backtest(horizon=1).scores
    assert [score.mae for score in scores if score.method == "seasonal"] == [0]
