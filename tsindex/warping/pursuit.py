"""One query on its way through the shelves: its threshold, its hits so far and the figures of its stages."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tsindex import limits
from tsindex.warping.cascade import BATCH, lay_out, narrow_down
from tsindex.warping.exact import verify
from tsindex.warping.lanes import WIDTH
from tsindex.warping.levels import EXACT, PAA, STAGES
from tsindex.warping.paa import bound_series, bound_windows
from tsindex.warping.pairs import distance_between
from tsindex.warping.probe import Probe, Question
from tsindex.warping.ranking import best_of, drop_overshadowed, make_board
from tsindex.warping.recurrence import STOP
from tsindex.warping.scaling import normalised
from tsindex.warping.shelf import Shelf
from tsindex.warping.slots import Share, Slots
from tsindex.warping.stages import ACCOUNT
from tsindex.warping.types import Floats, Found, Ints, Options, Spec, Stage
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
                hits = interruptibly(
                    drop_overshadowed, hits, question.k, question.window, brief=len(hits) < _BRIEF_HITS
                )
            self._verify(shelf, probe, hits, threads, 2 * tile_cells)
        for segment, selection in shelf.held:
            for span in selection.too_long.tolist():
                first = selection.start[span]
                stop = segment.offsets[segment.offsets.searchsorted(first, "right")]
                self._run([partial(self._measure_alone, segment.values[first:stop], selection.position[span])], False)

    def _run(self, jobs: Sequence[Callable[[], None]], brief: bool) -> None:
        run(jobs, [self.board.signals], self._watch, brief=brief)

    def _in_ranges(self, job: Callable[[int, int], None], count: int, cells_each: float, threads: int) -> None:
        """Call `job` for ranges that together are `count` items, on as many threads as that much work repays."""
        cells = count * cells_each
        threads = min(threads, count, int(cells * _NANOSECONDS_A_CELL / _NANOSECONDS_A_THREAD) + 1)
        if threads == 1 and cells < BRIEF:
            return job(0, count)
        step = max(min(-(count // -(2 * threads)), int(BRIEF / cells_each)), 1)
        firsts = iter(range(0, count, step))

        def work() -> None:
            for first in firsts:
                if not self.board.signals[STOP]:
                    job(first, min(first + step, count))
                    self._watch()

        self._run([work] * threads, cells_each < BRIEF)

    def _bound(self, shelf: Shelf, probe: Probe, slots: Slots, threads: int) -> None:
        question, began = self.question, perf_counter()
        kernel = bound_windows if question.window else bound_series

        def job(first: int, stop: int) -> None:
            kernel(question, probe, shelf.entries, slots, first, stop, self.board.signals)

        rows = question.window * (20 if question.zscore else 4) or min(probe.extent[1], 256) * 2
        self._in_ranges(job, len(slots.owners), WIDTH * rows * len(question.scale) * self._power_cost / 2, threads)
        self._totals.append((PAA, sum(held[1].candidates for held in shelf.held), 0, perf_counter() - began))

    def _narrow_down(self, shelf: Shelf, probe: Probe, slots: Slots, threads: int, tile_cells: float) -> Any:
        """This thread begins alone, and calls in others once the rest looks worth it."""
        question, board, k = self.question, self.board, self.question.k
        found: list[Any] = []
        brief = tile_cells * (BATCH if question.window else BATCH // WIDTH) < BRIEF
        left = [(k + k // 6) // WIDTH * WIDTH + WIDTH if k else 1 << 60]

        def work(share: int, shares: int, patience: float) -> None:
            while left[share] and not board.signals[STOP]:
                ledger, mine = self._ledgers[share], Share(share, shares)
                hits, left[share] = narrow_down(
                    question, probe, shelf.entries, slots, board, ledger, mine, left[share], patience
                )
                found.append(hits if not left[share] and not found else hits.copy())
                self._watch()
                if patience < math.inf:
                    return

        shares = min(threads, len(slots.owners))
        self._run([partial(work, 0, 1, _NANOSECONDS_A_THREAD if shares > 1 else math.inf)], brief)
        if left[0]:
            left *= shares
            self._ledgers += [np.zeros(len(STAGES), ACCOUNT) for _ in range(shares - len(self._ledgers))]
            self._run([partial(work, share, shares, math.inf) for share in range(shares)], brief)
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _verify(self, shelf: Shelf, probe: Probe, hits: Any, threads: int, tile_cells: float) -> None:
        def job(first: int, stop: int) -> None:
            began = perf_counter()
            position, distance, measured = verify(
                self.question, probe, shelf.entries, self.board, hits[first * WIDTH : stop * WIDTH]
            )
            self._hits.append((position, distance))
            self._totals.append((EXACT, measured, len(position), perf_counter() - began))

        if len(hits):
            self._in_ranges(job, -(len(hits) // -WIDTH), tile_cells, threads)

    def _measure_alone(self, values: Floats, position: int) -> None:
        question, began = self.question, perf_counter()
        spec = Spec(normalize="zscore" if question.zscore else "channel")
        a, b = (normalised(array, spec, question.scale) for array in (question.query, values))
        distance = distance_between(a, b, *question.metric, self.board.signals)
        if is_kept := distance < math.inf and distance <= self.board.threshold[0]:
            self._hits.append((np.array([position]), np.array([distance])))
        self._totals.append((EXACT, 1, is_kept, perf_counter() - began))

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
