"""Fitting a model afresh through its table, and forecasting from every step on the way.

Filtering is sequential but cheap. Forecasting is not, so each block is forecast by a job with a copy of the state.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits, progress
from tsindex.errors import InputError
from tsindex.forecasting import adaptive, backlog, converting, definition, scores
from tsindex.forecasting.buckets.grid import Grid
from tsindex.forecasting.buckets.reading import Block, Reader
from tsindex.forecasting.fit import Fit
from tsindex.forecasting.results import Backtest, Outcome
from tsindex.postgres import models
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Host

_JOB_FORECASTS = 2**17
_LEAST_JOB_STEPS = 8


class _Job(NamedTuple):
    fit: Fit
    block: Block
    horizon: int


def _forecast(job: _Job) -> tuple[int, adaptive.Backtest]:
    return job.block.first, job.fit.backtest(job.block, job.horizon)


class _Run:
    """Collects, for the target steps from `start` to `stop`, forecasts of [target, horizon, name].

    The `actual` values begin earlier, at `first_origin`.
    """

    def __init__(self, fit: Fit, start: int, stop: int, horizon: int) -> None:
        self.fit, self.start, self.stop, self.horizon = fit, start, stop, horizon
        series, names = len(fit.network.series), len(fit.network.names)
        self.forecasts = adaptive.Marginals(*np.full((4, stop - start, horizon, names), np.nan))
        self.first_origin = start - horizon + 1
        self.actual = np.full((stop - self.first_origin, series), np.nan)
        self.baselines = scores.baselines(fit.settings, series)
        self.alerts: list[adaptive.Alert] = []
        self.joint = 0.0

    def jobs(self, reader: Reader) -> Iterator[_Job]:
        size = max(_LEAST_JOB_STEPS, _JOB_FORECASTS // (self.horizon * len(self.fit.network.names)))
        for block in reader.walk(None, self.stop):
            if block.first < self.first_origin:
                _, actual = self.fit.feed(block.between(block.first, self.first_origin))
                for baseline in self.baselines.values():
                    baseline.see(block.first, actual)
            for first in range(max(block.first, self.first_origin), block.stop, size):
                part = block.between(first, first + size)
                yield _Job(self.fit.copy(), part, self.horizon)
                alerts, actual = self.fit.feed(part)
                self.actual[part.numbers - self.first_origin] = actual
                self.alerts += [alert for alert in alerts if alert.step >= self.start]

    def collect(self, first: int, result: adaptive.Backtest) -> None:
        targets = first - self.start + np.arange(len(result.scores))[:, None] + np.arange(self.horizon)
        origin, ahead = np.nonzero((targets >= 0) & (targets < self.stop - self.start))
        for by_target, by_origin in zip(self.forecasts, result.forecasts, strict=True):
            by_target[targets[origin, ahead], ahead] = by_origin[origin, ahead]
        self.joint += float(np.nansum(result.scores[max(0, self.start - first) :]))


def backtest(
    host: Host, name: str, start: Any, end: Any, horizon: int | None, level: float | None, series: Any
) -> Backtest:
    with host.session() as session, session.transaction(snapshot=True):
        model = models.read(session, name)
        horizon, level = converting.horizon_and_level(model, horizon, level)
        work = backlog.from_scratch(session, model)
        if work is None or work.progress.origin is None:
            raise InputError(f'model "{name}" has no readings to test on')
        plan, origin = work.progress, work.progress.origin
        if model.edges == "learn":
            plan = _with_learned_graph(model, plan)
        fit = Fit(model, plan, definition.grid_for(model, plan))
        reader = definition.reader_for(session, model, fit.grid, plan.series)
        first, stop = _targets(fit.grid, reader.first() or 0, origin, start, end)
        places = fit.names.places(series)
        count = (stop - first) * horizon
        hint = "give a later start, a shorter horizon or fewer series"
        limits.check("the number of backtest rows", count * len(places), limits.FORECAST_ROWS, hint)
        limits.check("the number of backtest forecasts", count * len(fit.names.keys), limits.BACKTEST_VALUES, hint)
        run = _Run(fit, first, stop, horizon)
        with progress.task(f"testing {name}", stop - first + horizon - 1) as advance:
            for first_origin, result in host.map(_forecast, run.jobs(reader)):
                run.collect(first_origin, result)
                advance(len(result.scores))
    actual = fit.network.with_totals(run.actual[horizon - 1 :])
    guesses = {
        name: baseline.forecasts(run.first_origin, run.actual, horizon) for name, baseline in run.baselines.items()
    }
    summary = scores.scores(run.forecasts, level, actual, guesses, run.joint, len(plan.series))
    times = fit.grid.values(np.arange(first, stop))
    rows: list[Outcome] = []
    for place in places:
        own = adaptive.Marginals(*(field[:, :, place] for field in run.forecasts))
        rows += converting.outcomes(fit.names.keys[place], times, own, level, actual[:, place])
    return Backtest(rows, summary, converting.alerts(fit.names, fit.grid, run.alerts))


def _with_learned_graph(model: StoredModel, plan: Progress) -> Progress:
    fitted = definition.fitted(model)
    if fitted is None:
        raise InputError(f'model "{model.name}" has not learned its graph yet', "refresh it")
    return plan._replace(learned=fitted.learned, series=list(dict.fromkeys(fitted.series + plan.series)))


def _targets(grid: Grid, first: int, last: int, start: Any, end: Any) -> tuple[int, int]:
    """The buckets that begin from `start` to `end`; by default the last third."""
    high = last if end is None else min(last, converting.step_at(grid, end, "end"))
    last_third = first + (high + 1 - first) * 2 // 3
    low = last_third if start is None else max(first, converting.step_from(grid, start, "start"))
    if low > high:
        known = "its readings run from {} to {}".format(*grid.values([first, last]))
        raise InputError(f"there is nothing to test from {start} to {'the end' if end is None else end}", known)
    return low, high + 1
