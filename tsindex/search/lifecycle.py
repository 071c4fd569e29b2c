"""Creating, refreshing and dropping an index."""

from collections.abc import Sequence
from datetime import timedelta
from numbers import Integral

from tsindex import cache
from tsindex.errors import InputError
from tsindex.search.refresh import refresh
from tsindex.store.columns import length_text
from tsindex.store.declaring import declared
from tsindex.store.session import Host, query
from tsindex.store.source import names


def create(
    host: Host,
    name: str,
    table: str,
    series: str | Sequence[str] | None,
    time: str | None,
    channels: str | Sequence[str],
    match: str,
    normalize: str,
    radius: int | None,
    step: str | float | timedelta | None,
    max_gap: str | float | timedelta | None,
) -> None:
    if radius is not None and not isinstance(radius, Integral):
        raise InputError(f"radius must be a whole number of rows, got {radius!r}")
    columns = (names(series), time, names(channels))
    definition = (name, table, *columns, match, normalize, radius, length_text(step), length_text(max_gap))
    with host.session() as session, declared(session, "indexes", *definition):
        refresh(host, session, name, wait=True, refuse_repeats=True)


def refresh_if_free(host: Host, name: str) -> str:
    with host.session() as session:
        return refresh(host, session, name, wait=False)


def drop(host: Host, name: str, *, if_exists: bool) -> None:
    with host.session() as session, session.transaction():
        index_id = session.value(query("indexes.drop"), name, if_exists)
    if index_id:
        cache.forget(index_id)
