"""Small models, which between them call every kernel of forecasting. `precompile` runs them to compile those."""

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm import DLM
from tsindex.forecasting import sums
from tsindex.forecasting.adaptive import Forecaster, Network, Settings, calendar_of
from tsindex.forecasting.buckets import EXTRA_CHANNELS
from tsindex.forecasting.grid import DAY, Step, grid_of
from tsindex.forecasting.structure.design import Panel
from tsindex.forecasting.structure.scoring import SearchSettings
from tsindex.forecasting.structure.search import learn_structure

_STEPS = 100


def _counts() -> Floats:
    """Readings of two series, as [step, series]."""
    return np.random.default_rng(0).poisson(1.0, (_STEPS, 2)).astype(float)


def warm_models() -> None:
    """Call the kernels that refresh a model and forecast with it."""
    grid = grid_of("date", Step(DAY))
    sums.complete(np.ones((2, 2, 1 + EXTRA_CHANNELS)), np.arange(2), grid, sums.no_history(2, grid), Settings())
    settings = Settings(step_seconds=86_400)
    forecaster = Forecaster(settings, Network(["a", "b"], [("a", "b")]))
    days = np.datetime64("2024-01-01") + np.arange(_STEPS + forecaster.lookahead + 1)
    state = forecaster.start()
    forecaster.advance(state, _counts()[:, :, None], calendar_of(settings, days))
    forecast = forecaster.forecast(state, calendar_of(settings, days[_STEPS:]))
    forecast.covariance(["a", "b"])
    forecast.marginals.interval()  # These are small counts, whose quantiles have a kernel.


def warm_learning() -> None:
    """Call the kernels that learn a graph."""
    learn_structure(Panel(_counts()), SearchSettings(rank=True), map)


def warm_regression() -> None:
    """Call the kernel of the public DLM."""
    DLM(1).filter(np.ones(2), np.ones((2, 1)))
