"""Compiles the kernels that Python calls, with a disk cache that is neither stale nor required."""

import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

from tsindex import progress

F = TypeVar("F", bound=Callable[..., Any])


class _QuickCache(FunctionCache):
    """Loads a kernel without first importing all of numba's compiler and scipy, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        cache: Any = self
        rtsys.initialize(target_context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(sig, target_context)


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def _announced(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    with progress.task("compiling kernels, this once"):
        return compile_for(signature)


def cached(function: F, **options: Any) -> F:
    """`function` compiled to run without the GIL, and kept on disk until any source file beside it changes."""
    # Numba's cache notices edits only to the function's own file, not to those of the functions that it calls.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    try:
        compiled: Any = njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # No folder for the cache is writable, so each process compiles for itself.
        return cast(F, njit(nogil=True, **options)(function))
    if isinstance(getattr(compiled, "_cache", None), FunctionCache):
        compiled._cache.__class__ = _QuickCache
        compiled.compile = partial(_announced, compiled.compile)
    return cast(F, compiled)
