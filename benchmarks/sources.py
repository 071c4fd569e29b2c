"""Building and searching the same readings in each kind of source, and searching them as a tenant."""

import secrets

import numpy as np
import psycopg

import tsindex
from benchmarks.support import print_table, scratch_database, side_by_side

SITES, STEPS = 100, 5000
COLUMNS = {"series": "site", "time": "time", "match": "windows"}
PLAIN = f"""
    CREATE TABLE plain AS
    SELECT site, to_timestamp(300 * step) AS time,
           sum(random() - 0.5) OVER walk AS a, sum(random() - 0.5) OVER walk AS b
    FROM generate_series(1, {SITES}) site, generate_series(1, {STEPS}) step
    WINDOW walk AS (PARTITION BY site ORDER BY step)
"""
# Each has the statements that make its table from "plain", and its settings.
SOURCES = {
    "plain": ("SELECT", {}),
    "jsonb": (
        "CREATE TABLE jsonb AS SELECT site, time, jsonb_build_object('a', a, 'b', b) AS payload FROM plain",
        {"channels": {name: f"(payload ->> '{name}')::float8" for name in "ab"}},
    ),
    "narrow": (
        """CREATE TABLE narrow AS
           SELECT site, time, metric, value FROM plain, LATERAL (VALUES ('a', a), ('b', b)) m(metric, value)""",
        {"metric": "metric", "value": "value"},
    ),
    "epoch": (
        "CREATE TABLE epoch AS SELECT site, (extract(epoch FROM time) * 1000)::int8 AS time, a, b FROM plain",
        {"time_unit": "ms"},
    ),
    "partitioned": (
        "CREATE TABLE partitioned (LIKE plain) PARTITION BY RANGE (time);"
        + "".join(
            f"CREATE TABLE day_{day} PARTITION OF partitioned"
            f" FOR VALUES FROM (to_timestamp({day * 86400})) TO (to_timestamp({(day + 1) * 86400}));"
            for day in range(18)
        )
        + "INSERT INTO partitioned TABLE plain",
        {},
    ),
}
QUERY = np.random.default_rng(0).normal(scale=0.3, size=(64, 2)).cumsum(0)


def source_rows(db, sql):
    indexes = {}
    for name, (statements, settings) in SOURCES.items():
        sql.execute(f"{statements}; CREATE INDEX ON {name} (site, time); ANALYZE {name}")
        indexes[name] = db.create_index(name, table=name, **COLUMNS | {"channels": ["a", "b"]} | settings)
    builds = side_by_side(*(index.rebuild for index in indexes.values()))
    searches = side_by_side(*(lambda index=index: index.nearest(QUERY) for index in indexes.values()), repeats=21)
    for name, build, search in zip(SOURCES, builds, searches, strict=True):
        yield name, build, build / builds[0], search * 1e3, search / searches[0]


def tenant_rows(db, sql):
    role = f"tenant_{secrets.token_hex(4)}"
    index = db.create_index("own", table="plain", **COLUMNS, channels=["a", "b"], row_security="series")
    sql.execute(f"""CREATE ROLE {role}; GRANT USAGE ON SCHEMA tsindex TO {role}; CREATE TABLE members (site integer);
                    INSERT INTO members SELECT generate_series(1, {SITES}, 10);
                    GRANT SELECT ON plain, members TO {role}; ALTER TABLE plain ENABLE ROW LEVEL SECURITY""")
    among = list(range(1, SITES + 1, 10))
    for policy in ("site = ANY (ARRAY(TABLE members))", "site IN (TABLE members)"):
        sql.execute(f"CREATE POLICY own ON plain USING ({policy}); SET ROLE {role}")
        own, undeclared = (tsindex.connect(sql, threads=1).index(name) for name in ("own", "plain"))
        calls = [lambda each=each: each.nearest(QUERY) for each in (own, undeclared)]
        seconds = side_by_side(lambda: index.nearest(QUERY, among=among), *calls, repeats=11)
        yield policy, *(each * 1e3 for each in seconds)
        sql.execute("RESET ROLE; DROP POLICY own ON plain")
    sql.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


if __name__ == "__main__":
    with scratch_database() as db, psycopg.connect(db.url, autocommit=True) as sql:
        sql.execute(PLAIN)
        columns = ["Source", "Build, s", "Times plain", "Search, ms", "Times plain"]
        print_table(f"{SITES * STEPS:,} rows of two channels", columns, source_rows(db, sql))
        columns = ["Policy", "Owner, with among, ms", "Tenant, ms", "Without row_security, ms"]
        print_table("A tenth of the series", columns, tenant_rows(db, sql))
