"""Checks on what callers pass, so that the kernels meet only finite float64 arrays and sound options."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.errors import InputError
from tsindex.search.engine.types import Floats

BANDS = ("sakoe_chiba", "itakura")
UNBOUNDED = 1 << 40


class Metric(NamedTuple):
    """A distance, as the kernels take it. A `slope` of zero means the Sakoe-Chiba band of `radius`."""

    radius: int
    slope: float
    p: float
    weights: Floats


def _numbers(values: Any, name: str, dtype: type | None = None) -> Any:
    """`values` as an array: as they are or, with a `dtype`, as a copy in which masked values are NaN."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got {array.dtype}")
        if dtype is None:
            return array
        return np.array(array.astype(dtype).filled(np.nan) if hasattr(array, "filled") else array, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        cause = "its rows differ in length" if "inhomogeneous" in str(error) else error
        raise InputError(f"{name} must be a rectangular array of real numbers ({cause})") from None


def as_series(values: Any, name: str, channels: int | None = None, longest: int = limits.PAIR_LENGTH) -> Floats:
    """A copy of `values` as finite float64 `[length, channels]`. One dimension means one channel."""
    given = _numbers(values, name)
    if given.ndim not in (1, 2):
        hint = "nearest_many takes several queries" if given.ndim == 3 and channels and name == "the query" else None
        raise InputError(f"{name} must have the shape [length, channels], got {list(given.shape)}", hint)
    if given.size == 0:
        raise InputError(f"{name} is empty")
    length, got = len(given), given.size // len(given)
    if channels is not None and got != channels:
        hint = "it looks transposed: pass [length, channels]" if length == channels else None
        raise InputError(f"expected {channels} channel{'s' * (channels != 1)} in {name}, got {got}", hint)
    if got > limits.CHANNELS or length > longest:
        limits.check(f"the number of channels in {name}", got, limits.CHANNELS, "the shape must be [length, channels]")
        limits.check(f"the length of {name}", length, longest)
    array: Floats = _numbers(given, name, float).reshape(length, got)
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < array.size:
        row, channel = np.argwhere(~finite)[0]
        what = "NaN" if np.isnan(array[row, channel]) else "infinity"
        raise InputError(f"{name} has {what} at row {row}, channel {channel}", "fill or drop that row")
    return array


def as_query(query: Any, channels: int) -> Floats:
    """`query` as finite float64 `[length, channels]`, or an error that says what is wrong with it."""
    return as_series(query, "the query", channels, limits.QUERY_LENGTH)


def real_number(value: Any, name: str, least: float, *, finite: bool = True) -> float:
    is_real = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if not (is_real and value >= least and (value < math.inf or not finite)):
        raise InputError(f"{name} must be a {'finite ' * finite}number of at least {least:g}, got {value!r}")
    return float(value)


def as_metric(channels: int, radius: Any, band: Any, slope: Any, p: Any, weights: Any) -> Metric:
    """Checked options of a distance. No radius means no band, and None the default for the others."""
    if band is not None and band not in BANDS:
        raise InputError(f"band must be 'sakoe_chiba' or 'itakura', got {band!r}")
    if band == "itakura" and radius is not None:
        raise InputError(f"band 'itakura' takes a slope, not a radius, got radius={radius!r}")
    return Metric(
        UNBOUNDED if radius is None else min(whole_number(radius, "radius", 0), UNBOUNDED),
        min(real_number(2.0 if slope is None else slope, "slope", 1), 1e9) if band == "itakura" else 0.0,
        real_number(2.0 if p is None else p, "p", 1),
        _as_weights(weights, channels),
    )


def _as_weights(weights: Any, channels: int) -> Floats:
    if weights is None:
        return np.array([1.0] * channels)
    array: Floats = _numbers(weights, "weights", float)
    if array.shape != (channels,):
        raise InputError(f"expected {channels} weight{'s' * (channels != 1)}, one a channel, got {array.tolist()}")
    if not (np.isfinite(array).all() and array.min() >= 0 and array.max() > 0):
        raise InputError(f"weights must be finite, not negative and not all zero, got {array.tolist()}")
    return array
