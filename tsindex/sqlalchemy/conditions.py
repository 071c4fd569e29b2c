"""Reading from a SELECT the joins and conditions that must apply before k, as statements that test candidates.

SQLAlchemy has no public way to take a WHERE clause apart, so this module touches a select's private fields.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from numbers import Real
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.elements import BooleanClauseList
from sqlalchemy.util import LRUCache

from tsindex.errors import InputError

Execute = Callable[[Any, Any], list[Any]]

# When each column of a match is known: for a whole series, for a window, after DTW, or only in the final answer.
_STAGES = ("series", "window", "distance", "answer")
_STAGE_OF = {"start_at": "window", "end_at": "window", "distance": "distance", "rank": "answer"}
_AT_LEAST, _AT_MOST = (operators.ge, operators.gt, operators.eq), (operators.le, operators.lt, operators.eq)

_from_clauses: LRUCache[Any, Any] = LRUCache(500)


def owners(statement: Any, names: Collection[Any]) -> dict[Any, Any]:
    """For each search's table, the outermost SELECT that has it in its FROM, or None. Inner ones come first."""
    found: dict[Any, Any] = {}
    seen: set[int] = set()

    def visit(element: Any, owned: frozenset[Any]) -> None:
        if id(element) in seen:
            return
        seen.add(id(element))
        level = list(_level(element))
        own = {part.name for part in level if isinstance(part, sa.TableValuedAlias) and part.name in names} - owned
        for part in level:
            if isinstance(part, sa.Select):
                visit(part, owned | own)
        if len(own) > 1:
            raise InputError("a SELECT has two searches in its FROM", "select from each in a subquery, and join those")
        for name in own:
            if name in found:
                raise InputError("two SELECTs share one search", "call nearest() for each, or make it a CTE")
            found[name] = element if isinstance(element, sa.Select) else None

    visit(statement, frozenset())
    return {name: None for name in names if name not in found} | found


def _level(element: Any) -> Iterator[Any]:
    """The parts of a statement, down to and including the SELECTs inside it."""
    waiting = list(element.get_children())
    while waiting:
        yield (part := waiting.pop())
        if isinstance(part, sa.ColumnClause):
            waiting += [] if part.table is None or isinstance(part.table, sa.Table) else [part.table]
        elif not isinstance(part, sa.Select | sa.Table | sa.TableValuedAlias):
            waiting += part.get_children()


def _terms(condition: Any) -> list[Any]:
    if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
        return [term for clause in condition.clauses for term in _terms(clause)]
    return [] if condition is None else [condition]


def _parts(table: Any) -> list[Any]:
    """An entry of a FROM clause, and all the joins and tables in it."""
    table = getattr(table, "element", table) if isinstance(table, sa.FromGrouping) else table
    return [table, *_parts(table.left), *_parts(table.right)] if isinstance(table, sa.Join) else [table]


