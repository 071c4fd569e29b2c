"""The search for a chain graph, on arrays.

It screens each series' candidates, scores their sets, and finds the best acyclic choice. It then weighs each edge and
its direction, and merges series whose edges have no clear direction into chain components.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tsindex import limits, progress
from tsindex.arrays import Floats
from tsindex.forecasting.structure import families, ranking
from tsindex.forecasting.structure.design import Panel, build_design
from tsindex.forecasting.structure.families import FamilyScores, Screening
from tsindex.forecasting.structure.orders import GraphSearch
from tsindex.forecasting.structure.scoring import LearningProblem, MapFunction, SearchSettings, Terms, chance_evidence

Result = TypeVar("Result")
Pair = tuple[int, int]

# An edge's direction is clear if reversing it costs this much, and this share of the evidence for the edge.
_CLEAR_LOG_ODDS, _CLEAR_SHARE = 3.0, 0.05
_MOST_ROUNDS = 4


class NumberedEdge(NamedTuple):
    """An edge between series that are given by number. The other fields are those of `graph.Edge`."""

    parent: int
    child: int
    lag: int
    directed: bool
    score: float
    direction: float | None
    stability: float | None


class EdgeRanking(NamedTuple):
    """The support for every lagged edge, as [child, lag - 1, parent]. An edge that was no candidate has NaN odds."""

    log_odds: Floats
    stability: Floats


class Structure(NamedTuple):
    """The result of a search, with series given by number."""

    edges: list[NumberedEdge]
    groups: list[list[int]]
    ranking: EdgeRanking | None


def learn_structure(panel: Panel, settings: SearchSettings, map_jobs: MapFunction) -> Structure:
    """Return the best graph that the search finds.

    The required same-time edges must have no cycle. `map_jobs` is like the built-in `map`, and runs the work on each
    series.
    """
    longest_lag = max((rule.lag for rule in settings.require), default=0)
    problem = LearningProblem(build_design(panel, settings.lags, longest_lag), settings)
    if problem.design.smooth:
        problem.same_time_penalty = max(problem.same_time_penalty, chance_evidence(problem) + settings.penalty)
    ranked = None
    fixed_lagged: list[Terms | None] = [None] * problem.count
    if problem.ranked:
        ranked = _rank(problem, map_jobs)
        fixed_lagged = [tuple((problem.count + np.flatnonzero(odds > 0)).tolist()) for odds in ranked.log_odds]
    screenings = _with_mutual_candidates(
        _run_stage("screening", map_jobs, partial(families.screen, problem), list(enumerate(fixed_lagged)))
    )
    tables = _run_stage("scoring", map_jobs, partial(families.score_candidate_sets, problem), screenings)
    search = _search(problem, screenings, tables, map_jobs)

    chosen = [(parents, table[parents].lagged) for table, parents in zip(tables, search.parents, strict=True)]
    items = [(found, *terms) for found, terms in zip(screenings, chosen, strict=True)]
    evidence = _run_stage("weighing", map_jobs, partial(families.edge_evidence, problem), items)
    costs = _reversal_costs(problem, search, chosen, map_jobs)
    strength = {(parent, child): evidence[child][parent] for parent, child in costs}
    unclear = _edges_of_unclear_direction(costs, strength, search.parents)
    ruled = {(parent, child) for parent, child, lag in settings.require + settings.forbid if lag == 0}
    groups = chain_components(strength, unclear, ruled)
    undirected = unclear | {(one, other) for group in groups for one in group for other in group}
    edges = _edges(problem, evidence, costs, undirected, ranked)
    return Structure(sorted(edges, key=lambda edge: (edge.lag, -edge.score)), groups, ranked)


def _reversal_costs(
    problem: LearningProblem, search: GraphSearch, chosen: list[tuple[Terms, Terms]], map_jobs: MapFunction
) -> dict[Pair, float]:
    """Return the cost of reversing each edge, in the search or with a hidden cause, whichever is less."""
    costs = search.reversal_costs()
    items = [(parent, child, chosen[parent], chosen[child]) for parent, child in costs]
    with_cause = _run_stage("orienting", map_jobs, partial(families.reversal_with_common_cause, problem), items)
    return {pair: min(costs[pair], cost) for pair, cost in zip(costs, with_cause, strict=True)}


def _edges(
    problem: LearningProblem,
    evidence: list[dict[int, float]],
    costs: dict[Pair, float],
    undirected: set[Pair],
    ranked: EdgeRanking | None,
) -> Iterator[NumberedEdge]:
    for child, scores in enumerate(evidence):
        for term, score in scores.items():
            lag, parent = divmod(term, problem.count)
            if lag == 0:
                yield NumberedEdge(
                    parent, child, 0, (parent, child) not in undirected, score, costs[parent, child], None
                )
            elif ranked is None or term in problem.required[child]:
                yield NumberedEdge(parent, child, lag, True, score, None, None)
            else:
                odds, stability = (float(values[child, lag - 1, parent]) for values in ranked)
                yield NumberedEdge(parent, child, lag, True, odds, None, stability)


def _run_stage(label: str, map_jobs: MapFunction, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Do `work` on every item, and show its progress under `label`."""
    results = []
    with progress.task(label, len(items)) as advance:
        for result in map_jobs(work, items):
            results.append(result)
            advance(1)
    return results


