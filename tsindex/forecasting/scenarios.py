"""Answers that are computed from a model's state on request: other forecasts, covariances and sampled paths."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting import results
from tsindex.forecasting.adaptive import JointForecast, Marginals
from tsindex.forecasting.checkpoints import latest_state
from tsindex.forecasting.results import Forecast, Paths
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

    def forecasts(self, horizon: int | None, level: float | None, series: Iterable[Any] | None) -> Rows[Forecast]:
        with latest_state(self.host, self.session, self.name) as (model, state):
            horizon, level = model.horizon_and_level(horizon, level)
            if state is None:
                return Rows(Forecast)
            positions = state.names.positions(series)
            limits.check("the number of forecast rows", horizon * len(positions), limits.FORECAST_ROWS, "ask for fewer")
            marginals = self._joint_forecast(state, horizon).marginals
            positions = [position for position in positions if not np.isnan(marginals.mean[0, position])]
            columns = results.forecast_columns(Marginals._make(field[:, positions].T for field in marginals), level)
            keys = [state.names.keys[position] for position in positions]
            return results.forecast_rows(keys, _next_times(state, horizon), columns)

    def covariance(self, series: Iterable[Any], horizon: int) -> Floats:
        with self._state_and_horizon(horizon) as (state, horizon):
            texts = state.names.texts_of(series, "the covariance")
            limits.check("the number of series in a covariance", len(texts), limits.GIVEN_SERIES)
            return self._joint_forecast(state, horizon).covariance(texts, horizon)

    def sample(self, paths: int, horizon: int | None, seed: int | None) -> Paths:
        paths = whole_number(paths, "paths", 1)
        seed = None if seed is None else whole_number(seed, "seed", 0)
        with self._state_and_horizon(horizon) as (state, horizon):
            positions = state.names.positions(None)
            values = self._joint_forecast(state, horizon).sample(paths, seed)
            keys = [state.names.keys[position] for position in positions]
            return Paths(keys, _next_times(state, horizon), values[:, :, positions])

    @contextmanager
    def _state_and_horizon(self, horizon: int | None) -> Iterator[tuple[ModelState, int]]:
        with latest_state(self.host, self.session, self.name) as (model, state):
            if state is None:
                raise InputError(f'model "{self.name}" has no readings to forecast from')
            yield state, model.horizon_and_level(horizon, None)[0]

    def _joint_forecast(self, state: ModelState, horizon: int) -> JointForecast:
        given, forced = state.names.by_text(self.given, "given"), state.names.by_text(self.forced, "forced")
        return state.forecast(horizon, given, forced)


def _next_times(state: ModelState, horizon: int) -> list[Any]:
    return state.grid.values((state.stop or 0) + np.arange(horizon))
