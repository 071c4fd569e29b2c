"""Structural DLMs: a series is a level with a slope, plus an AR(1), plus calendar and known effects, plus noise.

Each DLM has fixed evolution variances, in proportion to its observation variance. The variants differ in them and in
their transform, so averaging the variants estimates both.
"""

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined
from tsindex.dlm.tiles import cell_of, get_entry, set_entry
from tsindex.forecasting.adaptive.calendar import FIRST_HOLIDAY, WEEKEND_HOLIDAY
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    AUTOREGRESSION,
    DYNAMIC_COLUMNS,
    FIRST_STRUCTURAL,
    LEVEL,
    SLOPE,
    MemberPlan,
    MemberState,
    MemberWorkspace,
    to_units,
    transform_of,
)
from tsindex.forecasting.adaptive.tuning import Tuning


@inlined
def fill_calendar(work: MemberWorkspace, design: Floats) -> None:
    """Write F into `work.row`, up to the known regressors. `fill_holiday_share` completes it for each DLM."""
    work.row[LEVEL], work.row[SLOPE], work.row[AUTOREGRESSION] = 1.0, 0.0, 1.0
    for column in range(len(design)):
        work.row[DYNAMIC_COLUMNS + column] = design[column]


@inlined
def fill_holiday_share(
    members: MemberPlan, state: MemberState, work: MemberWorkspace, series: int, number: int, design: Floats
) -> None:
    """Write into `work.row` the one regressor that differs between series and DLMs."""
    if members.holiday_share_column >= 0:
        usual = usual_value_of_holiday(members, state, series, number, design)
        work.row[DYNAMIC_COLUMNS + members.holiday_share_column] = usual


@inlined
def usual_value_of_holiday(members: MemberPlan, state: MemberState, series: int, number: int, design: Floats) -> float:
    """A DLM's level and seasons on a holiday, measured from a reading of zero. On other days this is zero."""
    if not design[members.holiday_share_column]:
        return 0.0
    mean, transform = (
        state.structural_mean[series, number],
        state.transforms[series, transform_of(FIRST_STRUCTURAL + number)],
    )
    usual = mean[LEVEL] + transform["origin"] / transform["unit"]
    for column in range(len(design)):
        if members.is_seasonal_column[column]:
            usual += design[column] * mean[DYNAMIC_COLUMNS + column]
    return float(usual)


@inlined
def find_calendar_effects(
    members: MemberPlan, state: MemberState, work: MemberWorkspace, series: int, design: Floats, holiday: int
) -> None:
    """Set each DLM's entry of `work.calendar_effects`, for a step with this row of the calendar."""
    for number in range(len(members.structural_prior)):
        work.calendar_effects[number] = _calendar_effect(members, state, series, number, design, holiday)


@inlined
def _calendar_effect(
    members: MemberPlan, state: MemberState, series: int, number: int, design: Floats, holiday: int
) -> float:
    mean, effect = state.structural_mean[series, number, DYNAMIC_COLUMNS:], 0.0
    for column in range(len(design)):
        if column == members.holiday_share_column:
            effect += usual_value_of_holiday(members, state, series, number, design) * mean[column]
        else:
            effect += design[column] * mean[column]
    if holiday and state.holiday_effects.shape[2]:
        effect += state.holiday_effects[series, number, holiday]["correction"]
    return float(effect)


@inlined
def is_closed_holiday(
    tuning: Tuning, members: MemberPlan, state: MemberState, series: int, design: Floats, holiday: int
) -> bool:
    """Whether the additive DLM expects a holiday to leave next to nothing of the day's usual value."""
    if holiday < FIRST_HOLIDAY or members.holiday_share_column < 0:
        return False
    level = state.structural_mean[series, ADDITIVE, LEVEL] - to_units(state, series, ADDITIVE, 0.0)
    left = level + _calendar_effect(members, state, series, ADDITIVE, design, holiday)
    usual = usual_value_of_holiday(members, state, series, ADDITIVE, design)
    return bool(abs(left) < tuning.closed_day_share * abs(usual))


@inlined
def find_known_effects(members: MemberPlan, state: MemberState, work: MemberWorkspace, series: int) -> None:
    """Set each DLM's entry of `work.known_effects`, from the known regressors in `work.row`."""
    for number in range(len(members.structural_prior)):
        effect = 0.0
        for column in range(members.first_known_column, len(work.row)):
            effect += work.row[column] * state.structural_mean[series, number, column]
        work.known_effects[number] = effect


@inlined
def dynamic_part(state: MemberState, series: int, number: int, ahead: int, ar_share: float) -> float:
    """A DLM's level and AR(1), `ahead` steps after the next, when `ar_share` of the AR(1) is left."""
    mean = state.structural_mean[series, number]
    return float(mean[LEVEL] + ahead * mean[SLOPE] + ar_share * mean[AUTOREGRESSION])


@inlined
def allow_change(
    tuning: Tuning, state: MemberState, work: MemberWorkspace, series: int, number: int, value: float
) -> None:
    """Make a DLM's level uncertain enough to move to a transformed reading, whose F is in `work.row`."""
    mean, variance = state.structural_mean[series, number], state.structural_noise[series, number]["variance"]
    if variance > 0:
        z2 = (value - dlm.dot(work.row, mean, len(mean))) ** 2 / variance
        state.structural_covariance[series, number, cell_of(LEVEL, LEVEL)] += min(
            tuning.change_variance * z2, tuning.level_prior
        )


