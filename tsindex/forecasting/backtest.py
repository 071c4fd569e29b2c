"""Fitting a model afresh through its table, forecasting from every step on the way, and scoring the forecasts.

Feeding the state is sequential but cheap. Forecasting is not, so each block is forecast by a job that has its own copy
of the state.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits, progress
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting import catalog, incidents, planning, results
from tsindex.forecasting.adaptive import Marginals, RollingForecasts, Settings, Signal
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, YEAR_SECONDS
from tsindex.forecasting.buckets import Block, BucketReader
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.results import Backtest, Incident, PastForecast, Score
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Host
from tsindex.rows import Rows

_JOB_FORECASTS = 2**17
_LEAST_JOB_STEPS = 8
_LONGEST_NAIVE_PERIOD = 86_400


def backtest(
    host: Host, name: str, start: Any, end: Any, horizon: int | None, level: float | None, series: Any
) -> Backtest:
    """Test the model `name` on its table. `Model.backtest` describes the arguments."""
    with host.session() as session, session.transaction(snapshot=True):
        model = catalog.read_model(session, name)
        horizon, level = model.horizon_and_level(horizon, level)
        plan = planning.plan_first_fit(session, model)
        if plan is None or plan.fit.origin is None:
            raise InputError(f'model "{name}" has no readings to test on')
        fit = _with_learned_graph(model, plan.fit) if model.edges == "learn" else plan.fit
        state = ModelState(model, fit)
        reader = model.reader(session, fit)
        first, stop = _tested_steps(reader, plan.fit.origin, start, end)
        positions, count = state.names.positions(series), (stop - first) * horizon
        hint = "give a later start, a shorter horizon or fewer series"
        limits.check("the number of backtest rows", count * len(positions), limits.FORECAST_ROWS, hint)
        limits.check("the number of backtest forecasts", count * len(state.names.keys), limits.BACKTEST_VALUES, hint)
        read_known = partial(model.known_values, session, fit)
        run = _RollingOrigins(state, first, stop, horizon)
        with progress.task(f"testing {name}", stop - first + horizon - 1) as report:
            for first_origin, result in host.map(_forecast_block, run.jobs(reader, read_known)):
                run.collect(first_origin, result)
                report(len(result.scores))
    actual = state.network.with_totals(run.actual[horizon - 1 :])
    times = state.grid.values(np.arange(first, stop))
    rows: list[PastForecast] = []
    for position in positions:
        own = Marginals._make(field[:, :, position] for field in run.forecasts)
        rows += results.past_forecast_rows(state.names.keys[position], times, own, level, actual[:, position])
    alerts = results.alert_rows(state.names.key, state.grid, run.alerts)
    found = results.incident_rows(state.names.key, state.grid, run.incidents())
    return Backtest(rows, _scores(run, actual, level), alerts, found)


def _with_learned_graph(model: StoredModel, fit: FitRecord) -> FitRecord:
    stored = model.fit_with_readings()
    if stored is None or stored.learned is None:
        raise InputError(f'model "{model.name}" has not learned its graph yet', "refresh it")
    return fit._replace(learned=stored.learned, series=list(dict.fromkeys(stored.series + fit.series)))


def _tested_steps(reader: BucketReader, origin: int, start: Any, end: Any) -> tuple[int, int]:
    """Return the range of buckets whose labels lie from `start` to `end`. The default is the last third."""
    grid, first = reader.grid, reader.first_filled() or 0
    high = origin if end is None else min(origin, grid.step_holding(end, "end"))
    if start is None:
        begun = min(reader.without_wild_times(first, forwards=True), max(high, first))
        low = begun + (high + 1 - begun) * 2 // 3
    else:
        low = max(first, grid.first_step_from(start, "start"))
    if low > high or high < first:
        hint = "its readings run from {} to {}".format(*grid.values([first, origin]))
        raise InputError(f"there is nothing to test from {start} to {'the end' if end is None else end}", hint)
    return low, high + 1


class _BlockJob(NamedTuple):
    state: ModelState
    block: Block
    horizon: int
    known_after: Floats


def _forecast_block(job: _BlockJob) -> tuple[int, RollingForecasts]:
    return job.block.first, job.state.backtest(job.block, job.horizon, job.known_after)


class _RollingOrigins:
    """Collects the forecasts of the steps from `start` to `stop`, as arrays of [step, horizon, series or total].

    The `actual` values begin earlier, at `first_origin`, from where the first step is forecast at the full horizon.
    """

    def __init__(self, state: ModelState, start: int, stop: int, horizon: int) -> None:
        self.state, self.start, self.stop, self.horizon = state, start, stop, horizon
        series, names = len(state.network.series), len(state.network.names)
        self.forecasts = Marginals._make(np.full((len(Marginals._fields), stop - start, horizon, names), np.nan))
        self.first_origin = start - horizon + 1
        self.actual = np.full((stop - self.first_origin, series), np.nan)
        self.naive = _naive_methods(state.settings, series)
        self.alerts: list[Signal] = []
        self.durations = incidents.Durations(state.network.series)
        self.joint_log_likelihood = 0.0

    def jobs(self, reader: BucketReader, read_known: Callable[[int, int], Floats]) -> Iterator[_BlockJob]:
        """Feed the whole table to the state, and yield a job for each block of origins on the way."""
        size = max(_LEAST_JOB_STEPS, _JOB_FORECASTS // (self.horizon * len(self.state.network.names)))
        for block in reader.walk(None, self.stop):
            if block.first < self.first_origin:
                part = block.between(block.first, self.first_origin)
                (alerts, _, profiles), actual = self.state.advance(part)
                self.durations.observe(part.first, actual, profiles, alerts)
                for method in self.naive.values():
                    method.observe(block.first, actual)
            for first in range(max(block.first, self.first_origin), block.stop, size):
                part = block.between(first, first + size)
                yield _BlockJob(self.state.copy(), part, self.horizon, read_known(part.stop, self.horizon))
                (alerts, _, profiles), actual = self.state.advance(part)
                self.durations.observe(part.first, actual, profiles, alerts)
                self.actual[part.numbers - self.first_origin] = actual
                self.alerts += [alert for alert in alerts if alert.step >= self.start]

    def incidents(self) -> list[Incident]:
        """Return the incidents that opened in the tested steps, numbered from 1."""
        groups = incidents.group(self.durations.alerts, self.state.has_seasons)
        groups = [group for group in groups if group.lead.step >= self.start]
        rows = []
        for number, group in enumerate(groups, 1):
            lead, ended = group.lead, None if group.is_open_at(self.stop) else group.ended
            rows.append(Incident(number, lead.series, lead.kind, group.severity, lead.step, ended, len(group.alerts)))
        return rows

    def collect(self, first_origin: int, result: RollingForecasts) -> None:
        """File a job's forecasts, which are listed by origin, under the steps that they are for."""
        targets = first_origin - self.start + np.arange(len(result.scores))[:, None] + np.arange(self.horizon)
        origin, ahead = np.nonzero((targets >= 0) & (targets < self.stop - self.start))
        for by_target, by_origin in zip(self.forecasts, result.forecasts, strict=True):
            by_target[targets[origin, ahead], ahead] = by_origin[origin, ahead]
        self.joint_log_likelihood += float(np.nansum(result.scores[max(0, self.start - first_origin) :]))


