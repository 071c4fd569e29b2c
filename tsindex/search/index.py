"""The handle on an index, where every search from Python starts."""

from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, Unpack

from numpy.typing import ArrayLike

from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.postgres.catalog import Handle
from tsindex.postgres.changes import Outcome, Refreshed
from tsindex.postgres.session import Host, Session
from tsindex.rows import Answers, Rows
from tsindex.search import catalog, discovery, engine, filters, maintenance, patterns
from tsindex.search.guessing import Guesser
from tsindex.search.options import check_options
from tsindex.search.query import Search, SearchOptions, as_query, channel_names, channel_positions
from tsindex.search.results import Discovery, Match, Occurrence, Pattern, Stretch
from tsindex.search.snapshot import Snapshot, with_snapshot


class Index(Handle[catalog.IndexState]):
    """Searches a table by shape. Every call answers for the table as the connection sees it at that moment."""

    def __init__(self, host: Host, name: str) -> None:
        super().__init__(host, name)
        self._guesser = Guesser()

    def _read_definition(self, session: Session) -> catalog.IndexState:
        return catalog.read_state(session, self.name)

    @property
    def channels(self) -> list[str]:
        """The names of the channels, in the order of a query's columns."""
        return self.definition.channels

    def nearest(
        self, query: ArrayLike | Stretch, k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Rows[Match]:
        """Find the series or windows that are nearest to a query by dynamic time warping.

        Args:
            query: An array of [length, channels], a data frame with the channels' names, or a `Stretch`, which is left
                out of its own answer. A frame that has times is read in their order.
            k: The number of matches. By default it is all those within `max_distance` or, without that, ten.
            **options: Any of these. The filters, from `among` on, apply before `k`.

                - `max_distance`: Leave out the matches that are farther than this.
                - `radius`: The rows of warping allowed. The default is the index's, or a tenth of the query's length.
                - `band`, `slope`: `band="itakura"` limits the slope of the warping instead, to 2 by default.
                - `p`: The Minkowski exponent, 2 by default.
                - `weights`: A factor for each channel's terms, as a list or by channel name.
                - `channels`: Compare only these channels. A row is then left out only if it lacks one of them.
                - `overlap`: The share of their rows that two matching windows may have in common, 0 by default.
                - `among`: Search only these series.
                - `since`, `until`: A match lies wholly between these times, inclusive.
                - `exclude`: No match shares a row with these matches, or `(series, start, end)` triples.
                - `starts_between`: A match starts between these two times of day, inclusive, which may span midnight.
                - `weekdays`: A match starts on one of these days, from 1 for Monday to 7 for Sunday.
                - `timezone`: The zone of those two filters for a `timestamptz` column. The default is the session's.

        Returns:
            The matches, best first.

        Raises:
            InputError: If the query or an option is not valid, or the index's settings leave nothing to match.
        """
        return self.nearest_many([query], k, **options)[0]

    def nearest_many(
        self, queries: Iterable[ArrayLike | Stretch], k: int | None = None, **options: Unpack[SearchOptions]
    ) -> list[Rows[Match]]:
        """Answer several queries from one state of the table. This is quicker than a loop over `nearest`.

        Args:
            queries: The queries, which may differ in length.
            k: As for `nearest`.
            **options: As for `nearest`.

        Returns:
            The matches of each query.
        """
        listed, given = list(queries), _repeatable(options)

        def answer(snapshot: Snapshot, session: Session) -> list[Rows[Match]]:
            # The index may have been altered since this handle last read its settings.
            self._definition = snapshot.index
            search = Search(self._host, session, snapshot, k, given)
            if getattr(queries, "ndim", None) == 2 and len(search.channels or self.channels) > 1:
                hint = "nearest takes a single one"
                raise InputError("expected several queries, got one array of two dimensions", hint)
            return search.nearest(listed)

        return Answers(self._guesser.with_snapshot(self._host, self.name, answer))

    def explain(
        self, query: ArrayLike | Stretch, k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Rows[engine.Stage]:
        """Run a search, and report what each of its stages did.

        Args:
            query: As for `nearest`.
            k: As for `nearest`.
            **options: As for `nearest`.

        Returns:
            For each stage, the candidates that reached it, those that it left, and its time in seconds.
        """
        given, began = _repeatable(options) | {"with_stages": True}, perf_counter()

        def stages(snapshot: Snapshot, session: Session) -> list[engine.Stage]:
            waited = perf_counter() - began
            [(_, found)] = Search(self._host, session, snapshot, k, given).run([query])
            count = found.stages[0].candidates if found.stages else 0
            return [engine.Stage("database", count, count, waited), *found.stages]

        return Rows(engine.Stage, with_snapshot(self._host, self.name, stages))

    def discords(
        self,
        length: int | None = None,
        k: int | None = None,
        *,
        within_series: bool = False,
        **options: Unpack[SearchOptions],
    ) -> Rows[Discovery]:
        """Find the most unusual windows or series: those that are farthest from their nearest neighbours.

        A window's neighbour shares no row with it, and the results share no rows with each other.

        Args:
            length: The number of rows in a window. Leave it out for an index of whole series.
            k: The number of discords, 3 by default.
            within_series: Seek a window's neighbour only in its own series.
            **options: As for `nearest`, without `max_distance` and `overlap`. The filters limit both the discords and
                their neighbours.

        Returns:
            The discords, farthest first, each with its `neighbour`.

        Raises:
            InputError: If an option is not valid.
            LimitError: If more than 20 million windows or series pass the filters.
        """
        return self._discover("discords", length, k, within_series, options)

    def motifs(
        self,
        length: int | None = None,
        k: int | None = None,
        *,
        within_series: bool = False,
        **options: Unpack[SearchOptions],
    ) -> Rows[Discovery]:
        """Find what repeats: the closest pairs of windows or series. No row is in two of them.

        Args:
            length: The number of rows in a window. Leave it out for an index of whole series.
            k: The number of pairs. By default it is all those within `max_distance` or, without that, 3.
            within_series: Pair windows only with others of their own series.
            **options: As for `nearest`, without `overlap`. The filters limit both members of a pair.

        Returns:
            The pairs, closest first. The later member of each is its `neighbour`.

        Raises:
            InputError: If an option is not valid.
            LimitError: If more than 20 million windows or series pass the filters.
        """
        return self._discover("motifs", length, k, within_series, options)

    def _discover(
        self,
        kind: discovery.DiscoveryKind,
        length: int | None,
        k: int | None,
        within_series: bool,
        options: Mapping[str, Any],
    ) -> Rows[Discovery]:
        given = _repeatable(options)

        def discover(snapshot: Snapshot, session: Session) -> Rows[Discovery]:
            self._definition = snapshot.index
            search, found = discovery.find_pairs(self._host, session, snapshot, kind, length, k, within_series, given)
            return discovery.as_discoveries(search, found, length)

        return with_snapshot(self._host, self.name, discover)

    def stretch(
        self,
        series: Any = None,
        start: Any = None,
        end: Any = None,
        *,
        length: int | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> Stretch:
        """Read consecutive rows of a series, as the index holds them.

        Args:
            series: The key of the series. It may also be a match, which stands for its series, start and end; with a
                `length`, for its series and start.
            start: The time from which to read, inclusive. The default is the start of the series.
            end: The time up to which to read, inclusive. The default is the end of the series.
            length: The most rows to read: from `start`, up to `end`, or with neither the latest.
            channels: Read only these channels. A row is then left out only if it lacks one of them.

        Raises:
            NotFoundError: If the index has no such series.
            InputError: If the series has no rows at those times, or `length` would count from a time in a gap.
        """
        if all(hasattr(series, field) for field in ("series", "start", "end")):
            if start is not None or end is not None:
                raise InputError("a match has its own start and end", "pass its series to read other times")
            series, start, end = series.series, series.start, series.end if length is None else None

        def read(snapshot: Snapshot, session: Session) -> Stretch:
            index = self._definition = snapshot.index
            chosen = channel_positions(index, channels)
            layout = snapshot.searchable(chosen).layout
            positions = filters.stretch_positions(layout, series, start, end, length)
            times = index.source.time_type.values(layout.times_at(positions))
            values = layout.values_between(positions[:1], positions[-1:] + 1)[:, chosen or slice(None)]
            key = index.source.key_type.value(series)
            return Stretch(index.table_identity, key, times[0], times[-1], times, values, channel_names(index, chosen))

        return with_snapshot(self._host, self.name, read)

    def normalised(self, values: ArrayLike | Stretch, *, channels: str | Sequence[str] | None = None) -> Floats:
        """Normalise a query or a stretch as a search does before it compares them.

        Args:
            values: Anything that `nearest` takes as a query.
            channels: The channels that the search compares, if not all.

        Returns:
            An array of [length, channels].
        """

        def normalise(snapshot: Snapshot, session: Session) -> Floats:
            chosen, scale = channel_positions(snapshot.index, channels), snapshot.scale
            array = as_query(values, snapshot.index, chosen)
            return engine.normalised(array, snapshot.spec, None if scale is None else scale[chosen or slice(None)])

        return with_snapshot(self._host, self.name, normalise)

    def add_pattern(self, name: str, query: ArrayLike | Stretch, **options: Unpack[SearchOptions]) -> None:
        """Save a search. From the next refresh on, `occurrences` has each of its matches once, past ones included.

        Args:
            name: The pattern's name within this index.
            query: As for `nearest`.
            **options: As for `nearest`, without `exclude`. `max_distance` is required.

        Raises:
            AlreadyExistsError: If the index has a different pattern of that name.
            InputError: If the query or an option is not valid.
        """
        with self._host.session() as session:
            patterns.add(session, catalog.read_state(session, self.name), name, query, _repeatable(options))

    def drop_pattern(self, name: str, *, if_exists: bool = False) -> None:
        """Drop a standing pattern and its occurrences.

        Args:
            name: The pattern's name.
            if_exists: Whether to do nothing if there is no such pattern.
        """
        with self._host.session() as session:
            patterns.drop(session, self.name, name, if_exists=if_exists)

    def patterns(self) -> Rows[Pattern]:
        """List the index's standing patterns."""
        with self._host.session() as session:
            return patterns.listed(session, self.name)

    def occurrences(self, pattern: str | None = None) -> Rows[Occurrence]:
        """List the matches of standing patterns as of the last refresh, in order of their starts.

        Args:
            pattern: The name of one pattern. The default is all of them.
        """
        with self._host.session() as session:
            return patterns.occurrences(session, catalog.read_state(session, self.name), pattern)

    def refresh(self) -> Refreshed:
        """Fold the pending changes into the stored segments. Searches are exact without this, but slow down."""
        with self._host.session() as session:
            return Refreshed("index", self.name, self._refresh(session))

    def rebuild(self) -> None:
        """Build the index afresh, and measure the channels' deviations again."""
        with self._host.session() as session:
            self._refresh(session, rebuild=True)

    def _refresh(self, session: Session, *, rebuild: bool = False) -> Outcome:
        outcome = maintenance.refresh(self._host, session, self.name, wait=True, rebuild=rebuild)
        if self._definition and self._definition.time is None:  # The arrays may have a new shape.
            self._definition = self._read_definition(session)
        return outcome


def _repeatable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the names of a search's options, and turn iterators into lists, since a search may have to start again."""
    check_options(options, SearchOptions.__annotations__)
    return {name: list(value) if hasattr(value, "__next__") else value for name, value in options.items()}
