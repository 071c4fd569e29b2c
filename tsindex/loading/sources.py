"""Text files, Parquet files and data frames, each as a DuckDB relation whose columns are c0, c1 and so on."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from duckdb import DuckDBPyConnection

from tsindex import limits, progress
from tsindex.errors import InputError, NotFoundError
from tsindex.loading import columns as decisions
from tsindex.loading import engine as duck
from tsindex.loading.columns import Census, Column, Seen, cell, on_cell
from tsindex.loading.files import text_blocks
from tsindex.loading.forms import FORMS, ISO, literal
from tsindex.loading.layout import Layout
from tsindex.loading.options import FileOptions, brief, listed

_BLANK_LINE = re.compile(r"\n(?: [ \t]*|\t[ \t]*|```\w*)(?=\n|\Z)")
_TYPES = {
    r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT": "bigint",
    r"FLOAT|DOUBLE": "float8",
    r"U?HUGEINT|UBIGINT|DECIMAL\(.*\)": "numeric",
    r"TIMESTAMP(_\w+)?": "timestamp",
    r"TIMESTAMP.* WITH TIME ZONE": "timestamptz",
    r"DATE": "date",
    r"TIME(_NS)?": "time",
    r"BOOLEAN": "boolean",
    r"UUID": "uuid",
    r"INTERVAL": "interval",
    r'VARCHAR|JSON|ENUM\(.*\)|"?NULL"?': "text",
    r"(U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE)(\[\d*\])+": "float8[]",
}


class Source(ABC):
    size: int | None = None  # the total that `cells` reports progress towards
    _forms = FORMS

    def __init__(self, engine: DuckDBPyConnection, names: list[str], options: FileOptions) -> None:
        self.engine, self.names, self.options = engine, names, options

    @abstractmethod
    def cells(self, advance: progress.Advance, rows: int | None = None) -> AbstractContextManager[str]:
        """A query for the cells, or those of the first `rows`, good for one reading."""

    @abstractmethod
    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]: ...

    def _is_text(self, place: int) -> bool:
        return True

    def columns(self, rows: int | None, places: Sequence[int] | None = None) -> list[Column]:
        """The type and value of each column, or of those at `places`, judged by the first `rows` or by all."""
        options, formats = self.options, dict(self.options.get("time_format") or {})
        text = listed(options.get("text"))
        self.check_has([*text, *formats])
        told = {name: decisions.text_column(name, options) for name in text}
        told |= {name: decisions.formatted_column(name, formats[name], options) for name in formats}
        places = range(len(self.names)) if places is None else places
        untold = [place for place in places if self.names[place] not in told]
        censuses = self._census([place for place in untold if self._is_text(place)], rows)
        found = self._decide({place: censuses.get(place, {}) for place in untold})
        columns = []
        for place in places:
            column = found.get(place) or told[self.names[place]]
            value = on_cell(column.value, cell(place) if place in found else f"{cell(place)}::varchar")
            columns.append(column._replace(value=value))
        return columns

    def rows(self, places: Sequence[int], most: int | None = None) -> list[tuple[str | None, ...]]:
        """Some columns of a small source, as text that PostgreSQL or Python can read."""
        values = ", ".join(column.value for column in self.columns(most, places))
        with self.cells(lambda amount: None, most) as cells, duck.plain_errors():
            return self.engine.execute(f"SELECT {values} FROM ({cells})").fetchall()

    def check_has(self, names: Sequence[str]) -> None:
        if unknown := set(names) - set(self.names):
            raise NotFoundError(f"there is no column {min(unknown)!r}", f"the columns are {brief(self.names)}")

    def _census(self, places: list[int], rows: int | None) -> dict[int, Census]:
        censuses: dict[int, Census] = {place: {} for place in places}
        if not places:
            return censuses
        cases = " ".join(f"WHEN {form.test} THEN '{name}'" for name, form in self._forms.items())
        form = on_cell(f"CASE WHEN {decisions.is_missing(self.options)} THEN NULL {cases} ELSE 'other' END", "cell")
        task = nullcontext(lambda amount: None) if rows else progress.task("checking every cell", self.size)
        with task as advance, self.cells(advance, rows) as cells, duck.plain_errors():
            numbered = f"SELECT row_number() OVER () AS row, * FROM ({cells})"
            listing = f"unnest({places}) AS place, unnest([{', '.join(map(cell, places))}]) AS cell"
            counts = self.engine.execute(
                f"SELECT place, {form} AS form, count(*), arg_min(cell, row), min(row) "
                f"FROM (SELECT row, {listing} FROM ({numbered})) WHERE cell IS NOT NULL GROUP BY ALL"
            ).fetchall()
        for place, name, *seen in counts:
            if name:
                censuses[place][name] = Seen(*seen)
        return censuses


class TextSource(Source):
    def __init__(self, engine: DuckDBPyConnection, path: Path, layout: Layout, options: FileOptions) -> None:
        super().__init__(engine, layout.names or list(map(_unnamed, range(layout.width))), options)
        self.path, self.layout, self.size = path, layout, path.stat().st_size

    @contextmanager
    def cells(self, advance: progress.Advance, rows: int | None = None) -> Iterator[str]:
        names = [cell(place) for place in range(len(self.names))]
        with duck.piped(lambda sink: self._feed(sink, advance)) as pipe:
            reader = (
                f"read_csv({duck.path_of(pipe)}, auto_detect = false, header = false, quote = '\"', escape = '\"', "
                f"delim = {literal(self.layout.separator)}, columns = {dict.fromkeys(names, 'varchar')}, "
                f"new_line = '\\n', max_line_size = {limits.LINE_LENGTH}, buffer_size = {2 * limits.LINE_LENGTH})"
            )
            trimmed = ", ".join(f"nullif(trim({name}), '') AS {name}" for name in names)
            yield f"SELECT {trimmed} FROM {reader} WHERE trim(concat({', '.join(names)})) <> ''" + _first(rows)

    def _feed(self, sink: IO[bytes], advance: progress.Advance) -> None:
        """The text as UTF-8. Lines that hold no data are emptied, not dropped, so that line numbers stay true."""
        sink.write(b"\n" * self.layout.skip)
        for block in text_blocks(self.path, self.options.get("encoding"), self.layout.skip, advance):
            sink.write(_BLANK_LINE.sub("\n", "\n" + block)[1:].encode())

    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]:
        mark = decisions.decimal_mark(censuses.values(), self.options, self.layout.separator)
        return {
            place: decisions.decide(self.names[place] or _unnamed(place), census, self.options, mark)
            for place, census in censuses.items()
        }


class TypedSource(Source):
    """Its columns keep their types, but text that is all ISO times, as `pandas.read_csv` leaves it, becomes times."""

    _forms = ISO

    def __init__(self, engine: DuckDBPyConnection, relation: str, options: FileOptions) -> None:
        with duck.plain_errors():
            described = engine.execute(f"DESCRIBE FROM {relation}").fetchall()
        super().__init__(engine, listed(options.get("columns")) or [row[0] for row in described], options)
        if len(self.names) != len(described):
            raise InputError(f"expected {len(described)} column names, got {len(self.names)}")
        self.types = [row[1] for row in described]
        self._cells = f"FROM {relation} AS source({', '.join(map(cell, range(len(described))))})"

    def cells(self, advance: progress.Advance, rows: int | None = None) -> AbstractContextManager[str]:
        return nullcontext(self._cells + _first(rows))

    def _is_text(self, place: int) -> bool:
        return bool(self.types[place] == "VARCHAR")

    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]:
        columns = {}
        for place, census in censuses.items():
            name, kind = self.names[place], self.types[place]
            type_name = next((ours for theirs, ours in _TYPES.items() if re.fullmatch(theirs, kind)), None)
            if type_name is None:
                raise InputError(f"column {name!r} has the type {kind.lower()}, which cannot be loaded", "leave it out")
            value = "@::double::varchar" if type_name == "float8" else "@::varchar"
            if type_name == "float8[]":
                value = f"translate(@::double{'[]' * kind.count('[')}::varchar, '[]', '{{}}')"
            is_time = census and census.keys() <= ISO.keys()
            columns[place] = decisions.decide(name, census, {}, None) if is_time else Column(name, type_name, value)
        return columns


def _unnamed(place: int) -> str:
    return f"column{place + 1}"


def _first(rows: int | None) -> str:
    return "" if rows is None else f" LIMIT {rows}"


class _ArrowStream:
    """Shows DuckDB only the Arrow interface of a frame, since its own route to polars needs pyarrow."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


