"""Direct models of the steps after the first.

Iterating a network of lags would compound its errors. Instead, each of a few horizons has a regression of the residual
that many steps ahead on what is known now, and the horizons between them are interpolated. A direct model keeps each
forecast until its reading arrives, and only then learns from it. So its variance comes from true out-of-sample errors,
and so do the links by which its errors follow those of the series' parents.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined, stage, subroutine
from tsindex.dlm.tiles import padded
from tsindex.forecasting.adaptive import one_step
from tsindex.forecasting.adaptive.baseline import (
    SeasonalTime,
    baseline_at,
    clip,
    extrapolation_variance,
    level_shift,
    variance_law,
)
from tsindex.forecasting.adaptive.graph import inherit_covariances
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.terms import ONE_STEP_FORECAST
from tsindex.forecasting.adaptive.tuning import Tuning


class DirectForecast(NamedTuple):
    mean: float
    noise: float
    """The variance of the noise."""
    growth: float
    """The same without the variance law."""
    shift_variance: float
    """The variance due to a level shift that may not last."""
    unseen: float
    """The variance due to a time of day that has never been seen, which `noise` and `growth` include."""


@subroutine
def bracket(plan: Plan, horizon: int) -> tuple[int, float]:
    """The direct model below a horizon, and how far the horizon lies towards the next model, on a log scale.

    That fraction is above 1 past the last model.
    """
    models, model = plan.direct_models, 0
    while model + 2 < len(models) and models[model + 1]["horizon"] < horizon:
        model += 1
    low, high = models[model]["horizon"], models[model + 1]["horizon"]
    return model, log(horizon / low) / log(high / low)


@inlined
def forecast(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    series: int,
    at: SeasonalTime,
    horizon: int,
    between: tuple[int, float],
) -> DirectForecast:
    """Forecast one series at a horizon of 2 or more, whose `bracket` is `between`."""
    tuning, (model, fraction) = plan.tuning, between
    baseline, weight, shift_variance = _fill_regressors(plan, state, work, series, at, horizon)
    residual, state_q = _predict(plan, state, work, series, model if fraction < 1 else model + 1)
    if 0 < fraction < 1:
        further, further_q = _predict(plan, state, work, series, model + 1)
        residual, state_q = residual + (further - residual) * fraction, state_q + (further_q - state_q) * fraction
    dof = one_step.forecast_dof(plan, state, series)
    variance = _interpolate_variance(plan, state, series, model, fraction) * _volatility(state, series)
    variance = variance * dof / (dof - 2)
    law = variance_law(tuning, state, series, baseline + residual)
    unseen = extrapolation_variance(tuning, state, series, at)
    noise = variance * (law * _borrowed_inflation(tuning, state, series, weight) + state_q) + unseen
    mean = state.channels[series, 0]["offset"] + baseline + residual
    return DirectForecast(mean, noise, variance + unseen / law, shift_variance, unseen)


@inlined
def _fill_regressors(
    plan: Plan, state: NetworkState, work: Workspace, series: int, at: SeasonalTime, horizon: int
) -> tuple[float, float, float]:
    """Leave the regressors in `work.row`. Returns the shifted baseline, its weight, and the variance of its shift."""
    baseline = baseline_at(plan, state, series, 0, at, work.kernel_weights)
    one_step.fill_regressors(plan.direct, state, series, baseline, horizon, work.row, work.row_units)
    work.row[ONE_STEP_FORECAST] = work.current[series]["residual_mean"]
    one_step.standardise(plan.tuning, work.row, work.row_units, plan.direct.size[series])
    # The longer a level shift has lasted, the likelier it is to last on.
    shift, age = level_shift(plan.tuning, state, series, baseline.value), state.series[series]["shift_age"]
    lasts = age**2 / (age**2 + plan.tuning.shift_persistence * (horizon - 1))
    return baseline.value + shift * lasts, baseline.weight, shift**2 * lasts * (1 - lasts)


@subroutine
def _predict(plan: Plan, state: NetworkState, work: Workspace, series: int, model: int) -> tuple[float, float]:
    """A direct model's forecast of the residual from the regressors in `work.row`, and its F'RF."""
    size = plan.direct.size[series]
    residual = state.channels[series, 0]["scale"] * dlm.dot(work.row, state.direct_mean[series, model], size)
    return residual, dlm.state_variance(state.direct_covariance[series, model], work.row, work.gain, size)


@inlined
def error_variance(plan: Plan, state: NetworkState, series: int, model: int) -> float:
    """A direct model's S. Its first errors overlap and say little, so it starts from that of a random walk."""
    noise, horizon = state.direct_noise[series, model], plan.direct_models[model]["horizon"]
    prior_share = 1 / (1 + noise["count"] / horizon) ** 2
    return float(prior_share * horizon * state.series[series]["variance"] + (1 - prior_share) * noise["variance"])


