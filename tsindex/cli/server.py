"""`tsindex psql` and `tsindex server`."""

import os
import shutil
from typing import TYPE_CHECKING

import click

from tsindex.cli import output
from tsindex.cli.options import with_db
from tsindex.errors import NotFoundError

if TYPE_CHECKING:
    from tsindex.database import Database


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("psql_arguments", nargs=-1, type=click.UNPROCESSED)
@with_db
def psql(db: "Database", psql_arguments: tuple[str, ...]) -> None:
    """Open psql on the database. Other arguments are passed on to it."""
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    from tsindex.postgres.embedded_programs import program_folders

    program = shutil.which("psql") or shutil.which("psql", path=os.pathsep.join(map(str, program_folders())))
    if not program:
        raise NotFoundError("there is no psql on PATH", "install it, or tsindex with its `embedded` extra")
    settings = conninfo_to_dict(db.url or "")
    # Other users can read a command line.
    secret = {"PGPASSWORD": str(settings.pop("password"))} if "password" in settings else {}
    db.close()
    os.execve(program, [program, f"--dbname={make_conninfo('', **settings)}", *psql_arguments], os.environ | secret)


@click.group()
def server() -> None:
    """Start or stop the embedded server.

    Its files are under TSINDEX_HOME.
    """


@server.command()
def start() -> None:
    """Start it unless it is running, and print its URL."""
    from tsindex.postgres import embedded

    click.echo(embedded.start())
    if os.environ.get("TSINDEX_DB"):
        output.note("TSINDEX_DB is set, so other commands use that database and not this one")


@server.command()
def stop() -> None:
    """Stop it. Its data stays, and the next command starts it again."""
    from tsindex.postgres import embedded

    output.note(f"{'stopped the' if embedded.stop() else 'there is no running'} server in {embedded.home()}")