class SeasonalNaive:
    """Forecasts the latest value that was seen at the same point of a season of `period` steps."""

    def __init__(self, period: int, series: int) -> None:
        self._latest = np.full((period, series), np.nan)

    def observe(self, first: int, actual: Floats) -> None:
        step, series = np.nonzero(~np.isnan(actual))
        self._latest[(first + step) % len(self._latest), series] = actual[step, series]

    def forecasts(self, first: int, actual: Floats, horizon: int) -> Iterator[Floats]:
        """Yield the forecasts of `actual[horizon - 1:]` at each horizon in turn.

        `actual` begins at step `first`, which follows the steps that have been observed.
        """
        period, series = self._latest.shape
        rest = np.full((-len(actual) % period, series), np.nan)
        seasons = np.vstack([np.roll(self._latest, -first, axis=0), actual, rest]).reshape(-1, period, series)
        seen = np.where(np.isnan(seasons), 0, np.arange(len(seasons))[:, None, None])
        latest = np.take_along_axis(seasons, np.maximum.accumulate(seen), axis=0).reshape(-1, series)
        for ahead in range(horizon):
            yield latest[np.arange(horizon - 1, len(actual)) - ahead // period * period]


def _naive_methods(settings: Settings, series: int) -> dict[str, SeasonalNaive]:
    period = settings.period or _natural_period(settings)
    seasonal = {"seasonal": SeasonalNaive(period, series)} if 1 < period <= _LONGEST_NAIVE_PERIOD else {}
    return {"last value": SeasonalNaive(1, series), **seasonal}


def _natural_period(settings: Settings) -> int:
    """Return the steps in a day if they are shorter than one, in a week if they are days, and otherwise in a year."""
    if not (step := settings.step_seconds):
        return 1
    if step == DAY_SECONDS:
        return settings.days_per_week
    return round(next((length for length in (DAY_SECONDS, 7 * DAY_SECONDS) if step < length), YEAR_SECONDS) / step)


def _scores(run: _RollingOrigins, actual: Floats, level: float) -> Rows[Score]:
    """Score the model and the naive methods at each horizon. `actual` holds the series and then the totals."""
    rows, series = Rows(Score), run.actual.shape[1]
    truth, true_totals = actual[:, :series], actual[:, series:]
    naive = {name: method.forecasts(run.first_origin, run.actual, run.horizon) for name, method in run.naive.items()}
    for ahead in range(run.horizon):
        of_series = Marginals._make(field[:, ahead, :series] for field in run.forecasts)
        joint = run.joint_log_likelihood if ahead == 0 else None
        rows.append(_score_distributions("model", ahead + 1, of_series, truth, level, joint))
        scored = ~np.isnan(of_series.mean - truth)
        guesses = {name: next(by_horizon) for name, by_horizon in naive.items()}
        for name, values in guesses.items():
            guess = np.where(np.isnan(values), guesses["last value"], values)  # There may be no earlier season.
            rows.append(_score_errors(name, ahead + 1, guess[scored] - truth[scored]))
        if true_totals.shape[1]:
            of_totals = Marginals._make(field[:, ahead, series:] for field in run.forecasts)
            rows.append(_score_distributions("totals", ahead + 1, of_totals, true_totals, level, None))
    return rows


def _score_distributions(
    method: str, horizon: int, forecasts: Marginals, truth: Floats, level: float, joint: float | None
) -> Score:
    scored = ~np.isnan(forecasts.mean - truth)
    forecasts, truth = Marginals._make(field[scored] for field in forecasts), truth[scored]
    score = _score_errors(method, horizon, forecasts.mean - truth)
    if not len(truth):
        return score
    lower, upper = forecasts.interval(level)
    coverage = float(np.mean((lower <= truth) & (truth <= upper)))
    return score._replace(coverage=coverage, lpl=float(np.nansum(forecasts.log_density(truth))), joint_lpl=joint)


def _score_errors(method: str, horizon: int, errors: Floats) -> Score:
    errors = errors[~np.isnan(errors)]
    if not len(errors):
        return Score(method, horizon, 0, None, None)
    return Score(method, horizon, len(errors), float(np.abs(errors).mean()), float(np.sqrt((errors**2).mean())))
