"""The model of the next step: a multiregression dynamic model (MDM) of the residuals from the baseline.

Each series is a DLM whose regressors include its parents' residuals in the same step (Queen and Smith). A forecast is
made before the parents are read, so it uses their marginal means and adds their variance. When the readings arrive,
the parents' regressors are moved to what was read, and each series is updated by itself.

A group is a chain component (Anacleto and Queen). In the recursive form its earlier members are simply more parents.
In the matrix-normal form the members share their regressors and a full error covariance S. Each member then keeps its
own copy of the shared R and one row of S, and S is rewritten as links from earlier members, so that the rest of the
forecaster treats both forms alike.
"""

from math import floor, log, sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined, stage, subroutine
from tsindex.dlm.tiles import cell_of
from tsindex.forecasting.adaptive.baseline import (
    BaselineValue,
    SeasonalTime,
    baseline_at,
    clip,
    level_shift,
    relative_level,
    trend_slope,
    variance_law,
)
from tsindex.forecasting.adaptive.graph import inherit_covariances, source_covariance
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.terms import (
    BASELINE_COLUMNS,
    FIRST_LAG,
    INTERCEPT,
    LAST_BASELINE,
    LAST_POOLED,
    LONG_MEAN,
    MEAN_BASELINE,
    POOLED_PROFILE,
    UNSMOOTHED_PROFILE,
    RegressorTable,
)
from tsindex.forecasting.adaptive.tuning import Tuning


@inlined
def fill_regressors(
    table: RegressorTable,
    state: NetworkState,
    series: int,
    baseline: BaselineValue,
    horizon: int,
    row: Floats,
    units: Floats,
) -> None:
    """Write a series' baseline and lagged regressors into `row`, and the scale of each into `units`.

    A direct model `horizon` steps ahead reads a declared lag from correspondingly later, or else the latest residual.
    """
    own, channel = state.series[series], state.channels[series, 0]
    for column in range(np.uint64(table.size[series])):
        row[column], units[column] = 0.0, channel["scale"] if column < BASELINE_COLUMNS else 0.0
    row[INTERCEPT], row[LONG_MEAN] = channel["scale"], channel["long_mean"] - baseline.value
    row[LAST_POOLED] = own["last_pooled_contrast"]
    if baseline.seasonal:
        row[POOLED_PROFILE], row[UNSMOOTHED_PROFILE] = baseline.pooled_contrast, baseline.unsmoothed_contrast
        row[LAST_BASELINE] = own["last_baseline"] - baseline.value
        row[MEAN_BASELINE] = own["mean_baseline"] - baseline.value
    # Unsigned indices spare numba its check for negative ones.
    for number in range(np.uint64(table.first_entry[series]), np.uint64(table.first_entry[series + 1])):
        entry = table.entries[number]
        source, which, target = np.uint64(entry["source"]), np.uint64(entry["channel"]), np.uint64(entry["column"])
        feature = max(entry["feature"] - horizon + 1, min(entry["feature"], FIRST_LAG))
        row[target] += entry["weight"] * state.features[source, which, np.uint64(feature)]
        units[target] += abs(entry["weight"]) * state.channels[source, which]["scale"]


@inlined
def standardise(tuning: Tuning, row: Floats, units: Floats, size: int) -> None:
    """Divide each regressor by its scale and clip it. One that has no scale yet becomes zero."""
    for column in range(np.uint64(size)):
        if units[column] == 0:
            units[column] = np.inf
        row[column] = clip(row[column] / units[column], tuning.clip_score)


@inlined
def _add_spline(row: Floats, first: int, count: int, position: float) -> None:
    """Add `count` uniform cubic B-splines to the columns from `first`. `position` is in knots, and wraps around."""
    knot = floor(position)
    after = position - knot
    before = 1 - after
    row[first + knot % count] += before**3 / 6
    row[first + (knot + 1) % count] += (3 * after**3 - 6 * after**2 + 4) / 6
    row[first + (knot + 2) % count] += (3 * before**3 - 6 * before**2 + 4) / 6
    row[first + (knot + 3) % count] += after**3 / 6


