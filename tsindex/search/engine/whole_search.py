"""One call that takes a query through all the steps of a search, for as long as one thread is the quickest way.

Most searches take less time than Python would need to call a kernel for each step. So the planner begins here, and
carries on by itself only if much work is left. Where there are few candidates, one call serves many queries.
"""

from typing import Any

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import inner, kernel, separate_kernel
from tsindex.search.engine.cascade import STAGE_STATISTICS, first_round, room_for_hits, run_cascade
from tsindex.search.engine.exact import verify, verify_one
from tsindex.search.engine.interface import FLOAT64, PAA, STAGES
from tsindex.search.engine.paa import UnitQueue, bound_series, bound_windows
from tsindex.search.engine.query import PreparedQuery, Query, prepare_query, with_values
from tsindex.search.engine.simd import WIDTH, nanoseconds
from tsindex.search.engine.topk import TopK, drop_overlapped, keep_matches

FINISHED = -1
"""What `begin_search` gives for the size of the next round once it has chosen the matches."""


@inner
def bound_all(query: Query, prepared: PreparedQuery, parts: Any, queue: UnitQueue, top_k: TopK) -> None:
    """Run the first stage on the whole queue."""
    if query.window:
        bound_windows(query, prepared, parts, queue, top_k.signals, 0, len(queue.owners))
    else:
        bound_series(query, prepared, parts, queue, top_k.signals, 0, len(queue.owners))


@inner
def verify_all(query: Query, prepared: PreparedQuery, parts: Any, top_k: TopK, hits: Any) -> tuple[int, int]:
    """Like `verify`, in the way that is quickest for this many hits."""
    if len(hits) == 1:
        return verify_one(query, prepared, parts, top_k, hits)
    return verify(query, prepared, parts, top_k, hits)


@separate_kernel
def begin_search(
    query: Query,
    parts: Any,
    extent: tuple[int, int],
    queue: UnitQueue,
    top_k: TopK,
    statistics: Any,
    is_bounded: bool,
    patience: float,
    most_hits: int,
    hits: Any,
) -> tuple[int, int]:
    """Run the first stage, unless the queue `is_bounded` already, and then the cascade with this `patience`.

    If the cascade ends with no more than `most_hits`, they are verified too, and the matches are left in `top_k`.

    Returns:
        The same as `run_cascade`, or else the number of matches and `FINISHED`.
    """
    began, prepared = nanoseconds(), prepare_query(query, parts, extent)
    if not is_bounded:
        bound_all(query, prepared, parts, queue, top_k)
    statistics[PAA].seconds += (nanoseconds() - began) * 1e-9
    wanted = first_round(query.k)
    count, wanted = run_cascade(query, prepared, parts, queue, top_k, statistics, 0, 1, wanted, patience, -1.0, hits)
    if wanted or count > most_hits:
        return count, wanted
    if query.window and count > WIDTH:
        count = drop_overlapped(hits[:count], query.k, query.spacing)
    began, last = nanoseconds(), statistics[FLOAT64]
    count, measured = verify_all(query, prepared, parts, top_k, hits[:count])
    last.candidates, last.left, last.seconds = measured, count, (nanoseconds() - began) * 1e-9
    return keep_matches(top_k, hits[:count], query.spacing), FINISHED


@kernel
def search_alike(
    template: Query,
    parts: Any,
    extent: tuple[int, int],
    queue: UnitQueue,
    threshold: float,
    values: Floats,
    position: Ints,
    distance: Floats,
    counts: Ints,
) -> None:
    """Search for each `values[i]` with the options of `template`, and fill row i of `position` and `distance`.

    `counts` gets the number of matches of each query, or -1 for one that `begin_search` did not finish.
    """
    hits = room_for_hits(template)
    for index in range(len(values)):
        query = with_values(template, values[index], template.metric)
        statistics = np.zeros(len(STAGES), STAGE_STATISTICS)
        top_k = TopK(np.zeros(3, np.int64), np.full(1, threshold), position[index], distance[index])
        count, wanted = begin_search(query, parts, extent, queue, top_k, statistics, False, np.inf, len(hits), hits)
        counts[index] = count if wanted == FINISHED else -1
