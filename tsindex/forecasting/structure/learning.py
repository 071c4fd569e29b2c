"""Learning the graph of a table: reading it into one array, running the search, and naming the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import floor, isfinite
from typing import Any, NamedTuple, Unpack

import numpy as np

from tsindex import limits
from tsindex.arguments import names
from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.forecasting import sums
from tsindex.forecasting.adaptive import Settings, calendar_of
from tsindex.forecasting.adaptive.calendar import seasons_of
from tsindex.forecasting.buckets import into_buckets
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.grid import Step, grid_of
from tsindex.forecasting.options import LearnOptions, as_json, plain_holidays
from tsindex.forecasting.spacing import step_between, with_earliness
from tsindex.forecasting.structure import search
from tsindex.forecasting.structure.design import SHORT_RUN, Panel, without_seasons
from tsindex.forecasting.structure.graph import Edge, Graph, RankedEdge, edges_and_groups
from tsindex.forecasting.structure.scoring import EdgeRule, SearchSettings
from tsindex.loading import tables
from tsindex.loading.columns import NUMBER_TYPES
from tsindex.postgres import source
from tsindex.postgres.columns import KeyType, Length
from tsindex.postgres.session import Host, Session, query
from tsindex.postgres.source import EARLIEST, LATEST, Readings, Source
from tsindex.rows import Rows

# Only the latest steps are used, up to this many, or up to this many values.
_LATEST_STEPS = 20_000
_LATEST_VALUES = 10_000_000

# These options of a model also say how to read a table for learning.
_SHARED_OPTIONS = "seasonal", "period", "holidays", "empty"


class ReadingSelection(NamedTuple):
    """Which readings to learn from, and how to put them into buckets."""

    table: str | Source
    """The name of a table, or a model's description of its targets."""
    time: str
    series: str | Sequence[str] | None = None
    target: str | Sequence[str] | None = None
    replicate: str | Sequence[str] | None = None
    where: str | None = None
    time_unit: str | None = None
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


def learn_graph(
    host: Host, session: Session, *, table: str | Source, time: str, **options: Unpack[LearnOptions]
) -> Graph:
    """Learn a table's graph. It is read through `session`, and `host` shares out the work."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - LearnOptions.__annotations__.keys()):
        raise InputError(f"unknown option {unknown[0]!r}", f"the options are {', '.join(LearnOptions.__annotations__)}")
    settings = SearchSettings(**_only(given, "lags", "max_parents", "penalty", "rank")).checked()
    # In a transaction of its own, the server's timeouts for an idle connection do not apply between the statements.
    with session.transaction(snapshot=True):
        selection = ReadingSelection(table, time, **_only(given, *ReadingSelection._fields))
        keyed = _read_panel(session, selection, _only(given, *_SHARED_OPTIONS))
        settings = _with_rules(session, settings, keyed, given.get("require", ()), given.get("forbid", ()))
    found = search.learn_structure(keyed.panel, settings, partial(_in_batches, host) if host.cluster else host.map)
    return _as_graph(found, keyed.keys)


def learn_for_model(host: Host, session: Session, model: StoredModel, fit: FitRecord) -> dict[str, Any]:
    """Learn the edges and groups of a model that was declared with `edges="learn"`, with its series as text."""
    step: str | float = fit.step_ticks
    if model.source.time_type.is_clock:
        step = f"{fit.step_months} months" if fit.step_months else f"{fit.step_ticks:.0f} microseconds"
    graph = learn_graph(
        host,
        session,
        table=replace(
            model.source, sql=model.source.sql | {"channels": model.source.sql["channels"][: len(model.target)]}
        ),
        time=model.time,
        series=model.series or None,
        target=model.target,
        step=step,
        timezone=model.grid(fit).time_type.zone,
        aggregate=model.aggregate or "mean",
        **_only(fit.options, *_SHARED_OPTIONS),
    )
    edges, groups = edges_and_groups(graph)
    texts = partial(model.names(fit.series).texts_of, argument="the learned graph")
    return {"edges": [[*texts(edge[:2]), edge[2]] for edge in edges], "groups": list(map(texts, groups))}


def _only(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _with_rules(
    session: Session, settings: SearchSettings, keyed: KeyedPanel, require: Iterable[Any], forbid: Iterable[Any]
) -> SearchSettings:
    """Check the required and the forbidden edges, and add them to the settings."""
    series = [str(key) for key in keyed.keys]
    numbers = {key: number for number, key in enumerate(keyed.keys)}

    def rules(edges: Iterable[Any], lags: Sequence[int], *, may_loop: bool) -> list[EdgeRule]:
        """Number the ends of each edge. An edge without a lag stands for one at each of `lags`."""
        found: list[EdgeRule] = []
        for edge in edges:
            if not isinstance(edge, tuple | list) or len(edge) < 2:
                raise InputError(f"an edge must be (parent, child) or (parent, child, lag), got {edge!r}")
            parent, child = (numbers.get(keyed.key_type.value(end)) for end in edge[:2])
            if parent is None or child is None:
                raise InputError(f"unknown series {(edge[0] if parent is None else edge[1])!r} in the edges")
            if parent == child:
                raise InputError(f"an edge must join two series, got {edge[0]!r} twice", "its own past is always used")
            found += [EdgeRule(parent, child, lag) for lag in edge[2:3] or lags]
        named = as_json([[series[parent], series[child], lag] for parent, child, lag in found])
        session.fetch(query("forecasting.catalog.check_edge_form"), named)
        if not may_loop:
            session.fetch(query("forecasting.catalog.check_edge_order"), named)
        return list(dict.fromkeys(rule._replace(lag=int(rule.lag or 0)) for rule in found))

    required = rules(require, [0], may_loop=False)
    forbidden = rules(forbid, range(max([settings.lags, *(rule.lag for rule in required)]) + 1), may_loop=True)
    if both := set(required) & set(forbidden):
        parent, child, lag = min(both)
        raise InputError(f"the edge {series[parent]} -> {series[child]} at lag {lag} is both required and forbidden")
    return settings._replace(require=tuple(required), forbid=tuple(forbidden))


def _in_batches(host: Host, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Map over a cluster. The function carries all the data, so there are a few large jobs and not one a series."""
    jobs = list(items)
    threads = sum(host.cluster.workers().values()) if host.cluster else 1
    size = len(jobs) // (2 * max(threads, 1)) + 1
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    return chain.from_iterable(host.map(partial(_batch, function), batches))


