"""The usual types of array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def frozen(array: Any, dtype: Any = None) -> NDArray[Any]:
    """A contiguous, read-only view. Numba would compile a kernel again for any other kind of array."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
