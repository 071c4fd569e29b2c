"""An application's classes, over the table that `table_scan` reads."""

from types import SimpleNamespace

import numpy as np
import pytest
import sqlalchemy as sa
import table_scan
from interfaces import engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from tsindex.sqlalchemy import SearchIndex


@pytest.fixture
def app(url, db, sql):
    class Base(DeclarativeBase):
        type_annotation_map = {float: sa.Double}  # noqa: RUF012

    class Site(Base):
        __tablename__ = "sites"
        id: Mapped[str] = mapped_column(primary_key=True)
        road: Mapped[str]
        readings: Mapped[list["Reading"]] = relationship()

    class Reading(Base):
        __tablename__ = "readings"
        __table_args__ = (SearchIndex("whole", series="site", time="time", channels=["a", "b"], normalize="none"),)
        site_id: Mapped[str] = mapped_column("site", sa.ForeignKey("sites.id"), primary_key=True)
        time: Mapped[int] = mapped_column(primary_key=True)
        a: Mapped[float]
        b: Mapped[float]

    columns = {"series": Reading.site_id, "time": Reading.time, "channels": [Reading.a, Reading.b]}
    shapes = SearchIndex("shapes", **columns, match="windows", normalize="none")
    bind = engine(url)
    Base.metadata.create_all(bind)
    sql.execute("INSERT INTO sites VALUES ('a', 'M1'), ('b', 'M1'), ('c', 'M60'), ('d', 'M60'), ('idle', 'M60')")
    table_scan.fill(sql, np.random.default_rng(0), "abcd", range(700))
    db.refresh()
    sql.execute("UPDATE readings SET a = a + 1 WHERE time = 350")
    whole = Reading.__table_args__[0]
    return SimpleNamespace(Base=Base, Site=Site, Reading=Reading, shapes=shapes, whole=whole, engine=bind)
