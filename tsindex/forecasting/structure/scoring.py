"""Scoring the sets of regressors that a series might have.

A set's score is the log predictive likelihood of a regression DLM, less a penalty for each edge. The search scores
thousands of sets against one target and needs only their totals. So the filter here runs them side by side in SIMD
lanes, keeps no forecasts, and takes its logarithms once for each block of steps.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.forecasting.structure.design import TermDesign, in_blocks
from tsindex.jit import cached

Terms = tuple[int, ...]
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

BLOCK = 10
# This keeps the score finite when one series is a copy of another.
_FLOOR = 1e-12

# Each row is the discount of the edges' coefficients, that of the series' level, and a factor on the prior variances.
# The priors are in units of the noise, so a series that its parents all but determine needs wide ones.
_WIDE = [[1, 1, 500], [0.97, 1, 500]]
_DRIFTS = np.array([[1, 1, 1], [0.99, 1, 1], [0.96, 1, 1], [1, 0.98, 1], [0.97, 0.97, 1], [0.88, 0.88, 1], *_WIDE])
_SMOOTH_DRIFTS = np.array([[1, 1, 1], [0.98, 0.98, 1], [0.92, 0.92, 1], [0.8, 0.8, 1]])
# The prior variances of an edge's coefficient, and of those of the level and the series' own past.
_EDGE_PRIOR, _OWN_PRIOR = 0.5, 10.0
_BURN_IN = 10  # The first steps are filtered but not scored.
_LANES = 64  # The number of regressions in one call of the filter.
_SHORTLIST = 5  # Each of the two measures of correlation proposes this many terms.
_MOST_TERMS = 12


class EdgeRule(NamedTuple):
    """An edge that the user requires or forbids, between series that are given by number."""

    parent: int
    child: int
    lag: int = 0


class SearchSettings(NamedTuple):
    """The options of a search, which `Database.learn_graph` describes."""

    lags: int = 1
    max_parents: int = 4
    penalty: float = 0.0
    require: tuple[EdgeRule, ...] = ()
    forbid: tuple[EdgeRule, ...] = ()
    rank: bool | None = None

    def checked(self) -> Self:
        limits.check("lags", whole_number(self.lags, "lags", 0), limits.EDGE_LAG)
        limits.check("max_parents", whole_number(self.max_parents, "max_parents", 0), limits.LEARNED_PARENTS)
        if not isinstance(self.penalty, Real) or not math.isfinite(self.penalty):
            raise InputError(f"penalty must be a finite number, got {self.penalty!r}")
        if self.rank and not self.lags:
            raise InputError("a ranking is of lagged edges, so lags must be at least 1, got 0")
        return self


class LearningProblem:
    """The data, the user's rules and the penalties for edges. It is pickled for the workers of a cluster."""

    def __init__(self, design: TermDesign, settings: SearchSettings) -> None:
        self.design, self.settings, self.count = design, settings, len(design.observed)
        self.required, self.forbidden = self._by_child(settings.require), self._by_child(settings.forbid)
        self.ranked = bool(settings.lags and (design.short if settings.rank is None else settings.rank))
        self.live = [bool(seen.any()) for seen in design.observed]
        # The odds against an edge grow with the candidates, which keeps chance edges few at any size.
        self.same_time_penalty = math.log(self.count) + 1.5 + settings.penalty
        self.lagged_penalty = math.log(self.count * max(settings.lags, 1)) + 3.0 + settings.penalty
        # The fits of the sets that each series has tried are kept, since a quarter are wanted again in a later round.
        self.fits: list[dict[Terms, float]] = [{} for _ in range(self.count)]

    def _by_child(self, rules: Iterable[EdgeRule]) -> list[set[int]]:
        terms: list[set[int]] = [set() for _ in range(self.count)]
        for parent, child, lag in rules:
            terms[child].add(lag * self.count + parent)
        return terms

    def optional(self, child: int, *, lagged: bool) -> list[int]:
        """Return the same-time terms, or the lagged ones, that the search is free to give a child."""
        if not self.live[child]:
            return []
        others = [series for series in range(self.count) if self.live[series] and series != child]
        ruled = self.required[child] | self.forbidden[child]
        starts = [lag * self.count for lag in (range(1, self.settings.lags + 1) if lagged else [0])]
        return [start + series for start in starts for series in others if start + series not in ruled]

    def split(self, terms: Iterable[int]) -> tuple[Terms, Terms]:
        """Separate the same-time terms from the lagged ones."""
        ordered = sorted(terms)
        same_time = tuple(term for term in ordered if term < self.count)
        return same_time, tuple(ordered[len(same_time) :])


