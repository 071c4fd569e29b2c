"""Ends a step: its values go into the lags, the running averages and the day's profile."""

from math import sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.effects import push_lag
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.monitor import READINGS_BEFORE_JUDGING, WILD_SCORE
from tsindex.forecasting.adaptive.observe import usable
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import LEVEL_GAIN, Baseline, Moment, baseline, note_reading, slope
from tsindex.forecasting.adaptive.state import LAST_MEAN, State
from tsindex.forecasting.adaptive.terms import FAST_AVERAGE, LAG, LAST, SLOW_AVERAGE
from tsindex.forecasting.adaptive.tiles import cell_of
from tsindex.forecasting.adaptive.work import Work

FAST_GAIN, SLOW_GAIN = 0.25, 0.02
# Beyond this many of its deviations a residual counts half in the profile, so that one jam does not become the norm.
PROFILE_REACH = 0.7


@part
def remember(plan: Plan, state: State, work: Work, readings: Floats, at: Moment) -> None:
    for series in range(len(readings)):
        push_lag(state.effects[series], work.effects[series])
        _remember_target(plan, state, work, series, at)
        for number in range(1, readings.shape[1]):
            _remember_predictor(plan, state, work, series, number, readings[series, number], at)


@inlined
def _remember_target(plan: Plan, state: State, work: Work, series: int, at: Moment) -> None:
    now, channel, memory = work.now[series], state.channels[series, 0], state.memory[series, 0]
    seen = not np.isnan(now["accepted"])
    if not seen and channel["count"] == 0:
        return
    usual = baseline(plan, state, series, 0, at, work.taps)
    residual = now["value"] - usual.base - now["shift"]
    _track_target(plan, state, series, now["value"] if seen else np.nan, usual, at)
    if seen:
        if plan.rules.slots:
            reach = PROFILE_REACH * channel["scale"] * sqrt(now["level_factor"])
            note_reading(state, series, 0, at.slot, now["value"] - _excess(state, series, usual, residual, reach) / 2)
        _track_channel(state, series, 0, now["value"], now["shift"], residual)
    else:  # A nowcast feeds on itself through the lags, so it may not grow without bound.
        residual = _within(residual, max(abs(memory[LAG]), 3 * channel["scale"])) * (0.98 if usual.seasonal else 1.0)
    _push_residual(memory, residual)


@inlined
def _remember_predictor(
    plan: Plan, state: State, work: Work, series: int, number: int, reading: float, at: Moment
) -> None:
    channel, memory = state.channels[series, number], state.memory[series, number]
    if not usable(reading):
        if channel["count"]:
            _push_residual(memory, 0.8 * memory[LAG])
        return
    if channel["count"] == 0:
        channel["centre"] = reading
    channel["last"] = reading
    value = reading - channel["centre"]
    usual = baseline(plan, state, series, number, at, work.taps)
    residual = value - usual.base
    if channel["count"] > READINGS_BEFORE_JUDGING and channel["scale"] > 0:  # No monitor watches a predictor.
        residual = _within(residual, WILD_SCORE * channel["scale"])
        value = usual.base + residual
    if plan.rules.slots:
        excess = _excess(state, series, usual, residual, PROFILE_REACH * channel["scale"])
        note_reading(state, series, number, at.slot, value - excess / 2)
    _track_channel(state, series, number, value, 0.0, residual)
    _push_residual(memory, residual)


