"""Runs tsindex on a SQLAlchemy connection and in its transaction, with any of the PostgreSQL drivers.

tsindex's features are synchronous code. On an async connection they run in another thread, which hands each
statement back to the event loop.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, orm
from sqlalchemy.exc import DBAPIError

from tsindex.database import Database
from tsindex.errors import InputError
from tsindex.postgres import loop
from tsindex.postgres.client import Borrowed, ClientSession
from tsindex.postgres.session import Session, server_error
from tsindex.sqlalchemy.internals import await_only, greenlet_spawn

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

    from tsindex.aio import AsyncDatabase

Result = TypeVar("Result")

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|--.*|\$(\d+)""")


def connect(bind: orm.Session | Connection, *, threads: int | None = None) -> Database:
    """Open the whole Python API on a session or a connection. Each call runs in the transaction that it has then.

    Args:
        bind: A synchronous `Session` or `Connection`. A session that autoflushes is flushed before each call.
        threads: How many threads to work on. The default is all cores.

    Raises:
        InputError: If `bind` is asynchronous, or its database is not PostgreSQL.
    """
    connection = _flushed_connection(bind)
    if not isinstance(connection, Connection) or connection.dialect.is_async:
        given = "one of an async engine" if isinstance(connection, Connection) else type(bind).__name__
        hint = "async code has `await tsindex.sqlalchemy.connect_async(session)`"
        raise InputError(f"expected a synchronous Session or Connection, got {given}", hint)
    return _following(bind, threads)


async def connect_async(bind: "AsyncSession | AsyncConnection", *, threads: int | None = None) -> "AsyncDatabase":
    """Open the API of `tsindex.aio` on an async session or connection, as `connect` does for a synchronous one.

    Args:
        bind: An `AsyncSession` or an `AsyncConnection`.
        threads: How many threads to work on. The default is all cores.

    Raises:
        InputError: If `bind` is neither of those, or its database is not PostgreSQL.
    """
    from tsindex.aio import AsyncDatabase

    if not hasattr(bind, "run_sync"):
        hint = "synchronous code has tsindex.sqlalchemy.connect"
        raise InputError(f"expected an AsyncSession or an AsyncConnection, got {type(bind).__name__}", hint)
    return AsyncDatabase(await bind.run_sync(_following, threads), asyncio.Lock())


def _following(bind: orm.Session | Connection, threads: int | None) -> Database:
    """Make a handle that asks `bind` for its connection at each call.

    At a commit, a session returns its connection to the pool, where another request's transaction may take it.
    """
    first = _flushed_connection(bind)
    _session_on(first)  # This refuses another kind of database at once.
    return Database(Borrowed(lambda: call(first, lambda: _session_on(_flushed_connection(bind)))), threads=threads)


def _flushed_connection(bind: orm.Session | Connection) -> Connection:
    if not isinstance(bind, orm.Session | orm.scoped_session):
        return bind
    if bind.autoflush:
        bind.flush()
    return bind.connection()


def run(connection: Connection, work: Callable[[Database], Result]) -> Result:
    """Do `work` on this connection, in another thread if the connection is async."""
    session = _session_on(connection)
    database = Database(Borrowed(lambda: session), threads=connection.get_execution_options().get("tsindex_threads"))
    return await_only(loop.in_thread(lambda: work(database))) if connection.dialect.is_async else work(database)


def call(connection: Connection, action: Callable[[], Result], *, cancellable: bool = True) -> Result:
    """Use the connection through SQLAlchemy from inside the work that `run` was given."""
    if connection.dialect.is_async:
        return loop.on_loop(lambda: greenlet_spawn(action), cancellable=cancellable)
    return action()


def _session_on(connection: Connection) -> Session:
    if connection.closed:
        raise InputError("the connection is closed", "call tsindex.sqlalchemy.connect on an open one")
    if connection.dialect.name != "postgresql":
        raise InputError(f"tsindex needs PostgreSQL, got {connection.dialect.name}")
    if not connection.in_transaction():
        # Beginning through SQLAlchemy lets the application's own listeners, which may set a role, run first.
        connection.begin()
    if connection.dialect.driver != "psycopg":
        return _DriverSession(connection)
    driver: Any = connection.connection.driver_connection
    return loop.LoopSession(driver) if connection.dialect.is_async else ClientSession(driver)


class _DriverSession(Session):
    """A session for asyncpg and psycopg2, which sends its statements through SQLAlchemy."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        if self._connection.dialect.paramstyle != "numeric_dollar" and params:
            # tsindex writes parameters as $1 and $2, and psycopg2 takes only %s.
            order = [int(found[1]) - 1 for found in _QUOTED_OR_PLACEHOLDER.finditer(statement) if found[1]]
            statement = _QUOTED_OR_PLACEHOLDER.sub(lambda at: "%s" if at[1] else at[0], statement.replace("%", "%%"))
            params = tuple(params[place] for place in order)

        def rows() -> list[Any]:
            result = self._connection.exec_driver_sql(statement, params, {"no_parameters": not params})
            return list(result) if result.returns_rows else []

        try:
            found = call(self._connection, rows)
        except DBAPIError as error:
            cause: Any = error.orig
            if not (state := getattr(cause, "pgcode", None)):
                raise
            if hasattr(cause, "diag"):
                raise server_error(state, cause.diag.message_primary, cause.diag.message_hint) from error
            raise server_error(state, cause.__cause__.message, cause.__cause__.hint) from error
        return [tuple(map(_with_bytes, row)) for row in found]

    @property
    def autocommit(self) -> bool:
        adapter: Any = self._connection.connection.dbapi_connection
        if not adapter.autocommit:
            return False
        driver: Any = self._connection.connection.driver_connection
        return not (driver.is_in_transaction() if self._connection.dialect.is_async else driver.info.transaction_status)

    @contextmanager
    def transaction(self, *, snapshot: bool = False) -> Iterator[None]:
        def send(action: Callable[[], Result]) -> Result:
            return call(self._connection, action, cancellable=False)

        commit: Callable[[], object]
        rollback: Callable[[], object]
        # Under AUTOCOMMIT, SQLAlchemy's own transactions send nothing to the server.
        if outermost := self.autocommit:
            begin, commit, rollback = (
                partial(self._connection.exec_driver_sql, command) for command in ("BEGIN", "COMMIT", "ROLLBACK")
            )
            send(begin)
        else:
            savepoint = send(self._connection.begin_nested)
            commit, rollback = savepoint.commit, savepoint.rollback
        try:
            if outermost:
                self._set_up_transaction(snapshot)
            yield
        except BaseException:
            send(rollback)
            raise
        send(commit)

    def poll(self) -> None:
        if self._connection.dialect.is_async:
            loop.poll()


def _with_bytes(value: Any) -> Any:
    """psycopg2 gives a `bytea` as a memoryview, also in an array."""
    if isinstance(value, list):
        return list(map(_with_bytes, value))
    return bytes(value) if isinstance(value, memoryview) else value
