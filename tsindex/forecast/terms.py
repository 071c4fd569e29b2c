"""Which regressors each series has, as flat tables, and their priors.

All regressors are residuals from the profile in units of their running deviation, so one set of priors suits any
data. A prior is a scale-free variance: 1 / 50 weighs as much as 50 readings.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.forecast.links import Links, spans
from tsindex.forecast.network import Network
from tsindex.forecast.results import Floats, Integers
from tsindex.forecast.settings import Settings
from tsindex.forecast.tiles import padded

# What a channel remembers of its residuals: two exponential averages, then lags from 1 on.
FAST_AVERAGE, SLOW_AVERAGE, LAG = 0, 1, 2
OWN_LAGS = 3
# The regressors that a series works out for itself come first. LAST is the one-step forecast in a direct model.
INTERCEPT, GAP, DETAIL, RISE, SWELL, FLAT, LAST, OWN_TERMS = range(8)
MOST_NEIGHBOURS = 8
TUNE = dict(
    n0=.01, n1=.3, n2=.02, n3=.1, n4=.1, n5=.1, n6=.1, nlag1=1., nlag=.05, nfast=.1, nslow=.03, npar=1., nplag=.1, nnb=.005, nnbf=.005, npred=.01, npredf=0., nexp=.3,
    f0=.003, f1=.1, f2=.005, f3=.03, f4=.03, f5=.03, f6=.1, flag=.02, fnlag=0, ffast=.03, fslow=.02, fnb=.003, fnbf=.003, fpred=.003, fpredf=.003, fnbp=0., phops=2, decay=0., fnbs=0., nspl=.005, nl2=0., l2h=2, npl=0., nps=0., npf=.005
)

TERM = np.dtype(
    [("source", "i4"), ("channel", "i2"), ("signal", "i2"), ("slot", "i2"), ("causal", "?"), ("weight", "f4")],
    align=True,
)


class Terms(NamedTuple):
    """`terms[first[i]:first[i + 1]]` add remembered residuals into the slots of series i's `size[i]` regressors.

    Several terms share a slot where a regressor is a total or a pool. The effects of events follow `causal` terms.
    """

    first: Integers
    terms: NDArray[np.void]
    size: Integers
    prior: Floats


class _Block(NamedTuple):
    """One regressor for each (child, source), or if `pooled` for each child. `causal` is as in Terms."""

    child: Integers
    source: Integers
    channel: int
    signal: int | Integers
    prior: float | Floats
    causal: bool = False
    pooled: bool = False


class Neighbours(NamedTuple):
    child: Integers
    source: Integers
    hops: Integers


def memory_length(network: Network) -> int:
    return LAG + max([OWN_LAGS, *(lag for _, _, lag in network.edges)])


def first_parent_slot(settings: Settings) -> int:
    return OWN_TERMS + settings.predictors * settings.predictor_spline


def _places(owners: Integers) -> Integers:
    """Each entry's place among the entries of its owner, which are sorted."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def _walk(arrows: Integers, count: int, hops: int) -> Neighbours:
    """The nearest series that each series reaches along (from, to) arrows; ties go to the arrow declared first."""
    arrows = arrows[np.argsort(arrows[:, 0], kind="stable")]
    arrows = arrows[_places(arrows[:, 0]) < MOST_NEIGHBOURS]
    degree = np.bincount(arrows[:, 0], minlength=count)
    first = np.cumsum(degree) - degree
    child = source = np.arange(count)
    seen, taken, found = child * (count + 1), np.zeros(count, np.int64), [np.zeros((3, 0), np.int64)]
    for hop in range(1, hops + 1):
        run, arrow = spans(first[source], degree[source])
        child, source = child[run], arrows[arrow, 1]
        fresh = np.sort(np.unique(np.concatenate([seen, child * count + source]), return_index=True)[1])
        fresh = fresh[fresh >= len(seen)] - len(seen)
        fresh = fresh[_places(child[fresh]) + taken[child[fresh]] < MOST_NEIGHBOURS]
        child, source = child[fresh], source[fresh]
        seen, taken = np.concatenate([seen, child * count + source]), taken + np.bincount(child, minlength=count)
        found.append(np.stack([child, source, np.full(len(child), hop)]))
    return Neighbours(*np.concatenate(found, axis=1))


