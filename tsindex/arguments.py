"""Checks of arguments that several calls share, so that they refuse in the same words."""

from numbers import Integral
from typing import Any

from tsindex.errors import InputError


def whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)
