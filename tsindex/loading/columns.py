"""Infers a column's type from the forms of its cells, and rewrites those cells as PostgreSQL reads them.

Where the cells could mean two things, inference raises an error that names a cell and the option that settles it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from tsindex.errors import InputError
from tsindex.loading.cells import (
    MISSING,
    NUMBERS,
    ORDINARY_FRACTION,
    SUMMARY_LABEL,
    CellCounts,
    FormCount,
    date_orders,
    first_day,
    fits_float,
    form_of,
    is_time,
    split_unit,
    standard_number,
    without_midnight,
)
from tsindex.loading.options import FileOptions, listed, option

NUMBER_TYPES = ("bigint", "float8", "numeric")
TIME_TYPES = ("timestamp", "timestamptz", "date")

# A plain cell is one that COPY reads as it stands, but for a decimal comma. COPY checks days and hours itself.
PLAIN_TEXT = r'(?u:[^\s",;|\\`\0][^",;|\t\n\0]*+(?<!\s))'
_PLAIN_INTEGER = r"-?+(?:[1-9]\d{0,17}+|0)"
_PLAIN_WHOLE_FLOAT = r"-?+(?:[1-9]\d{0,14}+|0)(?:[eE][-+]\d++)?+"
_PLAIN_TIME_OF_DAY = r"\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_PLAIN_DATES = {
    None: r"\d\d\d\d-\d\d-\d\d",
    "dmy": r"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?",
    "mdy": r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?",
    "ymd": r"\d\d[-/.]\d\d[-/.]\d\d",
}
_NUMBERING_WITH_ZERO = r"\d{1,2}[.][1-9]0"
_MOST_DECIMAL_PLACES = 18
_MARKED_NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE][-+]?\d+)?")
MATCHES_NOTHING = "(?!)"

_POINT_FORMS = {"decimal_point", "grouping_commas"}
_COMMA_FORMS = {"decimal_comma", "grouping_points"}
_EITHER_MARK_FORMS = {"one_point", "one_comma"}
_WHOLE_FORMS = {"integer", "long_integer", "spelled_integer", "grouping_commas", "grouping_points"}

_UNIX_EPOCH, _EXCEL_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)
_NANOSECONDS = {"unix": 10**9, "unix_ms": 10**6, "unix_us": 10**3, "unix_ns": 1}


class StrayCellError(InputError):
    """A column of numbers or times holds something else too."""


class InputColumn(NamedTuple):
    """How one column of the input is loaded.

    Attributes:
        name: Its name, or "" for a column that is left out.
        type: PostgreSQL's name for its type.
        plain: A pattern for the usual cells, which need no `read`.
        read: Rewrites any other cell for PostgreSQL, with "" for NULL, and raises an error for one that does not fit.
        is_empty: Whether no value was seen, so that the type is only a default.
        date_order: The order in which PostgreSQL must read its dates.
    """

    name: str
    type: str
    plain: str = MATCHES_NOTHING
    read: Callable[[str], str] | None = None
    is_empty: bool = False
    date_order: str | None = None


def own_markers(options: FileOptions) -> set[str]:
    """The user's spellings of a missing value, as they were given."""
    return {marker.strip() for marker in listed(options.get("missing"))}


def marked_numbers(options: FileOptions) -> set[float]:
    """The user's markers that are numbers. An exponent gives a number too many spellings to list."""
    return {float(marker.replace(",", ".")) for marker in own_markers(options) if _MARKED_NUMBER.fullmatch(marker)}


def number_markers(options: FileOptions) -> set[str]:
    """The user's markers, with each one that is a number also written to every other count of decimal places."""
    markers, grouping = own_markers(options), "." if options.get("decimal") == "," else ","
    for number in filter(None, [re.fullmatch(r"(-?\d+)(?:[.,](\d*?)0*)?", marker) for marker in markers]):
        whole, fraction = number[1], number[2] or ""
        padded = [fraction.ljust(places, "0") for places in range(1, _MOST_DECIMAL_PLACES + 1)]
        # Three digits after the other mark are thousands.
        markers |= {whole + mark + end for mark in ".," for end in padded if (mark, len(end)) != (grouping, 3)}
        markers |= set() if fraction else {whole}
    return markers


