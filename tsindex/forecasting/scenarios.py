"""Answers that are computed from a model's state on request: other forecasts, covariances and sampled paths."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, as_path
from tsindex.errors import InputError
from tsindex.forecasting import results
from tsindex.forecasting.adaptive import JointForecast, Marginals
from tsindex.forecasting.catalog import StoredModel
from tsindex.forecasting.checkpoints import latest_state
from tsindex.forecasting.results import ForecastRow, Paths
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows


@dataclass(frozen=True)
class Scenario:
    """The future of the model `name` under a caller's assumptions. `Model.forecast` describes them."""

    host: Host
    session: Session
    name: str
    given: Mapping[Any, float] | None
    forced: Mapping[Any, ArrayLike] | None
    known: Mapping[str, Any] | None

    def forecasts(self, horizon: int | None, level: float | None, series: Iterable[Any] | None) -> Rows[ForecastRow]:
        with latest_state(self.host, self.session, self.name) as (model, state):
            horizon, level = model.horizon_and_level(horizon, level)
            if state is None:
                return Rows(ForecastRow)
            positions = state.names.positions(series)
            limits.check("the number of forecast rows", horizon * len(positions), limits.FORECAST_ROWS, "ask for fewer")
            marginals = self._joint_forecast(model, state, horizon).marginals
            positions = [position for position in positions if not np.isnan(marginals.mean[0, position])]
            columns = results.forecast_columns(Marginals._make(field[:, positions].T for field in marginals), level)
            keys = [state.names.keys[position] for position in positions]
            return results.forecast_rows(keys, _next_times(state, horizon), columns)

    def covariance(self, series: Iterable[Any], horizon: int) -> Floats:
        with self._model_with_readings(horizon) as (model, state, horizon):
            texts = state.names.texts_of(series, "the covariance")
            limits.check("the number of series in a covariance", len(texts), limits.GIVEN_SERIES)
            return self._joint_forecast(model, state, horizon).covariance(texts, horizon)

    def sample(self, paths: int, horizon: int | None, seed: int | None) -> Paths:
        paths = whole_number(paths, "paths", 1)
        seed = None if seed is None else whole_number(seed, "seed", 0)
        with self._model_with_readings(horizon) as (model, state, horizon):
            positions = state.names.positions(None)
            values = self._joint_forecast(model, state, horizon).sample(paths, seed)
            keys = [state.names.keys[position] for position in positions]
            return Paths(keys, _next_times(state, horizon), values[:, :, positions])

    @contextmanager
    def _model_with_readings(self, horizon: int | None) -> Iterator[tuple[StoredModel, ModelState, int]]:
        with latest_state(self.host, self.session, self.name) as (model, state):
            if state is None:
                raise InputError(f'model "{self.name}" has no readings to forecast from')
            yield model, state, model.horizon_and_level(horizon, None)[0]

    def _joint_forecast(self, model: StoredModel, state: ModelState, horizon: int) -> JointForecast:
        given, forced = state.names.by_text(self.given, "given"), state.names.by_text(self.forced, "forced")
        return state.forecast(horizon, self._known_values(model, state, horizon), given, forced)

    def _known_values(self, model: StoredModel, state: ModelState, horizon: int) -> Floats:
        """Read the known values of the next steps, and put the caller's own in their place."""
        assert model.fit and state.stop is not None
        values = model.known_values(self.session, model.fit, state.stop, horizon)
        if self.known is not None and not hasattr(self.known, "items"):
            raise InputError(f"known must map columns to values, got {self.known!r}")
        for column, assumed in ({} if self.known is None else self.known).items():
            if column not in model.known:
                hint = f"they are {', '.join(model.known)}" if model.known else "it has none"
                raise InputError(f"{column!r} is not one of the model's known columns", hint)
            if not state.has_varied(model.known.index(column)):
                message = f"{column!r} has only ever had one value, so its effect is not known"
                warnings.warn(f"{message}; if it is blank for zero, declare it as coalesce({column}, 0)", stacklevel=6)
            is_by_series = isinstance(assumed, Mapping)
            for key, path in assumed.items() if is_by_series else [(None, assumed)]:
                series = state.names.position(key, "known") if is_by_series else slice(None)
                if isinstance(series, int) and series >= values.shape[1]:
                    raise InputError(f"total {key!r} has no known values of its own", "give them to its members")
                steps = as_path(path, f"the known value of {column!r}", horizon)
                given = np.flatnonzero(~np.isnan(steps))
                values[given, series, model.known.index(column)] = steps[given] if is_by_series else steps[given, None]
        return values


def _next_times(state: ModelState, horizon: int) -> list[Any]:
    return state.grid.values((state.stop or 0) + np.arange(horizon))
