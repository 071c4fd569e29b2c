"""A search as a table to select from.

In SQL the table is `unnest` over one array parameter for each column. The parameters hold placeholders until the
statement is about to reach the driver. The search then runs on the same connection, and its matches replace the
placeholders. So SQLAlchemy can cache the statement, and executing it again searches again.

An engine gets the listener that does this only when it first compiles a statement with a search. The listener passes
over every other statement without looking into it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.types import TypeEngine

from tsindex.database import Database
from tsindex.errors import InputError
from tsindex.search.options import DEFAULT_DISCOVERIES, DEFAULT_MATCHES
from tsindex.sqlalchemy import internals, sessions
from tsindex.sqlalchemy.conditions import SelectConditions, enclosing_selects

_Arrays = Mapping["PendingSearch", list[str]]
"""For each search, the text of the array that each of its parameters takes."""


class PendingStretch(NamedTuple):
    """The arguments of `Index.stretch`, which is called when the statement is executed."""

    series: Any
    start: Any
    end: Any
    length: int | None
    channels: Any


class PendingDiscovery(NamedTuple):
    """What takes the place of the query in a search for discords or motifs."""

    kind: Literal["discords", "motifs"]
    length: int | None
    within_series: bool


class _ArrayText(sa.TypeDecorator[str]):
    """An array that is sent as text, which every driver passes on unchanged, and is cast by the server."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, item: TypeEngine[Any]) -> None:
        super().__init__()
        self.item = item

    def bind_expression(self, parameter: sa.BindParameter[str]) -> sa.ColumnElement[Any]:
        return sa.cast(sa.cast(parameter, sa.Text), sa.ARRAY(self.item))

    def process_literal_param(self, value: Any, dialect: sa.Dialect) -> str:
        raise InputError("a search has no matches until its statement is executed", "pass it to execute()")


class MatchColumns:
    """The columns of an index's matches. Its searches share them, since a new type's cache key is slow to make."""

    def __init__(self, keys: Sequence[TypeEngine[Any]], time: TypeEngine[Any], *, has_neighbour: bool) -> None:
        self._key_columns = len(keys)
        series = [f"series_{place + 1}" for place in range(len(keys))] if len(keys) > 1 else ["series"]
        window = dict(zip([*series, "start_at", "end_at"], [*(keys or [sa.Text()]), time, time], strict=True))
        neighbour = {f"neighbour_{name}": kind for name, kind in window.items() if has_neighbour}
        columns = {**window, "distance": sa.Double(), **neighbour, "rank": sa.BigInteger()}
        names, types = list(columns), list(columns.values())
        self.row_type = internals.TableValueType(*map(sa.column, names, types))
        self.array_types = list(map(_ArrayText, types))

    def arrays(self, columns: Sequence[Sequence[Any]]) -> list[str]:
        """The parameters for matches, given their leading columns. The rest are NULL, but for the ranks."""
        count = len(columns[0]) if columns else 0
        if self._key_columns > 1 and count:
            # The keys are the first column, and a neighbour's keys follow the distance.
            split = (zip(*column, strict=True) if place % 4 == 0 else [column] for place, column in enumerate(columns))
            columns = list(chain.from_iterable(split))
        unknown = ["{}"] * (len(self.array_types) - 1 - len(columns))
        return [*map(_array_text, columns), *unknown, "{" + ",".join(map(str, range(1, count + 1))) + "}"]


def _array_text(values: Sequence[Any]) -> str:
    texts = ("NULL" if v is None else '"' + str(v).replace("\\", "\\\\").replace('"', '\\"') + '"' for v in values)
    return "{" + ",".join(texts) + "}"


