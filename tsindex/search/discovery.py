"""Discords and motifs of an index: the engine's search without a query, over the candidates that pass the filters."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from tsindex.arguments import whole_number
from tsindex.errors import InputError
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows
from tsindex.search import cluster, engine
from tsindex.search.intervals import Intervals
from tsindex.search.options import DEFAULT_DISCOVERIES, k_or_default
from tsindex.search.query import Search
from tsindex.search.results import Discovery
from tsindex.search.snapshot import Snapshot

DiscoveryKind = Literal["discords", "motifs"]


def find_pairs(
    host: Host,
    session: Session,
    snapshot: Snapshot,
    kind: DiscoveryKind,
    length: int | None,
    k: int | None,
    within_series: bool,
    options: Mapping[str, Any],
    allowed_starts: Callable[[Search], Intervals | None] = lambda search: None,
) -> tuple[Search, engine.FoundPairs]:
    """Find discords or motifs as positions, which refer to the layout of the search that is returned with them.

    `allowed_starts` may limit the candidates further than the options do.
    """
    index = snapshot.index
    if index.match == "windows":
        if length is None:
            raise InputError(f'index "{index.name}" compares windows, so its {kind} need a length', "give it in rows")
        length = whole_number(length, "length", 1)
    elif length is not None or within_series:
        raise InputError(
            f'index "{index.name}" compares whole series, so its {kind} take no length and no within_series',
            "create the index with match='windows' to look inside series",
        )
    search = Search(host, session, snapshot, k_or_default(k, options.get("max_distance"), DEFAULT_DISCOVERIES), options)
    layout = search.searchable.layout
    parts = search.filters.parts(search.searchable, length or 0, allowed_starts(search))
    if not parts:
        search.refuse_if_nothing_can_match()
    series_starts = layout.extent(layout.all_series)[0] if within_series else None
    make_set = partial(cluster.ClusterCandidates, host) if host.cluster else engine.CandidateSet
    find = engine.discords if kind == "discords" else engine.motifs
    return search, find(parts, length, snapshot.spec, search.engine_options, series_starts, make_set)


def as_discoveries(search: Search, found: engine.FoundPairs, length: int | None) -> Rows[Discovery]:
    own, neighbours = (
        search.as_matches(length or 0, engine.Found(positions, found.distance, ()))
        for positions in (found.position, found.neighbour)
    )
    return Rows(Discovery, (Discovery(*match, other) for match, other in zip(own, neighbours, strict=True)))
