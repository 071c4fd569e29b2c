"""The members of a series' average, and the arrays that hold what they have learned.

No one form suits every series, so each series runs several, and `averaging` weights them by their errors. They are,
in this order:

- the network model, which regresses a series on others;
- a running mean, two running medians and the last reading;
- in a large set of neighbours, the neural network that they share (`pooled`);
- a long autoregression, for cycles that follow no clock (`lattice`);
- structural DLMs with a level, a slope, an AR(1), seasons, holidays and known regressors (`structural`);
- for long seasons, two regressions on seasonal lags (`seasonal_lags`);
- for days and weeks, the same date in earlier years (`anniversaries`), whose weight depends on the time of year.
  Where a series rests at zero for part of each year, `off_season` moves the average in a like way.

The DLMs and the regressions come in an additive and a multiplicative form, which differ only in how the readings are
transformed. All that the members keep is in transformed units, so a change of a series' unit or origin changes only the
transforms.
"""

import itertools
from math import asinh, gcd, sinh
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined
from tsindex.dlm.tiles import cell_of, padded, set_diagonals
from tsindex.forecasting.adaptive.calendar import (
    DATES,
    HOLIDAY_NUMBERS,
    LagTable,
    days_in_step,
    design_columns,
    lag_tables,
)
from tsindex.forecasting.adaptive.known import BASIS_NAMES
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, HOUR_SECONDS, Settings
from tsindex.forecasting.adaptive.state import Plan, record, schedule_table
from tsindex.forecasting.adaptive.terms import HOLIDAY_SHARE, CalendarColumn, has_design
from tsindex.forecasting.adaptive.tuning import Tuning

NETWORK, RUNNING_MEAN, SHORT_MEDIAN, LONG_MEDIAN, LAST_READING, POOLED, LATTICE, FIRST_STRUCTURAL = range(8)
# Structural DLMs and regressions on seasonal lags alternate between these transforms.
ADDITIVE, MULTIPLICATIVE = range(2)
# The first coefficients of a structural DLM, which are the only ones that G moves. The calendar's come next.
LEVEL, SLOPE, AUTOREGRESSION, DYNAMIC_COLUMNS = range(4)
# A regression on seasonal lags has this many tables and regressors.
TABLES, LAG_COLUMNS = 4, 12
# What the long autoregression keeps for each lag.
BACKWARD_ERROR, CORRELATION, POWER = range(3)
# The multiplicative transform is asinh(y / unit): a logarithm well above the unit, but defined at zero and below it.
# The unit is the series' first size divided by this.
SIZE_IN_UNITS = 8.0
# Large errors of small counts and of special days are no outliers. They count as normal, which is this Student-t.
NORMAL_DOF = 1e9
# The code of a departure on a date that has had no reading.
UNSEEN = -128

_GOLDEN_SECTION = 0.382
_RUNNING_MEANS = 3
_YEARS_KEPT, _WEEKS = 3, 52


class MemberPlan(NamedTuple):
    """Everything about the members that no reading changes."""

    priors: Floats
    """The prior weight of each member, which is zero for one that is absent. There are none without an average."""
    horizons: NDArray[np.void]
    """The scored horizons."""
    schedules: NDArray[np.void]
    """The same, and after them the spot check."""
    overlaps: Floats
    """How many errors at each of those horizons are worth one."""
    fractions: Floats
    """For each step ahead: how far it lies from the scored horizon below it to the next."""
    evolution: Floats
    """The part of the structural DLMs' G that is not the identity."""
    structural_prior: Floats
    """[DLM, column]"""
    structural_drift: Floats
    """The diagonal of each structural DLM's W."""
    holiday_share_column: int
    """The place of `HOLIDAY_SHARE` in a row of the calendar's design, or -1."""
    is_seasonal_column: NDArray[np.bool_]
    """Which columns of that row make up a day's usual value, together with the level."""
    weekday_columns: Ints
    """The columns of a structural DLM that hold the weekdays' effects, if its steps are days."""
    first_known_column: int
    known_sizes: tuple[int, int]
    """The number of basis functions of a known regressor, and of copies of them."""
    needs_known: bool
    """Whether the DLMs are useless where known regressors are not given, because no average has their daily cycle."""
    tables: NDArray[np.void]
    """The tables of seasonal lags, with the fields of `LagTable`."""
    lag_prior: Floats
    """The prior variances of a regression on them."""
    days_in_step: int
    """Zero for a model without `anniversaries`."""
    anniversary_horizon: int
    """The scored horizon at which that member is judged, or -1. It is the furthest with a forecast of every step."""


