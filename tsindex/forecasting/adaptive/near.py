"""The one-step model: a multiregression dynamic model on the residuals from the baseline."""

from math import log, sqrt

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import dlm
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.moments import inherit_covariances, source_covariance
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import Moment, baseline
from tsindex.forecasting.adaptive.regressors import (
    add_spline,
    gather,
    level_factor,
    open_shift,
    relative_level,
    standardise,
    tamed,
)
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.terms import OWN_TERMS
from tsindex.forecasting.adaptive.tiles import cell_of
from tsindex.forecasting.adaptive.work import Work

LEAST_DOF = 3.0
# No noise is taken to be below this share of the residuals.
LEAST_NOISE = 1e-6
# A predictor's spline spans this many of its deviations either side of its mean.
SPLINE_REACH = 2.5


@inlined
def variance_gain(count: float) -> float:
    """For a long average of squared errors. The first ones, from a model that knew little, fade soonest."""
    return max(3 / (count + 2), 0.003)


@inlined
def recalibrate(widening: float, surprise: float, dof: float, rate: float) -> float:
    """Nudges a factor on the variance towards where 95% intervals miss one reading in twenty.

    Tails differ between series, and those of a fixed Student-t would be too thin for some and too thick for others.
    """
    edge = 1.96 + (2.37 + (2.82 + 3.5 / dof) / dof) / dof
    missed = surprise > widening * edge * edge
    return min(max(widening * (1 + rate * (missed - 0.05)), 0.7), 9.0)


@inlined
def in_matrix(plan: Plan, series: int) -> bool:
    return bool(plan.rules.matrix and plan.graph.nodes[series]["group_size"] > 0)


@inlined
def parent_slot(plan: Plan, link: int) -> int:
    return int(plan.rules.first_parent_slot + plan.graph.links[link]["parent"] * (1 + plan.rules.share_spline))


@inlined
def end_regressed(plan: Plan, series: int) -> int:
    """The end of the links that are regressors: a matrix-normal component has its members in S instead."""
    node = plan.graph.nodes[series]
    return int(node["end_link"] - (node["mates"] if plan.rules.matrix else 0))


@inlined
def forecast_dof(plan: Plan, state: State, series: int) -> float:
    return float(min(max(state.series[series]["dof"], LEAST_DOF), plan.rules.tail_dof))


@part
def expect(plan: Plan, state: State, work: Work, at: Moment) -> None:
    """Each series' marginal mean, its regressors with the parents at theirs, and the weights of its links."""
    rules, graph, bases = plan.rules, plan.graph, len(work.shares)
    if rules.share_spline:
        for basis in range(1, bases):
            work.shares[basis] = 0.0
        add_spline(work.shares, 1, rules.share_spline, at.time % 1 * rules.share_spline)
    for series in graph.order:
        now, node, size = work.now[series], graph.nodes[series], plan.near.size[series]
        row, divisors, mean = work.regressors[series], work.divisors[series], state.mean[series]
        scale = state.channels[series, 0]["scale"]
        usual = baseline(plan, state, series, 0, at, work.taps)
        gather(plan.near, state, series, usual, 1, row, divisors)
        for link in range(node["link"], end_regressed(plan, series)):
            source, weight = graph.links[link]["source"], graph.links[link]["weight"]
            for basis in range(bases):
                slot = parent_slot(plan, link) + basis
                row[slot] += weight * work.now[source]["expected"] * work.shares[basis]
                divisors[slot] += abs(weight) * state.channels[source, 0]["scale"]
        standardise(row, divisors, size)
        if rules.predictor_spline:
            _add_predictor_splines(state, series, rules.predictor_spline, row)
        if in_matrix(plan, series):
            _share_regressors(plan, work, series)
        for link in range(node["link"], end_regressed(plan, series)):
            slot, share = parent_slot(plan, link), 0.0
            for basis in range(bases):
                share += mean[slot + basis] * work.shares[basis]
            work.weights[link] = scale * share * graph.links[link]["weight"] / divisors[slot]
        now["base"], now["seasonal"], now["trust"] = usual.base, usual.seasonal, usual.trust
        now["shift"] = open_shift(state, series, usual.base)
        now["expected"] = scale * dlm.dot(row, mean, size)
        now["level_factor"] = level_factor(state, series, usual.base + now["shift"] + now["expected"])
        if in_matrix(plan, series):
            now["level_factor"] = work.now[graph.order[node["rank"] - node["mates"]]]["level_factor"]


@inlined
def _add_predictor_splines(state: State, series: int, bases: int, row: Floats) -> None:
    for predictor in range(1, state.channels.shape[1]):
        channel = state.channels[series, predictor]
        if channel["spread"] > 0:
            score = (channel["last"] - channel["centre"] - channel["flat"]) / sqrt(channel["spread"])
            position = min(max(0.5 + score / (2 * SPLINE_REACH), 0.0), 1.0) * (bases - 3)
            add_spline(row, OWN_TERMS + (predictor - 1) * bases, bases, position)


