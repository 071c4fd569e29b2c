"""The version of all that tsindex keeps in a database."""

import json
from typing import Any

from tsindex.errors import TsindexError
from tsindex.postgres.session import Session, query, server_error

# What `tsindex.format_version()` returns, which is also the newest revision and the extension's version.
FORMAT = 2


def check_format(installed: int) -> None:
    """Bytes of another format would be misread, and a refresh would write over them."""
    if installed != FORMAT:
        raise TsindexError(
            f"the database has tsindex format {installed}, and this package reads format {FORMAT}",
            "upgrade the package" if installed > FORMAT else "run `tsindex install`, which upgrades it",
        )


def read_definition(session: Session, topic: str, name: str) -> dict[str, Any]:
    """All that is known of an index or a model. Every use of one starts here, so the format is checked here."""
    installed, text = session.fetch(query(f"{topic}.read"), name)[0]
    check_format(installed)
    found: dict[str, Any] = json.loads(text)
    if "error" in found:
        raise server_error(*found["error"])
    return found
