"""The local cache: what this process has fetched from a database, or worked out from it.

Entries are named after random ids or versions, so none can be stale. Each has an owner, which is the id of an index
or a model. Large arrays are also written to private files, which processes map and share. A file that is damaged,
missing or unwritable only means that the arrays are fetched again.
"""

import json
import mmap
import os
import shutil
import tempfile
import time
from collections import OrderedDict
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import xxhash
from numpy.typing import NDArray

from tsindex.errors import InputError

Arrays = list[NDArray[Any]]
_FileIdentity = tuple[int, int, int]

_ALIGNMENT = 64
_SMALLEST_FILE = 2**18
_MOST_ENTRIES = 4096
# Each mapping holds a file descriptor, of which a process often has 1,024.
_MOST_MAPPED = 256
_MOST_VERIFIED = 2**16
# Files this fresh are not evicted for others: a search larger than the cache would otherwise never hit it.
_PROTECTED_SECONDS = 600
_EXPIRY_SECONDS = 7 * 86400
_DRAFT = "draft-"

# An index can be dropped through any handle, and every cache should then let go of it.
_caches: WeakSet["Cache"] = WeakSet()


class _CacheEntry(NamedTuple):
    owner: str
    value: Any
    size: int
    mapped_file: str | None = None


class Cache:
    """Holds up to `TSINDEX_CACHE_MEMORY` megabytes, and evicts the least recently used entries first.

    Threads may share one. It takes no lock, so that a fork cannot leave it locked; each step is one operation on a
    dictionary, and a race at worst makes something twice.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[str, _CacheEntry] = OrderedDict()
        # The files whose checksums have been checked, as they were at the time.
        self._verified: dict[str, _FileIdentity] = {}
        _caches.add(self)

    def get(self, name: str) -> Any:
        """The value that was put under `name`, or None."""
        entry = self._entries.get(name)
        if entry is None:
            return None
        with suppress(KeyError):
            self._entries.move_to_end(name)
        return entry.value

    def take(self, name: str) -> Any:
        """Like `get`, but removes the value, so that no other thread has it while the caller changes it."""
        entry = self._entries.pop(name, None)
        return entry and entry.value

    def put(self, owner: str, name: str, value: Any, size: int = 0) -> None:
        """Keep any value in memory. `size` is in bytes, and a value without one is never evicted to free memory."""
        self._add(name, _CacheEntry(owner, value, size))

    def find(self, owner: str, name: str) -> Arrays | None:
        """The read-only arrays cached under `name`, in memory or in a file, or None."""
        entry = self._entries.pop(name, None)
        if entry is not None and (entry.mapped_file is None or self._is_unchanged(entry.mapped_file)):
            self._entries[name] = entry
            return entry.value  # type: ignore[no-any-return]
        path = _folder() / owner / name
        if (arrays := self._map(path)) is not None:
            self._add(name, _CacheEntry(owner, arrays, _size(arrays), str(path)))
        return arrays

    def arrays(self, owner: str, name: str, make: Callable[[], Arrays]) -> Arrays:
        """Like `find`, but arrays that are not cached come from `make`, and are then kept."""
        if (arrays := self.find(owner, name)) is None:
            arrays = make()
            for array in arrays:
                # Mapped arrays are read-only, and numba would compile each kernel again for writeable ones.
                array.flags.writeable = False
            _save(_folder() / owner / name, arrays)
            self._add(name, _CacheEntry(owner, arrays, _size(arrays)))
        return arrays

    def retain(self, owner: str, ids: Container[str]) -> None:
        """Remove an owner's entries and files, except those whose name, up to its first dot, is one of `ids`."""
        for name, entry in list(self._entries.items()):
            if entry.owner == owner and name.partition(".")[0] not in ids:
                self._entries.pop(name, None)
        with suppress(OSError):
            for path in (_folder() / owner).iterdir():
                if path.name.partition(".")[0] not in ids and not path.name.startswith(_DRAFT):
                    path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Let go of all that is in memory. The files stay."""
        self._entries.clear()

    def _add(self, name: str, entry: _CacheEntry) -> None:
        self._entries.pop(name, None)
        held = list(self._entries.items())
        extra_bytes = entry.size + sum(old.size for _, old in held) - _memory_bytes()
        extra_entries = len(held) + 1 - _MOST_ENTRIES
        extra_mapped = bool(entry.mapped_file) + sum(bool(old.mapped_file) for _, old in held) - _MOST_MAPPED
        for old_name, old in held:
            if extra_entries > 0 or (extra_bytes > 0 and old.size) or (extra_mapped > 0 and old.mapped_file):
                self._entries.pop(old_name, None)
                extra_bytes -= old.size
                extra_entries -= 1
                extra_mapped -= bool(old.mapped_file)
        self._entries[name] = entry

    def _is_unchanged(self, path: str) -> bool:
        try:
            return _identity(os.stat(path)) == self._verified.get(path)
        except OSError:
            return False

    def _map(self, path: Path) -> Arrays | None:
        """The arrays in a file that `_save` wrote, or None if it is missing, damaged or another user's."""
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_uid != os.geteuid():
                    return None
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return None
        if self._verified.get(str(path)) != _identity(status):
            checksum = xxhash.xxh3_128(path.name.encode())
            checksum.update(memoryview(content)[16:])
            if checksum.digest() != content[:16]:
                return None
            if len(self._verified) >= _MOST_VERIFIED:
                self._verified.clear()
            self._verified[str(path)] = _identity(status)
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
        offset, arrays = content.find(b"\n", 16) + 1, []
        for dtype, shape in json.loads(content[16:offset]):
            arrays.append(np.frombuffer(content, dtype, prod(shape), _padded(offset)).reshape(shape))
            offset = _padded(offset) + arrays[-1].nbytes
        return arrays


