"""Keeping a model's stored incidents in step with its alerts, and notifying of what is news.

A refresh groups the alerts of the incidents that it could affect again, and matches the groups with the stored rows.
An incident thus keeps its id through replays and rebuilds, and each change in it is announced once.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from graphlib import TopologicalSorter
from math import isnan
from typing import Any, Literal, NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting import incidents, publish
from tsindex.forecasting.arrivals import Arrivals, Delivery
from tsindex.forecasting.buckets import Block
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.incidents import QUIET_STEPS, AlertGroup, Durations, TimedAlert
from tsindex.postgres.session import Session, fetcher, json_text
from tsindex.postgres.source import EARLIEST

# A silence that goes on opens an incident after the first of these many steps. If the series may be in a batch that is
# still to come, the incident is listed after the second, and is announced only once that batch is overdue.
_SILENCE_STEPS, _DOUBTFUL_SILENCE_STEPS = 12, 24
# What a correction brings to light is news if it ended no more than this many steps before the series' latest reading.
_RECENT_STEPS = 288

_fetch = fetcher("forecasting.incidents")

# What listeners know of an incident. `_announce` has the transitions, apart from those of a mute and of a refit.
_Announced = Literal[
    None,  # Nothing yet, since the incident is new, held or muted.
    "past",  # Nothing, since it was no news when it was found. That changes only if it escalates.
    "open",  # They were last told that it had opened or escalated.
    "closed",  # They were last told that it had closed, or it closed while it was muted.
    "withdrawn",  # It was open when it was withdrawn. It is announced again if it returns and is still open.
    "kept",  # A refit did not find it again. It stays on record as closed.
]


class _StoredIncident(NamedTuple):
    """A row of `tsindex._incidents`, whose comments describe the fields."""

    id: int | None
    series: str
    kind: str
    severity: str
    step: int
    ended: int | None
    alert_steps: list[int]
    is_held: bool
    announced: _Announced

    @property
    def is_withdrawn(self) -> bool:
        return self.is_held and self.ended is not None

    @property
    def was_never_listed(self) -> bool:
        return self.is_held and self.ended is None and self.announced is None

    @property
    def last_end(self) -> int:
        """The step at which it ended or, if it is open, at which it would end with no further alert."""
        return self.alert_steps[-1] + 1 if self.ended is None else self.ended


class _Mutes:
    """The incidents and the series that are muted. The feed as a whole is the series None."""

    def __init__(self, session: Session, model: StoredModel) -> None:
        rows = _fetch(session, "read_mutes", model.id)
        self._ids = {id for id, _, covers_series in rows if not covers_series}
        self._series = {series for _, series, covers_series in rows if covers_series}

    def cover(self, id: int | None, series: str | None) -> bool:
        return id in self._ids or series in self._series


class IncidentUpdate:
    """Watches the buckets that a refresh feeds to a model, and then stores its alerts and incidents.

    Args:
        session: The refresh's transaction.
        model: The model as it was read at the start of the refresh.
        before: The fit that the refresh goes on from, or None if it fits afresh.
        fit: The fit that the refresh makes.
        start: The first step that is fed from the table.
    """

    def __init__(
        self, session: Session, model: StoredModel, before: FitRecord | None, fit: FitRecord, start: int
    ) -> None:
        self._session, self._model, self._fit, self._start = session, model, fit, start
        self._grid = model.grid(fit)
        self._is_fresh, self._is_refit = before is None, before is None or before.origin is None
        self._is_renumbered = False  # The next two steps may find that the buckets have changed.
        self._before = self._arrivals = self._read_arrivals()
        if self._is_refit:
            self._renumber_incidents()
        rows = _fetch(session, "read_unsettled", model.id, start - QUIET_STEPS)
        self._stored = [_StoredIncident(*row) for row in rows]

        known = set(model.fit.series if model.fit else ())
        last_steps = np.array(
            [self._before.last_step(key) if key in known else EARLIEST for key in fit.series], np.int64
        )
        read_from = np.array([self._first_read(key) for key in fit.series], np.int64)
        self._delivery = Delivery(self._before, last_steps, read_from)
        self._durations = Durations(fit.series, self._earlier_alerts())

    def observe(self, block: Block, actual: Floats, profiles: Floats, signals: Iterable[Any]) -> None:
        """Take the next buckets that the model has been fed, with what `ModelState.feed` found in them."""
        block = block.between(self._start, block.stop)
        if count := len(block.values):
            self._delivery.observe(block.first, block.values[:, :, 0])
            self._durations.observe(block.first, actual[-count:], profiles[-count:], signals)

    def store(self, origin: int, oldest: int, has_seasons: bool, absent: set[str]) -> None:
        """Store what has been found up to `origin`, and delete the alerts and incidents from before step `oldest`.

        The records of the `absent` series wait as they are.
        """
        session, model, fit = self._session, self._model, self._fit
        alerts = [alert for alert in self._durations.alerts if alert.series not in absent]
        stored = [old for old in self._stored if old.series not in absent]
        publish.replace_alerts(session, model, fit, alerts, self._start, oldest, absent)
        self._arrivals = self._delivery.arrivals(fit.series, origin, self._grid, self._present(origin))
        self._store_arrivals()

        pairs, unmatched = _match(incidents.group(alerts, has_seasons), stored)
        revised = [(old, *self._revise(group, old)) for group, old in pairs]
        revised += [(old, *self._keep(old)) for old in unmatched if self._stays_on_record(old)]
        withdrawn = [old for old in unmatched if not self._stays_on_record(old)]
        revised += [(old, _hidden(old), []) for old in withdrawn if not old.was_never_listed]
        changes = [(row, news) for old, row, news in revised if row != old]
        announced = [old for old in withdrawn if old.announced == "open" and not self._mutes.cover(old.id, old.series)]
        self._notify([(old.id, "withdrawn") for old in announced])
        _fetch(session, "delete", model.id, json_text([old.id for old in withdrawn if old.was_never_listed]), oldest)
        if changes:
            ids = self._write([row for row, _ in changes])
            self._notify([(id, what) for id, (_, news) in zip(ids, changes, strict=True) for what in news])

    def _first_read(self, series: str) -> int:
        return max(self._start, self._fit.purged_until.get(series, EARLIEST))

    def _read_arrivals(self) -> Arrivals:
        old, model = self._model.fit, self._model
        if old is None or old.origin is None or old.layout != self._fit.layout:
            _fetch(self._session, "forget_feed", model.id)
            return Arrivals()
        if not (rows := _fetch(self._session, "read_arrivals", model.id)):
            return Arrivals(old.origin) if old.step == self._fit.step else Arrivals()
        arrivals, next_step = Arrivals(**json.loads(rows[0][0])), self._grid.number_at(rows[0][1])
        if not self._is_refit or (next_step == arrivals.origin + 1 and old.step == self._fit.step):
            return arrivals
        # The delays were counted in other steps. A live feed stays live, and what it had delivered is not new.
        self._is_renumbered = True
        return Arrivals(next_step, arrived=self._present(next_step), is_live=arrivals.is_live)

    def _renumber_incidents(self) -> None:
        """Move each stored incident to the steps that its times now have, as after a change of the model's step."""
        moved, has_clock = [], self._grid.time_type.is_clock
        _fetch(self._session, "delete_of_other_clock", self._model.id, has_clock)
        for *fields, opened, closed in _fetch(self._session, "read_with_times", self._model.id):
            old, step = _StoredIncident(*fields), self._grid.number_at(opened)
            ended = None if closed is None else self._grid.number_at(closed)
            if (step, ended) != (old.step, old.ended):
                moved.append(old._replace(step=step, ended=ended, alert_steps=[step][: len(old.alert_steps)]))
        if moved:
            self._is_renumbered = True
            self._write(moved)

    def _present(self, origin: int) -> int:
        """Return the step that the server's clock is in, allowing for lateness. With no clock, that is the origin."""
        model, grid = self._model, self._grid
        return grid.number_at(model.now - int(model.lateness)) if grid.time_type.is_clock else origin

    def _store_arrivals(self) -> None:
        model, grid, arrivals = self._model, self._grid, self._arrivals
        has_delivered = self._delivery.has_new_readings
        if arrivals.origin <= EARLIEST:
            return
        # A feed that is not overdue yet is given the patience of its new steps.
        is_on_time = has_delivered or (self._is_renumbered and not _fetch(self._session, "is_overdue", model.id))
        deadline = arrivals.deadline(grid, model.now, int(model.lateness)) if is_on_time else None
        next_time, latest_time = self._instants([arrivals.origin + 1, arrivals.origin])
        _fetch(self._session, "store_arrivals", model.id, json_text(asdict(arrivals)), deadline, str(next_time))
        if has_delivered:
            closed = _fetch(self._session, "close_stop", model.id, arrivals.origin, str(latest_time))
            self._notify([(id, "closed") for (id,) in closed if not self._mutes.cover(id, None)])

    def _earlier_alerts(self) -> list[TimedAlert]:
        """Read those alerts of the stored incidents that this refresh will not raise again."""
        wanted = {(old.series, s) for old in self._stored for s in old.alert_steps if s < self._first_read(old.series)}
        alerts = publish.read_timed_alerts(self._session, self._model, self._grid, sorted(wanted))
        for alert in alerts:
            alert.rewind(self._first_read(alert.series))
        return alerts

    def _revise(self, group: AlertGroup, old: _StoredIncident | None) -> tuple[_StoredIncident, list[str]]:
        """Return the row that an incident should now have, and the notifications to send."""
        lead, severity = group.lead, group.severity
        if old and old.severity == "major" and any(isnan(alert.actual) for alert in group.alerts):
            severity = "major"  # The reading that made it so has been purged.
        is_held = (old is None or old.is_held) and self._may_be_explained(group)
        ended = None if is_held or group.is_open_at(self._arrivals.final_until(lead.series) + 1) else group.ended
        announced: _Announced = old.announced if old else None if self._is_news(group, lead.step, ended) else "past"
        steps = [alert.step for alert in group.alerts]
        row = _StoredIncident(
            old and old.id, lead.series, lead.kind, severity, lead.step, ended, steps, is_held, announced
        )
        if is_held or (announced is None and _is_silent(group) and self._arrivals.is_awaited(lead.series)):
            return row, []
        if self._mutes.cover(row.id, row.series):  # It is announced after all if the mute ends while it is open.
            return row._replace(announced=announced if ended is None else "closed"), []

        is_news = announced == "withdrawn" or self._is_news(group, group.until - 1, ended)
        has_escalated = is_news and old is not None and old.severity != severity == "major"
        announced, news = _announce(announced, is_open=ended is None, is_news=is_news, has_escalated=has_escalated)
        return row._replace(announced=announced), news

    def _stays_on_record(self, old: _StoredIncident) -> bool:
        """Tell whether to keep an incident whose alerts are gone.

        A correction or an event shows that it did not happen. A refit only sees the same readings in another way, so a
        change of settings keeps every incident, and a rebuild or a reload keeps those that people have been told of.
        """
        if old.announced == "kept" or old.is_held or not self._is_refit:
            return old.announced == "kept"
        is_altered = self._model.before_alteration is not None or self._is_renumbered
        return is_altered or old.announced in ("open", "closed", "withdrawn")

    def _keep(self, old: _StoredIncident) -> tuple[_StoredIncident, list[str]]:
        is_told = old.announced == "open" and not self._mutes.cover(old.id, old.series)
        return old._replace(ended=old.last_end, announced="kept"), ["closed"] if is_told else []

    def _is_news(self, group: AlertGroup, step: int, ended: int | None) -> bool:
        """Tell whether what happened to an incident at `step` is worth a notification."""
        if self._before.origin == EARLIEST:
            return False
        seen = self._before.last_step(group.lead.series)
        if self._is_refit or (self._model.before_alteration and ended is not None):
            was_silent = group.lead.kind == "silent" and step <= self._before.origin
            return step > seen and not was_silent and (ended is None or not self._is_fresh)
        return ended is None or ended > (self._before.origin if seen == EARLIEST else seen) - _RECENT_STEPS

    def _may_be_explained(self, group: AlertGroup) -> bool:
        """Tell whether readings that are still awaited could undo an incident, so that it should not open yet."""
        arrivals, series = self._arrivals, group.lead.series
        if _is_silent(group):
            doubtful = max(_DOUBTFUL_SILENCE_STEPS, arrivals.usual_lag(series))
            patience = doubtful if arrivals.is_awaited(series) else _SILENCE_STEPS
            return arrivals.origin - arrivals.last_step(series) <= patience
        of_parents, of_neighbourhood = self._final_steps
        final = of_neighbourhood if group.severity == "minor" else of_parents
        return group.lead.step > final.get(series, arrivals.origin)

    @cached_property
    def _final_steps(self) -> tuple[dict[str, int], dict[str, int]]:
        """The last step that each series' parents have all reported, and likewise all those that it is regressed on.

        A major incident waits only for the parents, since the others move a forecast too little to undo it.
        """
        arrivals, graph = self._arrivals, self._model.graph(self._fit)
        if not any(map(arrivals.is_awaited, arrivals.behind)):
            return {}, {}
        names = [*self._fit.series, *graph.totals]
        number = {name: position for position, name in enumerate(names)}
        final = np.array([arrivals.final_until(name) for name in names], np.int64)
        # A total may be made of other totals, which must be settled before it.
        for name in TopologicalSorter(graph.totals).static_order():
            if members := graph.totals.get(name):
                final[number[name]] = final[[number[member] for member in members]].min()

        def least_over(pairs: list[Any], hops: int) -> dict[str, int]:
            sources, targets = np.array([(number[a], number[b]) for a, b in pairs], np.int64).reshape(-1, 2).T
            least: Ints = final.copy()
            for _ in range(hops):
                np.minimum.at(least, targets, least[sources])
            return dict(zip(names, least.tolist(), strict=True))

        parents = [edge[:2] for edge in graph.edges] + [(a, b) for group in graph.groups for a in group for b in group]
        links = parents + [tuple(pair) for pair in graph.neighbours]
        both_ways = links + [(b, a) for a, b in links]
        return least_over(parents, 1), least_over(both_ways, max(1, int(self._fit.options["hops"])))

    @cached_property
    def _mutes(self) -> _Mutes:
        return _Mutes(self._session, self._model)

    def _instants(self, steps: list[int]) -> list[Any]:
        return list(self._grid.instants(self._grid.labels(np.array(steps, np.int64))).tolist())

    def _write(self, rows: list[_StoredIncident]) -> list[int]:
        """Insert or update the rows, and return their ids."""
        opened = self._instants([row.step for row in rows])
        closed = self._instants([row.step if row.ended is None else row.ended for row in rows])
        records = [
            row._asdict() | {"opened": start, "closed": None if row.ended is None else end}
            for row, start, end in zip(rows, opened, closed, strict=True)
        ]
        inserted = _fetch(self._session, "write", self._model.id, self._grid.time_type.is_clock, json_text(records))
        ids = {(series, step, kind): id for id, series, step, kind in inserted}
        return [row.id or ids[row.series, row.step, row.kind] for row in rows]

    def _notify(self, notifications: list[tuple[Any, str]]) -> None:
        if notifications:
            _fetch(self._session, "notify", self._model.id, json_text(notifications))


def _announce(before: _Announced, *, is_open: bool, is_news: bool, has_escalated: bool) -> tuple[_Announced, list[str]]:
    """Return what listeners should now know of an incident, and the notifications that bring them up to date."""
    has_reopened = is_news and is_open and before in ("closed", "withdrawn", "kept")
    if before is None or has_reopened or (before == "past" and has_escalated):
        news = ["opened"]
    elif before == "open":
        news = ["escalated"] if has_escalated else []
    else:
        return "closed" if before == "withdrawn" else before, []
    return ("open", news) if is_open else ("closed", [*news, "closed"])


def _hidden(old: _StoredIncident) -> _StoredIncident:
    """Withdraw an incident but keep its row. If its readings are loaded again, it has the same id and is no news."""
    announced = "withdrawn" if old.announced == "open" else old.announced
    return old._replace(ended=old.last_end, is_held=True, announced=announced)


def _is_silent(group: AlertGroup) -> bool:
    return group.lead.kind == "silent" and group.lead.ended is None


def _match(
    groups: list[AlertGroup], stored: list[_StoredIncident]
) -> tuple[list[tuple[AlertGroup, _StoredIncident | None]], list[_StoredIncident]]:
    """Pair each group with the stored incident that opened at the same step, or else with one that it overlaps.

    Also return the stored incidents that are left over.
    """
    left = {(old.series, old.step): old for old in stored}
    exact = [left.pop((group.lead.series, group.lead.step), None) for group in groups]
    similar = defaultdict(list)
    for old in left.values():
        similar[old.series, old.severity == "sensor"].append(old)
    pairs = []
    for group, match in zip(groups, exact, strict=True):
        candidates = similar[group.lead.series, group.is_fault]
        if match is None and (match := next((old for old in candidates if _overlap(group, old)), None)):
            candidates.remove(match)
        pairs.append((group, match))
    matched = {old.id for _, old in pairs if old}
    return pairs, [old for old in stored if old.id not in matched]


def _overlap(group: AlertGroup, old: _StoredIncident) -> bool:
    # New trouble soon after a withdrawn incident must not inherit its mute or its acknowledgement.
    margin = 0 if old.is_withdrawn else QUIET_STEPS
    return group.is_open_at(old.step) and group.lead.step < old.last_end + margin


def check_feed(session: Session, model: StoredModel) -> None:
    """Open an incident if the model's feed was live and its next readings are overdue, unless one is open already."""
    for (id,) in _fetch(session, "open_stop", model.id, model.now):
        if not _Mutes(session, model).cover(id, None):
            _fetch(session, "notify", model.id, json_text([(id, "opened")]))


def read(session: Session, model: StoredModel, first: int, last: int) -> list[tuple[Any, ...]]:
    """Return the incidents that were open at some step from `first` to `last`, with steps in place of times."""
    return _fetch(session, "read", model.id, first, last)
