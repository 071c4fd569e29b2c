"""Search, discords, motifs and distance matrices on plain arrays, with no database.

The options mean what they do for `dtw`: by default nothing is normalised and any warping path is allowed.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypedDict, Unpack

import numpy as np

from tsindex import limits
from tsindex.arguments import as_list, whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.frames import by_name, column_names, refuse_time_column
from tsindex.normalisations import normalisation
from tsindex.rows import Rows
from tsindex.search import engine
from tsindex.search.options import DEFAULT_DISCOVERIES, DEFAULT_MATCHES, k_or_default, weights_by_name
from tsindex.search.results import Discovery, Match

_LENIENT: dict[str, Any] = {"longest": limits.ARRAY_ROWS, "gaps": True}
"""Options of `as_series` for data, which may be longer than a query and may hold NaN."""


class ArrayOptions(TypedDict, total=False):
    """The options that all the functions on arrays take.

    Attributes:
        normalize: "none" (the default), "center", "zscore", or "channel" to divide each channel by its standard
            deviation over all the arrays.
        band: As for `dtw`.
        slope: As for `dtw`.
        p: As for `dtw`.
        weights: A weight for each channel that is compared, or a mapping from some of their names to weights.
        channels: The channels to compare, by number or by the name of a data frame's column. The default is all.
        threads: The most threads to use. The default is one for each core.
    """

    normalize: str
    band: str
    slope: float
    p: float
    weights: Any
    channels: Sequence[int | str] | None
    threads: int | None


class SeriesArrays(NamedTuple):
    """Several series end to end: series i is `values[offsets[i]:offsets[i + 1]]`.

    Attributes:
        values: The channels that are compared, as [row, channel].
        offsets: Where each series starts, and then the number of rows.
        columns: The names of all the caller's channels, or else their numbers.
        chosen: The indexes in `columns` of those that are compared.
    """

    values: Floats
    offsets: Ints
    columns: list[Any]
    chosen: list[int]

    @classmethod
    def of(cls, arrays: Any, name: str, channels: Any = None, *, like: Self | None = None, gaps: bool = False) -> Self:
        """Check and copy a list of series, or an array whose first axis counts them.

        Args:
            arrays: The series.
            name: What errors call them.
            channels: The channels to keep, or None for all.
            like: Other series, whose channels these must have. The same ones are kept.
            gaps: Allow NaN.
        """
        if isinstance(arrays, str | bytes | Mapping) or not (hasattr(arrays, "shape") or isinstance(arrays, Iterable)):
            raise InputError(f"{name} must be an array or a list of series, got {type(arrays).__name__}")
        series = np.asanyarray(arrays) if hasattr(arrays, "shape") else list(arrays)
        if getattr(series, "shape", None) == () or not len(series):
            raise InputError(f"{name} must hold at least one series")
        if np.isscalar(series[0]):
            hint = 'put a single series in a list, or search its windows with match="windows" or a length'
            raise InputError(f"{name} must hold several series, got numbers", hint)
        columns = like.columns if like else column_names(series[0])
        columns = columns or list(range(engine.as_series(series[0], f"{name}[0]", **_LENIENT).shape[1]))
        chosen = like.chosen if like else _channel_indexes(channels, columns)
        if column_names(series[0]):
            if channels is None and like is None:
                refuse_time_column(series, "drop it, name the columns to compare as channels, or pass arrays")
            series = [_frame_values(one, columns, chosen, f"{name}[{at}]") for at, one in enumerate(series)]
        if isinstance(series, np.ndarray) and series.ndim > 1:
            # Checking the first series for its shape, and then all the values at once, is much quicker.
            engine.as_series(series[0], f"{name}[0]", len(columns), **_LENIENT)
            values = engine.as_series(series.reshape(-1, len(columns)), name, **_LENIENT)
            offsets = np.arange(len(series) + 1) * series.shape[1]
        elif (
            _are_plain(series, len(columns))
            and not np.isinf(values := np.ascontiguousarray(np.concatenate(series))).any()
        ):
            offsets = np.cumsum([0, *map(len, series)])
        else:
            named = ((by_name(one, columns, f"{name}[{at}]"), f"{name}[{at}]") for at, one in enumerate(series))
            checked = [engine.as_series(one, label, len(columns), **_LENIENT) for one, label in named]
            values, offsets = np.concatenate(checked), np.cumsum([0, *map(len, checked)])
        limits.check(f"the number of rows in {name}", len(values), limits.ARRAY_ROWS)
        values = values if channels is None and len(chosen) == len(columns) else values.take(chosen, axis=1)
        if not gaps and np.isnan(values).any():
            row, channel = np.argwhere(np.isnan(values))[0]
            at = offsets.searchsorted(row, "right") - 1
            place = f"row {row - offsets[at]}, channel {chosen[channel]}"
            raise InputError(f"{name}[{at}] has NaN at {place}", "fill or drop that row")
        return cls(values, offsets, columns, chosen)

    def query(self, query: Any) -> Floats:
        """Check a query that has either the compared channels, in their order, or all the channels."""
        names = [self.columns[at] for at in self.chosen]
        if (own := column_names(query)) and set(names) <= set(own):
            query = np.column_stack([query[name] for name in names])
        elif len(names) < len(self.columns):
            query = engine.as_series(by_name(query, self.columns), "the query", gaps=True)
            query = query[:, self.chosen] if query.shape[1] == len(self.columns) else query
        return engine.as_query(by_name(query, names), len(names))

    def settings(self, match: str, radius: int | None, options: ArrayOptions) -> tuple[engine.Spec, engine.Options]:
        """Translate the options for the engine."""
        if unknown := options.keys() - ArrayOptions.__optional_keys__:
            raise InputError(f"unknown option {min(unknown)!r}")
        normalize, weights, scale = options.get("normalize", "none"), options.get("weights"), None
        if normalisation(normalize).uses_scale:
            deviations = np.ma.masked_invalid(self.values).std(axis=0).filled(0.0)
            scale = np.where(deviations > 0, deviations, 1.0)
        if isinstance(weights, Mapping):
            weights = weights_by_name(weights, [self.columns[at] for at in self.chosen])
        if radius is None and options.get("band") != "itakura":
            radius = engine.UNBOUNDED
        metric: dict[str, Any] = {name: value for name, value in options.items() if name in ("band", "slope", "p")}
        threads = options.get("threads")
        chosen = engine.Options(radius=radius, weights=weights, scale=scale, threads=threads, **metric)
        return engine.Spec(match, normalize), chosen._replace(with_stages=False)

    def part(self, spec: engine.Spec) -> engine.Part:
        """The candidates, whose positions are rows of `values`. No window has a NaN, and whole series skip them."""
        rows, values = np.flatnonzero(~np.isnan(self.values).any(axis=1)), self.values
        starts = rows.searchsorted(self.offsets)
        if len(rows) < len(values):
            values = values[rows]
            if spec.match == "windows":
                starts = np.append(starts, np.flatnonzero(np.diff(rows) > 1) + 1)
        starts = np.unique(starts)
        segment = engine.prepare(values, starts, spec)
        return engine.Part(lambda: segment, starts[:-1], starts[1:], rows[starts[:-1]])

    def matches(self, position: Ints, distance: Floats, length: int | None) -> list[Match]:
        """The windows of this length, or else the whole series, at these positions."""
        series = self.offsets.searchsorted(position, "right") - 1
        start = position - self.offsets[series] if length else np.zeros_like(series)
        end = start + (length or np.diff(self.offsets)[series]) - 1
        return list(map(Match, series.tolist(), start.tolist(), end.tolist(), distance.tolist()))


def _are_plain(series: Iterable[Any], channels: int) -> bool:
    """Whether all are float64 arrays of [length, channels]. A full check of each can slow `pairwise` by a fifth."""
    return all(
        type(one) is np.ndarray and one.dtype == float and one.shape[1:] == (channels,) and len(one) for one in series
    )


def _channel_indexes(channels: Any, columns: list[Any]) -> list[int]:
    if channels is None:
        return list(range(len(columns)))
    listed = as_list(channels)
    known = {at: at for at in range(len(columns))} | {name: at for at, name in enumerate(columns)}
    chosen = [known[channel] for channel in listed if np.isscalar(channel) and channel in known]
    if not chosen or len(set(chosen)) < len(listed):
        raise InputError(f"channels must name some of {columns}, each once, got {listed}")
    return chosen


def _frame_values(frame: Any, columns: list[Any], chosen: list[int], name: str) -> Any:
    """A data frame as an array of these columns. Those that are not chosen may hold anything, and become zeros."""
    own = set(column_names(frame) or ())
    if not {columns[at] for at in chosen} <= own or len(chosen) == len(columns) < len(own):
        return frame
    values = np.zeros((len(frame), len(columns)))
    for at in chosen:
        try:
            values[:, at : at + 1] = engine.as_series(frame[columns[at]], f"{name}[{columns[at]!r}]", 1, **_LENIENT)
        except InputError as error:
            raise type(error)(error.message, error.hint or "name the columns to compare as channels") from None
    return values


def as_records(arrays: Any) -> Any:
    """Where windows are compared, a single series need not be put in a list."""
    if hasattr(arrays, "shape"):
        is_ragged = len(arrays.shape) == 1 and len(arrays) and not np.isscalar(next(iter(arrays)))
        return [arrays] if len(arrays.shape) <= 2 and not is_ragged else arrays
    return [arrays] if isinstance(arrays, list | tuple) and arrays and np.isscalar(arrays[0]) else arrays


def _check_windows_fit(series: SeriesArrays, length: int) -> None:
    if (longest := np.diff(series.offsets).max()) < length:
        hint = "a series has the shape [length, channels]"
        raise InputError(f"no window of {length} rows fits, since the longest series has {longest}", hint)


def nearest(
    arrays: Any,
    query: Any,
    k: int | None = None,
    *,
    match: str = "series",
    radius: int | None = None,
    max_distance: float | None = None,
    overlap: float = 0.0,
    **options: Unpack[ArrayOptions],
) -> Rows[Match]:
    """Find the series, or the windows of them, that are nearest to a query by DTW.

    Args:
        arrays: A list of series, each [length, channels] or [length], whose lengths may differ, or an array whose
            first axis counts them. For windows, a single series will also do. A window that holds a NaN is left out,
            and a whole series is compared without its rows that hold one.
        query: A series of [length, channels].
        k: The number of matches. The default is 10, or all of them if `max_distance` is given.
        match: "series" to compare whole series, or "windows" to compare every window of the query's length.
        radius: As for `dtw`. A radius makes the search much faster.
        max_distance: Leave out the matches that are farther than this.
        overlap: The share of their rows that two matching windows may have in common.
        **options: `normalize`, `band`, `slope`, `p`, `weights`, `channels` and `threads`, as in `ArrayOptions`.

    Returns:
        The matches, best first. `series` is a position in `arrays`, and `start` and `end` are the first and last row.

    Raises:
        InputError: If an array or an option is not valid.
    """
    if match not in ("series", "windows"):
        raise InputError(f"match must be 'series' or 'windows', got {match!r}")
    # Against a query of one channel, each row of a wide matrix is a series.
    is_matrix = isinstance(arrays, np.ndarray) and arrays.ndim == 2 and arrays.shape[1] > 1
    if match == "windows" and not (
        is_matrix and options.get("channels") is None and engine.as_series(query, "the query").shape[1] == 1
    ):
        arrays = as_records(arrays)
    elif len(getattr(arrays, "shape", ())) == 2 and engine.as_series(query, "the query").shape[1] > 1:
        hint = 'to search within one series of [length, channels], pass match="windows"'
        raise InputError("each row of arrays is a series of one channel, but the query has several", hint)
    series = SeriesArrays.of(arrays, "arrays", options.get("channels"), gaps=True)
    values, (spec, chosen) = series.query(query), series.settings(match, radius, options)
    if length := len(values) if match == "windows" else None:
        _check_windows_fit(series, length)
    chosen = chosen._replace(
        k=k_or_default(k, max_distance, DEFAULT_MATCHES), max_distance=max_distance, overlap=overlap
    )
    found = engine.search([series.part(spec)], values, spec, chosen)
    return Rows(Match, series.matches(found.position, found.distance, length))


def _discover(
    find: Any, arrays: Any, length: int | None, radius: int | None, within_series: bool, options: Any, **limit: Any
) -> Rows[Discovery]:
    if length is None and any(isinstance(name, str) for name in column_names(arrays) or ()):
        hint = "give the length of the windows to compare, or pass an array if each row is a series"
        raise InputError("a data frame is one series, whose columns are its channels", hint)
    arrays = arrays if length is None else as_records(arrays)
    series = SeriesArrays.of(arrays, "arrays", options.get("channels"), gaps=True)
    if length is not None:
        _check_windows_fit(series, length := whole_number(length, "length", 1))
    spec, chosen = series.settings("windows" if length else "series", radius, options)
    found = find([series.part(spec)], length, spec, chosen._replace(**limit), series.offsets if within_series else None)
    located = partial(series.matches, distance=found.distance, length=length)
    pairs = zip(located(found.position), located(found.neighbour), strict=True)
    return Rows(Discovery, (Discovery(*own, neighbour) for own, neighbour in pairs))


def discords(
    arrays: Any,
    length: int | None = None,
    k: int = 3,
    *,
    radius: int | None = None,
    within_series: bool = False,
    **options: Unpack[ArrayOptions],
) -> Rows[Discovery]:
    """Find the most unusual windows or series: those that are farthest from their nearest neighbours by DTW.

    A window's neighbour shares no row with it, and the results share no rows with each other.

    Args:
        arrays: As for `nearest`. With a `length`, an array of two dimensions is one series of [length, channels].
        length: The number of rows in a window, or None to compare whole series.
        k: The number of discords.
        radius: As for `dtw`. A twentieth of the length is usual, and much faster than no radius.
        within_series: Seek a window's neighbour only in its own series.
        **options: `normalize`, `band`, `slope`, `p`, `weights`, `channels` and `threads`, as in `ArrayOptions`.

    Returns:
        The discords, farthest first, each with its `neighbour`.

    Raises:
        InputError: If an array or an option is not valid.
    """
    return _discover(engine.discords, arrays, length, radius, within_series, options, k=k)


def motifs(
    arrays: Any,
    length: int | None = None,
    k: int | None = None,
    *,
    radius: int | None = None,
    within_series: bool = False,
    max_distance: float | None = None,
    **options: Unpack[ArrayOptions],
) -> Rows[Discovery]:
    """Find what repeats: the closest pairs of windows or series by DTW. No row is in two of them.

    Args:
        arrays: As for `discords`.
        length: The number of rows in a window, or None to compare whole series.
        k: The number of pairs. The default is 3, or all of them if `max_distance` is given.
        radius: As for `dtw`. A twentieth of the length is usual, and much faster than no radius.
        within_series: Pair windows only with others of their own series.
        max_distance: Leave out the pairs that are farther apart than this.
        **options: `normalize`, `band`, `slope`, `p`, `weights`, `channels` and `threads`, as in `ArrayOptions`.

    Returns:
        The earlier member of each pair, closest first, with the later one as its `neighbour`.

    Raises:
        InputError: If an array or an option is not valid.
    """
    k = k_or_default(k, max_distance, DEFAULT_DISCOVERIES)
    return _discover(engine.motifs, arrays, length, radius, within_series, options, k=k, max_distance=max_distance)


def pairwise(xs: Any, ys: Any = None, radius: int | None = None, **options: Unpack[ArrayOptions]) -> Floats:
    """Compute the DTW distance from every series of one set to every series of another.

    Args:
        xs: A list of series, each [length, channels] or [length], whose lengths may differ, or an array whose first
            axis counts them.
        ys: More series with the same channels, or None to compare `xs` with each other.
        radius: As for `dtw`.
        **options: `normalize`, `band`, `slope`, `p`, `weights`, `channels` and `threads`, as in `ArrayOptions`.

    Returns:
        A matrix with `dtw(xs[i], ys[j])` at [i, j]. It has infinity where no path fits the band.

    Raises:
        InputError: If a series is empty or not finite, or an option is not valid.
    """
    series, rows = SeriesArrays.of(xs, "xs", options.get("channels")), None
    if ys is not None:
        others, rows = SeriesArrays.of(ys, "ys", options.get("channels"), like=series), len(series.offsets) - 1
        offsets = np.append(series.offsets, others.offsets[1:] + len(series.values))
        series = series._replace(values=np.concatenate([series.values, others.values]), offsets=offsets)
    return engine.distance_matrix(series.values, series.offsets, rows, *series.settings("series", radius, options))
