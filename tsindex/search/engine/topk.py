"""Chooses the best matches, and keeps the top-k threshold that the threads of a search share.

Windows are chosen greedily, best first, and each rules out those less than a *spacing* from it. The spacing is the
window's length unless matches may overlap, and 1 for whole series.

So the k-th best window so far is not a safe threshold: a better window that is found later can rule out two earlier
ones. It cannot rule out two that are `2 * spacing - 1` apart, so the worst of k windows that far apart is safe.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, inlined, inner, jitable, separate_kernel
from tsindex.search.engine.simd import WIDTH, at, atomic_exchange, atomic_load, put, rarely
from tsindex.search.engine.threads import STOP, interruptibly

HIT = np.dtype({"names": ["position", "lower", "upper", "row", "length", "part"], "formats": [*"qddqii"]})
"""A candidate that float32 could not discard, with bounds on its distance and the place of its values."""

MANY_HITS = 200_000
"""More hits than this take too long to rank without a chance to cancel, and too much memory to wait unverified."""

Hits = tuple[Ints, Floats]
"""The positions and exact distances of some verified candidates, in any order."""

_LOCK, _SIZE = 1, 2
"""Beside `STOP`, the signals of a `TopK` hold its lock and the number of candidates that it has."""

_FREE = -2
_BUCKET = np.dtype([(name, np.int64) for name in ("key", "first", "last", "certain")])
"""An entry in a hash table of positions, keyed by `position // spacing` so that near positions are found quickly.

It has the first and last position that was kept in the bucket, and the index of a hit there that is certain to be
chosen.
"""


class TopK(NamedTuple):
    """The top-k threshold, and the well-spaced candidates whose upper bounds justify it.

    No match is farther than `threshold[0]`, so a candidate whose lower bound is above that can be discarded.
    """

    signals: Ints
    threshold: Floats
    position: Ints
    distance: Floats


def make_top_k(k: int, threshold: float) -> TopK:
    return TopK(np.zeros(3, np.int64), np.array([threshold]), np.empty(k, np.int64), np.empty(k))


@jitable
def safe_spacing(spacing: int) -> int:
    """How far apart two windows must be so that no third can rule out both."""
    return 2 * spacing - 1


@inlined
def _precedes(position: Ints, distance: Floats, a: int, b: int) -> bool:
    """Whether candidate `a` ranks before `b`: by distance, and then by position."""
    if rarely(at(distance, a) == at(distance, b)):
        return bool(at(position, a) < at(position, b))
    return bool(at(distance, a) < at(distance, b))


@inlined
def _sift_down(heap: Ints, size: int, place: int, item: int, position: Ints, distance: Floats) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += _precedes(position, distance, at(heap, min(child + 1, size - 1)), at(heap, child))
        if not _precedes(position, distance, at(heap, child), item):
            break
        put(heap, place, at(heap, child))
        place = child
    put(heap, place, item)


@allocating
def _make_heap(position: Ints, distance: Floats) -> Ints:
    """A binary heap of the candidates' indexes, with the best on top. Usually only the first few are needed."""
    heap = np.empty(len(position), np.int64)
    for place in range(len(heap) - 1, -1, -1):
        _sift_down(heap, len(heap), place, place, position, distance)
    return heap


@inner
def _pop(heap: Ints, size: int, position: Ints, distance: Floats) -> int:
    best: int = at(heap, 0)
    _sift_down(heap, size - 1, 0, at(heap, size - 1), position, distance)
    return best


@allocating
def _make_buckets(count: int) -> Any:
    """An empty hash table with room for this many buckets."""
    capacity = 4
    while capacity < 2 * count:
        capacity *= 2
    table: Any = np.empty(capacity, _BUCKET)
    for entry in table:
        entry.key = entry.first = entry.last = entry.certain = _FREE
    return table


