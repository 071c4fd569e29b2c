"""Takes in one step's readings: scores and judges them in graph order, and then remembers them."""

from math import sqrt

import numpy as np

from tsindex.forecast import dlm, monitor, near
from tsindex.forecast.effects import inherit_effect, push_lag
from tsindex.forecast.jit import inlined, part
from tsindex.forecast.moments import inherited
from tsindex.forecast.plan import Plan
from tsindex.forecast.profile import Moment, baseline, note_reading, slope
from tsindex.forecast.results import Floats
from tsindex.forecast.state import Arrays
from tsindex.forecast.terms import FAST_AVERAGE, LAG, SLOW_AVERAGE
from tsindex.forecast.work import Work

# Profiles are float32, and squares must stay finite. Anything larger counts as missing, as NaN and infinity do.
LARGEST = 1e37


@part
def observe(plan: Plan, state: Arrays, work: Work, alerts: monitor.Alerts, readings: Floats, scores: Floats, eventful: bool) -> None:
    """Sets each series' `accepted` value, which is NaN if missing or doubted, its `error`, and its deviation."""
    graph, heard = plan.graph, False
    for series in range(len(readings)):
        heard |= abs(readings[series, 0]) < LARGEST
        work.now[series]["trouble"] = 0.0
    for series in graph.order:
        now, own, node, channel = work.now[series], state.series[series], graph.nodes[series], state.channels[series, 0]
        reading = readings[series, 0] if abs(readings[series, 0]) < LARGEST else np.nan
        if channel["count"] == 0 and not np.isnan(reading):
            channel["centre"] = reading
        near.see_parents(plan, work, series)
        near.spread(plan, state, work, series)
        deviation = inherited(graph, series, work.weights, work.deviations)
        now["centre"] = now["base"] + now["shift"] + now["expected"] + deviation
        variance = near.noise_variance(plan, state, work, series) + now["unseen"]
        effect = inherit_effect(plan, state, work, state.effects, series) if eventful else 0.0

        usual = channel["centre"] + now["centre"]
        expected = now["factor"] * (usual + effect) + now["added"]
        total = now["factor"] ** 2 * (variance + own["stale"]) + now["doubt"] ** 2
        error, dof = reading - expected, near.forecast_dof(plan, state, series)
        scores[series] = np.nan
        if total > 0:
            scores[series] = dlm.log_density(error * error / total * dof / (dof - 2), total * (dof - 2) / dof, dof)

        disturbed = now["factor"] != 1 or now["doubt"] > 0 or effect * effect > variance > 0
        if disturbed:  # Only the reading's share of the surprise is put down to the series itself.
            error *= now["factor"] * (variance + own["stale"]) / total if total > 0 else 0.0
        now["accepted"] = now["centre"] + error if now["factor"] != 0 else np.nan
        now["error"] = error if channel["scale"] > 0 and not disturbed else np.nan
        now["learn"] = not np.isnan(now["error"]) and own["stale"] == 0
        if np.isnan(reading):
            if heard and channel["count"] > 0:
                monitor.count_silence(plan, state, alerts, series, expected)
        else:
            own["silence"] = 0
            if plan.rules.monitor and not np.isnan(now["error"]):
                _screen(plan, state, work, alerts, series, reading, sqrt(total))
            channel["last"] = reading
        work.effects[series] = 0.0
        if eventful and now["factor"] != 1 or now["doubt"] > 0:
            calm = now["centre"] if np.isnan(now["accepted"]) else now["accepted"]
            work.effects[series] = (expected if np.isnan(reading) else reading) - channel["centre"] - calm
        elif eventful:
            work.effects[series] = effect + now["added"]

        if np.isnan(now["accepted"]):
            now["learn"], now["value"] = 0.0, now["centre"]
            work.deviations[series] = deviation
            work.pairs[node["own_pair"]] = variance
            _grow_stale(plan, state, work, series, variance)
        else:
            now["value"], own["stale"] = now["accepted"], 0.0
            work.deviations[series] = now["accepted"] - now["base"] - now["shift"] - now["expected"]
            for pair in range(node["pair"], node["own_pair"] + 1):
                work.pairs[pair] = 0.0
        if channel["scale"] == 0:
            work.deviations[series] = 0.0
        monitor.follow_shift(plan, state, work, series, sqrt(variance))


@inlined
def _screen(plan: Plan, state: Arrays, work: Work, alerts: monitor.Alerts, series: int, reading: float, sd: float) -> None:
    now = work.now[series]
    if monitor.is_frozen(state, alerts, series, reading, reading - now["error"]):
        now["accepted"], now["error"] = np.nan, np.nan
    elif state.series[series]["learned"] >= monitor.READINGS_BEFORE_JUDGING:
        if not monitor.judge(plan, state, work, alerts, series, reading, sd):
            now["accepted"] = np.nan
            if reading <= 0 and not state.series[series]["negative"]:
                now["error"] = np.nan


