"""Matches over their query, with the warping between them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from tsindex.errors import InputError
from tsindex.plots.style import BLUE, GREY, ORANGE, File, drawing, first_of, label

if TYPE_CHECKING:
    from tsindex.search.index import Index
    from tsindex.search.results import Match

_MOST_MATCHES, _MOST_CHANNELS, _MOST_LINKS = 5, 4, 80


def plot_matches(
    index: "Index", query: ArrayLike, matches: Sequence["Match"], *, title: str = "", file: File = None, **options: Any
) -> Figure:
    """A row for each match and a column for each channel. Give the search's `options`, to get the same warping."""
    if not matches:
        raise InputError("there are no matches to draw")
    shown, channels = matches[:_MOST_MATCHES], index.channels[:_MOST_CHANNELS]
    title = first_of(title, len(shown), len(matches), "matches")
    title = first_of(title, len(channels), len(index.channels), "channels")
    # Z-scored series may differ in level and scale, so they are drawn as they are compared.
    zscored = index.definition.normalize == "zscore"

    def drawn(values: ArrayLike) -> NDArray[np.float64]:
        return index.normalised(values) if zscored else np.asarray(values, float).reshape(-1, len(index.channels))

    with drawing(max(9, 3.6 * len(channels)), 1 + 1.7 * len(shown), title, file) as figure:
        grid = figure.subplots(len(shown), len(channels), sharex=True, sharey="col", squeeze=False)
        for panels, match in zip(grid, shown, strict=True):
            stretch = index.stretch(match.series, match.start, match.end)
            path = _path(index, query, stretch, options)
            for panel, name, ours, theirs in zip(panels, channels, drawn(query).T, drawn(stretch).T, strict=False):
                _overlay(panel, ours, theirs, path)
                panel.set_ylabel(label(name, 20) + (" (z-score)" if zscored else ""))
            panels[0].set_title(_heading(match)).set_in_layout(len(channels) == 1)
            panels[-1].set_title(f"distance {match.distance:.4g}", loc="right")
        for panel in grid[-1]:
            panel.set_xlabel("step")
            panel.locator_params("x", integer=True)
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _path(index: "Index", query: ArrayLike, match: ArrayLike, options: Mapping[str, Any]) -> NDArray[np.int64]:
    """The pairs of steps that the search's distance came from."""
    from tsindex.search import engine
    from tsindex.search.searching import weights_by_name

    ours, theirs = index.normalised(query), index.normalised(match)
    metric = {name: options[name] for name in ("band", "slope", "p", "weights") if options.get(name) is not None}
    if isinstance(weights := metric.get("weights"), Mapping):
        metric["weights"] = weights_by_name(weights, index.channels)
    radius = engine.search_radius(len(ours), index.definition.radius, options.get("radius"), options.get("band"))
    return engine.align(ours, theirs, radius, **metric).path


def _heading(match: "Match") -> str:
    name = "" if match.series is None else f"{label(match.series)}: "
    return f"{name}{match.start} to {match.end}"


def _overlay(panel: Axes, query: NDArray[np.float64], match: NDArray[np.float64], path: NDArray[Any]) -> None:
    pairs = path[:: -(-len(path) // _MOST_LINKS)]
    links = [[(i, query[i]), (j, match[j])] for i, j in pairs]
    panel.plot(query, color=ORANGE, linewidth=1.4, label="query")
    panel.plot(match, color=BLUE, linewidth=1.4, label="match")
    panel.add_collection(LineCollection(links, color=GREY, linewidth=0.6, zorder=1, label="aligned steps"))
