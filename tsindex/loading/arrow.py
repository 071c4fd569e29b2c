"""Parquet files, data frames and arrays, which are read as Arrow batches and keep their own types.

Arrow is the one format that all of them convert to without loss. Its compute functions write the CSV.
"""

import re
import struct
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from narwhals import dependencies
from pyarrow import types

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading.cells import CellCounts
from tsindex.loading.columns import (
    NUMBER_TYPES,
    InputColumn,
    cell_rewriter,
    infer,
    marked_numbers,
    number_markers,
    own_markers,
)
from tsindex.loading.files import refuse_nul
from tsindex.loading.options import FileOptions, listed
from tsindex.loading.source import CellBatches, CsvBlocks, RowSource, default_name

_BATCH_ROWS = 4096
_MOST_ROWS = 10**8  # A frame is taken to have fewer rows than this, and a count of seconds since 1970 is larger.
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@contextmanager
def open_arrow(origin: Any, options: FileOptions) -> Iterator[RowSource]:
    """Open the path of a Parquet file, a data frame, an array or a list of arrays."""
    if isinstance(origin, Path):
        from pyarrow import parquet

        with _as_input_errors():
            # In nanoseconds, Spark's timestamps would overflow after the year 2262.
            file = parquet.ParquetFile(origin, coerce_int96_timestamp_unit="us", buffer_size=1 << 16, pre_buffer=False)
        with file:
            intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
            fields = [_marked_as_interval(field) if field.name in intervals else field for field in file.schema_arrow]
            rows = file.metadata.num_rows
            yield _ArrowSource(fields, rows, lambda: file.iter_batches(_BATCH_ROWS, use_threads=False), options)
        return
    with _as_input_errors():
        if arrays := _as_arrays(origin):
            table = _table_of_arrays(arrays, listed(options.get("columns")), has_series=arrays[0] is not origin)
            options = options | {"columns": None}
        else:
            table = _table_of_frame(origin)
    yield _ArrowSource(list(table.schema), len(table), lambda: table.to_batches(_BATCH_ROWS), options)


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read the data: {str(error).splitlines()[0]}") from None


class _ArrowSource(RowSource):
    """Columns keep their types, except that text which is all ISO times, as `read_csv` leaves it, becomes times."""

    def __init__(
        self, fields: list[Any], rows: int, batches: Callable[[], Iterable[Any]], options: FileOptions
    ) -> None:
        super().__init__(listed(options.get("columns")) or [field.name for field in fields], options)
        if len(self.names) != len(fields):
            raise InputError(f"expected {len(fields)} column names, got {len(self.names)}")
        self.names = [name or default_name(place) for place, name in enumerate(self.names)]
        self._fields, self._read_batches, self.size = fields, batches, rows
        with _as_input_errors():
            self._types = [_decoded(pa.nulls(0, field.type), field).type for field in fields]

    def blocks(self, columns: dict[int, InputColumn], advance: progress.Advance) -> CsvBlocks:
        rewriters = {place: cell_rewriter(column) for place, column in columns.items() if column.read}
        with _as_input_errors():
            for batch in self._batches(list(columns), advance):
                cells = [
                    pa.array(rewriters[place](_python_texts(values))) if place in rewriters else _csv_cells(values)
                    for place, values in batch.items()
                ]
                lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
                block = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
                yield block.as_buffer().to_pybytes() + b"\n"

    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> CellBatches:
        self.rows_read = 0
        if texts := [place for place in places if types.is_string(self._types[place])]:
            with _as_input_errors():
                for batch in self._batches(texts, advance):
                    yield {place: _python_texts(values) for place, values in batch.items()}

    def _infer(self, counts: dict[int, CellCounts]) -> dict[int, InputColumn]:
        columns = {}
        for place, count in counts.items():
            name, kind = self.names[place], _postgres_type(self._types[place])
            if kind is None:
                message = f"column {name!r} has the type {self._fields[place].type}, which cannot be loaded"
                raise InputError(message, "leave it out")
            is_iso = count.forms and all(form.startswith("iso") for form in count.forms)
            is_empty = types.is_null(self._types[place])
            columns[place] = infer(name, count, {}, {}) if is_iso else InputColumn(name, kind, is_empty=is_empty)
        return columns

    def _text_column(self, name: str) -> InputColumn:
        """Text keeps its spaces here, as it does when its type is inferred, so that a key stays one key."""
        return InputColumn(name, "text")

    def _batches(self, places: list[int], advance: progress.Advance) -> Iterator[dict[int, Any]]:
        self.rows_read = 0
        for batch in filter(len, self._read_batches()):
            self.rows_read += len(batch)
            yield {place: self._without_markers(_decoded(batch.column(place), self._fields[place])) for place in places}
            advance(len(batch))

    def _without_markers(self, values: Any) -> Any:
        """Put NULL in place of the texts and numbers that the user has said are missing."""
        if not self.options.get("missing"):
            return values
        if _is_list(values.type):
            return _with_items(values, self._without_markers(values.flatten()))
        if types.is_floating(values.type):
            # The markers are rounded as the values were, since -999.9 is another number in float32.
            with np.errstate(over="ignore"):
                numbers = np.array([*marked_numbers(self.options)], f"f{values.type.byte_width}").astype(float)
            values = pc.if_else(pc.is_in(values.cast(pa.float64()), pa.array(numbers)), None, values)
        is_text = types.is_string(values.type)
        if not is_text and _postgres_type(values.type) not in NUMBER_TYPES:
            return values
        markers = (own_markers if is_text else number_markers)(self.options)
        return pc.if_else(pc.is_in(_texts(values), pa.array(markers, pa.string())), None, values)