def missing_markers(options: FileOptions) -> set[str]:
    """The spellings of a missing number or time, in lower case."""
    return {"", *MISSING, *map(str.lower, number_markers(options))}


def with_conventions(options: FileOptions, columns: Collection[CellCounts], separator: str) -> FileOptions:
    """Add to the options the date order and the decimal mark, if the user gave none and the file shows them."""
    found: Any = options.copy()
    if not options.get("date_order"):
        found["date_order"] = _evident_date_order([counts for counts in columns if all(map(is_time, counts.forms))])
    if not options.get("decimal"):
        forms = {form for counts in columns if counts.forms.keys() <= NUMBERS.keys() for form in counts.forms}
        point, comma = bool(forms & _POINT_FORMS), "decimal_comma" in forms
        if point != comma:
            found["decimal"] = "." if point else ","
        elif "one_comma" not in forms and (separator != ";" or point):  # Among semicolons, 1.000 may be a thousand.
            found["decimal"] = "."
    conventions: FileOptions = found
    return conventions


def _evident_date_order(columns: list[CellCounts]) -> str | None:
    forms = [form for counts in columns for form in counts.forms if date_orders(form)]
    if not forms:
        return None
    possible = set.intersection(*map(date_orders, forms))
    if not possible:  # Taking the order of the clearest date lets the error name a date that disagrees.
        return min(date_orders(min(forms, key=lambda form: len(date_orders(form)))))
    months_are_named = all(form.startswith("named") for form in forms)
    if months_are_named:
        possible -= {"mdy"}
    if len(possible) > 1 and any(_year_is_last(list(counts.short_dates), months_are_named) for counts in columns):
        possible -= {"ymd"}
    return possible.pop() if len(possible) == 1 else None


def _year_is_last(dates: list[tuple[int, int, int]], months_are_named: bool) -> bool:
    """Whether a run of dates such as 13/03/24 shows that the first number is the day and the last is the year."""
    firsts, lasts = {date[0] for date in dates}, {date[2] for date in dates}
    if months_are_named and firsts == {1}:  # This is how spreadsheets write months: 01-Feb-24.
        return True

    def is_ordered(keys: list[Any]) -> bool:
        return sorted(keys) in (keys, keys[::-1])

    # Days change more often than years do, except in yearly figures, which are dated at a month's start or end.
    could_be_yearly = is_ordered(dates) and lasts <= {1, 28, 29, 30, 31}
    return len(firsts) > len(lasts) and is_ordered([date[::-1] for date in dates]) and not could_be_yearly


def infer(name: str, counts: CellCounts, options: FileOptions, conventions: FileOptions) -> InputColumn:
    """The column that these counts show. `conventions` is the result of `with_conventions`."""
    forms = counts.forms
    if not forms:
        return _checked_column(name, "float8", MATCHES_NOTHING, (), options)._replace(is_empty=True)
    if forms.keys() == {"boolean"}:
        return _checked_column(name, "boolean", "(?i:true|false)", forms, options)
    if "code" in forms and not forms.keys() & {"decimal_point", "decimal_comma", *_EITHER_MARK_FORMS}:
        return text_column(name, options)
    if forms.keys() <= NUMBERS.keys():
        # Dollars beside euros, or 5% beside 5, are not on one scale. An amount may lack its currency sign.
        units = counts.units if "%" in counts.units else counts.units - {""}
        # Among no other numbers, (1) and (2) are more likely to be labels.
        if len(units) > 1 or counts.bare_negatives == sum(count.cells for count in forms.values()):
            return text_column(name, options)
        column = _number_column(name, counts, options, conventions.get("decimal"))
        holds_amounts = (units or counts.bare_negatives) and column.type != "text"
        return _amount_column(column, min(units, default=""), options) if holds_amounts else column
    if all(map(is_time, forms)):
        return _time_column(name, forms, conventions)
    if not forms.keys() <= {"integer", "long_integer", "exponent", "name"}:  # IDs such as 12 and 12b may be mixed.
        _refuse_strays(name, "numbers", forms, lambda form: form in NUMBERS)
        # Seasons such as 2011-12 and 2012-13 are text, though the first looks like a month.
        _refuse_strays(name, "times", forms, lambda form: is_time(form) and not form.endswith("period"))
    return text_column(name, options)


