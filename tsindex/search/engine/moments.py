"""Fast z-scores of windows, whose means and deviations differ from one offset to the next.

Bounds on a whole group need only the range of those, which rounding merely widens. The windows of one group, side by
side in a tile, need each its own, and those that cancellation spoils are marked for float64.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.jit import inlined
from tsindex.search.engine.lanes import (
    ROUNDING,
    WIDTH,
    absolute,
    at,
    bits,
    greater,
    lesser,
    like,
    load,
    mask_of,
    put,
    sqrt,
    where,
)
from tsindex.search.engine.machine import array_at, opaque, prefetch
from tsindex.search.engine.segment import CLIP
from tsindex.search.engine.shuffles import sums_before, total
from tsindex.search.engine.types import Floats, Narrow

WINDOW_ERROR = 1e-4
"""A float32 z-score `z`, or a range of them, is within `WINDOW_ERROR * (1 + |z|)` of the exact one."""

_HUGE = 1e18


class Range(NamedTuple):
    """Bounds on the means of some windows, and on the reciprocals of their deviations."""

    low_mean: Any
    high_mean: Any
    low_gain: Any
    high_gain: Any


@inlined
def range_at(tile: Narrow, index: int) -> Range:
    return Range(at(tile, 4 * index), at(tile, 4 * index + 1), at(tile, 4 * index + 2), at(tile, 4 * index + 3))


@inlined
def scores_within(low: Any, high: Any, scaling: Range, lift: Any) -> tuple[Any, Any]:
    """The least and greatest z-score that a value from `low` to `high` may have, plus `lift`."""
    low, high = low - scaling.high_mean, high - scaling.low_mean
    least = lesser(low * scaling.low_gain + lift, low * scaling.high_gain + lift)
    return least, greater(high * scaling.low_gain + lift, high * scaling.high_gain + lift)


@inlined
def fill_ranges(part: Any, channel: int, group: int, length: int, step: int, weight: float, out: Narrow) -> None:
    """For 16 consecutive groups, the range of each `step` offsets in turn, in narrow units times `weight`."""
    phases, zero, groups = array_at(part.phases, np.float32), like(out, 0), part.rows // WIDTH
    centre, spread = at(array_at(part.centre, np.float64), channel), at(array_at(part.spread, np.float64), channel)
    first = channel * WIDTH * groups + group
    # These are more streams than a processor follows by itself.
    for phase in range(WIDTH):
        prefetch(part.phases + 4 * (first + phase * groups + length // WIDTH + 2 * WIDTH))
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
        low_mean, high_mean, low_spread, high_spread = zero + np.inf, zero - np.inf, zero + np.inf, zero
        for offset in range(index * step, (index + 1) * step):
            mean = sums * share
            variance = squares * share - mean * mean
            low_mean, high_mean = lesser(low_mean, mean), greater(high_mean, mean)
            low_spread, high_spread = lesser(low_spread, variance), greater(high_spread, variance)
            leaving = load(phases, first + offset * groups) - pivot
            entering = load(phases, first + (offset + length) % WIDTH * groups + (offset + length) // WIDTH) - pivot
            sums, squares = sums + (entering - leaving), squares + (entering * entering - leaving * leaving)
            energy = energy + entering * entering
        size, doubt = sqrt(energy * share), energy * (share * rounding)
        error = size * rounding + absolute(pivot) * (16 * ROUNDING) + floor
        error = where(absolute(pivot) + size * length < CLIP / 10, lesser(error, _HUGE), _HUGE)
        put(out, 4 * index, (pivot + low_mean - error) * weight)
        put(out, 4 * index + 1, (pivot + high_mean + error) * weight)
        put(out, 4 * index + 2, 1 / (sqrt(high_spread + doubt) + error))
        put(out, 4 * index + 3, 1 / greater(sqrt(greater(low_spread - doubt, 0)) - error, 1 / _HUGE))


@inlined
def window_scaling(raw: Floats, length: int, tile: Narrow) -> tuple[float, Any, Any, int]:
    """How to z-score the 16 windows at the start of `raw`, which is measured from a value that they share.

    Returns `shrink`, `gain`, `shift` and a mask, where `z = raw * shrink * gain + shift`. The mask has the lanes
    that are within `WINDOW_ERROR`; the others get zeros.
    """
    sums = squares = like(raw, 0)
    whole, zero = length - length % WIDTH, like(tile, 0)
    row = 0
    while opaque(row) < whole:
        value = load(raw, row)
        sums, squares, row = sums + value, squares + value * value, row + WIDTH
    value = where(mask_of((1 << (length - whole)) - 1), load(raw, whole), 0)
    leaving, entering = load(raw, 0), load(raw, length)
    energy = total(squares + value * value)
    mean = (sums_before(entering - leaving) + total(sums + value)) * (1 / length)
    variance = (sums_before(entering * entering - leaving * leaving) + energy) * (1 / length) - mean * mean
    energy = (energy + total(entering * entering)) * (1 / length)
    if not 1e-280 < energy < np.inf:
        return 0.0, zero, zero, ((1 << WIDTH) - 1) * (energy == 0)
    trusted = (variance > energy * 1e-7) & (variance * 4e4 > mean * mean)
    shrink = 1 / np.sqrt(energy)
    gain = where(trusted, 1 / sqrt(like(tile, variance * (shrink * shrink))), 0)
    return shrink, gain, like(tile, mean * -shrink) * gain, bits(trusted)
