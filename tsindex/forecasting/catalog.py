"""A model as the database holds it: its definition, the record of its fit, and the names of its series.

Nothing here needs the forecaster, so reading published forecasts loads no compiled code.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tsindex.arguments import key_text
from tsindex.arrays import Floats
from tsindex.errors import AccessError, InputError, TsindexError
from tsindex.forecasting.buckets import BucketReader, KnownReader
from tsindex.forecasting.grid import DAY, Grid, Step, Timetable, grid_of
from tsindex.forecasting.options import checked_horizon, checked_level
from tsindex.postgres.catalog import check_format, read_definition
from tsindex.postgres.columns import KeyType
from tsindex.postgres.session import Session, json_text, query
from tsindex.postgres.source import EARLIEST, Source

Value = TypeVar("Value")

# This is raised whenever the arrays in a checkpoint change their layout or meaning.
STATE_VERSION = 1
# The default replay window is in days if the time column has a clock, and in steps otherwise. Weekly and monthly
# figures are revised long afterwards, so each step that is longer than a day counts as one.
_REPLAY_DAYS = 30
_REPLAY_STEPS = 10_000
_NAMES_IN_A_HINT = 5


class FitRecord(NamedTuple):
    """How far a model has been fitted, which is a row of `tsindex._fits`.

    A step is the number of a bucket. The defaults describe a model that has seen nothing.
    """

    version: str
    """A random id that changes whenever the state does."""
    layout: str
    """The state's version, followed by the kinds of the time and key columns."""
    step_ticks: float
    step_months: int
    options: dict[str, Any]
    """Every setting, including the defaults of the release that first fitted the model."""
    series: list[str]
    """The series in the order of the state's rows. New ones are appended."""
    learned: dict[str, Any] | None
    """The edges and groups of a model that was declared with `edges="learn"`."""
    events: list[list[Any]]
    """The series, start, end, shift, factor and sd of each event that the state reflects."""
    purged_until: dict[str, int]
    """The first step that can still be replayed, for each series whose purged rows reach past `replay_from`."""
    origin: int | None = None
    """The last step that the model has seen. Forecasts begin after it."""
    replay_from: int = EARLIEST
    """The first step of the replay window."""
    open_from: int = EARLIEST
    """The first step that had not ended at the last refresh."""
    data_until: int = EARLIEST
    """A step after which the table has no reading."""
    due_at: str | None = None
    """The time at which a bucket that already has readings will end."""
    readings: int = 0
    waiting: bool = False
    """Whether a change was too old to be replayed, and so waits for a rebuild."""
    issue: int | None = None
    """The id of the latest forecast run."""
    stale_after: int | None = None
    """Checkpoints after this step are out of date, and have not been deleted yet."""
    timetable: dict[str, Any] | None = None
    """The fields of a `Timetable`."""
    has_wild_times: bool = False
    """Whether a reading that lies alone, far after the origin, is being left out."""
    awaited: Sequence[str] = ()
    """The series that the graph names and that have had no reading."""
    known_steps: int = 1
    """The number of steps for which a value from the table of known values holds."""
    occasions: Sequence[int] = ()
    """The positions of the known columns that list single days, where a bucket holds several."""
    event_shares: Mapping[str, float] = {}
    """How much of a bucket usually falls within an event that covers it partly. `interventions` names the keys."""
    column_numbers: Mapping[str, int] = {}
    """PostgreSQL's number for each column that the model reads from its table, which a rename does not change."""
    first_step: int | None = None
    """The first step that the model has learned from. Format 1 did not record it."""
    may_be_purged: bool = False
    """Whether the model may have learned from rows that the table has lost, so that a fresh fit would know less."""

    @property
    def step(self) -> Step:
        return Step(self.step_ticks, self.step_months)


class GraphDefinition(NamedTuple):
    """The links between a model's series, each of which is named by the text of its key."""

    edges: list[list[Any]]
    groups: list[list[str]]
    totals: dict[str, dict[str, float]]
    neighbours: list[list[str]]

    @property
    def series(self) -> set[str]:
        """The series that the graph mentions."""
        ends = (edge[:2] for edge in self.edges + self.neighbours)
        return set(chain(*ends, *self.groups, *self.totals.values())) - self.totals.keys()


