"""Summing up a backtest, beside two baselines."""

from collections.abc import Iterator

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecast import Marginals, Settings
from tsindex.forecast.calendar import DAY, YEAR
from tsindex.models.results import Score
from tsindex.rows import Rows


class Baseline:
    """Forecasts the latest value seen at the same point of a season of `period` steps."""

    def __init__(self, period: int, series: int) -> None:
        self._latest = np.full((period, series), np.nan)

    def see(self, first: int, actual: Floats) -> None:
        step, series = np.nonzero(~np.isnan(actual))
        self._latest[(first + step) % len(self._latest), series] = actual[step, series]

    def forecasts(self, first: int, actual: Floats, horizon: int) -> Iterator[Floats]:
        """For each step ahead, those of `actual[horizon - 1:]`. `actual` begins at `first`, the next step to see."""
        period, series = self._latest.shape
        rest = np.full((-len(actual) % period, series), np.nan)
        seasons = np.vstack([np.roll(self._latest, -first, axis=0), actual, rest]).reshape(-1, period, series)
        seen = np.where(np.isnan(seasons), 0, np.arange(len(seasons))[:, None, None])
        latest = np.take_along_axis(seasons, np.maximum.accumulate(seen), axis=0).reshape(-1, series)
        for ahead in range(horizon):
            yield latest[np.arange(horizon - 1, len(actual)) - ahead // period * period]


def baselines(settings: Settings, series: int) -> dict[str, Baseline]:
    """The season is a day for shorter steps, a week for days, and a year for weeks and months."""
    step, period = settings.step_seconds, settings.period or 1
    if step and not settings.period:
        period = round((DAY if step < DAY else 7 * DAY if step < 7 * DAY else YEAR) / step)
    seasonal = {"seasonal": Baseline(period, series)} if 1 < period <= DAY else {}
    return {"last value": Baseline(1, series), **seasonal}


def scores(
    forecasts: Marginals, level: float, actual: Floats, others: dict[str, Iterator[Floats]], joint: float, series: int
) -> Rows[Score]:
    """Forecasts are [time, horizon, name]. A baseline with no season to look back on gives the last value."""
    rows: Rows[Score] = Rows(Score)
    for ahead in range(forecasts.mean.shape[1]):
        at = Marginals(*(field[:, ahead] for field in forecasts))
        guesses = {name: next(by_ahead) for name, by_ahead in others.items()}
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
            for name, values in guesses.items() if method == "model" else ():
                guess = np.where(np.isnan(values), guesses["last value"], values)
                rows.append(_errors(name, ahead + 1, guess[scored] - truth))
    return rows


def _errors(method: str, horizon: int, errors: Floats) -> Score:
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return Score(method, horizon, 0, None, None)
    return Score(method, horizon, len(errors), float(np.abs(errors).mean()), float(np.sqrt((errors**2).mean())))
