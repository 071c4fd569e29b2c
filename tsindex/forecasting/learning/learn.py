"""`learn_graph`: read a table, learn on arrays, and give the answer the table's own names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from math import isfinite
from typing import Any, Unpack

import numpy as np

from tsindex.errors import InputError
from tsindex.forecasting.learning.graph import Edge, Graph, RankedEdge
from tsindex.forecasting.learning.options import LearnOptions
from tsindex.forecasting.learning.panel import KeyedPanel, Selection, read_panel
from tsindex.forecasting.structure import learn as structure
from tsindex.forecasting.structure.problem import Link, SearchSettings
from tsindex.postgres import models
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows


def learn_graph(host: Host, session: Session, *, table: str, time: str, **options: Unpack[LearnOptions]) -> Graph:
    """The table is read through `session`, and `host` shares out the work."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - LearnOptions.__annotations__.keys()):
        raise InputError(f"unknown option {unknown[0]!r}", f"the options are {', '.join(LearnOptions.__annotations__)}")
    settings = SearchSettings(**_only(given, "lags", "max_parents", "penalty", "rank")).checked()
    with session.guarded():
        selection = Selection(table, time, **_only(given, *Selection._fields))
        keyed = read_panel(session, selection, _only(given, "seasonal", "period", "holidays"))
        settings = _with_rules(session, settings, keyed, given.get("require", ()), given.get("forbid", ()))
    found = structure.learn(keyed.panel, settings, partial(_in_batches, host) if host.cluster else host.map)
    return _as_graph(found, keyed.keys)


def _only(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _with_rules(
    session: Session, settings: SearchSettings, keyed: KeyedPanel, require: Iterable[Any], forbid: Iterable[Any]
) -> SearchSettings:
    series = [str(key) for key in keyed.keys]
    numbers = {key: number for number, key in enumerate(keyed.keys)}

    def links(edges: Iterable[Any], lags: Sequence[int], *, may_loop: bool) -> list[Link]:
        """An edge without a lag stands for each of `lags`."""
        found: list[Link] = []
        for edge in edges:
            if not isinstance(edge, tuple | list) or len(edge) < 2:
                raise InputError(f"an edge must be (parent, child) or (parent, child, lag), got {edge!r}")
            parent, child = (numbers.get(keyed.key_type.value(end)) for end in edge[:2])
            if parent is None or child is None:
                raise InputError(f"unknown series {(edge[0] if parent is None else edge[1])!r} in the edges")
            if parent == child:
                raise InputError(f"an edge must join two series, got {edge[0]!r} twice", "its own past is always used")
            found += [Link(parent, child, lag) for lag in edge[2:3] or lags]
        models.check_edges(session, [[series[p], series[c], lag] for p, c, lag in found], may_loop=may_loop)
        return list(dict.fromkeys(link._replace(lag=int(link.lag or 0)) for link in found))

    required = links(require, [0], may_loop=False)
    forbidden = links(forbid, range(max([settings.lags, *(link.lag for link in required)]) + 1), may_loop=True)
    if both := set(required) & set(forbidden):
        parent, child, lag = min(both)
        raise InputError(f"the edge {series[parent]} -> {series[child]} at lag {lag} is both required and forbidden")
    return settings._replace(require=tuple(required), forbid=tuple(forbidden))


def _in_batches(host: Host, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The function carries all the data, so a cluster gets a few large jobs rather than one a series."""
    jobs = list(items)
    threads = sum(host.cluster.workers().values()) if host.cluster else 1
    size = len(jobs) // (2 * max(threads, 1)) + 1
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    return chain.from_iterable(host.map(partial(_batch, function), batches))


def _batch(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(function, items))


def _as_graph(found: structure.Structure, keys: list[Any]) -> Graph:
    group_of = {member: place for place, group in enumerate(found.groups) for member in group}
    edges = []
    for parent, child, lag, directed, score, direction, stability in found.edges:
        group = group_of.get(parent) if lag == 0 and group_of.get(parent) == group_of.get(child) else None
        direction = direction if direction is not None and isfinite(direction) else None
        edges.append(Edge(keys[parent], keys[child], lag, directed, score, direction, stability, group))
    groups = [[keys[member] for member in group] for group in found.groups]
    return Graph(edges, groups, keys, found.ranking and partial(_ranked_edges, found.ranking, keys))


def _ranked_edges(ranking: structure.Ranking, keys: list[Any]) -> Rows[RankedEdge]:
    odds = ranking.log_odds.ravel()
    order = np.argsort(-odds, kind="stable")[: np.isfinite(odds).sum()]
    child, lag, parent = (index.tolist() for index in np.unravel_index(order, ranking.log_odds.shape))
    rows = zip(parent, child, lag, odds[order].tolist(), ranking.stability.ravel()[order].tolist(), strict=True)
    return Rows(RankedEdge, (RankedEdge(keys[p], keys[c], late + 1, *support) for p, c, late, *support in rows))
