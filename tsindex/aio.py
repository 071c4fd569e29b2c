"""The Python API for asyncio.

Each method runs its synchronous namesake in another thread, so the loop is never blocked and there is one copy of
the logic. Cancelling a task cancels its statement or its search. A new method of `Database`, `Index` or `Model`
needs one line here.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import psycopg

from tsindex import database
from tsindex.database import Database
from tsindex.errors import InputError
from tsindex.forecasting.model import Model
from tsindex.postgres.client import Borrowed
from tsindex.postgres.loop import LoopSession, ThreadSession, in_thread
from tsindex.postgres.session import Session
from tsindex.search.index import Index

Arguments = ParamSpec("Arguments")
Inner = TypeVar("Inner")
Result = TypeVar("Result")
Outer = TypeVar("Outer")


class _AsyncHandle(Generic[Inner]):
    """Wraps a synchronous handle. Calls that share the caller's connection hold `lock`, so they run one at a time."""

    def __init__(self, inner: Inner, lock: AbstractAsyncContextManager[Any]) -> None:
        self._inner, self._lock = inner, lock


def _awaited_as(
    handle: Callable[[Result, Any], Outer], method: Callable[Concatenate[Inner, Arguments], Result]
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Outer]]:
    """Make an async method that runs `method` in another thread, and wraps its result in `handle`."""

    @wraps(method)
    async def call(self: _AsyncHandle[Inner], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Outer:
        async with self._lock:
            return handle(await in_thread(lambda: method(self._inner, *args, **kwargs)), self._lock)

    return call


def _awaited(
    method: Callable[Concatenate[Inner, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    """Make an async method that runs `method` in another thread."""
    return _awaited_as(lambda result, lock: result, method)


class AsyncIndex(_AsyncHandle[Index]):
    """`tsindex.Index`, with methods to await."""

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def channels(self) -> list[str]:
        return self._inner.channels

    nearest = _awaited(Index.nearest)
    nearest_many = _awaited(Index.nearest_many)
    explain = _awaited(Index.explain)
    discords = _awaited(Index.discords)
    motifs = _awaited(Index.motifs)
    add_pattern = _awaited(Index.add_pattern)
    drop_pattern = _awaited(Index.drop_pattern)
    patterns = _awaited(Index.patterns)
    occurrences = _awaited(Index.occurrences)
    stretch = _awaited(Index.stretch)
    normalised = _awaited(Index.normalised)
    refresh = _awaited(Index.refresh)
    rebuild = _awaited(Index.rebuild)


class AsyncModel(_AsyncHandle[Model]):
    """`tsindex.Model`, with methods to await."""

    @property
    def name(self) -> str:
        return self._inner.name

    forecast = _awaited(Model.forecast)
    covariance = _awaited(Model.covariance)
    sample = _awaited(Model.sample)
    backtest = _awaited(Model.backtest)
    recent = _awaited(Model.recent)
    graph = _awaited(Model.graph)
    coefficients = _awaited(Model.coefficients)
    alerts = _awaited(Model.alerts)
    incidents = _awaited(Model.incidents)
    acknowledge = _awaited(Model.acknowledge)
    mute = _awaited(Model.mute)
    unmute = _awaited(Model.unmute)
    episodes = _awaited(Model.episodes)
    add_event = _awaited(Model.add_event)
    drop_event = _awaited(Model.drop_event)
    events = _awaited(Model.events)
    refresh = _awaited(Model.refresh)
    rebuild = _awaited(Model.rebuild)
    forget = _awaited(Model.forget)


class AsyncDatabase(_AsyncHandle[Database]):
    """`tsindex.Database`, with methods to await."""

    @property
    def url(self) -> str | None:
        return self._inner.url

    install = _awaited(Database.install)
    uninstall = _awaited(Database.uninstall)
    grant = _awaited(Database.grant)
    revoke = _awaited(Database.revoke)
    load = _awaited(Database.load)
    columns = _awaited(Database.columns)
    create_index = _awaited_as(AsyncIndex, Database.create_index)
    alter_index = _awaited_as(AsyncIndex, Database.alter_index)
    index = _awaited_as(AsyncIndex, Database.index)
    drop_index = _awaited(Database.drop_index)
    create_model = _awaited_as(AsyncModel, Database.create_model)
    alter_model = _awaited_as(AsyncModel, Database.alter_model)
    model = _awaited_as(AsyncModel, Database.model)
    drop_model = _awaited(Database.drop_model)
    learn_graph = _awaited(Database.learn_graph)
    refresh = _awaited(Database.refresh)
    status = _awaited(Database.status)
    close = _awaited(Database.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class _CancellableDatabase(Database):
    """A database with its own connections, whose statements are cancelled along with the calling task."""

    @contextmanager
    def session(self) -> Iterator[Session]:
        with super().session() as session:
            yield ThreadSession(session.connection)


async def connect(
    target: str | psycopg.AsyncConnection[Any] | None = None, *, threads: int | None = None
) -> AsyncDatabase:
    """Open a database for use with asyncio.

    Args:
        target: A libpq URL, or an async psycopg connection, which is never committed, rolled back or closed. The
            default is `TSINDEX_DB`, or else the embedded server.
        threads: How many threads to work on. The default is all cores.

    Raises:
        ServerError: If the server cannot be reached.
    """
    if isinstance(target, psycopg.AsyncConnection):
        session = LoopSession(target)
        return AsyncDatabase(Database(Borrowed(lambda: session), threads=threads), asyncio.Lock())
    if not isinstance(target, str | None):
        hint = "an AsyncSession has tsindex.sqlalchemy.connect_async" if hasattr(target, "run_sync") else None
        raise InputError(f"expected a database URL or an async psycopg connection, got {type(target).__name__}", hint)
    opened = await in_thread(lambda: database.connect(target, threads=threads))
    return AsyncDatabase(_CancellableDatabase(opened._sessions, url=opened.url, threads=threads), nullcontext())
