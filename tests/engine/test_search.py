"""The planner against a naive float64 scan, on random cases that are hard for float32 and for pruning."""

import naive
import numpy as np
import pytest
from engine.arrays import STRIDE, TROUBLES, matches_of, parts_of, planned
from modes import LONG

from tsindex.normalisations import NORMALISATIONS
from tsindex.search.engine import Options, Part, Spec, search

CASES = 1000 if LONG else 8


def random_case(rng, match, trouble):
    channels, length = rng.choice([1, 1, 2, 3, 7]), rng.choice([1, 2, 5, 16, 17, 31, 50, 64, 131])

    def draw(rows):
        return trouble(rng.normal(size=(rows, channels)).cumsum(0), rng)

    if match == "windows":
        lengths = rng.integers(1, 4 * length + 300, rng.integers(1, 8))
    else:
        spread = rng.choice([0, 0, 3, length])
        lengths = np.maximum(length + rng.choice([0, 0, 0, 3]) + rng.integers(-spread, spread + 1, 250), 1)
        lengths = rng.choice(lengths[:5], rng.choice([3, 40, 400]))
    series = [draw(rows) for rows in lengths]
    series.append(series[0])
    query = series[0][:length] if rng.random() < 0.25 else draw(length)
    options = {"match": match, "normalize": rng.choice(list(NORMALISATIONS)), "k": rng.choice([1, 3, 10, 100])}
    options["scale"] = series[0].std(0) + np.abs(series[0]).max() * 1e-12 + 1e-40
    options["p"] = rng.choice([2, 2, 2, 2, 1, 3, 1.5, 1.7])
    if match == "windows" and trouble is TROUBLES["ties"] and options["p"] % 1:
        # Numpy rounds fractional powers differently, and which of two tied windows wins decides the later matches.
        options["p"] = 1
    if rng.random() < 0.2:
        options |= {"band": "itakura", "slope": rng.choice([1, 1.3, 2, 4])}
    else:
        options["radius"] = rng.choice([None, None, 0, 1, 5, 1000 if length < 100 else 20])
    if rng.random() < 0.3:
        options["weights"] = np.append(rng.choice([0, 0.5, 3], channels - 1), 2)
    if match == "windows":
        options["overlap"] = rng.choice([0, 0, 0.29, 0.5, 1])
    return series, query, options


def assert_same(got, expected, p):
    np.testing.assert_allclose([d for *_, d in got], [d for *_, d in expected], rtol=1e-12)
    # Other powers are rounded differently by numpy, which can reorder candidates that are equal but for that.
    if p in (1, 2):
        assert got == expected


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("match", ["series", "windows"])
def test_equals_a_naive_scan(match, trouble, eager_threads):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, len(match), *trouble.encode()])
        series, query, options = random_case(rng, match, TROUBLES[trouble])
        expected = naive.search(series, query, **options)
        layout = {"segments": rng.choice([1, 1, 3, 20]), "threads": rng.choice([1, 3])}
        print("case", seed, query.shape, options, layout)
        assert_same(planned(series, query, **options, **layout), expected, options["p"])
        if expected and options["p"] in (1, 2) and expected[0][2] < expected[-1][2]:
            within = [match for match in expected if match[2] < expected[-1][2]]
            options |= {"k": None, "max_distance": within[-1][2]}
            assert planned(series, query, **options, **layout) == within


@pytest.mark.parametrize("match", ["series", "windows"])
def test_any_cut_of_the_candidates_into_parts_gives_the_same_answer(match, eager_threads):
    for seed in range(2 * CASES):
        rng = np.random.default_rng(seed)
        length, channels, memory = rng.choice([3, 6, 20, 50, 70]), rng.integers(1, 4), rng.integers(2)
        spec, radius = (
            Spec(match, rng.choice(["none", "zscore", "center"])),
            int(rng.choice([0, 2, rng.integers(length + 1)])),
        )
        count, rows = (3, rng.integers(length, 1500)) if match == "windows" else (rng.integers(1, 2500), length)
        drawn = rng.normal(size=(count + 1, rows, channels))
        *series, query = drawn.cumsum(1) if memory else drawn
        query, k, parts = query[:length], int(rng.choice([1, 5, 12, 40])), []
        for whole in parts_of(series, spec, rng.integers(1, 4)):
            start, stop, position = whole.start, whole.stop, whole.position
            if match == "windows":
                cuts = np.unique([0, *rng.integers(rows - length + 1, size=rng.integers(6)), rows - length + 1])
                steps = cuts[:-1], cuts[1:] + length - 1, cuts[:-1]
                start, stop, position = map(np.ravel, map(np.add.outer, (start, start, position), steps))
            owner = rng.integers(rng.integers(1, 5), size=len(start))
            parts += [Part(whole.load, start[owner == at], stop[owner == at], position[owner == at]) for at in range(4)]
        parts = [parts[at] for at in rng.permutation(len(parts))]
        found = search(parts, query, spec, Options(k, radius=radius, threads=int(rng.integers(1, 4))))
        expected = naive.search(series, query, k, match=match, normalize=spec.normalize, radius=radius)
        assert matches_of(found) == expected, seed


@pytest.mark.parametrize("normalize", NORMALISATIONS)
@pytest.mark.parametrize("match", ["series", "windows"])
def test_some_channels_are_compared_whatever_the_others_hold(match, normalize):
    for seed in range(CASES // 2):
        rng = np.random.default_rng(seed)
        rows, count = (40, 300) if match == "series" else (900, 3)
        series, query = list(rng.normal(size=(count, rows, 4)).cumsum(1)), rng.normal(size=(40, 2)).cumsum(0)
        channels, scale = [3, 1], np.array([1.0, 2, 3, 4])
        options = {"match": match, "normalize": normalize, "weights": [None, [1, 5]][seed % 2]}
        expected = naive.search([values[:, channels] for values in series], query, scale=scale[channels], **options)
        for values in series:
            values[:, 0] = np.nan
            values[rng.random(rows) < 0.1, 2] = rng.choice([np.nan, 1e200])
        assert planned(series, query, channels=channels, scale=scale, **options) == expected


@pytest.mark.parametrize("normalize", NORMALISATIONS)
def test_missing_values_beside_a_span_do_not_hide_its_windows(normalize):
    rng, spec = np.random.default_rng(0), Spec("windows", normalize)
    values, query = rng.normal(size=(3000, 2)).cumsum(0), rng.normal(size=(50, 2)).cumsum(0)
    starts = np.arange(1, 2900, 61)
    values[starts - 1, rng.integers(2, size=len(starts))] = np.nan
    part = Part(parts_of([values], spec)[0].load, starts, starts + 60, np.arange(len(starts)) * STRIDE)
    expected = naive.search([values[at : at + 60] for at in starts], query, match="windows", normalize=normalize)
    assert matches_of(search([part], query, spec, Options())) == expected