def _neighbours(network: Network, hops: int) -> list[Neighbours]:
    """Those up the graph, those down it, and those in the same group."""
    down = [(member, child) for parent, child, lag in network.edges if not lag for member in network.members(parent)]
    mates = [
        (member, other)
        for group in network.groups
        for at, member in enumerate(group)
        for other in sorted(group, key=lambda other: abs(group.index(other) - at))[1:]
    ]
    arrows, across = (np.array(pairs, np.int64).reshape(-1, 2) for pairs in (down, mates))
    count = len(network.series)
    return [_walk(arrows[:, ::-1], count, hops), _walk(arrows, count, hops), _walk(across, count, min(hops, 1))]


def _near_blocks(own: Integers, sides: list[Neighbours], predictors: range) -> Iterator[_Block]:
    T = TUNE
    for lag in range(OWN_LAGS):
        yield _Block(own, own, 0, LAG + lag, T["nlag"] if lag else T["nlag1"], causal=not lag)
    yield _Block(own, own, 0, FAST_AVERAGE, T["nfast"])
    yield _Block(own, own, 0, SLOW_AVERAGE, T["nslow"])
    for channel in predictors:
        yield _Block(own, own, channel, LAG, T["npred"])
        if T["npredf"]: yield _Block(own, own, channel, FAST_AVERAGE, T["npredf"])
    for side, (child, source, hops) in enumerate(sides):
        fade = hops ** -float(T["decay"])
        yield _Block(child, source, 0, LAG, np.where(hops == 1, T["nplag"], T["nnb"] * fade), causal=side == 0)
        yield _Block(child, source, 0, FAST_AVERAGE, np.where(hops == 1, T.get("npf", T["nnbf"]), T["nnbf"] * fade))
        if T["nl2"]: yield _Block(child[hops <= T["l2h"]], source[hops <= T["l2h"]], 0, LAG + 1, T["nl2"])
        if T["npl"]: yield _Block(child, source, 0, LAG + 1, T["npl"], pooled=True)
        if T["nps"]: yield _Block(child[hops <= 1], source[hops <= 1], 0, SLOW_AVERAGE, T["nps"])
        for channel in predictors:
            yield _Block(child[hops <= T["phops"]], source[hops <= T["phops"]], channel, LAG, T["npred"])


def _far_blocks(own: Integers, sides: list[Neighbours], predictors: range) -> Iterator[_Block]:
    T = TUNE
    yield _Block(own, own, 0, LAG, T["flag"])
    if T["fnlag"]: yield _Block(own, own, 0, LAG + 1, T["fnlag"])
    yield _Block(own, own, 0, FAST_AVERAGE, T["ffast"])
    yield _Block(own, own, 0, SLOW_AVERAGE, T["fslow"])
    for channel in predictors:
        if T["fpred"]: yield _Block(own, own, channel, LAG, T["fpred"])
        if T["fpredf"]: yield _Block(own, own, channel, FAST_AVERAGE, T["fpredf"])
    for child, source, _ in sides:
        if T["fnb"]: yield _Block(child, source, 0, LAG, T["fnb"], pooled=True)
        if T["fnbf"]: yield _Block(child, source, 0, FAST_AVERAGE, T["fnbf"], pooled=True)
        if T["fnbs"]: yield _Block(child, source, 0, SLOW_AVERAGE, T["fnbs"], pooled=True)
        for channel in predictors:
            if T["fnbp"]: yield _Block(child, source, channel, LAG, T["fnbp"], pooled=True)


