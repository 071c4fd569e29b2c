"""A session inside a PostgreSQL backend, over PL/Python's `plpy`. It reads, with the caller's rights and snapshot."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import plpy

from tsindex.cache import process_cache
from tsindex.postgres.session import Host, Session, query, server_error

# The server's handlers for these expect to interrupt its one thread.
_SERVER_SIGNALS = {signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1}


@lru_cache(maxsize=256)
def _plan(statement: str) -> Any:
    casts = dict(re.findall(r"\$(\d+)::(?:pg_catalog\.)?(\w+(?:\[\])?)", statement))
    types = [f"pg_catalog.{casts[str(place + 1)].replace('integer', 'int4')}" for place in range(len(casts))]
    # Rows come as dictionaries, so every column needs a name of its own.
    shape = plpy.prepare(f"SELECT * FROM ({statement}) q LIMIT 0", types).execute([None] * len(types))
    names = ", ".join(f"c{place}" for place in range(len(shape.colnames())))
    return plpy.prepare(f"SELECT * FROM ({statement}) q({names})", types)


class BackendSession(Session):
    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        try:
            return [tuple(row.values()) for row in _plan(statement).execute(params)]
        except plpy.SPIError as error:
            raise server_error(error.sqlstate, str(error), error.spidata[2]) from None

    def transaction(self, *, snapshot: bool = False) -> Any:
        return plpy.subtransaction()

    def poll(self) -> None:
        """The server acts on a timeout or a cancel only while it runs a statement."""
        self.fetch("SELECT 1")


class ThreadedSession(BackendSession):
    """For use while the server's signals are held back from the planner's threads."""

    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        with _signals(signal.SIG_UNBLOCK):
            return super().fetch(statement, *params)


@contextmanager
def _signals(how: int) -> Iterator[None]:
    before = signal.pthread_sigmask(how, _SERVER_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Backend(Host):
    def __init__(self, threads: int) -> None:
        self.threads, self.cache = threads, process_cache()

    @contextmanager
    def session(self) -> Iterator[Session]:
        if self.threads == 1:
            yield BackendSession()
        else:
            with _signals(signal.SIG_BLOCK):
                yield ThreadedSession()


@contextmanager
def catalog_first() -> Iterator[None]:
    """Keeps the caller's own types from standing in for those that the statements name.

    The rest of the caller's search path stays, since row security policies and key types may depend on it.
    """
    session = BackendSession()
    if (path := session.value(query("plpython.unsafe_path"))) is None:
        yield
        return
    # An error undoes the subtransaction, and with it the setting.
    with session.transaction():
        session.fetch(query("plpython.set_path"), f"pg_catalog, {path}, pg_temp" if path else "pg_catalog, pg_temp")
        yield
        session.fetch(query("plpython.set_path"), path)
