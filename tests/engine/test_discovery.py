"""Discords and motifs against a naive float64 join, with ties, gaps and constant stretches."""

from contextlib import contextmanager

import naive
import numpy as np
import pytest
from engine.arrays import STRIDE, TROUBLES, parts_of
from modes import LONG
from numpy.lib.stride_tricks import sliding_window_view

import tsindex
from tsindex import InputError, LimitError, limits, progress
from tsindex.normalisations import NORMALISATIONS
from tsindex.search import engine
from tsindex.search.engine import CandidateSet, Options, Part, Spec

CASES = 200 if LONG else 4


def pairs_of(found):
    rows = zip(*(field.tolist() for field in found), strict=True)
    return [(*divmod(own, STRIDE), *divmod(other, STRIDE), distance) for own, other, distance in rows]


def spans_between_gaps(part, length, rng):
    """The part's windows that hold no NaN, cut into short spans and dealt out to two parts."""
    is_missing = np.append(0, np.isnan(part.load().values).any(axis=1).cumsum())
    rows = np.concatenate([np.arange(a, b - length + 1) for a, b in zip(part.start, part.stop, strict=True)])
    rows = rows[is_missing[rows + length] == is_missing[rows]]
    span = np.searchsorted(part.start, rows, "right") - 1
    cuts = np.flatnonzero((np.diff(rows) > 1) | (np.diff(span) > 0) | (rng.random(len(rows))[1:] < 0.03)) + 1
    first, last = np.append(0, cuts)[: len(rows)], np.append(cuts - 1, len(rows) - 1)[: len(rows)]
    fields = rows[first], rows[last] + length, (part.position - part.start)[span[first]] + rows[first]
    is_first = rng.random(len(first)) < 0.7
    return [Part(part.load, *(field[own] for field in fields)) for own in (is_first, ~is_first)]


def random_metric(rng, channels):
    options = {"p": rng.choice([2, 2, 2, 1]), "scale": rng.random(channels) + 0.5}
    if rng.random() < 0.2:
        options |= {"band": "itakura", "slope": rng.choice([1.3, 2])}
    else:
        options["radius"] = rng.choice([None, 0, 1, 3])
    if rng.random() < 0.3:
        options["weights"] = np.append(rng.choice([0, 0.5, 3], channels - 1), 2)
    return options


def assert_equal_to_join(joined, parts, length, spec, options, rng, series_starts=None):
    for k in (1, int(rng.choice([3, 8, 500]))):
        chosen = Options(k, threads=int(rng.choice([1, 3])), **options)
        assert pairs_of(engine.discords(parts, length, spec, chosen, series_starts)) == naive.discords(joined, k)
        expected = naive.motifs(joined, k)
        assert pairs_of(engine.motifs(parts, length, spec, chosen, series_starts)) == expected
    if len(expected) > 1 and expected[0][-1] < expected[-1][-1]:
        closer = [pair for pair in expected if pair[-1] < expected[-1][-1]]
        chosen = Options(None, closer[-1][-1], **options)
        assert pairs_of(engine.motifs(parts, length, spec, chosen, series_starts)) == closer


@pytest.mark.parametrize("trouble", TROUBLES)
def test_windows_equal_a_naive_join(trouble, eager_threads):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, *trouble.encode()])
        channels, length = rng.choice([1, 1, 2, 3]), int(rng.choice([1, 3, 8, 17, 26]))
        sizes = rng.integers(1, 150, rng.integers(1, 4))
        series = [TROUBLES[trouble](rng.normal(size=(rows, channels)).cumsum(0), rng) for rows in sizes]
        series += [series[0][:40].copy()] * rng.integers(2)
        for values in series:
            values[rng.random(values.shape) < rng.choice([0, 0.005])] = np.nan
        spec, options = Spec("windows", rng.choice(list(NORMALISATIONS))), random_metric(rng, channels)
        parts = [own for part in parts_of(series, spec, 2) for own in spans_between_gaps(part, length, rng)]
        starts = np.arange(len(series)) * STRIDE if rng.random() < 0.3 else None
        print("case", seed, length, spec, options, starts)
        joined = naive.join(series, length, normalize=spec.normalize, within_series=starts is not None, **options)
        assert_equal_to_join(joined, parts, length, spec, options, rng, starts)


@pytest.mark.parametrize("trouble", TROUBLES)
def test_whole_series_equal_a_naive_join(trouble, eager_threads):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, *trouble.encode()])
        channels, sizes = (
            rng.choice([1, 2, 3]),
            rng.choice(rng.integers(1, 25, rng.choice([1, 3])), rng.choice([1, 5, 90])),
        )
        series = [TROUBLES[trouble](rng.normal(size=(rows, channels)).cumsum(0), rng) for rows in sizes]
        series += series[: rng.integers(3)]
        spec, options = Spec("series", rng.choice(list(NORMALISATIONS))), random_metric(rng, channels)
        print("case", seed, spec, options)
        joined = naive.join(series, normalize=spec.normalize, **options)
        assert_equal_to_join(joined, parts_of(series, spec, rng.choice([1, 3])), None, spec, options, rng)


@pytest.mark.parametrize("normalize", ["none", "zscore", "center"])
def test_long_windows_pass_through_every_bound(normalize):
    rng, spec = np.random.default_rng(0), Spec("windows", normalize)
    series = [np.sin(np.arange(1100) / 7)[:, None] + rng.normal(size=(1100, 1)).cumsum(0) / 20]
    # The naive recurrence would take seconds here. `pairwise` prunes nothing, and has its own tests.
    matrix = tsindex.pairwise(sliding_window_view(series[0][:, 0], 96), radius=4, normalize=normalize)
    shares_rows = np.abs(np.subtract(*np.indices(matrix.shape))) < 96
    joined = [(0, start) for start in range(len(matrix))], np.where(shares_rows, np.inf, matrix), shares_rows
    assert_equal_to_join(joined, parts_of(series, spec), 96, spec, {"radius": 4}, rng)


