"""Writing a refresh's forecasts and alerts to the tables that `published` and the views read."""

import numpy as np

from tsindex.forecasting import converting
from tsindex.forecasting.adaptive import Alert
from tsindex.forecasting.buckets.grid import Grid
from tsindex.forecasting.fit import Fit
from tsindex.postgres import issues
from tsindex.postgres.models import StoredModel
from tsindex.postgres.session import Session

_SIZES = ("actual", "expected", "evidence")


def issue(session: Session, model: StoredModel, fit: Fit, first: int) -> int:
    """Forecast from step `first` each series that has had a reading. Gives the id of the issue."""
    marginals = fit.forecast(model.horizon).marginals
    begun = np.flatnonzero(~np.isnan(marginals.mean[0]))
    columns = [column.T[begun] for column in converting.columns(marginals, model.level)]
    series = [fit.network.names[place] for place in begun.tolist()]
    instants = fit.grid.instants(first + np.arange(model.horizon))
    return issues.issue(session, model.id, instants, fit.grid.time_type.is_clock, series, *columns)


def replace_alerts(
    session: Session, model: StoredModel, grid: Grid, alerts: list[Alert], oldest: int, start: int
) -> None:
    steps = np.array([(alert.step, alert.since) for alert in alerts], np.int64).reshape(-1, 2)
    records = []
    for alert, (time, since) in zip(alerts, grid.instants(steps).tolist(), strict=True):
        sizes = {size: converting.finite(getattr(alert, size)) for size in _SIZES}
        records.append(alert._asdict() | sizes | {"time": time, "since": since})
    issues.replace_alerts(session, model.id, oldest, start, grid.time_type.is_clock, records)
