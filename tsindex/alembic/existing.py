"""The indexes and models that a database has, as definitions that can be compared with the declared ones."""

import json
from typing import Any

import sqlalchemy as sa

from tsindex.postgres.session import query
from tsindex.sqlalchemy import ddl

_TYPES = {"index": ddl.IndexDefinition, "model": ddl.ModelDefinition}


def is_installed(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.text(query("declarations.is_installed"))))


def cache_owners(connection: sa.Connection) -> set[str]:
    """The ids under which the local cache has the indexes and models, if this role may know them."""
    may_read = connection.scalar(sa.text("SELECT has_table_privilege(to_regclass('tsindex._indexes'), 'SELECT')"))
    return set(connection.scalars(sa.text(query("install.cache_owners")))) if may_read else set()


def definitions(connection: sa.Connection) -> list[ddl.Definition]:
    """One whose table has been dropped has "" for its table."""
    found = []
    for kind, schema, table, text in connection.execute(sa.text(query("declarations.existing"))):
        row = json.loads(text)
        name, options = row.pop("name"), row.pop("options", {})
        del row["table_name"]
        row["time"] = row.pop("time_column")
        settings = {key: value for key, value in row.items() if value not in (None, [], {})} | options
        schema = None if schema == connection.dialect.default_schema_name else schema
        found.append(_TYPES[kind](name, table or "", schema, settings))
    return found


def are_same(connection: sa.Connection, existing: ddl.Definition, declared: ddl.Definition) -> bool:
    if (existing.table, existing.schema or connection.dialect.default_schema_name) != (
        declared.table,
        declared.schema or connection.dialect.default_schema_name,
    ):
        return False
    old, new = existing.arguments(), declared.arguments() | {"table_name": existing.relation}
    if existing.kind == "model" and old["series"] == new["series"]:
        old, new = (_comparable(connection, arguments) for arguments in (old, new))
    return old == new


def _comparable(connection: sa.Connection, model: dict[str, Any]) -> dict[str, Any]:
    """A model's arguments, with its series spelled as the database does, and its edges in order and with their lags."""
    edges, groups, totals = ([] if model["edges"] == "learn" else model["edges"]), model["groups"], model["totals"]
    keys = {key for part in (*(edge[:2] for edge in edges), *groups, *totals.values()) for key in part} - totals.keys()
    given = {"name": model["name"], "keys": json.dumps(list(keys))}
    texts = json.loads(connection.scalar(sa.text(query("declarations.key_texts")), given))

    def spelled(keys: Any) -> list[str]:
        return [texts.get(key, key) for key in keys]

    return model | {
        "timezone": model["timezone"].lower(),
        "edges": (model["edges"] == "learn", sorted((*spelled(edge[:2]), int([*edge, 0][2])) for edge in edges)),
        "groups": list(map(spelled, groups)),
        "totals": {name: dict(zip(spelled(parts), parts.values(), strict=True)) for name, parts in totals.items()},
    }