class RegressionBatch(NamedTuple):
    """One regression for each SIMD lane, as arrays of [regressor, lane]. A column of zeros pads a smaller model."""

    columns: Ints
    discount: Floats
    prior_variance: Floats


class NoisePrior(NamedTuple):
    """The prior (n0, S0) of the unknown observation variance, and the discounts to try, each applied once a block."""

    degrees: float
    scale: float
    discounts: Floats


_NOISE = NoisePrior(degrees=1.0, scale=0.1, discounts=np.array([1.0, 0.8]))


def log_likelihoods(design: Floats, target: Floats, models: RegressionBatch, noise: NoisePrior, burn_in: int) -> Floats:
    """Return the log predictive likelihood of the steps from `burn_in` on, as [noise discount, lane]."""
    total = np.zeros((len(noise.discounts), models.columns.shape[1]))
    _add_scores(design, target, models, noise, burn_in, total)
    return total


@partial(cached, error_model="numpy", fastmath={"contract"})
def _add_scores(
    design: Floats, target: Floats, models: RegressionBatch, noise: NoisePrior, burn_in: int, total: Floats
) -> None:
    size, lanes = models.columns.shape
    mean = np.zeros((size, lanes))
    covariance = np.zeros((size, size, lanes))
    usual_inflation = 1.0 / np.sqrt(models.discount)
    for i in range(size):
        for lane in range(lanes):
            covariance[i, i, lane] = models.prior_variance[i, lane]
    regressors, inflation, spread = np.zeros((size, lanes)), np.zeros((size, lanes)), np.zeros((size, lanes))
    error, variance, gain = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    squares, variances = np.zeros(lanes), np.zeros(lanes)
    degrees = np.zeros(len(noise.discounts)) + noise.degrees
    sums = np.zeros(total.shape) + noise.degrees * noise.scale

    start = 0
    while start < len(target):
        stop = min(start + BLOCK, burn_in if start < burn_in else len(target))
        for lane in range(lanes):
            squares[lane], variances[lane] = _FLOOR, 1.0
        for step in range(start, stop):
            for lane in range(lanes):
                error[lane], variance[lane] = target[step], 1.0
            for i in range(size):
                for lane in range(lanes):
                    regressors[i, lane] = design[step, np.uint64(models.columns[i, lane])]
                for lane in range(lanes):
                    # Past its prior variance a coefficient stops drifting, or an idle regressor would wind it up.
                    is_vague = covariance[i, i, lane] > models.prior_variance[i, lane]
                    inflation[i, lane] = 1.0 if is_vague else usual_inflation[i, lane]
                    spread[i, lane] = 0.0
            for i in range(size):
                for lane in range(lanes):
                    covariance[i, i, lane] *= inflation[i, lane] * inflation[i, lane]
                    spread[i, lane] += covariance[i, i, lane] * regressors[i, lane]
                for j in range(i):
                    for lane in range(lanes):
                        covariance[i, j, lane] *= inflation[i, lane] * inflation[j, lane]
                        spread[i, lane] += covariance[i, j, lane] * regressors[j, lane]
                    for lane in range(lanes):
                        spread[j, lane] += covariance[i, j, lane] * regressors[i, lane]
            for i in range(size):
                for lane in range(lanes):
                    error[lane] -= mean[i, lane] * regressors[i, lane]
                    variance[lane] += spread[i, lane] * regressors[i, lane]
            for lane in range(lanes):
                variances[lane] *= variance[lane]
                variance[lane] = 1.0 / variance[lane]
                squares[lane] += error[lane] * error[lane] * variance[lane]
            for i in range(size):
                for lane in range(lanes):
                    gain[lane] = spread[i, lane] * variance[lane]
                    mean[i, lane] += gain[lane] * error[lane]
                for j in range(i + 1):
                    for lane in range(lanes):
                        covariance[i, j, lane] -= gain[lane] * spread[j, lane]

        # Within a block the Student-t scores telescope to the ratio of two normal-gamma constants.
        steps = stop - start
        for kind in range(len(degrees)):
            before, after = degrees[kind], degrees[kind] + steps
            constant = math.lgamma(after / 2) - math.lgamma(before / 2) - steps / 2 * math.log(math.pi)
            for lane in range(lanes):
                old, new = sums[kind, lane], sums[kind, lane] + squares[lane]
                if start >= burn_in:
                    total[kind, lane] += constant + 0.5 * (
                        before * math.log(old / new) - math.log(variances[lane]) - steps * math.log(new)
                    )
                sums[kind, lane] = new * noise.discounts[kind]
            degrees[kind] = after * noise.discounts[kind]
        start = stop


