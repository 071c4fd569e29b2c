"""Searches a quiet index while the server is still confirming that it has not changed.

The round trip for the version token takes as long as a small search. So once several searches in a row have met the
same snapshot, the next one starts on it at once. Its answer is given only if the token then proves to be the same, and
otherwise the search is made in the usual way.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, NoReturn

from tsindex.errors import TsindexError
from tsindex.postgres.session import Host, Session, query
from tsindex.search import catalog
from tsindex.search.segments import fetching_through
from tsindex.search.snapshot import Snapshot, with_snapshot
from tsindex.workers import Result

_SAVED_SECONDS = 5e-5
"""The least that a right guess saves."""


class _BusySession(Session):
    """Stands in for a connection that awaits the token. A guess ends if it needs the database, or proves wrong."""

    def __init__(self, is_confirmed: Callable[[], bool]) -> None:
        self._is_confirmed = is_confirmed

    def fetch(self, statement: str, *params: Any) -> NoReturn:
        raise TsindexError("the connection is busy")

    def transaction(self, *, snapshot: bool = False) -> NoReturn:
        raise TsindexError("the connection is busy")

    def poll(self) -> None:
        if not self._is_confirmed():
            raise TsindexError("the index has changed")


class Guesser:
    """Runs the searches of one handle. Threads may share one, since a race affects only whether it guesses."""

    def __init__(self) -> None:
        self._snapshot: Callable[[], Snapshot | None] = lambda: None
        self._repeats, self._seconds, self._wasted_seconds = 0, 0.0, 0.0

    def with_snapshot(self, host: Host, name: str, work: Callable[[Snapshot, Session], Result]) -> Result:
        """Like `snapshot.with_snapshot`, for work that only reads."""

        def noting(snapshot: Snapshot, session: Session) -> Result:
            self._repeats = self._repeats + 1 if snapshot is self._snapshot() else 0
            self._snapshot, began = weakref.ref(snapshot), perf_counter()
            result = work(snapshot, session)
            self._seconds = perf_counter() - began
            return result

        # A wrong guess wastes a search, so guessing waits until it would have saved that much, and what earlier ones
        # have wasted. Otherwise regular writes could make every guess a wrong one.
        last = self._snapshot() if self._repeats * _SAVED_SECONDS > self._seconds + self._wasted_seconds else None
        if last and last.version_token and catalog.is_reusable(last.version_token):
            with host.session() as session:
                if is_confirmed := session.expect(query("search.catalog.version_token"), name, last.version_token):
                    busy = _BusySession(is_confirmed)
                    # An error may come from an outdated snapshot. If it does not, the usual way raises it again.
                    with suppress(TsindexError), fetching_through(busy, host.cache):
                        result = noting(last, busy)
                        if is_confirmed():
                            self._wasted_seconds = max(self._wasted_seconds - _SAVED_SECONDS, 0.0)
                            return result
                    is_confirmed()
                    self._wasted_seconds += self._seconds
            self._repeats = 0
        return with_snapshot(host, name, noting)
