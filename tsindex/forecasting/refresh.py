"""Fitting a model and keeping it current.

A refresh claims the table's changes, applies the `deletions` among them, and asks `planning` for the first step that
changed. It recovers the state before that step from the `checkpoints`, feeds it the table's `buckets` up to the new
origin, and has the results stored by `publish` and `incident_log`. All this is one transaction, so a refresh that is
killed leaves no trace.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any
from uuid import uuid4

import numpy as np

from tsindex import progress
from tsindex.errors import AccessError, InputError, NotFoundError
from tsindex.forecasting import (
    alterations,
    backfills,
    catalog,
    checkpoints,
    coefficients,
    history,
    incident_log,
    interventions,
    key_columns,
    planning,
    publish,
    renames,
)
from tsindex.forecasting.buckets import Block
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import CHECKPOINT_STEPS, Checkpoints, Journal
from tsindex.forecasting.deletions import Deletions, drop_deleted_actuals
from tsindex.forecasting.planning import NO_CHANGES, ChangedRanges, RefreshPlan
from tsindex.forecasting.state import ModelState
from tsindex.postgres import changes, upkeep
from tsindex.postgres.catalog import MODELS
from tsindex.postgres.session import Host, Session, json_text, query
from tsindex.postgres.source import EARLIEST, LATEST

# Alerts and incidents are kept for this many steps.
_ALERT_STEPS = 100_000
# A replay that is no longer than this leaves its checkpoints to a later refresh.
_SHORT_REPLAY_STEPS = 1_100


def create(host: Host, name: str, arguments: dict[str, Any]) -> None:
    """Declare a model and fit it. `arguments` are those of `tsindex.create_model` in SQL."""
    with host.session() as session:
        with MODELS.declared(session, name, json_text(arguments)):
            refresh(host, session, name, wait=True)
        MODELS.warn_of_failing_expressions(session, name)


def refresh(host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False) -> changes.Outcome:
    """Bring a model up to date.

    Args:
        host: The database handle, which has the cache and shares out the learning of a graph.
        session: The connection to work on.
        name: The model's name.
        wait: Whether to wait for another refresh of this model, instead of returning "busy".
        rebuild: Whether to fit afresh to the table as it is now.
    """
    try:
        watch, *known_watch = catalog.watch_ids(session, name)
    except NotFoundError:
        _erase_if_table_dropped(session, name)
        raise
    if not all(upkeep.maintain(session, each, wait=wait) for each in (watch, *known_watch)):
        return "busy"
    with session.transaction():
        if not MODELS.lock(session, name, watch, wait=wait):
            return "busy"
        # Claiming a table's changes keeps it from being altered, so the model is read after that.
        claimed, known_claimed = changes.claim(session, watch), None
        model = catalog.read_model(session, name)
        if model.known_watch:
            known_claimed = changes.claim(session, model.known_watch)
            model = catalog.read_model(session, name)

        model = renames.follow(session, model)
        # Once a total's name is free, a tenant could take it for a series, and so read its past forecasts.
        if removed_totals := model.as_fitted.totals.keys() - model.totals.keys():
            publish.delete_series(session, model, sorted(removed_totals))
        before = after = None if rebuild else model.resumable_fit()
        changed = known_changed = NO_CHANGES
        if before:
            changed = planning.changed_ranges(session, model.source, claimed, model.keys_of(before.series))
            if known_claimed:
                known_keys = model.known_keys_of(before.series)
                known_changed = planning.changed_ranges(session, model.known_source, known_claimed, known_keys)
            after = _update(host, session, model, before, changed, known_changed)
        if after is None:
            after = _fit_afresh(host, session, model, rebuild=rebuild)
            model = replace(model, fit=None)
        # Whatever renumbers a table's columns, such as a restore, also makes its rows count as unseen.
        if after and (claimed.unseen != [] or not after.column_numbers):
            after = after._replace(column_numbers=renames.column_numbers(session, model))
        catalog.save_fit(session, model, after)
        publish.delete_absent_series(session, model, at_once=rebuild)
        if rebuild and (after is None or after.origin is None):
            publish.delete_all(session, model.id)
        if model.before_alteration:
            session.fetch(query("forecasting.catalog.finish_alteration"), model.id)
        incident_log.check_feed(session, model)
        MODELS.record(session, name)
    has_advanced = after is not None and (before is None or after.version != before.version)
    return "refreshed" if has_advanced or changed.keys or known_changed.keys else "current"


def alter(host: Host, name: str, arguments: dict[str, Any]) -> None:
    """Change a model's settings and refresh it. `arguments` are those of `tsindex.alter_model` in SQL."""
    with host.session() as session, session.transaction():
        unused = session.value(query("forecasting.catalog.alter"), name, json_text(arguments))
        refresh(host, session, name, wait=True)
        MODELS.warn_of_failing_expressions(session, name)
        if unused:
            session.fetch(query("forecasting.catalog.unwatch"), unused)


