"""Forecasts from the present state, step by step, each as a linear network with its marginal moments."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.forecast import far, near
from tsindex.forecast.calendar import Calendar
from tsindex.forecast.effects import inherit_effect, push_lag, schedule
from tsindex.forecast.jit import inlined, part
from tsindex.forecast.moments import inherit_covariances, pull_back
from tsindex.forecast.plan import Plan
from tsindex.forecast.profile import locate
from tsindex.forecast.regressors import level_factor
from tsindex.forecast.results import Floats, Marginals
from tsindex.forecast.state import STEPS, Arrays
from tsindex.forecast.work import Work

# The parents' errors may explain at most this share of a direct forecast's variance.
MOST_EXPLAINED = 0.9999


class Networks(NamedTuple):
    """[ahead, ...] for the latest origin. `private` variance is a series' own, and does not pass to its children."""

    weights: Floats
    noise: Floats
    private: Floats


@part
def project(plan: Plan, state: Arrays, work: Work, calendar: Calendar, row: int, events: NDArray[np.void], eventful: bool, out: Marginals, networks: Networks) -> None:
    count, step = len(work.now), state.clock[STEPS]
    for series in range(count if eventful else 0):
        for signal in range(state.effects.shape[1]):
            work.effect_memory[series, signal] = state.effects[series, signal]
    for ahead in range(out.mean.shape[1]):
        mean, sd = out.mean[row, ahead], out.sd[row, ahead]
        if ahead == 0:
            _first_step(plan, state, work, mean, networks)
        else:
            _later_step(plan, state, work, locate(plan, calendar, row + ahead, step + ahead, work.taps), ahead, mean, networks)
        if eventful:
            schedule(work, events, step + ahead)
            _intervene(plan, state, work, ahead, mean, networks)
        for series in range(count):
            channel = state.channels[series, 0]
            variance = work.pairs[plan.graph.nodes[series]["own_pair"]] + networks.private[ahead, series]
            floor = -np.inf if state.series[series]["negative"] else 0.0
            if eventful and mean[series] < 0 and work.effects[series] == mean[series]:
                floor = -np.inf
            mean[series], sd[series] = max(mean[series], floor), sqrt(variance)
            out.dof[row, ahead, series], out.floor[row, ahead, series] = near.forecast_dof(plan, state, series), floor
            if channel["count"] == 0:
                mean[series], sd[series] = np.nan, np.nan
        _totals(plan, work, row, ahead, out, networks)


@inlined
def _unknown_variance(state: Arrays, series: int) -> float:
    """A series that has never varied gives no scale but its size, which counts for less as it stays constant."""
    channel = state.channels[series, 0]
    return float(((abs(channel["centre"]) or 1.0) / max(channel["count"], 1.0)) ** 2) if channel["scale"] == 0 else 0.0


@part
def _first_step(plan: Plan, state: Arrays, work: Work, mean: Floats, networks: Networks) -> None:
    for link in range(len(work.weights)):
        networks.weights[0, link] = work.weights[link]
    for series in plan.graph.order:
        now = work.now[series]
        near.spread(plan, state, work, series)
        networks.noise[0, series] = near.noise_variance(plan, state, work, series)
        networks.private[0, series] = state.series[series]["stale"] + _unknown_variance(state, series)
        work.pairs[plan.graph.nodes[series]["own_pair"]] += networks.noise[0, series]
        mean[series] = state.channels[series, 0]["centre"] + now["base"] + now["shift"] + now["expected"]


