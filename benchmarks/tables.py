"""A simulated table of any size, made inside the server, with rows in the order that sensors send them."""

import numpy as np

COLUMNS = {"table": "readings", "series": "site", "time": "time", "channels": ["flow", "speed"]}

_CREATE = "CREATE TABLE readings (site integer NOT NULL, time timestamp NOT NULL, flow float8, speed float8)"
_INSERT = """
INSERT INTO readings
SELECT site, timestamp '2024-01-01' + step * interval '5 min',
       300 + 200 * sin(step * pi() / 144 + site) + 60 * sin(step / (7.0 + site % 13)) + 30 * random(),
       60 + 15 * cos(step / (11.0 + site % 17)) + 5 * random()
FROM (SELECT n / $1::int8 AS step, (n % $1::int8)::integer AS site
      FROM (SELECT generate_series($2::int8, $3::int8) AS n) n) n
"""


def execute(db, statement, *params):
    with db.session() as session:
        return session.fetch(statement, *params)


def append(db, sites, first_step, steps):
    execute(db, _INSERT, sites, first_step * sites, (first_step + steps) * sites - 1)


def create(db, sites, steps):
    execute(db, _CREATE)
    append(db, sites, 0, steps)
    execute(db, "ALTER TABLE readings ADD PRIMARY KEY (site, time)")
    execute(db, "VACUUM ANALYZE readings")


def query(length):
    """A shape like the table's that is not in it."""
    step, noise = np.arange(length), np.random.default_rng(0).random((2, length))
    flow = 300 + 200 * np.sin(step * np.pi / 144 + 0.5) + 60 * np.sin(step / 9.5) + 30 * noise[0]
    return np.column_stack([flow, 60 + 15 * np.cos(step / 14.5) + 5 * noise[1]])


def copy_out(db, statement="COPY readings TO STDOUT (FORMAT binary)"):
    with db.session() as session, session.connection.cursor().copy(statement) as copy:
        for _ in copy:
            pass