def build_member_plan(settings: Settings, plan: Plan, *, has_pools: bool) -> MemberPlan:
    tuning, step, columns = settings.tuning, settings.step_seconds or np.inf, design_columns(settings)
    tables = lag_tables(settings) if settings.uses("average") else []
    known_sizes = len(BASIS_NAMES) - 2, 1
    if step < DAY_SECONDS:
        interacts = plan.settings.known <= tuning.max_interacting and settings.seasonal and not settings.period
        known_sizes = len(BASIS_NAMES), 3 if interacts else 1
    known = plan.settings.known * known_sizes[0] * known_sizes[1]
    prior, drift = _structural_variances(settings, columns, known, has_tables=bool(tables))
    priors = [
        tuning.network_prior,
        *[tuning.simple_prior] * 3,
        tuning.last_reading_prior,
        tuning.pooled_prior * has_pools,
        tuning.lattice_prior,
        *[1.0] * (len(prior) + 2 * bool(tables)),
        *[0.0] * bool(days_in_step(settings)),
    ]
    schedules = _schedules(settings, plan)
    horizons = schedules[:-1]
    steps = np.arange(1, horizons["horizon"][-1] + 1)
    return MemberPlan(
        priors=np.array(priors if settings.uses("average") else []),
        horizons=horizons if settings.uses("average") else horizons[:0],
        schedules=schedules if settings.uses("average") else schedules[:0],
        overlaps=(horizons["horizon"] / horizons["stride"]) ** tuning.overlap_power,
        fractions=np.interp(steps, horizons["horizon"], np.arange(len(horizons))) % 1,
        evolution=np.array([[1, 1, 0], [0, 1, 0], [0, 0, tuning.autoregression]], float),
        structural_prior=prior,
        structural_drift=drift,
        holiday_share_column=next((at for at, column in enumerate(columns) if column.name == HOLIDAY_SHARE), -1),
        is_seasonal_column=np.array([column.term != "holidays" for column in columns], bool),
        weekday_columns=DYNAMIC_COLUMNS
        + np.flatnonzero([column.term == "weekly" and step >= DAY_SECONDS for column in columns]),
        first_known_column=DYNAMIC_COLUMNS + len(columns),
        known_sizes=known_sizes,
        needs_known=bool(step < DAY_SECONDS),
        tables=np.array(tables, record(*LagTable._fields)),
        lag_prior=np.where(np.arange(LAG_COLUMNS) == TABLES - 1, tuning.last_table_prior, float(tuning.lag_prior)),
        days_in_step=days_in_step(settings),
        anniversary_horizon=int(np.flatnonzero(horizons["stride"] == 1)[-1]) if days_in_step(settings) else -1,
    )


