"""One search on a view: from a caller's queries and options to the planner, and from its positions back to rows."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows
from tsindex.search import cluster, engine, filters
from tsindex.search.candidates import Allowed
from tsindex.search.intervals import intersect
from tsindex.search.results import Match, Stretch
from tsindex.search.view import View


class SearchOptions(TypedDict, total=False):
    """`among`, `since`, `until` and `exclude` apply before `k`. See docs/search.md."""

    max_distance: float | None
    radius: int | None
    band: str | None
    slope: float | None
    p: float | None
    weights: Sequence[float] | Mapping[str, float] | NDArray[Any] | None
    among: Iterable[Any] | None
    since: Any
    until: Any
    exclude: Sequence[Sequence[Any]] | None


_FILTERS = ("among", "since", "until", "exclude")


class Search:
    def __init__(
        self, queries: list[Any], k: int | None, options: SearchOptions, host: Host, *, explains: bool = False
    ) -> None:
        if unknown := options.keys() - SearchOptions.__optional_keys__:
            raise InputError(f"unknown option {min(unknown)!r}", f"use k, {', '.join(SearchOptions.__annotations__)}")
        self._queries, self._host = queries, host
        chosen: dict[str, Any] = {name: value for name, value in options.items() if name not in _FILTERS}
        self._options = engine.Options(k, threads=host.threads, with_stages=explains, **chosen)
        self._among, self._since, self._until = options.get("among"), options.get("since"), options.get("until")
        exclude = options.get("exclude")
        if self._among is not None and hasattr(self._among, "__next__"):
            self._among = list(self._among)
        self._exclude = list(exclude or ())
        if not all(isinstance(entry, tuple | list) and len(entry) >= 3 for entry in self._exclude):
            raise InputError(f"exclude must be a list of matches or of (series, start, end), got {exclude!r}")

    def matches(self, view: View, session: Session) -> list[Rows[Match]]:
        return [as_matches(view, length, found) for length, found in self.found(view, session)]

    def found(self, view: View, session: Session, within: Allowed | None = None) -> list[tuple[int, engine.Found]]:
        """Each query's length and matches. Queries with the same candidates go to the planner together.

        Given `within`, intervals of positions that may overlap, a match lies wholly inside one of them.
        """
        options = self._options._replace(scale=view.scale, poll=session.poll)
        if isinstance(options.weights, Mapping):
            options = options._replace(weights=weights_by_name(options.weights, view.index.channels))
        arrays = [as_query(query, view) for query in self._queries]
        groups: dict[tuple[int, tuple[Any, ...] | None], list[int]] = {}
        for place, (query, array) in enumerate(zip(self._queries, arrays, strict=True)):
            is_stored = isinstance(query, Stretch) and query.origin == view.index.origin
            length = len(array) if view.index.match == "windows" else 0
            # As text, because the two times of a repeated autumn hour compare equal.
            itself = (query.series, str(query.start), str(query.end)) if is_stored else None
            groups.setdefault((length, itself), []).append(place)
        found: dict[int, engine.Found] = {}
        for (length, itself), places in groups.items():
            exclude = [*self._exclude, itself] if itself else self._exclude
            allowed = filters.allowed(view.layout, self._among, self._since, self._until, exclude)
            if within is not None:
                allowed = within if allowed is None else intersect(*within, *allowed)[1:]
            parts = view.candidates(length).parts(allowed)
            answers = self._run(view, parts, [arrays[place] for place in places], options)
            found.update(zip(places, answers, strict=True))
        return [(len(array), found[place]) for place, array in enumerate(arrays)]

    def _run(
        self, view: View, parts: list[engine.Part], queries: list[Floats], options: engine.Options
    ) -> list[engine.Found]:
        if self._host.cluster:
            return cluster.search_many(self._host, parts, queries, view.spec, options)
        return engine.search_many(parts, queries, view.spec, options)


def as_query(query: Any, view: View) -> Floats:
    channels = view.index.channels
    if isinstance(query, str | PathLike):
        raise InputError(f"the query must be an array, got {query!r}", "tsindex.read_query reads one from a file")
    # A data frame that has the channels is read by their names, whatever their order.
    if hasattr(query, "columns") and set(channels) <= set(query.columns):
        query = np.column_stack([query[name] for name in channels])
    return engine.as_query(query, len(channels))


def weights_by_name(weights: Mapping[str, float], channels: list[str]) -> list[float]:
    if unknown := weights.keys() - set(channels):
        raise InputError(
            f"weights name an unknown channel, {min(unknown)!r}", f"the channels are {', '.join(channels)}"
        )
    return [weights.get(name, 1.0) for name in channels]


def located(view: View, length: int, found: engine.Found) -> tuple[list[Any], NDArray[Any]]:
    """The series of each match, and the times, as the index holds them, of all their starts and then of their ends."""
    layout, first = view.layout, found.position
    series = layout.runs.series[layout.run_at(first)]
    last = first + (length - 1) if view.index.match == "windows" else layout.extent(series)[1] - 1
    return [layout.keys.values[code] for code in series.tolist()], layout.times_at(np.concatenate([first, last]))


def as_matches(view: View, length: int, found: engine.Found) -> Rows[Match]:
    keys, held = located(view, length, found)
    times = view.index.source.time_type.values(held)
    return Rows(Match, map(Match, keys, times, times[len(keys) :], found.distance.tolist()))
