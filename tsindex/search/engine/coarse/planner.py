"""Runs an exact search over parts of which only the coarse tier is at hand. To follow one, start at `search_many`.

A query goes through three stages, each of which leaves fewer blocks, with higher lower bounds.

1. `blocks.py` lists the blocks that the tier's PAA cannot rule out.
2. They are taken in rounds, the most promising first. What `groups.py` cannot discard is decoded, and searched by the
   usual planner as if those were its values. With the margins of `margins.py`, the distances bound the true ones from
   below, and from above to lower the threshold.
3. The exact rows of the blocks that are left are fetched in order of their bounds, and searched by the usual planner,
   until the next bound is past the last match.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.search.engine import planner
from tsindex.search.engine.coarse.blocks import BLOCK, BLOCK_WINDOWS, Blocks, frame_table, list_blocks
from tsindex.search.engine.coarse.codes import CoarseSegment, decode
from tsindex.search.engine.coarse.groups import live_groups
from tsindex.search.engine.coarse.margins import Margins, margins_of
from tsindex.search.engine.coarse.rounds import Round, are_lowest, joined, runs_of, some_spans
from tsindex.search.engine.interface import (
    COARSE_STAGE,
    Found,
    Options,
    Part,
    Spec,
    Stage,
    distance_limit,
    thread_count,
)
from tsindex.search.engine.moments import normalised
from tsindex.search.engine.query import make_query
from tsindex.search.engine.simd import groups_of
from tsindex.search.engine.threads import CancellationCheck, ThreadGroup
from tsindex.search.engine.topk import Hits, best_matches, concatenate_hits, safe_spacing

_GROWTH = 8
"""Each batch of segments, and each round of blocks, is this many times the last, so the threshold falls early."""

# The most that a batch of segments, and a round of blocks, holds in memory.
_MOST_BATCH_VALUES = 1 << 27
_MOST_ROUND_ROWS, _MOST_ROUND_VALUES = 1 << 19, 1 << 21

_SIMILAR_SLACK = 1 / 8
"""Blocks are searched together unless their slacks differ by a factor of two, and by this share of the threshold."""


class CoarseParts(NamedTuple):
    """Parts whose segments are not to be loaded.

    Attributes:
        parts: The candidates.
        tiers: For each part, a function that returns its segment's coarse tier.
        fetch: Given the part, start and stop of some intervals of rows, it returns their exact values in turn.
        channels: The number of channels in the segments.
    """

    parts: Sequence[Part]
    tiers: Sequence[Callable[[], CoarseSegment]]
    fetch: Callable[[Ints, Ints, Ints], Floats]
    channels: int


class _CoarseSearch:
    """One query on its way through the three stages.

    Args:
        found: Its `partial` answer from the parts that are not coarse.
    """

    def __init__(self, coarse: CoarseParts, values: Floats, spec: Spec, options: Options, found: Found) -> None:
        self._coarse, self._values, self._spec, self._options = coarse, values, spec, options
        self._query = query = make_query(values, spec, options, coarse.channels)
        self._normalised = normalised(query.values, spec)
        # The tier of whole series is normalised already.
        self._decoded_spec, self._decoded_query = spec, values
        if query.centres and not query.window:
            self._decoded_spec, self._decoded_query = spec._replace(normalize="none"), normalised(values, spec)
        self._check_cancelled = CancellationCheck(options.poll)
        self._threads = ThreadGroup(thread_count(options.threads), np.zeros(1, np.int64), self._check_cancelled)
        self._exact, self._survivors, self._seconds = [found], [np.empty(0, BLOCK)], 0.0
        self._threshold, self._best = distance_limit(options.max_distance), concatenate_hits([])
        self._tighten((found.position, found.distance))
        lengths = [np.array([query.window])] if query.window else [part.stop - part.start for part in coarse.parts]
        extent = min(int(own.min()) for own in lengths), max(int(own.max()) for own in lengths)
        self._table = frame_table(query, self._normalised, *extent)

    def search_tiers(self, tiers: dict[int, CoarseSegment]) -> None:
        """Take the parts with these numbers through the first two stages."""
        query, began = self._query, perf_counter()
        blocks = self._list_blocks(tiers)
        # The first round has enough neighbouring blocks to hold k well-spaced matches.
        wanted = 4 * query.k * groups_of(BLOCK_WINDOWS, safe_spacing(query.spacing))
        wanted = wanted * (_GROWTH if self._threshold < np.inf else 1) or len(blocks)
        while len(blocks):
            is_chosen = are_lowest(blocks["priority"], wanted)
            chosen = live_groups(tiers, blocks.compress(is_chosen), query, self._threshold, self._threads)
            while len(chosen):
                is_taken = self._fit_in_round(chosen, "priority", len(chosen))
                self._survivors.append(self._search_decoded(tiers, Round.of(chosen.compress(is_taken))))
                chosen = chosen.compress(~is_taken & (chosen["bound"] <= self._threshold))
            blocks, wanted = blocks.compress(~is_chosen & (blocks["bound"] <= self._threshold)), _GROWTH * wanted
        self._seconds += perf_counter() - began

    def found(self) -> Found:
        """Run the last stage, once every part has been through the others."""
        query, options = self._query, self._options
        blocks = joined(self._survivors)
        wanted, searched = 2 * query.k * groups_of(BLOCK_WINDOWS, query.spacing) or len(blocks), 0
        # A match that is found later may rule out two earlier ones, so a block that is too far now may yet be needed.
        while needed := int((blocks["bound"] <= self._last_match()).sum()):
            is_taken = self._fit_in_round(blocks, "bound", min(wanted, needed))
            began, own = perf_counter(), Round.of(blocks.compress(is_taken))
            blocks, wanted = blocks.compress(~is_taken), _GROWTH * len(own.blocks)
            part = own.whole_part(self._coarse.fetch(*own.pieces), self._spec)
            self._seconds += perf_counter() - began
            limited = options._replace(max_distance=self._threshold, partial=True)
            self._exact.append(found := planner.search([part], self._values, self._spec, limited))
            self._tighten((found.position, found.distance))
            searched += self._count_candidates(part)
        if options.with_stages:
            spared = sum(map(self._count_candidates, self._coarse.parts)) - searched
            self._exact.append(Found(*concatenate_hits([]), [Stage(COARSE_STAGE, spared, 0, self._seconds)]))
        return planner.merge(self._exact, len(self._values), self._spec, options)

    def _count_candidates(self, part: Part) -> int:
        window = self._query.window
        return planner.count_windows([part], window) if window else len(part.start)

    def _tighten(self, hits: Hits) -> None:
        """Lower the threshold by upper bounds on some distances, as `topk.py` explains. A repeat counts once."""
        if k := self._query.k:
            self._best = best_matches(concatenate_hits([self._best, hits]), k, safe_spacing(self._query.spacing))
            if len(self._best[1]) == k:
                self._threshold = min(self._threshold, float(self._best[1][-1]))

    def _last_match(self) -> float:
        """A distance such that the answer is complete once every candidate within it has been measured."""
        k = self._query.k
        if not k or self._options.partial:
            return self._threshold
        hits = concatenate_hits([(found.position, found.distance) for found in self._exact])
        distance = best_matches(hits, k, self._query.spacing)[1]
        return min(float(distance[-1]), self._threshold) if len(distance) == k else self._threshold

    def _fit_in_round(self, blocks: Blocks, field: str, wanted: int) -> NDArray[np.bool_]:
        """Mark the `wanted` blocks that are lowest in a field, or as many of them as a round has room for."""
        self._check_cancelled()
        most_rows = min(_MOST_ROUND_ROWS, _MOST_ROUND_VALUES // self._coarse.channels)
        room = most_rows // int((blocks["stop"] - blocks["start"]).max())
        return are_lowest(blocks[field], min(wanted, max(room, 1)))

    def _list_blocks(self, tiers: dict[int, CoarseSegment]) -> Blocks:
        numbers, listed = list(tiers), dict[int, Blocks]()

        def list_some(first: int, stop: int) -> None:
            for number in numbers[first:stop]:
                part, window = self._coarse.parts[number], self._query.window
                listed[number] = list_blocks(tiers[number], part, window, self._table, self._threshold)
                listed[number]["part"] = number

        self._threads.in_ranges(
            list_some, len(numbers), 1, self._table.envelope.size * tiers[numbers[0]].frames.shape[2]
        )
        return joined([listed[number] for number in numbers])

    def _search_decoded(self, tiers: dict[int, CoarseSegment], own: Round) -> Blocks:
        """Give the blocks that may hold a match, each cut down to the candidates that may be one."""
        part, start, stop = own.pieces
        values, errors = np.empty((2, own.offsets[-1], self._coarse.channels))
        for number, places in runs_of(part):
            first = own.offsets[places.start]
            decode(tiers[number], start[places], stop[places], values[first:], errors[first:])
        margins_between = partial(margins_of, self._query, self._normalised, values, errors)
        margins = margins_between(own.start, own.stop)
        measure = partial(self._measure, own.whole_part(values, self._decoded_spec), margins_between)
        if self._threshold == np.inf:
            measure(np.flatnonzero(margins.slack < np.inf), k=self._query.k or 1)
        p, weights = self._query.metric.p, self._query.metric.weights
        with np.errstate(all="ignore"):
            reach = (self._threshold + margins.slack) / (1 - margins.relative)
            level = np.frexp(reach - self._threshold * (1 - _SIMILAR_SLACK))[1]
            # The planner leaves out a candidate whose sum overflows, which the true one may not.
            can_bound = reach**p < 1e300 * weights.min(initial=1, where=weights > 0)
        survivors = [own.blocks.compress(~can_bound)]
        for similar in np.unique(level[can_bound]):
            chosen = np.flatnonzero(can_bound & (level == similar))
            hits = measure(chosen, k=None, max_distance=float(reach[chosen].max()))
            survivors.append(self._cut_down(own.blocks, *hits))
        return joined(survivors)

    def _measure(
        self,
        part: Part,
        margins_between: Callable[[Ints, Ints], Margins],
        chosen: Ints,
        k: int | None,
        max_distance: float | None = None,
    ) -> tuple[Ints, Ints, Floats]:
        """Search the `chosen` spans of a decoded part. Returns the span, position and lower bound of each hit."""
        options = self._options._replace(k=k, max_distance=max_distance, partial=True, with_stages=False)
        position, distance, _ = planner.search(
            [some_spans(part, chosen)], self._decoded_query, self._decoded_spec, options
        )
        chosen = chosen[np.argsort(part.position[chosen])]
        span = chosen[np.searchsorted(part.position[chosen], position, "right") - 1]
        # A window's own margin is often far narrower than that of its block.
        start = part.start[span] + position - part.position[span]
        relative, slack = margins_between(start, start + self._query.window if self._query.window else part.stop[span])
        error = distance * relative + slack
        self._tighten((position, distance + error))
        return span, position, distance - error

    def _cut_down(self, blocks: Blocks, block: Ints, position: Ints, bound: Floats) -> Blocks:
        """Of each block, keep from the first to the last of its hits that may be within the threshold."""
        order = np.flatnonzero(bound <= self._threshold)
        if not len(order):
            return blocks[:0]
        order = order[np.argsort(position[order])]
        firsts = np.flatnonzero(np.diff(block[order], prepend=-1))
        kept, first = blocks.take(block[order[firsts]]), position[order[firsts]]
        kept["start"] += first - kept["position"]
        if self._query.window:
            kept["stop"] = kept["start"] + np.maximum.reduceat(position[order], firsts) - first + self._query.window
        kept["position"], kept["bound"] = first, np.minimum.reduceat(bound[order], firsts)
        return kept


def _load_batches(coarse: CoarseParts, check_cancelled: CancellationCheck) -> Iterator[dict[int, CoarseSegment]]:
    """Load the tiers in batches of growing size, by the numbers of their parts. Each is emptied before the next."""
    batch: dict[int, CoarseSegment] = {}
    most_parts, values = 1, 0
    for number, load in enumerate(coarse.tiers):
        batch[number] = load()
        check_cancelled()
        values += batch[number].codes.size
        if len(batch) == most_parts or values >= _MOST_BATCH_VALUES or number == len(coarse.tiers) - 1:
            yield batch
            most_parts, values = len(batch) * _GROWTH, 0
            batch.clear()


def search_many(
    parts: Sequence[Part], coarse: CoarseParts, queries: Sequence[Floats], spec: Spec, options: Options
) -> list[Found]:
    """Give the answers that the usual planner would for `parts` and `coarse.parts`, which all have candidates."""
    unmerged = planner.search_many(parts, queries, spec, options._replace(partial=True))
    searches = [
        _CoarseSearch(coarse, query, spec, options, found) for query, found in zip(queries, unmerged, strict=True)
    ]
    for tiers in _load_batches(coarse, CancellationCheck(options.poll)):
        for search in searches:
            search.search_tiers(tiers)
    return [search.found() for search in searches]
