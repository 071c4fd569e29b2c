"""The catalog of indexes, and the changes that their segments do not hold yet."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from tsindex import limits
from tsindex.arrays import Ints
from tsindex.postgres.format import read_definition
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import Readings, Source, Span, array_literal, look_up, spans_of


class Listed(NamedTuple):
    id: str
    generation: int
    repeats: int


@dataclass(frozen=True)
class IndexState:
    """An index as one statement saw it. Lengths of time are in ticks.

    `unseen` are the times at which the table may have changed without a trigger, and `unindexed` those with no B-tree.
    """

    name: str
    id: str
    watch: int
    source: Source
    series: list[str]
    time: str | None
    channels: list[str]
    match: str
    normalize: str
    radius: int | None
    step: float | None
    max_gap: float | None
    deviations: list[float] | None
    spacing: float | None
    segments: list[Listed]
    stamp: str | None
    unseen: list[list[int | None]]
    unindexed: list[list[int | None]]
    sees_all_rows: bool
    table_bytes: int

    @property
    def origin(self) -> tuple[str | None, ...]:
        return self.source.sql["table"], self.time, *self.series

    @property
    def margin(self) -> int:
        """How far a reading can lie from the start of its bucket, with room for rounding."""
        return 0 if self.step is None else ceil(self.step) + (1 if self.source.time_type.is_fractional else -1)

    @property
    def scanned_spans(self) -> list[Span] | None:
        """The times that a search with pending changes reads by a scan, or None for all."""
        return spans_of(self.unseen + self.unindexed, self.margin)


class Pending(NamedTuple):
    """Rows of the table, with the stamp and change tokens of the snapshot that they were read under."""

    stamp: str | None
    tokens: Ints
    everything_changed: bool
    readings: Readings


def stamp(session: Session, name: str) -> str | None:
    found: str | None = session.value(query("indexes.stamp"), name)
    return found


def expect_stamp(session: Session, name: str, expected: str) -> Callable[[], bool] | None:
    return session.expect(query("indexes.stamp"), name, expected)


def stored_part(stamp: str | None) -> str:
    """What a stamp says of the segments and the table's catalog, without the pending changes."""
    return (stamp or "").rpartition("/")[0]


def with_nothing_pending(stamp: str) -> str:
    return f"{stored_part(stamp)}/0 "


def is_reusable(stamp: str) -> bool:
    """Whether the same stamp, seen later, would mean the same rows."""
    return "!" not in (stamp[0], stamp[-1])


def state(session: Session, name: str) -> IndexState:
    with session.guarded():
        found = read_definition(session, "indexes", name)
    watch, width = found["watch"], found["width"]
    columns: list[str] = watch["columns"]
    return IndexState(
        **{
            field: found[field]
            for field in ("name", "id", "match", "normalize", "radius", "stamp", "unseen", "unindexed")
        },
        watch=watch["id"],
        source=Source.of(found["source"], found["zone"]),
        series=watch["series"],
        time=watch["time_column"],
        channels=[f"{column}[{place + 1}]" for column in columns for place in range(width)] if width else columns,
        step=found["step_ticks"],
        max_gap=None if found["gap_ticks"] is None else float(found["gap_ticks"]),
        deviations=found.get("deviations"),
        spacing=found.get("spacing"),
        segments=[Listed(*segment) for segment in found.get("segments") or ()],
        sees_all_rows="segments" in found,
        table_bytes=found["table_bytes"],
    )


def read_pending(session: Session, index: IndexState, known: Ints | None) -> Pending:
    """The scanned spans and the stretches of the changes not `known` or, given None, the whole table.

    It is one statement, so the rows belong to the stamp at every isolation level.
    """
    source = index.source
    if known is None:
        reading, params = source.statement("source.read_all"), ["{}"]
    else:
        spans = index.scanned_spans or []
        params = [array_literal(known), "{" + ",".join(f"[{start},{stop})" for start, stop in spans) + "}"]
        ranges = query("indexes.fresh_ranges").format(margin=index.margin, most_bytes=limits.UNBUILT_TABLE_BYTES)
        reading = source.statement("source.read_ranges", ranges=ranges, margin=index.margin)
        if spans:
            scans = source.statement("source.read_spans", spans=query("indexes.unseen_spans"), margin=index.margin)
            reading = f"{reading} UNION ALL {scans}"
    statement = query("indexes.with_stamp").format(reading=reading, padding=", ".join(["NULL"] * source.channels))
    with session.guarded():
        params = [index.name, str(index.watch), *params]
        rows = session.fetch(statement, *params) if known is None else look_up(session, statement, source.shape, params)
    header = next(place for place, row in enumerate(rows) if row[1] is None)
    seen, _, sweeping, packed, *_ = rows.pop(header)
    tokens = np.frombuffer(packed or b"", ">i8").astype(np.int64)
    return Pending(seen, tokens, sweeping > 0, source.decode(rows, index.margin))


def retype(session: Session, name: str) -> None:
    """Give the index's own SQL function the types that the table now has."""
    session.fetch(query("indexes.retype"), name)


def refuse_repeats(session: Session, name: str) -> None:
    """Raise an error that names a time which occurs twice in a series."""
    session.fetch(query("indexes.refuse_repeats"), name)


def finish(
    session: Session, index: IndexState, rows: int, deviations: list[float] | None, spacing: float | None
) -> None:
    """Give the index a new version, once its segments have been written."""
    time_kind = index.source.time_type.kind
    session.fetch(query("indexes.finish"), index.name, rows, deviations, spacing, time_kind, index.table_bytes)