@inlined
def _within(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


@inlined
def _excess(state: State, series: int, usual: Baseline, residual: float, reach: float) -> float:
    """The part of a residual beyond `reach`, once the profile is settled enough to judge by."""
    settled = usual.seasonal and usual.trust == 1 and state.series[series]["learned"] > READINGS_BEFORE_JUDGING
    return residual - _within(residual, reach) if settled else 0.0


@inlined
def _push_residual(memory: Floats, residual: float) -> None:
    push_lag(memory, residual)
    memory[FAST_AVERAGE] += (residual - memory[FAST_AVERAGE]) * FAST_GAIN
    memory[SLOW_AVERAGE] += (residual - memory[SLOW_AVERAGE]) * SLOW_GAIN


@inlined
def _track_target(plan: Plan, state: State, series: int, value: float, usual: Baseline, at: Moment) -> None:
    own, channel = state.series[series], state.channels[series, 0]
    own["last_base"], own["last_gap"] = usual.base, usual.gap
    own["mean_base"] += (usual.base - own["mean_base"]) * (FAST_GAIN if usual.seasonal and own["seasoned"] else 1.0)
    if np.isnan(value):
        return
    if usual.seasonal and not own["seasoned"]:
        _start_afresh(plan, state, series)
    count = channel["count"] + 1
    behind = value - usual.base + slope(state, series) * usual.age
    if count == 1:
        own["power"], own["dof"] = 1.0, 1.0
    else:
        gain = max(2 / count, plan.rules.trend_gain)
        own["trend_cross"] += (behind * usual.age - own["trend_cross"]) * gain
        own["trend_age"] += (usual.age**2 - own["trend_age"]) * gain
        own["trend_residual"] += (behind**2 - own["trend_residual"]) * gain
    if channel["scale"] == 0:  # The first change of value is the first word on the noise.
        own["variance"] = own["usual_variance"] = (value - usual.base) ** 2
    else:  # The scale is slow, but may not be left far behind by the noise.
        channel["scale"] = max(channel["scale"], sqrt(own["variance"]) / 4)
    own["level_time"] += (at.time - own["level_time"]) * max(1 / count, LEVEL_GAIN)
    own["typical"] += (channel["centre"] + value - own["typical"]) * max(1 / count, 0.0005)
    if channel["last"] < 0:
        own["negative"] = 1.0


@inlined
def _track_channel(state: State, series: int, number: int, value: float, shift: float, residual: float) -> None:
    channel = state.channels[series, number]
    channel["count"] += 1
    count, square = channel["count"], channel["scale"] ** 2
    if square == 0:
        channel["scale"] = sqrt(residual**2)  # Zero, like the variance, where the square underflows.
    else:
        capped = residual**2 if count < 10 else min(residual**2, 25 * square)
        channel["scale"] = sqrt(square + (capped - square) * max(2 / count, 0.001))
    channel["level"] += (value - channel["level"]) * max(1 / count, LEVEL_GAIN)
    channel["flat"] += (value - shift - channel["flat"]) * max(1 / count, 0.005)
    channel["spread"] += ((value - shift - channel["flat"]) ** 2 - channel["spread"]) * max(1 / count, 0.001)


@part
def _start_afresh(plan: Plan, state: State, series: int) -> None:
    """What was learned about residuals from a running level says little about those from a profile."""
    own = state.series[series]
    own["seasoned"], own["dof"], own["learned"] = 1.0, 1.0, 0.0
    _reset(state.mean[series], state.covariance[series], plan.near.prior[series])
    for layer in range(len(plan.layers)):
        _reset(state.layer_mean[series, layer], state.layer_covariance[series, layer], plan.far.prior[series])
        state.layer_mean[series, layer, LAST], state.layer_noise[series, layer]["count"] = LAST_MEAN, 0.0
    for place in range(state.pending.shape[1]):
        state.pending[series, place]["q"] = 0.0
    for signal in range(state.memory.shape[2]):
        state.memory[series, 0, signal] = 0.0
    for mate in range(state.scatter.shape[1]):
        state.scatter[series, mate] = 0.0


@inlined
def _reset(mean: Floats, covariance: Floats, prior: Floats) -> None:
    for cell in range(len(covariance)):
        covariance[cell] = 0.0
    for slot in range(len(mean)):
        mean[slot], covariance[cell_of(slot, slot)] = 0.0, prior[slot]
