"""Averages a series' members by how well each has forecast it, and calibrates the average's intervals.

Every member issues forecasts at a few horizons, and is scored when the readings arrive. Its weight is its prior times
a tempered likelihood of its discounted absolute errors. The weighted average, trimmed at both ends, is the median of
the forecast. The mean differs from it by the average error, where that is significant. The spread is the network
model's, which knows about levels, missing readings and parents, times a learned factor for each side.

Small counts are mostly zero or one, so their median says little. They are scored by squared errors instead, their
average is a mean, and their distribution is negative binomial.
"""

from math import exp, sqrt

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined, stage
from tsindex.forecasting.adaptive import breaks, known, multi_step, one_step, seasonal_lags, structural
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    FIRST_STRUCTURAL,
    LAST_READING,
    LONG_MEDIAN,
    MULTIPLICATIVE,
    NETWORK,
    POOLED,
    RUNNING_MEAN,
    SHORT_MEDIAN,
    SIZE_IN_UNITS,
    MemberPlan,
    MemberState,
    MemberWorkspace,
    from_units,
    to_units,
)
from tsindex.forecasting.adaptive.projection import LinearNetworks, Span
from tsindex.forecasting.adaptive.state import NetworkArrays, NetworkState
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.tuning import Tuning

# A member whose log weight is this far below the best is given none, which saves computing it.
_NEGLIGIBLE = 12.0
# Large errors of small counts and of special days are no outliers. They count as normal, which is this Student-t.
_NORMAL_DOF = 1e9

# The members' arrays, as `step` hands them over.
MemberArrays = tuple[MemberPlan, MemberState, MemberWorkspace]


@inlined
def _transform_of(member: int) -> int:
    return ADDITIVE if member < FIRST_STRUCTURAL else (member - FIRST_STRUCTURAL) % 2


@inlined
def _forecast_members(
    arrays: MemberArrays,
    calendar: Calendar,
    series: int,
    target: int,
    horizon: tuple[int, int, float, float],
    place: int,
    network_forecast: float,
) -> None:
    """Set `work.forecasts` for all members, in transformed units and without known effects.

    `target` is the calendar's row. `horizon` holds the steps after the next, the scored horizon below, the fraction of
    the way to the one above, and the share of an AR(1) that is left. Regressors are kept at `place`, unless it is -1.
    """
    (members, state, work), (ahead, scored, fraction, ar_share) = arrays, horizon
    own, dlms = state.members[series], len(members.structural_prior)
    # The network model stands in where a pool has no forecast, so that this costs the pool no weight.
    pooled = work.pooled_forecasts[series, ahead] if ahead < work.pooled_forecasts.shape[1] else np.nan
    work.forecasts[NETWORK] = to_units(state, series, ADDITIVE, network_forecast)
    work.forecasts[POOLED] = work.forecasts[NETWORK] if np.isnan(pooled) else to_units(state, series, ADDITIVE, pooled)
    work.forecasts[RUNNING_MEAN], work.forecasts[LAST_READING] = own["running_mean"], state.recent[series, 0]
    work.forecasts[SHORT_MEDIAN], work.forecasts[LONG_MEDIAN] = own["short_median"], own["long_median"]
    structural.find_calendar_effects(members, state, work, series, calendar.design[target], calendar.holiday[target])
    for number in range(dlms):
        dynamic = structural.dynamic_part(state, series, number, ahead, ar_share)
        work.forecasts[FIRST_STRUCTURAL + number] = dynamic + work.calendar_effects[number]
    for transform in range(state.lag_tables.shape[1]):
        slots = calendar.table_slots[target]
        base = seasonal_lags.fill_regressors(state, work, series, transform, slots)
        value = base + seasonal_lags.correction(state, work, series, transform, scored, fraction)
        work.forecasts[FIRST_STRUCTURAL + dlms + transform] = value + work.calendar_effects[transform]
        if place >= 0:
            seasonal_lags.keep_regressors(members, state, work, series, transform, place, slots, base)


