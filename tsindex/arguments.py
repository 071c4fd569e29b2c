"""Checks of arguments that several calls share, so that they refuse in the same words."""

import json
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from tsindex.errors import InputError

# One column, several, or a mapping from each name to the SQL expression that gives its values.
Columns = str | Sequence[str] | Mapping[str, str]

# An index or a model that differs in one of these is another one.
FIXED_SETTINGS = frozenset({"table", "time_unit"})
# These can be altered only to the new names of renamed columns.
KEY_SETTINGS = frozenset({"series", "time"})


def whole_number(value: Any, name: str, least: int) -> int:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_whole or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def as_list(given: Any) -> list[Any]:
    """Return one value, or several, as a list. A text is one value."""
    try:
        values = iter([given] if isinstance(given, str) else given)
    except TypeError:
        return [given]
    return list(values)


def names(columns: Columns | None) -> list[str]:
    """Return the names of one column or of several."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def expressions(*given: Columns | None) -> dict[str, str]:
    """Return the SQL of the columns that are given as expressions. A name that maps to itself is a plain column."""
    mappings = [columns for columns in given if isinstance(columns, Mapping)]
    return {name: sql for columns in mappings for name, sql in columns.items() if sql != name}


def with_expressions(columns: Sequence[str], expressions: Mapping[str, str] | None) -> Columns:
    """Return columns as a user gives them: by name or, if any of them is an expression, as a mapping."""
    known = expressions or {}
    return {name: known.get(name, name) for name in columns} if known.keys() & set(columns) else columns


def given_and_reset(kind: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Split the changes to an index or a model into new values, and the settings that None returns to their default."""
    emptied = {name for name in settings.keys() & KEY_SETTINGS if not names(settings[name])}
    if fixed := settings.keys() & FIXED_SETTINGS | emptied:
        raise InputError(f"the {kind}'s {min(fixed)} cannot be altered", f"drop the {kind} and create another")
    given = {name: value for name, value in settings.items() if value is not None}
    return given, sorted(settings.keys() - given.keys())


def key_text(key: Any) -> str:
    """A series as SQL takes it. One of several columns is a JSON array."""
    return json.dumps(list(map(str, key)), ensure_ascii=False) if isinstance(key, tuple | list) else str(key)