def forget(host: Host, session: Session, name: str, series: Any) -> None:
    """Refresh a model, and erase one of its series."""
    with session.transaction():
        earlier = catalog.read_model(session, name).fit
        refresh(host, session, name, wait=True)
        model = catalog.read_model(session, name)
        texts = publish.absent_series(session, model).union(*(fit.series for fit in (earlier, model.fit) if fit))
        key = model.names(sorted(texts)).texts_of([series])[0]
        if key in model.totals:
            raise InputError(f"total {key!r} is fixed by its members, so it cannot be forgotten", "forget a member")
        publish.delete_series(session, model, [key])
        if model.fit and key in model.fit.series:
            deletions = Deletions(session, model, model.fit)
            deletions.forget(key)
            plan = RefreshPlan(deletions.fit, planning.next_step(deletions.fit))
            catalog.save_fit(session, model, _Advance(host, session, model, deletions.fit, plan).run())


def _erase_if_table_dropped(session: Session, name: str) -> None:
    """Delete all that a model has made of its table's readings, if the table is gone. Its definition stays."""
    with suppress(AccessError), session.transaction():
        if model_id := session.value(query("forecasting.catalog.erase_if_table_dropped"), name):
            publish.delete_all(session, model_id)


def _update(
    host: Host,
    session: Session,
    model: StoredModel,
    before: FitRecord,
    changed: ChangedRanges,
    known_changed: ChangedRanges,
) -> FitRecord | None:
    """Bring an existing fit up to date. Return None if the model has to be fitted afresh instead."""
    if not alterations.has_same_buckets(session, model, before):
        return None
    if not model.has_same_rows:
        if not alterations.may_have_lost_rows(session, model, before, changed):
            return None
        before = before._replace(waiting=True)
    if changed.keys:  # The series take turns to be checked.
        key = changed.keys[(before.origin or 0) % len(changed.keys)]
        key_columns.check(session, model, key, key_columns.FEW_ROWS)
    deletions = Deletions(session, model.as_fitted, before)
    every_change, changed = changed, deletions.apply(changed)
    if model.known_watch == model.as_fitted.known_watch:
        known_changed = deletions.apply_known(known_changed)
    fit: FitRecord | None = deletions.fit
    if not model.has_same_state:
        fit = alterations.convert(host, session, model, deletions.fit)
    fit = fit and planning.with_revised_timetable(
        session, model, fit, changed, has_replaced_rows=deletions.has_replaced_rows
    )
    if fit:
        fit, changed = backfills.learn(session, model, fit, changed)
    if fit is None:
        return None
    plan = planning.plan_update(session, model, fit, changed, known_changed)
    after = plan.fit
    has_learned_nothing = fit.origin is None and after != before and not Checkpoints(session, model).stops()
    if has_learned_nothing and model.reader(session, after).first_filled() is not None:
        return None  # Nothing that the model has assumed needs to stay, now that there are readings to judge by.
    if after.origin is not None and after.origin + 1 < after.replay_from:
        return None  # No checkpoint is old enough to reach the new origin.
    history.Actuals(session, model, after).reread(every_change, plan.start)
    has_moved = (after.version, after.origin, after.events) != (before.version, before.origin, before.events)
    if has_moved or plan.is_replay or plan.changes_forecasts:
        return _Advance(host, session, model, fit, plan).run()
    return after


