"""What commands print. Rows go to standard output, and everything else to standard error."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from tsindex.progress import Advance
from tsindex.rows import Rows, json_value

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)\S*(?=@)|(password\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)
_BAR_DELAY = 0.3  # A task gets a progress bar after this many seconds.


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def note(message: str) -> None:
    """Print one line on standard error, with passwords hidden and control characters escaped."""
    line = without_passwords(" ".join(message.splitlines()))
    click.echo("".join(char if char.isprintable() else repr(char)[1:-1] for char in line), err=True)


def print_rows(rows: Rows[Any], output_format: str) -> None:
    if output_format == "csv":
        click.echo(rows.csv(), nl=False, color=True)  # Otherwise click would strip escape codes from the data.
    elif output_format == "json":
        lines = [
            json.dumps(dict(zip(rows.columns, map(json_value, row), strict=True)), ensure_ascii=False)
            for row in rows.cells()
        ]
        click.echo("[\n" + ",\n".join(lines) + "\n]" if lines else "[]")
    else:
        click.echo(rows.table())


class ProgressBars:
    """Shows a bar for each task that turns out to be long. If all are quick, rich is never imported."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._lock = threading.Lock()

    @contextmanager
    def task(self, label: str, total: float | None) -> Iterator[Advance]:
        done = 0.0
        bar: TaskID | None = None

        def show() -> None:
            nonlocal bar
            with self._lock:
                bar = self._shown().add_task(label, total=total, completed=int(done))

        def advance(amount: float) -> None:
            nonlocal done
            done += amount
            if bar is not None and self._bars:
                self._bars.update(bar, completed=done)

        timer = threading.Timer(_BAR_DELAY, show)
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            timer.join()
            with self._lock:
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
