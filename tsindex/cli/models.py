"""The commands that make forecast models: `tsindex model` and `tsindex learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tsindex
from tsindex.cli.options import (
    format_option,
    names_option,
    parse_keys,
    plot_option,
    pop_file_options,
    renamed_key_options,
    reset_option,
    source_options,
    stacked,
    table_option,
    text_options,
    time_unit_option,
    where_option,
    with_column_expressions,
    with_db,
    without_none,
)
from tsindex.cli.output import counted, note, print_rows

if TYPE_CHECKING:
    from tsindex.database import Database


def _parse_groups(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[list[str]] | None:
    return [parse_keys(context, option, (text,)) or [] for text in texts] or None


def _parse_totals(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, dict[str, float]] | None:
    totals: dict[str, dict[str, float]] = {}
    for text in texts:
        name, _, members = text.partition("=")
        parts = [
            (part if "=" in part else f"{part}=1").rpartition("=")
            for part in (members and parse_keys(context, option, (members,))) or ()
        ]
        try:
            totals[name] = {member: float(weight) for member, _, weight in parts}
        except ValueError:
            raise click.BadParameter(f"expected NAME=A,B or NAME=A,B=-1, got {text!r}") from None
    return totals or None


def _parse_bounds(context: click.Context, option: click.Parameter, text: str | None) -> list[float | None] | None:
    try:
        return None if text is None else [float(end) if end.strip() else None for end in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected LOW,HIGH, where either may be empty, got {text!r}") from None


# How readings become buckets and seasons. A model and the learning of its graph share these.
bucket_options = stacked(
    click.option(
        "--step", metavar="LENGTH", help="The length of a bucket, such as 5min. Default: the readings' spacing."
    ),
    click.option(
        "--aggregate",
        type=click.Choice(["mean", "sum", "min", "max", "last", "increase"]),
        help="Of the readings in a bucket. Default: mean.",
    ),
    click.option(
        "--empty",
        type=click.Choice(["zero", "missing"]),
        help="What a summed bucket with no row is. Default: each series' past decides.",
    ),
    click.option("--timezone", metavar="ZONE", help="The local clock, such as Europe/London. Default: UTC."),
    click.option("--seasonal/--no-seasonal", default=None, help="Whether to follow the clock's seasons. Default: yes."),
    click.option("--period", type=int, help="Steps in a season, in place of the clock's days, weeks and years."),
    names_option("--holidays", help="Dates, or countries such as US or GB-ENG."),
)

# The settings of a model. Each is passed on as the keyword of its name, so a new one needs only a line here.
model_options = stacked(
    source_options,
    bucket_options,
    click.option("--edges", metavar="FILE", help="A CSV file of parent, child and optionally lag; or 'learn'."),
    click.option(
        "--groups",
        "--group",
        "groups",
        multiple=True,
        callback=_parse_groups,
        metavar="A,B",
        help="Series that move together, with no direction between them. May be repeated.",
    ),
    click.option("--neighbours", metavar="FILE", help="A file like that of --edges, whose pairs may form cycles."),
    names_option("--predictors", help="Other columns that help to forecast the target."),
    names_option("--known", help="Columns whose future values are known, such as a price or the weather."),
    click.option("--known-table", metavar="TABLE", help="The table that has them. Default: the model's own."),
    click.option(
        "--bounds", callback=_parse_bounds, metavar="LOW,HIGH", help="The target's limits, as in 0,100 or 0,."
    ),
    names_option("--terms", help="Exactly these terms, such as level,parents. Default: the model chooses."),
    click.option(
        "--totals",
        "--total",
        "totals",
        multiple=True,
        callback=_parse_totals,
        metavar="NAME=A,B",
        help="A sum, or with B=-1 a difference. May be repeated.",
    ),
    click.option("--horizon", type=int, help="Steps ahead that each refresh forecasts. Default: 12."),
    click.option("--level", type=float, help="The probability of the stored intervals. Default: 0.95."),
    click.option("--lateness", metavar="LENGTH", help="How long to wait for a bucket's readings. Default: none."),
    click.option("--replay", metavar="LENGTH", help="How far back a change is replayed. Default: at least 30 days."),
    click.option("--keep", metavar="LENGTH", help="How long past forecasts are kept. Default: 7 days past their end."),
    click.option(
        "--component", type=click.Choice(["recursive", "matrix"]), help="The form of a group. Default: recursive."
    ),
    click.option("--hops", type=int, help="How far along the graph lagged neighbours are taken."),
    click.option("--discount", type=float, help="How slowly coefficients drift."),
    click.option("--variance-discount", type=float, help="How slowly the variance drifts."),
    click.option("--tail-dof", type=float, help="Degrees of freedom of the errors."),
    click.option("--predictor-spline", type=int, help="Basis functions for each predictor's effect."),
    click.option("--share-spline", type=int, help="Basis functions for each parent's share over the day."),
    click.option("--monitor/--no-monitor", default=None, help="Whether to raise alerts and adapt. Default: yes."),
    click.option("--alert-threshold", type=float, help="The log Bayes factor at which the monitor signals."),
)


@click.group()
def model() -> None:
    """Create, alter, drop, rebuild or draw a forecast model.

    `tsindex status` lists the models.
    """


@model.command()
@click.argument("name")
@table_option
@names_option("--series", help="The columns that name a series. Leave out if each target column is a series.")
@click.option("--time", metavar="COLUMN", required=True, help="A timestamp, date or number.")
@names_option("--target", required=True, help="The column to forecast, or the columns of a wide table.")
@time_unit_option
@model_options
@plot_option("Save a picture of the graph.")
@text_options
@with_db
def create(db: "Database", /, name: str, plot: Path | None, **settings: Any) -> None:
    """Declare a model over a table, and fit it.

    \b
    tsindex model create m60 --table readings --series site --time time --target flow \\
        --step 5min --edges edges.csv --predictors speed --total inflow=a,b
    """
    db.create_model(name, **_given_settings(settings))
    note(f"created model {name}")
    if plot:
        _draw_graph(db, name, plot)


@model.command()
@click.argument("name")
@names_option("--target", help="The column to forecast, or the columns of a wide table.")
@renamed_key_options
@model_options
@reset_option
@text_options
@with_db
def alter(db: "Database", /, name: str, reset: dict[str, None], **settings: Any) -> None:
    """Change the given settings of a model, and keep its forecasts, alerts, events and learning.

    \b
    tsindex model alter m60 --keep "30 days" --edges edges.csv --reset lateness
    """
    db.alter_model(name, **reset | _given_settings(settings))
    note(f"altered model {name}")


def _given_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given, as Python takes them. A file of edges is replaced by its contents."""
    file_options = pop_file_options(settings)
    for setting in "edges", "neighbours":
        if settings[setting] and (setting, settings[setting]) != ("edges", "learn"):
            settings[setting] = tsindex.read_edges(settings[setting], **file_options)
    return without_none(with_column_expressions(settings, "target", "predictors", "known"))