@inlined
def _add_predictor_splines(plan: Plan, state: NetworkState, series: int, row: Floats) -> None:
    bases = plan.settings.predictor_spline
    for predictor in range(1, state.channels.shape[1]):
        channel = state.channels[series, predictor]
        if channel["long_variance"] > 0:
            score = (channel["last_reading"] - channel["offset"] - channel["long_mean"]) / sqrt(
                channel["long_variance"]
            )
            position = min(max(0.5 + score / (2 * plan.tuning.spline_reach), 0.0), 1.0) * (bases - 3)
            _add_spline(row, BASELINE_COLUMNS + (predictor - 1) * bases, bases, position)


@inlined
def in_matrix_component(plan: Plan, series: int) -> bool:
    return bool(plan.settings.matrix_components and plan.graph.nodes[series]["group_size"] > 0)


@inlined
def parent_column(plan: Plan, link: int) -> int:
    """The column of a link's parent. The columns of its spline by time of day, if any, come next."""
    return int(plan.settings.first_parent_column + plan.graph.links[link]["parent"] * (1 + plan.settings.share_spline))


@inlined
def _end_of_regressed_links(plan: Plan, series: int) -> int:
    """The end of a series' links that are regressors. Those within a matrix-normal component come from S instead."""
    node = plan.graph.nodes[series]
    return int(node["end_link"] - (node["earlier_members"] if plan.settings.matrix_components else 0))


@inlined
def forecast_dof(plan: Plan, state: NetworkState, series: int) -> float:
    return float(min(max(state.series[series]["dof"], plan.tuning.min_dof), plan.settings.tail_dof))


@stage
def forecast_means(plan: Plan, state: NetworkState, work: Workspace, at: SeasonalTime) -> None:
    """Work out each series' marginal mean, with its parents at theirs, and the weights of its links."""
    settings, tuning, graph, basis = plan.settings, plan.tuning, plan.graph, work.share_basis
    if settings.share_spline:
        for term in range(1, len(basis)):
            basis[term] = 0.0
        _add_spline(basis, 1, settings.share_spline, at.time % 1 * settings.share_spline)
    for series in graph.order:
        now, node, size = work.current[series], graph.nodes[series], plan.one_step.size[series]
        row, units, mean = work.regressors[series], work.units[series], state.mean[series]
        scale = state.channels[series, 0]["scale"]
        baseline = baseline_at(plan, state, series, 0, at, work.kernel_weights)
        fill_regressors(plan.one_step, state, series, baseline, 1, row, units)
        for link in range(node["first_link"], _end_of_regressed_links(plan, series)):
            source, weight = graph.links[link]["source"], graph.links[link]["weight"]
            for term in range(len(basis)):
                column = parent_column(plan, link) + term
                row[column] += weight * work.current[source]["residual_mean"] * basis[term]
                units[column] += abs(weight) * state.channels[source, 0]["scale"]
        standardise(tuning, row, units, size)
        if settings.predictor_spline:
            _add_predictor_splines(plan, state, series, row)
        for column in range(work.design.shape[1]):
            row[settings.first_design_column + column] = work.design[series, column]
        first_member = graph.order[node["rank"] - node["earlier_members"]]
        if in_matrix_component(plan, series):  # The members share one F. Its later columns already agree.
            for column in range(settings.first_parent_column):
                row[column] = work.regressors[first_member, column]
        for link in range(node["first_link"], _end_of_regressed_links(plan, series)):
            column, coefficient = parent_column(plan, link), 0.0
            for term in range(len(basis)):
                coefficient += mean[column + term] * basis[term]
            work.link_weights[link] = scale * coefficient * graph.links[link]["weight"] / units[column]
        now["baseline"], now["seasonal"], now["weight"] = baseline.value, baseline.seasonal, baseline.weight
        now["trend"] = trend_slope(tuning, state, series) * baseline.age
        now["has_own_slot"] = settings.slots and state.profile_count[series, 0, -1, at.slot]
        now["shift"] = level_shift(tuning, state, series, baseline.value)
        now["residual_mean"] = scale * dlm.dot(row, mean, size)
        now["variance_law"] = variance_law(tuning, state, series, baseline.value + now["shift"] + now["residual_mean"])
        now["variance"] = state.series[series]["variance"]
        if in_matrix_component(plan, series):
            now["variance_law"] = work.current[first_member]["variance_law"]
    for rank in range(len(graph.order)):
        if starts_matrix_component(plan, rank):
            _link_members(plan, state, work, rank)


