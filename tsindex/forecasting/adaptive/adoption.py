"""Carries learning from one model's state into another's, when a model is altered or its series are renumbered."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.forecasting.adaptive.calendar import design_columns
from tsindex.forecasting.adaptive.members import MemberPlan, MemberState
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.state import NetworkState, Plan
from tsindex.forecasting.adaptive.terms import RegressorTable

# The arrays of `NetworkState`, by what they depend on.
_SERIES = ("series", "effects", "breaks", "support", "zeros", "profile_cycle", "suspect_cycles")
_CHANNELS = ("channels", "features", "cycle_mean", "cycle_count", "profile", "profile_count")
_ONE_STEP = ("mean", "covariance", "scatter")
_DIRECT = ("direct_noise", "direct_mean", "direct_covariance")
_LINKS = ("link_mean", "link_covariance")
_PENDING = ("pending", "pending_regressors")
# The arrays of `MemberState` that have an axis of horizons, with its number, and those of forecasts to be scored.
_HORIZON_AXES = {
    "losses": 1,
    "weights": 1,
    "calibration": 1,
    "lag_mean": 2,
    "lag_covariance": 2,
    "lag_noise": 2,
    "off_season_advantage": 1,
}
_MEMBER_PENDING = ("member_pending", "lag_pending")
# What was learned at one horizon serves for one that is up to this many times as far, or as near.
_HORIZON_RATIO = 1.7


class ModelArrays(NamedTuple):
    """A model's definition together with one of its states."""

    settings: Settings
    network: Network
    plan: Plan
    member_plan: MemberPlan
    state: NetworkState
    members: MemberState


def adopt(new: ModelArrays, old: ModelArrays, *, same_predictors: bool, same_known: bool) -> None:
    """See `Forecaster.adopt`."""
    if _baseline_form(new) != _baseline_form(old):
        return
    clock_change = int(new.state.clock[0] - old.state.clock[0])
    # The places of pending forecasts follow from the clock and the horizons.
    same_places = not clock_change and np.array_equal(new.plan.direct_models, old.plan.direct_models)
    same_design = same_known and _design_form(new) == _design_form(old)
    same_members = same_design and _member_form(new) == _member_form(old)
    direct = _similar_horizons(new.plan.direct_models, old.plan.direct_models)
    scored = _similar_horizons(new.member_plan.horizons, old.member_plan.horizons)
    channels = slice(None if same_predictors else 1)
    for series, name in enumerate(new.network.series):
        theirs = old.network.number.get(name, len(old.network.series))
        if theirs >= len(old.network.series) or old.state.channels["count"][theirs, 0] == 0:
            continue
        names: list[str] = [*_SERIES]
        if same_design and old.state.known["count"][theirs].any():
            names.append("known")
        same_parents = _parents(new, series) == _parents(old, theirs)
        same_columns = new.plan.settings.first_parent_column == old.plan.settings.first_parent_column
        same_lags = _regressors(new, new.plan.one_step, series) == _regressors(old, old.plan.one_step, theirs)
        same_inputs = same_predictors and same_lags and (same_design or new.plan.settings.has_baseline)
        if same_parents and same_columns and same_inputs:
            names += _ONE_STEP
        new.state.pending["q"][series] = 0
        same_direct = _regressors(new, new.plan.direct, series) == _regressors(old, old.plan.direct, theirs)
        if same_predictors and same_direct:
            names += _PENDING if same_places else ()
            for array, (ours, similar) in product((*_DIRECT, *(_LINKS if same_parents else ())), direct):
                _copy_row(getattr(new.state, array)[:, ours], series, getattr(old.state, array)[:, similar], theirs)
        for array in names:
            _copy_row(getattr(new.state, array), series, getattr(old.state, array), theirs)
        for array in _CHANNELS:
            _copy_row(getattr(new.state, array)[:, channels], series, getattr(old.state, array), theirs)
        if new.plan.settings.slots == 0:  # Without seasons, time is the clock.
            new.state.series["level_time"][series] += clock_change
        if same_members and old.members.members["count"][theirs]:
            _copy_members(new.members, series, old.members, theirs, scored, with_pending=same_places)


def _similar_horizons(new: NDArray[np.void], old: NDArray[np.void]) -> list[tuple[int, int]]:
    """Pair the position of each new horizon with that of the nearest old one, if that is near enough."""
    distances = np.abs(np.log(new["horizon"][:, None] / old["horizon"]))
    is_near = distances.min(axis=1, initial=np.inf) <= np.log(_HORIZON_RATIO)
    return [(ours, int(distances[ours].argmin())) for ours in np.flatnonzero(is_near).tolist()]


def _copy_members(
    new: MemberState, series: int, old: MemberState, theirs: int, horizons: list[tuple[int, int]], *, with_pending: bool
) -> None:
    new.member_pending[series] = 0
    for name, target in new._asdict().items():
        source = getattr(old, name)
        if name in _HORIZON_AXES:
            target, source = (np.moveaxis(array, _HORIZON_AXES[name], 1) for array in (target, source))
            for ours, similar in horizons:
                target[series, ours] = source[theirs, similar]
        elif with_pending or name not in _MEMBER_PENDING:
            target[series] = source[theirs]


def _member_form(model: ModelArrays) -> list[Any]:
    arrays = model.members._asdict().items()
    shapes = [array.shape[1:] for name, array in arrays if name not in (*_HORIZON_AXES, *_MEMBER_PENDING)]
    return [len(model.member_plan.priors), *shapes]


def _baseline_form(model: ModelArrays) -> tuple[Any, ...]:
    return (
        model.plan.settings.has_baseline,
        model.settings.step_seconds,
        model.settings.period,
        model.state.profile.shape[1::2],
    )


def _design_form(model: ModelArrays) -> tuple[Any, ...]:
    columns = [(column.term, column.name) for column in design_columns(model.settings)]
    return columns, model.plan.settings.known, model.plan.settings.has_trend


def _parents(model: ModelArrays, series: int) -> list[tuple[Any, ...]]:
    node, settings = model.plan.graph.nodes[series], model.plan.settings
    form = settings.share_spline, settings.matrix_components and node["group_size"] > 0
    links = model.plan.graph.links[node["first_link"] : node["end_link"]]
    return [(model.network.names[link["source"]], link["parent"], link["weight"], form) for link in links]


def _regressors(model: ModelArrays, table: RegressorTable, series: int) -> list[Any]:
    """What a series' regression is made of, in terms that do not depend on how the series are numbered."""
    entries = table.entries[table.first_entry[series] : table.first_entry[series + 1]].tolist()
    in_use = np.flatnonzero(table.prior[series]).tolist()
    return [in_use, *((model.network.names[source], *rest) for source, *rest in entries)]


def _copy_row(target: NDArray[Any], row: int, source: NDArray[Any], source_row: int) -> None:
    """Copy as much as both have room for. What is left out is padding, or the oldest lags."""
    if target.ndim > 2 and target.dtype.names is None and target.shape[-2] != source.shape[-2]:
        # One model has holidays as a type of day, which comes just before the profile of all days.
        types = min(target.shape[-2], source.shape[-2]) - 1
        target[row, ..., :types, :], target[row, ..., -1, :] = (
            source[source_row, ..., :types, :],
            source[source_row, ..., -1, :],
        )
        return
    shared = tuple(slice(min(sizes)) for sizes in zip(target.shape[1:], source.shape[1:], strict=True))
    target[row : row + 1][:, *shared] = source[source_row : source_row + 1][:, *shared]
