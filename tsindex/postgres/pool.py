"""The connections that tsindex opens for itself."""

import os
import re
import select
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tsindex.errors import InputError, ServerError
from tsindex.postgres.client import ClientSession
from tsindex.postgres.session import Session

_DEFAULTS = {"fallback_application_name": "tsindex", "client_encoding": "UTF8"}
# libpq would take part of such a password for the host, port or database, send it there, and quote it in errors.
_SPLIT_PASSWORD = re.compile(r"postgres(ql)?://[^@/]*[@/][^?]*@")


class Pool:
    """Autocommit connections, one for each thread at work. It has no thread of its own, so it survives a fork."""

    def __init__(self, url: str) -> None:
        try:
            settings = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's message would quote the URL, password and all.
            raise InputError("the database URL is not valid", "write it as postgresql://user@host/database") from None
        if _SPLIT_PASSWORD.match(url):
            raise InputError("the database URL is not valid", "write / as %2F and @ as %40 in its password and names")
        self._settings: dict[str, Any] = _DEFAULTS | settings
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
            return ClientSession(psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None))
        except psycopg.Error as error:
            reason = str(error).splitlines()[0].removeprefix("connection failed: ").removeprefix("connection is bad: ")
            raise ServerError(f"cannot connect to PostgreSQL: {reason}") from None


def _is_readable(socket: int) -> bool:
    watcher = select.poll()
    watcher.register(socket, select.POLLIN)
    return bool(watcher.poll(0))


@cache
def shared_pool(url: str) -> Pool:
    """For jobs that are given only a URL, so that a worker connects once."""
    return Pool(url)


def _close_own(idle: dict[int, list[ClientSession]]) -> None:
    """Close this process's connections. Those inherited through a fork are still the parent's."""
    for session in idle.pop(os.getpid(), []):
        session.connection.close()