@part
def _later_step(plan: Plan, state: Arrays, work: Work, at: far.Moment, ahead: int, mean: Floats, networks: Networks) -> None:
    graph, weights = plan.graph, networks.weights[ahead]
    layer, beyond = far.bracket(plan, ahead + 1)
    between = min(beyond, 1.0)
    for series in graph.order:
        node, channel, own = graph.nodes[series], state.channels[series, 0], state.series[series]
        base = far.prepare(plan, state, work, series, at, ahead + 1)[0]
        low, low_doubt = far.predict(plan, state, work, series, layer)
        high, high_doubt = far.predict(plan, state, work, series, layer + 1)
        value = base + low + (high - low) * between
        doubt = (low_doubt + (high_doubt - low_doubt) * between) * 1.0
        dof = near.forecast_dof(plan, state, series)
        variance = _variance_at(plan, state, series, layer, beyond)
        variance *= (level_factor(state, series, value) + doubt) * dof / (dof - 2)
        mean[series] = channel["centre"] + value
        # Where a lasting change is expected to fade, it may as well stay.
        networks.private[ahead, series] = own["stale"] + _unknown_variance(state, series)

        for parent in range(node["parents"]):
            work.row_divisors[parent] = 0.0
        for link in range(node["link"], node["end_link"]):
            entry = graph.links[link]
            work.row_divisors[entry["parent"]] += abs(entry["weight"]) * state.channels[entry["source"], 0]["scale"]
        for link in range(node["link"], node["end_link"]):
            entry = graph.links[link]
            theirs, weights[link] = work.pairs[graph.nodes[entry["source"]]["own_pair"]], 0.0
            if theirs > 0:
                low, high = state.link_mean[series, layer, entry["parent"]], state.link_mean[series, layer + 1, entry["parent"]]
                unit = entry["weight"] * state.channels[entry["source"], 0]["scale"] / work.row_divisors[entry["parent"]]
                weights[link] = (low + (high - low) * between) * unit * sqrt(variance / theirs)
        explained = inherit_covariances(graph, series, weights, work.pairs)
        if explained > MOST_EXPLAINED * variance:
            for link in range(node["link"], node["end_link"]):
                weights[link] *= sqrt(MOST_EXPLAINED * variance / explained)
            explained = inherit_covariances(graph, series, weights, work.pairs)
        networks.noise[ahead, series], work.pairs[node["own_pair"]] = variance - explained, variance


@inlined
def _variance_at(plan: Plan, state: Arrays, series: int, layer: int, beyond: float) -> float:
    """Geometric between layers. Past the last it keeps growing as it did, but no faster than a random walk's."""
    low, high = far.layer_variance(plan, state, series, layer), far.layer_variance(plan, state, series, layer + 1)
    if not low > 0:
        return 0.0
    if beyond <= 1:
        return float(low * (high / low) ** beyond)
    fastest = plan.layers[layer + 1]["horizon"] / plan.layers[layer]["horizon"]
    return float(high * min(max(high / low, 1.0), fastest) ** (beyond - 1))


@part
def _intervene(plan: Plan, state: Arrays, work: Work, ahead: int, mean: Floats, networks: Networks) -> None:
    graph, weights = plan.graph, networks.weights[ahead]
    for series in graph.order:
        now, node = work.now[series], graph.nodes[series]
        effect = inherit_effect(plan, state, work, work.effect_memory, series)
        moved = now["factor"] * (mean[series] + effect) + now["added"]
        work.effects[series], mean[series] = moved - mean[series], moved
        for link in range(node["link"], node["end_link"]):
            weights[link] *= now["factor"]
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
            mean, variance = mean + share * out.mean[row, ahead, series], variance + share**2 * networks.private[ahead, series]
            dof, last = min(dof, out.dof[row, ahead, series]), max(last, graph.nodes[series]["rank"])
            floor = min(floor, out.floor[row, ahead, series]) if share > 0 else -np.inf
            loadings[series] = share
        variance += pull_back(graph, networks.weights[ahead], networks.noise[ahead], loadings, last)
        out.mean[row, ahead, count + total], out.sd[row, ahead, count + total] = mean, np.nan if np.isnan(mean) else sqrt(variance)
        out.dof[row, ahead, count + total], out.floor[row, ahead, count + total] = dof, floor