def _fit_afresh(host: Host, session: Session, model: StoredModel, *, rebuild: bool) -> FitRecord | None:
    """Fit the model to the whole table. Return None if there are too few readings to begin."""
    catalog.save_fit(session, model, None)
    Checkpoints(session, model).delete_after(EARLIEST)
    Journal(session, model).delete_from(EARLIEST)
    coefficients.delete(session, model)
    plan = planning.plan_first_fit(session, model)
    if model.fit and (plan is None or plan.fit.origin is None):
        publish.begin_absence_of_all(session, model, model.fit)
    if plan is None:
        return None
    old = model.as_fitted
    if model.fit and model.fit.events and model.step != old.step and model.adds_up and old.adds_up:
        model = interventions.with_shifts_for_step(session, model, model.fit, plan.fit)
        plan = plan._replace(fit=plan.fit._replace(events=model.events))
    if model.edges == "learn" and plan.fit.origin is not None:
        from tsindex.forecasting.structure.learning import learn_for_model

        plan = plan._replace(fit=plan.fit._replace(learned=learn_for_model(host, session, model, plan.fit)))
    if model.fit and (gone := set(model.fit.series).difference(plan.fit.series)):
        publish.begin_absences(session, model, sorted(gone))
    if not rebuild:
        plan = _keeping_purged_alerts(session, model, plan)
    return _Advance(host, session, model, None, plan).run()


def _keeping_purged_alerts(session: Session, model: StoredModel, plan: RefreshPlan) -> RefreshPlan:
    """Start a fresh fit of the same buckets at the first reading, so that earlier alerts and incidents stay."""
    old, new = model.fit, plan.fit
    if old is None or not model.has_same_values or (old.layout, old.step) != (new.layout, new.step):
        return plan
    first = new.first_step
    if first is None or model.grid(old).edge_instant(first) != model.grid(new).edge_instant(first):
        return plan
    keys = model.keys_of(new.series)
    drop_deleted_actuals(session, model, new, keys, np.full(len(keys), EARLIEST), np.full(len(keys), first - 1))
    return plan._replace(start=first)


