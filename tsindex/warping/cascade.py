"""The search of one part: bound every unit, then send the units through the stages in rounds, best first.

Which bounds repay their cost depends on the data and on the threshold, so every stage is timed. On each batch an
optional stage goes on only while it discards enough units to save the later stages more time than it takes.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from tsindex.warping.jit import allocating, inlined, kernel, merged
from tsindex.warping.lanes import WIDTH
from tsindex.warping.levels import (
    ENVELOPES,
    EXACT,
    GROUPS,
    LB_MV,
    NARROW,
    PAA,
    Level,
    make_frames,
    make_level,
)
from tsindex.warping.machine import count_bits, nanoseconds, peek
from tsindex.warping.paa import bound_series, bound_windows
from tsindex.warping.probe import Probe, Question, make_probe, narrow_limit
from tsindex.warping.ranking import Board, choose, drop_overshadowed, post, safe_spacing
from tsindex.warping.recurrence import STOP
from tsindex.warping.slots import BOUNDS, PROMISES, RANGES, UNIT, Slots, Spans, choose_cut, describe, make_slots, take
from tsindex.warping.stages import HIT, sift, sift_windows, verify
from tsindex.warping.tiles import Work, make_work
from tsindex.warping.types import Floats, Ints, Narrow, Segment

CANDIDATES, LEFT, SECONDS, _UNIT_COST, _LATER_COST, _PASSING, _SKIP = range(7)
LEDGER_COLUMNS = 7
"""A ledger has a row for each stage: its totals, a unit's nanoseconds in it and after it, and the share it passes."""

OPENING, FINISH = 1, 2
"""With several parts, all are opened before any is finished, so that most work is done under a tight threshold."""

_BATCH = 512
_MOST_UNVERIFIED = 1 << 17
_COSTLY_WINDOW = 48
_SAVED = 0.7
"""What a bound discards is also quick to abandon later, so it saves only about this share of the average cost."""


@register_jitable
def longest_in_lanes(channels: int) -> int:
    """Tiles take about 200 bytes for each value of one series, so the caller must take longer ones singly."""
    return (1 << 19) // channels


@allocating
def _make_levels(question: Question, probe: Probe, longest: int) -> Any:
    """A level for each stage from `ENVELOPES` to `NARROW`. A stage that cannot apply gets the last one's."""
    points, channels, shift = probe.narrow, len(question.scale), (WIDTH - 1) * question.windows
    fine = make_level(points, channels, 1, 0, longest)
    return (
        fine if shift else make_frames(points, channels, longest),
        make_level(points, channels, 16, shift, longest),
        make_level(points, channels, 8, shift, longest),
        fine,
        make_level(points, channels, 4, shift, longest),
        make_level(points, channels, 2, shift, longest) if shift else fine,
        make_level(points, channels, 1, shift, longest) if shift else fine,
        fine,
    )


