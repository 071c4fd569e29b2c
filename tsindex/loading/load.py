"""A source into a table, in one transaction.

Types are decided from the first rows, and every later cell is checked on its way to COPY. When one does not fit, the
attempt is rolled back and they are decided from more rows. So a sample never causes a misreading, and a regular file
is read once.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

from tsindex import limits, progress
from tsindex.errors import InputError
from tsindex.loading.columns import Column, for_integers
from tsindex.loading.files import readable
from tsindex.loading.layout import find_layout
from tsindex.loading.opening import open_source
from tsindex.loading.options import FileOptions, check_choice, check_options, listed, option
from tsindex.loading.source import Source
from tsindex.loading.unpivot import Unpivot
from tsindex.postgres import tables
from tsindex.postgres.session import Session

_FIRST_SAMPLE = 20  # rows, which are rounded up to a whole block
_WIDENING = 4
_QUICK_CELLS = 1_000_000


class Settings(NamedTuple):
    if_exists: str
    duplicates: str
    unpivot: Sequence[str] | None
    into: Sequence[str] | None


def load(session: Session, origin: Any, name: str, settings: Settings, options: FileOptions) -> int:
    check_choice("if_exists", settings.if_exists, ("fail", "append", "replace"))
    check_choice("duplicates", settings.duplicates, ("fail", "skip", "keep"))
    check_options(options)
    table = tables.find(session, name, settings.if_exists)
    with _opened(origin, options) as source:
        _check_header(source, settings)
        # When appending, the table's types count for more than the look of the cells.
        wanted = {name: table.type_of(name) for name in source.names} if settings.if_exists == "append" else {}
        as_text = [name for name, kind in wanted.items() if kind == "text"]
        rows = _FIRST_SAMPLE
        while True:
            censuses = source.survey(range(len(source.names)), rows, shown=rows * len(source.names) > _QUICK_CELLS)
            saw_all = source.rows_read < rows
            try:
                columns = source.columns(censuses, as_text)
                columns |= {at: for_integers(one) for at, one in columns.items() if wanted.get(one.name) == "bigint"}
                return _write(session, table, source, columns, settings)
            except InputError:
                if saw_all:
                    raise
                rows = _WIDENING * max(rows, source.rows_read)


@contextmanager
def _opened(origin: Any, options: FileOptions) -> Iterator[Source]:
    with readable(origin) if isinstance(origin, str | os.PathLike) else nullcontext() as path:
        layout = find_layout(path, options) if path else None
        if layout and layout.names is None:
            raise InputError(
                f"line {layout.skip + 1} looks like data, not a header",
                f"name the {option('columns')}, or say where the header is with {option('header_line')}",
            )
        with open_source(path or origin, layout, options) as source:
            yield source


def _check_header(source: Source, settings: Settings) -> None:
    names = Counter(filter(None, source.names))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}", f"rename one, or set {option('header_line')}")
    source.check_has(listed(settings.unpivot))
    if settings.unpivot is None:
        hint = f"make a long table with {option('unpivot')}"
        limits.check("the number of columns", len(names), limits.TABLE_COLUMNS, hint)


def _write(session: Session, table: tables.Table, source: Source, read: dict[int, Column], settings: Settings) -> int:
    if_exists, duplicates, keys, into = settings
    columns = [column for column in read.values() if column.name]
    date_order = next((column.date_order for column in columns if column.date_order), None)
    with (
        session.transaction(),
        tables.reading_dates(session, date_order),
        progress.task(f"loading {table.name}", source.size) as advance,
        closing(source.blocks(read, advance)) as blocks,
    ):
        if keys is not None:
            long = Unpivot(columns, listed(keys), listed(into or ("series", "value")))
            columns, blocks = long.columns, long.blocks(blocks)
        types = {column.name: None if column.empty else column.type for column in columns}
        rows = tables.write(session, table, types, blocks, if_exists=if_exists, duplicates=duplicates)
        if not rows and not (table.exists and if_exists == "append"):
            raise InputError("there are no rows to load")
        return rows
