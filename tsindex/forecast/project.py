"""Forecasts from the present state, step by step, each as a linear network with its marginal moments."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecast import far, near
from tsindex.forecast.effects import inherit_effect, push_lag
from tsindex.forecast.jit import inlined, part
from tsindex.forecast.moments import inherit_covariances, pull_back
from tsindex.forecast.plan import Plan
from tsindex.forecast.profile import Moment, unseen_variance
from tsindex.forecast.regressors import level_factor
from tsindex.forecast.results import Marginals
from tsindex.forecast.state import State
from tsindex.forecast.work import Work

# The parents' errors may explain at most this share of a direct forecast's variance.
MOST_EXPLAINED = 0.9999


class Networks(NamedTuple):
    """[ahead, ...] for the latest origin. `private` variance is a series' own, and does not pass to its children.

    `growth` is the marginal variance without the variance law: how it grows shows how long errors persist.
    """

    weights: Floats
    noise: Floats
    private: Floats
    growth: Floats


@part
def project(plan: Plan, state: State, work: Work, at: Moment, ahead: int, eventful: bool, networks: Networks) -> None:
    """Builds one step's network, and leaves its means in `work.means` and its variances in `work.pairs`."""
    if ahead == 0:
        _first_step(plan, state, work, at, work.means, networks)
    else:
        _later_step(plan, state, work, at, ahead, work.means, networks)
    if eventful:
        _intervene(plan, state, work, ahead, work.means, networks)


@part
def report(plan: Plan, state: State, work: Work, row: int, ahead: int, networks: Networks, out: Marginals) -> None:
    for series in range(len(work.now)):
        mean, floor = work.means[series], -np.inf if state.series[series]["negative"] else 0.0
        variance = work.pairs[plan.graph.nodes[series]["own_pair"]] + networks.private[ahead, series]
        if work.now[series]["factor"] == 0:  # An imposed value stands, whatever its sign.
            floor = min(floor, mean)
        elif state.channels[series, 0]["count"] == 0:
            mean, variance = np.nan, np.nan
        out.mean[row, ahead, series], out.sd[row, ahead, series] = floor if mean < floor else mean, sqrt(variance)
        out.dof[row, ahead, series], out.floor[row, ahead, series] = near.forecast_dof(plan, state, series), floor
    _totals(plan, work, row, ahead, out, networks)


@inlined
def _unknown_variance(state: State, series: int) -> float:
    """A series that has never varied gives no scale but its size, which counts for less as it stays constant."""
    channel = state.channels[series, 0]
    return float(((abs(channel["centre"]) or 1.0) / max(channel["count"], 1.0)) ** 2) if channel["scale"] == 0 else 0.0


@part
def _first_step(plan: Plan, state: State, work: Work, at: Moment, mean: Floats, networks: Networks) -> None:
    for link in range(len(work.weights)):
        networks.weights[0, link] = work.weights[link]
    for series in plan.graph.order:
        now = work.now[series]
        near.spread(plan, state, work, series)
        networks.noise[0, series] = near.noise_variance(plan, state, work, series)
        unseen = unseen_variance(state, series, at)
        if unseen > 0:  # As a factor on the noise, so that the series still err together.
            usual = far.layer_variance(plan, state, series, 0) * now["level_factor"]
            networks.noise[0, series] *= 1 + unseen / usual if usual > 0 else 1.0
        networks.private[0, series] = state.series[series]["stale"] + _unknown_variance(state, series)
        work.pairs[plan.graph.nodes[series]["own_pair"]] += networks.noise[0, series]
        networks.growth[0, series] = work.pairs[plan.graph.nodes[series]["own_pair"]] / now["level_factor"]
        mean[series] = state.channels[series, 0]["centre"] + now["base"] + now["shift"] + now["expected"]


@part
def _later_step(plan: Plan, state: State, work: Work, at: Moment, ahead: int, mean: Floats, networks: Networks) -> None:
    layer, beyond = far.bracket(plan, ahead + 1)
    between = min(beyond, 1.0)
    for series in plan.graph.order:
        base, trust, unsettled = far.prepare(plan, state, work, series, at, ahead + 1)
        value, doubt = far.predict(plan, state, work, series, layer if between < 1 else layer + 1)
        if 0 < between < 1:
            further, further_doubt = far.predict(plan, state, work, series, layer + 1)
            value, doubt = value + (further - value) * between, doubt + (further_doubt - doubt) * between
        dof = near.forecast_dof(plan, state, series)
        growth = _variance_at(plan, state, series, layer, beyond) * far.unrest(state, series) * dof / (dof - 2)
        law, unseen = level_factor(state, series, base + value), unseen_variance(state, series, at)
        variance = growth * (law * far.unfamiliarity(state, series, trust) + doubt) + unseen
        growth += unseen / law
        mean[series], networks.growth[ahead, series] = state.channels[series, 0]["centre"] + base + value, growth
        networks.private[ahead, series] = networks.private[0, series] + unsettled
        explained = _link_errors(plan, state, work, series, layer, between, variance, networks.weights[ahead])
        networks.noise[ahead, series] = variance - explained
        work.pairs[plan.graph.nodes[series]["own_pair"]] = variance


