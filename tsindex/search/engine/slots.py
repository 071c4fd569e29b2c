"""A slot for each unit in the selected blocks of a shelf, from which units are handed out, most promising first.

A slot has a lower bound and a promise, which guesses its rank. A bound of NaN marks a slot that is empty or done.
The others are *live* while their bounds are within their parts' limits.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tsindex.search.engine.aligned import empty_tile, new_tile
from tsindex.search.engine.jit import allocating, inlined, inner
from tsindex.search.engine.lanes import WIDTH, at, bits, lesser, like, put, where
from tsindex.search.engine.machine import array_at, count_bits, lowest_bit
from tsindex.search.engine.probe import Question
from tsindex.search.engine.ranking import choose, safe_spacing
from tsindex.search.engine.segment import BASE, LENGTH, ROW
from tsindex.search.engine.shelf import Shelf
from tsindex.search.engine.shuffles import least
from tsindex.search.engine.types import Ints, Narrow, Small

UNIT = np.dtype([(name, np.int32) for name in ("base", "row", "length", "lanes", "part", "slot")])
"""Where a unit's first candidate is, in padded and in raw rows, and a mask of the candidates still in the running."""

SEED = -1.0
"""The promise of the units that go before all others."""


class Slots(NamedTuple):
    """`bounds` and `promises` are tiles with a cell for each block. `owners` has each block's part.

    For z-scored windows, `ranges` has four more cells for each block and channel: the `Range` of each group.
    """

    bounds: Narrow
    promises: Narrow
    ranges: Narrow
    owners: Small
    first_block: Ints


def make_slots(question: Question, shelf: Shelf) -> Slots:
    owners = np.arange(len(shelf.block_counts), dtype=np.int32).repeat(shelf.block_counts)
    first_block = np.array([0, *accumulate(shelf.block_counts)])
    blocks, ranges = len(owners), 4 * len(question.scale) if question.zscore and question.window else 0
    marks = empty_tile(blocks * (2 + ranges))
    return Slots(marks[:blocks], marks[blocks : 2 * blocks], marks[2 * blocks :], owners, first_block)


@inlined
def block_and_lane(slot: int) -> tuple[int, int]:
    return slot >> lowest_bit(WIDTH), slot & (WIDTH - 1)


@inlined
def _within(slots: Slots, limits: Narrow, block: int) -> Any:
    return at(slots.bounds, block) <= at(limits, at(slots.owners, block))


@allocating
def mark_seeds(slots: Slots, question: Question, signals: Ints) -> int:
    """Give the promise `SEED` to some promising groups that lie far enough apart to give a threshold."""
    blocks, notes, count = len(slots.owners), new_tile(1, np.float32), 0
    step = max(question.window // (WIDTH * WIDTH), blocks // (8 * (question.k + 4)), 1)
    rows, promises = np.empty(blocks // step + 1, np.int64), np.empty(blocks // step + 1)
    for first in range(0, blocks, step):
        best, places = like(notes, np.inf), like(notes, 0)
        for block in range(first, min(first + step, blocks)):
            better = (at(slots.bounds, block) >= 0) & (at(slots.promises, block) < best)
            best, places = where(better, at(slots.promises, block), best), where(better, block - first, places)
        put(notes, 0, places)
        promise = least(best)
        if promise < np.inf:
            lane = lowest_bit(bits(best <= promise))
            rows[count], promises[count] = ((first + int(notes[0, lane])) * WIDTH + lane) * WIDTH, promise
            count += 1
    chosen = np.empty(min(question.k + question.k // 4 + 2, count), np.int64)
    spacing = safe_spacing(question.window) + WIDTH - 1
    chosen = chosen[: choose(rows[:count], promises[:count], spacing, chosen, signals)]
    for index in chosen:
        slots.promises.reshape(-1)[rows[index] // WIDTH] = SEED
    return len(chosen)


@allocating
def choose_cut(slots: Slots, share: int, shares: int, limits: Narrow, wanted: int) -> tuple[float, int]:
    """A promise that about `wanted` live slots reach, or infinity if few more are left; and about how many live."""
    blocks = len(slots.owners)
    sampling = max(min(wanted // 64, blocks // (256 * shares)), 1)
    # The best few of many slots seldom fall on the same place when these are folded to their minima.
    size, place, alive = max(min(blocks, wanted // (4 * sampling)), 8), 0, 0
    folded = new_tile(size, np.float32)
    folded[:] = np.inf
    for block in range(share, blocks, shares * sampling):
        within = _within(slots, limits, block)
        alive += count_bits(bits(within)) * sampling
        put(folded, place, lesser(where(within, at(slots.promises, block), np.inf), at(folded, place)))
        place = place + 1 if place + 1 < size else 0
    if alive <= wanted * (2 if limits[0] < np.inf else 1):
        return np.inf, alive
    pattern = 0
    for bit in range(30, 16, -1):
        trial, below = np.int32(pattern | 1 << bit).view(np.float32), 0
        for place in range(size):
            below += count_bits(bits(at(folded, place) < trial))
        if below * sampling < wanted - wanted // 8 and trial < np.inf:
            pattern |= 1 << bit
    return float(np.int32(pattern + (1 << 17)).view(np.float32)), alive


@inner
def find(slots: Slots, step: int, limits: Narrow, cut: float, block: int, room: int, found: Small) -> tuple[int, int]:
    """List up to `room` live slots within `cut`, from a block on. Returns their number and where to go on."""
    count = 0
    while block < len(slots.owners):
        chosen = bits((at(slots.promises, block) <= cut) & _within(slots, limits, block))
        if chosen:
            stop = count + count_bits(chosen)
            # Four at a time, needed or not, since no processor can predict their number.
            while count < stop:
                for place in range(count, count + 4):
                    put(found, place, block * WIDTH + lowest_bit(chosen))
                    chosen &= chosen - 1
                count += 4
            count = stop
            if count >= room:
                return room, block
        block += step
    return count, block


@inner
def take(slots: Slots, parts: Any, window: int, found: Small, units: Any) -> None:
    """Describe the slots that were `found` as `units`, and mark them done."""
    for index, unit in enumerate(units):
        unit.slot = at(found, index)
        block, lane = block_and_lane(unit.slot)
        put(slots.bounds[0], unit.slot, np.nan)
        unit.part = at(slots.owners, block)
        part = parts[np.uint64(unit.part)]
        block -= at(slots.first_block, unit.part)
        unit.lanes = at(array_at(part.lanes, np.uint16), block * WIDTH + lane)
        table, row = array_at(part.units, np.int32), at(array_at(part.blocks, np.int32), block) * WIDTH + lane
        unit.base, unit.row = at(table, 3 * row + BASE), at(table, 3 * row + ROW)
        unit.length = window + at(table, 3 * row + LENGTH)
