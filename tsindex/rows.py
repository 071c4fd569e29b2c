"""The type of every result: a list of named tuples that shows as a table and converts to a data frame."""

import csv
import datetime
import html
import io
import json
import math
import os
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, SupportsIndex, TypeVar, overload

Row = TypeVar("Row", bound=tuple[Any, ...])

_PRINTED_ROWS, _PRINTED_ANSWERS = 60, 3
_NOTEBOOK_ROWS, _NOTEBOOK_CELL_LENGTH = 20, 100
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_TIME_COLUMN = re.compile(r"time|since|(neighbour_)?(start|end)|\w+_at")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class Rows(list[Row], Generic[Row]):
    """A list of named tuples of one type.

    Args:
        row_type: The type of the rows. It gives even an empty result its columns.
        rows: The rows.
    """

    def __init__(self, row_type: type[Row], rows: Iterable[Row] = ()) -> None:
        super().__init__(rows)
        self.row_type = row_type

    @overload
    def __getitem__(self, place: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, place: slice) -> "Rows[Row]": ...
    def __getitem__(self, place: SupportsIndex | slice) -> "Row | Rows[Row]":
        if isinstance(place, slice):
            return Rows(self.row_type, super().__getitem__(place))
        return super().__getitem__(place)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the row type's fields, unless it has its own `table_columns` and `table_cells`."""
        row_type: Any = self.row_type
        return tuple(row_type.table_columns() if hasattr(row_type, "table_columns") else row_type._fields)

    def cells(self) -> list[tuple[Any, ...]]:
        """Return each row as one value for each of `columns`."""
        return [row.table_cells() if hasattr(row, "table_cells") else row for row in self]

    def to_dict(self) -> dict[str, list[Any]]:
        """Return a list of values for each column."""
        cells = self.cells()
        return {name: [row[place] for row in cells] for place, name in enumerate(self.columns)}

    def to_pandas(self) -> Any:
        """Return the rows as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self.to_dict())

    def to_polars(self) -> Any:
        """Return the rows as a polars data frame."""
        import polars

        return polars.DataFrame(self.to_dict())

    def to_csv(self, file: str | os.PathLike[str]) -> None:
        """Write the rows as CSV.

        Args:
            file: The path to write to. A file that is there is replaced.
        """
        Path(file).write_text(self.csv(), encoding="utf-8", newline="")

    def csv(self) -> str:
        """Return the rows as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self.columns)
        writer.writerows([_spreadsheet_cell(value) for value in row] for row in self.cells())
        return text.getvalue()

    def table(self, most: int | None = None) -> str:
        """Return the rows as text in aligned columns.

        Args:
            most: How many rows to show. The default is all of them.
        """
        shown = self[:most].cells()
        columns = []
        for place, name in enumerate(self.columns):
            values = [row[place] for row in shown]
            cells = [name, *(_cell(value, name) for value in values)]
            width = max(map(len, cells))
            pad = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
            columns.append([pad(cell, width) for cell in cells])
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        if len(shown) < len(self) or not self:
            lines.append(f"({len(self):,} rows)")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table(_PRINTED_ROWS)

    def _repr_html_(self) -> str:
        """The first rows as the table that a notebook shows."""
        header = "".join(f"<th>{html.escape(name)}</th>" for name in self.columns)
        rows = ("".join(map(_html_cell, row, self.columns)) for row in self[:_NOTEBOOK_ROWS].cells())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        count = f"{len(self):,} row{'s' * (len(self) != 1)}"
        footer = f"The first {_NOTEBOOK_ROWS} of {count}" if len(self) > _NOTEBOOK_ROWS else count
        # These classes keep a notebook from typesetting the text between two dollar signs as mathematics.
        opening = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table><p>{footer}</p>"


class Answers(list[Rows[Row]], Generic[Row]):
    """A list with the rows for each of several queries. It prints only the first few."""

    def __repr__(self) -> str:
        count = f"{len(self):,} answer{'s' * (len(self) != 1)}"
        footer = f"(the first {_PRINTED_ANSWERS} of {count})" if len(self) > _PRINTED_ANSWERS else f"({count})"
        return "\n\n".join([*(rows.table(_NOTEBOOK_ROWS) for rows in self[:_PRINTED_ANSWERS]), footer])


def _html_cell(value: object, column: str) -> str:
    text = _cell(value, column)
    short = text if len(text) <= _NOTEBOOK_CELL_LENGTH else text[: _NOTEBOOK_CELL_LENGTH - 1] + "…"
    return f"<td>{html.escape(short)}</td>"


def time_text(time: object) -> str:
    """Return a time as text. One in seconds since 1970 keeps its milliseconds."""
    return f"{time:.13g}" if isinstance(time, float) else str(time)


def _cell(value: object, column: str) -> str:
    if isinstance(value, float) and _TIME_COLUMN.fullmatch(column):
        return time_text(value)
    if isinstance(value, float):
        return f"{value:.1f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, tuple):  # A key of several columns is shown as every interface takes it.
        value = json.dumps(json_value(value), ensure_ascii=False)
    text = "" if value is None else str(value)
    # Stored text must not be able to steer a terminal.
    return text if text.isprintable() else repr(text)


def _spreadsheet_cell(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, tuple | list | dict):
        return json.dumps(json_value(value), ensure_ascii=False)
    if isinstance(value, str):
        # The csv module leaves a lone carriage return unquoted, and that would start a new cell.
        text = value.replace("\r", "\r\n").replace("\r\n\n", "\r\n")
        return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
    return value


def json_value(value: object) -> object:
    """Convert a value to JSON's types. Times become ISO text, and a number that is not finite becomes None."""
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return [json_value(part) for part in value]
    if isinstance(value, dict):
        return {str(key): json_value(part) for key, part in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else str(value)
