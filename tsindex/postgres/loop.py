"""Running tsindex's synchronous code for a coroutine.

The code runs in another thread, so that the kernels do not block the event loop. On the caller's async connection it
hands each statement back to the loop, and a cancelled task cancels the statement that is running.
"""

import asyncio
import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import psycopg
from psycopg.rows import tuple_row

from tsindex.errors import InputError
from tsindex.postgres.client import ClientSession, reading_text

Result = TypeVar("Result")

# Calls spend much of their time waiting for the server, so they do not take up the loop's own few threads.
_MOST_THREADS = 64

_executors: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()


class _Call:
    """One call in a thread. A cancellation is raised there once, so that the call can still tidy up."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.cancelled = False
        self.interrupt: Callable[[], object] | None = None

    def poll(self) -> None:
        if self.cancelled:
            self.cancelled = False
            raise asyncio.CancelledError

    @contextmanager
    def statement(self, interrupt: Callable[[], object]) -> Iterator[None]:
        self.interrupt = interrupt
        try:
            self.poll()
            yield
        finally:
            self.interrupt = None
            self.poll()


_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("call")


async def in_thread(work: Callable[[], Result]) -> Result:
    """Do `work` in a thread. If the task is cancelled, so is the work, and this waits for it to stop."""
    call, context = _Call(), contextvars.copy_context()
    context.run(_call.set, call)
    if call.loop not in _executors:
        _executors[call.loop] = ThreadPoolExecutor(_MOST_THREADS, "tsindex")
    future = call.loop.run_in_executor(_executors[call.loop], context.run, work)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        call.cancelled = True
        if interrupt := call.interrupt:
            interrupt()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        with suppress(asyncio.CancelledError):
            future.exception()
        raise
    return future.result()


def on_loop(start: Callable[[], Awaitable[Result]], *, cancellable: bool = True) -> Result:
    """From a call's thread, await something on the loop."""
    call = _call.get()

    async def run() -> Result:
        task = asyncio.current_task()
        if not (cancellable and task):
            return await start()
        with call.statement(task.cancel):
            return await start()

    try:
        return asyncio.run_coroutine_threadsafe(run(), call.loop).result()
    except CancelledError:
        raise asyncio.CancelledError from None


def poll() -> None:
    """From a call's thread, raise the cancellation of its task, if there is one."""
    _call.get().poll()


@contextmanager
def entered_on_loop(block: AbstractAsyncContextManager[object]) -> Iterator[None]:
    on_loop(block.__aenter__, cancellable=False)
    try:
        yield
    except BaseException:
        failure = sys.exc_info()
        on_loop(lambda: block.__aexit__(*failure), cancellable=False)
        raise
    on_loop(lambda: block.__aexit__(None, None, None), cancellable=False)


class LoopSession(ClientSession):
    """A thread's session on an async connection."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        # The two kinds of connection share all that does not wait for the server.
        super().__init__(cast(psycopg.Connection[Any], connection))
        self._lent = connection

    @property
    def connection(self) -> psycopg.Connection[Any]:
        raise InputError("this call needs COPY on a connection of its own", "use tsindex.aio.connect(url)")

    def poll(self) -> None:
        poll()

    def _run(self, statement: bytes, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        async def run() -> list[tuple[Any, ...]]:
            cursor = reading_text(psycopg.AsyncRawCursor(self._lent, row_factory=tuple_row))
            await cursor.execute(statement, params, prepare=False, binary=True)
            return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

        return on_loop(run)

    def _block(self) -> AbstractContextManager[object]:
        return entered_on_loop(self._lent.transaction())


class ThreadSession(ClientSession):
    """A thread's session on one of tsindex's own connections, which the loop never touches."""

    def poll(self) -> None:
        poll()

    def _run(self, statement: bytes, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        canceller = threading.Thread(target=self._connection.cancel_safe)
        try:
            with _call.get().statement(canceller.start):
                return super()._run(statement, params)
        finally:
            # Otherwise the request could reach the server late, and cancel the next statement.
            if canceller.ident:
                canceller.join()
