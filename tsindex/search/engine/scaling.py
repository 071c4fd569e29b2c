"""Exact z-scores, for a query, a whole series or a tile."""

from typing import Any

import numpy as np

from tsindex.search.engine.jit import inner, kernel
from tsindex.search.engine.lanes import at, like, put, sqrt, where
from tsindex.search.engine.types import Floats, Ints, Spec


@inner
def standardise(tile: Any, lengths: Any, rows: int, channels: int) -> None:
    """Z-score each channel of each lane in place.

    Measured from the first row, a constant channel is exactly zero and an offset costs no precision.
    """
    for channel in range(channels):
        origin = at(tile, channel)
        mean = spread = like(tile, 0)
        for row in range(rows):
            mean = mean + where(lengths > row, at(tile, row * channels + channel) - origin, 0)
        mean = mean / lengths
        for row in range(rows):
            centred = at(tile, row * channels + channel) - origin - mean
            put(tile, row * channels + channel, centred)
            spread = spread + where(lengths > row, centred * centred, 0)
        spread = sqrt(spread / lengths)
        spread = where(spread > 0, spread, 1)
        for row in range(rows):
            put(tile, row * channels + channel, at(tile, row * channels + channel) / spread)


@kernel
def _standardise_pieces(flat: Floats, offsets: Ints, channels: int) -> None:
    for piece in range(len(offsets) - 1):
        rows = offsets[piece + 1] - offsets[piece]
        if rows:
            standardise(flat[offsets[piece] * channels :], float(rows), rows, channels)


def standardised(values: Floats, offsets: Any) -> Floats:
    """A copy of `values[rows, channels]` with each piece z-scored."""
    copy = np.array(values, np.float64, order="C")
    _standardise_pieces(copy.reshape(-1), np.array(offsets, np.int64), copy.shape[1])
    return copy


def normalised(values: Any, spec: Spec, scale: Floats | None = None) -> Floats:
    """One query or match, `[length, channels]`, as a search compares it."""
    array = np.asarray(values, np.float64).reshape(len(values), -1)
    if spec.normalize == "zscore":
        return standardised(array, [0, len(array)])
    return array / (scale if spec.normalize == "channel" and scale is not None else 1.0)
