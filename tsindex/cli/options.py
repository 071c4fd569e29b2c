"""The options that several commands share, and the parsing of their values.

An option has the name of the Python keyword that it sets, and commands pass options on by name. One that is left out
is None and takes the default of the Python call, so defaults are not repeated here.
"""

import csv
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import tsindex
from tsindex.arguments import with_expressions

Command = TypeVar("Command", bound=Callable[..., Any])

_CONNECTION = {
    "db": click.option("--db", metavar="URL", help="PostgreSQL URL. Default: TSINDEX_DB, else the embedded server."),
    "threads": click.option("--threads", type=int, metavar="N", help="Threads to work on. Default: all cores."),
    "cluster": click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler to spread the work over."),
}
# An item of a list, which ends at the first comma that is not in a JSON array.
_LIST_ITEM = re.compile(r'(?:\[(?:"(?:\\.|[^"\\])*"|[^]"])*+\]|[^,])+')
_PICTURES = (".png", ".svg", ".pdf", ".jpg")


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Combine several options into one decorator."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


connection_options = stacked(*_CONNECTION.values())


def connect(arguments: dict[str, Any]) -> "tsindex.Database":
    """Open the database that a command's connection options name, or else those given before the command."""
    earlier = click.get_current_context().obj or {}
    settings = {name: earlier.get(name) if arguments[name] is None else arguments[name] for name in _CONNECTION}
    return tsindex.connect(settings.pop("db"), **settings)


def with_db(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--db`, `--threads` and `--cluster`, and pass the open Database first."""

    @connection_options
    @functools.wraps(command)
    def connected(**arguments: Any) -> None:
        with connect({name: arguments.pop(name) for name in _CONNECTION}) as db:
            command(db, **arguments)

    return connected


def without_none(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given on the command line."""
    return {name: value for name, value in options.items() if value is not None}


def parse_names(
    context: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None
) -> list[str] | None:
    """Parse `--option a,b`, repeated or not. A name that has a comma goes in double quotes, as in CSV."""
    lines = [value] if isinstance(value, str) else value or ()
    return [name for line in csv.reader(lines, skipinitialspace=True) for name in line] or None


def names_option(*declarations: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    return click.option(*declarations, multiple=True, callback=parse_names, metavar="A,B", required=required, help=help)


def _parse_reset(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, None]:
    return dict.fromkeys(name.replace("-", "_") for name in parse_names(context, option, lines) or ())


reset_option = click.option(
    "--reset", multiple=True, callback=_parse_reset, metavar="A,B", help="Settings to return to their defaults."
)


def choice_option(*declarations: str, of: list[str], help: str | None = None) -> Callable[[Command], Command]:
    """Make an option whose first choice is its default."""
    return click.option(*declarations, type=click.Choice(of), default=of[0], show_default=True, help=help)


def parse_keys(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """Parse lists of series keys. A JSON array is one key of several columns, and its commas separate nothing."""
    keys: list[str] = []
    for text in texts:
        if re.search(r"(^|,)\s*\[", text) and text[:1] != '"':
            keys += map(str.strip, _LIST_ITEM.findall(text))
        else:
            keys += parse_names(context, option, text) or [""]
    return keys or None


def keys_option(name: str, *, help: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, callback=parse_keys, metavar="A,B", help=help)


def _check_picture_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Refuse a picture that cannot be saved, before the work is done."""
    if path and path.suffix.lower() not in _PICTURES:
        raise click.BadParameter(f"expected a name that ends in {', '.join(_PICTURES)}, got {path.name!r}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}")
    return path


def plot_option(
    help: str = "Save a picture.", default: str | None = None, *, name: str = "--plot"
) -> Callable[[Command], Command]:
    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option(name, type=kind, default=default, show_default=True, callback=_check_picture_path, help=help)


format_option = choice_option("--format", "output_format", of=["table", "csv", "json"], help="How to print the rows.")
table_option = click.option("--table", metavar="NAME", required=True, help="The table of readings.")

# How a file is read. Data, query and edge files share these.
text_options = stacked(
    click.option("--encoding", metavar="NAME", help="The file's, such as cp1252 or utf-16. Default: UTF-8."),
    click.option("--separator", metavar="CHAR", help="The file's: a character, 'tab' or 'space'. Default: detected."),
    click.option("--header-line", type=int, metavar="N", help="The line of the file's header. Default: detected."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
)
decimal_option = click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark. Default: detected.")


def pop_file_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove `text_options` and `decimal_option` from a command's arguments, and return them as keywords."""
    return {
        name: arguments.pop(name)
        for name in ("encoding", "separator", "header_line", "sheet", "decimal")
        if name in arguments
    }


renamed_key_options = stacked(
    names_option("--series", help="All the series columns, after you have renamed any of them."),
    click.option("--time", metavar="COLUMN", help="The new name of the time column, after you have renamed it."),
)

where_option = click.option("--where", metavar="SQL", help="Read only the rows for which this condition is true.")

time_unit_option = click.option(
    "--time-unit",
    metavar="UNIT",
    help="The time column counts s, ms, us or ns since 1970, or spells times as yyyymmdd, yyyymmddhh and so on.",
)

# How an index or a model reads its table. `with_column_expressions` moves the expressions into their columns.
source_options = stacked(
    click.option(
        "--expression",
        "expressions",
        multiple=True,
        metavar="NAME=SQL",
        help="Gives one of the named columns its values by an SQL expression. May be repeated.",
    ),
    where_option,
    click.option("--metric", metavar="COLUMN", help="In a narrow table, the column that says what a row measures."),
    click.option("--value", metavar="COLUMN", help="In a narrow table, the column that holds the reading."),
    click.option(
        "--row-security", type=click.Choice(["series"]), help="The table's policies show or hide whole series."
    ),
)


def with_column_expressions(settings: dict[str, Any], *roles: str) -> dict[str, Any]:
    """The settings as Python takes them, where the columns in each of `roles` are a mapping if any is an expression."""
    expressions = {}
    listed = {name for role in roles for name in settings.get(role) or ()}
    for text in settings.pop("expressions"):
        name, _, expressions[name] = text.partition("=")
        if name not in listed or not expressions[name]:
            options = " or ".join(f"--{role}" for role in roles)
            raise click.BadParameter(f"expected NAME=SQL with a name from {options}, got {text!r}")
    return settings | {role: with_expressions(settings[role], expressions) for role in roles if settings.get(role)}