@inlined
def _interpolate_variance(plan: Plan, state: NetworkState, series: int, model: int, fraction: float) -> float:
    """S is geometric between models. Past the last it keeps growing as it did, but no faster than a random walk's.

    Near errors can be small only because the lags follow slow swings about the baseline. Far ahead the lags cannot, so
    S also rises to the size of those swings, as fast as the error from a wrong slope would.
    """
    low = error_variance(plan, state, series, model) * state.direct_noise[series, model]["inflation"]
    high = error_variance(plan, state, series, model + 1) * state.direct_noise[series, model + 1]["inflation"]
    if not low > 0:
        return 0.0
    if fraction <= 1:
        return float(low * (high / low) ** fraction)
    fastest = plan.direct_models[model + 1]["horizon"] / plan.direct_models[model]["horizon"]
    swings = plan.tuning.far_excess * (state.channels[series, 0]["scale"] ** 2 - plan.tuning.far_margin * high)
    as_before = high * min(max(high / low, 1.0), fastest) ** (fraction - 1)
    return float(max(as_before, min(high * fastest ** (2 * fraction - 2), swings)))


@inlined
def _volatility(state: NetworkState, series: int) -> float:
    """A factor on later variances. If one-step errors are larger than usual now, part of that is expected to last."""
    own = state.series[series]
    return sqrt(own["variance"] / own["mean_variance"]) if own["mean_variance"] > 0 else 1.0


@inlined
def _borrowed_inflation(tuning: Tuning, state: NetworkState, series: int, weight: float) -> float:
    """A borrowed profile widens a forecast, in proportion to how much of the series its profile explains."""
    channel = state.channels[series, 0]
    if weight == 1 or not channel["long_variance"] > channel["scale"] ** 2:
        return 1.0
    return float(1 + tuning.borrowed_inflation * (1 - channel["scale"] ** 2 / channel["long_variance"]))


@inlined
def link_to_parents(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    series: int,
    between: tuple[int, float],
    variance: float,
    weights: Floats,
) -> float:
    """Set the `weights` of a series' links in a later step, and its covariances with the earlier series.

    The links were learned between standardised errors, and are put into the series' own units here. Returns the part
    of the series' `variance` that its parents' errors explain.
    """
    graph, node, units = plan.graph, plan.graph.nodes[series], work.row_units
    model, fraction, most = between[0], min(between[1], 1.0), plan.tuning.max_explained * variance
    for parent in range(node["parents"]):
        units[parent] = 0.0
    for number in range(node["first_link"], node["end_link"]):
        link = graph.links[number]
        weights[number] = link["weight"] * state.channels[link["source"], 0]["scale"]
        units[link["parent"]] += abs(weights[number])
    for number in range(node["first_link"], node["end_link"]):
        parent, source = graph.links[number]["parent"], graph.links[number]["source"]
        low, high = state.link_mean[series, model, parent], state.link_mean[series, model + 1, parent]
        unit = units[parent] * sqrt(work.covariances[graph.nodes[source]["own_pair"]])
        weights[number] *= (low + (high - low) * fraction) * sqrt(variance) / unit if unit else 0.0
    explained = inherit_covariances(graph, series, weights, work.covariances)
    if explained <= most:
        return explained
    for number in range(node["first_link"], node["end_link"]):
        weights[number] *= sqrt(most / explained)
    return inherit_covariances(graph, series, weights, work.covariances)


