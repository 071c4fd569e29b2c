"""Clients that write at random, in transactions with savepoints, and check their searches against their own scans."""

import itertools
from collections import Counter
from datetime import date
from decimal import Decimal
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID

import numpy as np
import psycopg
import pytest
from safety.common import INDEX, QUERY
from table_scan import CREATE, fill, scan

import tsindex

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
SITES = "abcd"
SERIALIZATION_FAILURE, LOCK_NOT_AVAILABLE = "40001", "55P03"
# Every row bears on the distance of its series, and most on that of a window.
INDEXES = {"windows": {"match": "windows"}, "series": {"match": "series", "step": 2}}


class KeyType(NamedTuple):
    """A type of series column. Each site has its value in Python, and one or more spellings in SQL."""

    name: str
    sites: dict
    base: str | None = None  # The type beneath a domain.
    equals: str = "="


KEY_TYPES = {
    "text": KeyType("text", {site: [site] for site in SITES}),
    "citext": KeyType(
        "hidden.citext", {site * 2: [site * 2, site.upper() + site] for site in SITES}, equals="OPERATOR(hidden.=)"
    ),
    "char": KeyType("char(3)", {site: [site, f"{site} "] for site in SITES}),
    "enum domain": KeyType("hidden.site", {site: [site] for site in SITES}, base="hidden.place"),
    "integer": KeyType("int2", {n: [n] for n in range(-1, 3)}),
    "numeric": KeyType("numeric", {Decimal(n): [n, f"{n}.00"] for n in range(4)}),
    "float": KeyType("float8", {n / 3: [n / 3, *["-0"] * (n == 0)] for n in range(4)}),
    "uuid": KeyType("uuid", {UUID(int=n): [UUID(int=n)] for n in range(4)}),
    "date": KeyType("date", {date(2024, n, 1): [date(2024, n, 1)] for n in range(1, 5)}),
}
# Each kind has a table "late", which takes some of the rows and can be written directly. {0} is the first site.
PARTITIONS = {
    "none": "",
    "range": """PARTITION BY RANGE (time);
        CREATE TABLE early PARTITION OF readings FOR VALUES FROM (MINVALUE) TO (12);
        CREATE TABLE late PARTITION OF readings FOR VALUES FROM (12) TO (MAXVALUE)""",
    "list": """PARTITION BY LIST (site);
        CREATE TABLE early PARTITION OF readings FOR VALUES IN ({0});
        CREATE TABLE late PARTITION OF readings DEFAULT""",
    "hash": """PARTITION BY HASH (site, time);
        CREATE TABLE early PARTITION OF readings FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE late PARTITION OF readings FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
    "two levels": """PARTITION BY RANGE (time);
        CREATE TABLE early PARTITION OF readings DEFAULT;
        CREATE TABLE late PARTITION OF readings FOR VALUES FROM (9) TO (30) PARTITION BY HASH (site);
        CREATE TABLE late_0 PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE late_1 PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
}
HYPERTABLE = """; SELECT create_hypertable('readings', by_range('time', 6));
    ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_segmentby = 'site')"""
SEARCH_PATHS = ["public", "''", "hidden, public", "pg_temp, tsindex"]