@dataclass(frozen=True)
class StoredModel:
    """A model as one statement saw it. Lengths of time are in ticks, and `now` is the server's time in ticks."""

    name: str
    id: str
    source: Source
    series: list[str]
    time: str
    target: list[str]
    predictors: list[str]
    derivation: dict[str, Any]
    """The settings that say how the table is read, such as `expressions` and `where`."""
    known: list[str]
    known_source: Source
    known_series: list[str]
    """The series columns that the table of known values has."""
    known_watch: int | None
    """The id under which that table's changes are logged, or None if it is the model's own."""
    step: Step | None
    aggregate: str | None
    """None stands for a mean that the user did not ask for."""
    timezone: str
    horizon: int
    level: float
    lateness: float
    replay: float | None
    edges: list[list[Any]] | Literal["learn"]
    groups: list[list[str]]
    totals: dict[str, dict[str, float]]
    neighbours: list[list[str]]
    options: dict[str, Any]
    events: list[list[Any]]
    refreshed_at: str | None
    fit: FitRecord | None
    now: int
    before_alteration: "StoredModel | None" = None
    """The settings that `fit` was made with, if they have been altered since the last refresh."""

    @property
    def as_fitted(self) -> "StoredModel":
        """The model with the settings that go with its state and its latest forecasts."""
        return self.before_alteration or self

    @property
    def adds_up(self) -> bool:
        """Whether a bucket holds a total, as it does of a counter's increases too."""
        return self.aggregate in ("sum", "increase")

    @property
    def has_same_values(self) -> bool:
        """Whether a bucket of a given step holds the same value as it did when the model was fitted."""
        old = self.as_fitted
        kept_targets = [target for target in self.target if target in old.target]
        return (
            (self.timezone, self.aggregate or "mean") == (old.timezone, old.aggregate or "mean")
            and self.options.get("empty") == old.options.get("empty")
            and bool(kept_targets)
            and self.definitions(kept_targets) == old.definitions(kept_targets)
        )

    @property
    def has_same_rows(self) -> bool:
        """Whether `where` is as it was when the model was fitted."""
        return self.derivation.get("where") == self.as_fitted.derivation.get("where")

    @property
    def has_same_state(self) -> bool:
        """Whether the settings that the state depends on are those that it was fitted with."""

        def settings(of: StoredModel) -> tuple[Any, ...]:
            columns = of.target, of.definitions(of.predictors + of.known), of.predictors, of.known_watch
            return *columns, of.edges, of.groups, of.totals, of.neighbours, of.horizon, of.options

        return self.before_alteration is None or settings(self) == settings(self.before_alteration)

    def keeps_alerts(self, fit: FitRecord) -> bool:
        """Tell whether `fit` sees the same buckets under altered settings, which is no reason to withdraw an alert."""
        return not self.has_same_state and self.has_same_values and self.fit is not None and self.fit.step == fit.step

    def definitions(self, columns: list[str]) -> list[Any]:
        """Return what decides the values of each of these columns."""
        narrow = self.derivation.get("metric"), self.derivation.get("value")
        return [self.derivation.get("expressions", {}).get(column, (column, *narrow)) for column in columns]

    @property
    def layout(self) -> str:
        """The layout that a fit made now would record."""
        return " ".join([str(STATE_VERSION), self.source.time_type.kind, *self.source.key_type.kinds])

    def resumable_fit(self) -> FitRecord | None:
        """Return the fit, unless the key or time column has changed type so that its names and steps mean nothing.

        Raises:
            TsindexError: The state has another version. Fitting afresh would lose what purged rows have taught.
        """
        if self.fit is None:
            return None
        stored = self.fit.layout.partition(" ")[0]
        if stored != str(STATE_VERSION):
            raise TsindexError(
                f'model "{self.name}" has a state of version {stored}, and this package reads version {STATE_VERSION}',
                "use the release that fitted it, or rebuild the model",
            )
        return self.fit if self.fit.layout == self.layout else None

    def fit_with_readings(self) -> FitRecord | None:
        """Return the fit, or None if there are no readings to forecast from.

        Raises:
            TsindexError: The model needs a refresh first.
        """
        if self.refreshed_at is None or (self.fit and not self.resumable_fit()):
            hint = "run `tsindex refresh`, or model.refresh()"
            raise TsindexError(f'model "{self.name}" has not been fitted yet', hint)
        return self.fit if self.fit and self.fit.origin is not None else None

    def graph(self, fit: FitRecord | None) -> GraphDefinition:
        """Return the graph that `fit` has learned, or else the declared one."""
        if fit and fit.learned:
            return GraphDefinition(fit.learned["edges"], fit.learned["groups"], self.totals, self.neighbours)
        edges = [] if isinstance(self.edges, str) else self.edges
        return GraphDefinition(edges, self.groups, self.totals, self.neighbours)

    def grid(self, fit: FitRecord) -> Grid:
        return grid_of(self.source.time_type.kind, fit.step, self.timezone, Timetable(**fit.timetable or {}))

    def keys_of(self, series: list[str]) -> list[str]:
        """Return the keys under which the table holds these series. With no series column, all share the empty key."""
        return series if self.series else [""]

    def known_keys_of(self, series: list[str]) -> list[str]:
        """Return the key under which the table of known values holds each of these series."""
        if not self.known_series:
            return [""] * len(series)
        if self.known_series == self.series:
            return series
        columns = [self.series.index(column) for column in self.known_series]
        keys = [[parts[column] for column in columns] for parts in map(json.loads, series)]
        return [key[0] if len(key) == 1 else json_text(key) for key in keys]

    def reader(self, session: Session, fit: FitRecord, series: list[str] | None = None) -> BucketReader:
        """Return a reader of the fit's buckets, for `series` or else for all the series of the fit."""
        series = fit.series if series is None else series
        keys, known = self.keys_of(series), self.known_reader(session, fit, series) if self.known else None
        return BucketReader(
            session, self.source, self.grid(fit), keys, len(self.target), self.aggregate or "mean", known
        )

    def known_reader(self, session: Session, fit: FitRecord, series: list[str]) -> KnownReader:
        distinct: dict[str, int] = {}
        positions = [distinct.setdefault(key, len(distinct)) for key in self.known_keys_of(series)]
        reader = BucketReader(session, self.known_source, self.grid(fit), list(distinct))
        return KnownReader(reader, np.array(positions, np.int64), fit.known_steps, list(fit.occasions))

    def known_values(self, session: Session, fit: FitRecord, start: int, steps: int) -> Floats:
        """Read what is known of the `steps` from `start`, as [step, series, column] with NaN for the unknown."""
        if not self.known:
            return np.empty((steps, len(fit.series), 0))
        return self.known_reader(session, fit, fit.series).read(start, start + steps)

    def names(self, series: Iterable[str]) -> "SeriesNames":
        own = [text for text in series if text not in self.totals]
        return SeriesNames(self.source.key_type, own, list(self.totals))

    def replay_ticks(self, grid: Grid) -> float:
        """Return the length of the replay window."""
        step = grid.step.ticks
        return self.replay or (_REPLAY_DAYS * max(DAY, step) if grid.time_type.is_clock else _REPLAY_STEPS * step)

    def horizon_and_level(self, horizon: Any, level: Any) -> tuple[int, float]:
        """Check a caller's horizon and level, and put the model's own in place of None."""
        steps = checked_horizon(self.horizon if horizon is None else horizon)
        return steps, checked_level(self.level if level is None else level)


