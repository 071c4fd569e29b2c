"""Sessions over psycopg, and the lending of a caller's own connection."""

import json
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import tuple_row

from tsindex.errors import InputError, TsindexError
from tsindex.postgres.session import Session, query, server_error

if TYPE_CHECKING:
    from numpy.typing import NDArray

Cursor = TypeVar("Cursor", psycopg.RawCursor[Any], psycopg.AsyncRawCursor[Any])

# Python computes between the statements of a transaction, sometimes for minutes.
_NO_TRANSACTION_TIMEOUTS = {"idle_in_transaction_session_timeout": "0", "transaction_timeout": "0"}


def typed_error(error: psycopg.Error) -> TsindexError:
    state = error.sqlstate or ("22023" if isinstance(error, psycopg.DataError | psycopg.ProgrammingError) else None)
    return server_error(state, error.diag.message_primary or str(error), error.diag.message_hint)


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
        # Never prepared: a pooler may give the next statement to another backend.
        cursor.execute(statement, params, prepare=False, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def _block(self) -> AbstractContextManager[object]:
        return self._connection.transaction()

    def floats(self, values: "NDArray[Any]") -> object:
        from tsindex.postgres.float_arrays import FloatArray, FloatArrayDumper

        self._connection.adapters.register_dumper(FloatArray, FloatArrayDumper)
        return FloatArray(values)

    @contextmanager
    def transaction(self, *, snapshot: bool = False) -> Iterator[None]:
        self._refuse_pipeline()
        outermost = self.autocommit
        if not outermost and self._connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            # Opens the caller's transaction, so that psycopg makes a savepoint and commits nothing. If it has
            # failed, the error comes from here: after a failed savepoint, psycopg would forbid its rollback().
            self.fetch("SELECT")
        try:
            with self._block():
                if outermost:
                    level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
                    self.fetch(f"SET TRANSACTION ISOLATION LEVEL {level}")
                    lifted = _NO_TRANSACTION_TIMEOUTS | ({} if snapshot else {"statement_timeout": "0"})
                    self.fetch(query("session.set_timeouts"), json.dumps(lifted), True)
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


class Borrowed:
    """The caller's connection, used by one thread at a time and never committed, rolled back or closed."""

    def __init__(self, session: Session) -> None:
        self._session, self._lock = session, threading.RLock()

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._lock:
            yield self._session

    def close(self) -> None:
        """The connection is the caller's to close."""
