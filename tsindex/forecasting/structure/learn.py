"""From readings to a chain graph: screen, score parent sets, search for the best acyclic choice, and weigh it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tsindex import limits, progress
from tsindex.arrays import Floats
from tsindex.forecasting.structure import families, ranking
from tsindex.forecasting.structure.design import Panel, lay_out
from tsindex.forecasting.structure.families import Survey, Table
from tsindex.forecasting.structure.groups import Pair, chain_components
from tsindex.forecasting.structure.orders import GraphSearch
from tsindex.forecasting.structure.problem import Map, Problem, SearchSettings, Terms
from tsindex.forecasting.structure.scoring import chance_evidence

Result = TypeVar("Result")

_CLEAR_LOG_ODDS, _CLEAR_SHARE = 3.0, 0.05
_MOST_ROUNDS = 4


class Edge(NamedTuple):
    """`score` is the log Bayes factor for the edge, and `direction` that against reversing it."""

    parent: int
    child: int
    lag: int
    directed: bool
    score: float
    direction: float | None
    stability: float | None


class Ranking(NamedTuple):
    """Arrays of [child, lag - 1, parent]. An edge that was no candidate has NaN odds."""

    log_odds: Floats
    stability: Floats


class Structure(NamedTuple):
    edges: list[Edge]
    groups: list[list[int]]
    ranking: Ranking | None


def learn(panel: Panel, settings: SearchSettings, spread: Map) -> Structure:
    """The best graph found. The required same-time edges must have no cycle. `spread` runs the work on each series."""
    longest_lag = max((link.lag for link in settings.require), default=0)
    problem = Problem(lay_out(panel, settings.lags, longest_lag), settings)
    if problem.design.smooth:
        problem.same_time_penalty = max(problem.same_time_penalty, chance_evidence(problem) + settings.penalty)
    ranked = None
    settled: list[Terms | None] = [None] * problem.count
    if problem.ranked:
        ranked = _rank(problem, spread)
        settled = [tuple((problem.count + np.flatnonzero(odds > 0)).tolist()) for odds in ranked.log_odds]
    surveys = _mutual(_each("screening", spread, partial(families.survey, problem), list(enumerate(settled))))
    tables = _each("scoring", spread, partial(families.tabulate, problem), surveys)
    search = _search(problem, surveys, tables, spread)

    chosen = [(parents, table[parents].lagged) for table, parents in zip(tables, search.parents, strict=True)]
    items = [(found, *terms) for found, terms in zip(surveys, chosen, strict=True)]
    evidence = _each("weighing", spread, partial(families.weigh, problem), items)
    costs = _reversal_costs(problem, search, chosen, spread)
    strength = {(parent, child): evidence[child][parent] for parent, child in costs}
    close = _close_calls(costs, strength, search.parents)
    ruled = {(parent, child) for parent, child, lag in settings.require + settings.forbid if lag == 0}
    groups = chain_components(strength, close, ruled)
    undirected = close | {(one, other) for group in groups for one in group for other in group}
    edges = _edges(problem, evidence, costs, undirected, ranked)
    return Structure(sorted(edges, key=lambda edge: (edge.lag, -edge.score)), groups, ranked)


def _reversal_costs(
    problem: Problem, search: GraphSearch, chosen: list[tuple[Terms, Terms]], spread: Map
) -> dict[Pair, float]:
    """The lesser of each edge's costs: in the search, and allowing for a hidden cause."""
    costs = search.reversal_costs()
    items = [(parent, child, chosen[parent], chosen[child]) for parent, child in costs]
    with_cause = _each("orienting", spread, partial(families.reversal_with_common_cause, problem), items)
    return {pair: min(costs[pair], cost) for pair, cost in zip(costs, with_cause, strict=True)}


def _edges(
    problem: Problem,
    evidence: list[dict[int, float]],
    costs: dict[Pair, float],
    undirected: set[Pair],
    ranked: Ranking | None,
) -> Iterator[Edge]:
    for child, scores in enumerate(evidence):
        for term, score in scores.items():
            lag, parent = divmod(term, problem.count)
            if lag == 0:
                yield Edge(parent, child, 0, (parent, child) not in undirected, score, costs[parent, child], None)
            elif ranked is None or term in problem.required[child]:
                yield Edge(parent, child, lag, True, score, None, None)
            else:
                odds, stability = (float(values[child, lag - 1, parent]) for values in ranked)
                yield Edge(parent, child, lag, True, odds, None, stability)


def _each(label: str, spread: Map, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    results = []
    with progress.task(label, len(items)) as advance:
        for result in spread(work, items):
            results.append(result)
            advance(1)
    return results


def _rank(problem: Problem, spread: Map) -> Ranking:
    everyone = range(problem.count)
    candidates = problem.count**2 * problem.settings.lags
    limits.check("the number of edges to rank", candidates, limits.RANKED_EDGES, "choose fewer series or lags")
    resamples = ranking.resamples_for(problem)
    first = partial(ranking.support, problem, ranking.even_prior(problem), resamples // 2)
    chances = np.array([found.chance for found in _each("finding hubs", spread, first, everyone)])
    prior = ranking.hub_prior(problem, chances)
    supports = _each("ranking", spread, partial(ranking.support, problem, prior, resamples), everyone)
    chance, stability = np.array(supports).transpose(1, 0, 2).reshape(2, problem.count, -1, problem.count)
    chance = np.where(chance > 0, np.minimum(chance, 1 - 1e-12), np.nan)
    return Ranking(np.log(chance / (1 - chance)), stability)


def _mutual(surveys: list[Survey]) -> list[Survey]:
    """Make each series a candidate for its own candidates, so that every edge can point either way."""
    neighbours = [set(found.neighbours) for found in surveys]
    for found in surveys:
        for other in found.neighbours:
            neighbours[other].add(found.series)
    return [found._replace(neighbours=tuple(sorted(neighbours[found.series]))) for found in surveys]


def _search(problem: Problem, surveys: list[Survey], tables: list[Table], spread: Map) -> GraphSearch:
    """Search, and extend the tables around the graph found, until that changes nothing."""
    parents = [problem.split(required)[0] for required in problem.required]
    refined: set[tuple[Survey, Terms, Terms]] = set()
    for remaining in range(_MOST_ROUNDS, -1, -1):
        search = GraphSearch(tables, parents, [found.neighbours for found in surveys])
        search.improve()
        parents = search.parents
        surveys = _mutual([found._replace(neighbours=found.neighbours + parents[found.series]) for found in surveys])
        items = [item for item in zip(surveys, parents, search.children, strict=True) if item not in refined]
        if not items or not remaining:
            break
        refined.update(items)
        additions = _each("refining", spread, partial(families.refine, problem), items)
        for (found, _, _), more in zip(items, additions, strict=True):
            table = tables[found.series]
            table.update({terms: max(family, table.get(terms, family)) for terms, family in more.items()})
    return search


def _close_calls(costs: dict[Pair, float], strength: dict[Pair, float], parents: list[Terms]) -> set[Pair]:
    """The edges whose reversal costs little.

    Drift favours one direction of a strong edge by chance, so the bar rises with its strength. Unrelated parents that
    meet at a child are another kind of evidence, which never exceeds the price of one more edge.
    """
    close = set()
    for (parent, child), cost in costs.items():
        meets = any(
            other != parent and not {(other, parent), (parent, other)} & costs.keys() for other in parents[child]
        )
        if cost < max(_CLEAR_LOG_ODDS, 0.0 if meets else _CLEAR_SHARE * strength[parent, child]):
            close.add((parent, child))
    return close
