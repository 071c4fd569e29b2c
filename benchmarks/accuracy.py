"""Errors, coverage and alerts of the default model, over the last third of each data set."""

import numpy as np
import pandas as pd

from benchmarks import panels
from benchmarks.ridge_var import ridge_var
from benchmarks.support import data_folder, print_table
from tsindex.forecasting.adaptive import Forecaster, Marginals, Network, Settings, calendar_of

ROADS = "utah_i15", "pems_i405"
AHEADS = 1, 12


def last_third(panel):
    return len(panel.values) * 2 // 3


def road_scores(panel, truth=None):
    """For each of AHEADS: the MAE, the ridge VAR's, and the coverage of the sites and of their total."""
    truth, start = (truth or panel).values[:, :, 0], last_third(panel)
    forecasts = panel.rolling(start, panel.chain(), (), {"corridor": dict.fromkeys(panel.names, 1)})
    wide, actual = pd.DataFrame(panel.values[:, :, 0], panel.times()), truth[start:]
    for ahead in AHEADS:
        sites, total = panels.columns(forecasts[ahead], slice(-1)), panels.columns(forecasts[ahead], -1)
        baseline = ridge_var(wide, wide.index[start], ahead).to_numpy()[start:]
        errors = [float(np.nanmean(np.abs(means - actual))) for means in (sites.mean, baseline)]
        yield *errors, panels.coverage(sites, actual), panels.coverage(total, actual.sum(axis=1))


