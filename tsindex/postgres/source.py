"""Reading a user's table into arrays.

Each column of each series arrives as one packed `bytea`, which is faster than COPY and needs no parsing.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import eq, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsindex.arguments import names
from tsindex.arrays import Floats, Ints
from tsindex.errors import TsindexError
from tsindex.postgres.columns import KeyType, Length, TimeType, length_text
from tsindex.postgres.session import Session, json_text, query

# A tick is a microsecond since 1970 for dates and timestamps, and the whole part of a numeric time. These bounds lie
# beyond every tick that a table can hold.
EARLIEST, LATEST = -(2**62), 2**62

Span = tuple[int, int]
"""The ticks from the first number up to the second, in every series."""

# This encloses a query whose result is part of a statement's text. No name in PostgreSQL can contain it.
_NESTED_QUERY = "\0"

# The classes of SQLSTATE for which tsindex._compile_expression gives a missing value.
_EXPRESSION_ERRORS = "22", "23", "P0"


class Ranges(NamedTuple):
    """Parts of series. Range i is the ticks of series `keys[i]` from `start[i]` up to, but not including, `stop[i]`."""

    keys: list[str]
    start: Ints
    stop: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> Self:
        keys, start, stop = (list(map(itemgetter(place), rows)) for place in range(3))
        return cls(keys, np.array(start, np.int64), np.array(stop, np.int64))

    def take(self, places: Ints) -> "Ranges":
        return Ranges([self.keys[place] for place in places.tolist()], self.start[places], self.stop[places])

    def widened(self, ticks: int) -> "Ranges":
        return Ranges(self.keys, self.start - ticks, self.stop + ticks)

    def joined(self, rows_in: Callable[["Ranges"], NDArray[Any]]) -> tuple["Ranges", Ints]:
        """Join the ranges of a series, which are together and in order, across the gaps in which `rows_in` finds none.

        Returns:
            The new ranges, and the place among these of the first part of each, followed by the number of these.
        """
        first = np.arange(len(self.keys) + 1)
        if len(set(self.keys)) == len(self.keys):
            return self, first
        before = np.flatnonzero(np.fromiter(map(eq, self.keys, self.keys[1:]), bool))
        gaps = Ranges(self.take(before).keys, self.stop[before], self.start[before + 1])
        first = np.delete(first, before[rows_in(gaps) == 0] + 1)
        return self.take(first[:-1])._replace(stop=self.stop[first[1:] - 1]), first

    def params(self) -> tuple[str, str, str]:
        """The parameters of the statement `source.given_ranges`."""
        return json_text(self.keys), array_literal(self.start), array_literal(self.stop)


class Readings(NamedTuple):
    """Rows of a table. Those of range i are `offsets[i]:offsets[i + 1]`, in order of time. A NULL value is NaN."""

    ranges: Ranges
    offsets: Ints
    times: NDArray[Any]
    values: Floats

    @property
    def owners(self) -> Ints:
        """The index of each row's range."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def where(self, keep: NDArray[np.bool_]) -> "Readings":
        """Keep only the rows for which `keep` is true."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return Readings(self.ranges, np.searchsorted(kept, self.offsets), self.times[kept], self.values[kept])

    def within(self, margin: int = 0) -> "Readings":
        """Leave out the rows that lie more than `margin` outside their range."""
        counts = np.diff(self.offsets)
        ticks = np.floor(self.times).astype(np.int64) if self.times.dtype.kind == "f" else self.times
        start, stop = np.repeat(self.ranges.start - margin, counts), np.repeat(self.ranges.stop + margin, counts)
        return self.where((ticks >= start) & (ticks < stop))


@dataclass(frozen=True)
class Source:
    """Some columns of a table. `sql` has the pieces of SQL that read them, as `tsindex._describe` gives them."""

    sql: dict[str, Any]
    key_type: KeyType
    time_type: TimeType

    @classmethod
    def of(cls, description: dict[str, Any], zone: str) -> Self:
        return cls(description, KeyType(tuple(description["key_kinds"])), TimeType(description["time_kind"], zone))

    @property
    def channels(self) -> int:
        return len(self.sql["channels"])

    @cached_property
    def sql_as_json(self) -> str:
        return json_text(self.sql)

    @property
    def shape(self) -> str:
        """The names and types of the columns that `decode` takes, as SQL."""
        return "key text, start int8, stop int8" + "".join(f", packed{c} bytea" for c in range(1 + self.channels))

    def statement(self, name: str, **more: object) -> str:
        """Fill in a statement of queries/source.sql with this table's pieces of SQL, and with `more`."""
        packed = [self.sql["time_bytes"], *(f"float8send(coalesce({value}, 'NaN'))" for value in self.sql["channels"])]
        columns = ", ".join(f"string_agg({value}, '')" for value in packed)
        found = ", ".join(f"packed{place}" for place in range(len(packed)))
        pieces: dict[str, Any] = {"columns": columns, "found_columns": found, "ranges": query("source.given_ranges")}
        pieces = self.sql | pieces | more
        return query(name).format_map(pieces | {"partition_filter": self._partition_filter(pieces)})

    def _partition_filter(self, pieces: dict[str, Any]) -> str:
        """Return the condition that spares a statement the partitions outside its ranges, for `look_up` to fill in."""
        if not self.sql["partitioned"]:
            return "true"
        if "spans" in pieces:
            pieces = pieces | {"ranges": f"(SELECT NULL::text, * FROM {pieces['spans']} span)"}
        return _NESTED_QUERY + query("source.partition_filter").format_map({"margin": 0} | pieces) + _NESTED_QUERY

    def decode(self, rows: Sequence[Sequence[Any]], margin: int = 0) -> Readings:
        """Unpack the result of `source.read_all`, `source.read_ranges` or `source.read_spans`."""
        offsets = np.append(0, np.cumsum([len(row[3] or b"") for row in rows], dtype=np.int64) // 8)
        packed = (b"".join(filter(None, map(itemgetter(place), rows))) for place in range(3, 4 + self.channels))
        times = self.time_type.decode(next(packed))
        values = np.empty((len(times), self.channels))
        for channel, column in enumerate(packed):
            values[:, channel] = np.frombuffer(column, ">f8")
        return self._in_order(Readings(Ranges.of(rows), offsets, times, values), margin)

    def decode_rows(self, rows: Sequence[Sequence[Any]], margin: int) -> Readings:
        """Unpack the ranges that `tsindex._pending_rows` gives."""
        packed = [row[3] or b"" for row in rows]
        offsets = np.append(0, np.cumsum(np.fromiter(map(len, packed), np.int64)) // (8 + 8 * self.channels))
        return self._in_order(Readings(Ranges.of(rows), offsets, *self._unpack(b"".join(packed))), margin)

    def decode_period(self, row: Sequence[Any], margin: int) -> Readings:
        """Unpack its other form: one range of ticks, with the series of each reading."""
        (keys, order, offsets), (times, values) = _grouped_keys(row[0] or "[]"), self._unpack(row[3] or b"")
        ranges = Ranges(keys, np.full(len(keys), row[1]), np.full(len(keys), row[2]))
        return self._in_order(Readings(ranges, offsets, times[order], values.take(order, axis=0)), margin)

    def _unpack(self, packed: bytes) -> tuple[NDArray[Any], Floats]:
        """The times and values of readings in which each time is followed by its channels."""
        cells = np.frombuffer(packed, ">f8").reshape(-1, 1 + self.channels)
        return self.time_type.decode(cells[:, 0].tobytes()), cells[:, 1:].astype(float, "C")

    def _in_order(self, readings: Readings, margin: int) -> Readings:
        _, offsets, times, values = readings
        # Rows mostly arrive in order, and sorting in the server would cost more than the rest of the read.
        falls = np.flatnonzero(times[1:] < times[:-1]) + 1
        if (offsets[offsets.searchsorted(falls)] != falls).any():
            order = np.lexsort((times, readings.owners))
            readings = readings._replace(times=times[order], values=values[order])
        return readings.within(margin) if self.time_type.is_fractional else readings


@lru_cache(maxsize=4)
def _grouped_keys(listed: str) -> tuple[list[str], Ints, Ints]:
    """The distinct keys of a JSON array, an order that groups its elements by them, and the offsets of the groups.

    A steady writer sends the same series in the same order each time, so the result is kept. Do not change it.
    """
    keys = json.loads(listed)
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    owners = np.fromiter(map(places.__getitem__, keys), np.int64, len(keys))
    return list(places), owners.argsort(kind="stable"), np.append(0, np.bincount(owners).cumsum())


def spans_of(bounds: Sequence[Sequence[int | None]], margin: int = 0) -> list[Span] | None:
    """Join pairs of bounds, widened by `margin`, into disjoint spans. Give None if one of them covers all of time."""
    spans: list[Span] = []
    if any(start is None and stop is None for start, stop in bounds):
        return None
    for start, stop in sorted(
        (EARLIEST if start is None else start - margin, LATEST if stop is None else stop + margin)
        for start, stop in bounds
    ):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(stop, spans[-1][1])
        else:
            spans.append((start, stop))
    return spans


def array_literal(numbers: Ints) -> str:
    """Write an array as SQL text, which for long arrays is far quicker than the driver's adapter."""
    return "{" + ",".join(map(str, numbers.tolist())) + "}"


def describe(
    session: Session,
    table: str,
    series: str | Sequence[str] | None,
    time: str,
    columns: Sequence[str],
    where: str | None = None,
    time_unit: str | None = None,
) -> Source:
    """Describe a table that no index or model need follow."""
    params = table, names(series), time, list(columns), where, time_unit
    return Source.of(*session.fetch(query("source.describe"), *params)[0])


def table_bytes(session: Session, source: Source) -> int:
    return int(session.value(query("source.table_bytes"), source.sql["table"]) or 0)


def look_up(session: Session, statement: str, shape: str, params: Sequence[str]) -> list[tuple[Any, ...]]:
    """Run a statement over ranges, which has up to five parameters and gives the columns listed in `shape`."""
    return session.fetch(query("source.look_up").format(shape=shape), statement.split(_NESTED_QUERY), list(params))


def read(session: Session, source: Source, ranges: Ranges | None = None, margin: int = 0) -> Readings:
    """Read `ranges`, and `margin` ticks on either side, through the B-tree. With no ranges, scan the whole table."""
    # Catching an expression's errors row by row more than doubles the time, and few reads meet a row that fails.
    if unguarded := source.sql["unguarded_rows"]:
        try:
            with session.guarded():
                quick = replace(source, sql=source.sql | {"rows": unguarded, "unguarded_rows": None})
                return read(session, quick, ranges, margin)
        except TsindexError as error:
            if not error.sqlstate.startswith(_EXPRESSION_ERRORS):
                raise
    if ranges is None:
        return source.decode(session.fetch(source.statement("source.read_all")))
    rows = look_up(session, source.statement("source.read_ranges", margin=margin), source.shape, ranges.params())
    return source.decode(rows, margin)


def scan(session: Session, source: Source, span: Span) -> Readings:
    """Read every series in a span of ticks. This needs no B-tree."""
    statement = source.statement("source.read_spans", spans=query("source.given_span"), margin=0)
    return source.decode(look_up(session, statement, source.shape, list(map(str, span))))


def be_impatient(session: Session) -> None:
    """For the rest of the transaction, fail sooner than wait for a lock or see only some rows."""
    session.fetch(query("source.be_impatient"))


def step_of(session: Session, source: Source, step: Length) -> tuple[float, int]:
    """A step's nominal length in ticks, and its number of calendar months or 0."""
    ticks, months = session.value(query("source.step"), length_text(step), source.time_type.kind)
    return ticks, int(months)


def survey(session: Session, source: Source) -> tuple[Ranges, Ints]:
    """The extent of every series, and its number of rows."""
    rows = session.fetch(source.statement("source.survey_all"))
    return Ranges.of(rows), np.array([row[3] for row in rows], np.int64)


def keys_between(session: Session, source: Source, span: Span) -> list[str]:
    """The series that have rows in a span of ticks."""
    return [key for (key,) in session.fetch(source.statement("source.keys_between"), *span)]


def count(session: Session, source: Source, ranges: Ranges) -> Ints:
    """The number of the table's rows in each range."""
    rows = look_up(session, source.statement("source.count_ranges"), "count int8", ranges.params())
    return np.array([row[0] for row in rows], np.int64)


def batches(
    session: Session, source: Source, ranges: Ranges, most: int, counts: Ints | None = None
) -> Iterator[Ranges]:
    """Cut and group `ranges`, in order, into batches of no more than about `most` rows, given each range's `counts`."""
    if counts is None:
        counts = count(session, source, ranges)
    first, held = 0, 0
    for place, rows in enumerate(counts.tolist()):
        if held + rows > most and place > first:
            yield ranges.take(np.arange(first, place))
            first, held = place, 0
        held += rows
        start, stop = (int(ranges.start[place]), int(ranges.stop[place])) if rows > most else (0, 0)
        if stop - start > 1:
            parts = min(rows * 5 // 4 // most + 1, stop - start)
            cuts = np.array([start + (stop - start) * part // parts for part in range(parts + 1)], np.int64)
            yield from batches(session, source, Ranges([ranges.keys[place]] * parts, cuts[:-1], cuts[1:]), most)
            first, held = place + 1, 0
    if first < len(counts):
        yield ranges.take(np.arange(first, len(counts)))
