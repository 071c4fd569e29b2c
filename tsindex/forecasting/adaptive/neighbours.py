"""The series near each series in the graph, whose recent residuals it is regressed on."""

from typing import NamedTuple

import numpy as np

from tsindex.arrays import Ints
from tsindex.forecasting.adaptive.links import Links, members_of, places, spans
from tsindex.forecasting.adaptive.network import Network

MOST_NEIGHBOURS = 8


class Neighbours(NamedTuple):
    child: Ints
    source: Ints
    hops: Ints


def neighbours(network: Network, graph: Links, hops: int) -> list[Neighbours]:
    """Those up the graph, those down it, and for the members of groups the nearest in any direction."""
    arrow, member = members_of(graph.first_member, network.arrows[:, 0])
    arrows = np.stack([graph.members[member], network.arrows[arrow, 1]], axis=1)
    mates = [
        (member, other)
        for group in network.groups
        for at, member in enumerate(group)
        for other in sorted(group, key=lambda other: abs(group.index(other) - at))[1:]
    ]
    across, count = np.array(mates, np.int64).reshape(-1, 2), len(network.series)
    around = np.array(_walk(np.concatenate([across, arrows[:, ::-1], arrows]) if mates else across, count, hops))
    return [
        _walk(arrows[:, ::-1], count, hops),
        _walk(arrows, count, hops),
        Neighbours(*around[:, np.isin(around[0], across)]),
    ]


def _walk(arrows: Ints, count: int, hops: int) -> Neighbours:
    """The nearest series that each series reaches along (from, to) arrows; ties go to the arrow declared first."""
    arrows = arrows[np.argsort(arrows[:, 0], kind="stable")]
    arrows = arrows[places(arrows[:, 0]) < MOST_NEIGHBOURS]
    degree = np.bincount(arrows[:, 0], minlength=count)
    first = np.cumsum(degree) - degree
    child = source = np.arange(count)
    seen, taken, found = child * (count + 1), np.zeros(count, np.int64), [np.zeros((3, 0), np.int64)]
    for hop in range(1, hops + 1):
        run, arrow = spans(first[source], degree[source])
        child, source = child[run], arrows[arrow, 1]
        fresh = np.sort(np.unique(np.concatenate([seen, child * count + source]), return_index=True)[1])
        fresh = fresh[fresh >= len(seen)] - len(seen)
        fresh = fresh[places(child[fresh]) + taken[child[fresh]] < MOST_NEIGHBOURS]
        child, source = child[fresh], source[fresh]
        seen, taken = np.concatenate([seen, child * count + source]), taken + np.bincount(child, minlength=count)
        found.append(np.stack([child, source, np.full(len(child), hop)]))
    return Neighbours(*np.concatenate(found, axis=1))
