"""Runs one stage over a batch of units."""

from typing import Any

import numpy as np

from tsindex.search.engine.band import STRIP, fit_band
from tsindex.search.engine.bounds import bound_columns, bound_rows
from tsindex.search.engine.jit import inlined, inner
from tsindex.search.engine.lanes import WIDTH, at, bits, floor, lesser, like, mask_of, put, where
from tsindex.search.engine.levels import AFTER, BEFORE, Level, cover
from tsindex.search.engine.machine import STOP, count_bits, lowest_bit, peek
from tsindex.search.engine.probe import Question, distance_range
from tsindex.search.engine.recurrence import Ends, Sheet, warp
from tsindex.search.engine.segment import boxes_at, envelopes_at
from tsindex.search.engine.shelf import position_of
from tsindex.search.engine.shuffles import total
from tsindex.search.engine.summary import envelope_radius
from tsindex.search.engine.tiles import Work, adopt_parts, fetch_group, gather, lengths_of, score_boxes, slide
from tsindex.search.engine.types import ENVELOPES, LB_MV, NARROW

ACCOUNT = np.dtype(
    [(name, np.float64) for name in ("candidates", "left", "seconds", "cost", "later", "passing", "skip", "credit")]
)
"""A stage's totals; a unit's nanoseconds in it and after it; the share that it passes; and the state of its trials."""

_FIRST_SKIP, _LONGEST_SKIP = 2 * WIDTH, 1024
_MOST_CREDIT = 8
_COLUMNS_PAUSE = 24


@inlined
def _envelopes_hold(question: Question, shortest: int, longest: int) -> bool:
    """Whether the stored envelopes of series of these lengths are as wide as the query's band."""
    length, stored = len(question.query), question.stored_radius
    radius = question.metric.radius + max(length - shortest, longest - length)
    return radius <= envelope_radius(stored, shortest)


