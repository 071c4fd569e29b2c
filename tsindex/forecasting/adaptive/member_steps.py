"""Runs all the members of one series: each forecasts a step, and each learns from a reading.

The network model and the pool have run before this, and only their forecasts are collected here. The other members
forecast in transformed units and without the effects of known regressors, because a forecast that awaits scoring must
not depend on values that may be revised. `finish_forecast` adds those effects and undoes the transform.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive import anniversaries, known, lattice, off_season, seasonal_lags, structural
from tsindex.forecasting.adaptive.calendar import FIRST_HOLIDAY, Calendar
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    FIRST_STRUCTURAL,
    LAST_READING,
    LONG_MEDIAN,
    MULTIPLICATIVE,
    NETWORK,
    NORMAL_DOF,
    POOLED,
    RUNNING_MEAN,
    SHORT_MEDIAN,
    SIZE_IN_UNITS,
    MemberArrays,
    MemberState,
    from_units,
    to_units,
    transform_of,
)
from tsindex.forecasting.adaptive.state import NetworkArrays, NetworkState
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.tuning import Tuning

# The pending place of a forecast that no regression will learn from.
NOT_KEPT = -1


class Target(NamedTuple):
    """A step to forecast."""

    row: int
    """Its row of the calendar."""
    ahead: int
    """Its horizon less one."""
    scored: int
    """The number of the last scored horizon up to it."""
    fraction: float
    """How far it lies from that horizon towards the next."""
    ar_share: float
    """The share of a structural DLM's AR(1) that is left by then."""


@inlined
def load_known(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, values: Floats, series: int, row: int, ahead: int
) -> bool:
    """Put a step's known regressors into F, and their effects into the workspace. Returns whether they were given."""
    plan, network_state, network_work = network
    members, state, work = arrays
    if plan.settings.known == 0:
        return True
    is_complete = known.load(plan, network_state, network_work, values, series, row, ahead)
    basis, phase = work.row[members.first_known_column :], calendar.phase[row + ahead]
    known.fill_basis(plan, network_state, network_work, series, phase, members.known_sizes, basis)
    design, holiday = calendar.design[row + ahead], calendar.holiday[row + ahead]
    if structural.is_closed_holiday(plan.tuning, members, state, series, design, holiday):
        for column in range(len(basis)):  # A promotion sells nothing in a shop that is shut.
            basis[column] = 0.0
    structural.find_known_effects(members, state, work, series)
    return is_complete


@inlined
def flag_may_close(network: NetworkArrays, arrays: MemberArrays, values: Floats, series: int, row: int) -> bool:
    """Whether a step has a raised flag that could explain a zero. One that is known to raise the series cannot."""
    plan, network_state, _ = network
    for number in range(plan.settings.known):
        if known.is_raised(network_state, values, series, row, number):
            value = known.given(network_state, values, series, row, number)
            value = known.standardised(network_state, series, number, value)
            if not structural.raises_series(plan.tuning, arrays[0], arrays[1], series, number, value):
                return True
    return False


@inlined
def forecast(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    series: int,
    target: Target,
    network_forecast: float,
    place: int,
) -> None:
    """Set `work.forecasts` for every member but the long autoregression, which its caller iterates.

    The regressions on seasonal lags keep their regressors at the pending place `place`, unless that is `NOT_KEPT`.
    """
    members, state, work = arrays
    own, dlms, ahead = state.members[series], len(members.structural_prior), target.ahead
    work.forecasts[NETWORK] = to_units(state, series, ADDITIVE, network_forecast)
    # The network model stands in where a pool has no forecast, so that this costs the pool no weight.
    pooled = work.pooled_forecasts[series, ahead] if ahead < work.pooled_forecasts.shape[1] else np.nan
    work.forecasts[POOLED] = work.forecasts[NETWORK] if np.isnan(pooled) else to_units(state, series, ADDITIVE, pooled)
    work.forecasts[RUNNING_MEAN], work.forecasts[LAST_READING] = own["running_mean"], state.recent[series, 0]
    work.forecasts[SHORT_MEDIAN], work.forecasts[LONG_MEDIAN] = own["short_median"], own["long_median"]

    design, slots = calendar.design[target.row], calendar.table_slots[target.row]
    structural.find_calendar_effects(members, state, work, series, design, calendar.holiday[target.row])
    for number in range(dlms):
        dynamic = structural.dynamic_part(state, series, number, ahead, target.ar_share)
        work.forecasts[FIRST_STRUCTURAL + number] = dynamic + work.calendar_effects[number]
    for transform in range(state.lag_tables.shape[1]):
        base = seasonal_lags.fill_regressors(state, work, series, transform, slots)
        value = base + seasonal_lags.correction(state, work, series, transform, target.scored, target.fraction)
        work.forecasts[FIRST_STRUCTURAL + dlms + transform] = value + work.calendar_effects[transform]
        if place != NOT_KEPT:
            seasonal_lags.keep_regressors(members, state, work, series, transform, place, slots, base)
    if members.days_in_step:
        work.forecasts[-1] = anniversaries.forecast(network, arrays, calendar, series, target.row)


@inlined
def finish_forecast(arrays: MemberArrays, series: int, member: int, value: float) -> float:
    """Add the known effects to a member's forecast, and undo its transform."""
    members, state, work = arrays
    if member >= FIRST_STRUCTURAL:
        number = member - FIRST_STRUCTURAL
        value += work.known_effects[number if number < len(members.structural_prior) else transform_of(member)]
    elif member == RUNNING_MEAN:
        value += work.known_effects[ADDITIVE]
    return from_units(state, series, transform_of(member), value)


