"""A query in the forms that the stages of a search need, and the margins that let float32 discard candidates safely.

`Query` has the caller's values and checked options. `PreparedQuery` adds a float32 copy in units that suit the
segments being searched. `QueryLevel` has that copy at one resolution, with its band and envelope.

The margins rest on DTW being a minimum of p-norms. If every gap is off by at most `e * |gap| + d[channel]`, then a
distance is off by at most `e` times itself, plus the p-norm of `d` along the longest path, which is called the slack.
A stored value is rounded relative to its own size, and that is at most the query's size plus the gap. So the slack
depends on no value of the data, and a spike does not widen it. Clipping moves a value towards the query, so it can
only lower a bound.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.jit import allocating, allocating_jitable, inlined, inner, separate_kernel
from tsindex.normalisations import normalisation
from tsindex.search.engine.interface import Floats32, Metric, Options, Spec, as_metric, real_number
from tsindex.search.engine.layout import FRAME, stored_radius
from tsindex.search.engine.moments import CLIP, WINDOW_ERROR, normalise_tile
from tsindex.search.engine.recurrence import ROUGH_POWER_ERROR, STRIP, Band, Cost, fill_band, fill_envelope, root
from tsindex.search.engine.simd import ROUNDING, WIDTH, array_at, at, greater, lesser, new_tile, opaque, put

_GAP_ERROR = 16 * ROUNDING
"""The relative error of a gap in float32, unless windows are z-scored."""

_TINY = 1e-27
"""More than a float32 sum can lose to underflow."""

MARGIN = np.dtype([(name, np.float64) for name in ("p", "distance_unit", "error", "slack", "growth", "ceiling")])
"""How to convert between true distances and the float32 sums of one part.

