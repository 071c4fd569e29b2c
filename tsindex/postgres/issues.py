"""Publishing forecasts and alerts."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.postgres.session import Session, query
from tsindex.postgres.source import array_literal

_BATCH_FORECASTS = 2**18


def issue(
    session: Session, model: str, instants: NDArray[Any], has_clock: bool, series: list[str], *columns: NDArray[Any]
) -> int:
    """Store the mean, sd, lower and upper `columns`, each [series, horizon], and drop the issues that have expired."""
    number: int = session.value(query("issues.open"), model, array_literal(instants), has_clock)
    size = max(1, _BATCH_FORECASTS // len(instants))
    for first in range(0, len(series), size):
        batch = slice(first, first + size)
        values = [session.floats(np.ravel(column[batch])) for column in columns]
        session.fetch(query("issues.add"), number, json.dumps(series[batch]), len(instants), *values)
    return number


def read(session: Session, issue: int | None, series: list[str], horizon: int) -> tuple[list[str], list[NDArray[Any]]]:
    """Those of `series` that an issue has, in the same order, and their four columns up to `horizon`."""
    rows = session.fetch(query("issues.read"), issue, json.dumps(series), horizon)
    packed = np.frombuffer(b"".join(row[1] for row in rows), ">i4, >f8")["f1"].reshape(len(rows), 4, horizon)
    return [row[0] for row in rows], list(packed.astype(float).transpose(1, 0, 2))


def replace_alerts(
    session: Session, model: str, oldest: int, start: int, has_clock: bool, alerts: Sequence[dict[str, Any]]
) -> None:
    """Make `alerts` all that there are from step `start` on, and drop those before step `oldest`."""
    session.fetch(query("issues.replace_alerts"), model, oldest, start, has_clock, json.dumps(alerts))


def alerts(session: Session, model: str, first: int, last: int) -> list[tuple[Any, ...]]:
    """The series, step, kind, since, actual, expected and evidence of each alert from step `first` to `last`."""
    return session.fetch(query("issues.alerts"), model, first, last)
