"""The worker's loop: a round of refreshes at fixed intervals, and whatever has to follow each round."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import NamedTuple, NoReturn
from uuid import uuid4

from tsindex import refreshing
from tsindex.database import Database
from tsindex.errors import ServerError
from tsindex.postgres import changes
from tsindex.postgres.catalog import Catalog
from tsindex.postgres.session import query
from tsindex.serving.log import Log
from tsindex.serving.metrics import Metrics

# While the server cannot be reached, it is tried at least this often.
_RETRY_SECONDS = 10


class Companion:
    """Other work that a worker does beside its refreshes. A subclass overrides either method, or both."""

    def running(self, db: Database) -> AbstractContextManager[object]:
        """Return a context that the loop holds open from its first connection to its end, as for a thread."""
        return nullcontext()

    def after_round(self, db: Database) -> None:
        """Act on what a round of refreshes has committed.

        An error is logged, and the loop goes on. The next round waits for this, so it must bound its own time.
        """


class _StatusGauges(Companion):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def after_round(self, db: Database) -> None:
        with db.session() as session, session.transaction():
            session.fetch(query("serving.loop.limit_lock_waits"))
            self._metrics.end_round(changes.status(session))


class _Backlog(NamedTuple):
    changes: int
    oldest_seconds: float | None
    rows: int | None


class RefreshLoop:
    """Refreshes every index and model, again and again, and reports what it does.

    Args:
        log: Where each refresh that had work to do, and each error, is reported.
        metrics: Where every refresh is counted, if anywhere.
        companions: The worker's other work, in the order in which it follows each round.
    """

    def __init__(self, log: Log, metrics: Metrics | None = None, companions: Sequence[Companion] = ()) -> None:
        self._log, self._metrics, self._id = log, metrics, str(uuid4())
        self._companions = [*companions, *([_StatusGauges(metrics)] if metrics else [])]

    def run(self, open_database: Callable[[], Database], every: float) -> NoReturn:
        """Start a round every `every` seconds until interrupted, which does no harm since refreshes are transactions.

        Raises:
            TsindexError: For a fault that waiting does not cure, such as a database without tsindex.
        """
        with ExitStack() as stack:
            db, waiting = None, list(self._companions)
            while True:
                due = time.monotonic() + every
                try:
                    # One handle serves every round, since its cache holds the states of the models.
                    db = db or stack.enter_context(open_database())
                    if waiting:
                        # This fails if the database or the role is wrong, before each companion can report the same.
                        self._beat(db)
                    while waiting:
                        stack.enter_context(waiting.pop(0).running(db))
                    self.run_round(db)
                except ServerError as error:
                    self._log.error(str(error))
                    due = min(due, time.monotonic() + _RETRY_SECONDS)
                time.sleep(max(0, due - time.monotonic()))

    def run_round(self, db: Database) -> None:
        self._beat(db)
        for catalog, name in refreshing.list_jobs(db):
            self._refresh(db, catalog, name)
        for companion in self._companions:
            try:
                companion.after_round(db)
            except Exception as error:
                self._log.error(refreshing.cause_of(error))

    def _beat(self, db: Database) -> None:
        with db.session() as session, session.transaction():
            session.fetch(query("serving.loop.beat"), self._id)

    def _refresh(self, db: Database, catalog: Catalog, name: str) -> None:
        before, began = _backlog(db, catalog, name), time.perf_counter()
        refreshed = refreshing.attempt(db, catalog, name)
        seconds = time.perf_counter() - began
        lag = None if before.oldest_seconds is None else before.oldest_seconds + seconds
        if self._metrics:
            self._metrics.add_refresh(refreshed, seconds, lag or 0)
        if refreshed.outcome == "current":
            return
        self._beat(db)
        rows = _backlog(db, catalog, name).rows
        figures = [f"{seconds:.3f} s", f"changes {before.changes:,}"]
        figures += [f"lag {lag:.1f} s"] if lag is not None else []
        figures += [f"rows {rows:,}"] if rows is not None else []
        outcome = f"{refreshed.outcome}: {refreshed.error}" if refreshed.error else refreshed.outcome
        message = f"{catalog.kind} {name}: {outcome} ({', '.join(figures)})"
        fields = {"seconds": seconds, "lag_seconds": lag, "changes": before.changes, "rows": rows}
        self._log("refresh", message, **refreshed._asdict(), **fields)


def _backlog(db: Database, catalog: Catalog, name: str) -> _Backlog:
    with db.session() as session:
        rows = session.fetch(query("serving.loop.backlog"), catalog.kind, name)
    return _Backlog(*rows[0]) if rows else _Backlog(0, None, None)
