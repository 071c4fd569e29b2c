"""The commands that forecast: `tsindex forecast`, `backtest` and `coefficients`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tsindex.cli.options import format_option, keys_option, parse_keys, plot_option, with_db
from tsindex.cli.output import note, print_rows

if TYPE_CHECKING:
    from tsindex.database import Database

_HISTORY_HORIZONS = 4  # A fan chart shows this many horizons of readings before the forecasts.
_BOOLEANS = {"true": "1", "false": "0"}

_horizon_option = click.option("--horizon", type=int, help="Steps ahead. Default: the model's.")
_level_option = click.option("--level", type=float, help="The probability of each interval. Default: the model's.")


def _parse_values(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float] | None:
    pairs = parse_keys(context, option, texts) or ()
    try:
        return {key: float(value) for key, value in (pair.rsplit("=", 1) for pair in pairs)} or None
    except ValueError:
        raise click.BadParameter(f"expected SERIES=VALUE, got {','.join(texts)!r}") from None


def _parse_known(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any] | None:
    known: dict[str, Any] = {}
    for text in texts:
        try:
            column, values = text.rsplit("=", 1)
            numbers = [float(_BOOLEANS.get(value.lower(), value)) for value in values.split(",")]
            known[column] = numbers if "," in values else numbers[0]
        except ValueError:
            raise click.BadParameter(f"expected COLUMN=VALUE or COLUMN=FIRST,SECOND,..., got {text!r}") from None
    return known or None


@click.command()
@click.argument("name", metavar="MODEL")
@_horizon_option
@_level_option
@keys_option("--series", help="Only these series or totals.")
@click.option(
    "--given", multiple=True, callback=_parse_values, metavar="A=310", help="Values already seen in the first step."
)
@click.option(
    "--forced", multiple=True, callback=_parse_values, metavar="A=0", help="What if a series were held at a value?"
)
@click.option(
    "--known", multiple=True, callback=_parse_known, metavar="COLUMN=31,33", help="What if a known column read so?"
)
@format_option
@plot_option("Save a fan chart.")
@with_db
def forecast(db: "Database", /, name: str, output_format: str, plot: Path | None, **options: Any) -> None:
    """Forecast the next steps, as of the model's last refresh."""
    model = db.model(name)
    rows = model.forecast(**options)
    print_rows(rows, output_format)
    if plot:
        from tsindex.plots import plot_forecasts

        steps = _HISTORY_HORIZONS * max([12, *(row.horizon for row in rows)])
        plot_forecasts(rows, model.recent(steps, options["series"]), title=f"Forecasts of {name}", file=plot)
        note(f"saved {plot}")


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--start", metavar="TIME", help="The first time to forecast. Default: the last third is tested.")
@click.option("--end", metavar="TIME", help="The last time to forecast.")
@_horizon_option
@_level_option
@click.option("--rows", is_flag=True, help="Print each forecast with what happened, not the scores.")
@keys_option("--series", help="Only these series or totals, in the rows and the picture.")
@format_option
@plot_option("Save a picture of the last one-step forecasts over what happened.")
@with_db
def backtest(db: "Database", /, name: str, rows: bool, output_format: str, plot: Path | None, **options: Any) -> None:
    """Score past forecasts beside two baselines.

    Each forecast is made from earlier readings alone.
    """
    if not rows and not plot:
        options["series"] = []  # No rows are needed, and the scores cover every series anyway.
    result = db.model(name).backtest(**options)
    print_rows(result if rows else result.scores, output_format)
    if plot:
        from tsindex.plots import plot_forecasts

        plot_forecasts(result, title=f"Backtest of {name}", file=plot)
        note(f"saved {plot}")


@click.command()
@click.argument("name", metavar="MODEL")
@keys_option("--series", help="Only these series.")
@format_option
@with_db
def coefficients(db: "Database", /, name: str, output_format: str, **options: Any) -> None:
    """Show the effect of each term, as of the latest forecasts."""
    print_rows(db.model(name).coefficients(**options), output_format)
