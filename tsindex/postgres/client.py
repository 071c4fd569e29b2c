"""Sessions over psycopg: on a pool of tsindex's own connections, or on one that the caller lends."""

import json
import os
import re
import select
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import tuple_row

from tsindex.errors import InputError, ServerError, TsindexError
from tsindex.postgres.session import Session, query, server_error

Cursor = TypeVar("Cursor", psycopg.RawCursor[Any], psycopg.AsyncRawCursor[Any])

_DEFAULTS = {"fallback_application_name": "tsindex", "client_encoding": "UTF8"}
# libpq would take part of such a password for the host, port or database, send it there, and quote it in errors.
_SPLIT_PASSWORD = re.compile(r"postgres(ql)?://[^@/]*[@/][^?]*@")
_FLOAT8 = postgres.types["float8"]


def typed_error(error: psycopg.Error) -> TsindexError:
    """Convert one of psycopg's errors to tsindex's."""
    state = error.sqlstate or ("22023" if isinstance(error, psycopg.DataError | psycopg.ProgrammingError) else None)
    return server_error(state, error.diag.message_primary or str(error), error.diag.message_hint)


@dataclass(frozen=True)
class _FloatArray:
    """A NumPy array to be sent as a `float8[]`, without making a Python object of each number."""

    values: NDArray[Any]


class _FloatArrayDumper(Dumper):
    format, oid = Format.BINARY, _FLOAT8.array_oid

    def dump(self, obj: _FloatArray) -> bytes:
        elements = np.empty(len(obj.values), [("size", ">i4"), ("value", ">f8")])
        elements["size"], elements["value"] = 8, obj.values
        # One dimension, no NULLs, the element type, the length and the first subscript.
        return struct.pack(">5i", 1, 0, _FLOAT8.oid, len(elements), 1) + elements.tobytes()


class _Utf8Loader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8")


def reading_text(cursor: Cursor) -> Cursor:
    """Make a cursor read text as UTF-8 on a SQL_ASCII connection, where psycopg writes it so but reads bytes."""
    if cursor.connection.info.encoding == "ascii":
        for name in ("text", "varchar", "bpchar", "name"):
            cursor.adapters.register_loader(name, _Utf8Loader)
    return cursor


class ClientSession(Session):
    """A session on a psycopg connection, which is tsindex's own or the caller's."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    @property
    def connection(self) -> psycopg.Connection[Any]:
        return self._connection

    @property
    def autocommit(self) -> bool:
        return self._connection.autocommit and self._idle

    @property
    def _idle(self) -> bool:
        return self._connection.pgconn.transaction_status == TransactionStatus.IDLE

    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        self._refuse_pipeline()
        encoding = self._connection.info.encoding
        try:
            return self._run(statement.encode("utf-8" if encoding == "ascii" else encoding), params)
        except psycopg.Error as error:
            raise typed_error(error) from error
        except UnicodeEncodeError as error:
            text = error.object[error.start : error.end]
            raise InputError(f"the connection's encoding, {error.encoding}, cannot hold {text!r}") from None

    def _refuse_pipeline(self) -> None:
        # Waiting for a result would need a sync, which commits the caller's queued statements.
        if self._connection.pgconn.pipeline_status:
            raise InputError("the connection is in pipeline mode", "call tsindex outside the `pipeline()` block")

    def _run(self, statement: bytes, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        cursor = reading_text(psycopg.RawCursor(self._connection, row_factory=tuple_row))
        # Statements are never prepared, because a pooler may give the next statement to another backend.
        cursor.execute(statement, params, prepare=False, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def _block(self) -> AbstractContextManager[object]:
        return self._connection.transaction()

    def floats(self, values: NDArray[Any]) -> object:
        self._connection.adapters.register_dumper(_FloatArray, _FloatArrayDumper)
        return _FloatArray(values)

    @contextmanager
    def transaction(self, *, snapshot: bool = False) -> Iterator[None]:
        self._refuse_pipeline()
        outermost = self.autocommit
        if not outermost and self._connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            # This opens the caller's transaction, so that psycopg makes a savepoint and commits nothing. If it has
            # failed, the error comes from here: after a failed savepoint, psycopg would forbid its rollback().
            self.fetch("SELECT")
        try:
            with self._block():
                if outermost:
                    self._set_up_transaction(snapshot)
                yield
        except psycopg.Error as error:
            raise typed_error(error) from error

    @contextmanager
    def timeouts(self, **settings: str) -> Iterator[None]:
        # A pooler reports a process id of its own, and would hand the changed settings on to its other clients.
        is_direct = self.value("SELECT pg_catalog.pg_backend_pid()") == self._connection.info.backend_pid
        changed = self.fetch(query("session.set_timeouts"), json.dumps(settings), False) if is_direct else []
        try:
            yield
        finally:
            with suppress(TsindexError):
                for name, _ in changed:
                    self.fetch(f"RESET {name}")


class _PooledSession(ClientSession):
    """A session on a connection that nothing else uses, so that a statement may be left running."""

    def expect(self, statement: str, param: str, text: str) -> Callable[[], bool] | None:
        wire, encoding, values = self._connection.pgconn, self._connection.info.encoding, []

        def is_confirmed() -> bool:
            with suppress(psycopg.OperationalError):
                while wire.transaction_status == TransactionStatus.ACTIVE:
                    if wire.is_busy():
                        _is_readable(wire.socket, None)
                        wire.consume_input()
                    elif result := wire.get_result():
                        values.append(result.get_value(0, 0) if result.ntuples else None)
            return values == [expected]

        try:
            expected = text.encode(encoding)
            wire.send_query_params(statement.encode(encoding), [param.encode(encoding)])
        except (psycopg.OperationalError, UnicodeEncodeError):
            return None
        return is_confirmed


class Borrowed:
    """The caller's connection, used by one thread at a time and never committed, rolled back or closed.

    Args:
        current: Gives the session for one call. An ORM's session has another connection after each commit.
    """

    def __init__(self, current: Callable[[], Session]) -> None:
        self._current, self._lock = current, threading.RLock()
        self._in_use: Session | None = None

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._lock:
            outer = self._in_use
            self._in_use = outer or self._current()
            try:
                yield self._in_use
            finally:
                self._in_use = outer

    def close(self) -> None:
        """The connection is the caller's to close."""


