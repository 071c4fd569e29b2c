"""Noticing added, changed and removed indexes and models, and writing their operations into a revision."""

import logging
import re
from typing import Any

from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import DropTableOp, UpgradeOps
from alembic.util import DispatchPriority, PriorityDispatchResult

from tsindex.alembic import existing
from tsindex.alembic.operations import Create, Drop, Install, Operation, Uninstall
from tsindex.sqlalchemy.ddl import Definition
from tsindex.sqlalchemy.declarations import declared

_LOG = logging.getLogger("alembic.autogenerate.tsindex")
_BTREE = re.compile(r"tsindex_\d+_\d+_btree")
_NOUNS = {"index": "search_index", "model": "forecast_model"}


def _is_the_applications(name: str | None, kind: str, parents: dict[str, Any]) -> bool:
    if kind == "index" and _BTREE.fullmatch(name or ""):
        return False
    return (name if kind == "schema" else parents.get("schema_name")) != "tsindex"


@comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.FIRST)
def _hide_own_objects(context: AutogenContext, operations: UpgradeOps) -> PriorityDispatchResult:
    # As include_name would, which is left free for the application.
    context._name_filters.insert(0, _is_the_applications)
    return PriorityDispatchResult.CONTINUE


@comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.LAST)
def _compare(context: AutogenContext, operations: UpgradeOps) -> PriorityDispatchResult:
    connection = context.connection
    assert connection is not None
    installed = existing.is_installed(connection)
    present = {(old.kind, old.name): old for old in existing.definitions(connection)} if installed else {}
    wanted = {
        (new.kind, new.name): new
        for table in context.sorted_tables
        for new in (declaration.definition(table.schema) for declaration in declared(table))
    }
    # An undeclared index is the application's to drop only if its table is.
    default = connection.dialect.default_schema_name
    tables = {(table.schema or default, table.name) for table in context.sorted_tables}
    tables |= {(op.schema or default, op.table_name) for op in operations.ops if isinstance(op, DropTableOp)}
    present = {
        key: old for key, old in present.items() if key in wanted or (old.schema or default, old.table) in tables
    }
    drops: list[Operation] = []
    creates: list[Operation] = []
    for key in sorted(present.keys() | wanted.keys()):
        old, new = present.get(key), wanted.get(key)
        if _is_included(context, old, new) and not (old and new and existing.are_same(connection, old, new)):
            change = "removed" if not new else "changed" if old else "added"
            remark = ", which will be dropped and made anew" if old and new else ""
            _LOG.info("Detected %s tsindex %s %r%s", change, *key, remark)
            drops += [Drop(old)] if old else []
            creates += [Create(new)] if new else []
    # The database that a revision is written against may have tsindex when those that it will run on do not.
    if creates and not present:
        creates.insert(0, Install(is_new=not installed))
    # An index must go before its columns do, and come after them.
    operations.ops[:] = [*drops, *operations.ops, *creates]
    return PriorityDispatchResult.CONTINUE


def _is_included(context: AutogenContext, old: Any, new: Any) -> bool:
    """Whether the application's include_name and include_object let it through."""
    definition = new or old
    kind: Any = f"tsindex_{definition.kind}"
    parents: Any = {"schema_name": definition.schema, "table_name": definition.table}
    return context.run_name_filters(definition.name, kind, parents) and context.run_object_filters(
        definition, definition.name, kind, new is None, old if new else None
    )


@renderers.dispatch_for(Operation)
def _render(context: AutogenContext, operation: Operation) -> list[str]:
    prefix = context.opts.get("alembic_module_prefix") or ""
    if isinstance(operation, Create):
        definition = operation.definition
        settings = {"schema": definition.schema} if definition.schema else {}
        given = [f"{name}={value!r}" for name, value in (settings | _plain(definition)).items()]
        call = f"create_{_NOUNS[definition.kind]}({', '.join([repr(definition.name), repr(definition.table), *given])})"
    elif isinstance(operation, Drop):
        call = f"drop_{_NOUNS[operation.definition.kind]}({operation.definition.name!r})"
    elif isinstance(operation, Uninstall):
        if not operation.is_rendered:
            return []
        call = "uninstall_tsindex(if_unused=True)"
    else:
        call = "install_tsindex()"
    context.imports.add("import tsindex.alembic  # noqa: F401")
    return [prefix + call]


def _plain(definition: Definition) -> dict[str, Any]:
    """The settings in types that a revision can hold without importing anything."""
    arguments = definition.arguments()
    plain = arguments | arguments.get("options", {})
    settings = definition.settings
    # Edges that were learned or read from a file may carry groups.
    names = [*settings, *(["groups"] if plain.get("groups") else [])]
    return {name: settings[name] if name in ("series", "time", "target") else plain[name] for name in names}