def _refuse_strays(name: str, kind: str, forms: dict[str, FormCount], is_of_kind: Callable[[str], bool]) -> None:
    """Raise an error if most cells are of one kind. Loading them as text would hide the few that are wrong."""
    strays = [count for form, count in forms.items() if not is_of_kind(form)]
    if 2 * sum(count.cells for count in strays) < sum(count.cells for count in forms.values()):
        first = min(strays, key=lambda count: count.row)
        if SUMMARY_LABEL.fullmatch(first.example):
            raise StrayCellError(f"column {name!r} has {first}, so that row is a summary, not a reading", "delete it")
        hint = f"correct it, list that value under {option('missing')}, or list the column under {option('text')}"
        if first.row <= 2 and first.example[0].isalpha():
            hint += f"; if it is the header, set {option('header_line')}"
        raise StrayCellError(f"column {name!r} holds {kind}, but also {first}", hint)


def text_column(name: str, options: FileOptions) -> InputColumn:
    """A column of text. NA may be a name here, so only the user's own markers mean that a value is missing."""
    markers = own_markers(options)
    return InputColumn(name, "text", _except_markers(PLAIN_TEXT, options), lambda cell: "" if cell in markers else cell)


def formatted_column(name: str, time_format: str, options: FileOptions) -> InputColumn:
    """A column of times whose format the user gave."""
    markers = missing_markers(options)

    def read(cell: str) -> str:
        try:
            return "" if cell.lower() in markers else _parse_time(cell, time_format)
        except (ValueError, ArithmeticError, re.error):
            raise InputError(f"column {name!r} has {cell[:60]!r}, which is not a time as {time_format!r}") from None

    is_zoned = time_format in _NANOSECONDS or "%z" in time_format.lower()
    return InputColumn(name, "timestamptz" if is_zoned else "timestamp", read=read)


def _parse_time(cell: str, time_format: str) -> str:
    if time_format == "excel":  # Spreadsheets keep milliseconds.
        return str(_EXCEL_EPOCH + timedelta(milliseconds=round(float(cell.replace(",", ".")) * 864e5)))
    if time_format in _NANOSECONDS:
        seconds, nanoseconds = divmod(round(Decimal(cell.replace(",", ".")) * _NANOSECONDS[time_format]), 10**9)
        return f"{_UNIX_EPOCH + timedelta(seconds=seconds)}.{nanoseconds:09}Z"
    return str(datetime.strptime(cell, time_format))


def for_integers(column: InputColumn) -> InputColumn:
    """Adapt a column to a table's column of integers. One missing value makes pandas write 12 as 12.0."""
    if column.type not in ("float8", "numeric"):
        return column

    def read(cell: str) -> str:
        number = (column.read or str)(cell)
        is_whole = number and abs(float(number)) < 1e19 and Decimal(number) % 1 == 0
        return str(int(Decimal(number))) if is_whole else number

    return column._replace(plain=MATCHES_NOTHING, read=read)


def for_dates(column: InputColumn) -> InputColumn:
    """Adapt a column to a table's column of dates. pandas holds a date as its midnight."""
    if column.type != "timestamp":
        return column

    def read(cell: str) -> str:
        if ":" in (day := without_midnight((column.read or str)(cell))):
            raise InputError(f"column {column.name!r} is date in the table, but {cell[:60]!r} has a time of day")
        return day

    return column._replace(type="date", plain=MATCHES_NOTHING, read=read)


