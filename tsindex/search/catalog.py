"""What the database knows of an index: its settings, its list of segments, and the changes that they lack.

A *version token* is a short text that identifies an index's contents as one transaction sees them. Its *stored part*
covers the segments and the table's catalog entries, and the rest covers the changes that wait for a refresh.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arguments import Columns, expressions, given_and_reset, names, whole_number
from tsindex.errors import InputError
from tsindex.postgres.catalog import read_definition
from tsindex.postgres.columns import Length, length_text
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Readings, Source, Span, spans_of

Scale = Sequence[float] | Mapping[str, float] | None

NO_CHANGES = "{0,0}"
"""The bookmark of an empty change log."""

_ONE_PERIOD = 2
"""The form of the result of `tsindex._pending_rows` in which one row holds the readings of many series."""


class SegmentEntry(NamedTuple):
    """One stored segment, as the catalog lists it.

    Attributes:
        generation: The number of the refresh that wrote it. Later generations override earlier ones.
        repeats: How many of its readings repeated a time, and were averaged.
        is_expiring: Whether it was cut to hold rows that retention will soon delete. Those are never merged.
        incomplete_rows: How many of its rows lack a value for some channel.
        coarse_bytes: The size of its coarse tier, or zero if it has none. If it has one, it is kept in pages.
        earlier_ids: Its ids before each time that `blanking.py` changed it, oldest first.
    """

    id: str
    generation: int
    repeats: int
    is_expiring: bool
    incomplete_rows: int
    coarse_bytes: int
    earlier_ids: list[str]

    @property
    def first_id(self) -> str:
        return self.earlier_ids[0] if self.earlier_ids else self.id


@dataclass(frozen=True)
class IndexState:
    """An index as one statement saw it. Times and lengths of time are in ticks.

    Attributes:
        width: The number of channels in each array, if the table holds arrays of two dimensions.
        match_given: Whether the user chose `match`, or left it at its default.
        scale: What the user fixed for each channel to be divided by.
        deviations: Each channel's deviation at the last measurement, or None if the segments cannot be used.
        measured_rows: The number of rows at that measurement, or None if the index awaits a rebuild.
        is_young: Whether those rows were so few that each search measures the deviations again.
        problem: Why the last refresh found that nothing can match.
        unseen: The spans of time in which the table may have changed without firing a trigger.
        unindexed: The spans of time in which the table has no B-tree.
        sees_all_rows: Whether the current role may read the segments. Under row security it may not.
    """

    name: str
    id: str
    watch: int
    source: Source
    series: list[str]
    time: str | None
    channels: list[str]
    width: int | None
    match: str
    match_given: bool
    normalize: str
    radius: int | None
    step: float | None
    max_gap: float | None
    scale: list[float] | None
    deviations: list[float] | None
    measured_rows: int | None
    is_young: bool
    problem: str | None
    segments: list[SegmentEntry]
    version_token: str | None
    unseen: list[list[int | None]]
    unindexed: list[list[int | None]]
    sees_all_rows: bool
    table_bytes: int

    @property
    def table_identity(self) -> tuple[str | None, ...]:
        """The table, time column and series columns, which together say what a key and a time refer to."""
        return self.source.sql["table"], self.time, *self.series

    @cached_property
    def entries(self) -> dict[str, SegmentEntry]:
        """Each segment by its id."""
        return {entry.id: entry for entry in self.segments}

    @cached_property
    def coarse_bytes(self) -> int:
        return sum(entry.coarse_bytes for entry in self.segments)

    @property
    def cached_ids(self) -> set[str]:
        """The ids under which a cache may hold something that is still of use."""
        return {one for entry in self.segments for one in (entry.id, *entry.earlier_ids)}

    @property
    def margin(self) -> int:
        """How many ticks a reading can lie from the start of its bucket, with room for rounding."""
        return 0 if self.step is None else ceil(self.step) + (1 if self.source.time_type.is_fractional else -1)

    @property
    def scanned_spans(self) -> list[Span] | None:
        """The spans of time that a search with pending changes must read by a scan, or None for the whole table."""
        return spans_of(self.unseen + self.unindexed, self.margin)


class PendingRows(NamedTuple):
    """Rows read from the table, with what the same statement saw of the change log.

    Attributes:
        bookmark: Stands for the pending changes that it saw. Only the server reads this (sql/27_bookmarks.sql).
        follows: Whether those include all of the bookmark that it started from, with no TRUNCATE since. If not,
            it has read no changed range.
    """

    version_token: str | None
    bookmark: str
    follows: bool
    readings: Readings


def sql_arguments(
    name: str,
    *,
    table: str,
    channels: Columns,
    series: str | Sequence[str] | None = None,
    time: str | None = None,
    match: str | None = None,
    normalize: str | None = None,
    radius: int | None = None,
    step: Length = None,
    max_gap: Length = None,
    scale: Scale = None,
    where: str | None = None,
    metric: str | None = None,
    value: str | None = None,
    time_unit: str | None = None,
    row_security: str | None = None,
) -> dict[str, Any]:
    """Convert the arguments of `Database.create_index` to those of `tsindex.create_index`, in plain JSON types."""
    return {
        "name": name,
        "table_name": table,
        "series": names(series),
        "time_column": time,
        "channels": names(channels),
        "match": match,
        "normalize": normalize,
        "radius": None if radius is None else whole_number(radius, "radius", 0),
        "step": length_text(step),
        "max_gap": length_text(max_gap),
        "scale": _scale_by_position(scale, names(channels)),
        "expressions": expressions(channels) or None,
        "where": where,
        "metric": metric,
        "value": value,
        "time_unit": time_unit,
        "row_security": row_security,
    }


def alter_arguments(current_channels: Sequence[str] = (), /, **settings: Any) -> dict[str, Any]:
    """Convert the settings of `Database.alter_index` to the arguments of `tsindex.alter_index`.

    Args:
        current_channels: The index's channels, to which a `scale` by name refers unless `channels` is given.
    """
    given, reset = given_and_reset("index", settings)
    if unknown := sorted(settings.keys() - sql_arguments.__annotations__.keys() | settings.keys() & {"name"}):
        raise InputError(f"unknown setting {unknown[0]!r}", "use those of create_index")
    required: dict[str, Any] = {"table": "", "channels": current_channels}
    every = sql_arguments("", **required | given)
    wanted = ["time_column" if setting == "time" else setting for setting in [*given, "expressions"]]
    changes = {setting: every[setting] for setting in wanted if every[setting] is not None}
    return changes | {"reset": reset}


def _scale_by_position(scale: Any, channels: list[str]) -> list[float] | None:
    if scale is None:
        return None
    if isinstance(scale, Mapping):
        if set(scale) != set(channels):
            raise InputError(f"scale must name each of the channels {channels}, got {list(scale)}")
        scale = [scale[channel] for channel in channels]
    numbers = list(scale) if np.iterable(scale) else [scale]
    if not all(isinstance(number, Real) and 0 < float(number) < np.inf for number in numbers):
        raise InputError(f"scale must be a positive number for each channel, got {scale!r}")
    return list(map(float, numbers))


def read_state(session: Session, name: str) -> IndexState:
    with session.guarded():
        found = read_definition(session, "search.catalog", name)
    watch, width = found["watch"], found["width"]
    columns: list[str] = watch["columns"]
    plain = ["name", "id", "width", "match", "match_given", "normalize", "radius", "scale", "version_token"]
    fields: dict[str, Any] = {field: found[field] for field in [*plain, "unseen", "unindexed"]}
    # A role under row security is not told what was measured.
    fields |= {field: found.get(field) for field in ["deviations", "measured_rows", "problem"]}
    return IndexState(
        **fields,
        watch=watch["id"],
        source=Source.of(found["source"], found["zone"]),
        series=watch["series"],
        time=watch["time_column"],
        channels=[f"{column}[{place + 1}]" for column in columns for place in range(width)] if width else columns,
        step=found["step_ticks"],
        max_gap=None if found["gap_ticks"] is None else float(found["gap_ticks"]),
        is_young=bool(found.get("is_young")),
        segments=[SegmentEntry(*segment) for segment in found.get("segments") or ()],
        sees_all_rows="segments" in found,
        table_bytes=found["table_bytes"],
    )


def version_token(session: Session, name: str) -> str | None:
    """The index's version token, or None if the current role may not use its segments."""
    token: str | None = session.value(query("search.catalog.version_token"), name)
    return token


