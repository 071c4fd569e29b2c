"""The statements that install tsindex, and that create and drop indexes and models.

Making them needs no connection, so they also serve Alembic's offline scripts.

No setting is listed here unless it needs converting. A new one reaches SQLAlchemy and Alembic once it has the same
name in `Database.create_index` or `create_model`, in the SQL function, and in the view `tsindex.indexes` or `models`.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from psycopg import sql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import ExecutableDDLElement

from tsindex.database import Database
from tsindex.postgres import install
from tsindex.postgres.session import json_text, query
from tsindex.search import catalog
from tsindex.sqlalchemy import internals


class Verbatim(ExecutableDDLElement):
    """SQL in which neither a colon nor a percent sign marks a parameter. `offline` SQL is printed, not executed."""

    def __init__(self, text: str, *, offline: bool = False) -> None:
        self.text, self.offline = text, offline


@compiles(Verbatim)
def _compile(element: Verbatim, compiler: Any, **options: Any) -> str:
    return element.text if element.offline else internals.escape_percent_signs(compiler, element.text)


@contextmanager
def short_errors() -> Iterator[None]:
    """Leave the statement out of a database's error. The one that installs tsindex has thousands of lines."""
    try:
        yield
    except DBAPIError as error:
        reason = str(error.orig).partition("\nCONTEXT:")[0]
        error.args, error.statement = (f"({type(error.orig).__name__}) {reason}",), None
        raise error from None


install_statement = cache(install.install_statement)


def uninstall_statement(*, if_unused: bool) -> str:
    statement = install.uninstall_statement()
    return _do_block("uninstall_if_unused", statement=statement) if if_unused else statement


def _do_block(query_name: str, **values: str) -> str:
    body = query(f"declarations.{query_name}").format_map({name: sql.quote(value) for name, value in values.items()})
    return f"DO {sql.quote(body).strip()}"


@dataclass(frozen=True)
class ObjectDDL:
    """An index or a model over a table. `settings` are the keywords of `Database.create_index` or `create_model`."""

    kind: ClassVar[str]
    view: ClassVar[str]
    json_lists: ClassVar[tuple[str, ...]] = ()
    """The lists that the SQL function takes as jsonb. Other lists are arrays, and every mapping is jsonb."""

    name: str
    table: str
    schema: str | None
    settings: dict[str, Any]

    @property
    def relation(self) -> str:
        return sql.Identifier(*filter(None, (self.schema, self.table))).as_string()

    def arguments(self) -> dict[str, Any]:
        """The arguments of the SQL function that creates it, with their defaults, in plain JSON types."""
        raise NotImplementedError

    def create(self, *, if_missing: bool = False) -> str:
        given = {name: value for name, value in self.arguments().items() if value not in (None, [], {})}
        named = ", ".join(f'"{name}" => {self._literal(name, value)}' for name, value in given.items())
        statement = f"SELECT tsindex.create_{self.kind}({named})"
        return f"{statement}\n{self._filled('if_missing')}" if if_missing else statement

    def alter_arguments(self) -> dict[str, Any]:
        """The arguments of the SQL function that alters it, where `settings` are the ones to change."""
        raise NotImplementedError

    def alter(self) -> str:
        given = {name: value for name, value in self.alter_arguments().items() if name != "reset" or value}
        named = "".join(f', "{name}" => {self._literal(name, value)}' for name, value in given.items())
        return f"SELECT tsindex.alter_{self.kind}({sql.quote(self.name).strip()}{named})"

    @classmethod
    def drop(cls, name: str, *, if_exists: bool = False) -> str:
        if if_exists:
            return _do_block("if_installed", statement=f"SELECT tsindex.drop_{cls.kind}({sql.quote(name)}, true)")
        return f"SELECT tsindex.drop_{cls.kind}({sql.quote(name)})"

    def drop_with_table(self) -> str:
        """Drop it if it exists, unless the name belongs to one over another table, such as that of another schema."""
        return _do_block("if_installed", statement=self._filled("drop_if_over_table"))

    def _filled(self, query_name: str) -> str:
        names = {"name": sql.quote(self.name), "table": sql.quote(self.relation)}
        return query(f"declarations.{query_name}").format(kind=self.kind, catalog=self.view, **names)

    def _literal(self, name: str, value: Any) -> str:
        is_json = isinstance(value, dict) or name in self.json_lists
        return sql.quote(json_text(value) if is_json else value).strip()


class IndexDDL(ObjectDDL):
    kind, view = "index", "indexes"

    def arguments(self) -> dict[str, Any]:
        # Binding refuses an unknown setting, and supplies the defaults that a stored index is compared with.
        call = inspect.signature(Database.create_index).bind(None, self.name, table=self.relation, **self.settings)
        call.apply_defaults()
        return catalog.sql_arguments(self.name, **call.kwargs)

    def alter_arguments(self) -> dict[str, Any]:
        return catalog.alter_arguments(**self.settings)


class ModelDDL(ObjectDDL):
    kind, view, json_lists = "model", "models", ("edges", "groups", "neighbours")

    def arguments(self) -> dict[str, Any]:
        from tsindex.forecasting.options import sql_arguments

        return sql_arguments(self.name, table=self.relation, **self.settings)

    def alter_arguments(self) -> dict[str, Any]:
        from tsindex.forecasting.options import alter_arguments

        return alter_arguments(**self.settings)
