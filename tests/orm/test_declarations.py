"""Declaring indexes and models beside classes, and reading forecasts as objects."""

import enum
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from interfaces import engine
from sqlalchemy.orm import Session

import tsindex
from tsindex.sqlalchemy import Forecast, ForecastModel, IssuedForecast, SearchIndex


class Lane(enum.Enum):
    slow = 1
    fast = 2


@pytest.fixture
def table():
    return sa.Table(
        "Odd: 100% 'name'",
        sa.MetaData(),
        sa.Column("site id", sa.Uuid),
        sa.Column("lane", sa.Enum(Lane)),
        sa.Column("at", sa.DateTime(timezone=True)),
        sa.Column("%s $1", sa.Float, key="flow"),
    )


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_create_all_and_drop_all(empty_url, table, driver):
    bind, metadata, site = engine(empty_url, driver), table.metadata, uuid.UUID(int=7)
    metadata.create_all(bind)
    columns = {"series": [table.c["site id"], table.c.lane], "time": table.c.at}
    index = SearchIndex("it's", **columns, channels=table.c.flow, match="windows", step=timedelta(minutes=5))
    ForecastModel("ahead", **columns, target=table.c.flow, step="5 min", horizon=3)
    times = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=5 * step) for step in range(20)]
    for _ in range(2):
        metadata.create_all(bind)
        metadata.create_all(bind)
        with bind.begin() as connection:
            assert connection.scalars(sa.text("SELECT name FROM tsindex.status ORDER BY 1")).all() == ["ahead", "it's"]
            rows = [(site, lane, at, step) for lane in Lane for step, at in enumerate(times)]
            connection.execute(table.insert().values(rows))
            m = index.nearest([4, 5, 6], k=1)
            found = connection.execute(sa.select(m).where(m.c.series_2 == Lane.slow, m.c.start_at >= times[2])).one()
            assert found == (site, Lane.slow, times[4], times[6], 0, 1)
        metadata.drop_all(bind)
        with bind.connect() as connection:
            assert connection.scalar(sa.text("SELECT count(*) FROM tsindex.status")) == 0


def test_other_databases_just_get_the_table(table):
    SearchIndex("shapes", time=table.c.at, channels=table.c.flow)
    bind = sa.create_engine("sqlite://")
    table.metadata.create_all(bind)
    assert sa.inspect(bind).get_table_names() == [table.name]
    table.metadata.drop_all(bind)
    bind.dispose()


def test_a_wrong_declaration_is_refused_where_it_stands(table):
    other = sa.Table("other", table.metadata, sa.Column("speed", sa.Float))
    with pytest.raises(tsindex.InputError, match="speed, which is not a column"):
        SearchIndex("shapes", time=table.c.at, channels=other.c.speed)
    with pytest.raises(tsindex.InputError, match="has no table"):
        SearchIndex("shapes", time="at", channels="flow").nearest([1])


def test_forecasts_are_read_only_objects(app, db, sql):
    Reading, Site = app.Reading, app.Site
    ahead = ForecastModel("ahead", series=Reading.site_id, time=Reading.time, target=Reading.a, step=1, horizon=2)
    app.Base.metadata.create_all(app.engine)
    db.refresh()
    with Session(app.engine) as session:
        on_m1 = ahead.forecasts().join(Site, Site.id == Forecast.series).where(Site.road == "M1")
        first = session.scalars(on_m1).all()
        assert [(f.series, f.numeric_time, f.mean) for f in first] == [
            (f.series, f.time, pytest.approx(f.mean, rel=1e-6))
            for f in db.model("ahead").forecast()
            if f.series in "ab"
        ]
        sql.execute("INSERT INTO readings SELECT site, 700, a, b FROM readings WHERE time = 699")
        db.refresh()
        assert [f.numeric_time for f in session.scalars(on_m1)] == [701, 702] * 2
        assert len(session.scalars(sa.select(IssuedForecast)).all()) == 16
        for key in 7, uuid.uuid4():
            assert not session.scalars(ahead.forecasts().where(Forecast.series == key)).all()
        assert len(session.scalars(ahead.forecasts().where(Forecast.series.in_(["a", 7]))).all()) == 2
        first[0].mean = 0
        with pytest.raises(tsindex.InputError, match="Forecast is read-only"):
            session.flush()


def test_one_schema_neither_takes_nor_drops_the_index_of_another(url, db, sql):
    table = sa.Table("readings", sa.MetaData(), sa.Column("time", sa.Integer), sa.Column("flow", sa.Float))
    SearchIndex("shapes", time=table.c.time, channels=table.c.flow)
    sql.execute("CREATE SCHEMA north; CREATE SCHEMA south; CREATE TABLE south.readings (time integer, flow float8)")
    north, south = (engine(url).execution_options(schema_translate_map={None: name}) for name in ("north", "south"))
    table.metadata.create_all(north)
    with pytest.raises(sa.exc.DBAPIError, match="already exists"):
        table.metadata.create_all(south)
    table.metadata.drop_all(south)
    assert [row.table for row in db.status()] == ["north.readings"]

    sql.execute("DROP TABLE north.readings")
    table.metadata.create_all(south)
    assert [row.table for row in db.status()] == ["south.readings"]


def test_a_key_of_several_columns_and_a_known_expression_of_another_table(url):
    metadata = sa.MetaData()
    road, lane, time, flow = (
        sa.Column("road", sa.Text),
        *(sa.Column(name, sa.Integer) for name in ("lane", "time", "flow")),
    )
    readings = sa.Table("readings", metadata, road, lane, time, flow)
    weather = sa.Table("weather", metadata, sa.Column("time", sa.Integer), sa.Column("rain", sa.Float))
    model = ForecastModel(
        "m", series=[road, lane], time=time, target=flow, horizon=1, known={"wet": "rain > 0"}, known_table=weather
    )
    with Session(engine(url)) as session:
        metadata.create_all(session.connection())
        session.execute(readings.insert().values([("M1", at, n, n % 7) for at in (1, 2) for n in range(30)]))
        tsindex.sqlalchemy.connect(session).refresh()
        assert session.scalars(model.forecasts().where(Forecast.series == ("M1", 2))).one().series == '["M1", "2"]'


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_handle_never_uses_the_connection_that_its_session_has_returned(app, db, url, driver):
    pooled, query = sa.create_engine(url.replace("postgresql://", f"postgresql+{driver}://")), [[7, 7], [9, 9]]
    with Session(pooled) as mine, Session(pooled) as other:
        index = tsindex.sqlalchemy.connect(mine).index("shapes")
        mine.commit()
        other.add_all(app.Reading(site_id="idle", time=t, a=a, b=b) for t, (a, b) in enumerate(query))
        other.flush()
        assert index.nearest(query, among=["idle"]) == []
        index.add_pattern("kept", query, max_distance=1)
        mine.commit()
    with pooled.connect() as connection:
        index = tsindex.sqlalchemy.connect(connection).index("shapes")
    with pytest.raises(tsindex.InputError, match="connection is closed"):
        index.nearest(query)
    pooled.dispose()
    assert [pattern.name for pattern in db.index("shapes").patterns()] == ["kept"]
