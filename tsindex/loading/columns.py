"""A column's type, from the forms that its cells take. Where they could mean two things, the user is asked."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tsindex.errors import InputError
from tsindex.loading.forms import MISSING, NUMBERS, TIMES, form_of
from tsindex.loading.options import FileOptions, listed, option

# Cells that COPY reads as they stand, but for a decimal comma. It checks the ranges of days and hours itself.
PLAIN_TEXT = r'(?u:[^\s",;|\\`\0][^",;|\t\n\0]*+(?<!\s))'
_INTEGER = r"-?+(?:[1-9]\d{0,17}+|0)"
_ISO_DATE, _CLOCK = r"\d\d\d\d-\d\d-\d\d", r"\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_DATES = {"dmy": r"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?", "mdy": r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?"}
_NOTHING = "(?!)"

_POINT_FORMS = {"decimal_point", "grouping_commas"}
_COMMA_FORMS = {"decimal_comma", "grouping_points"}
_UNCLEAR = {"one_point", "one_comma"}
_WHOLE = {"integer", "long_integer", "spelled_integer", "grouping_commas", "grouping_points"}

# Counts from an epoch: only the user can know that a number is a time.
_UNIX, _EXCEL = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30)
_EPOCHS: dict[str, Callable[[float], datetime]] = {
    "unix": lambda count: _UNIX + timedelta(seconds=count),
    "unix_ms": lambda count: _UNIX + timedelta(milliseconds=count),
    "excel": lambda count: _EXCEL + timedelta(milliseconds=round(count * 864e5)),
}


class StrayCellError(InputError):
    """A column of numbers or times holds something else too."""


class Seen(NamedTuple):
    """The cells of one form in one column: how many, and the first."""

    cells: int
    example: str
    row: int

    def __str__(self) -> str:
        return f"{self.example[:60]!r} in data row {self.row:,}"


Census = dict[str, Seen]


class Column(NamedTuple):
    name: str
    type: str  # PostgreSQL's name
    plain: str = _NOTHING  # a pattern for the usual cells, which need no `read`
    read: Callable[[str], str] | None = None  # a cell as PostgreSQL reads it, or "" for NULL; it refuses a misfit
    empty: bool = False  # nothing was seen, so the type is only a default
    date_order: str | None = None


def missing_markers(options: FileOptions) -> set[str]:
    return {"", *MISSING, *(marker.strip().lower() for marker in listed(options.get("missing")))}


def with_conventions(options: FileOptions, censuses: Collection[Census], separator: str) -> FileOptions:
    """The options, with the order of dates and the decimal mark that the file shows where the user gave none."""
    styles = {form[:3] for census in censuses if census.keys() <= TIMES.keys() for form in census}
    shown = {form for census in censuses if census.keys() <= NUMBERS.keys() for form in census}
    point, comma = bool(shown & _POINT_FORMS), "decimal_comma" in shown
    found = options.copy()
    if not options.get("date_order") and styles & _DATES.keys():
        found["date_order"] = "dmy" if "dmy" in styles else "mdy"
    if not options.get("decimal"):
        if point != comma:
            found["decimal"] = "." if point else ","
        elif "one_comma" not in shown and (separator != ";" or point):  # with semicolons, 1.000 may be a thousand
            found["decimal"] = "."
    return found


def decide(name: str, census: Census, options: FileOptions, conventions: FileOptions) -> Column:
    """The column whose cells, those that are missing aside, have this census."""
    if not census:
        return _column(name, "float8", _NOTHING, (), options)._replace(empty=True)
    if "code" in census and not census.keys() & {"decimal_point", "decimal_comma", *_UNCLEAR}:
        return text_column(name, options)
    if census.keys() == {"boolean"}:
        return _column(name, "boolean", "(?i:true|false)", census, options)
    total = sum(seen.cells for seen in census.values())
    for kind, family in ("numbers", NUMBERS), ("times", TIMES):
        strays = [seen for form, seen in census.items() if form not in family]
        if not strays and family is NUMBERS:
            return _numbers(name, census, options, conventions.get("decimal"))
        if not strays:
            return _times(name, census, conventions)
        are_ids = census.keys() <= {"integer", "long_integer", "exponent", "name"}
        if 2 * sum(seen.cells for seen in strays) < total and not are_ids:
            first = min(strays, key=lambda seen: seen.row)
            hint = f"correct it, list that value under {option('missing')}, or list the column under {option('text')}"
            if first.row <= 2 and first.example[0].isalpha():
                hint += f"; if it is the header, set {option('header_line')}"
            raise StrayCellError(f"column {name!r} holds {kind}, but also {first}", hint)
    return text_column(name, options)


def text_column(name: str, options: FileOptions) -> Column:
    """NA may be a name, so in text only the user's own markers mean that a value is missing."""
    markers = {marker.strip() for marker in listed(options.get("missing"))}
    return Column(name, "text", _unmarked(PLAIN_TEXT, options), lambda cell: "" if cell in markers else cell)


