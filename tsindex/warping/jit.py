"""The ways in which this package compiles a function."""

from typing import Any, cast

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

from tsindex.jit import F, cached


class _QuickCache(FunctionCache):
    """Loads a kernel without first importing all of numba's compiler and scipy, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        cache: Any = self
        rtsys.initialize(target_context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(sig, target_context)


def _internal(function: F, **options: Any) -> F:
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled: Any = njit(**options)(function)
    template = compiled.get_call_template
    # Numba would otherwise compile the function again for each constant that is passed to it.
    compiled.get_call_template = lambda args, keywords: template(tuple(map(types.unliteral, args)), keywords)
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile a function that Python calls. Only these are cached, so a process loads few files."""
    compiled: Any = cached(function, error_model="numpy", no_cfunc_wrapper=True)
    if isinstance(getattr(compiled, "_cache", None), FunctionCache):
        compiled._cache.__class__ = _QuickCache
    return cast(F, compiled)


def allocating(function: F) -> F:
    """Compile a function for kernels that makes arrays."""
    return _internal(function)


def inner(function: F) -> F:
    """Compile a function for kernels that makes no arrays, and so can skip their atomic reference counts."""
    return _internal(function, _nrt=False)


def inlined(function: F) -> F:
    """As `inner`, for the body of a hot loop."""
    return _internal(function, _nrt=False, forceinline=True)


def merged(function: F) -> F:
    """Compile a large function as part of its one caller. Apart, all that it calls would be optimised once more."""
    return _internal(function, inline="always")