def _except_markers(plain: str, options: FileOptions) -> str:
    """Exclude from a pattern the user's markers of missing values, which may look plain, as -999 does."""
    markers = [re.escape(marker) for marker in sorted(number_markers(options)) if marker]
    if marked_numbers(options):
        markers.append(r"-?\d++(?:[.,]\d++)?+e")
    return f"(?!(?i:{'|'.join(markers)}))(?:{plain})" if markers else plain


def _unexpected(name: str, cell: str) -> InputError:
    """The error for a cell that the column's sample did not prepare for. `load` then takes a larger sample."""
    return InputError(f"column {name!r} has {cell[:60]!r}, which is unlike its earlier cells")


def _checked_column(
    name: str, kind: str, plain: str, forms: Iterable[str], options: FileOptions, rewrite: Callable[[str], str] = str
) -> InputColumn:
    """A column that takes only missing values and cells of these forms."""
    markers, known_forms = missing_markers(options), set(forms)
    numbers = marked_numbers(options) if kind in NUMBER_TYPES else set()

    def read(cell: str) -> str:
        if cell.lower() in markers:
            return ""
        if form_of(cell) in known_forms:
            value = rewrite(cell)
            if numbers and "e" in value.lower() and float(value) in numbers:
                return ""
            if kind != "float8" or fits_float(value):
                return value
        raise _unexpected(name, cell)

    return InputColumn(name, kind, _except_markers(plain, options), read)


def _number_column(name: str, counts: CellCounts, options: FileOptions, mark: str | None) -> InputColumn:
    forms = counts.forms
    point, comma = forms.keys() & _POINT_FORMS, forms.keys() & _COMMA_FORMS
    if not options.get("decimal"):
        if comma == {"grouping_points"} and mark != ",":  # 192.168.100.200 is more likely an address or a version.
            return text_column(name, options)
        mark = "." if point else "," if comma else mark
    if mark and (wrong := comma if mark == "." else point):
        raise InputError(
            f"column {name!r} has {forms[min(wrong)]}, but its decimal mark is {mark!r}",
            f"correct it, set {option('decimal')}, or list the column under {option('text')}",
        )
    if not mark and (unclear := forms.keys() & _EITHER_MARK_FORMS):
        raise InputError(
            f"column {name!r} has {forms[min(unclear)]}, which could be a fraction or thousands",
            f"set {option('decimal')} to the file's decimal mark, '.' or ','",
        )
    if forms.keys() <= _WHOLE_FORMS | {"one_comma" if mark == "." else "one_point"}:
        kind, plain = "bigint", _PLAIN_INTEGER
    else:
        kind, plain = "float8" if counts.fits_float else "numeric", _PLAIN_WHOLE_FLOAT
        if mark:
            fraction = ORDINARY_FRACTION.replace("[.]", f"[{mark}]")
            plain = rf"(?:-?+(?:{fraction})(?:[eE][-+]?+\d++)?+|{plain})"
    column = _checked_column(name, kind, plain, {"integer", *forms}, options, lambda cell: standard_number(cell, mark))
    if options.get("decimal"):
        return column
    if (
        "exponent" in forms
        and forms.keys() <= {"integer", "exponent"}
        and re.search(r"[eE]\d", forms["exponent"].example)
    ):
        return _guard_exponents(column)
    return _guard_numbering(column, counts.numbering) if counts.numbering else column


def _amount_column(column: InputColumn, unit: str, options: FileOptions) -> InputColumn:
    """Read amounts of one currency or of none, or percentages, as the numbers that a spreadsheet holds for them."""
    markers = missing_markers(options)

    def read(cell: str) -> str:
        if cell.lower() in markers:
            return ""
        bare, found = split_unit(cell)
        if found != unit and (found or unit == "%"):
            raise _unexpected(column.name, cell)
        number = (column.read or str)(bare)
        return str(Decimal(number) / 100) if number and unit == "%" else number

    kind = "float8" if unit == "%" and column.type == "bigint" else column.type
    return InputColumn(column.name, kind, read=read)


def _two_spellings(name: str, one: str, other: str) -> InputError:
    return InputError(
        f"column {name!r} has both {one} and {other}, which could be one number or two IDs",
        f"list the column under {option('text')} for IDs, or set {option('decimal')} to '.' for numbers",
    )