@subroutine
def forecast_variance(plan: Plan, state: NetworkState, work: Workspace, series: int) -> None:
    """Set q = k + F'RF + tr(R Cov(F)), and the variance inherited from the parents that have not been read.

    `work.covariances` must hold the covariances of the earlier series, which are zero for those that have been read.
    """
    now, covariance = work.current[series], state.covariance[series]
    q = dlm.state_variance(covariance, work.regressors[series], work.gains[series], plan.one_step.size[series])
    now["parent_variance"] = inherit_covariances(plan.graph, series, work.link_weights, work.covariances)
    if now["parent_variance"] > 0:
        q = _add_regressor_uncertainty(plan, work, series, covariance, q)
    now["q"] = now["variance_law"] + q


@inlined
def _add_regressor_uncertainty(plan: Plan, work: Workspace, series: int, covariance: Floats, q: float) -> float:
    """Return q + tr(R Cov(F)). Only the parents' columns of F are uncertain."""
    graph, basis = plan.graph, work.share_basis
    first, end = graph.nodes[series]["first_link"], _end_of_regressed_links(plan, series)
    for one in range(first, end):
        for other in range(first, end):
            left, right = parent_column(plan, one), parent_column(plan, other)
            factor = graph.links[one]["weight"] / work.units[series, left]
            factor *= graph.links[other]["weight"] / work.units[series, right]
            between = factor * source_covariance(graph, series, one, other, work.covariances)
            for a in range(len(basis)):
                for b in range(len(basis)):
                    cell = cell_of(max(left + a, right + b), min(left + a, right + b))
                    q += between * basis[a] * basis[b] * covariance[cell]
    return q


@inlined
def noise_variance(plan: Plan, state: NetworkState, work: Workspace, series: int) -> float:
    """The variance of the series' own Student-t error, without what it inherits from its parents."""
    now, dof = work.current[series], forecast_dof(plan, state, series)
    return float(now["variance"] * now["q"] * state.series[series]["inflation"] * dof / (dof - 2))


@inlined
def condition_on_parents(plan: Plan, work: Workspace, series: int) -> None:
    """Move the parents' regressors from their marginal means to their readings, or to their nowcasts."""
    for number in range(plan.graph.nodes[series]["first_link"], _end_of_regressed_links(plan, series)):
        column, link = parent_column(plan, number), plan.graph.links[number]
        change = link["weight"] * work.deviations[link["source"]] / work.units[series, column]
        for term in range(len(work.share_basis)):
            work.regressors[series, column + term] += change * work.share_basis[term]


@inlined
def own_persistence(plan: Plan, state: NetworkState, series: int) -> float:
    """The share of a sustained rise in a series' own residuals that its next forecast keeps."""
    table, total = plan.one_step, 0.0
    for number in range(table.first_entry[series], table.first_entry[series + 1]):
        entry = table.entries[number]
        if entry["source"] == series and entry["channel"] == 0:
            total += state.mean[series, entry["column"]]
    # Without a profile, the rise also moves the running level.
    return total if state.series[series]["has_profile"] else total + plan.tuning.level_gain