class FamilyScorer:
    """Scores one series' sets of terms, each at the best of a grid of discounts.

    Every model also holds a level and the series' own past. In a smooth series that past would leave little but
    measurement noise to explain, so the drifting level stands in for it unless `own_past` is set. The errors are then
    not independent, and the evidence is divided by the design's redundancy.
    """

    def __init__(self, problem: LearningProblem, series: int, *, own_past: bool = False) -> None:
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
        """Return the log predictive likelihood of each set, less the penalties for its edges."""
        wanted = [tuple(sorted(terms)) for terms in sets]
        new = sorted(set(wanted) - self._known.keys(), key=lambda terms: (len(terms), terms))
        batch = _LANES // len(self._drifts)
        for start in range(0, len(new), batch):
            some = new[start : start + batch]
            self._known.update(zip(some, self._fits(some).tolist(), strict=True))
        return [self._known[terms] - sum(map(self.edge_penalty, terms)) for terms in wanted]

    def edge_penalty(self, term: int) -> float:
        return self.problem.same_time_penalty if term < self.problem.count else self.problem.lagged_penalty

    def fit(self, terms: Collection[int]) -> float:
        """Return a set's score without the penalties."""
        return self.scores([terms])[0] + sum(map(self.edge_penalty, terms))

    def evidence(self, terms: Terms, term: int) -> float:
        """Return the log Bayes factor for one of the terms, given the rest."""
        return self.fit(terms) - self.fit(set(terms) - {term})

    def stepwise(self, start: Iterable[int], pool: Sequence[int]) -> Terms:
        """Add or drop one term of `pool` at a time, for as long as that helps. The other terms of `start` stay."""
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
        """Return the few terms that correlate most with what `given` leaves unexplained, overall or block by block.

        Correlation within blocks finds a coefficient that drifts through zero.
        """
        given = sorted(given)
        rest = np.setdiff1d(np.array(pool, np.int64), given, assume_unique=True)
        if len(rest) <= 2 * _SHORTLIST:
            return list(rest.tolist())
        local = (self.problem.design.innovations @ self._unexplained(given).astype(np.float32))[:, :, 0]
        strengths = np.abs(local.sum(axis=0))[rest], (local**2).sum(axis=0)[rest]
        return sorted({int(rest[i]) for strength in strengths for i in np.argsort(-strength)[:_SHORTLIST]})

    def _unexplained(self, given: list[int]) -> Floats:
        """Return residuals as [block, step, 1], after one regression overall and a ridge regression in each block."""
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
        edge_discount, level_discount, prior_factor = np.tile(self._drifts.T, len(sets))
        discount[0], discount[own:] = level_discount, edge_discount
        prior[:own] = _OWN_PRIOR
        prior *= prior_factor
        regressors = np.ascontiguousarray(self.problem.design.terms[used].take(self._rows, axis=1).T)
        noise = _NOISE._replace(discounts=_NOISE.discounts[:1]) if self.problem.design.short else _NOISE
        fits = log_likelihoods(
            regressors, self._target, RegressionBatch(columns, discount, prior), noise, self._burn_in
        )
        return np.asarray(fits.max(axis=0).reshape(len(sets), -1).max(axis=1) / self.problem.design.redundancy)


def chance_evidence(problem: LearningProblem) -> float:
    """Estimate the most evidence that any pair of unrelated series would show, by shifting the series in time.

    A drifting coefficient on one smooth series can mimic another series, by an amount that no formula gives.
    """
    live = np.flatnonzero(problem.live)[:20].tolist()
    terms, gains = problem.design.terms.copy(), []
    shifted = LearningProblem(problem.design._replace(terms=terms), problem.settings)
    for series in live:
        for share in np.linspace(0.2, 0.8, 60 // len(live)):
            terms[live] = np.roll(problem.design.terms[live], int(share * terms.shape[1]), axis=1)
            terms[series] = problem.design.terms[series]
            shifted.fits[series].clear()
            scorer = FamilyScorer(shifted, series)
            gains += [scorer.evidence((other,), other) for other in live if other != series]
    if not gains:
        return 0.0
    # The gains have an exponential tail, so their maximum grows with the logarithm of the number of pairs.
    return float(np.mean(gains) + 0.8 * math.log(math.comb(problem.count, 2)) * np.std(gains))
