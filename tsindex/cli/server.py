"""The commands that set up a database: `tsindex install`, `uninstall`, `grant`, `revoke`, `psql` and `server`."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tsindex.cli.options import with_db
from tsindex.cli.output import note
from tsindex.errors import AccessError, NotFoundError, TsindexError

if TYPE_CHECKING:
    from tsindex.database import Database, Privilege


def _write_extension(folder: Path) -> None:
    from tsindex.postgres.install import write_extension

    for path in write_extension(folder):
        note(f"wrote {path}")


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
@click.option(
    "--relay",
    metavar="URL",
    help="Let `tsindex serve` answer searches from SQL. Needs dblink, and the URL by which the server reaches itself.",
)
@click.option("--no-relay", is_flag=True, help="Turn the relay off, and forget its URL.")
@with_db
def install(
    db: "Database",
    extension: bool,
    plpython: bool | None,
    python_path: tuple[str, ...],
    relay: str | None,
    no_relay: bool,
) -> None:
    """Add schema tsindex to a database, or upgrade it."""
    from tsindex.postgres.catalog import FORMAT
    from tsindex.postgres.install import extension_folder, installation

    if relay is not None and no_relay:
        raise click.UsageError("give --relay or --no-relay, not both")
    with db.session() as session:
        before = installation(session)
    try:
        changed = db.install(extension=extension)
    except NotFoundError as missing_files:
        try:
            with db.session() as session:
                folder = extension_folder(session)
        except AccessError:
            raise missing_files from None
        _write_extension(folder)
        changed = db.install(extension=extension)
    if not changed:
        note("tsindex is installed already")
    elif before is None:
        note("installed tsindex")
    elif before.format < FORMAT:
        note("upgraded tsindex; run `tsindex refresh`")
    else:
        note("set the rights that a restore had left out; grant your roles their privileges again")
    if plpython or python_path:
        note("checking PL/Python; the first time, this compiles the kernels")
        db.install(plpython=True, python_path=python_path)
        note("searches from SQL use the planner, through PL/Python")
    elif plpython is False:
        db.install(plpython=False)
        note("searches from SQL do not use PL/Python")
    if relay is not None:
        _turn_relay_on(db, relay)
    elif no_relay:
        with _noting_a_kept_role(db):
            db.install(relay=False)
            note("the relay is off")


@contextmanager
def _noting_a_kept_role(db: "Database") -> Iterator[None]:
    """Surround the removal of the relay, and say if it leaves a role that served only the relay."""
    from tsindex.postgres.relay_switch import stored

    relay = None
    # The database may lack tsindex, or have a format without the relay.
    with suppress(TsindexError), db.session() as session:
        relay = stored(session)
    yield
    if relay and (relay.is_ours or not relay.has_rights):
        with db.session() as session:
            if session.fetch("SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = $1::text", relay.role):
                note(f'kept the relay\'s role "{relay.role}"; an administrator can drop it if nothing else uses it')


def _turn_relay_on(db: "Database", url: str) -> None:
    from tsindex.postgres.relay_switch import stored

    db.install(relay=url)
    with db.session() as session:
        relay = stored(session)
    assert relay
    made = ", which was made for it and can only log in" if relay.is_ours else ""
    note(f'the relay is on, as role "{relay.role}"{made}; start `tsindex serve` to answer searches from SQL')
    if relay.has_rights:
        note(
            f'role "{relay.role}" has rights, and no role without any could be made and logged in as, so other roles '
            "will connect anew for each search; it is faster to give the URL of a role that can only log in"
        )


_PRIVILEGES = click.Choice(["refresh", "record", "monitor"])


@click.command()
@click.argument("privilege", type=_PRIVILEGES)
@click.argument("role")
@with_db
def grant(db: "Database", privilege: "Privilege", role: str) -> None:
    """Let a role refresh, record events and patterns, or monitor health."""
    db.grant(privilege, role)
    note(f"granted {privilege} to {role}")


@click.command()
@click.argument("privilege", type=_PRIVILEGES)
@click.argument("role")
@with_db
def revoke(db: "Database", privilege: "Privilege", role: str) -> None:
    """Take back a privilege that `grant` gave."""
    db.revoke(privilege, role)
    note(f"revoked {privilege} from {role}")


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even on a terminal.")
@with_db
def uninstall(db: "Database", yes: bool) -> None:
    """Remove tsindex with every index and model. Your tables stay."""
    if sys.stdin.isatty() and not yes and not click.confirm("Drop every index, model and stored forecast?", err=True):
        raise click.Abort
    with _noting_a_kept_role(db):
        note("removed tsindex" if db.uninstall() else "tsindex is not installed")


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("psql_arguments", nargs=-1, type=click.UNPROCESSED)
@with_db
def psql(db: "Database", psql_arguments: tuple[str, ...]) -> None:
    """Open psql on the database. Other arguments are passed on to it."""
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    from tsindex.postgres.embedded import program_folders

    program = shutil.which("psql") or shutil.which("psql", path=os.pathsep.join(map(str, program_folders())))
    if not program:
        raise NotFoundError("there is no psql on PATH", "install it, or tsindex with its `embedded` extra")
    settings = conninfo_to_dict(db.url or "")
    # Other users of the machine can read a command line, so the password goes in the environment.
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
        note("TSINDEX_DB is set, so other commands use that database and not this one")


@server.command()
def stop() -> None:
    """Stop it. Its data stays, and the next command starts it again."""
    from tsindex.postgres import embedded

    note(f"{'stopped the' if embedded.stop() else 'there is no running'} server in {embedded.home()}")
