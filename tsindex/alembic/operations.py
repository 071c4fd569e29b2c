"""Operations for migrations. Each is one statement, so it works offline too."""

import logging
from dataclasses import dataclass
from typing import Any

from alembic.operations import MigrateOperation, Operations

from tsindex import cache
from tsindex.alembic import existing
from tsindex.sqlalchemy import ddl


class Operation(MigrateOperation):
    def statement(self) -> str:
        raise NotImplementedError

    def to_diff_tuple(self) -> tuple[Any, ...]:
        raise NotImplementedError


@Operations.register_operation("install_tsindex")
@dataclass
class Install(Operation):
    extension: bool = False
    is_new: bool = True  # so a downgrade should uninstall

    @classmethod
    def install_tsindex(cls, operations: Operations, *, extension: bool = False) -> None:
        """Add schema tsindex, as plain SQL or by CREATE EXTENSION, unless the database has it."""
        operations.invoke(cls(extension))

    def statement(self) -> str:
        # Alembic also writes tsindex's own revisions, which in the log would pass for the application's.
        logger = logging.getLogger("alembic.runtime.migration")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            return ddl.install_statement(extension=self.extension)
        finally:
            logger.disabled = was_disabled

    def reverse(self) -> "Uninstall":
        return Uninstall(if_unused=True, is_rendered=self.is_new)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return ("install_tsindex",)


@Operations.register_operation("uninstall_tsindex")
@dataclass
class Uninstall(Operation):
    if_unused: bool = False
    is_rendered: bool = True

    @classmethod
    def uninstall_tsindex(cls, operations: Operations, *, if_unused: bool = False) -> None:
        """Remove tsindex with every index and model or, with `if_unused`, only if it has none."""
        operations.invoke(cls(if_unused))

    def statement(self) -> str:
        return ddl.uninstall_statement(if_unused=self.if_unused)

    def reverse(self) -> Install:
        return Install(is_new=self.is_rendered)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return ("uninstall_tsindex",)


@Operations.register_operation("create_search_index")
@Operations.register_operation("create_forecast_model")
@dataclass
class Create(Operation):
    definition: ddl.Definition

    @classmethod
    def create_search_index(
        cls, operations: Operations, name: str, table: str, *, schema: str | None = None, **settings: Any
    ) -> None:
        """Declare an index, with the settings of `Database.create_index`. The next refresh builds it."""
        operations.invoke(cls(ddl.IndexDefinition(name, table, schema, settings)))

    @classmethod
    def create_forecast_model(
        cls, operations: Operations, name: str, table: str, *, schema: str | None = None, **settings: Any
    ) -> None:
        """Declare a model, with the settings of `Database.create_model`. The next refresh fits it."""
        operations.invoke(cls(ddl.ModelDefinition(name, table, schema, settings)))

    def statement(self) -> str:
        return self.definition.create()

    def reverse(self) -> "Drop":
        return Drop(self.definition)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return f"add_tsindex_{self.definition.kind}", self.definition


@Operations.register_operation("drop_search_index")
@Operations.register_operation("drop_forecast_model")
@dataclass
class Drop(Operation):
    definition: ddl.Definition
    if_exists: bool = False

    @classmethod
    def drop_search_index(cls, operations: Operations, name: str, *, if_exists: bool = False) -> None:
        """Drop an index. The table under it keeps its rows."""
        operations.invoke(cls(ddl.IndexDefinition(name, "", None, {}), if_exists))

    @classmethod
    def drop_forecast_model(cls, operations: Operations, name: str, *, if_exists: bool = False) -> None:
        """Drop a model, with its forecasts, alerts and events."""
        operations.invoke(cls(ddl.ModelDefinition(name, "", None, {}), if_exists))

    def statement(self) -> str:
        return self.definition.drop(self.definition.name, if_exists=self.if_exists)

    def reverse(self) -> Create:
        return Create(self.definition)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return f"remove_tsindex_{self.definition.kind}", self.definition


@Operations.implementation_for(Operation)
def _execute(operations: Operations, operation: Operation) -> None:
    offline = operations.get_context().as_sql
    removes = isinstance(operation, Drop | Uninstall) and not offline
    owners = existing.cache_owners(operations.get_bind()) if removes else set()
    operations.execute(ddl.Verbatim(operation.statement(), offline=offline))
    if owners:
        for owner in owners - existing.cache_owners(operations.get_bind()):
            cache.forget(owner)
