"""Direct models for steps after the first, one a layer.

Each issues a forecast, keeps it until the reading arrives, and learns from that. So its spread comes from true
out-of-sample errors, and so do the links by which those errors follow the parents'.
"""

from math import log, sqrt

import numpy as np

from tsindex.forecast import dlm
from tsindex.forecast.jit import inlined, part
from tsindex.forecast.plan import Plan
from tsindex.forecast.profile import Moment, baseline
from tsindex.forecast.regressors import gather, level_factor, open_shift, standardise
from tsindex.forecast.state import LINK_PRIOR, STEPS, Arrays
from tsindex.forecast.terms import LAST
from tsindex.forecast.tiles import padded
from tsindex.forecast.work import Work


@part
def prepare(plan: Plan, state: Arrays, work: Work, series: int, at: Moment, ahead: int) -> tuple[float, float]:
    """Leaves the regressors in `work.row`. Returns the baseline and its trust."""
    usual, age = baseline(plan, state, series, 0, at, work.taps), state.series[series]["shift_age"]
    gather(plan.far, state, series, usual, work.row, work.row_divisors)
    work.row[LAST] = work.now[series]["expected"]
    standardise(work.row, work.row_divisors, plan.far.size[series])
    # A change is expected to last about as long again as it has so far.
    lasting = age / (age + plan.tune[6] * (ahead - 1))
    return usual.base + open_shift(state, series, usual.base) * lasting, min(usual.trust, work.now[series]["trust"])


@part
def predict(plan: Plan, state: Arrays, work: Work, series: int, layer: int) -> tuple[float, float]:
    """A layer's residual forecast from `work.row`, and the uncertainty of its coefficients relative to its noise."""
    size = plan.far.size[series]
    residual = state.channels[series, 0]["scale"] * dlm.dot(work.row, state.layer_mean[series, layer], size)
    return residual, dlm.leverage(state.layer_covariance[series, layer], work.row, work.gain, size)


@inlined
def layer_variance(plan: Plan, state: Arrays, series: int, layer: int) -> float:
    """Errors overlap, so the first few count as one. Until then, that of a random walk fills in."""
    noise, horizon = state.layer_noise[series, layer], plan.layers[layer]["horizon"]
    guess = 1 / (1 + noise["count"] / horizon) ** 2
    return float(guess * horizon * state.series[series]["variance"] + (1 - guess) * noise["variance"])


@inlined
def _pending(plan: Plan, layer: int, issued: int) -> int:
    """Where the forecast issued at a step is kept, or -1 if there was none."""
    spec = plan.layers[layer]
    if issued < 0 or issued % spec["stride"]:
        return -1
    return int(spec["first_pending"] + issued // spec["stride"] % spec["pending"])


@part
def issue(plan: Plan, state: Arrays, work: Work, layer: int, at: Moment) -> None:
    place = _pending(plan, layer, state.clock[STEPS])
    for series in range(len(work.now) if place >= 0 else 0):
        if state.channels[series, 0]["scale"] == 0:
            continue
        entry = state.pending[series, place]
        entry["base"], entry["trust"] = prepare(plan, state, work, series, at, plan.layers[layer]["horizon"])
        residual, doubt = predict(plan, state, work, series, layer)
        entry["mean"], entry["scale"] = entry["base"] + residual, state.channels[series, 0]["scale"]
        entry["level_factor"] = level_factor(state, series, entry["mean"])
        entry["q"] = entry["level_factor"] + doubt * _overlap(plan, layer)
        for slot in range(np.uint64(plan.far.size[series])):
            state.pending_regressors[series, place, slot] = work.row[slot]


@inlined
def _overlap(plan: Plan, layer: int) -> float:
    """How many overlapping errors are worth one."""
    return float(plan.layers[layer]["horizon"] / plan.layers[layer]["stride"]) ** plan.tune[3]


@part
def settle(plan: Plan, state: Arrays, work: Work, layer: int) -> None:
    """Learns from the forecasts that fall due. `work.deviations` takes their standardised errors."""
    spec = plan.layers[layer]
    place = _pending(plan, layer, state.clock[STEPS] - spec["horizon"] + 1)
    least_gain = 1 - plan.tune[2]
    for rank in range(len(work.now) if place >= 0 else 0):
        series = plan.graph.order[rank]
        entry, now, size = state.pending[series, place], work.now[series], plan.far.size[series]
        if entry["q"] == 0 or np.isnan(now["accepted"]):
            _follow_parents(plan, state, work, series, layer, np.nan)
            continue
        error, noise = now["accepted"] - entry["mean"], state.layer_noise[series, layer]
        surprise = error * error / (layer_variance(plan, state, series, layer) * entry["q"])
        weight = dlm.tail_weight(surprise, plan.rules.tail_dof)
        noise["count"] += 1
        square = max(weight * error * error / entry["q"], (1e-6 * entry["scale"]) ** 2)
        noise["variance"] += (square - noise["variance"]) * max(2 / (noise["count"] + 1), least_gain)
        _follow_parents(plan, state, work, series, layer, np.sign(error) * sqrt(weight * surprise))

        mean, covariance = state.layer_mean[series, layer], state.layer_covariance[series, layer]
        for slot in range(np.uint64(size)):
            work.row[slot] = state.pending_regressors[series, place, slot]
        error = (now["accepted"] - entry["base"]) / entry["scale"] - dlm.dot(work.row, mean, size)
        q = dlm.leverage(covariance, work.row, work.gain, size)
        q += entry["level_factor"] ** plan.tune[14] * _overlap(plan, layer) / (weight * entry["trust"])
        dlm.gate(covariance, work.row, plan.far.prior[series], plan.rules.growth, work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, error, q, size)


@part
def _follow_parents(plan: Plan, state: Arrays, work: Work, series: int, layer: int, score: float) -> None:
    """Regresses a standardised error on the parents'. A missing one is replaced by what they suggest."""
    node, mean, covariance = plan.graph.nodes[series], state.link_mean[series, layer], state.link_covariance[series, layer]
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
        dlm.gate(covariance, work.row, work.row_divisors, sqrt(1 / plan.tune[13] - 1), work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, score - suggested, q, size)


@part
def bracket(plan: Plan, ahead: int) -> tuple[int, float]:
    """The layer below a horizon, and how far towards the next one it lies on a log scale: above 1 past the last."""
    layer = 0
    while layer + 2 < len(plan.layers) and plan.layers[layer + 1]["horizon"] < ahead:
        layer += 1
    low, high = plan.layers[layer]["horizon"], plan.layers[layer + 1]["horizon"]
    return layer, log(ahead / low) / log(high / low)
