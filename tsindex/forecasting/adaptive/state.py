"""The three groups of arrays that the kernels work on.

A `Plan` is fixed by the model's definition. A `State` is all that has been learned from readings, and is what gets
stored. A `Workspace` holds what the parts of one step hand to each other.

A state is stored as the raw bytes of its arrays, by name, so the shapes here and the order of the records' fields are
part of the stored format. Add a new array rather than change one: an array that a checkpoint lacks keeps its initial
value. A series' rows stay at their initial values until its first reading, so adding a series later gives the same
state as having had it all along.
"""

from math import ceil, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.dlm.tiles import cell_of, padded, set_diagonals
from tsindex.forecasting.adaptive.calendar import seasons_of
from tsindex.forecasting.adaptive.graph import GraphTables, build_graph
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.terms import (
    ONE_STEP_FORECAST,
    RegressorTable,
    build_regressors,
    feature_count,
    first_parent_column,
)
from tsindex.forecasting.adaptive.tuning import Tuning


def record(*names: str, dtype: str = "f8") -> np.dtype[np.void]:
    return np.dtype([(name, dtype) for name in names])


DIRECT_MODEL = record(
    "horizon",
    "stride",  # It issues a forecast to learn from once in this many steps.
    "first_pending",  # Where its forecasts start in `State.pending`.
    "pending",  # How many of them await their readings at any time.
    dtype="i8",
)


class KernelSettings(NamedTuple):
    """The numbers that the kernels need from `Settings` and `Seasons`, where most of them are described."""

    growth: float  # sqrt(1 / discount - 1)
    variance_discount: float
    tail_dof: float
    alert_threshold: float
    monitor: bool
    learning: bool  # It is off only while trying out a reading that the user has given.
    matrix_components: bool
    predictor_spline: int
    share_spline: int
    first_parent_column: int
    channels: int
    features: int
    slots: int
    smoothing: float
    profile_decay: float
    trend_gain: float


class Plan(NamedTuple):
    """Everything about a model that no reading changes."""

    settings: KernelSettings
    tuning: Tuning
    graph: GraphTables
    one_step: RegressorTable
    direct: RegressorTable
    direct_models: NDArray[np.void]
    fallbacks: Ints


def build_plan(settings: Settings, network: Network) -> Plan:
    seasons, graph, tuning = seasons_of(settings), build_graph(network, settings), settings.tuning
    for_kernels = KernelSettings(
        growth=sqrt(1 / settings.discount - 1),
        variance_discount=float(settings.variance_discount),
        tail_dof=float(settings.tail_dof),
        alert_threshold=float(settings.alert_threshold),
        monitor=settings.monitor,
        learning=True,
        matrix_components=settings.component == "matrix",
        predictor_spline=settings.predictor_spline,
        share_spline=settings.share_spline,
        first_parent_column=first_parent_column(settings),
        channels=1 + settings.predictors,
        features=feature_count(network, settings),
        slots=seasons.slots,
        smoothing=seasons.smoothing,
        profile_decay=seasons.decay,
        trend_gain=1 / max(seasons.trend_steps, tuning.min_trend_steps),
    )
    one_step, direct = build_regressors(network, settings, graph)
    fallbacks = np.array(seasons.fallbacks, np.int64)
    return Plan(for_kernels, tuning.for_kernels(), graph, one_step, direct, _direct_models(settings), fallbacks)