# From Arrow's types to PostgreSQL's


def _marked_as_interval(field: Any) -> Any:
    """Arrow reads Parquet's own INTERVAL type as twelve bytes, so its field needs a mark."""
    return field.with_metadata({"ARROW:extension:name": "parquet.interval"})


def _decoded(values: Any, field: Any) -> Any:
    """An array without dictionary encoding, views or extension types. A period becomes the time at which it starts."""
    metadata = {key.decode(): value.decode(errors="replace") for key, value in (field.metadata or {}).items()}
    extension = getattr(values.type, "extension_name", metadata.get("ARROW:extension:name"))
    if types.is_dictionary(values.type):
        return _decoded(values.dictionary, field).take(values.indices)
    if extension == "pandas.period":
        described = metadata.get("ARROW:extension:metadata") or values.type.__arrow_ext_serialize__().decode()
        return _period_starts(getattr(values, "storage", values), described.split('"')[3])
    if extension == "parquet.interval":
        parts = [value and struct.unpack("<III", value) for value in values.to_pylist()]
        return pa.array([part and (*part[:2], part[2] * 10**6) for part in parts], pa.month_day_nano_interval())
    if extension != "arrow.uuid":
        values = getattr(values, "storage", values)
    return (
        values.cast(pa.string()) if types.is_large_string(values.type) or types.is_string_view(values.type) else values
    )


def _period_starts(ordinals: Any, frequency: str) -> Any:
    try:
        import pandas
    except ImportError:
        raise InputError("the file has a column of pandas periods", "install pandas to load it") from None
    periods = pandas.PeriodIndex.from_ordinals(ordinals.fill_null(pandas.NaT.value).to_numpy(), freq=frequency)
    starts = pa.array(periods.to_timestamp())
    return starts.cast(pa.date32()) if re.match(r"\d*[YAQMWDB]", frequency) else starts


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _with_items(lists: Any, items: Any) -> Any:
    """Lists of the same lengths as `lists`, with other items."""
    offsets = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())


def _postgres_type(kind: Any) -> str | None:
    if _is_list(kind):
        holds_numbers = _postgres_type(kind.value_type) in (*NUMBER_TYPES, "float8[]")
        return "float8[]" if holds_numbers or types.is_null(kind.value_type) else None
    if types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    tests = {
        "numeric": types.is_uint64(kind) or types.is_decimal(kind),
        "bigint": types.is_integer(kind),
        "float8": types.is_floating(kind),
        "date": types.is_date(kind),
        "time": types.is_time(kind),
        "interval": types.is_duration(kind) or types.is_interval(kind),
        "boolean": types.is_boolean(kind),
        "uuid": kind == pa.uuid(),
        "text": types.is_string(kind) or types.is_null(kind),
    }
    return next((name for name, holds in tests.items() if holds), None)


def _concat(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*parts, "")


def _texts(values: Any) -> Any:
    """Values as the text that PostgreSQL reads, with all of their digits."""
    kind = values.type
    if types.is_floating(kind):
        return values.cast(pa.float64()).cast(pa.string())
    if types.is_timestamp(kind) and kind.tz:  # The stored values are UTC, so this needs no zone database.
        return _concat(values.cast(pa.timestamp(kind.unit)).cast(pa.string()), "Z")
    if types.is_duration(kind):
        return _duration_texts(values)
    if _is_list(kind):
        items = _texts(values.flatten()).fill_null("NULL")
        return _concat("{", pc.binary_join(_with_items(values, items), ","), "}")
    if types.is_interval(kind):
        texts = [part and f"{part[0]:+} mons {part[1]:+} days {part[2] / 1e9:+f} secs" for part in values.to_pylist()]
        return pa.array(texts, pa.string())
    if kind == pa.uuid():
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in values.storage.to_pylist()], pa.string())
    return values.cast(pa.string())


