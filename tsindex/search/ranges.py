"""Set operations on ranges of ticks in several series. `intervals.py` has those on intervals that have no series."""

import numpy as np

from tsindex.arrays import Ints
from tsindex.postgres.source import Ranges
from tsindex.search.intervals import union_by_group


def _numbered(*parts: Ranges) -> tuple[list[str], Ints, Ints, Ints]:
    """The distinct keys of some ranges, and then for each range the index of its key, its start and its stop."""
    numbers: dict[str, int] = {}
    series = np.array([numbers.setdefault(key, len(numbers)) for part in parts for key in part.keys], np.int64)
    start, stop = (np.concatenate([part[field] for part in parts]) for field in (1, 2))
    return list(numbers), series, start, stop


def union(*parts: Ranges) -> Ranges:
    """The same ticks as disjoint ranges, with those of one series together and in order."""
    keys, *numbered = _numbered(*parts)
    series, start, stop = union_by_group(*numbered)
    return Ranges([keys[number] for number in series.tolist()], start, stop)


def difference(ranges: Ranges, removed: Ranges) -> Ranges:
    keys, series, start, stop = _numbered(ranges, removed)
    # Walking along the edges of each series, `inside` and `outside` count the open ranges of each kind.
    series, edges = np.tile(series, 2), np.concatenate([start, stop])
    change, is_removed = np.repeat([1, -1], len(start)), np.tile(np.arange(len(start)) >= len(ranges.keys), 2)
    order = np.lexsort((edges, series))
    series, edges = series[order], edges[order]
    inside, outside = (np.cumsum((change * kind)[order])[:-1] for kind in (~is_removed, is_removed))
    left = np.flatnonzero((inside > 0) & (outside == 0) & (edges[:-1] < edges[1:]))
    return union(Ranges([keys[number] for number in series[left].tolist()], edges[left], edges[left + 1]))


def intersection(first: Ranges, second: Ranges) -> Ranges:
    return difference(first, difference(first, second))
