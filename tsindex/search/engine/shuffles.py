"""Operations that move numbers between lanes, or look at their bits."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from tsindex.search.engine.lanes import MASK, SINGLES, WIDTH, WORDS, address, primitive, shuffle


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
def transpose(typing: Any, sources: Any, offset: Any, channels: Any, scaling: Any, tile: Any) -> Any:
    """Fill 16 cells of `tile` from `offset` on, lane `l` from the same offset of the float32 at address `sources[l]`.

    `channels` has the channel `c` of each of those cells, which becomes `cell * scaling[2c] + scaling[2c + 1]`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, pointer = args[1].type, context.get_value_type(SINGLES).as_pointer()

        def cell_of(kind: Any, array: Any, index: Any) -> Any:
            return address(context, builder, kind, array, builder.mul(index, word(WIDTH)), SINGLES)

        rows = []
        for lane in range(WIDTH):
            start = builder.load(address(context, builder, sources, args[0], word(lane)))
            rows.append(
                builder.load(builder.inttoptr(builder.add(start, builder.mul(args[1], word(4))), pointer), align=4)
            )
        # Within 128 bits first, and then whole 128-bit runs: each step is one instruction on every processor.
        for apart, size, group in ((2, 1, 4), (1, 1, 4), (8, 4, 16), (4, 4, 16)):
            for a in (lane for lane in range(WIDTH) if not lane & apart):
                pair = rows[a], rows[a + apart]
                rows[a], rows[a + apart] = (
                    shuffle(builder, *pair, _interleave(size, group, up)) for up in (False, True)
                )
        for cell, row in enumerate(rows):
            twice = builder.shl(builder.load(address(context, builder, channels, args[2], word(cell))), word(1))
            gain, shift = (
                builder.load(cell_of(scaling, args[3], builder.add(twice, word(at))), align=4) for at in (0, 1)
            )
            scaled = builder.fadd(builder.fmul(row, gain, flags=["contract"]), shift, flags=["contract"])
            builder.store(scaled, cell_of(tile, args[4], builder.add(args[1], word(cell))), align=4)

    return types.void(sources, types.intp, channels, scaling, tile), emit


@primitive
def encoding(typing: Any, lanes: Any) -> Any:
    """The bits of each float32, read as a number: a piecewise linear logarithm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], WORDS), args[0].type)

    return SINGLES(SINGLES), emit


@primitive
def decoded(typing: Any, lanes: Any) -> Any:
    """The inverse of `encoding`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptosi(args[0], WORDS), args[0].type)

    return SINGLES(SINGLES), emit


@primitive
def nonzero(typing: Any, lanes: Any) -> Any:
    """A mask of the lanes of integers that are not zero."""
    return MASK(lanes), lambda context, builder, signature, args: builder.icmp_unsigned(
        "!=", args[0], args[0].type(None)
    )
