"""`tsindex.nearest` through the relay, beside the Python client, and under 20 clients at once.

The schema's owner, the worker and the callers are not superusers. As on a managed server, the owner may create roles,
and it gives the relay its own URL. The tests share the set-up here.
"""

import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import psycopg
from psycopg.conninfo import make_conninfo

import tsindex
from benchmarks.support import new_database, print_table, private_server, timed
from tsindex.postgres.embedded import LocalServer

CLIENTS = 20
SEARCH = "SELECT * FROM tsindex.nearest('i', %s)"


@contextmanager
def password_role(cluster: LocalServer, options: str = "") -> Iterator[dict[str, str]]:
    """The user and password of a new role that cannot log in without it, as dblink demands."""
    login = {"user": f"tsindex_role_{secrets.token_hex(6)}", "password": secrets.token_hex(8)}
    rules = cluster.data / "pg_hba.conf"
    rules.write_text(f"local all {login['user']} scram-sha-256\n{rules.read_text()}")
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE {user} LOGIN PASSWORD '{password}' {}".format(options, **login))
        admin.execute("SELECT pg_reload_conf()")
        yield login
        admin.execute("DROP ROLE {user}".format(**login))


@contextmanager
def asking_for_passwords(cluster: LocalServer) -> Iterator[None]:
    """Have every role but the superuser log in by its password, as on a managed server."""
    rules = cluster.data / "pg_hba.conf"
    before = rules.read_text()
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        try:
            rules.write_text(f"local all {admin.info.user} trust\nlocal all all scram-sha-256\n")
            admin.execute("SELECT pg_reload_conf()")
            yield
        finally:
            rules.write_text(before)
            admin.execute("SELECT pg_reload_conf()")


def add_dblink(url: str) -> None:
    """Do an administrator's part."""
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE SCHEMA IF NOT EXISTS links; GRANT USAGE ON SCHEMA links TO PUBLIC")
        admin.execute("CREATE EXTENSION IF NOT EXISTS dblink SCHEMA links")


