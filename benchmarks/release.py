"""A model's refresh beside that of release 0.1.0: its time, what it stores, and the WAL of a late row.

`TSINDEX_RELEASED` names a checkout of that release. Each release works in a process and a database of its own, on the
same server and the same readings, and they take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from benchmarks.support import new_database, print_table, private_server, timed

# A running worker writes one checkpoint in this many steps, and a job that cron starts writes four.
STEPS = 32
HISTORY = 300

_READINGS = """
INSERT INTO readings SELECT 's' || site, timestamptz '2024-03-04 00:00Z' + step * %(step)s::interval,
       round(200 + 150 * sin(step * pi() / 12 + site) + 30 * random())
FROM generate_series(%(first)s::integer, %(stop)s::integer - 1) step, generate_series(1, %(series)s::integer) site
"""
_OWN_TABLES = "FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'r'"
# It runs each line that it is sent, and answers when that is done. Release 0.1.0 lacks the Alembic plugin that the
# installed package announces, so Alembic must not look for it.
_WORKER = """
import sys, tsindex, unittest.mock
with unittest.mock.patch("importlib.metadata.entry_points", return_value=[]):
    import alembic
db = tsindex.connect(threads=1)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Release:
    """The package in `folder`, with a model over a table that gains a step at a time."""

    def __init__(self, stack: ExitStack, folder: Path, server: str, series: int, step: str, roads: bool) -> None:
        url, cache = stack.enter_context(new_database(server)), stack.enter_context(tempfile.TemporaryDirectory())
        self._process = {"cwd": folder, "env": os.environ | {"TSINDEX_DB": url, "TSINDEX_CACHE": cache}}
        self._process["env"]["PYTHONPATH"] = str(folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._worker = stack.enter_context(subprocess.Popen([sys.executable, "-c", _WORKER], **pipes, **self._process))
        self.sql = stack.enter_context(psycopg.connect(url, autocommit=True))
        self._shape, self._stop = {"series": series, "step": step}, 0
        self.sql.execute("SELECT setseed(0); CREATE TABLE readings (site text, time timestamptz, flow float8)")
        self.add_steps(HISTORY)
        self.sql.execute("CREATE INDEX ON readings (site, time); ANALYZE readings")
        edges = [(f"s{site}", f"s{site + 1}") for site in range(1, series) if roads and site % 20]
        columns = {"table": "readings", "series": "site", "time": "time", "target": "flow"}
        self.run(f"db.install(); model = db.create_model('m', **{columns}, edges={edges})")

    def run(self, line: str) -> None:
        print(line, file=self._worker.stdin, flush=True)
        assert self._worker.stdout.readline(), "the worker failed"

    def add_steps(self, count: int) -> None:
        self.sql.execute(_READINGS, self._shape | {"first": self._stop, "stop": self._stop + count})
        self._stop += count

    def refresh(self) -> None:
        self.run("assert model.refresh().outcome == 'refreshed'")

    def refresh_from_cron(self) -> None:
        subprocess.run([sys.executable, "-m", "tsindex", "refresh"], check=True, capture_output=True, **self._process)

    def remove_dead_rows(self) -> None:
        for (table,) in self.sql.execute(f"SELECT oid::regclass::text {_OWN_TABLES}").fetchall():
            self.sql.execute(f"VACUUM FULL {table}")

    def stored_bytes(self) -> int:
        return int(self.sql.execute(f"SELECT sum(pg_total_relation_size(oid)) {_OWN_TABLES}").fetchone()[0])

    def refresh_wal(self) -> float:
        (before,) = self.sql.execute("SELECT pg_current_wal_insert_lsn()").fetchone()
        self.refresh()
        return float(self.sql.execute("SELECT pg_current_wal_insert_lsn() - %s", [before]).fetchone()[0])


@contextmanager
def both_releases(series: int, step: str, *, roads: bool) -> Iterator[list[Release]]:
    """Release 0.1.0, and this one."""
    folders = Path(os.environ["TSINDEX_RELEASED"]).resolve(), Path(__file__).parents[1]
    # A checkpoint of the server or an autovacuum would add its own WAL and time to whichever refresh it met.
    quiet = {"autovacuum": "off", "checkpoint_timeout": "1d", "max_wal_size": "4GB"}
    with private_server(quiet) as server, ExitStack() as stack:
        yield [Release(stack, folder, server.url, series, step, roads) for folder in folders]


def _mean_seconds(releases: list[Release], refresh, steps: int) -> list[float]:
    def one_step(release: Release) -> float:
        release.add_steps(1)
        return timed(lambda: refresh(release))

    rounds = [list(map(one_step, releases)) for _ in range(steps)]
    return [statistics.mean(own) for own in zip(*rounds, strict=True)]


def time_and_storage(series=10_000, cases=(("5 min", True), ("1 hour", False), ("1 day", False))):
    for step, roads in cases:
        with both_releases(series, step, roads=roads) as releases:
            fitted = [release.stored_bytes() / 1e6 for release in releases]
            running = _mean_seconds(releases, Release.refresh, STEPS)
            for release in releases:
                release.remove_dead_rows()
            later = [release.stored_bytes() / 1e6 for release in releases]
            cron = _mean_seconds(releases, Release.refresh_from_cron, STEPS // 4)
        figures = (figure for old, new in (cron, fitted, later) for figure in (new, new / old))
        yield step, "roads of 20 sites" if roads else "independent", running[1] / running[0], *figures


def late_row(series=1_000, late_steps=72):
    """Each step of a cycle of checkpoints is followed by a row that is six hours late, with a refresh of its own."""
    late = "SELECT 's7', max(time) - %s * interval '5 min', 200 FROM readings WHERE site = 's7'"
    with both_releases(series, "5 min", roads=True) as releases:
        for name, release in zip(("0.1.0", "this one"), releases, strict=True):
            on_time, delayed, after = [], [], []
            for _ in range(STEPS):
                release.add_steps(1)
                on_time.append(release.refresh_wal())
            for _ in range(STEPS):
                release.sql.execute(f"INSERT INTO readings {late}", [late_steps])
                delayed.append(release.refresh_wal())
                release.add_steps(1)
                after.append(release.refresh_wal())
            usual, mean = statistics.median(on_time), statistics.mean(on_time)
            yield name, usual / 1e3, max(delayed) / usual, mean / 1e3, statistics.mean(after) / mean


if __name__ == "__main__":
    if not os.environ.get("TSINDEX_RELEASED"):
        print("\nSet TSINDEX_RELEASED to a checkout of release 0.1.0.")
        sys.exit()
    ratio = "Times 0.1.0"
    times = ["Running, times 0.1.0", "From cron, s", ratio]
    print_table(
        "A model of 10,000 series, and its refresh for one new step",
        ["Step", "Graph", *times, "Fitted, MB", ratio, "32 steps on, MB", ratio],
        time_and_storage(),
    )
    print_table(
        "The WAL of a refresh of 1,000 series",
        ["Release", "On time, median kB", "Worst late row, times that", "On time, mean kB", "Next step, times that"],
        late_row(),
    )