def _batch(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(function, items))


def _as_graph(found: search.Structure, keys: list[Any]) -> Graph:
    group_of = {member: place for place, group in enumerate(found.groups) for member in group}
    edges = []
    for parent, child, lag, directed, score, direction, stability in found.edges:
        group = group_of.get(parent) if lag == 0 and group_of.get(parent) == group_of.get(child) else None
        direction = direction if direction is not None and isfinite(direction) else None
        edges.append(Edge(keys[parent], keys[child], lag, directed, score, direction, stability, group))
    groups = [[keys[member] for member in group] for group in found.groups]
    return Graph(edges, groups, keys, found.ranking and partial(_ranked_edges, found.ranking, keys))


def _ranked_edges(ranking: search.EdgeRanking, keys: list[Any]) -> Rows[RankedEdge]:
    odds = ranking.log_odds.ravel()
    order = np.argsort(-odds, kind="stable")[: np.isfinite(odds).sum()]
    child, lag, parent = (index.tolist() for index in np.unravel_index(order, ranking.log_odds.shape))
    rows = zip(parent, child, lag, odds[order].tolist(), ranking.stability.ravel()[order].tolist(), strict=True)
    return Rows(RankedEdge, (RankedEdge(keys[p], keys[c], late + 1, *support) for p, c, late, *support in rows))


