"""Small searches of every kind, which between them call every kernel. `precompile` runs them to compile those."""

from functools import partial
from typing import Any

import numpy as np

from tsindex.arrays import Floats, Ints, frozen
from tsindex.jit import compile_for
from tsindex.normalisations import NORMALISATIONS
from tsindex.search import engine
from tsindex.search.candidates import list_window_spans
from tsindex.search.engine import coarse
from tsindex.search.engine.cascade import STAGE_STATISTICS, run_cascade
from tsindex.search.engine.exact import verify, verify_one
from tsindex.search.engine.paa import UnitQueue, bound_series, bound_windows, make_queue
from tsindex.search.engine.query import MARGIN, PreparedQuery, Query, make_query, prepare_query
from tsindex.search.engine.segment_table import make_table
from tsindex.search.engine.topk import HIT, TopK, drop_overlapped, make_top_k
from tsindex.search.intervals import copy_rows, spread

_LENGTH = 64


def _walks() -> Floats:
    return np.random.default_rng(0).normal(size=(128 * _LENGTH, 2)).cumsum(axis=0)


def _sample(
    match: str, normalize: str = max(NORMALISATIONS, key=NORMALISATIONS.__getitem__)
) -> tuple[list[engine.Part], engine.Spec]:
    """A few of the series of one segment. The default normalisation reaches every kernel of the cascade."""
    values, spec = _walks(), engine.Spec(match, normalize)
    offsets = np.arange(0, len(values) + 1, _LENGTH)
    start = offsets[:-1:16]
    return [engine.Part(partial(engine.prepare, values, offsets, spec), start, start + _LENGTH, start)], spec


def warm_searches() -> None:
    """Call the kernels that build an index and search it."""
    _compile_cascade()
    values, no_rows = _walks(), np.empty(0, np.int64)
    copy_rows(frozen(values), 0, no_rows, no_rows, no_rows, values, no_rows)
    list_window_spans(no_rows, no_rows, 1, np.empty((3, 0), np.int64))
    for parts, spec in map(_sample, ("series", "windows")):
        for k in (1, 10):
            engine.search(parts, values[: _LENGTH // 2], spec, engine.Options(k))
        engine.search_many(parts, [values[: _LENGTH // 2]] * 2, spec, engine.Options(1, with_stages=False))
    for match in ("series", "windows"):
        _search_coarse(*_sample(match, "none"))


def _search_coarse(parts: list[engine.Part], spec: engine.Spec) -> None:
    segment = parts[0].load()
    values, channels = segment.values, segment.values.shape[1]
    tier = coarse.unpack(np.frombuffer(coarse.encode(values, segment.offsets, spec), np.uint8), channels)

    def fetch(part: Ints, start: Ints, stop: Ints) -> Floats:
        return values[spread(start, stop)]

    on_tier = coarse.CoarseParts(parts, [lambda: tier], fetch, channels)
    coarse.search_many([], on_tier, [values[: _LENGTH // 2].copy()], spec, engine.Options(1, 1e9))


def _sample_arguments() -> tuple[Query, PreparedQuery, Any, UnitQueue, TopK]:
    """The first arguments of the planner's kernels, for their types."""
    query, table = make_query(np.zeros((1, 1)), engine.Spec(), engine.Options(), 1), make_table([], 0)
    # `prepare_query` would compile a kernel, which is left to the other process.
    scaling = np.empty((1, 1), np.float32)
    prepared = PreparedQuery(np.empty(0), scaling[0], scaling, 0.0, np.empty(0, MARGIN), table.extent)
    return query, prepared, table.parts, make_queue(query, table), make_top_k(1, 0.0)


def _compile_cascade() -> None:
    """This kernel takes as long as all the others, so it goes first while another process compiles those."""
    compile_for(run_cascade, *_sample_arguments(), np.zeros(1, STAGE_STATISTICS), 0, 1, 0, 0.0, 0.0, np.empty(0, HIT))


def compile_other_stages() -> None:
    """Compile the larger kernels of a search but for the cascade's, and then those that the caller wants last."""
    (query, prepared, parts, queue, top_k), hits = _sample_arguments(), np.empty(0, HIT)
    prepare_query(query, parts, prepared.extent)
    for bound in (bound_series, bound_windows):
        compile_for(bound, query, prepared, parts, queue, top_k.signals, 0, 0)
    for measure in (verify, verify_one):
        compile_for(measure, query, prepared, parts, top_k, hits)
    compile_for(drop_overlapped, hits, 0, 0)
    _search_coarse(*_sample("windows", "none"))


def warm_discovery() -> None:
    """Call the kernels of discords, motifs and classifiers."""
    parts, spec = _sample("windows")
    engine.discords(parts, _LENGTH // 2, spec, engine.Options(1))


def warm_pairs() -> None:
    """Call the kernels that compare series without an index."""
    values = _walks()[: 2 * _LENGTH]
    for compare in (engine.dtw, partial(engine.dtw, p=1), engine.align, engine.lb_mv):
        compare(values[:_LENGTH], values[_LENGTH:])
    offsets = np.array([0, _LENGTH, len(values)])
    engine.distance_matrix(values, offsets, None, engine.Spec(), engine.Options(radius=1))


def compile_kernels() -> None:
    """Compile all that SQL can call, for a server, where nothing can cancel a statement while numba compiles."""
    warm_searches()
    warm_discovery()
