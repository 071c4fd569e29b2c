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
