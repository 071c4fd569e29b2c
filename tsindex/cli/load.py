"""`tsindex load`, which makes a table from a file."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from tsindex.cli.options import choice_option, decimal_option, names_option, text_options, with_db
from tsindex.cli.output import counted, note

if TYPE_CHECKING:
    from tsindex.database import Database

_SHOWN_COLUMNS = 12


def _parse_formats(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"expected COLUMN=FORMAT, got {wrong[0]!r}")
    return dict(pair.rsplit("=", 1) for pair in pairs)


@click.command()
@click.argument("file")
@click.argument("table", required=False)
@choice_option("--if-exists", of=["fail", "append", "replace"], help="What to do when there is such a table.")
@choice_option(
    "--duplicates", of=["fail", "skip", "keep"], help="What to do with appended rows that the table already has."
)
@names_option("--unpivot", help="Make a wide file long: keep these columns, and take each other one as a series.")
@names_option("--into", help="Names for the two columns that --unpivot makes. Default: series,value.")
@names_option("--date-and-time", help="Join a column of dates and one of times of day, under the second's name.")
@click.option("--round-times", is_flag=True, help="Let times that are under a microsecond apart become equal.")
@text_options
@decimal_option
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/24. Default: detected.")
@click.option(
    "--time-format",
    multiple=True,
    callback=_parse_formats,
    metavar="COLUMN=FORMAT",
    help="A strptime format, or unix, unix_ms, unix_us, unix_ns or excel.",
)
@names_option("--columns", help="Names for a file with no header.")
@names_option("--text", help="Columns to keep as text.")
@click.option("--missing", multiple=True, metavar="VALUE", help="Another spelling of a missing value. May be repeated.")
@with_db
def load(db: "Database", /, file: str, table: str | None, **options: Any) -> None:
    """Load a CSV, Parquet or Excel file into a table.

    FILE may be compressed (.gz, .bz2, .xz), or - for standard input. TABLE defaults to the file's name.
    A load that fails changes nothing.
    """
    if file == "-" and not table:
        raise click.UsageError("standard input needs a TABLE")
    table = table or PurePath(file).name.partition(".")[0]
    rows = db.load(file, table, **options)
    columns = [f"{name} {kind}" for name, kind in db.columns(table).items()]
    more = f" and {len(columns) - _SHOWN_COLUMNS:,} more" if len(columns) > _SHOWN_COLUMNS else ""
    note(f"loaded {counted(rows, 'row')} into {table} ({', '.join(columns[:_SHOWN_COLUMNS])}{more})")
