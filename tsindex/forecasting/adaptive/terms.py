"""The terms of a model: which regressors each series has, and their priors.

Every regressor is a residual from the baseline, divided by the running scale of such residuals, so one set of priors
suits any data. A series' vector of regressors holds, in this order, those computed from its baseline, the splines of
its predictors, its same-time parents, and lagged residuals of itself and of other series. The lagged ones are listed
in a table, which `LAGGED_TERMS` fills.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.dlm.tiles import padded
from tsindex.forecasting.adaptive.graph import (
    GraphTables,
    Neighbours,
    expand_ranges,
    find_neighbours,
    members_of,
    rank_within,
)
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.tuning import Tuning

# The features that a channel keeps of its residuals: two exponential averages, and then lags 1, 2, and so on.
FAST_AVERAGE, SLOW_AVERAGE, FIRST_LAG = 0, 1, 2

# The first columns of every regression. All but the intercept are contrasts: the difference between some other
# baseline and the one in use. With them a regression can undo a profile that is only noise, or sharpen a blurred one.
INTERCEPT, POOLED_PROFILE, UNSMOOTHED_PROFILE, LAST_BASELINE, MEAN_BASELINE, LONG_MEAN, LAST_POOLED = range(7)
BASELINE_COLUMNS = 7
# The direct models use the last of those columns for the one-step forecast instead.
ONE_STEP_FORECAST = LAST_POOLED

# An entry adds `weight` times one feature of one channel of the series `source` to the regressor in `column`.
# The effects of events pass along `causal` entries only.
ENTRY = np.dtype(
    [("source", "i4"), ("channel", "i2"), ("feature", "i2"), ("column", "i2"), ("causal", "?"), ("weight", "f4")],
    align=True,
)


class RegressorTable(NamedTuple):
    """The regressors of every series, for either the one-step model or the direct models."""

    first_entry: Ints
    """Where each series' entries start."""
    entries: NDArray[np.void]
    """Several entries share a column where a regressor is a total, or is pooled over neighbours."""
    size: Ints
    """The number of each series' regressors, padded to whole tiles."""
    prior: Floats
    """The prior variance of each coefficient, as [series, column]. It is zero for padding."""


class Lagged(NamedTuple):
    """One regressor for each pair of `child` and `source`, or if `pooled` their average for each child."""

    child: Ints
    source: Ints
    channel: int
    feature: int | Ints
    prior: float | Floats
    causal: bool = False
    pooled: bool = False


class TermInputs(NamedTuple):
    """What a term may draw on. `direct` tells whether it is being asked for the direct models' regressors."""

    series: Ints
    edges: Ints
    neighbours: list[Neighbours]
    predictors: range
    tuning: Tuning
    direct: bool


def _lagged_parents(model: TermInputs) -> Iterator[Lagged]:
    parent, child, lag = model.edges[model.edges[:, 2] > 0].T
    prior = model.tuning.direct_parent_prior if model.direct else model.tuning.parent_prior
    yield Lagged(child, parent, 0, FIRST_LAG + lag - 1, prior, causal=True)


def _own_lags(model: TermInputs) -> Iterator[Lagged]:
    own, tuning = model.series, model.tuning
    if model.direct:
        yield Lagged(own, own, 0, FIRST_LAG, tuning.direct_lag_prior)
        yield Lagged(own, own, 0, FAST_AVERAGE, tuning.direct_fast_average_prior)
        yield Lagged(own, own, 0, SLOW_AVERAGE, tuning.direct_slow_average_prior)
        return
    yield Lagged(own, own, 0, FIRST_LAG, tuning.first_lag_prior, causal=True)
    for lag in range(1, tuning.own_lags):
        yield Lagged(own, own, 0, FIRST_LAG + lag, tuning.later_lag_prior)
    yield Lagged(own, own, 0, FAST_AVERAGE, tuning.fast_average_prior)
    yield Lagged(own, own, 0, SLOW_AVERAGE, tuning.slow_average_prior)


def _predictors(model: TermInputs) -> Iterator[Lagged]:
    own, tuning = model.series, model.tuning
    for channel in model.predictors:
        if model.direct:
            yield Lagged(own, own, channel, FIRST_LAG, tuning.direct_predictor_prior)
            yield Lagged(own, own, channel, FAST_AVERAGE, tuning.direct_predictor_prior)
        else:
            yield Lagged(own, own, channel, FIRST_LAG, tuning.predictor_prior)


def _neighbours(model: TermInputs) -> Iterator[Lagged]:
    """A direct model pools its neighbours, because their detail reaches it through the one-step forecast."""
    tuning, distant = model.tuning, model.tuning.distant_prior
    for side, (child, source, hops) in enumerate(model.neighbours):
        if model.direct:
            yield Lagged(child, source, 0, FIRST_LAG, tuning.direct_neighbour_prior, pooled=True)
            continue
        adjacent, is_upstream = hops == 1, side == 0
        yield Lagged(child, source, 0, FIRST_LAG, np.where(adjacent, tuning.adjacent_lag_prior, distant), is_upstream)
        yield Lagged(child, source, 0, FAST_AVERAGE, np.where(adjacent, tuning.adjacent_average_prior, distant))
        yield Lagged(child, source, 0, FIRST_LAG + 1, distant, pooled=True)
        close = hops <= tuning.predictor_hops
        for channel in model.predictors:
            yield Lagged(child[close], source[close], channel, FIRST_LAG, distant)


# Their order sets the columns of a stored state, so a new kind goes last.
LAGGED_TERMS: dict[str, Callable[[TermInputs], Iterator[Lagged]]] = {
    "lagged_parents": _lagged_parents,
    "lags": _own_lags,
    "predictors": _predictors,
    "neighbours": _neighbours,
}


