"""Storage and arithmetic for the filter's symmetric covariance matrices.

A matrix is stored as the 4 x 4 tiles of its lower triangle, row of tiles by row of tiles. Tiles on the diagonal are
stored whole. The rows of a small triangle are too short for LLVM to vectorise, so the two operations on a tile are
written directly as LLVM vector instructions, which it then fits to whatever CPU it runs on.
"""

from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined
from tsindex.jit import array_data

Size = TypeVar("Size", int, Ints)
SIDE = 4
AREA = SIDE * SIDE
_ROW_OF = [cell // SIDE for cell in range(AREA)]
_COLUMN_OF = [cell % SIDE for cell in range(AREA)]


@inlined
def padded(size: Size) -> Size:
    """Round a number of coefficients up to a whole number of tiles."""
    return (size + SIDE - 1) // SIDE * SIDE


@inlined
def cell_of(row: Size, column: Size) -> Size:
    """The index of an entry on or below the diagonal. `cell_of(size, 0)` is the length of a whole matrix."""
    band = row >> 2  # Shifts and masks are quicker than signed division by SIDE.
    cell: Size = ((band * (band + 1) >> 1) + (column >> 2)) * AREA + (row & 3) * SIDE + (column & 3)
    return cell


@inlined
def get_entry(matrix: Floats, row: int, column: int) -> float:
    return float(matrix[cell_of(max(row, column), min(row, column))])


@inlined
def set_entry(matrix: Floats, row: int, column: int, value: float) -> None:
    """Set an entry on or below the diagonal, and its mirror image if that is stored too."""
    matrix[cell_of(row, column)] = value
    if row >> 2 == column >> 2:
        matrix[cell_of(column, row)] = value


def set_diagonals(matrices: Floats, diagonals: Floats) -> None:
    """Set the diagonal of each tiled matrix along the last axis."""
    matrices[..., [cell_of(row, row) for row in range(diagonals.shape[-1])]] = diagonals


class _Vectors:
    """Emits vector instructions on the contiguous arrays among an intrinsic's arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.data = [
            array_data(context, builder, kind, value) if isinstance(kind, types.Array) else None
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def _address(self, array: int, at: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(self.data[array], [at]), kind.as_pointer())

    def load(self, array: int, at: Any, length: int = SIDE) -> Any:
        return self.builder.load(self._address(array, at, ir.VectorType(ir.DoubleType(), length)), align=8)

    def store(self, array: int, at: Any, value: Any) -> None:
        self.builder.store(value, self._address(array, at, value.type), align=8)

    def pick(self, value: Any, cells: list[int]) -> Any:
        return self.builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(ir.IntType(32), len(cells)), cells))

    def outer(self, array: int, row: Any, column: Any) -> Any:
        left, right = self.load(array, row), self.load(array, column)
        return self.builder.fmul(self.pick(left, _ROW_OF), self.pick(right, _COLUMN_OF))

    def add_sums(self, array: int, at: Any, tile: Any, lines: list[int]) -> None:
        """Adds up the rows or columns of a tile, whichever `lines` numbers, onto four entries of an array."""
        parts = [self.pick(tile, [cell for cell in range(AREA) if lines[cell] == line]) for line in range(SIDE)]
        add = self.builder.fadd
        self.store(array, at, add(self.load(array, at), add(add(parts[0], parts[1]), add(parts[2], parts[3]))))


def _signature(*arguments: Any) -> Any:
    arrays, positions = arguments[:3], arguments[3:]
    if all(array.layout == "C" and array.dtype == types.float64 for array in arrays):
        return types.void(*arrays, *[types.int64] * len(positions))
    return None


def _product(transposed: bool) -> Any:
    def typed(_: Any, matrix: Any, vector: Any, product: Any, tile: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            vectors = _Vectors(context, builder, signature, arguments)
            tile, row, column = arguments[3:]
            source, target, lines = (row, column, _ROW_OF) if transposed else (column, row, _COLUMN_OF)
            terms = builder.fmul(vectors.load(0, tile, AREA), vectors.pick(vectors.load(1, source), lines))
            vectors.add_sums(2, target, terms, lines)

        return _signature(matrix, vector, product, tile, row, column), emit

    return intrinsic(typed)


def _typed_downdate(_: Any, matrix: Any, less: Any, growth: Any, tile: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, signature, arguments)
        tile, row, column = arguments[3:]
        smaller = builder.fsub(vectors.load(0, tile, AREA), vectors.outer(1, row, column))
        vectors.store(0, tile, builder.fadd(smaller, builder.fmul(smaller, vectors.outer(2, row, column))))

    return _signature(matrix, less, growth, tile, row, column), emit


_add_product, _add_transposed_product = _product(False), _product(True)
_downdate_tile: Any = intrinsic(_typed_downdate)


@inlined
def multiply(matrix: Floats, vector: Floats, product: Floats, size: int) -> None:
    """Write the matrix times the vector into `product`."""
    for row in range(np.uint64(size)):
        product[row] = 0.0
    tile = 0
    for row in range(0, size, SIDE):
        for column in range(0, row, SIDE):
            _add_product(matrix, vector, product, tile, row, column)
            _add_transposed_product(matrix, vector, product, tile, row, column)
            tile += AREA
        _add_transposed_product(matrix, vector, product, tile, row, row)
        tile += AREA


@inlined
def downdate_and_discount(matrix: Floats, less: Floats, growth: Floats, size: int) -> None:
    """Subtract less[i] * less[j] from each entry (i, j), and then multiply it by 1 + growth[i] * growth[j]."""
    tile = 0
    for row in range(0, size, SIDE):
        for column in range(0, row + SIDE, SIDE):
            _downdate_tile(matrix, less, growth, tile, row, column)
            tile += AREA
