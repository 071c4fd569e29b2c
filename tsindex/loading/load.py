"""Loads a source into a table, in one transaction.

Types are inferred from the first rows, and every later cell is checked on its way to COPY. When one does not fit, the
attempt is rolled back and the types are inferred from more rows. So a sample never causes a misreading, and a
regular file is read once.
"""

import os
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, cast

import numpy as np

from tsindex import limits, progress
from tsindex.errors import InputError
from tsindex.loading import tables, transforms
from tsindex.loading.cells import CellCounts
from tsindex.loading.columns import NUMBER_TYPES, InputColumn, for_dates, for_integers
from tsindex.loading.files import readable
from tsindex.loading.layout import find_layout
from tsindex.loading.options import FileOptions, check_choice, check_options, listed, option
from tsindex.loading.readers import open_source
from tsindex.loading.source import RowSource
from tsindex.postgres.session import Session

_FIRST_SAMPLE_ROWS = 20  # A source rounds this up to a whole block.
_SAMPLE_GROWTH = 4
_CELLS_WITHOUT_PROGRESS = 1_000_000
_DATE_NAME = re.compile(r"(?<![a-z])(date|datetime|day|time|timestamp)(?![a-z])", re.IGNORECASE)
# The digits of a recent time in each format. They cover the years 1954 to 2064 for Excel, and 2001 to 2065 for Unix.
_NUMERIC_TIMES = {"excel": r"[2-5]\d{4}", "unix": r"[12]\d{9}", "unix_ms": r"[12]\d{12}"}
_NUMERIC_TIMES |= {"unix_us": r"[12]\d{15}", "unix_ns": r"[12]\d{18}"}


class LoadSettings(NamedTuple):
    """The arguments of `Database.load` that say what becomes of the rows, as opposed to how a file is read."""

    if_exists: str
    duplicates: str
    unpivot: Sequence[str] | None
    into: Sequence[str] | None
    date_and_time: Sequence[str] | None
    round_times: bool

    @property
    def unpivoted_names(self) -> list[str]:
        return listed(self.into or ("series", "value"))


def load(session: Session, origin: Any, name: str, settings: LoadSettings, options: FileOptions) -> int:
    """Load a file, frame or array into the table `name`, and return the number of rows added."""
    check_choice("if_exists", settings.if_exists, ("fail", "append", "replace"))
    check_choice("duplicates", settings.duplicates, ("fail", "skip", "keep"))
    check_options(options)
    table = tables.find(session, name, settings.if_exists)
    if settings.if_exists == "append" and table.exists and isinstance(origin, np.ndarray | list | tuple):
        raise InputError(
            f"an array's series and times count from 0, so in table {name!r} they would mix with those that it has",
            "append a data frame that has series and times of its own",
        )
    with _opened(origin, _for_source(options, settings)) as source:
        _check_header(source, settings)
        # When appending, the table's types count for more than the look of the cells.
        stored = {name: table.type_of(name) for name in source.names} if settings.if_exists == "append" else {}
        as_text = [name for name, kind in stored.items() if kind == "text"]
        rows, compares_times = _FIRST_SAMPLE_ROWS, False
        while True:
            is_long = rows * len(source.names) > _CELLS_WITHOUT_PROGRESS
            counts = source.sample(range(len(source.names)), rows, shows_progress=is_long)
            saw_all = source.rows_read < rows
            try:
                columns = source.columns(counts, as_text)
                columns |= {at: for_integers(one) for at, one in columns.items() if stored.get(one.name) == "bigint"}
                columns |= {at: for_dates(one) for at, one in columns.items() if stored.get(one.name) == "date"}
                added = _write(session, table, source, columns, settings, options, compares_times)
                break
            except transforms.FineTimesFound:
                compares_times = True
            except InputError:
                if saw_all:
                    raise
                rows = _SAMPLE_GROWTH * max(rows, source.rows_read)
    if not stored:
        _warn_of_numeric_times(columns, counts)
    return added


def _for_source(options: FileOptions, settings: LoadSettings) -> FileOptions:
    """Leave out what the options say of the column that unpivoting makes of the header, since the source lacks it."""
    if settings.unpivot is None:
        return options
    made = settings.unpivoted_names[0]
    formats = {name: each for name, each in (options.get("time_format") or {}).items() if name != made}
    return options | {"text": [name for name in listed(options.get("text")) if name != made], "time_format": formats}