class PendingSearch:
    """A search that runs whenever a statement that selects from its `table` is executed."""

    def __init__(self, index: str, columns: MatchColumns, query: Any, options: dict[str, Any]) -> None:
        self.index, self._columns, self._query = index, columns, query
        # An iterator would be used up by the first execution.
        self._options: dict[str, Any] = {
            name: list(value) if hasattr(value, "__next__") else value for name, value in options.items()
        }
        parameters = [
            sa.bindparam(None, _Placeholder(self, place), type_=array_type)
            for place, array_type in enumerate(columns.array_types)
        ]
        self.table = _UnnestMatches("unnest", *parameters, type_=columns.row_type).alias().render_derived()

    def run(
        self, connection: sa.Connection, select: Any, scalars: Callable[[_Arrays, Any], list[Any]], is_correlated: bool
    ) -> list[str]:
        """Search under the conditions of the enclosing `select`, and return the matches as parameters."""
        conditions, options = SelectConditions(select, self.table), dict(self._options)
        bounds, max_distance = conditions.bounds(partial(scalars, {}))
        discovery = self._query if isinstance(self._query, PendingDiscovery) else None
        if discovery and discovery.kind == "discords":
            max_distance = None
        if "k" in options or options.get("max_distance") is not None:
            k = options.pop("k", None)
        else:
            row_limit = conditions.row_limit(partial(scalars, {}))
            # The LIMIT of a correlated subquery is for each outer row, whereas the search runs once for them all.
            if row_limit and is_correlated and max_distance is None:
                raise InputError(
                    "a search runs once for its statement, so the LIMIT of a correlated subquery cannot stand for k",
                    "run a search for each outer row, or give max_distance or k for all of them together",
                )
            least = DEFAULT_DISCOVERIES if discovery else DEFAULT_MATCHES
            k = max(row_limit, least) if row_limit and not is_correlated else None
        if max_distance is not None and options.get("max_distance") is None:
            options["max_distance"] = max_distance

        def passing(statement: Any, candidates: Sequence[Sequence[Any]]) -> list[int]:
            arrays = {self: self._columns.arrays(candidates)}
            ranks = sessions.call(connection, lambda: scalars(arrays, statement))
            return [rank - 1 for rank in ranks if rank is not None]

        def search(database: Database) -> list[str]:
            from tsindex.search import predicates
            from tsindex.search.index import Index

            index, query = Index(database, self.index), self._query
            tests = {stage: partial(passing, statement) for stage, statement in conditions.filters.items()}
            required = predicates.Predicates(**tests, bounds=bounds)
            if isinstance(query, PendingStretch):
                query = index.stretch(*query[:3], length=query.length, channels=query.channels)
            if discovery:
                matches = predicates.discover(database, self.index, *discovery, k, options, required).cells()
            elif tests:
                matches = predicates.nearest(database, self.index, query, k, options, required).cells()
            else:
                matches = index.nearest(query, k, **options).cells()
            return self._columns.arrays(list(zip(*matches, strict=True)))

        return sessions.run(connection, search)


@dataclass(frozen=True)
class _Placeholder:
    """The value of a search's parameter until the search has run."""

    search: PendingSearch
    place: int

    def __repr__(self) -> str:
        return f"<column {self.place + 1} of the matches in {self.search.index!r}>"


class _UnnestMatches(sa.Function[Any]):
    """The `unnest` of a search. It has a class of its own so that compiling it can prepare the engine."""

    inherit_cache = True


@compiles(_UnnestMatches)
def _compile_unnest(element: _UnnestMatches, compiler: Any, **options: Any) -> str:
    internals.remember_passed_parameters(compiler)
    # Each engine has its own dialect object, and listening twice has no effect.
    sa.event.listen(compiler.dialect, "do_execute", _execute)
    sa.event.listen(compiler.dialect, "do_executemany", _execute_many)
    sql = str(compiler.visit_function(element, **options))
    internals.remember_if_correlated(compiler, next(iter(element.clauses)))
    return sql


def _execute(cursor: Any, sql: str, parameters: Any, context: Any) -> bool:
    """Execute a statement that has searches, and return True. Return False to leave any other to SQLAlchemy."""
    if internals.passed_parameters(context) is None:
        return False
    context.dialect.do_execute(cursor, sql, _with_matches(parameters, _run_searches(parameters, context)), context)
    return True


def _execute_many(cursor: Any, sql: str, parameter_sets: Any, context: Any) -> bool:
    """As `_execute`, for a statement with many sets of parameters. They all get the same matches."""
    if internals.passed_parameters(context) is None:
        return False
    arrays = _run_searches(parameter_sets[0], context)
    context.dialect.do_executemany(cursor, sql, [_with_matches(one, arrays) for one in parameter_sets], context)
    return True


def _run_searches(parameters: Any, context: Any) -> _Arrays:
    options, connection = context.execution_options, context.root_connection
    if "tsindex_arrays" in options:  # This is a filter statement, which comes with its candidates.
        given: _Arrays = options["tsindex_arrays"]
        return given
    values = parameters.values() if isinstance(parameters, Mapping) else parameters
    searches = {value.search.table.name: value.search for value in values if isinstance(value, _Placeholder)}
    arrays: dict[PendingSearch, list[str]] = {}

    def scalars(candidates: _Arrays, statement: Any) -> list[Any]:
        settings = {
            "tsindex_arrays": {**arrays, **candidates},
            "schema_translate_map": options.get("schema_translate_map"),
        }
        return list(connection.scalars(statement, internals.passed_parameters(context), execution_options=settings))

    correlated = {placeholder.search for placeholder in internals.correlated_values(context)}
    for name, select in enclosing_selects(context.invoked_statement, searches).items():
        search = searches[name]
        arrays[search] = search.run(connection, select, scalars, search in correlated)
    return arrays


def _with_matches(parameters: Any, arrays: _Arrays) -> Any:
    """A driver's named or positional parameters, with the arrays in place of the placeholders."""

    def filled(value: Any) -> Any:
        return arrays[value.search][value.place] if isinstance(value, _Placeholder) else value

    if isinstance(parameters, Mapping):
        return {name: filled(value) for name, value in parameters.items()}
    return tuple(map(filled, parameters))
