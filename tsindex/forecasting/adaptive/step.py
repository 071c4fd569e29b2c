"""The order of work in one time step: forecast, compare with the readings, learn, and move on.

Filtering, forecasting and backtesting all go through the one kernel here, so they cannot disagree.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined, kernel, subroutine
from tsindex.forecasting.adaptive import baseline, events, monitor, multi_step, one_step, projection
from tsindex.forecasting.adaptive.baseline import SeasonalTime, is_usable, locate
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.graph import sum_over_links
from tsindex.forecasting.adaptive.monitor import SignalBuffer
from tsindex.forecasting.adaptive.projection import LinearNetworks, Span
from tsindex.forecasting.adaptive.results import Marginals
from tsindex.forecasting.adaptive.state import Plan, State, Workspace


class StepInputs(NamedTuple):
    readings: Floats
    calendar: Calendar
    events: NDArray[np.void]


class StepOutputs(NamedTuple):
    scores: Floats
    signals: SignalBuffer
    forecasts: Marginals
    networks: LinearNetworks


@kernel
def run_steps(
    plan: Plan, state: State, work: Workspace, inputs: StepInputs, outputs: StepOutputs, rows: Span, aheads: Span
) -> int:
    """For each of `rows`, forecast the steps `aheads` from before it, and then take in its readings if it has any.

    A long horizon is split over several calls, and only the last of them takes in the readings. Returns the row that
    was reached, which is short of the end if the buffer of signals must be emptied first.
    """
    calendar, networks = inputs.calendar, outputs.networks
    for row in range(rows[0], rows[1]):
        if outputs.signals.used[0] + len(work.current) > len(outputs.signals.rows):
            return row
        step, has_effects = state.clock[0], events.any_effect(state.effects, inputs.events)
        at = locate(plan, calendar, row, step, work.kernel_weights)
        one_step.forecast_means(plan, state, work, at)

        if has_effects and aheads[0] == 0:
            events.start_forecast(state, work)
        projection.forecast_later_steps(plan, state, work, calendar, row, aheads, networks)
        for ahead in range(aheads[0], aheads[1]):
            events.select(work, inputs.events, step + ahead)
            if ahead == 0:
                projection.forecast_first_step(plan, state, work, at, networks)
            else:
                projection.link_step(plan, state, work, ahead, networks)
            if has_effects:
                projection.apply_events(plan, state, work, ahead, networks)
            projection.write_marginals(plan, state, work, row, ahead, networks, outputs.forecasts)
        if row >= len(inputs.readings) or aheads[1] < len(networks.noise):
            continue

        for model in range(len(plan.direct_models)):
            ahead = plan.direct_models[model]["horizon"] - 1
            target = locate(plan, calendar, row + ahead, step + ahead, work.kernel_weights)
            multi_step.issue(plan, state, work, model, target)
        events.select(work, inputs.events, step)
        _observe(plan, state, work, outputs.signals, inputs.readings[row], outputs.scores[row], has_effects)
        if plan.settings.learning:
            for rank in range(len(plan.graph.order)):
                if one_step.starts_matrix_component(plan, rank):
                    one_step.update_matrix_component(plan, state, work, rank)
            for model in range(len(plan.direct_models)):
                multi_step.update(plan, state, work, model)

        at = locate(plan, calendar, row, step, work.kernel_weights)  # This restores the step's smoothing weights.
        _record(plan, state, work, inputs.readings[row], at)
        if calendar.cycle[row + 1] != calendar.cycle[row]:
            baseline.close_cycle(plan, state, at)
        state.clock[0] += 1
    return rows[1]


@subroutine
def _observe(
    plan: Plan,
    state: State,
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
    if plan.settings.monitor:
        monitor.begin_step(plan, state, work, readings)
    for series in graph.order:
        now, own, channel = work.current[series], state.series[series], state.channels[series, 0]
        reading = readings[series, 0] if is_usable(readings[series, 0]) else np.nan
        if channel["count"] == 0 and is_usable(reading):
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
        now["updates_coefficients"] = not np.isnan(now["error"])

        # When no series at all reports, the fault is in the feed and not in each sensor.
        if plan.settings.monitor and any_reading and channel["count"] > 0:
            monitor.check_silence(tuning, state, signals, series, reading, expected)
            if now["updates_coefficients"]:
                sd = sqrt(total_variance / own["inflation"])
                monitor.check_reading(plan, state, work, signals, series, reading, sd)
        if is_usable(reading):
            channel["last_reading"] = reading
        _pass_to_children(plan, state, work, series, from_parents, variance)
        work.effects[series] = effect
        if is_disturbed:
            work.effects[series] = (reading if is_usable(reading) else expected) - channel["offset"] - now["value"]
        monitor.track_shift(tuning, state, work, series)
        if plan.settings.learning and not np.isnan(now["error"]):
            one_step.update(plan, state, work, series)


@inlined
def _pass_to_children(
    plan: Plan, state: State, work: Workspace, series: int, from_parents: float, variance: float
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


@subroutine
def _record(plan: Plan, state: State, work: Workspace, readings: Floats, at: SeasonalTime) -> None:
    """Add the step's values to each series' lags and baseline."""
    for series in range(len(readings)):
        baseline.push_lag(state.effects[series], work.effects[series])
        is_first_with_profile = baseline.record_target(plan, state, work, series, at)
        if is_first_with_profile:  # The regressions have so far described residuals from a running level.
            one_step.reset(plan, state, series)
            multi_step.reset(plan, state, series)
        for channel in range(1, readings.shape[1]):
            baseline.record_predictor(plan, state, work, series, channel, readings[series, channel], at)
