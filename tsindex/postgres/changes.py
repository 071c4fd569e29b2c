"""Following a table's changes on behalf of an index or a model, and reporting how far behind each is."""

from datetime import datetime
from typing import Literal, NamedTuple

from tsindex.postgres.catalog import check_format
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Ranges, Span, spans_of
from tsindex.rows import Rows

Outcome = Literal["refreshed", "current", "busy", "failed"]


class Status(NamedTuple):
    """How one index or model is doing.

    Attributes:
        table: The table's name, or None if it has been dropped.
        rows: The rows of an index, or the buckets with a reading that a model has seen.
        pending: The number of statements that wait for a refresh.
        problem: What is stale or failing, or None when all is well.
        note: Something worth knowing that is no fault.
        sql_search: How `tsindex.nearest` runs in SQL.
        heartbeat_at: When any worker last showed that it was alive.
    """

    kind: str
    name: str
    table: str | None
    rows: int | None
    pending: int
    pending_since: datetime | None
    refreshed_at: datetime | None
    problem: str | None
    note: str | None
    sql_search: str | None
    heartbeat_at: datetime | None


class Refreshed(NamedTuple):
    """How one refresh ended. "busy" means that another has it, or that its B-tree must wait for an old snapshot."""

    kind: str
    name: str
    outcome: Outcome
    error: str | None = None


class ClaimedChanges(NamedTuple):
    """The changes that one refresh has taken from the log.

    Attributes:
        changed: The disjoint ranges that statements have touched.
        erased: Those of them in which readings may have been deleted or overwritten.
        deleted: Those in which readings may have been deleted.
        unseen: The spans of time in which any series may have changed, or None for all of time.
    """

    changed: Ranges
    erased: Ranges
    deleted: Ranges
    unseen: list[Span] | None
    was_truncated: bool


def claim(session: Session, watch: int, *, is_index: bool = False) -> ClaimedChanges:
    """Take the pending changes out of the log.

    They come back if the transaction fails. A later read may see more, whose changes then stay pending. A model reads
    all that follows a change anyway, so it gets one range for all that a statement did to a series.
    """
    rows = session.fetch(query("changes.claim"), watch, is_index)
    of_all_series = [row for row in rows if row[0] is None]
    changed, erased, deleted = (
        Ranges.of([row for row in rows if row[0] is not None and row[3] == kind])
        for kind in ("changed", "erased", "deleted")
    )
    was_truncated = any(row[3] == "deleted" for row in of_all_series)
    return ClaimedChanges(changed, erased, deleted, spans_of([row[1:3] for row in of_all_series]), was_truncated)


def status(session: Session) -> Rows[Status]:
    with session.guarded():
        check_format(session.value(query("install.format")))
        return Rows(Status, map(Status._make, session.fetch(query("changes.status"))))


def hidden_from_status(session: Session) -> int:
    """Return how many indexes and models the current role may not see in `status`."""
    with session.guarded():
        return int(session.value(query("changes.hidden_from_status")))
