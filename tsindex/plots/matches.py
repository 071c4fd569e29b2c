"""Draws matches: over their query with the warping between them, or in their places in the stored series."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from tsindex.arguments import names
from tsindex.errors import InputError
from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, first_of, label, label_times, naming_omitted

if TYPE_CHECKING:
    from tsindex.search.index import Index
    from tsindex.search.results import Match

_MOST_MATCHES, _MOST_CHANNELS, _MOST_SERIES, _MOST_LINKS = 5, 12, 6, 80
_RECORD_BINS = 2000  # This is more than a panel has pixels across.


def plot_matches(
    index: "Index",
    query: ArrayLike,
    matches: Sequence["Match"],
    *,
    title: str = "",
    file: File = None,
    show: Sequence[str] | None = None,
    **options: Any,
) -> Figure:
    """Draw the best five matches over the query, with a row for each match and a column for each channel.

    Args:
        index: The index that was searched.
        query: The query of the search.
        matches: Its result.
        title: The figure's title. The names of any channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all of them, up to twelve.
        **options: The options of the search, so that the picture shows the same warping.

    Raises:
        InputError: If there are no matches, or `show` names a channel that the index lacks.
    """
    if not matches:
        raise InputError("there are no matches to draw")
    shown, channels = matches[:_MOST_MATCHES], _shown_channels(index, show)
    title = naming_omitted(first_of(title, len(shown), len(matches), "matches"), channels, index.channels, "channels")
    places = list(map(index.channels.index, channels))
    # Z-scored series may differ in level and scale, so they are drawn as they are compared.
    zscored = index.definition.normalize == "zscore"

    def drawn(values: ArrayLike) -> NDArray[np.float64]:
        every = index.normalised(values) if zscored else np.asarray(values, float).reshape(-1, len(index.channels))
        return every[:, places]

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


def plot_record(
    index: "Index", matches: Sequence["Match"], *, title: str = "", file: File = None, show: Sequence[str] | None = None
) -> Figure:
    """Draw the whole of each series that has a match, with its matches shaded and numbered by rank.

    Args:
        index: The index that was searched.
        matches: Rows with a `series`, a `start` and an `end`. The six series with the best of them are drawn.
        title: The figure's title. The names of any series and channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all of them, up to twelve.

    Raises:
        InputError: If there are no matches, or `show` names a channel that the index lacks.
    """
    if not matches:
        raise InputError("there are no matches to draw")
    keys = list(dict.fromkeys(match.series for match in matches))
    shown, channels = keys[:_MOST_SERIES], _shown_channels(index, show)
    title = naming_omitted(naming_omitted(title, shown, keys, "series"), channels, index.channels, "channels")
    with drawing(12, 0.8 + len(shown) * (0.5 + len(channels)), title, file) as figure:
        grid = figure.subplots(len(shown) * len(channels), squeeze=False).reshape(len(shown), len(channels))
        for panels, key in zip(grid, shown, strict=True):
            record = index.stretch(key)
            own = {rank: match for rank, match in enumerate(matches, 1) if match.series == key}
            for panel, name in zip(panels, channels, strict=True):
                values = record.values[:, index.channels.index(name)]
                rows = _extremes(values)
                panel.plot([record.times[row] for row in rows], values[rows], color=INK, linewidth=0.5)
                for match in own.values():  # The edge keeps a short match visible in a long record.
                    panel.axvspan(match.start, match.end, color=ORANGE, alpha=0.4, linewidth=1.5)
                panel.set_ylabel(label(name, 14))
                panel.tick_params(labelbottom=panel is panels[-1])
                label_times(panel, record.start)
            for rank, match in own.items():
                above = panels[0].get_xaxis_transform()
                panels[0].text(match.start, 1, str(rank), transform=above, color=ORANGE, ha="center", va="bottom")
            panels[0].set_title("" if key is None else label(key), pad=12)
    return figure


def _shown_channels(index: "Index", show: Sequence[str] | None) -> list[str]:
    if unknown := [name for name in names(show) if name not in index.channels]:
        raise InputError(f"there is no channel {unknown[0]!r}", f"the channels are {', '.join(index.channels)}")
    return names(show) or index.channels[:_MOST_CHANNELS]


def _extremes(values: NDArray[np.float64]) -> list[int]:
    """The rows to draw of a long series. The lowest and highest of each bin give the same picture as all of them."""
    size = -(-len(values) // _RECORD_BINS)
    bins = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = size * np.arange(len(bins))
    return sorted({0, len(values) - 1, *(starts + bins.argmin(1)).tolist(), *(starts + bins.argmax(1)).tolist()})


def _path(index: "Index", query: ArrayLike, match: ArrayLike, options: Mapping[str, Any]) -> NDArray[np.int64]:
    """The pairs of steps that the search's distance came from."""
    from tsindex.search import engine
    from tsindex.search.query import weights_by_name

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
