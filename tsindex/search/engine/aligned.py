"""Arrays that start on a cache line, so that no vector straddles two."""

from typing import Any

import numpy as np

from tsindex.search.engine.jit import allocating
from tsindex.search.engine.lanes import WIDTH
from tsindex.search.engine.types import Narrow


@allocating
def new_tile(cells: int, dtype: Any) -> Any:
    """A tile whose cells are whole cache lines. It is not cleared."""
    raw = np.empty((cells + 1) * WIDTH, dtype)
    skip = -np.int64(raw.ctypes.data) % 64 // raw.itemsize
    return raw[skip : skip + cells * WIDTH].reshape(cells, WIDTH)


def _aligned(raw: Narrow, size: int) -> Narrow:
    return raw[-raw.ctypes.data % 64 // 4 :][:size]


def aligned_zeros(size: int) -> Narrow:
    return _aligned(np.zeros(size + WIDTH, np.float32), size)


def empty_tile(cells: int) -> Narrow:
    """As `new_tile`, outside the kernels."""
    return _aligned(np.empty((cells + 1) * WIDTH, np.float32), cells * WIDTH).reshape(cells, WIDTH)
