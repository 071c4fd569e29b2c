"""Which regressors each series has, as flat tables, and their priors.

All regressors are residuals from the profile in units of their running deviation, so one set of priors suits any
data. A prior is a scale-free variance: 1 / 50 weighs as much as 50 readings.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.links import Links, members_of, places, spans
from tsindex.forecasting.adaptive.neighbours import Neighbours, neighbours
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.tiles import padded

# What a channel remembers of its residuals: two exponential averages, then lags from 1 on.
FAST_AVERAGE, SLOW_AVERAGE, LAG = 0, 1, 2
OWN_LAGS = 3
# The regressors that a series works out from its baseline come first. See `regressors.gather`.
INTERCEPT, GAP, DETAIL, RISE, SWELL, FLAT, LAST, OWN_TERMS = range(8)
NEAR_OWN_PRIORS = (0.003, 0.3, 0.02, 0.3, 0.1, 0.1, 0.1)
FAR_OWN_PRIORS = (0.003, 0.01, 0.005, 0.03, 0.01, 0.002, 0.1)
PARENT_PRIOR, SHARE_SPLINE_PRIOR, PREDICTOR_SPLINE_PRIOR = 1.0, 0.01, 0.01
PREDICTOR_HOPS = 2

TERM = np.dtype(
    [("source", "i4"), ("channel", "i2"), ("signal", "i2"), ("slot", "i2"), ("causal", "?"), ("weight", "f4")],
    align=True,
)


class Terms(NamedTuple):
    """`terms[first[i]:first[i + 1]]` add remembered residuals into the slots of series i's `size[i]` regressors.

    Several terms share a slot where a regressor is a total or a pool. The effects of events follow `causal` terms.
    """

    first: Ints
    terms: NDArray[np.void]
    size: Ints
    prior: Floats


class _Block(NamedTuple):
    """One regressor for each (child, source), or if `pooled` for each child. `causal` is as in Terms."""

    child: Ints
    source: Ints
    channel: int
    signal: int | Ints
    prior: float | Floats
    causal: bool = False
    pooled: bool = False


def memory_length(network: Network) -> int:
    return LAG + int(network.edges[:, 2].max(initial=OWN_LAGS))


def first_parent_slot(settings: Settings) -> int:
    return OWN_TERMS + settings.predictors * settings.predictor_spline


def _near_blocks(own: Ints, sides: list[Neighbours], predictors: range) -> Iterator[_Block]:
    yield _Block(own, own, 0, LAG, 1.0, causal=True)
    for lag in range(1, OWN_LAGS):
        yield _Block(own, own, 0, LAG + lag, 0.05)
    yield _Block(own, own, 0, FAST_AVERAGE, 0.1)
    yield _Block(own, own, 0, SLOW_AVERAGE, 0.03)
    for channel in predictors:
        yield _Block(own, own, channel, LAG, 0.05)
    for side, (child, source, hops) in enumerate(sides):
        yield _Block(child, source, 0, LAG, np.where(hops == 1, 0.1, 0.01), causal=side == 0)
        yield _Block(child, source, 0, FAST_AVERAGE, np.where(hops == 1, 0.05, 0.01))
        yield _Block(child, source, 0, LAG + 1, 0.01, pooled=True)
        for channel in predictors:
            yield _Block(child[hops <= PREDICTOR_HOPS], source[hops <= PREDICTOR_HOPS], channel, LAG, 0.01)


def _far_blocks(own: Ints, sides: list[Neighbours], predictors: range) -> Iterator[_Block]:
    """Few, since errors that overlap in time support few. The neighbours' detail comes in by the one-step forecast."""
    yield _Block(own, own, 0, LAG, 0.02)
    yield _Block(own, own, 0, FAST_AVERAGE, 0.03)
    yield _Block(own, own, 0, SLOW_AVERAGE, 0.02)
    for channel in predictors:
        yield _Block(own, own, channel, LAG, 0.003)
        yield _Block(own, own, channel, FAST_AVERAGE, 0.003)
    for child, source, _ in sides:
        yield _Block(child, source, 0, LAG, 0.03, pooled=True)


