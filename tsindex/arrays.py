"""The usual types of array, and conversions to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def frozen(array: Any, dtype: Any = None) -> NDArray[Any]:
    """A contiguous, read-only view. Numba would compile a kernel again for any other kind of array."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def as_path(values: Any, name: str, horizon: int) -> Floats:
    """Return one number for all steps, or a list of them, as a value for each of the first steps. NaN skips a step."""
    try:
        path = np.asarray(values, float)
    except (TypeError, ValueError):
        path = None
    if path is None or path.ndim > 1:
        raise InputError(f"{name} must be a number, or one for each step, got {values!r}")
    if np.isinf(path).any():
        raise InputError(f"{name} must be finite, got {values!r}")
    if path.size > horizon:
        raise InputError(f"{name} is given for {path.size} steps, but the horizon is {horizon}")
    return path if path.ndim else np.full(horizon, path)
