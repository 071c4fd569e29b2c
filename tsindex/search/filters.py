"""Series and times that a user names, as intervals of positions."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, inf, nextafter
from numbers import Integral
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

import numpy as np

from tsindex.arrays import Ints
from tsindex.errors import InputError, NotFoundError
from tsindex.search.candidates import Allowed
from tsindex.search.intervals import complement, intersect, union
from tsindex.search.layout import Keys, Layout

_PLAIN_KEYS = {int, str, UUID}
# One long list often serves many queries in a row.
_last_chosen: WeakKeyDictionary[Keys, tuple[list[Any], Ints]] = WeakKeyDictionary()


def allowed(
    layout: Layout, among: Iterable[Any] | None, since: Any, until: Any, exclude: Sequence[Sequence[Any]]
) -> Allowed | None:
    """The positions that a match may use, or None for all. Each of `exclude` starts (series, start, end)."""
    if among is None and since is None and until is None and not exclude:
        return None
    if among is None and since is None and until is None:
        start, stop = np.array([[0], [layout.size]])
    else:
        if isinstance(among, str) or not isinstance(among, Iterable | None):
            among = [among]
        series = np.arange(len(layout.keys.values)) if among is None else _chosen(layout, among)
        start, stop = _between(layout, series, since, until, ("since", "until"))
    if exclude:
        spans = [_between(layout, _codes(layout, [key]), first, last) for key, first, last, *_ in exclude]
        low, high = np.concatenate(spans, axis=1)
        low, high = low[low < high], high[low < high]
        kept = complement(*union(np.zeros(len(low), np.int64), low, high)[1:], layout.size)
        _, start, stop = intersect(*kept, start, stop)
    return start, stop


def stretch(layout: Layout, key: Any, start: Any, end: Any, length: int | None) -> Ints:
    """The positions of a series from `start` to `end`, or of `length` rows from one or up to the other."""
    series = _codes(layout, [key])
    first, stop = layout.extent(series)
    if first[0] == stop[0]:
        some = ", ".join(repr(layout.keys.values[code]) for code in dict.fromkeys(layout.runs.series[:5].tolist()))
        raise NotFoundError(
            f'index "{layout.index.name}" has no series {key!r}', f"it has {some}, for example" if some else None
        )
    low, high = (int(edge[0]) for edge in _between(layout, series, start, end))
    if length is not None:
        if not isinstance(length, Integral) or length < 1 or (start is not None and end is not None):
            raise InputError(f"length must be a whole number from 1, with a start or an end but not both, got {length}")
        low, high = (low, min(high, low + length)) if start is not None else (max(low, high - length), high)
    if low >= high:
        series_name = "the series" if key is None else f"series {key!r}"
        known = layout.index.source.time_type.values(layout.times_at(np.concatenate([first, stop - 1])))
        raise InputError(f"{series_name} has no rows at those times", "it runs from {} to {}".format(*known))
    return np.arange(low, high)


def _chosen(layout: Layout, among: Iterable[Any]) -> Ints:
    """The distinct codes of these keys."""
    if isinstance(among, np.ndarray) and among.dtype.kind in "iuU":
        among = among.tolist()
    keys = list(among)
    last = _last_chosen.get(layout.keys)
    if last and last[0] == keys:
        return last[1]
    # Keys that come in their own type, as long lists do, need no parsing.
    own_type = type(next(iter(layout.keys.values), None))
    is_plain = own_type in _PLAIN_KEYS and set(map(type, keys)) <= {own_type}
    if not is_plain or ((codes := layout.keys.codes(keys)) < 0).any():
        codes = _codes(layout, keys)
    codes.sort()
    codes = np.append(codes[:1], codes[1:][codes[1:] != codes[:-1]])
    if is_plain:
        _last_chosen[layout.keys] = keys, codes
    return codes


def _codes(layout: Layout, keys: Iterable[Any]) -> Ints:
    return layout.keys.codes(map(layout.index.source.key_type.value, keys))


def _between(layout: Layout, series: Ints, first: Any, last: Any, names: tuple[str, str] = ("start", "end")) -> Allowed:
    times = layout.index.source.time_type
    start, stop = layout.extent(series)
    if first is not None:
        low = times.number(first, names[0])
        start = layout.locate(series, np.full(len(series), low if times.is_fractional else ceil(low), times.dtype))
    if last is not None:
        high = times.number(last, names[1])
        if first is not None and high < low:
            raise InputError(f"{names[0]} ({first}) is after {names[1]} ({last})")
        after = nextafter(high, inf) if times.is_fractional else floor(high) + 1
        stop = layout.locate(series, np.full(len(series), after, times.dtype))
    return start, stop
