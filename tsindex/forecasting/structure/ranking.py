"""Ranking every possible lagged edge, for data with too few times to settle on one graph.

Each series' change is regressed on the earlier values of the others, with constant coefficients, and a Gibbs sampler
averages over all sets of parents. It does so on many reweightings of the rows, which shows how stable each edge is.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.structure.scoring import LearningProblem
from tsindex.jit import cached

_SWEEPS, _BURN_IN = 10, 2
_EXPECTED_PARENTS = 0.5
# Readings are noisy and the dynamics not linear, so the likelihood is overconfident.
_TEMPER = 0.6
# Row weights are gamma with this shape, so their deviation is half their mean.
_WEIGHT_SHAPE = 4.0
_HUB_SHRINKAGE = 50
_PRIOR_VARIANCE = 1.0


class EdgeSupport(NamedTuple):
    """For each lagged term, the mean probability of its edge, and the share of resamples that put that above a half."""

    chance: Floats
    stability: Floats


def resamples_for(problem: LearningProblem) -> int:
    return min(100, max(20, 2_000 // problem.count))


def even_prior(problem: LearningProblem) -> Floats:
    """Return the same prior log odds for every lagged term."""
    terms = problem.count * problem.settings.lags
    return np.full(terms, math.log(_EXPECTED_PARENTS / terms) - problem.settings.penalty)


def hub_prior(problem: LearningProblem, chances: Floats) -> Floats:
    """Return prior log odds that grow with each term's expected children, since a few regulators drive most genes."""
    children = chances.sum(axis=0) + 1e-9
    trust = problem.count / (problem.count + _HUB_SHRINKAGE)
    return np.asarray(even_prior(problem) + trust * np.log(children / children.mean()))


def support(problem: LearningProblem, prior: Floats, resamples: int, series: int) -> EdgeSupport:
    """Estimate the support for each lagged edge into `series`."""
    design, count = problem.design, problem.count
    found = EdgeSupport(np.zeros(len(prior)), np.zeros(len(prior)))
    terms = np.array(problem.optional(series, lagged=True), np.int64)
    rows = np.flatnonzero(design.observed[series])
    if not len(terms):
        return found
    # A parent's effect grows with the time between readings, and levels off.
    reach = -np.expm1(-design.gaps[rows] / np.median(design.gaps))
    reach /= reach.mean()
    fixed = [len(design.terms) - 2, count + series, *problem.split(problem.required[series])[1]]
    change = design.terms[series, rows] - design.terms[count + series, rows]
    table = np.vstack([design.terms[[*fixed, *terms]][:, rows] * reach, change]) / np.sqrt(reach)
    precision = _replicate_precision(_without(table, len(fixed))[-1], design.replicates[rows])

    random = np.random.default_rng(series)
    for _ in range(resamples):
        weights = precision * random.gamma(_WEIGHT_SHAPE, size=len(rows))
        rest = _without(table * np.sqrt(weights / weights.mean()), len(fixed))
        draws = random.logistic(size=(_SWEEPS, len(terms)))
        chance = np.zeros(len(terms))
        _sample(rest, prior[terms - count], draws, len(rows) - len(fixed), chance)
        found.chance[terms - count] += chance / resamples
        found.stability[terms - count] += chance > 0.5
    return found._replace(stability=found.stability / resamples)


def _without(table: Floats, fixed: int) -> Floats:
    """Return the later rows of `table`, less what its first `fixed` rows explain."""
    known, rest = table[:fixed], table[fixed:]
    return np.asarray(rest - rest @ known.T @ np.linalg.solve(known @ known.T + 0.01 * np.eye(fixed), known))


def _replicate_precision(errors: Floats, replicates: Ints) -> Floats:
    """Give less weight to a replicate in which the series jumps about, as a gene does when it is perturbed."""
    overall = np.mean(errors**2) + 1e-12
    variance = (np.bincount(replicates, errors**2) + 4 * overall) / (np.bincount(replicates) + 4)
    return np.asarray(overall / variance[replicates])


@partial(cached, error_model="numpy", fastmath={"contract", "reassoc"})
def _sample(table: Floats, prior: Floats, draws: Floats, degrees: int, chance: Floats) -> None:
    """Add to `chance` each term's probability of being a parent of the table's last row.

    Let V be the rows' covariance under the current parents. Then `solved` is the table times V^-1. A term's odds need
    only its `own` (x' V^-1 x) and `cross` (x' V^-1 y), and adding or dropping a term changes V by rank one.
    """
    size, steps = table.shape
    solved, pivot = table.copy(), np.zeros(steps)
    own, cross = np.zeros(size), np.zeros(size)
    for term in range(size):
        for step in range(steps):
            own[term] += table[term, step] * table[term, step]
            cross[term] += table[term, step] * table[size - 1, step]
    sign = np.zeros(size) + 1.0
    for sweep in range(len(draws)):
        for term in range(size - 1):
            ratio = max(1.0 + sign[term] * _PRIOR_VARIANCE * own[term], 1e-12)
            weight = sign[term] * _PRIOR_VARIANCE / ratio
            left = max(1.0 - weight * cross[term] ** 2 / (own[size - 1] + 1e-9), 1e-12)
            odds = prior[term] - sign[term] * _TEMPER * 0.5 * (math.log(ratio) + degrees * math.log(left))
            if sweep >= _BURN_IN:
                chance[term] += 1.0 / (1.0 + math.exp(-odds)) / (len(draws) - _BURN_IN)
            if (odds > draws[sweep, term]) == (sign[term] > 0):
                for step in range(steps):
                    pivot[step] = solved[term, step]
                with_target = cross[term]
                for other in range(size):
                    shared = 0.0
                    for step in range(steps):
                        shared += table[other, step] * pivot[step]
                    for step in range(steps):
                        solved[other, step] -= weight * shared * pivot[step]
                    own[other] -= weight * shared * shared
                    cross[other] -= weight * shared * with_target
                sign[term] = -sign[term]
