"""Opens a source, and reads the two kinds of small file that are arguments: a search's query and a graph's edges."""

import math
import os
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.errors import InputError, LimitError
from tsindex.frames import in_time_order, parsed_times
from tsindex.loading.cells import SUMMARY_LABEL, TIME_OF_DAY, first_day, form_of, is_time
from tsindex.loading.columns import StrayCellError
from tsindex.loading.files import readable
from tsindex.loading.layout import CsvLayout, find_layout
from tsindex.loading.options import FileOptions, brief, check_options, option
from tsindex.loading.source import RowSource
from tsindex.loading.text import TextSource

_EDGE_COLUMNS = [("parent", "child"), ("from", "to"), ("source", "target"), ("upstream", "downstream")]


def open_source(origin: Any, layout: CsvLayout | None, options: FileOptions) -> AbstractContextManager[RowSource]:
    """Open a text file with its layout or, with no layout, a Parquet file, a data frame or an array."""
    if layout:
        return nullcontext(TextSource(origin, layout, options))
    from tsindex.loading.arrow import open_arrow

    return open_arrow(origin, options)


def read_query(
    file: str | os.PathLike[str], channels: Sequence[str], *, time: str | None = None, **options: Unpack[FileOptions]
) -> NDArray[np.float64]:
    """Read the query of a search from a file that has a row for each step.

    Args:
        file: A CSV file, a Parquet file or a workbook, or "-" for standard input.
        channels: The index's channels. They are found by name or, if the file has no header, by position.
        time: The index's time column. If the file has one of that name, that orders its rows, even if it holds numbers.
        **options: How to read the file, as for `Database.load`.

    Returns:
        An array of [length, channels]. If the file has a column of times, the rows are in their order.

    Raises:
        InputError: If a channel is absent, or a value is not a finite number.
    """
    check_options(options)
    with readable(file, options) as (path, options):
        layout = find_layout(path, options)
        if layout and not layout.names:
            layout = _headerless(layout, channels)
        with open_source(path, layout, options) as source:
            places = _channel_places(layout.names if layout else source.names, len(source.names), channels)
            try:
                rows = source.rows(places, limits.QUERY_LENGTH + 1)
            except StrayCellError as error:
                raise InputError(error.message) from None  # Its hint offers gaps or text, which a query cannot have.
            columns = _other_columns(source, places)
            times = _times_of_rows(source, columns, time)
        for *earlier, last in columns.values():
            if SUMMARY_LABEL.fullmatch(last) and last not in earlier:
                raise InputError(f"the last row, {last!r}, is a summary, not a reading", "delete it")
        if not rows:
            raise InputError("the query has no rows")
        if len(rows) > limits.QUERY_LENGTH:
            raise LimitError(f"the query's length is above the limit of {limits.QUERY_LENGTH:,}")
        for number, row in enumerate(rows, 1):
            for channel, value in zip(channels, row, strict=True):
                if not _is_finite(value):
                    got = repr(value[:60]) if value else "no value"
                    raise InputError(f"expected a finite number for {channel!r} in data row {number:,}, got {got}")
        return np.array(in_time_order(rows, times), dtype=np.float64)


def _other_columns(source: RowSource, channel_places: list[int]) -> dict[str, tuple[str, ...]]:
    """The cells of each column that is not a channel. They may show that the rows are not what a query should be."""
    places = [place for place, name in enumerate(source.names) if name and place not in channel_places]
    try:
        rows = source.rows(places, limits.QUERY_LENGTH, as_text=source.names) if places else []
    except InputError:  # A query does not need these columns, so one that cannot be read as text is no fault.
        return {}
    return dict(zip([source.names[place] for place in places], zip(*rows, strict=True), strict=False))


def _times_of_rows(source: RowSource, columns: dict[str, tuple[str, ...]], time: str | None) -> NDArray[Any] | None:
    """The times of a query: its column that is named like `time`, or else its first of dates or of times of day."""
    # A constant, such as the date beside a column of times of day, says nothing of the order.
    varying = {name: cells for name, cells in columns.items() if len(set(cells)) > 1}
    named = [name for name in varying if name.lower() == (time or "").lower()]
    for name in named:
        with suppress(InputError):  # The column is read again with its type, since it may have decimal commas.
            numbers = [cell for (cell,) in source.rows([source.names.index(name)], limits.QUERY_LENGTH)]
            if len(numbers) == len(varying[name]) and all(map(_is_finite, numbers)):
                return np.array(numbers, float)
    choices = [varying[name] for name in (*named, *varying)]
    dated = [cells for cells in choices if all(is_time(form_of(cell)) for cell in cells)]
    dated = dated or [cells for cells in choices if all(re.fullmatch(TIME_OF_DAY, cell) for cell in cells)]
    dated = dated or [varying[name] for name in named]  # It may be in a form that a load takes only with a format.
    if not dated:
        return None
    cells = [first_day(cell) if form_of(cell).endswith("_period") else cell for cell in dated[0]]
    return parsed_times(cells, source.options.get("date_order"))


