"""A column's type, from the forms that its cells take. Where they could mean two things, the user is asked."""

from collections.abc import Iterable
from typing import NamedTuple

from tsindex.errors import InputError
from tsindex.loading import forms
from tsindex.loading.forms import FORMS, NUMBERS, TIMES, Form, literal
from tsindex.loading.options import FileOptions, listed, option

MISFIT = "a cell is unlike those sampled"

_POINT_FORMS = {"decimal point", "grouping commas"}
_COMMA_FORMS = {"decimal comma", "grouping points"}
_UNCLEAR = {"one point", "one comma"}
_WHOLE = {"integer", "long integer", "spelled integer", "grouping commas", "grouping points"}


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
    value: str  # a DuckDB expression that gives text for COPY, and fails with MISFIT rather than misread
    empty: bool = False  # nothing was seen, so the type is only a default


def cell(place: int) -> str:
    return f"c{place}"


def on_cell(expression: str, name: str) -> str:
    """Put a column in the place of each `@` that is outside a string."""
    parts = expression.split("'")
    parts[::2] = [part.replace("@", name) for part in parts[::2]]
    return "'".join(parts)


def is_missing(options: FileOptions) -> str:
    markers = [*forms.MISSING, *(marker.strip().lower() for marker in listed(options.get("missing")))]
    return f"lower(@) IN ({', '.join(map(literal, markers))})"


def decimal_mark(censuses: Iterable[Census], options: FileOptions, separator: str) -> str | None:
    """The file's decimal mark: the user's word, or what its columns of numbers show, or None."""
    shown = {form for census in censuses if census.keys() <= NUMBERS for form in census}
    point, comma = shown & _POINT_FORMS, shown & {"decimal comma"}
    if mark := options.get("decimal"):
        return mark
    if bool(point) != bool(comma):
        return "." if point else ","
    # Semicolons come from places that write a thousand as 1.000.
    return "." if "one comma" not in shown and (separator != ";" or point) else None


def decide(name: str, census: Census, options: FileOptions, mark: str | None) -> Column:
    """The column of a text file whose cells, those that are missing aside, have this census."""
    if not census:
        return _column(name, "float8", [], options)._replace(empty=True)
    if "code" in census and not census.keys() & {"decimal point", "decimal comma", *_UNCLEAR}:
        return text_column(name, options)
    if census.keys() == {"boolean"}:
        return _column(name, "boolean", [FORMS["boolean"]], options)
    total = sum(seen.cells for seen in census.values())
    for kind, family in ("numbers", NUMBERS), ("times", TIMES):
        strays = [seen for form, seen in census.items() if form not in family]
        if not strays:
            return _numbers(name, census, options, mark) if family is NUMBERS else _times(name, census, options)
        are_ids = census.keys() <= {"integer", "long integer", "exponent", "name"}
        if 2 * sum(seen.cells for seen in strays) < total and not are_ids:
            first = min(strays, key=lambda seen: seen.row)
            hint = f"correct it, list that value under {option('missing')}, or list the column under {option('text')}"
            if first.row <= 2 and first.example[0].isalpha():
                hint += f"; if it is the header, set {option('header_line')}"
            raise StrayCellError(f"column {name!r} holds {kind}, but also {first}", hint)
    return text_column(name, options)


def text_column(name: str, options: FileOptions) -> Column:
    """NA may be a name, so in text only the user's own markers mean that a value is missing."""
    markers = ", ".join(literal(marker.strip()) for marker in listed(options.get("missing")))
    return Column(name, "text", f"CASE WHEN @ NOT IN ({markers}) THEN @ END" if markers else "@")


def formatted_column(name: str, time_format: str, options: FileOptions) -> Column:
    moment = forms.EPOCHS.get(time_format) or f"try_strptime(@, {literal(time_format)})"
    zoned = time_format.startswith("unix") or "%z" in time_format.lower()
    complaint = f"{literal(f'column {name!r} does not follow the time format {time_format!r} in: ')} || @"
    value = (
        f"CASE WHEN @ IS NULL OR {is_missing(options)} THEN NULL WHEN {moment} IS NULL THEN error({complaint}) "
        f"ELSE ({moment})::{'timestamptz' if zoned else 'timestamp'}::varchar END"
    )
    return Column(name, "timestamptz" if zoned else "timestamp", value)


def _column(name: str, type_name: str, allowed: Iterable[Form], options: FileOptions) -> Column:
    cases = [f"WHEN {form.test} THEN {form.value}" for form in allowed]
    missing = f"WHEN @ IS NULL OR {is_missing(options)} THEN NULL"
    # The user's markers may be numbers, such as -999. Without them, the common case can be tested first.
    cases.insert(0 if options.get("missing") else len(cases), missing)
    return Column(name, type_name, f"CASE {' '.join(cases)} ELSE error({literal(MISFIT)}) END")


def _numbers(name: str, census: Census, options: FileOptions, mark: str | None) -> Column:
    point, comma = census.keys() & _POINT_FORMS, census.keys() & _COMMA_FORMS
    if not options.get("decimal"):
        if comma == {"grouping points"} and mark != ",":  # more likely an address or a version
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

    whole = census.keys() <= _WHOLE | {"one comma" if mark == "." else "one point"}
    respelled = forms.WITH_COMMA if mark == "," else forms.WITH_POINT
    allowed = [FORMS["integer"] if whole or mark != "." else forms.PLAIN_NUMBER]
    allowed += [Form(FORMS[form].test, "@" if form == "infinity" else respelled) for form in FORMS if form in census]
    return _column(name, "bigint" if whole else "float8", allowed, options)


def _times(name: str, census: Census, options: FileOptions) -> Column:
    styles = {form.split()[0]: seen for form, seen in census.items()}
    if "iso timestamptz" in census and len(census) > 1:
        local = next(seen for form, seen in census.items() if form != "iso timestamptz")
        message = f"column {name!r} has a zone on {census['iso timestamptz']}, but none on {local}"
        raise InputError(message, "give every time a zone, or none")
    order = options.get("date_order") or next((style for style in ("dmy", "mdy") if style in styles), None)
    if order is None and "either" in styles:
        raise InputError(
            f"column {name!r} has {styles['either']}, which could be day first or month first",
            f"set {option('date_order')} to dmy or mdy",
        )
    if wrong := styles.get("mdy" if order == "dmy" else "dmy"):
        message = f"column {name!r} has {wrong}, which is not in its order of dates, {order}"
        raise InputError(message, f"correct it, or set {option('date_order')}")
    wanted = {form.replace("either", order or "") for form in census}
    kinds = {form.split()[1] for form in census}
    type_name = kinds.pop() if len(kinds) == 1 else "timestamp"
    return _column(name, type_name, [FORMS[form] for form in FORMS if form in wanted], options)