def _duration_texts(values: Any) -> Any:
    """Durations as hours, minutes and seconds. Days and months would vary in length when added to a time."""
    ticks = values.cast(pa.int64()).fill_null(0).to_numpy()
    hours, rest = np.divmod(np.abs(ticks), 3600 * _TICKS_PER_SECOND[values.type.unit])
    clock = pa.array(rest * (10**9 // _TICKS_PER_SECOND[values.type.unit]), pa.time64("ns")).cast(pa.string())
    sign = pc.if_else(pc.less(values.cast(pa.int64()), 0), "-", "")
    return _concat(sign, pa.array(hours).cast(pa.string()), pc.utf8_slice_codeunits(clock, 2))


def _csv_cells(values: Any) -> Any:
    texts = _texts(values)
    needs_quotes = types.is_string(values.type) or _is_list(values.type)
    return _concat('"', pc.replace_substring(texts, '"', '""'), '"') if needs_quotes else texts


def _python_texts(values: Any) -> list[str]:
    texts: list[str] = _texts(values).fill_null("").to_pylist()
    refuse_nul("".join(texts))
    return texts


# From frames and arrays to Arrow


def _table_of_frame(frame: Any) -> Any:
    if dependencies.is_polars_lazyframe(frame):
        frame = frame.collect()
    if dependencies.is_pandas_series(frame) or dependencies.is_polars_series(frame):
        frame = frame.to_frame("value" if frame.name in (None, "") else frame.name)
    if dependencies.is_pandas_dataframe(frame):
        if frame.columns.nlevels > 1 or frame.columns.has_duplicates:
            raise InputError("the frame's columns need one name each, all different")
        frame = frame.reset_index([name for name in frame.index.names if name is not None and name in frame], drop=True)
        is_named = any(name is not None for name in frame.index.names)
        unnamed = [frame.index.get_level_values(level) for level, name in enumerate(frame.index.names) if name is None]
        frame = frame.reset_index(drop=not is_named and all(map(_numbers_the_rows, unnamed)))
        return pa.table([_array_of_pandas(column) for _, column in frame.items()], list(map(str, frame.columns)))
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        return pa.RecordBatchReader.from_stream(frame).read_all()
    raise InputError(
        f"expected the path of a file, a data frame, a NumPy array or a list of arrays, got {type(frame).__name__}"
    )


def _numbers_the_rows(index: Any) -> bool:
    """Whether an unnamed level of a pandas index could be row numbers, as filtering or sorting leaves them."""
    return len(index) == 0 or (index.inferred_type == "integer" and index.min() >= 0 and index.max() < _MOST_ROWS)


def _array_of_pandas(column: Any) -> Any:
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    if column.dtype.kind == "c":
        raise InputError(f"column {column.name!r} holds complex numbers, which cannot be loaded", "leave it out")
    with suppress(pa.ArrowException, OverflowError):
        values = pa.array(column)
        # From objects, Arrow would drop nanoseconds and take a time with no zone for UTC. Their text keeps both.
        if column.dtype != object or not types.is_timestamp(values.type):
            return values
    cells = [None if is_missing else cell for cell, is_missing in zip(column, column.isna(), strict=True)]
    present = [cell for cell in cells if cell is not None]
    with suppress(pa.ArrowException, ArithmeticError, TypeError):
        if all(isinstance(cell, np.ndarray | list) for cell in present):  # Arrow takes no NumPy matrix as a cell.
            return pa.array([None if cell is None else np.asarray(cell, float).tolist() for cell in cells])
        if all(isinstance(cell, Real | Decimal) for cell in present):  # These are too long for int64 or float64.
            return pa.array([None if cell is None else Decimal(str(cell)) for cell in cells])
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _as_arrays(origin: Any) -> list[Any]:
    """The array of each series, or an empty list if `origin` is neither an array nor a list of them."""
    if isinstance(origin, np.ndarray):
        holds_series = origin.ndim == 3 or (origin.ndim == 1 and origin.dtype == object)
        return list(map(np.asanyarray, origin)) if holds_series and len(origin) else [origin]
    is_list = isinstance(origin, list | tuple) and all(isinstance(item, np.ndarray) for item in origin)
    return list(origin) if is_list else []


def _table_of_arrays(arrays: list[Any], names: list[str], *, has_series: bool) -> Any:
    """A long table of arrays that are each [length] or [length, channels], with positions as series and times."""
    for array in arrays:
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiub" or array.shape[1:] != arrays[0].shape[1:]:
            raise InputError(
                f"expected numbers of shape [length] or [length, channels], got {array.dtype} of shape {array.shape}",
                "give every series the same channels, and load anything else as a data frame",
            )
    values = np.ma.concatenate([array[:, None] if array.ndim == 1 else array for array in arrays])  # type: ignore[no-untyped-call]
    width, lengths = values.shape[1], list(map(len, arrays))
    names = names or (["value"] if width == 1 else [f"channel_{channel}" for channel in range(width)])
    if len(names) != width:
        raise InputError(f"expected {width} column names, one for each channel, got {len(names)}")
    keys = {"series": np.repeat(np.arange(len(arrays)), lengths)} if has_series else {}
    keys["time"] = np.concatenate([np.arange(length) for length in lengths])
    values = values.astype(np.int64 if values.dtype.kind == "b" else values.dtype.newbyteorder("="), copy=False)
    channels = [pa.array(np.ma.getdata(one), mask=np.ma.getmaskarray(one) | np.isnan(one.data)) for one in values.T]
    return pa.table([*keys.values(), *channels], [*keys, *names])