def create(db, sql, partitions="none", key_type="text"):
    key = KEY_TYPES[key_type]
    spellings = [f"'{spellings[0]}'" for spellings in key.sites.values()]
    sql.execute("CREATE SCHEMA hidden")
    if key_type == "citext":
        if not sql.execute("SELECT FROM pg_available_extensions WHERE name = 'citext'").rowcount:
            pytest.skip("the server has no citext")
        sql.execute("CREATE EXTENSION citext SCHEMA hidden")
    elif key.base:
        sql.execute(f"CREATE TYPE {key.base} AS ENUM ({', '.join(spellings)}); CREATE DOMAIN {key.name} AS {key.base}")
    parts = HYPERTABLE if partitions == "hypertable" else PARTITIONS[partitions].format(*spellings)
    sql.execute(f"{CREATE.replace('text', key.name)} {parts}")
    sql.execute("ALTER TABLE readings ADD UNIQUE (site, time); CREATE VIEW shown AS TABLE readings")
    fill(sql, np.random.default_rng(0), [spelling.strip("'") for spelling in spellings], range(60))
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
    def __init__(self, url, level, seed, partitions="none", key_type="text", *, own_site=False):
        """With `own_site`, it writes only to the site of its `seed`."""
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self.execute = self.connection.execute
        self.execute(f"SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL {level}")
        self.execute(f"SET search_path = {SEARCH_PATHS[seed % len(SEARCH_PATHS)]}")
        self.db = tsindex.connect(self.connection, threads=1)
        self.indexes = {name: self.db.index(name) for name in INDEXES}
        self.level, self.key = level, KEY_TYPES[key_type]
        self.sites = list(self.key.sites)[seed : seed + 1] if own_site else list(self.key.sites)
        self.tables = ["public.readings", *["public.late"] * (partitions not in ("none", "hypertable"))]
        self.is_hypertable = partitions == "hypertable"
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

    def spelled(self, site):
        return self.pick(self.key.sites[site])

    def literal(self, site):
        return f"'{self.spelled(site)}'::{self.key.name}"

    def is_site(self, column, literal):
        base = self.key.base or self.key.name
        return f"{column}::{base} {self.key.equals} {literal}::{base}"

    def values(self, rows):
        return ", ".join(f"({self.literal(site)}, {time}, {a}, {b})" for site, time, a, b in rows)

    def write(self):
        site, first = self.pick(self.sites), int(self.rng.integers(-2, 22))
        last = first + int(self.rng.integers(0, 8))
        rows = [(site, time, *self.rng.normal(size=2).tolist()) for time in range(first, last + 1)]
        table, values = self.pick([*self.tables, "public.readings"]), self.values(rows)
        chosen = f"{self.is_site('r.site', self.literal(site))} AND r.time BETWEEN {first} AND {last}"
        move = f"time = 23 - r.time, site = {self.literal(self.pick(self.sites))}"
        update = f"UPDATE {table} r SET a = r.a + {rows[0][2]} WHERE {chosen}"
        merge = f"MERGE INTO {table} r USING (VALUES {values}) n(site, time, a, b)"
        merge += f" ON {self.is_site('r.site', 'n.site')} AND r.time = n.time"
        statements = {
            "insert": f"INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING",
            "upsert": f"INSERT INTO {table} VALUES {values} ON CONFLICT (site, time) DO UPDATE SET a = excluded.a",
            "update": update,
            "blank": f"UPDATE {table} r SET b = {self.pick(['NULL', repr('NaN')])} WHERE {chosen} AND time % 4 = 0",
            "move": f"UPDATE {table} r SET {move} WHERE {chosen}",
            "delete": f"DELETE FROM {table} r WHERE {chosen}",
            "copy": f"DELETE FROM {table} r WHERE {chosen}",
            "view": update.replace(table, "public.shown"),
            "procedure": f"DO $$ BEGIN {update}; BEGIN DELETE FROM {table} r WHERE {chosen}; RAISE no_data_found;"
            " EXCEPTION WHEN no_data_found THEN END; END $$",
            "with": f"WITH gone AS (DELETE FROM {table} r WHERE {chosen} RETURNING *)"
            " INSERT INTO public.readings SELECT site, time + 3, b, a FROM gone ON CONFLICT DO NOTHING",
            "replica": f"SET session_replication_role = replica; {update}; RESET session_replication_role",
        }
        if self.is_hypertable:
            chunks = f"public.show_chunks('public.readings', older_than => {last + 6}, newer_than => {first - 6}) c"
            statements |= {
                "compress": f"SELECT public.compress_chunk(c) FROM {chunks}",
                "decompress": f"SELECT public.decompress_chunk(c) FROM {chunks}",
                "drop chunks": "SELECT public.drop_chunks('public.readings', older_than => 6)",
            }
        elif self.connection.info.server_version >= 150000:
            statements |= {
                "merge": f"{merge} WHEN MATCHED AND n.a > 0.5 THEN DELETE WHEN MATCHED THEN UPDATE SET b = n.b"
                " WHEN NOT MATCHED THEN INSERT VALUES (n.site, n.time, n.a, n.b)",
                "merge move": f"{merge} WHEN MATCHED THEN UPDATE SET {move}",
                "merge all": f"WITH other AS ({update} AND false) {merge} WHEN MATCHED AND n.a > 0.5 THEN DELETE"
                f" WHEN MATCHED THEN UPDATE SET {move} WHEN NOT MATCHED THEN INSERT VALUES (n.site, n.time, n.a, n.b)",
            }
        kind = self.pick(list(statements))
        try:
            with self.connection.transaction():
                if kind.startswith(("move", "merge ")):
                    # Makes room, so that most moves break no unique key.
                    self.execute(f"DELETE FROM public.readings r WHERE {self.making_room(first, last)}")
                self.execute(statements[kind])
                if kind == "copy":
                    with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                        for _, *row in rows:
                            copy.write_row((self.spelled(site), *row))
            self.counts[kind] += 1
        except (psycopg.errors.UniqueViolation, psycopg.errors.CheckViolation, psycopg.errors.LockNotAvailable):
            pass

    def making_room(self, first, last):
        sites = " OR ".join(self.is_site("r.site", self.literal(site)) for site in self.sites)
        return f"({sites}) AND 23 - time BETWEEN {first} AND {last} AND time NOT BETWEEN {first} AND {last}"

    def truncate(self):
        self.execute(f"TRUNCATE {self.pick(self.tables)}")
        rows = itertools.product(self.key.sites, range(int(self.rng.integers(12, 15)), 20))
        values = self.values((*row, *self.rng.normal(size=2).tolist()) for row in rows)
        self.execute(f"INSERT INTO public.readings VALUES {values} ON CONFLICT DO NOTHING")
        self.counts["truncate"] += 1

    def rows(self):
        """The table, read without keeping a lock, which would hold off every TRUNCATE."""
        read = "SELECT site, time, a, nullif(b, 'NaN') FROM public.readings"
        cursor = self.execute(
            f"SAVEPOINT look; {read}; ROLLBACK TO look; RELEASE look" if self.in_transaction else read
        )
        if self.in_transaction:
            cursor.nextset()
        return tuple((site.lower().strip() if isinstance(site, str) else site, *rest) for site, *rest in cursor)

    def search(self, name, among=None):
        try:
            return self.indexes[name].nearest(QUERY, 100, among=among)
        except tsindex.InputError as error:
            # This refusal stands for an empty answer, which the scan must then give too.
            assert "can match nothing" in str(error)
            return []

    def assert_scan_gives(self, got, name, states, among=None):
        """`states` are the ones that the table went through during the search."""
        answers = [expected(rows, name, among) for rows in states]
        assert any(agrees(got, answer) for answer in answers), (self.level, name, list(got), answers)
        self.counts["check"] += 1
