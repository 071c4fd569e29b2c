"""The order of work in one time step: forecast, compare with the readings, learn, and move on.

Filtering, forecasting and backtesting all go through the one kernel here, so they cannot disagree.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined, kernel, stage, subroutine
from tsindex.forecasting.adaptive import (
    averaging,
    baseline,
    breaks,
    events,
    known,
    member_steps,
    monitor,
    multi_step,
    one_step,
    pooled,
    projection,
    scoring,
    support,
    zeros,
)
from tsindex.forecasting.adaptive.baseline import SeasonalTime, is_usable, locate
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.graph import sum_over_links
from tsindex.forecasting.adaptive.members import MemberArrays
from tsindex.forecasting.adaptive.monitor import SignalBuffer
from tsindex.forecasting.adaptive.pooled import PoolArrays
from tsindex.forecasting.adaptive.projection import LinearNetworks, Span
from tsindex.forecasting.adaptive.references import by_reference
from tsindex.forecasting.adaptive.results import Marginals
from tsindex.forecasting.adaptive.state import NetworkArrays, NetworkState, Plan, Workspace


class StepInputs(NamedTuple):
    readings: Floats
    known: Floats
    calendar: Calendar
    events: NDArray[np.void]


class StepOutputs(NamedTuple):
    scores: Floats
    profiles: Floats
    signals: SignalBuffer
    forecasts: Marginals
    networks: LinearNetworks


@kernel
def run_steps(
    network: NetworkArrays,
    members: MemberArrays,
    pools: PoolArrays,
    inputs: StepInputs,
    outputs: StepOutputs,
    rows: Span,
    aheads: Span,
) -> int:
    """For each of `rows`, forecast the steps `aheads` from before it, and then take in its readings if it has any.

    A long horizon is split over several calls, and only the last of them takes in the readings. Returns the row that
    was reached. That is short of the end if the buffer of signals must be emptied, or if `breaks` has left a request.
    """
    return _run_steps(
        (by_reference(network[0]), by_reference(network[1]), by_reference(network[2])),
        (by_reference(members[0]), by_reference(members[1]), by_reference(members[2])),
        (by_reference(pools[0]), by_reference(pools[1]), by_reference(pools[2])),
        by_reference(inputs),
        by_reference(outputs),
        rows,
        aheads,
    )


@subroutine
def _run_steps(
    network: NetworkArrays,
    members: MemberArrays,
    pools: PoolArrays,
    inputs: StepInputs,
    outputs: StepOutputs,
    rows: Span,
    aheads: Span,
) -> int:
    (plan, state, work), calendar = network, inputs.calendar
    for row in range(rows[0], rows[1]):
        if outputs.signals.used[0] + len(work.current) > len(outputs.signals.rows):
            return row
        step, has_effects = state.clock[0], events.any_effect(state.effects, inputs.events)
        pooled.forecast(plan.tuning, pools, calendar, row)
        _forecast(network, members, inputs, outputs, row, aheads, has_effects)
        if row >= len(inputs.readings) or aheads[1] < outputs.forecasts.mean.shape[1]:
            continue

        direct_models = len(plan.direct_models) if plan.settings.has_baseline else 0
        for model in range(direct_models):
            ahead = plan.direct_models[model]["horizon"] - 1
            target = locate(plan, calendar, row + ahead, step + ahead, work.kernel_weights)
            multi_step.issue(plan, state, work, model, target)
        scoring.issue(network, members, calendar, inputs.known, row)

        events.select(work, inputs.events, step)
        _describe_step(network, members, inputs, outputs, row)
        at = locate(plan, calendar, row, step, work.kernel_weights)
        if plan.settings.monitor:
            monitor.begin_step(plan, state, work, inputs.readings[row], at)
        _observe(plan, state, work, outputs.signals, inputs.readings[row], outputs.scores[row], has_effects)
        if plan.settings.learning:
            for rank in range(len(plan.graph.order)):
                if one_step.starts_matrix_component(plan, rank):
                    one_step.update_matrix_component(plan, state, work, rank)
            for model in range(direct_models):
                multi_step.update(plan, state, work, model)
        if len(members[0].priors):
            scoring.update(network, members, calendar, inputs.known, row)
        pooled.update(network, pools, calendar, row)

        has_request = _record(plan, state, work, inputs.readings[row], inputs.known, row, at)
        if calendar.cycle[row + 1] != calendar.cycle[row]:
            baseline.close_cycle(plan, state, at)
            monitor.close_cycle(state)
        state.clock[0] += 1
        if has_request:
            return row + 1
    return rows[1]


@inlined
def _forecast(
    network: NetworkArrays,
    members: MemberArrays,
    inputs: StepInputs,
    outputs: StepOutputs,
    row: int,
    aheads: Span,
    has_effects: bool,
) -> None:
    """Write the forecasts of the steps `aheads` from before a row, and leave the one-step model ready to read it."""
    (plan, state, work), calendar, networks = network, inputs.calendar, outputs.networks
    is_plain, averages = not plan.settings.has_baseline, len(members[0].priors) > 0
    at = _forecast_means(network, inputs, row, 0)
    if aheads[0] == 0 and (aheads[1] > 0 or averages):  # The average scores the first step, even when only filtering.
        projection.forecast_next_step(plan, state, work, at, 0, networks)
    if aheads[1] == 0:
        return
    if has_effects and aheads[0] == 0:
        events.start_forecast(state, work)
    if is_plain:
        projection.copy_features(state.features, work.saved_features)
    else:
        projection.forecast_later_steps(plan, state, work, calendar, row, aheads, networks)
    if averages:
        averaging.forecast(network, members, calendar, inputs.known, row, aheads, networks)
    for ahead in range(aheads[0], aheads[1]):
        events.select(work, inputs.events, state.clock[0] + ahead)
        if ahead == 0:
            projection.rescale_first_step(plan, work, networks)
        elif is_plain:
            projection.assume_forecasts_read(plan, state, work)
            at = _forecast_means(network, inputs, row, ahead)
            projection.forecast_next_step(plan, state, work, at, ahead, networks)
        else:
            projection.link_step(plan, state, work, ahead, networks)
        if has_effects:
            projection.apply_events(plan, state, work, ahead, networks)
        projection.write_marginals(plan, state, work, row, ahead, networks, outputs.forecasts)
    if is_plain:
        projection.copy_features(work.saved_features, state.features)
        _forecast_means(network, inputs, row, 0)


@inlined
def _forecast_means(network: NetworkArrays, inputs: StepInputs, row: int, ahead: int) -> SeasonalTime:
    """Apply the one-step model to the step `ahead` of a row, and return that step's place in the profile."""
    plan, state, work = network
    at = locate(plan, inputs.calendar, row + ahead, state.clock[0] + ahead, work.kernel_weights)
    if not plan.settings.has_baseline:
        projection.fill_design(plan, state, work, inputs.calendar, inputs.known, row, ahead)
    one_step.forecast_means(plan, state, work, at)
    return at


