"""`tsindex alerts` and `tsindex episodes`."""

from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tsindex.cli.options import format_option, keys_option, with_db
from tsindex.cli.output import print_rows
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.database import Database


class _Episode(NamedTuple):
    series: Any
    start: Any
    end: Any
    distance: float
    after: list[float]


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--since", metavar="TIME", help="Only from this time.")
@click.option("--until", metavar="TIME", help="Only up to this time.")
@keys_option("--series", help="Only at these series.")
@format_option
@with_db
def alerts(db: "Database", /, name: str, output_format: str, **options: Any) -> None:
    """List outliers, lasting changes, and faulty or silent sensors."""
    print_rows(db.model(name).alerts(**options), output_format)


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--series", metavar="KEY", required=True, help="The alert's series.")
@click.option("--time", metavar="TIME", required=True, help="The alert's time.")
@click.option("-k", "--k", default=5, show_default=True, help="How many episodes.")
@click.option("--index", metavar="NAME", help="Default: an index of windows over the model's table.")
@click.option("--length", default=12, show_default=True, help="Rows up to the alert to compare.")
@click.option("--after", default=12, show_default=True, help="Rows to show after each episode.")
@keys_option("--among", help="Search only these series.")
@format_option
@with_db
def episodes(db: "Database", /, name: str, series: str, time: str, output_format: str, **options: Any) -> None:
    """Find past episodes like an alert, and what followed each.

    This needs an index with --match windows over the model's table.
    """
    model = db.model(name)
    target = model.definition.target[0] if model.definition.series else series
    rows: Rows[_Episode] = Rows(_Episode)
    for found in model.episodes((series, time), **options):
        rows.append(_Episode(*found[:4], found.after.get(target) or next(iter(found.after.values()))))
    print_rows(rows, output_format)