@inlined
def _find_bucket(table: Any, bucket: int) -> Any:
    """The entry of a bucket in the hash table, or else a free entry for it."""
    slot = (bucket * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[np.uint64(slot)].key != _FREE and table[np.uint64(slot)].key != bucket:
        slot = (slot + 1) & (len(table) - 1)
    return table[np.uint64(slot)]


@inner
def _pick_spaced(
    heap: Ints, position: Ints, distance: Floats, spacing: int, table: Any, chosen: Ints, signals: Ints
) -> int:
    count = 0
    for size in range(len(heap), 0, -1):
        if count == len(chosen) or atomic_load(signals, STOP):
            break
        best = _pop(heap, size, position, distance)
        own, is_alone = position[best] // spacing, True
        for bucket in range(own - (spacing > 1), own + 1 + (spacing > 1)):
            near = _find_bucket(table, bucket)
            is_alone &= near.key == _FREE or abs(near.first - position[best]) >= spacing
        if is_alone:
            mine = _find_bucket(table, own)
            mine.key, mine.first, chosen[count], count = own, position[best], best, count + 1
    return count


@separate_kernel
def choose_best(position: Ints, distance: Floats, spacing: int, chosen: Ints, signals: Ints) -> int:
    """Fill `chosen` with the indexes of the best candidates that are at least `spacing` apart. Returns their number."""
    return _pick_spaced(
        _make_heap(position, distance), position, distance, spacing, _make_buckets(len(chosen)), chosen, signals
    )


@allocating
def _keep_best(top_k: TopK, position: Ints, distance: Floats, spacing: int) -> int:
    """Replace the candidates of `top_k` by the best of these that are `spacing` apart. Returns their number."""
    chosen = np.empty(min(len(top_k.position), len(position)), np.int64)
    count = choose_best(position, distance, spacing, chosen, top_k.signals)
    for rank in range(count):
        top_k.position[rank], top_k.distance[rank] = position[chosen[rank]], distance[chosen[rank]]
    top_k.signals[_SIZE] = count
    return count


@allocating
def keep_matches(top_k: TopK, hits: Any, spacing: int) -> int:
    """End a search by leaving in `top_k` the matches among its verified hits. Returns their number."""
    position, distance = np.empty(len(hits), np.int64), np.empty(len(hits))
    for index, hit in enumerate(hits):
        position[index], distance[index] = hit.position, hit.upper
    return _keep_best(top_k, position, distance, spacing)


@separate_kernel
def tighten_threshold(top_k: TopK, hits: Any, spacing: int) -> bool:
    """Lower the threshold by the upper bounds of new hits.

    Returns False, having done nothing, if they are too few to be worth ranking or another thread holds the lock. The
    caller then offers them again with its next hits.
    """
    k = len(top_k.position)
    if not k or len(hits) <= k // 16 or atomic_exchange(top_k.signals, _LOCK, 1):
        return False
    size = top_k.signals[_SIZE]
    position, distance = np.empty(size + len(hits), np.int64), np.empty(size + len(hits))
    for index in range(size):
        position[index], distance[index] = top_k.position[index], top_k.distance[index]
    for hit in hits:
        if hit.upper < top_k.threshold[0]:
            # Of a run of neighbouring windows, only the best can matter.
            if size and 0 < hit.position - position[size - 1] < min(spacing, WIDTH):
                if hit.upper >= distance[size - 1]:
                    continue
                size -= 1
            position[size], distance[size] = hit.position, hit.upper
            size += 1
    if _keep_best(top_k, position[:size], distance[:size], safe_spacing(spacing)) == k:
        top_k.threshold[0] = min(top_k.threshold[0], top_k.distance[k - 1])
    atomic_exchange(top_k.signals, _LOCK, 0)
    return True


@separate_kernel
def drop_overlapped(kept: Any, k: int, spacing: int) -> int:
    """Given all the windows that may be matches, move to the front those that must be verified. Returns their number.

    A window is certain to be chosen if all within `spacing` of it are provably worse, or have been dropped. Those near
    it can then be dropped, and so can every window that is worse than `k` certain ones.
    """
    hits, position, lower = np.empty(len(kept), HIT), np.empty(len(kept), np.int64), np.empty(len(kept))
    lowest = highest = kept[0].position
    for index, hit in enumerate(kept):
        hits[index], position[index], lower[index] = hit, hit.position, hit.lower
        lowest, highest = min(lowest, hit.position), max(highest, hit.position)
    heap, table = _make_heap(position, lower), _make_buckets(min(len(hits), (highest - lowest) // spacing + 2))
    count, certain_count, certain_upper = 0, 0, 0.0
    for size in range(len(hits), 0, -1):
        index = _pop(heap, size, position, lower)
        hit, own, is_alone, is_dropped = hits[index], position[index] // spacing, True, False
        if 0 < k <= certain_count and hit.lower > certain_upper:
            break
        nearby = _find_bucket(table, own - 1), _find_bucket(table, own), _find_bucket(table, own + 1)
        for near in nearby:
            is_alone &= near.key == _FREE or not near.first - spacing < hit.position < near.last + spacing
            if near.certain >= 0 and abs(position[near.certain] - hit.position) < spacing:
                is_dropped |= hit.lower > hits[near.certain].upper
        if is_dropped:
            continue
        # This hit may beat a neighbour that was thought certain.
        for near in nearby:
            if near.certain >= 0 and abs(position[near.certain] - hit.position) < spacing:
                near.certain, certain_count = _FREE, certain_count - 1
        mine, kept[count], count = nearby[1], hit, count + 1
        mine.first = hit.position if mine.key == _FREE else min(mine.first, hit.position)
        mine.key, mine.last = own, max(mine.last, hit.position)
        if is_alone:
            mine.certain, certain_count, certain_upper = index, certain_count + 1, max(certain_upper, hit.upper)
    return count


def concatenate_hits(hits: Sequence[Hits]) -> Hits:
    if len(hits) == 1:
        return hits[0]
    positions, distances = zip((np.empty(0, np.int64), np.empty(0)), *hits, strict=True)
    return np.concatenate(positions), np.concatenate(distances)


def best_matches(hits: Hits, k: int, spacing: int) -> Hits:
    """Choose the `k` best hits that are at least `spacing` apart, or all such hits if `k` is zero."""
    position, distance = hits
    chosen = np.empty(min(k or limits.MATCHES + 1, len(position)), np.int64)
    count = interruptibly(choose_best, position, distance, spacing, chosen, brief=len(position) < MANY_HITS)
    limits.check("the number of matches", count, limits.MATCHES, "pass k or a smaller max_distance")
    return position[chosen[:count]], distance[chosen[:count]]


def trim_hits(hits: Hits, k: int, spacing: int) -> Hits:
    """Drop the hits that cannot be among the matches, whatever the parts that are still to be searched hold."""
    position, distance = best_matches(hits, k, safe_spacing(spacing))
    if not k or len(position) < k:
        return hits
    keep = (hits[1] < distance[-1]) | ((hits[1] == distance[-1]) & (hits[0] <= position[-1]))
    return hits[0][keep], hits[1][keep]