@inlined
def _describe_step(
    network: NetworkArrays, members: MemberArrays, inputs: StepInputs, outputs: StepOutputs, row: int
) -> None:
    """Note what sets a step apart for each series, and write out its usual value."""
    plan, state, work = network
    is_holiday = inputs.calendar.kind[row] == plan.settings.holiday_type
    for series in range(len(work.current)):
        now = work.current[series]
        now["is_special"] = known.is_special(plan, state, inputs.calendar, inputs.known, series, row)
        now["may_close"] = is_holiday or member_steps.flag_may_close(network, members, inputs.known, series, row)
        profile = state.channels[series, 0]["offset"] + now["baseline"]
        outputs.profiles[row, series] = profile if now["has_own_slot"] else np.nan


@stage
def _observe(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    signals: SignalBuffer,
    readings: Floats,
    scores: Floats,
    has_effects: bool,
) -> None:
    """Score each reading given its parents, show it to the monitor and update the one-step model, in graph order."""
    graph, tuning, any_reading = plan.graph, plan.tuning, False
    for series in range(len(readings)):
        any_reading |= is_usable(readings[series, 0])
    for series in graph.order:
        now, own, channel = work.current[series], state.series[series], state.channels[series, 0]
        reading = readings[series, 0] if is_usable(readings[series, 0]) else np.nan
        if channel["count"] == 0 and is_usable(reading) and plan.settings.has_baseline:
            channel["offset"] = reading

        # The forecast given the parents, as it would be without events.
        one_step.condition_on_parents(plan, work, series)
        one_step.forecast_variance(plan, state, work, series)
        from_parents = sum_over_links(graph, series, work.link_weights, work.deviations)
        now["conditional_mean"] = now["baseline"] + now["shift"] + now["residual_mean"] + from_parents
        variance = one_step.noise_variance(plan, state, work, series) + now["parent_variance"]
        now["parent_variance"] += own["imputed_variance"]

        # The same with events, against which the reading is scored.
        effect = events.inherit_effect(plan, state, work, state.effects, series) if has_effects else 0.0
        factor, usual_variance = now["event_factor"], variance + own["imputed_variance"]
        expected = factor * (channel["offset"] + now["conditional_mean"] + effect) + now["event_shift"]
        total_variance = factor**2 * usual_variance + now["event_sd"] ** 2
        error, dof = reading - expected, one_step.forecast_dof(plan, state, series)
        squared_scale = total_variance * (dof - 2) / dof
        scores[series] = dlm.log_density(error**2 / squared_scale, squared_scale, dof) if total_variance > 0 else np.nan

        # Under an event, the series is given the share of the error that its own variance accounts for.
        is_disturbed = factor != 1 or now["event_shift"] != 0 or now["event_sd"] > 0 or effect**2 > variance > 0
        if is_disturbed and total_variance > 0:
            is_misjudged = error**2 > tuning.misjudged_score**2 * total_variance
            error = np.nan if is_misjudged else error * factor * usual_variance / total_variance
        now["accepted"] = now["conditional_mean"] + error if factor != 0 else np.nan
        now["error"] = error if channel["scale"] > 0 and not is_disturbed else np.nan
        now["updates_coefficients"], now["for_members"] = not np.isnan(now["error"]), now["accepted"]
        now["is_disturbed"], now["reading"] = is_disturbed, np.nan if is_disturbed else reading

        # When no series at all reports, the fault is in the feed and not in each sensor.
        if plan.settings.monitor and any_reading and channel["count"] > 0:
            monitor.check_silence(tuning, state, signals, series, reading, expected)
            if now["updates_coefficients"]:
                _screen(plan, state, work, signals, series, reading, sqrt(total_variance / own["inflation"]))
        if is_usable(reading):
            channel["last_reading"] = reading
        _pass_to_children(plan, state, work, series, from_parents, variance)
        work.effects[series] = effect
        if is_disturbed:
            work.effects[series] = (reading if is_usable(reading) else expected) - channel["offset"] - now["value"]
        monitor.track_shift(tuning, state, work, series)
        now["is_closed"] = zeros.is_closed(tuning, state, work, series, reading)
        if plan.settings.learning and not np.isnan(now["error"]) and not now["is_closed"]:
            one_step.update(plan, state, work, series)


