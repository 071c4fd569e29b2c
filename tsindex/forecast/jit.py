"""How the forecast kernels are compiled.

They allocate nothing, so reference counting is off: it would cost more than the arithmetic, since each takes tuples
of many arrays. There is no fast-math, so a replay gives the same bits.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCE_CHECKSUM = crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Function) -> Function:
    """Called from Python. Numba checks its cache against the kernel's own file only, so the name covers the rest."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))


def part(function: Function) -> Function:
    """Called only from other kernels, and cached with them."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part so short that a call would cost more than its work."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