def _has_matrices(column: Any) -> bool:
    return column.dtype == object and any(getattr(value, "ndim", 0) > 1 for value in column.dropna().head(1))


def _nested_list(value: Any) -> Any:
    """DuckDB reads lists of lists, but no NumPy array of two dimensions."""
    return value.tolist() if hasattr(value, "tolist") else value


def _frame_source(engine: DuckDBPyConnection, frame: Any, options: FileOptions) -> Source:
    from narwhals import dependencies

    if dependencies.is_polars_lazyframe(frame):
        frame = frame.collect()
    if dependencies.is_pandas_dataframe(frame):
        if frame.columns.nlevels > 1 or frame.columns.has_duplicates:
            raise InputError("the frame's columns need one name each, all different")
        # An index that has a name or holds times is data. Any other only numbers the rows.
        is_data = any(name is not None and name not in frame for name in frame.index.names)
        frame = frame.reset_index(drop=not is_data and frame.index.dtype.kind != "M").rename(columns=str)
        frame = frame.assign(**{name: frame[name].map(_nested_list) for name in frame if _has_matrices(frame[name])})
    elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        frame = _ArrowStream(frame)
    else:
        raise InputError(f"expected the path of a CSV or Parquet file, or a data frame, got {type(frame).__name__}")
    with duck.plain_errors():
        engine.register("frame", frame)
    return TypedSource(engine, "frame", options)


def open_source(engine: DuckDBPyConnection, origin: Path | Any, layout: Layout | None, options: FileOptions) -> Source:
    if layout:
        return TextSource(engine, origin, layout, options)
    if not isinstance(origin, Path):
        return _frame_source(engine, origin, options)
    pattern = literal(glob.escape(str(origin.absolute())))
    return TypedSource(engine, f"read_parquet({pattern}, hive_partitioning = false)", options)
