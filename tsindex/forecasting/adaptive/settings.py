"""The options of a model, which SQL has checked. The defaults are the same for every kind of data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Settings:
    step_seconds: float | None = None
    """The nominal length of a step (a month is 30.44 days), or None where times are plain numbers."""
    horizon: int = 12
    """How far ahead the model checks itself. Longer forecasts are extrapolated."""
    predictors: int = 0
    """How many channels follow the target in each reading."""
    seasonal: bool = True
    period: int | None = None
    """Steps in a season. It replaces the clock's days, weeks and years."""
    holidays: Sequence[str] = ()
    """Local dates, as YYYY-MM-DD, that share a profile of their own."""
    component: Literal["recursive", "matrix"] = "recursive"
    hops: int = 6
    """How far up and down the graph a series looks for lagged neighbours."""
    discount: float = 0.999
    variance_discount: float = 0.95
    tail_dof: float = 8.0
    """Degrees of freedom of the errors; lower means heavier tails."""
    predictor_spline: int = 0
    """Basis functions for the non-linear effect of each of a series' own predictors."""
    share_spline: int = 0
    """Basis functions for the change in each parent's share over the day."""
    monitor: bool = True
    """Whether to raise alerts, doubt faulty readings and adapt to lasting changes."""
    alert_threshold: float = 4.0
    """The log Bayes factor against the model at which the monitor signals."""

    @classmethod
    def from_json(cls, options: dict[str, Any]) -> Self:
        """JSON does not tell 4 from 4.0."""
        whole = [name for name, value in options.items() if isinstance(value, float) and value.is_integer()]
        options = options | {name: int(options[name]) for name in whole}
        return cls(**options)


def default_options() -> dict[str, Any]:
    """The settings that a user may give, as JSON. The rest follow from the model's definition."""
    fixed = ("step_seconds", "horizon", "predictors")
    return {name: value for name, value in asdict(Settings(holidays=[])).items() if name not in fixed}