`distance_unit` is the distance that float32 counts as 1. `error` is the relative and `slack` the absolute error of a
distance, and `growth` is a factor that covers the rounding of the sums. A distance past `ceiling` may involve a clipped
value, so it gives no upper bound.
"""

_CHANNEL_EXTENT = np.dtype([(name, np.float64) for name in ("middle", "reach", "factor")])
"""One channel of the query: the middle of its range, how far it reaches from that, and its factor to float32 units."""

SHORTEST, LONGEST = range(2)
"""The indexes of `QueryLevel.sizes`."""

_PLAIN_TYPES = {int, float, str, type(None)}

_UNFILLED = -1
"""The shortest size of a level whose boxes have not been filled."""


class Query(NamedTuple):
    """One query and its checked options.

    Attributes:
        values: The raw query, as [length, channels].
        scale: What each channel is divided by.
        metric: The band, power and weights. A channel that is not compared has a weight of zero.
        k: The number of matches, or zero for all within the threshold.
        window: The length of a window, or zero for whole series.
        spacing: The least difference between the positions of two matches.
        centres: As in `Normalisation`.
        standardises: As in `Normalisation`.
        stored_radius: The radius of the stored envelopes, with -1 for a tenth of each series' length.
    """

    values: Floats
    scale: Floats
    metric: Metric
    k: int
    window: int
    spacing: int
    centres: bool
    standardises: bool
    stored_radius: int


class PreparedQuery(NamedTuple):
    """A query made ready for one table of segments.

    Attributes:
        values64: The normalised query, flat.
        values32: The same in float32 units: shifted to the middle of its range, weighted, and raised by `bias`.
        scaling: For each part and channel, the gain and the shift that bring the part's float32 values to those units.
        bias: What makes every value of `values32` positive, which allows faster comparisons.
        margins: A `MARGIN` for each part.
        extent: The least and greatest length of a candidate.
    """

    values64: Floats
    values32: Floats32
    scaling: Floats32
    bias: float
    margins: Any
    extent: tuple[int, int]


class QueryLevel(NamedTuple):
    """The float32 query at one resolution.

    Attributes:
        values: Its points or its boxes, flat.
        sides: One for points, and two for boxes.
        envelope: For each row of a candidate and each channel, the least and greatest value within the band.
        band: The band at this resolution.
        sizes: The least and greatest length of a candidate that the band and the envelope were made for.
    """

    values: Floats32
    sides: int
    envelope: Floats32
    band: Band
    sizes: Ints


def checked_k(options: Options) -> int:
    """Check `k`, and return zero if every match within `max_distance` is wanted."""
    if options.k is None:
        if options.max_distance is None:
            raise InputError("a search needs k or max_distance, got neither")
        return 0
    k = whole_number(options.k, "k", 1)
    limits.check("k", k, limits.MATCHES)
    return k


def search_radius(length: int, index_radius: int | None, radius: int | None, band: str | None) -> int | None:
    """The radius of a search: the one that is asked for, or else the index's, or else a tenth of the query's length."""
    if radius is not None or band == "itakura":
        return radius
    return length // 10 if index_radius is None else index_radius


def match_spacing(length: int, spec: Spec, options: Options) -> int:
    """The least difference between the positions of two matches of a query of this length."""
    overlap = 0.0 if options.overlap is None else real_number(options.overlap, "overlap", 0)
    if overlap > 1:
        raise InputError(f"overlap must be at most 1, got {options.overlap!r}", "it is a share of a match's rows")
    if spec.match == "windows":
        # Without the allowance for rounding, 0.29 of 100 rows would be 28.
        return max(length - int(overlap * length + 1e-9), 1)
    if overlap:
        raise InputError("overlap applies only to windows, and this search compares whole series")
    return 1


def _checked_query(shape: tuple[int, ...], spec: Spec, options: Options) -> Query:
    """A query with no values yet, and with a scale of one."""
    (length, compared), method = shape, normalisation(spec.normalize)
    radius = search_radius(length, spec.radius, options.radius, options.band)
    return Query(
        np.empty((0, compared)),
        np.ones(compared),
        as_metric(compared, radius, options.band, options.slope, options.p, options.weights),
        checked_k(options),
        length if spec.match == "windows" else 0,
        match_spacing(length, spec, options),
        method.centres,
        method.standardises,
        stored_radius(spec),
    )


@lru_cache(256, typed=True)
def _usual_query(shape: tuple[int, ...], spec: Spec, *plain: Any) -> Query:
    """`_checked_query` for options that can be remembered. Checking them takes a tenth of a small search."""
    return _checked_query(shape, spec, Options(*plain[:-1])._replace(overlap=plain[-1]))


def make_query(values: Floats, spec: Spec, options: Options, channels: int) -> Query:
    """Check the options for a query that has been through `as_query`. `channels` is the number in the segments."""
    plain = options.k, options.max_distance, options.radius, options.band, options.slope, options.p, options.overlap
    is_usual = options.weights is None and _PLAIN_TYPES.issuperset(map(type, plain))
    query = _usual_query(values.shape, spec, *plain) if is_usual else _checked_query(values.shape, spec, options)
    scale, metric = query.scale, query.metric
    if options.channels is not None:
        chosen, (length, compared) = list(options.channels), values.shape
        if len(set(chosen) & set(range(channels))) != len(chosen) or len(chosen) != compared:
            raise InputError(f"channels must name each of the query's {compared} channels once, got {chosen}")
        padded, weights = np.zeros((length, channels)), np.zeros(channels)
        padded[:, chosen], weights[chosen] = values, metric.weights
        values, scale, metric = padded, np.ones(channels), metric._replace(weights=weights)
    if options.scale is not None and normalisation(spec.normalize).uses_scale:
        scale = np.array(options.scale, np.float64)
    return Query(np.ascontiguousarray(values, np.float64), scale, metric, *query[3:])


@allocating
def with_values(query: Query, values: Floats, metric: Metric) -> Query:
    """The same as `query._replace`, which numba lacks."""
    _, scale, _, k, window, spacing, centres, standardises, radius = query
    return Query(values, scale, metric, k, window, spacing, centres, standardises, radius)


def term_cells(query: Query) -> int:
    """Roughly the work of one cell of a tile, counted in plain DTW cells of one channel. Other powers cost more."""
    return WIDTH * len(query.scale) * (1 if query.metric.p == 2 else 3 if query.metric.p == 1 else 100)


def tile_cells(query: Query, extent: tuple[int, int]) -> int:
    """The most work that the DTW of a tile can take, if its candidates have this least and greatest length."""
    length, (shortest, longest) = len(query.values), extent
    band = min(2 * query.metric.radius + 4 + max(length - shortest, longest - length), length)
    return term_cells(query) * longest * band


@inner
def float32_limit(margin: Any, distance: float) -> float:
    """The float32 sum above which a candidate's distance is certainly above `distance`."""
    reach = distance / margin.distance_unit * (1 + margin.error) + margin.slack
    limit = (reach * reach if margin.p == 2 else reach**margin.p) * margin.growth + _TINY
    return float(limit if limit < 1e30 else np.inf)


