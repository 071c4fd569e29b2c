"""The public functions on arrays: the shapes that they take, their answers, and a real ECG."""

import naive
import numpy as np
import pandas as pd
import polars
import pytest

import tsindex
from benchmarks.support import data_folder
from tsindex import InputError


def ragged(count, channels=2, seed=0, lengths=(20, 60)):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rows, channels)).cumsum(0) for rows in rng.integers(*lengths, count)]


def brief(matches):
    return [(match.series, match.start, match.distance) for match in matches]


def pairs(found):
    return [(row.series, row.start, row.neighbour.series, row.neighbour.start, row.distance) for row in found]


@pytest.mark.parametrize("normalize", ["none", "channel", "zscore", "center"])
@pytest.mark.parametrize("match", ["series", "windows"])
def test_nearest_equals_a_naive_scan(match, normalize):
    series, query = ragged(30), ragged(1, seed=1)[0][:18]
    options = {"match": match, "normalize": normalize, "radius": 2}
    found = tsindex.nearest(series, query, **options)
    expected = naive.search(series, query, scale=np.concatenate(series).std(0), **options)
    np.testing.assert_allclose(brief(found), expected, rtol=1e-12)
    assert [m.end - m.start + 1 for m in found] == [len(series[m.series]) if match == "series" else 18 for m in found]


def test_the_defaults_are_those_of_dtw_and_max_distance_alone_gives_every_match():
    series, query = ragged(30), ragged(1, seed=1)[0]
    expected = sorted((tsindex.dtw(query, values), at) for at, values in enumerate(series))
    assert [(m.distance, m.series) for m in tsindex.nearest(series, query)] == expected[:10]
    assert len(tsindex.nearest(series, query, max_distance=expected[24][0])) == 25


def test_every_shape_of_input():
    matrix = np.random.default_rng(0).normal(size=(5, 40))
    for arrays in (
        matrix,
        matrix[:, :, None],
        matrix.tolist(),
        iter(matrix),
        pd.DataFrame(matrix),
        pd.Series([*matrix]),
    ):
        assert tsindex.nearest(arrays, matrix[3], 1) == [(3, 0, 39, 0.0)]
    for arrays in (matrix[3], matrix[3].tolist(), matrix[3][:, None], pd.Series(matrix[3]), [matrix[3]]):
        assert tsindex.nearest(arrays, matrix[3, 7:17], 1, match="windows") == [(0, 7, 16, 0.0)]
    assert tsindex.nearest(matrix, matrix[3, 7:17], 1, match="windows") == [(3, 7, 16, 0.0)]
    assert tsindex.nearest(matrix.T, matrix.T[7:17], 1, match="windows") == [(0, 7, 16, 0.0)]


def test_a_row_is_left_out_only_for_a_channel_that_is_compared():
    frames = [pd.DataFrame(values, columns=["flow", "speed"]) for values in ragged(3)]
    frames[1]["speed"], frames[2] = np.nan, frames[2][["speed", "flow"]]
    query = frames[1][5:15]
    for own in (query, query[["flow"]], query["flow"], query.to_numpy()):
        assert tsindex.nearest(frames, own, 1, match="windows", channels=["flow"]) == [(1, 5, 14, 0.0)]
    both = tsindex.nearest(frames, frames[2][3:13], 99, match="windows", weights={"speed": 2})
    assert both[0] == (2, 3, 12, 0.0) and {match.series for match in both} == {0, 2}


def test_windows_stop_at_a_nan_and_whole_series_skip_it():
    series = ragged(4)
    whole = series[2].copy()
    series[2][[0, 9], 1] = np.nan
    assert tsindex.nearest(series, np.delete(whole, [0, 9], 0), 1) == [(2, 0, len(whole) - 1, 0.0)]
    found = tsindex.nearest(series, whole[:5], 10**4, match="windows", overlap=1)
    assert sorted(m.start for m in found if m.series == 2) == [*range(1, 5), *range(10, len(whole) - 4)]
    assert tsindex.discords(np.full(30, np.nan), 5) == tsindex.nearest([[np.nan]], [1]) == []


@pytest.mark.parametrize("length, within_series", [(None, False), (9, False), (9, True)])
def test_discords_and_motifs_equal_a_naive_join(length, within_series):
    series, options = ragged(7, lengths=(20, 23)), {"radius": 2, "normalize": "zscore", "within_series": within_series}
    if length:
        series[1][4, 0] = np.nan
    joined = naive.join(series, length, **options)
    assert pairs(tsindex.discords(series, length, **options)) == naive.discords(joined, 3)
    assert pairs(tsindex.motifs(series, length, **options)) == naive.motifs(joined, 3)


@pytest.mark.parametrize("options", [{}, {"radius": 3}, {"p": 1.5, "weights": [2, 0]}, {"band": "itakura", "slope": 5}])
def test_pairwise_equals_dtw(options, eager_threads):
    xs, ys = ragged(21), ragged(37, seed=1, lengths=(20, 24))
    assert tsindex.pairwise(xs, ys, **options).tolist() == [[tsindex.dtw(x, y, **options) for y in ys] for x in xs]
    assert np.array_equal(tsindex.pairwise(xs, threads=3, **options), tsindex.pairwise(xs, xs, **options))


def test_pairwise_normalises_and_gives_infinity_where_no_path_fits():
    a, b = ragged(2)
    expected = tsindex.dtw(*(naive.normalised(values[:, 1:], "zscore") for values in (a, b)))
    assert tsindex.pairwise([a], [b], normalize="zscore", channels=[1]).tolist() == [[expected]]
    assert tsindex.pairwise([a[:3], b], band="itakura").tolist() == [[0, np.inf], [np.inf, 0]]


