"""The commands for upkeep: `tsindex refresh` and `tsindex status`."""

import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from tsindex.cli.options import connect, connection_options, format_option, with_db
from tsindex.cli.output import note, print_rows
from tsindex.errors import AccessError, ServerError, TsindexError

if TYPE_CHECKING:
    from tsindex.database import Database

_UNITS = {"s|secs?|seconds?|": 1, "m|mins?|minutes?": 60, "h|hours?": 3600, "d|days?": 86400}
_RETRY_SECONDS = 10  # While the server cannot be reached, it is tried at least this often.


def _parse_seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    for unit, seconds in _UNITS.items():
        if (found := re.fullmatch(rf"(\d{{1,5}}(\.\d+)?) *({unit})", text.strip().lower())) and float(found[1]):
            return float(found[1]) * seconds
    raise click.BadParameter(f"expected a length of time such as 30s, 5min or 1h, got {text!r}")


@click.command()
@click.option("--every", callback=_parse_seconds, metavar="LENGTH", help="Repeat until stopped, such as every 5min.")
@format_option
@connection_options
def refresh(every: float | None, output_format: str, **connection: Any) -> None:
    """Bring every index and model up to date.

    Exits with 1 if any failed. With --every it logs what it does, outlasts a restart of the server, and stops on
    SIGTERM or Ctrl-C.
    """
    if every:
        _repeat(lambda: connect(connection), every)
        return
    with connect(connection) as db:
        outcomes = db.refresh()
    print_rows(outcomes, output_format)
    _fail_on([f"{row.kind} {row.name}: {row.error}" for row in outcomes if row.error])


def _repeat(open_database: Callable[[], "Database"], every: float) -> None:
    # A refresh is a transaction, so it may be cut short at any point.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _log(f"refreshing every {every:g} s")
        while True:
            due = time.monotonic() + every
            try:
                with open_database() as db:
                    for row in db.refresh():
                        if row.outcome != "current":
                            _log(f"{row.kind} {row.name}: {row.outcome}" + (f": {row.error}" if row.error else ""))
            except ServerError as error:
                _log(f"error: {error}")
                due = min(due, time.monotonic() + _RETRY_SECONDS)
            time.sleep(max(0, due - time.monotonic()))
    signal.signal(signal.SIGTERM, previous)
    _log("stopped")


def _log(message: str) -> None:
    note(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {message}")


@click.command()
@click.option("--check", is_flag=True, help="Exit with 1 if anything is stale, failing or hidden from this role.")
@format_option
@with_db
def status(db: "Database", /, check: bool, output_format: str) -> None:
    """Show how each index and model is doing."""
    rows = db.status()
    if output_format == "table":
        rows[:] = [type(row)(*map(_to_the_second, row)) for row in rows]
    print_rows(rows, output_format)
    if check:
        _fail_on([f"{row.kind} {row.name}: {row.problem}" for row in rows if row.problem])
        _refuse_partial_check(db)


def _refuse_partial_check(db: "Database") -> None:
    from tsindex.postgres.changes import hidden_from_status

    with db.session() as session:
        hidden = hidden_from_status(session)
    if hidden:
        raise AccessError(
            f"this role cannot see {hidden:,} of the indexes and models",
            "check as a member of pg_monitor, or as a role that may read their tables",
        )


def _to_the_second(value: Any) -> Any:
    return value.replace(microsecond=0) if isinstance(value, datetime) else value


def _fail_on(problems: list[str]) -> None:
    if problems:
        raise TsindexError(problems[0] + (f" (and {len(problems) - 1:,} more)" if problems[1:] else ""))
