"""All that a model has learned, as named arrays with a row a series.

A series' row stays as it started until its first reading, so adding a series later equals having had it all along.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.forecast.plan import Plan
from tsindex.forecast.results import Floats, Integers
from tsindex.forecast.terms import LAST
from tsindex.forecast.tiles import diagonal_matrices, padded

STATE_VERSION = 1
# The profile's mean dates are kept for every slot where there are few, and otherwise for about this many.
DATED_SLOTS = 53
LINK_PRIOR = 0.3
# A direct model starts by keeping this share of the one-step forecast.
LAST_MEAN = 0.25


def record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in names])


CHANNEL = record(
    "count",  # readings so far
    "centre",  # the first of them, from which all others are measured
    "scale",  # root mean square of the residuals
    "level",  # a quick average: the baseline where there is no profile
    "flat",  # a slow average
    "spread",  # mean square about `flat`
    "last",
)
SERIES = record(
    *("variance", "dof", "usual_variance", "learned"),  # the one-step model's S and n, S's average, and its updates
    "stale",  # variance owed to own lags that were never seen
    *("negative", "typical", "power", "power_weight", "log_level"),  # the variance law
    *("level_time", "trend_cross", "trend_age", "trend_residual"),  # the mean time of `level`, and the trend's sums
    *("seasoned", "last_base", "mean_base", "last_gap"),  # whether it has had a profile, and its recent baselines
    *("shift", "shift_base", "shift_age"),  # an open lasting change
    *("side", "sharp", "lasting", "run", "run_error", "doubted"),  # evidence from errors on one side
    *("troubled", "changed", "trouble_score"),  # steps for which each sort of alert is fresh, and how bad it was
    *("repeats", "repeat_rate", "frozen", "resting", "silence", "usual_silence"),
)
LAYER_NOISE = record("variance", "count")
PENDING = record("base", "mean", "scale", "level_factor", "q", "trust")


class State(NamedTuple):
    """Series run along axis 0 of all but the clock. A profile row is a type of day, and the last row is all days together."""

    clock: Integers  # the number of steps taken
    series: NDArray[np.void]
    channels: NDArray[np.void]  # [series, channel]
    memory: Floats  # [series, channel, signal]
    effects: Floats  # [series, signal]: what events have added lately
    mean: Floats
    covariance: Floats
    scatter: Floats  # a member's row of its matrix-normal component's S
    layer_noise: NDArray[np.void]  # [series, layer]
    layer_mean: Floats
    layer_covariance: Floats
    link_mean: Floats  # [series, layer, parent]: how a direct model's errors follow its parents'
    link_covariance: Floats
    pending: NDArray[np.void]  # [series, forecast]: direct forecasts that await their reading
    pending_regressors: NDArray[np.float32]
    today: NDArray[np.float32]  # [series, channel, slot]
    today_count: NDArray[np.uint8]
    profile: NDArray[np.float32]  # [series, channel, row, slot]
    profile_count: NDArray[np.uint8]
    profile_cycle: Floats  # [series, row, dated slot]: the weighted mean of the cycles averaged

    @property
    def steps(self) -> int:
        return int(self.clock[0])

    def named(self) -> dict[str, NDArray[Any]]:
        return self._asdict()

    def copy(self) -> "State":
        return State._make(array.copy() for array in self)

    @property
    def fast(self) -> dict[str, NDArray[Any]]:
        return self.named()

    @property
    def slow(self) -> dict[str, NDArray[Any]]:
        return {}


def empty_state(plan: Plan, predictors: int) -> State:
    rules, near, far = plan.rules, plan.near, plan.far
    count, channels, layers = len(near.size), 1 + predictors, len(plan.layers)
    pending, rows = int(plan.layers["pending"].sum()), len(plan.stand_in) + 1
    parents = plan.graph.nodes["parents"]
    link_prior = np.where(np.arange(padded(int(parents.max(initial=0)))) < parents[:, None], LINK_PRIOR, 0.0)
    dated = rules.slots if rules.slots <= DATED_SLOTS else 24

    def each_layer(rows: Floats) -> Floats:
        return np.repeat(rows[:, None], layers, axis=1)

    state = State(
        clock=np.zeros(1, np.int64),
        series=np.zeros(count, SERIES),
        channels=np.zeros((count, channels), CHANNEL),
        memory=np.zeros((count, channels, rules.memory)),
        effects=np.zeros((count, rules.memory)),
        mean=np.zeros(near.prior.shape),
        covariance=diagonal_matrices(near.prior),
        scatter=np.zeros((count, plan.graph.nodes["group_size"].max(initial=0) * rules.matrix)),
        layer_noise=np.zeros((count, layers), LAYER_NOISE),
        layer_mean=each_layer(np.zeros(far.prior.shape)),
        layer_covariance=each_layer(diagonal_matrices(far.prior)),
        link_mean=each_layer(np.zeros(link_prior.shape)),
        link_covariance=each_layer(diagonal_matrices(link_prior)),
        pending=np.zeros((count, pending), PENDING),
        pending_regressors=np.zeros((count, pending, far.prior.shape[1]), np.float32),
        today=np.zeros((count, channels, rules.slots), np.float32),
        today_count=np.zeros((count, channels, rules.slots), np.uint8),
        profile=np.zeros((count, channels, rows, rules.slots), np.float32),
        profile_count=np.zeros((count, channels, rows, rules.slots), np.uint8),
        profile_cycle=np.zeros((count, rows, dated)),
    )
    state.layer_mean[:, :, LAST] = LAST_MEAN
    return state
