"""Distances, paths, envelopes and bounds of single pairs, against naive versions and other libraries."""

import os
import pickle
import subprocess
import sys

import naive
import numpy as np
import pytest

import tsindex
from tsindex import InputError, LimitError


def pairs(count, equal=False):
    rng = np.random.default_rng(0)
    for _ in range(count):
        (n, m), channels = rng.integers(1, 40, 2), rng.integers(1, 5)
        a, b = rng.normal(size=(n, channels)), rng.normal(size=(n if equal else m, channels))
        yield a.cumsum(0), b.cumsum(0), rng


def random_options(rng, channels):
    band = {"radius": rng.choice([None, 0, 1, 4])} if rng.random() < 0.6 else {"band": "itakura", "slope": 3.3}
    return {**band, "p": rng.choice([1, 2, 2, 2.5, 1.234]), "weights": rng.choice([None, 2]) and rng.random(channels)}


def test_distance_path_and_bound_agree_with_the_naive_recurrence():
    for a, b, rng in pairs(300):
        options = random_options(rng, a.shape[1])
        expected = naive.dtw(a, b, **options)
        if expected == np.inf:
            for function in (tsindex.dtw, tsindex.align):
                with pytest.raises(InputError, match="no path within slope"):
                    function(a, b, **options)
            continue
        distance, (path, aligned) = tsindex.dtw(a, b, **options), tsindex.align(a, b, **options)
        assert distance == pytest.approx(expected, rel=1e-13)
        assert distance == aligned == tsindex.dtw(b, a, **options)
        assert tsindex.lb_mv(a, b, **options) <= distance

        p, weights = options.pop("p"), options.pop("weights")
        terms = np.abs(a[path[:, 0]] - b[path[:, 1]]) ** p * (1 if weights is None else weights)
        assert terms.sum() ** (1 / p) == pytest.approx(distance)
        assert path[0].tolist() == [0, 0] and path[-1].tolist() == [len(a) - 1, len(b) - 1]
        assert set(map(tuple, np.diff(path, axis=0))) <= {(0, 1), (1, 0), (1, 1)}
        assert naive.allowed(len(a), len(b), **options)[tuple(path.T)].all()


def test_the_bound_is_the_distance_to_the_envelope():
    for a, b, rng in pairs(100, equal=True):
        options = {"radius": rng.integers(6)} if rng.random() < 0.7 else {"band": "itakura"}
        reach, (lower, upper) = naive.allowed(len(a), len(a), **options), tsindex.envelope(a, **options)
        assert np.array_equal(lower, [a[row].min(0) for row in reach])
        assert np.array_equal(upper, [a[row].max(0) for row in reach])
        assert tsindex.lb_mv(a, b, **options) == pytest.approx(np.linalg.norm(b - b.clip(lower, upper)))


def test_agrees_with_dtaidistance():
    from dtaidistance import dtw_ndim

    for a, b, rng in pairs(60):
        radius = rng.choice([None, 0, 1, 5])
        expected = dtw_ndim.distance(a, b, window=None if radius is None else radius + 1)
        assert tsindex.dtw(a, b, radius) == pytest.approx(expected, rel=1e-12)


