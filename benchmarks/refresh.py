"""What a model's refresh costs for one new step: beside a COPY, as history grows, and as series do."""

import statistics
import tracemalloc

import numpy as np
import psycopg

from benchmarks.support import print_table, scratch_database, timed

# One checkpoint is written in this many steps, so a mean over them bears its share.
STEPS = 32

_READINGS = """
INSERT INTO {table} SELECT 's' || site, timestamptz '2024-03-04 00:00Z' + step * interval '5 min',
       round(200 + 150 * sin(step * pi() / 144 + site) + 30 * random())
FROM generate_series({first}, {stop} - 1) step, generate_series(1, {series}) site
"""
_ROWS = "SELECT model, series, time, horizon, mean, sd, lower, upper, issued_at FROM tsindex.forecasts"
_STORED = "SELECT issue, series, mean, sd, lower, upper FROM tsindex._latest_forecasts"


class Feed:
    """A table with a model over it, which gains a step at a time."""

    def __init__(self, db, table, series, history, roads=False):
        self.sql, self.table, self.series = psycopg.connect(db.url, autocommit=True), table, series
        self.sql.execute(f"SELECT setseed(0); CREATE TABLE {table} (site text, time timestamptz, flow float8)")
        self.insert(0, history)
        self.sql.execute(f"CREATE INDEX ON {table} (site, time)")
        self.sql.execute(f"VACUUM ANALYZE {table}")
        edges = [(f"s{site}", f"s{site + 1}") for site in range(1, series) if roads and site % 20]
        self.model = db.create_model(table, table=table, series="site", time="time", target="flow", edges=edges)
        self._cache = db.cache
        self._stop = history

    def insert(self, first, stop):
        self.sql.execute(_READINGS.format(table=self.table, first=first, stop=stop, series=self.series))

    def refresh(self, *, remembered=True):
        """The seconds that the refresh for one more step takes."""
        self._stop += 1
        self.insert(self._stop - 1, self._stop)
        if not remembered:
            self._cache.clear()
        return timed(self.model.refresh)

    def check(self):
        refreshed = self.model.forecast()
        self.model.rebuild()
        np.testing.assert_array_equal([row[3:] for row in refreshed], [row[3:] for row in self.model.forecast()])
        self.sql.close()


def copy_seconds(sql, select, key):
    """A binary COPY, ready in memory, of what `select` gives, into a table with this primary key."""
    with sql.cursor().copy(f"COPY ({select}) TO STDOUT (FORMAT binary)") as copy:
        payload = b"".join(copy)

    def load():
        with sql.cursor().copy("COPY copied FROM STDIN (FORMAT binary)") as copy:
            copy.write(payload)

    sql.execute(f"CREATE TABLE copied AS {select} WITH NO DATA; ALTER TABLE copied ADD PRIMARY KEY ({key})")
    seconds = timed(load)
    sql.execute("DROP TABLE copied")
    return seconds


def beside_copy(series=10_000):
    for roads, graph in ((False, "independent"), (True, "roads of 20 sites")):
        with scratch_database() as db:
            feed, warm, rows, stored = Feed(db, "readings", series, 64, roads), [], [], []
            for step in range(STEPS):
                warm.append(feed.refresh())
                if step % 4 == 0:
                    rows.append(copy_seconds(feed.sql, _ROWS, "model, series, horizon"))
                    stored.append(copy_seconds(feed.sql, _STORED, "issue, series"))
            cron = [feed.refresh(remembered=False) for _ in range(STEPS)]
            feed.check()
        rows, stored = statistics.median(rows), statistics.median(stored)
        for worker, times in (("running", warm), ("new each time", cron)):
            seconds = statistics.mean(times)
            yield graph, worker, seconds * 1e3, rows * 1e3, seconds / rows, stored * 1e3, seconds / stored


def longer_history(series=40):
    with scratch_database() as db:
        short, long = Feed(db, "short", series, 2_016, roads=True), Feed(db, "long", series, 20_160, roads=True)
        for remembered, worker in ((True, "running"), (False, "new each time")):
            rounds = [[feed.refresh(remembered=remembered) for feed in (short, long)] for _ in range(2 * STEPS)]
            week, ten_weeks = np.median(rounds, axis=0).tolist()
            yield worker, week * 1e3, ten_weeks * 1e3, ten_weeks / week
        short.check()
        long.check()


def more_series():
    for series in (1_000, 3_000, 10_000):
        with scratch_database() as db:
            feed = Feed(db, "readings", series, 40, roads=True)
            seconds = statistics.median(feed.refresh() for _ in range(5))
            tracemalloc.start()
            feed.refresh(remembered=False)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            feed.check()
        yield series, seconds * 1e6 / series, peak / 1e3 / series


if __name__ == "__main__":
    print_table(
        f"A refresh of 10,000 series for one new step (mean over {STEPS} steps), beside a COPY of its forecasts",
        ["Graph", "Worker", "Refresh, ms", "COPY of 120,000 rows, ms", "Ratio", "COPY as 10,000 arrays, ms", "Ratio"],
        beside_copy(),
    )
    print_table(
        "A refresh of 40 series for one new step, as history grows",
        ["Worker", "After 1 week, ms", "After 10 weeks, ms", "Ratio"],
        longer_history(),
    )
    print_table(
        "A refresh for one new step, as series grow",
        ["Series", "Microseconds a series", "Peak kB a series, for a new worker"],
        more_series(),
    )
