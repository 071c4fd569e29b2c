"""Exact search over the parts of an index: checks the options, shares out the work and gathers the answer."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tsindex import limits
from tsindex.errors import InputError
from tsindex.warping.cascade import CANDIDATES, FINISH, LEDGER_COLUMNS, OPENING, SECONDS, longest_in_lanes, scan
from tsindex.warping.inputs import as_metric, real_number, whole_number
from tsindex.warping.levels import EXACT, PAA, STAGES
from tsindex.warping.pairs import distance_between
from tsindex.warping.probe import Question
from tsindex.warping.ranking import best_of, make_board
from tsindex.warping.recurrence import STOP
from tsindex.warping.scaling import normalised
from tsindex.warping.slots import Spans
from tsindex.warping.stages import HIT
from tsindex.warping.summary import stored_radius
from tsindex.warping.types import Floats, Found, Ints, Options, Part, Segment, Spec, Stage, frozen
from tsindex.warping.workers import BRIEF, Watch, cores, interruptibly, run

_SEGMENTS_AT_ONCE = 8
_CELLS_PER_THREAD = 3e7
"""Less effort than this is over before another thread is of use."""

_UNOPENED = np.empty((2, 0), np.float32), np.empty(0, HIT)

Hits = tuple[Ints, Floats]
Loaded = tuple[Segment, Ints, Ints, Ints]


def _checked_k(options: Options) -> int:
    """`k`, or zero for every match within `max_distance`."""
    if options.k is None:
        if options.max_distance is None:
            raise InputError("a search needs k or max_distance, got neither")
        return 0
    k = whole_number(options.k, "k", 1)
    limits.check("k", k, limits.MATCHES)
    return k


def search_radius(length: int, index_radius: int | None, radius: int | None, band: str | None) -> int | None:
    """The radius of a search: the one asked for, else the index's, else a tenth of the query's length."""
    if radius is not None or band == "itakura":
        return radius
    return length // 10 if index_radius is None else index_radius


def _question(query: Floats, spec: Spec, options: Options) -> Question:
    (length, channels), windows = query.shape, spec.match == "windows"
    radius = search_radius(length, spec.radius, options.radius, options.band)
    is_scaled = spec.normalize == "channel" and options.scale is not None
    return Question(
        np.array(query, np.float64, order="C"),
        np.array(options.scale if is_scaled else [1.0] * channels, np.float64),
        as_metric(channels, radius, options.band, options.slope, options.p, options.weights),
        _checked_k(options),
        length if windows else 1,
        windows,
        spec.normalize == "zscore",
        stored_radius(spec),
    )


def _joined(hits: Sequence[Hits]) -> Hits:
    if len(hits) == 1:
        return hits[0]
    positions, distances = zip((np.empty(0, np.int64), np.empty(0)), *hits, strict=True)
    return np.concatenate(positions), np.concatenate(distances)


def _matches(hits: Hits, k: int, spacing: int) -> Hits:
    position, distance = interruptibly(best_of, *hits, k or limits.MATCHES + 1, spacing, brief=len(hits[0]) < 200_000)
    limits.check("the number of matches", len(position), limits.MATCHES, "pass k or a smaller max_distance")
    return position, distance


def _trimmed(hits: Hits, k: int, spacing: int) -> Hits:
    """Drop the hits that can be no match, whatever other parts hold."""
    position, distance = _matches(hits, k, 2 * spacing - 1)
    if not k or len(position) < k:
        return hits
    keep = (hits[1] < distance[-1]) | ((hits[1] == distance[-1]) & (hits[0] <= position[-1]))
    return hits[0][keep], hits[1][keep]


class _Search:
    """One query on its way through the parts."""

    def __init__(self, question: Question, threshold: float, threads: int) -> None:
        self.question, self.board = question, make_board(question.k, threshold)
        self.ledgers = np.zeros((threads, len(STAGES), LEDGER_COLUMNS))
        self.hits: list[Hits] = []

    def effort(self, loaded: Sequence[Loaded]) -> float:
        """The cells times channels of these parts, if nothing were pruned, counting unusual powers as many."""
        length, metric, cells = len(self.question.query), self.question.metric, 0.0
        for segment, start, *_ in loaded:
            shortest, longest = (length, length) if self.question.windows else segment.extent.tolist()[:2]
            rows = len(segment.values) * length if self.question.windows else len(start) * longest
            band = 2 * metric.radius + 4 + max(length - shortest, longest - length)
            cells += max(rows, 16 * longest) * min(band, length)
        return cells * len(metric.weights) * (1 if metric.p == 2 else 3 if metric.p == 1 else 100)

    def visit(self, loaded: Sequence[Loaded], share: int, shares: int) -> None:
        """Search one thread's share of these parts."""
        question, board, ledger = self.question, self.board, self.ledgers[share]
        if not question.windows:
            loaded = [part for part in (self._long_series_singly(one, share, shares) for one in loaded) if len(part[1])]
        states = [_UNOPENED] * len(loaded)
        for phases in (OPENING | FINISH,) if len(loaded) == 1 else (OPENING, FINISH):
            for index, (segment, start, stop, first) in enumerate(loaded):
                spans = Spans(start, stop, first, share, shares)
                position, distance, *states[index] = scan(
                    question, segment, spans, board, ledger, phases, *states[index]
                )
                if len(position):
                    self.hits.append((position, distance))

    def _long_series_singly(self, part: Loaded, share: int, shares: int) -> Loaded:
        """Measure this share of the series that are too long for lanes, and return the part without any of them."""
        (segment, *spans), question = part, self.question
        if segment.extent[1] <= longest_in_lanes(len(question.scale)):
            return part
        is_long = spans[1] - spans[0] > longest_in_lanes(len(question.scale))
        spec = Spec(normalize="zscore" if question.zscore else "channel")
        for start, stop, position in np.column_stack(spans)[is_long][share::shares]:
            began = time.perf_counter()
            a, b = (normalised(values, spec, question.scale) for values in (question.query, segment.values[start:stop]))
            distance = distance_between(a, b, *question.metric, self.board.signals)
            if is_kept := distance < math.inf and distance <= self.board.threshold[0]:
                self.hits.append((np.array([position]), np.array([distance])))
            self.ledgers[share, EXACT, CANDIDATES : SECONDS + 1] += 1, is_kept, time.perf_counter() - began
        start, stop, position = (frozen(array[~is_long]) for array in spans)
        return segment, start, stop, position

    def trim(self) -> None:
        self.hits = [_trimmed(_joined(self.hits), self.question.k, self.question.spacing)]

    def found(self, is_partial: bool) -> Found:
        ledger = self.ledgers[0] if len(self.ledgers) == 1 else self.ledgers.sum(0)
        stages = [
            Stage(STAGES[stage], int(candidates), int(left), seconds)
            for stage, (candidates, left, seconds) in enumerate(ledger[:, CANDIDATES : SECONDS + 1].tolist())
            if candidates or stage == PAA
        ]
        finish = _trimmed if is_partial else _matches
        return Found(*finish(_joined(self.hits), self.question.k, self.question.spacing), stages)


