"""The network as flat tables for the kernels, and the moments of a linear model on it.

In any one step, each series is a weighted sum of the series that it is linked to, plus noise of its own. So for two
series i and j, of which i is the later in graph order, Cov(i, j) is the sum over i's links of weight * Cov(source, j).
Following that recursion back from the variances reaches only a few pairs for each series on roads and trees. Those
pairs are listed once, when the model is set up, and no dense covariance matrix is ever built.
"""

from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined, kernel, subroutine
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.tuning import Tuning

# A link is a same-time dependence of one series on another. A parent that is a total has a link for each member.
LINK = np.dtype(
    [
        ("source", "i4"),  # The series that is depended on.
        ("parent", "i4"),  # Which of the child's parents the link belongs to.
        ("pair", "i4"),  # Where the covariance of the child and the source is kept.
        ("in_group", "?"),  # Whether the source is an earlier member of the child's group.
        ("implied", "?"),  # Whether the link was added here rather than declared, as a grandparent's is.
        ("weight", "f8"),  # The source's weight in the total, or 1.
    ],
    align=True,
)
NODE = np.dtype(
    [
        ("first_link", "i4"),
        ("end_link", "i4"),  # The links from earlier members of the group come last.
        ("first_pair", "i4"),
        ("own_pair", "i4"),  # The series' last pair, which is its own variance.
        ("parents", "i4"),  # How many parents it has, counting earlier members of its group.
        ("earlier_members", "i4"),
        ("rank", "i4"),  # Its place in the graph order.
        ("group_size", "i4"),  # Zero outside a group.
    ],
    align=True,
)


class GraphTables(NamedTuple):
    order: Ints
    """The series, with parents before their children."""
    nodes: NDArray[np.void]
    links: NDArray[np.void]
    first_lookup: Ints
    """Where each pair's entries start in `lookups`."""
    lookups: Ints
    """For each pair, and each link of its later series: the pair of the link's source and the earlier series."""
    first_member: Ints
    """Where each name's entries start in `members` and `shares`. A series is its own single member."""
    members: Ints
    shares: Floats


