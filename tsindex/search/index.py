"""The handle on an index."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any, Unpack

from numpy.typing import ArrayLike

from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.postgres import indexes
from tsindex.postgres.changes import Refreshed
from tsindex.postgres.handle import Handle
from tsindex.postgres.session import Session
from tsindex.rows import Rows
from tsindex.search import engine, filters
from tsindex.search.attempts import with_view
from tsindex.search.refresh import refresh
from tsindex.search.results import Match, Stretch
from tsindex.search.searching import Search, SearchOptions, as_query
from tsindex.search.view import View


class Index(Handle[indexes.IndexState]):
    """Searches a table by shape. Every call answers for the table as the connection sees it at that moment."""

    def _read_definition(self, session: Session) -> indexes.IndexState:
        return indexes.state(session, self.name)

    @property
    def channels(self) -> list[str]:
        return self.definition.channels

    def nearest(self, query: ArrayLike | Stretch, k: int | None = 10, **options: Unpack[SearchOptions]) -> Rows[Match]:
        """The `k` series or windows nearest to `query`, which is [length, channels], best first."""
        return self.nearest_many([query], k, **options)[0]

    def nearest_many(
        self, queries: Iterable[ArrayLike | Stretch], k: int | None = 10, **options: Unpack[SearchOptions]
    ) -> list[Rows[Match]]:
        """The answer to each query, all from one state of the table."""
        if getattr(queries, "ndim", None) == 2 and len(self.channels) > 1:
            raise InputError("expected several queries, got one array of two dimensions", "nearest takes a single one")
        search = Search(list(queries), k, options, self._host)
        with self._host.session() as session:
            return with_view(session, self.name, lambda view: search.matches(view, session))

    def explain(
        self, query: ArrayLike | Stretch, k: int | None = 10, **options: Unpack[SearchOptions]
    ) -> Rows[engine.Stage]:
        """Run a search and give, for each stage, the candidates that reached it and that it left, and its time."""
        search, began = Search([query], k, options, self._host, explains=True), perf_counter()

        def stages(view: View) -> list[engine.Stage]:
            waited = perf_counter() - began
            planner = search.found(view, session)[0][1].stages
            count = planner[0].candidates if planner else 0
            return [engine.Stage("database", count, count, waited), *planner]

        with self._host.session() as session:
            return Rows(engine.Stage, with_view(session, self.name, stages))

    def stretch(self, series: Any = None, start: Any = None, end: Any = None, *, length: int | None = None) -> Stretch:
        """The rows of a series from `start` to `end`; or `length` rows from `start`, up to `end`, or its latest."""

        def read(view: View) -> Stretch:
            layout, source = view.layout, view.index.source
            positions = filters.stretch(layout, series, start, end, length)
            times = source.time_type.values(layout.times_at(positions))
            key = source.key_type.value(series)
            values = layout.values_between(positions[:1], positions[-1:] + 1)
            return Stretch(view.index.origin, key, times[0], times[-1], times, values)

        with self._host.session() as session:
            return with_view(session, self.name, read)

    def normalised(self, values: ArrayLike | Stretch) -> Floats:
        """`values` as the index compares them."""

        def scaled(view: View) -> Floats:
            return engine.normalised(as_query(values, view), view.spec, view.scale)

        with self._host.session() as session:
            return with_view(session, self.name, scaled)

    def refresh(self) -> Refreshed:
        """Fold pending changes into the stored segments. Searches are exact without this, but slow down."""
        with self._host.session() as session:
            return Refreshed("index", self.name, refresh(self._host, session, self.name, wait=True))

    def rebuild(self) -> None:
        """Build the index afresh, measuring the channels' deviations and the spacing of times again."""
        with self._host.session() as session:
            refresh(self._host, session, self.name, wait=True, rebuild=True)
