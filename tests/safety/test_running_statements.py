"""A search from inside a statement that is writing the table sees what a scan would see there."""

import psycopg
import pytest
from safety.common import indexed
from table_scan import CREATE

import tsindex

LOOK = """
CREATE TABLE seen (distance float8);
CREATE FUNCTION "look ""up"" here"() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO seen SELECT distance FROM tsindex.nearest('i', '{{999,999}}', 1);
    RETURN NEW;
END $$;
CREATE FUNCTION "look ""up"" now"() RETURNS float8 LANGUAGE sql AS $$
    INSERT INTO seen SELECT distance FROM tsindex.nearest('i', '{{999,999}}', 1) RETURNING 0
$$;
"""
TWO_ROWS = "INSERT INTO readings VALUES ('a', 60, 999, 999), ('a', 61, 0, 0)"
SEARCH = "SELECT distance FROM tsindex.nearest('i', '{{999,999}}', 1)"
HALVES = """ PARTITION BY RANGE (time); CREATE TABLE early PARTITION OF readings FOR VALUES FROM (0) TO (30);
             CREATE TABLE late PARTITION OF readings FOR VALUES FROM (30) TO (99)"""
AS_HYPERTABLE = "; SELECT create_hypertable('readings', by_range('time', 50))"


def trigger(event, kind=""):
    return f'CREATE {kind} TRIGGER look {event} EXECUTE FUNCTION "look ""up"" here"();'


DEFERRED = trigger("AFTER INSERT ON readings INITIALLY DEFERRED FOR EACH ROW", "CONSTRAINT")


def assert_sees_running_statements(sql):
    sql.execute(LOOK)
    part = sql.execute("SELECT tableoid::regclass::text FROM readings WHERE time = 59 LIMIT 1").fetchone()[0]
    calls_function = """INSERT INTO readings SELECT 'a', n, 999, CASE n WHEN 60 THEN 999 ELSE "look ""up"" now"() END
                         FROM generate_series(60, 61) n"""
    in_similar_schema = f"""CREATE SCHEMA my_tsindex; CREATE FUNCTION my_tsindex.look() RETURNS float8
                            LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen {SEARCH}; RETURN 0; END $$;"""
    # A write that ends, or fails, inside another must not hide that the other is still running.
    nests_writes = """CREATE FUNCTION nest() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO readings VALUES ('b', 60, 0, 0);
            BEGIN INSERT INTO readings VALUES ('b', 61, 0, 0); RAISE 'undone'; EXCEPTION WHEN OTHERS THEN END;
            RETURN NULL;
        END $$;
        CREATE TRIGGER a_nest AFTER INSERT ON readings FOR EACH ROW WHEN (NEW.a = 999) EXECUTE FUNCTION nest();"""
    after_insert = trigger("AFTER INSERT ON readings FOR EACH ROW WHEN (NEW.site = 'a')")
    for statements in [
        after_insert + TWO_ROWS,
        trigger("BEFORE INSERT ON readings FOR EACH ROW WHEN (NEW.time = 61)") + TWO_ROWS,
        trigger("AFTER UPDATE ON readings") + "UPDATE readings SET a = 999, b = 999 WHERE time = 5",
        trigger("AFTER UPDATE ON readings FOR EACH ROW") + f"UPDATE {part} SET a = 999, b = 999 WHERE time = 59",
        f"{DEFERRED} SET CONSTRAINTS ALL IMMEDIATE; {TWO_ROWS}",
        calls_function,
        in_similar_schema + calls_function.replace('"look ""up"" now"', "my_tsindex.look"),
        nests_writes + after_insert + TWO_ROWS,
    ]:
        print(statements)
        with sql.transaction(force_rollback=True):
            sql.execute(statements)
            assert sql.execute("SELECT max(distance) FROM seen").fetchone() == (0,)
    with sql.transaction(force_rollback=True):
        sql.execute(f"{TWO_ROWS}; {trigger('AFTER DELETE ON readings FOR EACH ROW')} {SEARCH}")
        sql.execute("DELETE FROM readings WHERE time >= 60")
        assert sql.execute("SELECT min(distance) > 1000 FROM seen").fetchone() == (True,)


@pytest.mark.parametrize("partitions", ["", HALVES], ids=["plain", "partitioned"])
def test_a_search_sees_the_rows_of_the_running_statement(db, sql, python_path, partitions):
    db.install(plpython=True, python_path=python_path)
    indexed(db, sql, CREATE + partitions)
    assert_sees_running_statements(sql)
    # Format 1 had no trigger that counts statements.
    sql.execute("DROP TRIGGER tsindex_1_count ON readings")
    sql.execute(trigger("AFTER INSERT ON readings FOR EACH ROW") + TWO_ROWS)
    assert sql.execute("TABLE seen").fetchall() == [(0,), (0,)]


