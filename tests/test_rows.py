import pickle
from xml.etree import ElementTree

from tsindex import Match, Rows


def test_rows_print_and_convert_also_when_sliced_or_empty():
    rows = Rows(Match, [Match("a", 1, 2, 0.5), Match("b\x1b", 30, 40, 12.0)])
    assert repr(rows[:1]) == "series  start  end  distance\na           1    2       0.5"
    assert "\x1b" not in repr(rows)
    assert rows[1:].to_pandas().to_dict("list") == {"series": ["b\x1b"], "start": [30], "end": [40], "distance": [12]}
    assert rows[:0].to_polars().columns == list(Match._fields)
    assert pickle.loads(pickle.dumps(rows)).table() == rows.table()


def test_a_fractional_time_prints_closely_enough_to_be_passed_back():
    row = Rows(Match, [Match("a", 86001.119, 1704067200.125, 2 / 3)]).table().splitlines()[1]
    assert row.split() == ["a", "86001.119", "1704067200.125", "0.666667"]


def test_a_notebook_gets_a_short_table_with_text_escaped():
    page = Rows(Match, [Match("<b>&" + "x" * 500, None, 2, 0.5)] * 1000)._repr_html_()
    table, footer = ElementTree.fromstring(f"<div>{page}</div>")
    assert [cell.text for cell in table.iter("th")] == list(Match._fields)
    assert [cell.text for cell in table.find("tbody/tr")] == ["<b>&" + "x" * 95 + "…", None, "2", "0.5"]
    assert len(table.find("tbody")) == 20 and footer.text == "The first 20 of 1,000 rows"


def test_a_key_of_several_columns_prints_as_the_json_that_the_command_line_takes():
    assert Rows(Match, [Match(("M1", 2), 1, 2, 0.5)]).table().splitlines()[1].startswith('["M1", 2] ')
