"""Which tier of each stored segment a search reads: all its readings, or its coarse tier and then a few of them.

A whole segment is quickest to search, but it is eight times the size of its coarse tier to fetch, and to cache. So a
segment's first search reads the coarse tier. Later ones fetch it whole if the cache can hold the whole index, and
otherwise they stay on the coarse tier.
"""

from collections.abc import Sequence
from functools import partial

from tsindex import cache
from tsindex.arrays import Floats
from tsindex.search import engine
from tsindex.search.catalog import IndexState
from tsindex.search.engine import coarse
from tsindex.search.segments import StoredSegment, fetch_rows

# About how much larger a segment is in the cache than its stored coarse tier.
_PREPARED_TIMES_COARSE = 18
# A search whose matches alone would be more than one row in this many fetches whole segments.
_ROWS_PER_MATCHED_ROW = 8


def search_many(
    parts: list[engine.Part], queries: Sequence[Floats], spec: engine.Spec, options: engine.Options, caches: int = 1
) -> list[engine.Found]:
    """Give the same answer as `engine.search_many`. `caches` is how many share the index's segments between them."""
    remote = {part: own for part in parts if isinstance(own := part.segment, StoredSegment) and own.may_use_coarse}
    if remote:
        remote = _left_coarse(remote, queries, spec, options, caches)
    if not remote:
        return engine.search_many(parts, queries, spec, options)
    segments = list(remote.values())
    tiers, channels = [segment.coarse for segment in segments], segments[0].index.source.channels
    on_tier = coarse.CoarseParts(list(remote), tiers, partial(fetch_rows, segments), channels)
    return coarse.search_many([part for part in parts if part not in remote], on_tier, queries, spec, options)


def _left_coarse(
    parts: dict[engine.Part, StoredSegment],
    queries: Sequence[Floats],
    spec: engine.Spec,
    options: engine.Options,
    caches: int,
) -> dict[engine.Part, StoredSegment]:
    """Of the parts whose segments have a coarse tier, choose those to search on it."""
    if _fits_in_cache(next(iter(parts.values())).index, caches):
        for segment in parts.values():
            segment.may_use_coarse = len(queries) == 1 and not segment.is_cached()
        parts = {part: segment for part, segment in parts.items() if segment.may_use_coarse}
    elif len(queries) > 1 and spec.match == "windows" and engine.normalisation(spec.normalize).centres:
        # Each of these queries would decode the whole tier, whereas they share each load of a whole segment.
        return {}
    rows = sum(int(part.stop[-1] - part.start[0]) for part in parts)
    k = options.k if isinstance(options.k, int) else 1
    return parts if k * max(map(len, queries)) * _ROWS_PER_MATCHED_ROW <= rows else {}


def _fits_in_cache(index: IndexState, caches: int) -> bool:
    return _PREPARED_TIMES_COARSE * index.coarse_bytes <= caches * cache.capacity()
