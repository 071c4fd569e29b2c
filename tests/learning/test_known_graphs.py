"""Public data with known graphs, through the database, with default settings."""

import numpy as np
import pytest
from modes import LONG, long_only

from benchmarks import learning
from benchmarks.networks import recovery


def test_netsim(db, data_dir):
    found = recovery(learning.netsim(db, data_dir))
    assert found.recall >= 0.85
    assert found.precision >= 0.85
    assert found.directions >= 0.7


@pytest.mark.parametrize(("size", "least"), [(10, 0.78), pytest.param(100, 0.75, marks=long_only)])
def test_dream4(db, data_dir, size, least):
    assert np.mean(learning.dream4(db, data_dir, size)) >= least


def test_arth800(db, data_dir):
    count = 800 if LONG else 200
    ranking = learning.arth800(db, data_dir, count).ranking
    scores = np.array([edge.score for edge in ranking])
    assert len(ranking) == count * (count - 1)
    assert (np.diff(scores) <= 0).all()
    assert np.mean([edge.stability for edge in ranking[:100]]) > 10 * np.mean([edge.stability for edge in ranking])


@long_only
def test_a_learned_graph_forecasts_the_i15_as_well_as_the_road_itself(db, data_dir):
    own, learned, _ = learning.road_errors(db, data_dir, "utah_i15")
    assert learned <= 1.01 * own
