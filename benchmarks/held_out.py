"""The default model's errors on sets that it was not tuned on, beside the seasonal naive forecast and Chronos-2.

It needs the package chronos-forecasting, which the `bench` extra leaves out because it brings PyTorch. Chronos-2 takes
most of the time, so its forecasts are kept in the folder `tsindex-benchmarks` of the user's cache.

Choose no default by these scores. A set that has been used for that is no longer held out.
"""

from functools import cache
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
import platformdirs
import xxhash

from benchmarks.support import data_folder, print_table, scratch_database

CHRONOS = "amazon/chronos-2"
MOST_ORIGINS = 20


def origins_of(frame, horizon):
    """The rows at which forecasts begin. They lie a horizon apart, and fill the last fifth of the shortest series."""
    shortest = len(frame) - frame.notna().to_numpy().argmax(axis=0).max()
    count = np.clip(shortest // 5 // horizon, 1, MOST_ORIGINS)
    return len(frame) - horizon * np.arange(count, 0, -1)


def own_forecasts(db, frame, origins, horizon):
    """The medians and the ends of the 95% intervals, each as [origin, ahead, series]."""
    wide = frame.set_axis(range(frame.shape[1]), axis=1).rename_axis("time").reset_index()
    db.load(wide.melt("time", var_name="series").dropna().astype({"series": int}), "readings", "replace")
    model = db.create_model("m", table="readings", series="series", time="time", target="value", horizon=horizon)
    tested = frame.index[origins[0] :]
    place = {time: divmod(number, horizon) for number, time in enumerate(tested)}
    found = np.full((3, len(origins), horizon, frame.shape[1]), np.nan)
    for row in model.backtest(start=tested[0].to_pydatetime()):
        origin, ahead = place[row.time]
        if row.horizon == ahead + 1:
            found[:, origin, ahead, row.series] = row.median, row.lower, row.upper
    db.drop_model("m")
    return found


def naive_forecasts(values, origins, step):
    """The latest reading at the same point of the season."""
    latest = values.copy()
    for row in range(step.season, len(values)):
        latest[row] = np.where(np.isnan(latest[row]), latest[row - step.season], latest[row])
    return latest[origins[:, None] - step.season + np.arange(step.horizon) % step.season]


@cache
def chronos_pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained(CHRONOS, device_map="cpu")


def chronos_forecasts(values, origins, horizon):
    """The medians. Each series is forecast alone, from as much of its past as the model takes, which is 8,192 steps."""
    key = xxhash.xxh3_128_hexdigest(f"{CHRONOS} {values.shape} {origins} {horizon}".encode() + values.tobytes())
    file = platformdirs.user_cache_path("tsindex-benchmarks", ensure_exists=True) / f"{key}.npy"
    if not file.exists():
        firsts = np.isfinite(values).argmax(axis=0)
        pasts = [values[first:origin, series].astype("f4") for origin in origins for series, first in enumerate(firsts)]
        medians, _ = chronos_pipeline().predict_quantiles(pasts, horizon, quantile_levels=[0.5], batch_size=8)
        np.save(file, np.reshape([each.numpy() for each in medians], (len(origins), -1, horizon)).swapaxes(1, 2))
    return np.load(file)


def frame_scores(db, frame, step):
    """Each method's MASE, as [method, series], and whether each reading fell inside tsindex's interval."""
    values, origins = frame.to_numpy(), origins_of(frame, step.horizon)
    truth, past = values[origins[:, None] + np.arange(step.horizon)], values[: origins[0]]
    median, lower, upper = own_forecasts(db, frame, origins, step.horizon)
    guesses = np.array(
        [median, naive_forecasts(values, origins, step), chronos_forecasts(values, origins, step.horizon)]
    )
    is_read = np.isfinite(truth)
    assert np.isfinite(guesses[:, is_read]).all(), "every method must be scored on the same readings"
    scales = np.nanmean(np.abs(past[step.season :] - past[: -step.season]), axis=0)
    return np.nanmean(np.abs(guesses - truth), axis=(1, 2)) / scales, ((lower <= truth) & (truth <= upper))[is_read]


def rows(db):
    from benchmarks.held_out_sets import held_out_sets

    ratios = []
    for name, step, frames in held_out_sets():
        errors, covered = map(np.hstack, zip(*(frame_scores(db, frame, step) for frame in frames), strict=True))
        own, naive, chronos = errors.mean(axis=1)
        ratios.append(own / chronos)
        figures = *(f"{error:.3f}" for error in (own, naive, chronos)), f"{ratios[-1]:.2f}", f"{covered.mean():.1%}"
        yield name, step.name, step.horizon, *figures
    for label, some in ("geometric mean", ratios), ("without the lowest ratio", sorted(ratios)[1:]):
        yield f"**{label}**", *[""] * 5, f"{geometric_mean(some):.2f}", ""


def main():
    if not find_spec("chronos"):
        print("\nInstall chronos-forecasting to score the sets that were not tuned on.")
        return
    with scratch_database() as db:
        columns = ["Set", "Step", "Horizon", "tsindex", "Seasonal naive", "Chronos-2", "Ratio", "Covered"]
        print_table("Sets that were not tuned on", columns, rows(db))
    if not data_folder():
        print("\nTSINDEX_DATA is not set, so ETTh1 is left out.")


if __name__ == "__main__":
    main()