@cache
def process_cache() -> Cache:
    """The cache of handles that last for only one call: those of the ORM, PL/Python and a cluster's workers."""
    return Cache()


def forget(owner: str) -> None:
    """Remove all that is cached of an index or a model that has been dropped."""
    for each in list(_caches):
        each.retain(owner, ())
    shutil.rmtree(_folder() / owner, ignore_errors=True)


def cache_folder() -> Path:
    """The folder that `TSINDEX_CACHE` names, or else this user's usual one."""
    import platformdirs

    try:
        return Path(os.environ.get("TSINDEX_CACHE") or platformdirs.user_cache_dir("tsindex"))
    except RuntimeError:
        # A container's user may have no home. No folder can be made here, so nothing is kept on disk.
        return Path(os.devnull, "tsindex")


def capacity() -> int:
    """The most bytes of arrays that can be cached at once."""
    return max(_memory_bytes(), _disk_bytes())


def _memory_bytes() -> int:
    return _setting_in_bytes("TSINDEX_CACHE_MEMORY", 768)


def _disk_bytes() -> int:
    return _setting_in_bytes("TSINDEX_CACHE_DISK", 8192)


def _folder() -> Path:
    return cache_folder() / "arrays"


def _setting_in_bytes(setting: str, default_megabytes: int) -> int:
    value = os.environ.get(setting) or str(default_megabytes)
    if not value.isdigit():
        raise InputError(f"{setting} must be a number of megabytes, got {value!r}")
    return int(value) * 2**20


def _identity(status: os.stat_result) -> _FileIdentity:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _save(path: Path, arrays: Arrays) -> None:
    """Write a 16-byte checksum of the file's name and contents, a line of JSON types and shapes, then the arrays."""
    size = _size(arrays)
    with suppress(OSError):
        if size < _SMALLEST_FILE or not _evict_files_for(size):
            return
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=_DRAFT, dir=path.parent)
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


def _evict_files_for(size: int) -> bool:
    """Remove expired files, and the least recently used until `size` more bytes fit. Says whether they do."""
    files = sorted((status.st_atime, status.st_size, path) for path in _folder().glob("*/*") if (status := path.stat()))
    excess = size + sum(file[1] for file in files) - _disk_bytes()
    for used, file_size, path in files:
        if time.time() - used > (_PROTECTED_SECONDS if excess > 0 else _EXPIRY_SECONDS):
            path.unlink(missing_ok=True)
            excess -= file_size
    return excess <= 0
