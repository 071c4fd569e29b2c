"""One search through each interface, with the Python call's arguments and results."""

import numpy as np
import psycopg
import sqlalchemy as sa


def engine(url, driver="psycopg", create=sa.create_engine, **options):
    return create(url.replace("postgresql://", f"postgresql+{driver}://"), poolclass=sa.NullPool, **options)


def sql_nearest(connection, index, query, *, typed=False, **options):
    """`tsindex.nearest`, or the index's own function, with every argument named."""
    options = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in options.items()}
    if options.get("exclude") is not None:
        options["exclude"] = [[None if part is None else str(part) for part in row[:3]] for row in options["exclude"]]
    named = "".join(f", {name} => %({name})s" for name in options)
    call = (
        f"{psycopg.sql.Identifier(index + '_nearest').as_string().replace('%', '%%')}("
        if typed
        else "nearest(%(index)s, "
    )
    arguments = {"index": index, "query": np.asarray(query, float).tolist(), **options}
    return connection.execute(f"SELECT * FROM tsindex.{call}%(query)s{named})", arguments).fetchall()
