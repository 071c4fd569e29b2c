"""A search spread over a Dask cluster, whose workers each keep a share of the stored segments.

The caller's snapshot decides which rows of which segments count, and segments never change, so it does not matter
which worker searches one, or when. What a worker cannot see, the caller searches itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tsindex import workers
from tsindex.arrays import Floats
from tsindex.errors import TsindexError
from tsindex.postgres.session import Host
from tsindex.search import engine
from tsindex.search.segment import StoredSegment, fetching_through

_POLL_SECONDS = 0.5


class _Share(NamedTuple):
    url: str
    parts: list[engine.Part]
    queries: Sequence[Floats]
    spec: engine.Spec
    options: engine.Options


def search_many(
    host: Host,
    parts: list[engine.Part],
    queries: Sequence[Floats],
    spec: engine.Spec,
    options: engine.Options,
) -> list[engine.Found]:
    assert host.cluster
    assert host.url
    alive, partial = host.cluster.workers(), options._replace(partial=True)
    shares: dict[str | None, list[engine.Part]] = {None: []}
    for part in parts:
        segment = getattr(part.load, "__self__", None)
        if alive and isinstance(segment, StoredSegment):
            # A new handle travels without its outline.
            travelling = replace(part, load=StoredSegment(segment.index, segment.id).arrays)
            shares.setdefault(workers.owner(segment.id, alive), []).append(travelling)
        else:
            shares[None].append(part)
    remote = partial._replace(poll=None, threads=None)
    running = [
        (own, host.cluster.submit(worker, _search_share, _Share(host.url, own, queries, spec, remote)))
        for worker, own in shares.items()
        if worker
    ]
    found = [engine.search_many(shares[None], queries, spec, partial)]
    for own, future in running:
        found.append(_result(host.cluster, future) or engine.search_many(own, queries, spec, partial))
    return [engine.merge(answers, len(query), spec, options) for query, *answers in zip(queries, *found, strict=True)]


def _result(cluster: workers.Cluster, future: Any) -> list[engine.Found] | None:
    from distributed import KilledWorker

    while True:
        try:
            return future.result(_POLL_SECONDS)  # type: ignore[no-any-return]
        except KilledWorker:
            return None
        except TimeoutError:
            if not cluster.workers():
                return None


def _search_share(share: _Share) -> list[engine.Found] | None:
    from tsindex.postgres.pool import shared_pool

    try:
        with shared_pool(share.url).session() as session, fetching_through(session):
            return engine.search_many(share.parts, share.queries, share.spec, share.options)
    except TsindexError:
        return None
