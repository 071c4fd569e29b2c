"""Fill numba's cache before the tests, a family of kernels to a core. Otherwise every worker compiles all of them."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from tsindex.forecasting.adaptive import Forecaster, Network, Settings, calendar_of
from tsindex.search.warming import compile_kernels


def compile_forecaster():
    settings = Settings(step_seconds=86_400)
    forecaster = Forecaster(settings, Network(["a", "b"], [("a", "b")]))
    days = np.datetime64("2024-01-01") + np.arange(300 + forecaster.lookahead + 1)
    state = forecaster.start()
    forecaster.advance(state, np.random.default_rng(0).normal(size=(300, 2, 1)), calendar_of(settings, days))
    forecaster.forecast(state, calendar_of(settings, days[300:]))


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for compiling in [pool.submit(compile_kernels), pool.submit(compile_forecaster)]:
            compiling.result()
