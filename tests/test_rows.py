import pickle

from tsindex import Match, Rows


def test_rows_print_and_convert_also_when_sliced_or_empty():
    rows = Rows(Match, [Match("a", 1, 2, 0.5), Match("b\x1b", 30, 40, 12.0)])
    assert repr(rows[:1]) == "series  start  end  distance\na           1    2       0.5"
    assert "\x1b" not in repr(rows)
    assert rows[1:].to_pandas().to_dict("list") == {"series": ["b\x1b"], "start": [30], "end": [40], "distance": [12]}
    assert rows[:0].to_polars().columns == list(Match._fields)
    assert pickle.loads(pickle.dumps(rows)).table() == rows.table()
