"""The three groups of arrays that the network model works on. `members` has those of the rest of the average.

A `Plan` is fixed by the model's definition. A `NetworkState` is all that has been learned from readings, and is
stored. A `Workspace` holds what the parts of one step hand to each other.

A state is stored as the raw bytes of its arrays, by name, so the shapes here and the order of the records' fields are
part of the stored format. Add a new array rather than change one: an array that a checkpoint lacks keeps its initial
value. A series' rows stay at their initial values until its first reading, so adding a series later gives the same
state as having had it all along.
"""

from dataclasses import replace
from math import ceil, exp, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.dlm.tiles import cell_of, padded, set_diagonals
from tsindex.forecasting.adaptive.calendar import design_columns, seasons_of
from tsindex.forecasting.adaptive.graph import GraphTables, build_graph
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, HOUR_SECONDS, Settings
from tsindex.forecasting.adaptive.terms import (
    ONE_STEP_FORECAST,
    RegressorTable,
    build_regressors,
    feature_count,
    first_design_column,
)
from tsindex.forecasting.adaptive.tuning import Tuning


def record(*names: str, dtype: str = "f8") -> np.dtype[np.void]:
    return np.dtype([(name, dtype) for name in names])


# When the forecasts of one horizon are issued to be learned from, and where they await their readings.
SCHEDULE = record(
    "horizon",
    "stride",  # A forecast is issued once in this many steps.
    "first_pending",  # Where these start in the array of pending forecasts.
    "pending",  # How many of them await their readings at any time.
    dtype="i8",
)


def schedule_table(horizons: ArrayLike, strides: ArrayLike) -> NDArray[np.void]:
    table = np.zeros(np.size(horizons), SCHEDULE)
    table["horizon"], table["stride"] = horizons, strides
    table["pending"] = -(-table["horizon"] // table["stride"])
    table["first_pending"] = np.cumsum(table["pending"]) - table["pending"]
    return table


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
    has_baseline: bool  # Without one, each series is a plain DLM on the readings themselves.
    has_trend: bool
    known: int
    surprising_break_score: float
    break_share: float
    known_fast_gain: float
    known_slow_gain: float
    floor: float  # NaN where a floor at zero is to be learned.
    ceiling: float
    first_design_column: int
    first_parent_column: int
    channels: int
    features: int
    slots: int
    days_of_first_type: int
    holiday_type: int  # The type of day that holidays are, or -1.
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


# A plain DLM has no clipping, variance law, variance inflation or running level.
_PLAIN_DLM: dict[str, Any] = {
    **dict.fromkeys(("clip_score", "scale_below_noise"), np.inf),
    **dict.fromkeys(("initial_power", "min_power", "max_power", "inflation_rate", "level_gain"), 0.0),
    "min_noise": 1e-12,
}


def build_plan(settings: Settings, network: Network) -> Plan:
    seasons, graph, tuning = seasons_of(settings), build_graph(network, settings), settings.tuning
    has_baseline, known = settings.uses("baseline"), settings.known * settings.uses("known")
    design_width = 0 if has_baseline else len(design_columns(settings)) + settings.uses("trend") + known
    if not has_baseline:
        tuning = replace(tuning, **_PLAIN_DLM)
    step = settings.step_seconds or DAY_SECONDS
    is_short = step < tuning.short_step_seconds
    low, high = (np.nan, None) if settings.bounds is None else settings.bounds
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
        has_baseline=has_baseline,
        has_trend=settings.uses("trend"),
        known=known,
        surprising_break_score=float(tuning.break_score if is_short else tuning.surprising_break_score),
        break_share=tuning.break_share if is_short else 0.0,
        known_fast_gain=1 - exp(-step / HOUR_SECONDS / tuning.known_fast_hours) if step < DAY_SECONDS else 0.5,
        known_slow_gain=1 - exp(-step / HOUR_SECONDS / tuning.known_slow_hours),
        floor=-np.inf if low is None else float(low),
        ceiling=np.inf if high is None else float(high),
        first_design_column=first_design_column(settings),
        first_parent_column=first_design_column(settings) + design_width,
        channels=1 + settings.predictors,
        features=feature_count(network, settings),
        slots=seasons.slots if has_baseline or settings.share_spline else 0,
        days_of_first_type=seasons.days_of_first_type,
        holiday_type=len(seasons.fallbacks) - 1 if settings.holidays and seasons.days_of_first_type else -1,
        smoothing=seasons.smoothing,
        profile_decay=seasons.decay,
        trend_gain=1 / max(seasons.trend_steps, tuning.min_trend_steps),
    )
    one_step, direct = build_regressors(network, settings, graph, design_width)
    fallbacks = np.array(seasons.fallbacks, np.int64)
    return Plan(for_kernels, tuning.for_kernels(), graph, one_step, direct, _direct_models(settings), fallbacks)


