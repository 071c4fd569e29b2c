"""A chain graph: as arrows or, where those would be a tangle, as a grid of parents and children."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise, product
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch

from tsindex.plots.layers import Link, places_of
from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, label

_FEW_EDGES = 24
_MOST_INCHES = 40
_GROUP = "#f6e3a8"
_STYLES = {"same time": (INK, "-", "-|>"), "direction unsettled": (ORANGE, "-", "-"), "lagged": (BLUE, "--", "-|>")}


def plot_graph(
    edges: Iterable[Sequence[Any]],
    groups: Iterable[Sequence[Hashable]] = (),
    nodes: Iterable[Hashable] = (),
    *,
    title: str = "",
    file: File = None,
) -> Figure:
    """Draw `edges` of (parent, child[, lag[, directed]]), `groups` of series, and any other `nodes`."""
    links = [Link(*edge[:4]) for edge in edges]
    members = [list(group) for group in groups]
    given = [*nodes, *(end for link in links for end in link[:2]), *(name for group in members for name in group)]
    names = list(dict.fromkeys(given))
    draw = _grid if len(links) > max(_FEW_EDGES, 2 * len(names)) else _arrows
    return draw(names, links, members, title, file)


def _arrows(names: list[Any], links: list[Link], groups: list[list[Any]], title: str, file: File) -> Figure:
    places = places_of(names, links, groups)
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
            kinds.add(kind := _kind(link))
            start, end = places[link.parent], places[link.child]
            colour, dashes, head = _STYLES[kind]
            steps = abs(start[0] - end[0]), abs(start[1] - end[1])
            # Bent, where a straight line could run through a node or along another edge.
            bend = 0.3 / max(1, steps[0]) ** 0.5
            if not link.lag:
                are_neighbours = steps[0] == 1 or steps == (0, 1)
                bend = 0 if are_neighbours else -bend
            bend *= 1 if start < end else -1  # lagged edges keep to one side whichever way they point
            arrow = FancyArrowPatch(start, end, arrowstyle=head, connectionstyle=f"arc3,rad={bend}", zorder=1)
            arrow.set(color=colour, linestyle=dashes, mutation_scale=11 * shrink, linewidth=0.7 if link.lag else 1.1)
            arrow.set(patchA=boxes[link.parent], patchB=boxes[link.child], in_layout=False)
            panel.add_artist(arrow)
        lines = [Line2D([], [], c=c, ls=ls, label=kind) for kind, (c, ls, _) in _STYLES.items() if kind in kinds]
        _legend(figure, lines, groups)
    return figure


def _grid(names: list[Any], links: list[Link], groups: list[list[Any]], title: str, file: File) -> Figure:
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
            mark(product(group, group), 330, marker="s", color=_GROUP, linewidths=0)
        marks = []
        for kind, (colour, *_) in _STYLES.items():
            if chosen := [link for link in links if _kind(link) == kind]:
                ring = kind == "lagged"  # around any same-time edge of the same pair
                fill = "none" if ring else colour
                marks.append(mark(chosen, 130 if ring else 40, edgecolors=colour, facecolors=fill, label=kind))
        _legend(figure, marks, groups)
    return figure


def _kind(link: Link) -> str:
    return "lagged" if link.lag else "same time" if link.directed else "direction unsettled"


def _legend(figure: Figure, kinds: list[Any], groups: list[list[Any]]) -> None:
    if key := [*kinds, Patch(color=_GROUP, label="group")] if groups else kinds:
        figure.legend(handles=key, loc="outside lower center", ncols=4)
