"""The commands for search by shape: `tsindex index`, `search`, `discords`, `motifs` and `pattern`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tsindex
from tsindex.cli.options import (
    decimal_option,
    format_option,
    keys_option,
    names_option,
    parse_names,
    plot_option,
    pop_file_options,
    renamed_key_options,
    reset_option,
    source_options,
    stacked,
    table_option,
    text_options,
    time_unit_option,
    with_column_expressions,
    with_db,
    without_none,
)
from tsindex.cli.output import note, print_rows
from tsindex.errors import NotFoundError
from tsindex.normalisations import NORMALISATIONS

if TYPE_CHECKING:
    from tsindex.database import Database
    from tsindex.search.index import Index

_LIMITING_OPTIONS = ("among", "since", "until", "starts_between", "weekdays", "max_distance")
_STRETCH_OPTIONS = ("series", "start", "end", "length")


def _parse_channel_numbers(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[float] | dict[str, float] | None:
    parts = [part.rpartition("=") for part in parse_names(context, option, text) or ()]
    try:
        if any(equals for _, equals, _ in parts):
            return {channel: float(weight) for channel, _, weight in parts}
        return [float(weight) for _, _, weight in parts] or None
    except ValueError:
        raise click.BadParameter(f"expected numbers such as 1,0 or speed=2, got {text!r}") from None


def _parse_weekdays(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(day) for day in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected numbers such as 1,2,3,4,5, got {text!r}") from None


# The settings of an index. Each is passed on as the keyword of its name, so a new one needs only a line here.
index_options = stacked(
    click.option(
        "--match",
        type=click.Choice(["series", "windows"]),
        help="Compare whole series, such as gestures, or find a pattern inside long ones. Default: series.",
    ),
    click.option(
        "--normalize",
        type=click.Choice(list(NORMALISATIONS)),
        help="By default each channel is divided by its deviation over the table. See the manual for the others.",
    ),
    click.option("--radius", type=int, help="Steps of warping allowed. Default: a tenth of the query's length."),
    click.option("--step", metavar="LENGTH", help="Average readings into buckets, such as 5min."),
    click.option(
        "--max-gap",
        metavar="LENGTH",
        help="The longest jump in time within a window. Default: 5 times each series' spacing.",
    ),
    click.option(
        "--scale",
        callback=_parse_channel_numbers,
        metavar="S,S",
        help="What to divide each channel by, or by name: flow=100,speed=10. Default: its deviation.",
    ),
    source_options,
)


# How distances are measured. These are passed on by name too.
distance_options = stacked(
    click.option("--radius", type=int, help="Steps of warping allowed. Default: the index's."),
    click.option(
        "--band",
        type=click.Choice(["sakoe_chiba", "itakura"]),
        help="Limits the warping. Default: sakoe_chiba.",
    ),
    click.option("--slope", type=float, help="The steepest slope of the Itakura band. Default: 2."),
    click.option("-p", "--p", type=float, help="The Minkowski exponent. Default: 2."),
    click.option(
        "--weights", callback=_parse_channel_numbers, metavar="W,W", help="One for each channel, or by name: speed=2."
    ),
    names_option("--channels", help="Compare only these channels."),
)


# Which candidates are searched.
filter_options = stacked(
    keys_option("--among", help="Search only these series."),
    click.option("--since", metavar="TIME", help="Search only from this time."),
    click.option("--until", metavar="TIME", help="Search only up to this time."),
    names_option("--starts-between", help="A match starts between two times of day, such as 05:30,06:30."),
    click.option(
        "--weekdays", callback=_parse_weekdays, metavar="N,N", help="A match starts on these days. Monday is 1."
    ),
    click.option("--timezone", metavar="ZONE", help="The zone of those two options. Default: the session's."),
)


# The query: a file, or a stored stretch. `_read_query` takes these out of a command's options.
query_options = stacked(
    click.argument("file", metavar="[QUERY]", required=False),
    click.option(
        "--series", metavar="KEY", help="Query with a stretch of this series. Several columns: '[\"M1\", 2]'."
    ),
    click.option("--start", metavar="TIME", help="The stretch's first time."),
    click.option("--end", metavar="TIME", help="Its last time."),
    click.option("--length", type=int, help="Its number of rows: from --start, up to --end, or the latest."),
    text_options,
    decimal_option,
)
overlap_option = click.option(
    "--overlap", type=float, help="The share of their rows that matches may have in common. Default: 0."
)

record_plot_options = stacked(
    plot_option("Save a picture of where the results lie in their series.", name="--plot-record"),
    names_option("--show", help="The channels to draw. Default: all, up to twelve."),
)


def _read_query(db: "Database", index_name: str, options: dict[str, Any]) -> tuple["Index", Any]:
    file, file_options = options.pop("file"), pop_file_options(options)
    stretch = {option: options.pop(option) for option in _STRETCH_OPTIONS}
    if (file is not None) == any(value is not None for value in stretch.values()):
        raise click.UsageError("give either a QUERY file or a stored stretch (--series, --start, --end, --length)")
    index, channels = db.index(index_name), options["channels"]
    _note_unknown_series(index, options["among"], channels)
    if file is None:
        return index, index.stretch(**stretch, channels=channels)
    return index, tsindex.read_query(file, channels or index.channels, time=index.definition.time, **file_options)


@click.group()
def index() -> None:
    """Create, alter, drop or rebuild an index for search.

    `tsindex status` lists the indexes.
    """


@index.command()
@click.argument("name")
@table_option
@names_option("--series", help="The columns that name a series. Leave out if the table has only one.")
@click.option("--time", metavar="COLUMN", help="A timestamp, date or number. Leave out if each row holds arrays.")
@names_option("--channels", required=True, help="The columns to compare.")
@time_unit_option
@index_options
@with_db
def create(db: "Database", /, name: str, **settings: Any) -> None:
    """Index a table, and build the index.

    \b
    tsindex index create traffic --table readings --series site --time time \\
        --channels flow,speed --match windows
    """
    db.create_index(name, **without_none(with_column_expressions(settings, "channels")))
    note(f"created index {name}")


@index.command()
@click.argument("name")
@names_option("--channels", help="The columns to compare.")
@renamed_key_options
@index_options
@reset_option
@with_db
def alter(db: "Database", /, name: str, reset: dict[str, None], **settings: Any) -> None:
    """Change the given settings of an index, and keep its patterns.

    \b
    tsindex index alter traffic --radius 8 --reset max-gap
    """
    db.alter_index(name, **reset | without_none(with_column_expressions(settings, "channels")))
    note(f"altered index {name}")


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


@click.command()
@click.argument("name", metavar="INDEX")
@query_options
@click.option("-k", "--k", type=int, help="How many matches. Default: 10, or all within --max-distance.")
@click.option("--max-distance", type=float, help="The greatest distance of a match.")
@overlap_option
@distance_options
@filter_options
@click.option("--explain", is_flag=True, help="Print the candidates and time at each stage, not the matches.")
@format_option
@plot_option("Save a picture of the best matches over the query.")
@record_plot_options
@with_db
def search(db: "Database", /, name: str, explain: bool, output_format: str, plot: Path | None, **options: Any) -> None:
    """Find the nearest matches to a query.

    QUERY is a CSV or Parquet file, or - for standard input, with a row for each step and a column for each channel.
    Or name a stored stretch, which is then left out of the answer.

    \b
    tsindex search traffic jam.csv -k 5 --plot matches.png
    tsindex search traffic --series a --start '2024-03-05 08:00' --length 24
    """
    record_plot, show = options.pop("plot_record"), options.pop("show")
    if explain and (plot or record_plot):
        raise click.UsageError("give either --explain or --plot")
    index, query = _read_query(db, name, options)
    if explain:
        print_rows(index.explain(query, **options), output_format)
        return
    matches = index.nearest(query, **options)
    print_rows(matches, output_format)
    if index.definition.match == "series" and any(
        len(index.stretch(match, channels=options["channels"])) >= 10 * len(query) for match in matches[:10]
    ):
        note("this index compares whole series; to find a pattern inside long ones, create it with --match windows")
    if not matches:
        limits = [limit for limit in _LIMITING_OPTIONS if options[limit] is not None]
        check = ", ".join(f"--{limit.replace('_', '-')}" for limit in limits) or "the query's length and the table"
        note(f"there are no matches{', so no picture was saved' if plot or record_plot else ''}; check {check}")
        return
    if plot:
        from tsindex.plots import plot_matches

        plot_matches(index, query, matches, title=f"Nearest matches in {name}", file=plot, show=show, **options)
        note(f"saved {plot}")
    _plot_record(index, matches, "matches", record_plot, show)


def _plot_record(index: "Index", results: Any, things: str, file: Path | None, show: list[str] | None) -> None:
    if file:
        from tsindex.plots import plot_record

        plot_record(index, results, title=f"Where the {things} lie in {index.name}", file=file, show=show)
        note(f"saved {file}")


discovery_options = stacked(
    click.argument("name", metavar="INDEX"),
    click.option("--length", type=int, help="The rows in a window. Leave out for an index of whole series."),
    click.option("-k", "--k", type=int, help="How many results. Default: 3."),
    click.option("--within-series", is_flag=True, help="Compare a window only with others of its own series."),
    distance_options,
    filter_options,
    format_option,
    plot_option("Save a picture of the first results over their neighbours."),
    record_plot_options,
)


@click.command()
@discovery_options
@with_db
def discords(db: "Database", /, name: str, **options: Any) -> None:
    """Find the most unusual windows or series.

    These are the ones that are farthest from their nearest neighbours.

    \b
    tsindex discords traffic --length 24 --plot discords.png
    """
    _discover(db.index(name), "discords", **options)


@click.command()
@discovery_options
@click.option("--max-distance", type=float, help="The greatest distance of a pair. Without --k, print all within it.")
@with_db
def motifs(db: "Database", /, name: str, **options: Any) -> None:
    """Find the closest pairs of windows or series.

    \b
    tsindex motifs traffic --length 24 --within-series
    """
    _discover(db.index(name), "motifs", **options)


def _discover(index: "Index", kind: str, output_format: str, plot: Path | None, **options: Any) -> None:
    record_plot, show = options.pop("plot_record"), options.pop("show")
    _note_unknown_series(index, options["among"], options["channels"])
    found = getattr(index, kind)(**options)
    print_rows(found, output_format)
    if not found:
        unsaved = ", so no picture was saved" if plot or record_plot else ""
        note(f"there are no {kind}{unsaved}; check --length and the filters")
        return
    if plot:
        from tsindex.plots import plot_discoveries

        plot_discoveries(index, found, title=f"{kind.capitalize()} in {index.name}", file=plot, show=show, **options)
        note(f"saved {plot}")
    _plot_record(index, found, kind, record_plot, show)


@click.group()
def pattern() -> None:
    """Add, drop or list standing patterns.

    Each refresh records their matches, as occurrences.
    """


@pattern.command("add")
@click.argument("index_name", metavar="INDEX")
@click.argument("name")
@query_options
@click.option("--max-distance", type=float, required=True, help="The greatest distance of an occurrence.")
@overlap_option
@distance_options
@filter_options
@with_db
def add_pattern(db: "Database", /, index_name: str, name: str, **options: Any) -> None:
    """Save a search, from a QUERY file or a stored stretch.

    \b
    tsindex pattern add traffic jam jam.csv --max-distance 2.5
    """
    index, query = _read_query(db, index_name, options)
    index.add_pattern(name, query, **options)
    note(f"added pattern {name}; the next refresh finds its occurrences")


@pattern.command("drop")
@click.argument("index_name", metavar="INDEX")
@click.argument("name")
@click.option("--if-exists", is_flag=True, help="Do not fail if there is no such pattern.")
@with_db
def drop_pattern(db: "Database", /, index_name: str, name: str, if_exists: bool) -> None:
    """Drop a pattern and its occurrences."""
    db.index(index_name).drop_pattern(name, if_exists=if_exists)
    note(f"pattern {name} is gone")


@pattern.command("list")
@click.argument("index_name", metavar="INDEX")
@format_option
@with_db
def list_patterns(db: "Database", /, index_name: str, output_format: str) -> None:
    """List the patterns of an index."""
    print_rows(db.index(index_name).patterns(), output_format)


@pattern.command()
@click.argument("index_name", metavar="INDEX")
@click.argument("name", required=False)
@format_option
@with_db
def occurrences(db: "Database", /, index_name: str, name: str | None, output_format: str) -> None:
    """List the occurrences of one pattern, or of all, as of the last refresh."""
    print_rows(db.index(index_name).occurrences(name), output_format)


def _note_unknown_series(index: "Index", among: list[str] | None, channels: list[str] | None) -> None:
    """Name each series that has no rows. A search ignores those, but here one is probably a typing mistake."""
    for key in among or ():
        try:
            index.stretch(key, length=1, channels=channels)
        except NotFoundError as error:
            note(f"--among: {error}")
