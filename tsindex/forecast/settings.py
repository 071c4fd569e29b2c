"""The options of a model. The defaults are the same for every kind of data."""

from dataclasses import asdict, dataclass, fields
from datetime import date
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, Self

from tsindex import limits
from tsindex.errors import InputError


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
    holidays: tuple[str, ...] = ()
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

    def __post_init__(self) -> None:
        for name, low, high in _WHOLE:
            value = getattr(self, name)
            if value is None and name == "period":
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or value < low:
                raise InputError(f"{name} must be a whole number of at least {low}, got {value!r}")
            limits.check(name, int(value), high)
            object.__setattr__(self, name, int(value))
        for name, above, most in _REAL:
            value = getattr(self, name)
            if value is None and name == "step_seconds":
                continue
            if not isinstance(value, Real) or not above < float(value) <= most or float(value) == inf:
                span = f"above {above:g}" + (f" and at most {most:g}" if most < inf else "")
                raise InputError(f"{name} must be a finite number {span}, got {value!r}")
            object.__setattr__(self, name, float(value))
        for name in ("seasonal", "monitor"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, got {getattr(self, name)!r}")
        for name in ("predictor_spline", "share_spline"):
            if 0 < getattr(self, name) < 4:
                raise InputError(f"{name} must be 0 or at least 4, got {getattr(self, name)}")
        if self.component not in ("recursive", "matrix"):
            raise InputError(f"component must be 'recursive' or 'matrix', got {self.component!r}")
        object.__setattr__(self, "holidays", tuple(sorted({_iso_date(day) for day in self.holidays})))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"holidays": list(self.holidays)}

    @classmethod
    def from_json(cls, options: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise InputError(f"unknown model setting {name!r}", f"the settings are {', '.join(known)}")
        return cls(**options)


_WHOLE = (
    ("horizon", 1, limits.HORIZON),
    ("predictors", 0, limits.PREDICTORS),
    ("period", 2, limits.HORIZON),
    ("hops", 0, limits.HOPS),
    ("predictor_spline", 0, limits.SPLINE_TERMS),
    ("share_spline", 0, limits.SPLINE_TERMS),
)
# A variance discount of 0.75 or less would leave the forecast with no more than 3 degrees of freedom.
_REAL = (
    ("step_seconds", 0.0, inf),
    ("discount", 0.5, 1.0),
    ("variance_discount", 0.75, 1.0),
    ("tail_dof", 2.0, inf),
    ("alert_threshold", 0.0, inf),
)


def _iso_date(day: object) -> str:
    try:
        return date.fromisoformat(str(day)).isoformat()
    except ValueError:
        raise InputError(f"a holiday must be a date such as 2024-12-25, got {day!r}") from None
