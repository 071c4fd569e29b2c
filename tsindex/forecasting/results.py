"""What a model gives back. Keys and times have the table's own types, and a time is the start of its bucket."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tsindex.arrays import Floats
from tsindex.rows import Rows


class Forecast(NamedTuple):
    series: Any
    time: Any
    horizon: int
    mean: float
    sd: float
    lower: float
    upper: float


class Outcome(NamedTuple):
    """A past forecast. It is None before a series' first reading, and `actual` is None where there was none."""

    series: Any
    time: Any
    horizon: int
    mean: float | None
    sd: float | None
    lower: float | None
    upper: float | None
    actual: float | None


class Score(NamedTuple):
    """`lpl` is the sum of the marginal log predictive densities, and `joint_lpl` that of the joint ones."""

    method: str
    horizon: int
    forecasts: int
    mae: float | None
    rmse: float | None
    coverage: float | None = None
    lpl: float | None = None
    joint_lpl: float | None = None


class Alert(NamedTuple):
    """Trouble that began at `since` and was signalled at `time`. `evidence` is a log Bayes factor."""

    series: Any
    time: Any
    kind: str
    since: Any
    actual: float | None
    expected: float | None
    evidence: float | None


class Event(NamedTuple):
    """From `start` until `end`, a series reads `factor * usual + shift`, give or take `sd`."""

    id: int
    series: Any
    start: Any
    end: Any
    shift: float
    factor: float
    sd: float
    label: str | None


class Episode(NamedTuple):
    """A past stretch like the one that ends at an alert, with the times and each channel's values that came after."""

    series: Any
    start: Any
    end: Any
    distance: float
    after: dict[str, list[float]]
    after_times: list[Any]


class Paths(NamedTuple):
    """`values` is [path, time, series]."""

    series: list[Any]
    times: list[Any]
    values: Floats


class Backtest(Rows[Outcome]):
    """Past forecasts, with `scores` that sum them up and the `alerts` that the monitor would have raised."""

    def __init__(self, rows: Iterable[Outcome], scores: Rows[Score], alerts: Rows[Alert]) -> None:
        super().__init__(Outcome, rows)
        self.scores, self.alerts = scores, alerts