GOOD = np.zeros((3, 8, 2))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tsindex.nearest(np.zeros(50), np.zeros(5)), 'match="windows"'),
        (lambda: tsindex.nearest(np.zeros((50, 2)), np.zeros((5, 2))), 'match="windows"'),
        (lambda: tsindex.nearest([], GOOD[0]), "at least one series"),
        (lambda: tsindex.nearest("a.csv", GOOD[0]), "an array or a list of series, got str"),
        (
            lambda: tsindex.nearest([GOOD[0], GOOD[0].T], GOOD[0]),
            r"2 channels in arrays\[1\], got 8; it looks transposed",
        ),
        (lambda: tsindex.nearest(GOOD, GOOD[0], match="window"), "match must be"),
        (lambda: tsindex.nearest(GOOD, GOOD[0], normalize="z"), "normalize must be one of"),
        (lambda: tsindex.nearest(GOOD, GOOD[0], normalise="zscore"), "unknown option 'normalise'"),
        (lambda: tsindex.nearest(GOOD, GOOD[0], channels=[2]), r"channels must name some of \[0, 1\]"),
        (lambda: tsindex.nearest(GOOD + np.inf, GOOD[0]), "infinity"),
        (lambda: tsindex.discords(GOOD, 9), "no window of 9 rows fits"),
        (lambda: tsindex.motifs(GOOD, 0), "length must be a whole number"),
        (lambda: tsindex.motifs(GOOD, within_series=True), "cannot be sought within"),
        (lambda: tsindex.pairwise(GOOD, [[[0, 0]], [[0, np.nan]]]), r"ys\[1\] has NaN at row 0, channel 1"),
        (lambda: tsindex.pairwise(GOOD, GOOD[:, :, 0]), "expected 2 channels in ys"),
        (lambda: tsindex.pairwise(np.zeros((40_000, 1))), "number of distances"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.fixture(scope="module")
def ecg():
    """MIT-BIH record 100, and the rows of its beats by their labels."""
    if not (folder := data_folder()):
        pytest.skip("TSINDEX_DATA is not set")
    record = pd.read_csv(folder / "recordings/mitdb100.csv.gz", index_col="sample")
    beats = pd.read_csv(folder / "recordings/mitdb100_beats.csv")
    return record, pd.Series(record.index.searchsorted(beats["sample"]), beats["symbol"])


def test_overlap_finds_nearly_every_beat(ecg):
    record, beats = ecg
    query = record[beats.iloc[10] - 100 : beats.iloc[10] + 188]
    found = tsindex.nearest(record, query, len(beats), match="windows", normalize="center", radius=14, overlap=0.5)
    peaks = np.array([match.start + 100 for match in found])
    is_found = np.abs(beats.to_numpy()[:, None] - peaks).min(axis=1) <= 36  # a tenth of a second
    assert is_found.mean() >= 0.99 and is_found[beats.index == "A"].all()


def test_the_ventricular_beat_is_the_first_discord(ecg):
    record, beats = ecg
    first = beats["V"] - 30_000
    (discord,) = tsindex.discords(record[first : first + 50_000], 250, 1, radius=12, normalize="zscore")
    assert discord.start - 50 <= 30_000 <= discord.end


@pytest.mark.parametrize("convert", [pd.DataFrame, polars.DataFrame])
def test_a_frames_times_are_never_taken_for_a_channel(convert):
    values = np.sin(np.arange(40.0) ** 2)
    frame = convert({"time": np.arange(40).astype("datetime64[ms]"), "x": values})
    assert tsindex.discords(frame, 5, channels="x") == tsindex.discords(values, 5)
    with pytest.raises(tsindex.InputError, match=r"\['time'\].*name the columns to compare"):
        tsindex.discords(frame, 5)
    with pytest.raises(tsindex.InputError, match=r"\['time'\]"):
        tsindex.dtw(frame, frame)


@pytest.mark.parametrize("find", [tsindex.discords, tsindex.motifs])
def test_the_rows_of_a_record_are_not_taken_for_series(find):
    record = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["flow", "speed"])
    with pytest.raises(tsindex.InputError, match="one series"):
        find(record)
    assert find(record, 5) == find([record.to_numpy()], 5)


@pytest.mark.parametrize("convert", [pd.DataFrame, polars.DataFrame])
@pytest.mark.parametrize(
    ("name", "times"),
    [("sample", np.arange(60)), ("Time (s)", np.arange(60.0)[::-1] ** 2), ("n", np.arange(60) / 360)],
)
def test_a_frames_numeric_time_is_compared_only_if_asked_for(convert, name, times):
    wave = np.sin(np.arange(60.0))
    frame = convert({name: times, "rising": np.exp(wave).cumsum(), "x": wave})
    for compare in [
        lambda: tsindex.nearest(frame, frame[5:15], match="windows"),
        lambda: tsindex.discords(frame, 10),
        lambda: tsindex.pairwise([frame, frame]),
        lambda: tsindex.dtw(frame, frame[5:]),
    ]:
        with pytest.raises(tsindex.InputError, match="looks like the time") as refusal:
            compare()
        assert repr(name) in str(refusal.value)
    distance = tsindex.dtw(frame.to_numpy(), frame.to_numpy()[5:])
    assert tsindex.pairwise([frame, frame[5:]], channels=list(frame.columns))[0, 1] == pytest.approx(distance)
    assert tsindex.dtw(frame[["rising", "x"]], frame[["rising", "x"]]) == 0
