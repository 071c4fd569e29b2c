"""Direct models for steps after the first, one a layer.

Each issues a forecast, keeps it until the reading arrives, and learns from that. So its spread comes from true
out-of-sample errors, and so do the links by which those errors follow the parents'.
"""

from math import log, sqrt

import numpy as np

from tsindex.forecasting.adaptive import dlm
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.near import LEAST_NOISE, forecast_dof, recalibrate, variance_gain
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import Moment, baseline
from tsindex.forecasting.adaptive.regressors import gather, level_factor, open_shift, standardise, tamed
from tsindex.forecasting.adaptive.state import LINK_PRIOR, State
from tsindex.forecasting.adaptive.terms import LAST
from tsindex.forecasting.adaptive.tiles import padded
from tsindex.forecasting.adaptive.work import Work

# Direct models see fewer independent errors than the one-step model, so they forget more slowly.
SLOWER = 0.6
LINK_GROWTH = sqrt(1 / 0.997 - 1)


@inlined
def prepare(plan: Plan, state: State, work: Work, series: int, at: Moment, ahead: int) -> tuple[float, float, float]:
    """Leaves the regressors in `work.row`. Returns the baseline, its trust, and its variance from an open change."""
    usual = baseline(plan, state, series, 0, at, work.taps)
    gather(plan.far, state, series, usual, ahead, work.row, work.row_divisors)
    work.row[LAST] = work.now[series]["expected"]
    standardise(work.row, work.row_divisors, plan.far.size[series])
    # The longer a change has lasted, the likelier it is to last on.
    shift, age = open_shift(state, series, usual.base), state.series[series]["shift_age"]
    lasts = age**2 / (age**2 + 8 * (ahead - 1))
    return usual.base + shift * lasts, usual.trust, shift**2 * lasts * (1 - lasts)


@part
def predict(plan: Plan, state: State, work: Work, series: int, layer: int) -> tuple[float, float]:
    """A layer's residual forecast from `work.row`, and the uncertainty of its coefficients relative to its noise."""
    size = plan.far.size[series]
    residual = state.channels[series, 0]["scale"] * dlm.dot(work.row, state.layer_mean[series, layer], size)
    return residual, dlm.leverage(state.layer_covariance[series, layer], work.row, work.gain, size)


@inlined
def layer_variance(plan: Plan, state: State, series: int, layer: int) -> float:
    """Errors overlap, so the first few count as one. Until then, that of a random walk fills in."""
    noise, horizon = state.layer_noise[series, layer], plan.layers[layer]["horizon"]
    guess = 1 / (1 + noise["count"] / horizon) ** 2
    return float(guess * horizon * state.series[series]["variance"] + (1 - guess) * noise["variance"])


@inlined
def unrest(state: State, series: int) -> float:
    """Part of the present excess of one-step errors is expected to last."""
    own = state.series[series]
    return sqrt(own["variance"] / own["usual_variance"]) if own["usual_variance"] > 0 else 1.0


@inlined
def unfamiliarity(state: State, series: int, trust: float) -> float:
    """A borrowed profile widens a forecast, so far as the series follows its profile at all."""
    channel = state.channels[series, 0]
    if trust == 1 or not channel["spread"] > channel["scale"] ** 2:
        return 1.0
    return float(1 + 2 * (1 - channel["scale"] ** 2 / channel["spread"]))


