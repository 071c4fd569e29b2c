"""After random writes, refreshes and changes of partitions, an index holds its table's rows, whatever their times."""

import numpy as np
import pytest
from modes import LONG

import tsindex

ROUNDS = 600 if LONG else 15
# How tick number n is written in each type, and a step of three ticks with the SQL for its buckets.
CLOCK = "date_bin('{}', time, '1970-01-01Z')"
TIMES = {
    "microseconds": ("timestamp", "timestamp '2100-01-01' + {} * interval '10 us'", "30 microseconds", CLOCK),
    "before 1970": ("timestamptz", "timestamptz 'epoch' + ({} - 40) * interval '1 hour'", "3 hours", CLOCK),
    "date": (
        "date",
        "date '1969-12-01' + {}",
        "3 days",
        "date '1970-01-01' + 3 * floor((time - '1970-01-01') / 3.0)::int",
    ),
    "fraction": ("float8", "({} - 40) / 8.0", 0.375, "floor(time / {0}) * {0}"),
    "numeric": ("numeric", "({} - 40) * 1.25", 3.75, "floor(time / {0}) * {0}"),
    "nanoseconds": ("bigint", "1700000000000000000 + {}", 3, "time / 3 * 3"),
}


@pytest.mark.parametrize("name", TIMES)
def test_random_writes_and_partitions(db, sql, name):
    (kind, spelling, step, bucket), rng = TIMES[name], np.random.default_rng(len(name))
    at, attached = spelling.format, set(range(4))
    bounds = [f"FOR VALUES FROM ({at(20 * part)}) TO ({at(20 * part + 20)})" for part in range(4)]
    sql.execute(
        f"SET TimeZone = 'America/St_Johns'; CREATE TABLE t (site int, time {kind}, v float8) PARTITION BY RANGE (time)"
    )
    for part in attached:
        sql.execute(f"CREATE TABLE p{part} PARTITION OF t {bounds[part]}")
    sql.execute("SELECT setseed(0.5)")
    sql.execute(f"INSERT INTO t SELECT s, {at('n')}, random() FROM generate_series(0, 9) s, generate_series(0, 79) n")
    columns = {"table": "t", "series": "site", "time": "time", "channels": "v", "match": "windows"}
    indexes = {
        "time": db.create_index("plain", **columns),
        bucket.format(step): db.create_index("step", **columns, step=step),
    }
    sql.execute("DELETE FROM t WHERE site > 1 OR random() < 0.4")

    def change():
        part, site = int(rng.integers(4)), rng.integers(2)
        first = 20 * part + int(rng.integers(20))
        last = min(first + int(rng.choice([0, 0, 6])), 20 * part + 19)
        table = "t" if part in attached and rng.random() < 0.5 else f"p{part}"
        where = f"WHERE site = {site} AND time BETWEEN {at(first)} AND {at(last)}"
        insert = f"INSERT INTO {table} SELECT {site}, {at('n')}, random() FROM generate_series({first}, {last}) n"
        choice = rng.integers(9)
        if choice == 0 and part in attached:
            attached.remove(part)
            return f"ALTER TABLE t DETACH PARTITION p{part}"
        if choice <= 2 and part not in attached:
            attached.add(part)
            return f"ALTER TABLE t ATTACH PARTITION p{part} {bounds[part]}"
        if choice == 3 and rng.random() < 0.3:
            attached.add(part)
            return f"DROP TABLE p{part}; CREATE TABLE p{part} PARTITION OF t {bounds[part]}; {insert}"
        return rng.choice([insert, insert, f"UPDATE {table} SET v = random() {where}", f"DELETE FROM {table} {where}"])

    for _ in range(ROUNDS):
        for _ in range(rng.integers(1, 4)):
            sql.execute(change())
        if rng.random() < 0.3:
            assert [row.error for row in db.refresh()] == [None, None]
        site = int(rng.integers(2))
        for time, index in indexes.items():
            rows = sql.execute(f"SELECT {time}, avg(v) FROM t WHERE site = {site} GROUP BY 1 ORDER BY 1").fetchall()
            if rows:
                stretch = index.stretch(site)
                assert stretch.times == [
                    row[0].astimezone(stretch.start.tzinfo) if kind == "timestamptz" else row[0] for row in rows
                ]
                assert stretch.values[:, 0] == pytest.approx([row[1] for row in rows])
            else:
                with pytest.raises(tsindex.NotFoundError):
                    index.stretch(site)
