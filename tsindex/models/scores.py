"""Summing up a backtest, beside two baselines."""

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecast import Marginals, Settings
from tsindex.forecast.calendar import DAY, YEAR
from tsindex.models.results import Score
from tsindex.rows import Rows


class Baseline:
    """Forecasts the latest value seen at the same point of a season of `period` steps."""

    def __init__(self, period: int, series: int) -> None:
        self._latest = np.full((period, series), np.nan)

    def see(self, step: int, actual: Floats) -> None:
        np.copyto(self._latest[step % len(self._latest)], actual, where=~np.isnan(actual))

    def forecast(self, steps: Ints) -> Floats:
        return self._latest[steps % len(self._latest)]


def baselines(settings: Settings, series: int) -> dict[str, Baseline]:
    """The season is a day for shorter steps, a week for days, and a year for weeks and months."""
    step, period = settings.step_seconds, settings.period or 1
    if step and not settings.period:
        period = round((DAY if step < DAY else 7 * DAY if step < 7 * DAY else YEAR) / step)
    seasonal = {"seasonal": Baseline(period, series)} if 1 < period <= DAY else {}
    return {"last value": Baseline(1, series), **seasonal}


def scores(
    forecasts: Marginals, level: float, actual: Floats, others: dict[str, Floats], joint: float, series: int
) -> Rows[Score]:
    """Forecasts are [time, horizon, name]. A baseline with no season to look back on gives the last value."""
    rows: Rows[Score] = Rows(Score)
    for ahead in range(forecasts.mean.shape[1]):
        at = Marginals(*(field[:, ahead] for field in forecasts))
        for method, names in (("model", slice(series)), ("totals", slice(series, None))):
            truth = actual[:, names]
            scored = ~np.isnan(at.mean[:, names] - truth)
            if not truth.shape[1]:
                continue
            truth, model = truth[scored], Marginals(*(field[:, names][scored] for field in at))
            score = _errors(method, ahead + 1, model.mean - truth)
            if len(truth):
                lower, upper = model.interval(level)
                score = score._replace(
                    coverage=float(np.mean((lower <= truth) & (truth <= upper))),
                    lpl=float(np.nansum(model.log_density(truth))),
                    joint_lpl=joint if (method, ahead) == ("model", 0) else None,
                )
            rows.append(score)
            for name, values in others.items() if method == "model" else ():
                guess = np.where(np.isnan(values[:, ahead]), others["last value"][:, ahead], values[:, ahead])
                rows.append(_errors(name, ahead + 1, guess[scored] - truth))
    return rows


def _errors(method: str, horizon: int, errors: Floats) -> Score:
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return Score(method, horizon, 0, None, None)
    return Score(method, horizon, len(errors), float(np.abs(errors).mean()), float(np.sqrt((errors**2).mean())))
