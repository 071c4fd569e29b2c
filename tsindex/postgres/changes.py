"""Following a table's changes on behalf of an index or a model, and reporting how far behind each is."""

from datetime import datetime
from typing import Literal, NamedTuple

from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Ranges, Span, spans_of
from tsindex.rows import Rows

Outcome = Literal["refreshed", "current", "busy", "failed"]


class Status(NamedTuple):
    """`pending` counts the statements that wait for a refresh. `problem` is None when all is well."""

    kind: str
    name: str
    table: str
    rows: int | None
    pending: int
    pending_since: datetime | None
    refreshed_at: datetime | None
    problem: str | None
    note: str | None
    sql_search: str | None


class Refreshed(NamedTuple):
    """An `outcome` of "busy" means that another refresh has it."""

    kind: str
    name: str
    outcome: Outcome
    error: str | None = None


def maintain(session: Session, watch: int) -> None:
    """Add any trigger or B-tree that the table lacks. Call it outside the refresh's transaction, to hold no lock."""
    with session.transaction():
        session.fetch(query("changes.arm"), watch)
    for (statement,) in session.fetch(query("changes.btree_statements"), watch, session.autocommit):
        with session.guarded():
            session.fetch(statement)


def claim(session: Session, watch: int) -> tuple[Ranges, list[Span] | None]:
    """Take the pending changes: disjoint ranges, and the spans in which any series may have changed (None for all).

    They come back if the transaction fails. A later read may see more, whose changes then stay pending.
    """
    rows = session.fetch(query("changes.claim"), watch)
    return Ranges.of([row for row in rows if row[0] is not None]), spans_of([row[1:] for row in rows if row[0] is None])


def status(session: Session) -> Rows[Status]:
    with session.guarded():
        return Rows(Status, map(Status._make, session.fetch(query("changes.status"))))