@inlined
def _share_regressors(plan: Plan, work: Work, series: int) -> None:
    """The members of a matrix-normal component have one F: the tabulated terms agree, and the rest are the first's."""
    node = plan.graph.nodes[series]
    first = plan.graph.order[node["rank"] - node["mates"]]
    for slot in range(plan.rules.first_parent_slot):
        work.regressors[series, slot] = work.regressors[first, slot]


@part
def spread(plan: Plan, state: State, work: Work, series: int) -> None:
    """Sets q = k + F'RF + tr(R Cov(F)), and the variance inherited from whichever parents `work.pairs` holds unseen."""
    now, covariance = work.now[series], state.covariance[series]
    q = dlm.leverage(covariance, work.regressors[series], work.gains[series], plan.near.size[series])
    now["unseen"] = inherit_covariances(plan.graph, series, work.weights, work.pairs)
    if now["unseen"] > 0:
        q = _add_unseen_parents(plan, work, series, covariance, q)
    now["q"] = now["level_factor"] + q


@inlined
def _add_unseen_parents(plan: Plan, work: Work, series: int, covariance: Floats, q: float) -> float:
    """q + tr(R Cov(F))."""
    graph = plan.graph
    first, end = graph.nodes[series]["link"], end_regressed(plan, series)
    for one in range(first, end):
        for other in range(first, end):
            left, right = parent_slot(plan, one), parent_slot(plan, other)
            units = graph.links[one]["weight"] / work.divisors[series, left]
            units *= graph.links[other]["weight"] / work.divisors[series, right]
            between = units * source_covariance(graph, series, one, other, work.pairs)
            for a in range(len(work.shares)):
                for b in range(len(work.shares)):
                    cell = cell_of(max(left + a, right + b), min(left + a, right + b))
                    q += between * work.shares[a] * work.shares[b] * covariance[cell]
    return q


@inlined
def noise_variance(plan: Plan, state: State, work: Work, series: int) -> float:
    now, dof = work.now[series], forecast_dof(plan, state, series)
    return float(now["variance"] * now["q"] * state.series[series]["widening"] * dof / (dof - 2))


@inlined
def see_parents(plan: Plan, work: Work, series: int) -> None:
    """Moves the parents' regressors from their marginal means to their readings, or nowcasts."""
    for link in range(plan.graph.nodes[series]["link"], end_regressed(plan, series)):
        slot, entry = parent_slot(plan, link), plan.graph.links[link]
        change = entry["weight"] * work.deviations[entry["source"]] / work.divisors[series, slot]
        for basis in range(len(work.shares)):
            work.regressors[series, slot + basis] += change * work.shares[basis]


@part
def teach(plan: Plan, state: State, work: Work, series: int, error: float, excess: float) -> None:
    """Updates the coefficients from an error whose noise is `excess` above the variance law's."""
    size, covariance = plan.near.size[series], state.covariance[series]
    q = work.now[series]["q"] + excess
    dlm.gate(covariance, work.regressors[series], plan.near.prior[series], plan.rules.growth, work.growth, size)
    scaled = tamed(error / state.channels[series, 0]["scale"])
    dlm.update(state.mean[series], covariance, work.gains[series], work.growth, scaled, q, size)


@inlined
def learn(plan: Plan, state: State, work: Work, series: int) -> None:
    now, own, scale = work.now[series], state.series[series], state.channels[series, 0]["scale"]
    dof = forecast_dof(plan, state, series)
    unseen = now["unseen"] * (dof - 2) / dof / now["variance"] / own["widening"]
    surprise = now["error"] ** 2 / (now["variance"] * (now["q"] + unseen))
    own["widening"] = recalibrate(own["widening"], surprise, dof, 0.03)
    if in_matrix(plan, series):
        return
    weight = dlm.tail_weight(surprise, plan.rules.tail_dof)
    if now["learn"]:
        teach(plan, state, work, series, now["error"], unseen + now["level_factor"] * (1 / weight / now["trust"] - 1))
    if own["learned"] < 10:  # Too early to call anything an outlier.
        weight = max(weight, 1.0)
    discount = plan.rules.variance_discount
    variance, own["dof"] = dlm.next_variance(own["variance"], own["dof"], weight * surprise, discount)
    own["variance"] = max(variance, (LEAST_NOISE * scale) ** 2)
    own["learned"] += 1
    own["usual_variance"] += (own["variance"] - own["usual_variance"]) * variance_gain(own["learned"])
    learn_power(state, work, series, weight * surprise)


@inlined
def learn_power(state: State, work: Work, series: int, surprise: float) -> None:
    """A scoring step for the power in variance = level ** power. S absorbs slow changes, so only quick ones count."""
    own, now = state.series[series], work.now[series]
    swing = log(relative_level(state, series, now["base"] + now["shift"] + now["expected"])) - own["log_level"]
    own["log_level"] += 0.03 * swing
    own["power_weight"] = 0.998 * own["power_weight"] + swing * swing
    own["power"] = min(max(own["power"] + (min(surprise, 9.0) - 1) * swing / (5 + own["power_weight"]), -3.0), 2.0)
