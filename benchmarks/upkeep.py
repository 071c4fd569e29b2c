"""What an index costs besides the planner: its round trip, its build, a first search, retention and patterns."""

import os
import subprocess
import sys
import tempfile
from statistics import mean, median

import tsindex
from benchmarks import tables
from benchmarks.support import print_table, scratch_database, side_by_side, timed
from benchmarks.tables import COLUMNS, execute
from tsindex.postgres.session import query

# The small index loads the kernels, so that what is timed is the large one's first search.
_FIRST_SEARCH = """
import sys, tsindex
from benchmarks import support, tables
db = tsindex.connect(sys.argv[1], threads=1)
db.index("small").nearest(tables.query(64))
print(support.timed(lambda: db.index("large").nearest(tables.query(64))))
"""


def row(what, seconds, beside, reference):
    return what, seconds * 1e3, beside, reference * 1e3, seconds / reference


def round_trip():
    with scratch_database() as db:
        tables.create(db, 20, 50)
        for match, shape in (("series", tables.query(50)), ("windows", tables.query(16))):
            index = db.create_index(match, **COLUMNS, match=match)
            search, statement = side_by_side(
                lambda index=index, shape=shape: index.nearest(shape, 5),
                lambda match=match: execute(db, query("search.catalog.version_token"), match),
                repeats=1000,
            )
            yield row(f"search of 1,000 rows, {match}", search, "its one statement", statement)


def build(db, rows):
    def create(threads):
        with tsindex.connect(db.url, threads=threads) as other:
            other.drop_index("large", if_exists=True)
            other.create_index("large", **COLUMNS, match="windows")

    one, two, read = side_by_side(lambda: create(1), lambda: create(2), lambda: tables.copy_out(db), repeats=3)
    yield row(f"build of {rows:,} rows, 1 thread", one, "binary COPY out through psycopg", read)
    yield row(f"build of {rows:,} rows, 2 threads", two, "binary COPY out through psycopg", read)


def first_search(db, rows):
    execute(db, "CREATE TABLE few AS SELECT * FROM readings WHERE site = 0")
    db.create_index("small", **COLUMNS | {"table": "few"}, match="windows")
    stored = ("TABLE tsindex._segments", "SELECT bytes FROM tsindex._pages")
    read = min(timed(lambda: [execute(db, statement) for statement in stored]) for _ in range(3))
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-c", _FIRST_SEARCH, db.url], os.environ | {"TSINDEX_CACHE": cache}
            # The second process fills the cache, since the first fetches only the coarse tier.
            runs.append([float(subprocess.check_output(command, env=environment)) for _ in range(3)][::2])
    for state, seconds in zip(("empty", "filled"), zip(*runs, strict=True), strict=True):
        label = f"a process's first search of {rows:,} rows, cache {state}"
        yield row(label, min(seconds), "reading the index's bytes", read)


def standing_patterns(sites=1000, steps=300, patterns=1000, length=24):
    """Each pattern is a stored stretch, and its distance is the one within which it has ten matches."""
    with scratch_database() as db:
        tables.create(db, sites, steps)
        plain, watched = (db.create_index(name, **COLUMNS, match="windows") for name in ("plain", "watched"))
        for number in range(patterns):
            shape = watched.stretch(number % sites, length=length + number % 250).values[:length]
            watched.add_pattern(str(number), shape, max_distance=watched.nearest(shape)[-1].distance)
        watched.refresh()
        rounds = []
        for step in range(steps, steps + 7):
            tables.append(db, sites, step, 1)
            rounds.append((timed(watched.refresh), timed(plain.refresh)))
        with_patterns, without = map(median, zip(*rounds, strict=True))
        label = f"refresh of a step of {sites:,} series, with {patterns:,} patterns of {length} rows"
        yield row(label, with_patterns, "the same with none", without)


def rolling_retention(db, sites, rows):
    index, seconds = db.index("large"), []
    for _ in range(20):
        execute(db, "DELETE FROM readings WHERE time = (SELECT min(time) FROM readings WHERE site = 0)")
        seconds.append(timed(index.refresh))
    label, rebuild = f"{rows:,} rows, less the oldest of each of {sites:,} series", timed(index.rebuild)
    yield row(f"{label}: first refresh", seconds[0], "a rebuild", rebuild)
    yield row(f"{label}: mean of the next 19", mean(seconds[1:]), "a rebuild", rebuild)


def rows():
    yield from round_trip()
    yield from standing_patterns()
    for sites, steps in ((1000, 500), (1000, 5000)):
        with scratch_database() as db:
            tables.create(db, sites, steps)
            yield from build(db, sites * steps)
            yield from first_search(db, sites * steps)
            yield from rolling_retention(db, sites, sites * steps)


if __name__ == "__main__":
    print_table("Index upkeep", ["What", "ms", "Beside", "ms", "Ratio"], rows())
