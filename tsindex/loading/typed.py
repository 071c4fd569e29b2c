"""Parquet files and data frames, which DuckDB reads and writes out as lines of CSV."""

import glob
import os
import re
import secrets
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from duckdb import sqltypes

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading.columns import Census, Column, decide
from tsindex.loading.options import FileOptions, listed
from tsindex.loading.source import Batches, Blocks, Source

_BATCH_ROWS = 2048  # DuckDB's own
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


@cache
def _engine(process: int) -> duckdb.DuckDBPyConnection:
    """Starting one takes as long as loading 30,000 rows. One thread streams rows in order, and survives a fork."""
    return duckdb.connect(config={"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False})


@contextmanager
def opened(origin: Path | Any, options: FileOptions) -> Iterator[Source]:
    with _engine(os.getpid()).cursor() as engine:
        engine.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET streaming_buffer_size = '64kB'")
        with _plain_errors():
            if isinstance(origin, Path):
                pattern = glob.escape(str(origin.absolute())).replace("'", "''")
                relation = f"read_parquet('{pattern}', hive_partitioning = false)"
            else:
                engine.register(relation := "frame", _for_duckdb(origin))
            source = _TypedSource(engine, relation, options)
        with closing(source):
            yield source


class _TypedSource(Source):
    """Its columns keep their types, but text that is all ISO times, as `pandas.read_csv` leaves it, becomes times."""

    def __init__(self, engine: duckdb.DuckDBPyConnection, relation: str, options: FileOptions) -> None:
        described = engine.execute(f"DESCRIBE FROM {relation}").fetchall()
        super().__init__(listed(options.get("columns")) or [row[0] for row in described], options)
        self._engine, self._types = engine, [row[1] for row in described]
        self._relation = f"{relation} AS source({', '.join(f'c{place}' for place in range(len(described)))})"
        self._refusal: InputError | None = None
        self._functions: list[str] = []
        if len(self.names) != len(self._types):
            raise InputError(f"expected {len(self._types)} column names, got {len(self.names)}")

    def blocks(self, columns: dict[int, Column], advance: progress.Advance) -> Blocks:
        cells = ", ',', ".join(self._cell(place, column) for place, column in columns.items())
        with closing(self._batches(f"concat({cells}, chr(10))")) as batches:
            for batch in batches:
                yield "".join([line for (line,) in batch]).encode()

    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> Batches:
        self.rows_read = 0
        if texts := [place for place in places if self._types[place] == "VARCHAR"]:
            with closing(self._batches(", ".join(f"coalesce(c{place}, '')" for place in texts))) as batches:
                for batch in batches:
                    yield dict(zip(texts, zip(*batch, strict=True), strict=True))

    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]:
        columns = {}
        for place, census in censuses.items():
            name, theirs = self.names[place], self._types[place]
            ours = next((ours for pattern, ours in _TYPES.items() if re.fullmatch(pattern, theirs)), None)
            if ours is None:
                message = f"column {name!r} has the type {theirs.lower()}, which cannot be loaded"
                raise InputError(message, "leave it out")
            is_time = census and all(form.startswith("iso") for form in census)
            columns[place] = decide(name, census, {}, {}) if is_time else Column(name, ours)
        return columns

    def _cell(self, place: int, column: Column) -> str:
        """An expression for the column's cells in CSV."""
        cell = f"c{place}"
        if column.read:
            read = f"nullif({self._function(column)}({cell}::varchar), '')"
            # DuckDB cannot look ahead, as the patterns of other columns may.
            usual = "" if "(?!" in column.plain or column.type == "text" else column.plain
            cell = f"CASE WHEN regexp_full_match({cell}, '{usual}') THEN {cell} ELSE {read} END" if usual else read
        elif column.type == "float8[]":
            cell = f"translate({cell}::double{'[]' * self._types[place].count('[')}::varchar, '[]', '{{}}')"
        elif column.type != "text":
            return f"{cell}::double" if column.type == "float8" else cell
        return f"""'"' || replace({cell}::varchar, '"', '""') || '"'"""

    def _function(self, column: Column) -> str:
        """The name of `column.read` in DuckDB."""

        def read(cell: str) -> str:
            try:
                return (column.read or str)(cell.strip())
            except InputError as error:
                self._refusal = error
                raise

        name = f"read_{secrets.token_hex(8)}"
        self._end_query()
        self._engine.create_function(name, read, [sqltypes.VARCHAR], sqltypes.VARCHAR)
        self._functions.append(name)
        return name

    def close(self) -> None:
        """Functions belong to the engine, and would outlast this connection to it."""
        for name in self._functions:
            self._end_query()
            self._engine.remove_function(name)

    def _end_query(self) -> None:
        """Functions cannot be added or removed while a result is partly read."""
        self._engine.execute("SELECT 1").fetchall()

    def _batches(self, expressions: str) -> Generator[list[Any], None, None]:
        """The next batch is made while the caller sends this one."""
        self.rows_read, self._refusal = 0, None
        try:
            with _plain_errors(), ThreadPoolExecutor(1) as pool:
                rows = self._engine.execute(f"SELECT {expressions} FROM {self._relation}")
                coming = pool.submit(rows.fetchmany, _BATCH_ROWS)
                while batch := coming.result():
                    coming = pool.submit(rows.fetchmany, _BATCH_ROWS)
                    self.rows_read += len(batch)
                    yield batch
        except InputError as error:
            raise self._refusal or error from None


@contextmanager
def _plain_errors() -> Iterator[None]:
    """DuckDB's reports run to many lines, and advise options that are not ours."""
    try:
        yield
    except duckdb.Error as error:
        raise InputError(re.sub(r"^[\w ]*Error: ", "", str(error)).partition("\n")[0]) from None


class _ArrowStream:
    """Shows DuckDB only the Arrow interface of a frame, since its own route to polars needs pyarrow."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


def _for_duckdb(frame: Any) -> Any:
    from narwhals import dependencies

    if dependencies.is_polars_lazyframe(frame):
        frame = frame.collect()
    if dependencies.is_pandas_dataframe(frame):
        if frame.columns.nlevels > 1 or frame.columns.has_duplicates:
            raise InputError("the frame's columns need one name each, all different")
        # An index that has a name or holds times is data. Any other only numbers the rows.
        is_data = any(name is not None and name not in frame for name in frame.index.names)
        frame = frame.reset_index(drop=not is_data and frame.index.dtype.kind != "M").rename(columns=str)
        return frame.assign(**{name: frame[name].map(_nested_list) for name in frame if _has_matrices(frame[name])})
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        return _ArrowStream(frame)
    raise InputError(
        f"expected the path of a CSV or Parquet file, or a data frame, got {type(frame).__name__}",
        "for arrays, make a frame with a column of IDs and a column of [length, channels] arrays",
    )


def _has_matrices(column: Any) -> bool:
    return column.dtype == object and any(getattr(value, "ndim", 0) > 1 for value in column.dropna().head(1))


def _nested_list(value: Any) -> Any:
    """DuckDB reads lists of lists, but no NumPy array of two dimensions."""
    return value.tolist() if hasattr(value, "tolist") else value
