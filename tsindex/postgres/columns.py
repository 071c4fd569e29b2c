"""Keys and times as the table types them, to and from the text and numbers that tsindex works with.

A date or timestamp is held as microseconds since 1970: on the wall clock, or in UTC if the column has a zone.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from math import isnan
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from tsindex.errors import InputError

Length = str | float | timedelta | None

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_POSTGRES_EPOCH = 946_684_800_000_000

_BOOLEANS = {"f": False, "false": False, "0": False, "t": True, "true": True, "1": True}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "citext": str.lower,
    "integer": int,
    "float": float,
    "numeric": Decimal,
    "uuid": UUID,
    "bool": lambda text: _BOOLEANS[text.lower()],
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
}


@dataclass(frozen=True)
class KeyType:
    """The series columns. A key is None for no column, a value for one, and a tuple for several."""

    kinds: tuple[str, ...]

    def values(self, texts: Sequence[str]) -> list[Any]:
        """The keys that the database wrote as `texts`."""
        if len(self.kinds) == 1:
            return list(map(_PARSERS[self.kinds[0]], texts))
        return [self.value(text) if self.kinds else None for text in texts]

    def value(self, key: Any) -> Any:
        """A key given by a user, as text or in its own type."""
        try:
            if len(self.kinds) == 1:
                return _PARSERS[self.kinds[0]](str(key))
            parts = key or ()
            if isinstance(parts, str):
                parts = json.loads(parts)
            return tuple(_PARSERS[kind](str(part)) for kind, part in zip(self.kinds, parts, strict=True)) or None
        except (ValueError, TypeError, KeyError, ArithmeticError):
            expected = f"of type ({', '.join(self.kinds)})" if self.kinds else "None, as there is no series column"
            hint = 'as text, write it as a JSON array such as ["a", 2]' if len(self.kinds) > 1 else None
            raise InputError(f"expected a series {expected}, got {key!r}", hint) from None


@dataclass(frozen=True)
class TimeType:
    """The time column. `zone` is the session's, in which a time without one is meant for a `timestamptz`."""

    kind: str
    zone: str = "UTC"

    @property
    def is_clock(self) -> bool:
        return self.kind in ("date", "timestamp", "timestamptz")

    @property
    def is_fractional(self) -> bool:
        return self.kind in ("float", "numeric")

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.is_fractional else np.int64)

    @cached_property
    def _zone(self) -> tzinfo | None:
        """None for one that only PostgreSQL knows, such as a bare offset."""
        try:
            return ZoneInfo(self.zone)
        except (KeyError, ValueError):
            return UTC if self.zone == "UTC" else None

    def decode(self, sent: bytes) -> NDArray[Any]:
        """Times in PostgreSQL's binary form."""
        times = np.frombuffer(sent, self.dtype.newbyteorder(">")).astype(self.dtype)
        if self.is_clock:
            times += _POSTGRES_EPOCH
        return times

    def values(self, times: NDArray[Any]) -> list[Any]:
        if not self.is_clock:
            numbers: list[Any] = times.tolist()
            return [Decimal(repr(time)) for time in numbers] if self.kind == "numeric" else numbers
        moments: list[Any] = times.view("datetime64[us]").tolist()
        if self.kind == "timestamptz":
            return [moment.replace(tzinfo=UTC).astimezone(self._zone or UTC) for moment in moments]
        return [moment.date() for moment in moments] if self.kind == "date" else moments

    def number(self, time: Any, what: str = "time") -> int | float:
        """A time given by a user, as text or in its own type."""
        try:
            return self._microseconds(time) if self.is_clock else self._plain(time)
        except (ValueError, ArithmeticError):
            expected = "a date or time, such as 2024-03-01 08:00" if self.is_clock else "a number"
            if self.kind in ("date", "timestamp"):
                expected += ", with no zone"
            elif self.is_clock and not self._zone:
                expected += f", with an offset, since the session's zone is {self.zone}"
            raise InputError(f"{what} must be {expected}, got {time!r}") from None

    def _plain(self, time: Any) -> int | float:
        number = Decimal(str(time))
        if isnan(number):
            raise ValueError
        number = max(min(number, Decimal(2**62)), Decimal(-(2**62)))
        return int(number) if number == int(number) and not self.is_fractional else float(number)

    def _microseconds(self, time: Any) -> int:
        moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
        if self.kind == "timestamptz" and moment.tzinfo:
            moment = moment.astimezone(UTC)
        elif self.kind == "timestamptz" and self._zone:
            # Like PostgreSQL, take the later reading of a time that the clock skips or repeats.
            moment = max(moment.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        elif self.kind == "timestamptz" or moment.tzinfo:
            raise ValueError
        return int((moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND)


def length_text(length: Length) -> str | None:
    """A length of time as SQL takes it."""
    if isinstance(length, timedelta):
        return f"{Decimal(length // _MICROSECOND) / 1_000_000:f} seconds"
    return None if length is None else str(length)
