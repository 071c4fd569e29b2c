"""Keeps the members' forecasts until their readings arrive, scores them, and lets the members learn.

The scored horizons are the first step and those of the direct models. Some members only interpolate between those
horizons, which goes badly wrong for a series that oscillates between them. So the members are also given a *spot check*
now and then, at a horizon within the widest gap.
"""

from math import sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, stage
from tsindex.forecasting.adaptive import (
    anniversaries,
    averaging,
    calibration,
    lattice,
    member_steps,
    multi_step,
    off_season,
    one_step,
    seasonal_lags,
    structural,
    weights,
)
from tsindex.forecasting.adaptive.baseline import clip, locate
from tsindex.forecasting.adaptive.calendar import FIRST_HOLIDAY, Calendar
from tsindex.forecasting.adaptive.member_steps import NOT_KEPT, Target
from tsindex.forecasting.adaptive.members import ADDITIVE, LATTICE, MemberArrays
from tsindex.forecasting.adaptive.multi_step import place_in_schedule
from tsindex.forecasting.adaptive.state import NetworkArrays
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.tuning import Tuning


@stage
def issue(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, known_values: Floats, row: int) -> None:
    """Keep the members' forecasts at each horizon that is due. The direct models must have issued theirs."""
    plan, network_state, network_work = network
    members, state, work = arrays
    for series in range(len(network_work.current)):
        now = network_work.current[series]
        now["unbroken_average"] = np.nan
        now["is_off_season"] = off_season.is_off_season(network, arrays, calendar, series, row)
    for number in range(len(members.schedules)):
        place = place_in_schedule(members.schedules[number], network_state.clock[0])
        if place < 0:
            continue
        ahead, is_spot_check = members.schedules[number]["horizon"] - 1, number == len(members.horizons)
        scored, fraction = (number - 2, members.fractions[ahead]) if is_spot_check else (number, 0.0)
        target = Target(row + ahead, ahead, scored, fraction, plan.tuning.autoregression**ahead)
        for series in range(len(state.members)):
            if state.members[series]["count"] == 0:
                continue
            mean, variance = _network_forecast(network, calendar, series, target)
            lattice.start_forecast(plan.tuning, state, work, series)
            for _ in range(ahead + 1):
                work.forecasts[LATTICE] = lattice.forecast_step(state, work, series)
            member_steps.forecast(network, arrays, calendar, series, target, mean, NOT_KEPT if is_spot_check else place)
            pending = state.member_pending[series, place]
            for member in range(len(work.forecasts)):
                pending[member] = work.forecasts[member]
            sd = sqrt(variance) / abs(state.transforms[series, ADDITIVE]["unit"])
            pending[-1] = 0.0 if network_state.breaks[series]["length"] else sd
            if ahead == 0:
                _tell_monitor(network, arrays, calendar, known_values, series, target, mean)


@inlined
def _tell_monitor(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    known_values: Floats,
    series: int,
    target: Target,
    network_forecast: float,
) -> None:
    """Note the average of the next step for `breaks`, and how far it lies from the network model's forecast."""
    _, network_state, network_work = network
    is_complete = member_steps.load_known(network, arrays, calendar, known_values, series, target.row, 0)
    now, centre = network_work.current[series], network_forecast
    if is_complete and not arrays[1].members[series]["probation"]:
        weights.interpolate(arrays, series, 0, 0, 0.0)
        centre, _ = averaging.average_members(network, arrays, calendar, known_values, series, target, network_forecast)
        now["unbroken_average"] = centre
        if network_state.breaks[series]["length"]:
            centre = network_forecast
        else:
            centre += averaging.yearly_lifts(network, arrays, calendar, series, target.row, 0, centre)[1]
    now["average_less_mean"] = centre - network_forecast


@inlined
def _network_forecast(network: NetworkArrays, calendar: Calendar, series: int, target: Target) -> tuple[float, float]:
    """The network model's mean, and its variance. At a scored horizon, that is without its inflation."""
    plan, state, work = network
    now, offset, horizon = work.current[series], state.channels[series, 0]["offset"], target.ahead + 1
    if horizon == 1:
        mean = now["baseline"] + now["shift"] + now["residual_mean"]
        return offset + mean, now["marginal_variance"] / state.series[series]["inflation"]
    if target.fraction == 0:
        mean, variance = multi_step.just_issued(plan, state, series, target.scored - 1)
        return offset + mean, variance
    at = locate(plan, calendar, target.row, state.clock[0] + target.ahead, work.kernel_weights)
    direct = multi_step.forecast(plan, state, work, series, at, horizon, multi_step.bracket(plan, horizon))
    return direct.mean, direct.noise


@stage
def update(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, known_values: Floats, row: int) -> None:
    """Score the forecasts of the current step, and let every member learn from its readings."""
    plan, network_state, network_work = network
    members, state, work = arrays
    tuning, design = plan.tuning, calendar.design[row]
    structural.fill_calendar(work, design)
    for series in range(len(state.members)):
        channel = network_state.channels[series, 0]
        reading = channel["offset"] + network_work.current[series]["for_members"]
        is_read = not np.isnan(reading)
        if state.members[series]["count"] == 0:
            if not (is_read and channel["count"] >= tuning.averaging_after and channel["scale"] > 0):
                continue
            member_steps.start(tuning, network_state, state, series)
            calibration.start(tuning, network_state, state, series)
        member_steps.load_known(network, arrays, calendar, known_values, series, row, 0)
        structural.find_calendar_effects(members, state, work, series, design, calendar.holiday[row])
        values = member_steps.transformed(state, series, reading)
        if plan.settings.learning:
            _score_pending(network, arrays, calendar, series, row, reading, member_steps.remainders(arrays, values))
        member_steps.learn(network, arrays, calendar, series, row, values)


