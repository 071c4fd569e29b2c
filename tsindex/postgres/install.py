"""Installing, upgrading and removing the schema, as plain SQL or as an extension.

Both are made from the same files: sql/ is the current schema, and migrations/ leads to it from each released format.
Installing and uninstalling are each one statement that checks for itself what the database has. So they are all or
nothing, and an application's offline migration can hold them too.
"""

import io
import re
from pathlib import Path
from typing import NamedTuple

from tsindex import cache
from tsindex.errors import AccessError, AlreadyExistsError, NotFoundError
from tsindex.postgres.catalog import FORMAT, check_format
from tsindex.postgres.session import Session, query

_PACKAGE = Path(__file__).parents[1]
# A wheel carries sql/ and migrations/ inside the package; a checkout has them beside it.
SOURCES = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent


class Installation(NamedTuple):
    format: int
    is_extension: bool


def installation(session: Session) -> Installation | None:
    """Return what this database has, or None if it lacks tsindex."""
    is_extension = session.value(query("install.is_extension"))
    if is_extension is None:
        return None
    return Installation(session.value(query("install.format")), is_extension)


def install(session: Session, *, extension: bool = False) -> bool:
    """Install or upgrade the schema, or set the rights that a restore left out. Return whether any was needed."""
    if _is_current(installation(session), extension):
        return bool(session.value(query("install.restore_rights")))
    with session.transaction():
        session.fetch(query("install.lock"))
        found = installation(session)
        if _is_current(found, extension):
            return False
        needs_files = found.is_extension if found else extension
        if needs_files and not session.value(query("install.extension_is_available"), str(FORMAT)):
            raise NotFoundError(
                f"the server does not have the files of extension tsindex, version {FORMAT}",
                "run `tsindex install --extension` on its machine, with a superuser's URL",
            )
        session.fetch(install_statement(extension=extension))
    return True


def _is_current(found: Installation | None, extension: bool) -> bool:
    if found and found.format > FORMAT:
        check_format(found.format)
    if found and extension and not found.is_extension:
        raise AlreadyExistsError(
            "tsindex is installed as plain SQL, not as an extension",
            "keep it so, or uninstall it first, which drops its indexes and models",
        )
    return found is not None and found.format == FORMAT


def uninstall(session: Session) -> bool:
    """Remove every index, model and trigger, the schema and our cache files, and return whether there was a schema."""
    with session.transaction():
        session.fetch(query("install.lock"))
        found = installation(session)
        cached = session.fetch(query("install.cache_owners")) if found else []
        session.fetch(uninstall_statement())
    for (owner,) in cached:
        cache.forget(owner)
    return found is not None


def install_statement(*, extension: bool = False) -> str:
    """Return one statement that installs tsindex, or upgrades it, unless the database has this format already."""
    revisions = [
        _filled("revision", format=str(number), script=_revision_script(number)) + ";"
        for number in range(2, FORMAT + 1)
    ]
    create = "CREATE EXTENSION tsindex" if extension else _revision_script(1)
    return _filled("install", format=str(FORMAT), create=create, revisions="\n".join(revisions))


def uninstall_statement() -> str:
    """Return one statement that removes tsindex if the database has it."""
    return _filled("uninstall")


def _filled(name: str, **parts: str) -> str:
    parts |= {"lock": f"PERFORM FROM ({query('install.lock')}) AS held", "is_extension": query("install.is_extension")}
    return re.sub(r"\{(\w+)\}", lambda placeholder: parts[placeholder[1]], query(f"install.{name}"))


def schema_source() -> str:
    """Return every file of sql/, in name order."""
    return "\n".join(path.read_text("utf-8") for path in sorted((SOURCES / "sql").glob("[0-9][0-9]_*.sql")))


def revision_source(number: int) -> str:
    """Return the SQL that turns the format before `number` into that format.

    It is the files of migrations/NNNN in name order. The newest revision also runs sql/, before its files from 50 on.
    """
    paths = sorted((SOURCES / "migrations" / f"{number:04}").glob("*.sql"))
    early = [path.read_text("utf-8") for path in paths if path.name < "50"]
    late = [path.read_text("utf-8") for path in paths if path.name >= "50"]
    return "\n".join([*early, *([schema_source()] if number == FORMAT else []), *late])


def _revision_script(number: int) -> str:
    """Return a revision's SQL together with Alembic's record of it.

    Alembic writes the SQL and does not run it, so that it needs no connection of its own and ends no transaction.
    """
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    directory = ScriptDirectory(SOURCES / "migrations")
    step = MigrationStep.upgrade_from_script(directory.revision_map, directory.get_revision(f"{number:04}"))
    script = io.StringIO()
    context = MigrationContext.configure(
        dialect_name="postgresql",
        dialect_opts={"paramstyle": "named"},
        opts={
            "as_sql": True,
            "output_buffer": script,
            "transactional_ddl": False,
            "starting_rev": f"{number - 1:04}" if number > 1 else None,
            "version_table_schema": "tsindex",
            "fn": lambda *_: [step],
        },
    )
    context.run_migrations(op=Operations(context))
    return script.getvalue()


def extension_folder(session: Session) -> Path:
    """Return where the server looks for an extension's files, on its own machine. Only a superuser may ask."""
    return Path(session.value(query("install.extension_folder")))


def write_extension(folder: Path) -> list[Path]:
    """Write the control file, the install script and the update scripts into a server's `SHAREDIR/extension`."""
    guard = '\\echo Use "CREATE EXTENSION tsindex" to load this file. \\quit'
    scripts = {f"{number - 1}--{number}": revision_source(number) for number in range(2, FORMAT + 1)}
    scripts[str(FORMAT)] = schema_source()
    files = {
        folder / f"tsindex--{versions}.sql": f"{guard}\n{script}\n{query('install.register_for_dump')};\n"
        for versions, script in scripts.items()
    }
    files[folder / "tsindex.control"] = (SOURCES / "sql" / "tsindex.control").read_text("utf-8")
    try:
        for path, text in files.items():
            if not path.exists() or path.read_text("utf-8") != text:
                path.write_text(text, "utf-8")
                path.chmod(0o644)
    except FileNotFoundError:
        raise NotFoundError(f"there is no folder {folder}", "run this on the server's machine") from None
    except OSError as error:
        raise AccessError(
            f"cannot write the extension's files to {folder}: {str(error.strerror).lower()}",
            "run this as the folder's owner, or install without --extension",
        ) from None
    return list(files)
