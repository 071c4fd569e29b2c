"""Steps between a source and COPY. Each takes columns with their blocks of CSV, and reshapes or checks them."""

import re
from array import array
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import lru_cache

import numpy as np

from tsindex.errors import InputError
from tsindex.loading.cells import MISSING, TIME_OF_DAY, CellCounts, fits_float, is_time, without_midnight
from tsindex.loading.columns import (
    NUMBER_TYPES,
    InputColumn,
    cell_rewriter,
    formatted_column,
    infer,
    quoted,
    with_conventions,
)
from tsindex.loading.options import FileOptions, brief, listed, option
from tsindex.loading.source import rows_of

Reshaped = tuple[list[InputColumn], Iterator[bytes]]

_FINER_THAN_MICROSECONDS = re.compile(rb":\d\d\.\d{6}0*+[1-9]")
_CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d)(\.\d+)?)?")


def unpivot(
    wide: list[InputColumn], blocks: Iterable[bytes], keys: list[str], into: list[str], options: FileOptions
) -> Reshaped:
    """Turn each column but the `keys` into rows of its name and a value. A missing value gives no row."""
    if len(into) != 2 or len({*into, *keys}) != len(set(keys)) + 2:
        raise InputError(f"{option('into')} needs two new names, for the series and the value, got {brief(into)}")
    kept = [place for place, column in enumerate(wide) if column.name in keys]
    series = {place: column for place, column in enumerate(wide) if column.name not in keys}
    if not series:
        raise InputError("no column is left to unpivot", f"list under {option('unpivot')} only those to keep")
    for column in series.values():
        if column.type not in NUMBER_TYPES and not column.is_empty:
            raise InputError(
                f"column {column.name!r} holds {column.type}, so it is not a series",
                f"list it under {option('unpivot')} with the other columns to keep",
            )
    types = {column.type for column in series.values() if not column.is_empty}
    value_type = "bigint" if types <= {"bigint"} else "numeric" if types <= {"bigint", "numeric"} else "float8"
    if value_type == "float8":
        blocks = refuse_rounded_numbers(wide, blocks, [column.name for column in series.values()])
    names = [column.name for column in series.values()]
    label = _column_of_names(into[0], names, options)
    labels = list(zip(series, cell_rewriter(label)(names) if label.read else map(quoted, names), strict=True))

    def long_blocks() -> Iterator[bytes]:
        for block in blocks:
            lines: list[str] = []
            for row in rows_of([block]):
                key = "".join(f"{quoted(row[place])}," for place in kept)
                lines += [f"{label},{key}{row[place]}\n" for place, label in labels if row[place]]
            yield "".join(lines).encode()

    columns = [label, *(wide[place] for place in kept), InputColumn(into[1], value_type)]
    return columns, long_blocks()


def _column_of_names(name: str, names: list[str], options: FileOptions) -> InputColumn:
    """The column that takes the unpivoted columns' names. It holds times if they are all dates, and otherwise text."""
    if time_format := (options.get("time_format") or {}).get(name):
        return formatted_column(name, time_format, options)
    counts = CellCounts()
    counts.add(names, 0, set())
    if name in listed(options.get("text")) or not all(map(is_time, counts.forms)):
        return InputColumn(name, "text")
    return infer(name, counts, options, with_conventions(options, [counts], ","))


def join_date_and_time(columns: list[InputColumn], blocks: Iterable[bytes], day_name: str, time_name: str) -> Reshaped:
    """Replace a column of times of day by timestamps, and leave out the column of their dates."""
    names = [column.name for column in columns]
    day_place, time_place = names.index(day_name), names.index(time_name)
    if columns[day_place].type not in ("date", "timestamp") and not columns[day_place].is_empty:
        message = f"column {day_name!r} holds {columns[day_place].type}, not dates"
        raise InputError(message, f"name the date first, or say how it is written with {option('time_format')}")

    @lru_cache(4096)
    def checked_day(cell: str) -> str:
        if ":" in (day := without_midnight(cell)):
            raise InputError(f"column {day_name!r} has {cell!r}, which has a time of day already")
        return day

    @lru_cache(4096)
    def checked_time(cell: str) -> str:
        # This is the date that strptime gives to a time of day.
        time = "" if cell.strip().lower() in MISSING else cell.strip().removeprefix("1900-01-01 ")
        if time and not re.fullmatch(TIME_OF_DAY, time):
            message = f"column {time_name!r} has {cell[:60]!r}, which is not a time of day"
            raise InputError(message, f"say how it is written with {option('time_format')}, such as %H%M")
        return time

    def joined(row: list[str]) -> str:
        day, time = checked_day(row[day_place]), checked_time(row[time_place])
        if bool(day) != bool(time):
            message = f"a row has {day or time!r}, but nothing in column {time_name if day else day_name!r}"
            raise InputError(message, "fill it in, or delete the row")
        row[time_place] = day and f"{day} {time}"
        del row[day_place]
        return ",".join(map(quoted, row)) + "\n"

    result = [InputColumn(time_name, "timestamp") if column.name == time_name else column for column in columns]
    del result[day_place]
    return result, ("".join(map(joined, rows_of([block]))).encode() for block in blocks)


