"""The handle on a model. Reading what it has published needs no kernels, so the methods that do import them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting import published
from tsindex.forecasting.results import Alert, Backtest, Episode, Event, Forecast, Paths
from tsindex.postgres import models
from tsindex.postgres.changes import Refreshed
from tsindex.postgres.columns import key_text
from tsindex.postgres.handle import Handle
from tsindex.postgres.session import Session
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.search.index import Index

Given = Mapping[Any, float] | None
Forced = Mapping[Any, ArrayLike] | None


class Model(Handle[models.StoredModel]):
    """Forecasts a table's series. Answers are as of the last refresh, and name series and totals alike."""

    def _read_definition(self, session: Session) -> models.StoredModel:
        return models.read(session, self.name)

    def forecast(
        self,
        horizon: int | None = None,
        level: float | None = None,
        *,
        given: Given = None,
        forced: Forced = None,
        series: Iterable[Any] | None = None,
    ) -> Rows[Forecast]:
        """The next `horizon` steps, with intervals of probability `level`. Both default to the model's own.

        `given` values are seen in the first step, and inform every series. `forced` ones are a what-if: a value for
        all steps, or a list with one for each, that is imposed and moves only descendants. Nothing is stored.
        """
        series = list(series) if isinstance(series, Iterator) else series
        with self._host.session() as session:
            is_plain = given is None and forced is None
            if is_plain and (rows := published.forecasts(session, self.name, horizon, level, series)) is not None:
                return rows
            from tsindex.forecasting.projected import Scenario, forecasts

            return forecasts(session, self.name, horizon, level, series, Scenario(given, forced))

    def covariance(
        self, series: Iterable[Any], horizon: int = 1, *, given: Given = None, forced: Forced = None
    ) -> Floats:
        """The covariance matrix of some series' forecasts, `horizon` steps ahead."""
        from tsindex.forecasting.projected import Scenario, covariance

        with self._host.session() as session:
            return covariance(session, self.name, series, horizon, Scenario(given, forced))

    def sample(
        self,
        paths: int,
        horizon: int | None = None,
        *,
        seed: int | None = None,
        given: Given = None,
        forced: Forced = None,
    ) -> Paths:
        """Futures drawn from the joint forecast."""
        from tsindex.forecasting.projected import Scenario, sample

        with self._host.session() as session:
            return sample(session, self.name, paths, horizon, seed, Scenario(given, forced))

    def backtest(
        self,
        start: Any = None,
        horizon: int | None = None,
        level: float | None = None,
        *,
        end: Any = None,
        series: Iterable[Any] | None = None,
    ) -> Backtest:
        """Forecast each time from `start` (default: the last third) at each horizon, from earlier readings alone.

        `series` chooses the rows to return; `.scores` always covers every series.
        """
        from tsindex.forecasting.backtest import backtest

        return backtest(self._host, self.name, start, end, horizon, level, series)

    def recent(self, steps: int, series: Iterable[Any] | None = None) -> dict[Any, tuple[list[Any], list[Any]]]:
        """The times and values of each series in the last `steps` before the forecasts."""
        with self._host.session() as session:
            return published.recent(session, self.name, steps, series)

    def graph(self) -> tuple[list[tuple[Any, Any, int]], list[list[Any]]]:
        """The edges and the groups, whether they were declared or learned."""
        with self._host.session() as session:
            return published.graph(session, self.name)

    def alerts(self, since: Any = None, until: Any = None, *, series: Iterable[Any] | None = None) -> Rows[Alert]:
        """What the monitor signalled between two times, oldest first."""
        with self._host.session() as session:
            return published.alerts(session, self.name, since, until, series)

    def episodes(
        self,
        alert: Alert | tuple[Any, Any],
        k: int = 5,
        *,
        index: "Index | str | None" = None,
        length: int = 12,
        after: int = 12,
        among: Iterable[Any] | None = None,
    ) -> Rows[Episode]:
        """The `k` earlier stretches most like the `length` rows up to an alert, or up to any (series, time).

        Each comes with the `after` rows that followed it. `index` defaults to one of windows over the same table.
        """
        from tsindex.forecasting.episodes import similar

        if not isinstance(alert, tuple | list) or len(alert) < 2:
            raise InputError(f"expected an alert or (series, time), got {alert!r}")
        return similar(self._host, self.name, alert[0], alert[1], index, k, length, after, among)

    def add_event(
        self,
        series: Any,
        start: Any,
        end: Any,
        *,
        shift: float = 0.0,
        factor: float = 1.0,
        sd: float = 0.0,
        label: str | None = None,
    ) -> int:
        """Record that from `start` until `end` a series reads `factor * usual + shift`, give or take `sd`.

        A closure is `factor=0`. Refreshes the model, and gives the event's id.
        """
        with self._host.session() as session, session.transaction():
            event = models.add_event(session, self.name, key_text(series), (start, end, shift, factor, sd), label)
        self.refresh()
        return event

    def drop_event(self, id: int) -> None:
        """Forget an event, and refresh the model."""
        with self._host.session() as session, session.transaction():
            models.drop_event(session, self.name, id)
        self.refresh()

    def events(self) -> Rows[Event]:
        with self._host.session() as session:
            return published.events(session, self.name)

    def refresh(self) -> Refreshed:
        """Take in what has changed, and issue new forecasts. It waits for another refresh, and raises any failure."""
        return self._refresh(rebuild=False)

    def rebuild(self) -> None:
        """Fit afresh to the table as it is now. What was learned from rows since deleted is lost."""
        self._refresh(rebuild=True)

    def _refresh(self, *, rebuild: bool) -> Refreshed:
        from tsindex.forecasting.refresh import refresh

        with self._host.session() as session:
            return Refreshed("model", self.name, refresh(self._host, session, self.name, wait=True, rebuild=rebuild))
