"""Forecasts from the present state, step by step into the future.

Each future step is described as a linear network: a series is its mean, plus a weighted sum of its parents' errors,
plus noise of its own. The first step's network comes from the one-step model, and the later ones from the direct
models. A plain DLM has no direct models, and is iterated instead. `averaging` may then move the means and rescale
the errors. The marginal variances of the series and the totals follow from the network, and so does all of `joint`.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, stage, subroutine
from tsindex.forecasting.adaptive import events, known, multi_step, one_step, support
from tsindex.forecasting.adaptive.baseline import (
    SeasonalTime,
    clip,
    extrapolation_variance,
    locate,
    plausible_size,
    push_lag,
    push_residual,
)
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.graph import inherit_covariances, variance_of_sum
from tsindex.forecasting.adaptive.results import LARGEST_COUNT, Marginals, count_quantile
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.terms import FIRST_LAG

# The direct models of this many series stay in the processor's cache from one step ahead to the next.
_SERIES_AT_ONCE = 32

# A plain DLM's trend is a regression on the series' age in this many steps, which keeps it near the others' size.
TREND_STEPS = 100.0

# The start and stop of a range.
Span = tuple[int, int]


class LinearNetworks(NamedTuple):
    """The future steps from one origin. `weights` is [ahead, link] and the rest are [ahead, series].

    `ahead` counts from zero, so it is the horizon less one.
    """

    weights: Floats
    mean: Floats
    noise: Floats
    """The variance of the series' own noise, which passes on to its children."""
    private: Floats
    """Further variance of its own, which does not pass on."""
    common: Floats
    """Its loading on one standard normal shock that all series share."""
    growth: Floats
    """Its marginal variance without the variance law. How this grows with the horizon shows how long errors last."""
    spread_factor: Floats
    """The factor by which the average rescales the series' error."""
    mean_less_median: Floats
    skew: Floats
    is_count: Floats


@stage
def forecast_later_steps(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    calendar: Calendar,
    row: int,
    aheads: Span,
    networks: LinearNetworks,
) -> None:
    """Fill in each series' direct forecasts. Until `link_step` is called, all their variance counts as noise."""
    count = len(work.current)
    for first in range(0, count, _SERIES_AT_ONCE):
        for ahead in range(max(aheads[0], 1), aheads[1]):
            at = locate(plan, calendar, row + ahead, state.clock[0] + ahead, work.kernel_weights)
            between = multi_step.bracket(plan, ahead + 1)
            for series in range(first, min(first + _SERIES_AT_ONCE, count)):
                cell = ahead, series
                direct = multi_step.forecast(plan, state, work, series, at, ahead + 1, between)
                networks.mean[cell], networks.noise[cell] = direct.mean, direct.noise
                networks.growth[cell], networks.common[cell] = direct.growth, sqrt(direct.unseen)
                networks.private[cell] = _private_variance(state, series) + direct.shift_variance
                _make_symmetric(networks, ahead, series)


@inlined
def _make_symmetric(networks: LinearNetworks, ahead: int, series: int) -> None:
    cell = ahead, series
    networks.spread_factor[cell], networks.mean_less_median[cell] = 1.0, 0.0
    networks.skew[cell], networks.is_count[cell] = 0.0, 0.0


@stage
def forecast_next_step(
    plan: Plan, state: NetworkState, work: Workspace, at: SeasonalTime, ahead: int, networks: LinearNetworks
) -> None:
    """Build a step's network from the one-step model, and leave its covariances in `work.covariances`.

    `ahead` is zero unless a plain DLM is being iterated. Its R then grows by the same W each step, and its lags pass on
    part of the last step's noise.
    """
    for link in range(len(work.link_weights)):
        networks.weights[ahead, link] = work.link_weights[link]
    for series in plan.graph.order:
        now, own_pair, cell = work.current[series], plan.graph.nodes[series]["own_pair"], (ahead, series)
        one_step.forecast_variance(plan, state, work, series)
        if ahead:  # R is C + W, and W is 1 - discount of it.
            now["q"] += ahead * (now["q"] - now["variance_law"]) / (1 + plan.settings.growth**-2)
        networks.noise[cell] = one_step.noise_variance(plan, state, work, series)
        if ahead:
            persistence = min(one_step.own_persistence(plan, state, series) ** 2, 1.0)
            networks.noise[cell] += persistence * now["own_noise"]
        unseen = extrapolation_variance(plan.tuning, state, series, at)
        if unseen > 0:  # The children inherit the noise, so it grows by a factor rather than by the whole amount.
            usual = multi_step.error_variance(plan, state, series, 0) * now["variance_law"]
            networks.noise[cell] *= 1 + unseen / usual if usual > 0 else 1.0
        networks.private[cell], networks.common[cell] = _private_variance(state, series), sqrt(unseen)
        work.covariances[own_pair] += networks.noise[cell]
        now["marginal_variance"], now["own_noise"] = work.covariances[own_pair], networks.noise[cell]
        networks.growth[cell] = work.covariances[own_pair] / now["variance_law"]
        offset = state.channels[series, 0]["offset"]
        networks.mean[cell] = offset + now["baseline"] + now["shift"] + now["residual_mean"]
        _make_symmetric(networks, ahead, series)


