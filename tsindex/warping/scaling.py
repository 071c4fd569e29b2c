"""Z-scores: exactly, for any tile, and roughly but fast, for sixteen neighbouring windows."""

from typing import Any

import numpy as np

from tsindex.warping.jit import inlined, inner, kernel
from tsindex.warping.lanes import WIDTH, at, bits, like, load, mask_of, put, sqrt, where
from tsindex.warping.shuffles import sums_before, total
from tsindex.warping.types import Floats, Ints, Spec

ALL_LANES = (1 << WIDTH) - 1

WINDOW_ERROR = 1e-4
"""A trusted float32 z-score `z` is within `WINDOW_ERROR * (1 + |z|)` of the exact one."""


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


@inlined
def window_scaling(planar: Floats, first: int, length: int, tile: Any) -> tuple[float, float, Any, Any, int]:
    """How to z-score the 16 windows of one channel that start at the flat index `first` of `planar`.

    Returns `pivot`, `shrink`, `gain`, `shift` and a mask, where `z = (x - pivot) * shrink * gain + shift`. The vectors
    are like cells of `tile`. The mask has the lanes in which cancellation leaves less than `WINDOW_ERROR`; the others get zeros.
    """
    pivot = planar[0, first + min(length, WIDTH) - 1]
    sums = squares = like(planar, 0)
    whole = length - length % WIDTH
    for row in range(first, first + whole, WIDTH):
        value = load(planar, row) - pivot
        sums, squares = sums + value, squares + value * value
    value = where(mask_of((1 << (length - whole)) - 1), load(planar, first + whole) - pivot, 0)
    leaving, entering = load(planar, first) - pivot, load(planar, first + length) - pivot
    energy = total(squares + value * value)
    mean = (sums_before(entering - leaving) + total(sums + value)) * (1 / length)
    variance = (sums_before(entering * entering - leaving * leaving) + energy) * (1 / length) - mean * mean
    energy = (energy + total(entering * entering)) * (1 / length)
    zero = like(tile, 0)
    if not 1e-280 < energy < np.inf:
        return pivot, 0.0, zero, zero, ALL_LANES * (energy == 0)
    trusted = (variance > energy * 1e-7 + (pivot * 1e-10) ** 2) & (variance * 4e4 > mean * mean)
    shrink = 1 / np.sqrt(energy)
    gain = where(trusted, 1 / sqrt(like(tile, variance * (shrink * shrink))), 0)
    return pivot, shrink, gain, like(tile, mean * -shrink) * gain, bits(trusted)
