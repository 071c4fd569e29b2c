"""How tsindex compiles functions with numba.

This is the only module that uses numba's private parts, so it is the one to check when the cap on numba's version is
raised. A *kernel* is a compiled function that Python calls. It runs without the GIL and is cached on disk, together
with the compiled functions that it calls.
"""

import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import overload, register_jitable
from numba.np.arrayobj import populate_array

from tsindex import progress

F = TypeVar("F", bound=Callable[..., Any])

# Division by zero gives infinity or NaN, as in numpy, and no wrapper is built for callers in C.
_USUAL: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Numba counts references to arrays atomically, which can cost more than the arithmetic. A function that makes no
# arrays can do without.
_UNCOUNTED: dict[str, Any] = _USUAL | {"_nrt": False}


class _QuickCache(FunctionCache):
    """Loads a kernel without first importing all of numba's compiler and scipy, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        cache: Any = self
        rtsys.initialize(target_context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(sig, target_context)


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in [Path(__file__), *sorted(folder.glob("*.py"))]))


def _compile_with_progress(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    with progress.task("compiling kernels, this once"):
        return compile_for(signature)


def cached(function: F, **options: Any) -> F:
    """Compile a kernel with these options of `njit`, and keep it on disk until any source file beside it changes."""
    # Numba's cache notices edits only to the function's own file, not to those of the functions that it calls.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    try:
        compiled: Any = njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # No folder for the cache is writable, so each process compiles for itself.
        return cast(F, njit(nogil=True, **options)(function))
    if isinstance(getattr(compiled, "_cache", None), FunctionCache):
        compiled._cache.__class__ = _QuickCache
        compiled.compile = partial(_compile_with_progress, compiled.compile)
    return cast(F, compiled)


def kernel(function: F, *, allocates: bool = True) -> F:
    """Compile a function that Python calls. Pass `allocates=False` if neither it nor its callees make arrays.

    It may return only numbers. To return an array, numba runs Python code, and crashes if Ctrl-C interrupts that.
    """
    return cached(function, **(_USUAL if allocates else _UNCOUNTED))


def _for_kernels(function: F, **options: Any) -> F:
    options["no_cpython_wrapper"] = True
    compiled: Any = njit(**options)(function)
    if template := getattr(compiled, "get_call_template", None):
        # Numba would otherwise compile the function again for each constant that is passed to it.
        compiled.get_call_template = lambda args, keywords: template(tuple(map(types.unliteral, args)), keywords)
    return cast(F, compiled)


def allocating(function: F) -> F:
    """Compile a function that only kernels call, and that makes arrays."""
    return _for_kernels(function, **_USUAL)


def inner(function: F) -> F:
    """Compile a function that only kernels call, and that makes no arrays."""
    return _for_kernels(function, **_UNCOUNTED)


def inlined(function: F) -> F:
    """Like `inner`, but copied into each caller, for the body of a hot loop."""
    return _for_kernels(function, forceinline=True, **_UNCOUNTED)


def jitable(function: F, *, inline: bool = False) -> F:
    """Let kernels call a function that makes no arrays. Python can still call it too, uncompiled."""
    return register_jitable(forceinline=inline, **_UNCOUNTED)(function)


def chosen_by_type(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a chooser, which is given the types of a call to `function` and returns the function to compile."""
    options: dict[str, Any] = {"jit_options": {"_nrt": False}, "strict": False}
    return cast(Callable[[F], F], overload(function, **options))


# The rest serves intrinsics, which write LLVM code with numba's `context` and llvmlite's `builder`.


def target_processor(context: Any) -> tuple[str, str]:
    """The name of the processor that is compiled for, and its features, as LLVM spells them."""
    _, name, features = context.codegen().magic_tuple()
    return name, features


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """A pointer to the first element of an array."""
    return context.make_array(array_type)(context, builder, array).data


def array_from_address(context: Any, builder: Any, array_type: Any, address: Any, length: int) -> Any:
    """A one-dimensional array over memory that it does not own."""
    array, itemsize = context.make_array(array_type)(context, builder), address.type(array_type.dtype.bitwidth // 8)
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data, [address.type(length)], [itemsize], itemsize, None)  # type: ignore[no-untyped-call]
    return array._getvalue()
