"""What the application asks of its database."""

from datetime import datetime, timedelta

from sqlalchemy import Select, func, select

from motorway.tables import Reading, Site, flows, traffic
from tsindex.sqlalchemy import Forecast

HOUR = timedelta(hours=1)


def similar_hours(site: str, start: datetime, road: str) -> Select:
    """The five earlier weekday hours on a road that were most like this one, and the mean speed in the next hour."""
    match = traffic.nearest(traffic.stretch(site, start, length=12), k=5, radius=2)
    speed_next = (
        select(func.avg(Reading.speed))
        .where(Reading.site == match.c.series, Reading.time > match.c.end_at, Reading.time <= match.c.end_at + HOUR)
        .scalar_subquery()
    )
    return (
        select(Site, match.c.start_at, match.c.distance, speed_next)
        .join(match, match.c.series == Site.id)
        .where(Site.road == road, match.c.end_at < start, func.extract("isodow", match.c.start_at) <= 5)
        .order_by(match.c.rank)
    )


def half_an_hour_ahead(road: str) -> Select:
    return flows.forecasts().join(Site, Site.id == Forecast.series).where(Site.road == road, Forecast.horizon == 6)