@inlined
def update(plan: Plan, state: NetworkState, work: Workspace, series: int) -> None:
    """Learn from a series' error: its variance inflation, its coefficients, its variance and its variance law."""
    now, own, scale = work.current[series], state.series[series], state.channels[series, 0]["scale"]
    tuning, dof = plan.tuning, forecast_dof(plan, state, series)
    parents_q = now["parent_variance"] * (dof - 2) / dof / now["variance"] / own["inflation"]
    z2 = now["error"] ** 2 / (now["variance"] * (now["q"] + parents_q))
    own["inflation"] = recalibrate(tuning, own["inflation"], z2, dof, tuning.inflation_rate)
    if in_matrix_component(plan, series):  # The rest is left to `update_matrix_component`.
        return
    weight = dlm.tail_weight(z2, plan.settings.tail_dof)
    if now["updates_coefficients"]:
        extra_q = parents_q + now["variance_law"] * (1 / weight / now["weight"] - 1)
        _update_coefficients(plan, state, work, series, now["error"], extra_q)
    if own["updates"] < tuning.robust_after:
        weight = max(weight, 1.0)
    discount = plan.settings.variance_discount
    variance, own["dof"] = dlm.update_variance(own["variance"], own["dof"], weight * z2, discount)
    own["variance"] = max(variance, (tuning.min_noise * scale) ** 2)
    own["updates"] += 1
    own["mean_variance"] += (own["variance"] - own["mean_variance"]) * mean_variance_gain(tuning, own["updates"])
    _update_power(tuning, state, work, series, weight * z2)


@subroutine
def _update_coefficients(
    plan: Plan, state: NetworkState, work: Workspace, series: int, error: float, extra_q: float
) -> None:
    """`extra_q` is added to q, to give less weight to an outlier or to a step whose regressors are uncertain."""
    size, covariance, prior = plan.one_step.size[series], state.covariance[series], plan.one_step.prior[series]
    q = work.current[series]["q"] + extra_q
    dlm.limit_discount(covariance, work.regressors[series], prior, plan.settings.growth, work.growth, size)
    standardised = clip(error / state.channels[series, 0]["scale"], plan.tuning.clip_score)
    dlm.update(state.mean[series], covariance, work.gains[series], work.growth, standardised, q, size)


@inlined
def _update_power(tuning: Tuning, state: NetworkState, work: Workspace, series: int, z2: float) -> None:
    """Take one step of Fisher scoring for the power of the variance law."""
    own, now = state.series[series], work.current[series]
    level = relative_level(tuning, state, series, now["baseline"] + now["shift"] + now["residual_mean"])
    change = log(level) - own["mean_log_level"]
    own["mean_log_level"] += tuning.log_level_gain * change
    own["power_information"] = tuning.power_discount * own["power_information"] + change * change
    step = (min(z2, tuning.power_clip_z2) - 1) * change / (tuning.power_prior_information + own["power_information"])
    own["power"] = min(max(own["power"] + step, tuning.min_power), tuning.max_power)


@inlined
def mean_variance_gain(tuning: Tuning, count: float) -> float:
    """The gain of a long-run average of squared errors, when it takes in its `count`-th."""
    start = tuning.mean_variance_start
    return max(start / (count + (start - 1)), tuning.mean_variance_gain)


@inlined
def upper_quantile(dof: float) -> float:
    """The 97.5% point of a Student-t, as a series in 1 / dof."""
    return 1.96 + (2.37 + (2.82 + 3.5 / dof) / dof) / dof


@inlined
def recalibrate(tuning: Tuning, inflation: float, z2: float, dof: float, rate: float) -> float:
    """Nudge a variance inflation towards the value at which 95% intervals miss one reading in twenty.

    Tails differ between series, so those of a fixed Student-t would be too thin for some and too thick for others.
    """
    quantile = upper_quantile(dof)
    missed = z2 > inflation * quantile * quantile
    return min(max(inflation * (1 + rate * (missed - 0.05)), tuning.min_inflation), tuning.max_inflation)


@inlined
def reset_regression(mean: Floats, covariance: Floats, prior: Floats) -> None:
    for cell in range(len(covariance)):
        covariance[cell] = 0.0
    for column in range(len(mean)):
        mean[column], covariance[cell_of(column, column)] = 0.0, prior[column]


@subroutine
def reset(plan: Plan, state: NetworkState, series: int) -> None:
    """Return a series' coefficients to their prior."""
    reset_regression(state.mean[series], state.covariance[series], plan.one_step.prior[series])
    for member in range(state.scatter.shape[1]):
        state.scatter[series, member] = 0.0


@inlined
def starts_matrix_component(plan: Plan, rank: int) -> bool:
    series = plan.graph.order[rank]
    return bool(in_matrix_component(plan, series) and plan.graph.nodes[series]["earlier_members"] == 0)


