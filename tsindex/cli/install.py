"""`tsindex install` and `tsindex uninstall`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tsindex.cli import output
from tsindex.cli.options import with_db
from tsindex.errors import NotFoundError

if TYPE_CHECKING:
    from tsindex.database import Database


def _write_extension(folder: Path) -> None:
    from tsindex.postgres.install_scripts import write_extension

    for path in write_extension(folder):
        output.note(f"wrote {path}")


def _only_write_extension(context: click.Context, option: click.Parameter, folder: Path | None) -> None:
    if folder:
        _write_extension(folder)
        context.exit()


@click.command()
@click.option("--extension", is_flag=True, help="Use CREATE EXTENSION, and write its files if the server lacks them.")
@click.option(
    "--extension-files",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_only_write_extension,
    expose_value=False,
    metavar="FOLDER",
    help="Only write the extension's files to this folder. Needs no server.",
)
@click.option(
    "--plpython/--no-plpython",
    default=None,
    help="Run searches from SQL with the fast planner, and check that it works. Needs a superuser and PL/Python.",
)
@click.option(
    "--python-path",
    multiple=True,
    metavar="FOLDER",
    help="A folder on the server from which PL/Python imports tsindex. Default: this command's own.",
)
@with_db
def install(db: "Database", extension: bool, plpython: bool | None, python_path: tuple[str, ...]) -> None:
    """Add schema tsindex to a database, or upgrade it."""
    from tsindex.postgres.install import extension_folder

    try:
        changed = db.install(extension=extension)
    except NotFoundError:
        with db.session() as session:
            _write_extension(extension_folder(session))
        changed = db.install(extension=extension)
    output.note("installed tsindex" if changed else "tsindex is installed already")
    if plpython or python_path:
        output.note("checking PL/Python; the first time, this compiles the kernels")
        db.install(plpython=True, python_path=python_path)
        output.note("searches from SQL use the planner, through PL/Python")
    elif plpython is False:
        db.install(plpython=False)
        output.note("searches from SQL use the PL/pgSQL scan")


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even on a terminal.")
@with_db
def uninstall(db: "Database", yes: bool) -> None:
    """Remove tsindex with every index and model. Your tables stay."""
    if sys.stdin.isatty() and not yes and not click.confirm("Drop every index, model and stored forecast?", err=True):
        raise click.Abort
    output.note("removed tsindex" if db.uninstall() else "tsindex is not installed")
