"""A chain graph, with parents to the left of their children."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, label

_ACROSS = 8  # layers in a band; a long road winds back and forth
_DOWN = 12  # nodes in a layer; more spill into the next
_MOST_INCHES = 40
_GROUP = "#f6e3a8"
_STYLES = {"same time": (INK, "-", "-|>"), "direction unsettled": (ORANGE, "-", "-"), "lagged": (BLUE, "--", "-|>")}


class _Edge(NamedTuple):
    parent: Hashable
    child: Hashable
    lag: int = 0
    directed: bool = True


def plot_graph(
    edges: Iterable[Sequence[Any]],
    groups: Iterable[Sequence[Hashable]] = (),
    nodes: Iterable[Hashable] = (),
    *,
    title: str = "",
    file: File = None,
) -> Figure:
    """Draw `edges` of (parent, child[, lag[, directed]]), `groups` of series, and any other `nodes`."""
    links = [_Edge(*edge[:4]) for edge in edges]
    groups = [list(group) for group in groups]
    names = [*nodes, *(end for link in links for end in link[:2]), *(name for group in groups for name in group)]
    places = _places(list(dict.fromkeys(names)), links, groups)
    across, down = (max((place[axis] for place in places.values()), default=0) + 1 for axis in (0, 1))
    spacing = 0.7 + 0.075 * max((len(label(name, 24)) for name in places), default=0)
    shrink = min(1, _MOST_INCHES / (0.6 * down))
    with drawing(max(6, spacing * across * shrink), 1.2 + 0.6 * down * shrink, title, file) as figure:
        panel = figure.add_subplot(xlim=(-0.5, across - 0.5), ylim=(down - 0.4, -0.6))
        panel.set_axis_off()
        grouped, boxes = {name for group in groups for name in group}, {}
        for name, place in places.items():
            box = {"boxstyle": "round,pad=0.35", "facecolor": _GROUP if name in grouped else "white", "edgecolor": GREY}
            text = panel.text(*place, label(name, 24), ha="center", va="center", bbox=box, size=9 * shrink)
            boxes[name] = text.get_bbox_patch()
        for first, second in (pair for group in groups for pair in pairwise(sorted(group, key=places.__getitem__))):
            panel.plot(*zip(places[first], places[second], strict=True), color=_GROUP, linewidth=12 * shrink, zorder=0)
        figure.draw_without_rendering()  # arrows end at the boxes, so those need their sizes
        kinds = set()
        for link in links:
            if link.parent == link.child:
                continue
            kinds.add(kind := "lagged" if link.lag else "same time" if link.directed else "direction unsettled")
            start, end = places[link.parent], places[link.child]
            colour, dashes, head = _STYLES[kind]
            steps = abs(start[0] - end[0]), abs(start[1] - end[1])
            # Bent, where a straight line could run through a node or along another edge.
            bend = (0.3 if link.lag else 0 if steps[0] == 1 or steps == (0, 1) else -0.3) / max(1, steps[0]) ** 0.5
            bend *= 1 if start < end else -1  # lagged edges keep to one side whichever way they point
            arrow = FancyArrowPatch(start, end, arrowstyle=head, connectionstyle=f"arc3,rad={bend}", zorder=1)
            arrow.set(color=colour, linestyle=dashes, mutation_scale=11 * shrink, linewidth=0.7 if link.lag else 1.1)
            arrow.set(patchA=boxes[link.parent], patchB=boxes[link.child], in_layout=False)
            panel.add_artist(arrow)
        key: list[Any] = [
            Line2D([], [], c=c, ls=ls, label=kind) for kind, (c, ls, _) in _STYLES.items() if kind in kinds
        ]
        if key := key + [Patch(color=_GROUP, label="group")] * bool(groups):
            figure.legend(handles=key, loc="outside lower center", ncols=4)
    return figure


def _places(
    names: list[Hashable], links: list[_Edge], groups: Iterable[Sequence[Hashable]]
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


def _layers(names: list[Hashable], links: list[_Edge], groups: Iterable[Sequence[Hashable]]) -> list[list[Hashable]]:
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
