"""What the pictures hold."""

from collections import namedtuple

import numpy as np
import polars
import pytest
from matplotlib.patches import FancyArrowPatch

import tsindex
from tsindex.plots import plot_discoveries, plot_forecasts, plot_graph, plot_matches, plot_record
from tsindex.plots.style import naming_omitted

Forecast = namedtuple("Forecast", "series time horizon mean lower upper")
Checked = namedtuple("Checked", [*Forecast._fields, "actual"])


def test_matches_are_linked_along_the_warping_path(db):
    db.load(polars.DataFrame({"t": range(5), "x": [0, 0, 0, 9, 0]}), "t")
    index = db.create_index("i", table="t", time="t", channels="x", radius=2)
    query = [0, 9, 0, 0, 0]
    (panel,) = plot_matches(index, query, index.nearest(query)).axes
    assert [line.get_ydata().tolist() for line in panel.lines] == [query, [0, 0, 0, 9, 0]]
    assert [[1, 9], [3, 9]] in [link.tolist() for link in panel.collections[0].get_segments()]


def test_every_channel_is_drawn_or_named(db):
    db.load(np.arange(70.0).reshape(5, 14), "t", columns=list("abcdefghijklmn"))
    index = db.create_index("i", table="t", time="time", channels=list("abcdefghijklmn"), match="series")
    query = np.zeros((5, 14))
    figure = plot_matches(index, query, index.nearest(query))
    assert len(figure.axes) == 12 and figure.get_suptitle() == "Channels not shown: m, n"
    (panel,) = plot_matches(index, query, index.nearest(query), show="n").axes
    assert panel.lines[1].get_ydata().tolist() == [13, 27, 41, 55, 69]


def test_matches_are_marked_in_a_long_record(db):
    record = np.zeros(20_001)
    record[[5003, 17_777]] = 8, 9
    db.load(record, "t")
    index = db.create_index("i", table="t", time="time", channels="value", match="windows", normalize="none")
    (panel,) = plot_record(index, index.nearest([0, 9, 0], k=2)).axes
    times, values = panel.lines[0].get_data()
    assert len(times) < 5000 and (times[0], times[-1], sorted(values)[-2:]) == (0, 20_000, [8, 9])
    assert [(span.get_x(), span.get_width()) for span in panel.patches] == [(17_776, 2), (5002, 2)]
    assert [(text.get_text(), text.get_position()[0]) for text in panel.texts] == [("1", 17_776), ("2", 5002)]


def test_ranks_that_would_run_together_give_way_to_the_best():
    matches = [tsindex.Match(0, start, start + 9, 0.0) for start in (5000, 5010, 9000, 4990)]
    (panel,) = plot_record(np.zeros(10_000), matches).axes
    assert ([text.get_text() for text in panel.texts], len(panel.patches)) == (["1", "3"], 4)
    assert panel.get_title("left") == "series 0"


def test_fan_charts():
    rows = [Forecast(site, 10 + step, step, step, 0, 9) for site in range(20) for step in (1, 2)]
    figure = plot_forecasts(rows, {0: ([9, 10], [5, None])})
    assert "first 12 of 20 series" in figure.get_suptitle() and len(figure.axes) == 12
    np.testing.assert_equal([line.get_ydata() for line in figure.axes[0].lines], [[5, np.nan], [1, 2]])
    observed, forecast = plot_forecasts([Checked(*row, 7) for row in rows[:2]]).axes[0].lines
    assert (observed.get_ydata().tolist(), forecast.get_ydata().tolist()) == ([7], [1])


def test_a_reading_between_two_gaps_is_marked():
    past = {"a": (range(7), [1, 2, None, 3, None, None, 4])}
    observed = plot_forecasts([Forecast("a", 7, 1, 1, 0, 9)], past).axes[0].lines[0]
    assert observed.get_marker() == "." and observed.get_ydata()[observed.get_markevery()].tolist() == [3, 4]


@pytest.mark.parametrize("extra", [[], [("$d^$", "a", 1)]], ids=["acyclic", "lagged cycle"])
def test_graph_puts_parents_first_and_groups_together(tmp_path, extra):
    edges = [("c", "$d^$", 0, False), ("a", "c"), ("b", "c"), *extra]
    (panel,) = plot_graph(edges, [["a", "b"]], ["alone"], file=tmp_path / "g.png").axes
    places = {text.get_text(): text.get_position() for text in panel.texts}
    assert places["a"][0] == places["b"][0] < places["c"][0] < places["$d^$"][0]
    assert len(set(places.values())) == 5
    assert sum(isinstance(child, FancyArrowPatch) for child in panel.get_children()) == len(edges)


def test_graph_with_a_cycle_is_still_drawn():
    assert len(plot_graph([(1, 2), (2, 1), (2, 3)]).axes[0].texts) == 3


def test_a_long_backtest_shows_its_end_and_says_so():
    observed, forecast = plot_forecasts([Checked("a", time, 1, 5, 0, 9, 7) for time in range(2000)]).axes[0].lines
    assert list(observed.get_xdata()) == list(range(1550, 2000)) and "last 450 steps" in forecast.get_label()