def formatted_column(name: str, time_format: str, options: FileOptions) -> Column:
    markers, epoch = missing_markers(options), _EPOCHS.get(time_format)

    def read(cell: str) -> str:
        if cell.lower() in markers:
            return ""
        try:
            return str(epoch(float(cell.replace(",", "."))) if epoch else datetime.strptime(cell, time_format))
        except (ValueError, OverflowError, re.error):
            raise InputError(f"column {name!r} has {cell[:60]!r}, which is not a time as {time_format!r}") from None

    zoned = time_format.startswith("unix") or "%z" in time_format.lower()
    return Column(name, "timestamptz" if zoned else "timestamp", read=read)


def for_integers(column: Column) -> Column:
    """One gap makes pandas write whole numbers as 12.0, which a table's column of integers would refuse."""
    if column.type != "float8":
        return column
    read = column.read or str
    return column._replace(plain=_NOTHING, read=lambda cell: re.sub(r"\.0*$", "", read(cell)))


def _unmarked(plain: str, options: FileOptions) -> str:
    """The user's markers may look plain, as -999 does."""
    markers = [re.escape(marker.strip()) for marker in listed(options.get("missing")) if marker.strip()]
    return f"(?!(?i:{'|'.join(markers)}))(?:{plain})" if markers else plain


def _column(
    name: str, kind: str, plain: str, forms: Iterable[str], options: FileOptions, respell: Callable[[str], str] = str
) -> Column:
    markers, allowed = missing_markers(options), set(forms)

    def read(cell: str) -> str:
        if cell.lower() in markers:
            return ""
        if form_of(cell) not in allowed:
            raise InputError(f"column {name!r} has {cell[:60]!r}, which is unlike its earlier cells")
        return respell(cell)

    return Column(name, kind, _unmarked(plain, options), read)


def _numbers(name: str, census: Census, options: FileOptions, mark: str | None) -> Column:
    point, comma = census.keys() & _POINT_FORMS, census.keys() & _COMMA_FORMS
    if not options.get("decimal"):
        if comma == {"grouping_points"} and mark != ",":  # more likely an address or a version
            return text_column(name, options)
        mark = "." if point else "," if comma else mark
    if mark and (wrong := comma if mark == "." else point):
        raise InputError(
            f"column {name!r} has {census[min(wrong)]}, but its decimal mark is {mark!r}",
            f"correct it, set {option('decimal')}, or list the column under {option('text')}",
        )
    if not mark and (unclear := census.keys() & _UNCLEAR):
        raise InputError(
            f"column {name!r} has {census[min(unclear)]}, which could be a fraction or thousands",
            f"set {option('decimal')} to the file's decimal mark, '.' or ','",
        )

    whole = census.keys() <= _WHOLE | {"one_comma" if mark == "." else "one_point"}
    plain = _INTEGER if whole or not mark else rf"(?:-?+\d++[{mark}]\d++|{_INTEGER})(?:[eE][-+]?+\d++)?+"
    grouping = re.compile(rf"[^-+0-9a-zA-Z{mark or ''}]")

    def respell(cell: str) -> str:
        return grouping.sub("", cell.replace("\u2212", "-")).replace(",", ".")

    return _column(name, "bigint" if whole else "float8", plain, {"integer", *census}, options, respell)


def _times(name: str, census: Census, options: FileOptions) -> Column:
    styles = {form.split("_")[0]: seen for form, seen in census.items()}
    if "iso_timestamptz" in census and len(census) > 1:
        local = next(seen for form, seen in census.items() if form != "iso_timestamptz")
        message = f"column {name!r} has a zone on {census['iso_timestamptz']}, but none on {local}"
        raise InputError(message, "give every time a zone, or none")
    order = options.get("date_order") if styles.keys() & {"either", *_DATES} else None
    if order is None and "either" in styles:
        raise InputError(
            f"column {name!r} has {styles['either']}, whose order of day, month and year is not clear",
            f"set {option('date_order')} to dmy or mdy; if the year is first, set {option('time_format')}",
        )
    if wrong := styles.get("mdy" if order == "dmy" else "dmy"):
        message = f"column {name!r} has {wrong}, which is not in its order of dates, {order}"
        raise InputError(message, f"correct it, or set {option('date_order')}")
    kinds = {form.split("_")[1] for form in census}
    kind = kinds.pop() if len(kinds) == 1 else "timestamp"
    plain = _DATES[order] if order else _ISO_DATE
    if kind != "date":
        plain += rf" {_CLOCK}(?: [AP]M)?" if order else f"[ T]{_CLOCK}"
    if kind == "timestamptz":
        plain += r"(?:Z|[-+]\d\d(?::?\d\d)?)"
    if "clear" in styles:  # a server whose own order is ymd would read 01-Feb-24 as 2001
        order = options.get("date_order") or "dmy"
    return _column(name, kind, plain, census, options)._replace(date_order=order)
