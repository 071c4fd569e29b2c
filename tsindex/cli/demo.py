"""`tsindex demo`, which searches and forecasts simulated traffic and then shows how to do that with a file."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tsindex.cli.options import plot_option, with_db
from tsindex.cli.output import print_rows

if TYPE_CHECKING:
    from tsindex.database import Database
    from tsindex.demo.motorway import Jam, Motorway

TABLE, INDEX, MODEL = "tsindex_demo", "demo_jams", "demo_flow"

_YOUR_TURN = f"""\
With a file of your own that has the columns site, time, flow and speed, and a site called a:

  tsindex load readings.csv readings
  tsindex index create traffic --table readings --series site --time time --channels flow,speed --match windows
  tsindex search traffic --series a --length 24 --plot matches.png
  tsindex model create flows --table readings --series site --time time --target flow --step 5min
  tsindex forecast flows --plot forecast.png

The table {TABLE} stays for you to try, until `tsindex demo --remove`."""


@click.command()
@plot_option("Where to save the picture of the jams. The forecasts go beside it.", default="tsindex-demo.png")
@click.option("--remove", is_flag=True, help="Drop the demo's table, index and model.")
@with_db
def demo(db: "Database", /, plot: Path, remove: bool) -> None:
    """Search and forecast a simulated motorway network."""
    from tsindex import demo as simulation

    if remove:
        simulation.remove_readings(db, TABLE)
        click.echo("The demo's table, index and model are gone.")
        return
    motorway = simulation.simulate()
    rows = simulation.load_readings(db, TABLE, motorway)
    _heading(f"Loaded {rows:,} simulated readings into table {TABLE}.")
    click.echo("They are three weeks of flow and speed at eight motorway sites. None of it is real traffic.")
    click.echo("The first run compiles the kernels, which takes a while. Later runs do not.")
    _search(db, motorway.incidents[-1], plot)
    _forecast(db, motorway, plot.with_stem(f"{plot.stem}-forecast"))
    click.echo(f"\n{_YOUR_TURN}")


def _search(db: "Database", jam: "Jam", plot: Path) -> None:
    from tsindex.demo.motorway import STEP
    from tsindex.plots import plot_matches

    _heading(f"Site {jam.site} jammed on {jam.start:%A %Y-%m-%d at %H:%M}. The most similar earlier jams:")
    index = db.create_index(INDEX, table=TABLE, series="site", time="time", channels=["flow", "speed"], match="windows")
    query = index.stretch(jam.site, jam.start - 6 * STEP, length=36)
    matches = index.nearest(query, k=5, radius=6, until=query.start)
    print_rows(matches, "table")
    plot_matches(index, query, matches, radius=6, title=f"Jams like the one at site {jam.site} (simulated)", file=plot)
    click.echo(f"Picture: {plot}")


def _forecast(db: "Database", motorway: "Motorway", plot: Path) -> None:
    from tsindex.demo.motorway import EDGES, SITES
    from tsindex.plots import plot_forecasts
    from tsindex.rows import Rows

    _heading(f"The readings end on {motorway.times[-1]:%A at %H:%M}. Flow half an hour later, with 95% intervals:")
    model = db.create_model(
        MODEL, table=TABLE, series="site", time="time", target="flow", step="5 min", edges=EDGES, groups=[["a", "b"]]
    )
    forecasts = model.forecast(horizon=12)
    print_rows(Rows(forecasts.row_type, [row for row in forecasts if row.horizon == 6]), "table")
    history = {site: (motorway.times[-36:], motorway.flow[-36:, place].tolist()) for place, site in enumerate(SITES)}
    plot_forecasts(forecasts, history, title="Vehicles in five minutes, the next hour (simulated)", file=plot)
    click.echo(f"Picture: {plot}")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