@inner
def distance_range(margin: Any, total: float) -> tuple[float, float]:
    """The least and greatest that a distance can be, given that its float32 DTW came to `total`."""
    least = root(max(min(total, 1e30) - _TINY, 0) / margin.growth, margin.p) - margin.slack
    most = root((total + _TINY) * margin.growth, margin.p) * (1.0 if margin.p in (1.0, 2.0) else ROUGH_POWER_ERROR)
    most = most if total < 1e30 and most < margin.ceiling else np.inf
    unit, rounding = margin.distance_unit, 1 + 2 * margin.error
    return least * unit / rounding, (most + margin.slack) * unit * rounding


@allocating
def float32_cost(metric: Metric) -> Cost:
    """The cost for the float32 stages. It has no weights, because those are multiplied into the values."""
    return Cost(metric.p == 2, metric.p, np.ones(len(metric.weights)))


@inlined
def _part_units(query: Query, part: Any, channel: int) -> tuple[float, float]:
    """The centre and spread of a part's float32 values, as the kernels compare them.

    Windows are normalised as they are read. Centring them removes the part's centre, and z-scoring also its spread.
    """
    centre, spread = at(array_at(part.centre, np.float64), channel), at(array_at(part.spread, np.float64), channel)
    if query.window and query.centres:
        return 0.0, 1.0 if query.standardises else spread
    return centre, spread


@inner
def _fit_part(query: Query, part: Any, extents: Any, bias: float, steps: int, scaling: Floats32, margin: Any) -> None:
    """Fill in a part's scaling, and the error, slack and ceiling of its margin. `steps` is the longest path.

    If the query is too far from the part's values for float32, the slack is infinite and every candidate goes on to
    float64.
    """
    is_sliding = query.centres and query.window > 0
    margin.error = WINDOW_ERROR if is_sliding and query.standardises else _GAP_ERROR
    margin.ceiling = CLIP
    worst, is_usable = 0.0, True
    for channel, own in enumerate(extents):
        centre, spread = _part_units(query, part, channel)
        gain = own.factor * spread
        size = (abs(centre - own.middle) + own.reach) / spread
        scaling[2 * channel] = gain
        scaling[2 * channel + 1] = 0.0 if is_sliding else (centre - own.middle) * own.factor + bias
        is_usable &= (size < CLIP / 1000 and 1e-36 < gain < 2) or query.metric.weights[channel] == 0
        # The last term covers float64's own rounding of values with a large offset.
        worst = max(worst, gain * (margin.error * (size + is_sliding) + 2.0**-48 * abs(centre) / spread))
        if gain:
            margin.ceiling = min(margin.ceiling, gain * CLIP / 10)
    path = root(float(steps * len(extents)), margin.p)
    margin.slack = (worst + 4 * ROUNDING * bias) * path + root(1e-300, margin.p) / margin.distance_unit
    if not is_usable:
        scaling[:] = 0
        margin.slack = np.inf


