"""Arithmetic on many half-open intervals at once. A set of intervals is an array of starts and an array of stops."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.jit import kernel

Intervals = tuple[Ints, Ints]


class Overlaps(NamedTuple):
    """For each overlap of two sets of intervals: the index of its interval in each set, and its own start and stop."""

    first: Ints
    second: Ints
    start: Ints
    stop: Ints


def spread(start: Ints, stop: Ints) -> Ints:
    """Every integer of each interval in turn."""
    lengths = stop - start
    return np.arange(lengths.sum()) + np.repeat(stop - np.cumsum(lengths), lengths)


@kernel
def copy_rows(
    source: Floats, number: int, sources: Ints, starts: Ints, lengths: Ints, target: Floats, target_starts: Ints
) -> None:
    """Copy to its place in `target` each interval of rows that `sources` says is from `source`, of this `number`."""
    width, flat_source, flat_target = source.shape[1], source.reshape(-1), target.reshape(-1)
    for interval in range(len(starts)):
        if sources[interval] == number:
            taken, put = np.uint64(starts[interval] * width), np.uint64(target_starts[interval] * width)
            for value in range(np.uint64(lengths[interval] * width)):
                flat_target[put + value] = flat_source[taken + value]


def distinct(numbers: Ints) -> list[int]:
    """The distinct values among small, non-negative numbers, in order. This is far quicker than `np.unique`."""
    found: list[int] = np.bincount(numbers).nonzero()[0].tolist()
    return found


def intersect(first: Intervals, second: Intervals) -> Overlaps:
    """Find where two sets overlap, in the order of the second. The first must ascend in both start and stop."""
    (start, stop), (other_start, other_stop) = first, second
    low, high = np.searchsorted(stop, other_start, "right"), np.searchsorted(start, other_stop)
    high = np.where(other_start < other_stop, high, low)
    own, other = spread(low, high), np.repeat(np.arange(len(low)), high - low)
    return Overlaps(own, other, np.maximum(start[own], other_start[other]), np.minimum(stop[own], other_stop[other]))


def complement(intervals: Intervals, end: int) -> Intervals:
    """What disjoint intervals leave of the numbers from 0 up to `end`. An empty interval cuts them in two."""
    start, stop = intervals
    return np.append(0, np.sort(stop)), np.append(np.sort(start), end)


def union(*sets: Intervals) -> Intervals:
    """Join the intervals that touch or overlap, and leave out the empty ones. The result is sorted."""
    start, stop = np.concatenate(sets, axis=1)
    filled = start < stop
    return union_by_group(np.zeros(filled.sum(), np.int64), start[filled], stop[filled])[1:]


def union_by_group(group: Ints, start: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    """Within each group, join the intervals that touch or overlap. The result is sorted by group and start."""
    groups, edges = np.tile(group, 2), np.concatenate([start, stop])
    order = np.lexsort((edges, groups))
    opens = order < len(group)
    depth = np.cumsum(np.where(opens, 1, -1))
    first, last = order[opens & (depth == 1)], order[depth == 0]
    return groups[first], edges[first], edges[last]


def bisect(values: NDArray[Any], low: Ints, high: Ints, target: NDArray[Any]) -> Ints:
    """For each target, the first place in `values[low:high]`, which is sorted, that holds at least as much."""
    low, high = low.copy(), high.copy()
    while (is_open := low < high).any():
        middle = (low + high) >> 1
        is_below = is_open & (values.take(middle, mode="clip") < target)
        np.copyto(low, middle + 1, where=is_below)
        np.copyto(high, middle, where=~is_below)
    return low


def chunks(sizes: Ints, most: int) -> list[slice]:
    """Group consecutive items so that the sizes in a group add up to no more than `most`, or it has one item."""
    ends, found, first = np.cumsum(sizes), [], 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] - sizes[first] + most, "right")))
        found.append(slice(first, stop))
        first = stop
    return found
