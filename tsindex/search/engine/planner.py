"""Exact search over the parts of an index: checks the options, shares out the work and gathers the answer."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.errors import InputError
from tsindex.search.engine.answers import joined, matches, summed
from tsindex.search.engine.crowds import in_rounds, is_crowded
from tsindex.search.engine.inputs import as_metric, real_number
from tsindex.search.engine.machine import STOP
from tsindex.search.engine.probe import Question
from tsindex.search.engine.pursuit import Pursuit
from tsindex.search.engine.shelf import Shelf, loaded, shelve
from tsindex.search.engine.summary import stored_radius
from tsindex.search.engine.threads import Watch, run
from tsindex.search.engine.types import Floats, Found, Options, Part, Spec
from tsindex.workers import all_cores

_COSTLY_CELLS = 1000
"""Windows with fewer cells times channels are quicker all measured than searched in rounds."""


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
    length, channels = query.shape
    radius = search_radius(length, spec.radius, options.radius, options.band)
    is_scaled = spec.normalize == "channel" and options.scale is not None
    return Question(
        np.ascontiguousarray(query, np.float64),
        np.array(options.scale if is_scaled else [1.0] * channels, np.float64),
        as_metric(channels, radius, options.band, options.slope, options.p, options.weights),
        _checked_k(options),
        length if spec.match == "windows" else 0,
        spec.normalize == "zscore",
        stored_radius(spec),
    )


def _visit_each(queue: Iterator[tuple[Pursuit, Shelf]], is_only: bool, watch: Watch) -> None:
    for one, shelf in queue:
        if one.board.signals[STOP]:
            return
        one.visit(shelf, is_only)
        watch()


def _search_together(parts: Sequence[Part], questions: Sequence[Question], options: Options) -> list[Found]:
    threads = all_cores() if options.threads is None else min(whole_number(options.threads, "threads", 1), 256)
    within = math.inf if options.max_distance is None else options.max_distance
    threshold = real_number(within, "max_distance", 0, finite=False)
    watch = Watch(options.poll)
    # Each thread takes whole queries if there are enough, and otherwise a share of each query's work.
    takers, sharers = (threads, 1) if len(questions) >= 2 * threads else (1, threads)
    searches = [Pursuit(question, threshold, sharers, watch) for question in questions]
    for lot in loaded(parts, watch):
        shelves = {window: shelve(lot, window) for window in {question.window for question in questions}}
        queue = iter([(one, shelves[one.question.window]) for one in searches])
        job = partial(_visit_each, queue, len(lot) == len(parts) and not options.partial, watch)
        run([job] * takers, (one.board.signals for one in searches), watch, brief=True)
        shelves.clear()
    return [one.found(options) for one in searches]


def _needs_rounds(parts: Sequence[Part], question: Question) -> bool:
    length, radius = len(question.query), question.metric.radius
    is_costly = question.query.size * min(2 * radius + 1, length) >= _COSTLY_CELLS
    return question.window > 0 and question.k > 8 and is_costly and is_crowded(parts, length, question.k)


def _search_in_rounds(parts: Sequence[Part], question: Question, spec: Spec, options: Options) -> Found:
    def best(rest: Sequence[Part], k: int) -> Found:
        if options.poll:
            options.poll()
        return _search_together(rest, [question._replace(k=k)], options)[0]

    return merge(in_rounds(parts, question.window, question.k, best), question.window, spec, options)


def search_many(parts: Sequence[Part], queries: Sequence[Floats], spec: Spec, options: Options) -> list[Found]:
    """The best matches of each query. The queries share each load of a part, and only a few parts are held at once."""
    parts = [part for part in parts if len(part.start)]
    questions = [_question(query, spec, options) for query in queries]
    apart = [bool(parts) and not options.partial and _needs_rounds(parts, question) for question in questions]
    others = [question for question, alone in zip(questions, apart, strict=True) if not alone]
    together = iter(_search_together(parts, others, options) if others else [])
    return [
        _search_in_rounds(parts, question, spec, options) if alone else next(together)
        for question, alone in zip(questions, apart, strict=True)
    ]


def search(parts: Sequence[Part], query: Floats, spec: Spec, options: Options) -> Found:
    """The best matches of a query that has been through `as_query`."""
    return search_many(parts, [query], spec, options)[0]


def merge(founds: Sequence[Found], length: int, spec: Spec, options: Options) -> Found:
    """The exact answer, from `partial` searches of disjoint sets of parts for a query of this length."""
    hits = joined([(np.array(found.position, np.int64), np.array(found.distance, np.float64)) for found in founds])
    stages = summed([stage for found in founds for stage in found.stages])
    return Found(*matches(hits, _checked_k(options), length if spec.match == "windows" else 1), stages)
