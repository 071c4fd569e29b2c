"""Which rows and columns of a source make the table, and the query that writes them out for COPY."""

from collections.abc import Callable, Generator, Sequence
from typing import IO, NamedTuple

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading import engine as duck
from tsindex.loading.columns import Column, cell
from tsindex.loading.files import BLOCK
from tsindex.loading.forms import literal
from tsindex.loading.options import brief, listed, option
from tsindex.loading.sources import Source, TextSource
from tsindex.store.tables import TIME_TYPES

_SUMMARY = r"'(?i)((grand|sub) ?)?(totals?|sum|average|mean):?'"


class Shape(NamedTuple):
    """The table to write."""

    columns: list[Column]
    condition: str  # on the source's cells: the rows to keep
    drop_nulls: bool = False  # in the last column


def shape(source: Source, sample: int | None, unpivot: Sequence[str] | None, into: Sequence[str] | None) -> Shape:
    """The table that a source gives, judged by its first `sample` rows or by all."""
    source.check_has(listed(unpivot))
    columns = source.columns(sample)
    # A separator at the end of each line makes a column with no name and no values. It is checked, but not kept.
    unused = [column for name, column in zip(source.names, columns, strict=True) if not name and column.empty]
    kept = [column for column in columns if column not in unused]
    conditions = [f"{column.value} IS NULL" for column in unused]
    time = next((place for place, column in enumerate(columns) if column.type in TIME_TYPES), None)
    if isinstance(source, TextSource) and time is not None:
        conditions.append(_is_reading(columns, time))
    condition = " AND ".join(conditions) or "true"
    if unpivot is None:
        return Shape(kept, condition)
    return _unpivoted(kept, listed(unpivot), listed(into or ("series", "value")), condition)


def for_integers(shape: Shape, wants_integers: Callable[[str], bool]) -> Shape:
    """One gap makes pandas write whole numbers as 12.0, which a column of integers would refuse."""
    columns = [
        column._replace(value=rf"regexp_replace({column.value}, '\.0*$', '')")
        if column.type == "float8" and wants_integers(column.name)
        else column
        for column in shape.columns
    ]
    return shape._replace(columns=columns)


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


def csv_blocks(source: Source, shape: Shape, advance: progress.Advance) -> Generator[bytes, None, None]:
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
        while block := pipe.read(BLOCK):
            yield block