def _direct_models(settings: Settings) -> NDArray[np.void]:
    """Space the direct models' horizons geometrically, from 2 to the model's horizon."""
    tuning = settings.tuning
    furthest = min(max(settings.horizon, tuning.min_direct_horizon), tuning.max_direct_horizon)
    count = ceil(log(furthest / 2, tuning.horizon_ratio) - 1e-9) + 1
    horizons = np.geomspace(2, furthest, count).round().astype(np.int64)
    models = np.zeros(count, DIRECT_MODEL)
    models["horizon"], models["stride"] = horizons, -(-horizons // tuning.max_pending)
    models["pending"] = -(-horizons // models["stride"])
    models["first_pending"] = np.cumsum(models["pending"]) - models["pending"]
    return models


# A channel is a series' target (channel 0) or one of its predictors.
CHANNEL = record(
    "count",  # The number of readings so far.
    "offset",  # The first reading. It is subtracted from all values, so that float32 profiles keep their precision.
    "scale",  # The root mean square of the residuals from the baseline.
    "level",  # A quick average, which is the baseline where there is no profile.
    "long_mean",  # A slow average.
    "long_variance",  # The mean square about that average.
    "last_reading",
)
SERIES = record(
    # The observation variance of the one-step model.
    "variance",  # S
    "dof",  # n
    "mean_variance",  # The long-run average of S.
    "updates",  # How many errors S has learned from.
    "inflation",  # The factor on forecast variances that makes 95% intervals cover 95% of readings.
    "imputed_variance",  # The forecast variance due to own lags that were nowcasts, not readings.
    # The variance law, k = (level / typical_level) ** power.
    "has_been_negative",
    "typical_level",
    "power",
    "power_information",
    "mean_log_level",
    # The trend: a regression through the origin of residuals (y) on the age of the baseline (x).
    "level_time",  # The mean time of the readings in the running level.
    "trend_xy",
    "trend_xx",
    "trend_yy",
    # Recent baselines.
    "has_profile",
    "last_baseline",
    "mean_baseline",
    "last_pooled_contrast",
    # A level shift that the monitor has added to the baseline.
    "shift",
    "shift_level",  # The baseline, relative to the typical level, at which the shift was last measured.
    "shift_age",
    # The monitor's current run of errors of one sign.
    "run_sign",
    "outlier_evidence",  # Cumulative log Bayes factors.
    "change_evidence",
    "run_length",
    "run_error",
    "run_sd",  # The forecast's standard deviation before the run.
    "suspect_steps",  # How many readings in a row have been suspect.
    # Recent alerts, which stand for further trouble for a few steps.
    "alert_steps_left",
    "change_steps_left",
    "alert_score",
    "worst_score",  # The largest recent standardised error.
    # Frozen and silent sensors.
    "repeats",
    "repeat_rate",
    "frozen",
    "resting_value",  # A value at which the series froze and from which it later moved on.
    "silence",  # The number of steps since the last reading.
    "usual_silence",
)
DIRECT_NOISE = record("variance", "count", "inflation")
# A direct forecast that awaits its reading. `q` is zero where there is none.
PENDING = record("baseline", "mean", "scale", "variance_law", "q", "weight")

# The arrays that are stored under another name than they have here.
_STORED_NAMES = {
    "features": "memory",
    "direct_noise": "layer_noise",
    "direct_mean": "layer_mean",
    "direct_covariance": "layer_covariance",
    "cycle_mean": "today",
    "cycle_count": "today_count",
}


class State(NamedTuple):
    """All that a model has learned. The first axis of every array but `clock` runs over the series."""

    clock: Ints  # The number of steps taken.
    series: NDArray[np.void]
    channels: NDArray[np.void]  # [series, channel]
    features: Floats  # [series, channel, feature]: lags and averages of the residuals.
    effects: Floats  # [series, feature]: the same for what events have added.
    mean: Floats  # The one-step model's m.
    covariance: Floats  # The one-step model's R, in tiles.
    scatter: Floats  # The series' row of its matrix-normal component's S, left of the diagonal.
    direct_noise: NDArray[np.void]  # [series, direct model]
    direct_mean: Floats
    direct_covariance: Floats
    link_mean: Floats  # [series, direct model, parent]: the regression of a direct error on the parents' errors.
    link_covariance: Floats
    pending: NDArray[np.void]  # [series, forecast]
    pending_regressors: NDArray[np.float32]
    cycle_mean: NDArray[np.float32]  # [series, channel, slot]: the readings of the current cycle.
    cycle_count: NDArray[np.uint8]
    profile: NDArray[np.float32]  # [series, channel, type of day, slot]. The last type pools all days.
    profile_count: NDArray[np.uint8]
    profile_cycle: Floats  # [series, type of day, sector]: the weighted mean number of the cycles in the profile.

    @property
    def steps(self) -> int:
        return int(self.clock[0])

    def named(self) -> dict[str, NDArray[Any]]:
        """The arrays themselves, under the names by which they are stored."""
        return {_STORED_NAMES.get(name, name): array for name, array in self._asdict().items()}

    def copy(self) -> "State":
        return State._make(array.copy() for array in self)


def state_layout(plan: Plan) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each of a state's arrays."""
    settings, tuning, nodes = plan.settings, plan.tuning, plan.graph.nodes
    count, width = plan.one_step.prior.shape
    direct_width = plan.direct.prior.shape[1]
    models, pending = len(plan.direct_models), int(plan.direct_models["pending"].sum())
    parents = padded(int(nodes["parents"].max(initial=0)))
    members = int(nodes["group_size"].max(initial=0)) if settings.matrix_components else 0
    day_types = len(plan.fallbacks) + 1
    sectors = settings.slots if settings.slots <= tuning.max_dated_slots else int(tuning.dated_sectors)
    cycle = count, settings.channels, settings.slots
    profile = count, settings.channels, day_types, settings.slots
    return {
        "clock": ((1,), np.int64),
        "series": ((count,), SERIES),
        "channels": ((count, settings.channels), CHANNEL),
        "features": ((count, settings.channels, settings.features), float),
        "effects": ((count, settings.features), float),
        "mean": ((count, width), float),
        "covariance": ((count, cell_of(width, 0)), float),
        "scatter": ((count, members), float),
        "direct_noise": ((count, models), DIRECT_NOISE),
        "direct_mean": ((count, models, direct_width), float),
        "direct_covariance": ((count, models, cell_of(direct_width, 0)), float),
        "link_mean": ((count, models, parents), float),
        "link_covariance": ((count, models, cell_of(parents, 0)), float),
        "pending": ((count, pending), PENDING),
        "pending_regressors": ((count, pending, direct_width), np.float32),
        "cycle_mean": (cycle, np.float32),
        "cycle_count": (cycle, np.uint8),
        "profile": (profile, np.float32),
        "profile_count": (profile, np.uint8),
        "profile_cycle": ((count, day_types, sectors), float),
    }


def initial_state(plan: Plan) -> State:
    state = State(**{name: np.zeros(*form) for name, form in state_layout(plan).items()})
    is_parent = np.arange(state.link_mean.shape[2]) < plan.graph.nodes["parents"][:, None, None]
    set_diagonals(state.covariance, plan.one_step.prior)
    set_diagonals(state.direct_covariance, plan.direct.prior[:, None])
    set_diagonals(state.link_covariance, np.where(is_parent, plan.tuning.link_prior, 0.0))
    state.direct_mean[:, :, ONE_STEP_FORECAST] = plan.tuning.one_step_share
    state.series["inflation"] = state.direct_noise["inflation"] = 1.0
    return state


# The smoothing kernel spans this many slots of the profile.
KERNEL_SLOTS = 9
# What is known about one series in the current step. Values are measured from the channel's offset.
CURRENT = record(
    # The marginal forecast, whose mean is baseline + shift + residual_mean.
    "baseline",
    "seasonal",  # Whether the baseline comes from the profile.
    "weight",  # The weight of this step in learning, which is below 1 where the profile is borrowed.
    "shift",
    "residual_mean",
    "variance_law",  # k
    # The forecast given what has been read of the parents.
    "q",
    "parent_variance",  # The variance inherited from parents that have not been read.
    "conditional_mean",
    "variance",  # S, given the earlier members in the case of a matrix-normal component.
    # The reading.
    "accepted",  # The reading less the effects of events, or NaN if it is missing or set aside.
    "value",  # The same, but with the nowcast in place of NaN.
    "error",  # The error for the variance to learn from, or NaN.
    "updates_coefficients",
    "collapsed",  # Whether the reading is a small fraction of its forecast.
    "confirmed",  # Whether a parent or child has collapsed too.
    # Under this step's events the series reads event_factor * usual + event_shift, give or take event_sd.
    "event_factor",
    "event_shift",
    "event_sd",
)


class Workspace(NamedTuple):
    """Scratch arrays. The kernels allocate nothing, so these are made for them."""

    current: NDArray[np.void]
    regressors: Floats  # [series, column]: the one-step model's F.
    units: Floats  # [series, column]: the scale by which each regressor was divided.
    gains: Floats  # [series, column]: RF.
    link_weights: Floats  # The coefficient of each link, in the series' own units.
    covariances: Floats  # One for each pair of `GraphTables`.
    deviations: Floats  # Each series' deviation from its marginal mean.
    effects: Floats  # What events add to each series in this step.
    future_effects: Floats  # A copy of `State.effects` that a forecast can run forward.
    row: Floats  # The next four serve one regression at a time.
    row_units: Floats
    gain: Floats
    growth: Floats
    share_basis: Floats  # A one, and then the spline basis of the time of day.
    kernel_weights: Floats  # The smoothing weights of the slots around the current one.
    swept: Floats  # A matrix-normal component's S, while it is swept.


def new_workspace(plan: Plan) -> Workspace:
    count, width = plan.one_step.prior.shape
    group = int(plan.graph.nodes["group_size"].max(initial=0))
    widest = max(width, plan.direct.prior.shape[1], group)
    return Workspace(
        current=np.zeros(count, CURRENT),
        regressors=np.zeros((count, width)),
        units=np.zeros((count, width)),
        gains=np.zeros((count, width)),
        link_weights=np.zeros(len(plan.graph.links)),
        covariances=np.zeros(len(plan.graph.first_lookup)),
        deviations=np.zeros(count),
        effects=np.zeros(count),
        future_effects=np.zeros((count, plan.settings.features)),
        row=np.zeros(widest),
        row_units=np.zeros(widest),
        gain=np.zeros(widest),
        growth=np.zeros(widest),
        share_basis=np.ones(1 + plan.settings.share_spline),
        kernel_weights=np.zeros(KERNEL_SLOTS),
        swept=np.zeros((group, group)),
    )
