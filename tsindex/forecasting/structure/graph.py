"""A learned graph, with its series named by the table's own keys."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tsindex.errors import InputError
from tsindex.rows import Rows

_PRINTED_GROUPS = 20


class Edge(NamedTuple):
    """An edge that the search has chosen. A `lag` of 0 is the same time."""

    parent: Any
    child: Any
    lag: int
    directed: bool
    """False for a same-time edge that the data would accept either way round."""
    score: float
    """The log Bayes factor for the edge, or for a ranked one its log odds."""
    direction: float | None
    """For a same-time edge, the log Bayes factor against reversing it; None where a rule forbids that."""
    stability: float | None
    """For a ranked edge, the share of resamples that chose it."""
    group: int | None
    """For a same-time edge inside a group, that group's position in `groups`."""


class RankedEdge(NamedTuple):
    """A possible lagged edge, with its log odds and the share of resamples that chose it."""

    parent: Any
    child: Any
    lag: int
    score: float
    stability: float


class Graph(Rows[Edge]):
    """The chosen edges. `groups` holds the chain components, and `series` every series that was considered."""

    def __init__(
        self,
        edges: Iterable[Edge],
        groups: list[list[Any]],
        series: list[Any],
        ranking: Callable[[], Rows[RankedEdge]] | None,
    ) -> None:
        super().__init__(Edge, edges)
        self.groups, self.series, self._ranking = groups, series, ranking
        self.ranked = ranking is not None

    @cached_property
    def ranking(self) -> Rows[RankedEdge]:
        """Every possible lagged edge, best first."""
        if self._ranking is None:
            raise InputError("this graph has no ranking", "ask for one with rank=True and lags of at least 1")
        return self._ranking()

    def __repr__(self) -> str:
        groups = [f"group {position}: {', '.join(map(repr, group))}" for position, group in enumerate(self.groups)]
        if len(groups) > _PRINTED_GROUPS:
            groups[_PRINTED_GROUPS:] = ["..."]
        return "\n".join([super().__repr__(), *groups])


def edges_and_groups(edges: Iterable[Sequence[Any]]) -> tuple[list[Sequence[Any]], list[list[Any]]]:
    """Split any list of edges into a model's edges and groups. A group replaces the same-time edges inside it."""
    groups: list[list[Any]] = getattr(edges, "groups", [])
    group_of = {member: position for position, group in enumerate(groups) for member in group}
    plain = [edge[:3] if isinstance(edge, Edge | RankedEdge) else edge for edge in edges]
    if not groups:
        return plain, []

    def is_inside_a_group(parent: Any, child: Any, lag: int = 0) -> bool:
        return not lag and parent in group_of and group_of[parent] == group_of.get(child)

    return [edge for edge in plain if not is_inside_a_group(*edge[:3])], groups
