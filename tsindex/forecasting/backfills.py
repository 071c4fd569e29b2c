"""Learning the past of a series that arrives with readings from before the replay window.

A replay would teach it only the window. So its earlier readings are fed to a state of its own, from which the model's
state at the start of the window adopts it. The other series keep all that they have learned, even from purged rows.
"""

from dataclasses import replace
from uuid import uuid4

import numpy as np

from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import Checkpoints
from tsindex.forecasting.planning import ChangedRanges
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Session


def learn(
    session: Session, model: StoredModel, fit: FitRecord, changes: ChangedRanges
) -> tuple[FitRecord | None, ChangedRanges]:
    """Return the fit with the past of such series, or None if a fresh fit would lose nothing, and the other changes."""
    if not (keys := _keys_with_unread_past(session, model, fit, changes)):
        return fit, changes
    checkpoints = Checkpoints(session, model)
    joined = fit._replace(series=fit.series + sorted(keys.difference(model.keys_of(fit.series))))
    state = checkpoints.restore(joined, fit.replay_from)
    if state.stop is None:
        return None, changes
    if not model.series or not (arriving := keys.difference(state.begun_series())):
        return fit, changes
    state.adopt_only(_state_from_table(session, model, joined, arriving, state), arriving)
    checkpoints.start_again_from(state)
    is_learned = np.array([key in arriving for key in changes.keys])
    changes = changes._replace(is_logged=changes.is_logged & ~is_learned)
    first = model.reader(session, fit, sorted(arriving)).first_filled()
    if fit.first_step is not None and first is not None:
        joined = joined._replace(first_step=min(first, fit.first_step))
    return joined._replace(version=str(uuid4()), origin=None, stale_after=None), changes


def _keys_with_unread_past(session: Session, model: StoredModel, fit: FitRecord, changes: ChangedRanges) -> set[str]:
    """Return the keys that have readings before the replay window, and have been written there or are new."""
    grid = model.grid(fit)
    old = changes.where(changes.steps(grid)[0] < fit.replay_from)
    # The old rows of a forgotten series seem to have changed whenever the table is rewritten, and must stay unread.
    written = set(old.keys).difference(model.keys_of(fit.series)).union(old.where(old.is_logged).keys)
    keys = sorted(written.difference(fit.purged_until, model.totals))
    firsts = zip(keys, model.reader(session, fit, keys).first_time_of_each() if keys else [], strict=True)
    return {key for key, time in firsts if time is not None and grid.number(time) < fit.replay_from}


def _state_from_table(
    session: Session, model: StoredModel, fit: FitRecord, arriving: set[str], like: ModelState
) -> ModelState:
    """Fit a state up to the step of `like`. Unless the graph links the arriving series, it has only those."""
    if arriving.isdisjoint(model.graph(fit).series):
        model = replace(model, edges=[], groups=[], totals={}, neighbours=[])
        fit = fit._replace(series=sorted(arriving), learned=None)
    state, reader = ModelState(model, fit._replace(events=model.events, purged_until={})), model.reader(session, fit)
    state.count_steps_like(like, reader.first_filled() or 0)
    for block in reader.walk(None, like.stop or 0):
        state.advance(block)
    return state
