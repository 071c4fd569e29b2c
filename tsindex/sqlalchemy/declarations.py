"""Indexes and models declared over a table, which `create_all` and `drop_all` then handle."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import sqlalchemy as sa
from sqlalchemy.schema import SchemaItem

from tsindex.errors import InputError
from tsindex.sqlalchemy import ddl
from tsindex.sqlalchemy.matches import Fields, PendingSearch, StoredStretch
from tsindex.sqlalchemy.views import Forecast

if TYPE_CHECKING:
    from tsindex.search.searching import SearchOptions

    class _SearchOptions(SearchOptions, total=False):
        k: int | None


Column = str | sa.SQLColumnExpression[Any]
Columns = Column | Sequence[Column]

# Not in Table.info, which Alembic would write into a revision.
_ATTRIBUTE = "_tsindex_declarations"


def declared(table: sa.Table) -> list["Declaration"]:
    return list(vars(table).get(_ATTRIBUTE, {}).values())


def _listed(columns: Columns | None) -> list[Any]:
    given = [] if columns is None else columns if isinstance(columns, list | tuple) else [columns]
    return [column.__clause_element__() if hasattr(column, "__clause_element__") else column for column in given]


class Declaration(SchemaItem):
    """Like `sqlalchemy.Index`, it takes columns and stands beside the class, or names and goes in `__table_args__`."""

    definition_type: ClassVar[type[ddl.Definition]]

    def __init__(self, name: str, columns: Mapping[str, Columns | None], settings: Mapping[str, Any]) -> None:
        # Without its hooks, Alembic's autogenerate would pass over this declaration in silence.
        import tsindex.alembic  # noqa: F401

        self.name, self._settings, self._table = name, settings, None
        self._columns = {role: _listed(given) for role, given in columns.items()}
        tables = [getattr(column, "table", None) for listed in self._columns.values() for column in listed]
        if table := [table for table in tables if isinstance(table, sa.Table)]:
            self._set_parent(table[0].metadata.tables[table[0].key])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def table(self) -> sa.Table:
        if self._table is None:
            raise InputError(f"{self!r} has no table", "give it columns, or put it in __table_args__")
        return self._table

    def _set_parent(self, parent: Any, **options: Any) -> None:
        if self._table is parent:
            return
        self._table = parent
        self._columns = {role: list(map(self._resolved, listed)) for role, listed in self._columns.items()}
        self.definition(None).arguments()
        vars(parent).setdefault(_ATTRIBUTE, {})[self.definition_type.kind, self.name] = self
        # The metadata's event also covers a table that was there already; the table's covers Table.create().
        sa.event.listen(parent, "after_create", self._create)
        sa.event.listen(parent.metadata, "after_create", self._create)
        sa.event.listen(parent, "before_drop", self._drop)

    def _resolved(self, column: Any) -> sa.Column[Any]:
        for own in self.table.columns:
            if column in (own.key, own.name) if isinstance(column, str) else own in getattr(column, "proxy_set", ()):
                return own
        raise InputError(f"{self!r} names {column}, which is not a column of table {self.table.name}")

    def definition(self, schema: str | None) -> ddl.Definition:
        names = {role: [str(column.name) for column in listed] for role, listed in self._columns.items() if listed}
        columns = {role: listed[0] if len(listed) == 1 else listed for role, listed in names.items()}
        settings = {name: value for name, value in self._settings.items() if value is not None}
        return self.definition_type(self.name, str(self.table.name), schema and str(schema), columns | settings)

    def _create(self, target: object, connection: sa.Connection, **options: Any) -> None:
        # Under create_all(), the metadata's event follows.
        if connection.dialect.name == "postgresql" and not (
            target is self._table and options.get("_is_metadata_operation")
        ):
            connection.execute(ddl.Verbatim(ddl.install_statement()))
            statement = self.definition(connection.schema_for_object(self.table)).create(if_missing=True)
            connection.execute(ddl.Verbatim(statement))

    def _drop(self, target: object, connection: sa.Connection, **options: Any) -> None:
        if connection.dialect.name == "postgresql":
            connection.execute(ddl.Verbatim(self.definition_type.drop(self.name, if_exists=True)))


class SearchIndex(Declaration):
    """An index for search by shape. The settings are those of `Database.create_index`."""

    definition_type = ddl.IndexDefinition

    def __init__(
        self,
        name: str,
        *,
        channels: Columns,
        series: Columns | None = None,
        time: Column | None = None,
        match: str | None = None,
        normalize: str | None = None,
        radius: int | None = None,
        step: str | float | timedelta | None = None,
        max_gap: str | float | timedelta | None = None,
    ) -> None:
        settings = {"match": match, "normalize": normalize, "radius": radius, "step": step, "max_gap": max_gap}
        super().__init__(name, {"series": series, "time": time, "channels": channels}, settings)

    def nearest(self, query: Any, **options: Unpack["_SearchOptions"]) -> sa.TableValuedAlias:
        """The matches, as a table of series, start_at, end_at, distance and rank. It takes `Index.nearest`'s options.

        The joins and WHERE of the SELECT that has it apply before `k`, which defaults to 10, or its LIMIT if more.
        """
        return PendingSearch(self.name, self._fields, query, dict(options)).table

    @cached_property
    def _fields(self) -> Fields:
        _ = self.table
        time = self._columns["time"][0].type if self._columns["time"] else sa.BigInteger()
        return Fields([column.type for column in self._columns["series"]], time)

    def stretch(self, series: Any = None, start: Any = None, end: Any = None, *, length: int | None = None) -> Any:
        """Stored rows as a query for `nearest`, which leaves them out of their own answer. See `Index.stretch`."""
        return StoredStretch(series, start, end, length)


class ForecastModel(Declaration):
    """A forecast model. The settings are those of `Database.create_model`."""

    definition_type = ddl.ModelDefinition

    def __init__(
        self,
        name: str,
        *,
        time: Column,
        target: Columns,
        series: Columns | None = None,
        predictors: Columns | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, {"series": series, "time": time, "target": target, "predictors": predictors}, settings)

    def forecasts(self) -> Any:
        """A SELECT of this model's latest forecasts, as `Forecast` objects, in order of series and horizon."""
        return sa.select(Forecast).where(Forecast.model == self.name).order_by(Forecast.series, Forecast.horizon)
