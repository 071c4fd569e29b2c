"""The simulation as a table. Its comment marks it as ours, so that no table of the user's is ever touched."""

import tempfile

from tsindex.database import Database, connect
from tsindex.demo.motorway import Motorway, simulate
from tsindex.errors import AlreadyExistsError
from tsindex.loading import tables

_MARK = "Simulated motorway traffic, made by tsindex.demo."


def load_readings(db: Database, table: str = "readings", motorway: Motorway | None = None) -> int:
    """Make the table (site, time, flow, speed), in place of an earlier one from this function. Gives its rows."""
    remove_readings(db, table)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file, db.session() as session, session.transaction():
        (motorway or simulate()).write_csv(file.name)
        rows = connect(session.connection).load(file.name, table)
        tables.set_comment(session, tables.find(session, table), _MARK)
    return rows


def remove_readings(db: Database, table: str = "readings") -> None:
    """Drop the simulated table, if there is one, with its indexes and models."""
    statuses = db.status()
    with db.session() as session:
        found = tables.find(session, table)
        if not found.exists:
            return
        if tables.comment(session, found) != _MARK:
            raise AlreadyExistsError(
                f"table {table!r} exists and is not the demo's", "rename it, or use another database"
            )
    for status in statuses:
        if status.table == found.quoted:
            drop = db.drop_index if status.kind == "index" else db.drop_model
            drop(status.name)
    with db.session() as session:
        tables.drop(session, found)
