"""Forecasts from the present state, step by step, each as a linear network with its marginal moments."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import far, near
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.effects import inherit_effect, push_lag
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.moments import inherit_covariances, pull_back
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import Moment, locate, unseen_variance
from tsindex.forecasting.adaptive.regressors import level_factor
from tsindex.forecasting.adaptive.results import Marginals
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import Work

# The parents' errors may explain at most this share of a direct forecast's variance.
MOST_EXPLAINED = 0.9999
# So many series' direct models stay in the processor's cache from one step ahead to the next.
BLOCK = 32

Span = tuple[int, int]


class Networks(NamedTuple):
    """[ahead, ...] for the latest origin. Each series is its mean, plus its weighted parents' errors, plus its noise.

    `private` variance is a series' own, and does not pass to its children. `common` is its loading on one shock that
    all series share. `growth` is the marginal variance without the variance law: it shows how long errors persist.
    """

    weights: Floats
    mean: Floats
    noise: Floats
    private: Floats
    common: Floats
    growth: Floats


@part
def forecast_alone(
    plan: Plan, state: State, work: Work, calendar: Calendar, row: int, aheads: Span, networks: Networks
) -> None:
    """Each series' direct forecasts of the steps after the first, with all their variance as noise."""
    count = len(work.now)
    for first in range(0, count, BLOCK):
        for ahead in range(max(aheads[0], 1), aheads[1]):
            at = locate(plan, calendar, row + ahead, state.clock[0] + ahead, work.taps)
            bracket = far.bracket(plan, ahead + 1)
            for series in range(first, min(first + BLOCK, count)):
                _direct_forecast(plan, state, work, series, at, ahead, bracket, networks)


@part
def project(plan: Plan, state: State, work: Work, at: Moment, ahead: int, eventful: bool, networks: Networks) -> None:
    """Builds one step's network, and leaves its variances in `work.pairs`. `at` is the first step."""
    if ahead == 0:
        _first_step(plan, state, work, at, networks)
    else:
        layer, beyond = far.bracket(plan, ahead + 1)
        for series in plan.graph.order:
            variance = networks.noise[ahead, series]
            if plan.graph.nodes[series]["parents"]:
                weights = networks.weights[ahead]
                explained = _link_errors(plan, state, work, series, layer, min(beyond, 1.0), variance, weights)
                networks.noise[ahead, series] -= explained
            work.pairs[plan.graph.nodes[series]["own_pair"]] = variance
    if eventful:
        _intervene(plan, state, work, ahead, networks)


@part
def report(plan: Plan, state: State, work: Work, row: int, ahead: int, networks: Networks, out: Marginals) -> None:
    for series in range(len(work.now)):
        mean = networks.mean[ahead, series]
        floor = -np.inf if state.series[series]["negative"] else 0.0
        variance = work.pairs[plan.graph.nodes[series]["own_pair"]] + networks.private[ahead, series]
        variance += networks.common[ahead, series] ** 2
        if work.now[series]["factor"] == 0:  # An imposed value stands, whatever its sign.
            floor = min(floor, mean)
        elif state.channels[series, 0]["count"] == 0:
            mean, variance = np.nan, np.nan
        out.mean[row, ahead, series] = floor if mean < floor else mean
        out.sd[row, ahead, series] = sqrt(variance)
        out.dof[row, ahead, series] = near.forecast_dof(plan, state, series)
        out.floor[row, ahead, series] = floor
    _totals(plan, work, row, ahead, out, networks)


@inlined
def _private_variance(state: State, series: int) -> float:
    """A series that has never varied gives no scale but its size, which counts for less as it stays constant."""
    channel = state.channels[series, 0]
    unknown = ((abs(channel["centre"]) or 1.0) / max(channel["count"], 1.0)) ** 2 if channel["scale"] == 0 else 0.0
    return float(state.series[series]["stale"] + unknown)


@part
def _first_step(plan: Plan, state: State, work: Work, at: Moment, networks: Networks) -> None:
    for link in range(len(work.weights)):
        networks.weights[0, link] = work.weights[link]
    for series in plan.graph.order:
        now = work.now[series]
        near.spread(plan, state, work, series)
        networks.noise[0, series] = near.noise_variance(plan, state, work, series)
        unseen = unseen_variance(state, series, at)
        if unseen > 0:  # As a factor on the noise, which passes to the children.
            usual = far.layer_variance(plan, state, series, 0) * now["level_factor"]
            networks.noise[0, series] *= 1 + unseen / usual if usual > 0 else 1.0
        networks.private[0, series], networks.common[0, series] = _private_variance(state, series), sqrt(unseen)
        work.pairs[plan.graph.nodes[series]["own_pair"]] += networks.noise[0, series]
        networks.growth[0, series] = work.pairs[plan.graph.nodes[series]["own_pair"]] / now["level_factor"]
        networks.mean[0, series] = state.channels[series, 0]["centre"] + now["base"] + now["shift"] + now["expected"]


