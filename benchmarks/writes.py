"""What an index and a model together add to writes, measured by pgbench on one connection."""

import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import tsindex
from benchmarks import tables
from benchmarks.support import print_table, private_server
from benchmarks.tables import COLUMNS, execute

_INSERT = """
INSERT INTO {table} SELECT site, timestamp '2025-01-01' + nextval('steps') * interval '1 second', 300, 60
FROM generate_series(1, {sites}) site, generate_series(1, {steps}) step
"""
_SINGLE = "INSERT INTO {table} VALUES (1, timestamp '2025-01-01' + nextval('steps') * interval '1 second', 300, 60)"
_UPDATE = "UPDATE {table} SET flow = flow + 1 WHERE site < {sites} AND time < '2024-01-02'"
_UPSERT = """
INSERT INTO {table} SELECT site, time, 300, 60
FROM (SELECT 1, timestamp '2025-01-01' + nextval('steps') * interval '1 second'
      UNION ALL SELECT site, timestamp '2024-01-01' + step * interval '5 min'
      FROM generate_series(0, {sites} - 1) site, generate_series(1, {steps}) step) given (site, time)
ON CONFLICT (site, time) DO UPDATE SET flow = 301
"""
_CASES = [
    ("an update of 10 series x 288 rows", _UPDATE, 10, 288, 20, "on"),
    ("an upsert of 1 new row and 1,000 old", _UPSERT, 10, 100, 20, "on"),
    ("1 row", _SINGLE, 1, 1, 2000, "on"),
    ("1 row, synchronous_commit off", _SINGLE, 1, 1, 4000, "off"),
    ("1,000 series x 1 row", _INSERT, 1000, 1, 50, "on"),
    ("100 series x 1,000 rows", _INSERT, 100, 1000, 2, "on"),
]


def _latency(cluster, script, transactions, synchronous):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "insert.sql")
        file.write_text(script)
        command = [cluster.programs / "pgbench", "-n", "-t", str(transactions), "-f", file, cluster.url]
        environment = os.environ | {"PGOPTIONS": f"-c synchronous_commit={synchronous}"}
        report = subprocess.check_output(command, env=environment, text=True)
    return 1e3 / float(re.search(r"tps = ([\d.]+)", report)[1])


def _partition(db, table):
    """Make a table the only partition of a new one, which takes its name."""
    execute(db, f"ALTER TABLE {table} RENAME TO {table}_all")
    execute(db, f"CREATE TABLE {table} (LIKE {table}_all INCLUDING ALL) PARTITION BY RANGE (time)")
    execute(db, f"ALTER TABLE {table} ATTACH PARTITION {table}_all FOR VALUES FROM (MINVALUE) TO (MAXVALUE)")


def rows(*, is_partitioned):
    with private_server() as cluster, tsindex.connect(cluster.url) as db:
        db.install()
        tables.create(db, 10, 300)
        execute(db, "CREATE TABLE plain (LIKE readings INCLUDING ALL)")
        execute(db, "INSERT INTO plain TABLE readings")
        for table in ("plain", "readings") if is_partitioned else ():
            _partition(db, table)
        execute(db, "CREATE SEQUENCE steps")
        db.create_index("index", **COLUMNS, match="windows")
        db.create_model("model", table="readings", series="site", time="time", target="flow", step="5 min")
        for name, script, sites, steps, *settings in _CASES:
            scripts = [script.format(table=table, sites=sites, steps=steps) for table in ("plain", "readings")]
            rounds = [[_latency(cluster, script, *settings) for script in scripts] for _ in range(7)]
            plain, watched = map(statistics.median, zip(*rounds, strict=True))
            yield name, plain, watched, f"{watched / plain - 1:.0%}"


if __name__ == "__main__":
    columns = ["Each transaction", "Plain, ms", "With an index and a model, ms", "Added"]
    both = zip(list(rows(is_partitioned=False)), rows(is_partitioned=True), strict=True)
    print_table("Writes", [*columns, "Added if the table is partitioned"], [(*own, other[-1]) for own, other in both])
