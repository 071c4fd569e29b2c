"""A chain graph over named series, as the user declared it. SQL has already checked that it has no cycle."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError


class Network:
    """Series, the edges between them, chain components (`groups`), and sums and differences (`totals`).

    An edge is (parent, child) or (parent, child, lag), where lag 0 means the same step. A total may be a parent,
    and may be made of other totals. `neighbours` are pairs of series that are regressed on each other's past, so they
    may form cycles. `names` lists the series and then the totals, and `number` gives the place of a name in that list.
    All other attributes refer to series and totals by those numbers.
    """

    def __init__(
        self,
        series: Sequence[str],
        edges: Iterable[Sequence[Any]] = (),
        groups: Iterable[Sequence[str]] = (),
        totals: Mapping[str, Mapping[str, float]] | None = None,
        neighbours: Iterable[Sequence[str]] = (),
    ) -> None:
        self.series = tuple(series)
        self.names = (*self.series, *(totals or {}))
        self.number = number = {name: place for place, name in enumerate(self.names)}
        self.totals = self._flatten(totals or {})
        self.groups = [[number[name] for name in group] for group in groups if len(group) > 1]
        distinct = dict.fromkeys((number[parent], number[child], lag[0] if lag else 0) for parent, child, *lag in edges)
        self.edges: Ints = np.array(list(distinct), np.int64).reshape(-1, 3)
        pairs = [(self.find(one, "neighbours"), self.find(other, "neighbours")) for one, other in neighbours]
        both_ways = dict.fromkeys(pair for pair in [*pairs, *(pair[::-1] for pair in pairs)] if pair[0] != pair[1])
        self.neighbours: Ints = np.array(list(both_ways), np.int64).reshape(-1, 2)
        if self.neighbours.max(initial=-1) >= len(self.series):
            raise InputError(f"total {self.names[self.neighbours.max()]!r} cannot be a neighbour", "name its members")

    @property
    def same_time_edges(self) -> Ints:
        """A row of (parent, child) for each edge of lag 0."""
        return self.edges[self.edges[:, 2] == 0, :2]

    def find(self, name: str, where: str) -> int:
        """The number of a name that the user gave. `where` names the argument, for the error message."""
        if name not in self.number:
            raise InputError(f"unknown series {name!r} in {where}")
        return self.number[name]

    def members(self, number: int) -> dict[int, float]:
        """The weights of the series that make up a series or a total."""
        return self.totals.get(number) or {number: 1.0}

    def with_totals(self, values: Floats) -> Floats:
        """Append the totals to values whose last axis runs over the series. A total is NaN if a member is."""
        sums = [values[..., list(total)] @ np.array(list(total.values())) for total in self.totals.values()]
        return np.concatenate([values, *(column[..., None] for column in sums)], axis=-1)

    def order(self) -> list[int]:
        """A topological order of the series that keeps each group together, whatever the order of `series`.

        The search is depth first, unlike graphlib's, so that a series is filtered while its parents' states are still
        in the processor's cache.
        """
        group_of = {group[0]: group for group in self.groups}
        head = np.arange(len(self.names))  # A group's first member stands for it.
        for group in self.groups:
            head[group] = group[0]
        parts = np.array([(part, total) for total, members in self.totals.items() for part in members], np.int64)
        parent, child = head[np.vstack([self.same_time_edges, parts.reshape(-1, 2)])].T
        parents = parent[np.argsort(child, kind="stable")].tolist()
        stops = np.bincount(child, minlength=len(head)).cumsum().tolist()
        next_parent = [0, *stops]
        done: dict[int, None] = {}
        stack = head[sorted(range(len(self.series)), key=self.series.__getitem__, reverse=True)].tolist()
        while stack:
            if next_parent[top := stack[-1]] < stops[top]:
                stack.append(parents[next_parent[top]])
                next_parent[top] += 1
            else:
                done[stack.pop()] = None
        return [member for number in done if number not in self.totals for member in group_of.get(number, (number,))]

    def _flatten(self, totals: Mapping[str, Mapping[str, float]]) -> dict[int, dict[int, float]]:
        """Rewrite each total as weights on series alone, by expanding the totals within it."""
        flat: dict[int, dict[int, float]] = {}
        for name in (name for name in TopologicalSorter(totals).static_order() if name in totals):
            weights: dict[int, float] = {}
            for part, weight in sorted(totals[name].items()):
                for member, share in flat.get(self.number[part], {self.number[part]: 1.0}).items():
                    weights[member] = weights.get(member, 0.0) + weight * share
            flat[self.number[name]] = {member: weight for member, weight in weights.items() if weight}
            if not flat[self.number[name]]:
                raise InputError(f"the parts of total {name!r} cancel out")
        return dict(sorted(flat.items()))