def _structural_variances(
    settings: Settings, columns: list[CalendarColumn], known: int, *, has_tables: bool
) -> tuple[Floats, Floats]:
    """Choose the structural DLMs, and return their prior and evolution variances as [DLM, column].

    They have these calendar columns, and then `known` columns of known regressors.
    """
    tuning, step = settings.tuning, settings.step_seconds or np.inf
    size = padded(DYNAMIC_COLUMNS + len(columns) + known)
    limits.check("the number of a series' regressors", size, limits.REGRESSORS, "use fewer known regressors")
    drift_share, growth_prior = 1.0, 0.0
    if not (settings.uses("average") and has_design(settings)):
        variants = []
    elif has_tables:
        variants, drift_share = [tuning.intraday_variant], min(step / HOUR_SECONDS, 1.0)
    elif step < 7 * DAY_SECONDS and settings.seasonal and not settings.period:
        variants, growth_prior = [tuning.daily_variant], tuning.daily_growth_prior
    else:
        variants = list(tuning.short_variants[: max(tuning.structural_cells // cell_of(size, 0), 1)])

    prior, drift = np.zeros((2, 2 * len(variants), size))
    for dlm, (variant, transform) in enumerate(itertools.product(variants, (ADDITIVE, MULTIPLICATIVE))):
        level_drift, slope_prior, ar_drift, seasonal_prior, seasonal_drift = variant
        slope_prior += growth_prior * (transform == MULTIPLICATIVE)
        own_prior = [tuning.level_prior, slope_prior * settings.uses("trend"), ar_drift]
        own_prior += [seasonal_prior * column.prior for column in columns] + [tuning.known_prior] * known
        shares = [column.drift for column in columns] + [1.0] * known
        own_drift = [level_drift * drift_share, 0.0, ar_drift]
        own_drift += [seasonal_drift * drift_share * share for share in shares]
        prior[dlm, : len(own_prior)], drift[dlm, : len(own_drift)] = own_prior, own_drift
    return prior, drift


def _schedules(settings: Settings, plan: Plan) -> NDArray[np.void]:
    """When forecasts are issued for each scored horizon, and then for the spot check.

    Each stride is a multiple of the direct model's, whose forecasts are scored too. The multiples share no factor with
    a day's hours or a week's days, so that every season gets scored.
    """
    direct = plan.direct_models
    least = direct["horizon"] / direct["stride"] / settings.tuning.max_member_pending
    multiples = np.array([1, 5, 11, 23])
    strides = direct["stride"] * multiples[np.searchsorted(multiples[:-1], least)]
    # A cycle that fits the last gap a whole number of times is out of phase at its golden section.
    near, far = direct["horizon"][-2:].tolist()
    spot_check = round(near + (far - near) * _GOLDEN_SECTION)
    spot_check_stride = next(stride for stride in itertools.count(spot_check) if gcd(stride, 24 * 7) == 1)
    return schedule_table([1, *direct["horizon"], spot_check], [1, *strides, spot_check_stride])


MEMBER_SERIES = record(
    "age",  # The number of steps since the members started.
    "count",  # The number of readings in them.
    "probation",  # The number of steps until the members get any weight.
    "running_mean",
    "short_median",
    "long_median",
    "spot_checks",  # How many have been scored.
    "holiday_spread",  # The further factor on the intervals of holidays.
    "slow_mean",  # The long autoregression works on deviations from this.
)
RUNNING = record("mean", "loss")
TRANSFORM = record("origin", "unit")  # The unit is negative if the series' sign has flipped.
# How the average has done at one horizon.
CALIBRATION = record(
    "count",
    "loss_unit",  # A recent loss, by which the members' losses are divided.
    "loss",  # The average's own loss, on the same footing as the members'.
    *("below", "above"),  # The factors on the two sides of its intervals.
    *("mean_error", "mean_square", "mean_sd", "mean_forecast"),
)
NOISE = record("variance", "count")
HOLIDAY_EFFECT = record("correction", "count", dtype="f4")
# What `off_season` remembers besides its weeks and weekdays.
OFF_SEASON = record(
    "week",  # The week of the year that is being read, with the sum and the number of its days so far.
    "sum",
    "days",
    "actual",  # Running means of the latest sizes, and of what earlier years gave for them.
    "expected",
    "contrary_days",  # For how long the readings have gone on out of season, or stayed at zero in season.
)

# What `anniversaries` remembers besides its dates.
ANNIVERSARY = record(
    "count",
    "level",  # A slow level, which a feature of some weeks hardly moves.
    "excess",  # How far the latest departures have been above those of earlier years.
    "misfit",  # The mean size of its latest errors, in the residuals' scale.
)
# What a regression on seasonal lags remembers besides its tables.
LAG_MEMORY = np.dtype(
    [
        ("value", "f8"),
        ("last_residual", "f8"),  # The residual before the latest.
        ("fast_average", "f8"),
        ("slow_average", "f8"),
        ("level", "f8"),  # The mean of the table of averages.
        ("amplitude", "f8"),  # Its mean distance from that level.
        ("noise", "f8"),  # The readings' mean distance from it.
        ("mean_spread", "f8"),
        ("entries", "f8", TABLES),  # What each table said of the latest step.
    ]
)


class MemberState(NamedTuple):
    """All that the members have learned. The first axis of every array runs over the series."""

    members: NDArray[np.void]
    transforms: NDArray[np.void]  # [series, transform]
    running_means: NDArray[np.void]  # [series, memory], from the shortest memory to the longest.
    recent: NDArray[np.float32]  # The latest readings, for the running medians.
    lattice: NDArray[np.float32]  # [series, 3, lag]
    losses: NDArray[np.float32]  # [series, horizon, member]
    spot_check_losses: NDArray[np.float32]  # [series, member]
    weights: NDArray[np.float32]
    calibration: NDArray[np.void]  # [series, horizon]
    # [series, forecast, member]: forecasts that await scoring, without the effect of known regressors. After the
    # members comes the network model's standard deviation, which is zero where there is no forecast.
    member_pending: NDArray[np.float32]
    structural_mean: Floats  # [series, DLM, column]
    structural_covariance: Floats
    structural_noise: NDArray[np.void]
    holiday_effects: NDArray[np.void]  # [series, DLM, holiday]
    lag_tables: NDArray[np.float32]  # [series, transform, slot], with NaN for a slot that has had no reading.
    lag_spreads: NDArray[np.float32]  # [series, transform, slot]: the mean absolute residual in each slot of the cycle.
    lag_memory: NDArray[np.void]  # [series, transform]
    lag_mean: Floats  # [series, transform, horizon, column]
    lag_covariance: Floats
    lag_noise: NDArray[np.void]
    lag_pending: NDArray[np.float32]  # [series, transform, forecast, column]: the regressors, and then their base.
    anniversaries: NDArray[np.void]
    date_departures: NDArray[np.int8]  # [series, date, year], with the latest year first.
    date_evidence: NDArray[np.float32]  # [series, week of the year]
    off_seasons: NDArray[np.void]  # [series, 1], or empty like the next three if there are no `anniversaries`.
    off_season_advantage: NDArray[np.float32]  # [series, scored horizon, 1]
    week_sizes: NDArray[np.uint8]  # [series, week of the year, year], with the latest year first.
    weekday_sizes: NDArray[np.float32]  # [series, weekday]


def member_layout(settings: Settings, members: MemberPlan, count: int) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each array, for `count` of the series."""
    horizons, size = len(members.horizons), len(members.priors)
    pending, lag_pending = (int(table["pending"].sum()) for table in (members.schedules, members.horizons))
    dlms, width = members.structural_prior.shape
    lags = count, 2 if len(members.tables) else 0
    has_holidays = settings.holidays and settings.step_seconds == DAY_SECONDS and settings.uses("holidays")
    holidays = HOLIDAY_NUMBERS if has_holidays else 0
    return {
        "members": ((count,), MEMBER_SERIES),
        "transforms": ((count, 2), TRANSFORM),
        "running_means": ((count, _RUNNING_MEANS if size else 0), RUNNING),
        "recent": ((count, int(settings.tuning.long_window) if size else 0), np.float32),
        "lattice": ((count, 3, int(settings.tuning.lattice_lags) if size else 0), np.float32),
        "losses": ((count, horizons, size), np.float32),
        "spot_check_losses": ((count, size), np.float32),
        "weights": ((count, horizons, size), np.float32),
        "calibration": ((count, horizons), CALIBRATION),
        "member_pending": ((count, pending, size + 1), np.float32),
        "structural_mean": ((count, dlms, width), float),
        "structural_covariance": ((count, dlms, cell_of(width, 0)), float),
        "structural_noise": ((count, dlms), NOISE),
        "holiday_effects": ((count, dlms, holidays), HOLIDAY_EFFECT),
        "lag_tables": ((*lags, int(members.tables["slots"].sum())), np.float32),
        "lag_spreads": ((*lags, int(members.tables["slots"][:1].sum())), np.float32),
        "lag_memory": (lags, LAG_MEMORY),
        "lag_mean": ((*lags, horizons, LAG_COLUMNS), float),
        "lag_covariance": ((*lags, horizons, cell_of(LAG_COLUMNS, 0)), float),
        "lag_noise": ((*lags, horizons), NOISE),
        "lag_pending": ((*lags, lag_pending, LAG_COLUMNS + 1), np.float32),
        "anniversaries": ((count,), ANNIVERSARY),
        "date_departures": ((count, DATES if members.days_in_step else 0, _YEARS_KEPT), np.int8),
        "date_evidence": ((count, _WEEKS if members.days_in_step else 0), np.float32),
        "off_seasons": ((count, min(members.days_in_step, 1)), OFF_SEASON),
        "off_season_advantage": ((count, len(members.horizons), min(members.days_in_step, 1)), np.float32),
        "week_sizes": ((count, _WEEKS if members.days_in_step else 0, 2), np.uint8),
        "weekday_sizes": ((count, len(members.weekday_columns) if members.days_in_step == 1 else 0), np.float32),
    }


def initial_member_state(settings: Settings, members: MemberPlan, series: Ints) -> MemberState:
    """The state of some series before any reading."""
    state = MemberState(
        **{name: np.zeros(*form) for name, form in member_layout(settings, members, len(series)).items()}
    )
    state.weights[:, :, : NETWORK + 1] = state.calibration["below"] = state.calibration["above"] = 1
    set_diagonals(state.structural_covariance, members.structural_prior)
    set_diagonals(state.lag_covariance, members.lag_prior)
    state.lag_tables[:] = state.lag_pending[..., -1] = np.nan
    state.lag_mean[..., TABLES] = settings.tuning.lag_persistence
    state.date_departures[:] = UNSEEN
    return state


def transform_members(state: MemberState, series: Ints, factor: Floats, shift: Floats) -> None:
    """Change the members of some series to what they would be had every reading y been factor * y + shift."""
    origin, unit = state.transforms["origin"], state.transforms["unit"]
    origin[series] = factor[:, None] * origin[series] + shift[:, None]
    unit[series] *= factor[:, None]
    state.member_pending[series] = 0
    flipped, own = series[factor < 0], state.calibration
    own["below"][flipped], own["above"][flipped] = own["above"][flipped], own["below"][flipped]
    own["mean_error"][flipped] *= -1


class MemberWorkspace(NamedTuple):
    """Scratch arrays. All but the first serve one series at a time."""

    pooled_forecasts: Floats  # [series, ahead], which `pooled` fills.
    forecasts: Floats  # Each member's forecast.
    known_effects: Floats  # The part of each structural DLM's forecast that is due to known regressors.
    calendar_effects: Floats  # The same for the calendar terms.
    weights: Floats
    order: Ints
    row: Floats  # A structural DLM's F.
    lag_row: Floats
    gain: Floats
    growth: Floats
    no_growth: Floats
    evolving: Floats
    reflections: Floats  # The long autoregression's coefficients.
    forward_errors: Floats
    backward_errors: Floats


# The members' arrays, as `step` hands them over.
MemberArrays = tuple[MemberPlan, MemberState, MemberWorkspace]


def new_member_workspace(tuning: Tuning, members: MemberPlan, pooled_forecasts: Floats) -> MemberWorkspace:
    size, (dlms, width) = len(members.priors), members.structural_prior.shape
    return MemberWorkspace(
        pooled_forecasts=pooled_forecasts,
        forecasts=np.zeros(size),
        known_effects=np.zeros(max(dlms, 2)),
        calendar_effects=np.zeros(max(dlms, 2)),
        weights=np.zeros(size),
        order=np.zeros(size, np.int64),
        row=np.zeros(width),
        lag_row=np.zeros(LAG_COLUMNS),
        gain=np.zeros(max(width, LAG_COLUMNS)),
        growth=np.zeros(LAG_COLUMNS),
        no_growth=np.zeros(width),
        evolving=np.zeros((DYNAMIC_COLUMNS, DYNAMIC_COLUMNS)),
        reflections=np.zeros(tuning.lattice_lags),
        forward_errors=np.zeros(tuning.lattice_lags),
        backward_errors=np.zeros(tuning.lattice_lags),
    )


@inlined
def transform_of(member: int) -> int:
    return ADDITIVE if member < FIRST_STRUCTURAL else (member - FIRST_STRUCTURAL) % 2


@inlined
def to_units(state: MemberState, series: int, transform: int, value: float) -> float:
    own = state.transforms[series, transform]
    scaled = float((value - own["origin"]) / own["unit"])
    return asinh(scaled) if transform == MULTIPLICATIVE else scaled


@inlined
def from_units(state: MemberState, series: int, transform: int, value: float) -> float:
    own = state.transforms[series, transform]
    scaled = sinh(min(max(value, -60.0), 60.0)) if transform == MULTIPLICATIVE else value
    return float(own["origin"] + own["unit"] * scaled)