@inlined
def start(tuning: Tuning, network_state: NetworkState, state: MemberState, series: int) -> None:
    """Fix a series' transforms by its size so far."""
    channel, transforms = network_state.channels[series, 0], state.transforms[series]
    level = channel["offset"] + channel["level"]
    size = abs(level) + channel["scale"]
    transforms[ADDITIVE]["origin"], transforms[ADDITIVE]["unit"] = level, size
    transforms[MULTIPLICATIVE]["unit"] = size / SIZE_IN_UNITS
    if network_state.series[series]["updates"] > tuning.monitor_after:
        state.members[series]["probation"] = tuning.probation_steps


@inlined
def transformed(state: MemberState, series: int, reading: float) -> tuple[float, float]:
    """A reading under each transform."""
    return to_units(state, series, ADDITIVE, reading), to_units(state, series, MULTIPLICATIVE, reading)


@inlined
def remainders(arrays: MemberArrays, values: tuple[float, float]) -> tuple[float, float]:
    """What the calendar and known effects leave of a transformed reading, for the seasonal lags to forecast."""
    work = arrays[2]
    return (
        values[ADDITIVE] - work.calendar_effects[ADDITIVE] - work.known_effects[ADDITIVE],
        values[MULTIPLICATIVE] - work.calendar_effects[MULTIPLICATIVE] - work.known_effects[MULTIPLICATIVE],
    )


@inlined
def learn(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    series: int,
    row: int,
    values: tuple[float, float],
) -> None:
    """Take in a reading under each transform, or NaN for none, and move on a step.

    The workspace must hold the step's F, and its calendar and known effects.
    """
    plan, network_state, network_work = network
    members, state, work = arrays
    tuning, is_read, rest = plan.tuning, not np.isnan(values[ADDITIVE]), remainders(arrays, values)
    for transform in range(state.lag_tables.shape[1]):
        slots = calendar.table_slots[row]
        seasonal_lags.record(tuning, members, state, work, series, transform, slots, rest[transform])

    # A sharp feature looks like a fault or a break to the monitor, so the dates also keep what was set aside.
    reading = network_work.current[series]["reading"]
    if members.days_in_step and not np.isnan(reading):
        anniversaries.record(network, arrays, calendar, series, row, reading)
        off_season.record(network, arrays, calendar, series, row, reading)

    is_special = network_work.current[series]["is_special"]
    is_count = is_small_count(tuning, network_state, series)
    dof = NORMAL_DOF if is_special or is_count else tuning.structural_dof
    known_drift = known.drift_share(network_state, series)
    has_changed = network_state.series[series]["change_steps_left"] == tuning.change_quiet_steps and not is_special
    for number in range(len(members.structural_prior)):
        if is_read:
            value = values[transform_of(FIRST_STRUCTURAL + number)]
            structural.fill_holiday_share(members, state, work, series, number, calendar.design[row])
            if network_work.current[series]["recurs"] and calendar.holiday[row] < FIRST_HOLIDAY:
                structural.renew_weekday(tuning, members, state, work, series, number, value)
            if has_changed:
                structural.allow_change(tuning, state, work, series, number, value)
            structural.update(tuning, state, work, series, number, value, calendar.holiday[row], dof)
        structural.evolve(members, state, work, series, number, known_drift)

    own = state.members[series]
    if is_read:
        lattice.update(tuning, state, work, series, values[ADDITIVE])
        own["count"] += 1
        # The running mean is hard to beat on small counts, so it borrows the known effects from a structural DLM.
        _update_running_mean(tuning, state, series, values[ADDITIVE] - work.known_effects[ADDITIVE], is_count)
        _update_medians(tuning, state, series, values[ADDITIVE])
    else:
        lattice.skip(tuning, state, work, series)
    own["age"] += 1
    own["probation"] = max(own["probation"] - 1, 0.0)


@inlined
def _update_running_mean(tuning: Tuning, state: MemberState, series: int, value: float, is_count: bool) -> None:
    """Update the mean of each memory. A small count weights them by their likelihoods, and others take the shortest.

    They differ by too little for the tempered weights of the average to tell them apart.
    """
    own, means = state.members[series], state.running_means[series]
    steps, gain, best = min(own["count"], tuning.loss_steps), tuning.running_mean_gain, np.inf
    for memory in range(len(means)):
        error = value - means[memory]["mean"]
        means[memory]["mean"] += error * max(1 / (own["count"] + 1), gain)
        means[memory]["loss"] += (error * error - means[memory]["loss"]) / steps
        gain, best = gain / tuning.running_mean_ratio, min(best, means[memory]["loss"])
    own["running_mean"] = means[0]["mean"]
    if is_count and 0 < best < np.inf:
        total, weighted, prior = 0.0, 0.0, 1.0
        for memory in range(len(means)):
            weight = prior * exp(-steps / 2 * (means[memory]["loss"] / best - 1))
            total += weight
            weighted += weight * means[memory]["mean"]
            prior *= tuning.slower_mean_prior
        own["running_mean"] = weighted / total


@inlined
def _update_medians(tuning: Tuning, state: MemberState, series: int, value: float) -> None:
    own, recent = state.members[series], state.recent[series]
    for lag in range(len(recent) - 1, 0, -1):
        recent[lag] = recent[lag - 1]
    recent[0] = value
    own["short_median"] = _median(recent, int(min(own["count"], tuning.short_window)))
    own["long_median"] = _median(recent, int(min(own["count"], len(recent))))


@inlined
def _median(values: Floats, count: int) -> float:
    """The lower median of the first few values: the largest that has fewer than half of them below it."""
    median = -np.inf
    for candidate in range(count):
        below = 0
        for other in range(np.uint64(count)):
            below += values[other] < values[candidate]
        if 2 * below < count:
            median = max(median, values[candidate])
    return median
