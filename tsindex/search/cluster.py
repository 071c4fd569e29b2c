"""A search spread over a Dask cluster, whose workers each keep a share of the stored segments.

The caller's snapshot decides which rows of which segments count, and segments never change, so it does not matter
which worker searches one, or when. What a worker cannot see, the caller searches itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tsindex import workers
from tsindex.arrays import Floats
from tsindex.cache import process_cache
from tsindex.errors import TsindexError
from tsindex.postgres.session import Host
from tsindex.search import engine
from tsindex.search.segments import StoredSegment, fetching_through

_POLL_SECONDS = 0.5


class _WorkerSearch(NamedTuple):
    """One worker's share of a search."""

    url: str
    parts: list[engine.Part]
    queries: Sequence[Floats]
    spec: engine.Spec
    options: engine.Options


def search_many(
    host: Host, parts: list[engine.Part], queries: Sequence[Floats], spec: engine.Spec, options: engine.Options
) -> list[engine.Found]:
    """Give the same answer as `engine.search_many`, with each stored segment searched by the worker that owns it."""
    assert host.cluster
    assert host.url
    alive, partial = host.cluster.workers(), options._replace(partial=True)
    local: list[engine.Part] = []
    shares: dict[str, list[engine.Part]] = {}
    for part in parts:
        segment = getattr(part.load, "__self__", None)
        if alive and isinstance(segment, StoredSegment):
            # A new handle is sent, so that the segment's outline is not pickled with it.
            sent = replace(part, load=StoredSegment(segment.index, segment.id).prepared)
            shares.setdefault(workers.owner(segment.id, alive), []).append(sent)
        else:
            local.append(part)
    remote = partial._replace(poll=None, threads=None)
    running = [
        (share, host.cluster.submit(worker, _search_on_worker, _WorkerSearch(host.url, share, queries, spec, remote)))
        for worker, share in shares.items()
    ]
    found = [engine.search_many(local, queries, spec, partial)]
    for share, future in running:
        found.append(_wait_for(host.cluster, future) or engine.search_many(share, queries, spec, partial))
    return [engine.merge(answers, len(query), spec, options) for query, *answers in zip(queries, *found, strict=True)]


def _wait_for(cluster: workers.Cluster, future: Any) -> list[engine.Found] | None:
    """A worker's answer, or None if no worker can give one."""
    from distributed import KilledWorker

    while True:
        try:
            return future.result(_POLL_SECONDS)  # type: ignore[no-any-return]
        except KilledWorker:
            return None
        except TimeoutError:
            if not cluster.workers():
                return None


def _search_on_worker(search: _WorkerSearch) -> list[engine.Found] | None:
    from tsindex.postgres.pool import shared_pool

    # Any part serves to name the index, and to let go of the segments that it no longer has.
    index = search.parts[0].load.__self__.index  # type: ignore[attr-defined]
    process_cache().retain(index.id, {entry.id for entry in index.segments})
    try:
        with shared_pool(search.url).session() as session, fetching_through(session, process_cache()):
            return engine.search_many(search.parts, search.queries, search.spec, search.options)
    except TsindexError:
        return None