def _rank(problem: LearningProblem, map_jobs: MapFunction) -> EdgeRanking:
    everyone = range(problem.count)
    candidates = problem.count**2 * problem.settings.lags
    limits.check("the number of edges to rank", candidates, limits.RANKED_EDGES, "choose fewer series or lags")
    resamples = ranking.resamples_for(problem)
    first = partial(ranking.support, problem, ranking.even_prior(problem), resamples // 2)
    chances = np.array([found.chance for found in _run_stage("finding hubs", map_jobs, first, everyone)])
    prior = ranking.hub_prior(problem, chances)
    supports = _run_stage("ranking", map_jobs, partial(ranking.support, problem, prior, resamples), everyone)
    chance, stability = np.array(supports).transpose(1, 0, 2).reshape(2, problem.count, -1, problem.count)
    chance = np.where(chance > 0, np.minimum(chance, 1 - 1e-12), np.nan)
    return EdgeRanking(np.log(chance / (1 - chance)), stability)


def _with_mutual_candidates(screenings: list[Screening]) -> list[Screening]:
    """Make each series a candidate for its own candidates, so that every edge can point either way."""
    neighbours = [set(found.neighbours) for found in screenings]
    for found in screenings:
        for other in found.neighbours:
            neighbours[other].add(found.series)
    return [found._replace(neighbours=tuple(sorted(neighbours[found.series]))) for found in screenings]


def _search(
    problem: LearningProblem, screenings: list[Screening], tables: list[FamilyScores], map_jobs: MapFunction
) -> GraphSearch:
    """Alternate between finding the best graph and scoring more parent sets around it, until nothing changes."""
    parents = [problem.split(required)[0] for required in problem.required]
    refined: set[tuple[Screening, Terms, Terms]] = set()
    for remaining in range(_MOST_ROUNDS, -1, -1):
        search = GraphSearch(tables, parents, [found.neighbours for found in screenings])
        search.improve()
        parents = search.parents
        screenings = _with_mutual_candidates(
            [found._replace(neighbours=found.neighbours + parents[found.series]) for found in screenings]
        )
        items = [item for item in zip(screenings, parents, search.children, strict=True) if item not in refined]
        if not items or not remaining:
            break
        refined.update(items)
        additions = _run_stage("refining", map_jobs, partial(families.refine, problem), items)
        for (found, _, _), more in zip(items, additions, strict=True):
            table = tables[found.series]
            table.update({terms: max(family, table.get(terms, family)) for terms, family in more.items()})
    return search


def _edges_of_unclear_direction(
    costs: dict[Pair, float], strength: dict[Pair, float], parents: list[Terms]
) -> set[Pair]:
    """Return the edges whose reversal costs little.

    Drift favours one direction of a strong edge by chance, so the threshold rises with the edge's strength. Unrelated
    parents that meet at a child are another kind of evidence, which never exceeds the penalty for one more edge.
    """
    unclear = set()
    for (parent, child), cost in costs.items():
        is_collider = any(
            other != parent and not {(other, parent), (parent, other)} & costs.keys() for other in parents[child]
        )
        if cost < max(_CLEAR_LOG_ODDS, 0.0 if is_collider else _CLEAR_SHARE * strength[parent, child]):
            unclear.add((parent, child))
    return unclear


def chain_components(
    strength: Mapping[Pair, float], unclear: Collection[Pair], apart: Collection[Pair]
) -> list[list[int]]:
    """Group series along the `unclear` edges of an acyclic graph, whose edges are the keys of `strength`.

    A hidden cause links all its children, so two groups merge only if at least half the pairs between them are linked.
    A long chain of unclear edges therefore stays a chain. No merge makes a cycle of groups or joins a pair in `apart`.
    """
    children, adjacent = defaultdict(set), defaultdict(set)
    for parent, child in strength:
        children[parent].add(child)
        adjacent[parent].add(child)
        adjacent[child].add(parent)
    group = {series: frozenset([series]) for series in adjacent}

    def returns_to(merged: frozenset[int]) -> bool:
        frontier = {child for member in merged for child in children[member]} - merged
        seen: set[int] = set()
        while frontier and not frontier & merged:
            seen |= frontier
            frontier = {child for series in frontier for member in group[series] for child in children[member]} - seen
        return bool(frontier)

    in_triangles_first = sorted(
        unclear, key=lambda pair: (not adjacent[pair[0]] & adjacent[pair[1]], -strength[pair], pair)
    )
    merging = True
    while merging:
        merging = False
        for parent, child in in_triangles_first:
            one, other = group[parent], group[child]
            merged = one | other
            if (
                one != other
                and len(merged) <= limits.GROUP_SIZE
                and 2 * sum(len(adjacent[member] & other) for member in one) >= len(one) * len(other)
                and not any((a, b) in apart or (b, a) in apart for a in one for b in other)
                and not returns_to(merged)
            ):
                group.update(dict.fromkeys(merged, merged))
                merging = True
                break
    return sorted(sorted(members) for members in set(group.values()) if len(members) > 1)
