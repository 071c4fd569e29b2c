"""Deciding what a refresh has to do: which series are new, which step to feed from, and where the new origin lies."""

import json
from collections import Counter
from dataclasses import replace
from math import ceil
from statistics import median_high
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.forecasting import interventions, key_columns, spacing
from tsindex.forecasting.adaptive import default_options
from tsindex.forecasting.buckets import BucketReader
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.grid import DAY, HOUR, Grid
from tsindex.postgres import source
from tsindex.postgres.changes import ClaimedChanges
from tsindex.postgres.columns import TimeType
from tsindex.postgres.session import Session, json_text, query
from tsindex.postgres.source import EARLIEST, LATEST, Source

_SERIES_PROBED_FIRST = 8
# A model is young until it has this many readings a series.
_YOUNG_READINGS = 100
# A replay window longer than this, which is some 3,000 years, covers all of time.
_ENDLESS_TICKS = 1e17
# No clock is further ahead of UTC than this.
_FURTHEST_ZONE = 14 * HOUR
# A reading is in sequence if it follows the one before within this many usual gaps.
_MISSED_GAPS = 20


class ChangedRanges(NamedTuple):
    """The ranges of ticks, from `start` up to `stop`, in which the rows of each key may have changed.

    A range `is_logged` if a trigger saw a write in it. The others come from the catalog, as when a table is truncated
    or a partition is dropped, and only say where to look.
    """

    keys: list[str]
    start: Ints
    stop: Ints
    is_logged: NDArray[np.bool_]

    def where(self, mask: Any) -> "ChangedRanges":
        keys = [self.keys[position] for position in np.flatnonzero(mask).tolist()]
        return ChangedRanges(keys, self.start[mask], self.stop[mask], self.is_logged[mask])

    def steps(self, grid: Grid) -> tuple[Ints, Ints]:
        """Return the first and the last step of each range."""
        # A fractional time may lie anywhere before the tick that ends its range.
        latest = self.stop if grid.time_type.is_fractional else self.stop - 1
        dtype = grid.time_type.dtype
        return grid.numbers(self.start.astype(dtype)), grid.numbers(latest.astype(dtype))


class RefreshPlan(NamedTuple):
    """The work of one refresh, which feeds the steps from `start` to the origin of `fit`."""

    fit: FitRecord
    start: int
    is_replay: bool = False
    """Whether the model has already seen the step `start`."""
    changes_forecasts: bool = False
    """Whether there are new forecasts to publish even if the state stays as it is."""


NO_CHANGES = ChangedRanges([], np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))


def changed_ranges(session: Session, table: Source, claimed: ClaimedChanges, keys_in_use: list[str]) -> ChangedRanges:
    """Combine the ranges that triggers have logged with the spans of time in which any series may have changed.

    `keys_in_use` are the keys that the model has read before.
    """
    logged, spans = claimed.changed, claimed.unseen
    # Triggers widen their ranges by a margin, which would put a reading at the start of a bucket into the one before,
    # and so make each new step a replay. Without it they are exact for whole seconds, and for any time up to 2105.
    margin = table.sql["tick_margin"]
    keys, start, stop = list(logged.keys), [logged.start + margin], [logged.stop - margin]
    for span in [(EARLIEST, LATEST)] if spans is None else spans:
        found = sorted({*keys_in_use, *source.keys_between(session, table, span)})
        keys += found
        start.append(np.full(len(found), span[0]))
        stop.append(np.full(len(found), span[1]))
    return ChangedRanges(keys, np.concatenate(start), np.concatenate(stop), np.arange(len(keys)) < len(logged.keys))


def options_for(model: StoredModel) -> dict[str, Any]:
    """Return every option of the model. It keeps the defaults of the release that first fitted it."""
    fitted = model.fit.options if model.fit else {}
    kept = {name: value for name, value in fitted.items() if name not in model.as_fitted.options}
    return default_options() | kept | model.options


def next_step(fit: FitRecord) -> int:
    """Return the first step that the model has not seen."""
    return fit.replay_from if fit.origin is None else fit.origin + 1