@inlined
def _pending(plan: Plan, layer: int, issued: int) -> int:
    """Where the forecast issued at a step is kept, or -1 if there was none."""
    spec = plan.layers[layer]
    if issued < 0 or issued % spec["stride"]:
        return -1
    return int(spec["first_pending"] + issued // spec["stride"] % spec["pending"])


@part
def issue(plan: Plan, state: State, work: Work, layer: int, at: Moment) -> None:
    place = _pending(plan, layer, state.clock[0])
    if place < 0:
        return
    for series in range(len(work.now)):
        if state.channels[series, 0]["scale"] == 0:
            continue
        entry = state.pending[series, place]
        entry["base"], trust, _ = prepare(plan, state, work, series, at, plan.layers[layer]["horizon"])
        residual, doubt = predict(plan, state, work, series, layer)
        entry["mean"], entry["scale"] = entry["base"] + residual, state.channels[series, 0]["scale"]
        entry["level_factor"] = level_factor(state, series, entry["mean"])
        entry["trust"] = min(trust, work.now[series]["trust"])
        entry["q"] = (entry["level_factor"] * unfamiliarity(state, series, trust) + doubt) * unrest(state, series)
        for slot in range(np.uint64(plan.far.size[series])):
            state.pending_regressors[series, place, slot] = work.row[slot]


@inlined
def _overlap(plan: Plan, layer: int) -> float:
    """How many overlapping errors are worth one."""
    return float((plan.layers[layer]["horizon"] / plan.layers[layer]["stride"]) ** 0.6)


@part
def settle(plan: Plan, state: State, work: Work, layer: int) -> None:
    """Learns from the forecasts that fall due. `work.deviations` takes their standardised errors."""
    spec = plan.layers[layer]
    place = _pending(plan, layer, state.clock[0] - spec["horizon"] + 1)
    if place < 0:
        return
    for series in range(len(work.now)):
        entry, now, size = state.pending[series, place], work.now[series], plan.far.size[series]
        if entry["q"] == 0 or np.isnan(now["accepted"]):
            work.deviations[series] = np.nan
            continue
        error, noise = now["accepted"] - entry["mean"], state.layer_noise[series, layer]
        surprise = error * error / (layer_variance(plan, state, series, layer) * entry["q"])
        weight = dlm.tail_weight(surprise, plan.rules.tail_dof)
        noise["count"] += 1
        dof = forecast_dof(plan, state, series)
        noise["widening"] = recalibrate(noise["widening"], surprise, dof, 0.05 / _overlap(plan, layer))
        square = max(weight * error * error / entry["q"], (LEAST_NOISE * entry["scale"]) ** 2)
        noise["variance"] += (square - noise["variance"]) * variance_gain(noise["count"])
        work.deviations[series] = np.sign(error) * sqrt(weight * surprise)

        mean, covariance = state.layer_mean[series, layer], state.layer_covariance[series, layer]
        for slot in range(np.uint64(size)):
            work.row[slot] = state.pending_regressors[series, place, slot]
        error = tamed((now["accepted"] - entry["base"]) / entry["scale"] - dlm.dot(work.row, mean, size))
        q = dlm.leverage(covariance, work.row, work.gain, size)
        q += entry["level_factor"] * _overlap(plan, layer) / (weight * entry["trust"])
        dlm.gate(covariance, work.row, plan.far.prior[series], plan.rules.growth * SLOWER, work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, error, q, size)
    for series in plan.graph.order:
        _follow_parents(plan, state, work, series, layer)


@inlined
def _follow_parents(plan: Plan, state: State, work: Work, series: int, layer: int) -> None:
    """Regresses a standardised error on the parents'. A missing one is replaced by what they suggest."""
    node, score = plan.graph.nodes[series], work.deviations[series]
    mean, covariance = state.link_mean[series, layer], state.link_covariance[series, layer]
    size = padded(node["parents"])
    for slot in range(size):
        work.row[slot], work.row_divisors[slot] = 0.0, 0.0
    for link in range(node["link"], node["end_link"]):
        entry = plan.graph.links[link]
        unit = entry["weight"] * state.channels[entry["source"], 0]["scale"]
        work.row[entry["parent"]] += unit * work.deviations[entry["source"]]
        work.row_divisors[entry["parent"]] += abs(unit)
    standardise(work.row, work.row_divisors, size)
    suggested = dlm.dot(work.row, mean, size)
    work.deviations[series] = suggested if np.isnan(score) else score
    if not np.isnan(score):
        q = dlm.leverage(covariance, work.row, work.gain, size) + 1
        for slot in range(size):
            work.row_divisors[slot] = LINK_PRIOR
        dlm.gate(covariance, work.row, work.row_divisors, LINK_GROWTH, work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, score - suggested, q, size)


@part
def bracket(plan: Plan, ahead: int) -> tuple[int, float]:
    """The layer below a horizon, and how far towards the next one it lies on a log scale: above 1 past the last."""
    layer = 0
    while layer + 2 < len(plan.layers) and plan.layers[layer + 1]["horizon"] < ahead:
        layer += 1
    low, high = plan.layers[layer]["horizon"], plan.layers[layer + 1]["horizon"]
    return layer, log(ahead / low) / log(high / low)
