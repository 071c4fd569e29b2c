"""Putting a caller's data frame or file in order: its columns by name, and its rows by time."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.errors import InputError

# The name of a column of times, perhaps with a unit. A capital T is more often a temperature.
_TIME_NAME = re.compile(
    r"(t|(?i:(elapsed|epoch|unix)?[ _]?(time|time_?stamp)|date(_?time)?|day|year|epoch|elapsed|seconds|ts"
    r"|sample|step|frame|tick|index|unnamed: 0))"
    r"(?i:[ _]([mun]?s|sec(ond)?s?|min(ute)?s?|h|hours|days|utc|no|id|index|number)| ?[(\[].*[)\]])?"
)
# Under any other name, a column is a clock only if it has this many rows, all evenly spaced.
_CLOCK_ROWS = 50


def column_names(values: Any) -> list[Any] | None:
    """The names of the columns of a data frame or an Arrow table, or None for anything else."""
    names = getattr(values, "column_names" if hasattr(type(values), "column_names") else "columns", None)
    return None if names is None else list(names)


def by_name(values: Any, names: Sequence[Any] | None, name: str = "the query") -> Any:
    """Put the columns of a data frame in the order of `names`. Without a frame or names, return `values` as they are.

    A frame that has none of those names is taken in its own order, as an array is.

    Raises:
        InputError: If the frame has only some of those columns, or others too.
    """
    own = column_names(values)
    if own is None or names is None or own == list(names) or set(own).isdisjoint(names):
        return values
    if len(own) == len(set(own)) == len(names) and set(own) == set(names):
        return np.column_stack([values[column] for column in names])
    hint = "select the same columns, or pass arrays to match them in order"
    raise InputError(f"expected the columns {list(names)} in {name}, got {own}", hint)


def refuse_time_column(frames: Iterable[Any], hint: str) -> None:
    """Refuse data frames that all have a column of times among their channels, where it would swamp the others."""
    clocks: list[str] | None = None
    for frame in frames:
        if len(names := column_names(frame) or []) < 2:
            return
        named = [name for name in names if isinstance(name, str) and (clocks is None or name in clocks)]
        if not (clocks := [name for name in named if _is_clock(name, np.asarray(frame[name]))]):
            return
    if clocks:
        raise InputError(f"column {clocks[0]!r} looks like the time, and would be compared as a channel", hint)


def _is_clock(name: str, values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iuf" or values.ndim != 1 or len(values) < 3 or not np.isfinite(values).all():
        return False
    steps = np.diff(values.astype(float)) * (1 if values[0] < values[-1] else -1)
    if values[0] == values[-1] or steps.min() < 0:
        return False
    return bool(_TIME_NAME.fullmatch(name) or (len(values) >= _CLOCK_ROWS and np.ptp(steps) < 1e-3 * steps.max()))


def read_frame(frame: Any, channels: list[str], time_column: str | None) -> Any:
    """Read a data frame's channels by their names, and put its rows in order of time if it has times."""
    columns = column_names(frame) or []
    times = _times_of_frame(frame, columns, time_column)
    if set(channels) <= set(columns):
        values = np.column_stack([frame[name] for name in channels])
    elif len(columns) == len(channels) and not set(channels).isdisjoint(columns):
        raise InputError(
            f"expected the columns {channels} in the query, got {columns}", "rename them, or pass an array"
        )
    else:
        values = frame
    return in_time_order(values, times)