def _warn_of_numeric_times(columns: dict[int, InputColumn], counts: dict[int, CellCounts]) -> None:
    """Point out times that were saved as numbers. Only a column's name tells them from other numbers."""
    for place, column in columns.items():
        if not (column.type in NUMBER_TYPES and _DATE_NAME.search(column.name) and counts[place].forms):
            continue
        example = next(iter(counts[place].forms.values())).example
        for time_format, digits in _NUMERIC_TIMES.items():
            if re.fullmatch(rf"{digits}([.,]\d+)?", example):
                warnings.warn(
                    f"column {column.name!r} was loaded as numbers, such as {example}; if those stand for times, "
                    f"load it again with a time_format (--time-format {shlex.quote(column.name)}={time_format})",
                    stacklevel=4,
                )


@contextmanager
def _opened(origin: Any, options: FileOptions) -> Iterator[RowSource]:
    if not isinstance(origin, str | os.PathLike):
        with open_source(origin, None, options) as source:
            yield source
        return
    with readable(origin, options) as (path, options):
        layout = find_layout(path, options)
        if layout and layout.names is None:
            raise InputError(
                f"line {layout.lines_above + 1} looks like data, not a header",
                f"name the {option('columns')}, or say where the header is with {option('header_line')}",
            )
        with open_source(path, layout, options) as source:
            yield source


def _check_header(source: RowSource, settings: LoadSettings) -> None:
    names = Counter(filter(None, source.names))
    if not source.names:
        raise InputError("there are no columns to load")
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}", f"rename one, or set {option('header_line')}")
    if settings.date_and_time is not None and not len(pair := listed(settings.date_and_time)) == len(set(pair)) == 2:
        raise InputError(f"{option('date_and_time')} needs two columns, the date and the time of day, got {pair}")
    source.check_has(listed(settings.date_and_time))
    if settings.unpivot is None:
        hint = f"make a long table with {option('unpivot')}"
        limits.check("the number of columns", len(names), limits.TABLE_COLUMNS, hint)


def _write(
    session: Session,
    table: tables.TargetTable,
    source: RowSource,
    source_columns: dict[int, InputColumn],
    settings: LoadSettings,
    options: FileOptions,
    compares_times: bool,
) -> int:
    columns = [column for column in source_columns.values() if column.name]
    date_order = next((column.date_order for column in columns if column.date_order), None)
    # A column with no name in the header has one by now, such as column1, and it may be the one to keep.
    source.check_has([key for key in listed(settings.unpivot) if all(key != column.name for column in columns)])
    with (
        session.transaction(),
        progress.task(f"loading {table.name}", source.size) as advance,
        closing(source.blocks(source_columns, advance)) as source_blocks,
    ):
        blocks: Iterator[bytes] = source_blocks
        if settings.date_and_time is not None:
            columns, blocks = transforms.join_date_and_time(columns, blocks, *listed(settings.date_and_time))
        if not settings.round_times:
            check = transforms.refuse_merged_times if compares_times else transforms.stop_at_fine_times
            blocks = check(columns, blocks)
        if settings.unpivot is not None:
            into = settings.unpivoted_names
            if settings.if_exists == "append" and table.type_of(into[0]) == "text":
                options = options | {"text": into[0]}
            if date_order:  # PostgreSQL reads all the dates of a load in one order.
                options = cast(FileOptions, options | {"date_order": date_order})
            columns, blocks = transforms.unpivot(columns, blocks, listed(settings.unpivot), into, options)
            date_order = date_order or columns[0].date_order
        types = {
            column.name: None if column.is_empty and table.type_of(column.name) else column.type for column in columns
        }
        if settings.if_exists == "append" or table.has_columns(types):
            floats = [name for name in types if table.type_of(name) == "float8"]
            blocks = transforms.refuse_rounded_numbers(columns, blocks, floats)
        with tables.input_settings(session, date_order):
            rows = tables.write(
                session, table, types, blocks, if_exists=settings.if_exists, duplicates=settings.duplicates
            )
        if not rows and not (table.exists and settings.if_exists == "append"):
            raise InputError("there are no rows to load")
        return rows
