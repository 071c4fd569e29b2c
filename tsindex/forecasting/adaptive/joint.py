"""A forecast's joint distribution: covariances, conditioning and sampled paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tsindex import limits
from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.links import Links
from tsindex.forecasting.adaptive.moments import noise_loadings, spread_noises
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.project import Networks
from tsindex.forecasting.adaptive.results import Marginals

SAMPLED_AT_ONCE = 1_000_000


@dataclass
class Forecast:
    """`marginals` is [ahead, name]. Each step is a linear network, so only what is asked for is ever made dense."""

    marginals: Marginals
    _network: Network
    _graph: Links
    _steps: Networks
    _given: tuple[Floats, Floats] | None = None
    """[known, series] sums that were given in the first step, and the regression of the series on them."""

    def covariance(self, names: Sequence[str], ahead: int = 1) -> Floats:
        """The covariance of some series or totals, `ahead` steps on."""
        numbers = [self._network.find(name, "the covariance") for name in names]
        sums = self._sums(numbers)
        with_series = self._with_series(sums, ahead - 1)
        if ahead == 1 and self._given:
            known, regression = self._given
            with_series = with_series - with_series @ known.T @ regression
        covariance = with_series @ sums.T
        unknown = np.where(np.isnan(self.marginals.mean[ahead - 1, numbers]), np.nan, 0.0)
        return np.asarray((covariance + covariance.T) / 2 + unknown + unknown[:, None])

    def sample(self, paths: int, seed: int | None = None) -> Floats:
        """[paths, ahead, name]. Each step has the forecast's moments, before any cut at zero.

        A series' noise is a sum of shocks, one a step, so that its variance grows as the forecast's does. They are
        carried over from step to step as far as that growth shows that errors persist.
        """
        limits.check("the number of sampled values", paths * self.marginals.mean.size, limits.FORECAST_VALUES)
        random = np.random.default_rng(seed)
        horizon, count = self._steps.noise.shape
        # The error h steps on is the sum of psi[k] * shock[h - k], where psi[k] ** 2 is the variance added at step k.
        added = np.diff(np.maximum.accumulate(self._steps.growth), axis=0, prepend=0)
        added[0] = np.where(added[0] > 0, added[0], 1)
        values = np.empty((paths, horizon, count))
        block = SAMPLED_AT_ONCE // (horizon * count + 1) + 1
        for start in range(0, paths, block):
            self._fill_paths(values[start : start + block], added, random)
        return self._network.with_totals(values)

    def _fill_paths(self, values: Floats, added: Floats, random: np.random.Generator) -> None:
        paths, horizon, count = values.shape
        mean, _, dof, floor = (field[:, :count] for field in self.marginals)
        shocks = random.standard_normal((2, horizon, paths, count))
        # One draw of the variance for a whole path makes it a multivariate t, so that its sums are t as well.
        least = dof.min(initial=dof.max(initial=3), where=~np.isnan(mean))
        tails = np.sqrt((least - 2) / random.chisquare(least, (paths, 1)))
        common = random.standard_normal((paths, 1))
        for ahead in range(horizon):
            psi = np.sqrt(added[: ahead + 1] / added[: ahead + 1].sum(axis=0))
            shared, private = np.einsum("ktps,ts->kps", shocks[:, ahead::-1], psi)
            deviations = np.ascontiguousarray(shared * np.sqrt(self._steps.noise[ahead]))
            spread_noises(self._graph, self._steps.weights[ahead], deviations)
            deviations += private * np.sqrt(self._steps.private[ahead]) + common * self._steps.common[ahead]
            if ahead == 0 and self._given:
                known, regression = self._given
                deviations -= deviations @ known.T @ regression
            values[:, ahead] = np.maximum(mean[ahead] + deviations * tails, floor[ahead])

    def condition(self, given: Mapping[str, float]) -> None:
        """Makes the first step the best linear prediction from the given values of series or totals."""
        limits.check("the number of given series", len(given), limits.GIVEN_SERIES)
        mean, sd, _, floor = (field[0] for field in self.marginals)
        fixed = {self._network.find(name, "given"): value for name, value in given.items()}
        numbers = [number for number in fixed if not np.isnan(mean[number])]
        known = self._sums(numbers)
        with_series = self._with_series(known, 0)
        # On the scale of correlations, so that the pseudo-inverse drops only what is redundant.
        units = np.where(sd[numbers] > 0, sd[numbers], 1)
        units = np.outer(units, units)
        precision = np.linalg.pinv(with_series @ known.T / units, rtol=1e-10, hermitian=True) / units
        with_names = self._network.with_totals(with_series)
        regression = precision @ with_names
        count = known.shape[1]
        moved = mean + (np.array([fixed[number] for number in numbers]) - mean[numbers]) @ regression
        moved[:count] = np.maximum(moved[:count], floor[:count])
        mean[:] = self._network.with_totals(moved[:count])
        sd[:] = np.sqrt(np.maximum(sd**2 - (with_names * regression).sum(axis=0), 0))
        for number, value in fixed.items():
            mean[number], sd[number], floor[number] = value, 0, min(floor[number], value)
        self._given = known, regression[:, :count]

    def _sums(self, numbers: Sequence[int]) -> Floats:
        limits.check("the number of covariances", len(numbers) * len(self._network.series), limits.FORECAST_VALUES)
        sums = np.zeros((len(numbers), len(self._network.series)))
        for row, number in enumerate(numbers):
            members = self._network.members(number)
            sums[row, list(members)] = list(members.values())
        return sums

    def _with_series(self, sums: Floats, step: int) -> Floats:
        """The covariance of each weighted sum with every series."""
        weights, _, noise, private, common, _ = (field[step] for field in self._steps)
        covariances = sums.copy()
        noise_loadings(self._graph, weights, noise, covariances)
        covariances *= noise
        spread_noises(self._graph, weights, covariances)
        return np.asarray(covariances + sums * private + np.outer(sums @ common, common))
