"""Numbers the units of work in one thread's share of a part, and hands them out, most promising first.

A unit is a whole series, or a group of the 16 windows that start from a multiple of 16 padded rows. Its slot has a
lower bound and a promise, which guesses its rank. A bound of NaN marks a slot that is empty or done.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, bits, lesser, load, mask_of, store, where
from tsindex.warping.machine import count_bits, lowest_bit
from tsindex.warping.types import Ints, Narrow, Segment

UNIT = np.dtype([(name, np.int64) for name in ("base", "start", "length", "position", "lanes")])
"""Where a unit's first candidate is, in padded and in raw rows, and a mask of the candidates still in the running."""

_WINDOW_RUN = 1024


class Spans(NamedTuple):
    """The spans of a part, of which this thread takes every `shares`-th run of slots."""

    start: Ints
    stop: Ints
    position: Ints
    share: int
    shares: int


class Slots(NamedTuple):
    """For series, `links` has each piece's span, or is empty if all are searched. For windows, it has each
    span's first slot, and `padding` how far its piece is moved in the padded rows."""

    spans: Spans
    links: Ints
    padding: Ints
    window: int
    total: int
    run: int
    count: int


@allocating
def make_slots(segment: Segment, spans: Spans, window: int) -> Slots:
    """`window` is the length of a window, or zero for whole series."""
    pieces, count, piece, offsets = len(segment.offsets) - 1, len(spans.start), 0, segment.offsets
    links = np.empty(count + 1 if window else pieces * (count < pieces), np.int64)
    padding = np.empty(count if window else 0, np.int64)
    links[:] = 0 if window else -1
    for span in range(count if len(links) else 0):
        while piece < pieces - 1 and offsets[piece + 1] <= spans.start[span]:
            piece += 1
        if window:
            padding[span] = segment.base[piece] - offsets[piece]
            first, last = spans.start[span] + padding[span], spans.stop[span] - window + padding[span]
            links[span + 1] = links[span] + (last // WIDTH - first // WIDTH + 1) * (last >= first)
        else:
            links[piece] = span
    total = links[count] if window else pieces
    run = min(_WINDOW_RUN, (total // (spans.shares * WIDTH) + 1) * WIDTH) if window else WIDTH
    runs = (-(total // -run) - spans.share + spans.shares - 1) // spans.shares
    return Slots(spans, links, padding, window, total, run, runs * run)


@inlined
def slot_of(slots: Slots, local: int) -> int:
    """The place in the whole part of a slot of this share."""
    if slots.spans.shares == 1:
        return local
    return (local // slots.run * slots.spans.shares + slots.spans.share) * slots.run + local % slots.run


@inlined
def _span_of_window(links: Ints, slot: int, guess: int) -> int:
    low, high = (guess, guess + 1) if links[guess] <= slot < links[guess + 1] else (0, len(links) - 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if links[middle] <= slot else (low, middle)
    return low


@inlined
def describe(slots: Slots, segment: Segment, slot: int, guess: int, unit: Any) -> int:
    """Fill in the unit of a slot of the part. Returns its span, which is a good `guess` for the next."""
    spans = slots.spans
    if not slots.window:
        piece = segment.members[slot]
        span = slots.links[piece] if len(slots.links) else piece
        unit.base, unit.start, unit.position, unit.lanes = (
            segment.base[piece],
            spans.start[span],
            spans.position[span],
            1,
        )
        unit.length = spans.stop[span] - spans.start[span]
        return int(span)
    span = _span_of_window(slots.links, slot, guess)
    unit.base = ((spans.start[span] + slots.padding[span]) // WIDTH + slot - slots.links[span]) * WIDTH
    unit.start, unit.length = unit.base - slots.padding[span], slots.window
    unit.position = spans.position[span] + unit.start - spans.start[span]
    first, stop = max(spans.start[span] - unit.start, 0), min(spans.stop[span] - slots.window + 1 - unit.start, WIDTH)
    unit.lanes = (1 << stop) - (1 << first)
    return span


@allocating
def choose_cut(marks: Narrow, limit: float, wanted: int) -> float:
    """A promise that about `wanted` of the slots within `limit` reach. Infinite if few more than that are left."""
    bounds, promises = marks[0], marks[1]
    # The best few of many slots seldom fall on the same place when these are folded to their minima.
    size = min(len(bounds), WIDTH * max(wanted // 4, 8))
    folded, place, alive = np.empty(size, np.float32), 0, 0
    folded[:] = np.inf
    for slot in range(0, len(bounds), WIDTH):
        within = load(bounds, slot) <= limit
        alive += count_bits(bits(within))
        store(folded, place, lesser(where(within, load(promises, slot), np.inf), load(folded, place)))
        place = place + WIDTH if place + WIDTH < size else 0
    if alive <= wanted + wanted // 2:
        return np.inf
    pattern = 0
    for bit in range(30, 14, -1):
        trial, below = np.int32(pattern | 1 << bit).view(np.float32), 0
        for place in range(0, size, WIDTH):
            below += count_bits(bits(load(folded, place) < trial))
        if below <= wanted and trial < np.inf:
            pattern |= 1 << bit
    return float(np.int32(pattern + (1 << 15)).view(np.float32))


@inner
def take(slots: Slots, segment: Segment, marks: Narrow, limit: float, cut: float, cursor: int, units: Any) -> Any:
    """Move slots from `cursor` on into `units`, if within `limit` and `cut`. Returns their number and the next cursor."""
    bounds, promises, count, span = marks[0], marks[1], 0, 0
    while cursor < len(bounds) and count + WIDTH <= len(units):
        chosen = bits((load(bounds, cursor) <= limit) & (load(promises, cursor) <= cut))
        if chosen:
            store(bounds, cursor, where(mask_of(chosen), np.nan, load(bounds, cursor)))
            first = slot_of(slots, cursor)
            while chosen:
                span = describe(slots, segment, first + lowest_bit(chosen), span, units[count])
                count, chosen = count + 1, chosen & (chosen - 1)
        cursor += WIDTH
    return count, cursor
