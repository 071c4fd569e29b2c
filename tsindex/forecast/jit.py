"""How the forecast kernels are compiled.

They allocate nothing, so reference counting is off: it would cost more than the arithmetic, since each takes tuples
of many arrays. There is no fast-math, so a replay gives the same bits.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import register_jitable

from tsindex.jit import cached

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Called from Python."""
    return cached(function, **_OPTIONS)


def part(function: Function) -> Function:
    """Called only from other kernels, and cached with them."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A part so short that a call would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