@inlined
def place_in_schedule(schedule: np.void, issued: int) -> int:
    """Where a model with this schedule keeps the forecast that it issued at a step, or -1 if it issued none then."""
    if issued < 0 or issued % schedule["stride"]:
        return -1
    return int(schedule["first_pending"] + issued // schedule["stride"] % schedule["pending"])


@stage
def issue(plan: Plan, state: NetworkState, work: Workspace, model: int, at: SeasonalTime) -> None:
    """Make a direct model's forecasts of the step `at`, and keep them with their regressors to learn from."""
    place = place_in_schedule(plan.direct_models[model], state.clock[0])
    if place < 0:
        return
    for series in range(len(work.current)):
        scale = state.channels[series, 0]["scale"]
        if scale == 0:
            continue
        pending, horizon = state.pending[series, place], plan.direct_models[model]["horizon"]
        pending["baseline"], weight, _ = _fill_regressors(plan, state, work, series, at, horizon)
        residual, state_q = _predict(plan, state, work, series, model)
        pending["mean"], pending["scale"] = pending["baseline"] + residual, scale
        pending["variance_law"] = variance_law(plan.tuning, state, series, pending["mean"])
        pending["weight"] = min(weight, work.current[series]["weight"])
        noise_q = pending["variance_law"] * _borrowed_inflation(plan.tuning, state, series, weight)
        pending["q"] = 0.0 if state.breaks[series]["length"] else (noise_q + state_q) * _volatility(state, series)
        for column in range(np.uint64(plan.direct.size[series])):
            state.pending_regressors[series, place, column] = work.row[column]


@inlined
def just_issued(plan: Plan, state: NetworkState, series: int, model: int) -> tuple[float, float]:
    """The mean, and the variance before inflation, of the forecast that `issue` has just made."""
    pending = state.pending[series, place_in_schedule(plan.direct_models[model], state.clock[0])]
    dof = one_step.forecast_dof(plan, state, series)
    return pending["mean"], error_variance(plan, state, series, model) * pending["q"] * dof / (dof - 2)


@stage
def update(plan: Plan, state: NetworkState, work: Workspace, model: int) -> None:
    """Learn from a direct model's forecasts of the current step. Their standardised errors go in `work.deviations`."""
    schedule, tuning = plan.direct_models[model], plan.tuning
    place = place_in_schedule(schedule, state.clock[0] - schedule["horizon"] + 1)
    if place < 0:
        return
    overlap = (schedule["horizon"] / schedule["stride"]) ** tuning.overlap_power
    growth = plan.settings.growth * tuning.direct_growth
    for series in range(len(work.current)):
        pending, now, size = state.pending[series, place], work.current[series], plan.direct.size[series]
        if pending["q"] == 0 or np.isnan(now["accepted"]) or state.breaks[series]["length"]:
            work.deviations[series] = np.nan
            continue
        error, noise = now["accepted"] - pending["mean"], state.direct_noise[series, model]
        z2 = error * error / (error_variance(plan, state, series, model) * pending["q"])
        weight = dlm.tail_weight(z2, plan.settings.tail_dof)
        noise["count"] += 1
        dof, rate = one_step.forecast_dof(plan, state, series), tuning.direct_inflation_rate / overlap
        noise["inflation"] = one_step.recalibrate(tuning, noise["inflation"], z2, dof, rate)
        square = max(weight * error * error / pending["q"], (tuning.min_noise * pending["scale"]) ** 2)
        noise["variance"] += (square - noise["variance"]) * one_step.mean_variance_gain(tuning, noise["count"])
        work.deviations[series] = np.sign(error) * sqrt(weight * z2)

        # The coefficients have moved since the forecast was issued, so their error is worked out afresh.
        mean, covariance = state.direct_mean[series, model], state.direct_covariance[series, model]
        for column in range(np.uint64(size)):
            work.row[column] = state.pending_regressors[series, place, column]
        residual = (now["accepted"] - pending["baseline"]) / pending["scale"]
        error = clip(residual - dlm.dot(work.row, mean, size), tuning.clip_score)
        q = dlm.state_variance(covariance, work.row, work.gain, size)
        q += pending["variance_law"] * overlap / (weight * pending["weight"])
        dlm.limit_discount(covariance, work.row, plan.direct.prior[series], growth, work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, error, q, size)
    link_growth = sqrt(1 / tuning.link_discount - 1)
    for series in plan.graph.order:
        _update_links(plan, state, work, series, model, link_growth)


@inlined
def _update_links(plan: Plan, state: NetworkState, work: Workspace, series: int, model: int, growth: float) -> None:
    """Regress a series' standardised error on its parents'. If it is missing, its children see the fitted value."""
    node, score = plan.graph.nodes[series], work.deviations[series]
    mean, covariance = state.link_mean[series, model], state.link_covariance[series, model]
    size = padded(node["parents"])
    for column in range(size):
        work.row[column], work.row_units[column] = 0.0, 0.0
    for number in range(node["first_link"], node["end_link"]):
        link = plan.graph.links[number]
        unit = link["weight"] * state.channels[link["source"], 0]["scale"]
        work.row[link["parent"]] += unit * work.deviations[link["source"]]
        work.row_units[link["parent"]] += abs(unit)
    one_step.standardise(plan.tuning, work.row, work.row_units, size)
    fitted = dlm.dot(work.row, mean, size)
    work.deviations[series] = fitted if np.isnan(score) else score
    if not np.isnan(score):
        q = dlm.state_variance(covariance, work.row, work.gain, size) + 1
        priors = work.row_units  # The units are no longer needed.
        for column in range(size):
            priors[column] = plan.tuning.link_prior
        dlm.limit_discount(covariance, work.row, priors, growth, work.growth, size)
        dlm.update(mean, covariance, work.gain, work.growth, score - fitted, q, size)


@subroutine
def reset(plan: Plan, state: NetworkState, series: int) -> None:
    """Return a series' direct models to their priors, and drop their pending forecasts."""
    for model in range(len(plan.direct_models)):
        mean, covariance = state.direct_mean[series, model], state.direct_covariance[series, model]
        one_step.reset_regression(mean, covariance, plan.direct.prior[series])
        mean[ONE_STEP_FORECAST], state.direct_noise[series, model]["count"] = plan.tuning.one_step_share, 0.0
    for place in range(state.pending.shape[1]):
        state.pending[series, place]["q"] = 0.0