@model.command()
@click.argument("name")
@click.option("--series", required=True, metavar="KEY", help="The series to erase.")
@with_db
def forget(db: "Database", /, name: str, series: str) -> None:
    """Erase one series' state, forecasts and alerts. Its rows stay in the table."""
    db.model(name).forget(series)
    note(f"model {name} has forgotten {series}")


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
    _draw_graph(db, name, plot)


def _draw_graph(db: "Database", name: str, file: Path) -> None:
    from tsindex.plots import plot_graph

    edges, groups = db.model(name).graph()
    if edges or groups:
        plot_graph(edges, groups, title=f"The graph of {name}", file=file)
    note(f"saved {file}" if edges or groups else f"model {name} has no edges or groups, so no picture was saved")


@click.command()
@table_option
@names_option("--series", help="The column that names the series. Omit it for a table with one column a series.")
@click.option("--time", required=True, metavar="COLUMN", help="A timestamp, date or number.")
@names_option("--target", help="The column of values, or each series' column. Default: all other numeric columns.")
@names_option("--replicate", help="The column that tells repeated experiments apart. No lag crosses them.")
@time_unit_option
@where_option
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
    file_options = pop_file_options(options)
    for rule in "require", "forbid":
        options[rule] = tsindex.read_edges(options[rule], **file_options) if options[rule] else ()
    if not any(lag for _, _, lag in options["forbid"]):
        options["forbid"] = [edge[:2] for edge in options["forbid"]]
    graph = db.learn_graph(**without_none(options), rank=ranking or None)
    print_rows(graph.ranking if ranking else graph, output_format)
    note(f"{counted(len(graph), 'edge')} and {counted(len(graph.groups), 'group')} among {len(graph.series):,} series")
    if graph.ranked and not ranking:
        note("few times in a row leave much in doubt; --ranking lists every lagged edge with its stability")
    if plot:
        from tsindex.plots import plot_graph

        plot_graph(graph, graph.groups, title=f"The graph learned from {options['table']}", file=plot)
        note(f"saved {plot}")