def _load(part: Part) -> Loaded:
    segment = part.load()
    if segment.values.flags.writeable:
        segment = Segment(*map(frozen, segment))
    return segment, frozen(part.start, np.int64), frozen(part.stop, np.int64), frozen(part.position, np.int64)


def _visit_all(queue: Any, loaded: Sequence[Loaded]) -> None:
    for one in queue:
        if one.board.signals[STOP]:
            return
        one.visit(loaded, 0, 1)


def _search_loaded(searches: Sequence[_Search], loaded: Sequence[Loaded], threads: int, watch: Watch) -> None:
    """Give each thread whole queries if there are enough, and otherwise a share of each query's work."""
    if len(searches) >= 2 * threads:
        cells = sum(one.effort(loaded) for one in searches)
        jobs = [partial(_visit_all, iter(searches), loaded)] * min(threads, int(cells // _CELLS_PER_THREAD) + 1)
        return run(jobs, (one.board.signals for one in searches), watch, brief=cells < BRIEF and len(searches) < 1000)
    for one in searches:
        cells = one.effort(loaded)
        shares = min(threads, int(cells // _CELLS_PER_THREAD) + 1)
        jobs = [partial(one.visit, loaded, share, shares) for share in range(shares)]
        run(jobs, [one.board.signals], watch, brief=cells < BRIEF * shares)
        watch()


def search_many(parts: Sequence[Part], queries: Sequence[Floats], spec: Spec, options: Options) -> list[Found]:
    """The best matches of each query. Each part is loaded once, and only a few are held at a time."""
    threads = cores() if options.threads is None else min(whole_number(options.threads, "threads", 1), 256)
    within = math.inf if options.max_distance is None else options.max_distance
    threshold = real_number(within, "max_distance", 0, finite=False)
    searches = [_Search(_question(query, spec, options), threshold, threads) for query in queries]
    parts, watch = [part for part in parts if len(part.start) and searches], Watch(options.poll)
    loaded: list[Loaded] = []
    for first in range(0, len(parts), _SEGMENTS_AT_ONCE):
        loaded.clear()
        for part in parts[first : first + _SEGMENTS_AT_ONCE]:
            loaded.append(_load(part))
            watch()
        _search_loaded(searches, loaded, threads, watch)
        if first + _SEGMENTS_AT_ONCE < len(parts):
            for one in searches:
                one.trim()
    return [one.found(options.partial) for one in searches]


def search(parts: Sequence[Part], query: Floats, spec: Spec, options: Options) -> Found:
    """The best matches of a query that has been through `as_query`."""
    return search_many(parts, [query], spec, options)[0]


def merge(founds: Sequence[Found], length: int, spec: Spec, options: Options) -> Found:
    """The exact answer, from `partial` searches of disjoint sets of parts for a query of this length."""
    hits = _joined([(np.array(found.position, np.int64), np.array(found.distance, np.float64)) for found in founds])
    totals: dict[str, Any] = {}
    for name, *figures in (stage for found in founds for stage in found.stages):
        totals[name] = [a + b for a, b in zip(totals.get(name, (0, 0, 0.0)), figures, strict=True)]
    stages = [Stage(name, *totals[name]) for name in STAGES if name in totals]
    return Found(*_matches(hits, _checked_k(options), length if spec.match == "windows" else 1), stages)
