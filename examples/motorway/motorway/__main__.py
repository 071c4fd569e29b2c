"""`python -m motorway fill` loads simulated readings, and `python -m motorway report` prints what they show."""

import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy.orm import Session

import tsindex.sqlalchemy
from motorway import queries
from motorway.tables import Site, engine
from tsindex.demo import simulate

JAM = ("e", datetime(2024, 3, 22, 8, 0))


def fill(session: Session) -> None:
    session.add_all(Site(id=site, road="slip road" if site in "bf" else "M60") for site in "abcdefgh")
    with TemporaryDirectory() as folder:
        simulate().write_csv(file := Path(folder, "readings.csv"))
        print("loaded", tsindex.sqlalchemy.connect(session).load(file, "readings", "append"), "simulated readings")


def report(session: Session) -> None:
    print("Hours like the jam at site {} on {}:".format(*JAM))
    for site, start, distance, speed_next in session.execute(queries.similar_hours(*JAM, road="M60")):
        print(f"  {site.road} {site.id}  {start}  distance {distance:.2f}  speed in the next hour {speed_next:.0f}")
    print("Flow half an hour ahead:")
    for forecast in session.scalars(queries.half_an_hour_ahead("M60")):
        interval = f"{forecast.lower:.0f} to {forecast.upper:.0f}"
        print(f"  {forecast.series}  {forecast.local_time}  {forecast.mean:.0f} ({interval})")


if __name__ == "__main__":
    if sys.argv[1:] not in (["fill"], ["report"]):
        sys.exit(__doc__)
    with Session(engine()) as session, session.begin():
        (fill if sys.argv[1] == "fill" else report)(session)