def first_replayable_steps(model: StoredModel, fit: FitRecord, keys: list[str]) -> Ints:
    """Return, for each key, the first step at which a change can be replayed."""
    if not fit.purged_until:
        return np.full(len(keys), fit.replay_from)
    of_any_column = EARLIEST if model.series else min(fit.purged_until.get(name, EARLIEST) for name in model.target)
    return np.maximum(np.array([fit.purged_until.get(key, of_any_column) for key in keys], np.int64), fit.replay_from)


def plan_first_fit(session: Session, model: StoredModel) -> RefreshPlan | None:
    """Plan a fit of the whole table. Return None while there are too few readings to tell the step."""
    session.fetch(query("forecasting.catalog.check_time_unit"), model.name)  # It may have been declared empty.
    if model.fit is None or model.fit.layout != model.layout:
        _check_named_series(session, model)
    extents, longest = _survey(session, model)
    if longest:
        key_columns.check(session, model, longest[0], key_columns.MANY_ROWS)
    if (found := spacing.step_and_timetable(session, model, longest)) is None:
        return None
    step, timetable = found
    series = sorted(model.graph(None).series) if model.series else model.target
    options = options_for(model)
    empty = FitRecord(str(uuid4()), model.layout, *step, options, series, learned=None, events=[], purged_until={})
    empty = empty._replace(timetable=timetable._asdict())
    empty = spacing.with_known_spacing(session, model, empty, longest if model.series else series)
    plan = plan_update(session, model, empty, extents, NO_CHANGES)
    return plan._replace(fit=plan.fit._replace(first_step=model.reader(session, plan.fit).first_filled()))


def _check_named_series(session: Session, model: StoredModel) -> None:
    """Refuse a graph or an event whose names no longer suit a retyped series column.

    The name "01" would still find the rows of the integer 1, and so forecast that series twice.
    """
    names = sorted(model.graph(None).series.union(key for key, *_ in model.events))
    problem = f'the graph or an event of model "{model.name}" names a series as it was before its column changed type'
    hint = "give the new names with alter_model, and drop such events and add them again"
    try:
        texts = json.loads(session.value(query("forecasting.catalog.key_texts"), model.name, json_text(names)))
    except InputError as error:
        raise InputError(f"{problem}: {error.message}", hint) from error
    for name, text in texts.items():
        if name != text:
            raise InputError(f"{problem}: {name!r} is now {text!r}", hint)


def with_revised_timetable(
    session: Session, model: StoredModel, fit: FitRecord, changes: ChangedRanges, *, has_replaced_rows: bool
) -> FitRecord | None:
    """Look at the readings' spacing again if there is reason to doubt it. Return None if it calls for a fresh fit.

    The first rows of a table are often a test, and show neither a weekend nor a change of the clock. So a model follows
    the spacing while it is young, and whenever its rows have been replaced. Later it only corrects its labels, unless
    readings begin to arrive on a day of the week that it skips. It keeps what purged rows have taught.
    """
    grid = model.grid(fit)
    is_young = fit.readings < _YOUNG_READINGS * len(fit.series) and not fit.purged_until
    logged = changes.is_logged
    is_off_timetable = spacing.may_be_off_timetable(grid, changes.start[logged], changes.stop[logged] - 1)
    is_unexamined = fit.timetable is None or model.step != model.as_fitted.step  # Format 1 had no timetables.
    if not (is_unexamined or (changes.keys and (is_young or has_replaced_rows or is_off_timetable))):
        return fit
    fit = fit._replace(timetable=grid.timetable._asdict())
    keys = sorted({*model.keys_of(fit.series), *changes.keys}.difference(model.totals))
    found = spacing.step_and_timetable(session, model, keys)
    if found is None or (found[0] == fit.step and found[1].is_like(grid.timetable)):
        return fit
    # That was a quick look at any series. A fresh fit would judge by the longest ones.
    extents, longest = _survey(session, model)
    if not longest or (found := spacing.step_and_timetable(session, model, longest)) is None:
        return fit
    step, timetable = found
    revised = fit._replace(step_ticks=step.ticks, step_months=step.months, timetable=timetable._asdict())
    if step == fit.step and spacing.grids_agree(session, model, longest, grid, model.grid(revised)):
        has_new_labels = timetable._replace(usual_gap=0) != grid.timetable._replace(usual_gap=0)
        return revised._replace(version=str(uuid4())) if has_new_labels else revised
    first, last = extents.steps(grid)
    has_all_rows = np.sum(last + 1.0 - first) * (1 if model.series else len(model.target)) >= fit.readings
    gains_a_day = step == fit.step and timetable.weekmask.count("1") > grid.timetable.weekmask.count("1")
    if has_replaced_rows or (has_all_rows and (is_young or gains_a_day)):
        return None
    return fit._replace(waiting=fit.waiting or gains_a_day)


