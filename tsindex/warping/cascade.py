"""The search of one part: bound every unit, then send the units through the stages in rounds, best first.

Which bounds repay their cost depends on the data, so each optional stage is timed on every batch. One that costs
more than it saves is left out for a while, and for twice as long each time that happens again.
"""

from typing import Any

import numpy as np

from tsindex.warping.jit import allocating, inlined, inner, kernel
from tsindex.warping.lanes import WIDTH
from tsindex.warping.levels import (
    BOXES_4,
    BOXES_8,
    BOXES_16,
    ENVELOPES,
    EXACT,
    GROUPS,
    LB_MV,
    NARROW,
    PAA,
    make_frames,
    make_level,
)
from tsindex.warping.machine import count_bits, nanoseconds, peek
from tsindex.warping.paa import bound_series, bound_windows
from tsindex.warping.probe import Probe, Question, make_probe, narrow_limit
from tsindex.warping.ranking import Board, choose, post, safe_spacing
from tsindex.warping.recurrence import STOP
from tsindex.warping.slots import UNIT, Slots, Spans, choose_cut, describe, make_slots, slot_of, take
from tsindex.warping.stages import HIT, Work, make_work, sift, verify
from tsindex.warping.types import Floats, Ints, Narrow, Segment

CANDIDATES, LEFT, SECONDS, _UNIT_COST, _PASSING, _PAUSE, _LAST_PAUSE = range(7)
LEDGER_COLUMNS = 7
"""A ledger has a row for each stage: its totals, and what has been learned about it."""

OPENING, FINISH = 1, 2
"""With several parts, all are opened before any is finished, so that most work is done under a tight threshold."""

_BATCH = 512
_LONGEST_PAUSE = 32
_WORTH = 0.8


@allocating
def _make_levels(question: Question, probe: Probe, longest: int) -> Any:
    """A level for each stage from `ENVELOPES` to `NARROW`. Z-scores differ between windows, so those form no groups."""
    points, channels, none, one = probe.narrow, len(question.scale), np.int64(0), np.int64(1)
    shift = (WIDTH - 1) * (question.windows and not question.zscore)
    fine = make_level(points, channels, one, none, longest)
    return (
        fine if question.windows else make_frames(points, channels, longest),
        make_level(points, channels, 16 * one, shift, longest),
        make_level(points, channels, 8 * one, shift, longest),
        fine,
        make_level(points, channels, 4 * one, shift, longest),
        make_level(points, channels, one, shift, longest) if shift else fine,
        fine,
    )


@inlined
def _applies(question: Question, stage: int, units: int) -> bool:
    length = len(question.query)
    if (stage == BOXES_16 and length < 128) or (stage == BOXES_8 and length < 48) or (stage == BOXES_4 and length < 16):
        return False
    if not question.windows:
        return stage != GROUPS and units > WIDTH
    if question.zscore:
        return stage != ENVELOPES and stage != LB_MV and stage != GROUPS
    return stage != ENVELOPES and stage != LB_MV and units > 2


@inlined
def _candidates(units: Any) -> int:
    count = 0
    for unit in units:
        count += count_bits(unit.lanes)
    return count


@inner
def _learn(ledger: Floats, ran: int) -> None:
    """Pause each stage, of the mask `ran`, that cost more than the later ones would have spent on its discards."""
    later = ledger[NARROW, _UNIT_COST]
    for stage in range(NARROW - 1, PAA, -1):
        if ran >> stage & 1:
            entry = ledger[stage]
            if entry[_UNIT_COST] > (1 - entry[_PASSING]) * later * _WORTH:
                entry[_PAUSE] = entry[_LAST_PAUSE] = min(2 * entry[_LAST_PAUSE] + 0.5, _LONGEST_PAUSE)
            else:
                entry[_LAST_PAUSE], later = 0, entry[_UNIT_COST] + entry[_PASSING] * later


@inlined
def _run_stages(work: Work, levels: Any, units: Any, hits: Any, ledger: Floats) -> int:
    """Returns the number of new hits."""
    bounded = narrow_limit(work.probe.margin, work.board.threshold[0]) < np.inf
    candidates, found, ran, clock = _candidates(units), 0, 0, nanoseconds()
    ledger[PAA, LEFT] += candidates
    for stage in range(ENVELOPES, NARROW + 1):
        entry, count = ledger[stage], len(units)
        if not count or (stage < NARROW and not (bounded and _applies(work.question, stage, count))):
            continue
        if entry[_PAUSE] >= 1:
            entry[_PAUSE] -= 1
            continue
        kept, found = sift(work, stage, levels[stage - ENVELOPES], units, hits)
        units, before, clock = units[:kept], clock, nanoseconds()
        entry[CANDIDATES] += candidates
        candidates = found if stage == NARROW else _candidates(units)
        entry[LEFT] += candidates
        entry[SECONDS] += (clock - before) * 1e-9
        # A thread that lost its processor for a while must not make a stage look slow.
        cost = (clock - before) / count
        entry[_UNIT_COST] = min(cost, 1.5 * entry[_UNIT_COST]) if entry[_UNIT_COST] else cost
        entry[_PASSING], ran = kept / count, ran | 1 << stage
    _learn(ledger, ran)
    return found


