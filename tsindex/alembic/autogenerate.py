"""Compares the declared indexes and models with the database's, and writes the differences into a revision."""

import json
import logging
import re
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa
from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import (
    AlterColumnOp,
    DropColumnOp,
    DropTableOp,
    MigrateOperation,
    ModifyTableOps,
    UpgradeOps,
)
from alembic.util import DispatchPriority, PriorityDispatchResult

from tsindex.alembic import internals
from tsindex.alembic.operations import AlterOp, CreateOp, DropOp, InstallOp, TsindexOp, UninstallOp
from tsindex.arguments import FIXED_SETTINGS, KEY_SETTINGS, names, with_expressions
from tsindex.postgres.catalog import FORMAT
from tsindex.postgres.session import query
from tsindex.sqlalchemy.ddl import IndexDDL, ModelDDL, ObjectDDL
from tsindex.sqlalchemy.declarations import declared

_LOG = logging.getLogger("alembic.autogenerate.tsindex")
_OWN_BTREE = re.compile(r"tsindex_\d+_\d+_btree")
_COLUMN_SETTINGS = ("channels", "target", "predictors", "known")
_DDL_TYPES = {"index": IndexDDL, "model": ModelDDL}
_OPERATION_NOUNS = {"index": "search_index", "model": "forecast_model"}
_DROP_REMARKS = {
    "index": "# This erases the index's patterns and their occurrences.",
    "model": "# This erases the model's forecasts, alerts, events and learning.",
}
_RENAME_REMARK = (
    "# First rename the column, by alter_column with new_column_name in place of add_column and drop_column."
)


@comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.FIRST)
def join_run(context: AutogenContext, operations: UpgradeOps) -> PriorityDispatchResult:
    """Hide tsindex's own objects from a run of autogenerate, and have it compare indexes and models at its end."""
    internals.add_name_filter(context, _belongs_to_application)
    internals.add_last_comparator(context, _compare)
    return PriorityDispatchResult.CONTINUE


def _belongs_to_application(name: str | None, kind: str, parents: dict[str, Any]) -> bool:
    if kind == "index" and _OWN_BTREE.fullmatch(name or ""):
        return False
    return (name if kind == "schema" else parents.get("schema_name")) != "tsindex"


@dataclass
class _Differences:
    """What would bring the database's indexes and models into line with the declared ones.

    Attributes:
        installs: The installation of tsindex, if the new ones may need it.
        upgrades: The upgrade of its format, if that is old.
        kept: The declared ones that the database already has, whether or not they are altered.
    """

    installs: list[InstallOp] = field(default_factory=list)
    upgrades: list[InstallOp] = field(default_factory=list)
    drops: list[DropOp] = field(default_factory=list)
    alterations: list[AlterOp] = field(default_factory=list)
    creates: list[CreateOp] = field(default_factory=list)
    kept: list[ObjectDDL] = field(default_factory=list)

    def add(self, old: ObjectDDL | None, new: ObjectDDL | None, changed: list[str] | None) -> None:
        """Take the stored and the declared form of one index or model, and the settings to alter, if it can be."""
        item = new or old
        assert item
        if old and new and changed is not None:
            self.kept.append(new)
            if changed:
                _LOG.info("Detected changed tsindex %s %r", item.kind, item.name)
                self.alterations.append(AlterOp(_only_settings(new, changed), _only_settings(old, changed)))
            return
        change = "removed" if not new else "changed" if old else "added"
        remark = ", which will be dropped and made anew" if old and new else ""
        _LOG.info("Detected %s tsindex %s %r%s", change, item.kind, item.name, remark)
        self.drops += [DropOp(old)] if old else []
        self.creates += [CreateOp(new)] if new else []


def _compare(context: AutogenContext, operations: UpgradeOps) -> PriorityDispatchResult:
    operations.ops[:] = _in_order(_find_differences(context, operations.ops), operations.ops)
    return PriorityDispatchResult.CONTINUE


def _find_differences(context: AutogenContext, operations: list[MigrateOperation]) -> _Differences:
    connection = context.connection
    assert connection is not None
    is_installed = bool(connection.scalar(sa.text(query("declarations.is_installed"))))
    stored = {(old.kind, old.name): old for old in _stored_objects(connection)} if is_installed else {}
    wanted = {
        (new.kind, new.name): new
        for table in context.sorted_tables
        for new in (declaration.as_ddl(table.schema) for declaration in declared(table))
    }
    # An undeclared index or model is dropped only if its table belongs to the application.
    default = connection.dialect.default_schema_name
    tables = {(table.schema or default, table.name) for table in context.sorted_tables}
    tables |= {(op.schema or default, op.table_name) for op in operations if isinstance(op, DropTableOp)}
    stored = {key: old for key, old in stored.items() if key in wanted or (old.schema or default, old.table) in tables}

    columns = {(table.schema, table.name): {column.name for column in table.columns} for table in context.sorted_tables}
    found = _Differences()
    for key in sorted(stored.keys() | wanted.keys()):
        old, new = stored.get(key), wanted.get(key)
        changed = _changed_settings(connection, old, new, columns[new.schema, new.table]) if old and new else None
        if _is_included(context, old, new):
            found.add(old, new, changed)
    if is_installed and (stored or wanted) and connection.scalar(sa.text(query("install.format"))) < FORMAT:
        _LOG.info("Detected an older format of tsindex")
        found.upgrades.append(InstallOp(is_new=False))
    # The database that a revision is written against may have tsindex when those that it will run on do not.
    elif found.creates and not stored:
        found.installs.append(InstallOp(is_new=not is_installed))
    return found


