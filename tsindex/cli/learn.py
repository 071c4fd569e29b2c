"""`tsindex learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tsindex
from tsindex.cli.options import (
    bucket_options,
    format_option,
    names_option,
    plot_option,
    table_option,
    take_spelling,
    text_options,
    with_db,
)
from tsindex.cli.output import note, print_rows

if TYPE_CHECKING:
    from tsindex.database import Database


@click.command()
@table_option
@names_option("--series", help="The column that names the series. Omit it for a table with one column a series.")
@click.option("--time", required=True, metavar="COLUMN", help="A timestamp, date or number.")
@names_option("--target", help="The column of values, or each series' column. Default: all other numeric columns.")
@names_option("--replicate", help="The column that tells repeated experiments apart. No lag crosses them.")
@bucket_options
@click.option("--since", metavar="TIME", help="The first time to learn from.")
@click.option("--until", metavar="TIME", help="The last time to learn from.")
@click.option("--lags", type=int, default=1, show_default=True, help="The longest lag of an edge; 0 for none.")
@click.option("--max-parents", type=int, default=4, show_default=True, help="Same-time parents of one series.")
@click.option("--penalty", type=float, default=0.0, help="More log odds against each edge: higher gives fewer.")
@click.option("--require", metavar="FILE", help="Edges to keep whatever the data say: parent,child[,lag].")
@click.option("--forbid", metavar="FILE", help="Edges to leave out: at every lag, unless the file has lagged ones.")
@text_options
@click.option("--ranking", is_flag=True, help="Print every possible lagged edge, best first, instead of the graph.")
@format_option
@plot_option("Save a picture of the graph.")
@with_db
def learn(db: "Database", /, ranking: bool, output_format: str, plot: Path | None, **options: Any) -> None:
    """Learn which series drive which.

    With --format csv the output is an edges file, groups included, for `tsindex model create --edges`.
    """
    spelling = take_spelling(options)
    for rule in "require", "forbid":
        options[rule] = tsindex.read_edges(options[rule], **spelling) if options[rule] else ()
    if not any(lag for _, _, lag in options["forbid"]):
        options["forbid"] = [edge[:2] for edge in options["forbid"]]
    graph = db.learn_graph(
        **{name: value for name, value in options.items() if value is not None}, rank=ranking or None
    )
    print_rows(graph.ranking if ranking else graph, output_format)
    note(f"{len(graph):,} edges and {len(graph.groups):,} groups among {len(graph.series):,} series")
    if graph.ranked and not ranking:
        note("few times in a row leave much in doubt; --ranking lists every lagged edge with its stability")
    if plot:
        from tsindex.plots import plot_graph

        plot_graph(graph, graph.groups, title=f"The graph learned from {options['table']}", file=plot)
        note(f"saved {plot}")
