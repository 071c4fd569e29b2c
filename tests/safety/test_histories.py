"""Whatever other connections do, every answer equals a naive scan in the same transaction."""

import itertools
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg
import pytest
from modes import LONG
from safety.common import between_statements
from safety.histories import (
    INDEXES,
    KEY_TYPES,
    LEVELS,
    LOCK_NOT_AVAILABLE,
    PARTITIONS,
    SERIALIZATION_FAILURE,
    Client,
    create,
)

import tsindex
from tsindex.search import compaction, maintenance, segments

# Every kind of partition meets every key type in the long mode, and one of those that can be misread in the quick one.
EVERY_TABLE = list(itertools.product(PARTITIONS, KEY_TYPES))
TABLES = EVERY_TABLE if LONG else list(zip(PARTITIONS, ["text", "citext", "char", "float", "numeric"], strict=True))
INTERLEAVED_CHECKS = 4_400 if LONG else 120
CONCURRENT_CHECKS = 3_000 if LONG else 120
MOVES = {"insert", "upsert", "update", "move", "delete", "copy", "truncate", "savepoint", "rollback", "refresh"}
MERGES = {"merge", "merge move"}


@contextmanager
def giving_up_on(client, *states):
    try:
        yield
    except (psycopg.Error, tsindex.TsindexError) as error:
        if error.sqlstate not in states:
            raise
        client.end("ROLLBACK")


class Interleaving:
    """One thread drives every client, and lets others move between the statements of a search or a refresh."""

    def __init__(self, url, partitions, key_type):
        levels = [*LEVELS, LEVELS[0]]
        first_seed = len(levels) * zlib.crc32(f"{partitions} {key_type}".encode())
        self.clients = [Client(url, level, seed, partitions, key_type) for seed, level in enumerate(levels, first_seed)]
        for client in self.clients:
            client.execute("SET lock_timeout = '1ms'")
        self.rng, self.pick, self.suspended = self.clients[0].rng, self.clients[0].pick, []

    def step(self):
        client = self.pick([client for client in self.clients if client not in self.suspended])
        moves = [Client.write] * 10 + [Client.savepoint] * 5 + [self.begin_or_end] * 5 + [self.refresh] * 2
        with giving_up_on(client, SERIALIZATION_FAILURE, LOCK_NOT_AVAILABLE):
            (self.truncate if self.rng.random() < 0.015 else self.pick(moves))(client)

    def begin_or_end(self, client):
        client.end(self.pick(["COMMIT", "COMMIT", "ROLLBACK"]))
        if self.rng.random() < 0.8:
            client.begin()

    def truncate(self, client):
        """The others keep snapshots from before it."""
        for other in self.clients:
            if other not in self.suspended:
                with giving_up_on(other, SERIALIZATION_FAILURE):
                    other.end("COMMIT")
                other.begin()
        client.truncate()
        if not self.suspended:
            self.check(client)
        client.end(self.pick(["COMMIT", "COMMIT", "ROLLBACK"]))

    def refresh(self, client):
        with self.interrupted(client, 0.1, lambda: None):
            client.pick(list(client.indexes.values())).refresh()
        client.counts["refresh"] += 1

    @contextmanager
    def interrupted(self, client, chance, before):
        def perhaps_others():
            if len(self.suspended) < 3 and self.rng.random() < chance:
                before()
                for _ in range(3):
                    self.step()

        self.suspended.append(client)
        try:
            with between_statements(client.db, perhaps_others):
                yield
        finally:
            self.suspended.remove(client)

    def check(self, client):
        for name in INDEXES:
            states = []
            with self.interrupted(client, 0.02, lambda states=states: states.append(client.rows())):
                got = client.search(name)
            client.assert_scan_gives(got, name, [*states, client.rows()])


def tally(clients):
    return sum((client.counts for client in clients), Counter())


def report(clients):
    print(dict(tally(clients)))
    for client in clients:
        client.connection.close()


@pytest.mark.parametrize(("partitions", "key_type"), TABLES)
def test_interleaved_transactions(db, sql, url, monkeypatch, partitions, key_type):
    if EVERY_TABLE.index((partitions, key_type)) % 4 < 2:
        # A small table then has what a large one has: many segments, built in batches and merged late.
        monkeypatch.setattr(segments, "MOST_ROWS", 40)
        monkeypatch.setattr(segments, "LEAST_COARSE_VALUES", 60)
        monkeypatch.setattr(maintenance, "_ONE_SCAN_BYTES", 0)
        monkeypatch.setattr(compaction, "_SHORT_SERIES", 0)
        monkeypatch.setattr(compaction, "_TRIVIAL_WEIGHT", 0)
    interleave(db, sql, url, partitions, key_type, MOVES | (MERGES if sql.info.server_version >= 150000 else set()))


def test_interleaved_transactions_on_a_hypertable(timescale_url):
    with tsindex.connect(timescale_url, threads=1) as db, psycopg.connect(timescale_url, autocommit=True) as sql:
        interleave(db, sql, timescale_url, "hypertable", "text", MOVES | {"compress", "decompress", "drop chunks"})


def interleave(db, sql, url, partitions, key_type, moves):
    create(db, sql, partitions, key_type)
    history = Interleaving(url, partitions, key_type)
    while (counts := tally(history.clients))["check"] < INTERLEAVED_CHECKS or not counts.keys() >= moves:
        assert counts["check"] < 10_000 + INTERLEAVED_CHECKS
        history.step()
        for client in history.clients:
            if history.rng.random() < 0.6:
                # An open transaction that has compressed or dropped a chunk holds off the scan.
                with giving_up_on(client, SERIALIZATION_FAILURE, *[LOCK_NOT_AVAILABLE] * client.is_hypertable):
                    history.check(client)
    report(history.clients)


@pytest.mark.parametrize("partitions", ["none", "range"])
def test_concurrent_transactions_and_refreshes(db, sql, url, partitions):
    """Each client writes only its own series, so any deadlock would be the product's, and fails the test."""
    create(db, sql, partitions)
    clients = [Client(url, level, seed, partitions, own_site=True) for seed, level in enumerate(LEVELS)]
    done = Event()

    def transact(client):
        # Under READ COMMITTED, only its own series stands still between the search and the scan.
        among = tuple(client.sites) if client.level == LEVELS[0] else None
        client.begin()
        if client.rng.random() < 0.03:
            client.execute("LOCK public.readings")
            client.truncate()
        client.execute("LOCK public.readings IN ACCESS SHARE MODE")
        for _ in range(client.rng.integers(1, 4)):
            client.savepoint()
            client.write()
            for name in INDEXES:
                client.assert_scan_gives(client.search(name, among), name, [client.rows()], among)
        client.end(client.pick(["COMMIT", "COMMIT", "ROLLBACK"]))

    def work(client):
        try:
            while client.counts["check"] < CONCURRENT_CHECKS / len(clients):
                with giving_up_on(client, SERIALIZATION_FAILURE):
                    transact(client)
        finally:
            client.end("ROLLBACK")

    def refresh():
        outcomes = Counter()
        while not done.wait(0.1):
            outcomes.update(row.error or row.outcome for row in db.refresh())
        return outcomes

    with ThreadPoolExecutor(5) as pool:
        refreshers = [pool.submit(refresh) for _ in range(2)]
        try:
            list(pool.map(work, clients))
        finally:
            done.set()
    outcomes = sum((refresher.result() for refresher in refreshers), Counter())
    assert {"refreshed"} <= set(outcomes) <= {"refreshed", "current", "busy"}
    report(clients)
