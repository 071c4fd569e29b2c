"""Same-time links as flat tables, and which covariances the marginal variances need.

Cov(i, j) is the sum over i's links of weight * Cov(source, j), where i is the later of the two. Following that
back from the variances reaches only a few pairs a series on roads and trees, so no dense matrix is ever built.
"""

from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings

# In a mesh the pairs grow faster than the series. Past this budget, the most distant count as uncorrelated.
LOOKUPS_PER_LINK = 64
LOOKUPS_ALWAYS = 2_000_000
LINK = np.dtype(
    [("source", "i4"), ("parent", "i4"), ("pair", "i4"), ("mate", "?"), ("implied", "?"), ("weight", "f8")], align=True
)
NODE = np.dtype(
    [(name, "i4") for name in ("link", "end_link", "pair", "own_pair", "parents", "mates", "rank", "group_size")],
    align=True,
)


class Links(NamedTuple):
    """`nodes[i]` spans series i's `links` and its pairs, which end with its own variance.

    A link feeds the regressor numbered `parent`: a total has one link a member. Links from earlier members of the
    group (`mates`) come last. A pair's `lookups`, one a link, name the pairs that it is computed from.
    From `first_member[i]`, `members` and their `shares` make up name i: a total, or a series that is its own member.
    """

    order: Ints
    nodes: NDArray[np.void]
    links: NDArray[np.void]
    first_lookup: Ints
    lookups: Ints
    first_member: Ints
    members: Ints
    shares: Floats


def spans(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """For runs of `counts` positions from `starts`: the run that each belongs to, and the position."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) + (starts - np.cumsum(counts) + counts)[run]


def places(owners: Ints) -> Ints:
    """Each entry's place among the entries of its owner, which are sorted."""
    counts = np.bincount(owners)
    return np.asarray(np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])


def members_of(first_member: Ints, names: Ints) -> tuple[Ints, Ints]:
    """For each member of each of `names`: the place of that name, and its own place in `Links.members`."""
    return spans(first_member[names], np.diff(first_member)[names])


def _parents(network: Network, settings: Settings) -> Ints:
    """Rows of (parent, child, whether they share a group), for each series' same-time regressors in turn.

    A lone parent's lone parent is added: readings are noisy, so the pair says more about the traffic between them.
    """
    arrows, lone = network.arrows, np.full(len(network.names), -1)
    is_lone = np.bincount(arrows[:, 1])[arrows[:, 1]] == 1
    lone[arrows[is_lone, 1]] = arrows[is_lone, 0]
    chained = np.flatnonzero((lone >= 0) & (lone[lone] >= 0))
    arrows = np.vstack([arrows, np.c_[lone[lone[chained]], chained]])
    if settings.component == "matrix":  # Each member of a group takes the parents of them all.
        parents: dict[int, list[int]] = {child: [] for child in range(len(network.series))}
        for parent, child in arrows.tolist():
            parents[child].append(parent)
        for group in network.groups:
            shared = list(dict.fromkeys(parent for member in group for parent in parents[member]))
            parents |= dict.fromkeys(group, shared)
        arrows = np.array([(parent, child) for child in parents for parent in parents[child]], np.int64).reshape(-1, 2)
    mates = [(*pair, True) for group in network.groups for pair in combinations(group, 2)]
    rows = np.vstack([np.pad(arrows, ((0, 0), (0, 1))), np.array(mates, np.int64).reshape(-1, 3)])
    return rows[np.argsort(rows[:, 1], kind="stable")]


def build_links(network: Network, settings: Settings) -> Links:
    count, totals = len(network.series), network.totals.values()
    first_member = np.cumsum([0, *[1] * count, *map(len, totals)])
    members = np.array([*range(count), *chain(*totals)], np.int64)
    shares = np.array([*[1.0] * count, *chain(*map(dict.values, totals))])

    order = np.array(network.order(), np.int64)
    parent, child, is_mate = _parents(network, settings).T
    nodes = np.zeros(count, NODE)
    nodes["rank"][order] = np.arange(count)
    nodes["parents"] = np.bincount(child, minlength=count)
    for group in network.groups:
        nodes["group_size"][group], nodes["mates"][group] = len(group), range(len(group))

    is_declared = np.isin(parent * count + child, network.arrows @ [count, 1])
    row, member_place = members_of(first_member, parent)
    degree = np.bincount(child[row], minlength=count)
    limits.check("the number of a series' parents", int(degree.max(initial=0)), limits.PARENTS)
    nodes["end_link"], nodes["link"] = np.cumsum(degree), np.cumsum(degree) - degree
    links = np.zeros(len(row), LINK)
    links["source"], links["weight"] = members[member_place], shares[member_place]
    links["parent"] = places(child)[row]
    links["mate"] = is_mate[row]
    links["implied"] = ~np.logical_or(is_mate, is_declared)[row]
    return Links(order, nodes, links, *_plan_pairs(order, nodes, links), first_member, members, shares)


def _plan_pairs(order: Ints, nodes: NDArray[np.void], links: NDArray[np.void]) -> tuple[Ints, Ints]:
    """A pair is the key later * count + earlier, of ranks. Fills in the pair fields of `nodes` and `links`."""
    count = len(order)
    source_rank = nodes["rank"][links["source"]].astype(np.int64)
    first, degree = nodes["link"][order], (nodes["end_link"] - nodes["link"])[order]

    def needs(pairs: Ints) -> Ints:
        pair, link = spans(first[pairs // count], degree[pairs // count])
        one, other = source_rank[link], pairs[pair] % count
        return np.asarray(np.maximum(one, other) * count + np.minimum(one, other))

    variances = np.arange(count) * (count + 1)
    known, newest = set(variances.tolist()), variances
    budget, rounds = LOOKUPS_ALWAYS + LOOKUPS_PER_LINK * len(links), 0
    # The first two rounds, a series with its parents and those with each other, are always made.
    while len(newest) and (rounds < 2 or budget > 0):
        fresh = set(needs(newest).tolist()) - known
        known |= fresh
        newest = np.fromiter(fresh, np.int64, len(fresh))
        budget -= int(degree[newest // count].sum())
        rounds += 1
    pairs = np.sort(np.fromiter(known, np.int64, len(known)))
    wanted = needs(pairs)
    lookups = np.searchsorted(pairs, wanted)
    lookups[pairs[lookups] != wanted] = len(pairs)  # One past the end holds zero.
    first_lookup = np.concatenate([[0], np.cumsum(degree[pairs // count])]).astype(np.int64)
    nodes["pair"][order] = np.searchsorted(pairs, np.arange(count) * count)
    nodes["own_pair"][order] = np.searchsorted(pairs, variances)
    links["pair"] = lookups[spans(first_lookup[nodes["own_pair"]], nodes["end_link"] - nodes["link"])[1]]
    return first_lookup, lookups
