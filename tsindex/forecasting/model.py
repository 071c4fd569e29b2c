"""The handle on a model.

Reading what a refresh has published needs no compiled code. The methods that do need it import their modules late.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import key_text, whole_number
from tsindex.arrays import Floats
from tsindex.errors import InputError, NotFoundError
from tsindex.forecasting import catalog, incident_log, publish, results
from tsindex.forecasting.catalog import StoredModel
from tsindex.forecasting.grid import Step, grid_of
from tsindex.forecasting.results import Alert, Backtest, Coefficient, Episode, Event, ForecastRow, Incident, Paths
from tsindex.postgres.catalog import Handle
from tsindex.postgres.changes import Refreshed
from tsindex.postgres.columns import length_text
from tsindex.postgres.session import Session, json_text, query
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.search.index import Index

Given = Mapping[Any, float] | None
Forced = Mapping[Any, ArrayLike] | None
Known = Mapping[str, ArrayLike | Mapping[Any, ArrayLike]] | None


class Model(Handle[StoredModel]):
    """Forecasts the series of a table. Answers are as of the last refresh, and a total is named like a series."""

    def _read_definition(self, session: Session) -> StoredModel:
        """Read the settings that go with the published results, or a tenant's part of them."""
        return catalog.read_model(session, self.name, for_tenants=True).as_fitted

    def forecast(
        self,
        horizon: int | None = None,
        level: float | None = None,
        *,
        given: Given = None,
        forced: Forced = None,
        known: Known = None,
        series: Iterable[Any] | None = None,
    ) -> Rows[ForecastRow]:
        """Forecast the steps after the latest reading. Nothing is stored.

        Args:
            horizon: The number of steps. The default is the model's own.
            level: The probability of each interval. The default is the model's own.
            given: Values that have already been seen in the first step, by series. They inform every other series.
            forced: Values to impose, by series: one for all steps, or a list with one for each step. They move only
                the series' descendants.
            known: Values to assume for the model's known columns, by column: one for all steps, a list for the first
                steps, or a mapping from series to either. The table supplies the rest.
            series: The series and totals to return. The default is all of them.

        Returns:
            A row for each series and step.
        """
        series = list(series) if isinstance(series, Iterator) else series
        with self._host.session() as session:
            is_plain = given is None and forced is None and known is None
            if is_plain and (rows := self._published_forecasts(session, horizon, level, series)) is not None:
                return rows
            from tsindex.forecasting.scenarios import Scenario

            return Scenario(self._host, session, self.name, given, forced, known).forecasts(horizon, level, series)

    def _published_forecasts(
        self, session: Session, horizon: int | None, level: float | None, series: Iterable[Any] | None
    ) -> Rows[ForecastRow] | None:
        """Read forecasts from the latest run. Return None if it does not hold them."""
        model = self._read_definition(session)
        horizon, level = model.horizon_and_level(horizon, level)
        fit = model.fit_with_readings()
        if fit is None or fit.origin is None or horizon > model.horizon or level != model.level:
            return None
        names = model.names(fit.series)
        texts = names.texts_of(series)
        limits.check("the number of forecast rows", horizon * len(texts), limits.FORECAST_ROWS, "ask for fewer")
        found, columns = publish.read_forecasts(session, model, fit.issue, texts, horizon)
        times = model.grid(fit).values(fit.origin + 1 + np.arange(horizon))
        return results.forecast_rows([names.key[text] for text in found], times, columns) if found else None

    def covariance(
        self,
        series: Iterable[Any],
        horizon: int = 1,
        *,
        given: Given = None,
        forced: Forced = None,
        known: Known = None,
    ) -> Floats:
        """Return the covariance matrix of the forecasts for one step.

        Args:
            series: The series and totals, in the order of the matrix's rows.
            horizon: How many steps ahead that step lies.
            given: As for `forecast`.
            forced: As for `forecast`.
            known: As for `forecast`.
        """
        from tsindex.forecasting.scenarios import Scenario

        with self._host.session() as session:
            return Scenario(self._host, session, self.name, given, forced, known).covariance(series, horizon)

    def sample(
        self,
        paths: int,
        horizon: int | None = None,
        *,
        seed: int | None = None,
        given: Given = None,
        forced: Forced = None,
        known: Known = None,
    ) -> Paths:
        """Draw possible futures from the joint forecast of all series.

        Args:
            paths: The number of futures.
            horizon: The number of steps in each. The default is the model's own.
            seed: A number that makes the draws repeatable.
            given: As for `forecast`.
            forced: As for `forecast`.
            known: As for `forecast`.
        """
        from tsindex.forecasting.scenarios import Scenario

        with self._host.session() as session:
            return Scenario(self._host, session, self.name, given, forced, known).sample(paths, horizon, seed)

    def backtest(
        self,
        start: Any = None,
        horizon: int | None = None,
        level: float | None = None,
        *,
        end: Any = None,
        series: Iterable[Any] | None = None,
    ) -> Backtest:
        """Fit afresh through the table, and forecast each time at each horizon from earlier readings alone.

        Args:
            start: The first time to forecast. By default the last third of the table is tested.
            horizon: The number of steps ahead. The default is the model's own.
            level: The probability of each interval. The default is the model's own.
            end: The last time to forecast.
            series: The series and totals whose rows to return. The scores always cover all of them.

        Returns:
            The forecasts beside what happened, with `.scores`, `.alerts` and `.incidents`.
        """
        from tsindex.forecasting.backtest import backtest

        return backtest(self._host, self.name, start, end, horizon, level, series)

    def recent(self, steps: int, series: Iterable[Any] | None = None) -> dict[Any, tuple[list[Any], list[Any]]]:
        """Return the times and values of each series just before its forecasts.

        Args:
            steps: How many buckets to return.
            series: The series and totals. The default is all of them.
        """
        from tsindex.forecasting import sums
        from tsindex.forecasting.adaptive import Network, Settings

        steps = whole_number(steps, "steps", 1)
        with self._host.session() as session:
            model = self._read_definition(session)
            fit = model.fit_with_readings()
            if fit is None or fit.origin is None or not fit.series:  # A tenant may have no series yet.
                return {}
            limits.check("the number of recent values", steps * len(fit.series), limits.FORECAST_ROWS)
            grid, names = model.grid(fit), model.names(fit.series)
            start, stop = fit.origin + 1 - steps, fit.origin + 1
            values = sums.read_targets(model.reader(session, fit), start, stop, Settings.from_json(fit.options))
        values = Network(fit.series, totals=model.totals).with_totals(values)
        times = grid.values(np.arange(start, stop))
        return {names.keys[i]: (times, results.with_none_for_nan(values[:, i])) for i in names.positions(series)}

    def graph(self) -> tuple[list[tuple[Any, Any, int]], list[list[Any]]]:
        """Return the edges, as (parent, child, lag), and the groups, whether they were declared or learned."""
        with self._host.session() as session:
            model = catalog.read_model(session, self.name)
        graph = model.graph(model.fit if model.edges == "learn" else None)
        key = model.names(graph.series).key
        edges = [(key[parent], key[child], lag) for parent, child, lag in graph.edges]
        return edges, [[key[member] for member in group] for group in graph.groups]

    def coefficients(self, series: Iterable[Any] | None = None) -> Rows[Coefficient]:
        """Return the effect of each term, as of the latest forecasts.

        Args:
            series: The series. The default is all of them.
        """
        with self._host.session() as session:
            model = catalog.read_model(session, self.name).as_fitted
            if (fit := model.fit_with_readings()) is None:
                return Rows(Coefficient)
            names = model.names(fit.series)
            rows = session.fetch(query("forecasting.coefficients.read"), self.name, json_text(names.texts_of(series)))
        return Rows(Coefficient, (Coefficient(names.key[text], *rest) for text, *rest in rows))

    def alerts(self, since: Any = None, until: Any = None, *, series: Iterable[Any] | None = None) -> Rows[Alert]:
        """Return what the monitor has signalled, oldest first.

        Args:
            since: The earliest time.
            until: The latest time.
            series: The series. The default is all of them.
        """
        with self._host.session() as session:
            model = self._read_definition(session)
            if (fit := model.fit_with_readings()) is None:
                return Rows(Alert)
            grid, names = model.grid(fit), model.names(fit.series)
            first, last = grid.steps_between(since, until)
            wanted = set(names.texts_of(series))
            found = [
                (key, kind, step, grid.number_at(began), *sizes)
                for key, step, kind, began, *sizes in publish.read_alerts(session, model, first, last)
                if key in wanted
            ]
        return results.alert_rows(names.key, grid, found)

    def incidents(
        self,
        since: Any = None,
        until: Any = None,
        *,
        series: Iterable[Any] | None = None,
        severity: str | None = None,
        open_only: bool = False,
    ) -> Rows[Incident]:
        """Return the incidents that were under way at some time from `since` to `until`, oldest first.

        Args:
            since: The earliest time.
            until: The latest time.
            series: The series. The default is all of them, and the feed as a whole.
            severity: Only those that are "minor", "major" or "sensor".
            open_only: Whether to leave out those that have closed.
        """
        if severity not in (None, "minor", "major", "sensor"):
            raise InputError(f"severity must be minor, major or sensor, got {severity!r}")
        with self._host.session() as session:
            model = self._read_definition(session)
            if (fit := model.fit_with_readings()) is None:
                return Rows(Incident)
            grid, names = model.grid(fit), model.names(fit.series)
            first, last = grid.steps_between(since, until)
            wanted = {*names.texts_of(series), *([None] if series is None else [])}
            found = [
                row
                for row in map(Incident._make, incident_log.read(session, model, first, last))
                if row.series in wanted
                and severity in (None, row.severity)
                and (row.closed_at is None or not open_only)
            ]
        return results.incident_rows(names.key, grid, found)

    def acknowledge(self, id: int) -> None:
        """Record that the current role is dealing with an incident. That lapses if its severity changes.

        Args:
            id: The incident's id.
        """
        self._record_of_incident("acknowledge", id)

    def mute(self, id: int, duration: str | timedelta | None = None) -> None:
        """Stop the notifications of an incident.

        Args:
            id: The incident's id.
            duration: If it is given, such as "2 days", every incident of that series is muted for this long.
        """
        self._record_of_incident("mute", id, length_text(duration))

    def unmute(self, id: int) -> None:
        """End the mute of an incident, and any mute of its series.

        Args:
            id: The incident's id.
        """
        self._record_of_incident("unmute", id)

    def _record_of_incident(self, action: str, id: int, *arguments: str | None) -> None:
        with self._host.session() as session, session.transaction():
            session.fetch(query(f"forecasting.incidents.{action}"), self.name, str(id), *arguments)

    def episodes(
        self,
        alert: Alert | Incident | tuple[Any, Any],
        k: int = 5,
        *,
        index: "Index | str | None" = None,
        length: int = 12,
        after: int = 12,
        among: Iterable[Any] | None = None,
    ) -> Rows[Episode]:
        """Find the earlier stretches that are most like the run-up to an alert, with what followed each.

        Args:
            alert: An alert, an incident, or any (series, time).
            k: The number of stretches.
            index: An index of windows over the same table. The default is one that holds the target, if there is one.
            length: The number of rows in the run-up.
            after: The number of rows to return from after each stretch.
            among: The series to search. The default is all of them.

        Raises:
            NotFoundError: There is no suitable index.
        """
        from tsindex.search.index import Index

        if hasattr(alert, "opened_at"):  # It may also be a row of the view, which has numeric times apart.
            incident: Any = alert
            alert = incident.series, incident.opened_at or getattr(incident, "numeric_opened_at", incident.opened_at)
        if not isinstance(alert, tuple | list) or len(alert) < 2:
            raise InputError(f"expected an alert or (series, time), got {alert!r}")
        after = whole_number(after, "after", 1)
        with self._host.session() as session:
            model = catalog.read_model(session, self.name).as_fitted
            suitable = [name for (name,) in session.fetch(query("forecasting.catalog.window_indexes"), self.name)]
        chosen = index.name if isinstance(index, Index) else index or next(iter(suitable), None)
        if chosen is None or chosen not in suitable:
            missing = f"index {chosen!r}" if chosen else "index"
            hint = 'it needs match="windows" and the same table, series and time'
            raise NotFoundError(f'model "{self.name}" has no {missing} to search', hint)
        if (fit := model.fit_with_readings()) is None:
            raise InputError(f'model "{self.name}" has no readings')
        grid, searched = model.grid(fit), Index(self._host, chosen)
        bucket_end = grid.last_value(grid.step_holding(alert[1], "time"))
        run_up = searched.stretch(alert[0] if model.series else None, end=bucket_end, length=length)
        episodes = Rows(Episode)
        for match in searched.nearest(run_up, k, until=run_up.start, among=among):
            following = searched.stretch(match.series, start=match.end, length=after + 1)
            values = dict(zip(searched.channels, following.values[1:].T.tolist(), strict=True))
            episodes.append(Episode(*match, values, following.times[1:]))
        return episodes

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
        """Record a time during which a series reads `factor * usual + shift`, and refresh the model.

        If this role may record but not refresh, the next refresh applies the event.

        Args:
            series: The series at which the event happens.
            start: When it begins. A time without a zone is on the model's clock.
            end: When it ends, exclusive.
            shift: What it adds to the readings.
            factor: What it multiplies them by. A closure is 0.
            sd: The standard deviation of its effect.
            label: A note of your own.

        Returns:
            The event's id.
        """
        as_text = map(str, (start, end, shift, factor, sd))  # SQL checks them.
        with self._host.session() as session, session.transaction():
            event = session.value(query("forecasting.catalog.add_event"), self.name, key_text(series), *as_text, label)
            model = catalog.read_model(session, self.name).as_fitted
            began = session.value(query("forecasting.catalog.event_start"), event)
        if model.fit and model.grid(model.fit).number_at(began) < model.fit.replay_from:
            warnings.warn("the event began before the replay window, so call rebuild() to apply it all", stacklevel=2)
        self._refresh_if_allowed()
        return int(event)

    def drop_event(self, id: int) -> None:
        """Delete an event, and refresh the model if this role may.

        Args:
            id: The event's id, as `add_event` and `events` give it.
        """
        with self._host.session() as session, session.transaction():
            session.fetch(query("forecasting.catalog.drop_event"), self.name, str(id))
        self._refresh_if_allowed()

    def _refresh_if_allowed(self) -> None:
        with self._host.session() as session:
            is_allowed = session.value(query("forecasting.catalog.may_refresh"))
        if is_allowed:
            self.refresh()

    def events(self) -> Rows[Event]:
        """Return the recorded events, in order of their start."""
        with self._host.session() as session:
            model = self._read_definition(session)
            rows = session.fetch(query("forecasting.catalog.events"), self.name)
        keys = model.names(series for _, series, *_ in rows).key
        # Any step will do for turning instants into times, and the model may not know its own yet.
        as_time = grid_of(model.source.time_type.kind, Step(1), model.timezone).value_at
        events = (
            Event(id, keys[series], as_time(start), as_time(end), *rest) for id, series, start, end, *rest in rows
        )
        return Rows(Event, events)

    def refresh(self) -> Refreshed:
        """Take in what has changed, and publish new forecasts. It waits for another refresh, and raises any failure."""
        return self._refresh(rebuild=False)

    def rebuild(self) -> None:
        """Fit afresh to the table as it is now. What was learned from rows that have since been deleted is lost."""
        self._refresh(rebuild=True)

    def forget(self, series: Any) -> None:
        """Erase what the model has learned of one series, with its forecasts, alerts and incidents.

        The table is not changed. The series starts afresh if it gets new readings, and a rebuild learns from its old
        ones again.

        Args:
            series: The series.
        """
        from tsindex.forecasting.refresh import forget

        with self._host.session() as session:
            forget(self._host, session, self.name, series)

    def _refresh(self, *, rebuild: bool) -> Refreshed:
        from tsindex.forecasting.refresh import refresh

        with self._host.session() as session:
            return Refreshed("model", self.name, refresh(self._host, session, self.name, wait=True, rebuild=rebuild))