def _guard_exponents(column: InputColumn) -> InputColumn:
    """Refuse a column that could be IDs such as 1E3 and 1000, if two of them would become equal."""
    spellings: dict[float, str] = {}

    def read(cell: str) -> str:
        number = (column.read or str)(cell)
        if number and (first := spellings.setdefault(float(number), cell)) != cell:
            raise _two_spellings(column.name, first, cell)
        return number

    return column._replace(plain=MATCHES_NOTHING, read=read)


def _guard_numbering(column: InputColumn, seen: set[str]) -> InputColumn:
    """Refuse a column that could be IDs such as 1.1, 1.2 and so on to 1.10, if two of them would become equal."""
    shortened = sorted(cell[:-1] for cell in seen if cell.endswith("0"))
    if both := [cell for cell in shortened if cell in seen]:
        raise _two_spellings(column.name, both[0], f"{both[0]}0")
    could_merge = rf"(?:{'|'.join([_NUMBERING_WITH_ZERO, *map(re.escape, shortened)])})(?!\d)"

    def read(cell: str) -> str:
        if cell not in seen and re.fullmatch(could_merge, cell):
            raise _unexpected(column.name, cell)
        return (column.read or str)(cell)

    return column._replace(plain=f"(?!{could_merge})(?:{column.plain})", read=read)


def _time_column(name: str, forms: dict[str, FormCount], options: FileOptions) -> InputColumn:
    if "iso_timestamptz" in forms and len(forms) > 1:
        local = next(count for form, count in forms.items() if form != "iso_timestamptz")
        message = f"column {name!r} has a zone on {forms['iso_timestamptz']}, but none on {local}"
        raise InputError(message, "give every time a zone, or none")
    order = options.get("date_order") if any(map(date_orders, forms)) else None
    for form, count in forms.items():
        if (orders := date_orders(form)) and order is None:
            raise InputError(
                f"column {name!r} has {count}, whose order of day, month and year is not clear",
                f"set {option('date_order')} to dmy or mdy or, if the year is first, to ymd",
            )
        if orders and order not in orders:
            message = f"column {name!r} has {count}, which is not in its order of dates, {order}"
            raise InputError(message, f"correct it, or set {option('date_order')}")
    kinds = {form.partition("_")[2].replace("period", "date") for form in forms}
    kind = kinds.pop() if len(kinds) == 1 else "timestamp"
    plain = _PLAIN_DATES[order]
    if kind != "date":
        plain += rf" {_PLAIN_TIME_OF_DAY}(?: [AP]M)?" if order else f"[ T]{_PLAIN_TIME_OF_DAY}"
    if kind == "timestamptz":
        plain += r"(?:Z|[-+]\d\d(?::?\d\d)?)"
    has_periods = any(form.endswith("period") for form in forms)

    def rewrite(cell: str) -> str:
        return first_day(cell) if has_periods and form_of(cell).endswith("period") else cell

    return _checked_column(name, kind, plain, forms, options, rewrite)._replace(date_order=order)


def cell_rewriter(column: InputColumn) -> Callable[[Sequence[str]], list[str]]:
    """Make a function that turns a batch of a column's cells into cells of CSV for COPY.

    It joins the cells with NUL, which none may hold, so that one pass of a pattern finds those that are not plain.
    """
    not_plain = re.compile(rf"\0(?!(?:{column.plain})?\0)([^\0]+)", re.ASCII)

    @lru_cache(4096)
    def rewritten(cell: str) -> str:
        return "\0" + quoted((column.read or str)(cell.strip()))

    def rewrite(cells: Sequence[str]) -> list[str]:
        text = not_plain.sub(lambda found: rewritten(found[1]), "\0".join(["", *cells, ""]))
        return (text.replace(",", ".") if column.type in ("float8", "numeric") else text).split("\0")[1:-1]

    return rewrite


def quoted(text: str) -> str:
    """Text as a cell for COPY, which takes an empty cell for NULL."""
    return text and '"' + text.replace('"', '""') + '"'
