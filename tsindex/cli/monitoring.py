"""The commands for monitoring: `tsindex alerts`, `tsindex episodes` and `tsindex event`."""

from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tsindex.cli.options import format_option, keys_option, with_db
from tsindex.cli.output import note, print_rows
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.database import Database


class _PrintedEpisode(NamedTuple):
    """An episode with only the target's later values, so that it fits on a line."""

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
    rows: Rows[_PrintedEpisode] = Rows(_PrintedEpisode)
    for found in model.episodes((series, time), **options):
        rows.append(_PrintedEpisode(*found[:4], found.after.get(target) or next(iter(found.after.values()))))
    print_rows(rows, output_format)


@click.group()
def event() -> None:
    """Record, list or forget known events, such as closures."""


@event.command()
@click.argument("name", metavar="MODEL")
@click.option("--series", metavar="KEY", required=True, help="Where it happens.")
@click.option("--start", metavar="TIME", required=True, help="When it begins.")
@click.option("--end", metavar="TIME", required=True, help="When it is over.")
@click.option("--factor", default=1.0, show_default=True, help="Multiplies the usual value; 0 is a closure.")
@click.option("--shift", default=0.0, show_default=True, help="Is added after that.")
@click.option("--sd", default=0.0, show_default=True, help="How unsure the effect is.")
@click.option("--label", help="A note for people.")
@with_db
def add(db: "Database", /, name: str, **effect: Any) -> None:
    """Record an event, and refresh the model. Prints the event's id.

    \b
    tsindex event add m60 --series c --start '2024-03-25 22:00' --end '2024-03-26 05:00' --factor 0
    """
    click.echo(db.model(name).add_event(**effect))


@event.command("list")
@click.argument("name", metavar="MODEL")
@format_option
@with_db
def list_events(db: "Database", /, name: str, output_format: str) -> None:
    """List a model's events."""
    print_rows(db.model(name).events(), output_format)


@event.command()
@click.argument("name", metavar="MODEL")
@click.argument("id", type=int)
@with_db
def drop(db: "Database", /, name: str, id: int) -> None:
    """Forget an event, and refresh the model."""
    db.model(name).drop_event(id)
    note(f"event {id} is gone")