class Probes:
    """`statements` give the ranks of the candidates that pass, for each stage at which more can be tested."""

    def __init__(self, select: Any, table: sa.TableValuedAlias) -> None:
        self._select, self._table = select, table
        self.statements: dict[str, Any] = {}
        self._terms = every_term = [] if select is None else _terms(select.whereclause)
        if select is None:
            return
        has_joins, is_optional, joined = self._from_clause()
        if is_optional:
            # Here a condition on the matches, such as IS NULL, is about the answer and not about candidates.
            self._terms = [term for term in self._terms if self._stage(term) < 0]
        stages = [max(joined, self._stage(term)) for term in self._terms]
        for stage in sorted({*stages, *([joined] if has_joins else [])} - {_STAGES.index("answer")}):
            probe = self.statements[_STAGES[stage]] = self._bare.where()
            now = {id(term) for term, needs in zip(self._terms, stages, strict=True) if needs <= stage}
            # The other conditions stay, made true, so that SQLAlchemy does not warn of a cartesian product.
            probe._where_criteria = tuple(
                term if id(term) in now else sa.or_(sa.literal_column("true"), term).self_group(operators.and_)
                for term in every_term
            )

    @cached_property
    def _bare(self) -> Any:
        """The select's FROM and WHERE, giving the ranks of the matches that pass."""
        bare = self._select.limit(None).offset(None).order_by(None).group_by(None)
        bare._distinct, bare._distinct_on, bare._pre_columns_clause = False, (), None
        bare._having_criteria, bare._for_update_arg = (), None
        return bare.with_only_columns(self._table.c.rank, maintain_column_froms=True).group_by(self._table.c.rank)

    def _from_clause(self) -> tuple[bool, bool, int]:
        """Whether it has joins, whether the matches are on the optional side of one, and the stage that it needs."""
        # Working out an ORM statement's joins takes longer than a small search, so each shape is done once.
        key = self._select._generate_cache_key()
        found: tuple[bool, bool, int] | None = _from_clauses.get(key.key) if key else None
        if found is None:
            froms = self._bare.get_final_froms()
            joins = [join for root in froms for join in _parts(root) if isinstance(join, sa.Join)]
            found = bool(joins), any(map(self._is_optional, joins)), max([0, *map(self._stage, froms)])
            if key:
                _from_clauses[key.key] = found
        return found

    def most_rows(self, execute: Execute) -> int:
        """What LIMIT or FETCH, and OFFSET, come to."""
        parts = [getattr(self._select, f"_{name}_clause", None) for name in ("limit", "fetch", "offset")]
        return sum(_value(part, execute) or 0 for part in parts if part is not None)

    def bounds(self, execute: Execute) -> tuple[list[tuple[str, Any, Any]], float | None]:
        """What plain comparisons say of the matches' times, and the largest distance that they allow."""
        times: list[Any] = []
        farthest = None
        for column, test, other in self._comparisons():
            if column in ("start_at", "end_at"):
                value = _value(other, execute)
                times.append(
                    (column.removesuffix("_at"), *(value if test in side else None for side in (_AT_LEAST, _AT_MOST)))
                )
            elif column == "distance" and test in _AT_MOST:
                value = _value(other, execute)
                farthest = float(value) if isinstance(value, Real) and float(value) >= 0 else farthest
        return times, farthest

    def _comparisons(self) -> Iterator[tuple[str, Any, Any]]:
        for term in self._terms:
            if isinstance(term, sa.BinaryExpression) and self._is_own(term.left):
                sides = [(term.operator, term.right)]
                if term.operator is operators.between_op and not term.modifiers.get("symmetric"):
                    sides = list(zip((operators.ge, operators.le), term.right.clauses, strict=True))
                for test, other in sides:
                    if test in _AT_LEAST + _AT_MOST and _is_constant(other):
                        yield term.left.name, test, other

    def _is_own(self, element: Any) -> bool:
        return isinstance(element, sa.ColumnClause) and getattr(element.table, "name", None) == self._table.name

    def _is_optional(self, join: Any) -> bool:
        sides = [join.left, join.right] if join.full else [join.right] if join.isouter else []
        return any(getattr(table, "name", None) == self._table.name for side in sides for table in _parts(side))

    def _stage(self, element: Any) -> int:
        """The latest stage of the matches' columns that `element` uses, or -1 if it uses none."""
        names: list[str] = []
        for part in visitors.iterate(element):
            if isinstance(part, sa.TextClause) or (isinstance(part, sa.ColumnClause) and part.table is None):
                names += re.findall(r"\b(?:series|start_at|end_at|distance|rank)\b", str(part).lower())
            elif isinstance(part, sa.ColumnClause) and self._is_own(part):
                names.append(part.name)
        return max((_STAGES.index(_STAGE_OF.get(name, "series")) for name in names), default=-1)


def _is_constant(expression: Any) -> bool:
    unknown = (sa.ColumnClause, sa.TextClause, sa.ScalarSelect, sa.CollectionAggregate)
    return not any(isinstance(part, unknown) for part in visitors.iterate(expression))


def _value(expression: Any, execute: Execute) -> Any:
    """Only a value written into the statement is known without the server; execute() may override a named one."""
    if (
        isinstance(expression, sa.BindParameter)
        and expression.unique
        and not isinstance(expression.type, sa.TypeDecorator)
    ):
        return expression.effective_value
    return execute(sa.select(sa.type_coerce(expression, sa.types.NullType())), {})[0]
