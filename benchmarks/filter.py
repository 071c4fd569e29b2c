"""The forecaster on one core: its cost for a series and a step, beside statsforecast, and as a network grows."""

import time
import tracemalloc
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.panels import Panel, autoregression
from benchmarks.support import print_table, side_by_side

ROAD_LENGTH = 50
HOUR, DAY, MONTH = 3600, 86_400, 2_629_800
ORIGINS = 5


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


def seasonal_panel(seconds, steps, periods):
    """Four series with a wandering level, the given seasons and correlated noise."""
    random, step = np.random.default_rng(0), np.arange(steps)[:, None]
    seasons = sum(10 * np.sin(2 * np.pi * step / period + random.uniform(0, 6, 4)) for period in periods)
    values = 200 + seasons + 0.2 * autoregression(random, (steps, 4), 1) + autoregression(random, (steps, 4), 0.6)
    return Panel(list("abcd"), values[:, :, None], seconds)


def own_forecasts(panel, origins, horizon):
    """The medians from each origin, as [origin, ahead, series]. The time includes setting the model up."""
    (forecaster, state, calendar), medians = panel.model(horizon=horizon), []
    for origin in origins:
        forecaster.advance(state, panel.values[state.steps : origin], calendar.rows(state.steps))
        medians.append(forecaster.forecast(state, calendar.rows(origin)).marginals.median)
    return np.array(medians)


def peer_forecasts(model, panel, origins, horizon):
    """The same from a statsforecast model, which is fitted only once and then run forward to each origin."""
    means = []
    for values in panel.values[:, :, 0].T:
        fitted = model.new().fit(values[: origins[0]])
        means.append([fitted.forward(values[:origin], horizon)["mean"] for origin in origins])
    return np.transpose(means, (1, 2, 0))


def peer_rows():
    from statsforecast.models import MSTL, AutoETS

    for name, seconds, steps, periods, horizon in (
        ("hours", HOUR, 2016, [24, 168], 24),
        ("days", DAY, 1460, [7, 365], 14),
    ):
        panel, origins = seasonal_panel(seconds, steps, periods), steps - horizon * np.arange(ORIGINS, 0, -1)
        truth = panel.values[origins[:, None] + np.arange(horizon), :, 0]
        for label, model in ("AutoETS", AutoETS(season_length=periods[0])), ("MSTL", MSTL(season_length=periods)):
            calls = (
                partial(own_forecasts, panel, origins, horizon),
                partial(peer_forecasts, model, panel, origins, horizon),
            )
            own, peer = side_by_side(*calls, repeats=3, clock=time.process_time)
            errors = [float(np.abs(call() - truth).mean()) for call in calls]
            yield f"{steps:,} {name}", label, own * 1e3, peer * 1e3, peer / own, *errors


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
    if find_spec("statsforecast"):
        print_table(
            f"Fitting four series and forecasting from {ORIGINS} origins",
            ["Length", "Peer", "tsindex, ms", "Peer, ms", "Ratio", "MAE", "The peer's MAE"],
            peer_rows(),
        )
    else:
        print("\nstatsforecast is not installed, so it is left out.")
    print_table(
        f"Roads of {ROAD_LENGTH} sites at 5-minute steps, for each series",
        ["Series", "Set-up, µs", "One step, µs", "12 forecasts, µs", "State, kB", "Peak memory, kB"],
        map(network_row, (100, 1_000, 10_000)),
    )


if __name__ == "__main__":
    main()
