"""Clients that write at random, in transactions with savepoints, and check their searches against their own scans."""

import itertools
from collections import Counter
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import psycopg
from safety.common import INDEX, QUERY
from table_scan import CREATE, fill, scan

import tsindex

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
SITES = "abcd"
SERIALIZATION_FAILURE, LOCK_NOT_AVAILABLE = "40001", "55P03"
# Every row bears on the distance of its series, and most on that of a window.
INDEXES = {"windows": {"match": "windows"}, "series": {"match": "series", "step": 2}}


def create(db, sql, partitioned):
    sql.execute(f"{CREATE} {'PARTITION BY RANGE (time)' * partitioned}")
    sql.execute("ALTER TABLE readings ADD UNIQUE (site, time)")
    if partitioned:
        sql.execute("CREATE TABLE early PARTITION OF readings FOR VALUES FROM (MINVALUE) TO (12)")
        sql.execute("CREATE TABLE late PARTITION OF readings FOR VALUES FROM (12) TO (MAXVALUE)")
    fill(sql, np.random.default_rng(0), SITES, range(60))
    for name, settings in INDEXES.items():
        db.create_index(name, **INDEX | settings)
    # The build needs enough rows to keep its measurements. Fewer make the checks quick.
    sql.execute("DELETE FROM readings WHERE time >= 20")


@lru_cache(64)
def expected(rows, name, among):
    table = SimpleNamespace(execute=lambda _: rows)
    return scan(table, QUERY, 100, max_gap=5, among=among, **INDEXES[name])


def agrees(got, wanted):
    return len(got) == len(wanted) and all(
        match[:3] == row[:3] and abs(match[3] - row[3]) <= 1e-9 * row[3] for match, row in zip(got, wanted, strict=True)
    )


class Client:
    def __init__(self, url, level, seed, sites=SITES, partitioned=False):
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self.execute = self.connection.execute
        self.execute(f"SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL {level}")
        self.db = tsindex.connect(self.connection, threads=1)
        self.indexes = {name: self.db.index(name) for name in INDEXES}
        self.level, self.sites, self.partitioned = level, sites, partitioned
        self.rng, self.savepoints, self.counts = np.random.default_rng(seed), 0, Counter()

    @property
    def in_transaction(self):
        return self.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def begin(self):
        self.execute("BEGIN; SELECT 1")

    def end(self, how):
        self.savepoints = 0
        if self.in_transaction:
            self.execute(how)
            self.counts[how.lower()] += 1

    def savepoint(self):
        if self.savepoints and self.rng.random() < 0.6:
            how = self.pick(["ROLLBACK TO mark; RELEASE mark", "ROLLBACK TO mark; RELEASE mark", "RELEASE mark"])
            self.execute(how)
            self.savepoints -= 1
            self.counts["savepoint"] += 1
        elif self.in_transaction:
            self.execute("SAVEPOINT mark")
            self.savepoints += 1

    def write(self):
        site, first = self.pick(self.sites), int(self.rng.integers(-2, 22))
        last = first + int(self.rng.integers(0, 8))
        rows = [(site, time, *self.rng.normal(size=2).tolist()) for time in range(first, last + 1)]
        values, where = ", ".join(map(str, rows)), f"WHERE site = '{site}' AND time BETWEEN {first} AND {last}"
        table = "late" if self.partitioned and first >= 12 and self.rng.random() < 0.5 else "readings"
        statements = {
            "insert": f"INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING",
            "upsert": f"INSERT INTO {table} VALUES {values} ON CONFLICT (site, time) DO UPDATE SET a = excluded.a",
            "update": f"UPDATE {table} SET a = a + {rows[0][2]} {where}",
            "blank": f"UPDATE {table} SET b = {self.pick(['NULL', repr('NaN')])} {where} AND time % 4 = 0",
            "move": f"UPDATE readings r SET time = 23 - time, site = '{self.pick(self.sites)}' {where}",
            "delete": f"DELETE FROM {table} {where}",
            "copy": f"DELETE FROM {table} {where}",
        }
        kind = self.pick(list(statements))
        try:
            with self.connection.transaction():
                self.execute(statements[kind])
                if kind == "copy":
                    with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                        for row in rows:
                            copy.write_row(row)
            self.counts[kind] += 1
        except (psycopg.errors.UniqueViolation, psycopg.errors.LockNotAvailable):
            pass

    def truncate(self):
        self.execute(f"TRUNCATE {self.pick(['readings', 'late']) if self.partitioned else 'readings'}")
        rows = itertools.product(SITES, range(int(self.rng.integers(12, 15)), 20))
        values = ", ".join(str((*row, *self.rng.normal(size=2).tolist())) for row in rows)
        self.execute(f"INSERT INTO readings VALUES {values}")
        self.counts["truncate"] += 1

    def rows(self):
        """The table, read without keeping a lock, which would hold off every TRUNCATE."""
        read = "SELECT site, time, a, nullif(b, 'NaN') FROM readings"
        if not self.in_transaction:
            return tuple(self.execute(read))
        cursor = self.execute(f"SAVEPOINT look; {read}; ROLLBACK TO look; RELEASE look")
        cursor.nextset()
        return tuple(cursor.fetchall())

    def search(self, name, among=None):
        return self.indexes[name].nearest(QUERY, 100, among=among)

    def assert_scan_gives(self, got, name, states, among=None):
        """`states` are the ones that the table went through during the search."""
        answers = [expected(rows, name, among) for rows in states]
        assert any(agrees(got, answer) for answer in answers), (self.level, name, list(got), answers)
        self.counts["check"] += 1
