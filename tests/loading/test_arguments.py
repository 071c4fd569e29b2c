"""Query and edge files."""

import polars
import pytest

from tsindex import InputError, LimitError, limits, read_edges, read_query

CHANNELS = ["flow", "speed"]
QUERY = [[310, 61.5], [1290, -1.25]]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "in.csv").write_bytes(text.encode())
        return tmp_path / "in.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "flow,speed\n310,61.5\n1290,-1.25\n",
        "310,61.5\n1290,-1.25",
        "310,61.5,\n1290,-1.25,\n",
        "\ufeff310;61,5\r\n1.290;-1,25\r\n",
        "Speed,time,FLOW\n61.5,03/04/2024,310\n-1.25,03/04/2024,1290\n",
        ",flow,speed\n0,310,61.5\n1,1290,-1.25\n",
        "time,flow,speed\n2024-02-01 00:00,1290,-1.25\n2024-01-31 23:00,310,61.5\n",
        "flow,speed,day\n1290,-1.25,01/02/2024\n310,61.5,31/01/2024\n",
        "flow,speed,day\n310,61.5,12/01/2024\n1290,-1.25,01/02/2024\n",
        "day,clock,flow,speed\n2024-03-13,08:05,1290,-1.25\n2024-03-13,08:00,310,61.5\n",
        "clock,day,flow,speed\n23:55,2024-03-13,310,61.5\n00:00,2024-03-14,1290,-1.25\n",
        "saved,at,flow,speed\n2024-04-01,2024-03-13 08:05,1290,-1.25\n2024-04-01,2024-03-13 08:00,310,61.5\n",
        "quarter,flow,speed\n2024Q1,1290,-1.25\n2023Q4,310,61.5\n",
        "flow,speed\nveh/h,km/h\n310,61.5\n1290,-1.25\n",
        "Where,What,\nsite,flow,speed\na,310,61.5\na,1290,-1.25\n",
        "flow,speed\n-,-\n310,61.5\n1290,-1.25\n",
        "# flow,speed\n3.1e+02,6.15e+01\n1.29e+03,-1.25e+00\n",
        "A jam\n\nflow\tspeed\n310\t61.5\n\n1290\t-1.25\n",
    ],
)
def test_query(file, text):
    assert read_query(file(text), CHANNELS).tolist() == QUERY


@pytest.mark.parametrize(
    "text",
    [
        "time;flow\n10,5;3\n9,5;2\n8,5;1\n",
        "Time,flow\n30,3\n10,1\n20,2\n",
        "saved,time,flow\n2024-04-01,2024-03-03,3\n2024-04-02,2024-03-01,1\n2024-04-03,2024-03-02,2\n",
        "time,flow\n1/13/2024,2\n1/2/2024,1\n1/20/2024,3\n",
        "time,flow\n1 Feb 2024,3\n30 Jan 2024,1\n31 Jan 2024,2\n",
        "time,flow\n15-May-24,3\n30-Apr-24,2\n31-Mar-24,1\n",
        "time,flow\n1 Feb 24,2\n3 Feb 24,3\n31 Jan 24,1\n",
        "time,flow\nThu 1 Feb 2024,3\nWed 31 Jan 2024,2\nTue 30 Jan 2024,1\n",
        "time,flow\n23:50,1\n23:55,2\n00:00,3\n",
    ],
)
def test_a_query_is_in_order_of_the_indexs_time_column(file, text):
    assert read_query(file(text), ["flow"], time="time").tolist() == [[1], [2], [3]]


def test_query_from_parquet(tmp_path):
    polars.DataFrame(QUERY, schema=CHANNELS, orient="row").select("speed", "flow").write_parquet(tmp_path / "q.parquet")
    assert read_query(tmp_path / "q.parquet", CHANNELS).tolist() == QUERY


def test_headers_of_numbers(file):
    assert read_query(file("102,101\n61.5,310\n-1.25,1290\n"), ["101", "102"]).tolist() == QUERY
    counted = file("0,1\n310,61.5\n1290,-1.25\n")
    with pytest.raises(InputError, match="could be data or a header"):
        read_query(counted, CHANNELS)
    assert read_query(counted, CHANNELS, header_line=1).tolist() == QUERY


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1,2,3\n4,5,6\n", r"expected 2 columns \('flow', 'speed'\), got 3"),
        ("flow,sped\n1,2\n", "channel 'speed'"),
        ("flow,speed\n", "no rows"),
        ("day,flow,speed\n" + "2024-03-01,1,2\n2024-03-02,3,4\n" * 2, "some repeat"),
        ("step,flow,speed\n1,1,2\n2,3,4\nTotal,4,6\n", "a summary"),
        ("flow,speed\n1,2\n3,\n", "'speed' in data row 2, got no value"),
        ("1,NaN\n3,4\n", "'speed' in data row 1, got no value"),
        ("1,\n3,4\n5,6\n", "'speed' in data row 1, got no value"),
        ("flow,speed\n1,inf\n", "got 'inf'"),
        ("flow,speed\n1,fast\n", "got 'fast'"),
    ],
)
def test_bad_query(file, text, complaint):
    with pytest.raises(InputError, match=f"in.csv: .*{complaint}"):
        read_query(file(text), CHANNELS)


def test_query_too_long(file):
    with pytest.raises(LimitError):
        read_query(file("1,2\n" * (limits.QUERY_LENGTH + 1)), CHANNELS)


@pytest.mark.parametrize(
    "text",
    [
        "parent,child\n007,1.10\n1.10,NA\n",
        "007,1.10\n1.10,NA\n",
        "Roads\n\nChild; Parent; lag; score\n1.10; 007; 0; 2,5\nNA; 1.10; ; 1\n",
        "from,to\r\n007,1.10\r\n,\r\n1.10,NA",
    ],
)
def test_edges(file, text):
    assert read_edges(file(text)) == [("007", "1.10", 0), ("1.10", "NA", 0)]


def test_edges_with_lags_and_no_header(file):
    assert read_edges(file("a,b,\nb,'=c,2.0\n")) == [("a", "b", 0), ("b", "=c", 2)]
    assert read_edges(file("parent,child\n")) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("up,down\na,b\n", "expected the columns 'parent' and 'child'"),
        ("parent,child\na,b\nb,\n", "row 2 has no child"),
        ("parent,child,lag\na,b,-1\n", "lag .* got '-1'"),
        ("parent,child,lag\na,b,1.5\n", "lag .* got '1.5'"),
    ],
)
def test_bad_edges(file, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_edges(file(text))
