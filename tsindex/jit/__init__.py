"""The decorators with which tsindex compiles functions. `internals.py` has all that uses numba's private parts.

A *kernel* is a compiled function that Python calls. It runs without the GIL and is cached on disk, together with the
compiled functions that it calls. Choose a decorator by who calls the function:

| Called by | Compiled into each calling kernel | Compiled and cached by itself |
|---|---|---|
| Python | | `kernel`, or `cached` to choose numba's options |
| Kernels | `inner`, `inlined`, `allocating` | |
| Kernels, and Python without compiling it | `jitable`, `allocating_jitable` | `separate_jitable` |
| Kernels, and Python as a kernel | | `separate_kernel` |

Kernels call a *separate* function by its symbol and hold no copy of it. So it is compiled only once, and two processes
can share the work of a long kernel. Its result must be annotated as None, a number's type or a tuple of those.
"""

from typing import Any

import numba

from tsindex.jit import internals
from tsindex.jit.internals import F as F
from tsindex.jit.internals import array_data as array_data
from tsindex.jit.internals import array_from_address as array_from_address
from tsindex.jit.internals import cached as cached
from tsindex.jit.internals import chosen_by_type as chosen_by_type
from tsindex.jit.internals import this_processor as this_processor
from tsindex.jit.internals import type_attributes as type_attributes

# Division by zero gives infinity or NaN, as in numpy, and no wrapper is built for callers in C.
_USUAL: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Numba counts references to arrays atomically, which can cost more than the arithmetic. A function that makes no
# arrays can do without.
_UNCOUNTED: dict[str, Any] = _USUAL | {"_nrt": False}


def kernel(function: F, *, allocates: bool = True) -> F:
    """Compile a function that Python calls. Pass `allocates=False` if neither it nor its callees make arrays.

    It may return only numbers. To return an array, numba runs Python code, and crashes if Ctrl-C interrupts that.
    """
    return cached(function, **(_USUAL if allocates else _UNCOUNTED))


def inner(function: F) -> F:
    """Compile a function that only kernels call, and that makes no arrays."""
    return internals.linked(function, **_UNCOUNTED)


def inlined(function: F) -> F:
    """Like `inner`, but copied into each caller, for the body of a hot loop."""
    return internals.linked(function, forceinline=True, **_UNCOUNTED)


def allocating(function: F) -> F:
    """Like `inner`, for a function that makes arrays."""
    return internals.linked(function, **_USUAL)


def jitable(function: F, *, inline: bool = False, allocates: bool = False) -> F:
    """Let kernels call a function, which makes no arrays unless it `allocates`. Python can call it uncompiled."""
    compiled = internals.linked(function, forceinline=inline, **(_USUAL if allocates else _UNCOUNTED))
    return internals.standing_for(compiled, function)


def allocating_jitable(function: F) -> F:
    """Like `jitable`, for a function that makes arrays."""
    return jitable(function, allocates=True)


def separate_jitable(function: F) -> F:
    """Like `jitable`, but compiled and cached apart from the kernels that call it."""
    return internals.standing_for(cached(function, no_cpython_wrapper=True, **_UNCOUNTED), function, by_symbol=True)


def separate_kernel(function: F) -> F:
    """Like `kernel`, for one that other kernels call too, and that is compiled apart from them."""
    return internals.callable_by_symbol(kernel(function), function)


def compile_for(kernel: Any, *args: Any) -> None:
    """Compile a kernel for arguments of the same types as these, without calling it."""
    kernel.compile(tuple(map(numba.typeof, args)))
