"""The same warm search through each interface, on one thread, as a ratio to the Python client's time."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import tsindex
from benchmarks.server_package import readable_package
from benchmarks.support import print_table, scratch_database, side_by_side
from tsindex import aio
from tsindex.sqlalchemy import SearchIndex

# Name, series, rows in each, query length, and repeats.
CASES = [("tiny", 4, 500, 16, 101), ("small", 20, 5_000, 32, 51), ("large", 100, 10_000, 128, 11)]
WAYS = ["Python", "async", "ORM", "ORM, joined", "async ORM, joined", "PL/Python", "PL/Python, typed", "PL/pgSQL"]


def declare(db: tsindex.Database, name: str, series: int, rows: int) -> SearchIndex:
    """A table of random walks, and its index."""
    rng = np.random.default_rng(0)
    table = sa.Table(
        name,
        sa.MetaData(),
        *(sa.Column(c, sa.BigInteger) for c in ("site", "time")),
        *(sa.Column(c, sa.Double) for c in "ab"),
    )
    index = SearchIndex(
        name,
        series=table.c.site,
        time=table.c.time,
        channels=[table.c.a, table.c.b],
        match="windows",
        normalize="zscore",
    )
    with tempfile.TemporaryDirectory() as folder:
        walks = rng.normal(size=(series, rows, 2)).cumsum(axis=1).reshape(-1, 2)
        columns = np.column_stack([*np.divmod(np.arange(len(walks)), rows), walks])
        file = Path(folder, "walks.csv")
        np.savetxt(file, columns, "%d,%d,%.5f,%.5f", header="site,time,a,b", comments="")
        db.load(file, name)
    db.create_index(
        name, table=name, series="site", time="time", channels=["a", "b"], match="windows", normalize="zscore"
    )
    return index


@contextmanager
def ways(db: tsindex.Database, declared: SearchIndex, query: Any) -> Iterator[dict[str, Callable[[], Any]]]:
    assert db.url
    url = sa.make_url(db.url).set(drivername="postgresql+psycopg")
    name = declared.name
    sites = sa.table("sites", sa.column("id"))
    engine = sa.create_engine(url, execution_options={"tsindex_threads": 1})
    async_engine = create_async_engine(url, execution_options={"tsindex_threads": 1})

    def joined() -> Any:
        match = declared.nearest(query)
        return sa.select(match).join(sites, sites.c.id == match.c.series).where(sites.c.id >= 0).order_by(match.c.rank)

    with ExitStack() as stack:
        # Runner.run would add its own handling of signals, which in Python 3.11 formats each result as text.
        run = stack.enter_context(asyncio.Runner()).get_loop().run_until_complete
        planned, scanning = (stack.enter_context(psycopg.connect(db.url, autocommit=True)) for _ in range(2))
        scanning.execute("SET tsindex.plpython = off")
        connection = run(psycopg.AsyncConnection.connect(db.url, autocommit=True))
        index, async_index = db.index(name), run(run(aio.connect(connection, threads=1)).index(name))
        stack.callback(engine.dispose)
        session, async_session = stack.enter_context(Session(engine)), AsyncSession(async_engine)
        for close in (async_engine.dispose, async_session.close, connection.close):
            stack.callback(lambda close=close: run(close()))
        # As text, so that the driver's conversion of a nested list is not timed.
        text = str(query.tolist()).translate({ord("["): "{", ord("]"): "}"})
        calls = [
            lambda: index.nearest(query),
            lambda: run(async_index.nearest(query)),
            lambda: session.execute(sa.select(declared.nearest(query))).all(),
            lambda: session.execute(joined()).all(),
            lambda: run(async_session.execute(joined())).all(),
            lambda: planned.execute("SELECT * FROM tsindex.nearest(%s, %s)", [name, text]).fetchall(),
            lambda: planned.execute(f"SELECT * FROM tsindex.{name}_nearest(%s)", [text]).fetchall(),
            lambda: scanning.execute("SELECT * FROM tsindex.nearest(%s, %s)", [name, text]).fetchall(),
        ]
        yield dict(zip(WAYS, calls, strict=True))


def measure(
    db: tsindex.Database, has_plpython: bool, name: str, series: int, rows: int, length: int, repeats: int
) -> list[object]:
    query = np.random.default_rng(1).normal(size=(length, 2)).cumsum(axis=0)
    cells: dict[str, object] = {}
    with ways(db, declare(db, name, series, rows), query) as calls:
        answer = [(match.series, match.start) for match in calls["Python"]()]
        for way, call in list(calls.items()):
            try:
                if has_plpython or "PL/Python" not in way:
                    assert [(int(row[0]), int(row[1])) for row in call()] == answer, way
                    continue
                cells[way] = "absent"
            except psycopg.errors.ProgramLimitExceeded:
                cells[way] = "refuses"
            del calls[way]
        if scan := calls.pop("PL/pgSQL", None):
            (scanned,) = side_by_side(scan, repeats=3)
        seconds = dict(zip(calls, side_by_side(*calls.values(), repeats=repeats), strict=True))
    client = seconds["Python"]
    cells |= {way: taken / client for way, taken in seconds.items()} | ({"PL/pgSQL": scanned / client} if scan else {})
    return [f"{series * rows:,} rows, length {length}", client * 1000, *(cells[way] for way in WAYS[1:])]


def main() -> None:
    with scratch_database() as db, readable_package() as python_path:
        try:
            has_plpython = db.install(plpython=True, python_path=python_path)
        except tsindex.TsindexError as error:
            has_plpython = False
            print(f"PL/Python is left out: {error.message}")
        with db.session() as session:
            session.fetch("CREATE TABLE sites AS SELECT generate_series(0, 99) AS id")
        rows = (measure(db, has_plpython, *case) for case in CASES)
        print_table("Interfaces: time as a ratio to Python's", ["Windows of", "Python, ms", *WAYS[1:]], rows)


if __name__ == "__main__":
    main()
