"""Turning the relay on and off. sql/53_relay_setup.sql says why it prefers a role of its own to one that has rights."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from psycopg.conninfo import make_conninfo

from tsindex.errors import AccessError, InputError, NotFoundError
from tsindex.postgres.client import parse_url
from tsindex.postgres.session import Session, query

# The settings are stored in one row, which must fit a page.
_MOST_BYTES = 4000


class Relay(NamedTuple):
    """How the relay connects, and as which role. That role `is_ours` if tsindex made it."""

    connection: str
    role: str
    has_rights: bool
    is_ours: bool


def stored(session: Session) -> Relay | None:
    """The relay's settings, or None if it is off."""
    return next(map(Relay._make, session.fetch(query("relay.stored"))), None)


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
        has_rights = session.value(query("relay.has_rights"), make_conninfo("", **settings))
        before = stored(session)
    if not (has_rights and _use_own_role(session, settings, before)):
        _set(session, settings)
    return stored(session) != before


def turn_off(session: Session) -> bool:
    """Remove the URL, and the role if it was made for the relay. Says whether there was one."""
    return _set(session, None) is not None


def _use_own_role(session: Session, settings: dict[str, Any], before: Relay | None) -> bool:
    """Connect as the role that was made before, or else as a new one. Says whether the server let either log in."""
    if before and before.is_ours and not before.has_rights:
        with suppress(InputError):
            _set(session, settings | {"user": before.role, "password": parse_url(before.connection).get("password")})
            return True
    # A role cannot log in until its creation is committed.
    with session.transaction():
        [(role, password)] = session.fetch(query("relay.create_role"))
    if role is None:
        return False
    try:
        _set(session, settings | {"user": role, "password": password})
    except InputError:
        with session.transaction():
            session.fetch(query("relay.release_role"), role)
        return False
    return True


def _set(session: Session, settings: dict[str, Any] | None) -> Relay | None:
    """Store new settings, and return the old ones."""
    with session.transaction():
        session.fetch(query("install.lock"))
        before = stored(session)
        session.fetch(query("relay.set"), None if settings is None else make_conninfo("", **settings))
        return before


def _create_dblink(session: Session, is_available: bool) -> None:
    if not is_available:
        raise NotFoundError("the server does not have extension dblink", "install PostgreSQL's contrib modules there")
    try:
        session.fetch(query("relay.create_dblink"))
    except AccessError:
        hint = "have an administrator run CREATE EXTENSION dblink in it"
        raise AccessError("the relay needs extension dblink, which this database lacks", hint) from None
