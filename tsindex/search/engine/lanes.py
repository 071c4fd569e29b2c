"""SIMD for numba, one candidate a lane.

A DTW cell depends on its neighbour, so no compiler can vectorise one pair, but sixteen pairs are independent.
`Lanes` is a generic LLVM vector, which becomes AVX-512, AVX2 or NEON registers as the processor allows.

Every operation also takes plain numbers, and spreads them over the lanes where they meet a vector. A *tile* is an
array whose last axis is the lanes; a one-dimensional array is a tile with a single lane. So the same source serves
one pair in float64 and sixteen in float32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

WIDTH = 16
ROUNDING = 2.0**-24
"""The most by which one float32 operation is off, relative to its result."""

_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH)
        super().__init__(manager, lanes, vector)  # type: ignore[no-untyped-call]


MASK, SINGLES = Lanes(types.boolean), Lanes(types.float32)
WORDS = ir.VectorType(_INDEX, WIDTH)


@register_jitable
def groups_of(size: Any, count: Any) -> Any:
    """How many groups of a size hold `count` items."""
    return (count + size - 1) // size


def primitive(define: Callable[..., Any]) -> Any:
    """An operation written in LLVM. `define` maps argument types to a signature and a function that emits code."""
    return intrinsic(define)


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(order))(order))


def call_function(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function = builder.module.globals.get(name)
    return builder.call(
        function or ir.Function(builder.module, ir.FunctionType(result, [a.type for a in args]), name), args
    )


def call(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM intrinsic that has this name and the type of its first argument."""
    kind = args[0].type
    suffix = f"v{WIDTH}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    return call_function(builder, f"llvm.{name}.{suffix}", kind, *args)


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, pointee: Any = None) -> Any:
    """Where element `offset` of a contiguous array is."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return pointer if pointee is None else builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == target:
        return value
    if not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    vector = context.get_value_type(target)
    if isinstance(source, Lanes):
        return (builder.fpext if target.dtype == types.float64 else builder.fptrunc)(value, vector)
    first = builder.insert_element(vector(ir.Undefined), context.cast(builder, value, source, target.dtype), _INDEX(0))
    return shuffle(builder, first, first, [0] * WIDTH)


def _common(*kinds: Any) -> Any:
    """The first vector type among these, or else the first float."""
    return next(kind for family in (Lanes, types.Float) for kind in kinds if isinstance(kind, family))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [_convert(context, builder, value, kind, _common(*kinds)) for kind, value in zip(kinds, values, strict=True)]


def _operator(symbol: Any, build: Callable[..., Any], result: Any = None) -> None:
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
    _operator(getattr(operator, _name), _comparison(_sign), MASK)
_operator(operator.pow, lambda builder, a, b: call(builder, "pow", a, b))
_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))


def _unary(name: str) -> Any:
    return primitive(lambda typing, a: (a(a), lambda context, builder, signature, args: call(builder, name, *args)))


def _choice(sign: str, one_is_positive: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = _operands(context, builder, signature.args, args)
        is_amd = context.codegen().magic_tuple()[1].startswith("znver")
        if one_is_positive and is_amd and signature.return_type == SINGLES:
            first, second = builder.bitcast(a, WORDS), builder.bitcast(b, WORDS)
            return builder.bitcast(builder.select(builder.icmp_signed(sign, first, second), first, second), a.type)
        return builder.select(builder.fcmp_ordered(sign, a, b), a, b)

    return primitive(lambda typing, a, b: (_common(a, b)(a, b), emit))


absolute, floor, ceil, sqrt = map(_unary, ("fabs", "floor", "ceil", "sqrt"))
lesser, greater = _choice("<", False), _choice(">", False)
# Unless both are negative, floats are in the order of their bits, which AMD's processors compare twice as fast.
lesser_positive, greater_positive = _choice("<", True), _choice(">", True)


@primitive
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:]))

    return _common(a, b)(mask, a, b), emit


@primitive
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)) if mask == MASK else args[0], ir.IntType(64))

    return types.int64(mask), emit


@primitive
def mask_of(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(WIDTH)), context.get_value_type(MASK))

    return MASK(types.int64), emit


def _cell(tile: Any) -> Any:
    return tile.dtype if tile.ndim == 1 else Lanes(tile.dtype)


@primitive
def like(typing: Any, tile: Any, value: Any) -> Any:
    """`value` in the form of a cell of `tile`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, _cell(tile))

    return _cell(tile)(tile, value), emit


def _access(kind_of: Callable[[Any], Any], step_of: Callable[[Any], int]) -> tuple[Any, Any]:
    def locate(context: Any, builder: Any, array: Any, args: Any) -> Any:
        offset = builder.mul(args[1], args[1].type(step_of(array)))
        return address(context, builder, array, args[0], offset, kind_of(array))

    def read(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(locate(context, builder, array, args), align=4)

        return kind_of(array)(array, types.intp), emit

    def write(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            converted = _convert(context, builder, args[2], value, kind_of(array))
            builder.store(converted, locate(context, builder, array, args), align=4)

        return types.void(array, types.intp, value), emit

    return primitive(read), primitive(write)


# Neither pair checks bounds. `at` and `put` count in a tile's cells; `load` and `store` reach 16 elements anywhere.
at, put = _access(_cell, lambda tile: 1 if tile.ndim == 1 else WIDTH)
load, store = _access(lambda array: Lanes(array.dtype), lambda array: 1)
