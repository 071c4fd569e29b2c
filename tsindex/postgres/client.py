"""Sessions over psycopg, and the lending of a caller's own connection."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from tsindex.errors import InputError, TsindexError
from tsindex.postgres.session import Session, server_error

if TYPE_CHECKING:
    from numpy.typing import NDArray


def typed_error(error: psycopg.Error) -> TsindexError:
    state = error.sqlstate or ("22023" if isinstance(error, psycopg.DataError | psycopg.ProgrammingError) else None)
    return server_error(state, error.diag.message_primary or str(error), error.diag.message_hint)


class ClientSession(Session):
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
        try:
            return self._run(statement.encode(self._connection.info.encoding), params)
        except psycopg.Error as error:
            raise typed_error(error) from error
        except UnicodeEncodeError as error:
            text = error.object[error.start : error.end]
            raise InputError(f"the connection's encoding, {error.encoding}, cannot hold {text!r}") from None

    def _run(self, statement: bytes, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        cursor = psycopg.RawCursor(self._connection, row_factory=tuple_row)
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
                yield
        except psycopg.Error as error:
            raise typed_error(error) from error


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
