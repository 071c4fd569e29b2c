"""Answering a search that was made in SQL, whose options and results are plain text and numbers.

`tsindex.nearest` hands its options over as one JSON object, so that a new option changes no function's arguments.
PostgreSQL parses the keys and times in it, so that they mean what they do elsewhere in SQL.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tsindex.arguments import key_text
from tsindex.errors import TsindexError
from tsindex.postgres.session import Host, Session, json_text, query
from tsindex.search import discovery
from tsindex.search.catalog import IndexState
from tsindex.search.options import check_options
from tsindex.search.query import Located, Search, SearchOptions, locate
from tsindex.search.snapshot import Snapshot, with_snapshot

# The kinds of key that Python and PostgreSQL read and write alike.
_PLAIN_KEYS = ((), ("text",), ("integer",), ("uuid",))
# JSON has no infinity or NaN, so PostgreSQL writes those as text.
_FLOAT_OPTIONS = ("max_distance", "slope", "p", "overlap")


class SqlAnswer(NamedTuple):
    """The fields of the SQL type `tsindex._answer`. Times are in ticks, for a time column of this `kind`.

    An `error` is its SQLSTATE, message and hint.
    """

    keys: list[str | None] | None = None
    firsts: list[float] | None = None
    lasts: list[float] | None = None
    distances: list[float] | None = None
    kind: str | None = None
    error: list[str] | None = None

    @classmethod
    def of_error(cls, error: TsindexError) -> "SqlAnswer":
        return cls(error=[error.sqlstate, error.message, error.hint or r"\df+ tsindex.* lists the arguments"])


def answer(host: Host, index_name: str, query_rows: list[Any] | None, options: Mapping[str, Any]) -> SqlAnswer:
    """Run a search whose `options` are the fields of the SQL type `tsindex._search_options`.

    If they also have `find`, which is "discords" or "motifs", there is no query, and each result is followed by its
    neighbour.
    """
    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: float(given[name]) for name in _FLOAT_OPTIONS if name in given}
    k, kind, window, within_series = (given.pop(name, None) for name in ("k", "find", "length", "within_series"))
    check_options(given, SearchOptions.__annotations__)

    def search(snapshot: Snapshot, session: Session) -> SqlAnswer:
        index = snapshot.index
        parsed = given | _parsed_filters(session, index, given)
        if kind is None:
            planned = Search(host, session, snapshot, k, parsed)
            [(length, (positions, distances, _))] = planned.run([query_rows])
        else:
            planned, pairs = discovery.find_pairs(host, session, snapshot, kind, window, k, bool(within_series), parsed)
            length, distances = window or 0, pairs.distance.repeat(2)
            positions = np.column_stack([pairs.position, pairs.neighbour]).ravel()
        return _as_answer(session, index, locate(planned.searchable.layout, positions, length), distances.tolist())

    return with_snapshot(host, index_name, search)


def _as_answer(session: Session, index: IndexState, located: Located, distances: list[float]) -> SqlAnswer:
    keys = _canonical_keys(session, index, [None if key is None else key_text(key) for key in located.keys])
    return SqlAnswer(keys, located.starts.tolist(), located.ends.tolist(), distances, index.source.time_type.kind)


def _parsed_filters(session: Session, index: IndexState, options: Mapping[str, Any]) -> dict[str, Any]:
    """Have PostgreSQL read the keys and times of the filters, with one statement for each."""
    excluded = [entry for entry in options.get("exclude", ()) if entry[0] is not None or not index.series]
    among = [key for key in options.get("among", ()) if key is not None]
    keys = _canonical_keys(session, index, [*(key for key, _, _ in excluded), *among])
    named = [(name, options.get(name)) for name in ("since", "until")]
    named += [pair for _, start, end in excluded for pair in (("start", start), ("end", end))]
    since, until, *times = _iso_times(session, index, named)
    return {
        "among": keys[len(excluded) :] if "among" in options else None,
        "since": since,
        "until": until,
        "exclude": list(zip(keys, times[::2], times[1::2], strict=False)),
    }


def _iso_times(session: Session, index: IndexState, named: list[tuple[str, str | None]]) -> list[str | None]:
    """Rewrite times, which may be such as 'yesterday', in ISO form. Each comes with its name for an error."""
    if all(time is None for _, time in named):
        return [None] * len(named)
    params = json_text(named), index.source.time_type.kind
    return [time for (time,) in session.fetch(query("search.requests.iso_times"), *params)]


def _canonical_keys(session: Session, index: IndexState, keys: list[str | None]) -> list[str | None]:
    """Write keys as PostgreSQL does."""
    if not keys or index.source.key_type.kinds in _PLAIN_KEYS:
        return keys
    params = index.name, json_text(keys)
    return [key for (key,) in session.fetch(query("search.requests.canonical_keys"), *params)]