@pytest.mark.parametrize("trouble", TROUBLES)
def test_screening_keeps_every_window_that_has_a_neighbour(trouble):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, *trouble.encode()])
        channels, length = rng.choice([1, 1, 2]), int(rng.choice([16, 23, 50, 67]))
        waves = np.sin(np.arange(600) / rng.uniform(2, 9))[:, None] * rng.choice([0, 5])
        series = TROUBLES[trouble](waves + rng.normal(size=(600, channels)).cumsum(0) / 3, rng)
        spec = Spec("windows", rng.choice(["none", "center", "zscore"]))
        metric = {"radius": rng.choice([0, 1, 3, length // 2]), "p": rng.choice([2, 2, 1])}
        metric["weights"] = np.append(rng.choice([0, 0.5, 1], channels - 1), 1)
        print("case", seed, length, spec, metric)
        windows = sliding_window_view(series, length, 0).transpose(0, 2, 1)
        matrix = tsindex.pairwise(windows, normalize=spec.normalize, threads=1, **metric)
        nearest = np.where(np.tri(len(matrix), k=length - 1, dtype=bool), np.inf, matrix).min(axis=1)
        parts = spans_between_gaps(parts_of([series], spec)[0], length, rng)
        candidates = CandidateSet([part for part in parts if len(part.start)], length, spec, Options(**metric))
        index = np.arange(len(candidates))
        for within in np.sort(nearest)[[3, 30, 200]]:
            found = candidates.nearest(index, (0, candidates.around(index)[1]), within)[1]
            np.testing.assert_array_equal(found, np.where(nearest <= within, nearest, np.inf))


def test_motifs_start_again_if_the_guessed_threshold_is_too_low():
    class Counting(CandidateSet):
        def restore(self):
            attempts[-1] += 1
            super().restore()

    spec, attempts = Spec("windows", "zscore"), []
    for seed in range(85, 88):
        series = [np.random.default_rng(seed).normal(size=(200, 1)).cumsum(0)]
        attempts.append(0)
        found = engine.motifs(parts_of(series, spec), 20, spec, Options(3, radius=1), make_set=Counting)
        assert pairs_of(found) == naive.motifs(naive.join(series, 20, normalize="zscore", radius=1), 3)
    assert set(attempts) == {1, 2}


def test_a_sparse_choice_of_series_and_some_of_their_channels():
    rng, spec, among = np.random.default_rng(0), Spec("series", "zscore"), np.arange(3, 2000, 29)
    series = rng.normal(size=(2000, 12, 3)).cumsum(1)
    series[:, :, 1] = np.nan
    names, *rest = naive.join(series[among][:, :, [2, 0]], normalize="zscore")
    joined = [(among[at], start) for at, start in names], *rest
    assert_equal_to_join(joined, parts_of(series, spec, among=among), None, spec, {"channels": [2, 0]}, rng)


def walk(rows):
    return np.random.default_rng(0).normal(size=(rows, 1)).cumsum(0)


def test_discords_search_from_few_of_the_windows():
    class Counting(CandidateSet):
        def nearest(self, index, *args):
            searched.extend(index)
            return super().nearest(index, *args)

    spec, searched = Spec("windows", "zscore"), []
    engine.discords(parts_of([walk(10_000)], spec), 100, spec, Options(3, radius=5), make_set=Counting)
    assert 3 <= len(searched) < 500


@pytest.mark.parametrize("find", [engine.discords, engine.motifs])
def test_progress_adds_up_and_poll_cancels(find):
    @contextmanager
    def display(label, total):
        steps = []
        yield steps.append
        shown[label] = sum(steps) / total if total else None

    def poll():
        raise TimeoutError

    spec, shown = Spec("windows", "none"), {}
    with progress.shown_by(display):
        find(parts_of([walk(500), walk(300)], spec), 20, spec, Options(2), np.array([0, STRIDE]))
    assert shown[f"finding {find.__name__}"] == pytest.approx(1)
    noise = np.random.default_rng(0).normal(size=(100_000, 1))
    with pytest.raises(TimeoutError):
        find(parts_of([noise], spec), 5000, spec, Options(radius=5000, poll=poll))


@pytest.mark.parametrize(
    "match, length, options, message",
    [
        ("windows", None, {}, "length must be a whole number"),
        ("windows", 10**6, {}, "length is 1,000,000, above the limit"),
        ("series", 5, {}, "whole series take no length"),
        ("windows", 5, {"k": 0}, "k must be a whole number"),
        ("windows", 5, {"overlap": 0.5}, "take no overlap"),
        ("windows", 5, {"radius": -1}, "radius must be"),
    ],
)
@pytest.mark.parametrize("find", [engine.discords, engine.motifs])
def test_bad_options_are_refused(find, match, length, options, message):
    with pytest.raises(InputError, match=message):
        find(parts_of([walk(50)], Spec(match)), length, Spec(match), Options(**options))


def test_too_many_candidates_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "CANDIDATES", 40)
    with pytest.raises(LimitError, match="number of windows or series is 46"):
        engine.motifs(parts_of([walk(50)], Spec("windows")), 5, Spec("windows"), Options())


def test_a_spike_in_the_first_query_does_not_spoil_the_bounds_of_later_ones():
    rng, spec, series = np.random.default_rng(0), Spec("windows", "center"), [walk(400)]
    series[0][0] = 1e30
    joined = naive.join(series, 32, normalize="center", radius=1)
    assert_equal_to_join(joined, parts_of(series, spec), 32, spec, {"radius": 1}, rng)