def _headerless(layout: CsvLayout, channels: Sequence[str]) -> CsvLayout:
    """Reconsider a first row of numbers. It is a header if it names the channels, and may be one if it counts up."""
    first, *rest = layout.rows
    if set(channels) <= set(first):
        return layout._replace(names=first, rows=rest, lines_above=layout.lines_above + 1)
    if first == _numbered_header(len(first)) and len(first) > 1 and any("." in cell for row in rest for cell in row):
        raise InputError(
            f"line {layout.lines_above + 1}, {','.join(first)}, could be data or a header",
            f"name the channels in a header, or set {option('header_line')}",
        )
    if layout.width == len(channels) + 1 and not any(row[-1] for row in layout.rows):
        return layout._replace(names=[*channels, ""])  # Each line ends in a separator.
    return layout


def _numbered_header(count: int) -> list[str]:
    """The header that pandas gives to an array."""
    return [str(place) for place in range(count)]


def _channel_places(names: list[str] | None, width: int, channels: Sequence[str]) -> list[int]:
    if names is None or (names == _numbered_header(width) and not set(channels) <= set(names)):
        if width != len(channels):
            raise InputError(
                f"expected {len(channels)} columns ({brief(list(channels))}), got {width}",
                f"give a row to each step and a column to each channel, or add a header, or set {option('separator')}",
            )
        return list(range(width))
    places = []
    for channel in channels:
        alike = [place for place, name in enumerate(names) if name == channel] or [
            place for place, name in enumerate(names) if name.lower() == channel.lower()
        ]
        if len(alike) != 1:
            raise InputError(f"expected one column for the channel {channel!r}, got the columns {brief(names)}")
        places += alike
    return places


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


class FileEdges(list[tuple[str, str, int]]):
    """The edges of a file. Each of `groups` has the series of the edges that share a value in its `group` column."""

    groups: list[list[str]]


def read_edges(file: str | os.PathLike[str], **options: Unpack[FileOptions]) -> FileEdges:
    """Read a graph's edges from a file with the columns `parent`, `child` and optionally `lag` and `group`.

    Args:
        file: A CSV file, a Parquet file or a workbook, or "-" for standard input.
        **options: How to read the file, as for `Database.load`.

    Returns:
        A list of (parent, child, lag) for `Database.create_model`. A same-time edge has lag 0.

    Raises:
        InputError: If a column is absent, an edge lacks one of its ends, or a lag is not a whole number.
    """
    check_options(options)
    with readable(file, options) as (path, options):
        layout = find_layout(path, options)
        with open_source(path, layout and _edges_layout(layout), options) as source:
            lowered = [name.lower() for name in source.names]
            ends = next((pair for pair in _EDGE_COLUMNS if set(pair) <= set(lowered)), None)
            if not ends:
                hint = f"name them in a header, or say where it is with {option('header_line')}"
                raise InputError(f"expected the columns 'parent' and 'child', got {brief(source.names)}", hint)
            places = [lowered.index(name) for name in (*ends, "lag") if name in lowered]
            grouping = [lowered.index("group")] if "group" in lowered else []
            rows = source.rows(places + grouping, sys.maxsize, as_text=source.names)
    edges = FileEdges(_edge(number, *row[: len(places)]) for number, row in enumerate(rows, 1))
    members: dict[str, dict[str, None]] = {}
    for edge, row in zip(edges, rows, strict=True):
        if grouping and (label := row[-1]):
            members.setdefault(label, {}).update(dict.fromkeys(edge[:2]))
    edges.groups = [list(group) for group in members.values()]
    return edges


def _edge(number: int, parent: str, child: str, lag: str = "") -> tuple[str, str, int]:
    if not parent or not child:
        raise InputError(f"data row {number:,} has no {'child' if parent else 'parent'}")
    steps = float(lag.replace(",", ".")) if _is_finite(lag.replace(",", ".")) else math.nan if lag else 0.0
    if not (steps.is_integer() and 0 <= steps < 1e9):
        raise InputError(f"expected a lag of 0 or more whole steps in data row {number:,}, got {lag!r}")
    return _unescaped(parent), _unescaped(child), int(steps)


def _unescaped(name: str) -> str:
    """Remove the apostrophe that tsindex's CSV output puts before text that could pass for a formula."""
    return name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name


def _edges_layout(layout: CsvLayout) -> CsvLayout:
    """Decide whether the first row is a header or an edge. It is an edge if one of its ends occurs again."""
    ends = {cell for row in layout.rows for cell in row[:2]}
    if layout.width not in (2, 3) or (layout.names and not ends & set(layout.names[:2])):
        return layout
    if layout.names and tuple(name.lower() for name in layout.names[:2]) in _EDGE_COLUMNS:
        return layout
    if layout.names:
        layout = layout._replace(rows=[layout.names, *layout.rows], lines_above=layout.lines_above - 1)
    return layout._replace(names=["parent", "child", "lag"][: layout.width])