def _times_of_frame(frame: Any, columns: list[Any], time_column: str | None) -> NDArray[Any] | None:
    """A frame's times: its column or pandas index that is named `time_column`, else the only one that has dates."""
    arrays = {name: frame[name] for name in columns}
    # A pandas index may have several levels, such as series and time.
    for level, name in enumerate(getattr(getattr(frame, "index", None), "names", ())):
        arrays.setdefault(name, frame.index.get_level_values(level))
    if time_column is not None and time_column in arrays:
        times = np.asarray(arrays[time_column])
        if len(times) and isinstance(times[0], str):
            return parsed_times(times.tolist())
        return None if times.dtype.kind == "O" and None in times.tolist() else times
    # A constant, such as when the rows were loaded, says nothing of their order.
    varying = [array for array in map(np.asarray, arrays.values()) if _varies(array)]
    dated = [array for array in varying if array.dtype.kind == "M" or hasattr(array[0], "toordinal")]
    dated = dated or [parsed for array in varying if (parsed := iso_times(array.tolist())) is not None]
    if not dated and getattr(getattr(getattr(frame, "index", None), "dtype", None), "kind", None) == "m":
        return np.asarray(frame.index)
    return dated[0] if len(dated) == 1 else None


def _varies(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "MOU" and len(set(map(str, array))) > 1


def in_time_order(rows: Any, times: NDArray[Any] | None) -> Any:
    """Put the rows of a query in order of their times. Without times, return them as they are."""
    if times is None or (times[1:] >= times[:-1]).all():
        return rows
    if (times[1:] <= times[:-1]).all():
        return np.asarray(rows)[::-1]
    order = np.argsort(times)
    if not (times[order][1:] > times[order][:-1]).all():
        raise InputError("the query's times are out of order, and some repeat or are missing", "pass one series")
    return np.asarray(rows)[order]


def iso_times(texts: Sequence[Any]) -> NDArray[Any] | None:
    """Parse times that are all in ISO 8601, or give None."""
    try:
        return np.array([datetime.fromisoformat(text) for text in texts])
    except (TypeError, ValueError):
        return None


def parsed_times(texts: Sequence[Any], date_order: str | None = None) -> NDArray[Any] | None:
    """Parse times that are written as text, or give None to leave their rows in the order that they have.

    Outside ISO 8601, dates may fit several orders of day, month and year, unless `date_order` picks one. Times that
    have no year may also wrap round, as at midnight. If either leaves a doubt, the times are used only if they ascend
    in none of those orders, and descend in one.
    """
    if (times := iso_times(texts)) is not None:
        return times
    try:
        fitting = {order: form for order in ("mdy", "dmy", "ymd") if (form := _parsed_in_order(texts, order))}
        if date_order in fitting:
            fitting = {date_order: fitting[date_order]}
        forms = list(fitting.values())
        sort_alike = len({tuple(np.argsort(np.array(form), kind="stable")) for form in forms}) == 1
        # A time that lacks its year or month takes it from the default, and so changes with that.
        if sort_alike and forms[0] == _parsed_in_order(texts, next(iter(fitting)), default=datetime(2004, 3, 1)):
            return np.array(forms[0])
        if any(form == sorted(form) for form in forms):
            return None
        return next((np.array(form) for form in forms if form == sorted(form, reverse=True)), None)
    except (TypeError, ValueError, OverflowError):
        return None


def _parsed_in_order(texts: Sequence[Any], order: str, default: datetime = datetime(2000, 1, 1)) -> list[datetime]:
    """Parse times whose dates are all in an order such as "dmy", or give an empty list if one cannot be."""
    from dateutil import parser

    times = []
    for text in texts:
        # As in a load, a year that comes first has two digits or more, and four if a month's name follows.
        if order == "ymd" and re.match(r"\s*(\d[-/. ]|\d\d[-/. ]+[^\W\d])", text):
            return []
        time = parser.parse(text, default=default, dayfirst=order == "dmy", yearfirst=order == "ymd")
        # The parser tries another order when this one fails. As in a load, a month is never first before a point.
        if start := re.match(r"\s*(\d+)([-/.])\d+\2\d", text):
            first = {"mdy": time.month, "dmy": time.day, "ymd": time.year}[order]
            if int(start[1]) not in (first, first % 100) or (order, start[2]) == ("mdy", "."):
                return []
        times.append(time)
    return times
