"""The catalog of models, and how far each has come."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from tsindex.postgres.format import check_format, read_definition
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import EARLIEST, Source


class Progress(NamedTuple):
    """A row of `tsindex._fits`. Steps are bucket numbers. The defaults are those of a model that has seen nothing."""

    version: str
    layout: str
    """What the checkpoints depend on beside the definition: the state's version, then the kinds of time and key."""
    step_ticks: float
    step_months: int
    options: dict[str, Any]
    """Every setting, with the defaults of the release that first fitted the model."""
    series: list[str]
    """In the order of the state's rows. New ones are appended."""
    learned: dict[str, Any] | None
    events: list[list[Any]]
    """The events that the state reflects: series, start, end, shift, factor and sd."""
    origin: int | None = None
    replay_from: int = EARLIEST
    """Changes before this step wait for a rebuild, and set `waiting`."""
    open_from: int = EARLIEST
    """The first step that had not ended at the last refresh."""
    data_until: int = EARLIEST
    """No reading lies after this step."""
    due_at: str | None = None
    readings: int = 0
    waiting: bool = False
    issue: int | None = None


@dataclass(frozen=True)
class StoredModel:
    """A model as one statement saw it. Lengths of time are in ticks, and `now` is the server's time."""

    name: str
    id: str
    source: Source
    series: list[str]
    time: str
    target: list[str]
    predictors: list[str]
    step: tuple[float, float] | None
    aggregate: Literal["mean", "sum"]
    timezone: str
    horizon: int
    level: float
    lateness: float
    replay: float | None
    edges: list[list[Any]] | Literal["learn"]
    groups: list[list[str]]
    totals: dict[str, dict[str, float]]
    options: dict[str, Any]
    events: list[list[Any]]
    refreshed_at: str | None
    progress: Progress | None
    now: int

    @property
    def declared_edges(self) -> list[list[Any]]:
        return [] if isinstance(self.edges, str) else self.edges


_AS_DECLARED = (
    *("name", "id", "target", "predictors", "aggregate", "timezone", "horizon", "level"),
    *("edges", "groups", "totals", "options", "refreshed_at"),
)


def read(session: Session, name: str) -> StoredModel:
    found = read_definition(session, "models", name)
    model, fit = found["model"], found["fit"]
    return StoredModel(
        **{field: model[field] for field in _AS_DECLARED},
        **{field: found[field] for field in ("step", "lateness", "now")},
        source=Source.of(found["source"], model["timezone"]),
        series=found["watch"]["series"],
        time=found["watch"]["time_column"],
        replay=None if found["replay"] is None else float(found["replay"]),
        events=found["events"] or [],
        progress=fit and Progress(*(fit[field] for field in Progress._fields)),
    )


def watch(session: Session, name: str) -> int:
    with session.guarded():
        installed, found = session.fetch(query("models.watch"), name)[0]
    check_format(installed)
    return int(found)


def version(session: Session, model: str) -> str | None:
    found: str | None = session.value(query("models.version"), model)
    return found


def start_progress(session: Session, model: str, progress: Progress) -> None:
    session.fetch(query("models.start_progress"), json.dumps({"model": model, **progress._asdict()}))


def save_progress(session: Session, model: str, before: Progress, after: Progress) -> None:
    changed = {field: new for field, old, new in zip(Progress._fields, before, after, strict=True) if new != old}
    session.fetch(query("models.save_progress"), model, json.dumps(changed))


def drop_progress(session: Session, model: str) -> None:
    session.fetch(query("models.drop_progress"), model)


def check_options(session: Session, options: dict[str, Any], aggregate: str) -> None:
    """Refuse what `create_model` would."""
    session.fetch(query("models.check_options"), as_json(options), str(aggregate))


def check_edges(session: Session, edges: list[Any], *, may_loop: bool) -> None:
    """Refuse what `create_model` would, but for unknown series."""
    session.fetch(query("models.check_edge_form"), as_json(edges))
    if not may_loop:
        session.fetch(query("models.check_edge_order"), as_json(edges))


def as_json(value: Any) -> str:
    """A user's settings. NaN and infinity go as text, which SQL refuses with the name of the setting."""
    return json.dumps(json.loads(json.dumps(value, default=_plain), parse_constant=str))


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def add_event(session: Session, name: str, series: str, values: Iterable[Any], label: str | None) -> int:
    """`values` are its start, end, shift, factor and sd. They go as text, for SQL to check."""
    return int(session.value(query("models.add_event"), name, series, *map(str, values), label))


def drop_event(session: Session, name: str, event: int) -> None:
    session.fetch(query("models.drop_event"), name, str(event))


def events(session: Session, name: str) -> list[tuple[Any, ...]]:
    """The id, series, start, end, shift, factor, sd and label of each."""
    return session.fetch(query("models.events"), name)


def indexes_beside(session: Session, name: str) -> list[str]:
    """The indexes of windows over the model's table, series and time; first those that hold its target."""
    return [index for (index,) in session.fetch(query("models.indexes_beside"), name)]
