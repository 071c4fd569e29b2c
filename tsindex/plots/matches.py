"""Draws matches: over their query with the warping between them, or in their places in the stored series."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike, NDArray

from tsindex.arguments import as_list
from tsindex.errors import InputError
from tsindex.normalisations import normalisation
from tsindex.plots.style import BLUE, GREY, INK, ORANGE, File, drawing, first_of, label, label_times, naming_omitted
from tsindex.rows import time_text

if TYPE_CHECKING:
    from tsindex.plots.records import Records
    from tsindex.search.results import Discovery, Match

_MOST_MATCHES, _MOST_CHANNELS, _MOST_SERIES, _MOST_LINKS = 5, 12, 6, 80
_RECORD_BINS = 2000  # This is more than a panel has pixels across.
_DIGIT_WIDTH = 0.007  # As a share of the width of a record's panel.


def plot_matches(
    index: Any,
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
        index: The index, or the arrays, that were searched.
        query: The query of the search.
        matches: Its result.
        title: The figure's title. The names of any channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all that were compared, up to twelve.
        **options: The options of the search, so that the picture shows the same warping.

    Raises:
        InputError: If there are no matches, or `show` names a channel that was not compared.
    """
    matches = _results(matches, "matches", "distance")
    shown = matches[:_MOST_MATCHES]
    records = _records(index, matches, options)
    pairs = [(records.query(query), match, _heading(match)) for match in shown]
    title = first_of(title, len(shown), len(matches), "matches")
    return _draw_pairs(records, pairs, ("query", "match"), title, file, show)


def plot_discoveries(
    index: Any,
    found: Sequence["Discovery"],
    *,
    title: str = "",
    file: File = None,
    show: Sequence[str] | None = None,
    **options: Any,
) -> Figure:
    """Draw the first five discords or motifs over their neighbours, with a row for each and a column for each channel.

    Args:
        index: The index, or the arrays, that were searched.
        found: The result of its `discords` or `motifs`.
        title: The figure's title. The names of any channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all that were compared, up to twelve.
        **options: The options of the search, so that the picture shows the same warping.

    Raises:
        InputError: If nothing was found, or `show` names a channel that was not compared.
    """
    found = _results(found, "discords or motifs", "neighbour")
    shown = found[:_MOST_MATCHES]
    records = _records(index, found, options)
    pairs = [
        (records.rows_of(one), one.neighbour, f"{_heading(one)}\nneighbour {_heading(one.neighbour)}") for one in shown
    ]
    title = first_of(title, len(shown), len(found), "results")
    return _draw_pairs(records, pairs, ("found", "neighbour"), title, file, show)


def _results(given: Any, things: str, field: str) -> list[Any]:
    """Check a list of results, or a single one, whose rows must have this `field` beside their series and times."""
    results = [given] if hasattr(given, "_fields") else list(given) if np.iterable(given) else [given]
    if not results:
        raise InputError(f"there are no {things} to draw")
    if not all(hasattr(one, name) for one in results for name in ("series", "start", "end", field)):
        raise InputError(f"expected the {things} that a search gave, got {type(results[0]).__name__}")
    return results


def _members(result: Any) -> list[Any]:
    return [result, result.neighbour] if hasattr(result, "neighbour") else [result]


def _records(searched: Any, results: Sequence[Any], options: dict[str, Any]) -> "Records":
    # The other pictures should not have to wait for the search's kernels to be imported.
    from tsindex.plots.records import records_of

    return records_of(searched, [member for result in results for member in _members(result)], options)


