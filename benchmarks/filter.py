"""The internal forecaster on arrays and one core: its cost for a series and a step, and as a network grows."""

import time
import tracemalloc

import numpy as np

from benchmarks.panels import Panel
from benchmarks.support import print_table, side_by_side

ROAD_LENGTH = 50
HOUR, DAY, MONTH = 3600, 86_400, 2_629_800


def noise_panel(count, steps, seconds):
    values = 100 + np.random.default_rng(0).normal(size=(steps, count, 1))
    return Panel([f"site {number}" for number in range(count)], values, seconds)


def step_row(name, seconds):
    panel = noise_panel(100, 600, seconds)
    forecaster, state, calendar, _ = panel._replace(values=panel.values[:500]).fit()
    times = side_by_side(
        lambda: forecaster.advance(state.copy(), panel.values[500:], calendar),
        lambda: forecaster.backtest(state.copy(), panel.values[500:], calendar),
        clock=time.process_time,
    )
    return name, *(each / 100 / 100 * 1e6 for each in times), state_bytes(state) / 100 / 1000


def state_bytes(state):
    return sum(array.nbytes for array in state.named().values())


def network_row(count):
    panel = noise_panel(count, 30, 300)
    edges = [edge for number, edge in enumerate(panel.chain(), 1) if number % ROAD_LENGTH]
    tracemalloc.start()
    forecaster, state, calendar, _ = panel.fit(edges)
    assert np.abs(forecaster.forecast(state, calendar).marginals.mean - 100).mean() < 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = side_by_side(
        lambda: panel.model(edges),
        lambda: forecaster.advance(state, panel.values[:1], calendar),
        lambda: forecaster.forecast(state, calendar),
        clock=time.process_time,
    )
    return (
        count,
        *(each / count * 1e6 for each in seconds),
        *(size / count / 1000 for size in (state_bytes(state), peak)),
    )


def main():
    print_table(
        "The default model, for each series and step",
        ["Step", "Filtering, µs", "With 12 forecasts, µs", "State, kB"],
        (step_row(*case) for case in [("5 minutes", 300), ("hour", HOUR), ("day", DAY), ("month", MONTH)]),
    )
    print_table(
        f"Roads of {ROAD_LENGTH} sites at 5-minute steps, for each series",
        ["Series", "Set-up, µs", "One step, µs", "12 forecasts, µs", "State, kB", "Peak memory, kB"],
        map(network_row, (100, 1_000, 10_000)),
    )


if __name__ == "__main__":
    main()
