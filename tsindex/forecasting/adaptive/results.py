"""What goes into a model beside its readings, and what comes out."""

from typing import Literal, NamedTuple

import numpy as np

from tsindex.arrays import Floats

AlertKind = Literal["outlier", "change", "zero", "frozen", "silent"]


class Event(NamedTuple):
    """In steps `start <= step < stop`, a series reads `factor * usual + shift`, give or take `sd`."""

    series: str
    start: int
    stop: int
    shift: float = 0.0
    factor: float = 1.0
    sd: float = 0.0


class Alert(NamedTuple):
    """Trouble that began at step `since` and was signalled at `step`. `evidence` is a log Bayes factor."""

    series: str
    kind: AlertKind
    step: int
    since: int
    actual: float
    expected: float
    evidence: float


class Filtered(NamedTuple):
    """`scores[step, series]` is the log density of a reading given the past and its parents, or NaN without one.

    Their sum is the joint log predictive likelihood.
    """

    alerts: list[Alert]
    scores: Floats


class Marginals(NamedTuple):
    """Student-t forecasts. The last axis runs over `Network.names`; a series with no reading yet is NaN.

    `floor` is 0 for what has never been negative, and minus infinity otherwise.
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
        """NaN where there is no reading, or where the forecast has no spread."""
        from scipy.special import betaln

        spread = np.where(self.sd > 0, self.sd**2 * (self.dof - 2), np.nan)
        tail = (self.dof + 1) * np.log1p((actual - self.mean) ** 2 / spread)
        return np.asarray(-betaln(0.5, self.dof / 2) - 0.5 * (np.log(spread) + tail))


class Backtest(NamedTuple):
    """`forecasts` is [origin, ahead, name]: entry [t, h] is for row t + h, from the rows before t alone."""

    forecasts: Marginals
    alerts: list[Alert]
    scores: Floats
