"""The ways in which this package compiles a function."""

from typing import Any, cast

from numba import njit, types

from tsindex.jit import F, cached


def _internal(function: F, **options: Any) -> F:
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled: Any = njit(**options)(function)
    template = compiled.get_call_template
    # Numba would otherwise compile the function again for each constant that is passed to it.
    compiled.get_call_template = lambda args, keywords: template(tuple(map(types.unliteral, args)), keywords)
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile a function that Python calls. Only these are cached, so a process loads few files.

    It may return only numbers. To return an array, numba runs Python code, and crashes if Ctrl-C interrupts that.
    """
    return cached(function, error_model="numpy", no_cfunc_wrapper=True)


def allocating(function: F) -> F:
    """Compile a function for kernels that makes arrays."""
    return _internal(function)


def inner(function: F) -> F:
    """Compile a function for kernels that makes no arrays, and so can skip their atomic reference counts."""
    return _internal(function, _nrt=False)


def inlined(function: F) -> F:
    """As `inner`, for the body of a hot loop."""
    return _internal(function, _nrt=False, forceinline=True)
