"""All that tsindex takes from numba's private parts, so this is the module to check when the cap on its version rises.

They serve three ends: a cache of kernels on disk that any user can rely on, a shorter first compilation, and calls
between kernels that are compiled apart. `tests/engine/test_compiling.py` exercises all three.
"""

import gc
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, TypeVar, cast, get_args

import llvmlite.binding
import numba
import xxhash
from numba import njit, types
from numba.core import cgutils, errors, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.targetconfig import TargetConfig
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin, overload
from numba.np.arrayobj import populate_array

from tsindex import kernel_cache, precompile, progress
from tsindex.precompile import Processor

F = TypeVar("F", bound=Callable[..., Any])

_RARE_COLLECTIONS = 5_000_000


def this_processor() -> Processor:
    """The processor that kernels are compiled for."""
    return Processor(*cpu_target.target_context.codegen().magic_tuple()[1:])


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())


@cache
def _sources(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))


@cache
def _checksum(folder: Path) -> str:
    """A checksum of a folder's sources, this package's, and those of the folders whose compiled functions it uses."""
    root, modules = Path(__file__).parents[2], set(re.findall(rb"from (tsindex\.[\w.]+) import", _sources(folder)))
    imported = (root / f"{module.decode().replace('.', '/')}.py" for module in modules)
    others = (path for path in imported if path.parent != folder and path.is_file())
    folders = {folder, *(path.parent for path in others if b"from tsindex.jit import" in path.read_bytes())}
    return xxhash.xxh32_hexdigest(b"".join(map(_sources, [Path(__file__).parent, *sorted(folders)])))


class _KernelCache(NullCache):
    """Keeps the compiled forms of one kernel in `kernel_cache`.

    Numba's own cache is ignored where it cannot be written, fails on a damaged file and serves only one processor.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        releases = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        self._prefix = f"{function.__module__}.{function.__name__}-{_digest(function.__qualname__, releases)}"

    def _name(self, signature: Any, context: Any, processor: Processor) -> str:
        return f"{self._prefix}-{_digest(str(signature), context.codegen().magic_tuple()[0], processor)}.nbc"

    def find(self, signature: Any, context: Any) -> bytes | None:
        """The kernel as it was saved for this processor, or else for the best that can stand in for it."""
        processors = this_processor(), *precompile.stand_ins(this_processor())
        names = (self._name(signature, context, processor) for processor in processors)
        return next(filter(None, map(kernel_cache.read, names)), None)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (content := self.find(sig, target_context)) is None:
            return None
        # Numba would first import all of its compiler and scipy, which takes half a second. This is enough.
        rtsys.initialize(target_context)
        calls, result = pickle.loads(content)
        _link(calls)
        return cast(Any, CompileResult)._rebuild(target_context, *result)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            content = cast(Any, serialize).dumps((cres.library.separate_calls, cres._reduce()))
            kernel_cache.write(self._name(sig, cres.target_context, this_processor()), content)


# For the symbol of each call to a separate function, that function's name and signature.
_separate_calls: dict[str, tuple[str, Any]] = {}


def _link(calls: dict[str, tuple[str, Any]]) -> None:
    """Load or compile the functions that a kernel calls by their symbols."""
    # A helper starts from the other end, and each process loads what the other has saved.
    for symbol in sorted(calls, reverse=precompile.is_helper()):
        name, signature = calls[symbol]
        compiled = resolve_name(name).compiled
        compiled.compile(signature)
        result = compiled.overloads[signature.args]
        llvmlite.binding.add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class _KernelLibrary(JITCodeLibrary):
    """The code of a kernel, whose separate functions must be in memory before it becomes machine code."""

    def add_llvm_module(self, ll_module: Any) -> None:
        cast(Any, super()).add_llvm_module(ll_module)
        if precompile.is_helper():  # The process that it helps is compiling the kernel itself meanwhile.
            self._link_separate_calls()

    def _finalize_final_module(self) -> None:
        self._link_separate_calls()
        cast(Any, super())._finalize_final_module()

    def _link_separate_calls(self) -> None:
        libraries = self, *self._linking_libraries
        symbols = {function.name for library in libraries for function in library._final_module.functions}
        self.separate_calls = {symbol: _separate_calls[symbol] for symbol in symbols & _separate_calls.keys()}
        _link(self.separate_calls)


class _KernelCompiler(Compiler):
    library_class: Any = _KernelLibrary

    def define_pipelines(self) -> Any:
        (pipeline,) = cast(Any, super()).define_pipelines()
        if not cast(Any, self.state).flags.nrt:
            # These serve array expressions and comprehensions, which allocate, and they take a twentieth of the time.
            needless = NopythonRewrites, InlineClosureLikes
            pipeline.passes[:] = [entry for entry in pipeline.passes if entry[0] not in needless]
            pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        state: Any = self.state
        state.library = self.library_class(state.targetctx.codegen(), func.__qualname__)
        state.library.enable_object_caching()
        return cast(Any, super()).compile_extra(func)


@cache
def _default_flags(kind: Any) -> dict[str, Any]:
    return {name: option.default for name, option in kind.options.items()}


@contextmanager
def _sparing_overheads() -> Iterator[None]:
    """While numba compiles, do without the bookkeeping that would take a quarter of its time.

    That is collecting garbage, listing its flags one property at a time, and colouring the errors that it catches.
    """
    thresholds, flags, colours = gc.get_threshold(), cast(Any, TargetConfig), cast(Any, errors).termcolor()
    if thresholds[0] >= _RARE_COLLECTIONS:  # This is a nested call, or another thread has seen to it.
        yield
        return
    list_flags, flags.values = flags.values, lambda own: _default_flags(own.__class__) | own._values
    colours.errmsg = str
    gc.set_threshold(_RARE_COLLECTIONS)
    try:
        yield
    finally:
        flags.values = list_flags
        vars(colours).pop("errmsg", None)
        if not gc.get_freeze_count():  # This moves all objects to the oldest generation, without visiting them.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*thresholds)


def _load_or_compile(compiled: Any, signature: Any) -> Any:
    """Replaces a kernel's method `compile`, to show progress and to compile the rest of its family."""
    lock: Any = global_compiler_lock
    # The lock is held if this kernel is being compiled as a part of another.
    if lock.is_locked() or compiled._cache.find(signature, compiled.targetctx):
        return type(compiled).compile(compiled, signature)
    family = precompile.with_family_of(compiled.__module__)
    with progress.task(progress.COMPILING), _sparing_overheads(), family, lock:
        return type(compiled).compile(compiled, signature)