@inlined
def _link_errors(
    plan: Plan, state: State, work: Work, series: int, layer: int, between: float, variance: float, weights: Floats
) -> float:
    """Puts the links between standardised errors into the series' units. Returns the variance that they explain."""
    graph, node, divisors = plan.graph, plan.graph.nodes[series], work.row_divisors
    for parent in range(node["parents"]):
        divisors[parent] = 0.0
    for link in range(node["link"], node["end_link"]):
        entry = graph.links[link]
        weights[link] = entry["weight"] * state.channels[entry["source"], 0]["scale"]
        divisors[entry["parent"]] += abs(weights[link])
    for link in range(node["link"], node["end_link"]):
        parent, theirs = graph.links[link]["parent"], work.pairs[graph.nodes[graph.links[link]["source"]]["own_pair"]]
        low, high = state.link_mean[series, layer, parent], state.link_mean[series, layer + 1, parent]
        weights[link] *= (low + (high - low) * between) / divisors[parent] * sqrt(variance / theirs) if theirs else 0.0
    explained = inherit_covariances(graph, series, weights, work.pairs)
    if explained <= MOST_EXPLAINED * variance:
        return explained
    for link in range(node["link"], node["end_link"]):
        weights[link] *= sqrt(MOST_EXPLAINED * variance / explained)
    return inherit_covariances(graph, series, weights, work.pairs)


@inlined
def _variance_at(plan: Plan, state: State, series: int, layer: int, beyond: float) -> float:
    """Geometric between layers. Past the last it keeps growing as it did, but no faster than a random walk's."""
    low = far.layer_variance(plan, state, series, layer) * state.layer_noise[series, layer]["widening"]
    high = far.layer_variance(plan, state, series, layer + 1) * state.layer_noise[series, layer + 1]["widening"]
    if not low > 0:
        return 0.0
    if beyond <= 1:
        return float(low * (high / low) ** beyond)
    fastest = plan.layers[layer + 1]["horizon"] / plan.layers[layer]["horizon"]
    return float(high * min(max(high / low, 1.0), fastest) ** (beyond - 1))


@part
def _intervene(plan: Plan, state: State, work: Work, ahead: int, mean: Floats, networks: Networks) -> None:
    graph, weights = plan.graph, networks.weights[ahead]
    for series in graph.order:
        now, node = work.now[series], graph.nodes[series]
        effect = inherit_effect(plan, state, work, work.effect_memory, series)
        moved = now["factor"] * (mean[series] + effect) + now["added"]
        work.effects[series], mean[series] = moved - mean[series], moved
        for link in range(node["link"], node["end_link"]):
            source = graph.links[link]["source"]
            if (
                graph.links[link]["mate"] and work.now[source]["factor"] == 0
            ):  # Imposed, so it says nothing of this one.
                networks.noise[ahead, series] += weights[link] ** 2 * work.deviations[source]
                weights[link] = 0.0
            weights[link] *= now["factor"]
        work.deviations[series] = work.pairs[node["own_pair"]]
        networks.noise[ahead, series] = networks.noise[ahead, series] * now["factor"] ** 2 + now["doubt"] ** 2
        networks.private[ahead, series] *= now["factor"] ** 2
        inherit_covariances(graph, series, weights, work.pairs)
        work.pairs[node["own_pair"]] += networks.noise[ahead, series]
    for series in range(len(work.now)):
        push_lag(work.effect_memory[series], work.effects[series])


@part
def _totals(plan: Plan, work: Work, row: int, ahead: int, out: Marginals, networks: Networks) -> None:
    graph, count, loadings = plan.graph, len(work.now), work.deviations
    for total in range(len(graph.first_member) - 1):
        mean, variance, dof, floor, last = 0.0, 0.0, np.inf, 0.0, 0
        for series in range(count):
            loadings[series] = 0.0
        for number in range(graph.first_member[total], graph.first_member[total + 1]):
            series, share = graph.members[number], graph.shares[number]
            mean, variance = (
                mean + share * out.mean[row, ahead, series],
                variance + share**2 * networks.private[ahead, series],
            )
            dof, last = min(dof, out.dof[row, ahead, series]), max(last, graph.nodes[series]["rank"])
            floor = min(floor, out.floor[row, ahead, series]) if share > 0 else -np.inf
            loadings[series] = share
        variance += pull_back(graph, networks.weights[ahead], networks.noise[ahead], loadings, last)
        out.mean[row, ahead, count + total], out.sd[row, ahead, count + total] = (
            mean,
            np.nan if np.isnan(mean) else sqrt(variance),
        )
        out.dof[row, ahead, count + total], out.floor[row, ahead, count + total] = dof, floor
