"""Choosing the best matches, and the threshold that the threads of a search share.

Windows are chosen greedily, so the k-th best so far is no threshold: a better window found later can rule out two.
It cannot rule out two that are `2 * length - 1` apart, so k windows at that spacing do bound the k-th match.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.jit import allocating, inlined, inner, kernel
from tsindex.warping.machine import exchange, peek
from tsindex.warping.probe import Margin, narrow_limit
from tsindex.warping.recurrence import STOP
from tsindex.warping.types import Floats, Ints

_LOCK, _SIZE = 1, 2


class Board(NamedTuple):
    """Well-spaced candidates with upper bounds on their distances. `threshold[0]` bounds the k-th match."""

    signals: Ints
    threshold: Floats
    position: Ints
    distance: Floats


def make_board(k: int, threshold: float) -> Board:
    return Board(np.zeros(3, np.int64), np.array([threshold]), np.empty(k, np.int64), np.empty(k))


@inlined
def safe_spacing(spacing: int) -> int:
    return 2 * spacing - 1


@inlined
def _precedes(position: Ints, distance: Floats, a: int, b: int) -> bool:
    return bool(distance[a] < distance[b] or (distance[a] == distance[b] and position[a] < position[b]))


@inner
def _sink(heap: Ints, size: int, place: int, position: Ints, distance: Floats) -> None:
    item = heap[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _precedes(position, distance, heap[child + 1], heap[child])
        if not _precedes(position, distance, heap[child], item):
            break
        heap[place], place = heap[child], child
    heap[place] = item


@inlined
def _slot(table: Ints, position: Ints, spacing: int, bucket: int) -> int:
    """Where the pick in this stretch of `spacing` positions is in the hash table, or else a free place for it."""
    slot = (bucket * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[slot] >= 0 and not 0 <= position[table[slot]] - bucket * spacing < spacing:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@allocating
def choose(position: Ints, distance: Floats, k: int, spacing: int, signals: Ints) -> Ints:
    """The indexes of up to `k` candidates, best first, each ruling out those less than `spacing` from it."""
    size, count, capacity = len(position), 0, 4
    while capacity < 3 * min(k, size):
        capacity *= 2
    heap, chosen, table = np.empty(size, np.int64), np.empty(min(k, size), np.int64), np.empty(capacity, np.int64)
    table[:] = -1
    for place in range(size - 1, -1, -1):
        heap[place] = place
        _sink(heap, size, place, position, distance)
    while size and count < k and not peek(signals, STOP):
        size -= 1
        best, heap[0] = heap[0], heap[size]
        _sink(heap, size, 0, position, distance)
        bucket = position[best] // spacing
        for near in range(bucket - 1, bucket + 2):
            rival = table[_slot(table, position, spacing, near)]
            if rival >= 0 and abs(position[rival] - position[best]) < spacing:
                break
        else:
            table[_slot(table, position, spacing, bucket)] = chosen[count] = best
            count += 1
    return chosen[:count]


@kernel
def best_of(position: Ints, distance: Floats, k: int, spacing: int, signals: Ints) -> tuple[Ints, Floats]:
    chosen = choose(position, distance, k, spacing, signals)
    positions, distances = np.empty(len(chosen), np.int64), np.empty(len(chosen))
    for rank, index in enumerate(chosen):
        positions[rank], distances[rank] = position[index], distance[index]
    return positions, distances


@allocating
def post(board: Board, hits: Any, spacing: int) -> bool:
    """Tighten the threshold with new hits. Does nothing, and returns False, while another thread is at it."""
    if exchange(board.signals, _LOCK, 1):
        return False
    k, size = len(board.position), board.signals[_SIZE]
    position, distance = np.empty(size + len(hits), np.int64), np.empty(size + len(hits))
    for index in range(size):
        position[index], distance[index] = board.position[index], board.distance[index]
    for hit in hits:
        if hit.distance < board.threshold[0]:
            # Of a run of neighbouring windows, only the best can matter.
            if size and 0 < hit.position - position[size - 1] < min(spacing, 8):
                if hit.distance >= distance[size - 1]:
                    continue
                size -= 1
            position[size], distance[size] = hit.position, hit.distance
            size += 1
    chosen = choose(position[:size], distance[:size], k, safe_spacing(spacing), board.signals)
    for rank, index in enumerate(chosen):
        board.position[rank], board.distance[rank] = position[index], distance[index]
    board.signals[_SIZE] = len(chosen)
    if len(chosen) == k:
        board.threshold[0] = min(board.threshold[0], board.distance[k - 1])
    exchange(board.signals, _LOCK, 0)
    return True


@allocating
def drop_overshadowed(hits: Any, margin: Margin, k: int, length: int, signals: Ints) -> int:
    """Keep at the front of `hits`, which are all of a share's, those that must be verified. Returns how many.

    A window is sure to be chosen if all that overlap it are known, and either provably worse or dropped. Those that
    it overlaps can then be dropped, and so can all that are worse than `k` sure ones.
    """
    starts, totals, lowest, highest = np.empty(len(hits), np.int64), np.empty(len(hits)), hits[0].start, hits[0].start
    for index, hit in enumerate(hits):
        starts[index], totals[index] = hit.start, hit.total
        lowest, highest = min(lowest, hit.start), max(highest, hit.start)
    # For each stretch of `length` rows: the first and last window kept in it, and its sure window.
    stretches = np.empty(((highest - lowest) // length + 3, 3), np.int32)
    stretches[:] = -1
    limits, sure_count, sure_limit = np.empty(len(hits)), 0, 0.0
    for index in choose(starts, totals, len(hits), 1, signals):
        start, keep, alone = starts[index] - lowest, not (0 < k <= sure_count and totals[index] > sure_limit), True
        own = start // length + 1
        for near in stretches[own - 1 : own + 2]:
            alone &= near[0] < 0 or near[0] >= start + length or near[1] <= start - length
            if near[2] >= 0 and abs(starts[near[2]] - starts[index]) < length:
                keep &= totals[index] <= limits[near[2]]
        hits[index].length *= keep
        if keep:
            for near in stretches[own - 1 : own + 2]:
                if near[2] >= 0 and abs(starts[near[2]] - starts[index]) < length:
                    near[2], sure_count = -1, sure_count - 1
            mine = stretches[own]
            mine[0], mine[1] = start if mine[0] < 0 else min(mine[0], start), max(mine[1], start)
            if alone and hits[index].enclosed:
                limits[index] = narrow_limit(margin, hits[index].distance)
                mine[2], sure_count, sure_limit = index, sure_count + 1, max(sure_limit, limits[index])
    count = 0
    for hit in hits:
        if hit.length:
            hits[count], count = hit, count + 1
    return count
