"""The options of `learn_graph`, apart from its code so that naming them imports nothing heavy."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any, Literal, TypedDict


class LearnOptions(TypedDict, total=False):
    """See docs/learning.md."""

    series: str | Sequence[str] | None
    target: str | Sequence[str] | None
    replicate: str | Sequence[str] | None
    since: Any
    until: Any
    step: str | float | timedelta | None
    aggregate: Literal["mean", "sum"]
    timezone: str
    seasonal: bool
    period: int | None
    holidays: Sequence[str | date] | None
    lags: int
    max_parents: int
    penalty: float
    require: Iterable[Sequence[Any]]
    forbid: Iterable[Sequence[Any]]
    rank: bool | None
