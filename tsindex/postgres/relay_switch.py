"""Turning the relay on and off. It is on while the table `tsindex._relay` has its row."""

import os

from psycopg.conninfo import make_conninfo

from tsindex.errors import AccessError, InputError, NotFoundError
from tsindex.postgres.client import parse_url
from tsindex.postgres.session import Session, query

# The settings are stored in one row, which must fit a page.
_MOST_BYTES = 4000


def turn_on(session: Session, url: str) -> bool:
    """Prove that the server reaches itself by `url` and store that, or change nothing. Says whether it is new."""
    if not isinstance(url, str) or len(url.encode()) > _MOST_BYTES:
        raise InputError(f"relay must be False, or a URL of at most {_MOST_BYTES:,} bytes")
    settings = parse_url(url)
    if password := os.environ.get("TSINDEX_RELAY_PASSWORD"):
        settings.setdefault("password", password)
    with session.transaction():
        session.fetch(query("install.lock"))
        database, has_dblink, is_available = session.fetch(query("relay.prerequisites"))[0]
        if settings.pop("dbname", database) != database:
            raise InputError("the relay's URL names another database", f'name "{database}", or none')
        if not has_dblink:
            _create_dblink(session, is_available)
        return _set(session, make_conninfo("", **settings))


def turn_off(session: Session) -> bool:
    """Remove the URL. Says whether there was one."""
    with session.transaction():
        session.fetch(query("install.lock"))
        return _set(session, None)


def privileged_login(session: Session) -> str | None:
    """The role in the relay's URL, if it has rights that keep other roles from holding its connection open."""
    login: str | None = session.value(query("relay.privileged_login"))
    return login


def _set(session: Session, connection: str | None) -> bool:
    before = session.value(query("relay.connection"))
    session.fetch(query("relay.set"), connection)
    return bool(connection != before)


def _create_dblink(session: Session, is_available: bool) -> None:
    if not is_available:
        raise NotFoundError("the server does not have extension dblink", "install PostgreSQL's contrib modules there")
    try:
        session.fetch(query("relay.create_dblink"))
    except AccessError:
        hint = "have an administrator run CREATE EXTENSION dblink in it"
        raise AccessError("the relay needs extension dblink, which this database lacks", hint) from None
