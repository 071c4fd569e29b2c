"""Numbers the units of work in one thread's share of a part, and hands them out, most promising first.

A unit is a whole series, or a group of the 16 windows that start from a multiple of 16 padded rows. Its slot has a
lower bound and a promise, which guesses its rank. A bound of NaN marks a slot that is empty or done. These are rows of
`marks`, which has one spare vector of slots, and for z-scored windows four more rows a channel for their ranges.
"""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, bits, lesser, load, put, store, where
from tsindex.warping.machine import count_bits, lowest_bit
from tsindex.warping.types import Ints, Narrow, Segment

UNIT = np.dtype([(name, np.int64) for name in ("base", "start", "length", "position", "lanes", "enclosed", "slot")])
"""Where a unit's first candidate is, in padded and in raw rows; a mask of the candidates still in the running; and
whether every window that overlaps one of them is in the same share."""

BOUNDS, PROMISES, RANGES = range(3)

_WINDOW_RUN, _SERIES_RUN = 1024, 256


class Spans(NamedTuple):
    """The spans of a part, of which this thread takes every `shares`-th run of slots."""

    start: Ints
    stop: Ints
    position: Ints
    share: int
    shares: int


class Slots(NamedTuple):
    """The slots of a part: `total` in all, in runs of `run`, of which this share has `size`.

    For windows of `window` rows, `links[span]` is a span's first slot, and `places[span]` how far its piece is moved
    in the padded rows. For series, `links[slot]` is a span and `places[slot]` its piece, in order of length; they
    are empty where all lengths are the same.
    """

    spans: Spans
    links: Ints
    places: Ints
    window: int
    total: int
    run: int
    size: int


@allocating
def make_slots(segment: Segment, spans: Spans, window: int) -> Slots:
    """`window` is the length of a window, or zero for whole series."""
    pieces, count, piece, offsets = len(segment.offsets) - 1, len(spans.start), 0, segment.offsets
    ragged = not window and segment.extent[0] < segment.extent[1]
    size = count + 1 if window or ragged else 0
    links, places, span_of = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(pieces * ragged, np.int64)
    links[:], span_of[:] = 0, -1
    for span in range(size - 1):
        while piece < pieces - 1 and offsets[piece + 1] <= spans.start[span]:
            piece += 1
        if window:
            places[span] = segment.base[piece] - offsets[piece]
            first, last = spans.start[span] + places[span], spans.stop[span] - window + places[span]
            links[span + 1] = links[span] + (last // WIDTH - first // WIDTH + 1) * (last >= first)
        else:
            span_of[piece] = span
    total = links[count] if window else count * (not ragged)
    for piece in segment.by_length[: len(span_of)]:
        links[total], places[total] = span_of[piece], piece
        total += span_of[piece] >= 0
    run = min(_WINDOW_RUN if window else _SERIES_RUN, (total // (spans.shares * WIDTH) + 1) * WIDTH)
    run = max(-(total // -WIDTH), 1) * WIDTH if spans.shares == 1 else run
    runs = (-(total // -run) - spans.share + spans.shares - 1) // spans.shares
    return Slots(spans, links, places, window, total, run, runs * run)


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
def series_in(slots: Slots, segment: Segment, slot: int) -> tuple[int, int]:
    """The span and the piece of a slot of whole series."""
    if len(slots.links):
        return at(slots.links, slot), at(slots.places, slot)
    if slots.total == len(segment.by_length):
        return slot, slot
    return slot, int(np.uint64(at(slots.spans.start, slot)) // np.uint64(segment.extent[0]))


@inlined
def describe(slots: Slots, segment: Segment, local: int, guess: int, unit: Any) -> int:
    """Fill in the unit of a slot of this share. Returns its span, which is a good `guess` for the next."""
    spans, window, slot, unit.slot = slots.spans, slots.window, slot_of(slots, local), local
    span, piece = (_span_of_window(slots.links, slot, guess), 0) if window else series_in(slots, segment, slot)
    start, stop = at(spans.start, span), at(spans.stop, span)
    if window:
        unit.base = ((start + at(slots.places, span)) // WIDTH + slot - at(slots.links, span)) * WIDTH
        unit.start, unit.length = unit.base - at(slots.places, span), window
        before, after = unit.start - start, stop - window + 1 - unit.start
        unit.lanes = (1 << min(after, WIDTH)) - (1 << max(-before, 0))
        if spans.shares > 1:
            before, after = min(before, slot % slots.run * WIDTH), min(after, (slots.run - slot % slots.run) * WIDTH)
        unit.enclosed = min(before, after - WIDTH) >= window
    else:
        unit.base, unit.start, unit.length, unit.lanes = at(segment.base, piece), start, stop - start, 1
    unit.position = at(spans.position, span) + unit.start - start
    return span


@allocating
def choose_cut(marks: Narrow, limit: float, wanted: int) -> float:
    """A promise that about `wanted` of the slots within `limit` reach. Infinite if few more are left."""
    bounds, promises = marks[BOUNDS, :-WIDTH], marks[PROMISES]
    # The best few of many slots seldom fall on the same place when these are folded to their minima.
    size = min(len(bounds), WIDTH * max(wanted // 4, 8))
    folded, place, alive = np.empty(size, np.float32), 0, 0
    folded[:] = np.inf
    for slot in range(0, len(bounds), WIDTH):
        within = load(bounds, slot) <= limit
        alive += count_bits(bits(within))
        store(folded, place, lesser(where(within, load(promises, slot), np.inf), load(folded, place)))
        place = place + WIDTH if place + WIDTH < size else 0
    if alive <= wanted * (2 if limit < np.inf else 1):
        return np.inf
    pattern = 0
    for bit in range(30, 16, -1):
        trial, below = np.int32(pattern | 1 << bit).view(np.float32), 0
        for place in range(0, size, WIDTH):
            below += count_bits(bits(load(folded, place) < trial))
        if below < wanted - wanted // 8 and trial < np.inf:
            pattern |= 1 << bit
    return float(np.int32(pattern + (1 << 17)).view(np.float32))


@inner
def take(slots: Slots, segment: Segment, marks: Narrow, limit: float, cut: float, cursor: int, units: Any) -> Any:
    """Move slots within `limit` and `cut` into `units`, from `cursor` on. Returns their number and the cursor."""
    bounds, promises, count, span = marks[BOUNDS], marks[PROMISES], 0, 0
    while cursor < slots.size and count < len(units):
        chosen = bits((load(bounds, cursor) <= limit) & (load(promises, cursor) <= cut))
        while chosen and count < len(units):
            local = cursor + lowest_bit(chosen)
            span = describe(slots, segment, local, span, units[count])
            put(bounds, local, np.nan)
            count, chosen = count + 1, chosen & (chosen - 1)
        cursor += 0 if chosen else WIDTH
    return count, cursor
