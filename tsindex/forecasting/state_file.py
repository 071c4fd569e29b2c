"""A large state in the local cache, where a job that starts afresh each time finds what its last run left.

The file is overwritten in place, which takes a third of the time of writing a new one. A reader checks its own copy
against the checksum, so a write that is torn, or still under way, only sends it to a checkpoint.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tsindex import cache
from tsindex.postgres.history import bytes_of

_SMALLEST_BYTES = 2**22
_HEADER_BYTES = 4096


def save(model: str, label: str, arrays: Iterable[NDArray[Any]]) -> None:
    """A header of JSON holds the `label`, the size of each array and the checksum. Their bytes follow."""
    contents, path = list(map(bytes_of, arrays)), cache.path_of(model, "state")
    sizes = list(map(len, contents))
    with suppress(OSError):
        if sum(sizes) < _SMALLEST_BYTES or not cache.make_room(path, sum(sizes)):
            return
        with open(path, "wb", opener=_open_own) as file:
            file.write(json.dumps([label, sizes, _checksum(label, contents)]).encode().ljust(_HEADER_BYTES))
            file.writelines(content.data for content in contents)
            file.truncate()


def load(model: str, label: str, arrays: Iterable[NDArray[Any]]) -> bool | None:
    """Fill the first rows of `arrays`. None if no file has this label, and False if a damaged one has spoiled them."""
    touched = None
    with suppress(OSError, ValueError, TypeError), open(cache.path_of(model, "state"), "rb", opener=_open_own) as file:
        found, sizes, checksum = json.loads(file.read(_HEADER_BYTES))
        if found == label:
            touched, contents = False, [bytes_of(array)[:size] for array, size in zip(arrays, sizes, strict=True)]
            for content in contents:
                file.readinto(content.data)
            return bool(checksum == _checksum(label, contents))
    return touched


def _checksum(label: str, contents: list[NDArray[np.uint8]]) -> str:
    checksum = xxhash.xxh3_128(label.encode())
    for content in contents:
        checksum.update(content.data)
    return checksum.hexdigest()


def _open_own(path: str, flags: int) -> int:
    """Opens only a file of this user's, and leaves its length as it is."""
    descriptor = os.open(path, flags & ~os.O_TRUNC | os.O_NOFOLLOW, 0o600)
    if os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor
