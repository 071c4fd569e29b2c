"""Indexes and models that are declared over a table, so that `create_all`, `drop_all` and Alembic handle them."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import sqlalchemy as sa
from sqlalchemy.sql import visitors

from tsindex.errors import InputError
from tsindex.sqlalchemy import ddl, internals
from tsindex.sqlalchemy.matches import MatchColumns, PendingDiscovery, PendingSearch, PendingStretch
from tsindex.sqlalchemy.views import Forecast

if TYPE_CHECKING:
    from tsindex.search.query import SearchOptions

    class _NearestOptions(SearchOptions, total=False):
        k: int | None


ColumnOrName = str | sa.SQLColumnExpression[Any]
ColumnsOrNames = ColumnOrName | Sequence[ColumnOrName]
Channels = ColumnsOrNames | Mapping[str, ColumnOrName]
"""Columns, the metrics of a narrow table, or names with an expression for each."""

# Declarations are kept in this attribute of their table. Alembic would copy `Table.info` into a revision.
_ATTRIBUTE = "_tsindex_declarations"


def declared(table: sa.Table) -> list["TableDeclaration"]:
    """The indexes and models that are declared over a table."""
    return list(vars(table).get(_ATTRIBUTE, {}).values())


def _as_list(columns: Any) -> list[Any]:
    given = [] if columns is None else columns if isinstance(columns, list | tuple) else [columns]
    return [column.__clause_element__() if hasattr(column, "__clause_element__") else column for column in given]


def _channel_names(channels: Any) -> list[Any] | None:
    return None if channels is None else [getattr(channel, "name", channel) for channel in _as_list(channels)]


def _with_channel_names(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _channel_names(value) if name == "channels" else value for name, value in options.items()}


def _columns_in(given: Any) -> list[Any]:
    """The columns that an expression, or a mapping of them, uses. Those of SQL that is given as text are not known."""
    expressions = _as_list(list(given.values()) if isinstance(given, Mapping) else given)
    parts = (part for one in expressions if isinstance(one, sa.ClauseElement) for part in visitors.iterate(one))
    return [part for part in parts if isinstance(part, sa.Column)]


def _as_text(given: Any) -> Any:
    """Write an expression, or those of a mapping, as SQL. Any other setting stays as it is."""
    if isinstance(given, Mapping):
        return {name: _as_text(value) for name, value in given.items()}
    is_expression = isinstance(given, sa.ClauseElement) or hasattr(given, "__clause_element__")
    return internals.as_plain_sql(_as_list(given)[0]) if is_expression else given


class TableDeclaration(internals.TableItem):
    """What a declared index and a declared model share.

    Like `sqlalchemy.Index`, a declaration either takes columns and stands beside the mapped class, or takes their
    names and goes in `__table_args__`.
    """

    ddl_type: ClassVar[type[ddl.ObjectDDL]]

    def __init__(self, name: str, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.name = name
        self._table: sa.Table | None = None
        self._columns: dict[str, list[Any]] = {}
        self._settings: dict[str, Any] = {}
        for setting, given in {**columns, **settings}.items():
            # In a narrow table, the channels' names are values of its metric column.
            is_metrics = settings.get("metric") is not None and setting not in ("series", "time")
            names_columns = setting in columns and not (is_metrics or isinstance(given, Mapping))
            # Any other setting that names columns may be given the columns themselves too.
            has_columns = setting != "where" and any(isinstance(item, sa.ColumnClause) for item in _as_list(given))
            if names_columns or has_columns:
                self._columns[setting] = _as_list(given)
            elif given is not None:
                self._settings[setting] = given
        used = [*self._columns.values(), *map(_columns_in, self._settings.values())]
        tables = (getattr(column, "table", None) for listed in used for column in listed)
        if (table := next((table for table in tables if isinstance(table, sa.Table)), None)) is not None:
            # A mapped attribute gives an annotated copy of its table, and events need the original.
            self.attach(table.metadata.tables[table.key])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def table(self) -> sa.Table:
        if self._table is None:
            raise InputError(f"{self!r} has no table", "give it columns, or put it in __table_args__")
        return self._table

    def attach(self, table: sa.Table) -> None:
        if self._table is table:
            return
        self._table = table
        self._columns = {setting: list(map(self._table_column, listed)) for setting, listed in self._columns.items()}
        for column in chain.from_iterable(map(_columns_in, self._settings.values())):
            self._table_column(column)
        self.as_ddl(None).arguments()  # A wrong setting is refused here, where it was written.
        vars(table).setdefault(_ATTRIBUTE, {})[self.ddl_type.kind, self.name] = self
        # The metadata's event also covers a table that exists already. The table's event covers `Table.create`.
        sa.event.listen(table, "after_create", self._create)
        sa.event.listen(table.metadata, "after_create", self._create)
        sa.event.listen(table, "before_drop", self._drop)

    def as_ddl(self, schema: str | None) -> ddl.ObjectDDL:
        """The declaration with names in place of columns, for its table in `schema`."""
        names = {setting: [str(column.name) for column in listed] for setting, listed in self._columns.items()}
        columns = {setting: listed[0] if len(listed) == 1 else listed for setting, listed in names.items() if listed}
        settings = _as_text(self._settings)
        return self.ddl_type(self.name, str(self.table.name), schema and str(schema), columns | settings)

    def _table_column(self, given: Any) -> sa.Column[Any]:
        for column in self.table.columns:
            if given in (column.key, column.name) if isinstance(given, str) else internals.stands_for(given, column):
                return column
        raise InputError(f"{self!r} names {given}, which is not a column of table {self.table.name}")

    def _create(self, target: object, connection: sa.Connection, **options: Any) -> None:
        metadata_event_follows = target is self._table and internals.is_create_all(options)
        if connection.dialect.name == "postgresql" and not metadata_event_follows:
            with ddl.short_errors():
                connection.execute(ddl.Verbatim(ddl.install_statement()))
            statement = self.as_ddl(connection.schema_for_object(self.table)).create(if_missing=True)
            connection.execute(ddl.Verbatim(statement))

    def _drop(self, target: object, connection: sa.Connection, **options: Any) -> None:
        if connection.dialect.name == "postgresql":
            connection.execute(ddl.Verbatim(self.as_ddl(connection.schema_for_object(self.table)).drop_with_table()))


class SearchIndex(TableDeclaration):
    """An index for search by shape.

    Args:
        name: The index's name in the database.
        channels: The columns to compare, or a mapping from names to expressions. Those, and `where`, may be
            SQLAlchemy's expressions or SQL text.
        series: The columns that tell one series from another. Leave it out if the table holds only one.
        time: The column that orders each series. Leave it out if each row holds arrays.
        **settings: Any other keywords of `Database.create_index`, such as `match`, `normalize` and `step`.

    Raises:
        InputError: If a column belongs to another table.
    """

    ddl_type = ddl.IndexDDL

    def __init__(
        self,
        name: str,
        *,
        channels: Channels,
        series: ColumnsOrNames | None = None,
        time: ColumnOrName | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, {"series": series, "time": time, "channels": channels}, settings)

    def nearest(self, query: Any, **options: Unpack["_NearestOptions"]) -> sa.TableValuedAlias:
        """Make a search to select from. It runs each time that the statement is executed.

        The joins and the WHERE clause of the SELECT that has the search in its FROM clause apply before `k`.

        Args:
            query: An array of [length, channels], or the result of `stretch`.
            **options: The keywords of `Index.nearest`. `k` defaults to 10, or to the SELECT's LIMIT if that is more.
                With `max_distance`, or with an upper bound on `distance` and no LIMIT, it defaults to all matches.

        Returns:
            A table with the columns `series`, `start_at`, `end_at`, `distance` and `rank`. A key of several columns
            is `series_1`, `series_2` and so on.
        """
        return PendingSearch(self.name, self._match_columns, query, _with_channel_names(options)).table

    def discords(
        self, length: int | None = None, *, within_series: bool = False, **options: Unpack["_NearestOptions"]
    ) -> sa.TableValuedAlias:
        """Make a search for the most unusual windows or series, to select from as from `nearest`.

        Conditions on `series`, `start_at` and `end_at` limit both the discords and their neighbours. Those on the
        other columns apply after `k`.

        Args:
            length: The number of rows in a window. Leave it out for an index of whole series.
            within_series: Seek a window's neighbour only in its own series.
            **options: The keywords of `Index.discords`. `k` defaults to 3, or to the SELECT's LIMIT if that is more.

        Returns:
            The columns of `nearest`, with `neighbour_series`, `neighbour_start_at` and `neighbour_end_at`.
        """
        discovery = PendingDiscovery("discords", length, within_series)
        return PendingSearch(self.name, self._discovery_columns, discovery, _with_channel_names(options)).table

    def motifs(
        self, length: int | None = None, *, within_series: bool = False, **options: Unpack["_NearestOptions"]
    ) -> sa.TableValuedAlias:
        """Make a search for the closest pairs of windows or series. It is used as `discords` is.

        Args:
            length: The number of rows in a window. Leave it out for an index of whole series.
            within_series: Pair windows only with others of their own series.
            **options: The keywords of `Index.motifs`.
        """
        discovery = PendingDiscovery("motifs", length, within_series)
        return PendingSearch(self.name, self._discovery_columns, discovery, _with_channel_names(options)).table

    def stretch(
        self, series: Any = None, start: Any = None, end: Any = None, *, length: int | None = None, channels: Any = None
    ) -> Any:
        """Name stored rows as a query for `nearest`, which leaves them out of their own answer.

        Args:
            series: The key of the series, or a row of a search, which stands for its series, start and end.
            start: The time of the first row.
            end: The time of the last row.
            length: The number of rows from `start`, up to `end`, or up to the latest reading.
            channels: The channels to read, if not all.
        """
        if isinstance(series, sa.Row) and {"start_at", "end_at"} <= set(series._fields):
            key = tuple(value for name, value in series._asdict().items() if re.fullmatch(r"series(_\d+)?", name))
            series = SimpleNamespace(series=key[0] if len(key) == 1 else key, start=series.start_at, end=series.end_at)
        return PendingStretch(series, start, end, length, _channel_names(channels))

    @cached_property
    def _match_columns(self) -> MatchColumns:
        return self._result_columns(has_neighbour=False)

    @cached_property
    def _discovery_columns(self) -> MatchColumns:
        return self._result_columns(has_neighbour=True)

    def _result_columns(self, *, has_neighbour: bool) -> MatchColumns:
        _ = self.table  # Without a table, the columns are only names and have no types.
        time = self._columns["time"][0].type if self._columns["time"] else sa.BigInteger()
        if time_unit := self._settings.get("time_unit"):
            is_epoch = not time_unit.startswith("yyyy")
            time = sa.DateTime(timezone=is_epoch) if is_epoch or "hh" in time_unit else sa.Date()
        return MatchColumns([column.type for column in self._columns["series"]], time, has_neighbour=has_neighbour)


class ForecastModel(TableDeclaration):
    """A forecast model.

    Args:
        name: The model's name in the database.
        time: The column of times.
        target: The column to forecast, or the columns of a table that has one for each series.
        series: The columns that tell one series from another.
        predictors: Other columns that help to forecast the target.
        **settings: Any other keywords of `Database.create_model`, such as `step`, `edges` and `horizon`.
            `known_table` may be a table or a mapped class, and `known` may then be its columns.

    Raises:
        InputError: If a column belongs to another table, or a setting has the wrong form.
    """

    ddl_type = ddl.ModelDDL

    def __init__(
        self,
        name: str,
        *,
        time: ColumnOrName,
        target: Channels,
        series: ColumnsOrNames | None = None,
        predictors: Channels | None = None,
        **settings: Any,
    ) -> None:
        known, other = settings.get("known"), settings.get("known_table")
        if isinstance(other := getattr(other, "__table__", other), sa.Table):
            if not isinstance(known, Mapping):
                known = [getattr(column, "name", column) for column in _as_list(known)]
            settings |= {"known": known, "known_table": ddl.ModelDDL(name, other.name, other.schema, {}).relation}
        super().__init__(name, {"series": series, "time": time, "target": target, "predictors": predictors}, settings)

    def forecasts(self) -> Any:
        """Make a SELECT of this model's latest forecasts, as `Forecast` objects, in order of series and horizon."""
        return sa.select(Forecast).where(Forecast.model == self.name).order_by(Forecast.series, Forecast.horizon)
