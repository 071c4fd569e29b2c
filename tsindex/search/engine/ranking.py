"""Choosing the best matches, and the threshold that the threads of a search share.

Windows are chosen greedily, so the k-th best so far is no threshold: a better window found later can rule out two.
It cannot rule out two that are `2 * length - 1` apart, so k windows at that spacing do bound the k-th match.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from tsindex.search.engine.jit import allocating, inlined, inner, kernel
from tsindex.search.engine.lanes import WIDTH, at, put
from tsindex.search.engine.machine import STOP, exchange, peek, rarely
from tsindex.search.engine.types import Floats, Ints

HIT = np.dtype({"names": ["position", "least", "most", "row", "length", "part"], "formats": [*"qddqii"]})
"""A candidate that float32 could not discard, with bounds on its distance and where its values are."""

_LOCK, _SIZE = 1, 2
_FREE = -2
_STRETCH = np.dtype([(name, np.int64) for name in ("key", "first", "last", "sure")])
"""A stretch's number, the first and last window that is kept in it, and its sure window."""


class Board(NamedTuple):
    """Well-spaced candidates with upper bounds on their distances. `threshold[0]` bounds the k-th match."""

    signals: Ints
    threshold: Floats
    position: Ints
    distance: Floats


def make_board(k: int, threshold: float) -> Board:
    return Board(np.zeros(3, np.int64), np.array([threshold]), np.empty(k, np.int64), np.empty(k))


@register_jitable
def safe_spacing(window: int) -> int:
    return max(2 * window - 1, 1)


@inlined
def _precedes(position: Ints, distance: Floats, a: int, b: int) -> bool:
    if rarely(at(distance, a) == at(distance, b)):
        return bool(at(position, a) < at(position, b))
    return bool(at(distance, a) < at(distance, b))


@inlined
def _sink(heap: Ints, size: int, place: int, item: int, position: Ints, distance: Floats) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += _precedes(position, distance, at(heap, min(child + 1, size - 1)), at(heap, child))
        if not _precedes(position, distance, at(heap, child), item):
            break
        put(heap, place, at(heap, child))
        place = child
    put(heap, place, item)


@allocating
def _heap(position: Ints, distance: Floats) -> Ints:
    heap = np.empty(len(position), np.int64)
    for place in range(len(heap) - 1, -1, -1):
        _sink(heap, len(heap), place, place, position, distance)
    return heap


@inner
def _pop(heap: Ints, size: int, position: Ints, distance: Floats) -> int:
    best: int = at(heap, 0)
    _sink(heap, size - 1, 0, at(heap, size - 1), position, distance)
    return best


@allocating
def _table(entries: int) -> Any:
    """A hash table of stretches of positions."""
    capacity = 4
    while capacity < 2 * entries:
        capacity *= 2
    table: Any = np.empty(capacity, _STRETCH)
    for entry in table:
        entry.key = entry.first = entry.last = entry.sure = _FREE
    return table


@inlined
def _entry(table: Any, stretch: int) -> Any:
    """The row of a stretch, or else a free one for it."""
    slot = (stretch * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[np.uint64(slot)].key != _FREE and table[np.uint64(slot)].key != stretch:
        slot = (slot + 1) & (len(table) - 1)
    return table[np.uint64(slot)]


@inner
def _pick(heap: Ints, position: Ints, distance: Floats, spacing: int, table: Any, chosen: Ints, signals: Ints) -> int:
    count = 0
    for size in range(len(heap), 0, -1):
        if count == len(chosen) or peek(signals, STOP):
            break
        best = _pop(heap, size, position, distance)
        own, is_alone = position[best] // spacing, True
        for stretch in range(own - (spacing > 1), own + 1 + (spacing > 1)):
            near = _entry(table, stretch)
            is_alone &= near.key == _FREE or abs(near.first - position[best]) >= spacing
        if is_alone:
            mine = _entry(table, own)
            mine.key, mine.first, chosen[count], count = own, position[best], best, count + 1
    return count


@kernel
def choose(position: Ints, distance: Floats, spacing: int, chosen: Ints, signals: Ints) -> int:
    """Fill `chosen` with indexes, best first, each ruling out those less than `spacing` from it. Returns how many."""
    return _pick(_heap(position, distance), position, distance, spacing, _table(len(chosen)), chosen, signals)


@allocating
def post(board: Board, hits: Any, window: int) -> bool:
    """Tighten the threshold with new hits. Returns False if they are too few, or another thread is at it."""
    k = len(board.position)
    if not k or len(hits) <= k // 16 or exchange(board.signals, _LOCK, 1):
        return False
    size = board.signals[_SIZE]
    position, distance = np.empty(size + len(hits), np.int64), np.empty(size + len(hits))
    for index in range(size):
        position[index], distance[index] = board.position[index], board.distance[index]
    for hit in hits:
        if hit.most < board.threshold[0]:
            # Of a run of neighbouring windows, only the best can matter.
            if size and 0 < hit.position - position[size - 1] < min(window, WIDTH):
                if hit.most >= distance[size - 1]:
                    continue
                size -= 1
            position[size], distance[size] = hit.position, hit.most
            size += 1
    chosen = np.empty(min(k, size), np.int64)
    chosen = chosen[: choose(position[:size], distance[:size], safe_spacing(window), chosen, board.signals)]
    for rank, index in enumerate(chosen):
        board.position[rank], board.distance[rank] = position[index], distance[index]
    board.signals[_SIZE] = len(chosen)
    if len(chosen) == k:
        board.threshold[0] = min(board.threshold[0], board.distance[k - 1])
    exchange(board.signals, _LOCK, 0)
    return True


@kernel
def drop_overshadowed(hits: Any, k: int, length: int, kept: Any) -> int:
    """Of all the windows that may be matches, list in `kept` those that must be verified. Returns how many.

    A window is sure to be chosen if all that overlap it are provably worse, or dropped. Those that it overlaps can
    then be dropped, and so can all that are worse than `k` sure ones.
    """
    position, least = np.empty(len(hits), np.int64), np.empty(len(hits))
    lowest = highest = hits[0].position
    for index, hit in enumerate(hits):
        position[index], least[index] = hit.position, hit.least
        lowest, highest = min(lowest, hit.position), max(highest, hit.position)
    heap, table = _heap(position, least), _table(min(len(hits), (highest - lowest) // length + 2))
    count, sure_count, sure_most = 0, 0, 0.0
    for size in range(len(hits), 0, -1):
        index = _pop(heap, size, position, least)
        hit, own, is_alone, is_dropped = hits[index], position[index] // length, True, False
        if 0 < k <= sure_count and hit.least > sure_most:
            break
        nearby = _entry(table, own - 1), _entry(table, own), _entry(table, own + 1)
        for near in nearby:
            is_alone &= near.key == _FREE or not near.first - length < hit.position < near.last + length
            if near.sure >= 0 and abs(position[near.sure] - hit.position) < length:
                is_dropped |= hit.least > hits[near.sure].most
        if is_dropped:
            continue
        for near in nearby:
            if near.sure >= 0 and abs(position[near.sure] - hit.position) < length:
                near.sure, sure_count = _FREE, sure_count - 1
        mine, kept[count], count = nearby[1], hit, count + 1
        mine.first = hit.position if mine.key == _FREE else min(mine.first, hit.position)
        mine.key, mine.last = own, max(mine.last, hit.position)
        if is_alone:
            mine.sure, sure_count, sure_most = index, sure_count + 1, max(sure_most, hit.most)
    return count
