"""A table's readings as the one array that structure learning takes."""

from collections.abc import Iterable, Sequence
from math import floor
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arguments import names
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.forecasting.adaptive.calendar import calendar_of, seasons_of
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.buckets import sums
from tsindex.forecasting.buckets.grid import Step, grid_of, step_between
from tsindex.forecasting.buckets.reading import into_buckets
from tsindex.forecasting.structure.design import SHORT_RUN, Panel
from tsindex.forecasting.structure.seasons import without_seasons
from tsindex.loading import tables
from tsindex.postgres import models, source
from tsindex.postgres.columns import KeyType, Length
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST, Readings, Source

_LATEST_STEPS = 20_000
_LATEST_VALUES = 10_000_000


class Selection(NamedTuple):
    """Which readings to learn from, and how to put them on a clock."""

    table: str
    time: str
    series: str | Sequence[str] | None = None
    target: str | Sequence[str] | None = None
    replicate: str | Sequence[str] | None = None
    since: Any = None
    until: Any = None
    step: Length = None
    aggregate: str = "mean"
    timezone: str = "UTC"


class KeyedPanel(NamedTuple):
    """A panel with the key of each of its columns."""

    panel: Panel
    keys: list[Any]
    key_type: KeyType


def read_panel(session: Session, selection: Selection, seasons: dict[str, Any]) -> KeyedPanel:
    """`seasons` holds the model settings that describe the calendar."""
    if isinstance(seasons.get("holidays"), Iterable) and not isinstance(seasons["holidays"], str):
        seasons = seasons | {"holidays": list(map(str, seasons["holidays"]))}
    models.check_options(session, seasons, selection.aggregate)
    series, replicate = names(selection.series), names(selection.replicate)
    targets = _targets(session, selection)
    table = source.describe(session, selection.table, series + replicate, selection.time, targets)
    rows = _read(session, table, selection)
    series_keys, column, run = _series_and_replicates(table, rows, len(series))
    keys = series_keys if series else targets
    if len(keys) < 2:
        hint = "name a series column, or several targets"
        raise InputError(f"a graph needs at least 2 series, got {len(keys)}", hint)
    limits.check("the number of series", len(keys), limits.LEARNED_SERIES)

    grid = grid_of(table.time_type.kind, _step(session, selection, table, rows), selection.timezone)
    settings = Settings.from_json({"step_seconds": grid.step_seconds, **seasons})
    as_they_are = selection.step is None and not settings.period and _few_shared_times(rows, run)
    runs, numbers, row = _rows(run, rows.times if as_they_are else grid.numbers(rows.times), gaps=not as_they_are)
    first = max(0, len(runs) - min(_LATEST_STEPS, _LATEST_VALUES // len(keys)))
    runs, numbers = runs[first:], numbers[first:]
    row = np.where(grid.exist(rows.times), row - first, -1)
    buckets = into_buckets(rows, grid, row, column, (len(runs), len(series_keys)), len(targets), selection.aggregate)
    values = buckets[:, :, 0]
    if as_they_are:
        panel = Panel(values, (numbers - numbers.min()).astype(float), runs)
    else:
        if selection.aggregate == "sum":
            values, _ = sums.complete(buckets, grid.lengths(numbers), sums.no_habits(len(keys)), not grid.step.months)
        calendar = calendar_of(settings, grid.local(numbers))
        panel = Panel(without_seasons(values, calendar, seasons_of(settings).slots), None, runs)
    return KeyedPanel(panel, keys, KeyType(table.key_type.kinds[: len(series)] or ("text",)))


def _series_and_replicates(table: Source, rows: Readings, series_columns: int) -> tuple[list[Any], Ints, Ints]:
    """The keys of the series, and the numbers of each reading's series and replicate, which were read as one key."""
    wholes = table.key_type.values(rows.ranges.keys)
    parts = [whole if isinstance(whole, tuple) else (whole,) for whole in wholes]
    keys, series = _numbered([part[:series_columns] for part in parts])
    _, replicate = _numbered([part[series_columns:] for part in parts])
    owners = rows.owners
    return [key[0] if series_columns == 1 else key for key in keys], series[owners], replicate[owners]


def _targets(session: Session, selection: Selection) -> list[str]:
    targets, series = names(selection.target), names(selection.series)
    roles = [*series, *names(selection.replicate), selection.time]
    if not targets:
        found = tables.find(session, selection.table)
        numeric = [name for name, kind in found.types.items() if kind in ("bigint", "float8", "numeric")]
        targets = [name for name in numeric if name not in roles]
        if found.exists and not targets:
            raise InputError(f"table {selection.table!r} has no numeric column to learn from")
    if series and len(targets) > 1:
        shown = ", ".join(targets[:8])
        raise InputError(f"a table with a series column takes one target, got {len(targets)}: {shown}", "choose one")
    if len(set(roles + targets)) < len(roles + targets):
        raise InputError(f"column {max(roles + targets, key=(roles + targets).count)!r} is named twice")
    return targets


def _read(session: Session, table: Source, selection: Selection) -> Readings:
    """One scan, since a table that is only being explored may have no B-tree."""
    since, until = selection.since, selection.until
    low = EARLIEST if since is None else table.time_type.number(since, "since")
    high = LATEST if until is None else table.time_type.number(until, "until")
    if since is None:
        size = source.table_bytes(session, table)
        limits.check("the size of the table in bytes", size, limits.UNBUILT_TABLE_BYTES, "choose a period with `since`")
    rows = source.scan(session, table, (floor(low), floor(high) + 1))
    rows = rows.where((rows.times >= low) & (rows.times <= high) & np.isfinite(rows.values).any(axis=1))
    if not len(rows.times):
        period = "" if since is None and until is None else " in the period asked for"
        raise InputError(f"table {selection.table!r} has no readings{period}")
    return rows


def _numbered(keys: list[tuple[Any, ...]]) -> tuple[list[tuple[Any, ...]], Ints]:
    distinct = sorted(set(keys))
    places = {key: place for place, key in enumerate(distinct)}
    return distinct, np.array([places[key] for key in keys], np.int64)


def _step(session: Session, selection: Selection, table: Source, rows: Readings) -> Step:
    if selection.step is not None:
        return Step(*source.step_of(session, table, selection.step))
    gaps = np.diff(rows.times)[np.diff(rows.owners) == 0]
    step = step_between(gaps, table.time_type)
    if (gaps == 0).sum() > len(gaps) / 4:
        hint = "name the `series` or `replicate` column, or give a `step` to average them"
        raise InputError(f"{(gaps == 0).sum():,} of {len(rows.times):,} rows repeat a time of their series", hint)
    if step is None:
        raise InputError("a graph needs readings at several times, but no series has two")
    return step


def _few_shared_times(rows: Readings, run: Ints) -> bool:
    """Whether the series were sampled together at a few times, as in an experiment. Those need not be evenly spaced."""
    if np.diff(rows.offsets).max() >= SHORT_RUN:
        return False
    _, _, row = _rows(run, rows.times, gaps=False)
    series_in_run = np.bincount(run[np.unique(rows.owners, return_index=True)[1]], minlength=run.max() + 1)
    return bool(np.mean(np.bincount(row)[row] / series_in_run[run]) > 0.5)


def _rows(run: Ints, numbers: Any, *, gaps: bool) -> tuple[Ints, Any, Ints]:
    """The run and the number of each row of the panel, and the row of each reading.

    With `gaps`, up to `EDGE_LAG` empty rows stand for a silence, so that no lag reaches across it.
    """
    distinct, place = np.unique(numbers, return_inverse=True)
    cells, row = np.unique(run * len(distinct) + place, return_inverse=True)
    runs, numbers = cells // len(distinct), distinct[cells % len(distinct)]
    if not gaps:
        return runs, numbers, row
    spans = np.r_[np.where(np.diff(runs) == 0, np.minimum(np.diff(numbers), limits.EDGE_LAG + 1), 1), 1]
    starts = np.cumsum(spans) - spans
    return np.repeat(runs, spans), np.repeat(numbers - starts, spans) + np.arange(spans.sum()), starts[row]