TSLEARN = """
import pickle, sys
from tslearn.metrics import dtw
pickle.dump([dtw(a, b, **options) for a, b, options in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def test_agrees_with_tslearn():
    cases, ours = [], []
    for a, b, rng in pairs(40):
        radius = int(rng.integers(6))
        cases.append((a, b, {"sakoe_chiba_radius": radius}))
        ours.append(tsindex.dtw(a, b, radius))
        if min(len(a), len(b)) > 15:
            cases.append((a, b, {"itakura_max_slope": 3.0}))
            ours.append(tsindex.dtw(a, b, band="itakura", slope=3))
    # In a process of its own, tslearn can run uncompiled, which saves many seconds.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", TSLEARN], input=pickle.dumps(cases), env=environment)
    assert ours == pytest.approx(pickle.loads(output), rel=1e-12)


def test_takes_lists_integers_strides_and_one_dimension():
    assert tsindex.dtw([0, 1, 1, 3], np.array([0, 9, 1, 9, 5], np.int8)[::2]) == 2
    assert tsindex.envelope([1, 3, 2, 0], 1).upper.tolist() == [3, 3, 3, 2]


@pytest.mark.parametrize("library, make", [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")])
def test_the_columns_of_frames_are_matched_by_name(library, make):
    frame, (a, b) = getattr(pytest.importorskip(library), make), np.random.default_rng(0).normal(size=(2, 9, 2))
    first, swapped = frame({"x": a[:, 0], "y": a[:, 1]}), frame({"y": b[:, 1], "x": b[:, 0]})
    assert tsindex.dtw(first, swapped, weights=[1, 3]) == tsindex.dtw(a, b, weights=[1, 3])
    assert tsindex.align(first, swapped).distance == tsindex.dtw(a, b)
    assert tsindex.lb_mv(first, swapped, 1) == tsindex.lb_mv(a, b, 1)
    assert tsindex.dtw(first, frame({"u": b[:, 0], "v": b[:, 1]})) == tsindex.dtw(first, b) == tsindex.dtw(a, b)
    with pytest.raises(InputError, match=r"expected the columns \['x', 'y'\] in the second series, got \['y', 'z'\]"):
        tsindex.dtw(first, frame({"y": b[:, 0], "z": b[:, 1]}))


def test_a_long_pair_runs_beside_the_caller():
    values = np.arange(12_000.0)
    assert tsindex.dtw(values, values + 1) == pytest.approx(2**0.5)


GOOD = np.zeros((5, 2))


@pytest.mark.parametrize(
    "b, options, message",
    [
        ([[0, 0], [1, np.nan]], {}, "NaN at row 1, channel 1"),
        ([[np.inf, 0]], {}, "infinity at row 0, channel 0"),
        (np.ma.masked_equal([[1, 2]], 2), {}, "NaN at row 0, channel 1"),
        ([], {}, "is empty"),
        (GOOD.T, {}, "expected 2 channels in .*, got 5; it looks transposed"),
        (np.zeros((5, 3)), {}, "expected 2 channels in .*, got 3$"),
        (np.zeros((1, 5, 2)), {}, r"shape \[length, channels\], got \[1, 5, 2\]"),
        ([[1, 2], [3]], {}, "rectangular array"),
        ([["a", "b"]], {}, "real numbers"),
        (GOOD + 1j, {}, "real numbers"),
        (GOOD, {"radius": -1}, "radius must be a whole number of at least 0, got -1"),
        (GOOD, {"radius": 0.1}, "radius must be a whole number"),
        (GOOD, {"p": 0.5}, "p must be a finite number of at least 1, got 0.5"),
        (GOOD, {"p": np.inf}, "p must be a finite number"),
        (GOOD, {"band": "diamond"}, "band must be"),
        (GOOD, {"band": "itakura", "slope": 0.5}, "slope must be"),
        (GOOD, {"band": "itakura", "radius": 2}, "takes a slope, not a radius"),
        (GOOD, {"weights": [1]}, "expected 2 weights"),
        (GOOD, {"weights": [1, -1]}, "not negative"),
        (GOOD, {"weights": [0, 0]}, "not all zero"),
    ],
)
@pytest.mark.parametrize("name", ["dtw", "align", "lb_mv"])
def test_bad_input_is_named(name, b, options, message):
    with pytest.raises(InputError, match=message):
        getattr(tsindex, name)(GOOD, b, **options)


def test_overflow_is_an_error_and_not_a_distance():
    with pytest.raises(InputError, match="overflows"):
        tsindex.dtw([1e200], [0])


def test_limits():
    with pytest.raises(LimitError, match="number of channels"):
        tsindex.dtw(np.zeros((2, 500)), np.zeros((2, 500)))
    with pytest.raises(LimitError, match="length of the first series"):
        tsindex.dtw(np.broadcast_to(0.0, 10**12), [0])
    with pytest.raises(LimitError, match="cells to align"):
        tsindex.align(np.zeros(50_000), np.zeros(50_000))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 5, 9])
def test_float_arrays_are_checked_too(value, row):
    bad = np.where(np.arange(10) == row, value, 0.0)
    for pair in ((bad, np.zeros(10)), (np.zeros(10), bad)):
        with pytest.raises(InputError, match=f"at row {row}"):
            tsindex.dtw(*pair, 1)


def test_a_later_process_loads_the_kernels_without_the_compiler():
    tsindex.dtw([1], [3])
    script = "import sys, tsindex; print(tsindex.dtw([1], [3]), 'scipy.linalg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["2.0", "False"]
