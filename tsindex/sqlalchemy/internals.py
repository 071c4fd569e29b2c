"""Every use of something that SQLAlchemy keeps private or does not document.

pyproject.toml caps SQLAlchemy at the newest version tested. To raise the cap, check this module and run tests/orm.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.schema import SchemaItem
from sqlalchemy.sql import operators
from sqlalchemy.sql.elements import BooleanClauseList
from sqlalchemy.sql.sqltypes import TableValueType as TableValueType
from sqlalchemy.util import LRUCache
from sqlalchemy.util import await_only as await_only
from sqlalchemy.util import greenlet_spawn as greenlet_spawn

Result = TypeVar("Result")


class TableItem(SchemaItem):
    """Something that can be passed to `Table` or listed in `__table_args__`, as an `Index` can."""

    def attach(self, table: sa.Table) -> None:
        raise NotImplementedError

    def _set_parent(self, parent: Any, **options: Any) -> None:
        self.attach(parent)


def is_create_all(event_options: Mapping[str, Any]) -> bool:
    """Whether a table's DDL event comes from `MetaData.create_all`, and not from `Table.create`."""
    return bool(event_options.get("_is_metadata_operation"))


def stands_for(expression: Any, column: sa.Column[Any]) -> bool:
    """Whether an expression, such as an attribute of a mapped class, is this column of a table."""
    return column in getattr(expression, "proxy_set", ())


def as_plain_sql(expression: Any) -> str:
    """An expression over one table as PostgreSQL reads it, with its values in place and no table's name."""
    dialect = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
    # Until it has connected, a dialect may assume that a backslash in a string must be doubled.
    dialect._backslash_escapes = False
    return str(expression.compile(dialect=dialect, compile_kwargs={"literal_binds": True, "include_table": False}))


def escape_percent_signs(ddl_compiler: Any, text: str) -> str:
    """Double the percent signs in SQL, if the driver would take them for parameters."""
    return str(ddl_compiler.sql_compiler.post_process_text(text))


class _ParametersWithOrigin(dict[str, Any]):
    """The values of a compiled statement's parameters, along with those that the caller passed to `execute`."""

    passed: Mapping[str, Any]


def remember_passed_parameters(compiled: Any) -> None:
    """Make `passed_parameters` work for this one compiled statement.

    An execution context keeps only the final values, in which lists are expanded and literals have generated names.
    Those cannot be passed to another statement.
    """

    def construct_params(params: Mapping[str, Any] | None = None, *args: Any, **options: Any) -> dict[str, Any]:
        values = _ParametersWithOrigin(type(compiled).construct_params(compiled, params, *args, **options))
        values.passed = params or {}
        return values

    compiled.construct_params = construct_params


def passed_parameters(context: Any) -> Mapping[str, Any] | None:
    """What the caller passed to `execute`, or None if `remember_passed_parameters` never saw the statement."""
    parameters = getattr(context, "compiled_parameters", None)
    return parameters[0].passed if parameters and isinstance(parameters[0], _ParametersWithOrigin) else None


def remember_if_correlated(compiled: Any, parameter: Any) -> None:
    """While a SELECT's FROM is compiled, note a parameter of it if the SELECT uses a table of an enclosing one."""
    entry = compiled.stack[-1] if compiled.stack else {}
    if isinstance(entry.get("selectable"), sa.Select) and set(entry["compile_state"].froms) - entry["asfrom_froms"]:
        vars(compiled).setdefault("tsindex_correlated", []).append(compiled.bind_names[parameter])


def correlated_values(context: Any) -> list[Any]:
    """The values, in this execution, of the parameters that `remember_if_correlated` noted."""
    return [context.compiled_parameters[0][name] for name in vars(context.compiled).get("tsindex_correlated", ())]


def conjuncts(condition: Any) -> list[Any]:
    """The terms that AND joins in a condition."""
    if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
        return [term for clause in condition.clauses for term in conjuncts(clause)]
    return [] if condition is None else [condition]


def between_bounds(comparison: Any) -> list[Any]:
    """The lower and upper bound of a BETWEEN. Empty for BETWEEN SYMMETRIC and for any other comparison."""
    is_between = comparison.operator is operators.between_op and not comparison.modifiers.get("symmetric")
    return list(comparison.right.clauses) if is_between else []


def is_literal(expression: Any) -> bool:
    """Whether an expression is a value written into the statement, which `execute` cannot override by name."""
    return isinstance(expression, sa.BindParameter) and expression.unique


def row_limits(select: Any) -> list[Any]:
    """The expressions of whichever of LIMIT, FETCH and OFFSET a SELECT has."""
    clauses = select._limit_clause, select._fetch_clause, select._offset_clause
    return [clause for clause in clauses if clause is not None]


def only_from_and_where(select: Any) -> Any:
    """A copy of a SELECT that does not group, order, limit, deduplicate or lock its rows."""
    copy = select.limit(None).offset(None).order_by(None).group_by(None)
    copy._distinct, copy._distinct_on, copy._pre_columns_clause = False, (), None
    copy._having_criteria, copy._for_update_arg = (), None
    return copy


def with_where(select: Any, terms: Iterable[Any]) -> Any:
    """A copy of a SELECT with these terms in place of its WHERE clause."""
    copy = select.where()
    copy._where_criteria = tuple(term.self_group(operators.and_) for term in terms)
    return copy


class StatementCache:
    """Results that depend only on a statement's structure, and not on the values in it."""

    def __init__(self, size: int) -> None:
        self._results: LRUCache[Any, Any] = LRUCache(size)

    def get(self, statement: Any, compute: Callable[[], Result]) -> Result:
        key = statement._generate_cache_key()
        if key is None:
            return compute()
        result: Result | None = self._results.get(key.key)
        if result is None:
            result = self._results[key.key] = compute()
        return result
