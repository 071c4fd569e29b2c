"""The values that the forecaster takes and returns, apart from plain arrays."""

from typing import Literal, NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import kernel, subroutine

AlertKind = Literal["outlier", "change", "zero", "frozen", "silent"]

# A count whose mean is forecast to be this large is treated as continuous.
LARGEST_COUNT = 50.0
# A count's variance is at least this many times its mean, which is a Poisson distribution to within rounding.
_LEAST_DISPERSION = 1.0001
# The sum of a count's probabilities stops here, in case rounding keeps it short of a probability close to 1.
_MOST_TERMS = 100_000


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
    The sum of the scores is the joint log predictive likelihood. `profiles[step, series]` is the usual value at that
    time of the season, before any adaptation to recent trouble, or NaN if there is none.
    """

    alerts: list[Signal]
    scores: Floats
    profiles: Floats


class Marginals(NamedTuple):
    """The forecast of each series and total. The last axis runs over `Network.names`.

    A series with no reading yet is NaN. Otherwise each forecast is a Student-t with a different scale on each side of
    its median, cut at `floor` and `ceiling`. Where `is_count` is 1, it is instead negative binomial.
    """

    mean: Floats
    sd: Floats
    dof: Floats
    floor: Floats
    ceiling: Floats
    median: Floats
    skew: Floats
    """The scale above the median less that below it, over their sum."""
    is_count: Floats

    def stretch(self, standard: Floats) -> Floats:
        """Turn deviations of a symmetric distribution with variance 1 into deviations from the median."""
        return np.asarray(standard * self.sd * (1 + np.sign(standard) * self.skew) / np.sqrt(1 + self.skew**2))

    def scaled(self, factors: Floats) -> "Marginals":
        """The forecasts of positive multiples of the same quantities, within the same bounds."""
        if (factors == 1).all():
            return self
        mean, median = (np.clip(centre * factors, self.floor, self.ceiling) for centre in (self.mean, self.median))
        return self._replace(mean=mean, sd=self.sd * factors, median=median)

    def quantile(self, probability: float) -> Floats:
        from scipy.special import stdtrit

        dofs, which = np.unique(self.dof, return_inverse=True)
        standard = stdtrit(dofs, probability) * np.sqrt(1 - 2 / dofs)
        values = np.array(self.median + self.stretch(standard[which]))
        if (counts := self.is_count == 1).any():
            found = np.full(counts.sum(), float(probability))
            count_quantiles(self.mean[counts], self.sd[counts] ** 2, found)
            values[counts] = found
        return np.asarray(np.clip(values, self.floor, self.ceiling))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def log_density(self, actual: Floats) -> Floats:
        """The log density at each reading, or for a count its log probability.

        It is NaN where there is no reading, or where the forecast has no spread.
        """
        from scipy.special import betaln

        error = actual - self.median
        sd = np.abs(self.stretch(np.where(error < 0, -1.0, 1.0)))
        spread = np.where(sd > 0, sd**2 * (self.dof - 2), np.nan)
        tail = (self.dof + 1) * np.log1p(error**2 / spread)
        densities = np.array(-betaln(0.5, self.dof / 2) - 0.5 * (np.log(spread) + tail))
        if (counts := (self.is_count == 1) & (actual >= 0)).any():
            mean, count = self.mean[counts], np.broadcast_to(actual, counts.shape)[counts]
            dispersion = np.maximum(self.sd[counts] ** 2 / mean, _LEAST_DISPERSION)
            size = mean / (dispersion - 1)
            ways = -betaln(size, count + 1) - np.log(size + count)
            densities[counts] = ways - size * np.log(dispersion) + count * np.log1p(-1 / dispersion)
        return densities


@subroutine
def count_quantile(mean: float, variance: float, probability: float) -> float:
    """A quantile of the negative binomial distribution with these moments, found by summing its probabilities."""
    dispersion = max(variance / mean, _LEAST_DISPERSION)
    size, ratio = mean / (dispersion - 1), 1 - 1 / dispersion
    term = total = dispersion**-size
    count = 0
    while total < probability and count < _MOST_TERMS:
        term *= (size + count) / (count + 1) * ratio
        total += term
        count += 1
    return float(count)


@kernel
def count_quantiles(means: Floats, variances: Floats, probabilities: Floats) -> None:
    """Replace each probability by that quantile of a negative binomial distribution."""
    for at in range(len(means)):
        probabilities[at] = count_quantile(means[at], variances[at], probabilities[at])


class RollingForecasts(NamedTuple):
    """Like `Filtered`, with forecasts. Entry [t, h, name] is of row t + h, and uses only the rows before t."""

    forecasts: Marginals
    alerts: list[Signal]
    scores: Floats
