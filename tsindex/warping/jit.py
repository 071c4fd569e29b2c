"""The ways in which this package compiles a function."""

from typing import Any, cast

from numba import njit

from tsindex.jit import F, cached

_INTERNAL: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls. Only these are cached, so a process loads few files."""
    return cached(function, error_model="numpy", no_cfunc_wrapper=True)


def allocating(function: F) -> F:
    """Compile a function for kernels that makes arrays."""
    return cast(F, njit(**_INTERNAL)(function))


def inner(function: F) -> F:
    """Compile a function for kernels that makes no arrays, and so can skip their atomic reference counts."""
    return cast(F, njit(_nrt=False, **_INTERNAL)(function))


def inlined(function: F) -> F:
    """As `inner`, for the body of a hot loop."""
    return cast(F, njit(_nrt=False, forceinline=True, **_INTERNAL)(function))
