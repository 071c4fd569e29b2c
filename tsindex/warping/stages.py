"""Runs one stage over a batch of units."""

from typing import Any

import numpy as np

from tsindex.warping.band import STRIP, fit_band
from tsindex.warping.costs import root
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, bits, floor, lesser, like, mask_of, put, where
from tsindex.warping.levels import ENVELOPES, LB_MV, NARROW, Level, aligned, cover
from tsindex.warping.machine import count_bits, lowest_bit, peek
from tsindex.warping.probe import Probe, Question, narrow_limit, upper_bound
from tsindex.warping.recurrence import STOP, Ends, Sheet, lb_mv, warp
from tsindex.warping.segment import boxes_at, envelopes_at
from tsindex.warping.summary import envelope_radius
from tsindex.warping.tiles import Work, gather_exact, gather_units, score_boxes, slide
from tsindex.warping.types import Narrow

HIT = np.dtype({"names": ["position", "start", "length", "enclosed", "total", "distance"], "formats": [*"qqqqdd"]})
"""A candidate that float32 could not discard, its float32 sum, and an upper bound on its distance until verified."""


_FIRST_SKIP, _LONGEST_SKIP = 2 * WIDTH, 512
_MOST_CREDIT = 8


@inlined
def _lengths(items: Any, notes: Narrow) -> tuple[Any, int, int]:
    """The lengths of up to 16 units or hits as lanes, and the least and greatest of them."""
    shortest = longest = items[0].length
    put(notes, 0, shortest)
    for lane, item in enumerate(items):
        if item.length != items[0].length:
            notes[0, lane], shortest, longest = item.length, min(shortest, item.length), max(longest, item.length)
    return at(notes, 0), shortest, longest


@inlined
def _envelopes_hold(question: Question, shortest: int, longest: int) -> bool:
    """Whether the stored envelopes of series of these lengths are as wide as the query's band."""
    length, stored = len(question.query), question.stored_radius
    radius = question.metric.radius + max(length - shortest, longest - length)
    return radius <= envelope_radius(stored, shortest)


@inlined
def _judge(
    sheet: Sheet, level: Level, ends: Ends, probe: Probe, lanes: int, limit: float, warps: bool
) -> tuple[int, Any]:
    """Which of these lanes may be within `limit`, and their sums."""
    total = lb_mv(sheet, level.envelope, level.band, ends, probe.cost)
    lanes &= bits(total <= limit)
    if lanes and warps:
        limits = where(mask_of(lanes), like(sheet.tile, limit), -1)
        total = warp(sheet, level.query, level.band, ends, probe.cost, limits)
        lanes &= bits(total <= limit)
    return lanes, total


