"""A search spread over a Dask cluster, whose workers each keep a share of the stored segments.

The caller's snapshot decides which rows of which segments count, and segments never change, so it does not matter
which worker searches one, or when. What a worker cannot see, the caller searches itself.

Discords and motifs compare everything with everything, so there each worker holds all the candidates, and takes a
share of the queries.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from tsindex import workers
from tsindex.arrays import Floats, Ints
from tsindex.cache import process_cache
from tsindex.errors import TsindexError
from tsindex.postgres.session import Host
from tsindex.search import engine, tiers
from tsindex.search.segments import StoredSegment, fetching_through

_POLL_SECONDS = 0.5
# Fewer queries than this for each worker take less time here than a round trip through the scheduler.
_LEAST_QUERIES_EACH = 256


class _WorkerSearch(NamedTuple):
    """One worker's share of a search, which it has in common with so many `workers`."""

    url: str
    parts: list[engine.Part]
    queries: Sequence[Floats]
    spec: engine.Spec
    options: engine.Options
    workers: int


def search_many(
    host: Host, parts: list[engine.Part], queries: Sequence[Floats], spec: engine.Spec, options: engine.Options
) -> list[engine.Found]:
    """Give the same answer as `engine.search_many`, with each stored segment searched by the worker that owns it."""
    assert host.cluster
    assert host.url
    alive, unmerged = host.cluster.workers(), options._replace(partial=True)
    local: list[engine.Part] = []
    shares: dict[str, list[engine.Part]] = {}
    for part in parts:
        if alive and isinstance(part.segment, StoredSegment):
            shares.setdefault(workers.owner(part.segment.entry.first_id, alive), []).append(_portable(part))
        else:
            local.append(part)
    remote = _WorkerSearch(host.url, [], queries, spec, unmerged._replace(poll=None, threads=None), len(alive))
    running = [
        (share, host.cluster.submit(worker, _search_on_worker, remote._replace(parts=share)))
        for worker, share in shares.items()
    ]
    found = [tiers.search_many(local, queries, spec, unmerged)]
    for share, future in running:
        found.append(_wait_for(host.cluster, future) or tiers.search_many(share, queries, spec, unmerged))
    return [engine.merge(answers, len(query), spec, options) for query, *answers in zip(queries, *found, strict=True)]


def _wait_for(cluster: workers.Cluster, future: Any) -> Any:
    """A worker's answer, or None if no worker can give one."""
    from distributed import KilledWorker

    while True:
        try:
            return future.result(_POLL_SECONDS)
        except KilledWorker:
            return None
        except TimeoutError:
            if not cluster.workers():
                return None


def _search_on_worker(search: _WorkerSearch) -> list[engine.Found] | None:
    from tsindex.postgres.client import shared_pool

    # Any part serves to name the index, and to let go of the segments that it no longer has.
    index = search.parts[0].segment.index
    process_cache().retain(index.id, index.cached_ids)
    try:
        with shared_pool(search.url).session() as session, fetching_through(session, process_cache()):
            return tiers.search_many(search.parts, search.queries, search.spec, search.options, search.workers)
    except TsindexError:
        return None


class _WorkerCandidates(NamedTuple):
    """What a worker needs to build the same `engine.CandidateSet` as the caller has."""

    url: str
    parts: list[engine.Part]
    length: int
    spec: engine.Spec
    options: engine.Options


class _WorkerQueries(NamedTuple):
    """One worker's share of a call of `CandidateSet.nearest`. Only its first share comes with the `candidates`."""

    set_id: str
    candidates: _WorkerCandidates | None
    arguments: tuple[Any, ...]


class ClusterCandidates(engine.CandidateSet):
    """A set of candidates that deals large batches of queries out to the cluster's workers."""

    def __init__(
        self, host: Host, parts: Sequence[engine.Part], length: int, spec: engine.Spec, options: engine.Options
    ) -> None:
        assert host.cluster
        assert host.url
        super().__init__(parts, length, spec, options)
        sent = list(map(_portable, parts))
        self._candidates_to_send = _WorkerCandidates(
            host.url, sent, length, spec, options._replace(poll=None, threads=None)
        )
        self._cluster, self._id = host.cluster, uuid4().hex
        # For each worker that has not failed, whether it has been sent the candidates.
        self._is_ready = dict.fromkeys(host.cluster.workers(), False)

    def nearest(self, index: Ints, skip: tuple[Any, Any], within: Any, enough: float = 0.0) -> tuple[Ints, Floats]:
        helpers = list(self._is_ready)[: len(index) // _LEAST_QUERIES_EACH]
        # The workers do not know which candidates have been removed.
        if not helpers or not self.available.all():
            return super().nearest(index, skip, within, enough)
        columns = (
            np.array_split(np.broadcast_to(column, len(index)), len(helpers)) for column in (index, *skip, within)
        )
        shares = [(own, (low, high), limit, enough) for own, low, high, limit in zip(*columns, strict=True)]
        futures = []
        for worker, share in zip(helpers, shares, strict=True):
            queries = _WorkerQueries(self._id, None if self._is_ready[worker] else self._candidates_to_send, share)
            futures.append(self._cluster.submit(worker, _find_neighbours_on_worker, queries))
            self._is_ready[worker] = True
        answers = []
        for worker, share, future in zip(helpers, shares, futures, strict=True):
            if (answer := _wait_for(self._cluster, future)) is None:
                del self._is_ready[worker]
            answers.append(answer or super().nearest(*share))
        neighbour, distance = map(np.concatenate, zip(*answers, strict=True))
        return neighbour, distance


def _portable(part: engine.Part) -> engine.Part:
    """A copy of a part that can be pickled. A worker fetches a stored segment itself, and is sent any other."""
    if isinstance(part.segment, StoredSegment):
        # A new handle is made, so that the segment's outline is not pickled with it.
        segment = StoredSegment(part.segment.index, part.segment.id)
        return replace(part, load=segment.prepared, segment=segment)
    return replace(part, load=partial(engine.PreparedSegment, *part.load()), segment=None)


def _find_neighbours_on_worker(queries: _WorkerQueries) -> tuple[Ints, Floats] | None:
    """A worker keeps only its latest set of candidates. If it lacks this one, the caller does the work."""
    from tsindex.postgres.client import shared_pool

    cache = process_cache()
    # Taken out of the cache, the set is used by no other thread.
    set_id, candidates = cache.take("candidates") or (None, None)
    if queries.candidates:
        url, *arguments = queries.candidates
        try:
            with shared_pool(url).session() as session, fetching_through(session, cache):
                set_id, candidates = queries.set_id, engine.CandidateSet(*arguments)  # type: ignore[arg-type]
        except TsindexError:
            return None
    answer = candidates.nearest(*queries.arguments) if candidates and set_id == queries.set_id else None
    # Even a nominal size lets the set be evicted when the worker needs memory for segments.
    cache.put("discovery", "candidates", (set_id, candidates), 1)
    return answer
