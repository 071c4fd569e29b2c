"""The statements that install tsindex and create and drop its objects. Making them needs no connection."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from psycopg import sql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import ExecutableDDLElement

from tsindex.arguments import names
from tsindex.postgres import install
from tsindex.postgres.columns import length_text
from tsindex.postgres.session import query

_JSON_ARGUMENTS = ("edges", "groups", "totals", "options")


class Verbatim(ExecutableDDLElement):
    """SQL in which neither a colon nor a percent sign marks a parameter. An `offline` one meets no driver."""

    def __init__(self, text: str, *, offline: bool = False) -> None:
        self.text, self.offline = text, offline


@compiles(Verbatim)
def _compile(element: Verbatim, compiler: Any, **options: Any) -> str:
    return element.text if element.offline else str(compiler.sql_compiler.post_process_text(element.text))


install_statement = cache(install.install_statement)


def uninstall_statement(*, if_unused: bool) -> str:
    statement = install.uninstall_statement()
    return _block("uninstall_if_unused", statement=statement) if if_unused else statement


def _block(title: str, **values: str) -> str:
    body = query(f"declarations.{title}").format_map({name: sql.quote(value) for name, value in values.items()})
    return f"DO {sql.quote(body).strip()}"


@dataclass(frozen=True)
class Definition:
    """An index or a model over a table. `settings` are the keywords of `Database.create_index` or `create_model`."""

    kind: ClassVar[str]
    catalog: ClassVar[str]

    name: str
    table: str
    schema: str | None
    settings: dict[str, Any]

    @property
    def relation(self) -> str:
        return sql.Identifier(*filter(None, (self.schema, self.table))).as_string()

    def arguments(self) -> dict[str, Any]:
        """Those of the SQL function that creates it, in plain JSON types."""
        raise NotImplementedError

    def create(self, *, if_missing: bool = False) -> str:
        given = {name: value for name, value in self.arguments().items() if value not in (None, [], {})}
        given |= {name: json.dumps(given[name], ensure_ascii=False) for name in _JSON_ARGUMENTS if name in given}
        named = ", ".join(f'"{name}" => {sql.quote(value).strip()}' for name, value in given.items())
        statement = f"SELECT tsindex.create_{self.kind}({named})"
        if if_missing:
            pieces = {"catalog": self.catalog, "name": sql.quote(self.name), "table": sql.quote(self.relation)}
            statement += " " + query("declarations.if_missing").format_map(pieces)
        return statement

    @classmethod
    def drop(cls, name: str, *, if_exists: bool = False) -> str:
        if if_exists:
            return _block("if_installed", statement=f"SELECT tsindex.drop_{cls.kind}({sql.quote(name)}, true)")
        return f"SELECT tsindex.drop_{cls.kind}({sql.quote(name)})"


class IndexDefinition(Definition):
    kind, catalog = "index", "indexes"

    def arguments(self) -> dict[str, Any]:
        return {"name": self.name, "table_name": self.relation, **_index_arguments(**self.settings)}


class ModelDefinition(Definition):
    kind, catalog = "model", "models"

    def arguments(self) -> dict[str, Any]:
        from tsindex.forecasting.declaration import sql_arguments

        return sql_arguments(self.name, table=self.relation, **self.settings)


def _index_arguments(
    *,
    channels: Any,
    series: Any = None,
    time: str | None = None,
    match: str = "series",
    normalize: str = "channel",
    radius: int | None = None,
    step: Any = None,
    max_gap: Any = None,
) -> dict[str, Any]:
    columns = {"series": names(series), "time_column": time, "channels": names(channels)}
    lengths = {"step": length_text(step), "max_gap": length_text(max_gap)}
    return {**columns, "match": match, "normalize": normalize, "radius": radius, **lengths}
