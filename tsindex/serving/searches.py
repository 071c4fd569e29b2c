"""The part of a worker that answers searches from SQL. It serves the queue of sql/51_relay_queue.sql.

One thread waits for messages and hands each search to a thread of its own, so a long search or refresh holds up no
other. The worker only ever connects outwards.
"""

import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any
from uuid import uuid4

import psycopg

from tsindex.database import Database
from tsindex.errors import ServerError, TsindexError
from tsindex.postgres.client import typed_error
from tsindex.postgres.session import Host, Session, json_text, query
from tsindex.refreshing import cause_of
from tsindex.search.relay import RelayedSearches
from tsindex.search.requests import SqlAnswer
from tsindex.search.warming import compile_kernels
from tsindex.serving.log import Log
from tsindex.serving.loop import Companion
from tsindex.serving.metrics import Metrics

# The time between heartbeats. tsindex._searching_workers gives a worker up after five of them.
_BEAT_SECONDS = 1
# Each search in progress has a caller, so the server's connections are the real limit.
_MOST_SEARCHES = 512
# Without notifications, the queue is read this often just after a message, and this often when all is quiet.
_BUSY_POLL_SECONDS, _QUIET_POLL_SECONDS = 0.001, 0.025
_REQUEST_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _AbandonedError(Exception):
    """The caller no longer waits, or this worker no longer serves it."""


class _OneAtATime(Host):
    """Lets threads take turns on a handle, so that many searches at once do not open as many connections."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self.cache, self.threads = db.cache, db.threads

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._lock, self._db.session() as session:
            yield session


class _Queue:
    """The statements of one worker on the queue. After each loss of its connection, a worker has a new id."""

    def __init__(self, db: Database) -> None:
        self._host, self.worker = _OneAtATime(db), str(uuid4())
        with db.session() as session:
            self._is_read_committed = session.value("SHOW transaction_isolation") == "read committed"

    def run(self, title: str, *params: Any) -> list[tuple[Any, ...]]:
        statement = query(f"serving.searches.{title}")
        with self._host.session() as session:
            if self._is_read_committed:
                return session.fetch(statement, *params)
            with session.transaction():
                return session.fetch(statement, *params)


class _Listener:
    """The connection that is notified of messages. Callers take the end of its backend for the end of the worker."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        # A pooler reports a process id of its own, and may not pass notifications on.
        self.is_notified = self.backend() == connection.info.backend_pid
        connection.execute("LISTEN tsindex_relay" if self.is_notified else query("serving.searches.hold_backend"))

    def backend(self) -> int:
        [(pid,)] = self._connection.execute("SELECT pg_catalog.pg_backend_pid()").fetchall()
        return int(pid)

    def wait(self, seconds: float) -> list[str]:
        """Return the requests that have a new message, as soon as there are any."""
        notices = self._connection.notifies(timeout=seconds, stop_after=1)
        # Any role can notify, with any text.
        return [notice.payload for notice in notices if _REQUEST_ID.fullmatch(notice.payload)]


class _Request:
    """One search in progress, and the `Caller` that the planner talks to."""

    def __init__(self, queue: _Queue, request_id: str) -> None:
        self._queue, self._id = queue, request_id
        self.inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self.is_over = False

    def reply(self, state: str, message: bytes) -> None:
        self.check_waiting()
        [(is_awaited,)] = self._queue.run("reply", self._id, state, message)
        if not is_awaited:
            raise _AbandonedError

    def ask(self, question: bytes) -> bytes:
        self.reply("asked", question)
        if (message := self.inbox.get()) is None:
            raise _AbandonedError
        return message

    def check_waiting(self) -> None:
        if self.is_over:
            raise _AbandonedError

    def abandon(self) -> None:
        self.is_over = True
        self.inbox.put(None)


