"""Sends the bounded units through the float32 stages in rounds, best first.

Which bounds repay their cost depends on the data and on the threshold, so every stage is timed. On each batch an
optional stage goes on only while it discards enough units to save the later stages more time than it takes.
"""

from typing import Any

import numpy as np

from tsindex.search.engine.jit import allocating, inlined, inner, kernel
from tsindex.search.engine.lanes import WIDTH
from tsindex.search.engine.levels import make_frames, make_level
from tsindex.search.engine.machine import STOP, count_bits, nanoseconds, peek
from tsindex.search.engine.probe import Probe, Question, narrow_limit
from tsindex.search.engine.ranking import HIT, Board, post
from tsindex.search.engine.slots import SEED, UNIT, Slots, choose_cut, find, mark_seeds, take
from tsindex.search.engine.stages import sift, sift_windows
from tsindex.search.engine.tiles import Work, make_work
from tsindex.search.engine.types import ENVELOPES, GROUPS, LB_MV, NARROW, PAA

BATCH = 1024
_GROWTH = 4
_BETWEEN_ROUNDS = -1
_SLICE_NANOSECONDS = 5e7
_FIRST_NEED = 0.2
"""The share that a stage must discard until it has been timed."""


def room_for_hits(question: Question) -> Any:
    return np.empty(2 * BATCH * WIDTH if question.window else 2 * BATCH, HIT)


@allocating
def _make_levels(question: Question, probe: Probe) -> Any:
    """A level for each stage from `ENVELOPES` to `NARROW`. A stage that cannot apply gets the last one's."""
    points, channels, longest = probe.narrow, len(question.scale), probe.extent[1]
    fine = make_level(points, channels, 1, 0, longest)
    shift = WIDTH - 1 if question.window else 0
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
    if not question.window:
        return len(units)
    count = 0
    for unit in units:
        count += count_bits(unit.lanes)
    return count


@inlined
def _book(account: Any, tried: int, discarded: int, elapsed: int, is_fair: bool) -> None:
    account.seconds += elapsed * 1e-9
    account.passing = 1 - discarded / max(tried, 1)
    if is_fair:
        # A thread that lost its processor must not make a stage look slow.
        cost = elapsed / max(tried, 1)
        account.cost = min(cost, 1.5 * account.cost) if account.cost else cost


@inlined
def _price_later_stages(ledger: Any) -> None:
    later = ledger[NARROW].cost
    for stage in range(NARROW - 1, PAA, -1):
        ledger[stage].later = later
        later = min(later, ledger[stage].cost + ledger[stage].passing * later)


@inlined
def _run_stages(work: Work, levels: Any, units: Any, hits: Any, ledger: Any, is_bounded: bool) -> int:
    """Returns the number of new hits."""
    question = work.question
    candidates = _candidates(question, units)
    ledger[PAA].left += candidates
    for stage in range(ENVELOPES, NARROW + 1):
        account, level, count = ledger[stage], levels[stage - ENVELOPES], len(units)
        account.passing = 1
        is_last = stage == NARROW
        if not count or not (is_last or (is_bounded and _applies(question, stage, level.band.width, count))):
            continue
        began = nanoseconds()
        if is_last and question.window:
            kept, tried = sift_windows(work, level, units, hits, account), count
        else:
            needed = account.cost / account.later if account.cost else _FIRST_NEED
            kept, tried = sift(work, stage, level, units, hits, 0.0 if is_last else needed, account)
        account.candidates += candidates
        if is_last:
            candidates = kept
        elif kept < count:
            units = units[:kept]
            candidates = _candidates(question, units)
        account.left += candidates
        # A lone tile pays for cold caches.
        _book(account, tried, count - kept, nanoseconds() - began, is_last or tried > WIDTH)
    _price_later_stages(ledger)
    return candidates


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
    parts: Any,
    slots: Slots,
    board: Board,
    ledger: Any,
    share: int,
    shares: int,
    wanted: int,
    patience: float,
    hits: Any,
) -> tuple[int, int]:
    """Find the `hits` in every `shares`-th block from `share`, in rounds that begin with `wanted` units.

    Returns their number, and `wanted` for the next call or 0 when all is done. It returns early once `hits` is half
    full, after a slice of time, or if the rest looks like taking more than `patience` nanoseconds.
    """
    work = make_work(question, probe, parts, slots.ranges, board.signals)
    levels = _make_levels(question, probe)
    size = min(BATCH, len(slots.owners) * WIDTH)
    units, listed = np.empty(size, UNIT), np.empty(size + 2 * WIDTH, np.int32)
    count = posted = taken = alive = 0
    cut, block = np.inf, _BETWEEN_ROUNDS
    needs_seeds = question.window > 0 and question.k > 0 and board.threshold[0] == np.inf and ledger[PAA].left == 0
    started = nanoseconds()
    while wanted and 2 * count <= len(hits) and not peek(board.signals, STOP):
        began, threshold = nanoseconds(), board.threshold[0]
        for index, margin in enumerate(probe.margins):
            work.limits[index] = narrow_limit(margin, threshold)
        if block == _BETWEEN_ROUNDS:
            if needs_seeds and mark_seeds(slots, question, board.signals):
                cut = SEED
            else:
                cut, alive = choose_cut(slots, share, shares, work.limits, wanted)
            block, taken, needs_seeds = share, 0, False

        is_rationed = SEED < cut < np.inf
        room = min(wanted - taken, size) if is_rationed else size
        found, block = find(slots, shares, work.limits, cut, block, room, listed)
        take(slots, parts, question.window, listed, units[:found])
        taken += found
        alive -= found
        count += _run_stages(work, levels, units[:found], hits[count:], ledger, threshold < np.inf)
        if post(board, hits[posted:count], question.window):
            posted = count

        if block >= len(slots.owners) or (is_rationed and taken == wanted):
            block = _BETWEEN_ROUNDS
            wanted = 0 if cut == np.inf else wanted * _GROWTH
        now = nanoseconds()
        # Later units cost less than these, and a short start says little of the rest.
        ahead = min(alive * (now - began) / (_GROWTH * found + 1), _GROWTH * (now - started))
        if now - started > _SLICE_NANOSECONDS or (threshold < np.inf and ahead > patience):
            break
    return _keep_within(hits[:count], board.threshold[0]), wanted
