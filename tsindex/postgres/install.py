"""Putting the schema into a database and taking it out, as plain SQL or as an extension.

Each is one statement that checks for itself what is there, so an application's offline migration can hold it too.
"""

from pathlib import Path
from typing import NamedTuple

from tsindex import cache
from tsindex.errors import AlreadyExistsError, NotFoundError
from tsindex.postgres.format import FORMAT, check_format
from tsindex.postgres.install_scripts import migration_script
from tsindex.postgres.session import Session, query


class Installation(NamedTuple):
    format: int
    extension: bool


def installation(session: Session) -> Installation | None:
    """What this database has, if it has tsindex."""
    extension = session.value(query("install.is_extension"))
    return None if extension is None else Installation(session.value("SELECT tsindex.format_version()"), extension)


def install(session: Session, *, extension: bool = False) -> bool:
    """Install or upgrade the schema, and say whether that was needed."""
    if _is_current(installation(session), extension):
        return False
    with session.transaction():
        session.fetch(query("install.lock"))
        found = installation(session)
        if _is_current(found, extension):
            return False
        if found and found.extension:
            session.fetch(f"ALTER EXTENSION tsindex UPDATE TO '{FORMAT}'")
        elif found:
            session.fetch(_running("upgrade", migration_script(found.format)))
        elif extension and not session.value(query("install.extension_is_available"), str(FORMAT)):
            raise NotFoundError(
                "the server does not have the files of extension tsindex",
                "run `tsindex install --extension` on its machine",
            )
        else:
            session.fetch(install_statement(extension=extension))
    return True


def uninstall(session: Session) -> bool:
    """Remove every index, model and trigger, the schema and our cache files, and say whether there was a schema."""
    with session.transaction():
        session.fetch(query("install.lock"))
        found = installation(session)
        cached = session.fetch(query("install.cache_owners")) if found else []
        session.fetch(uninstall_statement())
    for (owner,) in cached:
        cache.forget(owner)
    return found is not None


def extension_folder(session: Session) -> Path:
    """Where the server looks for an extension's files, on its own machine. Only a superuser may ask."""
    return Path(session.value(query("install.extension_folder")))


def install_statement(*, extension: bool = False) -> str:
    """One statement that installs tsindex unless the database has it. It needs no connection to make."""
    return _running("install", "CREATE EXTENSION tsindex" if extension else migration_script())


def uninstall_statement() -> str:
    """One statement that removes tsindex if the database has it."""
    return _running("uninstall")


def _running(name: str, script: str = "") -> str:
    """A named block with its placeholders filled, since DO takes no parameters."""
    block = query(f"install.{name}").replace("{lock}", f"PERFORM FROM ({query('install.lock')}) AS held")
    return block.replace("{is_extension}", query("install.is_extension")).replace("{script}", script)


def _is_current(found: Installation | None, extension: bool) -> bool:
    if found and found.format > FORMAT:
        check_format(found.format)
    if found and extension and not found.extension:
        raise AlreadyExistsError(
            "tsindex is installed as plain SQL, not as an extension",
            "keep it so, or uninstall it first, which drops its indexes and models",
        )
    return found is not None and found.format == FORMAT