@subroutine
def rescale_first_step(plan: Plan, work: Workspace, networks: LinearNetworks) -> None:
    """Multiply each series' error in the first step by its spread factor, which keeps every correlation."""
    graph, factors, weights = plan.graph, networks.spread_factor[0], networks.weights[0]
    for series in graph.order:
        node = graph.nodes[series]
        for link in range(node["first_link"], node["end_link"]):
            theirs = factors[graph.links[link]["source"]]
            weights[link] *= factors[series] / theirs if theirs > 0 else 0.0
        networks.noise[0, series] *= factors[series] ** 2
        inherit_covariances(graph, series, weights, work.covariances)
        work.covariances[node["own_pair"]] += networks.noise[0, series]


@stage
def fill_design(
    plan: Plan, state: NetworkState, work: Workspace, calendar: Calendar, known_values: Floats, row: int, ahead: int
) -> None:
    """Set the plain DLMs' calendar, trend and known regressors for the step `ahead` of `row`."""
    design = calendar.design[row + ahead]
    for series in range(len(work.design)):
        own = work.design[series]
        for column in range(len(design)):
            own[column] = design[column]
        if plan.settings.has_trend:
            own[len(design)] = (state.support[series]["age"] + ahead) / TREND_STEPS
        known.load(plan, state, work, known_values, series, row, ahead)
        for number in range(plan.settings.known):
            value = work.known[series, number, known.VALUE]
            own[len(own) - plan.settings.known + number] = known.standardised(state, series, number, value)


@subroutine
def assume_forecasts_read(plan: Plan, state: NetworkState, work: Workspace) -> None:
    """Push the plain DLMs' means into their lags, and hold their predictors. The caller must restore the features."""
    for series in range(len(work.current)):
        mean = clip(work.current[series]["residual_mean"], plausible_size(plan.tuning, state, series))
        push_residual(plan.tuning, state.features[series, 0], mean)
        for channel in range(1, state.features.shape[1]):
            push_residual(plan.tuning, state.features[series, channel], state.features[series, channel, FIRST_LAG])


@subroutine
def copy_features(source: Floats, target: Floats) -> None:
    for series in range(source.shape[0]):
        for channel in range(source.shape[1]):
            for feature in range(source.shape[2]):
                target[series, channel, feature] = source[series, channel, feature]


@stage
def link_step(plan: Plan, state: NetworkState, work: Workspace, ahead: int, networks: LinearNetworks) -> None:
    """Split each variance of a later step between the parents' errors and the series' own noise.

    The step's covariances are left in `work.covariances`.
    """
    between, weights = multi_step.bracket(plan, ahead + 1), networks.weights[ahead]
    for series in plan.graph.order:
        networks.noise[ahead, series] *= networks.spread_factor[ahead, series] ** 2
        variance = networks.noise[ahead, series]
        if plan.graph.nodes[series]["parents"]:
            explained = multi_step.link_to_parents(plan, state, work, series, between, variance, weights)
            networks.noise[ahead, series] -= explained
        work.covariances[plan.graph.nodes[series]["own_pair"]] = variance


@inlined
def _private_variance(state: NetworkState, series: int) -> float:
    """The variance due to imputed lags, and to not knowing the scale of a series that has never varied.

    The only guide to that scale is the series' size, which counts for less the longer it stays constant.
    """
    channel = state.channels[series, 0]
    unknown = ((abs(channel["offset"]) or 1.0) / max(channel["count"], 1.0)) ** 2 if channel["scale"] == 0 else 0.0
    return float(state.series[series]["imputed_variance"] + unknown)


