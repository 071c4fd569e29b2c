from graphlib import CycleError, TopologicalSorter
from itertools import combinations, permutations

import numpy as np
import pytest

from tsindex.forecasting.structure.families import Family
from tsindex.forecasting.structure.orders import GraphSearch
from tsindex.forecasting.structure.search import chain_components


def random_tables(count, seed):
    random, tables, neighbours = np.random.default_rng(seed), [], []
    for series in range(count):
        near = sorted(random.permutation(np.delete(np.arange(count), series))[:5].tolist())
        sets = [terms for size in range(3) for terms in combinations(near, size)]
        tables.append({terms: Family(random.normal(len(terms)), ()) for terms in sets})
        neighbours.append(near)
    return tables, neighbours


def searched(tables, neighbours):
    search = GraphSearch(tables, [()] * len(tables), neighbours)
    search.improve()
    return search, sum(table[parents].score for table, parents in zip(tables, search.parents, strict=True))


def best_of_every_order(tables):
    def best(series, earlier):
        return max((family.score for terms, family in tables[series].items() if set(terms) <= earlier), default=-np.inf)

    orders = permutations(range(len(tables)))
    return max(sum(best(series, set(order[:place])) for place, series in enumerate(order)) for order in orders)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_search_and_its_reversals_equal_trying_every_order(seed):
    tables, neighbours = random_tables(5, seed)
    search, score = searched(tables, neighbours)
    assert score == pytest.approx(best_of_every_order(tables))
    costs = search.reversal_costs()
    assert len(costs) == sum(map(len, search.parents)) > 0
    for (parent, child), cost in costs.items():
        forced = list(tables)
        forced[parent] = {terms: family for terms, family in tables[parent].items() if child in terms}
        assert cost == pytest.approx(score - best_of_every_order(forced))


@pytest.mark.parametrize("seed", range(3))
def test_a_large_search_stays_acyclic_though_each_best_choice_is_not(seed):
    tables, neighbours = random_tables(40, seed)
    with pytest.raises(CycleError):
        TopologicalSorter({series: max(table, key=table.get) for series, table in enumerate(tables)}).prepare()
    search, score = searched(tables, neighbours)
    TopologicalSorter(dict(enumerate(search.parents))).prepare()
    assert score > 0.85 * sum(max(table.values()).score for table in tables)


@pytest.mark.parametrize("seed", range(20))
def test_groups_always_leave_a_chain_graph(seed):
    random = np.random.default_rng(seed)
    strength = {pair: random.random() for pair in combinations(range(10), 2) if random.random() < 0.4}
    groups = chain_components(strength, [pair for pair in strength if random.random() < 0.6], [(0, 1)])
    assert groups
    assert not any({0, 1} <= set(group) for group in groups)
    head, sorter = {member: group[0] for group in groups for member in group}, TopologicalSorter()
    for parent, child in strength:
        if not any({parent, child} <= set(group) for group in groups):
            sorter.add(head.get(child, child), head.get(parent, parent))
    sorter.prepare()


def test_a_long_unsettled_chain_is_not_one_group():
    chain = {(series, series + 1): 1.0 for series in range(9)}
    assert max(map(len, chain_components(chain, chain, []))) <= 3