class SeriesNames:
    """Translates between the text by which a model knows its series and the keys that users see.

    `texts` and `keys` list the series and then the totals. With no series column, a series has its column's name.
    """

    def __init__(self, key_type: KeyType, series: Sequence[str], totals: Sequence[str]) -> None:
        self._type = key_type if key_type.kinds else KeyType(("text",))
        self.texts = [*series, *totals]
        self.keys = [*self._type.values(series), *totals]
        self.key = dict(zip(self.texts, self.keys, strict=True))
        self._positions = {key: position for position, key in enumerate(self.keys)}
        self._series_count = len(series)

    def position(self, key: Any, argument: str) -> int:
        """Find a series or total that a user gave in `argument`, as text or in the column's own type."""
        if isinstance(key, str) and key in self._positions:
            return self._positions[key]
        with suppress(InputError, KeyError):
            return self._positions[self._type.value(key)]
        # A key of several columns is shown as JSON, which every interface takes.
        shown = [key_text(key) if isinstance(key, tuple) else repr(key) for key in self.keys[:_NAMES_IN_A_HINT]]
        some = ", ".join(shown) or "none"
        more = ", ..." if len(self.keys) > _NAMES_IN_A_HINT else ""
        where = f" in {argument}" if argument else ""
        raise InputError(f"unknown series {key!r}{where}", f"the model has {some}{more}")

    def positions(self, keys: Iterable[Any] | None, argument: str = "") -> list[int]:
        """Find one key or several. None stands for every series in order of key, followed by every total."""
        if keys is None:
            count = self._series_count
            return [*sorted(range(count), key=self.keys.__getitem__), *range(count, len(self.keys))]
        is_one = isinstance(keys, str) or not isinstance(keys, Iterable)
        return [self.position(key, argument) for key in ([keys] if is_one else keys)]

    def texts_of(self, keys: Iterable[Any] | None, argument: str = "") -> list[str]:
        return [self.texts[position] for position in self.positions(keys, argument)]

    def by_text(self, values: Mapping[Any, Value] | None, argument: str) -> dict[str, Value]:
        """Replace the keys of a user's mapping by their texts."""
        if values is None:
            return {}
        if not hasattr(values, "items"):
            raise InputError(f"{argument} must map series to values, got {values!r}")
        return {self.texts[self.position(key, argument)]: value for key, value in values.items()}


