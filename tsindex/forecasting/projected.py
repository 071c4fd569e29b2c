"""What is worked out from a model's state: forecasts that it did not issue, covariances and sampled paths."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting import adaptive, converting, states
from tsindex.forecasting.fit import Fit
from tsindex.forecasting.results import Forecast, Paths
from tsindex.postgres.session import Session
from tsindex.rows import Rows


class Scenario(NamedTuple):
    given: Mapping[Any, float] | None
    forced: Mapping[Any, ArrayLike] | None


def forecasts(
    session: Session,
    name: str,
    horizon: int | None,
    level: float | None,
    series: Iterable[Any] | None,
    scenario: Scenario,
) -> Rows[Forecast]:
    with states.latest(session, name) as (model, fit):
        horizon, level = converting.horizon_and_level(model, horizon, level)
        if fit is None:
            return Rows(Forecast)
        places = fit.names.places(series)
        limits.check("the number of forecast rows", horizon * len(places), limits.FORECAST_ROWS, "ask for fewer")
        marginals = _project(fit, horizon, scenario).marginals
        places = [place for place in places if not np.isnan(marginals.mean[0, place])]
        columns = converting.columns(adaptive.Marginals(*(field[:, places].T for field in marginals)), level)
        return converting.forecasts([fit.names.keys[place] for place in places], _times(fit, horizon), columns)


def covariance(session: Session, name: str, series: Iterable[Any], horizon: int, scenario: Scenario) -> Floats:
    with _fit(session, name, horizon) as (fit, horizon):
        texts = [fit.names.texts[place] for place in fit.names.places(series, "the covariance")]
        limits.check("the number of series in a covariance", len(texts), limits.GIVEN_SERIES)
        return _project(fit, horizon, scenario).covariance(texts, horizon)


def sample(session: Session, name: str, paths: int, horizon: int | None, seed: int | None, scenario: Scenario) -> Paths:
    paths = whole_number(paths, "paths", 1)
    seed = None if seed is None else whole_number(seed, "seed", 0)
    with _fit(session, name, horizon) as (fit, horizon):
        places = fit.names.places(None)
        values = _project(fit, horizon, scenario).sample(paths, seed)
        return Paths([fit.names.keys[place] for place in places], _times(fit, horizon), values[:, :, places])


@contextmanager
def _fit(session: Session, name: str, horizon: int | None) -> Iterator[tuple[Fit, int]]:
    with states.latest(session, name) as (model, fit):
        if fit is None:
            raise InputError(f'model "{name}" has no readings to forecast from')
        yield fit, converting.horizon_and_level(model, horizon, None)[0]


def _project(fit: Fit, horizon: int, scenario: Scenario) -> adaptive.Forecast:
    return fit.forecast(
        horizon, fit.names.by_text(scenario.given, "given"), fit.names.by_text(scenario.forced, "forced")
    )


def _times(fit: Fit, horizon: int) -> list[Any]:
    return fit.grid.values((fit.stop or 0) + np.arange(horizon))
