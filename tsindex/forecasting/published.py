"""What can be read of a model without its state: its issued forecasts, alerts, events, graph and latest readings."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.forecasting import converting, definition
from tsindex.forecasting.buckets.grid import Step, grid_of
from tsindex.forecasting.names import Names
from tsindex.forecasting.results import Alert, Event, Forecast
from tsindex.postgres import issues, models
from tsindex.postgres.models import StoredModel
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST
from tsindex.rows import Rows


def _names(model: StoredModel, series: Iterable[str]) -> Names:
    return Names(model.source.key_type, [text for text in series if text not in model.totals], list(model.totals))


def forecasts(
    session: Session, name: str, horizon: int | None, level: float | None, series: Iterable[Any] | None
) -> Rows[Forecast] | None:
    """From the latest issue, or None if that does not hold them."""
    model = models.read(session, name)
    horizon, level = converting.horizon_and_level(model, horizon, level)
    progress = definition.fitted(model)
    if progress is None or progress.origin is None or horizon > model.horizon or level != model.level:
        return None
    names = _names(model, progress.series)
    texts = [names.texts[place] for place in names.places(series)]
    limits.check("the number of forecast rows", horizon * len(texts), limits.FORECAST_ROWS, "ask for fewer")
    found, columns = issues.read(session, progress.issue, texts, horizon)
    times = definition.grid_for(model, progress).values(progress.origin + 1 + np.arange(horizon))
    return converting.forecasts([names.key[text] for text in found], times, columns) if found else None


def alerts(session: Session, name: str, since: Any, until: Any, series: Iterable[Any] | None) -> Rows[Alert]:
    model = models.read(session, name)
    if (progress := definition.fitted(model)) is None:
        return Rows(Alert)
    grid, names = definition.grid_for(model, progress), _names(model, progress.series)
    first = EARLIEST if since is None else converting.step_from(grid, since, "since")
    last = LATEST if until is None else converting.step_at(grid, until, "until")
    wanted = {names.texts[place] for place in names.places(series)}
    found = [
        (key, kind, step, grid.number_at(grid.time_type.dtype.type(began)), *sizes)
        for key, step, kind, began, *sizes in issues.alerts(session, model.id, first, last)
        if key in wanted
    ]
    return converting.alerts(names, grid, found)


def events(session: Session, name: str) -> Rows[Event]:
    model = models.read(session, name)
    rows = models.events(session, name)
    names = _names(model, [key for _, key, *_ in rows])
    # Any step will do for turning instants into times, and the model may not know its own yet.
    grid = grid_of(model.source.time_type.kind, Step(1), model.timezone)
    return Rows(
        Event,
        (
            Event(id, names.key[key], grid.value_at(start), grid.value_at(end), *rest)
            for id, key, start, end, *rest in rows
        ),
    )


def graph(session: Session, name: str) -> tuple[list[tuple[Any, Any, int]], list[list[Any]]]:
    model = models.read(session, name)
    learned = model.progress.learned if model.progress else None
    edges, groups = (learned["edges"], learned["groups"]) if learned else (model.declared_edges, model.groups)
    key = _names(model, set(chain(*groups, *(edge[:2] for edge in edges)))).key
    keyed_edges = [(key[parent], key[child], lag) for parent, child, lag in edges]
    return keyed_edges, [[key[member] for member in group] for group in groups]


def recent(
    session: Session, name: str, steps: int, series: Iterable[Any] | None
) -> dict[Any, tuple[list[Any], list[Any]]]:
    from tsindex.forecasting.adaptive import Network

    steps = whole_number(steps, "steps", 1)
    model = models.read(session, name)
    progress = definition.fitted(model)
    if progress is None or progress.origin is None:
        return {}
    limits.check("the number of recent values", steps * len(progress.series), limits.FORECAST_ROWS)
    grid, names = definition.grid_for(model, progress), _names(model, progress.series)
    stop = progress.origin + 1
    block = definition.reader_for(session, model, grid, progress.series).read(stop - steps, stop)
    values = Network(progress.series, totals=model.totals).with_totals(block.values[:, :, 0])
    times = grid.values(np.arange(stop - steps, stop))
    return {names.keys[place]: (times, converting.optional(values[:, place])) for place in names.places(series)}
