"""Scores, judges and learns from one step's readings, in graph order. A missing one is replaced by its nowcast."""

from math import sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import dlm, monitor, near
from tsindex.forecasting.adaptive.effects import inherit_effect
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.moments import inherited
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import LEVEL_GAIN
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import Work

# In deviations of the forecast under an event.
MISJUDGED = 4.0


@inlined
def usable(reading: float) -> bool:
    """Profiles are float32, so anything beyond its range counts as missing, as NaN and infinity do."""
    return abs(reading) < 1e37


@part
def observe(
    plan: Plan, state: State, work: Work, alerts: monitor.Alerts, readings: Floats, scores: Floats, eventful: bool
) -> None:
    graph, heard = plan.graph, False
    for series in range(len(readings)):
        heard |= usable(readings[series, 0])
    if plan.rules.monitor:
        monitor.compare_neighbours(plan, state, work, readings)
    for series in graph.order:
        now, own, channel = work.now[series], state.series[series], state.channels[series, 0]
        reading = readings[series, 0] if usable(readings[series, 0]) else np.nan
        if channel["count"] == 0 and usable(reading):
            channel["centre"] = reading
        near.see_parents(plan, work, series)
        near.spread(plan, state, work, series)
        deviation = inherited(graph, series, work.weights, work.deviations)
        now["centre"] = now["base"] + now["shift"] + now["expected"] + deviation
        variance = near.noise_variance(plan, state, work, series) + now["unseen"]
        now["unseen"] += own["stale"]

        effect = inherit_effect(plan, state, work, state.effects, series) if eventful else 0.0
        expected = now["factor"] * (channel["centre"] + now["centre"] + effect) + now["added"]
        total = now["factor"] ** 2 * (variance + own["stale"]) + now["doubt"] ** 2
        error = reading - expected
        dof = near.forecast_dof(plan, state, series)
        squared_scale = total * (dof - 2) / dof
        scores[series] = dlm.log_density(error**2 / squared_scale, squared_scale, dof) if total > 0 else np.nan

        disturbed = now["factor"] != 1 or now["added"] != 0 or now["doubt"] > 0 or effect**2 > variance > 0
        if disturbed and total > 0:
            # The series answers for its share of the variance. If the event was misjudged, it answers for nothing.
            misjudged = error**2 > MISJUDGED**2 * total
            error = np.nan if misjudged else error * now["factor"] * (variance + own["stale"]) / total
        now["accepted"] = now["centre"] + error if now["factor"] != 0 else np.nan
        now["error"] = error if channel["scale"] > 0 and not disturbed else np.nan
        now["learn"] = not np.isnan(now["error"])
        # When nothing at all reports, the feed is at fault rather than each sensor.
        if plan.rules.monitor and heard and channel["count"] > 0:
            monitor.count_silence(state, alerts, series, reading, expected)
            if now["learn"]:
                _screen(plan, state, work, alerts, series, reading, sqrt(total / own["widening"]))
        if usable(reading):
            channel["last"] = reading
        _pass_on(plan, state, work, series, deviation, variance)
        work.effects[series] = effect
        if disturbed:
            work.effects[series] = (reading if usable(reading) else expected) - channel["centre"] - now["value"]
        monitor.follow_shift(state, work, series)
        if plan.rules.learning and not np.isnan(now["error"]):
            near.learn(plan, state, work, series)


@inlined
def _screen(
    plan: Plan, state: State, work: Work, alerts: monitor.Alerts, series: int, reading: float, sd: float
) -> None:
    """A wild reading keeps its error, for the variance to learn from: the noise may have grown."""
    now, own = work.now[series], state.series[series]
    if monitor.is_frozen(state, alerts, series, reading, reading - now["error"]):
        now["accepted"], now["error"] = np.nan, np.nan
        return
    if not monitor.can_judge(state, series, abs(now["error"]) / sd):
        return
    is_believed = monitor.judge(plan, state, work, alerts, series, reading, sd)
    if not is_believed:
        now["accepted"] = np.nan
        if reading <= 0 and not own["negative"]:
            now["error"] = np.nan


@inlined
def _pass_on(plan: Plan, state: State, work: Work, series: int, deviation: float, variance: float) -> None:
    """What the children see: the reading and no variance, or the nowcast and its variance."""
    now, own, node = work.now[series], state.series[series], plan.graph.nodes[series]
    if np.isnan(now["accepted"]):
        now["learn"], now["value"] = 0.0, now["centre"]
        work.pairs[node["own_pair"]] = variance
        # The next forecast will lean on this nowcast as if it were a reading.
        own["stale"] = min(_persistence(plan, state, series) ** 2, 1.0) * (own["stale"] + variance)
    else:
        now["value"], own["stale"] = now["accepted"], 0.0
        deviation = now["accepted"] - now["base"] - now["shift"] - now["expected"]
        for pair in range(node["pair"], node["own_pair"] + 1):
            work.pairs[pair] = 0.0
    work.deviations[series] = deviation


@inlined
def _persistence(plan: Plan, state: State, series: int) -> float:
    """How much of a lasting rise in a series' own residuals its next forecast keeps."""
    total = 0.0
    for number in range(plan.near.first[series], plan.near.first[series + 1]):
        term = plan.near.terms[number]
        if term["source"] == series and term["channel"] == 0:
            total += state.mean[series, term["slot"]]
    # Without a profile, a tenth of it moves the running level too.
    return total if state.series[series]["seasoned"] else total + LEVEL_GAIN
