"""A model in PostgreSQL beside statsforecast's models on arrays: a first fit, and then updates as readings arrive."""

import statistics
import time
from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.panels import autoregression
from benchmarks.support import print_table, scratch_database
from benchmarks.tables import execute

SERIES, UPDATES = 20, 4
# The unit of time, its frequency in pandas, the number of steps, the seasons and the horizon.
CASES = [("hours", "h", 2016, [24, 168], 24), ("days", "D", 1460, [7, 365], 14)]


def seasonal_series(frequency, steps, periods):
    """A column for each series, with a wandering level, the given seasons and autocorrelated noise."""
    random, step, shape = np.random.default_rng(0), np.arange(steps)[:, None], (steps, SERIES)
    seasons = sum(10 * np.sin(2 * np.pi * step / period + random.uniform(0, 6, SERIES)) for period in periods)
    values = 200 + seasons + 0.2 * autoregression(random, shape, 1) + autoregression(random, shape, 0.6)
    return pd.DataFrame(values, pd.date_range(end="2024-01-01", periods=steps, freq=frequency, name="time"))


def own_forecasts(db, frame, origins, horizon):
    """For each origin: the seconds from its rows being in the table to its forecasts being in Python, and the means."""

    def write(first, stop, if_exists):
        rows = frame.iloc[first:stop].reset_index().melt("time", var_name="series").astype({"series": int})
        db.load(rows.sort_values(["time", "series"]), "readings", if_exists)

    write(0, origins[0], "fail")
    execute(db, "ALTER TABLE readings ADD PRIMARY KEY (series, time)")
    execute(db, "VACUUM ANALYZE readings")
    model = None
    for origin in origins:
        if model:
            write(origin - horizon, origin, "append")
        start = time.perf_counter()
        if model:
            model.refresh()
        else:
            model = db.create_model(
                "m", table="readings", series="series", time="time", target="value", horizon=horizon
            )
        rows = model.forecast()
        seconds = time.perf_counter() - start
        assert rows[0].time == frame.index[origin]
        yield seconds, pd.DataFrame(rows).pivot(index="horizon", columns="series", values="mean").to_numpy()
    db.drop_model("m")
    execute(db, "DROP TABLE readings")


def peer_forecasts(model, frame, origins, horizon):
    """The same from arrays in memory. Each series is fitted once, and its parameters are kept for the later origins."""
    series, fitted = np.ascontiguousarray(frame.to_numpy().T), None
    for origin in origins:
        start = time.perf_counter()
        if fitted:
            found = [each.forward(values[:origin], horizon) for each, values in zip(fitted, series, strict=True)]
        else:
            fitted = [model.new().fit(values[:origin]) for values in series]
            found = [each.predict(horizon) for each in fitted]
        yield time.perf_counter() - start, np.column_stack([each["mean"] for each in found])


def figures(forecasts, truth):
    """The milliseconds of the fit and of the median update, and the mean absolute error."""
    (fit, *updates), means = zip(*forecasts, strict=True)
    return 1e3 * fit, 1e3 * statistics.median(updates), float(np.abs(means - truth).mean())


def rows(db):
    from statsforecast.models import MSTL, AutoETS

    for unit, frequency, steps, periods, horizon in CASES:
        frame, origins = seasonal_series(frequency, steps, periods), steps - horizon * np.arange(UPDATES + 1, 0, -1)
        truth, length = frame.to_numpy()[origins[:, None] + np.arange(horizon)], f"{steps:,} {unit}"
        # The first run of each side loads its compiled code, and is left out.
        _, *runs = (figures(own_forecasts(db, frame, origins, horizon), truth) for _ in range(6))
        own_fit, own_update, error = np.median(runs, axis=0).tolist()
        yield length, "tsindex", own_fit, "", own_update, "", error
        for name, model in ("AutoETS", AutoETS(season_length=periods[0])), ("MSTL", MSTL(season_length=periods)):
            list(peer_forecasts(model, frame[[0]], origins[:2], horizon))
            fit, update, error = figures(peer_forecasts(model, frame, origins, horizon), truth)
            yield length, name, fit, fit / own_fit, update, update / own_update, error


def main():
    if not find_spec("statsforecast"):
        print("\nstatsforecast is not installed.")
        return
    with scratch_database() as db:
        print_table(
            f"Fitting and forecasting {SERIES} series, and updating them {UPDATES} times",
            ["Length", "Method", "Fit, ms", "Times as long", "Update, ms", "Times as long", "MAE"],
            rows(db),
        )


if __name__ == "__main__":
    main()
