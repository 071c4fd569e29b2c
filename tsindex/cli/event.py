"""`tsindex event`."""

from typing import TYPE_CHECKING, Any

import click

from tsindex.cli.options import format_option, with_db
from tsindex.cli.output import note, print_rows

if TYPE_CHECKING:
    from tsindex.database import Database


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
