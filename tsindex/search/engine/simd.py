"""Vector operations for numba, with one candidate in each lane.

A DTW cell depends on its neighbours, so no compiler can vectorise the DTW of one pair. Sixteen pairs are independent,
though, and can be computed side by side. `Lanes` is a generic LLVM vector of 16 numbers, which becomes AVX-512, AVX2
or NEON registers as the processor allows.

A *tile* is an array whose last axis is the 16 lanes, and a *cell* is one vector of it. Every operation here also takes
plain numbers, and a one-dimensional array counts as a tile with a single lane. The same source therefore compiles for
one pair in float64 and for sixteen in float32.

The end of the module has the other things that kernels need and numba lacks: addresses, atomics and a clock.
"""

import operator
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tsindex.jit import allocating, array_data, array_from_address, jitable, this_processor
from tsindex.search.engine.interface import Floats32

WIDTH = 16
"""The number of lanes."""

ROUNDING = 2.0**-24
"""The largest error of one float32 operation, relative to its result."""

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    """The numba type of a vector of `WIDTH` numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH)
        super().__init__(manager, lanes, vector)  # type: ignore[no-untyped-call]


_MASK, _FLOAT32_LANES = Lanes(types.boolean), Lanes(types.float32)
_INT32_VECTOR = ir.VectorType(_INT32, WIDTH)


@jitable
def groups_of(size: Any, count: Any) -> Any:
    """The number of groups of `size` that it takes to hold `count` items."""
    return (count + size - 1) // size


# Helpers that write LLVM code.


def _primitive(define: Callable[..., Any]) -> Any:
    """Define an operation in LLVM. `define` maps argument types to a signature and a function that emits code."""
    return intrinsic(define)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(order))(order))


def _call_function(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function = builder.module.globals.get(name)
    return builder.call(
        function or ir.Function(builder.module, ir.FunctionType(result, [a.type for a in args]), name), args
    )


def _call_llvm(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM intrinsic that has this name and the type of its first argument."""
    kind = args[0].type
    suffix = f"v{WIDTH}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    return _call_function(builder, f"llvm.{name}.{suffix}", kind, *args)


def _element_pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, pointee: Any = None) -> Any:
    """A pointer to element `offset` of a contiguous array, optionally cast to point to the type `pointee`."""
    pointer = builder.gep(array_data(context, builder, kind, array), [offset])
    return pointer if pointee is None else builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Cast a value to the type `target`. A plain number is repeated in every lane of a vector."""
    if source == target:
        return value
    if not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    vector = context.get_value_type(target)
    if isinstance(source, Lanes):
        return (builder.fpext if target.dtype == types.float64 else builder.fptrunc)(value, vector)
    first = builder.insert_element(vector(ir.Undefined), context.cast(builder, value, source, target.dtype), _INT32(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


def _common(*kinds: Any) -> Any:
    """The type in which operands of these types are combined: the first vector type, or else the first float."""
    return next(kind for family in (Lanes, types.Float) for kind in kinds if isinstance(kind, family))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [_convert(context, builder, value, kind, _common(*kinds)) for kind, value in zip(kinds, values, strict=True)]


# Arithmetic and comparisons, lane by lane.


def _operator(symbol: Any, build: Callable[..., Any], result: Any = None) -> None:
    """Teach numba a binary operator for two vectors, or for a vector and a number."""

    def typer(a: Any, b: Any) -> Any:
        return (result or _common(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_operands(context, builder, signature.args, args))

    type_callable(symbol)(lambda context: typer)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *kinds)(emit)  # type: ignore[no-untyped-call]


def _arithmetic(name: str) -> Callable[..., Any]:
    # Only float32 may fuse a multiply and an add: float64 must round as a naive scan does.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"] * (a.type.element == ir.FloatType()))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _operator(getattr(operator, _name), _comparison(_sign), _MASK)
_operator(operator.pow, lambda builder, a, b: _call_llvm(builder, "pow", a, b))
_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))


def _unary(name: str) -> Any:
    return _primitive(
        lambda typing, a: (a(a), lambda context, builder, signature, args: _call_llvm(builder, name, *args))
    )


def _choice(sign: str, one_is_positive: bool) -> Any:
    """Define a minimum or a maximum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = _operands(context, builder, signature.args, args)
        is_amd = this_processor().name.startswith("znver")
        if one_is_positive and is_amd and signature.return_type == _FLOAT32_LANES:
            first, second = builder.bitcast(a, _INT32_VECTOR), builder.bitcast(b, _INT32_VECTOR)
            return builder.bitcast(builder.select(builder.icmp_signed(sign, first, second), first, second), a.type)
        return builder.select(builder.fcmp_ordered(sign, a, b), a, b)

    return _primitive(lambda typing, a, b: (_common(a, b)(a, b), emit))