@inlined
def _screen(
    plan: Plan, state: NetworkState, work: Workspace, signals: SignalBuffer, series: int, reading: float, sd: float
) -> None:
    """Look for a break, show the reading to the monitor, and decide what may learn from it."""
    now, node = work.current[series], plan.graph.nodes[series]
    is_usual = zeros.is_usual_if_intermittent(plan.tuning, state, work, series, reading)
    zeros.record(plan, state, work, series, reading)
    signalled = signals.used[0]
    if is_usual and not state.breaks[series]["length"]:
        monitor.check_only_frozen(plan.tuning, state, work, signals, series, reading)
    elif plan.settings.has_baseline and breaks.check_reading(plan, state, work, series, reading, sd):
        monitor.note_sentinel(state, signals, series, reading, reading - now["error"])
        now["accepted"], now["error"] = np.nan, np.nan
    else:
        monitor.check_reading(plan, state, work, signals, series, reading, sd)
    if signals.used[0] == signalled and zeros.has_just_stopped(plan, state, series, reading):  # One signal a step.
        monitor.note_stop(state, signals, series)
    if np.isnan(now["error"]) or state.breaks[series]["length"]:
        now["for_members"], now["updates_coefficients"] = np.nan, 0.0
    for link in range(node["first_link"], node["end_link"]):
        if state.breaks[plan.graph.links[link]["source"]]["length"]:  # A parent's new unit says nothing of its weight.
            now["updates_coefficients"] = 0.0


@inlined
def _pass_to_children(
    plan: Plan, state: NetworkState, work: Workspace, series: int, from_parents: float, variance: float
) -> None:
    """Let the children see the reading, with no variance, or else the nowcast with its variance."""
    now, own, node = work.current[series], state.series[series], plan.graph.nodes[series]
    if np.isnan(now["accepted"]):
        now["updates_coefficients"], now["value"] = 0.0, now["conditional_mean"]
        work.deviations[series], work.covariances[node["own_pair"]] = from_parents, variance
        # The next forecast will use this nowcast as a lag, and so inherits some of its variance.
        persistence = min(one_step.own_persistence(plan, state, series) ** 2, 1.0)
        own["imputed_variance"] = persistence * (own["imputed_variance"] + variance)
    else:
        now["value"], own["imputed_variance"] = now["accepted"], 0.0
        work.deviations[series] = now["accepted"] - now["baseline"] - now["shift"] - now["residual_mean"]
        for pair in range(node["first_pair"], node["own_pair"] + 1):
            work.covariances[pair] = 0.0


@stage
def _record(
    plan: Plan, state: NetworkState, work: Workspace, readings: Floats, known_values: Floats, row: int, at: SeasonalTime
) -> bool:
    """Add the step's values to each series' lags, baseline and support. Returns whether any series has a request."""
    has_request = False
    for series in range(len(readings)):
        now, offset = work.current[series], state.channels[series, 0]["offset"]
        if not np.isnan(now["accepted"]) and not state.breaks[series]["length"] and not now["is_disturbed"]:
            support.record(plan.tuning, state, series, readings[series, 0], offset + now["conditional_mean"])
        baseline.push_lag(state.effects[series], work.effects[series])
        is_first_with_profile = baseline.record_target(plan, state, work, series, at)
        if is_first_with_profile:  # The regressions have so far described residuals from a running level.
            one_step.reset(plan, state, series)
            multi_step.reset(plan, state, series)
        for channel in range(1, readings.shape[1]):
            baseline.record_predictor(plan, state, work, series, channel, readings[series, channel], at)
        if plan.settings.known:
            known.record(plan, state, work, known_values, series, row)
        state.support[series]["age"] += state.channels[series, 0]["count"] > 0
        has_request |= breaks.has_request(plan, state, series)
    return has_request
