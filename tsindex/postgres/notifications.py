"""Following the notifications of incidents and occurrences as they are sent."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import psycopg

from tsindex.errors import AccessError, NotFoundError
from tsindex.postgres.client import typed_error
from tsindex.postgres.session import Session, query

# The table is read this often even if nothing is heard, since LISTEN does not pass a transaction pooler.
_POLL_SECONDS = 3.0


class Follower:
    """Gives each notification that the session's role may see, once.

    It remembers which it has given, so after a lost connection it can go on with those of the last hour.
    """

    def __init__(self) -> None:
        self._seen: set[int] | None = None

    def follow(self, session: Session, on_start: Callable[[], None]) -> Iterator[dict[str, Any]]:
        """Yield notifications for ever. `on_start` is called as soon as no later one can be missed.

        Raises:
            ServerError: The connection was lost.
        """
        if not session.value(query("notifications.is_standby")):
            session.fetch("LISTEN tsindex")
        if self._seen is None:
            self._seen = _recent_ids(session)
        on_start()
        while True:
            # Transactions commit in any order, so there is no highest id to go on from.
            recent = _recent_ids(session)
            if new := sorted(recent - self._seen):
                yield from (json.loads(body) for (body,) in session.fetch(query("notifications.read"), json.dumps(new)))
            self._seen = recent
            try:
                list(session.connection.notifies(timeout=_POLL_SECONDS, stop_after=1))
            except psycopg.Error as error:
                raise typed_error(error) from error


def check_followed(session: Session, name: str | None) -> None:
    """Refuse a name of which the session's role could never see a notification, or a role that is shut out of all."""
    names = sorted(known for (known,) in session.fetch(query("notifications.followable")))
    if name is not None and name not in names:
        hint = f"it can follow: {', '.join(names)}" if names else None
        raise NotFoundError(f'this role can see no model or index "{name}"', hint)
    if not names and session.value(query("notifications.has_any")):
        hint = "it needs USAGE on the schemas of their tables, and SELECT on the columns that they use"
        raise AccessError("this role can see no model or index", hint)


def _recent_ids(session: Session) -> set[int]:
    return {id for (id,) in session.fetch(query("notifications.recent_ids"))}
