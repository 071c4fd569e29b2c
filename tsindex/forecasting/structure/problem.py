"""What a search is given: the data, the user's rules, and the price of an edge."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple, Self

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.errors import InputError
from tsindex.forecasting.structure.design import Design

Terms = tuple[int, ...]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Link(NamedTuple):
    """An edge between series numbers."""

    parent: int
    child: int
    lag: int = 0


class SearchSettings(NamedTuple):
    """`lags` is the longest lag of an edge, and `penalty` the log odds against an edge beyond the default's."""

    lags: int = 1
    max_parents: int = 4
    penalty: float = 0.0
    require: tuple[Link, ...] = ()
    forbid: tuple[Link, ...] = ()
    rank: bool | None = None

    def checked(self) -> Self:
        limits.check("lags", whole_number(self.lags, "lags", 0), limits.EDGE_LAG)
        limits.check("max_parents", whole_number(self.max_parents, "max_parents", 0), limits.LEARNED_PARENTS)
        if not isinstance(self.penalty, Real) or not math.isfinite(self.penalty):
            raise InputError(f"penalty must be a finite number, got {self.penalty!r}")
        if self.rank and not self.lags:
            raise InputError("a ranking is of lagged edges, so lags must be at least 1, got 0")
        return self


class Problem:
    """Everything that the work on one series needs. It is pickled to the workers of a cluster."""

    def __init__(self, design: Design, settings: SearchSettings) -> None:
        self.design, self.settings, self.count = design, settings, len(design.observed)
        self.required, self.forbidden = self._by_child(settings.require), self._by_child(settings.forbid)
        self.ranked = bool(settings.lags and (design.short if settings.rank is None else settings.rank))
        self.live = [bool(seen.any()) for seen in design.observed]
        # The odds against an edge grow with the candidates, which keeps chance edges few at any size.
        self.same_time_penalty = math.log(self.count) + 1.5 + settings.penalty
        self.lagged_penalty = math.log(self.count * max(settings.lags, 1)) + 3.0 + settings.penalty
        # For each series, the fits of the sets of terms tried so far. A quarter are wanted again in a later round.
        self.fits: list[dict[Terms, float]] = [{} for _ in range(self.count)]

    def _by_child(self, links: Iterable[Link]) -> list[set[int]]:
        terms: list[set[int]] = [set() for _ in range(self.count)]
        for parent, child, lag in links:
            terms[child].add(lag * self.count + parent)
        return terms

    def optional(self, child: int, *, lagged: bool) -> list[int]:
        """The same-time or the lagged terms that the search is free to give a child."""
        if not self.live[child]:
            return []
        others = [series for series in range(self.count) if self.live[series] and series != child]
        ruled = self.required[child] | self.forbidden[child]
        starts = [lag * self.count for lag in (range(1, self.settings.lags + 1) if lagged else [0])]
        return [start + series for start in starts for series in others if start + series not in ruled]

    def split(self, terms: Iterable[int]) -> tuple[Terms, Terms]:
        """The same-time terms, and the lagged."""
        ordered = sorted(terms)
        same_time = tuple(term for term in ordered if term < self.count)
        return same_time, tuple(ordered[len(same_time) :])
