"""What a user can say about a file. Each option has the same name in Python and on the command line."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypedDict

from tsindex.arguments import as_list
from tsindex.errors import InputError


class FileOptions(TypedDict, total=False):
    """How to read a file. Each is needed only where the file does not show it.

    Attributes:
        encoding: The encoding of a text file. The default is UTF-8.
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark.
        date_order: The order of day, month and year in a date such as 03/04/24.
        time_format: For a column, a strptime format, or "unix", "unix_ms", "unix_us", "unix_ns" or "excel".
        header_line: The line of the header, counting from 1.
        columns: Names for the columns of a file with no header, or for the channels of an array.
        text: Columns to keep as text.
        missing: Further spellings of a missing value.
        sheet: The name of a workbook's sheet.
    """

    encoding: str | None
    separator: str | None
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    time_format: Mapping[str, str] | None
    header_line: int | None
    columns: Sequence[str] | None
    text: Sequence[str] | None
    missing: Sequence[str] | None
    sheet: str | None


def option(name: str) -> str:
    """Name an option in a hint, both as a keyword and as a flag."""
    return f"{name} (--{name.replace('_', '-')})"


def listed(value: Sequence[str] | None) -> list[str]:
    """Make a list of names. A lone string is one name, not a sequence of letters."""
    return [] if value is None else list(map(str, as_list(value)))


def brief(names: list[str]) -> str:
    """The first few of some names, for a message."""
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")


def check_options(options: FileOptions) -> None:
    if unknown := options.keys() - FileOptions.__optional_keys__:
        known = ", ".join(FileOptions.__annotations__)
        raise InputError(f"unknown option {min(unknown)!r}", f"the options for a file are {known}")
    for name, choices in ("decimal", ".,"), ("date_order", ("dmy", "mdy", "ymd")):
        if (value := options.get(name)) is not None:
            check_choice(name, value, tuple(choices))
    if (line := options.get("header_line")) is not None and line < 1:
        raise InputError(f"header_line must be at least 1, got {line}")
