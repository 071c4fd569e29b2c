"""Turning the planner inside the server on and off. It is on while the function `tsindex._plan` exists."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tsindex.errors import AccessError, NotFoundError
from tsindex.postgres.catalog import FORMAT
from tsindex.postgres.session import Session, query, server_error

_PACKAGES = ("tsindex", "numpy", "numba", "llvmlite", "xxhash")


def turn_on(session: Session, python_path: Sequence[str | os.PathLike[str]] | None = None) -> bool:
    """Add the function and prove that it works, or change nothing. Says whether the function is new or different."""
    role, is_superuser, available, major = session.fetch(query("plpython.prerequisites"))[0]
    if not available:
        hint = f"install it there (postgresql-plpython3-{major} on Debian), or search from Python, which is as fast"
        raise NotFoundError("the server does not have PL/Python", hint)
    if not is_superuser:
        raise AccessError(f'role "{role}" may not turn PL/Python on', "do this as a superuser")
    with session.transaction():
        session.fetch(query("install.lock"))
        before = session.value(query("plpython.source"))
        session.fetch("CREATE EXTENSION IF NOT EXISTS plpython3u")
        # Without a dollar sign, no folder's name can end the quoted body.
        folders = ascii(_folders(session, python_path)).replace("$", r"\x24")
        start = query("plpython.start").partition("\n")[2].replace("{folders}", folders)
        session.fetch(query("plpython.create").format(start=start, format=FORMAT))
        for name in ("describe", "grant", "tie"):
            session.fetch(query(f"plpython.{name}"))
        if error := session.value(query("plpython.check")):
            raise server_error(*error)
        return bool(session.value(query("plpython.source")) != before)


def turn_off(session: Session) -> bool:
    was_on = session.value(query("plpython.source")) is not None
    session.fetch(query("plpython.drop"))
    return was_on


def _folders(session: Session, given: Sequence[str | os.PathLike[str]] | None) -> list[str]:
    """Those given; else the ones that hold this process's packages, if the server's Python can use them."""
    if given:
        wanted = [os.path.abspath(folder) for folder in ([given] if isinstance(given, str | os.PathLike) else given)]
    else:
        origins = [spec.origin for spec in map(find_spec, _PACKAGES) if spec and spec.origin]
        wanted = list(dict.fromkeys(str(Path(origin).parents[1]) for origin in origins))
    session.fetch(query("plpython.ask"), json.dumps(wanted))
    session.fetch(query("plpython.probe"))
    version, readable = json.loads(session.value(query("plpython.answer")))
    if given and readable != wanted:
        missing = next(folder for folder in wanted if folder not in readable)
        raise NotFoundError(f"the server cannot read folder {missing}", "name one on its machine, open to its user")
    return wanted if given or (readable == wanted and version == "{}.{}".format(*sys.version_info)) else []
