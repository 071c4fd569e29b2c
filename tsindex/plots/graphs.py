"""Draws a chain graph with arrows or, if there would be too many to follow, as a grid of parents and children."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product
from statistics import fmean
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, label

_FEW_EDGES = 24
_MOST_INCHES = 40
_LAYERS_IN_BAND = 8
_NODES_IN_LAYER = 12  # Any more go into the next layer.
_GROUP_COLOUR = "#f6e3a8"
_STYLES = {"same time": (INK, "-", "-|>"), "direction unsettled": (ORANGE, "-", "-"), "lagged": (BLUE, "--", "-|>")}


class _DrawnEdge(NamedTuple):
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
    """Draw the graph of a model, or one that was learned.

    Args:
        edges: Each is (parent, child), optionally followed by its lag and by whether its direction is settled.
        groups: Lists of series that move together.
        nodes: Any further series to show, though they have no edges.
        title: The figure's title.
        file: Where to save the figure, if anywhere.
    """
    links = [_DrawnEdge(*edge[:4]) for edge in edges]
    members = [list(group) for group in groups]
    given = [*nodes, *(end for link in links for end in link[:2]), *(name for group in members for name in group)]
    names = list(dict.fromkeys(given))
    draw = _draw_grid if len(links) > max(_FEW_EDGES, 2 * len(names)) else _draw_arrows
    return draw(names, links, members, title, file)


def _draw_arrows(names: list[Any], links: list[_DrawnEdge], groups: list[list[Any]], title: str, file: File) -> Figure:
    places = _positions(names, links, groups)
    across, down = (max((place[axis] for place in places.values()), default=0) + 1 for axis in (0, 1))
    spacing = 0.7 + 0.075 * max((len(label(name, 24)) for name in places), default=0)
    shrink = min(1, _MOST_INCHES / (0.6 * down))
    with drawing(max(6, spacing * across * shrink), 1.2 + 0.6 * down * shrink, title, file) as figure:
        panel = figure.add_subplot(xlim=(-0.5, across - 0.5), ylim=(down - 0.4, -0.6))
        panel.set_axis_off()
        grouped, boxes = {name for group in groups for name in group}, {}
        for name, place in places.items():
            box = {
                "boxstyle": "round,pad=0.35",
                "facecolor": _GROUP_COLOUR if name in grouped else "white",
                "edgecolor": GREY,
            }
            text = panel.text(*place, label(name, 24), ha="center", va="center", bbox=box, size=9 * shrink)
            boxes[name] = text.get_bbox_patch()
        for first, second in (pair for group in groups for pair in pairwise(sorted(group, key=places.__getitem__))):
            panel.plot(
                *zip(places[first], places[second], strict=True), color=_GROUP_COLOUR, linewidth=12 * shrink, zorder=0
            )
        figure.draw_without_rendering()  # Arrows end at the boxes, so the boxes need their sizes first.
        kinds = set()
        for link in links:
            if link.parent == link.child:
                continue
            kinds.add(kind := _kind(link))
            start, end = places[link.parent], places[link.child]
            colour, dashes, head = _STYLES[kind]
            steps = abs(start[0] - end[0]), abs(start[1] - end[1])
            # An arrow is bent where a straight line could run through a node or along another edge.
            bend = 0.3 / max(1, steps[0]) ** 0.5
            if not link.lag:
                are_neighbours = steps[0] == 1 or steps == (0, 1)
                bend = 0 if are_neighbours else -bend
            bend *= 1 if start < end else -1  # Lagged edges keep to one side, whichever way they point.
            arrow = FancyArrowPatch(start, end, arrowstyle=head, connectionstyle=f"arc3,rad={bend}", zorder=1)
            arrow.set(color=colour, linestyle=dashes, mutation_scale=11 * shrink, linewidth=0.7 if link.lag else 1.1)
            arrow.set(patchA=boxes[link.parent], patchB=boxes[link.child], in_layout=False)
            panel.add_artist(arrow)
        lines = [Line2D([], [], c=c, ls=ls, label=kind) for kind, (c, ls, _) in _STYLES.items() if kind in kinds]
        _legend(figure, lines, groups)
    return figure


def _draw_grid(names: list[Any], links: list[_DrawnEdge], groups: list[list[Any]], title: str, file: File) -> Figure:
    # Names along a road usually sort in its order. Numbers sort as numbers, but keys may be of several types.
    names = sorted(names, key=lambda name: (name, "") if isinstance(name, int | float) else (0, label(name)))
    place, labels = {name: at for at, name in enumerate(names)}, [label(name, 24) for name in names]
    shrink = min(1, _MOST_INCHES / (0.25 * len(names)))
    side = 3 + 0.25 * len(names) * shrink
    with drawing(side, side, title, file) as figure:
        limits = -0.5, len(names) - 0.5
        panel = figure.add_subplot(xlim=limits, ylim=limits[::-1], xlabel="child", ylabel="parent", aspect=1)
        panel.set_xticks(range(len(names)), labels, rotation=90, size=9 * shrink)
        panel.set_yticks(range(len(names)), labels, size=9 * shrink)
        panel.grid(color="#eeeeee")
        panel.set_axisbelow(True)

        def mark(pairs: Iterable[Sequence[Any]], size: int, **style: Any) -> Any:
            across, down = zip(*((place[pair[1]], place[pair[0]]) for pair in pairs), strict=True)
            return panel.scatter(across, down, size * shrink**2, **style)

        for group in filter(None, groups):
            mark(product(group, group), 330, marker="s", color=_GROUP_COLOUR, linewidths=0)
        marks = []
        for kind, (colour, *_) in _STYLES.items():
            if chosen := [link for link in links if _kind(link) == kind]:
                ring = kind == "lagged"  # A ring leaves room for a same-time edge of the same pair.
                fill = "none" if ring else colour
                marks.append(mark(chosen, 130 if ring else 40, edgecolors=colour, facecolors=fill, label=kind))
        _legend(figure, marks, groups)
    return figure


def _kind(link: _DrawnEdge) -> str:
    return "lagged" if link.lag else "same time" if link.directed else "direction unsettled"


def _legend(figure: Figure, kinds: list[Any], groups: list[list[Any]]) -> None:
    if key := [*kinds, Patch(color=_GROUP_COLOUR, label="group")] if groups else kinds:
        figure.legend(handles=key, loc="outside lower center", ncols=4)


def _positions(
    names: list[Hashable], links: list[_DrawnEdge], groups: Iterable[Sequence[Hashable]]
) -> dict[Any, tuple[int, int]]:
    """Give each node a column and a row. Parents come before children, in bands that wind back and forth."""
    layers = _layers(names, links, groups)
    places: dict[Any, tuple[int, int]] = {}
    top = 0
    for band, start in enumerate(range(0, len(layers), _LAYERS_IN_BAND)):
        part = layers[start : start + _LAYERS_IN_BAND]
        for step, layer in enumerate(part):
            column = _LAYERS_IN_BAND - 1 - step if band % 2 else step
            places |= {name: (column, top + row) for row, name in enumerate(layer)}
        top += max(map(len, part))
    return places


def _layers(
    names: list[Hashable], links: list[_DrawnEdge], groups: Iterable[Sequence[Hashable]]
) -> list[list[Hashable]]:
    """Sort nodes into layers by depth. A group stays together, and children follow their parents to avoid crossings."""
    unit = {name: (name,) for name in names} | {name: tuple(group) for group in groups for name in group}
    for lagged in True, False:  # Lagged edges order the nodes too, unless they make a cycle.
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
            ready or parents.keys() - height.keys(),  # The nodes that a cycle holds back come last.
            key=lambda one: (fmean([height.get(parent, 0) for parent in parents[one]] or [0]), rank[one]),
        ):
            if layers[-1] and len(layers[-1]) + len(members) > _NODES_IN_LAYER:
                layers.append([])
            height[members] = len(layers[-1])
            layers[-1] += members
    return layers
