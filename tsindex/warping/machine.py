"""What kernels need of the processor and numba does not offer: a clock, atomics, prefetching and bit counts."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tsindex.warping.lanes import address, call, call_function, primitive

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
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, *args), cgutils.voidptr_t)
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))

    return types.void(array, types.intp), emit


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
def has_wide_registers(typing: Any) -> Any:
    """Whether the code is being compiled for AVX-512, where sixteen float32 take one register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.IntType(1)("+avx512f" in context.codegen().magic_tuple()[2])

    return types.boolean(), emit