@inlined
def _rate_columns(account: Any, level: Level, channels: int, spared: float) -> None:
    """Pause the bound by columns if it does not repay its time. `spared` is the share of DTW that it saves."""
    band = min(level.sizes[BEFORE] + level.sizes[AFTER] + STRIP, level.band.length // level.band.width)
    # It takes as long as a DTW, abandoned as usual, with a band of this width.
    worth = 40 * channels / (channels + 2)
    credit = min(account.credit + spared * band / worth - 1, 2)
    account.credit = credit if credit > -2 else -_COLUMNS_PAUSE


@inlined
def _judge(
    work: Work, sheet: Sheet, stage: int, level: Level, ends: Ends, lanes: int, limit: Any, account: Any
) -> tuple[int, Any]:
    """Which of these lanes may be within their limits, and their sums."""
    sums, ahead = bound_rows(sheet, level.envelope, level.band, ends, work.cost), work.ahead[-1:]
    lanes &= bits(sums <= limit)
    if account.credit <= -2:
        account.credit += 1
    elif lanes and stage != ENVELOPES and bits(limit < np.inf):
        ahead = work.ahead[: level.band.length // level.band.width + 1]
        added = bound_columns(sheet, level, ends.rows, work.cost, work.spare, ahead)
        # DTW runs until it has used up the room under the limit.
        spared = total(where(mask_of(lanes), lesser(added / (limit - sums), 1), 0)) / count_bits(lanes)
        _rate_columns(account, level, len(work.cost.weights), spared)
        lanes &= bits(sums + added <= limit)
    if lanes and stage != ENVELOPES and stage != LB_MV:
        sums = warp(sheet, level.query, level.band, ends, work.cost, where(mask_of(lanes), limit, -1), ahead)
        lanes &= bits(sums <= limit)
    return lanes, sums


@inlined
def _passing(work: Work, stage: int, level: Level, units: Any, account: Any) -> tuple[int, Any]:
    """Which of the first 16 units may be within their limits, and their sums."""
    question, extent, band, width = work.question, work.probe.extent, level.band, level.band.width
    lengths, shortest, longest = lengths_of(units[: WIDTH if extent[0] < extent[1] else 1], work.notes)
    lanes, is_ragged = (1 << min(len(units), WIDTH)) - 1, shortest < longest
    if shortest < width or (stage == ENVELOPES and not _envelopes_hold(question, shortest, longest)):
        return lanes, lengths
    if stage == ENVELOPES:
        lengths, longest = lesser(lengths, len(question.query)), min(longest, len(question.query))
    else:
        cover(level, work.probe.narrow, question.metric, extent, shortest, longest)
    if stage == NARROW and extent[0] < extent[1]:
        fit_band(band, question.metric, like(work.raw, lengths), shortest, longest)
    last = floor(lengths * (1 / width)) - 1
    spare = (longest + band.shift - 1) // width - longest // width + 1 if band.shift else 0
    ends = Ends(last, last + spare, min(shortest, longest) // width, longest // width + spare)
    limit = adopt_parts(work, units[:WIDTH])
    gather(work, width, units, ends.rows, is_ragged)
    if width == 1:
        return _judge(work, work.points, stage, level, ends, lanes, limit, account)
    if question.window and question.zscore:
        score_boxes(work, units, ends.rows)
    return _judge(work, work.boxes, stage, level, ends, lanes, limit * (1 / width), account)


@inlined
def _record(work: Work, hit: Any, unit: Any, step: int, sums: float, span: int) -> int:
    """Returns the span of the hit, which is a good guess for the next."""
    hit.row, hit.length, hit.part = unit.row + step, unit.length, unit.part
    hit.position, span = position_of(work.parts[unit.part], hit.row, span)
    hit.least, hit.most = distance_range(work.probe.margins[unit.part], sums)
    return span


@inlined
def _aim(work: Work, stage: int, width: int) -> None:
    """Note where each part keeps what this stage reads."""
    channels = len(work.question.scale)
    for index, part in enumerate(work.parts):
        first = envelopes_at(part.rows, channels) if stage == ENVELOPES else boxes_at(width, part.rows, channels)
        work.origins[index] = part.boxes + 4 * first if width > 2 else part.narrow


@inner
def sift(work: Work, stage: int, level: Level, units: Any, hits: Any, needed: float, account: Any) -> tuple[int, int]:
    """Keep at the front of `units` those that pass a stage, or at `NARROW` make them `hits`.

    Whenever the stage falls behind the share that it has `needed` to discard, it lets some units pass untried, and
    twice as many the next time. Returns the number kept and the number tried.
    """
    first, kept, tried, credit = 0, 0, 0, 1.5
    _aim(work, stage, level.band.width)
    while first < len(units) and not peek(work.points.signals, STOP):
        lanes, sums = _passing(work, stage, level, units[first:], account)
        put(work.notes, 1, sums)
        size = min(len(units) - first, WIDTH)
        credit, tried = credit + size * (1 - needed) - count_bits(lanes), tried + size
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            if stage == NARROW:
                _record(work, hits[kept], units[first + lane], 0, float(work.notes[1, lane]), 0)
            else:
                units[np.uint64(kept)] = units[np.uint64(first + lane)]
            kept += 1
        first += size
        if credit >= _MOST_CREDIT:
            credit, account.skip = _MOST_CREDIT, 0
        elif credit < 0:
            credit, account.skip = 1.5, min(max(2 * account.skip, _FIRST_SKIP), _LONGEST_SKIP)
            skipped = min(int(account.skip), len(units) - first)
            for index in range(skipped):
                units[np.uint64(kept + index)] = units[np.uint64(first + index)]
            kept, first = kept + skipped, first + skipped
    return kept, tried


@inner
def sift_windows(work: Work, level: Level, units: Any, hits: Any, account: Any) -> int:
    """The `NARROW` stage for groups, with each window in a lane of its own. Returns the number of `hits`."""
    length, found, span = work.question.window, 0, 0
    last = like(work.notes, length - 1)
    cover(level, work.probe.narrow, work.question.metric, work.probe.extent, length, length)
    for index, unit in enumerate(units):
        if peek(work.points.signals, STOP):
            break
        doubtful, limit = unit.lanes & ~slide(work, unit), like(work.notes, at(work.limits, unit.part))
        fetch_group(work, units[min(index + 1, len(units) - 1)])
        ends = Ends(last, last, length, length)
        lanes, sums = _judge(work, work.points, NARROW, level, ends, unit.lanes & ~doubtful, limit, account)
        put(work.notes, 1, sums)
        lanes |= doubtful
        while lanes:
            lane, lanes, hit = lowest_bit(lanes), lanes & (lanes - 1), hits[found]
            span, found = _record(work, hit, unit, lane, float(work.notes[1, lane]), span), found + 1
            if doubtful >> lane & 1:
                hit.least, hit.most = 0, np.inf
    return found