def read_model(session: Session, name: str, *, for_tenants: bool = False) -> StoredModel:
    """Read a model's settings and the record of its fit.

    Args:
        for_tenants: Whether the caller can do with a tenant's part of them: its own series, and no graph or state.
    """
    found = read_definition(session, "forecasting.catalog", name)
    if found["is_tenant"] and not for_tenants:
        raise AccessError(
            f'this needs the state or graph of model "{name}", which covers series that row security hides',
            "a tenant can read the issued forecasts, at the model's own level and up to its horizon",
        )
    declared = found["model"]
    model = _model_from(found, declared, found["step"])
    if declared["fitted_as"] is None:
        return model
    earlier = declared["fitted_as"] | {"refreshed_at": declared["refreshed_at"]}
    return replace(model, before_alteration=_model_from(found, earlier, found["fitted_step"]))


def _model_from(found: dict[str, Any], declared: dict[str, Any], step: list[float] | None) -> StoredModel:
    """Make a model from the result of `tsindex._try_model`, with the settings in `declared`."""

    def source_of(watch: dict[str, Any], description: dict[str, Any], columns: list[str]) -> Source:
        # A column that an alteration has removed reads as NULL.
        channels = dict(zip(watch["columns"], description["channels"], strict=True))
        chosen = [channels.get(column, "NULL::float8") for column in columns]
        return Source.of(description | {"channels": chosen}, declared["timezone"])

    own_table = found["watch"], found["source"]
    known_table = (found["known_watch"], found["known_source"]) if found["known_watch"] else own_table
    derivation = declared.get("derivation", found["watch"]["derivation"])
    known_expressions = (declared.get("known_derivation", known_table[0]["derivation"]) or {}).get("expressions", {})
    as_declared = "name id target predictors known known_watch aggregate timezone horizon level refreshed_at"
    fit = found["fit"]
    return StoredModel(
        **{field: declared[field] for field in as_declared.split()},
        **{field: declared[field] for field in ("edges", "groups", "totals", "neighbours", "options")},
        source=source_of(*own_table, declared["target"] + declared["predictors"]),
        derivation=derivation | {"expressions": derivation.get("expressions", {}) | known_expressions},
        series=found["watch"]["series"],
        time=found["watch"]["time_column"],
        known_source=source_of(*known_table, declared["known"]),
        known_series=known_table[0]["series"],
        step=Step(step[0], int(step[1])) if step else None,
        lateness=found["lateness"],
        replay=None if found["replay"] is None else float(found["replay"]),
        events=found["events"] or [],
        fit=fit and FitRecord(*(fit[field] for field in FitRecord._fields)),
        now=found["now"],
    )


def watch_ids(session: Session, name: str) -> list[int]:
    """Return the ids under which the changes to the model's table, and to any table of known values, are logged."""
    with session.guarded():
        installed, *watches = session.fetch(query("forecasting.catalog.watch"), name)[0]
    check_format(installed)
    return [watch for watch in watches if watch is not None]


def is_still_current(session: Session, model: StoredModel, fit: FitRecord) -> bool:
    """Tell whether the checkpoints and the journal are still those of `fit`. A purge changes them but not the state."""
    found = session.fetch(query("forecasting.catalog.fit_version"), model.id)
    return [(*row[:2], json.loads(row[2])) for row in found] == [(fit.version, fit.replay_from, fit.purged_until)]


def save_fit(session: Session, model: StoredModel, fit: FitRecord | None) -> None:
    """Replace the model's record by `fit`. Only changed fields are sent, since the list of series can be long."""
    if fit is None:
        session.fetch(query("forecasting.catalog.delete_fit"), model.id)
    elif model.fit is None:
        fields = {"model": model.id, **fit._asdict()}
        session.fetch(query("forecasting.catalog.insert_fit"), json_text(fields))
    elif fields := {name: new for name, old, new in zip(fit._fields, model.fit, fit, strict=True) if new != old}:
        session.fetch(query("forecasting.catalog.update_fit"), model.id, json_text(fields))
