"""Creates the user's own tables, and fills them with COPY. The functions that write need a transaction."""

import selectors
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from tsindex.errors import AccessError, AlreadyExistsError, InputError, NotFoundError
from tsindex.loading.columns import NUMBER_TYPES, TIME_TYPES
from tsindex.loading.options import option
from tsindex.postgres.client import typed_error
from tsindex.postgres.session import Session, query

ColumnTypes = dict[str, str | None]
"""The type of each new column, or None for one that has no values and so suits any type."""

_NAME_BYTES = 63
_INCOMING, _COMPARED = "pg_temp.tsindex_incoming", "pg_temp.tsindex_compared"
# For each type, the other types whose values it can take.
_ALSO_HOLDS = {
    "float8": {"bigint", "numeric"},
    "numeric": {"bigint", "float8"},
    "timestamp": {"date"},
    "timestamptz": {"date", "timestamp"},
}


class TargetTable(NamedTuple):
    """A table that a load may write to, whether or not it exists yet."""

    name: str
    quoted: str
    exists: bool
    watched: bool  # An index or a model follows it.
    types: dict[str, str]

    def has_columns(self, names: Iterable[str]) -> bool:
        """Whether the table exists and has just these columns."""
        return self.exists and {self.column_for(name) for name in names} == self.types.keys()

    def column_for(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case."""
        alike = [name] if name in self.types else [own for own in self.types if own.lower() == name.lower()]
        return alike[0] if len(alike) == 1 else None

    def type_of(self, name: str) -> str | None:
        return self.types.get(self.column_for(name) or "")


def find(session: Session, name: str, if_exists: str = "append") -> TargetTable:
    """Look a table up by the name that the user gave. With `if_exists="fail"`, one that exists is an error."""
    _check_name("table", name)
    quoted, exists, watched = session.fetch(query("loading.tables.find"), name)[0]
    if exists and if_exists == "fail":
        raise AlreadyExistsError(f"table {name!r} already exists", f"set {option('if_exists')} to append or replace")
    return TargetTable(
        name, quoted, exists, watched, dict(session.fetch(query("loading.tables.columns"), quoted)) if exists else {}
    )


def write(
    session: Session, table: TargetTable, types: ColumnTypes, csv: Iterable[bytes], *, if_exists: str, duplicates: str
) -> int:
    """Create, replace or add to the table, and return the number of rows written."""
    if table.exists and if_exists == "append":
        return _append(session, table, types, csv, duplicates)
    if table.has_columns(types):
        # The table itself stays, and with it its indexes, models, grants and views.
        session.fetch(f"TRUNCATE {table.quoted}")
        _retype(session, table, types)
        return _copy(session, table.quoted, [table.column_for(name) or name for name in types], csv)
    if table.watched:
        raise AlreadyExistsError(
            f"table {table.name!r} has an index or model, and its columns ({', '.join(table.types)}) "
            f"are not the new ones ({', '.join(types)})",
            "drop those first, or load into another table",
        )
    if table.exists:
        drop(session, table)
    for name in types:
        _check_name("column", name)
    columns = ", ".join(f"{_quote(name)} {kind or 'float8'}" for name, kind in types.items())
    session.fetch(f"CREATE TABLE {table.quoted} ({columns})")
    return _copy(session, table.quoted, types, csv)


@contextmanager
def input_settings(session: Session, date_order: str | None) -> Iterator[None]:
    """Make PostgreSQL read dates in this order, and NULL in an array as NULL, whatever its own settings are.

    The transaction may be the caller's, so the settings are put back afterwards. After an error the rollback does that.
    """
    before = session.fetch(query("loading.tables.input_settings"))[0]
    session.fetch(query("loading.tables.set_input_settings"), date_order or before[0], "on")
    yield
    session.fetch(query("loading.tables.set_input_settings"), *before)


def drop(session: Session, table: TargetTable) -> None:
    session.fetch(f"DROP TABLE {table.quoted}")


def comment(session: Session, table: TargetTable) -> str | None:
    text: str | None = session.value("SELECT obj_description($1::text::regclass, 'pg_class')", table.quoted)
    return text


def set_comment(session: Session, table: TargetTable, text: str) -> None:
    session.fetch(f"COMMENT ON TABLE {table.quoted} IS {session.value('SELECT quote_literal($1::text)', text)}")


def _retype(session: Session, table: TargetTable, types: ColumnTypes) -> None:
    for name, new in types.items():
        old = table.type_of(name)
        # Keys that were A1 and are now 1 stay text for the index that knows them as text.
        if not _holds(old, new) and not (old == "text" and table.watched):
            column = _quote(table.column_for(name) or name)
            session.fetch(f"ALTER TABLE {table.quoted} ALTER {column} TYPE {new} USING NULL")


def _holds(old: str | None, new: str | None) -> bool:
    if new == "text" and old not in (*NUMBER_TYPES, *TIME_TYPES, "boolean"):
        return True  # PostgreSQL reads a type such as uuid from text.
    return new is None or new == old or new in _ALSO_HOLDS.get(old or "", ())


def _append(session: Session, table: TargetTable, types: ColumnTypes, csv: Iterable[bytes], duplicates: str) -> int:
    names = []
    for name, new in types.items():
        own, old = table.column_for(name), table.type_of(name)
        if own is None:
            raise NotFoundError(
                f"table {table.name!r} has no column {name!r}", f"its columns are {', '.join(table.types)}"
            )
        # PostgreSQL would drop a zone or a time of day, or guess at 03/04/2024. It refuses other misfits itself.
        if new in (*TIME_TYPES, "text") and old in TIME_TYPES and not _holds(old, new):
            hint = f"say how to read them with {option('time_format')}" if new == "text" else None
            raise InputError(f"column {own!r} is {old} in table {table.name!r}, but the new values are {new}", hint)
        names.append(own)
    session.fetch(query("loading.tables.take_turn"), table.quoted)
    if duplicates == "keep" or not session.value(f"SELECT EXISTS (SELECT FROM {table.quoted})"):
        return _copy(session, table.quoted, names, csv)

    columns = ", ".join(map(_quote, names))
    session.fetch(f"CREATE TABLE {_INCOMING} AS SELECT {columns} FROM {table.quoted} WITH NO DATA")
    rows = _copy(session, _INCOMING, names, csv)
    time = next((_quote(name) for name in names if table.types[name] in TIME_TYPES), None)
    nearby = query("loading.tables.nearby").format(time=time) if time else "true"
    repeats = 0
    if session.value(f"SELECT EXISTS (SELECT FROM {table.quoted} WHERE {nearby})"):
        if time:
            _refuse_revised_rows(session, table, names, time, nearby)
        statement = query("loading.tables.drop_repeats").format(columns=columns, table=table.quoted, nearby=nearby)
        repeats, example = session.fetch(statement)[0]
        if repeats and duplicates == "fail":
            raise AlreadyExistsError(
                f"table {table.name!r} already has {repeats:,} of these {rows:,} rows, such as {example[:80]!r}",
                f"set {option('duplicates')} to skip or keep",
            )
    session.fetch(f"INSERT INTO {table.quoted} ({columns}) OVERRIDING SYSTEM VALUE TABLE {_INCOMING}")
    session.fetch(f"DROP TABLE {_INCOMING}")
    return rows - int(repeats)


def _refuse_revised_rows(session: Session, table: TargetTable, names: list[str], time: str, nearby: str) -> None:
    """Refuse an export that overlaps the table and has revised some of those rows, which would then count twice.

    A table declares no key, so it is taken to be the labels, and as few of the numbers as tell apart the new rows and
    the latest stored ones. If only whole rows differ, as with events, none is a revision.
    """
    columns = ", ".join(map(_quote, names))
    session.fetch(
        query("loading.tables.compared_rows").format(columns=columns, table=table.quoted, time=time, nearby=nearby)
    )
    numbers = _measured_columns(session, table, [name for name in names if table.types[name] in NUMBER_TYPES])
    labels = [name for name in names if name not in numbers]
    for length in range(len(numbers)):
        key, rest = (", ".join(map(_quote, part)) for part in (labels + numbers[:length], numbers[length:]))
        is_key, revised, example = session.fetch(query("loading.tables.revisions").format(key=key, numbers=rest))[0]
        if is_key and revised:
            raise AlreadyExistsError(
                f"table {table.name!r} has other values for {revised:,} of these rows, such as {example[:80]!r}",
                f"delete its rows for those times first, or set {option('duplicates')} to keep both",
            )
        if is_key:
            break
    session.fetch(f"DROP TABLE {_COMPARED}")


def _measured_columns(session: Session, table: TargetTable, numbers: list[str]) -> list[str]:
    """Return the columns of numbers that are not labels. Those with the fewest values, which may be keys, come first.

    A number that all the new rows share is a label, as a site's is in a file of its own. A single row cannot show that,
    so then the stored rows must share one. But a table measures something, so if that leaves no column, the one that
    varies most in the stored rows is measured. Where an index or a model reads the table, a shared number that it does
    not tell series apart by, such as a price, is no label.
    """
    keys = _key_columns(session, table)
    counts = ", ".join(f"count(DISTINCT {_quote(name)})" for name in numbers)
    statement = f"SELECT count(*), ARRAY[{counts}]::bigint[] FROM {_COMPARED} WHERE tsindex_is_new = $1::boolean"
    (rows, new), (_, stored) = (session.fetch(statement, side)[0] for side in (True, False))
    may_be_label = [keys is None or name in keys for name in numbers]
    measured = [n for n, values in enumerate(new if rows > 1 else stored) if values != 1 or not may_be_label[n]]
    if not measured and max(stored, default=0) > 1:
        measured = [stored.index(max(stored))]
    return [numbers[place] for place in sorted(measured, key=lambda place: stored[place] + new[place])]


def _key_columns(session: Session, table: TargetTable) -> list[str] | None:
    """Return the columns by which the table's indexes and models choose rows, or None if this role can see none."""
    if not table.watched:
        return None
    with suppress(AccessError, NotFoundError), session.guarded():
        if rows := session.fetch(query("loading.tables.key_columns"), table.quoted):
            return [name for (names,) in rows for name in names]
    return None


def _copy(session: Session, table: str, names: Iterable[str], csv: Iterable[bytes]) -> int:
    connection = session.connection
    statement = f"COPY {table} ({', '.join(map(_quote, names))}) FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
    # A SQL_ASCII connection passes bytes through, and tsindex sends it UTF-8.
    encoding = "utf-8" if connection.info.encoding == "ascii" else connection.info.encoding
    try:
        with connection.cursor() as cursor, selectors.DefaultSelector() as socket:
            socket.register(connection.fileno(), selectors.EVENT_READ | selectors.EVENT_WRITE)
            with cursor.copy(statement.encode(encoding)) as copy:
                try:
                    for chunk in csv:
                        session.poll()
                        copy.write(chunk)
                        # libpq would hold in memory all that the server is not yet ready for.
                        while connection.pgconn.flush():
                            socket.select()
                except KeyboardInterrupt:
                    # Otherwise the server first works through every row that it has been sent.
                    connection.cancel_safe()
                    raise
            return cursor.rowcount
    except psycopg.Error as error:
        refusal = typed_error(error)
        if (place := error.diag.context or "").startswith("COPY") and ", column " in place:
            column = place.partition(", column ")[2].partition(":")[0]
            raise type(refusal)(f"column {column!r}: {refusal.message}", refusal.hint) from error
        if "row is too big" in refusal.message:
            raise type(refusal)(refusal.message, f"make a long table with {option('unpivot')}") from error
        raise refusal from error


def _check_name(kind: str, name: str) -> None:
    """Refuse a name that is not valid, or that PostgreSQL would silently cut short."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= _NAME_BYTES or "\0" in name:
        raise InputError(f"a {kind} name needs 1 to {_NAME_BYTES} bytes of text, got {name!r}")


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
