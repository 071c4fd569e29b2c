"""Finds the joins and conditions of a SELECT that must apply before a search keeps its `k` best.

They can be any SQL, so only the server can evaluate them. This module turns them into filter statements: copies of
the SELECT that take some candidates in place of the matches, and return the ranks of those that pass.
"""

import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql import operators, visitors

from tsindex.errors import InputError
from tsindex.sqlalchemy import internals

Scalars = Callable[[Any], list[Any]]
"""Executes a statement and returns its first column."""

# A column of a match is known for a whole series, for a window, once DTW has run, or only in the final answer.
_STAGES = ("series", "window", "distance", "answer")
_STAGE_OF_COLUMN = {"start_at": "window", "end_at": "window", "distance": "distance", "rank": "answer"}
_AT_LEAST, _AT_MOST = (operators.ge, operators.gt, operators.eq), (operators.le, operators.lt, operators.eq)

# Working out an ORM statement's joins takes longer than a small search, so it is done once for each structure.
_from_clauses = internals.StatementCache(500)


def enclosing_selects(statement: Any, searches: Collection[Any]) -> dict[Any, Any]:
    """Map the table name of each search to the outermost SELECT that has it in its FROM clause, or to None.

    Inner searches come first, because the conditions on an outer one may use their matches.
    """
    found: dict[Any, Any] = {}
    seen: set[int] = set()

    def visit(element: Any, outer_searches: frozenset[Any]) -> None:
        if id(element) in seen:
            return
        seen.add(id(element))
        parts = list(_parts_down_to_subqueries(element))
        tables = {part.name for part in parts if isinstance(part, sa.TableValuedAlias)}
        own = {name for name in tables if name in searches} - outer_searches
        for part in parts:
            if isinstance(part, sa.Select):
                visit(part, outer_searches | own)
        if len(own) > 1:
            raise InputError("a SELECT has two searches in its FROM", "select from each in a subquery, and join those")
        for name in own:
            if name in found:
                raise InputError("two SELECTs share one search", "call nearest() for each, or make it a CTE")
            found[name] = element if isinstance(element, sa.Select) else None

    visit(statement, frozenset())
    return {name: None for name in searches if name not in found} | found


def _parts_down_to_subqueries(element: Any) -> Iterator[Any]:
    """Yield the parts of a statement, including the SELECTs inside it but not their own parts."""
    waiting = list(element.get_children())
    while waiting:
        yield (part := waiting.pop())
        if isinstance(part, sa.ColumnClause):
            waiting += [] if part.table is None or isinstance(part.table, sa.Table) else [part.table]
        elif not isinstance(part, sa.Select | sa.Table | sa.TableValuedAlias):
            waiting += part.get_children()


def _joins_and_tables(entry: Any) -> list[Any]:
    """An entry of a FROM clause, followed by all the joins and tables in it."""
    entry = getattr(entry, "element", entry) if isinstance(entry, sa.FromGrouping) else entry
    if isinstance(entry, sa.Join):
        return [entry, *_joins_and_tables(entry.left), *_joins_and_tables(entry.right)]
    return [entry]


class _FromClause(NamedTuple):
    has_joins: bool
    matches_are_optional: bool  # They are on the nullable side of an outer join.
    stage: int  # The first stage at which the join conditions can be evaluated.


