"""Summing up a backtest, beside two baselines."""

from collections.abc import Iterator

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import Marginals, Settings
from tsindex.forecasting.adaptive.calendar import DAY, YEAR
from tsindex.forecasting.results import Score
from tsindex.rows import Rows

_LONGEST_PERIOD = 86_400  # steps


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
    period = settings.period or _natural_period(settings.step_seconds)
    seasonal = {"seasonal": Baseline(period, series)} if 1 < period <= _LONGEST_PERIOD else {}
    return {"last value": Baseline(1, series), **seasonal}


def _natural_period(step_seconds: float | None) -> int:
    """The steps in a day if they are shorter, in a week if they are days, and otherwise in a year."""
    if not step_seconds:
        return 1
    season = next((length for length in (DAY, 7 * DAY) if step_seconds < length), YEAR)
    return round(season / step_seconds)


def scores(
    forecasts: Marginals, level: float, actual: Floats, others: dict[str, Iterator[Floats]], joint: float, series: int
) -> Rows[Score]:
    """Forecasts are [time, horizon, name]. A baseline with no season to look back on gives the last value."""
    rows: Rows[Score] = Rows(Score)
    truth, true_totals = actual[:, :series], actual[:, series:]
    for ahead in range(forecasts.mean.shape[1]):
        of_series = Marginals(*(field[:, ahead, :series] for field in forecasts))
        guesses = {name: next(by_ahead) for name, by_ahead in others.items()}
        rows.append(_score("model", ahead + 1, of_series, truth, level, joint if ahead == 0 else None))
        scored = ~np.isnan(of_series.mean - truth)
        for name, values in guesses.items():
            guess = np.where(np.isnan(values), guesses["last value"], values)
            rows.append(_errors(name, ahead + 1, guess[scored] - truth[scored]))
        if true_totals.shape[1]:
            of_totals = Marginals(*(field[:, ahead, series:] for field in forecasts))
            rows.append(_score("totals", ahead + 1, of_totals, true_totals, level, None))
    return rows


def _score(method: str, horizon: int, forecasts: Marginals, truth: Floats, level: float, joint: float | None) -> Score:
    scored = ~np.isnan(forecasts.mean - truth)
    forecasts, truth = Marginals(*(field[scored] for field in forecasts)), truth[scored]
    score = _errors(method, horizon, forecasts.mean - truth)
    if not len(truth):
        return score
    lower, upper = forecasts.interval(level)
    coverage = float(np.mean((lower <= truth) & (truth <= upper)))
    return score._replace(coverage=coverage, lpl=float(np.nansum(forecasts.log_density(truth))), joint_lpl=joint)


def _errors(method: str, horizon: int, errors: Floats) -> Score:
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return Score(method, horizon, 0, None, None)
    return Score(method, horizon, len(errors), float(np.abs(errors).mean()), float(np.sqrt((errors**2).mean())))