def _in_order(found: _Differences, operations: list[MigrateOperation]) -> list[MigrateOperation]:
    """Place tsindex's operations among those on the application's tables."""
    # An index must be dropped before its columns are, and created after them. An alteration and its reverse need both
    # the old columns and the new.
    others, removals = _split_off_removals(operations) if found.alterations else (operations, [])
    # An alteration with no settings prepares expressions anew. In both directions it must follow the column's change.
    retyped = [_only_settings(item, []) for item in found.kept if _may_use_retyped_column(item, others)]
    before, after = ([AlterOp(item, item, (is_last, not is_last)) for item in retyped] for is_last in (False, True))
    changes = [*before, *others, *found.alterations, *after, *removals]
    return [*found.upgrades, *found.drops, *changes, *found.installs, *found.creates]


def _split_off_removals(operations: list[MigrateOperation]) -> tuple[list[MigrateOperation], list[MigrateOperation]]:
    """The operations that leave every table and column in place, and those that drop one."""
    others: list[MigrateOperation] = []
    removals: list[MigrateOperation] = []
    for operation in operations:
        if not isinstance(operation, ModifyTableOps):
            (removals if isinstance(operation, DropTableOp) else others).append(operation)
            continue
        for group, is_removal in (others, False), (removals, True):
            if own := [step for step in operation.ops if isinstance(step, DropColumnOp) == is_removal]:
                group.append(ModifyTableOps(operation.table_name, own, schema=operation.schema))
    return others, removals


def _may_use_retyped_column(item: ObjectDDL, operations: list[MigrateOperation]) -> bool:
    """Whether an index or a model has expressions, and the operations change the type of a column of its tables."""
    arguments = item.arguments()
    # This may take another table for the known one, which costs only an alteration that does nothing.
    known_table = (arguments.get("known_table") or "").rpartition(".")[2].strip('"')
    tables = {item.table, known_table, known_table.lower()}
    return any(arguments.get(setting) for setting in ("expressions", "where", "metric")) and any(
        isinstance(step, AlterColumnOp) and step.modify_type is not None
        for operation in operations
        if isinstance(operation, ModifyTableOps) and operation.table_name in tables
        for step in operation.ops
    )


def _is_included(context: AutogenContext, old: Any, new: Any) -> bool:
    """Whether the application's `include_name` and `include_object` accept an index or a model."""
    item = new or old
    kind: Any = f"tsindex_{item.kind}"
    parents: Any = {"schema_name": item.schema, "table_name": item.table}
    return context.run_name_filters(item.name, kind, parents) and context.run_object_filters(
        item, item.name, kind, new is None, old if new else None
    )


def _stored_objects(connection: sa.Connection) -> list[ObjectDDL]:
    """The database's indexes and models. One whose table has been dropped has "" as its table."""
    found = []
    for kind, schema, table, text in connection.execute(sa.text(query("declarations.existing"))):
        row = json.loads(text)
        name, options = row.pop("name"), row.pop("options", {})
        del row["table_name"]
        row["time"], expressions = row.pop("time_column"), row.pop("expressions", None)
        row |= {role: with_expressions(row[role], expressions) for role in _COLUMN_SETTINGS if role in row}
        if not row.pop("match_given", True):
            del row["match"]
        settings = {key: value for key, value in row.items() if value not in (None, [], {})} | options
        schema = None if schema == connection.dialect.default_schema_name else schema
        found.append(_DDL_TYPES[kind](name, table or "", schema, settings))
    return found


def _changed_settings(
    connection: sa.Connection, stored: ObjectDDL, wanted: ObjectDDL, intended: set[str]
) -> list[str] | None:
    """The names of the settings that differ, as `alter_index` or `alter_model` takes them. None if it would not.

    `intended` names the columns of the declared table.
    """
    usual = connection.dialect.default_schema_name
    if (stored.table, stored.schema or usual) != (wanted.table, wanted.schema or usual):
        return None
    present = set(connection.scalars(sa.text(query("declarations.columns")), {"table": stored.relation}))
    if not _has_same_key_columns(stored, wanted, present, intended):
        return None
    old, new = stored.arguments(), wanted.arguments()
    new["table_name"] = stored.relation
    if stored.kind == "model":
        series = [was if was in present else now for was, now in _column_pairs(stored, wanted, "series")]
        old, new = (_canonical_model(connection, arguments, series) for arguments in (old, new))
    # Format 1 did not record that these were left out, and that alone is no reason for a change.
    for setting, default in ("match", "series"), ("aggregate", "mean"):
        if (old.get(setting), new.get(setting)) == (default, None):
            new[setting] = default
    for arguments in old, new:
        arguments["time"] = arguments.pop("time_column")
        arguments.update(arguments.pop("options", {}))
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if "expressions" in changed:  # They are given with the columns that they define.
        changed ^= {"expressions"}
        changed |= {role for role in _COLUMN_SETTINGS if role in stored.settings or role in wanted.settings}
    return sorted(changed) if FIXED_SETTINGS.isdisjoint(changed) else None


