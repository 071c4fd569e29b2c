"""The options of a model. SQL has already checked them, and their defaults are the same for every kind of data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from tsindex.forecasting.adaptive.tuning import Tuning

HOUR_SECONDS = 3_600.0
DAY_SECONDS = 24 * HOUR_SECONDS
YEAR_SECONDS = 365.25 * DAY_SECONDS


@dataclass(frozen=True)
class Settings:
    step_seconds: float | None = None
    """The nominal length of a step (a month is 30.44 days), or None where times are plain numbers."""
    horizon: int = 12
    """How many steps ahead the model checks its own forecasts. Longer forecasts are extrapolated."""
    predictors: int = 0
    """How many channels follow the target in each reading."""
    known: int = 0
    """How many regressors are known ahead."""
    days_per_week: int = 7
    """How many days of the week have steps: 5 for business days."""
    terms: Sequence[str] | None = None
    """The names of the model's terms (see `terms`), or None for all that apply."""
    bounds: Sequence[float | None] | None = None
    """The lowest and highest possible value, with None for no limit. By default a floor at zero may be learned."""
    seasonal: bool = True
    """Whether the model has seasons at all."""
    period: int | None = None
    """The number of steps in a season. It replaces the clock's days, weeks and years."""
    holidays: Sequence[str] = ()
    """Local dates as YYYY-MM-DD, and codes of countries or regions such as "US" or "GB-ENG"."""
    empty: Literal["zero", "missing"] | None = None
    """What a summed bucket with no row is. By default each series' past decides, before the forecaster sees it."""
    component: Literal["recursive", "matrix"] = "recursive"
    """Whether a group's members are regressed on each other in turn, or form one matrix-normal DLM."""
    hops: int = 6
    """How far up and down the graph a series looks for neighbours, whose lags it is regressed on."""
    discount: float = 0.999
    """The discount factor of the coefficients."""
    variance_discount: float = 0.95
    """The discount factor of the observation variance."""
    tail_dof: float = 8.0
    """The degrees of freedom of the errors. Fewer give heavier tails."""
    predictor_spline: int = 0
    """The number of basis functions for the non-linear effect of each of a series' own predictors."""
    share_spline: int = 0
    """The number of basis functions for the change in each parent's coefficient over the day."""
    monitor: bool = True
    """Whether to raise alerts, set faulty readings aside and adapt to lasting changes."""
    alert_threshold: float = 4.0
    """The log Bayes factor against the model at which the monitor signals."""
    tuning: Tuning = field(default_factory=Tuning)
    """The constants, which users do not set."""

    def uses(self, term: str) -> bool:
        return self.terms is None or term in self.terms

    @classmethod
    def from_json(cls, options: dict[str, Any]) -> Self:
        """Read a model's stored options. JSON does not tell 4 from 4.0, so whole numbers become integers."""
        whole = {name: int(value) for name, value in options.items() if isinstance(value, float) and value.is_integer()}
        options = options | whole | {"tuning": Tuning.from_json(options.get("tuning"))}
        return cls(**options)


def default_options() -> dict[str, Any]:
    """The options that a model stores at its first fit, as JSON. The other settings follow from its definition."""
    from_definition = ("step_seconds", "horizon", "predictors", "known", "days_per_week")
    return {name: value for name, value in asdict(Settings(holidays=[])).items() if name not in from_definition}
