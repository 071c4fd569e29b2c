"""Arithmetic on many half-open intervals at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.jit import cached


def spread(start: Ints, stop: Ints) -> Ints:
    """Every integer of each interval in turn."""
    lengths = stop - start
    return np.arange(lengths.sum()) + np.repeat(stop - np.cumsum(lengths), lengths)


@cached
def copy_rows(source: Floats, starts: Ints, lengths: Ints, target: Floats, places: Ints) -> None:
    """Copy intervals of rows, each to its place."""
    width, flat_source, flat_target = source.shape[1], source.reshape(-1), target.reshape(-1)
    for interval in range(len(starts)):
        taken, put = flat_source[starts[interval] * width :], flat_target[places[interval] * width :]
        for value in range(lengths[interval] * width):
            put[value] = taken[value]


def distinct(numbers: Ints) -> list[int]:
    """Of small numbers, in order. Far quicker than `np.unique`."""
    found: list[int] = np.bincount(numbers).nonzero()[0].tolist()
    return found


def intersect(start: Ints, stop: Ints, other_start: Ints, other_stop: Ints) -> tuple[Ints, Ints, Ints]:
    """The overlaps, as (which of the first intervals, start, stop). Those must ascend in both start and stop."""
    filled = other_start < other_stop
    other_start, other_stop = other_start[filled], other_stop[filled]
    low, high = np.searchsorted(stop, other_start, "right"), np.searchsorted(start, other_stop)
    which, other = spread(low, high), np.repeat(np.arange(len(low)), high - low)
    return which, np.maximum(start[which], other_start[other]), np.minimum(stop[which], other_stop[other])


def complement(start: Ints, stop: Ints, end: int) -> tuple[Ints, Ints]:
    """What disjoint intervals leave of 0 up to `end`. An empty one cuts it in two."""
    return np.append(0, np.sort(stop)), np.append(np.sort(start), end)


def union(group: Ints, start: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    """Within each group, joins the intervals that touch or overlap. The result is sorted."""
    groups, edges = np.tile(group, 2), np.concatenate([start, stop])
    order = np.lexsort((edges, groups))
    opens = order < len(group)
    depth = np.cumsum(np.where(opens, 1, -1))
    first, last = order[opens & (depth == 1)], order[depth == 0]
    return groups[first], edges[first], edges[last]


def bisect(values: NDArray[Any], low: Ints, high: Ints, target: NDArray[Any]) -> Ints:
    """For each target, the first place in `values[low:high]`, which is sorted, that holds at least as much."""
    low, high = low.copy(), high.copy()
    while (open_ := low < high).any():
        middle = (low + high) >> 1
        below = open_ & (values.take(middle, mode="clip") < target)
        np.copyto(low, middle + 1, where=below)
        np.copyto(high, middle, where=~below)
    return low


def chunks(sizes: Ints, most: int) -> list[slice]:
    """Consecutive items in groups whose sizes add up to `most` at the most, or that hold one item."""
    ends, found, first = np.cumsum(sizes), [], 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] - sizes[first] + most, "right")))
        found.append(slice(first, stop))
        first = stop
    return found
