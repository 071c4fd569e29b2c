"""The rows that a model returns, and how they are made from arrays.

Keys and times have the table's own types, and a time is the label of its bucket.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.grid import Grid
from tsindex.rows import Row, Rows

if TYPE_CHECKING:
    from tsindex.forecasting.adaptive import Marginals


class ForecastRow(NamedTuple):
    """The forecast of one series, `horizon` steps ahead. `lower` and `upper` are the ends of its interval."""

    series: Any
    time: Any
    horizon: int
    mean: float
    sd: float
    lower: float
    upper: float
    median: float


class PastForecast(NamedTuple):
    """A row of a backtest. The forecast is None before a series' first reading, and `actual` where it had none."""

    series: Any
    time: Any
    horizon: int
    mean: float | None
    sd: float | None
    lower: float | None
    upper: float | None
    actual: float | None
    median: float | None


class Score(NamedTuple):
    """How well one method forecast at one horizon.

    `lpl` is the sum of the marginal log predictive densities. `joint_lpl` is the sum of the joint ones, under the
    network model alone rather than the average of all the members.
    """

    method: str
    horizon: int
    forecasts: int
    mae: float | None
    rmse: float | None
    coverage: float | None = None
    lpl: float | None = None
    joint_lpl: float | None = None


class Coefficient(NamedTuple):
    """The effect of a term on a series, in the units of the data. `source` names the series or column that it uses."""

    series: Any
    term: str
    source: str | None
    mean: float
    sd: float | None


class Alert(NamedTuple):
    """Trouble that began at `since` and was signalled at `time`.

    `evidence` is a log Bayes factor against the model. `actual` is None once the reading has been deleted.
    """

    series: Any
    time: Any
    kind: str
    since: Any
    actual: float | None
    expected: float | None
    evidence: float | None


class Incident(NamedTuple):
    """Trouble at one series, from the reading that opened it to the first that was normal again.

    `severity` is "minor", "major" or "sensor". `kind` is that of its first alert, and `alerts` counts them all. A feed
    that has stopped has the kind "stopped" and no series. `closed_at` is None while the incident is open.
    """

    id: int
    series: Any
    kind: str
    severity: str
    opened_at: Any
    closed_at: Any
    alerts: int
    acknowledged_by: str | None = None
    muted: bool = False


class Event(NamedTuple):
    """From `start` until `end`, a series reads `factor * usual + shift`, give or take `sd`."""

    id: int
    series: Any
    start: Any
    end: Any
    shift: float
    factor: float
    sd: float
    label: str | None


class Episode(NamedTuple):
    """A past stretch that resembles the run-up to an alert, with each channel's next values and their times."""

    series: Any
    start: Any
    end: Any
    distance: float
    after: dict[str, list[float]]
    after_times: list[Any]


class Paths(NamedTuple):
    """Futures drawn from a joint forecast. `values` is an array of [path, time, series]."""

    series: list[Any]
    times: list[Any]
    values: Floats


class Backtest(Rows[PastForecast]):
    """Past forecasts, with `scores` that sum them up and the `alerts` and `incidents` that there would have been."""

    def __init__(
        self, rows: Iterable[PastForecast], scores: Rows[Score], alerts: Rows[Alert], incidents: Rows[Incident]
    ) -> None:
        super().__init__(PastForecast, rows)
        self.scores, self.alerts, self.incidents = scores, alerts, incidents


def forecast_columns(marginals: "Marginals", level: float) -> list[Floats]:
    """Return the numeric columns of `ForecastRow`, in order."""
    return [marginals.mean, marginals.sd, *marginals.interval(level), marginals.median]


def forecast_rows(keys: list[Any], times: list[Any], columns: Sequence[Floats]) -> Rows[ForecastRow]:
    """Make rows from columns of [key, horizon]."""
    values = [column.ravel().tolist() for column in columns]
    series = [key for key in keys for _ in times]
    horizons = list(range(1, len(times) + 1))
    return Rows(ForecastRow, _rows_of(ForecastRow, series, times * len(keys), horizons * len(keys), *values))


def past_forecast_rows(
    key: Any, times: list[Any], marginals: "Marginals", level: float, actual: Floats
) -> Iterator[PastForecast]:
    """Make the rows of one series from marginals of [time, horizon]."""
    horizon = marginals.mean.shape[1]
    *columns, median = forecast_columns(marginals, level)
    values = [*columns, actual.repeat(horizon), median]
    each_time = [time for time in times for _ in range(horizon)]
    horizons = list(range(1, horizon + 1)) * len(times)
    return _rows_of(PastForecast, repeat(key), each_time, horizons, *map(with_none_for_nan, values))


def _rows_of(row_type: type[Row], *columns: Iterable[Any]) -> Iterator[Row]:
    """This is twice as quick as `row_type._make`, which runs Python code for each row."""
    return map(tuple.__new__, repeat(row_type), zip(*columns, strict=False))


def alert_rows(keys: Mapping[str, Any], grid: Grid, signals: Sequence[tuple[Any, ...]]) -> Rows[Alert]:
    """Make rows from tuples with the fields of `adaptive.Signal`. `keys` maps the text of a series to its key."""
    times, beginnings = (grid.values([signal[field] for signal in signals]) for field in (2, 3))
    alerts = (
        Alert(keys[series], time, kind, since, *map(finite_or_none, sizes))
        for (series, kind, _, _, *sizes), time, since in zip(signals, times, beginnings, strict=True)
    )
    return Rows(Alert, alerts)


def incident_rows(keys: Mapping[str, Any], grid: Grid, incidents: Sequence[Incident]) -> Rows[Incident]:
    """Convert incidents whose series are texts and whose times are steps."""
    openings = grid.values([row.opened_at for row in incidents])
    closings = iter(grid.values([row.closed_at for row in incidents if row.closed_at is not None]))
    rows: Rows[Incident] = Rows(Incident)
    for row, opened_at in zip(incidents, openings, strict=True):
        closed_at = None if row.closed_at is None else next(closings)
        rows.append(row._replace(series=keys.get(row.series), opened_at=opened_at, closed_at=closed_at))
    return rows


def with_none_for_nan(values: Floats) -> list[float | None]:
    listed: list[Any] = values.ravel().tolist()
    for position in np.flatnonzero(np.isnan(values)).tolist():
        listed[position] = None
    return listed


def finite_or_none(value: float | None) -> float | None:
    return value if value is not None and isfinite(value) else None
