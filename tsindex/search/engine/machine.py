"""What kernels need of the processor and numba does not offer: a clock, atomics, addresses and bit counts."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from tsindex.search.engine.lanes import address, call, call_function, primitive

STOP = 0
"""The index of the signal by which Python asks a kernel to return."""

_INT, _WORD = ir.IntType(32), ir.IntType(64)


@primitive
def nanoseconds(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            moment = builder.alloca(ir.ArrayType(_WORD, 2))
        call_function(builder, "clock_gettime", _INT, _INT(time.CLOCK_MONOTONIC), moment)
        seconds, rest = (builder.extract_value(builder.load(moment), field) for field in (0, 1))
        return builder.add(builder.mul(seconds, _WORD(10**9)), rest)

    return types.int64(), emit


@primitive
def array_at(typing: Any, place: Any, dtype: Any) -> Any:
    """The memory from an address on, as an array with no known end. Something else must keep it alive."""
    kind = types.Array(dtype.dtype, 1, "C", readonly=True)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), _WORD(kind.dtype.bitwidth // 8)
        data = builder.inttoptr(args[0], array.data.type)
        populate_array(array, data, [_WORD(1 << 56)], [size], size, None)  # type: ignore[no-untyped-call]
        return array._getvalue()

    return kind(types.int64, dtype), emit


@primitive
def prefetch(typing: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))

    return types.void(types.int64), emit


@primitive
def peek(typing: Any, array: Any, index: Any) -> Any:
    """Read an integer that another thread may write."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, array, *args), "monotonic", 8)

    return types.int64(array, types.intp), emit


@primitive
def exchange(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write an integer atomically, and return what was there."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("xchg", address(context, builder, array, *args[:2]), args[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@primitive
def count_bits(typing: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: call(builder, "ctpop", *args)


@primitive
def lowest_bit(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, "cttz", args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@primitive
def opaque(typing: Any, number: Any) -> Any:
    """The same integer, hidden from the optimiser. As a loop's counter, it keeps a short loop from being unrolled."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), emit


@primitive
def rarely(typing: Any, condition: Any) -> Any:
    """The same condition, with a hint to keep the registers for when it is false."""
    return types.boolean(types.boolean), lambda context, builder, signature, args: call(
        builder, "expect", args[0], cgutils.false_bit
    )


@primitive
def fits_a_register(typing: Any, tile: Any) -> Any:
    """Whether a cell of the tile takes one register, as sixteen float32 do with AVX-512."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.IntType(1)("+avx512f" in context.codegen().magic_tuple()[2] and tile.dtype == types.float32)

    return types.boolean(tile), emit
