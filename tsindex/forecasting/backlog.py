"""What a refresh has to do: the series that are new, the step to replay from, and the new origin."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from tsindex import limits
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.forecasting.adaptive import default_options
from tsindex.forecasting.buckets.grid import Grid, Step
from tsindex.forecasting.buckets.reading import Reader, usual_step
from tsindex.forecasting.definition import can_resume, grid_for, layout_of, reader_for, window_ticks
from tsindex.postgres import source
from tsindex.postgres.columns import TimeType
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, Span

_FIRST_PROBED = 8
_MOST_STEPS_APART = 1_000
# A replay window of more ticks than this, some 3,000 years, is all of time.
_ENDLESS_TICKS = 1e17


class _Changes(NamedTuple):
    """The series that changes named, and the ranges of ticks that they touched."""

    keys: list[str]
    start: Ints
    stop: Ints
    is_exact: bool = True


class Backlog(NamedTuple):
    """`progress` is as it will be once the steps from `start` have been fed. It `goes_back` if some were before."""

    progress: Progress
    start: int
    goes_back: bool = False


def since_last_refresh(
    session: Session, model: StoredModel, ranges: Ranges, spans: list[Span] | None
) -> Backlog | None:
    """The work that the claimed `ranges` and `spans` make. None if the model must start from scratch instead."""
    if model.progress is None or not can_resume(model, model.progress):
        return None
    work = _plan(session, model, model.progress, _changes(session, model, ranges, spans))
    # An origin that has fallen out of the replay window cannot be reached from any checkpoint.
    origin = work.progress.origin
    return None if origin is not None and origin < work.progress.replay_from else work


def _changes(session: Session, model: StoredModel, ranges: Ranges, spans: list[Span] | None) -> _Changes:
    """`spans` are the times at which any series may have changed, or None for all of time."""
    if spans is None:
        extents = source.survey(session, model.source)[0]
        return _Changes(extents.keys, np.array([EARLIEST]), np.array([LATEST]), is_exact=False)
    keys = ranges.keys + [key for span in spans for key in source.keys_between(session, model.source, span)]
    start, stop = np.array(spans, np.int64).reshape(-1, 2).T
    # Its margin would put a reading at the start of a bucket in the one before, and so make each new step a replay.
    # The ticks inside the margin are exact for whole seconds, and for any time from 1835 to 2105.
    margin = model.source.sql["tick_margin"]
    return _Changes(keys, np.append(ranges.start + margin, start), np.append(ranges.stop - margin, stop))


def from_scratch(session: Session, model: StoredModel) -> Backlog | None:
    """Everything, for a model that has seen nothing. None while there are too few readings to tell its step."""
    extents, counts = source.survey(session, model.source)
    step = _step(model, usual_step(session, model.source, extents.keys, counts), extents, counts)
    if step is None:
        return None
    named = set(chain(*model.groups, *model.totals.values(), *(edge[:2] for edge in model.declared_edges)))
    series = sorted(named - set(model.totals)) if model.series else model.target
    options = default_options() | (model.progress.options if model.progress else model.options)
    nothing = Progress(str(uuid4()), layout_of(model), *step, options, series, learned=None, events=[])
    return _plan(session, model, nothing, _Changes(*extents))


def _step(model: StoredModel, usual: Step | None, extents: Ranges, counts: Ints) -> Step | None:
    """The declared step, or else the readings' own. Refuses the two mistakes that would give a useless model."""
    if model.step:
        if usual and usual.ticks > _MOST_STEPS_APART * model.step[0]:
            steps = f"{usual.ticks / model.step[0]:,.0f}"
            raise InputError(f"the step is too short: the readings are {steps} steps apart", "give a longer one")
        return Step(model.step[0], int(model.step[1]))
    if usual and not model.series and counts[0] > 1.5 * ((extents.stop[0] - extents.start[0]) / usual.ticks + 1):
        hint = "give as series the columns that tell the series apart, or a step to combine repeats"
        raise InputError(f"most times occur more than once in table {model.source.sql['table']}", hint)
    return usual


