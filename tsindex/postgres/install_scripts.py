"""The scripts made from sql/: migrations for a plain install, and the extension's files."""

import io
from pathlib import Path

from tsindex.errors import AccessError, NotFoundError
from tsindex.postgres.format import FORMAT
from tsindex.postgres.session import query

_PACKAGE = Path(__file__).parents[1]
# A wheel carries sql/ and migrations/ inside the package; a checkout has them beside it.
SOURCES = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent


def schema_source() -> str:
    """Every file of sql/, in name order."""
    return "\n".join(path.read_text("utf-8") for path in sorted((SOURCES / "sql").glob("[0-9][0-9]_*.sql")))


def revision_source(number: int) -> str:
    """The SQL that turns the format before `number` into that format.

    It is the files of migrations/NNNN in name order. The newest revision also runs sql/, before its files from 50 on.
    """
    paths = sorted((SOURCES / "migrations" / f"{number:04}").glob("*.sql"))
    early = [path.read_text("utf-8") for path in paths if path.name < "50"]
    late = [path.read_text("utf-8") for path in paths if path.name >= "50"]
    return "\n".join([*early, schema_source() if number == FORMAT else "", *late])


def migration_script(installed: int | None = None) -> str:
    """The SQL of the revisions after format `installed`, for a database in which schema tsindex exists.

    Alembic writes the SQL and does not run it, so that it needs no connection of its own and ends no transaction.
    """
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    directory = ScriptDirectory(SOURCES / "migrations")
    current = f"{installed:04}" if installed else None
    pending = reversed(list(directory.iterate_revisions("head", current)))
    script = io.StringIO()
    context = MigrationContext.configure(
        dialect_name="postgresql",
        dialect_opts={"paramstyle": "named"},
        opts={
            "as_sql": True,
            "output_buffer": script,
            "transactional_ddl": False,
            "starting_rev": current,
            "version_table_schema": "tsindex",
            "fn": lambda *_: [MigrationStep.upgrade_from_script(directory.revision_map, step) for step in pending],
        },
    )
    context.run_migrations(op=Operations(context))
    return script.getvalue()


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
