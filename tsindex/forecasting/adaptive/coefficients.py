"""Describes a fitted state as named coefficients, in the data's own units.

Each series lists its one-step regression, then its best additive structural DLM, and then the weights of its average
in the first step. The labels follow from the model's definition alone, and the values come in the same order.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.dlm.tiles import cell_of
from tsindex.forecasting.adaptive.adoption import ModelArrays
from tsindex.forecasting.adaptive.calendar import design_columns
from tsindex.forecasting.adaptive.known import BASIS_NAMES
from tsindex.forecasting.adaptive.members import ADDITIVE, DYNAMIC_COLUMNS, FIRST_STRUCTURAL, SLOPE, MemberPlan
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.projection import TREND_STEPS
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.state import Plan
from tsindex.forecasting.adaptive.terms import BASELINE_COLUMNS, FIRST_LAG, INTERCEPT, LAGGED_TERMS

_CONTRASTS = "all days", "unsmoothed", "last", "recent", "long-run mean", "last of all days"
_AVERAGES = "fast average", "slow average"
_TRANSFORMS = "additive", "multiplicative"

# A coefficient's term, and the source that tells it from the term's others.
_Label = tuple[str, str | None]


def _structural_columns(members: MemberPlan) -> NDArray[np.intp]:
    """The columns of a structural DLM that are reported. Its level and AR(1) are states, not effects."""
    in_use = np.flatnonzero(members.structural_prior[:1].any(axis=0))
    return np.asarray(in_use[(in_use == SLOPE) | (in_use > SLOPE + 1)])


def labels(
    settings: Settings,
    network: Network,
    plan: Plan,
    members: MemberPlan,
    predictors: Sequence[str],
    known: Sequence[str],
) -> tuple[list[str], list[str], list[str | None]]:
    """The series, the term and the source of every coefficient."""
    calendar: list[_Label] = [(column.term, column.name) for column in design_columns(settings)]
    known, splines = known[: plan.settings.known], range(1, settings.predictor_spline + 1)
    leading: list[_Label] = [("level", None), *(("baseline", name) for name in _CONTRASTS)]
    leading += [("predictors", f"{name}, spline {k}") for name in predictors for k in splines]
    if not plan.settings.has_baseline:
        leading += [*calendar, *[("trend", None)] * plan.settings.has_trend, *(("known", name) for name in known)]

    of_members = _member_labels(members, calendar, known)
    rows: list[tuple[str, str, str | None]] = []
    terms, channels = list(LAGGED_TERMS), ["", *(f"{name}, " for name in predictors)]
    for series, name in enumerate(network.series):
        columns = leading + _parent_labels(network, plan, series)
        for term, channel, feature, source in plan.one_step.labels[series, len(columns) :].tolist():
            lag = _AVERAGES[feature] if feature < FIRST_LAG else f"lag {feature - FIRST_LAG + 1}"
            columns.append(
                (terms[term - 1], f"{network.names[source] if source >= 0 else 'all'}, {channels[channel]}{lag}")
            )
        in_use = [label for label, prior in zip(columns, plan.one_step.prior[series].tolist(), strict=True) if prior]
        rows += [(name, *label) for label in in_use + of_members]
    return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]


def _parent_labels(network: Network, plan: Plan, series: int) -> list[_Label]:
    node = plan.graph.nodes[series]
    found: list[_Label] = []
    links = plan.graph.links[node["first_link"] : node["end_link"]]
    for parent in range(node["parents"] - (node["earlier_members"] if plan.settings.matrix_components else 0)):
        own = links[links["parent"] == parent]
        parts = dict(zip(own["source"].tolist(), own["weight"].tolist(), strict=True))
        name = network.names[
            next((total for total in network.totals if network.totals[total] == parts), own["source"][0])
        ]
        term = "grandparent" if own["implied"][0] and not plan.settings.matrix_components else "parents"
        found += [(term, name), *((term, f"{name}, spline {k + 1}") for k in range(plan.settings.share_spline))]
    return found


def _member_labels(members: MemberPlan, calendar: list[_Label], known: Sequence[str]) -> list[_Label]:
    functions, copies = members.known_sizes
    structural: list[_Label] = [("level", None), ("trend", None), ("lags", None), *calendar]
    structural += [
        ("known", ", ".join(filter(None, (name, basis, wave))))
        for name in known
        for wave in ("", "cos", "sin")[:copies]
        for basis in BASIS_NAMES[:functions]
    ]
    names = ["network", "running mean", "short median", "long median", "last reading", "pooled", "autoregression"]
    names += [f"structural {dlm // 2 + 1}, {_TRANSFORMS[dlm % 2]}" for dlm in range(len(members.structural_prior))]
    names += [f"seasonal lags, {transform}" for transform in _TRANSFORMS]
    weights: list[_Label] = [("average", name) for name, prior in zip(names, members.priors, strict=False) if prior]
    return [structural[column] for column in _structural_columns(members)] + weights


def values(model: ModelArrays) -> tuple[Floats, Floats]:
    """The posterior mean and standard deviation of every coefficient, with NaN for one that has no value yet."""
    state, in_use = model.state, model.plan.one_step.prior > 0
    scale = state.channels["scale"][:, :1]
    parts = [
        _in_data_units(
            scale * state.mean, state.series["variance"], state.covariance, _one_step_units(model) * (scale > 0)
        )
    ]
    if len(model.member_plan.structural_prior):
        parts.append(_structural_values(model))
    if len(model.member_plan.priors):
        has_started, is_present = model.members.members["count"][:, None] > 0, model.member_plan.priors > 0
        weights = np.where(has_started, model.members.weights[:, 0, is_present], np.nan)
        parts.append((weights, np.full(weights.shape, np.nan)))
    means, sds = (np.hstack(columns) for columns in zip(*parts, strict=True))
    in_use = np.pad(in_use, ((0, 0), (0, means.shape[1] - in_use.shape[1])), constant_values=True)
    return means[in_use], sds[in_use]


def _in_data_units(mean: Floats, variance: Floats, covariance: Floats, units: Floats) -> tuple[Floats, Floats]:
    """Divide coefficients by the units of their regressors, which are zero where there is none yet."""
    diagonal = covariance[:, [cell_of(column, column) for column in range(mean.shape[1])]]
    units = np.where(units > 0, units, np.nan)
    return mean / units, np.sqrt(np.maximum(variance[:, None] * diagonal, 0)) / units


def _one_step_units(model: ModelArrays) -> Floats:
    settings, table, graph = model.plan.settings, model.plan.one_step, model.plan.graph
    scales, units, series = model.state.channels["scale"], np.zeros(table.prior.shape), np.arange(len(table.prior))
    units[:, : settings.first_parent_column] = 1
    units[:, INTERCEPT + 1 : BASELINE_COLUMNS] = scales[:, :1]
    if not settings.has_baseline:
        first_known = settings.first_parent_column - settings.known
        units[:, first_known - settings.has_trend : first_known] = TREND_STEPS
        units[:, first_known : settings.first_parent_column] = model.state.known["unit"]
    is_regressed = ~(graph.links["in_group"] & settings.matrix_components)
    child, links = (
        series.repeat(graph.nodes["end_link"] - graph.nodes["first_link"])[is_regressed],
        graph.links[is_regressed],
    )
    for spline in range(1 + settings.share_spline):
        column = settings.first_parent_column + links["parent"] * (1 + settings.share_spline) + spline
        np.add.at(units, (child, column), np.abs(links["weight"]) * scales[links["source"], 0])
    entries, child = table.entries, series.repeat(np.diff(table.first_entry))
    np.add.at(
        units, (child, entries["column"]), np.abs(entries["weight"]) * scales[entries["source"], entries["channel"]]
    )
    return units


def _structural_values(model: ModelArrays) -> tuple[Floats, Floats]:
    plan, state = model.member_plan, model.members
    dlms, columns = len(plan.structural_prior), _structural_columns(plan)
    best = (
        np.arange(len(state.weights)),
        2 * state.weights[:, 0, FIRST_STRUCTURAL : FIRST_STRUCTURAL + dlms : 2].argmax(axis=1),
    )
    unit = state.transforms["unit"][:, ADDITIVE]
    known = model.state.known["unit"].repeat(np.prod(plan.known_sizes), axis=1)
    units = np.ones(state.structural_mean[best].shape)
    units[:, plan.first_known_column : plan.first_known_column + known.shape[1]] = known
    if plan.holiday_share_column >= 0:  # A share has no unit.
        units[:, DYNAMIC_COLUMNS + plan.holiday_share_column] = unit
    mean, variance = unit[:, None] * state.structural_mean[best], unit**2 * state.structural_noise["variance"][best]
    means, sds = _in_data_units(mean, variance, state.structural_covariance[best], units * (unit[:, None] > 0))
    return means[:, columns], sds[:, columns]