class SelectConditions:
    """What a SELECT requires of the matches in `table`. With no SELECT, nothing is required.

    `filters` has a filter statement for each stage at which more conditions can be evaluated than before.
    """

    def __init__(self, select: Any, table: sa.TableValuedAlias) -> None:
        self._select, self._table = select, table
        self.filters: dict[str, Any] = {}
        self._terms = every_term = [] if select is None else internals.conjuncts(select.whereclause)
        if select is None:
            return
        from_clause = _from_clauses.get(select, self._read_from_clause)
        if from_clause.matches_are_optional:
            # Here a condition on the matches, such as IS NULL, is about the answer and not about candidates.
            self._terms = [term for term in self._terms if self._stage(term) < 0]
        stages = [max(from_clause.stage, self._stage(term)) for term in self._terms]
        join_stages = [from_clause.stage] if from_clause.has_joins else []
        for stage in sorted({*stages, *join_stages} - {_STAGES.index("answer")}):
            ready = {id(term) for term, needed in zip(self._terms, stages, strict=True) if needed <= stage}
            # The other terms stay but are made true, so that SQLAlchemy does not warn of a cartesian product.
            terms = (term if id(term) in ready else sa.or_(sa.literal_column("true"), term) for term in every_term)
            self.filters[_STAGES[stage]] = internals.with_where(self._select_ranks, terms)

    def row_limit(self, scalars: Scalars) -> int:
        """The sum of LIMIT or FETCH, and OFFSET. It is 0 if the SELECT has none of them."""
        clauses = [] if self._select is None else internals.row_limits(self._select)
        return sum(_evaluate(clause, scalars) or 0 for clause in clauses)

    def bounds(self, scalars: Scalars) -> tuple[list[tuple[str, Any, Any]], float | None]:
        """What comparisons with constants allow: ("start" or "end", earliest, latest), and the largest distance."""
        times: list[Any] = []
        max_distance = None
        for column, operator, constant in self._comparisons_with_constants():
            if column in ("start_at", "end_at"):
                value = _evaluate(constant, scalars)
                earliest, latest = (value if operator in side else None for side in (_AT_LEAST, _AT_MOST))
                times.append((column.removesuffix("_at"), earliest, latest))
            elif column == "distance" and operator in _AT_MOST:
                value = _evaluate(constant, scalars)
                is_bound = isinstance(value, Real | Decimal) and float(value) >= 0
                max_distance = float(value) if is_bound else max_distance
        return times, max_distance

    @cached_property
    def _select_ranks(self) -> Any:
        rank = self._table.c.rank
        select = internals.only_from_and_where(self._select)
        return select.with_only_columns(rank, maintain_column_froms=True).group_by(rank)

    def _read_from_clause(self) -> _FromClause:
        entries = self._select_ranks.get_final_froms()
        joins = [join for entry in entries for join in _joins_and_tables(entry) if isinstance(join, sa.Join)]
        stage = max([0, *map(self._stage, entries)])
        return _FromClause(bool(joins), any(map(self._makes_matches_optional, joins)), stage)

    def _comparisons_with_constants(self) -> Iterator[tuple[str, Any, Any]]:
        for term in self._terms:
            if isinstance(term, sa.BinaryExpression) and self._is_match_column(term.left):
                between = list(zip((operators.ge, operators.le), internals.between_bounds(term), strict=False))
                for operator, other in between or [(term.operator, term.right)]:
                    if operator in _AT_LEAST + _AT_MOST and _is_constant(other):
                        yield term.left.name, operator, other

    def _is_match_column(self, element: Any) -> bool:
        return isinstance(element, sa.ColumnClause) and getattr(element.table, "name", None) == self._table.name

    def _makes_matches_optional(self, join: Any) -> bool:
        sides = [join.left, join.right] if join.full else [join.right] if join.isouter else []
        names = (getattr(table, "name", None) for side in sides for table in _joins_and_tables(side))
        return self._table.name in names

    def _stage(self, element: Any) -> int:
        """The latest stage of the matches' columns that `element` uses, or -1 if it uses none."""
        names: list[str] = []
        for part in visitors.iterate(element):
            if isinstance(part, sa.TextClause) or (isinstance(part, sa.ColumnClause) and part.table is None):
                text = str(part).lower()
                names += re.findall(r"\b(?:(?:neighbour_)?(?:series|start_at|end_at)|distance|rank)\b", text)
            elif isinstance(part, sa.ColumnClause) and self._is_match_column(part):
                names.append(part.name)
        stages = ("answer" if "neighbour_" in name else _STAGE_OF_COLUMN.get(name, "series") for name in names)
        return max(map(_STAGES.index, stages), default=-1)


def _is_constant(expression: Any) -> bool:
    variable = (sa.ColumnClause, sa.TextClause, sa.ScalarSelect, sa.CollectionAggregate)
    return not any(isinstance(part, variable) for part in visitors.iterate(expression))


def _evaluate(constant: Any, scalars: Scalars) -> Any:
    """The value of a constant expression. Only a literal of a plain type is known without asking the server."""
    if internals.is_literal(constant) and not isinstance(constant.type, sa.TypeDecorator):
        return constant.effective_value
    return scalars(sa.select(sa.type_coerce(constant, sa.types.NullType())))[0]
