"""The joint distribution of a forecast: covariances, conditioning on given values, and sampled paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tsindex import limits
from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.graph import GraphTables, propagate_noises, to_noise_loadings
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.projection import LinearNetworks
from tsindex.forecasting.adaptive.results import Marginals, count_quantiles

_SAMPLED_AT_ONCE = 1_000_000


@dataclass
class JointForecast:
    """The forecast from one origin, whose `marginals` are [ahead, name].

    Each step is kept as a linear network, so only the covariances that are asked for are ever computed.
    """

    marginals: Marginals
    _network: Network
    _graph: GraphTables
    _steps: LinearNetworks
    _given: tuple[Floats, Floats] | None = None
    """The weights of the sums that were given, and the regression of the series on them. Both are [sum, series]."""

    def scaled(self, factors: Floats) -> "JointForecast":
        """The forecast of each step's values times its factor, which is [ahead, 1]. Nothing may have been given."""
        steps = self._steps
        steps = steps._replace(
            noise=steps.noise * factors**2, private=steps.private * factors**2, common=steps.common * factors
        )
        return replace(self, marginals=self.marginals.scaled(factors), _steps=steps)

    def covariance(self, names: Sequence[str], ahead: int = 1) -> Floats:
        """The covariance matrix of some series or totals, where the first step is `ahead` = 1."""
        numbers = [self._network.find(name, "the covariance") for name in names]
        sums = self._sums(numbers)
        with_series = self._covariance_with_series(sums, ahead - 1)
        if ahead == 1 and self._given:
            known, regression = self._given
            with_series = with_series - with_series @ known.T @ regression
        covariance = with_series @ sums.T
        unknown = np.where(np.isnan(self.marginals.mean[ahead - 1, numbers]), np.nan, 0.0)
        return np.asarray((covariance + covariance.T) / 2 + unknown + unknown[:, None])

    def sample(self, paths: int, seed: int | None = None) -> Floats:
        """Draw paths, as [path, ahead, name]. Each step has the forecast's moments, before any cut at its bounds.

        A series' noise is a moving average of one shock a step. Its weights are chosen to make the variance grow as
        the forecast's does, and that sets the correlation between the steps.
        """
        limits.check("the number of sampled values", paths * self.marginals.mean.size, limits.FORECAST_VALUES)
        random = np.random.default_rng(seed)
        horizon, count = self._steps.noise.shape
        # The error h steps on is the sum of psi[k] * shock[h - k], where psi[k] ** 2 is the variance added at step k.
        added = np.diff(np.maximum.accumulate(self._steps.growth), axis=0, prepend=0)
        added[0] = np.where(added[0] > 0, added[0], 1)
        values = np.empty((paths, horizon, count))
        block = _SAMPLED_AT_ONCE // (horizon * count + 1) + 1
        for start in range(0, paths, block):
            self._fill_paths(values[start : start + block], added, random)
        return self._network.with_totals(values)

    def _fill_paths(self, values: Floats, added: Floats, random: np.random.Generator) -> None:
        paths, horizon, count = values.shape
        marginals = Marginals._make(field[:, :count] for field in self.marginals)
        mean, dof = marginals.mean, marginals.dof
        shocks = random.standard_normal((2, horizon, paths, count))
        # One draw of the variance for a whole path makes it a multivariate t, so that its sums are t as well.
        least = dof.min(initial=dof.max(initial=3), where=~np.isnan(mean))
        tails = np.sqrt((least - 2) / random.chisquare(least, (paths, 1)))
        common = random.standard_normal((paths, 1))
        for ahead in range(horizon):
            psi = np.sqrt(added[: ahead + 1] / added[: ahead + 1].sum(axis=0))
            shared, private = np.einsum("ktps,ts->kps", shocks[:, ahead::-1], psi)
            deviations = np.ascontiguousarray(shared * np.sqrt(self._steps.noise[ahead]))
            propagate_noises(self._graph, self._steps.weights[ahead], deviations)
            deviations += private * np.sqrt(self._steps.private[ahead]) + common * self._steps.common[ahead]
            if ahead == 0 and self._given:
                known, regression = self._given
                deviations -= deviations @ known.T @ regression
            values[:, ahead] = _with_shape(
                Marginals._make(field[ahead] for field in marginals), deviations * tails, least
            )

    def condition(self, given: Mapping[str, float]) -> None:
        """Replace the first step by its best linear prediction from the given values of some series or totals."""
        limits.check("the number of given series", len(given), limits.GIVEN_SERIES)
        first = Marginals._make(field[0] for field in self.marginals)
        mean, sd, floor, ceiling = first.mean, first.sd, first.floor, first.ceiling
        mean_less_median, unconditional_sd = mean - first.median, sd.copy()
        fixed = {self._network.find(name, "given"): value for name, value in given.items()}
        numbers = [number for number in fixed if not np.isnan(mean[number])]
        known = self._sums(numbers)
        with_series = self._covariance_with_series(known, 0)
        # The pseudo-inverse is taken of the correlations, so that it drops redundant values but never small ones.
        units = np.where(sd[numbers] > 0, sd[numbers], 1)
        units = np.outer(units, units)
        precision = np.linalg.pinv(with_series @ known.T / units, rtol=1e-10, hermitian=True) / units
        with_names = self._network.with_totals(with_series)
        regression = precision @ with_names
        count = known.shape[1]
        moved = mean + (np.array([fixed[number] for number in numbers]) - mean[numbers]) @ regression
        moved[:count] = np.clip(moved[:count], floor[:count], ceiling[:count])
        mean[:] = self._network.with_totals(moved[:count])
        sd[:] = np.sqrt(np.maximum(sd**2 - (with_names * regression).sum(axis=0), 0))
        for number, value in fixed.items():
            mean[number], sd[number], first.skew[number] = value, 0, 0
            floor[number], ceiling[number] = min(floor[number], value), max(ceiling[number], value)
        kept = np.divide(sd, unconditional_sd, out=np.zeros_like(sd), where=unconditional_sd > 0)
        first.is_count[kept < 1 - 1e-12] = 0
        first.median[:] = np.clip(mean - mean_less_median * kept, floor, ceiling)
        self._given = known, regression[:, :count]

    def _sums(self, numbers: Sequence[int]) -> Floats:
        """Write each numbered series or total as a row of weights on the series."""
        limits.check("the number of covariances", len(numbers) * len(self._network.series), limits.FORECAST_VALUES)
        sums = np.zeros((len(numbers), len(self._network.series)))
        for row, number in enumerate(numbers):
            members = self._network.members(number)
            sums[row, list(members)] = list(members.values())
        return sums

    def _covariance_with_series(self, sums: Floats, step: int) -> Floats:
        """The covariance of each weighted sum with every series."""
        weights, _, noise, private, common, *_ = (field[step] for field in self._steps)
        covariances = sums.copy()
        to_noise_loadings(self._graph, weights, noise, covariances)
        covariances *= noise
        propagate_noises(self._graph, weights, covariances)
        return np.asarray(covariances + sums * private + np.outer(sums @ common, common))


def _with_shape(marginals: Marginals, deviations: Floats, dof: float) -> Floats:
    """Turn Student-t deviations, as [path, series], into values with the skew or the counts of their marginals."""
    from scipy.special import beta, stdtr

    standard = deviations / np.where(marginals.sd > 0, marginals.sd, 1)
    # Stretching one side moves the mean and narrows the spread, and both are put back.
    mean_absolute = 2 * np.sqrt(dof - 2) / (dof - 1) / beta(0.5, dof / 2)
    moved = mean_absolute * marginals.skew / np.sqrt(1 + marginals.skew**2)
    values = marginals.mean + (marginals.stretch(standard) - moved * marginals.sd) / np.sqrt(1 - moved**2)
    if (counts := np.broadcast_to(marginals.is_count == 1, values.shape)).any():
        found = stdtr(dof, standard[counts] / np.sqrt(1 - 2 / dof))
        means, variances = (np.broadcast_to(field, values.shape)[counts] for field in (marginals.mean, marginals.sd**2))
        count_quantiles(means, variances, found)
        values[counts] = found
    return np.asarray(np.clip(values, marginals.floor, marginals.ceiling))
