"""The application's tables, with the index and the model declared beside them."""

import os
from datetime import datetime

from sqlalchemy import Double, Engine, ForeignKey, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tsindex.sqlalchemy import ForecastModel, SearchIndex


def engine() -> Engine:
    return create_engine(make_url(os.environ["TSINDEX_DB"]).set(drivername="postgresql+psycopg"))


class Base(DeclarativeBase):
    pass


class Site(Base):
    __tablename__ = "sites"

    id: Mapped[str] = mapped_column(primary_key=True)
    road: Mapped[str]


class Reading(Base):
    __tablename__ = "readings"

    site: Mapped[str] = mapped_column(ForeignKey("sites.id"), primary_key=True)
    time: Mapped[datetime] = mapped_column(primary_key=True)
    flow: Mapped[float | None] = mapped_column(Double)
    speed: Mapped[float | None] = mapped_column(Double)


traffic = SearchIndex(
    "traffic", series=Reading.site, time=Reading.time, channels=[Reading.flow, Reading.speed], match="windows"
)

flows = ForecastModel(
    "flows",
    series=Reading.site,
    time=Reading.time,
    target=Reading.flow,
    predictors=[Reading.speed],
    step="5 min",
    edges=[("a", "c"), ("b", "c"), ("c", "d"), ("d", "e"), ("e", "f"), ("e", "g"), ("g", "h")],
    horizon=6,
)