class SearchService(Companion):
    """Answers searches from SQL in the background, whenever the relay is on.

    Args:
        log: Where its errors go, and a count of its searches after each round.
        metrics: Where each search is timed, if anywhere.
    """

    def __init__(self, log: Log, metrics: Metrics | None = None) -> None:
        self._log, self._metrics = log, metrics
        self._stopping, self._is_broken = threading.Event(), threading.Event()
        self._requests: dict[str, _Request] = {}
        self._counting = threading.Lock()
        self._searches, self._seconds = 0, 0.0

    @contextmanager
    def running(self, db: Database) -> Iterator[None]:
        """Answer searches while the block runs. Those in progress at its end go to another worker, if there is one."""
        self._stopping.clear()
        # The thread gets this context, so that its compiling shows wherever progress does.
        thread = threading.Thread(
            target=copy_context().run, args=[self._serve_until_stopped, db], name="tsindex searches", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            # It may be compiling the kernels, which cannot be interrupted.
            thread.join(2 * _BEAT_SECONDS)
            self._abandon_all()

    def _abandon_all(self) -> None:
        requests, self._requests = self._requests, {}
        for request in list(requests.values()):
            request.abandon()

    def after_round(self, db: Database) -> None:
        """Log the number of searches since the last round, if there were any."""
        with self._counting:
            searches, seconds, self._searches, self._seconds = self._searches, self._seconds, 0, 0.0
        if searches:
            message = f"searches from SQL: {searches:,}, in {1000 * seconds / searches:.1f} ms each"
            self._log("searches", message, searches=searches, seconds=seconds)

    def _serve_until_stopped(self, db: Database) -> None:
        searches, last_cause = RelayedSearches(_OneAtATime(db)), None
        with ThreadPoolExecutor(_MOST_SEARCHES, "tsindex search") as threads:
            while not self._stopping.is_set():
                try:
                    queue = _Queue(db)
                    if queue.run("is_on")[0][0]:
                        compile_kernels()
                        last_cause = None
                        self._serve(db, queue, searches, threads)
                except Exception as error:
                    cause = cause_of(typed_error(error) if isinstance(error, psycopg.Error) else error)
                    if cause != last_cause:
                        self._log.error(f"cannot answer searches: {cause}")
                    last_cause = cause
                self._stopping.wait(_BEAT_SECONDS / 2)

    def _serve(self, db: Database, queue: _Queue, searches: RelayedSearches, threads: ThreadPoolExecutor) -> None:
        """Hand out messages until the worker stops or a connection fails."""
        requests = self._requests
        self._is_broken.clear()
        # The connection is closed at the end, so that it does not return to the pool still listening.
        with db.session() as session, closing(session.connection):
            try:
                for request_id in self._posted(queue, _Listener(session.connection)):
                    [(message,)] = queue.run("take", request_id, queue.worker)
                    if message is None:
                        continue
                    if request_id in requests and not requests[request_id].is_over:
                        requests[request_id].inbox.put(message)
                    else:
                        requests[request_id] = _Request(queue, request_id)
                        threads.submit(self._answer, searches, requests[request_id], message)
            finally:
                self._abandon_all()
                with suppress(TsindexError):
                    queue.run("retire", queue.worker)

    def _posted(self, queue: _Queue, listener: _Listener) -> Iterator[str]:
        """Yield the requests that may have a message. Meanwhile, send heartbeats and stop the abandoned searches."""
        queue.run("beat", queue.worker, listener.backend())
        how = "" if listener.is_notified else ", by polling, since a pooler may not pass notifications on"
        self._log("listening", f"answering searches from SQL{how}")
        last_beat = last_message = time.monotonic()
        while not (self._stopping.is_set() or self._is_broken.is_set()):
            if is_due := time.monotonic() > last_beat + _BEAT_SECONDS:
                queue.run("beat", queue.worker, listener.backend())
                last_beat = time.monotonic()
            if is_due or not listener.is_notified:
                is_posted = dict(queue.run("requests", queue.worker))
                for request_id in self._requests.keys() - is_posted.keys():
                    self._requests.pop(request_id).abandon()
                for request_id in filter(is_posted.get, is_posted):
                    last_message = time.monotonic()
                    yield request_id
            if listener.is_notified:
                yield from listener.wait(_BEAT_SECONDS / 10)
            else:
                time.sleep(min(_BUSY_POLL_SECONDS + (time.monotonic() - last_message) / 20, _QUIET_POLL_SECONDS))

    def _answer(self, searches: RelayedSearches, request: _Request, message: bytes) -> None:
        began, outcome = time.perf_counter(), "abandoned"
        try:
            answer = self._search(searches, request, message)
            request.reply("answered", json_text(answer._asdict()).encode())
            outcome = "failed" if answer.error else "answered"
        except _AbandonedError:
            pass
        except Exception as error:
            # The caller would wait for as long as this worker seems to be alive, so it starts afresh under a new id.
            self._log.error(f"cannot reply to a search: {cause_of(error)}")
            self._is_broken.set()
        request.is_over = True
        seconds = time.perf_counter() - began
        with self._counting:
            self._searches, self._seconds = self._searches + 1, self._seconds + seconds
        if self._metrics:
            self._metrics.add_search(outcome, seconds)

    def _search(self, searches: RelayedSearches, request: _Request, message: bytes) -> SqlAnswer:
        try:
            return searches.answer(message, request)
        except _AbandonedError:
            raise
        except ServerError as error:
            # This is about the worker's own connection, whose settings are none of the caller's business.
            cause = str(error)
        except TsindexError as error:
            return SqlAnswer.of_error(error)
        except Exception as error:
            cause = cause_of(error)
        self._log.error(f"a search failed: {cause}")
        return SqlAnswer.of_error(TsindexError("the worker failed during the search", "its log has the cause"))
