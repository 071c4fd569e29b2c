"""One run of the refresh job, over every index and model."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tsindex.errors import TsindexError
from tsindex.models import lifecycle as models
from tsindex.rows import Rows
from tsindex.search import lifecycle
from tsindex.store.changes import Refreshed
from tsindex.store.session import Host, query


class _Kind(NamedTuple):
    name: str
    topic: str
    refresh: Callable[[Host, str], str]


# Each topic has the queries `names` and `record`. Each refresh skips what another run is working on.
_KINDS = [_Kind("index", "indexes", lifecycle.refresh_if_free), _Kind("model", "models", models.refresh_if_free)]


def refresh_all(host: Host) -> Rows[Refreshed]:
    with host.session() as session, session.guarded():
        jobs = [(kind, name) for kind in _KINDS for (name,) in session.fetch(query(f"{kind.topic}.names"))]
    return Rows(Refreshed, [_attempt(host, kind, name) for kind, name in jobs])


def _attempt(host: Host, kind: _Kind, name: str) -> Refreshed:
    try:
        return Refreshed(kind.name, name, kind.refresh(host, name))
    except Exception as error:
        cause = str(error) if isinstance(error, TsindexError) else f"{type(error).__name__}: {error}"
    with suppress(TsindexError), host.session() as session, session.transaction():
        session.fetch(query(f"{kind.topic}.record"), name, cause)
    return Refreshed(kind.name, name, "failed", cause)
