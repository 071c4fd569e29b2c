"""Finding the best acyclic choice of one parent set for each series.

Dynamic programming over subsets solves a window of series exactly, while the rest of the graph is held still. A small
network is one window. A large one is improved window by window until none gains.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.structure.families import FamilyScores
from tsindex.forecasting.structure.scoring import Terms
from tsindex.jit import allocating, kernel

# Up to the first of these many series are one window. A larger network has windows of the second size.
_ONE_WINDOW, _WINDOW = 14, 11
_MOST_SWEEPS = 12
_NO_EDGE = (-1, -1)


class ParentSets(NamedTuple):
    """The scored parent sets. Those of series i are the rows from `starts[i]` to `starts[i + 1]`, padded with -1."""

    starts: Ints
    parents: Ints
    scores: Floats


class GraphSearch:
    """Improves a graph, starting from the given parents. The graph stays acyclic throughout."""

    def __init__(
        self, tables: Sequence[FamilyScores], parents: Sequence[Terms], neighbours: Sequence[Iterable[int]]
    ) -> None:
        self._terms = [terms for table in tables for terms in table]
        width = max(1, *map(len, self._terms))
        self._sets = ParentSets(
            np.cumsum([0, *map(len, tables)]),
            np.array([[*terms, *[-1] * (width - len(terms))] for terms in self._terms], np.int64),
            np.array([family.score for table in tables for family in table.values()]),
        )
        places = [list(table).index(terms) for table, terms in zip(tables, parents, strict=True)]
        self._choice = self._sets.starts[:-1] + places
        self._neighbours = [sorted(near) for near in neighbours]
        self._random = np.random.default_rng(0)

    @property
    def parents(self) -> list[Terms]:
        return [self._terms[row] for row in self._choice]

    @property
    def children(self) -> list[Terms]:
        children: list[Terms] = [()] * len(self._choice)
        for child, parents in enumerate(self.parents):
            for parent in parents:
                children[parent] += (child,)
        return children

    def improve(self) -> None:
        """Solve the window around each series in turn, until a whole sweep gains nothing."""
        count = len(self._choice)
        for _ in range(_MOST_SWEEPS):
            gained, adjacent = False, self._adjacent()
            for series in range(count if count > _ONE_WINDOW else 1):
                window = self._window([series], adjacent)
                gain, rows = self._best(window, _NO_EDGE)
                if gain > 1e-6:
                    self._choice[window], gained = rows, True
            if not gained:
                return

    def reversal_costs(self) -> dict[tuple[int, int], float]:
        """Return, for each (parent, child), how far the best graph with that edge reversed falls behind this one."""
        adjacent, costs = self._adjacent(), {}
        for child, parents in enumerate(self.parents):
            for parent in parents:
                gain, _ = self._best(self._window([parent, child], adjacent), (child, parent))
                costs[parent, child] = max(0.0, -gain)
        return costs

    def _best(self, window: Ints, forced: tuple[int, int]) -> tuple[float, Ints]:
        """Return the gain and the rows of the window's best parent sets that hold the `forced` (parent, child)."""
        rows = np.zeros(len(window), np.int64)
        return _solve(self._sets, self._choice, window, forced, rows), rows

    def _adjacent(self) -> list[list[int]]:
        families = zip(self.parents, self.children, strict=True)
        return [self._random.permutation(parents + children).tolist() for parents, children in families]

    def _window(self, centre: list[int], adjacent: list[list[int]]) -> Ints:
        """Choose the series to solve together: the centre, a few of its candidates, and the nearest in the graph."""
        if len(adjacent) <= _ONE_WINDOW:
            return np.arange(len(adjacent))
        window = list(centre)
        for series in window:
            near = adjacent[series]
            if centre == [series]:
                near = near + self._random.permutation(self._neighbours[series])[:3].tolist()
            for other in near:
                if other not in window and len(window) < _WINDOW:
                    window.append(other)
        return np.array(window, np.int64)


@allocating
def _reached_from(sets: ParentSets, choice: Ints, window: Ints) -> Ints:
    """Return, for each series, a bit for each member of the window that must come before any child of it."""
    bits, inside = np.zeros(len(choice), np.int64), np.zeros(len(choice), np.int64)
    for place in range(len(window)):
        bits[window[place]], inside[window[place]] = 1 << place, 1
    changed = True
    while changed:
        changed = False
        for series in range(len(choice)):
            for slot in range(sets.parents.shape[1]):
                parent = sets.parents[choice[series], slot]
                if not inside[series] and parent >= 0 and bits[parent] & ~bits[series]:
                    bits[series] |= bits[parent]
                    changed = True
    return bits


@kernel
def _solve(sets: ParentSets, choice: Ints, window: Ints, forced: tuple[int, int], rows: Ints) -> float:
    """Fill `rows` with the best parent set of each series in the window, and return the gain in score."""
    size, subsets = len(window), 1 << len(window)
    reached = _reached_from(sets, choice, window)
    best, best_row = np.zeros((size, subsets)), np.zeros((size, subsets), np.int64)
    for place in range(size):
        series = window[place]
        for subset in range(subsets):
            best[place, subset] = -np.inf
        for row in range(sets.starts[series], sets.starts[series + 1]):
            before, allowed = 0, series != forced[1]
            for slot in range(sets.parents.shape[1]):
                parent = sets.parents[row, slot]
                if parent >= 0:
                    before |= reached[parent]
                    allowed = allowed or parent == forced[0]
            gain = sets.scores[row] - sets.scores[choice[series]]
            if allowed and gain > best[place, before]:
                best[place, before], best_row[place, before] = gain, row
        for bit in range(size):
            for subset in range(subsets):
                smaller = subset & ~(1 << bit)
                if best[place, smaller] > best[place, subset]:
                    best[place, subset], best_row[place, subset] = best[place, smaller], best_row[place, smaller]

    total, last = np.zeros(subsets), np.zeros(subsets, np.int64)
    for subset in range(1, subsets):
        total[subset] = -np.inf
        for place in range(size):
            rest = subset & ~(1 << place)
            if rest != subset and total[rest] + best[place, rest] >= total[subset]:
                total[subset], last[subset] = total[rest] + best[place, rest], place
    subset = subsets - 1
    while subset:
        place = last[subset]
        subset &= ~(1 << place)
        rows[place] = best_row[place, subset]
    return float(total[subsets - 1])