@inlined
def _direct_forecast(
    plan: Plan, state: State, work: Work, series: int, at: Moment, ahead: int, bracket: tuple[int, float], out: Networks
) -> None:
    layer, beyond = bracket
    base, trust, unsettled = far.prepare(plan, state, work, series, at, ahead + 1)
    value, doubt = far.predict(plan, state, work, series, layer if beyond < 1 else layer + 1)
    if 0 < beyond < 1:
        further, further_doubt = far.predict(plan, state, work, series, layer + 1)
        value, doubt = value + (further - value) * beyond, doubt + (further_doubt - doubt) * beyond
    dof = near.forecast_dof(plan, state, series)
    growth = _variance_at(plan, state, series, layer, beyond) * far.unrest(state, series) * dof / (dof - 2)
    law, unseen = level_factor(state, series, base + value), unseen_variance(state, series, at)
    out.mean[ahead, series] = state.channels[series, 0]["centre"] + base + value
    out.noise[ahead, series] = growth * (law * far.unfamiliarity(state, series, trust) + doubt) + unseen
    out.private[ahead, series], out.common[ahead, series] = _private_variance(state, series) + unsettled, sqrt(unseen)
    out.growth[ahead, series] = growth + unseen / law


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
        unit = divisors[parent] * sqrt(theirs)
        weights[link] *= (low + (high - low) * between) * sqrt(variance) / unit if unit else 0.0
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
def _intervene(plan: Plan, state: State, work: Work, ahead: int, networks: Networks) -> None:
    graph, weights, mean = plan.graph, networks.weights[ahead], networks.mean[ahead]
    for series in graph.order:
        now, node = work.now[series], graph.nodes[series]
        effect = inherit_effect(plan, state, work, work.effect_memory, series)
        moved = now["factor"] * (mean[series] + effect) + now["added"]
        work.effects[series], mean[series] = moved - mean[series], moved
        for link in range(node["link"], node["end_link"]):
            source = graph.links[link]["source"]
            # A value that is imposed on a mate says nothing of this series.
            if graph.links[link]["mate"] and work.now[source]["factor"] == 0:
                networks.noise[ahead, series] += weights[link] ** 2 * work.deviations[source]
                weights[link] = 0.0
            weights[link] *= now["factor"]
        work.deviations[series] = work.pairs[node["own_pair"]]
        networks.noise[ahead, series] = networks.noise[ahead, series] * now["factor"] ** 2 + now["doubt"] ** 2
        networks.private[ahead, series] *= now["factor"] ** 2
        networks.common[ahead, series] *= now["factor"]
        inherit_covariances(graph, series, weights, work.pairs)
        work.pairs[node["own_pair"]] += networks.noise[ahead, series]
    for series in range(len(work.now)):
        push_lag(work.effect_memory[series], work.effects[series])


@part
def _totals(plan: Plan, work: Work, row: int, ahead: int, out: Marginals, networks: Networks) -> None:
    graph, count, loadings = plan.graph, len(work.now), work.deviations
    for total in range(count, len(graph.first_member) - 1):
        mean = variance = common = floor = 0.0
        dof, last = np.inf, 0
        for series in range(count):
            loadings[series] = 0.0
        for number in range(graph.first_member[total], graph.first_member[total + 1]):
            series, share = graph.members[number], graph.shares[number]
            mean += share * out.mean[row, ahead, series]
            variance += share**2 * networks.private[ahead, series]
            common += share * networks.common[ahead, series]
            dof, last = min(dof, out.dof[row, ahead, series]), max(last, graph.nodes[series]["rank"])
            floor = min(floor, out.floor[row, ahead, series]) if share > 0 else -np.inf
            loadings[series] = share
        variance += common**2 + pull_back(graph, networks.weights[ahead], networks.noise[ahead], loadings, last)
        at = row, ahead, total
        out.mean[at], out.sd[at] = mean, np.nan if np.isnan(mean) else sqrt(variance)
        out.dof[at], out.floor[at] = dof, floor
