"""Where the nodes of a graph go: parents before their children, in bands that wind back and forth."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from statistics import fmean
from typing import Any, NamedTuple

_ACROSS = 8  # layers in a band
_DOWN = 12  # nodes in a layer; more spill into the next


class Link(NamedTuple):
    parent: Hashable
    child: Hashable
    lag: int = 0
    directed: bool = True


def places_of(
    names: list[Hashable], links: list[Link], groups: Iterable[Sequence[Hashable]]
) -> dict[Any, tuple[int, int]]:
    """A column and a row for each node."""
    layers = _layers(names, links, groups)
    places: dict[Any, tuple[int, int]] = {}
    top = 0
    for band, start in enumerate(range(0, len(layers), _ACROSS)):
        part = layers[start : start + _ACROSS]
        for step, layer in enumerate(part):
            column = _ACROSS - 1 - step if band % 2 else step
            places |= {name: (column, top + row) for row, name in enumerate(layer)}
        top += max(map(len, part))
    return places


def _layers(names: list[Hashable], links: list[Link], groups: Iterable[Sequence[Hashable]]) -> list[list[Hashable]]:
    """Nodes by depth, each group together, and children in the order of their parents to spare crossings."""
    unit = {name: (name,) for name in names} | {name: tuple(group) for group in groups for name in group}
    for lagged in True, False:  # lagged edges order the nodes too, unless they make a cycle
        parents: dict[tuple[Hashable, ...], set[tuple[Hashable, ...]]] = {members: set() for members in unit.values()}
        for link in links:
            if unit[link.parent] != unit[link.child] and (lagged or not link.lag):
                parents[unit[link.child]].add(unit[link.parent])
        order = TopologicalSorter(parents)
        with suppress(CycleError):
            order.prepare()
            break
    layers: list[list[Hashable]] = []
    rank = {members: place for place, members in enumerate(parents)}
    height: dict[tuple[Hashable, ...], int] = {}
    while len(height) < len(parents):
        ready = order.get_ready()
        order.done(*ready)
        layers.append([])
        for members in sorted(
            ready or parents.keys() - height.keys(),  # what a cycle holds back comes last
            key=lambda one: (fmean([height.get(parent, 0) for parent in parents[one]] or [0]), rank[one]),
        ):
            if layers[-1] and len(layers[-1]) + len(members) > _DOWN:
                layers.append([])
            height[members] = len(layers[-1])
            layers[-1] += members
    return layers
