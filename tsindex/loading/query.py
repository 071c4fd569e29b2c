"""A query for a search, from a file."""

import math
import os
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.errors import InputError, LimitError
from tsindex.loading.columns import StrayCellError
from tsindex.loading.files import readable
from tsindex.loading.layout import Layout, find_layout
from tsindex.loading.opening import open_source
from tsindex.loading.options import FileOptions, brief, check_options, option


def read_query(
    file: str | os.PathLike[str], channels: Sequence[str], **options: Unpack[FileOptions]
) -> NDArray[np.float64]:
    """A query as [length, channels]. Channels are found by name or, with no header, by position."""
    check_options(options)
    with readable(file) as path:
        layout = find_layout(path, options)
        if layout and not layout.names:
            layout = _headerless(layout, channels)
        with open_source(path, layout, options) as source:
            places = _channel_places(layout.names if layout else source.names, len(source.names), channels)
            try:
                rows = source.rows(places, limits.QUERY_LENGTH + 1)
            except StrayCellError as error:
                raise InputError(error.message) from None  # a query may have neither gaps nor text, so no option helps
        if not rows:
            raise InputError("the query has no rows")
        if len(rows) > limits.QUERY_LENGTH:
            raise LimitError(f"the query's length is above the limit of {limits.QUERY_LENGTH:,}")
        for number, row in enumerate(rows, 1):
            for channel, value in zip(channels, row, strict=True):
                if not _is_finite(value):
                    got = repr(value[:60]) if value else "no value"
                    raise InputError(f"expected a finite number for {channel!r} in data row {number:,}, got {got}")
        return np.array(rows, dtype=np.float64)


def _headerless(layout: Layout, channels: Sequence[str]) -> Layout:
    """A first row of numbers is a header if it names the channels, and may be one if it counts them."""
    first, *rest = layout.rows
    if set(channels) <= set(first):
        return layout._replace(names=first, rows=rest, skip=layout.skip + 1)
    if first == _counted(len(first)) and len(first) > 1 and any("." in cell for row in rest for cell in row):
        raise InputError(
            f"line {layout.skip + 1}, {','.join(first)}, could be data or a header",
            f"name the channels in a header, or set {option('header_line')}",
        )
    if layout.width == len(channels) + 1 and not any(row[-1] for row in layout.rows):
        return layout._replace(names=[*channels, ""])  # each line ends in a separator
    return layout


def _counted(count: int) -> list[str]:
    """The header that pandas gives to an array."""
    return [str(place) for place in range(count)]


def _channel_places(names: list[str] | None, width: int, channels: Sequence[str]) -> list[int]:
    if names is None or (names == _counted(width) and not set(channels) <= set(names)):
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