@allocating
def _seeds(question: Question, segment: Segment, slots: Slots, marks: Narrow) -> Ints:
    """Slots of promising groups that lie far enough apart to give a threshold."""
    step = max(question.spacing // WIDTH, slots.count // (64 * (question.k + 4)), 1)
    size = -(slots.count // -step)
    local, position, promise = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    unit, count, guess = np.empty(1, UNIT)[0], 0, 0
    for first in range(0, slots.count, step):
        best = first
        for slot in range(first, min(first + step, slots.count)):
            best = slot if marks[1, slot] < marks[1, best] else best
        if marks[0, best] >= 0:
            guess = describe(slots, segment, slot_of(slots, best), guess, unit)
            local[count], position[count], promise[count] = best, unit.position, marks[1, best]
            count += 1
    wanted = min(question.k + question.k // 4 + 2, 1 << 14)
    chosen = choose(position[:count], promise[:count], wanted, safe_spacing(question.spacing) + WIDTH - 1)
    for rank in range(len(chosen)):
        chosen[rank] = local[chosen[rank]]
    return chosen


@allocating
def _settle(work: Work, levels: Any, hits: Any, settled: int, ledger: Floats) -> int:
    """Verify the hits from `settled` on, and keep at the front those within the threshold. Returns their number."""
    started, threshold, count = nanoseconds(), work.board.threshold[0], settled
    limit = narrow_limit(work.probe.margin, threshold)
    for hit in hits[settled:]:
        if hit.total <= limit:
            hits[count], count = hit, count + 1
    verify(work, levels[-1], hits[settled:count])
    kept = 0
    for index in range(count):
        if hits[index].distance <= threshold and hits[index].distance < np.inf:
            hits[kept], kept = hits[index], kept + 1
            ledger[EXACT, LEFT] += index >= settled
    ledger[EXACT, CANDIDATES] += count - settled
    ledger[EXACT, SECONDS] += (nanoseconds() - started) * 1e-9
    return kept


@allocating
def _with_room(hits: Any, count: int, room: int) -> Any:
    if count + room <= len(hits):
        return hits
    larger = np.empty(2 * count + room, HIT)
    for index in range(count):
        larger[index] = hits[index]
    return larger


@kernel
def scan(
    question: Question, segment: Segment, spans: Spans, board: Board, ledger: Floats, marks: Narrow, phases: int
) -> tuple[Ints, Floats, Narrow]:
    """The positions and distances of the candidates that may be matches, and the `marks` for a later `FINISH`."""
    length, started = len(question.query), nanoseconds()
    extent = (length, length) if question.windows else (segment.extent[0], segment.extent[1])
    probe, slots = make_probe(question, segment, extent[1]), make_slots(segment, spans, length * question.windows)
    work, levels = make_work(question, segment, board, probe, extent), _make_levels(question, probe, extent[1])
    seeds, wanted = np.empty(0, np.int64), max(question.k, WIDTH)
    if phases & OPENING:
        marks = np.empty((2, slots.count), np.float32)
        if question.windows:
            ledger[PAA, CANDIDATES] += bound_windows(question, segment, probe, levels[-1], slots, marks)
            seeds = _seeds(question, segment, slots, marks) if question.k and board.threshold[0] == np.inf else seeds
        else:
            ledger[PAA, CANDIDATES] += bound_series(question, segment, probe, levels[-1], slots, marks)
        ledger[PAA, SECONDS] += (nanoseconds() - started) * 1e-9
    last_round = 4 * wanted if phases == OPENING else 1 << 62
    wanted *= 16 if phases == FINISH else 1

    units, hits = np.empty(max(_BATCH, len(seeds)) + WIDTH, UNIT), np.empty(0, HIT)
    count = settled = posted = cursor = taken = 0
    cut = np.nan
    while wanted <= last_round and not peek(board.signals, STOP):
        limit = narrow_limit(probe.margin, board.threshold[0])
        if len(seeds):
            for rank, slot in enumerate(seeds):
                describe(slots, segment, slot_of(slots, slot), np.int64(0), units[rank])
                marks[0, slot] = np.nan
            size, seeds = len(seeds), seeds[:0]
        else:
            if not cursor:
                cut, taken = choose_cut(marks, limit, wanted) if question.k else np.inf, 0
            room = min(2 * wanted if question.k else _BATCH, _BATCH) + WIDTH
            size, cursor = take(slots, segment, marks, limit, cut, cursor, units[:room])
            taken += size
        hits = _with_room(hits, count, size * (WIDTH if question.windows else 1))
        fresh = count
        count += _run_stages(work, levels, units[:size], hits[count:], ledger)
        # Verifying waits until the threshold has fallen, unless float32 is of no help in lowering it.
        if count > fresh and (hits[fresh].distance == np.inf or count - settled > 65_536):
            unposted = count - settled
            count = settled = _settle(work, levels, hits[:count], settled, ledger)
            posted = max(count - unposted, 0)
        if question.k and count - posted > question.k // 16 and post(board, hits[posted:count], question.spacing):
            posted = count
        if cursor == slots.count and cut == np.inf:
            break
        if cursor == slots.count or (taken > 2 * wanted and wanted < slots.count):
            cursor, wanted = 0, 4 * wanted

    count = _settle(work, levels, hits[:count], settled, ledger)
    position, distance = np.empty(count, np.int64), np.empty(count)
    for index in range(count):
        position[index], distance[index] = hits[index].position, hits[index].distance
    return position, distance, marks