def refuse_rounded_numbers(
    columns: list[InputColumn], blocks: Iterable[bytes], stored_as_float: Collection[str]
) -> Iterator[bytes]:
    """Pass the blocks on, unless an exact column that is stored as float8 has a large number that would be rounded."""
    exact = {
        place: column.name
        for place, column in enumerate(columns)
        if column.name in stored_as_float and column.type in ("bigint", "numeric")
    }
    large = re.compile(r"(?<![.\d])\d{9}")
    for block in blocks:
        if exact and large.search(block.decode()):
            for row in rows_of([block]):
                for place, name in exact.items():
                    if large.search(row[place]) and not fits_float(row[place]):
                        message = f"column {name!r} has {row[place][:60]}, which a column of floats would round"
                        raise InputError(message, "load it into a column of type bigint or numeric")
        yield block


class FineTimesFound(Exception):
    """A time has digits beyond the microsecond, so the load must start again and compare all the times."""


def _time_columns(columns: list[InputColumn]) -> list[int]:
    kinds = "timestamp", "timestamptz", "time", "interval"
    return [place for place, column in enumerate(columns) if column.type in kinds]


def stop_at_fine_times(columns: list[InputColumn], blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass the blocks on until one has a time that PostgreSQL would round. This spares most loads the comparison."""
    has_times = bool(_time_columns(columns))
    for block in blocks:
        if has_times and _FINER_THAN_MICROSECONDS.search(block):
            raise FineTimesFound
        yield block


def refuse_merged_times(columns: list[InputColumn], blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass the blocks on, and then raise an error if rounding to microseconds made two different times equal.

    Rounding alone is harmless, and common: times that were computed from floats have noise in their last digits.
    """
    seen = {place: array("q") for place in _time_columns(columns)}
    for block in blocks:
        for row in rows_of([block]):
            for place, pairs in seen.items():
                pairs.extend(_rounded_time(row[place]))
        yield block
    for place, pairs in seen.items():
        rounded, remainders = np.frombuffer(pairs, np.int64).reshape(-1, 2).T
        order = np.argsort(rounded, kind="stable")
        merged = np.flatnonzero((np.diff(rounded[order]) == 0) & (np.diff(remainders[order]) != 0))
        if len(merged):
            first, second = order[merged[np.argmin(order[merged + 1])] + np.arange(2)] + 1
            raise InputError(
                f"column {columns[place].name!r} has different times in data rows {first:,} and {second:,} that would "
                "become equal, since PostgreSQL keeps only microseconds",
                f"load the times as whole numbers or {option('text')}, or allow this with {option('round_times')}",
            )


def _rounded_time(cell: str) -> tuple[int, int]:
    """A hash of a time as PostgreSQL rounds it, and what the rounding takes off, in attoseconds."""
    clock = _CLOCK.search(cell)
    if not clock:
        return hash((_day_start(cell), "")), 0
    hours, minutes, seconds, fraction = clock.groups("0")
    microseconds = round(float(fraction) * 1e6)
    whole_seconds = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
    instant = _day_start(cell[: clock.start()].rstrip(" T")) + whole_seconds * 10**6 + microseconds
    return hash((instant, cell[clock.end() :])), int(fraction[1:19].ljust(18, "0")) - microseconds * 10**12


@lru_cache(4096)
def _day_start(day: str) -> int:
    """A distinct number for each date. For ISO dates it counts microseconds, so that rounding can pass midnight."""
    try:
        return date.fromisoformat(day).toordinal() * 86_400 * 10**6
    except ValueError:
        return hash(day)