def test_a_search_sees_the_rows_of_the_running_statement_in_a_hypertable(timescale_url, python_path):
    with tsindex.connect(timescale_url) as db, psycopg.connect(timescale_url, autocommit=True) as sql:
        db.install(plpython=True, python_path=python_path)
        indexed(db, sql, CREATE + AS_HYPERTABLE)
        assert_sees_running_statements(sql)


def test_only_a_search_that_may_see_unlogged_rows_reads_the_whole_table(db, sql, python_path):
    db.install(plpython=True, python_path=python_path)
    indexed(db, sql)
    sql.execute(LOOK + SEARCH)
    sql.execute("DO $$ import tsindex.limits; tsindex.limits.UNBUILT_TABLE_BYTES = 10_000 $$ LANGUAGE plpython3u")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="use a deferred constraint trigger"):
        sql.execute(f"{DEFERRED} SET CONSTRAINTS ALL IMMEDIATE; {TWO_ROWS}")
    sql.execute(DEFERRED + TWO_ROWS)
    assert sql.execute("TABLE seen").fetchall() == [(0,), (0,)]
    with sql.transaction():
        with pytest.raises(psycopg.errors.DivisionByZero), sql.transaction():
            sql.execute("UPDATE readings SET a = 1 / (time - 5)")
        # The statement's own rows are hidden from a search that it makes itself.
        moved = sql.execute(f"UPDATE readings SET a = ({SEARCH} WHERE time > 0), b = 0 WHERE time = 60 RETURNING a")
        assert moved.fetchall() == [(0,)]
        sql.execute('TRUNCATE seen; SELECT "look ""up"" now"()')
        assert sql.execute("TABLE seen").fetchone()[0] > 1000


def test_a_search_from_a_trigger_leaves_no_trace_of_rows_that_are_rolled_back(db, sql, python_path):
    db.install(plpython=True, python_path=python_path)
    indexed(db, sql)
    sql.execute(f"""UPDATE readings SET a = a + 1;
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', ({SEARCH}); END $$;
        CREATE TRIGGER look AFTER UPDATE ON readings FOR EACH ROW EXECUTE FUNCTION look()""")
    with pytest.raises(psycopg.errors.RaiseException):
        sql.execute("UPDATE readings SET a = 999, b = 999 WHERE time = 5")
    assert sql.execute(SEARCH).fetchone()[0] > 1000


@pytest.mark.parametrize("kind", ["plain", "partitioned", "hypertable"])
def test_every_kind_of_statement_is_counted_from_its_first_row_to_its_end(request, kind):
    url = request.getfixturevalue("timescale_url" if kind == "hypertable" else "url")
    with tsindex.connect(url) as db, psycopg.connect(url, autocommit=True) as sql:
        indexed(db, sql, CREATE + {"plain": "", "partitioned": HALVES, "hypertable": AS_HYPERTABLE}[kind])
        count = "current_setting('tsindex.unlogged_writes_1')::int"
        sql.execute(f"""
            CREATE TABLE sites AS SELECT DISTINCT site FROM readings; ALTER TABLE sites ADD PRIMARY KEY (site);
            ALTER TABLE readings ADD UNIQUE (site, time),
                ADD FOREIGN KEY (site) REFERENCES sites ON UPDATE CASCADE ON DELETE CASCADE;
            CREATE FUNCTION counted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                ASSERT {count} > 0; RETURN NULL;
            END $$;
            CREATE TRIGGER counted AFTER INSERT OR UPDATE OR DELETE ON readings FOR EACH ROW EXECUTE FUNCTION counted()
        """)
        merge = """MERGE INTO readings r USING generate_series(55, 75) n ON site = 'a' AND time = n
                   WHEN MATCHED AND n < 58 THEN DELETE WHEN MATCHED THEN UPDATE SET a = 0
                   WHEN NOT MATCHED THEN INSERT VALUES ('a', n, 0, 0)"""
        for statement in [
            "INSERT INTO readings VALUES ('a', 59, 0, 0), ('a', 60, 0, 0) ON CONFLICT (site, time) DO UPDATE SET a = 0",
            "WITH gone AS (DELETE FROM readings WHERE time = 9 RETURNING *), one AS (UPDATE readings SET a = 1 "
            "WHERE time = 8) INSERT INTO readings SELECT site, 80, a, b FROM gone",
            "UPDATE readings SET time = 49 - time WHERE time = 40",
            *[merge] * (sql.info.server_version >= 150000),
            "COPY readings FROM PROGRAM 'echo a,90,0,0' CSV",
            "UPDATE sites SET site = upper(site)",
            "DELETE FROM sites WHERE site < 'C'",
            "TRUNCATE readings",
        ]:
            with sql.transaction():
                sql.execute(statement)
                assert sql.execute(f"SELECT {count}").fetchone() == (0,), statement