def is_reshaped(session: Session, index: IndexState) -> bool:
    """Whether the index is over arrays, and their number of channels is no longer what it was in this state."""
    return index.time is None and session.value(query("search.catalog.width"), index.name) != index.width


def stored_part(token: str | None) -> str:
    return (token or "").rpartition("/")[0]


def with_nothing_pending(token: str) -> str:
    """The version token that the same segments have when no change waits for a refresh."""
    return f"{stored_part(token)}/"


def is_reusable(token: str) -> bool:
    """Whether the same version token, seen later, would mean the same rows. It would not if writes go unlogged."""
    return not token.startswith("!")


def read_pending(session: Session, index: IndexState, known: str | None, empty_from: int | None = None) -> PendingRows:
    """Read the scanned spans and the ranges of the changes after a bookmark or, given None, the whole table.

    It is one statement, so the rows belong to the version token at every isolation level.

    Args:
        empty_from: A tick from which on the table had no value as of the bookmark.
    """
    source = index.source
    scanned = "{" + ",".join(f"[{start},{stop})" for start, stop in index.scanned_spans or []) + "}"
    params = index.name, index.watch, source.sql_as_json, known, scanned, index.margin
    with session.guarded():
        rows = session.fetch(query("search.catalog.read_pending"), *params, limits.UNBUILT_TABLE_BYTES, empty_from)
    header = next(place for place, row in enumerate(rows) if row[1] is None)
    token, _, form, bookmark = rows.pop(header)
    if form == _ONE_PERIOD:
        readings = source.decode_period(rows[0], index.margin)
    else:
        readings = source.decode_rows(rows, index.margin)
    return PendingRows(token, bookmark.decode() if bookmark else NO_CHANGES, bool(form), readings)