def cached(function: F, **options: Any) -> F:
    """Compile a kernel with these options of `njit`, and keep it on disk until any source that it may use changes."""
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent)}"
    compiled: Any = njit(nogil=True, pipeline_class=_KernelCompiler, **options)(function)
    if compiled is not function:  # They are the same under NUMBA_DISABLE_JIT.
        compiled._cache, compiled.compile = _KernelCache(function), partial(_load_or_compile, compiled)
    return cast(F, compiled)


class _LinkedLibrary(JITCodeLibrary):
    """The LLVM code of a function that only kernels call.

    Numba optimises each function together with all that it calls, and makes machine code of the result, and then does
    both again for each caller. Here both are left to the kernel, which halves the time to compile.
    """

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                passes, builder = cast(Any, self._codegen)._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba would store the address of the function's Python objects in its machine code, and there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _LinkedCompiler(_KernelCompiler):
    library_class = _LinkedLibrary


def linked(function: F, **options: Any) -> F:
    """Compile a function with these options of `njit`, as a part of each kernel that calls it."""
    options |= {"no_cpython_wrapper": True, "pipeline_class": _LinkedCompiler}
    compiled: Any = njit(**options)(function)
    if template := getattr(compiled, "get_call_template", None):
        # Numba would otherwise compile the function again for each constant that is passed to it.
        compiled.get_call_template = lambda args, keywords: template(tuple(map(types.unliteral, args)), keywords)
    return cast(F, compiled)


def _annotated_result(function: Callable[..., Any]) -> Any:
    """The numba type of a function's result, whose annotation must be None, a number's type or a tuple of those."""
    annotation = function.__annotations__["return"]
    return cast(Any, numba).typeof(annotation and (tuple(kind() for kind in get_args(annotation)) or annotation()))


def _called_by_symbol(function: Callable[..., Any]) -> Any:
    """The numba type of a function whose callers hold no copy of it. They come first, and so trust its annotation."""
    result, name = _annotated_result(function), f"{function.__module__}:{function.__name__}"

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            return result(*map(types.unliteral, args))

    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        symbol, convention = f"{name}-{_digest(str(signature))}", context.call_conv
        _separate_calls[symbol] = name, signature
        kind = convention.get_function_type(result, signature.args)
        callee = cast(Any, cgutils).get_or_insert_function(builder.module, kind, symbol)
        status, value = convention.call_function(builder, callee, result, signature.args, args)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return value

    cast(Any, lower_builtin)(function, cast(Any, types.VarArg)(types.Any))(emit_call)
    return cast(Any, types.Function)(Template)


def standing_for(compiled: Any, function: F, *, by_symbol: bool = False) -> F:
    """Return a plain function, in whose place kernels will call its `compiled` form."""
    # Numba's `register_jitable` would compile it again for callers with other options.
    if compiled is not function:
        function.__dict__["compiled"] = compiled  # `_link` finds it here, and a numba type holds it only weakly.
        cast(Any, infer_global)(function, _called_by_symbol(function) if by_symbol else types.Dispatcher(compiled))
    return function


def callable_by_symbol(compiled: Any, function: F) -> F:
    """Return the kernel that was `compiled` from a function, which other kernels will call by its symbol."""
    if compiled is not function:
        compiled.__class__ = type("SeparateKernel", (type(compiled),), {"_numba_type_": _called_by_symbol(function)})
        result, load = _annotated_result(function), compiled.compile
        # A call from Python names only the arguments, and a result that numba inferred might not be the annotated one.
        compiled.compile = lambda given: load(result(*(given if isinstance(given, tuple) else given.args)))
        compiled.compiled = compiled
    return cast(F, compiled)


def chosen_by_type(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a chooser, which is given the types of a call to `function` and returns the function to compile."""
    options: dict[str, Any] = {"jit_options": {"_nrt": False, "pipeline_class": _LinkedCompiler}, "strict": False}
    return cast(Callable[[F], F], overload(function, **options))


def type_attributes(kind: type, resolve: Callable[[Any, str], Any]) -> None:
    """Give attributes to a class of numba types. `resolve` is given a type and a name, and returns the attribute's."""
    members = {"key": kind, "generic_resolve": staticmethod(resolve)}
    cast(Any, infer_getattr)(type(f"{kind.__name__}Attributes", (AttributeTemplate,), members))


# The rest serves intrinsics, which write LLVM code with numba's `context` and llvmlite's `builder`.


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """A pointer to the first element of an array."""
    return context.make_array(array_type)(context, builder, array).data


def array_from_address(context: Any, builder: Any, array_type: Any, address: Any, length: int) -> Any:
    """A one-dimensional array over memory that it does not own."""
    array, itemsize = context.make_array(array_type)(context, builder), address.type(array_type.dtype.bitwidth // 8)
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data, [address.type(length)], [itemsize], itemsize, None)  # type: ignore[no-untyped-call]
    return array._getvalue()
