"""The catalog of models, and how far each has come."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tsindex.store.session import Session, query, server_error
from tsindex.store.source import Source


class Progress(NamedTuple):
    """A row of `tsindex._fits`. Steps are bucket numbers."""

    version: str
    layout: str
    """What the checkpoints depend on beside the definition. When it changes, the model is fitted afresh."""
    step_ticks: float
    step_months: int
    series: list[str]
    """In the order of the state's rows. New ones are appended."""
    learned: dict[str, Any] | None
    events: list[list[Any]]
    """The events that the state reflects: series, start, end, shift, factor and sd."""
    origin: int | None
    replay_from: int
    """Changes before this step wait for a rebuild, and set `waiting`."""
    open_from: int
    """The first step that had not ended at the last refresh."""
    data_until: int
    """No reading lies after this step."""
    due_at: str | None
    readings: int
    waiting: bool
    issue: int | None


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


_AS_DECLARED = (
    *("name", "id", "target", "predictors", "aggregate", "timezone", "horizon", "level"),
    *("edges", "groups", "totals", "options", "refreshed_at"),
)


def read(session: Session, name: str) -> StoredModel:
    found = json.loads(session.value(query("models.read"), name))
    if "error" in found:
        raise server_error(*found["error"])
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


def version(session: Session, model: str) -> str | None:
    found: str | None = session.value(query("models.version"), model)
    return found


def save_progress(session: Session, model: str, before: Progress | None, after: Progress) -> None:
    if before is None:
        session.fetch(query("models.start_progress"), json.dumps({"model": model, **after._asdict()}))
    else:
        changed = {field: new for field, old, new in zip(Progress._fields, before, after, strict=True) if new != old}
        session.fetch(query("models.save_progress"), model, json.dumps(changed))
