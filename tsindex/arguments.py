"""Checks of arguments that several calls share, so that they refuse in the same words."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from tsindex.errors import InputError


def whole_number(value: Any, name: str, least: int) -> int:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_whole or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def names(columns: str | Sequence[str] | None) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)
