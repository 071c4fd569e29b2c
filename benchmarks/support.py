"""What the benchmarks share: a scratch database, the data folder, timing and tables. The tests use the first two."""

import os
import re
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psycopg

import tsindex
from tsindex.postgres import embedded
from tsindex.postgres.embedded import LocalServer


def data_folder() -> Path | None:
    """The real data sets, if `TSINDEX_DATA` names their folder."""
    folder = os.environ.get("TSINDEX_DATA")
    return Path(folder).resolve() if folder and Path(folder).is_dir() else None


@contextmanager
def private_server(
    settings: Mapping[str, str] | None = None,
    *,
    environment: Mapping[str, str] | None = None,
    copy_of: str | None = None,
) -> Iterator[LocalServer]:
    """A running server with the embedded one's settings and these, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="tsindex-server-") as folder:
        # As root, a standby or subscriber must reach this server's socket. The folder inside stays private.
        Path(folder).chmod(0o711)
        cluster = LocalServer(Path(folder), {**embedded.SETTINGS, **(settings or {})}, environment)
        try:
            cluster.start(copy_of=copy_of)
            yield cluster
        finally:
            cluster.stop()


@contextmanager
def new_database(server_url: str, options: str = "") -> Iterator[str]:
    """The URL of a database made with `CREATE DATABASE name options`, which is dropped afterwards."""
    name = f"tsindex_scratch_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
    try:
        yield re.sub(r"^(\w+://[^/?]*)[^?]*", rf"\1/{name}", server_url)
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def scratch_database(threads: int | None = 1) -> Iterator[tsindex.Database]:
    """An empty database with tsindex and an empty cache: on `TSINDEX_TEST_DB`, else on a durable private server."""
    with ExitStack() as stack:
        server_url = os.environ.get("TSINDEX_TEST_DB") or stack.enter_context(private_server()).url
        stack.enter_context(patch.dict(os.environ, TSINDEX_CACHE=stack.enter_context(tempfile.TemporaryDirectory())))
        db = stack.enter_context(tsindex.connect(stack.enter_context(new_database(server_url)), threads=threads))
        db.install()
        yield db


def timed(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """The seconds that one call takes."""
    start = clock()
    call()
    return clock() - start


def side_by_side(
    *calls: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter, hot: bool = False
) -> list[float]:
    """The median seconds of each call once warm. They take turns, so that a busy moment slows all alike.

    If `hot`, each runs untimed just before, so that none inherits the processor's caches from another.
    """

    def seconds(call: Callable[[], object]) -> float:
        if hot:
            call()
        return timed(call, clock)

    for call in () if hot else calls:
        call()
    rounds = [list(map(seconds, calls)) for _ in range(repeats)]
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as it arrives. Floats get three significant digits."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
