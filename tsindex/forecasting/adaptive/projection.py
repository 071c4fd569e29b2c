"""Forecasts from the present state, step by step into the future.

Each future step is described as a linear network: a series is its mean, plus a weighted sum of its parents' errors,
plus noise of its own. The first step's network comes from the one-step model, and the later ones from the direct
models. The marginal variances of the series and the totals follow from it, and so does everything in `joint`.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, subroutine
from tsindex.forecasting.adaptive import events, multi_step, one_step
from tsindex.forecasting.adaptive.baseline import SeasonalTime, extrapolation_variance, locate, push_lag
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.graph import inherit_covariances, variance_of_sum
from tsindex.forecasting.adaptive.results import Marginals
from tsindex.forecasting.adaptive.state import Plan, State, Workspace

# The direct models of this many series stay in the processor's cache from one step ahead to the next.
_SERIES_AT_ONCE = 32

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


@subroutine
def forecast_later_steps(
    plan: Plan, state: State, work: Workspace, calendar: Calendar, row: int, aheads: Span, networks: LinearNetworks
) -> None:
    """Fill in each series' direct forecasts. Until `link_step` is called, all their variance counts as noise."""
    count = len(work.current)
    for first in range(0, count, _SERIES_AT_ONCE):
        for ahead in range(max(aheads[0], 1), aheads[1]):
            at = locate(plan, calendar, row + ahead, state.clock[0] + ahead, work.kernel_weights)
            between = multi_step.bracket(plan, ahead + 1)
            for series in range(first, min(first + _SERIES_AT_ONCE, count)):
                cell = ahead, series
                networks.mean[cell], networks.noise[cell], networks.growth[cell], shift_variance, unseen = (
                    multi_step.forecast(plan, state, work, series, at, ahead + 1, between)
                )
                networks.private[cell] = _private_variance(state, series) + shift_variance
                networks.common[cell] = sqrt(unseen)


@subroutine
def forecast_first_step(plan: Plan, state: State, work: Workspace, at: SeasonalTime, networks: LinearNetworks) -> None:
    """Build the first step's network from the one-step model, and leave its covariances in `work.covariances`."""
    for link in range(len(work.link_weights)):
        networks.weights[0, link] = work.link_weights[link]
    for series in plan.graph.order:
        now, own_pair = work.current[series], plan.graph.nodes[series]["own_pair"]
        one_step.forecast_variance(plan, state, work, series)
        networks.noise[0, series] = one_step.noise_variance(plan, state, work, series)
        unseen = extrapolation_variance(plan.tuning, state, series, at)
        if unseen > 0:  # The children inherit the noise, so it grows by a factor rather than by the whole amount.
            usual = multi_step.error_variance(plan, state, series, 0) * now["variance_law"]
            networks.noise[0, series] *= 1 + unseen / usual if usual > 0 else 1.0
        networks.private[0, series], networks.common[0, series] = _private_variance(state, series), sqrt(unseen)
        work.covariances[own_pair] += networks.noise[0, series]
        networks.growth[0, series] = work.covariances[own_pair] / now["variance_law"]
        offset = state.channels[series, 0]["offset"]
        networks.mean[0, series] = offset + now["baseline"] + now["shift"] + now["residual_mean"]


@subroutine
def link_step(plan: Plan, state: State, work: Workspace, ahead: int, networks: LinearNetworks) -> None:
    """Split each variance of a later step between the parents' errors and the series' own noise.

    The step's covariances are left in `work.covariances`.
    """
    between, weights = multi_step.bracket(plan, ahead + 1), networks.weights[ahead]
    for series in plan.graph.order:
        variance = networks.noise[ahead, series]
        if plan.graph.nodes[series]["parents"]:
            explained = multi_step.link_to_parents(plan, state, work, series, between, variance, weights)
            networks.noise[ahead, series] -= explained
        work.covariances[plan.graph.nodes[series]["own_pair"]] = variance


@inlined
def _private_variance(state: State, series: int) -> float:
    """The variance due to imputed lags, and to not knowing the scale of a series that has never varied.

    The only guide to that scale is the series' size, which counts for less the longer it stays constant.
    """
    channel = state.channels[series, 0]
    unknown = ((abs(channel["offset"]) or 1.0) / max(channel["count"], 1.0)) ** 2 if channel["scale"] == 0 else 0.0
    return float(state.series[series]["imputed_variance"] + unknown)


@subroutine
def apply_events(plan: Plan, state: State, work: Workspace, ahead: int, networks: LinearNetworks) -> None:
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
        networks.common[ahead, series] *= now["event_factor"]
        inherit_covariances(graph, series, weights, work.covariances)
        work.covariances[node["own_pair"]] += noise[series]
    for series in range(len(work.current)):
        push_lag(work.future_effects[series], work.effects[series])


@subroutine
def write_marginals(
    plan: Plan, state: State, work: Workspace, row: int, ahead: int, networks: LinearNetworks, out: Marginals
) -> None:
    """Write the marginal forecasts of one step's series and totals into `out[row, ahead]`."""
    for series in range(len(work.current)):
        mean = networks.mean[ahead, series]
        floor = -np.inf if state.series[series]["has_been_negative"] else 0.0
        variance = work.covariances[plan.graph.nodes[series]["own_pair"]] + networks.private[ahead, series]
        variance += networks.common[ahead, series] ** 2
        if work.current[series]["event_factor"] == 0:  # An imposed value stands, whatever its sign.
            floor = min(floor, mean)
        elif state.channels[series, 0]["count"] == 0:
            mean, variance = np.nan, np.nan
        out.mean[row, ahead, series] = floor if mean < floor else mean
        out.sd[row, ahead, series] = sqrt(variance)
        out.dof[row, ahead, series] = one_step.forecast_dof(plan, state, series)
        out.floor[row, ahead, series] = floor
    _write_totals(plan, work, row, ahead, networks, out)


@subroutine
def _write_totals(plan: Plan, work: Workspace, row: int, ahead: int, networks: LinearNetworks, out: Marginals) -> None:
    graph, count, loadings = plan.graph, len(work.current), work.deviations
    for total in range(count, len(graph.first_member) - 1):
        mean = private = common = floor = 0.0
        dof, last_rank = np.inf, 0
        for series in range(count):
            loadings[series] = 0.0
        for number in range(graph.first_member[total], graph.first_member[total + 1]):
            series, share = graph.members[number], graph.shares[number]
            mean += share * out.mean[row, ahead, series]
            private += share**2 * networks.private[ahead, series]
            common += share * networks.common[ahead, series]
            dof, last_rank = min(dof, out.dof[row, ahead, series]), max(last_rank, graph.nodes[series]["rank"])
            floor = min(floor, out.floor[row, ahead, series]) if share > 0 else -np.inf
            loadings[series] = share
        linked = variance_of_sum(graph, networks.weights[ahead], networks.noise[ahead], loadings, last_rank)
        cell = row, ahead, total
        out.mean[cell], out.sd[cell] = mean, np.nan if np.isnan(mean) else sqrt(private + (common**2 + linked))
        out.dof[cell], out.floor[cell] = dof, floor
