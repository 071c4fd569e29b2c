"""One query on its way through the shelves: its threshold, its hits so far and the figures of its stages."""

import math
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tsindex.search.engine import threads
from tsindex.search.engine.answers import MANY_HITS, Hits, joined, matches, summed, trimmed
from tsindex.search.engine.cascade import BATCH, narrow_down, room_for_hits
from tsindex.search.engine.exact import verify, verify_one
from tsindex.search.engine.lanes import WIDTH, groups_of
from tsindex.search.engine.machine import STOP
from tsindex.search.engine.paa import bound_series, bound_windows
from tsindex.search.engine.probe import Probe, Question, make_probe
from tsindex.search.engine.ranking import HIT, drop_overshadowed, make_board
from tsindex.search.engine.shelf import Shelf
from tsindex.search.engine.slots import Slots, make_slots
from tsindex.search.engine.stages import ACCOUNT
from tsindex.search.engine.threads import BRIEF, Crew, Watch
from tsindex.search.engine.types import EXACT, PAA, STAGES, Found, Options, Stage

# Rough work, in DTW cells for each channel: of one term by its power, and of the first stage for one row of a window.
_TERM_CELLS, _OTHER_TERM_CELLS = {2.0: 1, 1.0: 3}, 100
_PAA_CELLS, _ZSCORE_PAA_CELLS = 2, 10
_MOST_SERIES_PAA_CELLS = 256
_FEW_HITS = 4096
_EVERY_UNIT = 1 << 60


class Pursuit:
    """The threads that work for one query share its board. Each has a ledger, with an account for every stage."""

    def __init__(self, question: Question, threshold: float, threads: int, watch: Watch) -> None:
        self.question, self.board = question, make_board(question.k, threshold)
        self._crew = Crew(threads, self.board.signals, watch)
        self._ledgers = [np.zeros(len(STAGES), ACCOUNT)]
        self._hits: list[Hits] = []
        self._totals: list[Stage] = []
        self._row_cells = WIDTH * len(question.scale) * _TERM_CELLS.get(question.metric.p, _OTHER_TERM_CELLS)

    def visit(self, shelf: Shelf, is_only: bool) -> None:
        """Search these parts, which `is_only` says are all that there are."""
        question = self.question
        probe, slots = make_probe(question, shelf), make_slots(question, shelf)
        if len(slots.owners):
            length, (shortest, longest) = len(question.query), probe.extent
            band = min(2 * question.metric.radius + 4 + max(length - shortest, longest - length), length)
            tile_cells = self._row_cells * longest * band
            self._bound(shelf, probe, slots)
            hits = self._narrow_down(shelf, probe, slots, tile_cells)
            has_all_hits = is_only and not self._hits
            if question.window and has_all_hits and len(hits) > WIDTH:
                kept = np.empty(len(hits), HIT)
                hits = kept[: drop_overshadowed(hits, question.k, question.window, kept)]
            self._crew.in_ranges(partial(self._verify, shelf, probe, hits), len(hits), WIDTH, 2 * tile_cells)
        if len(shelf.too_long):
            hits = shelf.too_long.copy()
            self._crew.in_ranges(partial(self._verify, shelf, probe, hits), len(hits), 1, BRIEF)
        if sum(len(position) for position, _ in self._hits) > _FEW_HITS:
            self._hits = [trimmed(joined(self._hits), question.k, question.window or 1)]

    def found(self, options: Options) -> Found:
        finish = trimmed if options.partial else matches
        position, distance = finish(joined(self._hits), self.question.k, self.question.window or 1)
        return Found(position, distance, self._stages() if options.with_stages else [])

    def _bound(self, shelf: Shelf, probe: Probe, slots: Slots) -> None:
        question, began = self.question, perf_counter()
        if question.window:
            kernel, rows = bound_windows, question.window * (_ZSCORE_PAA_CELLS if question.zscore else _PAA_CELLS)
        else:
            kernel, rows = bound_series, min(probe.extent[1], _MOST_SERIES_PAA_CELLS)
        job = partial(kernel, question, probe, shelf.entries, slots, self.board.signals)
        self._crew.in_ranges(job, len(slots.owners), 1, self._row_cells * rows)
        self._totals.append(Stage(STAGES[PAA], shelf.candidates, 0, perf_counter() - began))

    def _narrow_down(self, shelf: Shelf, probe: Probe, slots: Slots, tile_cells: float) -> Any:
        """The hits that await verifying. This thread begins alone, and calls in others if the rest looks worth it."""
        question, crew, k = self.question, self._crew, self.question.k
        step = partial(narrow_down, question, probe, shelf.entries, slots, self.board)
        # The first round is whole tiles, with a few more units than give a threshold.
        wanted = groups_of(WIDTH, k + k // 6 + 1) * WIDTH if k else _EVERY_UNIT
        shares = min(crew.threads, len(slots.owners))
        waiting = []
        is_brief = tile_cells * (BATCH if question.window else BATCH // WIDTH) < BRIEF
        if is_brief:
            patience = threads.NANOSECONDS_A_THREAD if shares > 1 else math.inf
            hits = room_for_hits(question)
            count, wanted = step(self._ledgers[0], 0, 1, wanted, patience, hits)
            if not wanted:
                return hits[:count]
            waiting.append(hits[:count])

        def work(share: int, wanted: int) -> None:
            hits = room_for_hits(question)
            while wanted and not crew.signals[STOP]:
                count, wanted = step(self._ledgers[share], share, shares, wanted, math.inf, hits)
                if sum(map(len, waiting)) < MANY_HITS:
                    waiting.append(hits[:count].copy())
                else:
                    self._verify(shelf, probe, hits, 0, count)
                crew.watch()

        self._ledgers += [np.zeros(len(STAGES), ACCOUNT) for _ in range(shares - len(self._ledgers))]
        crew.run([partial(work, share, wanted) for share in range(shares)], is_brief)
        return np.concatenate(waiting, dtype=HIT)

    def _verify(self, shelf: Shelf, probe: Probe, hits: Any, first: int, stop: int) -> None:
        kernel = verify_one if stop - first == 1 else verify
        began = perf_counter()
        count, measured = kernel(self.question, probe, shelf.entries, self.board, hits[first:stop])
        kept = hits[first : first + count]
        self._hits.append((kept["position"].copy(), kept["most"].copy()))
        self._totals.append(Stage(STAGES[EXACT], measured, count, perf_counter() - began))

    def _stages(self) -> list[Stage]:
        booked = [
            Stage(name, int(account["candidates"]), int(account["left"]), float(account["seconds"]))
            for ledger in self._ledgers
            for name, account in zip(STAGES, ledger, strict=True)
        ]
        return summed(booked + self._totals)
