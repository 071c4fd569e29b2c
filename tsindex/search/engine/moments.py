"""Normalises queries and candidates by their own means and standard deviations.

There are three versions. `normalise_tile` is exact, and gives the distances that a search returns. Every window has
its own moments, so the float32 stages use two faster ones: `fill_moment_ranges` bounds the moments of a whole group of
windows, and `window_moments` slides along the 16 windows of one group.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import inlined, inner, kernel
from tsindex.normalisations import Normalisation, normalisation
from tsindex.search.engine.interface import Floats32, Spec
from tsindex.search.engine.simd import (
    ROUNDING,
    WIDTH,
    absolute,
    array_at,
    as_cell,
    at,
    greater,
    lesser,
    load,
    mask_of,
    opaque,
    prefetch,
    put,
    sqrt,
    sum_of_lanes,
    sums_before,
    where,
)

CLIP = 1e15
"""The float32 copy of a segment is clipped to this size, so that its squares do not overflow."""

WINDOW_ERROR = 1e-4
"""The float32 z-score `z` of a value in a window is within `WINDOW_ERROR * (1 + |z|)` of the exact one."""

_HUGE = 1e18


@inner
def normalise_tile(tile: Any, lengths: Any, rows: int, channels: int, standardises: bool) -> None:
    """Subtract the mean from each channel of each lane, in place, and optionally divide by its standard deviation.

    Values are measured from the first row, so a constant channel becomes exactly zero and an offset costs no precision.
    """
    for channel in range(channels):
        origin = at(tile, channel)
        mean = spread = as_cell(tile, 0)
        for row in range(rows):
            mean = mean + where(lengths > row, at(tile, row * channels + channel) - origin, 0)
        mean = mean / lengths
        for row in range(rows):
            centred = at(tile, row * channels + channel) - origin - mean
            put(tile, row * channels + channel, centred)
            spread = spread + where(lengths > row, centred * centred, 0)
        if standardises:
            spread = sqrt(spread / lengths)
            spread = where(spread > 0, spread, 1)
            for row in range(rows):
                put(tile, row * channels + channel, at(tile, row * channels + channel) / spread)


@kernel
def _normalise_pieces(flat: Floats, offsets: Ints, channels: int, standardises: bool) -> None:
    for piece in range(len(offsets) - 1):
        rows = offsets[piece + 1] - offsets[piece]
        if rows:
            normalise_tile(flat[offsets[piece] * channels :], float(rows), rows, channels, standardises)


def normalised_pieces(values: Floats, offsets: Any, method: Normalisation) -> Floats:
    """`values` with each piece `values[offsets[i]:offsets[i + 1]]` normalised by its own moments, if `method` does."""
    if not method.centres:
        return values
    copy = np.array(values, np.float64, order="C")
    _normalise_pieces(copy.reshape(-1), np.array(offsets, np.int64), copy.shape[1], method.standardises)
    return copy


def normalised(values: Any, spec: Spec, scale: Floats | None = None) -> Floats:
    """One query or match of [length, channels], as a search compares it."""
    array, method = np.asarray(values, np.float64).reshape(len(values), -1), normalisation(spec.normalize)
    array = normalised_pieces(array, [0, len(array)], method)
    return array / (scale if method.uses_scale and scale is not None else 1.0)


class MomentRange(NamedTuple):
    """Bounds on the means of some windows, and on their gains: the factors that multiply their centred values."""

    low_mean: Any
    high_mean: Any
    low_gain: Any
    high_gain: Any


@inlined
def range_at(tile: Floats32, index: int) -> MomentRange:
    """Read a `MomentRange` from a tile that has four cells for each."""
    return MomentRange(at(tile, 4 * index), at(tile, 4 * index + 1), at(tile, 4 * index + 2), at(tile, 4 * index + 3))


@inlined
def normalised_interval(low: Any, high: Any, scaling: MomentRange, bias: Any) -> tuple[Any, Any]:
    """The least and greatest that a value from `low` to `high` can be once normalised, plus `bias`."""
    low, high = low - scaling.high_mean, high - scaling.low_mean
    least = lesser(low * scaling.low_gain + bias, low * scaling.high_gain + bias)
    return least, greater(high * scaling.low_gain + bias, high * scaling.high_gain + bias)


@inlined
def fill_moment_ranges(
    part: Any, channel: int, group: int, length: int, step: int, weight: float, standardises: bool, out: Floats32
) -> None:
    """Bound the moments of one channel of the windows in 16 consecutive groups, with a group in each lane.

    `out` gets a `MomentRange` for every `step` windows of a group. Its means are in the units of `values32` times
    `weight`. The ranges are widened by the most that rounding can have moved them, and so far as to bound nothing where
    a value may have been clipped.
    """
    phases, zero, groups = array_at(part.phases, np.float32), as_cell(out, 0), part.rows // WIDTH
    centre, spread = at(array_at(part.centre, np.float64), channel), at(array_at(part.spread, np.float64), channel)
    first = channel * WIDTH * groups + group
    # A processor does not prefetch this many streams by itself.
    for phase in range(WIDTH):
        prefetch(part.phases + 4 * (first + phase * groups + length // WIDTH + 2 * WIDTH))
    # Measuring from a value near the windows avoids most cancellation, and so does summing in short runs.
    pivot, sums, squares = load(phases, first + (WIDTH - 1) * groups), zero, zero
    for block in range(0, length, WIDTH):
        some = some_squares = zero
        place, stop = first + block // WIDTH, first + block // WIDTH + min(WIDTH, length - block) * groups
        while opaque(place) < stop:
            value = load(phases, place) - pivot
            some, some_squares, place = some + value, some_squares + value * value, place + groups
        sums, squares = sums + some, squares + some_squares
    energy, rounding, share = squares, 4 * ROUNDING * (length // WIDTH + 64), 1 / length
    floor = 2.0**-48 * abs(centre) / spread + 1e-15
    for index in range(WIDTH // step):
        low_mean, high_mean, low_variance, high_variance = zero + np.inf, zero - np.inf, zero + np.inf, zero
        for offset in range(index * step, (index + 1) * step):
            mean = sums * share
            variance = squares * share - mean * mean
            low_mean, high_mean = lesser(low_mean, mean), greater(high_mean, mean)
            low_variance, high_variance = lesser(low_variance, variance), greater(high_variance, variance)
            leaving = load(phases, first + offset * groups) - pivot
            entering = load(phases, first + (offset + length) % WIDTH * groups + (offset + length) // WIDTH) - pivot
            sums, squares = sums + (entering - leaving), squares + (entering * entering - leaving * leaving)
            energy = energy + entering * entering
        size, variance_error = sqrt(energy * share), energy * (share * rounding)
        error = size * rounding + absolute(pivot) * (16 * ROUNDING) + floor
        error = where(absolute(pivot) + size * length < CLIP / 10, lesser(error, _HUGE), _HUGE)
        put(out, 4 * index, (pivot + low_mean - error) * weight)
        put(out, 4 * index + 1, (pivot + high_mean + error) * weight)
        low_gain = high_gain = zero + 1
        if standardises:
            low_gain = 1 / (sqrt(high_variance + variance_error) + error)
            high_gain = 1 / greater(sqrt(greater(low_variance - variance_error, 0)) - error, 1 / _HUGE)
        put(out, 4 * index + 2, low_gain)
        put(out, 4 * index + 3, high_gain)


@inlined
def window_moments(raw: Floats, length: int) -> tuple[Any, Any, float]:
    """The mean and variance of each of the 16 windows at the start of `raw`, as float64 lanes.

    The third result is the sum of the squares of all their rows, over `length`. The rounding errors of the other two
    are relative to that, so a spike in one window can spoil the moments of its neighbours.
    """
    sums = squares = as_cell(raw, 0)
    whole, row = length - length % WIDTH, 0
    while opaque(row) < whole:
        value = load(raw, row)
        sums, squares, row = sums + value, squares + value * value, row + WIDTH
    value = where(mask_of((1 << (length - whole)) - 1), load(raw, whole), 0)
    leaving, entering = load(raw, 0), load(raw, length)
    energy = sum_of_lanes(squares + value * value)
    mean = (sums_before(entering - leaving) + sum_of_lanes(sums + value)) * (1 / length)
    variance = (sums_before(entering * entering - leaving * leaving) + energy) * (1 / length) - mean * mean
    return mean, variance, (energy + sum_of_lanes(entering * entering)) * (1 / length)
