"""What commands print. Rows go to standard output, and everything else to standard error."""

import csv
import datetime
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from tsindex.progress import Advance
from tsindex.rows import Rows

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)\S*(?=@)|(password\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_PATIENCE = 0.3  # seconds before work deserves a bar


def note(message: str) -> None:
    """One line on standard error, with no password and nothing that could steer a terminal."""
    line = _PASSWORD.sub(r"\1\2***", " ".join(message.splitlines()))
    click.echo("".join(char if char.isprintable() else repr(char)[1:-1] for char in line), err=True)


def print_rows(rows: Rows[Any], output_format: str) -> None:
    if output_format == "csv":
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(rows.columns)
        writer.writerows([spreadsheet_cell(value) for value in row] for row in rows)
        click.echo(text.getvalue(), nl=False, color=True)  # or click would strip escape codes from the data
    elif output_format == "json":
        lines = [json.dumps(dict(zip(rows.columns, map(_json, row), strict=True)), ensure_ascii=False) for row in rows]
        click.echo("[\n" + ",\n".join(lines) + "\n]" if lines else "[]")
    else:
        click.echo(rows.table())


def spreadsheet_cell(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, tuple | list | dict):
        return json.dumps(_json(value), ensure_ascii=False)
    if isinstance(value, str):
        # The csv module leaves a lone carriage return unquoted, and that would start a new cell.
        text = value.replace("\r", "\r\n").replace("\r\n\n", "\r\n")
        return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
    return value


def _json(value: object) -> object:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return [_json(part) for part in value]
    if isinstance(value, dict):
        return {str(key): _json(part) for key, part in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else str(value)


class ProgressBars:
    """A bar for each task that turns out to be long. Quick ones never import rich."""

    def __init__(self) -> None:
        self._bars: Progress | None = None

    @contextmanager
    def task(self, label: str, total: float | None) -> Iterator[Advance]:
        started, done = monotonic(), 0.0
        bar: TaskID | None = None

        def advance(amount: float) -> None:
            nonlocal bar, done
            done += amount
            if bar is not None:
                self._shown().update(bar, completed=done)
            elif total is None or monotonic() - started > _PATIENCE:
                bar = self._shown().add_task(label, total=total, completed=int(done))

        advance(0)
        try:
            yield advance
        finally:
            if bar is not None and self._bars:
                self._bars.remove_task(bar)
                if not self._bars.tasks:
                    self._bars.stop()
                    self._bars = None

    def _shown(self) -> "Progress":
        if self._bars is None:
            from rich import console, progress

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                *progress.Progress.get_default_columns()[1:],
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        return self._bars
