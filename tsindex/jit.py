"""Compiles the kernels that Python calls, with a disk cache that is neither stale nor required."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def cached(function: F, **options: Any) -> F:
    """`function` compiled to run without the GIL, and kept on disk until any source file beside it changes."""
    # Numba's cache notices edits only to the function's own file, not to those of the functions that it calls.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    try:
        return cast(F, njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # No folder for the cache is writable, so each process compiles for itself.
        return cast(F, njit(nogil=True, **options)(function))