@inlined
def _grow_stale(plan: Plan, state: Arrays, work: Work, series: int, variance: float) -> None:
    """The next forecast will lean on this nowcast as if it were a reading, so it inherits the nowcast's variance."""
    persistence, own = 0.0, state.series[series]
    for number in range(plan.near.first[series], plan.near.first[series + 1]):
        term = plan.near.terms[number]
        if term["source"] == series and term["channel"] == 0:
            persistence += state.mean[series, term["slot"]]
    own["stale"] = min(persistence**2, 1.0) * (own["stale"] + variance) if state.channels[series, 0]["scale"] else 0.0


@part
def remember(plan: Plan, state: Arrays, work: Work, readings: Floats, at: Moment, eventful: bool) -> None:
    for series in range(len(readings)):
        now, own = work.now[series], state.series[series]
        if eventful:
            push_lag(state.effects[series], work.effects[series])
        for number in range(readings.shape[1]):
            channel, memory = state.channels[series, number], state.memory[series, number]
            reading = readings[series, number]
            seen = not np.isnan(now["accepted"]) if number == 0 else abs(reading) < LARGEST
            if not seen and channel["count"] == 0:
                continue
            if number and seen:
                channel["centre"], channel["last"] = channel["centre"] if channel["count"] else reading, reading
            usual = baseline(plan, state, series, number, at, work.taps)
            value = now["value"] if number == 0 else reading - channel["centre"]
            shift = now["shift"] if number == 0 else 0.0
            residual = value - usual.base - shift
            if not seen:  # A nowcast feeds on itself through the lags, so it may not grow without bound.
                bound = max(abs(memory[LAG]), 3 * channel["scale"])
                residual = min(max(residual, -bound), bound) if number == 0 else 0.8 * memory[LAG]
            if number == 0:
                own["last_base"], own["last_gap"] = usual.base, usual.gap
                own["mean_base"] += (usual.base - own["mean_base"]) * (plan.tune[11] if usual.seasonal else 1.0)
                if seen:
                    _track_target(plan, state, series, value, residual + slope(state, series) * usual.age, usual.age, at)
            if seen:
                _track_channel(state, series, number, value - shift, residual)
                if plan.rules.slots:
                    note_reading(state, series, number, at.slot, value)
            push_lag(memory, residual)
            memory[FAST_AVERAGE] += (residual - memory[FAST_AVERAGE]) * plan.tune[11]
            memory[SLOW_AVERAGE] += (residual - memory[SLOW_AVERAGE]) * plan.tune[12]


@inlined
def _track_target(plan: Plan, state: Arrays, series: int, value: float, behind: float, age: float, at: Moment) -> None:
    """`behind` is how far the baseline, without its trend, fell short of the value."""
    own, channel = state.series[series], state.channels[series, 0]
    count, reading = channel["count"] + 1, channel["centre"] + value
    if count == 1:
        own["power"], own["dof"] = 1.0, 1.0
    else:
        gain = max(2 / count, plan.rules.trend_gain)
        own["trend_cross"] += (behind * age - own["trend_cross"]) * gain
        own["trend_age"] += (age * age - own["trend_age"]) * gain
        own["trend_residual"] += (behind * behind - own["trend_residual"]) * gain
    if channel["scale"] == 0:  # The first change of value is the first word on the noise.
        own["variance"] = own["usual_variance"] = behind * behind
    own["level_time"] += (at.time - own["level_time"]) * max(1 / count, 0.1)
    own["typical"] += (reading - own["typical"]) * max(1 / count, 0.0005)
    if reading < -1e-9 * abs(channel["centre"]) and channel["last"] < 0:
        own["negative"] = 1.0


@inlined
def _track_channel(state: Arrays, series: int, number: int, value: float, residual: float) -> None:
    channel = state.channels[series, number]
    channel["count"] += 1
    count, square = channel["count"], channel["scale"] ** 2
    if square == 0:
        channel["scale"] = abs(residual)
    else:
        capped = residual * residual if count < 10 else min(residual * residual, 25 * square)
        channel["scale"] = sqrt(square + (capped - square) * max(1 / count, 0.001))
    channel["level"] += (value - channel["level"]) * max(1 / count, 0.1)
    channel["flat"] += (value - channel["flat"]) * max(1 / count, 0.005)
    channel["spread"] += ((value - channel["flat"]) ** 2 - channel["spread"]) * max(1 / count, 0.001)
