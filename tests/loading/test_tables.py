"""Frames and Parquet, and what a load does to a table that is already there."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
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


@pytest.fixture(params=["pandas", "polars", "parquet"])
def converted(request, tmp_path):
    def convert(**columns):
        frame = pandas.DataFrame(columns)
        frame.to_parquet(tmp_path / "in.parquet")
        if request.param == "polars":
            return polars.from_pandas(frame)
        return frame if request.param == "pandas" else tmp_path / "in.parquet"

    return convert


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_and_durations_in_every_unit(db, sql, converted, unit):
    lengths = [timedelta(days=400, seconds=1), timedelta(minutes=-5), None]
    zoned = pandas.to_datetime(DATA["zoned"]).tz_convert("Europe/Paris").as_unit(unit)
    db.load(
        converted(zoned=zoned, length=pandas.to_timedelta(lengths).as_unit(unit), site=pandas.Categorical(list("aba"))),
        "t",
    )
    assert db.columns("t") == {"zoned": "timestamptz", "length": "interval", "site": "text"}
    assert sql.execute("TABLE t").fetchall() == list(zip(DATA["zoned"], lengths, "aba", strict=True))


@pytest.mark.parametrize("start", [pandas.Timestamp(0), pandas.Timestamp(0, tz="Asia/Tokyo"), pandas.Timedelta(0)])
def test_nanoseconds_are_rounded_only_if_times_stay_apart(db, sql, converted, start):
    seconds = np.arange(5000) * 10**9
    with pytest.raises(InputError, match="data rows 1 and 5,001"):
        db.load(converted(time=start + pandas.to_timedelta([*seconds, 100])), "t")
    db.load(converted(time=start + pandas.to_timedelta([*seconds, 900])), "t")
    assert sql.execute("SELECT count(DISTINCT time) FROM t").fetchone() == (5001,)


def test_periods_begin_on_their_first_day(db, sql, tmp_path):
    months = pandas.Series([1.5, 2.5], pandas.PeriodIndex(["2024-01", None], freq="M", name="month"))
    months.to_frame("value").reset_index().to_parquet(tmp_path / "in.parquet")
    for source in months, tmp_path / "in.parquet":
        db.load(source, "t", "replace")
        assert sql.execute("TABLE t").fetchall() == [(date(2024, 1, 1), 1.5), (None, 2.5)]


def test_columns_of_python_objects(db, sql):
    columns = {"long": [10**20, 10**20 + 1], "mixed": [2**60 + 1, 0.5], "id": [7, "a"], "uuid": [UUID(int=1), None]}
    db.load(pandas.DataFrame(columns, dtype=object), "t")
    assert sql.execute("TABLE t").fetchall() == [
        (10**20, 2**60 + 1, "7", UUID(int=1)),
        (10**20 + 1, Decimal("0.5"), "a", None),
    ]
    with pytest.raises(InputError, match="but none on"):
        db.load(pandas.DataFrame({"time": [DATA["time"][0], DATA["zoned"][0]]}), "u")


def test_what_duckdb_writes(db, sql, tmp_path):
    relation = duckdb.sql(f"SELECT INTERVAL '2 days 90 seconds' a, 1.25 b, '{UUID(int=1)}'::uuid c, TIME '08:00' d")
    relation.write_parquet(str(tmp_path / "in.parquet"))
    db.load(tmp_path / "in.parquet", "t")
    db.load(relation, "t", "append", duplicates="keep")
    assert sql.execute("TABLE t").fetchall() == relation.fetchall() * 2


def test_long_numbers_are_not_rounded_into_a_column_of_floats(db, sql, csv):
    db.load(csv("a,1,0.5"), "t")
    for arguments in {"if_exists": "append"}, {"if_exists": "replace"}:
        with pytest.raises(InputError, match="'flow' has 9007199254740993, which a column of floats would round"):
            db.load(csv("a,2,9007199254740993"), "t", **arguments)
    with pytest.raises(InputError, match="would round"):
        db.load(polars.DataFrame({"time": [1], "a": [2**53 + 1], "b": [0.5]}), "u", unpivot="time")
    assert db.load(csv("a,2,1700000000000000"), "t", "append") == 1


def test_numpy_arrays(db, sql):
    def loaded(source, **options):
        db.load(source, "t", "replace", **options)
        return list(db.columns("t")), sql.execute("TABLE t").fetchall()

    assert loaded(np.array([1.5, np.nan])) == (["time", "value"], [(0, 1.5), (1, None)])
    assert loaded(np.array([[1, 2]]), columns=["a", "b"]) == (["time", "a", "b"], [(0, 1, 2)])
    names = ["series", "time", "channel_0", "channel_1"]
    assert loaded(np.arange(4.0).reshape(2, 1, 2)) == (names, [(0, 0, 0, 1), (1, 0, 2, 3)])
    ragged = [np.ma.masked_equal([5, -1], -1), np.array([7])]
    assert loaded(ragged) == (["series", "time", "value"], [(0, 0, 5), (0, 1, None), (1, 0, 7)])
    for wrong in np.ones((1, 1, 1, 1)), [np.ones((2, 2)), np.ones((2, 3))], np.array(["a"]):
        with pytest.raises(InputError, match="expected numbers of shape"):
            db.load(wrong, "u")
    with pytest.raises(InputError, match="count from 0"):
        db.load([np.array([8])], "t", "append")


def test_a_database_with_old_settings(url, sql, csv):
    name = f"{sql.info.dbname}_ascii"
    sql.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    try:
        old = psycopg.conninfo.make_conninfo(url, dbname=name, options="-c array_nulls=off")
        with tsindex.connect(old) as own, psycopg.connect(old, autocommit=True) as lent:
            for db in own, tsindex.connect(lent):
                db.load(csv("Zürich,1", header="Straße,n"), "größe", "replace")
                assert db.load(csv("Zürich,1", header="Straße,n"), "größe", "append", duplicates="skip") == 0
                db.load(polars.DataFrame({"x": [[1.5, None]]}), "arrays", "replace")
                with db.session() as session:
                    assert session.fetch('SELECT "Straße", x FROM "größe", arrays') == [("Zürich", [1.5, None])]
    finally:
        sql.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_pandas_habits(db, sql):
    frame = pandas.DataFrame({"time": ["2024-03-01 08:00"], 5: np.float32([0.1]), "id": pandas.Categorical(["12"])})
    db.load(frame.set_index("time"), "t")
    assert db.columns("t") == {"time": "timestamp", "5": "float8", "id": "text"}
    assert sql.execute("TABLE t").fetchall() == [(datetime(2024, 3, 1, 8), float(np.float32(0.1)), "12")]
    db.load(pandas.DataFrame({"x": [1, 2, 3]}).iloc[[2, 0]], "u")
    assert sql.execute("TABLE u").fetchall() == [(3,), (1,)]


@pytest.mark.parametrize("marker", [-999, "-999.0"])
def test_a_missing_marker_applies_to_a_frame_of_any_types(db, sql, marker):
    columns = {"i": [-999, -9990], "f": [-999.0, -999.5], "d": [Decimal("-999.00"), Decimal(1)], "s": ["none", " a "]}
    db.load(pandas.DataFrame(columns), "t", missing=[marker, "none"])
    assert sql.execute("TABLE t").fetchall() == [(None, None, None, None), (-9990, -999.5, 1, " a ")]


def test_a_missing_marker_applies_to_float32_to_large_numbers_and_inside_arrays(db, sql):
    values = [1.5, -999.9, 9.96921e36]
    frame = pandas.DataFrame({"single": np.float32(values), "double": values, "lists": [[2, one] for one in values]})
    db.load(frame, "t", missing=["-999.9", "9.96921e36"])
    assert sql.execute("TABLE t").fetchall() == [(1.5, 1.5, [2, 1.5]), *[(None, None, [2, None])] * 2]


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
        (pandas.DataFrame(), {}, InputError),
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


@pytest.mark.parametrize("sites", ["ab", "12"])
def test_a_revised_row_is_not_counted_twice(db, sql, csv, sites):
    rows = [f"{site},2024-03-0{day},{day}" for day in (1, 2, 3) for site in sites]
    db.load(csv(*rows[:3]), "t")
    with pytest.raises(AlreadyExistsError, match=r"other values for 1 of these rows.*2024-03-02"):
        db.load(csv(*rows[:2], f"{sites[0]},2024-03-02,9", *rows[3:]), "t", "append", duplicates="skip")
    assert db.load(csv(*rows), "t", "append", duplicates="skip") == 3
    # A second row beside the stored one is another event, and no revision.
    assert db.load(csv(*rows, f"{sites[0]},2024-03-03,9"), "t", "append", duplicates="skip") == 1


@pytest.mark.parametrize("duplicates", ["fail", "skip"])
@pytest.mark.parametrize(
    "new", [["a,2024-03-02,9.5", "a,2024-03-03,3"], ["a,2024-03-02,9"], ["a,2024-03-02,0", "a,2024-03-03,0"]]
)
def test_an_export_that_overlaps_only_in_a_revised_row_is_refused(db, sql, csv, new, duplicates):
    db.load(csv("a,2024-03-01,1.5", "a,2024-03-02,2"), "t")
    with pytest.raises(AlreadyExistsError, match="other values for 1 of these rows"):
        db.load(csv(*new), "t", "append", duplicates=duplicates)
    assert flows(sql) == [1.5, 2]
    assert db.load(csv(*new), "t", "append", duplicates="keep") == len(new)


def test_a_model_shows_that_a_number_which_a_file_shares_is_no_label(db, csv):
    def export(site, price):
        return csv(*(f"{site},2024-03-0{day},{day},{price}" for day in (1, 2, 3)), header="site,time,flow,price")

    db.load(export(1, 2.5), "t")
    db.create_index("i", table="t", series="site", time="time", channels="flow")
    with pytest.raises(AlreadyExistsError, match="other values for 3 of these rows"):
        db.load(export(1, 2.6), "t", "append")
    assert db.load(export(2, 2.6), "t", "append") == 3


def test_a_model_that_sums_over_numbered_sites_lets_another_be_appended(db, csv):
    db.load(csv(*(f"1,2024-03-0{day},{day}" for day in (1, 2, 3))), "t")
    db.create_model("m", table="t", time="time", target="flow", aggregate="sum")
    assert db.load(csv(*(f"2,2024-03-0{day},{day + 5}" for day in (1, 2, 3))), "t", "append") == 3


def test_a_numbered_sites_late_row_is_no_revision(db, csv):
    db.load(csv("1,2024-03-01,5", "2,2024-03-01,6", "1,2024-03-02,7"), "t")
    assert db.load(csv("2,2024-03-02,9"), "t", "append") == 1


def test_a_numbered_site_is_found_wherever_its_column_stands(db, csv):
    def export(*rows):
        return csv(*rows, header="time,flow,site")

    db.load(export("2024-03-01,0,1", "2024-03-01,6,2", "2024-03-02,3,1", "2024-03-02,4,2"), "t")
    assert db.load(export("2024-03-01,0,3", "2024-03-01,8,4"), "t", "append") == 2
    with pytest.raises(AlreadyExistsError, match="other values for 2 of these rows"):
        db.load(export("2024-03-02,11,1", "2024-03-02,12,2"), "t", "append")


def test_a_table_may_be_named_as_in_sql(db, sql, csv):
    sql.execute("CREATE SCHEMA iot")
    db.load(csv("a,2024-03-01,1"), 'iot."Readings"')
    db.load(csv("a,2024-03-02,2"), "iot.Readings", "append")
    assert sql.execute('SELECT count(*) FROM iot."Readings"').fetchone() == (2,)


def test_lists_of_options_may_be_a_pandas_index_or_one_number(db, sql):
    frame = pandas.DataFrame({"site": ["a"], "flow": [-999], "speed": [60]})
    db.load(frame, "t", unpivot=frame.columns[:1], missing=-999)
    assert sql.execute("TABLE t").fetchall() == [("speed", "a", 60)]


def test_another_numbered_site_or_another_channel_is_no_revision(db, csv):
    header = "site,time,flow,speed"
    db.load(csv("1,2024-03-01,1,", "1,2024-03-02,2,", header=header), "t")
    assert db.load(csv("2,2024-03-01,3,", header=header), "t", "append") == 1
    assert db.load(csv("3,2024-03-02,4,", "3,2024-03-03,5,", header=header), "t", "append") == 2
    assert db.load(csv("1,2024-03-01,,60", "1,2024-03-02,,70", header=header), "t", "append") == 2


def test_skipping_keeps_a_later_sale_that_is_like_an_earlier_one(db, sql, csv):
    morning = ["a,2024-03-01,1", "a,2024-03-01,1", "a,2024-03-01,2"]
    db.load(csv(*morning), "t")
    assert db.load(csv(*morning, "a,2024-03-01,1", "a,2024-03-01,3"), "t", "append", duplicates="skip") == 2
    assert flows(sql) == [1, 1, 1, 2, 3]


@pytest.mark.parametrize(("header", "options", "days"), [
    ("2024-03-12,2024-03-13", {}, [date(2024, 3, 12), date(2024, 3, 13)]),
    ("12/03/2024,13/03/2024", {}, [date(2024, 3, 12), date(2024, 3, 13)]),
    ("01/03/2024,02/03/2024", {"date_order": "dmy"}, [date(2024, 3, 1), date(2024, 3, 2)]),
    ("Jan 2024,Feb 2024", {}, [date(2024, 1, 1), date(2024, 2, 1)]),
    ("d120324,d130324", {"time_format": {"day": "d%d%m%y"}}, [datetime(2024, 3, 12), datetime(2024, 3, 13)]),
    ("2024-03-12,2024-03-13", {"text": "day"}, ["2024-03-12", "2024-03-13"]),
    ("2011-12,2012-13", {}, ["2011-12", "2012-13"]),
])  # fmt: skip
def test_dates_across_the_top_are_unpivoted_into_dates(db, sql, csv, header, options, days):
    for shop, if_exists in ("a", "fail"), ("b", "append"):
        file = csv(f"{shop},1,2", header=f"shop,{header}")
        db.load(file, "t", if_exists, unpivot="shop", into=["day", "units"], header_line=1, **options)
    assert sql.execute("SELECT DISTINCT day, units FROM t ORDER BY 2").fetchall() == list(
        zip(days, [1, 2], strict=True)
    )


def test_midnights_go_into_a_column_of_dates(db, sql, csv):
    db.load(csv("a,2024-03-01,1"), "t")
    db.load(pandas.DataFrame({"time": pandas.to_datetime(["2024-03-02", None]), "flow": [2, 3]}), "t", "append")
    db.load(csv("a,3/13/2024 12:00 AM,4"), "t", "append")
    db.load(csv("a,20240314,5"), "t", "append", time_format={"time": "%Y%m%d"})
    assert sql.execute("SELECT array_agg(time - '2024-02-29' ORDER BY flow) FROM t").fetchone() == (
        [1, 2, None, 13, 14],
    )


def test_a_frames_padded_keys_are_appended_as_they_were_loaded(db, sql):
    for flow in 1, 2:
        db.load(pandas.DataFrame({"site": ["a  ", ""], "flow": flow}), "t", "append")
    assert sql.execute("SELECT site, sum(flow) FROM t GROUP BY 1 ORDER BY 1").fetchall() == [("", 3), ("a  ", 3)]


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


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        ([date(2024, 3, 1), date(2024, 3, 2)], {"index": "date"}),
        (["2024-03-01 08:00", "2024-03-01 09:00"], {"index": "timestamp"}),
        ([0.0, 0.5], {"index": "float8"}),
        (pandas.MultiIndex.from_product([["a"], DATA["time"][:2]]), {"level_0": "text", "level_1": "timestamp"}),
        (["north", "south"], {"index": "text"}),
        (pandas.MultiIndex.from_product([["a", "b"], [0]]), {"level_0": "text", "level_1": "bigint"}),
        ([1700000000, 1700000060], {"index": "bigint"}),
        ([3, 8], {}),
    ],
)
def test_an_index_with_no_name_is_kept_unless_it_numbers_the_rows(db, index, columns):
    db.load(pandas.DataFrame({"flow": [1, 2]}, index=index), "t")
    assert db.columns("t") == columns | {"flow": "bigint"}


def test_an_index_that_is_also_a_column_is_loaded_once(db):
    db.load(pandas.DataFrame({"time": DATA["time"]}).set_index("time", drop=False), "t")
    assert db.columns("t") == {"time": "timestamp"}
    db.load(
        pandas.DataFrame({"site": "a"}, pandas.Index(DATA["time"], name="time")).set_index(
            "site", drop=False, append=True
        ),
        "u",
    )
    assert db.columns("u") == {"time": "timestamp", "site": "text"}


def test_serial_dates_are_pointed_out(db, tmp_path, recwarn):
    (file := tmp_path / "sales.csv").write_text("Order date,updates,time\n45301,45000,0\n45302,45001,1\n")
    db.load(file, "sales")
    (warning,) = recwarn.list
    assert re.match("column 'Order date' was loaded as numbers, such as 45301.*excel", str(warning.message))
    db.load(file, "dated", time_format={"Order date": "excel"})
    assert len(recwarn) == 1 and db.columns("dated")["Order date"] == "timestamp"
