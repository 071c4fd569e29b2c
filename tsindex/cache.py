"""A bounded local cache of segments and model states: in memory, and in private files that processes map and share.

Entries are named by random ids and never change, so none can be stale. A file that is damaged, missing or
unwritable only means that the arrays are fetched again.
"""

import json
import mmap
import os
import shutil
import tempfile
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tsindex.errors import InputError

Arrays = list[NDArray[Any]]

_ALIGNMENT = 64
_SMALLEST_FILE = 2**18
_MOST_ENTRIES = 4096
# Each mapping holds a file descriptor, of which a process often has 1,024.
_MOST_MAPPED = 256
_MOST_VERIFIED = 2**16
# Files this fresh are not evicted for others: a search larger than the cache would otherwise never hit it.
_PROTECTED_SECONDS = 600
_EXPIRY_SECONDS = 7 * 86400


class _Entry(NamedTuple):
    arrays: Arrays
    size: int
    path: str | None


_entries: OrderedDict[str, _Entry] = OrderedDict()
_verified: dict[str, tuple[int, int, int]] = {}


def get(owner: str, name: str, make: Callable[[], Arrays]) -> Arrays:
    """The read-only arrays cached under `name`, made first if need be. `owner` is the id of an index or model."""
    entry = _entries.pop(name, None)
    if entry is not None and (entry.path is None or _unchanged(entry.path)):
        _entries[name] = entry
        return entry.arrays
    path = path_of(owner, name)
    arrays = _map(path)
    mapped = arrays is not None
    if arrays is None:
        arrays = make()
        for array in arrays:
            # Like mapped arrays, so that each kernel is compiled once.
            array.flags.writeable = False
        _save(path, arrays)
    _hold(name, _Entry(arrays, sum(array.nbytes for array in arrays), str(path) if mapped else None))
    return arrays


def path_of(owner: str, name: str) -> Path:
    return _folder() / owner / name


def make_room(path: Path, size: int) -> bool:
    """Whether the cache can hold `size` bytes at `path`, in place of any there. If so, its private folder exists."""
    if not _evict_for(size - (path.stat().st_size if path.exists() else 0)):
        return False
    _folder().mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    return True


def forget(owner: str) -> None:
    shutil.rmtree(_folder() / owner, ignore_errors=True)


def _hold(name: str, entry: _Entry) -> None:
    """Keep an entry in memory, in place of those least recently used."""
    if entry.path:
        mapped = [other for other, held in list(_entries.items()) if held.path]
        for oldest in mapped[: 1 - _MOST_MAPPED]:
            _entries.pop(oldest, None)
    excess = entry.size + sum(held.size for held in list(_entries.values())) - _megabytes("TSINDEX_CACHE_MEMORY", 768)
    with suppress(KeyError):
        while excess > 0 or len(_entries) >= _MOST_ENTRIES:
            excess -= _entries.popitem(last=False)[1].size
    _entries[name] = entry


def _folder() -> Path:
    import platformdirs

    return Path(os.environ.get("TSINDEX_CACHE") or platformdirs.user_cache_dir("tsindex")) / "arrays"


def _megabytes(setting: str, default: int) -> int:
    value = os.environ.get(setting) or str(default)
    if not value.isdigit():
        raise InputError(f"{setting} must be a number of megabytes, got {value!r}")
    return int(value) * 2**20


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _unchanged(path: str) -> bool:
    try:
        return _identity(os.stat(path)) == _verified.get(path)
    except OSError:
        return False


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _map(path: Path) -> Arrays | None:
    """A file is a 16-byte checksum of its name and the rest, a line of JSON types and shapes, then the arrays."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid():
                return None
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    if _verified.get(str(path)) != _identity(status):
        checksum = xxhash.xxh3_128(path.name.encode())
        checksum.update(memoryview(content)[16:])
        if checksum.digest() != content[:16]:
            return None
        if len(_verified) >= _MOST_VERIFIED:
            _verified.clear()
        _verified[str(path)] = _identity(status)
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    offset, arrays = content.find(b"\n", 16) + 1, []
    for dtype, shape in json.loads(content[16:offset]):
        arrays.append(np.frombuffer(content, dtype, prod(shape), _padded(offset)).reshape(shape))
        offset = _padded(offset) + arrays[-1].nbytes
    return arrays


def _save(path: Path, arrays: Arrays) -> None:
    size = sum(array.nbytes for array in arrays)
    with suppress(OSError):
        if size < _SMALLEST_FILE or not make_room(path, size):
            return
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                checksum = xxhash.xxh3_128(path.name.encode())
                file.seek(16)

                def write(content: Any) -> None:
                    checksum.update(content)
                    file.write(content)

                write(json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode() + b"\n")
                for array in arrays:
                    write(bytes(_padded(file.tell()) - file.tell()))
                    write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
                file.seek(0)
                file.write(checksum.digest())
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _evict_for(size: int) -> bool:
    files = sorted((status.st_atime, status.st_size, path) for path in _folder().glob("*/*") if (status := path.stat()))
    excess = size + sum(file[1] for file in files) - _megabytes("TSINDEX_CACHE_DISK", 8192)
    for used, file_size, path in files:
        if time.time() - used > (_PROTECTED_SECONDS if excess > 0 else _EXPIRY_SECONDS):
            path.unlink(missing_ok=True)
            excess -= file_size
    return excess <= 0