absolute, floor, ceil, sqrt = map(_unary, ("fabs", "floor", "ceil", "sqrt"))
lesser, greater = _choice("<", False), _choice(">", False)
# These two need at least one operand that is not negative. Such floats are in the same order as their bits, and AMD's
# processors compare integers twice as fast.
lesser_positive, greater_positive = _choice("<", True), _choice(">", True)


@_primitive
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """Choose `a` in the lanes where `mask` is set, and `b` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:]))

    return _common(a, b)(mask, a, b), emit


@_primitive
def bits(typing: Any, mask: Any) -> Any:
    """Convert a mask to an integer, with lane 0 as its lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)) if mask == _MASK else args[0], ir.IntType(64))

    return types.int64(mask), emit


@_primitive
def mask_of(typing: Any, number: Any) -> Any:
    """Convert an integer to a mask. This is the inverse of `bits`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(WIDTH)), context.get_value_type(_MASK))

    return _MASK(types.int64), emit


@_primitive
def nonzero(typing: Any, lanes: Any) -> Any:
    """A mask of the lanes of an integer vector that are not zero."""
    return _MASK(lanes), lambda context, builder, signature, args: builder.icmp_unsigned(
        "!=", args[0], args[0].type(None)
    )


@_primitive
def bits_as_float(typing: Any, lanes: Any) -> Any:
    """The bit pattern of each float32, read as an integer. It is a piecewise linear logarithm of the number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _INT32_VECTOR), args[0].type)

    return _FLOAT32_LANES(_FLOAT32_LANES), emit


@_primitive
def float_as_bits(typing: Any, lanes: Any) -> Any:
    """The float32 whose bit pattern is each number. This is the inverse of `bits_as_float`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptosi(args[0], _INT32_VECTOR), args[0].type)

    return _FLOAT32_LANES(_FLOAT32_LANES), emit


# Making, reading and writing tiles.


@allocating
def new_tile(cells: int, dtype: Any) -> Any:
    """Allocate an uninitialised tile that starts on a cache line, so that no cell straddles two lines."""
    raw = np.empty((cells + 1) * WIDTH, dtype)
    skip = -np.int64(raw.ctypes.data) % 64 // raw.itemsize
    return raw[skip : skip + cells * WIDTH].reshape(cells, WIDTH)


def aligned_zeros(size: int) -> Floats32:
    """A flat array of zeros that starts on a cache line."""
    raw = np.zeros(size + WIDTH, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size]


def _cell(tile: Any) -> Any:
    return tile.dtype if tile.ndim == 1 else Lanes(tile.dtype)


@_primitive
def as_cell(typing: Any, tile: Any, value: Any) -> Any:
    """Convert `value` to the type of a cell of `tile`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, _cell(tile))

    return _cell(tile)(tile, value), emit


