"""The commands for upkeep: `tsindex refresh`, `serve` and `status`."""

import gc
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from tsindex import progress
from tsindex.cli.options import connect, connection_options, format_option, stacked, with_db
from tsindex.cli.output import csv_printer, note, print_rows, without_passwords
from tsindex.errors import AccessError, TsindexError
from tsindex.rows import json_value
from tsindex.serving.log import Log, LogEntry

if TYPE_CHECKING:
    from tsindex.database import Database
    from tsindex.serving.webhook import Webhook

_UNITS = {"s|secs?|seconds?|": 1, "m|mins?|minutes?": 60, "h|hours?": 3600, "d|days?": 86400}
_LOOPBACK = "127.0.0.1"


def _parse_seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    for unit, seconds in _UNITS.items():
        if (found := re.fullmatch(rf"(\d{{1,5}}(\.\d+)?) *({unit})", text.strip().lower())) and float(found[1]):
            return float(found[1]) * seconds
    raise click.BadParameter(f"expected a length of time such as 30s, 5min or 1h, got {text!r}")


# These go to `_run_worker`, for both of the commands that run a worker.
_worker_options = stacked(
    click.option("--metrics-port", type=click.IntRange(0, 65535), metavar="N", help="Serve metrics for Prometheus."),
    click.option("--metrics-host", metavar="ADDRESS", help=f"The address to serve them on. Default: {_LOOPBACK}."),
    click.option("--webhook", metavar="URL", help="Post incidents and occurrences here. Default: TSINDEX_WEBHOOK."),
    click.option(
        "--webhook-timeout",
        callback=_parse_seconds,
        default="10s",
        show_default=True,
        metavar="LENGTH",
        help="How long to wait for the webhook's answer.",
    ),
    format_option,
    connection_options,
)


@click.command()
@click.option("--every", callback=_parse_seconds, metavar="LENGTH", help="Repeat until stopped, such as every 5min.")
@_worker_options
def refresh(every: float | None, **options: Any) -> None:
    """Bring every index and model up to date.

    Exits with 1 if any failed. With --every it logs what it does, outlasts a restart of the server, and stops on
    SIGTERM or Ctrl-C.
    """
    if every:
        _run_worker(every, **options)
        return
    if options["metrics_port"] is not None or options["metrics_host"]:
        raise click.UsageError("metrics need --every")
    # Standard output is for the rows.
    log = Log(_log_writer("table"))
    webhook = _webhook(options["webhook"], log, options["webhook_timeout"])
    with _compiling_logged(log), connect(options) as db, webhook.after_one_round(db) if webhook else nullcontext():
        outcomes = db.refresh()
        print_rows(outcomes, options["output_format"])
    _fail_on([f"{row.kind} {row.name}: {row.error}" for row in outcomes if row.error])


@click.command()
@click.option(
    "--every", callback=_parse_seconds, default="10s", show_default=True, metavar="LENGTH", help="How often to refresh."
)
@_worker_options
def serve(every: float, **options: Any) -> None:
    """Keep refreshing, and answer searches from SQL.

    This is `refresh --every` and, once `tsindex install --relay` has been run, the worker behind tsindex.nearest. It
    opens no port for that. Several may run at once.
    """
    _run_worker(every, answers_searches=True, **options)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Let SIGTERM or Ctrl-C end the block without an error."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _run_worker(
    every: float,
    *,
    answers_searches: bool = False,
    output_format: str,
    metrics_port: int | None,
    metrics_host: str | None,
    webhook: str | None,
    webhook_timeout: float,
    **connection: Any,
) -> None:
    from tsindex.serving.loop import Companion, RefreshLoop
    from tsindex.serving.metrics import Metrics

    if metrics_host and metrics_port is None:
        raise click.UsageError("--metrics-host needs --metrics-port")
    # The command line collects garbage rarely, which suits only a short process.
    gc.set_threshold(2000)
    log = Log(_log_writer(output_format))
    sender = _webhook(webhook, log, webhook_timeout)
    companions: list[Companion] = [sender] if sender else []
    with until_stopped(), _compiling_logged(log), ExitStack() as stack:
        metrics, message = None, f"refreshing every {every:g} s"
        if metrics_port is not None:
            metrics, host = Metrics(), metrics_host or _LOOPBACK
            message += f", with metrics on {host} port {stack.enter_context(metrics.served(host, metrics_port))}"
        log("started", message)
        if answers_searches:
            from tsindex.serving.searches import SearchService

            companions.append(SearchService(log, metrics))
        RefreshLoop(log, metrics, companions).run(lambda: connect(connection), every)
    log("stopped", "stopped")


def _compiling_logged(log: Log) -> AbstractContextManager[None]:
    """Where no terminal shows a progress bar, log one entry when kernels first have to be compiled."""
    is_logged = False

    def display(label: str, total: float | None) -> AbstractContextManager[progress.Advance]:
        nonlocal is_logged
        if label == progress.COMPILING and not is_logged:
            is_logged = True
            log("compiling", "compiling kernels, which may take minutes; `tsindex compile` does that beforehand")
        return nullcontext(lambda amount: None)

    return nullcontext() if sys.stderr.isatty() else progress.shown_by(display)


def _webhook(url: str | None, log: Log, timeout: float) -> "Webhook | None":
    if not (url := url or os.environ.get("TSINDEX_WEBHOOK")):
        return None
    from tsindex.serving.webhook import Webhook

    return Webhook(url, log, timeout)


def _log_writer(output_format: str) -> Callable[[LogEntry], None]:
    """Return a function that prints an entry: as a message, or as a line of JSON or CSV on standard output."""
    print_csv = csv_printer(LogEntry) if output_format == "csv" else None

    def write(entry: LogEntry) -> None:
        error = entry.error and without_passwords(entry.error)
        entry = entry._replace(message=without_passwords(entry.message), error=error)
        if output_format == "json":
            fields = {name: value for name, value in entry._asdict().items() if value is not None}
            click.echo(json.dumps(json_value(fields), ensure_ascii=False))
        elif print_csv:
            print_csv(entry)
        else:
            note(f"{entry.time.isoformat(timespec='seconds')} {entry.message}")

    return write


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
            "tsindex's owner can run `tsindex grant monitor ROLE`",
        )


def _to_the_second(value: Any) -> Any:
    return value.replace(microsecond=0) if isinstance(value, datetime) else value


def _fail_on(problems: list[str]) -> None:
    if problems:
        raise TsindexError(problems[0] + (f" (and {len(problems) - 1:,} more)" if problems[1:] else ""))
