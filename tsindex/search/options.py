"""The options that searches of an index and of plain arrays treat alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tsindex.errors import InputError

DEFAULT_MATCHES = 10
DEFAULT_DISCOVERIES = 3


def k_or_default(k: int | None, max_distance: float | None, default: int) -> int | None:
    """With no `k`, a search gives every result within `max_distance` or, with neither, the `default` number."""
    return default if k is None and max_distance is None else k


def check_options(options: Mapping[str, Any], known: Iterable[str]) -> None:
    if unknown := options.keys() - known:
        raise InputError(f"unknown option {min(unknown)!r}", f"use k, {', '.join(known)}")


def weights_by_name(weights: Mapping[Any, float], channels: Sequence[Any]) -> list[float]:
    """The weight of each of these channels, which is 1 for those that are not named."""
    if unknown := [name for name in weights if name not in channels]:
        hint = f"the channels are {', '.join(map(str, channels))}"
        raise InputError(f"weights name an unknown channel, {unknown[0]!r}", hint)
    return [weights.get(name, 1.0) for name in channels]
