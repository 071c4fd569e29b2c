"""The forecasts and alerts that a refresh stores, which the SQL views and `Model` then read.

The forecasts that one refresh makes are a *forecast run*. The tables and views call its id `issue`.

A series is *absent* if its rows have gone in a way that suggests a reload. Its past forecasts, alerts and incidents,
which no reload could bring back, are then hidden until it returns, and are erased if it does not.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting import history
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.grid import Grid
from tsindex.forecasting.incidents import TimedAlert
from tsindex.forecasting.results import finite_or_none, forecast_columns
from tsindex.postgres.session import Session, fetcher, json_text
from tsindex.postgres.source import LATEST, array_literal

if TYPE_CHECKING:
    from tsindex.forecasting import adaptive
    from tsindex.forecasting.state import ModelState

_BATCH_FORECASTS = 2**18
# A reload that fails on a Friday night can still be mended the next week.
_ABSENT_DAYS = 7

_fetch = fetcher("forecasting.publish")


def store_forecasts(
    session: Session, model: StoredModel, fit: FitRecord, state: "ModelState", marginals: "adaptive.Marginals"
) -> tuple[int, list[str]]:
    """Store the forecasts of every series that has had a reading, as the latest and in the history.

    Return the id of the new run, and the series and totals that it has.
    """
    assert state.stop is not None
    begun = np.flatnonzero(~np.isnan(marginals.mean[0]))
    columns = [column.T[begun] for column in forecast_columns(marginals, model.level)]
    series = [state.network.names[position] for position in begun.tolist()]
    run = history.add_run(session, model, fit, state.stop, series, columns)
    size = max(1, _BATCH_FORECASTS // model.horizon)
    for first in range(0, len(series), size):
        batch = slice(first, first + size)
        values = [session.floats(np.ravel(column[batch])) for column in columns]
        _fetch(session, "store_forecasts", model.id, run, json_text(series[batch]), model.horizon, *values)
    _fetch(session, "delete_earlier_forecasts", model.id, run)
    return run, series


def read_forecasts(
    session: Session, model: StoredModel, run: int | None, series: list[str], horizon: int
) -> tuple[list[str], list[Floats]]:
    """Return those of `series` that the latest run has, in the same order, and their columns as [series, horizon]."""
    rows = _fetch(session, "read_forecasts", run, json_text(series), horizon, model.id)
    packed = np.frombuffer(b"".join(row[1] for row in rows), ">i4, >f8")["f1"].reshape(len(rows), 5, horizon)
    return [row[0] for row in rows], list(packed.astype(float).transpose(1, 0, 2))


def replace_alerts(
    session: Session,
    model: StoredModel,
    fit: FitRecord,
    alerts: Sequence[TimedAlert],
    start: int,
    oldest: int,
    absent: set[str],
) -> None:
    """Store `alerts`, delete any others from step `start` on, and delete those before step `oldest`.

    A series keeps the alerts of its purged steps, since no replay can raise them again, and an `absent` one keeps them
    all. A change of settings adds alerts, and withdraws none.
    """
    grid = model.grid(fit)
    steps = np.array([(alert.step, alert.since) for alert in alerts], np.int64).reshape(-1)
    records = []
    for alert, (time, since) in zip(alerts, grid.instants(grid.labels(steps)).reshape(-1, 2).tolist(), strict=True):
        record = {name: getattr(alert, name) for name in ("step", "series", "kind", "until", "ended")}
        sizes = {size: finite_or_none(getattr(alert, size)) for size in ("actual", "expected", "evidence", "profile")}
        records.append(record | sizes | {"time": time, "since": since})
    kept = {key: step for key, step in fit.purged_until.items() if step > start}
    kept |= dict.fromkeys(absent.union(fit.series if model.keeps_alerts(fit) else ()), LATEST)
    _fetch(
        session, "replace_alerts", model.id, oldest, start, grid.time_type.is_clock, json_text(records), json_text(kept)
    )


def read_timed_alerts(
    session: Session, model: StoredModel, grid: Grid, keys: list[tuple[str, int]]
) -> list[TimedAlert]:
    """Return the alerts of each series and step in `keys`."""
    rows = _fetch(session, "read_timed_alerts", model.id, json_text(keys)) if keys else []
    return [TimedAlert(series, kind, step, grid.number_at(since), *rest) for series, kind, step, since, *rest in rows]


def read_alerts(session: Session, model: StoredModel, first: int, last: int) -> list[tuple[Any, ...]]:
    """Return the series, step, kind, since, actual, expected and evidence of the alerts from step `first` to `last`."""
    return _fetch(session, "read_alerts", model.id, first, last)


def alerts_with_actuals(
    session: Session, model: StoredModel, keys: list[str], first: Ints, last: Ints
) -> list[tuple[Any, ...]]:
    """Return the series and step of each alert that holds a reading from one of these ranges of steps."""
    if not model.series:
        keys, first, last = model.target * len(keys), first.repeat(len(model.target)), last.repeat(len(model.target))
    return _fetch(session, "alerts_with_actuals", model.id, json_text(keys), array_literal(first), array_literal(last))


def drop_actuals(session: Session, model: StoredModel, alerts: list[tuple[Any, ...]]) -> None:
    """Remove the reading from each alert, which is given by its series and step."""
    if alerts:
        _fetch(session, "drop_actuals", model.id, json_text(alerts))


def delete_series(session: Session, model: StoredModel, series: list[str]) -> None:
    _fetch(session, "delete_latest", model.id, json_text(series))
    _fetch(session, "delete_series", model.id, json_text(series))
    history.delete_series(session, model, series)


def begin_absences(session: Session, model: StoredModel, series: list[str]) -> None:
    _fetch(session, "delete_latest", model.id, json_text(series))
    _fetch(session, "begin_absences", model.id, json_text(series))


def begin_absence_of_all(session: Session, model: StoredModel, fit: FitRecord) -> None:
    begin_absences(session, model, [*fit.series, *model.totals])
    _fetch(session, "end_feed", model.id)


def absent_series(session: Session, model: StoredModel, days: int = 0) -> set[str]:
    """Return the series that have been absent for at least this many days."""
    return {series for (series,) in _fetch(session, "read_absent", model.id, days)}


def end_absences(session: Session, model: StoredModel, present: Iterable[str]) -> set[str]:
    """Show the records of those absent series that are `present` again, and return the others."""
    absent = absent_series(session, model)
    if returned := absent and absent.intersection(present):
        _fetch(session, "end_absences", model.id, json_text(sorted(returned)))
    return absent - returned


def delete_absent_series(session: Session, model: StoredModel, *, at_once: bool) -> None:
    if expired := absent_series(session, model, 0 if at_once else _ABSENT_DAYS):
        delete_series(session, model, sorted(expired))


def delete_all(session: Session, model_id: str) -> None:
    _fetch(session, "delete_all", model_id)