def build_terms(network: Network, settings: Settings, graph: Links) -> tuple[Terms, Terms]:
    """The regressors of the one-step model, and those of the direct models for later steps."""
    own, predictors = np.arange(len(network.series)), range(1, settings.predictors + 1)
    sides = _neighbours(network, settings.hops)
    source, child, lag = np.array([edge for edge in network.edges if edge[2]], np.int64).reshape(-1, 3).T
    lagged = _Block(child, source, 0, LAG + lag - 1, TUNE["nexp"], causal=True)

    bases, start = 1 + settings.share_spline, first_parent_slot(settings)
    used = start + graph.nodes["parents"].astype(np.int64) * bases
    shared = network.groups if settings.component == "matrix" else []
    near = _tabulate(network, [lagged, *_near_blocks(own, sides, predictors)], used, shared)
    near.prior[:, :OWN_TERMS] = [TUNE[f"n{i}"] for i in range(7)]
    near.prior[:, OWN_TERMS:start] = TUNE["nspl"]
    series, slot = spans(np.full(len(own), start), used - start)
    near.prior[series, slot] = np.where((slot - start) % bases, TUNE.get("nshare", .1), TUNE["npar"])

    lagged = lagged._replace(prior=TUNE["flag"])
    far = _tabulate(network, [lagged, *_far_blocks(own, sides, predictors)], np.full(len(own), OWN_TERMS), [])
    far.prior[:, :OWN_TERMS] = [TUNE[f"f{i}"] for i in range(7)]
    return near, far


def _tabulate(network: Network, blocks: list[_Block], used: Integers, shared: list[list[int]]) -> Terms:
    """Lays blocks out after the slots already `used`. Each member of a `shared` group gets the terms of them all."""
    count = len(used)
    child, source, channel, signal, prior, causal, pool = (
        np.concatenate(column)
        for column in zip(
            *(np.broadcast_arrays(*block[:-1], number if block.pooled else -1) for number, block in enumerate(blocks)),
            strict=True,
        )
    )
    rows = np.arange(len(child))
    if shared:
        rows, child = _share(child, shared, count)
        causal = causal[rows] & (child == np.concatenate([block.child for block in blocks])[rows])
    else:
        causal = causal[rows]
    key = ((child * len(network.names) + source[rows]) * (limits.PREDICTORS + 1) + channel[rows]) * 128 + signal[rows]
    kept = np.sort(np.unique(np.where(pool[rows] < 0, key, -1 - np.arange(len(key))), return_index=True)[1])
    kept = kept[np.argsort(child[kept], kind="stable")]
    rows, child, causal = rows[kept], child[kept], causal[kept]

    opens = (pool[rows] < 0) | (np.diff(pool[rows], prepend=-1) != 0) | (np.diff(child, prepend=-1) != 0)
    opened = np.cumsum(opens)
    slot = used[child] + opened - opened[np.searchsorted(child, child)]
    size = padded(used + np.bincount(child[opens], minlength=count))
    limits.check("the number of a series' regressors", int(size.max(initial=0)), limits.REGRESSORS, "use fewer hops")
    priors = np.zeros((count, size.max(initial=padded(OWN_TERMS))))
    priors[child, slot] = prior[rows]

    totals = network.totals.values()
    members = np.array([*range(count), *(member for total in totals for member in total)], np.int64)
    shares = np.array([1.0] * count + [share for total in totals for share in total.values()])
    lengths = np.array([1] * count + [len(total) for total in totals], np.int64)
    term, member = spans((np.cumsum(lengths) - lengths)[source[rows]], lengths[source[rows]])
    terms = np.zeros(len(term), TERM)
    terms["source"], terms["weight"], terms["slot"] = members[member], shares[member], slot[term]
    terms["channel"], terms["signal"], terms["causal"] = channel[rows[term]], signal[rows[term]], causal[term]
    return Terms(np.searchsorted(child[term], np.arange(count + 1)), terms, size, priors)


def _share(child: Integers, groups: list[list[int]], count: int) -> tuple[Integers, Integers]:
    """Repeats the rows of each group's members for every member."""
    members = np.array([*range(count), *(member for group in groups for member in group)])
    first, length, at = np.arange(count), np.ones(count, np.int64), count
    for group in groups:
        first[group], length[group] = at, len(group)
        at += len(group)
    rows, member = spans(first[child], length[child])
    return rows, members[member]