def alter(session: Session, name: str, arguments: Mapping[str, Any]) -> None:
    session.fetch(query("search.catalog.alter"), name, json.dumps(arguments, ensure_ascii=False, default=str))


def retype(session: Session, name: str) -> None:
    """Give the index's own SQL function the types that the table now has."""
    session.fetch(query("search.catalog.retype"), name)


def refuse_repeats(session: Session, name: str) -> None:
    """Raise an error that names a time which occurs twice in a series."""
    session.fetch(query("search.catalog.refuse_repeats"), name)


def erase_if_dropped(session: Session, name: str) -> None:
    """Delete an index's copies of readings, and leave it unbuilt, if their table or column has been dropped."""
    with session.transaction():
        session.fetch(query("search.catalog.erase_if_dropped"), name)


def why_nothing_matches(session: Session, name: str, has_rows: bool) -> tuple[str, str] | None:
    """The cause and a hint for an index with no two rows in a stretch, or None if its table is merely empty."""
    cause, hint = session.fetch(query("search.catalog.why_nothing_matches"), name, has_rows)[0]
    return (cause, hint) if cause else None


def save_width(session: Session, index: IndexState) -> None:
    """Record the shape of the arrays from which the segments are about to be written."""
    session.fetch(query("search.catalog.save_width"), index.name, index.width)


def save_version(session: Session, index: IndexState, rows: int) -> None:
    """Give the index a new version, once its segments have been written."""
    session.fetch(
        query("search.catalog.save_version"), index.name, rows, index.source.time_type.kind, index.table_bytes
    )


def save_measurements(session: Session, name: str, deviations: list[float], spacing: float | None) -> None:
    session.fetch(query("search.catalog.save_measurements"), name, json.dumps(deviations), spacing)


def save_problem(session: Session, name: str, problem: str | None) -> None:
    session.fetch(query("search.catalog.save_problem"), name, problem)
