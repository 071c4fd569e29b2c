"""The values that the forecaster takes and returns, apart from plain arrays."""

from typing import Literal, NamedTuple

import numpy as np

from tsindex.arrays import Floats

AlertKind = Literal["outlier", "change", "zero", "frozen", "silent"]


class Intervention(NamedTuple):
    """A known event. In the steps `start <= step < stop`, a series reads `factor * usual + shift`.

    `sd` is the standard deviation of that guess.
    """

    series: str
    start: int
    stop: int
    shift: float = 0.0
    factor: float = 1.0
    sd: float = 0.0


class Signal(NamedTuple):
    """The monitor's signal at `step` of trouble that began at step `since`. `evidence` is a log Bayes factor."""

    series: str
    kind: AlertKind
    step: int
    since: int
    actual: float
    expected: float
    evidence: float


class Filtered(NamedTuple):
    """What filtering some readings found.

    `scores[step, series]` is the log density of a reading given the past and its parents, or NaN if it is missing.
    The sum of the scores is the joint log predictive likelihood.
    """

    alerts: list[Signal]
    scores: Floats


class Marginals(NamedTuple):
    """Student-t forecasts. The last axis runs over `Network.names`, and a series with no reading yet is NaN.

    Quantiles are cut at `floor`, which is 0 for a series that has never been negative, and otherwise minus infinity.
    """

    mean: Floats
    sd: Floats
    dof: Floats
    floor: Floats

    def quantile(self, probability: float) -> Floats:
        from scipy.special import stdtrit

        dofs, which = np.unique(self.dof, return_inverse=True)
        standard = stdtrit(dofs, probability) * np.sqrt(1 - 2 / dofs)
        return np.asarray(np.maximum(self.mean + self.sd * standard[which], self.floor))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def log_density(self, actual: Floats) -> Floats:
        """The log density at each reading. It is NaN where there is none, or where the forecast has no spread."""
        from scipy.special import betaln

        spread = np.where(self.sd > 0, self.sd**2 * (self.dof - 2), np.nan)
        tail = (self.dof + 1) * np.log1p((actual - self.mean) ** 2 / spread)
        return np.asarray(-betaln(0.5, self.dof / 2) - 0.5 * (np.log(spread) + tail))


class RollingForecasts(NamedTuple):
    """Like `Filtered`, with forecasts. Entry [t, h, name] is of row t + h, and uses only the rows before t."""

    forecasts: Marginals
    alerts: list[Signal]
    scores: Floats