def _plan(session: Session, model: StoredModel, before: Progress, changes: _Changes) -> Backlog:
    grid = grid_for(model, before)
    open_from = grid.number_at(model.now - int(model.lateness)) if grid.time_type.is_clock else LATEST
    has_ended = before.open_from < open_from and before.open_from <= before.data_until
    head = before.replay_from if before.origin is None else before.origin + 1
    if not (len(changes.start) or has_ended or model.events != before.events):
        return Backlog(before, head)

    series = before.series + _new_series(session, model, grid, before.series, changes.keys)
    limits.check("the number of series", len(series), limits.MODEL_SERIES, "check the series columns")
    reader = reader_for(session, model, grid, series)
    first, last = _changed_steps(grid, changes)
    data_until = int(last.max(initial=before.data_until))
    if data_until >= grid.number(LATEST - 1):
        data_until = _or_earliest(reader.last())
    newest = [changes.keys[place] for place in np.argsort(-last[: len(changes.keys)])[:_FIRST_PROBED].tolist()]
    origin = _origin(reader, newest, min(open_from, data_until + 1))

    event_first, event_last = _steps_of_changed_events(grid, before.events, model.events)
    first, last = np.append(first, event_first), np.append(last, event_last)
    start = min(int(first[last >= before.replay_from].min(initial=head)), _or_earliest(origin) + 1)
    after = before._replace(
        series=series,
        events=model.events,
        origin=origin,
        replay_from=max(before.replay_from, EARLIEST if origin is None else _window_start(model, grid, origin)),
        open_from=open_from,
        data_until=data_until,
        due_at=_due(model, grid, open_from) if data_until >= open_from else None,
        waiting=before.waiting or (changes.is_exact and bool((first < before.replay_from).any())),
    )
    start = max(start, before.replay_from)
    return Backlog(after, start, goes_back=start < head)


def _changed_steps(grid: Grid, changes: _Changes) -> tuple[Ints, Ints]:
    """The first and the last step of each range. A fractional time may lie anywhere before the tick that ends one."""
    latest = changes.stop if grid.time_type.is_fractional else changes.stop - 1
    return grid.numbers(changes.start.astype(grid.time_type.dtype)), grid.numbers(latest.astype(grid.time_type.dtype))


def _steps_of_changed_events(grid: Grid, before: list[list[Any]], after: list[list[Any]]) -> tuple[Ints, Ints]:
    """The first and the last step of each event that was added or dropped."""
    events = Counter(map(tuple, after))
    events.subtract(map(tuple, before))
    spans = [grid.span(start, end) for (_, start, end, *_), count in events.items() if count]
    first, stop = np.array(spans, np.int64).reshape(-1, 2).T
    return first, stop - 1


def _new_series(session: Session, model: StoredModel, grid: Grid, known: list[str], changed: list[str]) -> list[str]:
    """A series stays in the state for good, so one with a total's name must never get in."""
    if not model.series:
        return []
    new = {*changed, *(key for key, *_ in model.events)}.difference(known)
    for name in sorted(new & model.totals.keys()):
        if reader_for(session, model, grid, [name]).last() is not None:
            raise InputError(f"the name {name!r} is used for two series or totals", "a total needs a name of its own")
    return sorted(new - model.totals.keys())


def _or_earliest(step: int | None) -> int:
    return EARLIEST if step is None else step


def _origin(reader: Reader, likely: list[str], stop: int) -> int | None:
    """The latest bucket before `stop` with a reading. A few `likely` series usually spare a look at all of them."""
    if stop <= EARLIEST + 1:
        return None
    if replace(reader, keys=likely or reader.keys[:_FIRST_PROBED]).last(stop) == stop - 1:
        return stop - 1
    return reader.last(stop)


def _window_start(model: StoredModel, grid: Grid, origin: int) -> int:
    ticks = window_ticks(model, grid)
    if ticks > _ENDLESS_TICKS:
        return EARLIEST
    return grid.number_at(grid.instants(np.array([origin]))[0].item() - (ticks if ticks % 1 else int(ticks)))


def _due(model: StoredModel, grid: Grid, step: int) -> str:
    """When `step` will have ended, lateness allowed for."""
    instant = int(grid.instants(np.array([step + 1]))[0]) + int(model.lateness)
    return str(TimeType("timestamptz").values(np.array([instant]))[0])
