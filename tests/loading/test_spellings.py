"""Files as people save them give the same table as a clean one, or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import random
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import product

import openpyxl
import pytest

import tsindex
from tsindex import InputError
from tsindex.loading.text import PlainLines

CLEAN = """\
site,time,flow,speed
007,2024-03-01 00:00:00,310,61.5
007,2024-03-02 13:05:00,1290,55.25
Zürich,2024-03-15 00:00:00,120,
Zürich,2024-03-16 00:05:00,0,-1.5
"""
COLUMNS = {"site": "text", "time": "timestamp", "flow": "bigint", "speed": "float8"}
ROWS = [
    ("007", datetime(2024, 3, 1), 310, 61.5),
    ("007", datetime(2024, 3, 2, 13, 5), 1290, 55.25),
    ("Zürich", datetime(2024, 3, 15), 120, None),
    ("Zürich", datetime(2024, 3, 16, 0, 5), 0, -1.5),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def times_as(spelling):
    return re.sub(r"2024[^,]*", lambda found: datetime.fromisoformat(found[0]).strftime(spelling), CLEAN)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": re.sub(r"[^,\n]+", lambda cell: cell[0].center(24), CLEAN),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1290", "1.290"),
    "thousands spaces": GERMAN.replace("1290", "1\u00a0290"),
    "thousands commas": CLEAN.replace("1290", '"1,290"'),
    "currency": CLEAN.replace("1290", '"$1,290"').replace("61.5", "£61.50").replace("-1.5", "-£1.50"),
    "currency last": GERMAN.replace("61,5", "61,50\u00a0€").replace("-1,5", "-1,50 €"),
    "accounting": CLEAN.replace(",0,", ", $-   ,").replace("61.5", " $61.50 ").replace("-1.5", " $(1.50)"),
    "percentages": CLEAN.replace("61.5", "6150%").replace("55.25", "5525 %").replace("-1.5", "-150%"),
    "minus sign": CLEAN.replace("-1.5", "\u22121.5"),
    "exponent": CLEAN.replace("61.5", "6.15E+01"),
    "NA": CLEAN.replace("120,", "120,NA"),
    "title": "Report, March\n\n" + CLEAN,
    "padded title": "Report,,,\nExported,2024-04-01,,\n,,,\n" + CLEAN,
    "comments": "# exported 2024-04-01\n# by hand\n" + CLEAN,
    "comments with as many cells": "# At 51.5, -0.1, 30 m, north\n# by hand\n# a, b, c, d\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "two-row header": "Where,,What,\n" + CLEAN,
    "dashes under the header": CLEAN.replace("speed\n", "speed\n,,-,-\n"),
    "units": CLEAN.replace("speed\n", "speed\n,,veh/h,km/h\n"),
    "units as ocean data has them": CLEAN.replace("speed\n", "speed\n,UTC,degrees_north,mmol m-3\n"),
    "a unit of one": CLEAN.replace("speed\n", "speed\n,,1,m s-1\n"),
    "units in brackets": CLEAN.replace("speed\n", "speed\n[id],[local],[cars],[miles an hour]\n"),
    "units with a format": CLEAN.replace("speed\n", "speed\nid,yyyy-mm-dd hh:mm:ss,cars,mph\n"),
    "a logger's four lines": "TOA5,Roof,CR1000,77\n" + CLEAN.replace("speed\n", "speed\n,TS,counts,m/s\n,,Tot,Avg\n"),
    "empty rows": CLEAN.replace("\nZ", "\n\n  \n,,,\nZ") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "midnight left out": CLEAN.replace(" 00:00:00", ""),
    **{
        spelling: times_as(spelling)
        for spelling in [
            "%Y-%m-%dT%H:%M",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%Y/%m/%d %H:%M:%S",
            "%d-%b-%Y %H:%M",
            "%d %b %y %H:%M",
            "%Y.%m.%d %H:%M",
            "%d.%m.%y %H:%M",
            '"%B %d, %Y %H:%M"',
        ]
    },
}


@pytest.fixture(scope="module")
def shared_db(fresh_database):
    with fresh_database() as url, tsindex.connect(url) as db:
        yield db


@pytest.fixture
def load(shared_db, tmp_path):
    """Load some text, or bytes, into a new table, and give its columns and rows."""

    def load(content, name="in [1]*.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with shared_db.session() as session:
            session.fetch("DROP TABLE IF EXISTS t")
            try:
                count = shared_db.load(tmp_path / name, "t", **options)
            except tsindex.TsindexError as error:
                assert not shared_db.columns("t") and "\n" not in str(error)
                raise
            rows = session.fetch("TABLE t")
        assert count == len(rows)
        return shared_db.columns("t"), rows

    return load


@pytest.mark.parametrize("spelling", SAME)
def test_same_table(load, spelling):
    columns, rows = load(SAME[spelling])
    assert (list(columns.items()), rows) == (list(COLUMNS.items()), ROWS)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed(load, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert load(packed, f"a.csv.{suffix}") == (COLUMNS, ROWS)
    with pytest.raises(InputError, match="cannot read"):
        load(packed[:-12], f"a.csv.{suffix}")


@pytest.mark.parametrize(
    ("content", "complaint", "options"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "not UTF-8.*--encoding", {"encoding": "utf-16"}),
        (CLEAN.partition("\n")[2], "line 1 looks like data.*--columns", {"columns": list(COLUMNS)}),
        ("a,b,c,d\n" + CLEAN, "'time' in data row 1.*--header-line", {"header_line": 2}),
        (CLEAN.replace("120,", "120,#DIV/0!"), "'speed'.*'#DIV/0!' in data row 3.*--missing", {"missing": "#DIV/0!"}),
    ],
)
def test_an_option_settles_it(load, content, complaint, options):
    with pytest.raises(InputError, match=complaint):
        load(content)
    assert load(content, **options) == (COLUMNS, ROWS)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "empty"),
        ("site,time\n", "no rows"),
        (CLEAN.replace("007", "0\x007"), "a NUL character"),
        (CLEAN + "Zürich,2024-03-17 00:00:00,1", "expected 4 cells in line 6, got 3"),
        ("Title\n" + CLEAN + "a,2024-03-17 00:00:00,1,2,3\n", "expected 4 cells in line 7, got 5"),
        (CLEAN + '"a,2024-03-17 00:00:00,1,2\n', "line 6 has a quote"),
        (CLEAN + "Total,,1720,115.25\n", "summary"),
        (CLEAN + ",Total,1720,115.25\n", "'Total' in data row 5.*summary"),
        (CLEAN.replace("03-16", "02-30"), "'time'.* out of range: \"2024-02-30"),
        (CLEAN.replace("03-16", "03-32"), "'time' holds times, but also '2024-03-32"),
        (CLEAN.replace("13:05:00", "13:05:00Z"), "a zone on .* but none on"),
        (CLEAN.replace("speed", "flow"), "two columns are named 'flow'"),
        (CLEAN.replace("speed", "s" * 64), "1 to 63 bytes"),
        ("day,x\n13/01/2024,1\n01/14/2024,2\n", "not in its order of dates"),
        ("a;x\nb;1.5\nc;2,5\n", "'2,5' in data row 2, but its decimal mark is '.'"),
    ],
)
def test_refused(load, content, complaint):
    with pytest.raises(InputError, match=complaint):
        load(content)


@pytest.mark.parametrize("name", ["a.zip", "a.ts.gz"])
def test_other_formats_are_named(load, name):
    with pytest.raises(InputError, match=r"files cannot be read.*CSV or Parquet"):
        load("", name)


def test_ambiguous_dates(load):
    content = "day,x\n03/04/2024,1\n"
    with pytest.raises(InputError, match=r"'03/04/2024'.*--date-order"):
        load(content)
    assert load(content, date_order="dmy")[1] == [(date(2024, 4, 3), 1)]
    assert load(content, date_order="mdy")[1] == [(date(2024, 3, 4), 1)]


@pytest.mark.parametrize(("cell", "with_point", "with_comma"), [("1.250", 1.25, 1250), ("1,250", 1250, 1.25)])
def test_ambiguous_numbers(load, cell, with_point, with_comma):
    content = f"site;x\na;{cell}\n"
    with pytest.raises(InputError, match=r"fraction or thousands.*--decimal"):
        load(content)
    assert load(content, decimal=".")[1] == [("a", with_point)]
    assert load(content, decimal=",")[1] == [("a", with_comma)]


@pytest.mark.parametrize(
    ("cells", "options", "kind", "values"),
    [
        (["1", "2", "12b"], {}, "text", ["1", "2", "12b"]),
        (["12E3", "120E2"], {}, "text", ["12E3", "120E2"]),
        (["1e3", "12E+3", "5"], {}, "float8", [1000, 12000, 5]),
        (["2010-11", "2011-12", "2012-13"], {}, "text", ["2010-11", "2011-12", "2012-13"]),
        (["9007199254740993", "0.5"], {}, "numeric", [2**53 + 1, Decimal("0.5")]),
        (["1700000000.0000001"], {}, "numeric", [Decimal("1700000000.0000001")]),
        ([f"{0.1:.18e}", f"{0.1:.25f}", repr(1e9 + 1 / 3)], {}, "float8", [0.1, 0.1, 1e9 + 1 / 3]),
        (["($5.25)", "$2", "NA"], {}, "float8", [-5.25, 2, None]),
        (["(10.35)", "2", '"(1,250.50)"', "NA"], {}, "float8", [-10.35, 2, -1250.5, None]),
        (["10.35-", "2", "$3.50-", "4.25 $-"], {}, "float8", [-10.35, 2, -3.5, -4.25]),
        (["(1)", "(2)"], {}, "text", ["(1)", "(2)"]),
        (["12.5%", "7%", "-999%"], {"missing": ["-999%"]}, "float8", [0.125, 0.07, None]),
        (["$5", "€5"], {}, "text", ["$5", "€5"]),
        (["5%", "5"], {}, "text", ["5%", "5"]),
        (["$5", "$6"], {"text": "x"}, "text", ["$5", "$6"]),
        (["NA", "GB"], {}, "text", ["NA", "GB"]),
        (["12345678901234567890"], {}, "text", ["12345678901234567890"]),
        (["1700000000000000001"], {}, "bigint", [1700000000000000001]),
        (["192.168.100.200"], {}, "text", ["192.168.100.200"]),
        (["1.10", "1.1"], {"text": "x"}, "text", ["1.10", "1.1"]),
        (["5", "-999"], {"missing": ["-999"]}, "bigint", [5, None]),
        (["2.5", "-999.0", "-999.000", "-999.05"], {"missing": ["-999"]}, "float8", [2.5, None, None, -999.05]),
        (["2.5", "-999", "-99.90"], {"missing": ["-999.0", "-99.9"]}, "float8", [2.5, None, None]),
        (["2.5e+00", "-9.990e+02", "1.0E+20"], {"missing": ["-999", "1e20"]}, "float8", [2.5, None, None]),
        (['"999,000"', "999.0", "2.5"], {"missing": ["999"]}, "float8", [999000, None, 2.5]),
        (['"a ""b"" , c" '], {}, "text", ['a "b" , c']),
        (["TRUE", "false"], {}, "boolean", [True, False]),
        (["0.1", "NaN", "-inf"], {}, "float8", [0.1, None, -float("inf")]),
        (['"a ""b"",\nc"', "@'"], {}, "text", ['a "b",\nc', "@'"]),
        (["2024-10-27T02:30+02:00"], {}, "timestamptz", [datetime(2024, 10, 27, 0, 30, tzinfo=UTC)]),
        (["45353.5451388889"], {"time_format": {"x": "excel"}}, "timestamp", [datetime(2024, 3, 2, 13, 5)]),
        (["86400"], {"time_format": {"x": "unix"}}, "timestamptz", [datetime(1970, 1, 2, tzinfo=UTC)]),
        (["20240302"], {"time_format": {"x": "%Y%m%d"}}, "timestamp", [datetime(2024, 3, 2)]),
    ],
)
def test_types(load, cells, options, kind, values):
    columns, rows = load("site,x\n" + "".join(f"a,{cell}\n" for cell in cells), **options)
    assert (columns["x"], [value for _, value in rows]) == (kind, values)


@pytest.mark.parametrize(
    ("usual", "last", "kind", "values"),
    [
        ("1", "1.5", "float8", (1, 1.5)),
        ("$1", "€1", "text", ("$1", "€1")),
        ("1", "(2)", "bigint", (1, -2)),
        ("1%", "1", "text", ("1%", "1")),
        ("1", "007", "text", ("1", "007")),
        ("1", "12E3", "text", ("1", "12E3")),
        ("0.5", "9007199254740993", "numeric", (0.5, 2**53 + 1)),
        ("1", "NA", "bigint", (1, None)),
        ("", "x", "text", (None, "x")),
        ("a", " b ", "text", ("a", "b")),
        ("2024-03-04", "2024-03-04 05:06", "timestamp", (datetime(2024, 3, 4), datetime(2024, 3, 4, 5, 6))),
        ("03/04/2024", "03/13/2024", "date", (date(2024, 3, 4), date(2024, 3, 13))),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(load, usual, last, kind, values):
    columns, rows = load("n,x\n" + f"1,{usual}\n" * 12_000 + f"2,{last}\n")
    assert (columns["x"], len(rows), rows[0][1], rows[-1][1]) == (kind, 12_001, *values)


@pytest.mark.parametrize(("usual", "last"), [("1.1", "1.10"), ("1.10", "1.1")])
@pytest.mark.parametrize("rows", [1, 5000])
def test_numbered_ids_do_not_merge(load, usual, last, rows):
    text = "id,x\n" + f"{usual},1\n" * rows + f"{last},2\n"
    with pytest.raises(InputError, match=r"both 1\.1 and 1\.10.*--text.*--decimal"):
        load(text)
    assert load(text, text="id")[1][-1] == (last, 2)
    assert load(text, decimal=".")[1][-1] == load(text.replace("x\n", "x\n0.05,0\n"))[1][-1] == (1.1, 2)


@pytest.mark.parametrize(("usual", "last"), [("1E3", "1000"), ("1000", "1E3"), ("1e3", "1E3")])
@pytest.mark.parametrize("rows", [1, 5000])
def test_ids_that_look_like_powers_do_not_merge(load, usual, last, rows):
    text = "id,x\n" + f"{usual},1\n" * rows + f"{last},2\n"
    with pytest.raises(InputError, match=f"both {usual} and {last}.*--text"):
        load(text)
    assert load(text, decimal=".")[1][-1] == load(text.replace(usual, "7"))[1][-1] == (1000, 2)


def test_numbered_ids_in_a_workbook_do_not_merge(load):
    with pytest.raises(InputError, match=r"both 1\.1 and 1\.10"):
        load(workbook(ids=[["id", "x"], ["1.1", 1.234], ["1.10", 2]]), "a.xlsx")


def test_faults_far_down_a_file(load):
    start = "n,x\n" + "1,2024-03-04 05:06\n" * 30_000
    with pytest.raises(InputError, match="none on"):
        load(start + "2,2024-03-04 05:06+01\n")
    with pytest.raises(InputError, match="not UTF-8"):
        load(start.encode() + b"\xff,2024-03-04 05:06\n")
    with pytest.raises(InputError, match="line 30002"):
        load(start + "3\n" + start[4:] * 20)


def test_copys_end_marker_is_just_text(load):
    assert load("x\na\n\\.\nb\n")[1] == [("a",), ("\\.",), ("b",)]


@pytest.mark.parametrize("separator", ",;\t")
def test_plain_lines_are_read_as_any_others(load, monkeypatch, separator):
    mark = "," if separator == ";" else "."
    pools = [
        ["1", "-20", " 3 ", " ", "0", "", "NA", '"7"', "NULL"],
        [cell.replace(".", mark) for cell in ["1.5", "22.25", "1e3", "3", "1.250", "-0.0", "nan", '"2.5e-3"']],
        ["a", " b c ", '"b c"', "  NA", "NA", "7", "é", "", "true", '"x,NA,y"', '"x;y"', '"NA"', "1.5"],
        ["2024-03-04 05:06", "2024-03-04T05:06:07.25", '"2024-03-04 05:06:07"', "NA"],
        ["13/04/2024", "3.4.2024", "03-04-24", ""],
    ]
    rng, files = random.Random(0), []
    for _ in range(15):
        chosen = [["k"], *rng.choices(pools, k=3)]
        rows = ["abcd", *([pool[0] for pool in chosen] for _ in range(5))]
        rows += [[rng.choice(pool[:2] * 2 + pool) for pool in chosen] for _ in range(4)]
        files.append("".join(separator.join(row) + "\n" for row in rows))
    tables = list(map(load, files))
    monkeypatch.setattr(PlainLines, "for_copy", lambda self, block: None)
    assert tables == list(map(load, files))


def test_quotes_that_span_blocks(load):
    note = "a line, and\n" * 50 + '"another"'
    cell = '"' + note.replace('"', '""') + '"'
    assert load("n,x\n" + f"1,{cell}\n" * 300)[1] == [(1, note)] * 300


def test_the_order_of_dates_holds_for_the_file_and_no_longer(load, shared_db, tmp_path):
    assert load("a,b\n03/04/2024,13/04/2024\n")[1] == [(date(2024, 4, 3), date(2024, 4, 13))]
    with shared_db.session() as session, session.transaction():
        (tmp_path / "days.csv").write_text("day\n13/04/2024\n")
        tsindex.connect(session.connection).load(tmp_path / "days.csv", "days")
        assert session.value("SELECT '03/04/2024'::date") == date(2024, 3, 4)


@pytest.mark.parametrize(
    ("order", "mark"),
    [
        *product(["dmy", "ymd"], "-/."),
        ("mdy", "/"),
        ("dby", "-"),
        ("ybd", "-"),
        ("ybd", " "),
        ("ybd", "/"),
        ("dby", "/"),
    ],
)
def test_two_digit_years_are_read_right_or_asked_about(load, order, mark):
    named_order, asked = order.replace("b", "m"), []
    for name, days in {
        "one day": [date(2024, 1, 14)],
        "some days": [date(2024, 1, 14), date(2024, 1, 15), date(2024, 1, 16)],
        "new year": [date(2023, 12, 30), date(2023, 12, 31), date(2024, 1, 1), date(2024, 1, 2)],
        "year ends": [date(year, 12, 31) for year in (2020, 2021, 2022)],
        "mid-months": [date(year, month, 15) for year in (2020, 2021) for month in (1, 7)],
        "last century": [date(1999, 12, 31)],
    }.items():
        text = "day,x\n" + "".join(day.strftime(mark.join(f"%{part}" for part in order)) + ",1\n" for day in days)
        try:
            assert load(text)[1] == [(day, 1) for day in days]
        except InputError as error:
            assert "if the year is first" in error.hint
            asked.append(name)
        assert load(text, date_order=named_order)[1] == [(day, 1) for day in days]
    assert "last century" not in asked and ("some days" in asked) == (named_order == "ymd")


@pytest.mark.parametrize(
    "spelling", ["%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%b %Y", "%B %Y", "%Y-%b", "%YQ{}", "%Y-Q{}", "Q{} %Y"]
)
def test_months_and_quarters(load, spelling):
    days = [date(2024, month, 1) for month in (1, 4, 7, 10)]
    text = "".join(day.strftime(spelling).format(quarter) + ",1\n" for quarter, day in enumerate(days, 1))
    assert load("period,x\n" + text) == ({"period": "date", "x": "bigint"}, [(day, 1) for day in days])


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-01 00:00:00", "2024-03-02 00:00:00", "2024-03-01 00:00:00.0000001"],
        ["2024-03-01T23:59:59.9999999Z", "2024-03-03T00:00:00Z", "2024-03-02T00:00:00Z"],
        ["13/03/2024 08:00:00.1234561", "13/03/2024 08:00:01", "13/03/2024 08:00:00.1234562"],
    ],
)
def test_different_times_never_become_equal_unasked(load, times):
    text = "time\n" + "\n".join(times)
    with pytest.raises(InputError, match=r"data rows 1 and 3 .*--round-times"):
        load(text)
    first, _, third = load(text, round_times=True)[1]
    assert first == third
    assert len(set(load("time\n" + "\n".join([*times[1:], times[2]]))[1])) == 2


def test_times_from_an_epoch_keep_their_digits(load):
    with pytest.raises(InputError, match="would become equal"):
        load("t\n1700000000.0000001\n1700000000.0000002\n", time_format={"t": "unix"})
    rows = load("t\n1700000000123456000\n", time_format={"t": "unix_ns"})[1]
    assert rows == [(datetime(2023, 11, 14, 22, 13, 20, 123456, UTC),)]


def test_numbered_sensors_over_seconds_as_pandas_saves_them(load):
    assert load(",7,9\n0.5,71,1\n1.0,72,2\n") == (
        {"column1": "float8", "7": "bigint", "9": "bigint"},
        [(0.5, 71, 1), (1, 72, 2)],
    )


def test_a_first_reading_is_not_taken_for_units(load):
    for first in "007,2024-02-29 00:00:00,m/s,km/h", "007,,broken,broken":
        with pytest.raises(InputError, match="data row 1"):
            load(CLEAN.replace("speed\n", f"speed\n{first}\n"))


@pytest.mark.parametrize(("index", "kind"), [(["2024-03-01", "2024-03-02"], "date"), ("01", "bigint")])
def test_numbered_sensors_as_pandas_saves_them(load, index, kind):
    text = f",400001,288.54\n{index[0]},71,1.5\n{index[1]},72,2.5\n"
    assert load(text)[0] == {"column1": kind, "400001": "bigint", "288.54": "float8"}
    assert [row[::2] for row in load(text, unpivot="column1")[1]][:2] == [("400001", 71), ("288.54", 1.5)]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-03-13,08:00:00", "2024-03-13,20:05:00", {}),
        ("13/03/2024,8:00", "13/03/2024,20:05", {}),
        ("3/13/2024 00:00,8:00 AM", "3/13/2024 00:00,8:05 pm", {}),
        ("20240313,0800", "20240313,2005", {"time_format": {"day": "%Y%m%d", "clock": "%H%M"}}),
    ],
)
def test_a_date_column_with_a_time_column(load, first, second, options):
    assert load(f"day,clock,x\n{first},1\n{second},\n", date_and_time=["day", "clock"], **options) == (
        {"clock": "timestamp", "x": "bigint"},
        [(datetime(2024, 3, 13, 8), 1), (datetime(2024, 3, 13, 20, 5), None)],
    )


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("2024-03-13,800", "not a time of day"),
        ("2024-03-13,", "nothing in column 'clock'"),
        ("2024-03-13 07:00,8:00", "a time of day already"),
        ("8:00,2024-03-13", "name the date first"),
    ],
)
def test_dates_and_times_that_cannot_be_joined(load, row, complaint):
    with pytest.raises(InputError, match=complaint):
        load(f"day,clock\n{row}\n", date_and_time=["day", "clock"])


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_workbooks(load):
    sheet = [["Report"], [], list(COLUMNS), [None, None, "veh/h", "km/h"], *ROWS]
    assert load(workbook(data=sheet), "a.xlsx") == (COLUMNS, ROWS)
    assert load(workbook(notes=[["Read me"]], data=sheet), "a.xlsx") == (COLUMNS, ROWS)
    several = workbook(older=sheet[:-1], data=sheet)
    with pytest.raises(InputError, match=r"several sheets: 'older', 'data'.*--sheet"):
        load(several, "a.xlsx")
    assert load(several, "a.xlsx", sheet="data", header_line=3) == (COLUMNS, ROWS)
    with pytest.raises(InputError, match=r"a\.xlsx: cannot read the workbook"):
        load(several[:200], "a.xlsx")
    log = workbook(log=[["day", "clock", "x", "typed"], [date(2024, 3, 1), time(8, 5), 1.234, "2,5"]])
    rows = load(log, "a.xlsx", date_and_time=["day", "clock"], decimal=",")[1]
    assert rows == [(datetime(2024, 3, 1, 8, 5), 1.234, 2.5)]


def test_named_months_do_not_follow_the_servers_order(shared_db, tmp_path):
    (tmp_path / "named.csv").write_text("day\n01-Feb-24\n")
    with shared_db.session() as session, session.transaction():
        session.fetch("SET LOCAL DateStyle = 'ISO, YMD'")
        tsindex.connect(session.connection).load(tmp_path / "named.csv", "named")
        assert session.value("SELECT day FROM named") == date(2024, 2, 1)


def test_wide_files(load):
    wide = "time,101,A'2\n2024-03-01,1,2.5\n2024-03-02,NA,4\n"
    assert load(wide)[0] == {"time": "date", "101": "bigint", "A'2": "float8"}
    first, second = date(2024, 3, 1), date(2024, 3, 2)
    assert load(wide, unpivot="time", into=["site", "flow"]) == (
        {"site": "text", "time": "date", "flow": "float8"},
        [("101", first, 1), ("A'2", first, 2.5), ("A'2", second, 4)],
    )
    with pytest.raises(InputError, match="'time' holds date"):
        load(wide, unpivot="101")
    widest = ",".join(f"s{n}" for n in range(1700)) + "\n" + ",".join(["1"] * 1700)
    with pytest.raises(tsindex.LimitError, match=r"1,700.*--unpivot"):
        load(widest)


def test_a_first_negative_in_brackets_is_no_row_of_units(load):
    assert load("account,balance\nrent,(5)\nsales,2\n")[1] == [("rent", -5), ("sales", 2)]
