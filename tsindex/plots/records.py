"""Reads the rows of matches for a picture, from an index or from plain arrays, and compares them as the search did."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsindex.arguments import names, whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError, NotFoundError
from tsindex.search import engine
from tsindex.search.filters import NoRowsError
from tsindex.search.in_memory import ArrayOptions, SeriesArrays, as_records
from tsindex.search.index import Index
from tsindex.search.options import check_options, weights_by_name
from tsindex.search.query import SearchOptions, as_query, channel_positions

_OPTIONS = [*SearchOptions.__annotations__, "k", "length", "within_series"]


class Records(ABC):
    """What was searched, with the options of that search.

    Attributes:
        channels: The names of all the channels.
        compared: The names of those that the search compared. The methods give these columns, in this order.
        normalize: The name of the search's normalisation.
    """

    channels: list[Any]
    compared: list[Any]
    normalize: str

    @abstractmethod
    def query(self, query: Any) -> Floats: ...

    @abstractmethod
    def rows_of(self, match: Any) -> Floats: ...

    @abstractmethod
    def record(self, series: Any, channel: Any) -> tuple[Any, Floats]:
        """The times and values of one channel of a series, from the option `since` to `until`. There may be none."""

    @abstractmethod
    def normalised(self, values: Floats) -> Floats: ...

    @abstractmethod
    def path(self, query: Floats, match: Floats) -> Ints:
        """The pairs of steps that the search's distance came from."""


def records_of(searched: Any, matches: list[Any], options: Mapping[str, Any]) -> Records:
    given = {name: value for name, value in options.items() if value is not None}
    return _IndexRecords(searched, given) if isinstance(searched, Index) else _ArrayRecords(searched, matches, given)


class _IndexRecords(Records):
    def __init__(self, index: Index, options: dict[str, Any]) -> None:
        check_options(options, _OPTIONS)
        self._index, self._options = index, options
        self.channels, self.normalize = index.channels, index.definition.normalize
        self.compared = names(options.get("channels")) or index.channels

    def query(self, query: Any) -> Floats:
        return as_query(query, self._index.definition, channel_positions(self._index.definition, self.compared))

    def rows_of(self, match: Any) -> Floats:
        try:
            return self._index.stretch(match, channels=self.compared).values
        except NotFoundError as error:
            raise NotFoundError(error.message, "if the search compared only some channels, pass those too") from None

    def record(self, series: Any, channel: Any) -> tuple[Any, Floats]:
        try:
            rows = self._index.stretch(series, self._options.get("since"), self._options.get("until"), channels=channel)
        except (NotFoundError, NoRowsError):
            return [], np.empty(0)
        return rows.times, rows.values[:, 0]

    def normalised(self, values: Floats) -> Floats:
        return self._index.normalised(values, channels=self.compared)

    def path(self, query: Floats, match: Floats) -> Ints:
        options = self._options
        metric = {name: options[name] for name in ("band", "slope", "p", "weights") if name in options}
        if isinstance(weights := metric.get("weights"), Mapping):
            metric["weights"] = weights_by_name(weights, self.compared)
        own_radius = self._index.definition.radius
        radius = engine.search_radius(len(query), own_radius, options.get("radius"), options.get("band"))
        return engine.align(self.normalised(query), self.normalised(match), radius, **metric).path


class _ArrayRecords(Records):
    def __init__(self, arrays: Any, matches: list[Any], options: dict[str, Any]) -> None:
        check_options(options, list(dict.fromkeys([*_OPTIONS, "match", *ArrayOptions.__annotations__])))
        # An array of two dimensions is one series, unless the matches show that each of its rows is one.
        arrays = arrays if any(match.series for match in matches) else as_records(arrays)
        self._series = SeriesArrays.of(arrays, "arrays", options.get("channels"), gaps=True)
        lengths = np.diff(self._series.offsets)
        for match in matches:
            if match.series not in range(len(lengths)) or match.end not in range(lengths[match.series]):
                raise InputError(f"the arrays have no rows {match.start} to {match.end} of series {match.series!r}")
        own: Any = {name: options[name] for name in options.keys() & ArrayOptions.__annotations__}
        self._spec, self._options = self._series.settings("series", options.get("radius"), own)
        self._radius, self.normalize = options.get("radius"), self._spec.normalize
        self._since = whole_number(options.get("since", 0), "since", 0)
        self._until = whole_number(options.get("until", lengths.max()), "until", 0)
        self.channels = self._series.columns
        self.compared = [self.channels[place] for place in self._series.chosen]

    def query(self, query: Any) -> Floats:
        return self._series.query(query)

    def rows_of(self, match: Any) -> Floats:
        values = self._values(match.series)[match.start : match.end + 1]
        return values[~np.isnan(values).any(axis=1)]

    def record(self, series: Any, channel: Any) -> tuple[Any, Floats]:
        values = self._values(series)[:, self.compared.index(channel)]
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[(rows >= self._since) & (rows <= self._until)]
        return rows, values[rows]

    def normalised(self, values: Floats) -> Floats:
        return engine.normalised(values, self._spec, self._options.scale)

    def path(self, query: Floats, match: Floats) -> Ints:
        metric = {name: getattr(self._options, name) for name in ("band", "slope", "p", "weights")}
        return engine.align(self.normalised(query), self.normalised(match), self._radius, **metric).path

    def _values(self, series: int) -> Floats:
        return self._series.values[self._series.offsets[series] : self._series.offsets[series + 1]]
