"""Frames and Parquet, and what a load does to a table that is already there."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas
import polars
import psycopg
import pytest

import tsindex
from tsindex import AlreadyExistsError, InputError, NotFoundError

DATA = {
    "Site": ["007", "", None],
    "time": [datetime(2024, 3, day) for day in (1, 2, 3)],
    "zoned": [datetime(2024, 3, day, tzinfo=UTC) for day in (1, 2, 3)],
    "flow": [1, -2, 2**62 + 1],
    "speed": [0.1 + 0.2, None, 1e-300],
    "beat": [[1.5, 2.0], [3.0], [4.0, 5.0]],
}


@pytest.fixture
def csv(tmp_path):
    def write(*rows, header="site,time,flow"):
        (tmp_path / "in.csv").write_text("\n".join([header, *rows]) + "\n")
        return tmp_path / "in.csv"

    return write


def flows(sql, table="t"):
    return [flow for (flow,) in sql.execute(f"SELECT flow FROM {table} ORDER BY 1")]


@pytest.mark.parametrize("kind", ["pandas", "polars", "lazy", "parquet"])
def test_typed_sources_keep_every_value(db, sql, tmp_path, kind):
    polars.DataFrame(DATA).write_parquet(parquet := tmp_path / "a [1]")
    makers = {"pandas": pandas.DataFrame, "polars": polars.DataFrame, "lazy": polars.LazyFrame}
    assert db.load(makers[kind](DATA) if kind in makers else parquet, "t") == 3
    types = ["text", "timestamp", "timestamptz", "bigint", "float8", "float8[]"]
    assert list(db.columns("t").items()) == list(zip(DATA, types, strict=True))
    assert sql.execute("TABLE t").fetchall() == list(zip(*DATA.values(), strict=True))


def test_pandas_habits(db, sql):
    frame = pandas.DataFrame({"time": ["2024-03-01 08:00"], 5: np.float32([0.1]), "id": pandas.Categorical(["12"])})
    db.load(frame.set_index("time"), "t")
    assert db.columns("t") == {"time": "timestamp", "5": "float8", "id": "text"}
    assert sql.execute("TABLE t").fetchall() == [(datetime(2024, 3, 1, 8), float(np.float32(0.1)), "12")]
    db.load(pandas.DataFrame({"x": [1, 2, 3]}).iloc[[2, 0]], "u")
    assert sql.execute("TABLE u").fetchall() == [(3,), (1,)]


def test_options_apply_to_frames(db, sql):
    frame = polars.DataFrame({"at": [86400, None], "id": [7, -999], "flow": [12.0, None]})
    sql.execute("CREATE TABLE t (at timestamptz, id text, flow int)")
    db.load(frame, "t", "append", time_format={"at": "unix"}, missing="-999")
    assert sql.execute("TABLE t").fetchall() == [(datetime(1970, 1, 2, tzinfo=UTC), "7", 12), (None, None, None)]
    with pytest.raises(InputError, match="column 'at' has '86400', which is not a time as '%Y%m%d'"):
        db.load(frame, "u", time_format={"at": "%Y%m%d"})
    db.load(frame, "u", unpivot="id")
    assert sql.execute("TABLE u").fetchall() == [("at", 7, 86400), ("flow", 7, 12)]


def test_text_that_only_starts_as_times(db, sql):
    db.load(polars.DataFrame({"x": ["2024-03-01"] * 5000 + ["soon"], "y": ["2024-03-01"] * 5000 + ["NA"]}), "t")
    assert db.columns("t") == {"x": "text", "y": "date"}
    assert sql.execute("TABLE t OFFSET 5000").fetchall() == [("soon", None)]


def test_a_numpy_matrix_in_each_row(db, sql):
    matrices = [None, np.arange(6.0).reshape(3, 2), np.ones((1, 2), int)]
    db.load(pandas.DataFrame({"id": range(3), "x": matrices}), "t")
    assert sql.execute("TABLE t").fetchall() == [(0, None), (1, [[0, 1], [2, 3], [4, 5]]), (2, [[1, 1]])]


def test_arrays_of_channels(db, sql):
    db.load(polars.DataFrame({"x": np.arange(4.0).reshape(1, 2, 2)}), "t")
    assert sql.execute("TABLE t").fetchall() == [([[0, 1], [2, 3]],)]


@pytest.mark.parametrize(
    ("source", "options", "error"),
    [
        ("absent.csv", {}, NotFoundError),
        (".", {}, InputError),
        ([1, 2], {}, InputError),
        (polars.DataFrame({"x": [{"a": 1}]}), {}, InputError),
        (polars.DataFrame({"x": [1]}), {"if_exists": "overwrite"}, InputError),
        (polars.DataFrame({"x": [1]}), {"sep": ";"}, InputError),
        (polars.DataFrame({"x": [1]}), {"text": ["y"]}, NotFoundError),
    ],
)
def test_bad_arguments(db, source, options, error):
    with pytest.raises(error):
        db.load(source, "t", **options)
    assert not db.columns("t")


def test_names_stay_names(db, sql, csv):
    sql.execute('CREATE SCHEMA "My data"')
    file = csv("a,2024-03-01,1", header='"x""; drop %s",{time},流量')
    for table in ['A "b" %s', "My data.T", "no.schema"]:
        db.load(file, table)
        assert db.load(file, table, "append", duplicates="skip") == 0
        assert list(db.columns(table)) == ['x"; drop %s', "{time}", "流量"]
    assert sql.execute('SELECT count(*) FROM "A ""b"" %s", "My data"."T", "no.schema"').fetchone() == (1,)


def test_rows_are_never_doubled_unasked(db, sql, csv):
    first = ["a,2024-03-01,1", "a,2024-03-02,"]
    db.load(csv(*first), "t")
    with pytest.raises(AlreadyExistsError, match="--if-exists"):
        db.load(csv("b,2024-03-01,2"), "t")
    overlapping = csv(first[1], "a,2024-03-03,3")
    with pytest.raises(AlreadyExistsError, match=r"1 of these 2 rows.*--duplicates"):
        db.load(overlapping, "t", "append")
    assert flows(sql) == [1, None]
    assert db.load(overlapping, "t", "append", duplicates="skip") == 1
    assert db.load(overlapping, "t", "append", duplicates="keep") == 2
    assert flows(sql) == [1, 3, 3, None, None]


def test_two_appends_of_one_file_at_once(db, sql, csv):
    db.load(csv("a,2024-03-01,0"), "t")
    file = csv(*(f"a,2024-03-02,{flow}" for flow in range(20_000)))
    with ThreadPoolExecutor(2) as pool:
        added = pool.map(lambda _: db.load(file, "t", "append", duplicates="skip"), range(2))
    assert sorted(added) == [0, 20_000]


def test_threads_load_their_own_frames(db, sql):
    def load(number):
        db.load(polars.DataFrame({"flow": [number] * 5000, "day": "2024-03-01"}), f"t{number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, range(8)))
    assert [flows(sql, f"t{number}") for number in range(8)] == [[number] * 5000 for number in range(8)]


def test_append_goes_by_the_tables_columns(db, sql, csv):
    sql.execute("CREATE TABLE t (id serial, site varchar(9), time date, flow int)")
    db.load(csv("12.0,1.10,2024-03-01", header="FLOW,site,time"), "t", "append")
    assert sql.execute("SELECT id, site, flow FROM t").fetchall() == [(1, "1.10", 12)]
    for row, complaint in ("a,2024-03-02,1.5", "'flow'.*1.5"), ("a,2024-03-02 08:00,1", "'time' is date"):
        with pytest.raises(InputError, match=complaint):
            db.load(csv(row), "t", "append")
    with pytest.raises(NotFoundError, match="no column 'speed'"):
        db.load(csv("a,1", header="site,speed"), "t", "append")
    assert db.load(csv(), "t", "append") == 0
    assert flows(sql) == [12]


def test_append_leaves_no_dates_for_the_server_to_guess(db, sql):
    sql.execute("CREATE TABLE t (time timestamp)")
    frame = polars.DataFrame({"time": ["03/04/2024 08:00"]})
    with pytest.raises(InputError, match="time_format"):
        db.load(frame, "t", "append")
    db.load(frame, "t", "append", time_format={"time": "%d/%m/%Y %H:%M"})
    assert sql.execute("SELECT time::text FROM t").fetchall() == [("2024-04-03 08:00:00",)]


def test_replace_keeps_an_index_working(db, sql, csv):
    db.load(csv("a,1,1", "b,1,5"), "t")
    index = db.create_index("i", table="t", series="site", time="time", channels="flow", normalize="none")
    for rows, nearest in (["c,1,2", "d,1,9"], ("c", 2)), (["7,1,0.5", "8,1,9"], ("7", 0.5)):
        db.load(csv(*rows), "t", "replace")
        assert [(match.series, match.distance) for match in index.nearest([0], k=1)] == [nearest]
    with pytest.raises(AlreadyExistsError, match="has an index or model"):
        db.load(csv("a,1", header="site,time"), "t", "replace")
    db.drop_index("i")
    db.load(csv("a,1", header="site,time"), "t", "replace")
    assert list(db.columns("t")) == ["site", "time"]


@pytest.mark.parametrize("if_exists", ["append", "replace"])
def test_a_failed_load_changes_nothing(db, sql, csv, if_exists):
    db.load(csv("a,1,1"), "t")
    with pytest.raises(InputError, match="'oops' in data row 20,001"):
        db.load(csv(*["b,2,2"] * 20_000, "b,3,oops"), "t", if_exists)
    assert flows(sql) == [1]


def test_the_callers_transaction_is_left_open(url, db, csv):
    with psycopg.connect(url) as connection:
        tsindex.connect(connection).load(csv("a,1,1"), "t")
        with pytest.raises(InputError):
            tsindex.connect(connection).load(csv("a,1,2.5"), "t", "append")
        assert flows(connection) == [1] and not db.columns("t")


@pytest.mark.parametrize("separator", [",", ";"])
def test_ctrl_c_loads_nothing(url, sql, tmp_path, separator):
    sql.execute("CREATE TABLE t (site text, flow bigint)")
    sql.execute(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END'"
    )
    sql.execute("CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()")
    (tmp_path / "t.csv").write_text(("site,flow\n" + "a,1\n" * 3_000_000).replace(",", separator))
    command = [sys.executable, "-m", "tsindex", "load", tmp_path / "t.csv", "--if-exists", "append"]
    with subprocess.Popen(command, env={**os.environ, "TSINDEX_DB": url}, stderr=subprocess.PIPE, text=True) as process:
        try:
            sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
            while process.poll() is None and not sql.execute(sleeping).rowcount:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert (process.wait(20), process.stderr.read().strip()) == (130, "error: interrupted")
        finally:
            process.kill()
    assert flows(sql) == []
