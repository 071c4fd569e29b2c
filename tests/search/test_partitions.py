"""Partitions that come and go cost their own span of time, not the table."""

import numpy as np
import pytest
from table_scan import COLUMNS, CREATE, assert_same, fill, scan

from tsindex import limits

QUERY = np.random.default_rng(9).normal(size=(7, 2))


@pytest.mark.parametrize("step", [None, 7])
def test_rotation_reads_and_rewrites_only_its_span(db, sql, monkeypatch, step):
    sql.execute(f"{CREATE} PARTITION BY RANGE (time)")
    sql.execute("CREATE TABLE p0 PARTITION OF readings FOR VALUES FROM (MINVALUE) TO (30)")
    sql.execute("CREATE TABLE p1 PARTITION OF readings FOR VALUES FROM (30) TO (900)")
    fill(sql, np.random.default_rng(0), times=range(900))
    index = db.create_index("i", **COLUMNS, match="windows", normalize="none", step=step, max_gap=8)
    stored = []
    assert index.definition.table_bytes > 2**17, "so reading the whole table would be refused"
    monkeypatch.setattr(limits, "UNBUILT_TABLE_BYTES", 2**17)
    insert = "INSERT INTO {} (site, time, a, b) SELECT s, generate_series({}, {}), random(), random() FROM sites".format
    sql.execute("CREATE VIEW sites(s) AS VALUES ('a'), ('z')")
    for statements in [
        [
            "CREATE TABLE p2 PARTITION OF readings FOR VALUES FROM (900) TO (950)",
            insert("readings", 900, 910),
            insert("p2", 911, 949),
            "UPDATE readings SET a = 0 WHERE time = 100",
        ],
        ["DROP TABLE p0", "UPDATE p2 SET b = 0"],
        [
            "CREATE TABLE p3 (b float8, a float8, time bigint, site text)",
            insert("p3", 950, 980),
            "ALTER TABLE readings ATTACH PARTITION p3 FOR VALUES FROM (950) TO (999)",
            "DELETE FROM p3 WHERE time = 960",
        ],
        ["ALTER TABLE readings DETACH PARTITION p2", "UPDATE p2 SET a = 1"],
        ["ALTER TABLE readings ATTACH PARTITION p2 FOR VALUES FROM (900) TO (950)"],
    ]:
        for statement in [*statements, None]:
            sql.execute(statement) if statement else index.refresh()
            expected = scan(sql, QUERY, 400, match="windows", step=step, max_gap=8)
            assert_same(index.nearest(QUERY, 400), expected)
        assert db.status()[0].problem is None
        stored.append(set(sql.execute("SELECT id FROM tsindex._segments")))
    # Dropping the oldest partition erases its rows, and puts the others in tiers. Later changes reach only the last.
    assert len(stored[1] & stored[-1]) >= 2
