import pickle

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.networks import auroc, pairs, recovery, simulate
from tsindex.forecasting.structure.design import Panel
from tsindex.forecasting.structure.scoring import EdgeRule, SearchSettings
from tsindex.forecasting.structure.search import learn_structure


def learn(panel, spread=map, **settings):
    return learn_structure(panel, SearchSettings(**settings), spread)


def edges_of(values, **settings):
    return learn(Panel(values), **settings).edges


@pytest.mark.parametrize(("count", "memory"), [(8, 0.0), (8, 0.5), (30, 0.5), (100, 0.0)])
def test_finds_a_network_with_drifting_coefficients(count, memory):
    network = simulate(count, 100 + count, memory=memory)
    assert recovery([(pairs(edges_of(network.values)), network.edges)]).f1 >= 0.85


def test_tells_lagged_edges_from_same_time_ones():
    network = simulate(20, 101, memory=0.4, lagged=0.5, drift=0.01)
    edges = edges_of(network.values)
    assert recovery([(pairs(edges), network.edges)]).f1 >= 0.9
    assert min(recovery([(pairs(edges, 1), network.lagged)])) >= 0.85


def test_finds_a_longer_lag_when_allowed():
    values = np.random.default_rng(0).normal(size=(300, 3))
    values[3:, 1] += values[:-3, 0]
    assert edges_of(values) == []
    assert [edge[:3] for edge in edges_of(values, lags=3)] == [(0, 1, 3)]


def test_screening_finds_a_coefficient_that_averages_zero():
    values = np.random.default_rng(0).normal(size=(600, 40))
    values[:, 7] += np.linspace(-1.5, 1.5, 600) * values[:, 31]
    assert [edge[:4] for edge in edges_of(values)] == [(31, 7, 0, True)]


@pytest.mark.parametrize(
    "colour", [([1], [1]), ([1], [1, -1]), ([1], [1, -1.4, 0.6]), ([1, 3, 3, 1], [1, -0.3])], ids=str
)
def test_unrelated_series_get_almost_no_edges(colour):
    values = lfilter(*colour, np.random.default_rng(102).normal(size=(600, 20)), axis=0)
    assert len(edges_of(values)) <= 2


@pytest.mark.parametrize("memory", [0.0, 0.6])
def test_a_removed_regulator_leaves_a_group(memory):
    values = simulate(7, 103, drift=0.005, memory=memory, edges={(0, 1), (0, 2), (0, 3)}).values
    assert {tuple(sorted(pair)) for pair in pairs(edges_of(values))} == {(0, 1), (0, 2), (0, 3)}
    found = learn(Panel(values[:, 1:]))
    assert found.groups == [[0, 1, 2]]
    assert not any(edge.directed for edge in found.edges if edge.lag == 0)


def test_only_a_direction_that_the_data_settle_is_directed():
    values = simulate(5, 104, drift=0, edges={(0, 1), (2, 4), (3, 4)}).values
    directed = {tuple(sorted(edge[:2])): edge.directed for edge in edges_of(values)}
    assert directed == {(0, 1): False, (2, 4): True, (3, 4): True}


@pytest.mark.parametrize("count", [5, 20])
def test_rules_hold_against_the_data(count):
    values = simulate(count, 105, drift=0, edges={(0, 1), (2, 3)}).values
    require, forbid = (EdgeRule(1, 0), EdgeRule(4, 2), EdgeRule(4, 0, 1)), (EdgeRule(2, 3), EdgeRule(3, 2))
    found = learn(Panel(values), require=require, forbid=forbid)
    assert {edge[:3] for edge in found.edges} == set(require)
    assert all(edge.directed for edge in found.edges)
    assert found.groups == []


def test_gaps_spikes_copies_and_dead_series_do_no_harm():
    network, random = simulate(8, 106), np.random.default_rng(0)
    values = np.c_[network.values * 1e6 + 1e9, np.full(600, 3.0), np.full(600, np.nan), random.normal(size=(600, 2))]
    values[:, 11] = values[:, 10]
    values[random.random(values.shape) < 0.05] = np.nan
    values[200:260] = np.nan
    values[400, 0] = 1e30
    edges = edges_of(values)
    assert np.isfinite([edge.score for edge in edges]).all()
    assert not {8, 9} & {end for edge in edges for end in edge[:2]}
    assert recovery([(pairs(edges), network.edges | {(10, 11)})]).f1 >= 0.85


def genes(count, times, replicates, seed):
    """Gene 0 drives genes 1 to 5, with an effect that grows with the time between readings."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(replicates, len(times), count))
    for step, gap in enumerate(np.diff(times), 1):
        kept = np.exp(-gap)
        values[:, step] = kept * values[:, step - 1] + np.sqrt(1 - kept**2) * values[:, step]
        values[:, step, 1:6] += 2 * (1 - kept) * values[:, step - 1, :1]
    return Panel(values.reshape(-1, count), np.tile(times, replicates), np.repeat(np.arange(replicates), len(times)))


def test_ranks_edges_with_more_genes_than_readings_at_uneven_times():
    found = learn(genes(120, np.array([0, 0.5, 1, 2, 4, 5, 8, 9, 12, 16.0]), 5, 107))
    true = {(0, child) for child in range(1, 6)}
    odds, stability = (values[:, 0].T for values in found.ranking)
    assert np.isnan(np.diag(odds)).all()
    assert auroc({pair: value for pair, value in np.ndenumerate(odds) if pair[0] != pair[1]}, true) > 0.99
    assert min(stability[pair] for pair in true) >= 0.8
    assert stability.mean() < 0.01
    assert true <= pairs(found.edges, 1)


def test_lags_do_not_cross_replicates():
    values = np.random.default_rng(0).normal(size=(300, 3))
    values[3::3, 1] += 3 * values[2:-1:3, 0]
    assert pairs(edges_of(values), 1) == {(0, 1)}
    assert learn(Panel(values, None, np.arange(300) // 3)).edges == []


def test_the_work_can_be_pickled_and_gives_the_same_answer():
    def remote(function, items):
        return [pickle.loads(pickle.dumps(function))(item) for item in pickle.loads(pickle.dumps(list(items)))]

    for panel in Panel(simulate(15, 108, steps=200).values), genes(15, np.arange(12.0), 3, 0):
        assert learn(panel, spread=remote).edges == learn(panel).edges != []