@subroutine
def _link_members(plan: Plan, state: NetworkState, work: Workspace, rank: int) -> None:
    """Regress each member of the matrix-normal component that starts at `rank` on the earlier ones, by sweeping S."""
    graph, swept, weights, ridge = plan.graph, work.swept, work.link_weights, plan.tuning.component_ridge
    size = graph.nodes[graph.order[rank]]["group_size"]
    for row in range(size):
        for column in range(row):
            swept[row, column] = swept[column, row] = state.scatter[graph.order[rank + row], column]
        swept[row, row] = state.series[graph.order[rank + row]]["variance"] * ridge
    for pivot in range(size):
        member = graph.order[rank + pivot]
        first_group_link = graph.nodes[member]["end_link"] - pivot
        for earlier in range(pivot):
            weights[first_group_link + earlier] = swept[earlier, pivot]
        conditional_variance = max(swept[pivot, pivot], (ridge - 1) * state.series[member]["variance"])
        work.current[member]["variance"] = conditional_variance
        for later in range(pivot + 1, size):
            swept[pivot, later] = swept[pivot, later] / conditional_variance if conditional_variance > 0 else 0.0
            for row in range(size):
                if row != pivot:
                    swept[row, later] -= swept[row, pivot] * swept[pivot, later]
    # An earlier member's reading already includes the effect of the common parents, which must not count twice.
    # The last member is corrected first, while the weights of the earlier ones are still unchanged.
    for row in range(size - 1, 0, -1):
        node = graph.nodes[graph.order[rank + row]]
        for earlier in range(row):
            theirs = graph.nodes[graph.order[rank + earlier]]["first_link"]
            weight = weights[node["end_link"] - row + earlier]
            for link in range(node["end_link"] - row - node["first_link"]):
                weights[node["first_link"] + link] -= weight * weights[theirs + link]


@stage
def update_matrix_component(plan: Plan, state: NetworkState, work: Workspace, rank: int) -> None:
    """Update the component that starts at `rank`. A missing member adds its nowcast and its variance to S."""
    graph, errors, tail_dof = plan.graph, work.row, plan.settings.tail_dof
    size = graph.nodes[graph.order[rank]]["group_size"]
    read, z2, step_weight, dof = 0, 0.0, 1.0, 0.0
    for row in range(size):
        member = graph.order[rank + row]
        now, scale = work.current[member], state.channels[member, 0]["scale"]
        fitted = scale * dlm.dot(work.regressors[member], state.mean[member], plan.one_step.size[member])
        errors[row] = now["residual_mean"] + work.deviations[member] - fitted if scale > 0 else 0.0
        if now["updates_coefficients"]:
            read += 1
            step_weight = min(step_weight, now["weight"])
            dof = max(dof, state.series[member]["dof"])
            z2 += now["error"] ** 2 / (now["variance"] * now["q"] + now["parent_variance"])
    if read == 0:
        return
    weight = (tail_dof + read) / (tail_dof + z2)
    q = work.current[graph.order[rank]]["q"]
    # S has size * (size + 1) / 2 entries to learn, so it needs a longer memory than a single variance does.
    discount = 1 - (1 - plan.settings.variance_discount) * 2 / (size + 1)
    for row in range(size):
        member = graph.order[rank + row]
        now, own, scale = work.current[member], state.series[member], state.channels[member, 0]["scale"]
        if scale == 0:
            continue
        extra_q = now["variance_law"] * (1 / weight / step_weight - 1)
        _update_coefficients(plan, state, work, member, errors[row], extra_q)
        for earlier in range(row):
            product = weight * errors[row] * errors[earlier] / q
            state.scatter[member, earlier] = (dof * state.scatter[member, earlier] + product) / (dof + 1)
        square = weight * errors[row] ** 2 / q + (0.0 if now["updates_coefficients"] else now["variance"])
        if now["updates_coefficients"]:
            _update_power(plan.tuning, state, work, member, square / own["variance"])
        own["variance"], own["dof"] = dlm.update_variance(own["variance"], dof, square / own["variance"], discount)
        own["variance"] = max(own["variance"], (plan.tuning.min_noise * scale) ** 2)
        own["updates"] += now["updates_coefficients"]