def _survey(session: Session, model: StoredModel) -> tuple[ChangedRanges, list[str]]:
    """Return the range of time that each series of the table covers, and their keys with the longest first."""
    extents, counts = source.survey(session, model.source)
    longest = [extents.keys[position] for position in np.argsort(-counts, kind="stable").tolist()]
    return ChangedRanges(*extents, np.ones(len(counts), bool)), longest


def plan_update(
    session: Session, model: StoredModel, before: FitRecord, changes: ChangedRanges, known_changes: ChangedRanges
) -> RefreshPlan:
    """Plan the work that the passing of time, and changes to the tables, events and settings, make for a fit."""
    grid, unseen = model.grid(before), next_step(before)
    open_from = LATEST
    if grid.time_type.is_clock:
        open_from = grid.number_at(_present(session, model, before, grid, changes) - int(model.lateness))
    bucket_has_ended = before.open_from < open_from and before.open_from <= before.data_until
    is_altered = model.before_alteration is not None
    if not (changes.keys or known_changes.keys or bucket_has_ended or is_altered or model.events != before.events):
        return RefreshPlan(before, unseen)

    series = before.series + _new_series(session, model, before, changes.keys)
    limits.check("the number of series", len(series), limits.MODEL_SERIES, "check the series columns")
    reader = model.reader(session, before, series)
    first, last = changes.steps(grid)
    data_until = int(last.max(initial=before.data_until))
    if data_until >= grid.number(LATEST - 1):
        data_until = _or_earliest(reader.last_filled())
    newest = [changes.keys[position] for position in np.argsort(-last)[:_SERIES_PROBED_FIRST].tolist()]
    origin = latest = _latest_filled(reader, newest, min(open_from, data_until + 1))
    # A reading that lies alone, far ahead, has a wild time. One from the present is a feed that has come back.
    if latest is not None and latest < open_from - reader.wild_distance:
        origin = reader.without_wild_times(latest, trusted=before.origin)
    has_wild_times = origin != latest
    if origin is not None and _is_unfinished_sum(model, reader, origin):
        origin = reader.last_filled(origin)

    event_keys, event_first, event_last = _changed_events(grid, before.events, model.events)
    known_first, known_last = known_changes.steps(grid)
    first, last = np.concatenate([first, event_first, known_first]), np.concatenate([last, event_last, known_last])
    is_certain = np.concatenate([changes.is_logged, np.ones(len(event_keys), bool), known_changes.is_logged])
    replayable = first_replayable_steps(model, before, changes.keys + event_keys)
    replayable = np.append(replayable, np.full(len(known_first), before.replay_from))
    start = int(np.maximum(first, replayable)[last >= replayable].min(initial=unseen))
    start = max(min(start, _or_earliest(origin) + 1), before.replay_from)
    # No trigger sees the rows of a partition that is attached, so the table is asked if it now begins earlier.
    seen_from = min(_or_earliest(before.first_step), before.replay_from)
    has_earlier_rows = bool((first < seen_from).any()) and reader.last_filled(seen_from) is not None
    after = before._replace(
        series=series,
        events=model.events,
        origin=origin,
        has_wild_times=has_wild_times,
        replay_from=max(before.replay_from, EARLIEST if origin is None else _window_start(model, grid, origin)),
        open_from=open_from,
        data_until=data_until,
        due_at=_end_of_wait(model, grid, open_from) if data_until >= open_from else None,
        waiting=before.waiting or has_earlier_rows or bool((is_certain & (first < replayable)).any()),
    )
    after = after._replace(event_shares=interventions.measured_shares(session, model, after, grid, start))
    has_new_known = bool(model.known and (first < unseen + model.horizon)[last + before.known_steps > unseen].any())
    return RefreshPlan(after, start, is_replay=start < unseen, changes_forecasts=is_altered or has_new_known)


