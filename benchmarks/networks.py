"""Simulated networks with known graphs, and measures of how well a graph was recovered."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata


class Network(NamedTuple):
    values: np.ndarray
    edges: set[tuple[int, int]]
    lagged: set[tuple[int, int]]


def simulate(count, seed, *, steps=600, drift=0.02, memory=0.0, lagged=0.0, most_parents=2, edges=None):
    """A random acyclic graph, or the given `edges` (parent < child), with coefficients that are random walks.

    `drift` is the deviation of a coefficient's step, `memory` the weight of a series' own last value, and `lagged`
    the share of series that also have a parent one step earlier.
    """
    random = np.random.default_rng(seed)
    order = np.arange(count)
    if edges is None:
        order = random.permutation(count)
        edges = {
            (int(order[earlier]), int(order[place]))
            for place in range(1, count)
            for earlier in random.choice(place, min(place, random.integers(most_parents + 1)), replace=False)
        }
    late = {
        (int(child + random.integers(1, count)) % count, child) for child in range(count) if random.random() < lagged
    }
    terms = [[] for _ in range(count)]
    for lag, pairs, low, high, step in (0, edges, 0.5, 0.9, drift), (1, late, 0.2, 0.35, drift / 10):
        for parent, child in sorted(pairs):
            start = random.choice([-1, 1]) * random.uniform(low, high)
            terms[child].append((parent, lag, start + np.cumsum(random.normal(0, step, steps))))
    values = random.normal(size=(steps, count))
    for now in range(1, steps):
        for child in order:
            values[now, child] += memory * values[now - 1, child]
            for parent, lag, coefficient in terms[child]:
                values[now, child] += coefficient[now] * values[now - lag, parent]
    return Network(values, set(edges), late)


class Recovery(NamedTuple):
    """Recall and precision of the skeleton, and the share of the true edges found that point the right way."""

    recall: float
    precision: float
    directions: float

    @property
    def f1(self):
        return 2 * self.recall * self.precision / max(self.recall + self.precision, 1e-12)


def recovery(cases):
    """Pooled over (found, true) sets of (parent, child)."""
    right = turned = chosen = wanted = 0
    for found, true in cases:
        right += len(found & true)
        turned += len({(child, parent) for parent, child in found} & true - found)
        chosen, wanted = chosen + len({frozenset(pair) for pair in found}), wanted + len(true)
    hits = right + turned
    return Recovery(hits / max(wanted, 1), hits / max(chosen, 1), right / max(hits, 1))


def auroc(scores, true):
    """The chance that a true edge outranks a false one; `scores` maps every candidate to a number."""
    ranks, real = rankdata(list(scores.values())), np.array([pair in true for pair in scores])
    return (ranks[real].mean() - (real.sum() + 1) / 2) / (~real).sum()


def pairs(edges, lag=0):
    return {(edge.parent, edge.child) for edge in edges if edge.lag == lag}
