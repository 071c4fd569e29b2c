"""One search of a snapshot: from a caller's queries and options to the engine, and from its positions back to rows."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import time, tzinfo
from itertools import islice, repeat
from os import PathLike
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tsindex.arguments import names
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.frames import read_frame
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows
from tsindex.search import catalog, cluster, engine, tiers
from tsindex.search.catalog import IndexState
from tsindex.search.filters import Filters
from tsindex.search.intervals import Intervals
from tsindex.search.layout import Layout
from tsindex.search.measurements import can_match_nothing
from tsindex.search.options import DEFAULT_MATCHES, k_or_default, weights_by_name
from tsindex.search.results import Discovery, Match, Occurrence, Stretch
from tsindex.search.snapshot import Snapshot

# A series is a long record, for a query, if it has more than this many rows and this many times the query's.
# tsindex._refuse_long_records and tsindex._refuse_parted_records have the same numbers.
_LONG_RECORD_ROWS, _LONG_RECORD_TIMES = 50, 4


class SearchOptions(TypedDict, total=False):
    """The keywords of `Index.nearest`, which documents them."""

    max_distance: float | None
    radius: int | None
    band: str | None
    slope: float | None
    p: float | None
    weights: Sequence[float] | Mapping[str, float] | NDArray[Any] | None
    channels: str | Sequence[str] | None
    overlap: float | None
    among: Iterable[Any] | None
    since: Any
    until: Any
    exclude: Sequence[Sequence[Any]] | None
    starts_between: Sequence[str | time] | None
    weekdays: Iterable[int] | None
    timezone: str | tzinfo | None


class Located(NamedTuple):
    """Matches as the index holds them, with their times in ticks."""

    keys: list[Any]
    starts: NDArray[Any]
    ends: NDArray[Any]


def locate(layout: Layout, positions: Ints, length: int | Ints) -> Located:
    """Find the series and times of the windows of `length` rows, or the whole series, that start at these positions."""
    series, starts, ends = (
        layout.windows_at(positions, length) if layout.index.match == "windows" else layout.whole_series_at(positions)
    )
    return Located(list(map(layout.keys.values.__getitem__, series.tolist())), starts, ends)


class Search:
    """A caller's options, checked and applied to one snapshot.

    Attributes:
        channels: The positions of the channels that are compared, or None for all.
        searchable: The rows that have those channels. All positions refer to its layout.
        engine_options: The options as the engine takes them.
    """

    def __init__(
        self, host: Host, session: Session, snapshot: Snapshot, k: int | None, options: Mapping[str, Any]
    ) -> None:
        self._host, self._session, self.snapshot = host, session, snapshot
        given = {name: value for name, value in options.items() if value is not None}
        filters = {name: given.pop(name) for name in Filters._fields if name in given}
        self.filters = Filters.checked(**filters) if filters else Filters()
        self.channels = channel_positions(snapshot.index, given.pop("channels", None))
        self.searchable = snapshot.searchable(self.channels)
        if self.channels is not None:
            given["channels"] = self.channels
        if "weights" in given and isinstance(given["weights"], Mapping):
            given["weights"] = weights_by_name(given["weights"], channel_names(snapshot.index, self.channels))
        self.engine_options = engine.Options(
            k_or_default(k, given.get("max_distance"), DEFAULT_MATCHES),
            scale=snapshot.scale,
            threads=host.threads,
            poll=session.poll,
            with_stages=given.pop("with_stages", False),
            **given,
        )

    def nearest(self, queries: Sequence[Any]) -> list[Rows[Match]]:
        answers = self.run(queries)
        if len(answers) < 2:
            return [self.as_matches(*answer) for answer in answers]
        # Locating the matches of all the queries takes little longer than locating those of one.
        lengths, found = zip(*answers, strict=True)
        positions, distances, _ = zip(*found, strict=True)
        counts = list(map(len, positions))
        joined = engine.Found(np.concatenate(positions), np.concatenate(distances), ())
        matches = iter(self.as_matches(np.repeat(lengths, counts), joined))
        return [Rows(Match, islice(matches, count)) for count in counts]

    def run(self, queries: Sequence[Any], starts: Intervals | None = None) -> list[tuple[int, engine.Found]]:
        """Give each query's length and the positions of its matches. If `starts` is given, a match starts in it."""
        index = self.snapshot.index
        try:
            arrays = [as_query(query, index, self.channels) for query in queries]
        except InputError:
            if index.time or self.channels or self.snapshot.layout.size or self.snapshot.incomplete.size:
                raise
            # Until a table of arrays has a row to set its shape, a query may have any number of channels.
            nothing = engine.Found(np.empty(0, np.int64), np.empty(0), ())
            return [(len(engine.as_series(query, "the query")), nothing) for query in queries]
        if index.match == "series" and not index.match_given and arrays:
            self._refuse_long_records(min(map(len, arrays)))
        # Queries that have the same candidates go to the engine together, and share each load of a segment.
        groups: dict[tuple[int, tuple[Any, ...] | None], list[int]] = {}
        for place, (query, array) in enumerate(zip(queries, arrays, strict=True)):
            is_stored = isinstance(query, Stretch) and query.origin == index.table_identity
            # The times are text, because the two readings of a repeated autumn hour are equal in Python.
            itself = (query.series, str(query.start), str(query.end)) if is_stored else None
            groups.setdefault((len(array) if index.match == "windows" else 0, itself), []).append(place)
        found: dict[int, engine.Found] = {}
        for (length, itself), places in groups.items():
            filters = self.filters._replace(exclude=(*self.filters.exclude, itself)) if itself else self.filters
            parts = filters.parts(self.searchable, length, starts)
            found.update(zip(places, self._search_parts(parts, [arrays[place] for place in places]), strict=True))
            if not parts:
                self.refuse_if_nothing_can_match()
                self._refuse_parted_records(length)
        return [(len(array), found[place]) for place, array in enumerate(arrays)]

    def as_matches(self, length: int | Ints, found: engine.Found) -> Rows[Match]:
        keys, starts, ends = locate(self.searchable.layout, found.position, length)
        as_times = self.snapshot.index.source.time_type.values
        fields = zip(keys, as_times(starts), as_times(ends), found.distance.tolist(), strict=True)
        # This is `Match._make` without a call of Python code for each match.
        return Rows(Match, map(tuple.__new__, repeat(Match), fields))

    def refuse_if_nothing_can_match(self) -> None:
        """Raise an error if the table has readings, but the index's settings leave nothing of them to search."""
        layout = self.searchable.layout
        if can_match_nothing(layout):
            reason = catalog.why_nothing_matches(self._session, layout.index.name, has_rows=layout.size > 0)
            if reason:
                raise InputError(*reason)

    def _refuse_parted_records(self, length: int) -> None:
        """Raise an error if the default `max_gap` parts long series, such as bursts, so often that no window is left.

        A search of only some series or times is exempt, since the PL/pgSQL scan would have to read the rest to know.
        """
        layout, filters = self.searchable.layout, self.filters
        is_narrowed = any(limit is not None for limit in (filters.among, filters.since, filters.until))
        if layout.index.match != "windows" or layout.index.max_gap is not None or is_narrowed or not layout.size:
            return
        start, stop = layout.extent(layout.all_series)
        longest = np.diff(self.searchable.stretch_edges).max()
        if longest < length and (stop - start).max() > max(_LONG_RECORD_ROWS, _LONG_RECORD_TIMES * length):
            raise InputError(
                f'the query has {length} rows, and the default max_gap of index "{layout.index.name}" leaves at most '
                f"{longest} together",
                'give the index a max_gap, such as "inf", or a step that makes its spacing even',
            )

    def _search_parts(self, parts: list[engine.Part], queries: list[Floats]) -> list[engine.Found]:
        if self._host.cluster:
            return cluster.search_many(self._host, parts, queries, self.snapshot.spec, self.engine_options)
        return tiers.search_many(parts, queries, self.snapshot.spec, self.engine_options)

    def _refuse_long_records(self, length: int) -> None:
        """Refuse to compare a short query with whole long records, which a user who left `match` out cannot mean."""
        layout = self.searchable.layout
        long = max(_LONG_RECORD_ROWS, _LONG_RECORD_TIMES * length)
        # Three quarters of the series cannot be long unless their mean is at least three quarters of that length.
        if self.filters.among is None and layout.size * 4 <= long * 3 * self.searchable.series_count:
            return
        start, stop = layout.extent(self.filters.chosen_series(layout))
        lengths = np.sort((stop - start)[start < stop])
        if len(lengths) and (quartile := lengths[(len(lengths) - 1) // 4]) > long:
            raise InputError(
                f'the query has {length} rows, and index "{layout.index.name}" would compare it with whole series of '
                f"{quartile} rows or more",
                "create the index with match='windows' to search inside them, or match='series' to compare them whole",
            )


def channel_positions(index: IndexState, channels: str | Sequence[str] | None) -> list[int] | None:
    """The position in the index of each channel that a user named."""
    if channels is None:
        return None
    chosen = names(channels)
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(index.channels):
        raise InputError(
            f"channels must name some of the index's channels, each once, got {chosen}",
            f"the channels are {', '.join(index.channels)}",
        )
    return [index.channels.index(name) for name in chosen]


def channel_names(index: IndexState, positions: list[int] | None) -> list[str]:
    return index.channels if positions is None else [index.channels[position] for position in positions]


def as_query(query: Any, index: IndexState, positions: list[int] | None = None) -> Floats:
    """Convert an array, a data frame or a stretch to [length, channels], for the channels at `positions` or for all."""
    channels = channel_names(index, positions)
    if positions is None and type(query) is np.ndarray:
        return engine.as_query(query, len(channels))
    if isinstance(query, str | PathLike):
        raise InputError(f"the query must be an array, got {query!r}", "tsindex.read_query reads one from a file")
    if isinstance(query, Match | Discovery | Occurrence):
        raise InputError("the query must be an array, got a match", "index.stretch(match) reads its rows")
    if isinstance(query, Stretch) and set(channels) <= set(query.channels):
        query = query.values[:, [query.channels.index(name) for name in channels]]
    elif not isinstance(query, np.ndarray | list | tuple | Stretch):
        query = read_frame(query, channels, index.time)
    if len(channels) < len(index.channels):
        # A query may have every channel of the index, even if only some are compared.
        query = np.asarray(query) if isinstance(query, list | tuple) and len(set(map(np.shape, query))) == 1 else query
        if getattr(query, "shape", ())[1:] == (len(index.channels),):
            query = np.asanyarray(query)[:, positions]
    return engine.as_query(query, len(channels))
