"""`load` beside a raw COPY of the same file into a table that was made by hand."""

import gzip
import re
import tempfile
from pathlib import Path

import duckdb

from benchmarks.support import print_table, scratch_database, side_by_side
from benchmarks.tables import execute

READINGS = """
SELECT 'site' || i // 10000 AS site, TIMESTAMP '2024-01-01' + INTERVAL (i % 10000 * 5) MINUTE AS time,
       (hash(i) % 500)::bigint AS flow, (hash(-i) % 700) / 10 AS speed
FROM range({rows}) AS steps(i)
"""
SIGNALS = "SELECT i AS sample, {columns} FROM range({rows}) AS steps(i)"


def signals(rows, channels):
    return SIGNALS.format(rows=rows, columns=", ".join(f"round(sin(i + {n}), 6) AS s{n}" for n in range(channels)))


CASES = {
    "traffic, 2,000,000 x 4": READINGS.format(rows=2_000_000),
    "traffic, 100,000 x 4": READINGS.format(rows=100_000),
    "signals, 500,000 x 9": signals(500_000, 8),
    "wide, 20,000 x 201": signals(20_000, 200),
}
SPELLINGS = {
    "semicolons": lambda text: text.replace(b",", b";"),
    "and decimal commas": lambda text: text.replace(b",", b";").replace(b".", b","),
    "all quoted": lambda text: re.sub(rb"[^,\n]+", lambda cell: b'"%b"' % cell[0], text),
    "CRLF and BOM": lambda text: "\ufeff".encode() + text.replace(b"\n", b"\r\n"),
    "padded cells": lambda text: text.replace(b",", b", "),
    "gzip": lambda text: gzip.compress(text, 1),
}


def respelled(csv):
    for name, respell in SPELLINGS.items():
        file = csv.with_name("gzip.csv.gz" if name == "gzip" else f"{name}.csv")
        file.write_bytes(respell(csv.read_bytes()))
        yield file


def copy_in(db, statement, file):
    with db.session() as session, session.connection.cursor().copy(statement) as copy, file.open("rb") as source:
        while chunk := source.read(1 << 16):
            copy.write(chunk)


def measure(db, folder, name, select):
    csv, parquet = folder / "data.csv", folder / "data.parquet"
    for file in csv, parquet:
        duckdb.execute(f"COPY ({select}) TO '{file}'")
    sources = [csv, *respelled(csv), parquet, duckdb.sql(select).df()]
    db.load(csv, "loaded", "replace")
    execute(db, "DROP TABLE IF EXISTS copied")
    execute(db, "CREATE TABLE copied (LIKE loaded)")

    def copy():
        execute(db, "TRUNCATE copied")
        copy_in(db, "COPY copied FROM STDIN (FORMAT csv, HEADER)", csv)

    loads = [lambda source=source: db.load(source, "loaded", "replace") for source in sources]
    raw, *seconds = side_by_side(copy, *loads, repeats=3)
    for load in loads:
        load()
        assert not execute(
            db, "(TABLE loaded EXCEPT ALL TABLE copied) UNION ALL (TABLE copied EXCEPT ALL TABLE loaded)"
        )
    return name, raw, *(taken / raw for taken in seconds)


def main():
    with scratch_database() as db, tempfile.TemporaryDirectory() as folder:
        rows = (measure(db, Path(folder), name, select) for name, select in CASES.items())
        columns = ["Rows", "COPY, s", "CSV", *SPELLINGS, "Parquet", "pandas"]
        print_table("Loading: time as a multiple of COPY's", columns, rows)


if __name__ == "__main__":
    main()
