"""Between a model's arrays and steps, and the rows and times that users see."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import repeat
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.buckets.grid import Grid
from tsindex.forecasting.declaration import checked_horizon, checked_level
from tsindex.forecasting.names import Names
from tsindex.forecasting.results import Alert, Forecast, Outcome
from tsindex.postgres.models import StoredModel
from tsindex.rows import Row, Rows

if TYPE_CHECKING:
    from tsindex.forecasting.adaptive import Marginals


def horizon_and_level(model: StoredModel, horizon: Any, level: Any) -> tuple[int, float]:
    """As given, once checked, or else the model's own."""
    steps = checked_horizon(model.horizon if horizon is None else horizon)
    return steps, checked_level(model.level if level is None else level)


def step_at(grid: Grid, time: Any, what: str) -> int:
    """The bucket that holds a time given by a user."""
    return grid.number(_tick(grid, time, what))


def step_from(grid: Grid, time: Any, what: str) -> int:
    """The first bucket that does not begin before a time given by a user."""
    step = step_at(grid, time, what)
    return step + 1 if grid.start(step) < _tick(grid, time, what) else step


def _tick(grid: Grid, time: Any, what: str) -> float:
    if isinstance(time, datetime) and time.tzinfo and grid.time_type.kind in ("date", "timestamp"):
        time = grid.value_at(round(time.timestamp() * 1e6))
    return grid.time_type.number(time, what)


def columns(marginals: "Marginals", level: float) -> list[Floats]:
    """The mean, sd, lower and upper of a row."""
    return [marginals.mean, marginals.sd, *marginals.interval(level)]


def forecasts(keys: list[Any], times: list[Any], columns: Sequence[Floats]) -> Rows[Forecast]:
    """Each of `columns` is [key, horizon]."""
    values = [column.ravel().tolist() for column in columns]
    series = [key for key in keys for _ in times]
    horizons = list(range(1, len(times) + 1))
    return Rows(Forecast, _zipped(Forecast, series, times * len(keys), horizons * len(keys), *values))


def outcomes(key: Any, times: list[Any], marginals: "Marginals", level: float, actual: Floats) -> Iterator[Outcome]:
    """`marginals` is [time, horizon], for one series."""
    horizon = marginals.mean.shape[1]
    values = [*columns(marginals, level), actual.repeat(horizon)]
    each_time = [time for time in times for _ in range(horizon)]
    horizons = list(range(1, horizon + 1)) * len(times)
    return _zipped(Outcome, repeat(key), each_time, horizons, *map(optional, values))


def _zipped(row_type: type[Row], *columns: Iterable[Any]) -> Iterator[Row]:
    """Twice as quick as `row_type._make`, which runs Python code for each row."""
    return map(tuple.__new__, repeat(row_type), zip(*columns, strict=False))


def optional(values: Floats) -> list[float | None]:
    """A flat list, with None for NaN."""
    listed: list[Any] = values.ravel().tolist()
    for place in np.flatnonzero(np.isnan(values)).tolist():
        listed[place] = None
    return listed


def alerts(names: Names, grid: Grid, found: Sequence[tuple[Any, ...]]) -> Rows[Alert]:
    """Each of `found` has the fields of a `forecast.Alert`."""
    times, began = grid.values([alert[2] for alert in found]), grid.values([alert[3] for alert in found])
    return Rows(
        Alert,
        (
            Alert(names.key[series], time, kind, since, *map(finite, sizes))
            for (series, kind, _, _, *sizes), time, since in zip(found, times, began, strict=True)
        ),
    )


def finite(value: float | None) -> float | None:
    return value if value is not None and isfinite(value) else None
