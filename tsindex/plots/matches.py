"""Draws matches: over their query with the warping between them, or in their places in the stored series."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from tsindex.arguments import names
from tsindex.errors import InputError, NotFoundError
from tsindex.normalisations import normalisation
from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, first_of, label, label_times, naming_omitted

if TYPE_CHECKING:
    from tsindex.search.index import Index
    from tsindex.search.results import Discovery, Match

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
    shown = matches[:_MOST_MATCHES]
    pairs = [(query, match, _heading(match), match.distance) for match in shown]
    title = first_of(title, len(shown), len(matches), "matches")
    return _draw_pairs(index, pairs, ("query", "match"), title, file, show, options)


def plot_discoveries(
    index: "Index",
    found: Sequence["Discovery"],
    *,
    title: str = "",
    file: File = None,
    show: Sequence[str] | None = None,
    **options: Any,
) -> Figure:
    """Draw the first five discords or motifs over their neighbours, with a row for each and a column for each channel.

    Args:
        index: The index that was searched.
        found: The result of its `discords` or `motifs`.
        title: The figure's title. The names of any channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all that were compared, up to twelve.
        **options: The options of the search, so that the picture shows the same warping.

    Raises:
        InputError: If nothing was found, or `show` names a channel that was not compared.
    """
    if not found:
        raise InputError("there are no discords or motifs to draw")
    shown, channels = found[:_MOST_MATCHES], options.get("channels")
    pairs = [
        (
            index.stretch(one, channels=channels),
            one.neighbour,
            f"{_heading(one)}\nneighbour {_heading(one.neighbour)}",
            one.distance,
        )
        for one in shown
    ]
    title = first_of(title, len(shown), len(found), "results")
    return _draw_pairs(index, pairs, ("found", "neighbour"), title, file, show, options)


def _draw_pairs(
    index: "Index",
    pairs: Sequence[tuple[Any, "Match", str, float]],
    labels: tuple[str, str],
    title: str,
    file: File,
    show: Sequence[str] | None,
    options: Mapping[str, Any],
) -> Figure:
    """Draw a row of panels for each (query, match, heading, distance)."""
    from tsindex.search.query import as_query, channel_positions

    compared = names(options.get("channels")) or index.channels
    channels = _shown_channels(compared, show)
    title = naming_omitted(title, channels, compared, "channels")
    # Series that are centred may differ in level and scale, so they are drawn as they are compared.
    rule = normalisation(index.definition.normalize)
    unit = " (z-score)" if rule.standardises else " (centred)" if rule.centres else ""

    def drawn(values: Any) -> NDArray[np.float64]:
        array = as_query(values, index.definition, channel_positions(index.definition, compared))
        every = index.normalised(array, channels=compared) if rule.centres else array
        return every[:, list(map(compared.index, channels))]

    with drawing(max(9, 3.6 * len(channels)), 1 + 1.8 * len(pairs), title, file) as figure:
        grid = figure.subplots(len(pairs), len(channels), sharex=True, sharey="col", squeeze=False)
        for panels, (query, match, heading, distance) in zip(grid, pairs, strict=True):
            stretch = index.stretch(match, channels=compared)
            path = _path(index, query, stretch, compared, options)
            for panel, name, ours, theirs in zip(panels, channels, drawn(query).T, drawn(stretch).T, strict=False):
                _overlay(panel, ours, theirs, path, labels)
                panel.set_ylabel(label(name, 20) + unit)
            panels[0].set_title(heading).set_in_layout(len(channels) == 1)
            # The heading may be wider than its panel, so this title is what makes room for its lines.
            panels[-1].set_title("\n" * heading.count("\n") + f"distance {distance:.4g}", loc="right")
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
    shown, channels = keys[:_MOST_SERIES], _shown_channels(index.channels, show)
    title = naming_omitted(naming_omitted(title, shown, keys, "series"), channels, index.channels, "channels")
    with drawing(12, 0.8 + len(shown) * (0.5 + len(channels)), title, file) as figure:
        grid = figure.subplots(len(shown) * len(channels), squeeze=False).reshape(len(shown), len(channels))
        for panels, key in zip(grid, shown, strict=True):
            own = {rank: match for rank, match in enumerate(matches, 1) if match.series == key}
            for panel, name in zip(panels, channels, strict=True):
                if panel is not panels[0]:
                    panel.sharex(panels[0])
                _draw_channel(panel, index, key, name)
                for match in own.values():  # The edge keeps a short match visible in a long record.
                    panel.axvspan(match.start, match.end, color=ORANGE, alpha=0.4, linewidth=1.5)
                panel.set_ylabel(label(name, 14))
                panel.tick_params(labelbottom=panel is panels[-1])
                label_times(panel, matches[0].start)
            for rank, match in own.items():
                above = panels[0].get_xaxis_transform()
                panels[0].text(match.start, 1, str(rank), transform=above, color=ORANGE, ha="center", va="bottom")
            panels[0].set_title("" if key is None else label(key), pad=12)
    return figure


def _draw_channel(panel: Axes, index: "Index", series: Any, channel: str) -> None:
    """Draw all of one channel of a series. A site may lack a sensor, and then its panel stays empty."""
    with suppress(NotFoundError):
        record = index.stretch(series, channels=channel)
        rows = _extremes(record.values[:, 0])
        panel.plot([record.times[row] for row in rows], record.values[rows, 0], color=INK, linewidth=0.5)


def _shown_channels(channels: list[str], show: Sequence[str] | None) -> list[str]:
    if unknown := [name for name in names(show) if name not in channels]:
        raise InputError(f"there is no channel {unknown[0]!r}", f"the channels are {', '.join(channels)}")
    return names(show) or channels[:_MOST_CHANNELS]


def _extremes(values: NDArray[np.float64]) -> list[int]:
    """The rows to draw of a long series. The lowest and highest of each bin give the same picture as all of them."""
    size = -(-len(values) // _RECORD_BINS)
    bins = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = size * np.arange(len(bins))
    return sorted({0, len(values) - 1, *(starts + bins.argmin(1)).tolist(), *(starts + bins.argmax(1)).tolist()})


def _path(
    index: "Index", query: ArrayLike, match: ArrayLike, channels: list[str], options: Mapping[str, Any]
) -> NDArray[np.int64]:
    """The pairs of steps that the search's distance came from."""
    from tsindex.search import engine
    from tsindex.search.query import weights_by_name

    ours, theirs = index.normalised(query, channels=channels), index.normalised(match, channels=channels)
    metric = {name: options[name] for name in ("band", "slope", "p", "weights") if options.get(name) is not None}
    if isinstance(weights := metric.get("weights"), Mapping):
        metric["weights"] = weights_by_name(weights, channels)
    radius = engine.search_radius(len(ours), index.definition.radius, options.get("radius"), options.get("band"))
    return engine.align(ours, theirs, radius, **metric).path


def _heading(match: "Match | Discovery") -> str:
    name = "" if match.series is None else f"{label(match.series)}: "
    return f"{name}{match.start} to {match.end}"


def _overlay(
    panel: Axes, query: NDArray[np.float64], match: NDArray[np.float64], path: NDArray[Any], labels: tuple[str, str]
) -> None:
    pairs = path[:: -(-len(path) // _MOST_LINKS)]
    links = [[(i, query[i]), (j, match[j])] for i, j in pairs]
    panel.plot(query, color=ORANGE, linewidth=1.4, label=labels[0])
    panel.plot(match, color=BLUE, linewidth=1.4, label=labels[1])
    panel.add_collection(LineCollection(links, color=GREY, linewidth=0.6, zorder=1, label="aligned steps"))
