"""Stores the simulation in a table. A comment marks the table as the demo's, so that no other is ever replaced."""

import tempfile

from tsindex.database import Database, connect
from tsindex.demo.motorway import Motorway, simulate
from tsindex.errors import AlreadyExistsError
from tsindex.loading import tables

_MARK = "Simulated motorway traffic, made by tsindex.demo."


def load_readings(db: Database, table: str = "readings", motorway: Motorway | None = None) -> int:
    """Make a table of (site, time, flow, speed), in place of any that this function made earlier.

    Args:
        db: The database.
        table: The table's name.
        motorway: The readings. The default is `simulate()`.

    Returns:
        The number of rows.

    Raises:
        AlreadyExistsError: If another table has that name.
    """
    remove_readings(db, table)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file, db.session() as session, session.transaction():
        (motorway or simulate()).write_csv(file.name)
        rows = connect(session.connection).load(file.name, table)
        tables.set_comment(session, tables.find(session, table), _MARK)
    return rows


def remove_readings(db: Database, table: str = "readings") -> None:
    """Drop the simulated table, if there is one, with its indexes and models.

    Args:
        db: The database.
        table: The table's name.

    Raises:
        AlreadyExistsError: If the table of that name is not the demo's.
    """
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
