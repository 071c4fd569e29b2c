"""A chain graph over named series, checked and put in order."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from tsindex import limits
from tsindex.arrays import Floats
from tsindex.errors import InputError


class Network:
    """Series, the edges between them, chain components (`groups`), and sums and differences (`totals`).

    An edge is (parent, child) or (parent, child, lag), where lag 0 means the same step. A total may be a parent,
    and may be made of other totals. `names` is the series followed by the totals, and `number` is its inverse.
    """

    def __init__(
        self,
        series: Sequence[str],
        edges: Iterable[Sequence[Any]] = (),
        groups: Iterable[Sequence[str]] = (),
        totals: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        totals = totals or {}
        self.series = tuple(series)
        self.names = (*self.series, *totals)
        self.number = {name: number for number, name in enumerate(self.names)}
        if len(self.number) < len(self.names):
            twice = next(name for number, name in enumerate(self.names) if self.number[name] != number)
            raise InputError(f"the name {twice!r} is used for two series or totals")
        self.totals = self._flatten(totals)
        self.groups = self._check_groups(groups)
        self.edges = list(dict.fromkeys(self._check_edge(edge) for edge in edges))
        self.order = self._sort()

    def find(self, name: str, where: str) -> int:
        if name not in self.number:
            raise InputError(f"unknown series {name!r} in {where}")
        return self.number[name]

    def members(self, number: int) -> dict[int, float]:
        """The weights of the series that make up a series or a total."""
        return self.totals.get(number) or {number: 1.0}

    def with_totals(self, values: Floats) -> Floats:
        """[..., series] as [..., names]. A total is NaN where one of its members is."""
        sums = [values[..., list(total)] @ np.array(list(total.values())) for total in self.totals.values()]
        return np.concatenate([values, *(column[..., None] for column in sums)], axis=-1)

    def _flatten(self, totals: Mapping[str, Mapping[str, float]]) -> dict[int, dict[int, float]]:
        for name, total in totals.items():
            if not isinstance(total, Mapping) or not total:
                raise InputError(f"total {name!r} must map series to weights, got {total!r}")
        flat: dict[int, dict[int, float]] = {}
        try:
            nested = list(TopologicalSorter(totals).static_order())
        except CycleError as error:
            raise InputError(f"totals form a cycle: {' -> '.join(error.args[1])}") from None
        for name in (name for name in nested if name in totals):
            weights: dict[int, float] = {}
            for part, weight in sorted(totals[name].items()):
                if not isinstance(weight, Real) or not isfinite(weight):
                    raise InputError(f"the weight of {part!r} in total {name!r} must be a number, got {weight!r}")
                number = self.find(part, f"total {name!r}")
                for member, share in flat.get(number, {number: 1.0}).items():
                    weights[member] = weights.get(member, 0.0) + float(weight) * share
            flat[self.number[name]] = {member: weight for member, weight in weights.items() if weight}
            if not flat[self.number[name]]:
                raise InputError(f"the weights of total {name!r} are all zero")
        return dict(sorted(flat.items()))

    def modelled(self, name: str, where: str) -> int:
        number = self.find(name, where)
        if number in self.totals:
            raise InputError(f"total {name!r} is fixed by its members, so it cannot be in {where}")
        return number

    def _check_groups(self, groups: Iterable[Sequence[str]]) -> list[list[int]]:
        checked, seen = [], set()
        for group in groups:
            if isinstance(group, str):
                raise InputError(f"a group must be a list of series, got {group!r}")
            limits.check("the size of a group", len(group), limits.GROUP_SIZE)
            for name in group:
                if name in seen:
                    raise InputError(f"series {name!r} is in the groups twice")
                seen.add(name)
            checked.append([self.modelled(name, "a group") for name in group])
        return [group for group in checked if len(group) > 1]

    def _check_edge(self, edge: Sequence[Any]) -> tuple[int, int, int]:
        if isinstance(edge, str) or len(edge) not in (2, 3):
            raise InputError(f"an edge must be (parent, child) or (parent, child, lag), got {edge!r}")
        lag = edge[2] if len(edge) == 3 else 0
        if not isinstance(lag, Integral) or int(lag) < 0:
            raise InputError(f"the lag of edge {edge[0]} -> {edge[1]} must be a whole number from 0, got {lag!r}")
        limits.check("the lag of an edge", int(lag), limits.EDGE_LAG)
        return self.find(edge[0], "the edges"), self.modelled(edge[1], "the edges as a child"), int(lag)

    def _sort(self) -> list[int]:
        """Parents first and each group together, in an order that the order of `series` does not affect."""
        group_of = {member: group for group in self.groups for member in group}
        head = {member: group[0] for member, group in group_of.items()}
        sorter = TopologicalSorter[int]()
        for number in sorted(range(len(self.series)), key=self.series.__getitem__):
            sorter.add(head.get(number, number))
        links = [(member, number) for number, total in self.totals.items() for member in total]
        links += [(parent, child) for parent, child, lag in self.edges if not lag]
        for parent, child in links:
            sorter.add(head.get(child, child), head.get(parent, parent))
        try:
            heads = [number for number in sorter.static_order() if number not in self.totals]
        except CycleError as error:
            cycle = error.args[1]
            stops = [" - ".join(self.names[member] for member in group_of.get(stop, [stop])) for stop in cycle]
            path = " -> ".join(f"({text})" if stop in head else text for stop, text in zip(cycle, stops, strict=True))
            if any(stop in head for stop in cycle):
                raise InputError(f"edges and groups form a partly directed cycle: {path}") from None
            raise InputError(f"edges form a cycle: {path}", "remove one, or give it a lag") from None
        return [member for number in heads for member in group_of.get(number, [number])]
