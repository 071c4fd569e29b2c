"""`tsindex model`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tsindex
from tsindex.cli.options import (
    bucket_options,
    names,
    names_option,
    plot_option,
    table_option,
    take_spelling,
    text_options,
    with_db,
)
from tsindex.cli.output import note

if TYPE_CHECKING:
    from tsindex.database import Database


def _groups(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[list[str]]:
    return [names(context, option, text) or [] for text in texts]


def _totals(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for text in texts:
        name, _, members = text.partition("=")
        parts = [
            (part if "=" in part else f"{part}=1").rpartition("=") for part in names(context, option, members) or ()
        ]
        try:
            totals[name] = {member: float(weight) for member, _, weight in parts}
        except ValueError:
            raise click.BadParameter(f"expected NAME=A,B or NAME=A,B=-1, got {text!r}") from None
    return totals


@click.group()
def model() -> None:
    """Create, drop, rebuild or draw a forecast model.

    `tsindex status` lists the models.
    """


@model.command()
@click.argument("name")
@table_option
@names_option("--series", help="The columns that name a series. Leave out if each target column is a series.")
@click.option("--time", metavar="COLUMN", required=True, help="A timestamp, date or number.")
@names_option("--target", required=True, help="The column to forecast, or the columns of a wide table.")
@bucket_options
@click.option("--edges", metavar="FILE", help="A CSV file of parent, child and optionally lag; or 'learn'.")
@click.option(
    "--group",
    "--groups",
    "groups",
    multiple=True,
    callback=_groups,
    metavar="A,B",
    help="Series that move together, with no direction between them. May be repeated.",
)
@names_option("--predictors", help="Other columns that help to forecast the target.")
@click.option(
    "--total",
    "--totals",
    "totals",
    multiple=True,
    callback=_totals,
    metavar="NAME=A,B",
    help="A sum, or with B=-1 a difference. May be repeated.",
)
@click.option("--horizon", type=int, help="Steps ahead that each refresh forecasts. Default: 12.")
@click.option("--level", type=float, help="The probability of the stored intervals. Default: 0.95.")
@click.option("--lateness", metavar="LENGTH", help="How long to wait for a bucket's readings. Default: none.")
@click.option("--replay", metavar="LENGTH", help="How far back a change is replayed. Default: 30 days.")
@click.option("--keep", metavar="LENGTH", help="How long issued forecasts are kept. Default: 7 days.")
@click.option(
    "--component", type=click.Choice(["recursive", "matrix"]), help="The form of a group. Default: recursive."
)
@click.option("--hops", type=int, help="How far along the graph lagged neighbours are taken.")
@click.option("--discount", type=float, help="How slowly coefficients drift.")
@click.option("--variance-discount", type=float, help="How slowly the variance drifts.")
@click.option("--tail-dof", type=float, help="Degrees of freedom of the errors.")
@click.option("--predictor-spline", type=int, help="Basis functions for each predictor's effect.")
@click.option("--share-spline", type=int, help="Basis functions for each parent's share over the day.")
@click.option("--monitor/--no-monitor", default=None, help="Whether to raise alerts and adapt. Default: yes.")
@click.option("--alert-threshold", type=float, help="The log Bayes factor at which the monitor signals.")
@plot_option("Save a picture of the graph.")
@text_options
@with_db
def create(db: "Database", /, name: str, edges: str | None, plot: Path | None, **settings: Any) -> None:
    """Declare a model over a table, and fit it.

    \b
    tsindex model create m60 --table readings --series site --time time --target flow \\
        --step 5min --edges edges.csv --predictors speed --total inflow=a,b
    """
    spelling = take_spelling(settings)
    if edges:
        settings["edges"] = edges if edges == "learn" else tsindex.read_edges(edges, **spelling)
    db.create_model(name, **settings)
    note(f"created model {name}")
    if plot:
        _draw(db, name, plot)


@model.command()
@click.argument("name")
@click.option("--if-exists", is_flag=True, help="Do not fail if there is no such model.")
@with_db
def drop(db: "Database", /, name: str, if_exists: bool) -> None:
    """Drop a model, with its forecasts, alerts and events. Its table stays."""
    db.drop_model(name, if_exists=if_exists)
    note(f"model {name} is gone")


@model.command()
@click.argument("name")
@with_db
def rebuild(db: "Database", /, name: str) -> None:
    """Fit a model afresh to its table as it is now."""
    db.model(name).rebuild()
    note(f"rebuilt model {name}")


@model.command()
@click.argument("name")
@plot_option("Where to save it.", "graph.png")
@with_db
def graph(db: "Database", /, name: str, plot: Path) -> None:
    """Draw a model's graph."""
    _draw(db, name, plot)


def _draw(db: "Database", name: str, file: Path) -> None:
    from tsindex.plots import plot_graph

    edges, groups = db.model(name).graph()
    if edges or groups:
        plot_graph(edges, groups, title=f"The graph of {name}", file=file)
    note(f"saved {file}" if edges or groups else f"model {name} has no edges or groups, so no picture was saved")
