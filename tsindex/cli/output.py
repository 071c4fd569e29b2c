"""What commands print. Rows go to standard output, and everything else to standard error."""

import json
import re
from collections.abc import Callable
from typing import Any

import click

from tsindex.rows import Rows, json_value

_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)\S*(?=@)|(password\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def note(message: str) -> None:
    """Print one line on standard error, with passwords hidden and control characters escaped."""
    line = without_passwords(" ".join(message.splitlines()))
    click.echo("".join(char if char.isprintable() else repr(char)[1:-1] for char in line), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def csv_printer(row_type: type) -> Callable[[Any], None]:
    """Print the header for rows of a type, and return a function that prints one row."""
    header = Rows(row_type, []).csv()
    click.echo(header, nl=False)
    return lambda row: click.echo(Rows(row_type, [row]).csv().removeprefix(header), nl=False, color=True)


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