def _access(kind_of: Callable[[Any], Any], step_of: Callable[[Any], int]) -> tuple[Any, Any]:
    """Define a read and a write of the type `kind_of(array)`, whose index counts `step_of(array)` elements."""

    def locate(context: Any, builder: Any, array: Any, args: Any) -> Any:
        offset = builder.mul(args[1], args[1].type(step_of(array)))
        return _element_pointer(context, builder, array, args[0], offset, kind_of(array))

    def read(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(locate(context, builder, array, args), align=4)

        return kind_of(array)(array, types.intp), emit

    def write(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            converted = _convert(context, builder, args[2], value, kind_of(array))
            builder.store(converted, locate(context, builder, array, args), align=4)

        return types.void(array, types.intp, value), emit

    return _primitive(read), _primitive(write)


# `at(tile, i)` and `put(tile, i, value)` read and write cell i of a tile. `load` and `store` do the same for the 16
# elements from any index of a flat array. None of them checks bounds.
at, put = _access(_cell, lambda tile: 1 if tile.ndim == 1 else WIDTH)
load, store = _access(lambda array: Lanes(array.dtype), lambda array: 1)

# Operations across lanes.


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for half in (8, 4, 2, 1):
            halves = [_shuffle(builder, value, value, list(range(first, first + half))) for first in (0, half)]
            value = combine(builder, *halves)
        return builder.extract_element(value, ir.IntType(32)(0))

    return _primitive(lambda typing, lanes: (lanes.dtype(lanes), emit))


sum_of_lanes = _reduction(lambda builder, a, b: builder.fadd(a, b))
min_of_lanes = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@_primitive
def sums_before(typing: Any, lanes: Any) -> Any:
    """The exclusive prefix sum: each lane gets the sum of the lanes below it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def raised(value: Any, by: int) -> Any:
            return _shuffle(builder, value, value.type(None), [WIDTH] * by + list(range(WIDTH - by)))

        value = raised(args[0], 1)
        for by in (1, 2, 4, 8):
            value = builder.fadd(value, raised(value, by))
        return value

    return lanes(lanes), emit


def _interleave(size: int, group: int, upper: bool) -> list[int]:
    """The shuffle that alternates runs of `size` lanes from two vectors, out of one half of each `group`."""
    return [
        source + base + upper * group // 2 + run + lane
        for base in range(0, WIDTH, group)
        for run in range(0, group // 2, size)
        for source in (0, WIDTH)
        for lane in range(size)
    ]


@_primitive
def transpose(typing: Any, sources: Any, offset: Any, channels: Any, scaling: Any, tile: Any) -> Any:
    """Copy 16 consecutive float32 from each of 16 addresses into 16 cells of `tile`, one address to a lane.

    Lane `l` reads from element `offset` of the address `sources[l]`, and the cells are written from index `offset`.
    `channels` gives the channel `c` of each of those cells, and the cell is stored as `cell * scaling[2 * c] +
    scaling[2 * c + 1]`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, pointer = args[1].type, context.get_value_type(_FLOAT32_LANES).as_pointer()

        def cell_of(kind: Any, array: Any, index: Any) -> Any:
            return _element_pointer(context, builder, kind, array, builder.mul(index, word(WIDTH)), _FLOAT32_LANES)

        rows = []
        for lane in range(WIDTH):
            start = builder.load(_element_pointer(context, builder, sources, args[0], word(lane)))
            rows.append(
                builder.load(builder.inttoptr(builder.add(start, builder.mul(args[1], word(4))), pointer), align=4)
            )
        # Shuffling within 128 bits first, and then whole runs of 128 bits, takes one instruction a step everywhere.
        for stride, size, group in ((2, 1, 4), (1, 1, 4), (8, 4, 16), (4, 4, 16)):
            for a in (lane for lane in range(WIDTH) if not lane & stride):
                pair = rows[a], rows[a + stride]
                rows[a], rows[a + stride] = (
                    _shuffle(builder, *pair, _interleave(size, group, up)) for up in (False, True)
                )
        for cell, row in enumerate(rows):
            twice = builder.shl(
                builder.load(_element_pointer(context, builder, channels, args[2], word(cell))), word(1)
            )
            gain, shift = (
                builder.load(cell_of(scaling, args[3], builder.add(twice, word(at))), align=4) for at in (0, 1)
            )
            scaled = builder.fadd(builder.fmul(row, gain, flags=["contract"]), shift, flags=["contract"])
            builder.store(scaled, cell_of(tile, args[4], builder.add(args[1], word(cell))), align=4)

    return types.void(sources, types.intp, channels, scaling, tile), emit


# Addresses, atomics, bit counts and hints to the compiler.


@_primitive
def array_at(typing: Any, place: Any, dtype: Any) -> Any:
    """View the memory at an address as a read-only array with no known end. The caller must keep it alive."""
    kind = types.Array(dtype.dtype, 1, "C", readonly=True)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return array_from_address(context, builder, kind, args[0], 1 << 56)

    return kind(types.int64, dtype), emit


@_primitive
def prefetch(typing: Any, place: Any) -> Any:
    """Ask the processor to start loading the cache line at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        _call_function(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))

    return types.void(types.int64), emit


@_primitive
def atomic_load(typing: Any, array: Any, index: Any) -> Any:
    """Read an element of an integer array that another thread may write."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_element_pointer(context, builder, array, *args), "monotonic", 8)

    return types.int64(array, types.intp), emit


@_primitive
def atomic_exchange(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write an element of an integer array atomically, and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("xchg", _element_pointer(context, builder, array, *args[:2]), args[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@_primitive
def nanoseconds(typing: Any) -> Any:
    """Read the monotonic clock."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            moment = builder.alloca(ir.ArrayType(_INT64, 2))
        _call_function(builder, "clock_gettime", _INT32, _INT32(time.CLOCK_MONOTONIC), moment)
        seconds, remaining = (builder.extract_value(builder.load(moment), field) for field in (0, 1))
        return builder.add(builder.mul(seconds, _INT64(10**9)), remaining)

    return types.int64(), emit


@_primitive
def count_bits(typing: Any, number: Any) -> Any:
    """The number of bits that are set in an integer."""
    return types.int64(types.int64), lambda context, builder, signature, args: _call_llvm(builder, "ctpop", *args)


@_primitive
def lowest_bit(typing: Any, number: Any) -> Any:
    """The index of the lowest bit that is set in an integer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm(builder, "cttz", args[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@_primitive
def opaque(typing: Any, number: Any) -> Any:
    """Return the same integer, hidden from the optimiser.

    LLVM unrolls and vectorises loops that here run only a few times, which makes them slower. A loop whose condition
    reads `opaque(counter)` is compiled as it is written.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), emit


@_primitive
def rarely(typing: Any, condition: Any) -> Any:
    """Return the same condition, with a hint to optimise for the case that it is false."""
    return types.boolean(types.boolean), lambda context, builder, signature, args: _call_llvm(
        builder, "expect", args[0], ir.IntType(1)(0)
    )


@_primitive
def fits_a_register(typing: Any, tile: Any) -> Any:
    """Whether a cell of the tile takes only one register, as sixteen float32 do with AVX-512."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.IntType(1)("+avx512f" in this_processor().features and tile.dtype == types.float32)

    return types.boolean(tile), emit
