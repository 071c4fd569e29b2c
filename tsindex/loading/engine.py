"""DuckDB as a filter between two pipes, so that a file of any size is loaded in constant memory."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO

import duckdb

from tsindex.errors import InputError

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # rows then stream in order, and PostgreSQL is the slower end anyway
    "temp_directory": "",
    "autoinstall_known_extensions": False,
}


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config=_SETTINGS) as engine:
        engine.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield engine


@contextmanager
def plain_errors() -> Iterator[None]:
    """DuckDB's reports run to many lines, and advise options that are not ours."""
    try:
        yield
    except duckdb.Error as error:
        report = re.sub(r"^[\w ]*Error: ", "", str(error))
        line = re.search(r"Error on Line: (\d+)", report)
        cells = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report)
        if line and cells:
            found = "more than that" if int(cells[2]) > int(cells[1]) else cells[2]
            message = f"expected {cells[1]} cells in line {line[1]}, got {found}"
            raise InputError(message, "correct the line, or set separator (--separator)") from None
        if line and "quote" in report.partition("Possible")[0]:
            raise InputError(f"line {line[1]} has a quote that is not closed") from None
        raise InputError(report.partition("\n")[0]) from None
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt) or "interrupted" in str(error):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def piped(write: Callable[[IO[bytes]], object], stop: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
    """What `write` writes, on a thread of its own. Its failure is raised on leaving, ahead of any that it caused."""
    reading, writing = os.pipe()

    def work() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as sink:
            write(sink)

    with ThreadPoolExecutor(1) as pool, open(reading, "rb") as source:
        writer = pool.submit(work)
        try:
            yield source
        except BaseException as error:
            failure = writer.exception() if writer.done() else None
            stop()
            raise (failure if failure and isinstance(error, Exception) else error) from None
        source.close()
        writer.result()


def path_of(pipe: IO[bytes]) -> str:
    return f"'/dev/fd/{pipe.fileno()}'"
