"""Fitting a model and keeping it current. Each refresh is one transaction, so a killed one leaves no trace."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from tsindex.buckets.grid import Grid
from tsindex.buckets.reading import Block
from tsindex.forecast import Alert
from tsindex.models import backlog, converting, states
from tsindex.models.backlog import Backlog
from tsindex.models.fit import Fit, can_resume
from tsindex.models.learned import learn
from tsindex.progress import task
from tsindex.store import changes, issues, models
from tsindex.store.catalog import MODELS
from tsindex.store.history import History
from tsindex.store.models import Progress, StoredModel
from tsindex.store.session import Host, Session
from tsindex.store.source import EARLIEST

# Writing a checkpoint costs about as much as filtering the shortest of these many steps.
_CHECKPOINT_SPACINGS = (32, 512, 8_192, 131_072)
# For a model whose refreshes each replay from one. This balances the two costs.
_CLOSE_SPACING = 8
_ALERT_STEPS = 100_000
_SIZES = ("actual", "expected", "evidence")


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
        if before and not rebuild and can_resume(model, before):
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
    after = work.progress
    replays = before.origin is not None and work.start <= before.origin
    return replays or after.origin != before.origin or after.events != before.events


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
    window = backlog.window_ticks(model, fit.grid) / fit.grid.step.ticks
    wanted = _checkpoint_steps(origin, progress.replay_from, window, close=was_replayed)
    reader = states.reader_for(session, model, fit.grid, progress.series)
    alerts: list[Alert] = []
    with task(f"fitting {model.name}", 1.0) as advance:
        done = 0.0
        for block in _cut(reader.walk(work.start, origin + 1, fit.last_filled), wanted):
            if fit.stop is not None and any(fit.stop <= step <= block.first for step in wanted):
                history.add_checkpoint(fit.stop, fit.arrays())
            if block.stop > progress.replay_from:
                history.add_to_journal(block.first, block.values)
            alerts += [alert for alert in fit.feed(block)[0] if alert.step >= origin - _ALERT_STEPS]
            share = (1 - done) * len(block.values) / (origin + 1 - block.first)
            advance(share)
            done += share
    history.prune(wanted)
    has_clock = fit.grid.time_type.is_clock
    issues.replace_alerts(session, model.id, origin - _ALERT_STEPS, work.start, has_clock, _records(alerts, fit.grid))
    if fit.stop is None:
        return progress._replace(version=version, origin=None, issue=None)
    issue = _issue(session, model, fit, fit.stop)
    if is_first_here:
        states.leave_for_next_process(model.id, version, fit)
    states.remember(model.id, version, fit)
    return progress._replace(version=version, origin=fit.stop - 1, issue=issue, readings=fit.readings)


def _checkpoint_steps(origin: int, replay_from: int, window: float, *, close: bool) -> list[int]:
    """Where checkpoints should stand: at the start of the replay window, and closer together towards the origin.

    They are round numbers, so that a checkpoint is written once and is then wanted for a long time.
    """
    spacings = [spacing for spacing in (*[_CLOSE_SPACING] * close, *_CHECKPOINT_SPACINGS) if spacing < window / 2]
    spacings.append(int(min(max(window, _CHECKPOINT_SPACINGS[0]), 2**40)))
    steps = {(origin // spacing - back) * spacing for spacing in spacings for back in (0, 1)}
    return [replay_from, *sorted(step for step in steps if step > replay_from)]


def _cut(blocks: Iterator[Block], steps: list[int]) -> Iterator[Block]:
    for block in blocks:
        inside = [step for step in steps if block.first < step < block.stop]
        yield from (block.between(*part) for part in pairwise([block.first, *inside, block.stop]))


def _records(alerts: list[Alert], grid: Grid) -> list[dict[str, Any]]:
    times, began = grid.instants(np.array([(a.step, a.since) for a in alerts], np.int64).reshape(-1, 2)).T.tolist()
    return [
        alert._asdict() | {"time": time, "since": since} | {f: converting.finite(getattr(alert, f)) for f in _SIZES}
        for alert, time, since in zip(alerts, times, began, strict=True)
    ]


def _issue(session: Session, model: StoredModel, fit: Fit, first: int) -> int:
    marginals = fit.forecast(model.horizon).marginals
    begun = np.flatnonzero(~np.isnan(marginals.mean[0]))
    columns = [column.T[begun] for column in converting.columns(marginals, model.level)]
    series = [fit.network.names[place] for place in begun.tolist()]
    instants = fit.grid.instants(first + np.arange(model.horizon))
    return issues.issue(session, model.id, instants, fit.grid.time_type.is_clock, series, *columns)
