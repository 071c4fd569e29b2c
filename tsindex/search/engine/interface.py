"""What callers pass to the engine and get back from it, and the checks on their arguments.

After these checks, the kernels meet only finite float64 queries and valid options.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.frames import column_names
from tsindex.workers import all_cores

Floats32 = NDArray[np.float32]
Ints32 = NDArray[np.int32]

BANDS = ("sakoe_chiba", "itakura")
UNBOUNDED = 1 << 40
"""A radius that allows any warping path."""

LAYOUT_VERSION = 6
"""Raise this whenever the fields of `PreparedSegment` or their meaning change, since clients cache those arrays."""


class Spec(NamedTuple):
    """The settings that are fixed for an index.

    Attributes:
        match: "series" to compare whole series, or "windows" to compare every window of the query's length.
        normalize: The name of a normalisation.
        radius: The default radius of the Sakoe-Chiba band. None means a tenth of the query's length.
    """

    match: str = "series"
    normalize: str = "channel"
    radius: int | None = None


class Summary(NamedTuple):
    """The coarse form of a segment, which is stored beside its values. `layout.summarise` describes it."""

    paa: Floats
    lower: Floats
    upper: Floats


class PreparedSegment(NamedTuple):
    """The arrays that the kernels read of one segment. `layout.py` builds them and explains their terms.

    Attributes:
        values: The raw values, as [row, channel].
        offsets: The row of `values` at which each piece starts, and then the number of rows.
        first_unit: The number of each piece's first unit.
        units: For each unit, its first row in `values32`, its first row in `values`, and a whole series' length.
        centre: For each channel, what was subtracted to make the float32 arrays.
        spread: For each channel, what they were then divided by.
        values32: The values in float32, as a flat [padded row, channel].
        boxes: The flat [box, channel, low and high] for each width of box, and then the PAA of the stored envelopes.
        frames: The flat PAA: [frame, channel, lane] for whole series, and [channel, even or odd, group] for windows.
        frame_rows: One number, the rows in a frame of that PAA.
        first_frame: The frame at which each block of whole series starts, and then the number of frames.
        phases: `values32` again as a flat [channel, row within its group, group], if windows are centred.
    """

    values: Floats
    offsets: Ints
    first_unit: Ints32
    units: Ints32
    centre: Floats
    spread: Floats
    values32: Floats32
    boxes: Floats32
    frames: Floats32
    frame_rows: Ints
    first_frame: Ints
    phases: Floats32


@dataclass(eq=False)
class Part:
    """The spans of rows to search in one segment.

    A span is one whole series, or else a run of rows whose windows are all candidates. Results name a candidate by its
    *position*, a number that the caller chooses: the candidate that starts at row `start[i] + d` has the position
    `position[i] + d`. Ties go to the lower position, and two windows share rows exactly if their positions differ by
    less than their length.

    Attributes:
        load: Returns the segment. It is called only when the search reaches this part.
        start: The first row of each span, in ascending order.
        stop: The row after the last of each span.
        position: The position of each span's first candidate.
        segment: What the caller knows the segment by. The engine does not look at it.
        memo: What the engine has worked out from the spans, so that a part costs less when it is passed again.
    """

    load: Callable[[], PreparedSegment]
    start: Ints
    stop: Ints
    position: Ints
    segment: Any = None
    memo: Any = field(default=None, init=False, repr=False)


class Options(NamedTuple):
    """The options of one search. Those that are not listed here mean what they do for `dtw`.

    Attributes:
        k: The number of matches, or None for all within `max_distance`.
        max_distance: Leave out the matches that are farther than this.
        scale: What each channel is divided by, if the normalisation uses a scale.
        threads: The most threads to use, or None for one on each core.
        poll: Called every few hundredths of a second on the calling thread. It may raise an error to cancel the search.
        partial: Return every candidate that `merge` may need, because other parts are searched elsewhere.
        with_stages: Fill in `Found.stages`.
        overlap: The share of their rows that two matching windows may have in common.
        channels: The indexes of the channels to compare. The query and `weights` then have only those, in that order.
    """

    k: int | None = 10
    max_distance: float | None = None
    radius: int | None = None
    band: str = "sakoe_chiba"
    slope: float = 2.0
    p: float = 2.0
    weights: Sequence[float] | NDArray[Any] | None = None
    scale: Floats | None = None
    threads: int | None = 1
    poll: Callable[[], None] | None = None
    partial: bool = False
    with_stages: bool = True
    overlap: float | None = None
    channels: Sequence[int] | None = None


STAGES = (
    "paa",
    "paa of stored envelopes",
    "boxes of 8",
    "boxes of 4",
    "boxes of 2",
    "dtw of 16 windows at once",
    "dtw in float32",
    "dtw in float64",
)
PAA, ENVELOPES, _, _, _, GROUPS, FLOAT32, FLOAT64 = range(len(STAGES))

COARSE_STAGE = "coarse tier"
"""The stage that comes before those, in a search that reads a coarse tier."""


class Stage(NamedTuple):
    """How many candidates reached one stage of a search, how many were left after it, and the time that it took."""

    stage: str
    candidates: int
    left: int
    seconds: float


class Found(NamedTuple):
    """The positions and distances of the matches, best first, and the stages that found them."""

    position: Ints
    distance: Floats
    stages: Sequence[Stage]


class Metric(NamedTuple):
    """The checked options of a distance. A `slope` of zero means the Sakoe-Chiba band of `radius`."""

    radius: int
    slope: float
    p: float
    weights: Floats


def _as_array(values: Any, name: str, dtype: type | None = None) -> Any:
    """Convert `values` to an array. Given a `dtype`, make a copy of that type in which masked values are NaN."""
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


def as_series(
    values: Any, name: str, channels: int | None = None, longest: int = limits.PAIR_LENGTH, *, gaps: bool = False
) -> Floats:
    """Copy `values` into a float64 array of [length, channels]. One dimension means one channel.

    Args:
        values: Anything that numpy can convert.
        name: What errors call it.
        channels: The number of channels that it must have, if that is known.
        longest: The limit on its length.
        gaps: Allow NaN, which marks a missing reading. Infinity is never allowed.
    """
    if type(values) is not np.ndarray:
        # Converted whole, a polars frame would turn its times into numbers.
        for column in column_names(values) or ():
            _as_array(values[column], f"{name}[{column!r}]")
    given = values if type(values) is np.ndarray and values.dtype.kind == "f" else _as_array(values, name)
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
    array: Floats = _as_array(given, name, float).reshape(length, got)
    is_valid = ~np.isinf(array) if gaps else np.isfinite(array)
    if np.count_nonzero(is_valid) < array.size:
        row, channel = np.argwhere(~is_valid)[0]
        what = "NaN" if np.isnan(array[row, channel]) else "infinity"
        raise InputError(f"{name} has {what} at row {row}, channel {channel}", "fill or drop that row")
    return array


def as_query(query: Any, channels: int) -> Floats:
    """Copy a query into a finite float64 array of [length, channels], or raise `InputError` with what is wrong."""
    return as_series(query, "the query", channels, limits.QUERY_LENGTH)


def real_number(value: Any, name: str, least: float, *, finite: bool = True) -> float:
    """Check that the option `name` is a number of at least `least`."""
    is_real = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if not (is_real and value >= least and (value < math.inf or not finite)):
        raise InputError(f"{name} must be a {'finite ' * finite}number of at least {least:g}, got {value!r}")
    return float(value)


def as_metric(channels: int, radius: Any, band: Any, slope: Any, p: Any, weights: Any) -> Metric:
    """Check the options of a distance. A `radius` of None means no band, and any other None means the default."""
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
    array: Floats = _as_array(weights, "weights", float)
    if array.shape != (channels,):
        raise InputError(f"expected {channels} weight{'s' * (channels != 1)}, one a channel, got {array.tolist()}")
    if not (np.isfinite(array).all() and array.min() >= 0 and array.max() > 0):
        raise InputError(f"weights must be finite, not negative and not all zero, got {array.tolist()}")
    return array


def thread_count(threads: Any) -> int:
    """Check the option `threads`, where None means one thread for each core."""
    return all_cores() if threads is None else min(whole_number(threads, "threads", 1), 256)


def distance_limit(max_distance: Any) -> float:
    """Check the option `max_distance`, where None means infinity."""
    return math.inf if max_distance is None else real_number(max_distance, "max_distance", 0, finite=False)