@inlined
def _applies(question: Question, stage: int, width: int, units: int) -> bool:
    """Whether an optional stage could help with this many units."""
    if question.windows:
        if stage == GROUPS:
            return not question.zscore and units > 3
        return width > 1 and len(question.query) >= 6 * width and units > (3 if question.zscore else WIDTH)
    if stage in (ENVELOPES, LB_MV):
        return units > WIDTH and not (stage == ENVELOPES and question.metric.slope)
    # Within a band narrower than they are, boxes say less than the PAA did.
    return 1 < width <= min(question.metric.radius, len(question.query) // 4) and units > WIDTH


@inlined
def _candidates(units: Any) -> int:
    count = 0
    for unit in units:
        count += count_bits(unit.lanes)
    return count


@merged
def _run_stages(work: Work, levels: Any, units: Any, hits: Any, ledger: Floats) -> int:
    """Returns the number of new hits."""
    bounded = narrow_limit(work.probe.margin, work.board.threshold[0]) < np.inf
    candidates, found, passing, clock = _candidates(units), 0, ledger[:, _PASSING], nanoseconds()
    ledger[PAA, LEFT] += candidates
    for stage in range(ENVELOPES, NARROW + 1):
        entry, level, count, passing[stage] = ledger[stage], levels[stage - ENVELOPES], len(units), 1
        if not count or not (stage == NARROW or (bounded and _applies(work.question, stage, level.band.width, count))):
            continue
        needed = entry[_UNIT_COST] / (entry[_LATER_COST] * _SAVED) if entry[_UNIT_COST] else 0.2
        if stage == NARROW and work.question.windows:
            kept, tried = sift_windows(work, level, units, hits), count
        else:
            needed = needed if stage < NARROW else 0.0
            kept, tried, entry[_SKIP] = sift(work, stage, level, units, hits, needed, int(entry[_SKIP]))
        units, found, before, clock = units[:kept], kept * (stage == NARROW), clock, nanoseconds()
        entry[CANDIDATES] += candidates
        candidates = found if stage == NARROW else _candidates(units)
        entry[LEFT] += candidates
        entry[SECONDS] += (clock - before) * 1e-9
        passing[stage], cost = 1 - (count - kept) / max(tried, 1), (clock - before) / max(tried, 1)
        # A lone tile pays for cold caches, and a thread that lost its processor must not make a stage look slow.
        if tried > WIDTH or stage == NARROW:
            entry[_UNIT_COST] = min(cost, 1.5 * entry[_UNIT_COST]) if entry[_UNIT_COST] else cost
    later = ledger[NARROW, _UNIT_COST]
    for stage in range(NARROW - 1, PAA, -1):
        ledger[stage, _LATER_COST] = later
        later = min(later, ledger[stage, _UNIT_COST] + passing[stage] * later)
    return found


@allocating
def _seeds(work: Work, slots: Slots) -> Ints:
    """Slots of promising groups that lie far enough apart to give a threshold."""
    question, segment, marks = work.question, work.segment, work.marks
    step = max(question.spacing // WIDTH, slots.size // (64 * (question.k + 4)), 1)
    size = -(slots.size // -step)
    local, position, promise = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    unit, count, guess = np.empty(1, UNIT)[0], 0, 0
    for first in range(0, slots.size, step):
        best = first
        for slot in range(first, min(first + step, slots.size)):
            best = slot if marks[PROMISES, slot] < marks[PROMISES, best] else best
        if marks[BOUNDS, best] >= 0:
            guess = describe(slots, segment, best, guess, unit)
            local[count], position[count], promise[count] = best, unit.position, marks[PROMISES, best]
            count += 1
    wanted = min(question.k + question.k // 4 + 2, 1 << 14)
    chosen = choose(
        position[:count], promise[:count], wanted, safe_spacing(question.spacing) + WIDTH - 1, work.board.signals
    )
    for rank in range(len(chosen)):
        chosen[rank] = local[chosen[rank]]
    return chosen


@merged
def _settle(work: Work, level: Level, hits: Any, settled: int, complete: bool, ledger: Floats) -> int:
    """Verify the hits from `settled` on, and keep at the front those within the threshold. Returns their number."""
    started, threshold, count, question = nanoseconds(), work.board.threshold[0], settled, work.question
    limit = narrow_limit(work.probe.margin, threshold)
    for hit in hits[settled:]:
        if hit.total <= limit:
            hits[count], count = hit, count + 1
    if complete and not settled and count > WIDTH and question.spacing >= _COSTLY_WINDOW:
        count = drop_overshadowed(hits[:count], work.probe.margin, question.k, question.spacing, work.board.signals)
    verify(work, level, hits[settled:count])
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
    question: Question,
    segment: Segment,
    spans: Spans,
    board: Board,
    ledger: Floats,
    phases: int,
    marks: Narrow,
    hits: Any,
) -> Any:
    """After `FINISH`, the positions and distances of the possible matches. `marks` and `hits` link the two phases."""
    length, started = len(question.query), nanoseconds()
    longest = min(segment.extent[1], longest_in_lanes(len(question.scale)))
    extent = (length, length) if question.windows else (segment.extent[0], longest)
    probe, slots = make_probe(question, segment, extent[1]), make_slots(segment, spans, length * question.windows)
    if phases & OPENING:
        ranges = 4 * len(question.scale) * (question.windows and question.zscore)
        marks = np.empty((RANGES + ranges, slots.size + WIDTH), np.float32)
    work, levels = make_work(question, segment, board, probe, extent, marks), _make_levels(question, probe, extent[1])
    seeds, wanted = np.empty(0, np.int64), (question.k + question.k // 6) // WIDTH * WIDTH + WIDTH
    if phases & OPENING:
        if question.windows:
            ledger[PAA, CANDIDATES] += bound_windows(work, levels[-1], slots)
            seeds = _seeds(work, slots) if question.k and board.threshold[0] == np.inf else seeds
        else:
            ledger[PAA, CANDIDATES] += bound_series(work, levels[-1], slots)
        ledger[PAA, SECONDS] += (nanoseconds() - started) * 1e-9
    last_round = 4 * wanted if phases == OPENING else 1 << 62
    wanted *= 32 if phases == FINISH else 1

    units, count = np.empty(max(_BATCH, len(seeds)), UNIT), len(hits)
    settled, posted, cursor, taken, cut = 0, count, 0, 0, np.inf
    complete = False
    while not (complete or wanted > last_round or peek(board.signals, STOP)):
        limit = narrow_limit(probe.margin, board.threshold[0])
        if len(seeds):
            for rank in range(len(seeds)):
                describe(slots, segment, seeds[rank], 0, units[rank])
                marks[BOUNDS, seeds[rank]] = np.nan
            size, seeds = len(seeds), seeds[:0]
        else:
            if question.k and not taken:
                cut = choose_cut(marks, limit, wanted)
            room = min(wanted - taken, _BATCH) if cut < np.inf else _BATCH
            size, cursor = take(slots, segment, marks, limit, cut, cursor, units[:room])
            taken += size
        hits, fresh = _with_room(hits, count, size * (WIDTH if question.windows else 1)), count
        count += _run_stages(work, levels, units[:size], hits[count:], ledger)
        complete = cursor == slots.size and cut == np.inf
        if question.k and count - posted > question.k // 16 and post(board, hits[posted:count], question.spacing):
            posted = count
        # Verifying waits until the threshold has fallen, unless float32 is of no help in lowering it.
        is_urgent = count > fresh and (hits[fresh].distance == np.inf or count - settled > _MOST_UNVERIFIED)
        if is_urgent or (complete and phases != OPENING):
            verified, count = count - settled, _settle(work, levels[-1], hits[:count], settled, complete, ledger)
            settled, posted = count, max(count - verified, 0)
        if cut < np.inf and (cursor == slots.size or taken == wanted):
            cursor, taken, wanted = 0, 0, wanted * (4 if wanted < 64 else 8)

    position, distance = np.empty(count * (phases != OPENING), np.int64), np.empty(count * (phases != OPENING))
    for index in range(len(position)):
        position[index], distance[index] = hits[index].position, hits[index].distance
    return position, distance, marks, hits[:count]
