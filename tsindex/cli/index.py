"""`tsindex index`."""

import warnings
from typing import TYPE_CHECKING, Any

import click

from tsindex.cli.options import choice_option, names_option, table_option, with_db
from tsindex.cli.output import note

if TYPE_CHECKING:
    from tsindex.database import Database


@click.group()
def index() -> None:
    """Create, drop or rebuild an index for search.

    `tsindex status` lists the indexes.
    """


@index.command()
@click.argument("name")
@table_option
@names_option("--series", help="The columns that name a series. Leave out if the table has only one.")
@click.option("--time", metavar="COLUMN", help="A timestamp, date or number. Leave out if each row holds arrays.")
@names_option("--channels", required=True, help="The columns to compare.")
@click.option(
    "--match",
    type=click.Choice(["series", "windows"]),
    help="Compare whole series, such as gestures, or find a pattern inside long ones. Default: series.",
)
@choice_option(
    "--normalize",
    of=["channel", "zscore", "none"],
    help="Divide each channel by its deviation over the table, or standardise each series or window.",
)
@click.option("--radius", type=int, help="Steps of warping allowed. Default: a tenth of the query's length.")
@click.option("--step", metavar="LENGTH", help="Average readings into buckets, such as 5min.")
@click.option("--max-gap", metavar="LENGTH", help="The longest jump in time within a window. Default: 5 spacings.")
@with_db
def create(db: "Database", /, name: str, **settings: Any) -> None:
    """Index a table, and build the index.

    \b
    tsindex index create traffic --table readings --series site --time time \\
        --channels flow,speed --match windows
    """
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        db.create_index(name, **settings)
    note(f"created index {name}")
    for doubt in doubts:
        note(str(doubt.message))


@index.command()
@click.argument("name")
@click.option("--if-exists", is_flag=True, help="Do not fail if there is no such index.")
@with_db
def drop(db: "Database", /, name: str, if_exists: bool) -> None:
    """Drop an index. Its table stays."""
    db.drop_index(name, if_exists=if_exists)
    note(f"index {name} is gone")


@index.command()
@click.argument("name")
@with_db
def rebuild(db: "Database", /, name: str) -> None:
    """Build an index afresh, and measure its channels again."""
    db.index(name).rebuild()
    note(f"rebuilt index {name}")
