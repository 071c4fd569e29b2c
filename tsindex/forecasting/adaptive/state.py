"""All that a model has learned, as named arrays with a row a series.

A series' row stays as it started until its first reading, so adding a series later equals having had it all along.
States are stored, so a change to their layout or meaning needs a new `models.definition.STATE_VERSION`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.terms import LAST
from tsindex.forecasting.adaptive.tiles import cell_of, padded, set_diagonals

# The profile's mean dates are kept for every slot where there are few, up to this many, and otherwise for 24.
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
    "widening",  # the factor on variances that makes intervals cover
    "stale",  # variance owed to own lags that were never seen
    *("negative", "typical", "power", "power_weight", "log_level"),  # the variance law
    *("level_time", "trend_cross", "trend_age", "trend_residual"),  # the mean time of `level`, and the trend's sums
    *("seasoned", "last_base", "mean_base", "last_gap"),  # whether it has had a profile, and its recent baselines
    *("shift", "shift_base", "shift_age"),  # an open lasting change
    *("side", "sharp", "lasting", "run", "run_error", "run_sd", "doubted"),  # evidence from errors on one side
    *("troubled", "changed", "trouble_score"),  # steps for which each sort of alert is fresh, and how bad it was
    "worst",  # the largest recent error, in deviations
    *("repeats", "repeat_rate", "frozen", "resting", "silence", "usual_silence"),
)
LAYER_NOISE = record("variance", "count", "widening")
PENDING = record("base", "mean", "scale", "level_factor", "q", "trust")


class State(NamedTuple):
    """Series run along axis 0 of all but the clock. A profile row is a type of day, and the last is all days."""

    clock: Ints  # the number of steps taken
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


def layout(plan: Plan) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each of a state's arrays."""
    rules, nodes = plan.rules, plan.graph.nodes
    count, near = plan.near.prior.shape
    far = plan.far.prior.shape[1]
    layers, pending = len(plan.layers), int(plan.layers["pending"].sum())
    parents = padded(int(nodes["parents"].max(initial=0)))
    mates = int(nodes["group_size"].max(initial=0)) if rules.matrix else 0
    rows = len(plan.stand_in) + 1
    day = count, rules.channels, rules.slots
    days = count, rules.channels, rows, rules.slots
    return {
        "clock": ((1,), np.int64),
        "series": ((count,), SERIES),
        "channels": ((count, rules.channels), CHANNEL),
        "memory": ((count, rules.channels, rules.memory), float),
        "effects": ((count, rules.memory), float),
        "mean": ((count, near), float),
        "covariance": ((count, cell_of(near, 0)), float),
        "scatter": ((count, mates), float),
        "layer_noise": ((count, layers), LAYER_NOISE),
        "layer_mean": ((count, layers, far), float),
        "layer_covariance": ((count, layers, cell_of(far, 0)), float),
        "link_mean": ((count, layers, parents), float),
        "link_covariance": ((count, layers, cell_of(parents, 0)), float),
        "pending": ((count, pending), PENDING),
        "pending_regressors": ((count, pending, far), np.float32),
        "today": (day, np.float32),
        "today_count": (day, np.uint8),
        "profile": (days, np.float32),
        "profile_count": (days, np.uint8),
        "profile_cycle": ((count, rows, rules.slots if rules.slots <= DATED_SLOTS else 24), float),
    }


def empty_state(plan: Plan) -> State:
    state = State(**{name: np.zeros(*form) for name, form in layout(plan).items()})
    linked = np.arange(state.link_mean.shape[2]) < plan.graph.nodes["parents"][:, None, None]
    set_diagonals(state.covariance, plan.near.prior)
    set_diagonals(state.layer_covariance, plan.far.prior[:, None])
    set_diagonals(state.link_covariance, np.where(linked, LINK_PRIOR, 0.0))
    state.layer_mean[:, :, LAST] = LAST_MEAN
    state.series["widening"] = state.layer_noise["widening"] = 1.0
    return state
