"""The operations that migrations call on `op`. Each is one statement, so it works in an offline script too."""

import logging
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from alembic.operations import MigrateOperation, Operations

from tsindex import cache
from tsindex.postgres.session import query
from tsindex.sqlalchemy import ddl


class TsindexOp(MigrateOperation):
    """An operation that executes its `statement`. `alembic check` reports it by its `to_diff_tuple`."""

    def statement(self) -> str:
        raise NotImplementedError

    def to_diff_tuple(self) -> tuple[Any, ...]:
        raise NotImplementedError


@Operations.register_operation("install_tsindex")
@dataclass
class InstallOp(TsindexOp):
    extension: bool = False
    is_new: bool = True  # The database lacked tsindex, so the downgrade should uninstall it.

    @classmethod
    def install_tsindex(cls, operations: Operations, *, extension: bool = False) -> None:
        """Add schema tsindex, or upgrade it. This does nothing if the database is up to date.

        Args:
            extension: Whether to use CREATE EXTENSION and not plain SQL.
        """
        operations.invoke(cls(extension))

    def statement(self) -> str:
        # Alembic also renders tsindex's own revisions, and in the log they would look like the application's.
        logger = logging.getLogger("alembic.runtime.migration")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            return ddl.install_statement(extension=self.extension)
        finally:
            logger.disabled = was_disabled

    def reverse(self) -> "UninstallOp":
        return UninstallOp(if_unused=True, is_rendered=self.is_new)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return ("install_tsindex",)


@Operations.register_operation("uninstall_tsindex")
@dataclass
class UninstallOp(TsindexOp):
    if_unused: bool = False
    is_rendered: bool = True  # It is left out of a downgrade if the database had tsindex before the upgrade.

    @classmethod
    def uninstall_tsindex(cls, operations: Operations, *, if_unused: bool = False) -> None:
        """Remove tsindex, with every index and model.

        Args:
            if_unused: Whether to leave it in place if it has any index or model.
        """
        operations.invoke(cls(if_unused))

    def statement(self) -> str:
        return ddl.uninstall_statement(if_unused=self.if_unused)

    def reverse(self) -> InstallOp:
        return InstallOp(is_new=self.is_rendered)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return ("uninstall_tsindex",)


@Operations.register_operation("create_search_index")
@Operations.register_operation("create_forecast_model")
@dataclass
class CreateOp(TsindexOp):
    item: ddl.ObjectDDL

    @classmethod
    def create_search_index(
        cls, operations: Operations, name: str, table: str, *, schema: str | None = None, **settings: Any
    ) -> None:
        """Declare an index. The next refresh builds it.

        Args:
            name: The index's name.
            table: The table of readings.
            schema: The table's schema, if it is not on the search path.
            **settings: The keywords of `Database.create_index`.
        """
        operations.invoke(cls(ddl.IndexDDL(name, table, schema, settings)))

    @classmethod
    def create_forecast_model(
        cls, operations: Operations, name: str, table: str, *, schema: str | None = None, **settings: Any
    ) -> None:
        """Declare a model. The next refresh fits it.

        Args:
            name: The model's name.
            table: The table of readings.
            schema: The table's schema, if it is not on the search path.
            **settings: The keywords of `Database.create_model`.
        """
        operations.invoke(cls(ddl.ModelDDL(name, table, schema, settings)))

    def statement(self) -> str:
        return self.item.create()

    def reverse(self) -> "DropOp":
        return DropOp(self.item)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return f"add_tsindex_{self.item.kind}", self.item


@Operations.register_operation("alter_search_index")
@Operations.register_operation("alter_forecast_model")
@dataclass
class AlterOp(TsindexOp):
    """The settings of `item` are those to change. `undo` has their earlier values, if autogenerate has seen them."""

    item: ddl.ObjectDDL
    undo: ddl.ObjectDDL | None = None
    is_rendered: tuple[bool, bool] = True, True  # Whether it is written in this direction, and in the other.

    @classmethod
    def alter_search_index(cls, operations: Operations, name: str, **settings: Any) -> None:
        """Change an index's settings, and keep its patterns and the views over its function.

        Args:
            name: The index's name.
            **settings: The keywords of `Database.alter_index`. None returns a setting to its default. A `scale` by
                name needs `channels` too.
        """
        operations.invoke(cls(ddl.IndexDDL(name, "", None, settings)))

    @classmethod
    def alter_forecast_model(cls, operations: Operations, name: str, **settings: Any) -> None:
        """Change a model's settings, and keep its forecasts, alerts, events and learning. The next refresh applies it.

        Args:
            name: The model's name.
            **settings: The keywords of `Database.alter_model`. None returns a setting to its default.
        """
        operations.invoke(cls(ddl.ModelDDL(name, "", None, settings)))

    def statement(self) -> str:
        return self.item.alter()

    def reverse(self) -> "AlterOp":
        assert self.undo is not None
        return AlterOp(self.undo, self.item, self.is_rendered[::-1])

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return f"modify_tsindex_{self.item.kind}", self.item


@Operations.register_operation("drop_search_index")
@Operations.register_operation("drop_forecast_model")
@dataclass
class DropOp(TsindexOp):
    item: ddl.ObjectDDL
    if_exists: bool = False

    @classmethod
    def drop_search_index(cls, operations: Operations, name: str, *, if_exists: bool = False) -> None:
        """Drop an index. The table under it keeps its rows.

        Args:
            name: The index's name.
            if_exists: Whether to do nothing if there is no such index.
        """
        operations.invoke(cls(ddl.IndexDDL(name, "", None, {}), if_exists))

    @classmethod
    def drop_forecast_model(cls, operations: Operations, name: str, *, if_exists: bool = False) -> None:
        """Drop a model, with its forecasts, alerts and events.

        Args:
            name: The model's name.
            if_exists: Whether to do nothing if there is no such model.
        """
        operations.invoke(cls(ddl.ModelDDL(name, "", None, {}), if_exists))

    def statement(self) -> str:
        return self.item.drop(self.item.name, if_exists=self.if_exists)

    def reverse(self) -> CreateOp:
        return CreateOp(self.item)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return f"remove_tsindex_{self.item.kind}", self.item


@Operations.implementation_for(TsindexOp)
def _execute(operations: Operations, operation: TsindexOp) -> None:
    offline = operations.get_context().as_sql
    removes = isinstance(operation, DropOp | UninstallOp) and not offline
    owners = _cache_owners(operations.get_bind()) if removes else set()
    with ddl.short_errors():
        operations.execute(ddl.Verbatim(operation.statement(), offline=offline))
    if owners:
        for owner in owners - _cache_owners(operations.get_bind()):
            cache.forget(owner)


def _cache_owners(connection: sa.Connection) -> set[str]:
    """The ids under which the local cache keeps the database's indexes and models, if this role may read them."""
    may_read = connection.scalar(sa.text("SELECT has_table_privilege(to_regclass('tsindex._indexes'), 'SELECT')"))
    return set(connection.scalars(sa.text(query("install.cache_owners")))) if may_read else set()