def build_terms(network: Network, settings: Settings, graph: Links) -> tuple[Terms, Terms]:
    """The regressors of the one-step model, and those of the direct models for later steps."""
    own, predictors = np.arange(len(network.series)), range(1, settings.predictors + 1)
    sides = neighbours(network, graph, settings.hops)
    source, child, lag = network.edges[network.edges[:, 2] > 0].T

    matrix = settings.component == "matrix"
    regressed = graph.nodes["parents"] - graph.nodes["mates"] if matrix else graph.nodes["parents"]
    start, bases = first_parent_slot(settings), 1 + settings.share_spline
    used = start + regressed.astype(np.int64) * bases
    lagged = _Block(child, source, 0, LAG + lag - 1, PARENT_PRIOR, causal=True)
    near = _tabulate(graph, [lagged, *_near_blocks(own, sides, predictors)], used, network.groups if matrix else [])
    near.prior[:, :OWN_TERMS], near.prior[:, OWN_TERMS:start] = NEAR_OWN_PRIORS, PREDICTOR_SPLINE_PRIOR
    series, slot = spans(np.full(len(own), start), used - start)
    near.prior[series, slot] = np.where((slot - start) % bases, SHARE_SPLINE_PRIOR, PARENT_PRIOR)

    lagged = _Block(child, source, 0, LAG + lag - 1, 0.1)
    far = _tabulate(graph, [lagged, *_far_blocks(own, sides, predictors)], np.full(len(own), OWN_TERMS), [])
    far.prior[:, :OWN_TERMS] = FAR_OWN_PRIORS
    return near, far


def _tabulate(graph: Links, blocks: list[_Block], used: Ints, shared: list[list[int]]) -> Terms:
    """Lays blocks out after the slots already `used`. Each member of a `shared` group gets the terms of them all."""
    count = len(used)
    origin, source, channel, signal, prior, causal, pooled, number = (
        np.concatenate(column)
        for column in zip(*(np.broadcast_arrays(*block, at) for at, block in enumerate(blocks)), strict=True)
    )
    rows, child = _share(origin, shared, count)
    order = np.argsort((child * len(blocks) + number[rows]) * count + graph.nodes["rank"][origin][rows], kind="stable")
    rows, child = rows[order], child[order]
    pool = np.where(pooled, number, -1)
    shape = count, len(graph.first_member), channel.max(initial=0) + 1, signal.max(initial=0) + 1
    key = np.ravel_multi_index((child, source[rows], channel[rows], signal[rows]), shape)
    # The first of equal terms is kept. A pool may repeat a single term, so its keys are apart.
    kept = np.sort(np.unique(np.where(pool[rows] < 0, key, -1 - key), return_index=True)[1])
    rows, child = rows[kept], child[kept]
    causal = causal[rows] & (child == origin[rows])

    # A term opens a new slot unless it continues its child's pool.
    opens = (pool[rows] < 0) | (np.diff(pool[rows], prepend=-1) != 0) | (np.diff(child, prepend=-1) != 0)
    opened = np.cumsum(opens)
    slot = used[child] + opened - opened[np.arange(len(child)) - places(child)]
    size = padded(used + np.bincount(child[opens], minlength=count))
    limits.check("the number of a series' regressors", int(size.max(initial=0)), limits.REGRESSORS, "use fewer hops")
    priors = np.zeros((count, size.max(initial=padded(OWN_TERMS))))
    priors[child, slot] = prior[rows]

    term, member = members_of(graph.first_member, source[rows])
    terms = np.zeros(len(term), TERM)
    terms["source"], terms["weight"], terms["slot"] = graph.members[member], graph.shares[member], slot[term]
    terms["channel"], terms["signal"], terms["causal"] = channel[rows[term]], signal[rows[term]], causal[term]
    return Terms(np.searchsorted(child[term], np.arange(count + 1)), terms, size, priors)


def _share(child: Ints, groups: list[list[int]], count: int) -> tuple[Ints, Ints]:
    """Repeats the rows of each group's members for every member."""
    if not groups:
        return np.arange(len(child)), child
    members = np.array([*range(count), *(member for group in groups for member in group)], np.int64)
    first, length, at = np.arange(count), np.ones(count, np.int64), count
    for group in groups:
        first[group], length[group] = at, len(group)
        at += len(group)
    rows, member = spans(first[child], length[child])
    return rows, members[member]
