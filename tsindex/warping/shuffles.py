"""Operations that move numbers between lanes, or look at their bits."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from tsindex.warping.lanes import WIDTH, Lanes, address, primitive, shuffle

_SINGLES = Lanes(types.float32)
_WORDS = ir.VectorType(ir.IntType(32), WIDTH)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for half in (8, 4, 2, 1):
            halves = [shuffle(builder, value, value, list(range(first, first + half))) for first in (0, half)]
            value = combine(builder, *halves)
        return builder.extract_element(value, ir.IntType(32)(0))

    return primitive(lambda typing, lanes: (lanes.dtype(lanes), emit))


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
least = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@primitive
def sums_before(typing: Any, lanes: Any) -> Any:
    """In each lane, the sum of the lower lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def raised(value: Any, by: int) -> Any:
            return shuffle(builder, value, value.type(None), [WIDTH] * by + list(range(WIDTH - by)))

        value = raised(args[0], 1)
        for by in (1, 2, 4, 8):
            value = builder.fadd(value, raised(value, by))
        return value

    return lanes(lanes), emit


def _interleave(size: int, group: int, upper: bool) -> list[int]:
    """Alternate runs of `size` from two vectors, out of the lower or upper half of each `group` of lanes."""
    return [
        source + base + upper * group // 2 + run + lane
        for base in range(0, WIDTH, group)
        for run in range(0, group // 2, size)
        for source in (0, WIDTH)
        for lane in range(size)
    ]


@primitive
def transpose(typing: Any, source: Any, starts: Any, offset: Any, gain: Any, tile: Any) -> Any:
    """Fill 16 cells of `tile` from `offset` on, lane `l` with `gain` times `source[starts[l] + offset:][:16]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = args[2].type
        rows = []
        for lane in range(WIDTH):
            start = builder.add(builder.load(address(context, builder, starts, args[1], word(lane))), args[2])
            row = builder.load(address(context, builder, source, args[0], start, _SINGLES), align=4)
            rows.append(builder.fmul(row, args[3]))
        # Within 128 bits first, and then whole 128-bit runs: each step is one instruction on every processor.
        for apart, size, group in ((2, 1, 4), (1, 1, 4), (8, 4, 16), (4, 4, 16)):
            for a in (lane for lane in range(WIDTH) if not lane & apart):
                pair = rows[a], rows[a + apart]
                rows[a], rows[a + apart] = (
                    shuffle(builder, *pair, _interleave(size, group, up)) for up in (False, True)
                )
        for cell, row in enumerate(rows):
            place = builder.mul(builder.add(args[2], word(cell)), word(WIDTH))
            builder.store(row, address(context, builder, tile, args[4], place, _SINGLES), align=4)

    return types.void(source, starts, types.intp, _SINGLES, tile), emit


@primitive
def encoding(typing: Any, lanes: Any) -> Any:
    """The bits of each float32, read as a number: a piecewise linear logarithm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _WORDS), args[0].type)

    return _SINGLES(_SINGLES), emit


@primitive
def decoded(typing: Any, lanes: Any) -> Any:
    """The inverse of `encoding`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptosi(args[0], _WORDS), args[0].type)

    return _SINGLES(_SINGLES), emit
