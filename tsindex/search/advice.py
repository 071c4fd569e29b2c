"""Noticing an index of whole series whose user probably wants windows."""

from tsindex.postgres.session import Host
from tsindex.search.attempts import with_view

_LONG_SERIES = 500  # rows; gestures and heartbeats are shorter
_TIMES_THE_QUERY = 10


def about_windows(host: Host, name: str, query_length: int | None = None) -> str | None:
    """What to say if the index's series are far longer than the query or, with no query, are long."""
    with host.session() as session:
        rows = with_view(session, name, lambda view: view.layout.size // max(1, len(view.layout.keys.values)))
    if rows < (_TIMES_THE_QUERY * query_length if query_length else _LONG_SERIES):
        return None
    return (
        f"index {name!r} compares whole series, of about {rows:,} rows each; "
        "to find a pattern inside them, create it with match='windows' (--match windows)"
    )
