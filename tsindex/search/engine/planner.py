"""Runs an exact search over the parts of an index. To follow a search, start at `search_many`.

It loads the segments a batch at a time, and takes each query through each batch in three steps:

1. `paa.py` gives every candidate a cheap lower bound and a priority.
2. `cascade.py` sends them, best first, through tighter bounds and DTW in float32, while the top-k threshold falls.
3. `exact.py` measures the few that survive in float64.

`topk.py` then chooses the matches. In a small search, one kernel of `whole_search.py` does all of that.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import not_
from time import perf_counter
from typing import Any

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.search.engine import threads
from tsindex.search.engine.cascade import BATCH, STAGE_STATISTICS, first_round, room_for_hits, run_cascade
from tsindex.search.engine.exact import verify, verify_one
from tsindex.search.engine.interface import (
    COARSE_STAGE,
    FLOAT64,
    PAA,
    STAGES,
    Found,
    Options,
    Part,
    Spec,
    Stage,
    distance_limit,
    thread_count,
)
from tsindex.search.engine.paa import UnitQueue, bound_series, bound_windows, make_queue
from tsindex.search.engine.query import (
    PreparedQuery,
    Query,
    checked_k,
    make_query,
    match_spacing,
    prepare_query,
    term_cells,
    tile_cells,
)
from tsindex.search.engine.segment_table import Batch, SegmentTable, load_batches, make_table
from tsindex.search.engine.simd import WIDTH, groups_of
from tsindex.search.engine.threads import BRIEF_CELLS, STOP, CancellationCheck, ThreadGroup, run_jobs
from tsindex.search.engine.topk import (
    HIT,
    MANY_HITS,
    Hits,
    best_matches,
    concatenate_hits,
    drop_overlapped,
    make_top_k,
    trim_hits,
)
from tsindex.search.engine.whole_search import FINISHED, begin_search, search_alike

# Estimates of the first stage's work, in DTW cells for each channel, which decide how many threads it gets.
_PAA_CELLS, _CENTRED_PAA_CELLS = 2, 10  # For each row of a window.
_MOST_SERIES_PAA_CELLS = 256  # For a whole series.

_FEW_HITS = 4096
"""A query that holds more verified hits than this drops those that can no longer be matches."""

_SMALL_SET_CELLS = BRIEF_CELLS / 20
"""A set of candidates is small if measuring them all would take fewer DTW cells than this."""

_WINDOWS_PER_MATCH = 8
"""A step of a large-k search asks for one match in every this many spacings of windows."""

_COSTLY_CELLS = 1000
"""If a window has fewer DTW cells times channels, measuring every one is quicker than a large-k search."""


class QueryState:
    """One query on its way through the batches of segments: its threshold, its hits so far and its statistics."""

    def __init__(self, query: Query, threshold: float, threads: int, check_cancelled: CancellationCheck) -> None:
        self.query, self.top_k = query, make_top_k(query.k, threshold)
        self._threads = ThreadGroup(threads, self.top_k.signals, check_cancelled)
        self._hits: list[Hits] = []
        self._matches: Hits | None = None
        # Each thread counts the stages in an array of its own. Those that Python runs are timed here.
        self._statistics = [np.zeros(len(STAGES), STAGE_STATISTICS)]
        self._timed_stages: list[Stage] = []
        self._candidates = 0

    def search(self, table: SegmentTable, is_only_table: bool) -> None:
        """Search one batch of parts. `is_only_table` says that no others will be searched, here or elsewhere."""
        query = self.query
        if table.candidates:
            self._candidates += table.candidates
            self._search_lanes(table, is_only_table)
        if len(table.too_long):
            prepared, hits = prepare_query(query, table.parts, table.extent), table.too_long.copy()
            self._threads.in_ranges(partial(self._verify, table, prepared, hits), len(hits), 1, BRIEF_CELLS)
        if self._hits and sum(len(position) for position, _ in self._hits) > _FEW_HITS:
            self._hits = [trim_hits(concatenate_hits(self._hits), query.k, query.spacing)]

    def found(self, options: Options) -> Found:
        """The answer, once every batch has been searched."""
        finish = trim_hits if options.partial else best_matches
        position, distance = self._matches or finish(concatenate_hits(self._hits), self.query.k, self.query.spacing)
        return Found(position, distance, self._stages() if options.with_stages else [])

    def _search_lanes(self, table: SegmentTable, is_only_table: bool) -> None:
        """Search the candidates that fit in lanes. This thread begins alone, and calls in others if much is left."""
        query, top_k, group = self.query, self.top_k, self._threads
        queue, hits, cells = make_queue(query, table), room_for_hits(query), tile_cells(query, table.extent)
        is_brief = cells * (BATCH if query.window else BATCH // WIDTH) < BRIEF_CELLS
        is_bounded = not is_brief or len(queue.owners) > group.most_alone(_paa_cells(query, table))
        if is_bounded:
            self._bound(table, queue)
        count, wanted = 0, first_round(query.k)
        if is_brief:
            patience = threads.NANOSECONDS_PER_THREAD if group.threads > 1 else math.inf
            can_finish = is_only_table and query.k and not len(table.too_long)
            most_hits = WIDTH * group.most_alone(2 * cells) if can_finish else -1
            statistics = self._statistics[0]
            count, wanted = begin_search(
                query, table.parts, table.extent, queue, top_k, statistics, is_bounded, patience, most_hits, hits
            )
        if wanted == FINISHED:
            self._matches = top_k.position[:count], top_k.distance[:count]
            return
        prepared, hits = prepare_query(query, table.parts, table.extent), hits[:count]
        if wanted:
            hits = self._share_cascade(table, prepared, queue, hits, wanted, is_brief)
        if query.window and is_only_table and not self._hits and len(hits) > WIDTH:
            hits = hits[: drop_overlapped(hits, query.k, query.spacing)]
        group.in_ranges(partial(self._verify, table, prepared, hits), len(hits), WIDTH, 2 * cells)

    def _bound(self, table: SegmentTable, queue: UnitQueue) -> None:
        query, began = self.query, perf_counter()
        bound = bound_windows if query.window else bound_series
        prepared = prepare_query(query, table.parts, table.extent)
        job = partial(bound, query, prepared, table.parts, queue, self.top_k.signals)
        self._threads.in_ranges(job, len(queue.owners), 1, _paa_cells(query, table))
        self._timed_stages.append(Stage(STAGES[PAA], 0, 0, perf_counter() - began))

    def _share_cascade(
        self, table: SegmentTable, prepared: PreparedQuery, queue: UnitQueue, hits: Any, wanted: int, is_brief: bool
    ) -> Any:
        """Run the rest of the cascade on all the threads. Returns `hits` and the new ones that await float64."""
        query, group, unverified = self.query, self._threads, [hits]
        step = partial(run_cascade, query, prepared, table.parts, queue, self.top_k)
        shares = min(group.threads, len(queue.owners))

        def search_share(share: int, wanted: int) -> None:
            hits = room_for_hits(query)
            while wanted and not group.signals[STOP]:
                count, wanted = step(self._statistics[share], share, shares, wanted, math.inf, -1.0, hits)
                if sum(map(len, unverified)) < MANY_HITS:
                    unverified.append(hits[:count].copy())
                else:
                    self._verify(table, prepared, hits, 0, count)
                group.check_cancelled()

        self._statistics += [np.zeros(len(STAGES), STAGE_STATISTICS) for _ in range(shares - len(self._statistics))]
        group.run([partial(search_share, share, wanted) for share in range(shares)], is_brief)
        return np.concatenate(unverified, dtype=HIT)

    def _verify(self, table: SegmentTable, prepared: PreparedQuery, hits: Any, first: int, stop: int) -> None:
        measure, began = verify_one if stop - first == 1 else verify, perf_counter()
        count, measured = measure(self.query, prepared, table.parts, self.top_k, hits[first:stop])
        kept = hits[first : first + count]
        self._hits.append((kept["position"].copy(), kept["upper"].copy()))
        self._timed_stages.append(Stage(STAGES[FLOAT64], measured, count, perf_counter() - began))

    def _stages(self) -> list[Stage]:
        counted = [
            Stage(name, int(own["candidates"]), int(own["left"]), float(own["seconds"]))
            for statistics in self._statistics
            for name, own in zip(STAGES, statistics, strict=True)
        ]
        return _sum_stages([Stage(STAGES[PAA], self._candidates, 0, 0.0), *counted, *self._timed_stages])


def _paa_cells(query: Query, table: SegmentTable) -> int:
    """The work of the first stage for one block."""
    if query.window:
        return term_cells(query) * query.window * (_CENTRED_PAA_CELLS if query.centres else _PAA_CELLS)
    return term_cells(query) * min(table.extent[1], _MOST_SERIES_PAA_CELLS)


def _sum_stages(stages: Sequence[Stage]) -> list[Stage]:
    """Add up the figures of each stage. Stages that no candidate reached are left out, except for the PAA."""
    totals = {STAGES[PAA]: Stage(STAGES[PAA], 0, 0, 0.0)}
    for name, candidates, left, seconds in stages:
        if candidates or name in (COARSE_STAGE, STAGES[PAA]):
            total = totals.get(name, Stage(name, 0, 0, 0.0))
            totals[name] = Stage(name, total.candidates + candidates, total.left + left, total.seconds + seconds)
    if coarse := totals.get(COARSE_STAGE):
        # The candidates of the parts that have no coarse tier count as having passed it.
        left = totals[STAGES[PAA]].candidates
        totals[COARSE_STAGE] = coarse._replace(candidates=coarse.candidates - coarse.left + left, left=left)
    return [totals[name] for name in (COARSE_STAGE, *STAGES) if name in totals]


def _search_batch(
    states: list[QueryState], batch: Batch, is_only_batch: bool, at_once: int, check_cancelled: CancellationCheck
) -> None:
    """Search a batch of segments for each query. `at_once` threads each take the next query, until none is left."""
    pending, tables = iter(states), {}
    for state in states:
        if state.query.window not in tables:
            tables[state.query.window] = make_table(batch, state.query.window)

    def search_each() -> None:
        for state in pending:
            if state.top_k.signals[STOP]:
                return
            state.search(tables[state.query.window], is_only_batch)
            check_cancelled()

    if at_once == 1:
        return search_each()
    run_jobs([search_each] * at_once, [state.top_k.signals for state in states], check_cancelled, brief=True)


def _search_small_set(batch: Batch, queries: Sequence[Query], group: ThreadGroup, limit: float) -> list[Found] | None:
    """Search for queries that differ only in their values, with no Python between them.

    Returns None if they differ in more, if the batch is not a small set, or if some query has too many hits.
    """
    query = queries[0]
    if not 0 < query.k <= BATCH or any(other.values.shape != query.values.shape for other in queries):
        return None
    table = make_table(batch, query.window)
    cells = tile_cells(query, table.extent) * groups_of(WIDTH, table.candidates)
    if len(table.too_long) or not 0 < cells < _SMALL_SET_CELLS:
        return None
    values, shape = np.array([other.values for other in queries]), (len(queries), query.k)
    position, distance, counts = np.empty(shape, np.int64), np.empty(shape), np.empty(len(queries), np.int64)

    def search_some(first: int, stop: int) -> None:
        own = values[first:stop], position[first:stop], distance[first:stop], counts[first:stop]
        search_alike(query, table.parts, table.extent, make_queue(query, table), limit, *own)

    group.in_ranges(search_some, len(queries), 1, cells)
    sizes = counts.tolist()
    if min(sizes) < 0:
        return None
    return [Found(position[index, :size], distance[index, :size], []) for index, size in enumerate(sizes)]


def _search_together(parts: Sequence[Part], queries: Sequence[Query], options: Options) -> list[Found]:
    """Search each batch of segments for all the queries before loading the next."""
    count, threshold = thread_count(options.threads), distance_limit(options.max_distance)
    check_cancelled = CancellationCheck(options.poll)
    # Each thread takes whole queries if there are enough, and otherwise a share of each query's work.
    queries_at_once, threads_per_query = (count, 1) if len(queries) >= 2 * count else (1, count)
    states: list[QueryState] = []
    for batch in load_batches(parts, check_cancelled) if queries else ():
        is_only_batch = len(batch) == len(parts) and not options.partial
        if is_only_batch and len(queries) > 1 and not options.with_stages:
            group = ThreadGroup(queries_at_once, np.zeros(1, np.int64), check_cancelled)
            if founds := _search_small_set(batch, queries, group, threshold):
                return founds
        states = states or [QueryState(query, threshold, threads_per_query, check_cancelled) for query in queries]
        _search_batch(states, batch, is_only_batch, queries_at_once, check_cancelled)
    if not states:
        return [Found(*concatenate_hits([]), _sum_stages([]) if options.with_stages else []) for _ in queries]
    return [state.found(options) for state in states]


def count_windows(parts: Sequence[Part], length: int) -> int:
    return sum(int(np.maximum(part.stop - part.start - length + 1, 0).sum()) for part in parts)


def _has_large_k(parts: Sequence[Part], query: Query) -> bool:
    """Whether `k` is so large a share of the windows that fit side by side that the threshold would prune little."""
    if query.k <= 8 or query.spacing == 1:
        return False
    if query.values.size * min(2 * query.metric.radius + 1, query.window) < _COSTLY_CELLS:
        return False
    # Counting rows is rough, but spares most searches the count of their windows.
    rows = sum(int(part.stop[-1] - part.start[0]) for part in parts)
    needed = query.k * query.spacing * _WINDOWS_PER_MATCH
    return 4 * needed > rows and needed > 2 * count_windows(parts, query.window)


def _without(part: Part, chosen: Ints, length: int, spacing: int) -> Part:
    """The windows of a part that are at least `spacing` from all the positions `chosen`, which are sorted."""
    first, stop = part.position, part.position + part.stop - part.start - length + 1
    free_from = np.concatenate(([first.min()], chosen + spacing))
    free_to = np.concatenate((chosen - spacing + 1, [stop.max()]))
    # A span is cut into one more piece than it has chosen windows. Each piece lies in one gap between those.
    low = np.searchsorted(chosen, first)
    counts = np.maximum(np.searchsorted(chosen, stop) - low, 0) + 1
    span = np.repeat(np.arange(len(first)), counts)
    gap = low[span] + np.arange(len(span)) - (counts.cumsum() - counts)[span]
    position, end = np.maximum(first[span], free_from[gap]), np.minimum(stop[span], free_to[gap])
    start, kept = part.start[span] + position - first[span], position < end
    return Part(part.load, start[kept], (start + end - position + length - 1)[kept], position[kept])


def _search_large_k(parts: Sequence[Part], query: Query, spec: Spec, options: Options) -> Found:
    """Find the matches in steps of fewer, each among the windows that the earlier steps have not ruled out.

    Each step has a useful threshold, and most windows are ruled out by a better neighbour without being measured.
    """
    steps: list[Found] = []
    k = query.k
    while k and parts:
        if options.poll:
            options.poll()
        wanted = min(max(count_windows(parts, query.window) // (_WINDOWS_PER_MATCH * query.spacing), 8), k)
        steps += _search_together(parts, [query._replace(k=wanted)], options)
        if len(steps[-1].position) < wanted:
            break
        chosen, k = np.sort(steps[-1].position), k - wanted
        parts = [left for part in parts if len((left := _without(part, chosen, query.window, query.spacing)).start)]
    return merge(steps, query.window, spec, options)


def search_many(parts: Sequence[Part], queries: Sequence[Floats], spec: Spec, options: Options) -> list[Found]:
    """Find the best matches of each query. They share each load of a segment, and few segments are held at once.

    Args:
        parts: The candidates.
        queries: Arrays that have been through `as_query`.
        spec: The settings with which the segments were prepared.
        options: The options, which apply to every query.

    Raises:
        InputError: If an option is not valid, even when there is nothing to search.
    """
    parts, channels = [part for part in parts if len(part.start)], 0
    if options.channels is not None:
        channels = len(parts[0].load().centre) if parts else max(options.channels, default=0) + 1
    checked = [make_query(values, spec, options, channels) for values in queries]
    is_large = [_has_large_k(parts, query) for query in checked] if parts and not options.partial else []
    if not any(is_large):
        return _search_together(parts, checked, options)
    together = iter(_search_together(parts, list(compress(checked, map(not_, is_large))), options))
    return [
        _search_large_k(parts, query, spec, options) if large else next(together)
        for query, large in zip(checked, is_large, strict=True)
    ]


def search(parts: Sequence[Part], query: Floats, spec: Spec, options: Options) -> Found:
    """Find the best matches of one query. The arguments are as for `search_many`."""
    return search_many(parts, [query], spec, options)[0]


def merge(founds: Sequence[Found], length: int, spec: Spec, options: Options) -> Found:
    """Combine `partial` searches of disjoint sets of parts, for a query of this length, into the exact answer.

    If `options` are `partial` too, so is the result.
    """
    hits = concatenate_hits(
        [(np.array(found.position, np.int64), np.array(found.distance, np.float64)) for found in founds]
    )
    stages = _sum_stages([stage for found in founds for stage in found.stages])
    if not options.partial:
        hits = best_matches(hits, checked_k(options), match_spacing(length, spec, options))
    return Found(*hits, stages)