@inner
def _fill_extents(query: Query, parts: Any, values: Floats, extents: Any) -> float:
    """Fill `extents`, and return the distance that float32 counts as 1: the largest weighted spread in any part."""
    unit = 0.0
    for channel, own in enumerate(extents):
        low, high = np.inf, -np.inf
        for cell in range(channel, len(values), len(extents)):
            low, high = min(low, at(values, cell)), max(high, at(values, cell))
        own.middle = 0.0 if query.centres else low / 2 + high / 2
        own.reach = max(high - own.middle, own.middle - low)
        own.factor = root(query.metric.weights[channel], query.metric.p) / query.scale[channel]
        for part in parts:
            unit = max(unit, own.factor * _part_units(query, part, channel)[1])
    unit = min(max(unit, 1e-290), 1e290)
    for own in extents:
        own.factor /= unit
    return unit


@inner
def _fill_values32(values: Floats, extents: Any, values32: Floats32) -> float:
    """Fill `values32` and return the bias. A query that is too large for float32 suits no part, and is left at zero."""
    bias = 0.0
    for own in extents:
        if not own.reach * own.factor < CLIP:
            return 0.0
        bias = max(bias, own.reach * own.factor * 1.001)
    for channel, own in enumerate(extents):
        for cell in range(channel, len(values), len(extents)):
            put(values32, cell, max((at(values, cell) - own.middle) * own.factor + bias, 0.0))
    return bias