@inlined
def renew_weekday(
    tuning: Tuning,
    members: MemberPlan,
    state: MemberState,
    work: MemberWorkspace,
    series: int,
    number: int,
    value: float,
) -> None:
    """Start a DLM's weekday again from a transformed reading whose F is in `work.row`, and leave the other six alone.

    The weekdays' effects are measured from their mean, so the level moves by a seventh of the change.
    """
    mean, covariance = state.structural_mean[series, number], state.structural_covariance[series, number]
    error = value - dlm.dot(work.row, mean, len(mean))
    for column in members.weekday_columns:
        if work.row[column] > 0:
            mean[column] += error
            mean[LEVEL] += error / 7
            covariance[cell_of(column, column)] += tuning.new_weekday_prior
            set_entry(covariance, column, LEVEL, get_entry(covariance, column, LEVEL) + tuning.new_weekday_prior / 7)
            covariance[cell_of(LEVEL, LEVEL)] += tuning.new_weekday_prior / 49
            if number == ADDITIVE:  # The slow level of `anniversaries` is added to this DLM's weekdays.
                state.anniversaries[series]["level"] += error / 7


@inlined
def raises_series(
    tuning: Tuning, members: MemberPlan, state: MemberState, series: int, regressor: int, value: float
) -> bool:
    """Whether the additive DLM has learned that a standardised value of a known regressor raises the series."""
    if not len(members.structural_prior):
        return False
    column = members.first_known_column + regressor * members.known_sizes[0] * members.known_sizes[1]
    coefficient, noise = state.structural_mean[series, ADDITIVE, column], state.structural_noise[series, ADDITIVE]
    variance = noise["variance"] * state.structural_covariance[series, ADDITIVE, cell_of(column, column)]
    return bool(coefficient * value > 0 and coefficient**2 > tuning.clear_effect_score**2 * variance)


@inlined
def update(
    tuning: Tuning,
    state: MemberState,
    work: MemberWorkspace,
    series: int,
    number: int,
    value: float,
    holiday: int,
    dof: float,
) -> None:
    """Learn from a transformed reading whose F is in `work.row`. Its error is Student-t with this `dof`."""
    mean, covariance = state.structural_mean[series, number], state.structural_covariance[series, number]
    noise, size = state.structural_noise[series, number], len(mean)
    is_holiday = holiday > 0 and state.holiday_effects.shape[2] > 0
    if is_holiday:
        value -= state.holiday_effects[series, number, holiday]["correction"]
    if state.members[series]["count"] == 0:
        mean[LEVEL] = value
    error = value - dlm.dot(work.row, mean, size)
    q = dlm.state_variance(covariance, work.row, work.gain, size) + 1
    weight, noise_variance = 1.0, noise["variance"]
    if noise["count"] > tuning.robust_after and noise["variance"] > 0:
        weight = min(dlm.tail_weight(error * error / (noise["variance"] * q), dof), 1.0)
    if error != 0 or noise["count"]:
        noise["count"] += 1
        gain = max(1 / noise["count"], tuning.structural_variance_gain)
        noise["variance"] += (weight * error * error / q - noise["variance"]) * gain
    if is_holiday:
        own = state.holiday_effects[series, number, holiday]
        # The correction that weekends share stands for many holidays, so no one of them may take it over.
        may_stand_out = holiday != WEEKEND_HOLIDAY and noise_variance > 0
        excess = min(own["correction"] ** 2, error * error) / noise_variance - q if may_stand_out else 0.0
        weight *= 1 - _correct_holiday(tuning, own, error, q, max(excess, 0.0))
    dlm.update(mean, covariance, work.gain, work.no_growth, error, q / weight, size)


@inlined
def _correct_holiday(tuning: Tuning, own: np.void, error: float, q: float, excess: float) -> float:
    """Give a holiday's own correction, which is a random effect, its variance's share of an error. Returns that share.

    The prior is too narrow for a holiday that is unlike the others. `excess` is the further variance that both the
    correction and the error point to. An error that would undo the correction may be one odd year. It only clears the
    count, so that it is believed if it comes again.
    """
    variance = max(1 / (1 / tuning.own_holiday_prior + own["count"]), tuning.min_own_holiday_variance)
    if excess > 0 and own["correction"] * error < 0 and own["count"]:
        own["count"] = 0
    else:
        variance += excess
        own["count"] += 1
    share = float(variance / (variance + q))
    own["correction"] += share * error
    return share


@inlined
def evolve(
    members: MemberPlan, state: MemberState, work: MemberWorkspace, series: int, number: int, known_drift: float
) -> None:
    """Move a DLM on to the next step. `known_drift` multiplies the drift of the known regressors' coefficients."""
    mean, covariance = state.structural_mean[series, number], state.structural_covariance[series, number]
    dlm.evolve(mean, covariance, members.evolution, DYNAMIC_COLUMNS, work.evolving, len(mean))
    for column in range(len(mean)):
        share = known_drift if column >= members.first_known_column else 1.0
        covariance[cell_of(column, column)] += share * members.structural_drift[number, column]