@contextmanager
def serving(url: str, *options: str) -> Iterator[subprocess.Popen[str]]:
    """Run `tsindex serve`, from the moment that it answers searches."""
    command = [sys.executable, "-m", "tsindex", "serve", "--db", url, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stderr and any("answering searches" in line for line in worker.stderr)
            yield worker
        finally:
            worker.kill()


def fill(sql: psycopg.Connection, table: str, rows: int) -> None:
    """Random walks of two channels, in series of 1,000 rows."""
    sql.execute(f"""SELECT setseed(0); CREATE TABLE {table} AS
        SELECT n / 1000 AS site, n % 1000 AS time,
               sum(random() - 0.5) OVER walk AS a, sum(random() - 0.5) OVER walk AS b
        FROM generate_series(0, {rows - 1}) n WINDOW walk AS (PARTITION BY n / 1000 ORDER BY n);
        GRANT SELECT ON {table} TO PUBLIC""")


def measure(rows: int, owner_url: str, reader_url: str) -> Iterator[tuple[object, ...]]:
    with ExitStack() as stack:
        db = stack.enter_context(tsindex.connect(owner_url, threads=1))
        owner, reader = (stack.enter_context(psycopg.connect(url, autocommit=True)) for url in (owner_url, reader_url))
        db.install(relay=owner_url)
        owner.execute("GRANT USAGE ON SCHEMA tsindex TO PUBLIC")
        fill(owner, "readings", rows)
        columns = {"table": "readings", "series": "site", "time": "time", "channels": ["a", "b"]}
        index = db.create_index("i", **columns, match="windows")
        query = index.stretch(1, 100, length=64).values + np.random.default_rng(0).normal(0, 0.1, (64, 2))
        listed = query.tolist()
        worker = stack.enter_context(serving(owner_url, "--threads=1", "--every=1h"))

        def relayed(connection: psycopg.Connection = reader) -> None:
            assert len(connection.execute(SEARCH, [listed]).fetchall()) == 10

        def compared(case: str, repeats: int, write: str | None = None) -> tuple[object, ...]:
            """The two take turns. The fastest of each shows what a machine with a core to spare would give."""
            rounds = []
            for step in range(repeats):
                if write:
                    owner.execute(write, [step])
                rounds.append((timed(lambda: index.nearest(query)), timed(relayed)))
            python, relay = 1000 * np.array(rounds).T
            medians = statistics.median(python.tolist()), statistics.median(relay.tolist())
            return rows, case, *medians, medians[1] - medians[0], float(relay.min() - python.min())

        reader.execute("SET tsindex.max_scan_cost = 0")  # A search that the worker did not answer is an error.
        yield compared("unchanged", 201)
        yield compared("after each insert", 61, "INSERT INTO readings VALUES (0, 1000 + %s, 0, 0)")
        index.refresh()
        owner.execute("SELECT tsindex._set_relay(%s)", [owner_url])
        yield compared("as a role that has rights", 21)
        db.install(relay=owner_url)

        def client(_: int) -> list[float]:
            with psycopg.connect(reader_url, autocommit=True, options="-c tsindex.max_scan_cost=0") as connection:
                return [timed(lambda: relayed(connection)) for _ in range(30)]

        began = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            seconds = [one for own in pool.map(client, range(CLIENTS)) for one in own]
        case = f"{CLIENTS} clients, no error, {len(seconds) / (time.perf_counter() - began):.0f} searches a second"
        yield rows, case, "", 1000 * statistics.median(seconds), "", ""

        if rows > 100_000:
            reader.execute("RESET tsindex.max_scan_cost")
            yield (
                rows,
                "from killing the worker in a search to the error",
                "",
                1000 * killed(worker, owner, reader),
                "",
                "",
            )
            # A new worker's first round fits this model.
            fill(owner, "more", 3 * rows)
            owner.execute("SELECT tsindex.create_model('m', 'more', 'site', 'time', 'a', '1')")
            stack.enter_context(serving(owner_url, "--threads=1", "--every=1h"))
            relayed()
            seconds = []
            while owner.execute("SELECT FROM tsindex._models WHERE refreshed_at IS NULL").rowcount:
                seconds.append(timed(relayed))
                time.sleep(0.02)
            case = f"during a refresh; the slowest of {len(seconds)} took {1000 * max(seconds):.0f} ms"
            yield rows, case, "", 1000 * statistics.median(seconds), "", ""


def killed(worker: subprocess.Popen[str], owner: psycopg.Connection, reader: psycopg.Connection) -> float:
    """Kill the worker in a long search, and give the seconds until its caller has the error."""
    with ThreadPoolExecutor() as pool:
        search = pool.submit(reader.execute, "SELECT tsindex.nearest('i', array_fill(0, '{500,2}'), 1000, p => 3)")
        while not owner.execute("SELECT FROM tsindex._relay_requests WHERE state = 'taken'").rowcount:
            time.sleep(0.01)
        worker.kill()
        seconds = timed(search.exception)
    assert "tsindex serve" in str(search.exception())
    return seconds


def measurements() -> Iterator[tuple[object, ...]]:
    with private_server() as cluster, ExitStack() as stack:
        owner, reader = (stack.enter_context(password_role(cluster, options)) for options in ("CREATEROLE", ""))
        stack.enter_context(asking_for_passwords(cluster))
        for rows in (2_000, 1_000_000):
            with new_database(cluster.url, f"OWNER {owner['user']}") as url:
                add_dblink(url)
                yield from measure(rows, *(make_conninfo(url, **login) for login in (owner, reader)))


if __name__ == "__main__":
    columns = ["Rows", "Case", "Python, ms", "Relay, ms", "Difference", "Of the fastest"]
    print_table("The ten best windows of 64 rows and 2 channels, on one thread", columns, measurements())