def test_a_series_without_forecasts_gets_no_panel():
    rows = [Checked("new", 1, 1, None, None, None, None), Checked("old", 1, 1, 5, 0, 9, 7)]
    assert [panel.get_title("left") for panel in plot_forecasts(rows).axes] == ["old"]


def test_a_lagged_edge_back_does_not_hide_a_same_time_one():
    (panel,) = plot_graph([(1, 2), (2, 3), (1, 3), (3, 1, 1)]).axes
    *_, same_time, lagged = (patch.get_path().vertices[1, 1] for patch in panel.patches)
    assert same_time * lagged < 0  # the curves' control points are on either side of the row


def test_a_dense_graph_is_a_grid():
    edges = [(parent, child) for child in range(12, 0, -1) for parent in range(child)] + [(10, 2, 1)]
    (panel,) = plot_graph(edges).axes
    same_time, lagged = (marks.get_offsets().tolist() for marks in panel.collections)
    assert [tick.get_text() for tick in panel.get_xticklabels()] == [str(name) for name in range(13)]
    assert (len(same_time), lagged, panel.get_ylabel()) == (78, [[2, 10]], "parent")


def test_a_search_of_some_channels_with_a_frame(db):
    rows = {"site": list("aaabbb"), "t": [0, 1, 2] * 2, "x": [1, 2, 3, None, None, None], "y": range(6)}
    db.load(polars.DataFrame(rows), "t")
    index = db.create_index("i", table="t", series="site", time="t", channels=["x", "y"], match="windows")
    query = polars.DataFrame({"t": [2, 1, 0], "y": [5, 4, 3]})
    matches = index.nearest(query, k=1, channels=["y"])
    figure = plot_matches(index, query, matches, channels=["y"])
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[3, 4, 5]] * 2
    assert figure.get_suptitle() == "Channels not shown: x"
    assert plot_record(index, matches).axes[-1].lines[0].get_ydata().tolist() == [3, 4, 5]


def test_the_results_of_arrays_are_drawn_with_their_neighbours():
    frame = polars.DataFrame({"site": ["a"] * 12, "x": [0, 9, 0, 0, None, 3, 0, 0, 9, 0, 5, 7]})
    options = {"length": 4, "k": 1, "radius": 1, "channels": "x"}
    (motif,) = tsindex.motifs(frame, **options)
    (panel,) = plot_discoveries(frame, motif, **options).axes
    assert [line.get_ydata().tolist() for line in panel.lines] == [[0, 9, 0, 0], [0, 0, 9, 0]]
    assert [[1, 9], [2, 9]] in [link.tolist() for link in panel.collections[0].get_segments()]
    (panel,) = plot_record(frame, [motif], show="x").axes
    assert [span.get_x() for span in panel.patches] == [0, 6] and 4 not in panel.lines[0].get_xdata()
    assert [text.get_text() for text in panel.figure.legends[0].texts] == ["found", "neighbour"]

    matrix = np.arange(12.0).reshape(4, 3)
    figure = plot_matches(matrix, [7, 7, 7], tsindex.nearest(matrix, [7, 7, 7], k=1))
    assert figure.axes[0].lines[1].get_ydata().tolist() == [6, 7, 8]
    # A notebook calls this to show the figure.
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_is_named():
    record = np.arange(9.0)
    matches = tsindex.nearest(record, [7, 8], match="windows")
    for draw, words in [
        (lambda: plot_discoveries(record, matches), "expected the discords or motifs"),
        (lambda: plot_record(record, matches.to_pandas()), "expected the matches"),
        (lambda: plot_record(record[:5], matches), "no rows 7 to 8"),
        (lambda: plot_matches(record, [7, 8], matches, raduis=1), "unknown option 'raduis'"),
    ]:
        with pytest.raises(tsindex.InputError, match=words):
            draw()


def test_a_record_takes_the_searchs_options_and_may_be_cut_short(db):
    frame = polars.DataFrame({"t": range(12), "x": [0, 9, 0, 0, 1, 3, 0, 0, 9, 0, 5, 7]})
    db.load(frame, "t")
    index = db.create_index("i", table="t", time="t", channels="x", match="windows")
    options = {"k": 2, "radius": 1, "channels": "x", "weights": [2]}
    for searched, matches in [
        (index, index.nearest([0, 9, 0], **options)),
        (frame, tsindex.nearest(frame, [0, 9, 0], match="windows", **options)),
    ]:
        (panel,) = plot_record(searched, matches, since=4, until=8, **options).axes
        assert list(panel.lines[0].get_xdata()) == [4, 5, 6, 7, 8]
        assert [(span.get_x(), span.get_width()) for span in panel.patches] == [(7, 1)]
        assert plot_record(searched, matches, since=50, **options).axes[0].texts[0].get_text() == "no readings"


def test_a_title_keeps_composite_keys_apart():
    keys = [("Village", "Tea"), ("Village", "Bread"), ("Village", "Coffee")]
    assert naming_omitted("", keys[:1], keys, "series") == "Series not shown: Village, Bread; Village, Coffee"