def _present(session: Session, model: StoredModel, fit: FitRecord, grid: Grid, changes: ChangedRanges) -> int:
    """Return the present on the readings' own clock.

    Times without a zone are often local, although the model was given no `timezone`. East of Greenwich they then run
    ahead of the server. If those of most live series do, their latest readings tell the time.
    """
    now = model.now
    may_be_ahead = changes.stop.max(initial=EARLIEST) > now or fit.data_until > grid.number_at(now)
    if not (may_be_ahead and grid.time_type.kind == "timestamp" and model.timezone == "UTC"):
        return now
    keys, reader = sorted({*model.keys_of(fit.series), *changes.keys}), model.reader(session, fit, [])
    leeway, limit, live, ahead = _MISSED_GAPS * grid.timetable.usual_gap, now + _FURTHEST_ZONE, 0, []
    for key in keys[:: ceil(len(keys) / _SERIES_PROBED_FIRST)]:
        if times := replace(reader, keys=[key]).last_times(now - DAY, limit + DAY, 2):
            live += 1
            # A lone reading ahead has a faulty time, and readings that go on beyond any zone are a plan.
            if now < times[0] <= min(limit, max([now, *times[1:]]) + leeway):
                ahead.append(times[0])
    # The present never goes back, as it would after an outage, for that would withdraw the latest incidents.
    if fit.origin is not None and (reached := grid.edge_instant(fit.origin + 1)) > now:
        return int(max(reached + model.lateness, median_high(ahead or [now])))
    return median_high(ahead) if 2 * len(ahead) > live else now


def _is_unfinished_sum(model: StoredModel, reader: BucketReader, step: int) -> bool:
    """Tell whether a sum lacks its last hours or days, as it does in an export. It would pass for a slump.

    The first few hours of a counter's increase would be scaled up to stand for the whole bucket.
    """
    return model.adds_up and reader.grid.time_type.is_clock and reader.ends_partway_through(step)


def _changed_events(grid: Grid, before: list[list[Any]], after: list[list[Any]]) -> tuple[list[str], Ints, Ints]:
    """Return the series, the first step and the last step of each event that was added or dropped."""
    counts = Counter(map(tuple, after))
    counts.subtract(map(tuple, before))
    changed = [event for event, count in counts.items() if count]
    first, stop = np.array([grid.span(start, end) for _, start, end, *_ in changed], np.int64).reshape(-1, 2).T
    return [event[0] for event in changed], first, stop - 1


def _new_series(session: Session, model: StoredModel, fit: FitRecord, changed: list[str]) -> list[str]:
    """Return the series that the changes and the events add. One with the name of a total is refused."""
    if not model.series:
        return []
    new = {*changed, *(key for key, *_ in model.events)}.difference(fit.series)
    for name in sorted(new & model.totals.keys()):
        if model.reader(session, fit, [name]).last_filled() is not None:
            raise InputError(f"the name {name!r} is used for two series or totals", "a total needs a name of its own")
    keys = sorted(new - model.totals.keys())
    if not keys or fit.origin is None:
        return keys
    # A series that came and went between two refreshes must leave no trace.
    has_rows = model.reader(session, fit, keys).have_rows()
    with_events = {key for key, *_ in model.events}
    return [key for key, is_there in zip(keys, has_rows, strict=True) if is_there or key in with_events]


def _or_earliest(step: int | None) -> int:
    return EARLIEST if step is None else step


def _latest_filled(reader: BucketReader, likely_keys: list[str], stop: int) -> int | None:
    """Find the last bucket before `stop` that has a reading. A few likely keys usually spare a look at all of them."""
    if stop <= EARLIEST + 1:
        return None
    if replace(reader, keys=likely_keys or reader.keys[:_SERIES_PROBED_FIRST]).last_filled(stop) == stop - 1:
        return stop - 1
    return reader.last_filled(stop)


def _window_start(model: StoredModel, grid: Grid, origin: int) -> int:
    ticks = model.replay_ticks(grid)
    if ticks > _ENDLESS_TICKS:
        return EARLIEST
    return grid.number_at(grid.edge_instant(origin) - (ticks if ticks % 1 else int(ticks)))


def _end_of_wait(model: StoredModel, grid: Grid, step: int) -> str:
    """Return the time at which `step` will have ended, with the model's allowance for lateness."""
    instant = grid.edge_instant(step + 1) + int(model.lateness)
    return str(TimeType("timestamptz").values(np.array([instant]))[0])