def _read_panel(session: Session, selection: ReadingSelection, options: dict[str, Any]) -> KeyedPanel:
    """Read the table as one array without its seasons. `options` are those of `_SHARED_OPTIONS` that were given."""
    if "holidays" in options:
        options = options | {"holidays": plain_holidays(options["holidays"])}
    session.fetch(query("forecasting.catalog.check_options"), as_json(options), str(selection.aggregate))
    series, replicate = names(selection.series), names(selection.replicate)
    targets = _target_columns(session, selection)
    table = selection.table
    if isinstance(table, str):
        columns = series + replicate, selection.time, targets
        table = source.describe(session, table, *columns, selection.where, selection.time_unit)
    rows = _scan(session, table, selection)
    series_keys, column, run = _series_and_replicates(table, rows, len(series))
    keys = series_keys if series else targets
    if len(keys) < 2:
        hint = "name a series column, or several targets"
        raise InputError(f"a graph needs at least 2 series, got {len(keys)}", hint)
    limits.check("the number of series", len(keys), limits.LEARNED_SERIES)

    grid = grid_of(table.time_type.kind, _step_of(session, selection, table, rows), selection.timezone)
    grid = with_earliness(grid, rows.times, step_between(np.diff(rows.times), table.time_type))
    settings = Settings.from_json({"step_seconds": grid.step_seconds, **options})
    is_unbucketed = selection.step is None and not settings.period and _few_shared_times(rows, run)
    runs, numbers, row = _panel_rows(
        run, rows.times if is_unbucketed else grid.numbers(rows.times), gaps=not is_unbucketed
    )
    first = max(0, len(runs) - min(_LATEST_STEPS, _LATEST_VALUES // len(keys)))
    runs, numbers = runs[first:], numbers[first:]
    row = np.where(grid.exist(rows.times), row - first, -1)
    buckets = into_buckets(rows, grid, row, column, (len(runs), len(series_keys)), len(targets), selection.aggregate)
    values = buckets[:, :, 0]
    if is_unbucketed:
        panel = Panel(values, (numbers - numbers.min()).astype(float), runs)
    else:
        if selection.aggregate == "sum":
            values, _ = sums.complete(buckets, numbers, grid, sums.no_history(len(keys), grid), settings)
        calendar = calendar_of(settings, grid.local_times(numbers))
        panel = Panel(without_seasons(values, calendar, seasons_of(settings).slots), None, runs)
    return KeyedPanel(panel, keys, KeyType(table.key_type.kinds[: len(series)] or ("text",)))


def _series_and_replicates(table: Source, rows: Readings, series_columns: int) -> tuple[list[Any], Ints, Ints]:
    """Split the keys that were read, which hold both the series and the replicate.

    Return the keys of the series, and the numbers of each reading's series and replicate.
    """
    wholes = table.key_type.values(rows.ranges.keys)
    parts = [whole if isinstance(whole, tuple) else (whole,) for whole in wholes]
    keys, series = _numbered([part[:series_columns] for part in parts])
    _, replicate = _numbered([part[series_columns:] for part in parts])
    owners = rows.owners
    return [key[0] if series_columns == 1 else key for key in keys], series[owners], replicate[owners]


def _target_columns(session: Session, selection: ReadingSelection) -> list[str]:
    targets, series = names(selection.target), names(selection.series)
    roles = [*series, *names(selection.replicate), selection.time]
    if not targets and isinstance(selection.table, str):
        found = tables.find(session, selection.table)
        numeric = [name for name, kind in found.types.items() if kind in NUMBER_TYPES]
        targets = [name for name in numeric if name not in roles]
        if found.exists and not targets:
            raise InputError(f"table {selection.table!r} has no numeric column to learn from")
    if series and len(targets) > 1:
        shown = ", ".join(targets[:8])
        raise InputError(f"a table with a series column takes one target, got {len(targets)}: {shown}", "choose one")
    if len(set(roles + targets)) < len(roles + targets):
        raise InputError(f"column {max(roles + targets, key=(roles + targets).count)!r} is named twice")
    return targets


def _scan(session: Session, table: Source, selection: ReadingSelection) -> Readings:
    """Read the chosen period in one scan, since a table that is only being explored may have no B-tree."""
    since, until = selection.since, selection.until
    # Any step will do for reading a time on the local clock.
    parse_time = grid_of(table.time_type.kind, Step(1), selection.timezone).parse_time
    low = EARLIEST if since is None else parse_time(since, "since")
    high = LATEST if until is None else parse_time(until, "until")
    if since is None:
        size = source.table_bytes(session, table)
        limits.check("the size of the table in bytes", size, limits.UNBUILT_TABLE_BYTES, "choose a period with `since`")
    rows = source.scan(session, table, (floor(low), floor(high) + 1))
    rows = rows.where((rows.times >= low) & (rows.times <= high) & np.isfinite(rows.values).any(axis=1))
    if not len(rows.times):
        period = "" if since is None and until is None else " in the period asked for"
        condition = f" where {selection.where}" if selection.where else ""
        raise InputError(f"table {table.sql['table']!r} has no readings{period}{condition}")
    return rows


def _numbered(keys: list[tuple[Any, ...]]) -> tuple[list[tuple[Any, ...]], Ints]:
    distinct = sorted(set(keys))
    places = {key: place for place, key in enumerate(distinct)}
    return distinct, np.array([places[key] for key in keys], np.int64)


def _step_of(session: Session, selection: ReadingSelection, table: Source, rows: Readings) -> Step:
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
    """Tell whether the series were sampled together at a few times, which need not be even, as in an experiment."""
    if np.diff(rows.offsets).max() >= SHORT_RUN:
        return False
    _, _, row = _panel_rows(run, rows.times, gaps=False)
    series_in_run = np.bincount(run[np.unique(rows.owners, return_index=True)[1]], minlength=run.max() + 1)
    return bool(np.mean(np.bincount(row)[row] / series_in_run[run]) > 0.5)


def _panel_rows(run: Ints, numbers: Any, *, gaps: bool) -> tuple[Ints, Any, Ints]:
    """Return the replicate and the step of each row of the panel, and the row of each reading.

    With `gaps`, up to `limits.EDGE_LAG` empty rows stand for a silence, so that no lag reaches across it.
    """
    distinct, place = np.unique(numbers, return_inverse=True)
    cells, row = np.unique(run * len(distinct) + place, return_inverse=True)
    runs, numbers = cells // len(distinct), distinct[cells % len(distinct)]
    if not gaps:
        return runs, numbers, row
    spans = np.r_[np.where(np.diff(runs) == 0, np.minimum(np.diff(numbers), limits.EDGE_LAG + 1), 1), 1]
    starts = np.cumsum(spans) - spans
    return np.repeat(runs, spans), np.repeat(numbers - starts, spans) + np.arange(spans.sum()), starts[row]