@stage
def apply_events(plan: Plan, state: NetworkState, work: Workspace, ahead: int, networks: LinearNetworks) -> None:
    """Change a step's network by the events in `work.current` and by the effects that reach each series."""
    graph, weights, mean, noise = plan.graph, networks.weights[ahead], networks.mean[ahead], networks.noise[ahead]
    usual_variances = work.deviations
    for series in graph.order:
        now, node = work.current[series], graph.nodes[series]
        effect = events.inherit_effect(plan, state, work, work.future_effects, series)
        moved = now["event_factor"] * (mean[series] + effect) + now["event_shift"]
        work.effects[series], mean[series] = moved - mean[series], moved
        for link in range(node["first_link"], node["end_link"]):
            source = graph.links[link]["source"]
            # A value that is imposed on another member of the group says nothing about this one.
            if graph.links[link]["in_group"] and work.current[source]["event_factor"] == 0:
                noise[series] += weights[link] ** 2 * usual_variances[source]
                weights[link] = 0.0
            weights[link] *= now["event_factor"]
        usual_variances[series] = work.covariances[node["own_pair"]]
        noise[series] = noise[series] * now["event_factor"] ** 2 + now["event_sd"] ** 2
        networks.private[ahead, series] *= now["event_factor"] ** 2
        networks.mean_less_median[ahead, series] *= now["event_factor"]
        if now["event_factor"] != 1 or now["event_sd"] > 0:  # An event's own error is symmetric.
            networks.skew[ahead, series], networks.is_count[ahead, series] = 0.0, 0.0
        networks.common[ahead, series] *= now["event_factor"]
        inherit_covariances(graph, series, weights, work.covariances)
        work.covariances[node["own_pair"]] += noise[series]
    for series in range(len(work.current)):
        push_lag(work.future_effects[series], work.effects[series])


@stage
def write_marginals(
    plan: Plan, state: NetworkState, work: Workspace, row: int, ahead: int, networks: LinearNetworks, out: Marginals
) -> None:
    """Write the marginal forecasts of one step's series and totals into `out[row, ahead]`."""
    for series in range(len(work.current)):
        mean, cell = networks.mean[ahead, series], (row, ahead, series)
        floor, ceiling = support.floor_of(plan, state, series), plan.settings.ceiling
        variance = work.covariances[plan.graph.nodes[series]["own_pair"]] + networks.private[ahead, series]
        variance += networks.common[ahead, series] ** 2
        if work.current[series]["event_factor"] == 0:  # An imposed value stands, whatever the bounds.
            floor, ceiling = min(floor, mean), max(ceiling, mean)
        elif state.channels[series, 0]["count"] == 0:
            mean, variance = np.nan, np.nan
        median = mean - networks.mean_less_median[ahead, series]
        is_count = networks.is_count[ahead, series] > 0 and 0 < mean < LARGEST_COUNT
        if is_count:
            median, floor = count_quantile(mean, variance, 0.5), max(floor, 0.0)
        out.mean[cell] = floor if mean < floor else ceiling if mean > ceiling else mean
        out.median[cell] = floor if median < floor else ceiling if median > ceiling else median
        out.sd[cell], out.dof[cell] = sqrt(variance), one_step.forecast_dof(plan, state, series)
        out.floor[cell], out.ceiling[cell] = floor, ceiling
        out.skew[cell], out.is_count[cell] = networks.skew[ahead, series], is_count
    _write_totals(plan, work, row, ahead, networks, out)


@subroutine
def _write_totals(plan: Plan, work: Workspace, row: int, ahead: int, networks: LinearNetworks, out: Marginals) -> None:
    graph, count, loadings = plan.graph, len(work.current), work.deviations
    for total in range(count, len(graph.first_member) - 1):
        mean = private = common = floor = ceiling = 0.0
        dof, last_rank = np.inf, 0
        for series in range(count):
            loadings[series] = 0.0
        for number in range(graph.first_member[total], graph.first_member[total + 1]):
            series, share = graph.members[number], graph.shares[number]
            mean += share * out.mean[row, ahead, series]
            private += share**2 * networks.private[ahead, series]
            common += share * networks.common[ahead, series]
            dof, last_rank = min(dof, out.dof[row, ahead, series]), max(last_rank, graph.nodes[series]["rank"])
            one, other = share * out.floor[row, ahead, series], share * out.ceiling[row, ahead, series]
            floor, ceiling = floor + min(one, other), ceiling + max(one, other)
            loadings[series] = share
        linked = variance_of_sum(graph, networks.weights[ahead], networks.noise[ahead], loadings, last_rank)
        cell = row, ahead, total
        out.mean[cell], out.sd[cell] = mean, np.nan if np.isnan(mean) else sqrt(private + (common**2 + linked))
        out.dof[cell], out.floor[cell], out.ceiling[cell] = dof, floor, ceiling
        out.median[cell], out.skew[cell], out.is_count[cell] = mean, 0.0, 0.0
