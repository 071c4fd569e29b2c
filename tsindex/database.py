"""`connect`, and the handle from which everything else is reached."""

import os
from contextlib import AbstractContextManager
from typing import Any, Self

import psycopg

from tsindex.errors import InputError
from tsindex.store import install
from tsindex.store.client import Borrowed, ClientSession, Pool
from tsindex.store.session import Session


def connect(target: "str | psycopg.Connection[Any] | None" = None, *, threads: int | None = None) -> "Database":
    """Open a database: a libpq URL, a psycopg connection, else `TSINDEX_DB`, else the embedded server.

    A connection that you pass in is never committed, rolled back or closed. `threads` defaults to all cores.
    """
    if isinstance(target, psycopg.Connection):
        return Database(Borrowed(ClientSession(target)), threads=threads)
    url = target or os.environ.get("TSINDEX_DB")
    if not url:
        from tsindex.store import embedded

        url = embedded.start()
    if not isinstance(url, str):
        raise InputError(f"expected a database URL or a psycopg connection, got {type(url).__name__}")
    database = Database(Pool(url), url=url, threads=threads)
    with database.session():
        return database


class Database:
    """A PostgreSQL database with tsindex in it. Threads and forked processes may share one."""

    def __init__(self, sessions: Pool | Borrowed, *, url: str | None = None, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, got {threads}")
        self._sessions = sessions
        self.url = url
        self.threads = threads or os.cpu_count() or 1

    def session(self) -> AbstractContextManager[Session]:
        return self._sessions.session()

    def install(self, *, extension: bool = False) -> bool:
        """Add or upgrade schema `tsindex`, as plain SQL or by `CREATE EXTENSION`. Says whether that was needed."""
        with self.session() as session:
            return install.install(session, extension=extension)

    def uninstall(self) -> bool:
        """Remove every index, model and trigger, and the schema. Says whether tsindex was installed."""
        with self.session() as session:
            return install.uninstall(session)

    def close(self) -> None:
        self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
