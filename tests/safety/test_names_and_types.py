"""Names stay names, and keys, times and channels of each type keep their meaning."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import psycopg
import pytest
from psycopg.sql import SQL, Identifier, Literal
from safety.common import indexed
from table_scan import COLUMNS, CREATE, fill

import tsindex
from benchmarks.support import new_database

ODD = ['Mixed "Case"', "it's; -- /*", "100% %s %1$I", "$1 $$ $outer$", "{a,b} {0}", "a\\b\nc", "流量 ü 🚗", "a.b :c"]
# Words that the generated SQL uses for its own ends, and PostgreSQL for its.
TAKEN = ["keys", "firsts", "t", "r", "c", "key", "start", "stop", "new", "old", "found", "pending", "select", "NULL"]


def exercise(db, sql, table, key, time, channel, name, series):
    """Declare an index over a table with these names, write to it, and search it from Python and SQL."""
    relation, columns = Identifier(table, table), [Identifier(column) for column in (key, time, channel)]
    sql.execute(SQL("CREATE SCHEMA {}").format(Identifier(table)))
    sql.execute(SQL("CREATE TABLE {} ({} text, {} int, {} int)").format(relation, *columns))
    insert = SQL("INSERT INTO {} SELECT {}, i, i FROM generate_series({}, {}) i")
    sql.execute(insert.format(relation, series, 0, 120))
    index = db.create_index(name, table=relation.as_string(), series=key, time=time, channels=channel, match="windows")
    sql.execute(insert.format(relation, series, 121, 121))
    sql.execute(insert.format(relation, series, 122, 123))
    sql.execute(SQL("UPDATE {} SET {} = 500 WHERE {} = 122").format(relation, columns[2], columns[1]))
    sql.execute(SQL("DELETE FROM {} WHERE {} = 120").format(relation, columns[1]))
    assert sql.execute("SELECT count(*) FROM tsindex._changes WHERE keys IS NULL").fetchone() == (0,)
    for _ in range(2):
        assert index.nearest([119, 121, 500], 1, among=[series]) == [(series, 119, 122, 0)]
        index.refresh()
    for call in (
        SQL("tsindex.nearest({}, ").format(Literal(name)),
        Identifier("tsindex", f"{name}_nearest") + SQL("("),
    ):
        found = sql.execute(SQL("SELECT series, distance FROM {} '{{119,121,500}}', k => 1)").format(call))
        assert found.fetchall() == [(series, 0)]
    assert [(row.name, row.problem) for row in db.status()] == [(name, None)]
    db.drop_index(name)


@pytest.mark.parametrize("names", [ODD, TAKEN])
def test_any_legal_name_in_any_place(db, sql, names):
    for shift in range(len(names)):
        exercise(db, sql, *(names * 2)[shift : shift + 6])


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_in_another_encoding(server, encoding):
    with (
        new_database(server.url, f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0") as url,
        tsindex.connect(url) as db,
        psycopg.connect(url, autocommit=True, client_encoding="UTF8") as sql,
    ):
        db.install()
        exercise(db, sql, "straße", "où", "año", "débit", "índice", "Köln")


@pytest.mark.parametrize("channel", ["smallint", "bigint", "numeric(9, 3)", "real"])
def test_channel_types(db, sql, channel):
    index = indexed(db, sql)
    sql.execute(f"ALTER TABLE readings ALTER a TYPE {channel}")
    stored = sql.execute("SELECT a::float8, b FROM readings WHERE site = 'b' ORDER BY time").fetchall()
    for _ in range(2):
        assert list(map(tuple, index.stretch("b").values)) == stored
        index.refresh()


def test_a_key_of_many_types_at_once(db, sql):
    key = ('a", "b', -7, UUID(int=5), True, date(2024, 3, 4), datetime(2024, 3, 4, 5, tzinfo=UTC), Decimal("1.5"), "x")
    sql.execute("""CREATE TABLE t (k0 text COLLATE "C", k1 int2, k2 uuid, k3 bool, k4 date, k5 timestamptz, k6 numeric,
                                   k7 char(4) COLLATE "POSIX", time int, v int)""")
    insert = f"INSERT INTO t SELECT {'%s, ' * 8} i, i FROM generate_series(%s::int, %s) i"
    sql.execute(insert, [*key, 0, 120])
    series = [f"k{place}" for place in range(8)]
    index = db.create_index("i", table="t", series=series, time="time", channels="v", match="windows")
    sql.execute("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'")
    sql.execute(insert, [*key[:6], Decimal("1.500"), "x  ", 121, 121])
    # Rows that Python could not name, or place in time, are left out.
    sql.execute(insert, [*key[:4], "infinity", *key[5:], 0, 130])
    sql.execute(insert, [None, *key[1:], 0, 130])
    for _ in range(2):
        assert index.nearest([120, 121], k=None, max_distance=0) == [(key, 120, 121, 0)]
        assert index.stretch(key).end == 121
        index.refresh()
    with pytest.raises(tsindex.InputError, match="expected a series of type"):
        index.stretch((*key[:3], "maybe", *key[4:]))


def test_rows_without_a_usable_time_are_left_out_and_never_refused(db, sql):
    sql.execute(CREATE.replace("bigint", "timestamp"))
    fill(sql, np.random.default_rng(0), times=[datetime(2024, 1, 1, 0, minute) for minute in range(60)])
    index = db.create_index("i", **COLUMNS, match="windows")
    before = index.stretch("a").times
    for time in [None, "infinity", "-infinity", "0044-03-15 BC", "20240-01-01"]:
        sql.execute("INSERT INTO readings VALUES ('a', %s, 1, 1)", [time])
        assert index.stretch("a").times == before
    index.rebuild()
    assert index.stretch("a").times == before


@pytest.mark.parametrize("day", [date(2024, 3, 31), date(2024, 10, 27)])
def test_both_daylight_saving_changes(sql, day):
    zone, first = ZoneInfo("Europe/London"), datetime(day.year, day.month, day.day, tzinfo=UTC) - timedelta(hours=24)
    sql.execute("SET TimeZone = 'Europe/London'")
    sql.execute("CREATE TABLE t (time timestamptz, v int)")
    sql.execute("INSERT INTO t SELECT %s + i * interval '10 min', i FROM generate_series(0, 299) i", [first])
    own = tsindex.connect(sql)
    index = own.create_index("i", table="t", time="time", channels="v", match="windows")
    (match,) = index.nearest(range(135, 160), 1)
    assert (match.start.astimezone(UTC), match.distance) == (first + timedelta(minutes=1350), 0)
    assert match.end.tzinfo == zone
    # 01:30 is skipped on the first of these days and repeated on the second.
    for wall in (f"{day} 00:30", f"{day} 01:30", f"{day} 02:30"):
        assert [index.stretch(start=wall).values[0, 0]] == list(
            sql.execute("SELECT min(v) FROM t WHERE time >= %s", [wall]).fetchone()
        )
    twins = [index.stretch(start=first + timedelta(minutes=10 * row), length=3) for row in (144, 150)]
    assert index.nearest_many(twins) == [index.nearest(twin) for twin in twins]
    hourly = own.create_index("hourly", table="t", time="time", channels="v", match="windows", step="1 hour")
    assert hourly.stretch().values[:, 0].tolist() == [6 * hour + 2.5 for hour in range(50)]


def test_a_time_without_an_offset_is_refused_in_a_zone_that_python_lacks(sql):
    sql.execute("CREATE TABLE t AS SELECT to_timestamp(i * 3600) AS time, i AS v FROM generate_series(0, 30) i")
    sql.execute("SET TIME ZONE 5")
    index = tsindex.connect(sql).create_index("i", table="t", time="time", channels="v", match="windows")
    assert index.stretch(start="1970-01-01 08:00+05:00").values[0, 0] == 3
    with pytest.raises(tsindex.InputError, match="with an offset"):
        index.stretch(start="1970-01-01 08:00")