def with_silent_parent(panel):
    """The third site is silent for the second half of the test period."""
    values = panel.values.copy()
    values[(last_third(panel) + len(values)) // 2 :, 2] = np.nan
    return panel._replace(values=values)


def with_false_zeros(panel):
    faulty = np.random.default_rng(0).random(panel.values.shape) < 0.01
    return panel._replace(values=np.where(faulty, 0 * panel.values, panel.values))


def road_rows(folder):
    for name in ROADS:
        flow = panels.road(folder / name, "flow")
        cases = {
            "flow": (flow, None),
            "flow, with speed": (panels.road(folder / name, "flow", "speed"), None),
            "flow, a parent silent": (with_silent_parent(flow), flow),
            "flow, 1% false zeros": (with_false_zeros(flow), flow),
            "speed": (panels.road(folder / name, "speed"), None),
        }
        if name == "pems_i405":
            cases["occupancy"] = panels.road(folder / name, "occupancy"), None
        for case, data in cases.items():
            for ahead, (error, baseline, *covered) in zip(AHEADS, road_scores(*data), strict=True):
                shares = [f"{share:.1%}" for share in covered]
                yield name, case, ahead, f"{error:.4g}", f"{baseline:.4g}", f"{error / baseline:.3f}", *shares


def transformer_scores(panel):
    """For each of AHEADS: the MAE, that of the value a day earlier, that of the last value, and the coverage."""
    start, values = last_third(panel), panel.values[:, :, 0]
    forecasts = panel.rolling(start)
    for ahead in AHEADS:
        means = forecasts[ahead].mean, values[start - 24 : -24], values[start - ahead : -ahead]
        errors = [float(np.abs(mean - values[start:]).mean()) for mean in means]
        yield *errors, panels.coverage(forecasts[ahead], values[start:])


def general_forecasts(data):
    """The default model's forecasts from each origin of a general set, as [origin, ahead, series]."""
    values, times, horizon = data["y"].astype(float)[:, :, None], pd.DatetimeIndex(data["times"]), int(data["horizon"])
    is_monthly, extra = (times[1] - times[0]).days > 27, 2 * horizon
    seconds = 2_629_800 if is_monthly else (times[1] - times[0]).total_seconds()
    times = pd.date_range(times[0], periods=len(times) + extra, freq="MS" if is_monthly else times[1] - times[0])
    if "zone" in data:
        times = times.tz_localize("UTC").tz_convert(str(data["zone"])).tz_localize(None)
    known = data["known"][:, None].astype(float) if "known" in data else np.empty((len(values), 1, 0))
    holidays, pairs = (
        [str(day) for day in data.get("holidays", [])],
        np.argwhere(data.get("adjacency", [[]])).astype(str),
    )
    settings = Settings(step_seconds=seconds, horizon=horizon, holidays=holidays, known=known.shape[2])
    forecaster = Forecaster(settings, Network([str(number) for number in range(values.shape[1])], neighbours=pairs))
    state, calendar, found = forecaster.start(), calendar_of(settings, times.to_numpy()), []
    for origin in data["origins"]:
        forecaster.advance(state, values[state.steps : origin], calendar.rows(state.steps), known=known[state.steps :])
        found.append(forecaster.forecast(state, calendar.rows(origin), known=known[origin:]).marginals)
    return Marginals._make(np.swapaxes(found, 0, 1))


def general_scores(path, score="mase", series=slice(None)):
    """The error of the medians, and the coverage of 95% intervals, for some of a set's series.

    MASE is a mean over the series, each scaled by its mean seasonal difference before the first origin.
    """
    data = dict(np.load(path))
    values, origins, season = data["y"].astype(float)[:, series], data["origins"], int(data["season"])
    forecasts, truth = (
        panels.columns(general_forecasts(data), series),
        values[origins[:, None] + np.arange(data["horizon"])],
    )
    errors = np.nanmean(np.abs(forecasts.median - truth), axis=(0, 1))
    scales = np.nanmean(np.abs(values[season : origins[0]] - values[: origins[0] - season]), axis=0)
    return float(
        (errors[scales > 0] / scales[scales > 0]).mean() if score == "mase" else errors.mean()
    ), panels.coverage(forecasts, truth)


def general_rows(folder):
    ratios = []
    for name, others in pd.read_csv(folder / "anchors.csv", index_col="name").iterrows():
        error, covered = general_scores(folder / f"{name}.npz", others.score)
        best = others.chronos2 if others.score == "mase" else others.stid
        ratios += [error / best] * (others.score == "mase")
        figures = (f"{figure:.3f}" for figure in (error, others.seasonal_naive, others.lightgbm, best, error / best))
        yield name, *figures, f"{covered:.1%}"
    yield "geometric mean, without los_loop", *[""] * 4, f"{np.exp(np.log(ratios).mean()):.3f}", ""


def component_rows(folder):
    cases = {"simulated, with a shared cause": panels.shared_cause(0)}
    for name in ROADS if folder else ():
        cases[name] = panels.four_pairs(panels.road(folder / name, "flow"))
        cases[f"{name}, with speed"] = panels.four_pairs(panels.road(folder / name, "flow", "speed"))
    for case, panel in cases.items():
        yield case, *(f"{score:.2f}" for score in panels.joint_scores(panel, last_third(panel)))


def incident_rows(folder):
    for name in ROADS:
        panel = panels.road(folder / name, "flow")
        for drop, kept in ("a third", (2 / 3, 2 / 3)), ("a third to two thirds", (1 / 3, 2 / 3)):
            for where, reach in ("one site", 0), ("and all below it", len(panel.names)):
                flagged, elsewhere = panels.incidents(panel, last_third(panel), kept, reach)
                yield name, drop, where, f"{flagged:.1%}", f"{elsewhere:.2f}", f"{panels.alerts_a_day(panel):.2f}"


def major_incident_rows(folder):
    for name in ROADS:
        panel = panels.road(folder / name, "flow")
        for where, reach in ("one site", 0), ("and all below it", len(panel.names)):
            opened, elsewhere = panels.halvings(panel, last_third(panel), reach)
            yield name, where, f"{opened:.1%}", f"{elsewhere:.2f}", f"{panels.major_incidents_a_day(panel):.3f}"


def main():
    folder = data_folder()
    print_table(
        "Joint log predictive likelihood a step: four roots with a child each",
        ["Data", "MDM", "DCGM, recursive", "DCGM, matrix-normal"],
        component_rows(folder),
    )
    if not folder:
        return
    print_table(
        "General series",
        ["Set", "tsindex", "Seasonal naive", "LightGBM", "Chronos-2 or STID", "Ratio", "Covered"],
        general_rows(folder / "forecasting"),
    )
    print_table(
        "Roads",
        ["Road", "Target", "Steps", "MAE", "Ridge VAR", "Ratio", "Sites covered", "Total covered"],
        road_rows(folder),
    )
    scores = transformer_scores(panels.transformer(folder))
    print_table(
        "ETTh1",
        ["Steps", "MAE", "A day earlier", "Last value", "Covered"],
        ((ahead, *errors, f"{covered:.1%}") for ahead, (*errors, covered) in zip(AHEADS, scores, strict=True)),
    )
    print_table(
        "Injected incidents",
        ["Road", "Drop", "At", "Flagged", "Alerts elsewhere", "Alerts a site a day, untouched"],
        incident_rows(folder),
    )
    print_table(
        "Major incidents",
        ["Road", "Halved at", "Opened in three readings", "Opened elsewhere", "A site a day, untouched"],
        major_incident_rows(folder),
    )


if __name__ == "__main__":
    main()
