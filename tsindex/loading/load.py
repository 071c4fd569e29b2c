"""A source into a table, in one transaction.

Types are guessed from the first rows, and every later cell is checked on its way to COPY. When one does not fit, the
attempt is rolled back and the types are decided again from all rows. So a sample never causes a misreading, and a
regular file is read once.
"""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from typing import IO, Any, NamedTuple

from tsindex import limits, progress
from tsindex.errors import InputError
from tsindex.loading import engine as duck
from tsindex.loading.columns import Column, cell
from tsindex.loading.files import readable
from tsindex.loading.forms import literal
from tsindex.loading.options import FileOptions, brief, check_choice, check_options, listed, option
from tsindex.loading.sources import Source, TextSource, file_source, frame_source
from tsindex.store import tables
from tsindex.store.session import Session

_SAMPLED_CELLS = 20_000
_SUMMARY = r"'(?i)((grand|sub) ?)?(totals?|sum|average|mean):?'"


class Settings(NamedTuple):
    if_exists: str
    duplicates: str
    unpivot: Sequence[str] | None
    into: Sequence[str] | None


class Shape(NamedTuple):
    """The table to write."""

    columns: list[Column]
    condition: str  # on the source's cells: the rows to keep
    drop_nulls: bool = False  # in the last column


def load(session: Session, source: Any, table: str, settings: Settings, options: FileOptions) -> int:
    if_exists, duplicates, unpivot, into = settings
    check_choice("if_exists", if_exists, ("fail", "append", "replace"))
    check_choice("duplicates", duplicates, ("fail", "skip", "keep"))
    check_options(options)
    is_file = isinstance(source, str | os.PathLike)
    with session.transaction(), readable(source) if is_file else nullcontext() as path, duck.connect() as engine:
        target = tables.find(session, table, if_exists)
        opened = file_source(engine, path, options) if path else frame_source(engine, source, options)
        _check_names(opened)
        opened.check_has(listed(unpivot))
        if if_exists == "append" and unpivot is None:
            as_text = [name for name in opened.names if target.type_of(name) == "text"]
            opened.options = {**options, "text": listed(options.get("text")) + as_text}

        def attempt(sample: int | None) -> int:
            shape = _shape(opened, opened.columns(sample), unpivot, listed(into or ("series", "value")))
            if if_exists == "append":
                shape = shape._replace(columns=[_for_table(column, target) for column in shape.columns])
            layout = {column.name: None if column.empty else column.type for column in shape.columns}
            with session.transaction(), progress.task(f"loading {table}", opened.size) as advance:
                with closing(_csv(opened, shape, advance)) as chunks:
                    rows = tables.write(session, target, layout, chunks, if_exists=if_exists, duplicates=duplicates)
                if not rows and not (target.exists and if_exists == "append"):
                    raise InputError("there are no rows to load")
                return rows

        try:
            return attempt(max(50, _SAMPLED_CELLS // len(opened.names)))
        except InputError:
            return attempt(None)


def _for_table(column: Column, table: tables.Table) -> Column:
    """One gap makes pandas write whole numbers as 12.0, which a column of integers would refuse."""
    if column.type == "float8" and table.type_of(column.name) == "bigint":
        return column._replace(value=rf"regexp_replace({column.value}, '\.0*$', '')")
    return column


def _check_names(source: Source) -> None:
    if isinstance(source, TextSource) and source.layout.names is None:
        raise InputError(
            f"line {source.layout.skip + 1} looks like data, not a header",
            f"name the {option('columns')}, or say where the header is with {option('header_line')}",
        )
    seen = set()
    for name in filter(None, source.names):
        if name in seen:
            raise InputError(f"two columns are named {name!r}", f"rename one, or set {option('header_line')}")
        seen.add(name)


def _shape(source: Source, columns: list[Column], unpivot: Sequence[str] | None, into: list[str]) -> Shape:
    # A separator at the end of each line makes a column with no name and no values. It is checked, but not kept.
    unused = [column for name, column in zip(source.names, columns, strict=True) if not name and column.empty]
    kept = [column for column in columns if column not in unused]
    conditions = [f"{column.value} IS NULL" for column in unused]
    time = next((place for place, column in enumerate(columns) if column.type in tables.TIME_TYPES), None)
    if isinstance(source, TextSource) and time is not None:
        conditions.append(_is_reading(columns, time))
    condition = " AND ".join(conditions) or "true"
    if unpivot is None:
        hint = f"make a long table with {option('unpivot')}"
        limits.check("the number of columns", len(kept), limits.TABLE_COLUMNS, hint)
        return Shape(kept, condition)
    return _unpivoted(kept, listed(unpivot), into, condition)


def _is_reading(columns: list[Column], time: int) -> str:
    """A row with no time may be a line of dashes, which is dropped, or a row of totals, which is refused."""
    cells = ", ".join(map(cell, range(len(columns))))
    complaint = f"'the row ''' || concat_ws(',', {cells})[:60] || ''' is a summary, not a reading; delete it'"
    return (
        f"CASE WHEN {cell(time)} IS NOT NULL THEN true "
        f"WHEN regexp_full_match(coalesce({cells}), {_SUMMARY}) THEN error({complaint}) "
        f"ELSE coalesce({', '.join(column.value for column in columns)}) IS NOT NULL END"
    )


def _unpivoted(columns: list[Column], keys: list[str], into: list[str], condition: str) -> Shape:
    if len(into) != 2 or len({*into, *keys}) != len(set(keys)) + 2:
        raise InputError(f"{option('into')} needs two new names, for the series and the value, got {brief(into)}")
    kept = [column for column in columns if column.name in keys]
    series = [column for column in columns if column.name not in keys]
    if not series:
        raise InputError("no column is left to unpivot", f"list under {option('unpivot')} only those to keep")
    for column in series:
        if column.type not in ("bigint", "float8", "numeric"):
            raise InputError(
                f"column {column.name!r} holds {column.type}, so it is not a series",
                f"list it under {option('unpivot')} with the other columns to keep",
            )
    whole = all(column.type == "bigint" or column.empty for column in series)
    labels = Column(into[0], "text", f"unnest([{', '.join(literal(column.name) for column in series)}])")
    values = Column(into[1], "bigint" if whole else "float8", f"unnest([{', '.join(one.value for one in series)}])")
    return Shape([labels, *kept, values], condition, drop_nulls=True)


def _csv(source: Source, shape: Shape, advance: progress.Advance) -> Generator[bytes, None, None]:
    names = [f"v{place}" for place in range(len(shape.columns))]
    values = ", ".join(f"{column.value} AS {name}" for column, name in zip(shape.columns, names, strict=True))
    # Alone on a line, an unquoted \. would end the COPY.
    quoting = ", FORCE_QUOTE *" if len(names) == 1 else ""

    def write(sink: IO[bytes]) -> None:
        with source.cells(advance) as cells, duck.plain_errors():
            rows = f"SELECT {values} FROM ({cells}) WHERE {shape.condition}"
            if shape.drop_nulls:
                rows = f"FROM ({rows}) WHERE {names[-1]} IS NOT NULL"
            settings = f"FORMAT csv, HEADER false, USE_TMP_FILE false{quoting}"
            source.engine.execute(f"COPY ({rows}) TO {duck.path_of(sink)} ({settings})")

    with duck.piped(write, stop=source.engine.interrupt) as pipe:
        while chunk := pipe.read(duck.CHUNK):
            yield chunk
