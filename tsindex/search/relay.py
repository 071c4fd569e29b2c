"""A search from SQL, run by a worker on behalf of the session that called `tsindex.nearest`.

The planner runs as it does anywhere, on a `Session`. Here that session has each statement carried out by the caller,
which alone has the right snapshot and rights. The caller runs no SQL of ours: it is sent the name of one of its fixed
calls (sql/52_relay.sql). Segments never change, so the worker reads those over its own connection when it can.
"""

import json
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np

from tsindex.cache import Arrays, Cache
from tsindex.errors import AccessError, TsindexError
from tsindex.postgres.session import Host, Session, json_text, query
from tsindex.search import requests

# For each statement that a search runs, the caller's call and the parameters to send. The caller supplies the others.
_CALLS = {
    query("search.catalog.version_token"): ("version_token", slice(0)),
    query("search.catalog.read"): ("read", slice(0)),
    query("search.catalog.read_pending"): ("read_pending", slice(3, None)),
    query("search.catalog.why_nothing_matches"): ("why_nothing_matches", slice(1, None)),
    query("search.requests.canonical_keys"): ("canonical_keys", slice(1, None)),
    query("search.requests.iso_times"): ("iso_times", slice(None)),
}
_SEGMENTS = "tsindex._readable_segments"
_MOST_ROLE_CACHES = 64


class Caller(Protocol):
    """The session that waits for an answer. Both methods raise an error once it no longer does."""

    def ask(self, question: bytes) -> bytes:
        """Send a question, and return the caller's next message."""

    def check_waiting(self) -> None: ...


class RelayedSearches:
    """Answers the searches of any number of callers, on as many threads.

    Args:
        own: The worker's own database handle, which reads segments and says how many threads a search may use.
    """

    def __init__(self, own: Host) -> None:
        self._own, self._segments = own, _SegmentCache(own.cache)
        self._role_caches: OrderedDict[tuple[str, str], _RoleCache] = OrderedDict()
        self._lock = threading.Lock()

    def answer(self, first_message: bytes, caller: Caller) -> requests.SqlAnswer:
        """Run the search that a caller's first message asks for."""
        message = json.loads(first_message)
        request = json.loads(message["turn"]["request"])
        # JSON has no NaN or infinity, so those arrive as text.
        rows = None if request["query"] is None else np.array(request["query"], float).tolist()
        session = _CallerSession(caller, message, self._own)
        host = _CallerHost(session, self._cache_for(message["role"], message["zone"]), self._own.threads)
        return requests.answer(host, message["turn"]["index"], rows, request["options"])

    def _cache_for(self, role: str, zone: str) -> Cache:
        with self._lock:
            cache = self._role_caches.pop((role, zone), None) or _RoleCache(self._segments)
            self._role_caches[role, zone] = cache
            if len(self._role_caches) > _MOST_ROLE_CACHES:
                self._role_caches.popitem(last=False)
        return cache


class _CallerSession(Session):
    """Has the caller carry out each statement. Its `first` message already holds the rows of one call."""

    def __init__(self, caller: Caller, first: dict[str, Any], own: Host) -> None:
        self._caller, self._own = caller, own
        self._role, self._index = first["role"], first["turn"]["index"]
        self._unread: dict[str, Any] | None = first

    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        if _SEGMENTS in statement:
            return self._fetch_segment(statement, params)
        if statement == query("search.catalog.width"):
            return [(json.loads(self._call("read", [])[0][1])["width"],)]
        call, sent = _CALLS[statement]
        rows = self._call(call, [None if param is None else str(param) for param in params[sent]])
        if call == "read_pending":
            return [(*row, packed and bytes.fromhex(packed[2:])) for *row, packed in rows]
        return list(map(tuple, rows))

    def transaction(self, *, snapshot: bool = False) -> AbstractContextManager[object]:
        """Do nothing: the caller makes every call within one statement, and any error ends that."""
        return nullcontext()

    def poll(self) -> None:
        self._caller.check_waiting()

    def _call(self, call: str, arguments: list[str | None]) -> list[list[Any]]:
        question = {"call": call, "arguments": arguments}
        message, self._unread = self._unread, None
        if message is None:
            message = json.loads(self._caller.ask(json_text(question).encode()))
        # The signature proves that the rows are those of the call in the message, but the caller chooses that call.
        expected = question | {"index": self._index}
        if message["role"] != self._role or any(message["turn"].get(name) != expected[name] for name in expected):
            raise TsindexError("the session did not answer the worker's question", "search with tsindex.nearest")
        rows: list[list[Any]] = message["rows"] or []
        # The worker reads whichever segments are listed, with its own rights.
        if call == "read" and not message["may_list_segments"] and json.loads(rows[0][1]).get("segments"):
            raise AccessError(f'permission denied for the segments of index "{self._index}"')
        return rows

    def _fetch_segment(self, statement: str, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        with self._own.session() as session:
            if rows := session.fetch(statement, *params):
                return rows
        # A refresh has replaced the segment, or has not committed it, so only the caller sees it. The caller sends the
        # columns that the statement mentions, and the statement then runs on that copy.
        [[segment]] = self._call("segment", [params[0], " ".join(sorted(set(re.findall(r"\w+", statement))))])
        copy = query("search.relay.segment_from_json").format(place=len(params) + 1)
        with self._own.session() as session:
            return session.fetch(statement.replace(_SEGMENTS, copy), *params, segment) if segment else []


class _CallerHost(Host):
    def __init__(self, session: Session, cache: Cache, threads: int) -> None:
        self._session, self.cache, self.threads = session, cache, threads

    def session(self) -> AbstractContextManager[Session]:
        return nullcontext(self._session)


class _SegmentCache:
    """The arrays of stored segments, which all roles share. Many searches may want one at once, and one fetches it."""

    # A search that has to get a segment from its caller could take any time, so the others do not wait for ever.
    _PATIENCE_SECONDS = 5

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._fetching: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def arrays(self, owner: str, name: str, make: Callable[[], Arrays]) -> Arrays:
        turn = self._fetching.setdefault(name, threading.Semaphore())
        is_ours = turn.acquire(timeout=self._PATIENCE_SECONDS)
        try:
            return self.cache.arrays(owner, name, make)
        finally:
            if is_ours:
                turn.release()


class _RoleCache(Cache):
    """The snapshots of one role in one time zone. They hold rows that a caller sent, so no other role may use them."""

    def __init__(self, segments: _SegmentCache) -> None:
        super().__init__()
        self._segments, self._suffix = segments, f".{uuid4()}"

    def get(self, name: str) -> Any:
        return super().get(name) or self._segments.cache.get(name + self._suffix)

    def put(self, owner: str, name: str, value: Any, size: int = 0) -> None:
        """Keep what has a size in the worker's one cache, so that its limit on memory holds for all roles together."""
        if size:
            self._segments.cache.put(owner, name + self._suffix, value, size)
        else:
            super().put(owner, name, value)

    def find(self, owner: str, name: str) -> Arrays | None:
        return self._segments.cache.find(owner, name)

    def arrays(self, owner: str, name: str, make: Callable[[], Arrays]) -> Arrays:
        return self._segments.arrays(owner, name, make)

    def retain(self, owner: str, ids: Container[str]) -> None:
        super().retain(owner, ids)
        self._segments.cache.retain(owner, ids)