def parse_url(url: str) -> dict[str, Any]:
    """Return libpq's settings for a URL. No error quotes any part of it."""
    try:
        settings = conninfo_to_dict(url)
    except psycopg.Error:
        # libpq's message would quote the URL, password and all.
        raise InputError("the database URL is not valid", "write it as postgresql://user@host/database") from None
    if _SPLIT_PASSWORD.match(url):
        raise InputError("the database URL is not valid", "write / as %2F and @ as %40 in its password and names")
    return settings


class Pool:
    """Autocommit connections, one for each thread at work. It has no thread of its own, so it survives a fork."""

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _DEFAULTS | parse_url(url)
        self._idle: dict[int, list[ClientSession]] = {}
        weakref.finalize(self, _close_own, self._idle)

    @contextmanager
    def session(self) -> Iterator[Session]:
        idle = self._idle.setdefault(os.getpid(), [])
        session = self._take(idle)
        try:
            yield session
        finally:
            if session.autocommit:
                idle.append(session)
            else:
                session.connection.close()

    def close(self) -> None:
        _close_own(self._idle)

    def _take(self, idle: list[ClientSession]) -> ClientSession:
        while True:
            try:
                session = idle.pop()
            except IndexError:
                return self._open()
            # A server that has gone says so, and that leaves an idle socket readable.
            if not _is_readable(session.connection.fileno()):
                return session
            session.connection.close()

    def _open(self) -> ClientSession:
        try:
            return _PooledSession(psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None))
        except psycopg.Error as error:
            reason = str(error).splitlines()[0].removeprefix("connection failed: ").removeprefix("connection is bad: ")
            raise ServerError(f"cannot connect to PostgreSQL: {reason}") from None


def _is_readable(socket: int, timeout: int | None = 0) -> bool:
    watcher = select.poll()
    watcher.register(socket, select.POLLIN)
    return bool(watcher.poll(timeout))


@cache
def shared_pool(url: str) -> Pool:
    """Return this process's pool for a URL, so that a cluster's worker connects once for all its jobs."""
    return Pool(url)


def _close_own(idle: dict[int, list[ClientSession]]) -> None:
    """Close this process's connections. Those inherited through a fork are still the parent's."""
    for session in idle.pop(os.getpid(), []):
        session.connection.close()
