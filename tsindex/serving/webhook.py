"""Posting notifications to a webhook, at least once each.

A delivery is a row that the refresh wrote along with the incident. A worker locks one, posts it, and deletes it in the
same transaction. So other workers pass over it meanwhile, and a worker that is killed leaves it for the next.
"""

import hashlib
import math
import threading
import time
import urllib.request
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from tsindex import refreshing
from tsindex.database import Database
from tsindex.errors import InputError, TsindexError
from tsindex.postgres.session import Session, query
from tsindex.serving.log import Log
from tsindex.serving.loop import Companion

# Other processes refresh too, and retries fall due, so the queue is looked at this often.
_POLL_SECONDS = 1.0
_REGISTRATION_SECONDS = 600
# A single round of refreshes starts no post after this long, or after this many have failed.
_ONE_ROUND_SECONDS, _ONE_ROUND_FAILURES = 30, 3


class Webhook(Companion):
    """Delivers notifications to one URL from a thread of its own, so that a slow receiver delays no refresh.

    Args:
        url: An http or https URL. A user and password in it are sent as basic authentication. It is never logged.
        log: Where deliveries and failures are reported.
        timeout: The seconds to wait for the receiver.

    Raises:
        InputError: The URL is not valid.
    """

    def __init__(self, url: str, log: Log, timeout: float) -> None:
        self._url, self._headers = _split_credentials(url)
        self._id = hashlib.sha256(self._url.encode()).hexdigest()
        self._log, self._timeout = log, timeout
        # Redirects are not followed, because they would turn the POST into a GET with no body.
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
            self._opener.add_handler(handler)
        self._registered_until = 0.0
        self._wake, self._is_stopping = threading.Event(), False

    @contextmanager
    def running(self, db: Database) -> Iterator[None]:
        thread = threading.Thread(target=self._run, args=[db], name="webhook", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self._wake.set()
            thread.join(_POLL_SECONDS)

    def after_round(self, db: Database) -> None:
        self._wake.set()

    @contextmanager
    def after_one_round(self, db: Database) -> Iterator[None]:
        """Post what is due once the block has ended, for a bounded time. Failures are logged, and the rest waits."""
        # Nothing is queued for a webhook that is new or has lapsed. An error here comes again below.
        with suppress(TsindexError), db.session() as session:
            self._register(session)
        yield
        deadline = time.monotonic() + _ONE_ROUND_SECONDS
        try:
            # Going on past a failure keeps one notification that the receiver refuses from holding up the others.
            for _ in range(_ONE_ROUND_FAILURES):
                self.deliver(db, deadline)
        except TsindexError as error:
            self._log.error(f"webhook: {error}")

    def _run(self, db: Database) -> None:
        last_error = None
        while not self._is_stopping:
            self._wake.clear()
            try:
                self.deliver(db)
                last_error = None
            except Exception as error:
                if (cause := refreshing.cause_of(error)) != last_error and not self._is_stopping:
                    self._log.error(f"webhook: {cause}")
                last_error = cause
            self._wake.wait(_POLL_SECONDS)

    def deliver(self, db: Database, deadline: float = math.inf) -> None:
        """Post the notifications that are due, until none is left, one fails, or the monotonic `deadline` passes."""
        with db.session() as session:
            if time.monotonic() > self._registered_until:
                self._register(session)
            while not self._is_stopping and time.monotonic() < deadline and self._deliver_next(session):
                pass

    def _register(self, session: Session) -> None:
        with session.transaction():
            if not session.fetch(query("serving.webhook.renew"), self._id):
                # A refresh that is notifying now has not seen this webhook, so its notifications are waited for.
                session.fetch(query("serving.webhook.wait_for_notifiers"))
                session.fetch(query("serving.webhook.register"), self._id)
        self._registered_until = time.monotonic() + _REGISTRATION_SECONDS

    def _deliver_next(self, session: Session) -> bool:
        with session.transaction():
            if not (claimed := session.fetch(query("serving.webhook.claim"), self._id)):
                return False
            notification, subject, body, key = claimed[0]
            failure = self._post(body, key)
            session.fetch(query(f"serving.webhook.{'postpone' if failure else 'finish'}"), self._id, notification)
        if failure:
            self._log.error(f"webhook: {failure}; {subject} will be sent again")
        else:
            self._log("delivered", f"webhook: delivered {subject}")
        return failure is None

    def _post(self, body: str, key: str) -> str | None:
        """Return what went wrong, or None if the receiver accepted the notification."""
        request = urllib.request.Request(self._url, body.encode(), self._headers | {"Idempotency-Key": key})
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return None if 200 <= response.status < 300 else f"the answer was HTTP {response.status}"
        except (OSError, HTTPException) as error:
            return str(getattr(error, "reason", error)) or type(error).__name__


def _split_credentials(url: str) -> tuple[str, dict[str, str]]:
    """Check a URL. Return it without its user and password, and the headers of a request."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url.isascii() and url.isprintable() and " " not in url):
        raise InputError(
            "the webhook's URL is not valid", "write it as https://host/path, with other characters as %XX"
        )
    headers = {"Content-Type": "application/json", "User-Agent": "tsindex"}
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers
