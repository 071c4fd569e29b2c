"""One query on its way through the shelves: its threshold, its hits so far and the figures of its stages."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tsindex import limits
from tsindex.warping.cascade import BATCH, lay_out, narrow_down
from tsindex.warping.exact import verify, verify_one
from tsindex.warping.lanes import WIDTH
from tsindex.warping.levels import EXACT, PAA, STAGES
from tsindex.warping.paa import bound_series, bound_windows
from tsindex.warping.probe import Probe, Question
from tsindex.warping.ranking import HIT, best_of, drop_overshadowed, make_board
from tsindex.warping.recurrence import STOP
from tsindex.warping.shelf import Shelf
from tsindex.warping.slots import Slots
from tsindex.warping.stages import ACCOUNT
from tsindex.warping.types import Floats, Found, Ints, Options, Stage
from tsindex.warping.workers import BRIEF, Watch, interruptibly, run

_NANOSECONDS_A_THREAD = 2.5e5
"""Less work than this is over before another thread is of use."""

_NANOSECONDS_A_CELL = 0.05
_BRIEF_HITS = 200_000

Hits = tuple[Ints, Floats]


def joined(hits: Sequence[Hits]) -> Hits:
    if len(hits) == 1:
        return hits[0]
    positions, distances = zip((np.empty(0, np.int64), np.empty(0)), *hits, strict=True)
    return np.concatenate(positions), np.concatenate(distances)


def matches(hits: Hits, k: int, spacing: int) -> Hits:
    position, distance = interruptibly(
        best_of, *hits, k or limits.MATCHES + 1, spacing, brief=len(hits[0]) < _BRIEF_HITS
    )
    limits.check("the number of matches", len(position), limits.MATCHES, "pass k or a smaller max_distance")
    return position, distance


def _trimmed(hits: Hits, k: int, spacing: int) -> Hits:
    """Drop the hits that can be no match, whatever other parts hold."""
    position, distance = matches(hits, k, 2 * spacing - 1)
    if not k or len(position) < k:
        return hits
    keep = (hits[1] < distance[-1]) | ((hits[1] == distance[-1]) & (hits[0] <= position[-1]))
    return hits[0][keep], hits[1][keep]


class Pursuit:
    """The threads that work for one query share its board. Each adds a ledger, with an account for every stage."""

    def __init__(self, question: Question, threshold: float, watch: Watch) -> None:
        self.question, self.board, self._watch = question, make_board(question.k, threshold), watch
        self._ledgers = [np.zeros(len(STAGES), ACCOUNT)]
        self._hits: list[Hits] = []
        self._totals: list[tuple[int, int, int, float]] = []
        p = question.metric.p
        self._power_cost = 1 if p == 2 else 3 if p == 1 else 100

    def visit(self, shelf: Shelf, threads: int, is_only: bool) -> None:
        """Search these parts, which `is_only` says are all that there are."""
        question = self.question
        probe, slots = lay_out(question, shelf.entries)
        if len(slots.owners):
            (length, channels), (shortest, longest) = question.query.shape, probe.extent
            band = min(2 * question.metric.radius + 4 + max(length - shortest, longest - length), length)
            tile_cells = WIDTH * longest * band * channels * self._power_cost
            self._bound(shelf, probe, slots, threads)
            hits = self._narrow_down(shelf, probe, slots, threads, tile_cells)
            if question.window and is_only and len(hits) > WIDTH:
                is_brief = len(hits) < _BRIEF_HITS
                hits = interruptibly(drop_overshadowed, hits, question.k, question.window, brief=is_brief)
            self._in_ranges(partial(self._verify, shelf, probe, hits), len(hits), WIDTH, 2 * tile_cells, threads)
        if len(shelf.too_long):
            self._in_ranges(partial(self._verify, shelf, probe, shelf.too_long), len(shelf.too_long), 1, BRIEF, threads)

    def _in_ranges(self, job: Callable[[int, int], None], count: int, grain: int, cells: float, threads: int) -> None:
        """Call `job` on ranges of `count` items, on as many threads as repay it. Each `grain` of them costs `cells`."""
        grains = -(count // -grain)
        threads = min(threads, grains, int(grains * cells * _NANOSECONDS_A_CELL / _NANOSECONDS_A_THREAD) + 1)
        if threads <= 1 and grains * cells < BRIEF:
            return job(0, count) if count else None
        step = max(min(-(grains // -(2 * threads)), int(BRIEF / cells)), 1) * grain
        firsts = iter(range(0, count, step))

        def work() -> None:
            for first in firsts:
                if not self.board.signals[STOP]:
                    job(first, min(first + step, count))
                    self._watch()

        run([work] * threads, [self.board.signals], self._watch, brief=cells < BRIEF)

    def _bound(self, shelf: Shelf, probe: Probe, slots: Slots, threads: int) -> None:
        question, began = self.question, perf_counter()
        kernel = bound_windows if question.window else bound_series
        rows = question.window * (10 if question.zscore else 2) or min(probe.extent[1], 256)
        job = partial(kernel, question, probe, shelf.entries, slots, self.board.signals)
        self._in_ranges(job, len(slots.owners), 1, WIDTH * rows * len(question.scale) * self._power_cost, threads)
        self._totals.append((PAA, shelf.candidates, 0, perf_counter() - began))

    def _narrow_down(self, shelf: Shelf, probe: Probe, slots: Slots, threads: int, tile_cells: float) -> Any:
        """This thread begins alone, and calls in others once the rest looks worth it."""
        question, board, k, shares = self.question, self.board, self.question.k, min(threads, len(slots.owners))
        step = partial(narrow_down, question, probe, shelf.entries, slots, board)
        wanted = (k + k // 6) // WIDTH * WIDTH + WIDTH if k else 1 << 60
        found, is_brief = [], tile_cells * (BATCH if question.window else BATCH // WIDTH) < BRIEF
        if is_brief:
            hits, wanted = step(self._ledgers[0], 0, 1, wanted, _NANOSECONDS_A_THREAD if shares > 1 else math.inf)
            if not wanted:
                return hits
            found.append(hits)

        def work(share: int, wanted: int) -> None:
            while wanted and not board.signals[STOP]:
                hits, wanted = step(self._ledgers[share], share, shares, wanted, math.inf)
                found.append(hits.copy())
                self._watch()

        self._ledgers += [np.zeros(len(STAGES), ACCOUNT) for _ in range(shares - len(self._ledgers))]
        run([partial(work, share, wanted) for share in range(shares)], [board.signals], self._watch, brief=is_brief)
        return np.concatenate(found, dtype=HIT)

    def _verify(self, shelf: Shelf, probe: Probe, hits: Any, first: int, stop: int) -> None:
        began, kernel = perf_counter(), verify_one if stop - first == 1 else verify
        position, distance, measured = kernel(self.question, probe, shelf.entries, self.board, hits[first:stop])
        self._hits.append((position, distance))
        self._totals.append((EXACT, measured, len(position), perf_counter() - began))

    def trim(self) -> None:
        self._hits = [_trimmed(joined(self._hits), self.question.k, self.question.window or 1)]

    def found(self, options: Options) -> Found:
        finish = _trimmed if options.partial else matches
        return Found(
            *finish(joined(self._hits), self.question.k, self.question.window or 1),
            self._stages() if options.with_stages else [],
        )

    def _stages(self) -> list[Stage]:
        totals = np.sum([ledger[["candidates", "left", "seconds"]].tolist() for ledger in self._ledgers], 0).tolist()
        for stage, *figures in self._totals:
            totals[stage] = [a + b for a, b in zip(totals[stage], figures, strict=True)]
        return [
            Stage(name, int(candidates), int(left), seconds)
            for name, (candidates, left, seconds) in zip(STAGES, totals, strict=True)
            if candidates or name == STAGES[PAA]
        ]
