"""Sends the bounded units through the float32 stages in rounds, best first.

Which bounds repay their cost depends on the data and on the threshold, so every stage is timed. On each batch an
optional stage goes on only while it discards enough units to save the later stages more time than it takes.
"""

from typing import Any

import numpy as np

from tsindex.warping.jit import allocating, inlined, inner, kernel
from tsindex.warping.lanes import WIDTH
from tsindex.warping.levels import ENVELOPES, GROUPS, LB_MV, NARROW, PAA, make_frames, make_level
from tsindex.warping.machine import count_bits, nanoseconds, peek
from tsindex.warping.probe import Probe, Question, make_probe, narrow_limit
from tsindex.warping.ranking import HIT, Board, post
from tsindex.warping.recurrence import STOP
from tsindex.warping.slots import SEED, UNIT, Slots, choose_cut, find, make_slots, mark_seeds, take
from tsindex.warping.stages import sift, sift_windows
from tsindex.warping.tiles import Work, make_work

BATCH = 1024
_SLICE_NANOSECONDS = 5e7
_FIRST_NEED = 0.2
"""The share that a stage must discard until it has been timed."""


@kernel
def lay_out(question: Question, shelf: Any) -> tuple[Probe, Slots]:
    return make_probe(question, shelf), make_slots(question, shelf)


@allocating
def _make_levels(question: Question, probe: Probe) -> Any:
    """A level for each stage from `ENVELOPES` to `NARROW`. A stage that cannot apply gets the last one's."""
    points, channels, longest = probe.narrow, len(question.scale), probe.extent[1]
    fine, shift = make_level(points, channels, 1, 0, longest), (WIDTH - 1) * (question.window > 0)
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
    if question.window:
        if stage == GROUPS:
            return not question.zscore and units > 3
        return width > 1 and question.window >= 6 * width and units > (3 if question.zscore else WIDTH)
    if stage in (ENVELOPES, LB_MV):
        return units > WIDTH and not (stage == ENVELOPES and question.metric.slope)
    # Within a band narrower than they are, boxes say less than the PAA did.
    return 1 < width <= min(question.metric.radius, len(question.query) // 4) and units > WIDTH


@inlined
def _candidates(question: Question, units: Any) -> int:
    count = 0 if question.window else len(units)
    for index in range(len(units) if question.window else 0):
        count += count_bits(units[np.uint64(index)].lanes)
    return count


@inlined
def _run_stages(work: Work, levels: Any, units: Any, hits: Any, ledger: Any, is_bounded: bool) -> int:
    """Returns the number of new hits."""
    question, found, clock = work.question, 0, nanoseconds()
    candidates = _candidates(question, units)
    ledger[PAA].left += candidates
    for stage in range(ENVELOPES, NARROW + 1):
        account, level, count = ledger[stage], levels[stage - ENVELOPES], len(units)
        account.passing = 1
        if not count or not (stage == NARROW or (is_bounded and _applies(question, stage, level.band.width, count))):
            continue
        needed = account.cost / account.later if account.cost else _FIRST_NEED
        if stage == NARROW and question.window:
            kept, tried = sift_windows(work, level, units, hits, account), count
        else:
            kept, tried = sift(work, stage, level, units, hits, needed if stage < NARROW else 0.0, account)
        units, found, before, clock = units[:kept], kept * (stage == NARROW), clock, nanoseconds()
        account.candidates += candidates
        candidates = found if stage == NARROW else candidates if kept == count else _candidates(question, units)
        account.left += candidates
        account.seconds += (clock - before) * 1e-9
        account.passing, cost = 1 - (count - kept) / max(tried, 1), (clock - before) / max(tried, 1)
        # A lone tile pays for cold caches, and a thread that lost its processor must not make a stage look slow.
        if tried > WIDTH or stage == NARROW:
            account.cost = min(cost, 1.5 * account.cost) if account.cost else cost
    later = ledger[NARROW].cost
    for stage in range(NARROW - 1, PAA, -1):
        ledger[stage].later = later
        later = min(later, ledger[stage].cost + ledger[stage].passing * later)
    return found


@inner
def _keep_within(hits: Any, threshold: float) -> int:
    count = 0
    for hit in hits:
        hits[count] = hit
        count += hit.least <= threshold
    return count


@kernel
def narrow_down(
    question: Question,
    probe: Probe,
    shelf: Any,
    slots: Slots,
    board: Board,
    ledger: Any,
    share: int,
    shares: int,
    wanted: int,
    patience: float,
) -> tuple[Any, int]:
    """The hits in every `shares`-th block from `share`, in rounds that begin with `wanted` units.

    Also returns `wanted` for the next call, or 0 when all is done. It returns early after a slice of time, or
    once the rest looks like taking more than `patience` nanoseconds.
    """
    work, levels = make_work(question, probe, shelf, slots.ranges, board.signals), _make_levels(question, probe)
    size = min(BATCH, len(slots.owners) * WIDTH)
    most_hits = size * (WIDTH if question.window else 1)
    units, listed, hits = np.empty(size, UNIT), np.empty(size + 2 * WIDTH, np.int32), np.empty(2 * most_hits, HIT)
    count, posted, taken, alive, cut, block = 0, 0, 0, 0, np.inf, -1
    needs_seeds = question.window > 0 and question.k > 0 and board.threshold[0] == np.inf and ledger[PAA].left == 0
    started = clock = nanoseconds()
    while wanted and count <= most_hits and clock - started < _SLICE_NANOSECONDS and not peek(board.signals, STOP):
        threshold = board.threshold[0]
        for index, margin in enumerate(probe.margins):
            work.limits[index] = narrow_limit(margin, threshold)
        if block < 0:
            if needs_seeds and mark_seeds(slots, question, board.signals):
                cut = SEED
            else:
                cut, alive = choose_cut(slots, share, shares, work.limits, wanted)
            block, taken, needs_seeds = share, 0, False
        room = min(wanted - taken, size) if SEED < cut < np.inf else size
        found, block = find(slots, shares, work.limits, cut, block, room, listed)
        take(slots, shelf, question.window, listed, units[:found])
        count += _run_stages(work, levels, units[:found], hits[count:], ledger, threshold < np.inf)
        if question.k and count - posted > question.k // 16 and post(board, hits[posted:count], question.window):
            posted = count
        taken, alive, before, clock = taken + found, alive - found, clock, nanoseconds()
        if block >= len(slots.owners) or (taken == wanted and SEED < cut < np.inf):
            block, wanted = -1, 0 if cut == np.inf else wanted * 4
        if threshold < np.inf and min(alive * (clock - before) / (4 * found + 1), 4 * (clock - started)) > patience:
            break
    return hits[: _keep_within(hits[:count], board.threshold[0])], wanted
