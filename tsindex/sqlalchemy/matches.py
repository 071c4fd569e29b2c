"""A search as something to select from.

In SQL it is `unnest` over one parameter for each column. Just before a statement that has one is executed, the search
runs on the same connection, and its matches become the values of those parameters. So statements stay cacheable, and
one that is executed again searches again.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql import visitors
from sqlalchemy.sql.sqltypes import TableValueType
from sqlalchemy.types import TypeEngine

from tsindex.database import Database
from tsindex.errors import InputError
from tsindex.sqlalchemy import sessions
from tsindex.sqlalchemy.conditions import Probes, owners

_Values = Mapping["PendingSearch", list[str]]

_DEFAULT_K = 10

_values: ContextVar[_Values] = ContextVar("values")


class StoredStretch(NamedTuple):
    """The arguments of `Index.stretch`, which is called when the statement is executed."""

    series: Any
    start: Any
    end: Any
    length: int | None


class _ArrayText(sa.TypeDecorator[str]):
    """An array given as text, which every driver passes on unchanged. Its casts are made only on compiling."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, item: TypeEngine[Any]) -> None:
        super().__init__()
        self.item = item

    def bind_expression(self, parameter: sa.BindParameter[str]) -> sa.ColumnElement[Any]:
        return sa.cast(sa.cast(parameter, sa.Text), sa.ARRAY(self.item))


class Fields:
    """The types of an index's matches. Its searches share them, since a new type is slow to give its cache key."""

    def __init__(self, keys: Sequence[TypeEngine[Any]], time: TypeEngine[Any]) -> None:
        self.has_several_keys = len(keys) > 1
        series = [f"series_{place + 1}" for place in range(len(keys))] if self.has_several_keys else ["series"]
        types = [*(keys or [sa.Text()]), time, time, sa.Double(), sa.BigInteger()]
        self.row = TableValueType(*map(sa.column, [*series, "start_at", "end_at", "distance", "rank"], types))
        self.arrays = list(map(_ArrayText, types))


class PendingSearch:
    def __init__(self, index: str, fields: Fields, query: Any, options: dict[str, Any]) -> None:
        self._index, self._fields, self._query, self._options = index, fields, query, options
        if hasattr(options.get("among"), "__next__"):
            options["among"] = list(options["among"])
        arrays = [sa.bindparam(None, type_=kind, callable_=_Column(self, at)) for at, kind in enumerate(fields.arrays)]
        self.table = sa.func.unnest(*arrays, type_=fields.row).alias().render_derived()

    def values(self, columns: Sequence[Sequence[Any]]) -> list[str]:
        """The parameters for the first columns of some matches, and for their ranks."""
        count = len(columns[0]) if columns else 0
        if self._fields.has_several_keys and count:
            columns = [*zip(*columns[0], strict=True), *columns[1:]]
        unknown = ["{}"] * (len(self._fields.arrays) - 1 - len(columns))
        return [*map(_array, columns), *unknown, "{" + ",".join(map(str, range(1, count + 1))) + "}"]

    def run(self, connection: sa.Connection, owner: Any, execute: Callable[[Any, _Values], list[Any]]) -> list[str]:
        probes, options = Probes(owner, self.table), dict(self._options)
        k = options.pop("k") if "k" in options else max(probes.most_rows(execute), _DEFAULT_K)
        bounds, farthest = probes.bounds(execute)
        if farthest is not None and options.get("max_distance") is None:
            options["max_distance"] = farthest

        def judge(probe: Any, columns: Sequence[Sequence[Any]]) -> list[int]:
            values = {self: self.values(columns)}
            ranks = sessions.call(connection, lambda: execute(probe, values))
            return [rank - 1 for rank in ranks if rank is not None]

        def search(database: Database) -> list[str]:
            from tsindex.search import sieve
            from tsindex.search.index import Index
            from tsindex.search.searching import SearchOptions

            index, query = Index(database, self._index), self._query
            if isinstance(query, StoredStretch):
                query = index.stretch(query.series, query.start, query.end, length=query.length)
            if judges := {field: partial(judge, probe) for field, probe in probes.statements.items()}:
                conditions = sieve.Conditions(**judges, bounds=bounds)
                matches = sieve.nearest(database, self._index, query, k, SearchOptions(**options), conditions)  # type: ignore[typeddict-item]
            else:
                matches = index.nearest(query, k, **options)
            return self.values(list(zip(*matches, strict=True)))

        return sessions.run(connection, search)


@dataclass(frozen=True)
class _Column:
    search: PendingSearch
    place: int

    def __call__(self) -> str:
        values = _values.get({}).get(self.search)
        if values is None:
            raise InputError("a search has no matches until its statement is executed", "pass it to execute()")
        return values[self.place]


def _array(values: Sequence[Any]) -> str:
    texts = ("NULL" if v is None else '"' + str(v).replace("\\", "\\\\").replace('"', '\\"') + '"' for v in values)
    return "{" + ",".join(texts) + "}"


def _searches(statement: Any) -> dict[Any, PendingSearch]:
    """The searches in a statement, by the names of their tables. This runs for every statement, so it must be quick."""
    if not isinstance(statement, sa.ClauseElement) or isinstance(statement, sa.TextClause):
        return {}
    # SQLAlchemy is about to make the same key, and keeps it.
    key = statement._generate_cache_key()
    parameters = key.bindparams if key else visitors.iterate(statement)
    found = [
        getattr(parameter, "callable", None) for parameter in parameters if isinstance(parameter, sa.BindParameter)
    ]
    return {column.search.table.name: column.search for column in found if isinstance(column, _Column)}


@sa.event.listens_for(sa.Engine, "before_execute")
def _run_searches(
    connection: sa.Connection, statement: Any, many: Any, params: Any, options: Mapping[str, Any]
) -> None:
    if (given := options.get("tsindex_values")) is not None:
        _values.set(given)
    elif searches := _searches(statement):
        values: dict[PendingSearch, list[str]] = {}

        def execute(probe: Any, trial: _Values) -> list[Any]:
            settings = {
                "tsindex_values": {**values, **trial},
                "schema_translate_map": options.get("schema_translate_map"),
            }
            return list(connection.scalars(probe, params, execution_options=settings))

        for name, owner in owners(statement, searches).items():
            values[searches[name]] = searches[name].run(connection, owner, execute)
        _values.set(values)