def _direct_models(settings: Settings) -> NDArray[np.void]:
    """Space the direct models' horizons geometrically, from 2 to the model's horizon."""
    tuning = settings.tuning
    furthest = min(max(settings.horizon, tuning.min_direct_horizon), tuning.max_direct_horizon)
    count = ceil(log(furthest / 2, tuning.horizon_ratio) - 1e-9) + 1
    horizons = np.geomspace(2, furthest, count).round().astype(np.int64)
    return schedule_table(horizons, -(-horizons // tuning.max_pending))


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

# What `breaks` tracks.
BREAK = record(
    "length",  # The number of readings in the open break, or zero.
    "has_jumped",  # Whether the series jumped away from its baseline, and has yet to come back.
    "follows_line",  # Whether it goes on while its readings fit a line, however near the baseline they come.
    "moves",  # How many of them differed from the one before.
    "distance",  # The largest distance of one of them from the baseline.
    "residual",  # The residual that was expected when it began.
    "variance",  # S before the break.
    # Sums over the readings that moved, of what was expected of the old series (x) and of the reading less it (y).
    *("sum_x", "sum_y", "sum_xx", "sum_xy", "sum_yy"),
    "burst",  # The size of recent breaks that passed.
    "last_burst",  # What that was after the last of them, before it began to fade.
    "last_shift",  # The size of the last lasting step.
    "sentinel",  # A hash of the last absurd reading.
    "smallest",  # The smallest recent magnitude, other than zero.
    "youth",  # How many times the series has changed its value, up to a limit.
    "quiet_moves",  # How many changes in a row have been tiny beside the scale.
    "recentred",
    "request",  # What the kernel asks Python to do to the series.
)
# Evidence about the values that a series can take.
SUPPORT = record(
    "age",  # The number of steps since the first reading.
    "count",
    "floor_evidence",  # The log Bayes factor for a floor at zero.
    "has_fractions",
    "mean",
    "noise",  # Half the mean square of the change between readings.
    "last",
    "returns",  # The mean of the readings' negative parts.
)
# What `zeros` tracks.
ZEROS = record(
    "longest_run",  # The longest run of zeros that has ended.
    "missed",  # How many zeros of the latest run came when the series should have been well above zero.
    "recently_missed",  # The most that an earlier run has had, which fades within a few seasons.
    "zero_share",  # The share of recent readings that were zero.
    "onsets",  # A discounted count of the times that it rose from zero unexpectedly.
    "onset_size",  # The geometric mean of the readings then.
    "running_size",  # The same of its positive readings since the first of those times.
    "busy_steps",  # How many readings came at times when the profile was about that high.
    "busy_zero_share",  # The share of those that were zero.
)
# A regressor that is known ahead.
KNOWN = record(
    *("count", "mean", "variance"),
    *("centre", "unit"),  # These are fixed early, so that coefficients keep their meaning.
    "is_continuous",  # Whether it has had more than two values.
    *("last", "other"),  # Those two. They stay if it was learned from as a flag, and otherwise end up equal.
    "has_other_than_one",  # Whether any value but 1 has been given.
    *("fast", "slow"),  # Its smoothed copies.
)

# The arrays that are stored under another name than they have here.
STORED_NAMES = {
    "features": "memory",
    "direct_noise": "layer_noise",
    "direct_mean": "layer_mean",
    "direct_covariance": "layer_covariance",
    "cycle_mean": "today",
    "cycle_count": "today_count",
}


class NetworkState(NamedTuple):
    """All that the network model has learned. The first axis of every array but `clock` runs over the series."""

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
    # Format 1 has none of the following.
    breaks: NDArray[np.void]
    support: NDArray[np.void]
    zeros: NDArray[np.void]
    known: NDArray[np.void]  # [series, regressor]
    # [series, part of the cycle]: bit i is set if a reading there was suspect i cycles ago.
    suspect_cycles: NDArray[np.uint16]


def network_layout(plan: Plan, count: int) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each array, for `count` of the series."""
    settings, tuning, nodes = plan.settings, plan.tuning, plan.graph.nodes
    width, direct_width = plan.one_step.prior.shape[1], plan.direct.prior.shape[1]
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
        "breaks": ((count,), BREAK),
        "support": ((count,), SUPPORT),
        "zeros": ((count,), ZEROS),
        "known": ((count, settings.known), KNOWN),
        "suspect_cycles": ((count, min(settings.slots, int(tuning.max_suspect_parts))), np.uint16),
    }


def initial_network_state(plan: Plan, series: Ints) -> NetworkState:
    """The state of some series before any reading."""
    state = NetworkState(**{name: np.zeros(*form) for name, form in network_layout(plan, len(series)).items()})
    is_parent = np.arange(state.link_mean.shape[2]) < plan.graph.nodes["parents"][series, None, None]
    set_diagonals(state.covariance, plan.one_step.prior[series])
    set_diagonals(state.direct_covariance, plan.direct.prior[series, None])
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
    "trend",  # The part of the baseline that is due to its trend.
    "seasonal",  # Whether the baseline comes from the profile.
    "has_own_slot",  # Whether this very slot has had a reading on any type of day.
    "weight",  # The weight of this step in learning, which is below 1 where the profile is borrowed.
    "shift",
    "residual_mean",
    "variance_law",  # k
    "marginal_variance",
    "average_less_mean",  # How far the average of all the members lies from this mean.
    "unbroken_average",  # What the members expect of the series as it was before any open break, or NaN.
    "is_off_season",  # Whether the series has an off season, and was zero in this week of last year.
    "own_noise",  # The part of that variance that is not inherited from the parents.
    # The forecast given what has been read of the parents.
    "q",
    "parent_variance",  # The variance inherited from parents that have not been read.
    "conditional_mean",
    "variance",  # S, given the earlier members in the case of a matrix-normal component.
    # The reading.
    "reading",  # The reading in the data's own units, even if it is set aside, or NaN if an event has moved it.
    "accepted",  # The reading less the effects of events, or NaN if it is missing or set aside.
    "value",  # The same, but with the nowcast in place of NaN.
    "error",  # The error for the variance to learn from, or NaN.
    "updates_coefficients",
    "is_special",  # Whether it is a holiday, or a known regressor has a rare value.
    "may_close",  # Whether a zero would be no surprise, because of a holiday or a flag that may mean a closure.
    "is_closed",  # Whether it is a zero at a time when the series is always zero.
    "is_disturbed",  # Whether an event has moved the series.
    "for_members",  # The value for the other members of the average, who are robust enough to see outliers.
    *("slot", "kind"),  # Its place in the profile.
    "recurs",  # Whether the reading would be suspect, had the same not happened at this time twice before.
    "renews_slot",  # Whether it is therefore to replace its slot of the profile.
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
    design: Floats  # [series, column]: a plain DLM's calendar, trend and known regressors.
    known: Floats  # [series, regressor, 3]: a known regressor in some step, and its two smoothed copies.
    saved_features: Floats  # A plain DLM's features, while a forecast runs them forward.
    link_weights: Floats  # The coefficient of each link, in the series' own units.
    covariances: Floats  # One for each pair of `GraphTables`.
    deviations: Floats  # Each series' deviation from its marginal mean.
    effects: Floats  # What events add to each series in this step.
    future_effects: Floats  # A copy of `NetworkState.effects` that a forecast can run forward.
    row: Floats  # The next four serve one regression at a time.
    row_units: Floats
    gain: Floats
    growth: Floats
    share_basis: Floats  # A one, and then the spline basis of the time of day.
    kernel_weights: Floats  # The smoothing weights of the slots around the current one.
    swept: Floats  # A matrix-normal component's S, while it is swept.


# The network model's arrays, as `step` hands them over.
NetworkArrays = tuple[Plan, NetworkState, Workspace]


def new_workspace(plan: Plan) -> Workspace:
    settings, (count, width) = plan.settings, plan.one_step.prior.shape
    group = int(plan.graph.nodes["group_size"].max(initial=0))
    widest = max(width, plan.direct.prior.shape[1], group)
    return Workspace(
        current=np.zeros(count, CURRENT),
        regressors=np.zeros((count, width)),
        units=np.zeros((count, width)),
        gains=np.zeros((count, width)),
        design=np.zeros((count, settings.first_parent_column - settings.first_design_column)),
        known=np.zeros((count, settings.known, 3)),
        saved_features=np.zeros((0 if settings.has_baseline else count, settings.channels, settings.features)),
        link_weights=np.zeros(len(plan.graph.links)),
        covariances=np.zeros(len(plan.graph.first_lookup)),
        deviations=np.zeros(count),
        effects=np.zeros(count),
        future_effects=np.zeros((count, settings.features)),
        row=np.zeros(widest),
        row_units=np.zeros(widest),
        gain=np.zeros(widest),
        growth=np.zeros(widest),
        share_basis=np.ones(1 + settings.share_spline),
        kernel_weights=np.zeros(KERNEL_SLOTS),
        swept=np.zeros((group, group)),
    )
