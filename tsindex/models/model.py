"""The handle on a model."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsindex import forecast, limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.models import backtest, converting, episodes, published, states
from tsindex.models.fit import Fit
from tsindex.models.refresh import refresh
from tsindex.models.results import Alert, Backtest, Episode, Event, Forecast, Paths
from tsindex.rows import Rows
from tsindex.search.index import Index
from tsindex.store import models
from tsindex.store.changes import Refreshed
from tsindex.store.columns import key_text
from tsindex.store.handle import Handle
from tsindex.store.session import Session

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
        if given is None and forced is None:
            with self._host.session() as session:
                if (rows := published.forecasts(session, self.name, horizon, level, series)) is not None:
                    return rows
        with self._host.session() as session, states.latest(session, self.name) as (model, fit):
            horizon, level = converting.horizon_and_level(model, horizon, level)
            if fit is None:
                return Rows(Forecast)
            places = fit.names.places(series, "series")
            limits.check("the number of forecast rows", horizon * len(places), limits.FORECAST_ROWS, "ask for fewer")
            marginals = _project(fit, horizon, given, forced).marginals
            places = [place for place in places if not np.isnan(marginals.mean[0, place])]
            columns = converting.columns(forecast.Marginals(*(field[:, places].T for field in marginals)), level)
            return converting.forecasts([fit.names.keys[place] for place in places], _times(fit, horizon), columns)

    def covariance(
        self, series: Iterable[Any], horizon: int = 1, *, given: Given = None, forced: Forced = None
    ) -> Floats:
        """The covariance matrix of some series' forecasts, `horizon` steps ahead."""
        with self._fit(horizon) as (fit, horizon):
            texts = [fit.names.texts[place] for place in fit.names.places(series, "the covariance")]
            limits.check("the number of series in a covariance", len(texts), limits.GIVEN_SERIES)
            return _project(fit, horizon, given, forced).covariance(texts, horizon)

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
        paths, seed = whole_number(paths, "paths", 1), None if seed is None else whole_number(seed, "seed", 0)
        with self._fit(horizon) as (fit, horizon):
            places, values = fit.names.places(None, "series"), _project(fit, horizon, given, forced).sample(paths, seed)
            return Paths([fit.names.keys[place] for place in places], _times(fit, horizon), values[:, :, places])

    @contextmanager
    def _fit(self, horizon: int | None) -> Iterator[tuple[Fit, int]]:
        with self._host.session() as session, states.latest(session, self.name) as (model, fit):
            if fit is None:
                raise InputError(f'model "{self.name}" has no readings to forecast from')
            yield fit, converting.horizon_and_level(model, horizon, None)[0]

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
        return backtest.backtest(self._host, self.name, start, end, horizon, level, series)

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
        index: Index | str | None = None,
        length: int = 12,
        after: int = 12,
        among: Iterable[Any] | None = None,
    ) -> Rows[Episode]:
        """The `k` earlier stretches most like the `length` rows up to an alert, or up to any (series, time).

        Each comes with the `after` rows that followed it. `index` defaults to one of windows over the same table.
        """
        if not isinstance(alert, tuple | list) or len(alert) < 2:
            raise InputError(f"expected an alert or (series, time), got {alert!r}")
        return episodes.similar(self._host, self.name, alert[0], alert[1], index, k, length, after, among)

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
        with self._host.session() as session:
            return Refreshed("model", self.name, refresh(self._host, session, self.name, wait=True))

    def rebuild(self) -> None:
        """Fit afresh to the table as it is now. What was learned from rows since deleted is lost."""
        with self._host.session() as session:
            refresh(self._host, session, self.name, wait=True, rebuild=True)


def _project(fit: Fit, horizon: int, given: Given, forced: Forced) -> forecast.Forecast:
    return fit.forecast(horizon, fit.names.by_text(given, "given"), fit.names.by_text(forced, "forced"))


def _times(fit: Fit, horizon: int) -> list[Any]:
    return fit.grid.values((fit.stop or 0) + np.arange(horizon))
