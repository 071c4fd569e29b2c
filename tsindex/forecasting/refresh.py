"""Fitting a model and keeping it current. Each refresh is one transaction, so a killed one leaves no trace."""

import json
from typing import Any
from uuid import uuid4

from tsindex.forecasting import backlog, checkpoints, definition, publishing, states
from tsindex.forecasting.adaptive import Alert
from tsindex.forecasting.backlog import Backlog
from tsindex.forecasting.fit import Fit
from tsindex.forecasting.learned import learn
from tsindex.postgres import changes, issues, models, upkeep
from tsindex.postgres.catalog import MODELS
from tsindex.postgres.history import History
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Host, Session
from tsindex.postgres.source import EARLIEST
from tsindex.progress import task

# Alerts further back than this are dropped.
_ALERT_STEPS = 100_000


def create(host: Host, name: str, arguments: dict[str, Any]) -> None:
    """Declare a model and fit it. `arguments` are those of `tsindex.create_model` in SQL."""
    with host.session() as session, MODELS.declared(session, name, json.dumps(arguments)):
        refresh(host, session, name, wait=True)


def refresh(host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False) -> changes.Outcome:
    """Bring a model up to date, and give the outcome. `rebuild` fits it afresh to the table as it is now."""
    watch = models.watch(session, name)
    if not upkeep.maintain(session, watch, wait=wait):
        return "busy"
    with session.transaction():
        if not MODELS.lock(session, name, watch, wait=wait):
            return "busy"
        ranges, spans = changes.claim(session, watch)
        model = models.read(session, name)
        work = None if rebuild else backlog.since_last_refresh(session, model, ranges, spans)
        has_advanced = _resume(host, session, model, work) if work else _start_afresh(host, session, model)
        MODELS.record(session, name)
    table_changed = bool(ranges.keys) or spans != []
    return "refreshed" if has_advanced or table_changed else "current"


def _resume(host: Host, session: Session, model: StoredModel, work: Backlog) -> bool:
    """Says whether the state changed. The progress may change without it, as when a bucket opens."""
    before, after = model.progress, work.progress
    assert before
    state_changes = work.goes_back or after.origin != before.origin or after.events != before.events
    if state_changes:
        after = _advance(host, session, model, work)
    if after != before:
        models.save_progress(session, model.id, before, after)
    return state_changes


def _start_afresh(host: Host, session: Session, model: StoredModel) -> bool:
    """Says whether there were enough readings to begin."""
    models.drop_progress(session, model.id)
    work = backlog.from_scratch(session, model)
    if work is None:
        _forget_from(session, model, EARLIEST)
        return False
    models.start_progress(session, model.id, _advance(host, session, model, work))
    return True


def _forget_from(session: Session, model: StoredModel, step: int) -> None:
    History(session, model.id).rewind(step)
    issues.replace_alerts(session, model.id, EARLIEST, step, model.source.time_type.is_clock, [])


def _advance(host: Host, session: Session, model: StoredModel, work: Backlog) -> Progress:
    """Replay from the start of `work` up to its origin, and issue forecasts from there."""
    progress, origin = work.progress, work.progress.origin
    version = str(uuid4())
    if origin is None:
        _forget_from(session, model, work.start)
        return progress._replace(version=version, issue=None, readings=0)
    History(session, model.id).rewind(work.start)
    if model.edges == "learn" and progress.learned is None:
        progress = progress._replace(learned=learn(host, session, model, progress))
    is_first_here = not states.is_remembered(model.id)
    fit, was_replayed = states.restore(session, model, progress, work.start)
    window = definition.window_ticks(model, fit.grid) / fit.grid.step.ticks
    wanted = checkpoints.wanted_steps(origin, progress.replay_from, window, close=was_replayed and not work.goes_back)
    alerts = _feed(session, model, fit, progress, range(work.start, origin + 1), wanted)
    publishing.replace_alerts(session, model, fit.grid, alerts, origin - _ALERT_STEPS, work.start)
    if fit.stop is None:
        return progress._replace(version=version, origin=None, issue=None)
    issue = publishing.issue(session, model, fit, fit.stop)
    if is_first_here:
        states.leave_for_next_process(model.id, version, fit)
    states.remember(model.id, version, fit)
    return progress._replace(version=version, origin=fit.stop - 1, issue=issue, readings=fit.readings)


def _feed(
    session: Session, model: StoredModel, fit: Fit, progress: Progress, steps: range, wanted: list[int]
) -> list[Alert]:
    """Feed the table's buckets to `fit`, journal them, and leave the `wanted` checkpoints. Gives the recent alerts."""
    history = History(session, model.id)
    reader = definition.reader_for(session, model, fit.grid, progress.series)
    alerts: list[Alert] = []
    with task(f"fitting {model.name}", 1.0) as advance:
        done = 0.0
        for block in checkpoints.cut_at(wanted, reader.walk(steps.start, steps.stop, fit.last_filled)):
            if fit.stop is not None and any(fit.stop <= step <= block.first for step in wanted):
                history.add_checkpoint(fit.stop, fit.arrays())
            if block.stop > progress.replay_from:
                history.add_to_journal(block.first, block.values)
            raised, _ = fit.feed(block)
            alerts += [alert for alert in raised if alert.step >= steps.stop - 1 - _ALERT_STEPS]
            share = (1 - done) * len(block.values) / (steps.stop - block.first)
            advance(share)
            done += share
    history.prune(wanted)
    return alerts