@separate_kernel
def fill_prepared_query(
    query: Query, parts: Any, longest: int, values64: Floats, values32: Floats32, scaling: Floats32, margins: Any
) -> float:
    """Fill the arrays of a `PreparedQuery`, and return its bias.

    `query.values` may hold several windows end to end. Each is normalised by itself, and all get the same units.
    """
    length, channels = query.window or len(query.values), len(query.scale)
    for cell, value in enumerate(query.values.reshape(-1)):
        put(values64, cell, value)
    for first in range(0, len(values64) * query.centres, length * channels):
        normalise_tile(values64[first:], float(length), length, channels, query.standardises)
    extents = np.empty(channels, _CHANNEL_EXTENT)
    unit = _fill_extents(query, parts, values64, extents)
    bias = _fill_values32(values64, extents, values32)
    for channel in range(channels):
        for cell in range(channel, len(values64), channels):
            put(values64, cell, at(values64, cell) / query.scale[channel])
    steps = length + longest
    growth = np.exp(2 * ROUNDING * (steps + steps * channels // 8 + channels + 16))
    for index, margin in enumerate(margins):
        margin.p, margin.distance_unit, margin.growth = query.metric.p, unit, growth
        _fit_part(query, parts[index], extents, bias, steps, scaling[index], margin)
    return bias


@allocating_jitable
def prepare_query(query: Query, parts: Any, extent: tuple[int, int]) -> PreparedQuery:
    """Prepare a query for the `parts` and `extent` of a segment table."""
    size, channels = query.values.size, len(query.scale)
    values64 = np.empty(size)
    # The recurrence reads one column past the end.
    values32 = np.zeros(size + channels, np.float32)[:size]
    scaling, margins = np.empty((len(parts), 2 * channels), np.float32), np.empty(len(parts), MARGIN)
    bias = fill_prepared_query(query, parts, extent[1], values64, values32, scaling, margins)
    return PreparedQuery(values64, values32, scaling, bias, margins, extent)


@allocating
def make_level(points: Floats32, channels: int, width: int, sides: int, shift: int, longest: int) -> QueryLevel:
    """Allocate a level of `width` steps a column. Only `fit_level` fills it, since most searches use few levels."""
    length = len(points) // channels
    rows, columns = (longest + shift) // width + STRIP, length // width
    values = np.zeros(2 * (columns + 1) * channels, np.float32) if sides == 2 else points
    band = Band(np.empty((rows, 4), np.int64), new_tile(2 * rows, np.float32), length, width, shift, 0)
    sizes = np.empty(2, np.int64)
    sizes[SHORTEST] = _UNFILLED
    return QueryLevel(values, sides, np.empty(2 * (rows * channels + columns), np.float32), band, sizes)


@inner
def _fill_boxes(lower: Floats32, upper: Floats32, channels: int, band: Band, boxes: Floats32) -> None:
    columns = band.length // band.width
    for column in range(columns):
        first, stop = column * band.width, band.length if column == columns - 1 else (column + 1) * band.width
        for channel in range(channels):
            low, high, row = at(lower, first * channels + channel), at(upper, first * channels + channel), first + 1
            while opaque(row) < stop:
                cell, row = row * channels + channel, row + 1
                low, high = lesser(low, at(lower, cell)), greater(high, at(upper, cell))
            put(boxes, 2 * (column * channels + channel), low)
            put(boxes, 2 * (column * channels + channel) + 1, high)


@allocating
def make_shared_level(query: Query, lower: Floats32, upper: Floats32, width: int) -> QueryLevel:
    """A level for the rows that some consecutive windows share, which lie from `lower` to `upper` in each of them.

    It bounds the distance from any of those windows to any window of a group. A path through the whole of the two
    enters the shared rows late and leaves them early, by no more than the rows that are left out plus the radius.
    """
    channels = len(query.scale)
    level = make_level(lower, channels, width, 2 if width > 1 or query.centres else 1, WIDTH - 1, query.window)
    band = level.band
    if level.sides == 2:
        _fill_boxes(lower, upper, channels, band, level.values)
    level.sizes[SHORTEST] = 0
    slack = query.window - band.length + query.metric.radius
    band = Band(band.reach, band.edges, band.length, width, band.shift, slack)
    return QueryLevel(level.values, level.sides, level.envelope, band, level.sizes)


@inlined
def _pin_envelope(level: QueryLevel, channels: int, row: int, column: int) -> None:
    """Narrow one row of the envelope to a column that every path pairs it with."""
    for channel in range(channels):
        cell, own = 2 * (row * channels + channel), (column * channels + channel) * level.sides
        put(level.envelope, cell, at(level.values, own))
        put(level.envelope, cell + 1, at(level.values, own + level.sides - 1))


@inner
def fit_level(
    level: QueryLevel, points: Floats32, metric: Metric, extent: tuple[int, int], shortest: int, longest: int
) -> bool:
    """Make a level serve the candidates from `shortest` to `longest`. Returns whether it had to change."""
    # Lengths are rounded outwards, so that ragged series do not need a new envelope for every tile.
    grain = level.band.length // 16 + 1
    shortest, longest = max(shortest - shortest % grain, extent[0]), min(longest + -longest % grain, extent[1])
    if level.sizes[SHORTEST] == shortest and level.sizes[LONGEST] == longest:
        return False
    band, channels = level.band, len(metric.weights)
    if level.sizes[SHORTEST] == _UNFILLED and level.sides == 2:
        _fill_boxes(points, points, channels, band, level.values)
    level.sizes[SHORTEST], level.sizes[LONGEST] = shortest, longest
    rows = fill_band(band, metric, shortest, longest)
    scratch = level.envelope[2 * len(band.reach) * channels :]
    fill_envelope(level.values, channels, level.sides, band.reach, rows, level.envelope, scratch)
    if not band.shift:
        _pin_envelope(level, channels, 0, 0)
        if shortest == longest >= band.width:
            _pin_envelope(level, channels, longest // band.width - 1, band.length // band.width - 1)
    return True


@allocating
def make_paa_level(points: Floats32, channels: int, longest: int) -> QueryLevel:
    """A level whose envelope is just the query's PAA, to compare with the candidates' stored envelopes."""
    level = make_level(points[:0], channels, FRAME, 2, 0, longest)
    for frame in range(min(len(points) // channels, longest) // FRAME):
        for channel in range(channels):
            mean = 0.0
            for row in range(frame * FRAME, (frame + 1) * FRAME):
                mean += at(points, row * channels + channel) / FRAME
            put(level.envelope, 2 * (frame * channels + channel), mean)
            put(level.envelope, 2 * (frame * channels + channel) + 1, mean)
    return level