def _draw_pairs(
    records: "Records",
    pairs: Sequence[tuple[NDArray[np.float64], "Match", str]],
    labels: tuple[str, str],
    title: str,
    file: File,
    show: Sequence[str] | None,
) -> Figure:
    """Draw a row of panels for each (query, match, heading)."""
    channels = _shown_channels(records.compared, show)
    title = naming_omitted(title, channels, records.channels, "channels")
    # Series that are centred may differ in level and scale, so they are drawn as they are compared.
    rule = normalisation(records.normalize)
    unit = " (z-score)" if rule.standardises else " (centred)" if rule.centres else ""

    def drawn(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return (records.normalised(values) if rule.centres else values)[:, list(map(records.compared.index, channels))]

    with drawing(max(9, 3.6 * len(channels)), 1 + 1.8 * len(pairs), title, file) as figure:
        grid = figure.subplots(len(pairs), len(channels), sharex=True, sharey="col", squeeze=False)
        for panels, (query, match, heading) in zip(grid, pairs, strict=True):
            stretch = records.rows_of(match)
            path = records.path(query, stretch)
            for panel, name, ours, theirs in zip(panels, channels, drawn(query).T, drawn(stretch).T, strict=False):
                _overlay(panel, ours, theirs, path, labels)
                panel.set_ylabel(label(name, 20) + unit)
            panels[0].set_title(heading).set_in_layout(len(channels) == 1)
            # The heading may be wider than its panel, so this title is what makes room for its lines.
            panels[-1].set_title("\n" * heading.count("\n") + f"distance {match.distance:.4g}", loc="right")
        for panel in grid[-1]:
            panel.set_xlabel("step")
            panel.locator_params("x", integer=True)
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def plot_record(
    index: Any,
    matches: Sequence[Any],
    *,
    title: str = "",
    file: File = None,
    show: Sequence[str] | None = None,
    since: Any = None,
    until: Any = None,
    **options: Any,
) -> Figure:
    """Draw each series that has a match, with its matches shaded, and numbered by rank where that fits.

    Args:
        index: The index, or the arrays, that were searched.
        matches: Rows with a `series`, a `start` and an `end`. The six series with the best of them are drawn. The
            neighbours of discords and motifs are marked too, in another colour.
        title: The figure's title. The names of any series and channels that are left out are added to it.
        file: Where to save the figure, if anywhere.
        show: The channels to draw. The default is all that were compared, up to twelve.
        since: The first time to draw or, in arrays, the first row. The default is the start of each series.
        until: The last time or row to draw. The default is the end of each series.
        **options: The other options of the search, of which only `channels` changes the picture.

    Raises:
        InputError: If there are no matches, or `show` names a channel that the index lacks.
    """
    matches = _results(matches, "matches", "series")
    drawn = {"channels": options.get("channels") if show is None else show, "since": since, "until": until}
    # The weights are those of the compared channels, which need not be the ones to show.
    records = _records(index, matches, options | drawn | {"weights": None})
    marks = [
        (rank, member, colour)
        for rank, match in enumerate(matches, 1)
        for member, colour in zip(_members(match), (ORANGE, BLUE), strict=False)
    ]
    keys = list(dict.fromkeys(member.series for _, member, _ in marks))
    shown, channels = keys[:_MOST_SERIES], _shown_channels(records.compared, show)
    title = naming_omitted(naming_omitted(title, shown, keys, "series"), channels, records.channels, "channels")
    with drawing(12, 0.8 + len(shown) * (0.5 + len(channels)), title, file) as figure:
        grid = figure.subplots(len(shown) * len(channels), squeeze=False).reshape(len(shown), len(channels))
        for panels, key in zip(grid, shown, strict=True):
            own = [mark for mark in marks if mark[1].series == key]
            curves = [records.record(key, name) for name in channels]
            if since is not None or until is not None:
                own = _marks_within(own, [times for times, _ in curves if len(times)])
            for panel, name, curve in zip(panels, channels, curves, strict=True):
                if panel is not panels[0]:
                    panel.sharex(panels[0])
                _draw_channel(panel, *curve)
                for _, match, colour in own:  # The edge keeps a short match visible in a long record.
                    panel.axvspan(match.start, match.end, color=colour, alpha=0.4, linewidth=1.5)
                panel.set_ylabel(label(name, 14))
                panel.tick_params(labelbottom=panel is panels[-1])
                label_times(panel, matches[0].start)
            _number_marks(panels[0], own)
            panels[0].set_title(_series_name(key), pad=12)
        if hasattr(matches[0], "neighbour"):
            kinds = [Patch(color=ORANGE, alpha=0.4, label="found"), Patch(color=BLUE, alpha=0.4, label="neighbour")]
            figure.legend(handles=kinds, loc="outside lower center", ncols=2)
    return figure


def _marks_within(marks: Sequence[tuple[int, Any, str]], times: Sequence[Any]) -> list[tuple[int, Any, str]]:
    """Cut the marks to the times that some channel has, so that they do not stretch the axis."""
    if not times:
        return []
    first, last = min(own[0] for own in times), max(own[-1] for own in times)
    return [
        (rank, SimpleNamespace(start=max(match.start, first), end=min(match.end, last)), colour)
        for rank, match, colour in marks
        if match.end >= first and match.start <= last
    ]


def _number_marks(panel: Axes, marks: Sequence[tuple[int, Any, str]]) -> None:
    """Write each rank above its match, unless it would run into a better one."""
    left, right = panel.get_xlim()
    above, taken = panel.get_xaxis_transform(), list[float]()
    for rank, match, colour in marks:
        place = (float(panel.convert_xunits(match.start)) - left) / (right - left)  # type: ignore[no-untyped-call]
        if all(abs(place - other) > _DIGIT_WIDTH * (len(str(rank)) + 1) for other in taken):
            panel.text(match.start, 1, str(rank), transform=above, color=colour, ha="center", va="bottom")
            taken.append(place)


def _draw_channel(panel: Axes, times: Any, values: NDArray[np.float64]) -> None:
    if len(values):
        rows = _extremes(values)
        panel.plot([times[row] for row in rows], values[rows], color=INK, linewidth=0.5)
    else:
        panel.set_yticks([])
        panel.text(0.5, 0.5, "no readings", transform=panel.transAxes, color=GREY, ha="center", va="center")


def _shown_channels(channels: list[Any], show: Any) -> list[Any]:
    given = [] if show is None else as_list(show)
    if unknown := [name for name in given if name not in channels]:
        raise InputError(f"there is no channel {unknown[0]!r}", f"the channels are {', '.join(map(str, channels))}")
    return given or channels[:_MOST_CHANNELS]


def _extremes(values: NDArray[np.float64]) -> list[int]:
    """The rows to draw of a long series. The lowest and highest of each bin give the same picture as all of them."""
    size = -(-len(values) // _RECORD_BINS)
    bins = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = size * np.arange(len(bins))
    return sorted({0, len(values) - 1, *(starts + bins.argmin(1)).tolist(), *(starts + bins.argmax(1)).tolist()})


def _series_name(key: Any) -> str:
    """A bare number in a title would not be taken for a series."""
    return "" if key is None else f"series {key}" if isinstance(key, int) else label(key)


def _heading(match: "Match | Discovery") -> str:
    name = "" if match.series is None else f"{_series_name(match.series)}: "
    return f"{name}{time_text(match.start)} to {time_text(match.end)}"


def _overlay(
    panel: Axes, query: NDArray[np.float64], match: NDArray[np.float64], path: NDArray[Any], labels: tuple[str, str]
) -> None:
    pairs = path[:: -(-len(path) // _MOST_LINKS)]
    links = [[(i, query[i]), (j, match[j])] for i, j in pairs]
    panel.plot(query, color=ORANGE, linewidth=1.4, label=labels[0])
    panel.plot(match, color=BLUE, linewidth=1.4, label=labels[1])
    panel.add_collection(LineCollection(links, color=GREY, linewidth=0.6, zorder=1, label="aligned steps"))