def expand_ranges(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """List the positions in ranges of `counts` from `starts`. Returns the range that each is in, and the position."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def rank_within(owners: Ints) -> Ints:
    """Number the entries of each owner from zero. `owners` must be sorted."""
    counts = np.bincount(owners)
    return np.asarray(np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])


def members_of(first_member: Ints, names: Ints) -> tuple[Ints, Ints]:
    """List the members of `names`. Returns each one's index in `names`, and its index in `GraphTables.members`."""
    return expand_ranges(first_member[names], np.diff(first_member)[names])


def build_graph(network: Network, settings: Settings) -> GraphTables:
    count, totals = len(network.series), network.totals.values()
    first_member = np.cumsum([0, *[1] * count, *map(len, totals)])
    members = np.array([*range(count), *chain(*totals)], np.int64)
    shares = np.array([*[1.0] * count, *chain(*map(dict.values, totals))])

    order = np.array(network.order(), np.int64)
    parent, child, in_group = _same_time_parents(network, settings).T
    nodes = np.zeros(count, NODE)
    nodes["rank"][order] = np.arange(count)
    nodes["parents"] = np.bincount(child, minlength=count)
    for group in network.groups:
        nodes["group_size"][group], nodes["earlier_members"][group] = len(group), range(len(group))

    is_declared = np.isin(parent * count + child, network.same_time_edges @ [count, 1])
    row, member = members_of(first_member, parent)
    degree = np.bincount(child[row], minlength=count)
    limits.check("the number of a series' parents", int(degree.max(initial=0)), limits.PARENTS)
    nodes["end_link"], nodes["first_link"] = np.cumsum(degree), np.cumsum(degree) - degree
    links = np.zeros(len(row), LINK)
    links["source"], links["weight"] = members[member], shares[member]
    links["parent"] = rank_within(child)[row]
    links["in_group"] = in_group[row]
    links["implied"] = ~np.logical_or(in_group, is_declared)[row]
    first_lookup, lookups = _list_pairs(order, nodes, links, settings.tuning)
    return GraphTables(order, nodes, links, first_lookup, lookups, first_member, members, shares)


def _same_time_parents(network: Network, settings: Settings) -> Ints:
    """A row of (parent, child, whether they share a group) for each same-time regressor, sorted by child.

    On a plain chain the grandparent is added. Readings are noisy, so two of them say more about the traffic that is
    on its way than one does.
    """
    edges = network.same_time_edges if settings.uses("parents") else network.same_time_edges[:0]
    only_parent = np.full(len(network.names), -1)
    is_only = np.bincount(edges[:, 1])[edges[:, 1]] == 1
    only_parent[edges[is_only, 1]] = edges[is_only, 0]
    chained = np.flatnonzero((only_parent >= 0) & (only_parent[only_parent] >= 0) & settings.uses("grandparent"))
    edges = np.vstack([edges, np.c_[only_parent[only_parent[chained]], chained]])
    if settings.component == "matrix":  # The members share their regressors, so each takes the parents of them all.
        parents: dict[int, list[int]] = {child: [] for child in range(len(network.series))}
        for parent, child in edges.tolist():
            parents[child].append(parent)
        for group in network.groups:
            shared = list(dict.fromkeys(parent for member in group for parent in parents[member]))
            parents |= dict.fromkeys(group, shared)
        edges = np.array([(parent, child) for child in parents for parent in parents[child]], np.int64).reshape(-1, 2)
    within_groups = [(*pair, True) for group in network.groups for pair in combinations(group, 2)]
    rows = np.vstack([np.pad(edges, ((0, 0), (0, 1))), np.array(within_groups, np.int64).reshape(-1, 3)])
    return rows[np.argsort(rows[:, 1], kind="stable")]


def _list_pairs(order: Ints, nodes: NDArray[np.void], links: NDArray[np.void], tuning: Tuning) -> tuple[Ints, Ints]:
    """Find the covariances that the variances depend on, and fill in the pair fields of `nodes` and `links`.

    A pair of series is coded as later rank * count + earlier rank. Returns `first_lookup` and `lookups`.
    """
    count = len(order)
    source_rank = nodes["rank"][links["source"]].astype(np.int64)
    first, degree = nodes["first_link"][order], (nodes["end_link"] - nodes["first_link"])[order]

    def needed_by(pairs: Ints) -> Ints:
        pair, link = expand_ranges(first[pairs // count], degree[pairs // count])
        one, other = source_rank[link], pairs[pair] % count
        return np.asarray(np.maximum(one, other) * count + np.minimum(one, other))

    variances = np.arange(count) * (count + 1)
    known, newest = set(variances.tolist()), variances
    budget, rounds = tuning.min_lookups + tuning.lookups_per_link * len(links), 0
    # The first two rounds pair a series with its parents and those with each other. They ignore the budget.
    while len(newest) and (rounds < 2 or budget > 0):
        fresh = set(needed_by(newest).tolist()) - known
        known |= fresh
        newest = np.fromiter(fresh, np.int64, len(fresh))
        budget -= int(degree[newest // count].sum())
        rounds += 1
    pairs = np.sort(np.fromiter(known, np.int64, len(known)))
    wanted = needed_by(pairs)
    lookups = np.searchsorted(pairs, wanted)
    lookups[pairs[lookups] != wanted] = len(pairs)  # A pair beyond the budget reads a spare entry, which holds zero.
    first_lookup = np.concatenate([[0], np.cumsum(degree[pairs // count])]).astype(np.int64)
    nodes["first_pair"][order] = np.searchsorted(pairs, np.arange(count) * count)
    nodes["own_pair"][order] = np.searchsorted(pairs, variances)
    _, own_lookups = expand_ranges(first_lookup[nodes["own_pair"]], nodes["end_link"] - nodes["first_link"])
    links["pair"] = lookups[own_lookups]
    return first_lookup, lookups


class Neighbours(NamedTuple):
    """Entry i says that series `source[i]` is `hops[i]` edges away from series `child[i]`."""

    child: Ints
    source: Ints
    hops: Ints


def find_neighbours(network: Network, graph: GraphTables, settings: Settings) -> list[Neighbours]:
    """Four sets of neighbours for each series.

    They are its nearest ancestors, its nearest descendants, the nearest in any direction if it is in a group, and the
    nearest along the pairs that were declared as neighbours.
    """
    edge, member = members_of(graph.first_member, network.same_time_edges[:, 0])
    down = np.stack([graph.members[member], network.same_time_edges[edge, 1]], axis=1)
    up = down[:, ::-1]
    within_groups = [
        (member, other)
        for group in network.groups
        for at, member in enumerate(group)
        for other in sorted(group, key=lambda other: abs(group.index(other) - at))[1:]
    ]
    across, count = np.array(within_groups, np.int64).reshape(-1, 2), len(network.series)
    around = np.array(_nearest(np.concatenate([across, up, down]) if within_groups else across, count, settings))
    return [
        _nearest(up, count, settings),
        _nearest(down, count, settings),
        Neighbours(*around[:, np.isin(around[0], across)]),
        _nearest(network.neighbours, count, settings),
    ]


def first_edges(edges: Ints, most: int) -> Ints:
    """The first few rows of (from, to) that leave each node, in order of that node."""
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    return edges[rank_within(edges[:, 0]) < most]


def component_labels(pairs: Ints, count: int) -> Ints:
    """Label each of `count` nodes with the connected component that these pairs put it in."""
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # It takes a tenth of a second to import.

    adjacency = coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    return np.asarray(csgraph.connected_components(adjacency, directed=False)[1], np.int64)


def _nearest(edges: Ints, count: int, settings: Settings) -> Neighbours:
    """Search breadth first from every series at once, along rows of (from, to). Ties go to the earlier row."""
    most = settings.tuning.max_neighbours
    edges = first_edges(edges, most)
    degree = np.bincount(edges[:, 0], minlength=count)
    first = np.cumsum(degree) - degree
    child = source = np.arange(count)
    seen, taken, found = child * (count + 1), np.zeros(count, np.int64), [np.zeros((3, 0), np.int64)]
    for hop in range(1, settings.hops + 1):
        path, edge = expand_ranges(first[source], degree[source])
        child, source = child[path], edges[edge, 1]
        fresh = np.sort(np.unique(np.concatenate([seen, child * count + source]), return_index=True)[1])
        fresh = fresh[fresh >= len(seen)] - len(seen)
        fresh = fresh[rank_within(child[fresh]) + taken[child[fresh]] < most]
        child, source = child[fresh], source[fresh]
        seen, taken = np.concatenate([seen, child * count + source]), taken + np.bincount(child, minlength=count)
        found.append(np.stack([child, source, np.full(len(child), hop)]))
    return Neighbours(*np.concatenate(found, axis=1))


@inlined
def sum_over_links(graph: GraphTables, series: int, weights: Floats, values: Floats) -> float:
    """The weighted sum of `values` over the sources of a series' links."""
    node, total = graph.nodes[series], 0.0
    for link in range(node["first_link"], node["end_link"]):
        total += weights[link] * values[graph.links[link]["source"]]
    return total


@subroutine
def inherit_covariances(graph: GraphTables, series: int, weights: Floats, covariances: Floats) -> float:
    """Compute the covariances of a series' pairs from those of earlier series.

    Returns the variance that it inherits from its parents. The caller must add the series' own noise to that pair.
    """
    node = graph.nodes[series]
    for pair in range(node["first_pair"], node["own_pair"] + 1):
        offset, total = graph.first_lookup[pair] - node["first_link"], 0.0
        for link in range(node["first_link"], node["end_link"]):
            total += weights[link] * covariances[graph.lookups[offset + link]]
        covariances[pair] = total
    covariances[node["own_pair"]] = max(covariances[node["own_pair"]], 0.0)
    return float(covariances[node["own_pair"]])


@inlined
def source_covariance(graph: GraphTables, series: int, one: int, other: int, covariances: Floats) -> float:
    """The covariance between the sources of two of a series' links."""
    offset = graph.first_lookup[graph.links[one]["pair"]] - graph.nodes[series]["first_link"]
    return float(covariances[graph.lookups[offset + other]])


@subroutine
def variance_of_sum(graph: GraphTables, weights: Floats, noise: Floats, loadings: Floats, last_rank: int) -> float:
    """The variance of a weighted sum of the series up to `last_rank`, whose own noises have variances `noise`.

    `loadings` starts as the sum's weight on each series, and ends as its weight on each series' noise.
    """
    variance = 0.0
    for rank in range(last_rank, -1, -1):
        series = graph.order[rank]
        loading = loadings[series]
        if loading != 0:
            variance += loading * loading * noise[series]
            for link in range(graph.nodes[series]["first_link"], graph.nodes[series]["end_link"]):
                loadings[graph.links[link]["source"]] += loading * weights[link]
    return variance


@kernel
def to_noise_loadings(graph: GraphTables, weights: Floats, noise: Floats, sums: Floats) -> None:
    """Turn each row of weights on the series into weights on their noises, in place."""
    for row in range(len(sums)):
        variance_of_sum(graph, weights, noise, sums[row], len(graph.order) - 1)


@kernel
def propagate_noises(graph: GraphTables, weights: Floats, noises: Floats) -> None:
    """Turn each row of the series' own noises into their deviations from their means, in place."""
    for row in range(len(noises)):
        for series in graph.order:
            noises[row, series] += sum_over_links(graph, series, weights, noises[row])
