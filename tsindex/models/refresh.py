"""Fitting a model and keeping it current. Each refresh is one transaction, so a killed one leaves no trace."""

import json
from typing import Any
from uuid import uuid4

from tsindex.forecast import Alert
from tsindex.models import backlog, checkpoints, definition, publishing, states
from tsindex.models.backlog import Backlog
from tsindex.models.learned import learn
from tsindex.progress import task
from tsindex.store import changes, issues, models
from tsindex.store.catalog import MODELS
from tsindex.store.history import History
from tsindex.store.models import Progress, StoredModel
from tsindex.store.session import Host, Session
from tsindex.store.source import EARLIEST

_ALERT_STEPS = 100_000


def create(host: Host, name: str, arguments: dict[str, Any]) -> None:
    """Declare a model and fit it. `arguments` are those of `tsindex.create_model` in SQL."""
    with host.session() as session, MODELS.declared(session, name, json.dumps(arguments)):
        refresh(host, session, name, wait=True)


def refresh(host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False) -> changes.Outcome:
    """Bring a model up to date, and give the outcome. `rebuild` fits it afresh to the table as it is now."""
    watch = models.watch(session, name)
    changes.maintain(session, watch)
    with session.transaction():
        if not MODELS.lock(session, name, watch, wait=wait):
            return "busy"
        ranges, spans = changes.claim(session, watch)
        model = models.read(session, name)
        before, work = model.progress, None
        if before and not rebuild and definition.can_resume(model, before):
            work = backlog.plan(session, model, before, backlog.changes_of(session, model, ranges, spans))
        # An origin that has fallen out of the replay window cannot be reached from any checkpoint.
        if work is None or (work.progress.origin is not None and work.progress.origin < work.progress.replay_from):
            models.drop_progress(session, model.id)
            before, work = None, backlog.from_scratch(session, model)
        advances = work is not None and (before is None or _differs(before, work))
        if work:
            after = _advance(host, session, model, work) if advances else work.progress
            if after != before:
                models.save_progress(session, model.id, before, after)
        else:
            _forget_from(session, model, EARLIEST)
        MODELS.record(session, name)
    return "refreshed" if advances or ranges.keys or spans != [] else "current"


def _differs(before: Progress, work: Backlog) -> bool:
    return work.goes_back or work.progress.origin != before.origin or work.progress.events != before.events


def _forget_from(session: Session, model: StoredModel, step: int) -> None:
    History(session, model.id).rewind(step)
    issues.replace_alerts(session, model.id, EARLIEST, step, model.source.time_type.is_clock, [])


def _advance(host: Host, session: Session, model: StoredModel, work: Backlog) -> Progress:
    """Replay from the start of `work` up to its origin, and issue forecasts from there."""
    progress, origin = work.progress, work.progress.origin
    history, version = History(session, model.id), str(uuid4())
    if origin is None:
        _forget_from(session, model, work.start)
        return progress._replace(version=version, issue=None, readings=0)
    history.rewind(work.start)
    if model.edges == "learn" and progress.learned is None:
        progress = progress._replace(learned=learn(host, session, model, progress))
    is_first_here = not states.is_remembered(model.id)
    fit, was_replayed = states.restore(session, model, progress, work.start)
    window = definition.window_ticks(model, fit.grid) / fit.grid.step.ticks
    wanted = checkpoints.wanted_steps(origin, progress.replay_from, window, close=was_replayed and not work.goes_back)
    reader = definition.reader_for(session, model, fit.grid, progress.series)
    alerts: list[Alert] = []
    with task(f"fitting {model.name}", 1.0) as advance:
        done = 0.0
        for block in checkpoints.cut_at(wanted, reader.walk(work.start, origin + 1, fit.last_filled)):
            if fit.stop is not None and any(fit.stop <= step <= block.first for step in wanted):
                history.add_checkpoint(fit.stop, fit.arrays())
            if block.stop > progress.replay_from:
                history.add_to_journal(block.first, block.values)
            alerts += [alert for alert in fit.feed(block)[0] if alert.step >= origin - _ALERT_STEPS]
            share = (1 - done) * len(block.values) / (origin + 1 - block.first)
            advance(share)
            done += share
    history.prune(wanted)
    publishing.replace_alerts(session, model, fit.grid, alerts, origin - _ALERT_STEPS, work.start)
    if fit.stop is None:
        return progress._replace(version=version, origin=None, issue=None)
    issue = publishing.issue(session, model, fit, fit.stop)
    if is_first_here:
        states.leave_for_next_process(model.id, version, fit)
    states.remember(model.id, version, fit)
    return progress._replace(version=version, origin=fit.stop - 1, issue=issue, readings=fit.readings)