def feature_count(network: Network, settings: Settings) -> int:
    """How many features each channel must keep to serve the longest lag."""
    return FIRST_LAG + int(network.edges[:, 2].max(initial=settings.tuning.own_lags))


def first_parent_column(settings: Settings) -> int:
    return BASELINE_COLUMNS + settings.predictors * settings.predictor_spline


def build_regressors(network: Network, settings: Settings, graph: GraphTables) -> tuple[RegressorTable, RegressorTable]:
    """The regressors of the one-step model, and those of the direct models."""
    count, tuning, is_matrix = len(network.series), settings.tuning, settings.component == "matrix"
    neighbours, predictors = find_neighbours(network, graph, settings), range(1, settings.predictors + 1)

    def lagged(direct: bool) -> list[Lagged]:
        inputs = TermInputs(np.arange(count), network.edges, neighbours, predictors, tuning, direct)
        return [block for term in LAGGED_TERMS.values() for block in term(inputs)]

    # A matrix-normal component relates its members through their error covariance, not as regressors.
    parents = graph.nodes["parents"] - graph.nodes["earlier_members"] if is_matrix else graph.nodes["parents"]
    start, columns_each = first_parent_column(settings), 1 + settings.share_spline
    used = start + parents.astype(np.int64) * columns_each
    one_step = _tabulate(graph, lagged(direct=False), used, network.groups if is_matrix else [])
    one_step.prior[:, :BASELINE_COLUMNS] = (
        tuning.intercept_prior,
        tuning.pooled_profile_prior,
        tuning.unsmoothed_profile_prior,
        tuning.last_baseline_prior,
        tuning.mean_baseline_prior,
        tuning.long_mean_prior,
        tuning.last_pooled_prior,
    )
    one_step.prior[:, BASELINE_COLUMNS:start] = tuning.spline_prior
    series, column = expand_ranges(np.full(count, start), used - start)
    one_step.prior[series, column] = np.where((column - start) % columns_each, tuning.spline_prior, tuning.parent_prior)

    direct = _tabulate(graph, lagged(direct=True), np.full(count, BASELINE_COLUMNS), [])
    direct.prior[:, :BASELINE_COLUMNS] = (
        tuning.direct_intercept_prior,
        tuning.direct_pooled_profile_prior,
        tuning.direct_unsmoothed_profile_prior,
        tuning.direct_last_baseline_prior,
        tuning.direct_mean_baseline_prior,
        tuning.direct_long_mean_prior,
        tuning.direct_one_step_prior,
    )
    return one_step, direct


def _tabulate(graph: GraphTables, blocks: list[Lagged], used: Ints, shared: list[list[int]]) -> RegressorTable:
    """Give the lagged regressors the columns after those that each series has already `used`.

    Each member of a `shared` group gets the regressors of all its members.
    """
    count = len(used)
    owner, source, channel, feature, prior, causal, pooled, block = (
        np.concatenate(column)
        for column in zip(*(np.broadcast_arrays(*block, at) for at, block in enumerate(blocks)), strict=True)
    )
    rows, child = _repeat_for_members(owner, shared, count)
    order = np.argsort((child * len(blocks) + block[rows]) * count + graph.nodes["rank"][owner][rows], kind="stable")
    rows, child = rows[order], child[order]

    # Keep the first of any equal regressors. A pool may include one that also stands alone, so its keys are negative.
    pool = np.where(pooled, block, -1)
    shape = count, len(graph.first_member), channel.max(initial=0) + 1, feature.max(initial=0) + 1
    key = np.ravel_multi_index((child, source[rows], channel[rows], feature[rows]), shape)
    kept = np.sort(np.unique(np.where(pool[rows] < 0, key, -1 - key), return_index=True)[1])
    rows, child = rows[kept], child[kept]
    causal = causal[rows] & (child == owner[rows])

    # Each row opens a new column, unless it continues its child's pool.
    opens = (pool[rows] < 0) | (np.diff(pool[rows], prepend=-1) != 0) | (np.diff(child, prepend=-1) != 0)
    opened = np.cumsum(opens)
    column = used[child] + opened - opened[np.arange(len(child)) - rank_within(child)]
    size = padded(used + np.bincount(child[opens], minlength=count))
    limits.check("the number of a series' regressors", int(size.max(initial=0)), limits.REGRESSORS, "use fewer hops")
    priors = np.zeros((count, size.max(initial=padded(BASELINE_COLUMNS))))
    priors[child, column] = prior[rows]

    # A source that is a total becomes an entry for each of its members.
    row, member = members_of(graph.first_member, source[rows])
    entries = np.zeros(len(row), ENTRY)
    entries["source"], entries["weight"], entries["column"] = graph.members[member], graph.shares[member], column[row]
    entries["channel"], entries["feature"], entries["causal"] = channel[rows[row]], feature[rows[row]], causal[row]
    return RegressorTable(np.searchsorted(child[row], np.arange(count + 1)), entries, size, priors)


def _repeat_for_members(child: Ints, groups: list[list[int]], count: int) -> tuple[Ints, Ints]:
    """Repeat each row whose child is in a group once for every member. Returns the rows and their new children."""
    if not groups:
        return np.arange(len(child)), child
    members = np.array([*range(count), *(member for group in groups for member in group)], np.int64)
    first, length, at = np.arange(count), np.ones(count, np.int64), count
    for group in groups:
        first[group], length[group] = at, len(group)
        at += len(group)
    rows, member = expand_ranges(first[child], length[child])
    return rows, members[member]
