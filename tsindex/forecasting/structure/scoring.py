"""Scores of one series' possible regressors, and stepwise selection among them."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.structure.design import in_blocks
from tsindex.forecasting.structure.likelihood import Models, Noise, log_likelihoods
from tsindex.forecasting.structure.problem import Problem, Terms

# Each row is the discount of the edges' coefficients, that of the series' level, and a factor on the prior variances.
# The priors are in units of the noise, so a series that its parents all but determine needs wide ones.
_WIDE = [[1, 1, 500], [0.97, 1, 500]]
_DRIFTS = np.array([[1, 1, 1], [0.99, 1, 1], [0.96, 1, 1], [1, 0.98, 1], [0.97, 0.97, 1], [0.88, 0.88, 1], *_WIDE])
_SMOOTH_DRIFTS = np.array([[1, 1, 1], [0.98, 0.98, 1], [0.92, 0.92, 1], [0.8, 0.8, 1]])
_NOISE = Noise(degrees=1.0, scale=0.1, discounts=np.array([1.0, 0.8]))
_EDGE_PRIOR, _OWN_PRIOR = 0.5, 10.0
_BURN_IN = 10
_LANES = 64
_SHORTLIST = 5
_MOST_TERMS = 12


class Scorer:
    """Log predictive likelihood, at the best of a grid of discounts, less the price of the edges.

    The model holds a level and the series' own past. In a smooth series that past would leave little but measurement
    noise to explain, so the drifting level stands in for it unless `own_past` is set. The errors are then not
    independent, and evidence is divided by the design's redundancy.
    """

    def __init__(self, problem: Problem, series: int, *, own_past: bool = False) -> None:
        design = problem.design
        self.problem, self.series = problem, series
        self._rows = np.flatnonzero(design.observed[series])
        self._target = design.terms[series, self._rows]
        ones, self._zeros = len(design.terms) - 2, len(design.terms) - 1
        level_only = design.smooth and not own_past
        self._own = [ones, *([] if level_only else design.own_past(series))]
        self._drifts = _DRIFTS[:1] if design.short else _SMOOTH_DRIFTS if level_only else _DRIFTS
        self._burn_in = 0 if design.short else min(_BURN_IN, len(self._rows) // 10)
        # Only in a smooth design does `own_past` change the fits.
        self._known = {} if design.smooth and own_past else problem.fits[series]

    def scores(self, sets: Iterable[Iterable[int]]) -> list[float]:
        wanted = [tuple(sorted(terms)) for terms in sets]
        new = sorted(set(wanted) - self._known.keys(), key=lambda terms: (len(terms), terms))
        batch = _LANES // len(self._drifts)
        for start in range(0, len(new), batch):
            some = new[start : start + batch]
            self._known.update(zip(some, self._fits(some).tolist(), strict=True))
        return [self._known[terms] - sum(map(self.price, terms)) for terms in wanted]

    def price(self, term: int) -> float:
        return self.problem.same_time_penalty if term < self.problem.count else self.problem.lagged_penalty

    def fit(self, terms: Collection[int]) -> float:
        """The score before the price of the edges."""
        return self.scores([terms])[0] + sum(map(self.price, terms))

    def evidence(self, terms: Terms, term: int) -> float:
        """The log Bayes factor for one of the terms, given the rest."""
        return self.fit(terms) - self.fit(set(terms) - {term})

    def stepwise(self, start: Iterable[int], pool: Sequence[int]) -> Terms:
        """Add or drop one term of the pool at a time while that helps. Other terms of `start` stay."""
        chosen, free = set(start), set(pool)
        shortlist = chosen & free
        while True:
            shortlist |= set(self.promising(chosen, pool))
            before = chosen
            while True:
                flips = shortlist if len(chosen) < _MOST_TERMS else shortlist & chosen
                options = [chosen, *(chosen ^ {term} for term in sorted(flips))]
                best = int(np.argmax(self.scores(options)))
                if best == 0:
                    break
                chosen = options[best]
            if chosen == before:
                return tuple(sorted(chosen))
            shortlist = chosen & free

    def promising(self, given: Iterable[int], pool: Sequence[int]) -> list[int]:
        """The few terms most correlated with what `given` leaves unexplained: overall, or block by block.

        The second kind finds a coefficient that drifts through zero.
        """
        given = sorted(given)
        rest = np.setdiff1d(np.array(pool, np.int64), given, assume_unique=True)
        if len(rest) <= 2 * _SHORTLIST:
            return list(rest.tolist())
        local = (self.problem.design.surprises @ self._unexplained(given).astype(np.float32))[:, :, 0]
        strengths = np.abs(local.sum(axis=0))[rest], (local**2).sum(axis=0)[rest]
        return sorted({int(rest[i]) for strength in strengths for i in np.argsort(-strength)[:_SHORTLIST]})

    def _unexplained(self, given: list[int]) -> Floats:
        """Residuals as [blocks, steps, 1], from one regression and then a shrunken one in each block."""
        design = self.problem.design
        seen = design.observed[self.series]
        regressors = design.terms[[*self._own, *given]] * seen
        target = design.terms[self.series] * seen
        identity = np.eye(len(regressors))
        residuals = target - np.linalg.solve(regressors @ regressors.T + identity, regressors @ target) @ regressors
        blocks, errors = in_blocks(regressors), in_blocks(residuals[None]).mT
        if not design.short:
            errors = errors - blocks.mT @ np.linalg.solve(blocks @ blocks.mT + 10 * identity, blocks @ errors)
        return errors

    def _fits(self, sets: list[Terms]) -> Floats:
        width, own = max(map(len, sets)), len(self._own)
        terms = np.array([[*self._own, *chosen, *[self._zeros] * (width - len(chosen))] for chosen in sets])
        used, places = np.unique(terms, return_inverse=True)
        columns = np.ascontiguousarray(np.repeat(places.reshape(terms.shape).T, len(self._drifts), axis=1))
        discount, prior = np.ones(columns.shape), np.full(columns.shape, _EDGE_PRIOR)
        edge_discount, level_discount, widening = np.tile(self._drifts.T, len(sets))
        discount[0], discount[own:] = level_discount, edge_discount
        prior[:own] = _OWN_PRIOR
        prior *= widening
        regressors = np.ascontiguousarray(self.problem.design.terms[used].take(self._rows, axis=1).T)
        noise = _NOISE._replace(discounts=_NOISE.discounts[:1]) if self.problem.design.short else _NOISE
        fits = log_likelihoods(regressors, self._target, Models(columns, discount, prior), noise, self._burn_in)
        return np.asarray(fits.max(axis=0).reshape(len(sets), -1).max(axis=1) / self.problem.design.redundancy)


def chance_evidence(problem: Problem) -> float:
    """About the most evidence that any pair would show if the series were unrelated, from shifting them in time.

    A drifting coefficient on one smooth series can mimic another, by an amount that no formula gives.
    """
    live = np.flatnonzero(problem.live)[:20].tolist()
    terms, gains = problem.design.terms.copy(), []
    shifted = Problem(problem.design._replace(terms=terms), problem.settings)
    for series in live:
        for share in np.linspace(0.2, 0.8, 60 // len(live)):
            terms[live] = np.roll(problem.design.terms[live], int(share * terms.shape[1]), axis=1)
            terms[series] = problem.design.terms[series]
            shifted.fits[series].clear()
            scorer = Scorer(shifted, series)
            gains += [scorer.evidence((other,), other) for other in live if other != series]
    if not gains:
        return 0.0
    # The gains have an exponential tail, so their maximum grows with the logarithm of the number of pairs.
    return float(np.mean(gains) + 0.8 * math.log(math.comb(problem.count, 2)) * np.std(gains))
