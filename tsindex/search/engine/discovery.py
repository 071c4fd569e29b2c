"""Exact DTW discords and motifs: search without a query.

A window's *neighbour* is the nearest window that shares no row with it. The discords are the windows farthest from
their neighbours, and the motifs are the closest pairs. Both are chosen greedily, so that no two results share a row.
Whole series count as windows that share rows only with themselves.

Discords need few searches. Any window gives another an upper bound on the distance to its neighbour, and a window's
neighbour, moved on by a row, is usually close to the next window. So one search and a run of single distances rule out
a whole run of windows. Only the windows whose bounds are still the highest are searched, until those bounds are exact.

Motifs need a search from every window, but only among the later ones, and within a threshold that all of them share.
`screening.py` spares most of those searches.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsindex import limits, progress
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.search.engine.interface import Options, Part, Spec, distance_limit
from tsindex.search.engine.neighbours import CandidateSet
from tsindex.search.engine.query import checked_k
from tsindex.search.engine.topk import best_matches, safe_spacing

MakeSet = Callable[[Sequence[Part], int, Spec, Options], CandidateSet]

_Pair = tuple[float, int, int]
"""A distance, and the positions of the two candidates."""

_Report = Callable[[float], None]
"""Is told what share of the work on one set of candidates is done."""

_FIRST_BATCH = 16
"""The first searches go in small batches, since each batch improves the threshold for the next."""

_MOST_MOTIF_BATCH = 4096
_SAMPLING = 64


class FoundPairs(NamedTuple):
    """The positions of discords or motifs, best first, with the positions of their neighbours and the distances."""

    position: Ints
    neighbour: Ints
    distance: Floats


def _highest_apart(candidates: CandidateSet, among: Ints, score: Floats, count: int, spacing: int) -> Ints:
    """Of the indexes `among`, the `count` with the highest scores that are at least `spacing` apart."""
    position, _ = best_matches((candidates.position[among], -score[among]), count, spacing)
    return candidates.position.searchsorted(position)


def _follow_diagonals(candidates: CandidateSet, index: Ints, neighbour: Ints, upper: Floats, floor: float) -> None:
    """Lower the `upper` bounds near each searched window, by moving it and its neighbour along together.

    Windows whose bounds are already below `floor` are not worth measuring.
    """
    reach = candidates.spacing // 2
    shifts = np.concatenate([np.arange(-reach, 0), np.arange(1, reach + 1)])
    first, second = (np.add.outer(ends, shifts).ravel().clip(0, len(candidates) - 1) for ends in (index, neighbour))
    is_apart = np.abs(candidates.position[first] - candidates.position[second]) >= candidates.spacing
    is_useful = is_apart & (upper[first] >= floor)
    first, second = first[is_useful], second[is_useful]
    distance = candidates.distances(first, second, upper[first])
    np.minimum.at(upper, first, distance)
    np.minimum.at(upper, second, distance)


def _discords(candidates: CandidateSet, k: int, least: float, report: _Report) -> Iterator[_Pair]:
    """The first `k` discords of a set, so far as their distances are at least `least`."""
    count, spacing = len(candidates), candidates.spacing
    # Each window's bound on the distance to its neighbour, or -1 once it cannot be a discord. The bound is exact
    # where the neighbour is known.
    upper, neighbour = np.full(count, np.inf), np.full(count, -1)
    batch = _FIRST_BATCH
    while k and upper[best := int(upper.argmax())] >= least:
        if neighbour[best] >= 0:
            yield float(upper[best]), candidates.position[best], candidates.position[neighbour[best]]
            upper[slice(*candidates.around(best))], k = -1, k - 1
            continue
        # The floor is what the last discord would be if only exact bounds counted. It is a guess, which saves work
        # but decides nothing: a window that falls below it is searched again if it ever has the highest bound.
        exact = _highest_apart(candidates, np.flatnonzero((neighbour >= 0) & (upper >= 0)), upper, k, spacing)
        floor = max(upper[exact[-1]], least) if len(exact) == k else least
        contenders = np.flatnonzero((upper >= floor) & (neighbour < 0))
        report(1 - len(contenders) / count)
        index = np.sort(_highest_apart(candidates, contenders, upper, batch, spacing))
        found, distance = candidates.nearest(index, candidates.around(index), upper[index], floor)
        upper[index], neighbour[index] = np.where(found >= 0, distance, -1), np.where(distance >= floor, found, -1)
        _follow_diagonals(candidates, index[found >= 0], found[found >= 0], upper, floor)
        batch = min(2 * batch, max(_FIRST_BATCH * candidates.threads, count // (8 * spacing)))


def _in_order(index: Ints, neighbour: Ints, distance: Floats) -> Ints:
    """Sort the pairs of these indexes by distance, then by their earlier and then by their later member."""
    other = neighbour[index]
    return index[np.lexsort((np.maximum(index, other), np.minimum(index, other), distance[index]))]


def _last_apart(candidates: CandidateSet, pairs: Ints, neighbour: Ints, needed: int, spacing: int) -> int | None:
    """Choose `needed` of some pairs in order, with all their members `spacing` apart. Returns the last, if any."""
    is_blocked = np.zeros(len(candidates), bool)
    for pair in zip(pairs.tolist(), neighbour[pairs].tolist(), strict=True) if len(pairs) >= needed else ():
        if not (is_blocked[pair[0]] or is_blocked[pair[1]]):
            if not (needed := needed - 1):
                return int(pair[0])
            for member in pair:
                is_blocked[slice(*candidates.around(member, spacing))] = True
    return None


def _promising_first(distance: Floats) -> Iterator[Ints]:
    """All the indexes of `distance` in growing batches, each of which the caller fills in before taking the next.

    A sample of the record goes first. The rest follow in runs, beginning around the nearest pairs of the sample.
    """
    index = np.arange(len(distance))
    yield from _in_batches(index[::_SAMPLING])
    rest = index[index % _SAMPLING > 0]
    sampled = distance[::_SAMPLING].take((rest + _SAMPLING // 2) // _SAMPLING, mode="clip")
    yield from _in_batches(rest[np.argsort(sampled, kind="stable")], 4 * _SAMPLING)


def _in_batches(order: Ints, least: int = _FIRST_BATCH) -> Iterator[Ints]:
    done = 0
    while len(batch := order[done : done + min(max(done, least), _MOST_MOTIF_BATCH)]):
        yield np.sort(batch)
        done += len(batch)


def _motifs_within(
    candidates: CandidateSet, k: int, threshold: float, apart: tuple[int, int], report: _Report
) -> tuple[list[_Pair], float]:
    """The first `k` motifs of a set, so far as they are within a threshold that falls, and that threshold at the end.

    It falls to the distance of the pair that `_last_apart` chooses, given the number and spacing `apart`.
    """
    count = len(candidates)
    neighbour, distance = np.full(count, -1), np.full(count, np.inf)

    def search(index: Ints) -> None:
        first, stop = candidates.around(index)
        skip = 0 if candidates.is_symmetric else first, stop
        neighbour[index], distance[index] = candidates.nearest(index, skip, threshold)

    done, pairs, found = 0, np.empty(0, np.int64), list[_Pair]()
    for index in _promising_first(distance):
        search(index)
        pairs = _in_order(np.append(pairs, index[neighbour[index] >= 0]), neighbour, distance)
        if (last := _last_apart(candidates, pairs, neighbour, *apart)) is not None:
            threshold = float(distance[last])
        pairs, done = pairs[distance[pairs] <= threshold], done + len(index)
        report(done / count)

    while len(found) < k and len(pairs := pairs[candidates.available[pairs] & (neighbour[pairs] >= 0)]):
        is_stale = ~candidates.available[neighbour[pairs]]
        if is_stale[0]:
            # An earlier motif took this window's neighbour, so its distance is now only a lower bound.
            search(np.sort(pairs[is_stale][: _FIRST_BATCH * candidates.threads]))
            pairs = _in_order(pairs, neighbour, distance)
            continue
        members = sorted((pairs[0], neighbour[pairs[0]]))
        found.append((float(distance[pairs[0]]), candidates.position[members[0]], candidates.position[members[1]]))
        for member in members:
            candidates.remove(*candidates.around(member))
    return found, threshold


def _motifs(candidates: CandidateSet, k: int, most: float, report: _Report) -> list[_Pair]:
    """The first `k` motifs of a set, so far as their distances are at most `most`.

    The threshold is at first a guess: the distance of about the k-th motif among the pairs found so far. That is too
    low if a later pair rules out two of those, and then too few motifs come out. The second attempt cannot fail. Of
    pairs so far apart that no window shares rows with two of them, a motif rules out at most two. So among `2 * k - 1`
    such pairs, one is left after the first `k - 1` motifs.
    """
    found, threshold = _motifs_within(candidates, k, most, (k + k // 4, candidates.spacing), report)
    if len(found) == k or threshold == most:
        return found
    candidates.restore()
    return _motifs_within(candidates, k, most, (2 * k - 1, safe_spacing(candidates.spacing)), report)[0]


def _split_by_series(parts: Sequence[Part], series_starts: Ints) -> list[list[Part]]:
    """The parts of each series that has any, in order."""
    split: dict[int, list[Part]] = defaultdict(list)
    for part in parts:
        series = np.searchsorted(series_starts, part.position, "right")
        order = np.argsort(series, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            split[int(series[own[0]])].append(Part(part.load, part.start[own], part.stop[own], part.position[own]))
    return [split[series] for series in sorted(split)]


def _candidate_sets(
    label: str,
    parts: Sequence[Part],
    length: int | None,
    spec: Spec,
    options: Options,
    series_starts: Ints | None,
    make_set: MakeSet,
) -> Iterator[tuple[CandidateSet, _Report]]:
    """Check the arguments, and make one set of all the candidates or one for each series, while showing progress."""
    if options.overlap:
        raise InputError(f"{label} share no rows, so they take no overlap")
    if spec.match == "windows":
        length = whole_number(length, "length", 1)
        limits.check("length", length, limits.QUERY_LENGTH)
    elif length is not None or series_starts is not None:
        raise InputError(f"{label} of whole series take no length, and cannot be sought within each series")
    parts = [part for part in parts if len(part.start)]
    groups = [parts] * bool(parts) if series_starts is None else _split_by_series(parts, series_starts)
    with progress.task(f"finding {label}", len(groups)) as advance:
        for group in groups:
            reported = 0.0

            def report(share: float) -> None:
                nonlocal reported
                advance(max(share - reported, 0))
                reported = max(reported, share)

            if len(candidates := make_set(group, length or 0, spec, options)):
                yield candidates, report
            report(1.0)


def _as_found(pairs: list[_Pair]) -> FoundPairs:
    positions = np.array([pair[1:] for pair in pairs], np.int64).reshape(-1, 2)
    return FoundPairs(positions[:, 0], positions[:, 1], np.array([pair[0] for pair in pairs], np.float64))


def discords(
    parts: Sequence[Part],
    length: int | None,
    spec: Spec,
    options: Options,
    series_starts: Ints | None = None,
    make_set: MakeSet = CandidateSet,
) -> FoundPairs:
    """Find the `options.k` candidates that are farthest from their neighbours, farthest first.

    Ties go to the earlier candidate and to the earlier neighbour. A candidate with no neighbour is no discord.

    Args:
        parts: The candidates, as for a search of this length. All their segments are held in memory at once.
        length: The length of a window, or None for whole series.
        spec: The settings with which the segments were prepared.
        options: As for a search, without `max_distance` and `overlap`.
        series_starts: If given, the ascending positions at which the series begin. A window's neighbour is then
            sought only in its own series.
        make_set: Builds the `CandidateSet`. A subclass can run its searches on other machines.
    """
    if options.max_distance is not None:
        raise InputError("discords take no max_distance")
    whole_number(options.k, "k", 1)
    k, best = checked_k(options), list[_Pair]()
    for candidates, report in _candidate_sets("discords", parts, length, spec, options, series_starts, make_set):
        best += _discords(candidates, k, best[-1][0] if len(best) == k else 0.0, report)
        best = sorted(best, key=lambda pair: (-pair[0], pair[1]))[:k]
    return _as_found(best)


def motifs(
    parts: Sequence[Part],
    length: int | None,
    spec: Spec,
    options: Options,
    series_starts: Ints | None = None,
    make_set: MakeSet = CandidateSet,
) -> FoundPairs:
    """Find the `options.k` closest pairs of candidates, closest first, with the earlier of each as its `position`.

    Each is the closest pair of those that share no row with either member of a better one. Ties go to the earlier
    pair. The arguments are as for `discords`, except that `max_distance` applies, with or without `k`.
    """
    k, most, best = checked_k(options) or limits.MATCHES, distance_limit(options.max_distance), list[_Pair]()
    for candidates, report in _candidate_sets("motifs", parts, length, spec, options, series_starts, make_set):
        best += _motifs(candidates, k, best[-1][0] if len(best) == k else most, report)
        best = sorted(best)[:k]
    return _as_found(best)