class _Advance:
    """Feeds the steps of a plan to the model, stores what recovering them will need, and publishes the results."""

    def __init__(
        self, host: Host, session: Session, model: StoredModel, before: FitRecord | None, plan: RefreshPlan
    ) -> None:
        self._host, self._session, self._model, self._plan = host, session, model, plan
        self._checkpoints, self._journal = Checkpoints(session, model), Journal(session, model)
        self._first_unseen = planning.next_step(before) if before else EARLIEST
        self._has_had_readings = before is None or before.origin is not None
        self._incidents = incident_log.IncidentUpdate(session, model, before, plan.fit, plan.start)
        self._stale_after = plan.fit.stale_after
        if plan.is_replay:
            self._stale_after = plan.start if self._stale_after is None else min(plan.start, self._stale_after)

    def run(self) -> FitRecord:
        """Do the work, and return the new record of the fit."""
        session, model, (fit, start, is_replay, _) = self._session, self._model, self._plan
        fit = fit._replace(version=str(uuid4()), issue=None)
        state = None if fit.origin is None else checkpoints.take_cached_state(self._host, model, self._plan.fit, start)
        wanted = None
        if fit.origin is not None:
            close = state is None and not is_replay and self._first_unseen > EARLIEST
            state = state or self._checkpoints.load(fit, start)
            window_steps = model.replay_ticks(state.grid) / state.grid.step.ticks
            wanted = checkpoints.wanted_steps(fit.origin, fit.replay_from, window_steps, close=close)
            self._feed(state, fit.origin, [] if self._defers_checkpoints(state, fit.origin) else wanted)
        stop = start if state is None or state.stop is None else state.stop
        if stop < self._first_unseen:  # The latest readings have been deleted.
            self._journal.delete_from(stop)
            self._delete_stale_checkpoints()
        if wanted and self._stale_after is None:
            self._checkpoints.prune(wanted)
        has_seasons = state is not None and state.has_seasons
        absent = publish.end_absences(session, model, [*state.begun_series(), *model.totals] if state else [])
        if state is not None or self._has_had_readings:  # Otherwise the records of an empty table wait as they are.
            self._incidents.store(stop - 1, max(stop - 1 - _ALERT_STEPS, EARLIEST), has_seasons, absent)
        if model.keeps_alerts(fit):
            keys = model.keys_of(fit.series)
            drop_deleted_actuals(session, model, fit, keys, np.full(len(keys), start), np.full(len(keys), LATEST))

        fit = fit._replace(stale_after=self._stale_after)
        if state is None or state.stop is None:
            coefficients.delete(session, model)
            return fit._replace(origin=None, readings=0)
        known = model.known_values(session, fit, state.stop, model.horizon)
        run, begun = publish.store_forecasts(session, model, fit, state, state.forecast(model.horizon, known).marginals)
        coefficients.store(session, model, fit, state)
        awaited = sorted(model.graph(fit).series.union(state.series_with_events_ahead()).difference(begun))
        checkpoints.cache_state(self._host, model, fit.version, state)
        return fit._replace(origin=state.stop - 1, issue=run, readings=state.readings, awaited=awaited)

    def _defers_checkpoints(self, state: ModelState, origin: int) -> bool:
        """Tell whether to leave the checkpoints that a late reading has outdated until the next one is due anyway.

        Rewriting them at once, or even deleting them, would cost many times the WAL of the rest of the refresh.
        """
        is_short = state.stop is None or origin - state.stop <= _SHORT_REPLAY_STEPS
        is_due = origin // CHECKPOINT_STEPS != (self._first_unseen - 1) // CHECKPOINT_STEPS
        return self._plan.is_replay and is_short and not is_due and self._plan.fit.replay_from <= self._first_unseen

    def _feed(self, state: ModelState, origin: int, checkpoint_steps: list[int]) -> None:
        """Feed `state` from the journal up to the plan's start, and then from the table."""
        start, series = self._plan.start, len(self._plan.fit.series)
        journal = self._journal.blocks(EARLIEST if state.stop is None else state.stop, start, series)
        # The table is read lazily, once the journal has brought the state up to `start`.
        blocks = chain(journal, self._read_and_journal(state, origin))
        with progress.task(f"fitting {self._model.name}", 1.0) as report:
            done = 0.0
            for block in chain.from_iterable(block.split_at(checkpoint_steps) for block in blocks):
                if state.stop is not None and any(state.stop <= step <= block.first for step in checkpoint_steps):
                    self._delete_stale_checkpoints()
                    if state.stop not in self._checkpoints.stops():
                        self._checkpoints.save(state)
                raised, actual, profiles = state.feed(block)
                alerts = [alert for alert in raised if alert.step >= max(start, origin - _ALERT_STEPS)]
                self._incidents.observe(block, actual, profiles, alerts)
                share = (1 - done) * len(block.values) / (origin + 1 - block.first)
                report(share)
                done += share

    def _read_and_journal(self, state: ModelState, origin: int) -> Iterator[Block]:
        """Yield the table's buckets from the plan's start to the origin, and keep those that a replay may need."""
        fit, start = self._plan.fit, self._plan.start
        reader = self._model.reader(self._session, fit)
        actuals = history.Actuals(self._session, self._model, fit)
        blocks = actuals.recorded(reader.walk(start, origin + 1, state.last_filled), start, state.targets_of)
        for block in map(state.without_purged, blocks):
            if start < self._first_unseen:
                if self._journal.overwrite(start, block):
                    self._delete_stale_checkpoints()  # They have seen a reading that is now deleted.
            elif block.stop > fit.replay_from:
                self._journal.append(block.between(fit.replay_from, block.stop))
            start = block.stop
            yield block

    def _delete_stale_checkpoints(self) -> None:
        if self._stale_after is not None:
            self._checkpoints.delete_after(self._stale_after)
            self._stale_after = None
