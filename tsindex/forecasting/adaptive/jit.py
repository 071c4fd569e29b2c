"""How the forecast kernels are compiled.

They allocate nothing, so reference counting is off: it would cost more than the arithmetic, since each takes tuples
of many arrays. There is no fast-math, so a replay gives the same bits.
"""

from typing import Any

from numba.extending import register_jitable

from tsindex.jit import F, cached

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Called from Python."""
    return cached(function, **_OPTIONS)


def part(function: F) -> F:
    """Called only from other kernels, and cached with them."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: F) -> F:
    """A part so short that a call would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
