"""Async psycopg and AsyncSession: the same answers, in the caller's transaction, with the loop left free."""

import asyncio
import inspect

import numpy as np
import psycopg
import pytest
import table_scan
from interfaces import engine
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import tsindex
import tsindex.sqlalchemy
from tsindex import aio

QUERY = np.array([[0, 0], [1, 8], [2, 15], [3, 20], [1, 9], [0, 2.0]])


def test_every_method_has_its_async_twin():
    for twin, original in [
        (aio.AsyncDatabase, tsindex.Database),
        (aio.AsyncIndex, tsindex.Index),
        (aio.AsyncModel, tsindex.Model),
    ]:
        names = {name for name, member in vars(original).items() if inspect.isfunction(member) and name[0] != "_"}
        assert {name for name in names if not inspect.iscoroutinefunction(getattr(twin, name, None))} <= {
            "session",
            "checked",
        }


def test_on_a_url(app, db, url):
    async def main():
        async with await aio.connect(url) as database:
            index = await database.index("shapes")
            answers = await asyncio.gather(*(index.nearest(QUERY * size, k=3) for size in range(8)))
            with pytest.raises(tsindex.NotFoundError):
                await database.index("none")
            model = await database.create_model("ahead", table="readings", series="site", time="time", target="a")
            return answers, await model.forecast()

    answers, forecast = asyncio.run(main())
    assert answers == [db.index("shapes").nearest(QUERY * size, k=3) for size in range(8)]
    assert forecast == db.model("ahead").forecast()


def test_in_the_callers_transaction(app, db, url):
    async def main():
        async with await psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row) as connection:
            database = await aio.connect(connection)
            await connection.execute("DELETE FROM readings WHERE site <> 'c'")
            index = await database.create_index("new", **table_scan.COLUMNS, match="windows")
            with pytest.raises(tsindex.AlreadyExistsError):
                await database.create_index("shapes", **table_scan.COLUMNS)
            answers = await asyncio.gather(index.nearest(QUERY), index.refresh(), index.nearest(-QUERY))
            await connection.rollback()
            return {match.series for match in answers[0] + answers[2]}

    assert asyncio.run(main()) == {"c"}
    assert [row.name for row in db.status()] == ["shapes", "whole"]


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_async_session(app, db, url, driver):
    Site, m = app.Site, app.shapes.nearest(QUERY, k=4)
    statement = select(m).join(Site, Site.id == m.c.series).where(Site.road == "M60", m.c.start_at >= 600)

    async def main():
        bind = engine(url, driver, create_async_engine)
        async with bind.begin() as connection:
            await connection.run_sync(app.Base.metadata.create_all)
        async with AsyncSession(bind) as session:
            before = (await session.execute(statement)).all()
            session.add_all(
                app.Reading(site_id="idle", time=t, a=a, b=b) for t, (a, b) in enumerate(QUERY.tolist(), 600)
            )
            with pytest.raises(tsindex.InputError, match="transposed"):
                await session.execute(select(app.shapes.nearest(QUERY.T)))
            return before, [row async for row in await session.stream(statement)]

    before, after = asyncio.run(main())
    table_scan.assert_same(before, db.index("shapes").nearest(QUERY, 4, among=["c", "d"], since=600))
    assert sorted(after, key=lambda row: row.rank)[0][:4] == ("idle", 600, 605, 0)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_the_python_api_in_an_async_sessions_transaction(app, db, url, driver):
    async def main():
        async with AsyncSession(engine(url, driver, create_async_engine)) as session:
            for refused in (lambda: aio.connect(session), lambda: session.run_sync(tsindex.sqlalchemy.connect)):
                with pytest.raises(tsindex.InputError, match="connect_async"):
                    await refused()
            session.add_all(app.Reading(site_id="idle", time=t, a=a, b=b) for t, (a, b) in enumerate(QUERY.tolist()))
            database = await tsindex.sqlalchemy.connect_async(session)
            assert {row.outcome for row in await database.refresh()} == {"refreshed"}
            return await (await database.index("shapes")).nearest(QUERY, k=1)

    assert asyncio.run(main()) == [("idle", 0, 5, 0)]
    assert db.index("shapes").nearest(QUERY, among=["idle"]) == []


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_handle_follows_its_async_session_through_a_commit(app, db, url, driver):
    async def main():
        async with AsyncSession(engine(url, driver, create_async_engine)) as session:
            index = await (await tsindex.sqlalchemy.connect_async(session)).index("shapes")
            await session.commit()
            await index.add_pattern("kept", QUERY, max_distance=1)
            await session.commit()
            await index.add_pattern("undone", QUERY, max_distance=1)

    asyncio.run(main())
    assert [pattern.name for pattern in db.index("shapes").patterns()] == ["kept"]


@pytest.mark.parametrize("way", ["url", "connection", "psycopg", "asyncpg"])
def test_a_cancelled_task_stops_its_search_or_its_statement(app, url, sql, way):
    sql.execute("INSERT INTO readings SELECT 'idle', t, random(), random() FROM generate_series(1, 40000) t")
    # Unpruned, this has 3 * 10^12 cells. Only a loop that is free can time it out.
    endless = {"query": np.random.default_rng(0).random((10_000, 2)), "radius": 10_000}

    async def main():
        if way in ("url", "connection"):
            target = url if way == "url" else await psycopg.AsyncConnection.connect(url, autocommit=True)
            database = await aio.connect(target, threads=1)
            nearest, close = (await database.index("shapes")).nearest, (database if way == "url" else target).close
        else:
            bind = engine(url, way, create_async_engine)
            close = bind.dispose

            async def nearest(**arguments):
                async with AsyncSession(bind) as session:
                    return (await session.execute(select(app.shapes.nearest(**arguments)))).all()

        quick = await nearest(query=QUERY)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(nearest(**endless), 0.3)
        sql.execute("UPDATE readings SET a = a WHERE time = 1")
        with sql.transaction():
            sql.execute("LOCK readings")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(nearest(query=QUERY), 0.2)
        assert await nearest(query=QUERY) == quick
        await close()

    asyncio.run(main())


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_an_engine_in_autocommit(app, db, sql, url, driver):
    statement = select(app.shapes.nearest(QUERY, k=3).c.distance)

    async def search():
        async with engine(url, driver, create_async_engine, isolation_level="AUTOCOMMIT").connect() as connection:
            return (await connection.scalars(statement)).all()

    expected = [match.distance for match in db.index("shapes").nearest(QUERY, k=3)]
    if driver == "asyncpg":
        assert asyncio.run(search()) == expected
        return
    with engine(url, driver, isolation_level="AUTOCOMMIT").connect() as connection:
        assert connection.scalars(statement).all() == expected
        theirs = tsindex.sqlalchemy.connect(connection)
        with pytest.raises(tsindex.InputError):
            theirs.alter_index("shapes", radius=-1)
        assert [row.outcome for row in theirs.refresh()] == ["refreshed"] * 2
        assert [row.pending for row in db.status()] == [0, 0]
        # A transaction that the caller began in SQL stays the caller's.
        connection.exec_driver_sql("BEGIN")
        theirs.drop_index("shapes")
        connection.exec_driver_sql("ROLLBACK")
    assert len(db.status()) == 2
