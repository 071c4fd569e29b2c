"""The commands for monitoring: incidents, alerts, similar episodes and known events."""

import json
from time import sleep
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tsindex.arguments import key_text
from tsindex.cli.options import format_option, keys_option, stacked, with_db
from tsindex.cli.output import csv_printer, note, print_rows
from tsindex.cli.refresh import until_stopped
from tsindex.errors import ServerError
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.database import Database

_RECONNECT_SECONDS = 2


class _PrintedEpisode(NamedTuple):
    """An episode with only the target's later values, so that it fits on a line."""

    series: Any
    start: Any
    end: Any
    distance: float
    after: list[float]


class _PrintedNotification(NamedTuple):
    """The fields that incidents and occurrences share. An occurrence's `kind` is its pattern."""

    type: str
    name: str
    id: int
    event: str
    severity: str | None
    series: str | None
    kind: str | None
    time: Any


_filter_options = stacked(
    click.option("--since", metavar="TIME", help="Only from this time."),
    click.option("--until", metavar="TIME", help="Only up to this time."),
    keys_option("--series", help="Only at these series."),
)
_incident_arguments = stacked(click.argument("name", metavar="MODEL"), click.argument("id", type=int))


@click.command()
@click.argument("name", metavar="MODEL")
@_filter_options
@click.option("--severity", type=click.Choice(["minor", "major", "sensor"]), help="Only of this severity.")
@click.option("--open-only", is_flag=True, help="Only those that have not closed.")
@format_option
@with_db
def incidents(db: "Database", /, name: str, output_format: str, **options: Any) -> None:
    """List incidents: alerts grouped, and ranked by size and duration."""
    print_rows(db.model(name).incidents(**options), output_format)


@click.command()
@_incident_arguments
@with_db
def acknowledge(db: "Database", /, name: str, id: int) -> None:
    """Record that you are dealing with an incident."""
    db.model(name).acknowledge(id)
    note(f"incident {id} is acknowledged")


@click.command()
@_incident_arguments
@click.option("--duration", metavar="LENGTH", help="Mute its whole series for this long, such as '2 days'.")
@with_db
def mute(db: "Database", /, name: str, id: int, duration: str | None) -> None:
    """Stop the notifications of an incident."""
    db.model(name).mute(id, duration)
    note(f"incident {id} is muted")


@click.command()
@_incident_arguments
@with_db
def unmute(db: "Database", /, name: str, id: int) -> None:
    """End the mute of an incident and of its series."""
    db.model(name).unmute(id)
    note(f"incident {id} is not muted")


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@_filter_options
@click.option("--follow", is_flag=True, help="Print each notification of an incident or an occurrence, until stopped.")
@format_option
@with_db
def alerts(db: "Database", /, name: str | None, follow: bool, output_format: str, **options: Any) -> None:
    """List outliers, lasting changes, and faulty or silent sensors.

    With --follow, MODEL may also name an index, or be left out to follow them all.
    """
    if not follow:
        if name is None:
            raise click.UsageError("name a model, or give --follow")
        print_rows(db.model(name).alerts(**options), output_format)
    elif options["since"] or options["until"]:
        raise click.UsageError("--follow takes no --since or --until")
    else:
        _follow(db, name, options["series"], output_format)


def _comparable(key: str) -> str:
    """Write a key of several columns in one way, whether or not its numbers are quoted."""
    try:
        return key_text(json.loads(key, parse_int=str, parse_float=str)) if key[:1] == "[" else key
    except ValueError:
        return key


def _follow(db: "Database", name: str | None, series: list[str] | None, output_format: str) -> None:
    from tsindex.postgres.notifications import Follower, check_followed

    with db.session() as session:
        check_followed(session, name)
    wanted = set(map(_comparable, series or ()))
    print_csv = csv_printer(_PrintedNotification) if output_format == "csv" else None

    def write(body: dict[str, Any]) -> None:
        owner, kind = body.get("model") or body["index"], body.get("kind", body.get("pattern"))
        time = body.get("closed_at") if body["event"] == "closed" else body.get("opened_at", body.get("start"))
        row = _PrintedNotification(
            body["type"], owner, body["id"], body["event"], body.get("severity"), body["series"], kind, time
        )
        if name not in (None, row.name) or (
            wanted and row.series is not None and _comparable(row.series) not in wanted
        ):
            return
        if output_format == "json":
            click.echo(json.dumps(body, ensure_ascii=False))
        elif print_csv:
            print_csv(row)
        else:
            click.echo(Rows(_PrintedNotification, [row]).table().splitlines()[1].strip())

    follower = Follower()
    with until_stopped():
        while True:
            try:
                with db.session() as session:
                    for body in follower.follow(session, on_start=lambda: note("waiting for notifications")):
                        write(body)
            except ServerError as error:
                note(f"error: {error}")
                sleep(_RECONNECT_SECONDS)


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
    """Add, list or drop known events, such as closures."""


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
    """Drop an event, and refresh the model."""
    db.model(name).drop_event(id)
    note(f"event {id} is gone")
