"""The filter beside statsmodels' on one core, and how a network's cost grows with its series."""

import time
import tracemalloc
from functools import partial

import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from benchmarks.panels import Panel
from benchmarks.support import print_table, side_by_side
from tsindex.dlm.regression import filter_regression

STEPS = 20_000
ROAD_LENGTH = 50


def statsmodels_filter(target, regressors):
    """Constant coefficients with a standard normal prior, and unit noise."""
    states = regressors.shape[1]
    model = KalmanFilter(1, states, obs_cov=[[1.0]], transition=np.eye(states), selection=np.eye(states))
    model.bind(target[:, None].copy())
    model["design"] = np.asfortranarray(regressors.T[None])
    model.initialize_known(np.zeros(states), np.eye(states))
    return model


def filter_rows():
    random = np.random.default_rng(0)
    for states in 4, 16, 40:
        regressors = random.normal(size=(STEPS, states))
        target = regressors @ random.normal(size=states) + random.normal(size=STEPS)
        ours, theirs = partial(filter_regression, target, regressors), statsmodels_filter(target, regressors)
        np.testing.assert_allclose(ours().centre, theirs.filter().forecasts[0], atol=1e-8)
        own, *peers = side_by_side(ours, theirs.filter, theirs.loglike, clock=time.process_time)
        yield states, own / STEPS * 1e9, *(peer / own for peer in peers)


def network_row(count):
    values = 100 + np.random.default_rng(0).normal(size=(30, count, 1))
    panel = Panel([f"site {number}" for number in range(count)], values, 300)
    edges = [edge for number, edge in enumerate(panel.chain(), 1) if number % ROAD_LENGTH]
    tracemalloc.start()
    forecaster, state, calendar, _ = panel.fit(edges)
    assert np.abs(forecaster.forecast(state, calendar).marginals.mean - 100).mean() < 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = side_by_side(
        lambda: panel.model(edges),
        lambda: forecaster.advance(state, values[:1], calendar),
        lambda: forecaster.forecast(state, calendar),
        clock=time.process_time,
    )
    sizes = sum(array.nbytes for array in state), peak
    return count, *(each / count * 1e6 for each in seconds), *(size / count / 1000 for size in sizes)


def main():
    print_table(
        "One regression",
        ["States", "ns a step", "Times statsmodels' filter", "Times its likelihood alone"],
        filter_rows(),
    )
    network_row(ROAD_LENGTH)  # Loads the kernels, whose memory is not the network's.
    print_table(
        f"Roads of {ROAD_LENGTH} sites at 5-minute steps, for each series",
        ["Series", "Set-up, µs", "One step, µs", "12 forecasts, µs", "State, kB", "Peak memory, kB"],
        map(network_row, (100, 1_000, 10_000)),
    )


if __name__ == "__main__":
    main()
