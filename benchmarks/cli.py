"""Whole commands, each in a new process, beside importing numba and psycopg."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.support import print_table, scratch_database, side_by_side
from tsindex.demo import load_readings


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def main():
    with scratch_database() as db, tempfile.TemporaryDirectory() as folder:
        load_readings(db)
        index = db.create_index(
            "traffic", table="readings", series="site", time="time", channels=["flow", "speed"], match="windows"
        )
        query = index.stretch("e", "2024-03-22 07:35", length=36).values + 0.5
        text = "flow,speed\n" + "".join(f"{flow},{speed}\n" for flow, speed in query)
        plain, german = Path(folder, "plain.csv"), Path(folder, "german.csv")
        plain.write_text(text)
        german.write_text(text.replace(",", ";").replace(".", ","))

        command = partial(python, "-m", "tsindex", "--db", db.url)
        search = partial(command, "search", "traffic", "--format", "json")
        cases = {
            "--help": partial(command, "--help"),
            "status": partial(command, "status"),
            "refresh, nothing new": partial(command, "refresh"),
            "search, stored stretch": partial(search, "--series", "e", "--length", "36"),
            "search, query file": partial(search, plain),
            "search, query file with decimal commas": partial(search, german),
        }
        for file in plain, german:
            assert [row["distance"] for row in json.loads(search(file))] == [m.distance for m in index.nearest(query)]
        imports, *seconds = side_by_side(partial(python, "-c", "import numba, psycopg"), *cases.values())
        rows = [(name, taken, taken / imports) for name, taken in zip(cases, seconds, strict=True)]
        print_table("The command line", ["Command", "Seconds", "Times importing numba and psycopg"], rows)


if __name__ == "__main__":
    main()