def _column_pairs(stored: ObjectDDL, wanted: ObjectDDL, setting: str) -> list[tuple[str, str]]:
    """The stored and the declared name of each column in a setting. One that has no counterpart is paired with ""."""
    return list(zip_longest(names(stored.settings.get(setting)), names(wanted.settings.get(setting)), fillvalue=""))


def _has_same_key_columns(stored: ObjectDDL, wanted: ObjectDDL, present: set[str], intended: set[str]) -> bool:
    """Whether the series and time columns are at most renamed, given the table's present and declared columns."""
    return all(
        old == new or (old and new and old not in intended and not {old, new} <= present)
        for setting in KEY_SETTINGS
        for old, new in _column_pairs(stored, wanted, setting)
    )


def _only_settings(item: ObjectDDL, settings: list[str]) -> ObjectDDL:
    """The index or model with just these settings. One that it leaves at its default is None."""
    plain = _plain_settings(item)
    return replace(item, settings={name: plain.get(name) for name in settings})


def _canonical_model(connection: sa.Connection, model: dict[str, Any], series: list[str]) -> dict[str, Any]:
    """A model's arguments, with keys spelled as the database spells them, and edges sorted and given their lags."""
    edges, groups, totals = ([] if model["edges"] == "learn" else model["edges"]), model["groups"], model["totals"]
    parts = *(edge[:2] for edge in edges), *groups, *totals.values(), *model["neighbours"]
    keys = {key for part in parts for key in part} - totals.keys()
    given = {"name": model["name"], "series": series, "keys": json.dumps(list(keys))}
    texts = json.loads(connection.scalar(sa.text(query("declarations.key_texts")), given))

    def spelled(keys: Any) -> list[str]:
        return [texts.get(key, key) for key in keys]

    return model | {
        "timezone": model["timezone"].lower(),
        "edges": (model["edges"] == "learn", sorted((*spelled(edge[:2]), int([*edge, 0][2])) for edge in edges)),
        "groups": list(map(spelled, groups)),
        "neighbours": sorted(map(spelled, model["neighbours"])),
        "known_table": model["known_table"] and _other_table(connection, model["known_table"], model["table_name"]),
        "totals": {name: dict(zip(spelled(parts), parts.values(), strict=True)) for name, parts in totals.items()},
    }


def _other_table(connection: sa.Connection, name: str, own_table: str) -> str | None:
    """A table's name as the database spells it, or as given if it does not exist yet. None if it is `own_table`."""
    spelled, own = (
        connection.scalar(sa.text(query("declarations.table_name")), {"name": n}) for n in (name, own_table)
    )
    return None if spelled == own else str(spelled or name)


@renderers.dispatch_for(TsindexOp)
def _render(context: AutogenContext, operation: TsindexOp) -> list[str]:
    if isinstance(operation, CreateOp):
        item = operation.item
        settings = ({"schema": item.schema} if item.schema else {}) | _plain_settings(item)
        arguments = [repr(item.name), repr(item.table), *(f"{name}={value!r}" for name, value in settings.items())]
        call = f"create_{_OPERATION_NOUNS[item.kind]}({', '.join(arguments)})"
    elif isinstance(operation, AlterOp):
        if not operation.is_rendered[0]:
            return []
        item = operation.item
        arguments = [repr(item.name), *(f"{name}={value!r}" for name, value in item.settings.items())]
        call = f"alter_{_OPERATION_NOUNS[item.kind]}({', '.join(arguments)})"
    elif isinstance(operation, DropOp):
        call = f"drop_{_OPERATION_NOUNS[operation.item.kind]}({operation.item.name!r})"
    elif isinstance(operation, UninstallOp):
        if not operation.is_rendered:
            return []
        call = "uninstall_tsindex(if_unused=True)"
    else:
        call = "install_tsindex()"
    context.imports.add("import tsindex.alembic  # noqa: F401")
    remarks = [_DROP_REMARKS[operation.item.kind]] if isinstance(operation, DropOp) else []
    if isinstance(operation, AlterOp) and not KEY_SETTINGS.isdisjoint(operation.item.settings):
        remarks.append(_RENAME_REMARK)
    return [*remarks, (context.opts.get("alembic_module_prefix") or "") + call]


def _plain_settings(item: ObjectDDL) -> dict[str, Any]:
    """The settings, in types that a revision can hold without importing anything."""
    arguments = item.arguments()
    plain = arguments | arguments.get("options", {})
    # Edges that were learned or read from a file may bring groups with them.
    given = [*item.settings, *(["groups"] if plain.get("groups") else [])]
    as_given = {"series", "time", "target"} | {
        role for role in _COLUMN_SETTINGS if isinstance(item.settings.get(role), dict)
    }
    return {name: item.settings[name] if name in as_given else plain[name] for name in given}
