"""Keeping the triggers and the B-tree on a user's table, as partitions come and go.

A refresh does this first, outside its own transaction, so that each lock is held only for a moment.
"""

import time
from contextlib import suppress

from tsindex import limits
from tsindex.errors import ServerError, TsindexError
from tsindex.postgres.session import Session, query

_LOCK_NOT_AVAILABLE, _QUERY_CANCELED, _NOT_THE_OWNER = "55P03", "57014", "42501"
# A transaction that outlasts this many seconds may be a dump or a report, and a scheduled job must not wait for it.
_PATIENCE = 3


def maintain(session: Session, watch: int, *, wait: bool) -> bool:
    """Add any trigger or B-tree that a watch's table lacks, and drop triggers that it should not have.

    Args:
        wait: Whether a concurrent build of a B-tree may wait for old snapshots to end.

    Returns:
        Whether the table can be refreshed now. It cannot while a large part of it is waiting for its B-tree.
    """
    with session.guarded():
        needed = session.fetch(query("upkeep.needed"), watch)
    if not needed:
        return True
    source, has_stray_triggers, lacks_triggers, lacks_btree = needed[0]
    # This commits first, since the next step fails for the foreign partition that these triggers make unwritable.
    if has_stray_triggers:
        _do(session, "drop stray triggers", source)
    if lacks_triggers:
        _do(session, "add triggers", source)
    if not lacks_btree:
        return True
    # The B-tree of a renamed column only seems to be missing, and must not be dropped for a build that would fail.
    with session.guarded():
        session.fetch(query("upkeep.check_key_columns"), source)
    try:
        return _add_btrees(session, source, wait) or _can_scan_instead(session, watch)
    except TsindexError as error:
        if error.sqlstate not in (_LOCK_NOT_AVAILABLE, _QUERY_CANCELED, _NOT_THE_OWNER):
            raise
        if _can_scan_instead(session, watch):
            return True
        if error.sqlstate == _LOCK_NOT_AVAILABLE and not wait:
            return False
        error.hint = "the table's B-tree could not be built; create one on its series and time columns yourself"
        raise


def _do(session: Session, task: str, source: int, member: int | None = None) -> None:
    with session.transaction():
        session.fetch(query("upkeep.do"), task, source, member)


def _add_btrees(session: Session, source: int, wait: bool) -> bool:
    """Build the missing B-trees, and return whether none had to be put off."""
    is_complete, may_build_concurrently = True, None
    for member, is_small, is_being_built in session.fetch(query("upkeep.lacking_btree"), source):
        if is_being_built:
            is_complete &= wait
        elif is_small or not session.autocommit:
            _do(session, "add B-tree", source, member)
        else:
            if may_build_concurrently is None:
                may_build_concurrently = wait or _open_transactions_end(session)
            if may_build_concurrently:
                _build_concurrently(session, source, member, wait)
            is_complete &= may_build_concurrently
    return is_complete


def _open_transactions_end(session: Session) -> bool:
    """Wait a little for the snapshots that CREATE INDEX CONCURRENTLY would wait for, and return whether they ended."""
    deadline = time.monotonic() + _PATIENCE
    remaining = set(session.fetch(query("upkeep.open_transactions")))
    while remaining and time.monotonic() < deadline:
        time.sleep(0.05)
        remaining &= set(session.fetch(query("upkeep.open_transactions")))
    return not remaining


def _build_concurrently(session: Session, source: int, member: int, wait: bool) -> None:
    lock_timeout = "0" if wait else f"{3 * _PATIENCE}s"
    with session.timeouts(statement_timeout="0", transaction_timeout="0", lock_timeout=lock_timeout):
        try:
            for statement in filter(None, session.fetch(query("upkeep.btree_statements"), source, member)[0]):
                session.fetch(statement)
        except ServerError:
            # A failed build leaves an invalid index, which would slow every write until the next attempt.
            with suppress(TsindexError):
                if drop_unfinished := session.value(query("upkeep.btree_statements"), source, member):
                    session.fetch(drop_unfinished)
            raise


def _can_scan_instead(session: Session, watch: int) -> bool:
    with session.transaction():
        return bool(session.value(query("upkeep.bytes_to_scan"), watch) <= limits.UNBUILT_TABLE_BYTES)
