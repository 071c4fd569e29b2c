"""Carrying what a model has learned over a change of its settings.

`tsindex.alter_model` only records the new settings. The next refresh then converts the fit in one of three ways.

- Settings such as `keep` and `level` do not affect the state, which stays as it is.
- Settings such as `step` change the buckets, so that nothing learned from the old ones applies. The model is refitted.
- For the rest, such as the graph, a new state is fitted to the rows that are left before the replay window. It adopts
  all that still has a meaning from the old state, and the window is then replayed. If no rows have been purged, a
  change that affects every series adopts nothing, and so gives exactly the model that a new declaration would.
"""

from uuid import uuid4

import numpy as np

from tsindex.errors import InputError
from tsindex.forecasting import planning, publish, spacing
from tsindex.forecasting.buckets import Block
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import Checkpoints
from tsindex.forecasting.planning import ChangedRanges
from tsindex.forecasting.state import ModelState
from tsindex.postgres import source
from tsindex.postgres.session import Host, Session
from tsindex.postgres.source import LATEST


def has_same_buckets(session: Session, model: StoredModel, fit: FitRecord) -> bool:
    """Tell whether the model reads the same values into the same buckets as it did when it was fitted."""
    step = model.step
    if step is None and model.as_fitted.step is not None:
        found = spacing.step_and_timetable(session, model, model.keys_of(fit.series))
        step = found and found[0]
    return step in (None, fit.step) and model.has_same_values


def may_have_lost_rows(session: Session, model: StoredModel, fit: FitRecord, pending: ChangedRanges) -> bool:
    """Tell whether the table may lack rows that the model has learned from, whatever its `where` now chooses."""
    grid = model.grid(fit)
    # A DELETE since the last refresh is among the logged changes, but a dropped partition is not.
    if fit.may_be_purged or (pending.steps(grid)[0][pending.is_logged] < planning.next_step(fit)).any():
        return True
    table = model.source.sql["table"], model.series, model.time
    every_row = source.describe(session, *table, [], time_unit=model.derivation.get("time_unit"))
    extents, _ = source.survey(session, every_row)
    return fit.first_step is not None and grid.number(extents.start.min(initial=LATEST - 1)) > fit.first_step


def convert(host: Host, session: Session, model: StoredModel, old_fit: FitRecord) -> FitRecord | None:
    """Replace the model's history by one checkpoint for its new settings, at the start of the replay window.

    Return the record of that state, or None if the model has learned nothing that a fresh fit would lose.
    """
    old, start = model.as_fitted, old_fit.replay_from
    old_state = Checkpoints(session, old).restore(old_fit, start)
    if old_state.stop is None:
        return None
    fit = _converted_record(host, session, model, old_fit)
    state = ModelState(model, fit._replace(purged_until={}))
    reader = model.reader(session, fit)
    first = reader.first_filled()
    state.count_steps_like(old_state, old_state.stop if first is None else first)
    # A series that the old state has not learned from was forgotten, or has no rows here anyway.
    unlearned = set(old_fit.series).difference(old_state.begun_series())
    is_left_out = np.array([key in unlearned for key in fit.series])
    for block in reader.walk(None, old_state.stop):
        state.advance(Block(block.first, np.where(is_left_out[:, None], np.nan, block.values)))
    same_predictors = model.definitions(model.predictors) == old.definitions(old.predictors)
    same_known = model.definitions(model.known) == old.definitions(old.known)
    touches_all = not (
        same_predictors and same_known and (model.horizon, fit.options) == (old.horizon, old_fit.options)
    )
    has_all_rows = (state.stop, state.readings) == (old_state.stop, old_state.readings) and not old_fit.purged_until
    if not (touches_all and has_all_rows):
        state.adopt(old_state, same_predictors=same_predictors, same_known=same_known)

    if removed := set(old_fit.series).difference(fit.series):
        publish.delete_series(session, model, sorted(removed))
    Checkpoints(session, model).start_again_from(state)
    return fit


def _converted_record(host: Host, session: Session, model: StoredModel, old_fit: FitRecord) -> FitRecord:
    if clashes := sorted(model.totals.keys() & (set(old_fit.series).difference(old_fit.awaited))):
        hint = "a total needs a name of its own"
        raise InputError(f"the name {clashes[0]!r} is used for two series or totals", hint)
    series = [key for key in old_fit.series if key not in model.totals] if model.series else model.target
    series = series + sorted(model.graph(None).series.difference(series))
    fit = old_fit._replace(
        version=str(uuid4()),
        options=planning.options_for(model),
        series=series,
        learned=None,
        purged_until={key: step for key, step in old_fit.purged_until.items() if key in series},
        origin=None,
        stale_after=None,
    )
    fit = spacing.with_known_spacing(session, model, fit, series)
    if model.edges != "learn":
        return fit
    if old_fit.learned and model.target == model.as_fitted.target:
        return fit._replace(learned=old_fit.learned)
    from tsindex.forecasting.structure.learning import learn_for_model

    return fit._replace(learned=learn_for_model(host, session, model, fit))
