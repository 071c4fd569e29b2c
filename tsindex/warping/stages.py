"""Runs one stage over a batch of units."""

from typing import Any, NamedTuple

import numpy as np

from tsindex.warping.band import STRIP, fit_band
from tsindex.warping.costs import root
from tsindex.warping.jit import allocating, inlined, inner
from tsindex.warping.lanes import WIDTH, at, bits, floor, lesser, like, mask_of, put, where
from tsindex.warping.levels import ENVELOPES, LB_MV, NARROW, Level, aligned, cover
from tsindex.warping.machine import lowest_bit, peek
from tsindex.warping.probe import Probe, Question, narrow_limit, upper_bound
from tsindex.warping.ranking import Board
from tsindex.warping.recurrence import STOP, Ends, Sheet, lb_mv, warp
from tsindex.warping.segment import boxes_at, envelopes_at
from tsindex.warping.summary import envelope_radius
from tsindex.warping.tiles import gather, gather_exact, slide
from tsindex.warping.types import Ints, Narrow, Segment

HIT = np.dtype({"names": ["position", "start", "length", "enclosed", "total", "distance"], "formats": [*"qqqqdd"]})
"""A candidate that float32 could not discard, its float32 sum, and an upper bound on its distance until verified."""


class Work(NamedTuple):
    """One query against one segment. `extent` has the least and greatest length of a candidate.

    `points` and `boxes` share their memory. `notes` is a tile for numbers that are read or written lane by lane.
    """

    question: Question
    segment: Segment
    board: Board
    probe: Probe
    extent: tuple[int, int]
    points: Sheet
    boxes: Sheet
    strip: Narrow
    starts: Ints
    notes: Narrow


@allocating
def make_work(question: Question, segment: Segment, board: Board, probe: Probe, extent: tuple[int, int]) -> Work:
    length, channels = question.query.shape
    rows = extent[1] + WIDTH + 2 * STRIP
    tile = aligned((rows * channels + WIDTH) // 2 * 2, np.float32)
    points = Sheet(tile, aligned(rows, np.float32), aligned(length, np.float32), board.signals)
    boxes = Sheet(tile.reshape(len(tile) // 2, 2, WIDTH), points.rest, points.row, board.signals)
    strip, starts = np.empty(length + 2 * WIDTH, np.float32), np.empty(2 * WIDTH, np.int64)
    return Work(question, segment, board, probe, extent, points, boxes, strip, starts, aligned(np.int64(2), np.float32))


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
def _gather_units(work: Work, stage: int, width: int, units: Any, rows: int) -> None:
    segment, channels = work.segment, len(work.question.scale)
    row_cells, origin = channels * min(width, 2), 0
    if width > 1:
        padded = len(segment.narrow) // channels
        origin = envelopes_at(padded, channels) if stage == ENVELOPES else boxes_at(width, padded, channels)
    for lane in range(2 * WIDTH):
        work.starts[lane] = origin + (units[min(lane, len(units) - 1)].base >> lowest_bit(width)) * row_cells
    source = segment.boxes if width > 1 else segment.narrow
    gather(source, work.starts, rows, row_cells, work.probe.gains[min(width, 2) - 1], work.points.tile)


@inlined
def _judge(sheet: Sheet, level: Level, ends: Ends, probe: Probe, lanes: int, limit: float, warps: bool) -> Any:
    """Which of these lanes may be within `limit`, and their sums."""
    total = lb_mv(sheet, level.envelope, level.band, ends, probe.cost)
    lanes &= bits(total <= limit)
    if lanes and warps:
        limits = where(mask_of(lanes), like(sheet.tile, limit), -1)
        total = warp(sheet, level.query, level.band, ends, probe.cost, limits)
        lanes &= bits(total <= limit)
    return lanes, total


@inner
def sift(work: Work, stage: int, level: Level, units: Any, hits: Any, needed: float) -> tuple[int, int, int]:
    """Keep at the front of `units` those that pass a stage. Returns how many, how many were tried, and how many `hits`.

    Once the stage has clearly discarded less than the `needed` share, the remaining units pass untried.
    """
    question, probe, band = work.question, work.probe, level.band
    width, sliding = band.width, question.windows and not band.shift
    limit = narrow_limit(probe.margin, work.board.threshold[0]) / width
    warps, kept, found = stage != ENVELOPES and stage != LB_MV, 0, 0
    for first in range(0, len(units), 1 if sliding else WIDTH):
        if peek(work.board.signals, STOP) or (first >= 4 and first - kept + 1.5 < needed * first):
            for index in range(first, len(units)):
                units[kept + index - first] = units[index]
            return kept + len(units) - first, first, found
        tile = units[first : first + (1 if sliding else WIDTH)]
        lengths, shortest, longest = _lengths(tile, work.notes)
        lanes = doubtful = tile[0].lanes if sliding else (1 << len(tile)) - 1
        total = like(work.notes, 0)
        if _envelopes_hold(question, shortest, longest) if stage == ENVELOPES else shortest >= width:
            if stage == ENVELOPES:
                lengths, longest = lesser(lengths, len(question.query)), min(longest, len(question.query))
            else:
                cover(level, question.metric, work.extent, shortest, longest)
            if stage == NARROW and work.extent[0] < work.extent[1]:
                fit_band(band, question.metric, like(work.segment.values, lengths), shortest, longest)
            last = floor(lengths * (1 / width)) - 1
            spare = (longest + band.shift - 1) // width - longest // width + 1 if band.shift else 0
            ends = Ends(last, last + spare, longest // width + spare)
            if sliding:
                doubtful &= ~slide(question, work.segment, probe, tile[0].base, width, work.strip, work.points.tile)
            else:
                doubtful = 0
                _gather_units(work, stage, width, units[first:], ends.rows)
            if width > 1:
                lanes, total = _judge(work.boxes, level, ends, probe, lanes & ~doubtful, limit, warps)
            else:
                lanes, total = _judge(work.points, level, ends, probe, lanes & ~doubtful, limit, warps)
            lanes |= doubtful
        put(work.notes, 1, total)
        if sliding and lanes:
            tile[0].lanes, units[kept], kept = lanes, tile[0], kept + 1
        while lanes and (stage == NARROW or not sliding):
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            unit, step = tile[0 if sliding else lane], lane * sliding
            if stage == NARROW:
                hit, found = hits[found], found + 1
                hit.position, hit.start, hit.length = unit.position + step, unit.start + step, unit.length
                hit.enclosed, hit.total, hit.distance = unit.enclosed, 0, np.inf
                if not doubtful >> lane & 1:
                    hit.total = work.notes[1, lane]
                    hit.distance = upper_bound(probe.margin, hit.total)
            else:
                units[kept], kept = unit, kept + 1
    return kept, len(units), found


@allocating
def verify(work: Work, level: Level, hits: Any) -> None:
    """Give each hit its exact distance, or infinity if that is past the threshold."""
    question, cost = work.question, work.probe.exact_cost
    rows, signals = work.extent[1] + 2 * STRIP, work.board.signals
    tile, row = aligned(rows * len(question.scale), np.float64), aligned(len(question.query), np.float64)
    sheet, totals = Sheet(tile, aligned(rows, np.float64), row, signals), aligned(np.int64(1), np.float64)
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