@inlined
def _passing(work: Work, stage: int, level: Level, units: Any, limit: float) -> tuple[int, Any]:
    """Which of the first 16 units may be within `limit`, and their sums."""
    question, segment, band, width = work.question, work.segment, level.band, level.band.width
    lengths, shortest, longest = _lengths(units[:WIDTH], work.notes)
    lanes, channels = (1 << min(len(units), WIDTH)) - 1, len(question.scale)
    if shortest < width or (stage == ENVELOPES and not _envelopes_hold(question, shortest, longest)):
        return lanes, lengths
    origin = boxes_at(width, len(segment.narrow) // channels, channels) if width > 2 else 0
    if stage == ENVELOPES:
        lengths, longest = lesser(lengths, len(question.query)), min(longest, len(question.query))
        origin = envelopes_at(len(segment.narrow) // channels, channels)
    else:
        cover(level, question.metric, work.extent, shortest, longest)
    if stage == NARROW and work.extent[0] < work.extent[1]:
        fit_band(band, question.metric, like(segment.values, lengths), shortest, longest)
    last = floor(lengths * (1 / width)) - 1
    spare = (longest + band.shift - 1) // width - longest // width + 1 if band.shift else 0
    ends, warps = Ends(last, last + spare, longest // width + spare), stage != ENVELOPES and stage != LB_MV
    gather_units(work, segment.boxes if width > 2 else segment.narrow, origin, width, units, ends.rows)
    if width == 1:
        return _judge(work.points, level, ends, work.probe, lanes, limit, warps)
    if question.windows and question.zscore:
        score_boxes(work, units, ends.rows)
    return _judge(work.boxes, level, ends, work.probe, lanes, limit / width, warps)


@inlined
def _record(hit: Any, unit: Any, step: int, total: float, distance: float) -> None:
    hit.position, hit.start, hit.length = unit.position + step, unit.start + step, unit.length
    hit.enclosed, hit.total, hit.distance = unit.enclosed, total, distance


@inner
def sift(work: Work, stage: int, level: Level, units: Any, hits: Any, needed: float, skip: int) -> tuple[int, int, int]:
    """Keep at the front of `units` those that pass a stage, or at `NARROW` make them `hits`.

    Whenever the stage falls behind the share that it has `needed` to discard, it lets `skip` units pass untried, and
    twice as many the next time. Returns the number kept, the number tried and the next `skip`.
    """
    margin = work.probe.margin
    limit, first, kept, tried, credit = narrow_limit(margin, work.board.threshold[0]), 0, 0, 0, 1.5
    while first < len(units) and not peek(work.board.signals, STOP):
        lanes, totals = _passing(work, stage, level, units[first:], limit)
        put(work.notes, 1, totals)
        size = min(len(units) - first, WIDTH)
        credit, tried = credit + size * (1 - needed) - count_bits(lanes), tried + size
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            if stage == NARROW:
                total = float(work.notes[1, lane])
                _record(hits[kept], units[first + lane], 0, total, upper_bound(margin, total))
            else:
                units[kept] = units[first + lane]
            kept += 1
        first += size
        if credit >= _MOST_CREDIT:
            credit, skip = _MOST_CREDIT, 0
        elif credit < 0:
            credit, skip = 1.5, min(max(2 * skip, _FIRST_SKIP), _LONGEST_SKIP)
            for unit in units[first : first + skip]:
                units[kept], kept, first = unit, kept + 1, first + 1
    return kept, tried, skip


@inner
def sift_windows(work: Work, level: Level, units: Any, hits: Any) -> int:
    """The `NARROW` stage for groups, with each window in a lane of its own. Returns the number of `hits`."""
    margin, length, found = work.probe.margin, len(work.question.query), 0
    limit, last = narrow_limit(margin, work.board.threshold[0]), like(work.notes, length - 1)
    cover(level, work.question.metric, work.extent, length, length)
    for unit in units:
        if peek(work.board.signals, STOP):
            break
        doubtful = unit.lanes & ~slide(work, unit)
        ends = Ends(last, last, length)
        lanes, totals = _judge(work.points, level, ends, work.probe, unit.lanes & ~doubtful, limit, True)
        put(work.notes, 1, where(mask_of(doubtful), 0, totals))
        lanes |= doubtful
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            total = float(work.notes[1, lane])
            _record(hits[found], unit, lane, total, np.inf if doubtful >> lane & 1 else upper_bound(margin, total))
            found += 1
    return found


@allocating
def verify(work: Work, level: Level, hits: Any) -> None:
    """Give each hit its exact distance, or infinity if that is past the threshold."""
    question, cost = work.question, work.probe.exact_cost
    rows, signals = 2 * STRIP, work.board.signals
    for hit in hits:
        rows = max(rows, hit.length + 2 * STRIP)
    tile, row = aligned(rows * len(question.scale), np.float64), aligned(len(question.query), np.float64)
    sheet, totals = Sheet(tile, aligned(rows // STRIP, np.float64), row, signals), aligned(1, np.float64)
    sheet.rest[:] = 0
    for first in range(0, len(hits), WIDTH):
        some = hits[first : first + WIDTH]
        lengths, shortest, longest = _lengths(some, work.notes)
        cover(level, question.metric, work.extent, shortest, longest)
        if work.extent[0] < work.extent[1]:
            fit_band(level.band, question.metric, like(tile, lengths), shortest, longest)
        gather_exact(question, work.segment, some, like(tile, lengths), longest, tile)
        limit = (work.board.threshold[0] * (1 + 1e-12)) ** cost.p * (1 + 1e-12) + 1e-300
        limits = where(mask_of((1 << len(some)) - 1), like(tile, limit), -1)
        put(totals, 0, warp(sheet, work.probe.exact, level.band, Ends(lengths - 1, lengths - 1, longest), cost, limits))
        for lane, hit in enumerate(some):
            hit.distance = root(totals[0, lane], cost.p) if totals[0, lane] <= limit else np.inf
        if peek(signals, STOP):
            break
