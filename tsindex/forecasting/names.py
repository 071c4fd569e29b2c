"""A model's series and totals: as text inside, and in the table's own types outside."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from tsindex.errors import InputError
from tsindex.postgres.columns import KeyType

Value = TypeVar("Value")

_SHOWN = 5


class Names:
    """`texts` and `keys` are the series and then the totals. With no series column, a series is a column's name."""

    def __init__(self, key_type: KeyType, series: Sequence[str], totals: Sequence[str]) -> None:
        self._type = key_type if key_type.kinds else KeyType(("text",))
        self.texts = [*series, *totals]
        self.keys = [*self._type.values(series), *totals]
        self.key = dict(zip(self.texts, self.keys, strict=True))
        self._places = {key: place for place, key in enumerate(self.keys)}
        self._count = len(series)

    def place(self, key: Any, where: str) -> int:
        """Of a series or a total that a user names, as text or in its own type."""
        if isinstance(key, str) and key in self._places:
            return self._places[key]
        with suppress(InputError, KeyError):
            return self._places[self._type.value(key)]
        some = ", ".join(map(repr, self.keys[:_SHOWN])) or "none"
        more = ", ..." if len(self.keys) > _SHOWN else ""
        raise InputError(f"unknown series {key!r}" + (f" in {where}" if where else ""), f"the model has {some}{more}")

    def places(self, keys: Iterable[Any] | None, where: str = "") -> list[int]:
        """Of one key or several or, given None, of every series in order of key and then every total."""
        if keys is None:
            return [*sorted(range(self._count), key=self.keys.__getitem__), *range(self._count, len(self.keys))]
        is_one = isinstance(keys, str) or not isinstance(keys, Iterable)
        return [self.place(key, where) for key in ([keys] if is_one else keys)]

    def by_text(self, values: Mapping[Any, Value] | None, where: str) -> dict[str, Value]:
        if values is None:
            return {}
        if not hasattr(values, "items"):
            raise InputError(f"{where} must map series to values, got {values!r}")
        return {self.texts[self.place(key, where)]: value for key, value in values.items()}
