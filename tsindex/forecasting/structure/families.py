"""The work that is done for each series alone: finding its candidate parents, and scoring sets of them.

A series together with a set of parents is a *family*. The functions here take the problem and one item, so that threads
or a cluster can run them.
"""

from collections.abc import Iterable
from itertools import combinations
from math import comb, inf
from typing import NamedTuple

from tsindex.forecasting.structure.scoring import FamilyScorer, LearningProblem, Terms

# Up to this many series, every set of parents is scored.
EXHAUSTIVE_SERIES = 12
_SETS_OF_ONE_SIZE = 120
# Two lagged terms are of no use if they lower the log likelihood by this much. Two of pure noise lower it by about 5.
_USELESS_LOSS = 3.0


class Family(NamedTuple):
    """The score of a set of same-time parents, and the lagged terms that go best with it."""

    score: float
    lagged: Terms


FamilyScores = dict[Terms, Family]


class Screening(NamedTuple):
    """What screening finds out about a series, before any edge has a direction."""

    series: int
    neighbours: Terms
    lagged: Terms
    """The lagged terms that help both with the neighbours and without them."""
    fixed_lagged: bool
    """Whether the lagged terms have been chosen already, by the ranking."""


def screen(problem: LearningProblem, item: tuple[int, Terms | None]) -> Screening:
    """Screen all other series as candidates. The item is a series, with its lagged terms if they are fixed."""
    series, fixed_lagged = item
    scorer = FamilyScorer(problem, series)
    parents, required = problem.split(problem.required[series])
    if problem.design.smooth and fixed_lagged is None:
        fixed_lagged = ()
    if fixed_lagged is None:
        alone = scorer.stepwise(required, problem.optional(series, lagged=True))
    else:
        alone = tuple(sorted({*fixed_lagged, *required}))
    droppable = [term for term in alone if term not in required and fixed_lagged is None]
    pool = problem.optional(series, lagged=False)
    neighbours, lagged = problem.split(scorer.stepwise(parents + alone, pool + droppable))
    singles = scorer.promising(lagged, pool)
    none, *fits = scorer.scores([lagged, *((*lagged, term) for term in singles)])
    strongest = [term for fit, term in sorted(zip(fits, singles, strict=True), reverse=True)[:3] if fit > none]
    return Screening(series, tuple(sorted({*neighbours, *strongest})), lagged, fixed_lagged is not None)


def score_candidate_sets(problem: LearningProblem, found: Screening) -> FamilyScores:
    """Score every set of candidates, or for a series with very many, every small set."""
    pool = problem.optional(found.series, lagged=False)
    exhaustive = problem.count <= EXHAUSTIVE_SERIES
    if not exhaustive:
        pool = sorted(set(pool) & set(found.neighbours))
    required, _ = problem.split(problem.required[found.series])
    sets = [required]
    for size in range(1, problem.settings.max_parents - len(required) + 1):
        if not exhaustive and size > 1 and comb(len(pool), size) > _SETS_OF_ONE_SIZE:
            break
        sets += [required + more for more in combinations(pool, size)]
    return _table(FamilyScorer(problem, found.series), sets, found.lagged)


def refine(problem: LearningProblem, item: tuple[Screening, Terms, Terms]) -> FamilyScores:
    """Score each set that is one change away from a series' parents.

    The item is the series' screening, parents and children.
    """
    found, parents, children = item
    scorer = FamilyScorer(problem, found.series)
    pool = problem.optional(found.series, lagged=False)
    lagged_pool = [] if found.fixed_lagged else problem.optional(found.series, lagged=True)

    def family(same_time: Terms, start: Terms) -> Family:
        terms = scorer.stepwise(same_time + start, lagged_pool)
        return Family(scorer.scores([terms])[0], problem.split(terms)[1])

    lagged = family(parents, found.lagged).lagged
    extras = {*scorer.promising(parents + lagged, pool), *found.neighbours}.intersection(pool).difference(parents)
    fewer = [tuple(kept for kept in parents if kept != parent) for parent in parents if parent in pool]
    growing = [kept for kept in [parents, *fewer] if len(kept) < problem.settings.max_parents]
    table = _table(scorer, [(*kept, extra) for kept in growing for extra in extras], lagged)
    # A reversed edge needs lagged terms of its own, and would lose unfairly without them.
    reversals = [tuple(sorted((*parents, child))) for child in children if child in extras and parents in growing]
    return table | {terms: family(terms, lagged) for terms in [parents, *fewer, *reversals]}


def edge_evidence(problem: LearningProblem, item: tuple[Screening, Terms, Terms]) -> dict[int, float]:
    """Return the evidence for each of a series' final terms. The item is its screening, parents and lagged terms."""
    found, parents, lagged = item
    scorer = FamilyScorer(problem, found.series)
    evidence = {term: scorer.evidence(parents + lagged, term) for term in parents}
    if problem.design.smooth:
        # A lagged edge must add something to the series' own past, which the search left out.
        scorer = FamilyScorer(problem, found.series, own_past=True)
        if not problem.ranked:
            _, lagged = problem.split(scorer.stepwise(parents + lagged, problem.optional(found.series, lagged=True)))
    return evidence | {term: scorer.evidence(parents + lagged, term) for term in lagged}


def reversal_with_common_cause(
    problem: LearningProblem, item: tuple[int, int, tuple[Terms, Terms], tuple[Terms, Terms]]
) -> float:
    """Return what reversing an edge costs if both ends may use each other's past, or infinity if that is of no use.

    Under a hidden cause with a memory, each child's past says something about the other. The search penalises those
    lagged edges one by one, and would mistake the cheaper way round for a direction. The item is the parent, the child,
    and the same-time and lagged terms of each.
    """
    parent, child, (above, parent_lagged), (beside, child_lagged) = item
    count, scorers = problem.count, (FamilyScorer(problem, parent), FamilyScorer(problem, child))
    if problem.design.smooth or parent in problem.required[child] or child in problem.forbidden[parent]:
        return inf
    pasts = {count + series for series in {parent, child} | set(above) & set(beside)}
    first, second = {*above, *parent_lagged} - pasts, {*beside, *child_lagged} - pasts - {parent}
    rich_first, rich_second = first | pasts - {count + parent}, second | pasts - {count + child}

    def fit(*sets: set[int]) -> float:
        return sum(scorer.fit(terms) for scorer, terms in zip(scorers, sets, strict=True))

    forward = fit(rich_first, rich_second | {parent})
    if forward < fit(rich_first - {count + child}, rich_second - {count + parent} | {parent}) - _USELESS_LOSS:
        return inf
    return max(0.0, forward - fit(rich_first | {child}, rich_second))


def _table(scorer: FamilyScorer, sets: Iterable[Terms], lagged: Terms) -> FamilyScores:
    ordered = [tuple(sorted(parents)) for parents in sets]
    scores = scorer.scores(parents + lagged for parents in ordered)
    return {parents: Family(score, lagged) for parents, score in zip(ordered, scores, strict=True)}