@inlined
def _load_known(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, values: Floats, series: int, row: int, ahead: int
) -> bool:
    """Put a step's known regressors into F, and their effects into the workspace. Returns whether they were given."""
    (plan, network_state, network_work), (members, state, work) = network, arrays
    if plan.settings.known == 0:
        return True
    is_complete = known.load(plan, network_state, network_work, values, series, row, ahead)
    basis, phase = work.row[members.first_known_column :], calendar.phase[row + ahead]
    known.fill_basis(plan, network_state, network_work, series, phase, members.known_sizes, basis)
    structural.find_known_effects(members, state, work, series)
    return is_complete


@inlined
def _finish_member(arrays: MemberArrays, series: int, member: int, value: float) -> float:
    """Add the known effects to a member's forecast, and undo its transform."""
    members, state, work = arrays
    if member >= FIRST_STRUCTURAL:
        number = member - FIRST_STRUCTURAL
        value += work.known_effects[number if number < len(members.structural_prior) else _transform_of(member)]
    return from_units(state, series, _transform_of(member), value)


@inlined
def _trimmed_mean(values: Floats, weights: Floats, order: Ints, trimmed: float) -> float:
    """The weighted mean of the values that are left when a share of the weight is taken from each end."""
    count, total = 0, 0.0
    for member in range(len(values)):
        if weights[member] > 0 and np.isfinite(values[member]):
            at = count
            while at and values[order[at - 1]] > values[member]:
                order[at], at = order[at - 1], at - 1
            order[at], count, total = member, count + 1, total + weights[member]
    if count <= 1:
        return float(values[order[0] if count else NETWORK])
    low, high, reached, excess = trimmed * total, (1 - trimmed) * total, 0.0, 0.0
    centre = values[order[count // 2]]  # Summing the distances from it keeps equal values exact.
    for at in range(count):
        kept = min(reached + weights[order[at]], high) - max(reached, low)
        if kept > 0:
            excess += kept * (values[order[at]] - centre)
        reached += weights[order[at]]
    return float(centre + excess / (high - low))


@inlined
def _independent_errors(members: MemberPlan, state: MemberState, series: int, scored: int) -> float:
    schedule = members.horizons[scored]
    return float(state.calibration[series, scored]["count"] * min(schedule["stride"] / schedule["horizon"], 1.0))


@inlined
def _spread_ratio(tuning: Tuning, members: MemberPlan, state: MemberState, series: int, scored: int) -> float:
    """The average's loss over the network model's, which turns that model's spread into the average's."""
    theirs, errors = state.losses[series, scored, NETWORK], _independent_errors(members, state, series, scored)
    ratio = min(float(state.calibration[series, scored]["loss"] / theirs), 1.0) if theirs > 0 else 1.0
    return ratio + (1 - ratio) * tuning.ratio_caution / (tuning.ratio_caution + errors)


@inlined
def _inflation(network_state: NetworkState, series: int, scored: int) -> float:
    """The network model's own factor on its standard deviation, which the average's factors replace."""
    return sqrt(
        network_state.direct_noise[series, scored - 1]["inflation"]
        if scored
        else network_state.series[series]["inflation"]
    )


@inlined
def _calibration(
    tuning: Tuning, network_state: NetworkState, arrays: MemberArrays, series: int, scored: int
) -> tuple[float, float, float, float]:
    """What has been learned about the average's errors at a scored horizon.

    Returns:
        The spread below the median, the spread above it and the distance from it to the mean, all in the network
        model's standard deviations, and a count's variance over its mean.
    """
    members, state, _ = arrays
    own, ratio = state.calibration[series, scored], _spread_ratio(tuning, members, state, series, scored)
    # So far as the average is the network model, that model's inflation holds, since it has seen more errors.
    inflation, spread = _inflation(network_state, series, scored), sqrt((own["below"] ** 2 + own["above"] ** 2) / 2)
    unit = 1 / inflation + (1 / spread - 1 / inflation) * state.weights[series, scored, NETWORK]
    doubt = tuning.short_history_steps * members.horizons[scored]["horizon"] ** tuning.short_history_power
    unit *= 1 + doubt / (state.members[series]["count"] + 2 * tuning.short_history_steps)
    errors, bias = min(_independent_errors(members, state, series, scored), 1 / tuning.bias_gain), 0.0
    if errors * own["mean_error"] ** 2 > tuning.bias_significance * own["mean_square"] > 0:
        shrinkage = 1 - tuning.bias_significance * own["mean_square"] / (errors * own["mean_error"] ** 2)
        bias = shrinkage * own["mean_error"] / own["mean_sd"]
    dispersion, caution = (
        1.0,
        1 + tuning.dispersion_caution / (state.members[series]["count"] + tuning.dispersion_caution),
    )
    for record in (
        own,
        state.calibration[series, 0],
    ):  # The first step has the most errors, and later ones are no smaller.
        if record["mean_forecast"] > 0:
            dispersion = max(dispersion, record["mean_square"] / record["mean_forecast"])
    return (
        ratio * own["below"] * unit,
        ratio * own["above"] * unit,
        bias / inflation,
        dispersion * caution,
    )


@inlined
def _disagreement(tuning: Tuning, arrays: MemberArrays, series: int, scored: int, centre: float) -> float:
    """How far the members' forecasts lie from their average, as a standard deviation for a horizon that is not scored.

    A member that is a little worse at the last scored horizon may be the best further on, so all of them count here.
    """
    members, state, work = arrays
    total = distance = 0.0
    for member in range(len(work.forecasts)):
        loss, away = float(state.losses[series, scored, member]), abs(work.forecasts[member] - centre)
        if loss > 0 and np.isfinite(away):
            weight = members.priors[member] * loss**-tuning.far_sharpness
            total, distance = total + weight, distance + weight * away
    return tuning.far_spread * distance / total if total > 0 else 0.0


@stage
def forecast(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    known_values: Floats,
    row: int,
    aheads: Span,
    networks: LinearNetworks,
) -> None:
    """Replace the network model's means in `networks` by the average's, and set the factors on its spreads."""
    (plan, network_state, network_work), (members, state, work) = network, arrays
    tuning, last = plan.tuning, len(members.horizons) - 1
    for series in range(len(state.members)):
        own, own_break = state.members[series], network_state.breaks[series]
        is_in_break = own_break["length"] > 0
        if own["count"] == 0 or own["probation"] or (is_in_break and own_break["moves"] < tuning.provisional_steps):
            continue
        stretch, shift = breaks.likeliest_change(tuning, network_state, series) if is_in_break else (1.0, 0.0)
        is_count, scored, ar_share = is_small_count(tuning, network_state, series), 0, 1 / tuning.autoregression
        furthest = last  # The horizons beyond this one have not been scored yet.
        while furthest and state.calibration[series, furthest]["count"] == 0:
            furthest -= 1
        low = high = _calibration(tuning, network_state, arrays, series, 0)
        for ahead in range(aheads[1]):
            is_complete = _load_known(network, arrays, calendar, known_values, series, row, ahead)
            ar_share *= tuning.autoregression
            if scored < last and members.horizons[scored + 1]["horizon"] <= ahead + 1:
                scored += 1
            if members.horizons[scored]["horizon"] == ahead + 1:
                low, high = high, _calibration(tuning, network_state, arrays, series, min(scored + 1, furthest))
            # At a time of day that has never been read, only the network model knows how little it knows.
            if ahead < aheads[0] or networks.common[ahead, series] > 0 or (members.needs_known and not is_complete):
                continue
            fraction = members.fractions[ahead] if scored < last else 0.0
            horizon = ahead, scored, fraction, ar_share
            _forecast_members(arrays, calendar, series, row + ahead, horizon, -1, networks.mean[ahead, series])
            work.forecasts[NETWORK] = networks.mean[ahead, series]  # Undoing the transform would round it.
            is_rare = known.is_rare(plan, network_state, known_values, series, row + ahead)
            is_special = len(members.structural_prior) > 0 and (is_rare or calendar.holiday[row + ahead] > 0)
            reach = (ahead + 1) / members.horizons[last]["horizon"]
            for member in range(len(work.weights)):
                lower = state.weights[series, min(scored, furthest), member]
                upper = state.weights[series, min(scored + 1, furthest), member]
                work.weights[member] = lower + (upper - lower) * fraction
                if is_special and member < FIRST_STRUCTURAL:
                    work.weights[member] *= tuning.blind_share
                if is_in_break:  # Only the members that have not seen the break still forecast in the old terms.
                    has_seen_it = member in (NETWORK, POOLED)
                    work.weights[member] = 0.0 if has_seen_it else work.weights[member] + exp(-_NEGLIGIBLE)
                if member != NETWORK and (work.weights[member] > 0 or reach > 1):
                    work.forecasts[member] = _finish_member(arrays, series, member, work.forecasts[member])
            centre = _trimmed_mean(work.forecasts, work.weights, work.order, tuning.trimmed_share)
            variance = networks.noise[ahead, series] if ahead else network_work.current[series]["marginal_variance"]
            if is_in_break:
                sd = abs(stretch) * network_state.channels[series, 0]["scale"]
                networks.mean[ahead, series] = stretch * centre + shift
                networks.spread_factor[ahead, series] = sd / sqrt(variance) if sd**2 > variance > 0 else 1.0
                continue

            below, above = low[0] + (high[0] - low[0]) * fraction, low[1] + (high[1] - low[1]) * fraction
            if not is_complete:  # The factors were learned from forecasts that were better informed.
                below, above = max(below, 1.0), max(above, 1.0)
            cell, factor = (ahead, series), sqrt((below * below + above * above) / 2)
            networks.mean_less_median[cell] = (low[2] + (high[2] - low[2]) * fraction) * sqrt(variance)
            networks.mean[cell] = centre + networks.mean_less_median[cell]
            networks.skew[cell] = (above - below) / (above + below) if factor > 0 else 0.0
            if reach > 1 and variance > 0:
                doubt = _disagreement(tuning, arrays, series, furthest, centre) / sqrt(variance)
                factor = sqrt(factor**2 + min(doubt * (1 - 1 / reach), factor * (reach - 1)) ** 2)
            if is_count and variance > 0:
                networks.mean[cell] = max(
                    networks.mean[cell], network_state.support[series]["mean"] * tuning.min_relative_level
                )
                networks.is_count[cell] = 1.0
                factor = sqrt(networks.mean[cell] * (low[3] + (high[3] - low[3]) * fraction) / variance)
            networks.spread_factor[cell] = factor


@inlined
def _pending_place(members: MemberPlan, scored: int, issued: int) -> int:
    """Where the forecasts that were issued at a step are kept, or -1 if none were issued then."""
    return multi_step.place_in_schedule(members.horizons[scored], issued)


@stage
def issue(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, row: int, scored: int) -> None:
    """Keep every member's forecast at a scored horizon. The direct models must have issued theirs."""
    (plan, network_state, network_work), (members, state, work) = network, arrays
    place, ahead = _pending_place(members, scored, network_state.clock[0]), members.horizons[scored]["horizon"] - 1
    if place < 0:
        return
    horizon = ahead, scored, 0.0, plan.tuning.autoregression**ahead
    for series in range(len(state.members)):
        if state.members[series]["count"] == 0:
            continue
        pending, now = state.member_pending[series, place], network_work.current[series]
        mean, weight = now["baseline"] + now["shift"] + now["residual_mean"], now["weight"]
        variance = now["marginal_variance"] / network_state.series[series]["inflation"]
        if scored:
            mean, variance, weight = multi_step.just_issued(plan, network_state, series, scored - 1)
        mean += network_state.channels[series, 0]["offset"]
        _forecast_members(arrays, calendar, series, row + ahead, horizon, place, mean)
        for member in range(len(work.forecasts)):
            pending[member] = work.forecasts[member]
        # Errors on a day that has yet to be seen say little about later ones. A year is too long to wait, though.
        is_typical = (weight == 1 and now["seasonal"]) or not len(members.tables)
        sd = sqrt(variance) / abs(state.transforms[series, ADDITIVE]["unit"])
        pending[-1] = 0.0 if network_state.breaks[series]["length"] else sd if is_typical else -sd


@stage
def update(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, known_values: Floats, row: int) -> None:
    """Score the forecasts of the current step, and let every member learn from its readings."""
    (plan, network_state, network_work), (members, state, work) = network, arrays
    tuning, dlms = plan.tuning, len(members.structural_prior)
    design, holiday, slots = calendar.design[row], calendar.holiday[row], calendar.table_slots[row]
    structural.fill_calendar(work, design)
    for series in range(len(state.members)):
        own, channel = state.members[series], network_state.channels[series, 0]
        reading = channel["offset"] + network_work.current[series]["for_members"]
        is_read = not np.isnan(reading)
        if own["count"] == 0:
            if not (is_read and channel["count"] >= tuning.averaging_after and channel["scale"] > 0):
                continue
            _start(tuning, network_state, state, series)
        is_count = is_small_count(tuning, network_state, series)
        _load_known(network, arrays, calendar, known_values, series, row, 0)
        structural.find_calendar_effects(members, state, work, series, design, holiday)
        values = to_units(state, series, ADDITIVE, reading), to_units(state, series, MULTIPLICATIVE, reading)
        remainders = (
            values[0] - work.calendar_effects[0] - work.known_effects[0],
            values[1] - work.calendar_effects[1] - work.known_effects[1],
        )
        for scored in range(len(members.horizons)):
            place = _pending_place(members, scored, network_state.clock[0] - members.horizons[scored]["horizon"] + 1)
            if place < 0 or not (is_read and plan.settings.learning and state.member_pending[series, place, -1] != 0):
                continue
            if state.member_pending[series, place, -1] > 0:
                dof = one_step.forecast_dof(plan, network_state, series)
                _score(tuning, arrays, (series, scored, place), reading, dof, is_count)
            for transform in range(state.lag_tables.shape[1]):
                where = series, transform, scored, place
                seasonal_lags.update(tuning, members, state, work, where, remainders[transform], is_count)

        for transform in range(state.lag_tables.shape[1]):
            seasonal_lags.record(tuning, members, state, work, series, transform, slots, remainders[transform])
        dof, known_drift = (
            _NORMAL_DOF if is_count or network_work.current[series]["is_special"] else tuning.structural_dof,
            known.drift_share(network_state, series),
        )
        has_changed = network_state.series[series]["change_steps_left"] == tuning.change_quiet_steps
        for number in range(dlms):
            if is_read and has_changed and not network_work.current[series]["is_special"]:
                structural.allow_change(tuning, state, work, series, number, values[number % 2])
            if is_read:
                structural.update(tuning, state, work, series, number, values[number % 2], holiday, dof)
            structural.evolve(members, state, work, series, number, known_drift)
        if is_read:
            _update_running_members(tuning, state, series, values[ADDITIVE])
        own["age"], own["probation"] = own["age"] + 1, max(own["probation"] - 1, 0.0)


@inlined
def _start(tuning: Tuning, network_state: NetworkState, state: MemberState, series: int) -> None:
    """Fix a series' transforms by its size so far."""
    channel, transforms = network_state.channels[series, 0], state.transforms[series]
    level = channel["offset"] + channel["level"]
    size = abs(level) + channel["scale"]
    transforms[ADDITIVE]["origin"], transforms[ADDITIVE]["unit"] = level, size
    transforms[MULTIPLICATIVE]["unit"] = size / SIZE_IN_UNITS
    for scored in range(state.calibration.shape[1]):
        own = state.calibration[series, scored]
        own["below"] = own["above"] = _inflation(network_state, series, scored)
    if network_state.series[series]["updates"] > tuning.monitor_after:
        state.members[series]["probation"] = tuning.probation_steps


@inlined
def _update_running_members(tuning: Tuning, state: MemberState, series: int, value: float) -> None:
    own, recent = state.members[series], state.recent[series]
    own["count"] += 1
    own["running_mean"] += (value - own["running_mean"]) * max(1 / (own["count"] + 1), tuning.running_mean_gain)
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


@inlined
def _score(
    tuning: Tuning, arrays: MemberArrays, where: tuple[int, int, int], reading: float, dof: float, is_count: bool
) -> None:
    """Update the losses, the weights and the calibration. `where` is the series, the horizon and the pending place."""
    (members, state, work), (series, scored, place) = arrays, where
    own, pending = state.calibration[series, scored], state.member_pending[series, place]
    losses, unit = state.losses[series, scored], abs(state.transforms[series, ADDITIVE]["unit"])
    for member in range(len(losses)):
        work.forecasts[member] = _finish_member(arrays, series, member, pending[member])
        work.weights[member] = state.weights[series, scored if own["count"] else 0, member]
    centre = _trimmed_mean(work.forecasts, work.weights, work.order, tuning.trimmed_share)
    error, sd, ratio = (reading - centre) / unit, pending[-1], _spread_ratio(tuning, members, state, series, scored)
    own["count"] += 1

    # Each side of the interval is nudged towards being missed by one reading in forty.
    schedule = members.horizons[scored]
    rate = tuning.tail_rate / members.overlaps[scored]
    reach = ratio * sd * sqrt(1 - 2 / dof) * one_step.upper_quantile(dof)
    own["below"] = _nudge(tuning, own["below"], -error > own["below"] * reach, rate)
    own["above"] = _nudge(tuning, own["above"], error > own["above"] * reach, rate)
    gain = max(2 / (own["count"] + 1), tuning.bias_gain)
    own["mean_error"] += (error - own["mean_error"]) * gain
    own["mean_square"] += (error * error - own["mean_square"]) * gain
    own["mean_sd"] += (sd - own["mean_sd"]) * gain
    own["mean_forecast"] += (max(centre, 0.0) / unit**2 - own["mean_forecast"]) * gain

    loss = error * error if is_count else abs(error)
    own["loss_unit"] += (loss - own["loss_unit"]) * max(2 / (own["count"] + 1), tuning.loss_unit_gain)
    if not own["loss_unit"] > 0:
        return
    gain = max(1 / own["count"], min(schedule["stride"] / tuning.loss_steps, tuning.max_loss_gain))
    own["loss"] += (min(loss / own["loss_unit"], tuning.max_loss) - own["loss"]) * gain
    for member in range(len(losses)):
        theirs = abs(reading - work.forecasts[member]) / unit
        relative = (theirs * theirs if is_count else theirs) / own["loss_unit"]
        losses[member] += ((relative if relative < tuning.max_loss else tuning.max_loss) - losses[member]) * gain
    _reweigh(tuning, arrays, series, scored, is_count)


@inlined
def _nudge(tuning: Tuning, factor: float, is_missed: bool, rate: float) -> float:
    return min(max(factor * (1 + rate * (is_missed - 0.025)), 1 / tuning.max_tail_factor), tuning.max_tail_factor)


@inlined
def _reweigh(tuning: Tuning, arrays: MemberArrays, series: int, scored: int, is_count: bool) -> None:
    members, state, work = arrays
    blended, horizons = work.weights, 0
    for member in range(len(blended)):
        blended[member] = 0.0
    for other in range(len(members.horizons)):
        horizons += state.calibration[series, other]["count"] > 0
        for member in range(len(blended)):
            blended[member] += state.losses[series, other, member]
    best = np.inf
    for member in range(len(blended)):
        own = state.losses[series, scored, member]
        blended[member] = own + (blended[member] / horizons - own) * tuning.all_horizons_share
        gives_mean = not SHORT_MEDIAN <= member <= POOLED and _transform_of(member) == ADDITIVE
        if members.priors[member] == 0 or (is_count and not gives_mean):
            blended[member] = np.inf
        best = min(best, blended[member])
    steps, total = min(state.calibration[series, 0]["count"], tuning.loss_steps), 0.0
    sharpness = tuning.sharpness * sqrt(steps) / max(best, 1 / tuning.max_loss) / (2 if is_count else 1)
    for member in range(len(blended)):
        excess = sharpness * (blended[member] - best)
        prior = tuning.count_mean_prior if is_count and member == RUNNING_MEAN else members.priors[member]
        blended[member] = prior * exp(-excess) if excess < _NEGLIGIBLE else 0.0
        total += blended[member]
    for member in range(len(blended)):
        state.weights[series, scored, member] = blended[member] / total