@inlined
def _score_pending(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    series: int,
    row: int,
    reading: float,
    remainders: tuple[float, float],
) -> None:
    """Score each forecast that was issued for this reading, which may be NaN. The seasonal lags learn from theirs.

    A sharp feature often opens a break, so `anniversaries` is judged even where the other members are not scored.
    """
    plan, network_state, _ = network
    members, state, work = arrays
    tuning, is_count = plan.tuning, is_small_count(plan.tuning, network_state, series)
    is_holiday, judged = calendar.holiday[row] >= FIRST_HOLIDAY, (np.nan, np.nan)
    for number in range(len(members.schedules)):
        schedule = members.schedules[number]
        place = place_in_schedule(schedule, network_state.clock[0] - schedule["horizon"] + 1)
        if place < 0:
            continue
        pending = state.member_pending[series, place]
        is_scored = pending[-1] != 0 and not np.isnan(reading)
        is_judged = number == members.anniversary_horizon and pending[-2] != 0
        if not (is_scored or is_judged):
            continue
        for member in range(len(work.forecasts)):
            work.forecasts[member] = member_steps.finish_forecast(arrays, series, member, pending[member])
        if number == len(members.horizons):
            _score_spot_check(tuning, arrays, series, reading, is_count)
            continue
        centre = _average(network, arrays, series, number, is_holiday)
        if is_judged:
            judged = centre, work.forecasts[-1]
        if is_scored:
            by_anniversary, lift = averaging.yearly_lifts(network, arrays, calendar, series, row, number, centre)
            off_season.judge(network, arrays, calendar, series, row, number, centre + by_anniversary)
            _score(network, arrays, series, number, reading, centre + lift, pending[-1], is_holiday)
            for transform in range(state.lag_tables.shape[1]):
                value = remainders[transform]
                seasonal_lags.update(tuning, members, state, work, series, transform, number, place, value, is_count)
    if not np.isnan(judged[1]):
        anniversaries.judge(network, arrays, calendar.date[row], series, judged[0], judged[1])


@inlined
def _average(network: NetworkArrays, arrays: MemberArrays, series: int, scored: int, is_holiday: bool) -> float:
    """The average of the forecasts in the workspace, which were issued at a scored horizon."""
    tuning, (members, state, work) = network[0].tuning, arrays
    weighed_at = scored if state.calibration[series, scored]["count"] else 0
    weights.interpolate(arrays, series, weighed_at, weighed_at, 0.0)
    if is_holiday:
        weights.favour_structural(tuning, arrays)
    bound = averaging.plausible_bound(network, arrays, series, members.horizons[scored]["horizon"])
    return clip(weights.average(tuning, work, bound), bound)


@inlined
def _score(
    network: NetworkArrays,
    arrays: MemberArrays,
    series: int,
    scored: int,
    reading: float,
    centre: float,
    sd: float,
    is_holiday: bool,
) -> None:
    """Update the calibration, the losses and the weights of a scored horizon, from the forecasts in the workspace."""
    plan, network_state, network_work = network
    members, state, _ = arrays
    tuning, is_count = plan.tuning, is_small_count(plan.tuning, network_state, series)
    own, unit = state.calibration[series, scored], abs(state.transforms[series, ADDITIVE]["unit"])
    error = (reading - centre) / unit
    if not network_work.current[series]["is_closed"]:
        dof = one_step.forecast_dof(plan, network_state, series)
        calibration.adjust_tails(tuning, arrays, series, scored, error / sd, dof, is_holiday)
    calibration.add_error(tuning, own, error, sd, max(centre, 0.0) / unit**2)

    loss = weights.loss_of(error, is_count)
    own["loss_unit"] += (loss - own["loss_unit"]) * max(2 / (own["count"] + 1), tuning.loss_unit_gain)
    if own["loss_unit"] > 0:
        gain = max(1 / own["count"], min(members.horizons[scored]["stride"] / tuning.loss_steps, tuning.max_loss_gain))
        own["loss"] += (min(loss / own["loss_unit"], tuning.max_loss) - own["loss"]) * gain
        losses = state.losses[series, scored]
        weights.add_losses(tuning, arrays, series, losses, reading, own["loss_unit"], gain, is_count)
        weights.reweigh(tuning, arrays, series, scored, is_count)


@inlined
def _score_spot_check(tuning: Tuning, arrays: MemberArrays, series: int, reading: float, is_count: bool) -> None:
    """Update the losses of the spot check, in the unit of those at the last scored horizon."""
    state = arrays[1]
    own, loss_unit = state.members[series], state.calibration[series, -1]["loss_unit"]
    if loss_unit > 0:
        own["spot_checks"] += 1
        gain = max(1 / own["spot_checks"], tuning.max_loss_gain)
        weights.add_losses(tuning, arrays, series, state.spot_check_losses[series], reading, loss_unit, gain, is_count)
