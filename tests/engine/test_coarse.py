"""The search on the coarse tier against a naive float64 scan, and the bounds that it rests on."""

import naive
import numpy as np
import pytest
from engine.arrays import TROUBLES, matches_of, parts_of
from engine.test_search import assert_same, random_case
from modes import LONG

from tsindex.normalisations import NORMALISATIONS
from tsindex.search.engine import Options, Spec, as_query, coarse, normalised
from tsindex.search.engine.coarse import codes, margins, planner
from tsindex.search.engine.query import make_query

CASES = 300 if LONG else 6


def tier_of(values, offsets, spec):
    return coarse.unpack(np.frombuffer(coarse.encode(values, offsets, spec), np.uint8), values.shape[1])


def on_tiers(series, query, k=10, *, match, normalize, segments=1, whole=0, fetched=None, **options):
    """Search as `naive.search` does, with only the first `whole` segments at hand. `fetched` gets the others' rows."""
    spec = Spec(match, normalize)
    parts = parts_of(series, spec, segments)
    whole = min(whole, len(parts) - 1)
    held = [part.load() for part in parts[whole:]]
    tiers = [tier_of(segment.values, segment.offsets, spec) for segment in held]

    def fetch(*intervals):
        rows = np.concatenate([held[part].values[start:stop] for part, start, stop in zip(*intervals, strict=True)])
        if fetched is not None:
            fetched.append(len(rows))
        return rows

    for part in parts[whole:]:
        part.load = None
    remote = coarse.CoarseParts(parts[whole:], [lambda tier=tier: tier for tier in tiers], fetch, series[0].shape[1])
    queries = [as_query(query, query.shape[1])]
    return matches_of(coarse.search_many(parts[:whole], remote, queries, spec, Options(k, **options))[0])


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("match", ["series", "windows"])
def test_equals_a_naive_scan(match, trouble, eager_threads, monkeypatch):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, len(match), *trouble.encode(), 1])
        series, query, options = random_case(rng, match, TROUBLES[trouble])
        options["k"] = min(options["k"], rng.choice([3, 100]))
        expected = naive.search(series, query, **options)
        layout = {"segments": rng.choice([1, 3, 20]), "whole": rng.choice([0, 0, 1]), "threads": rng.choice([1, 3])}
        monkeypatch.setattr(planner, "_MOST_ROUND_ROWS", rng.choice([1000, 10**6]))
        print("case", seed, query.shape, options, layout)
        assert_same(on_tiers(series, query, **options, **layout), expected, options["p"])
        if expected and options["p"] in (1, 2) and expected[0][2] < expected[-1][2]:
            within = [match for match in expected if match[2] < expected[-1][2]]
            options |= {"k": None, "max_distance": within[-1][2]}
            assert on_tiers(series, query, **options, **layout) == within


@pytest.mark.parametrize("normalize", NORMALISATIONS)
@pytest.mark.parametrize("match", ["series", "windows"])
def test_matches_that_the_tier_cannot_tell_apart(match, normalize):
    """The copies of one shape differ by about a step of the tier, so their decoded distances are in another order."""
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        shape = rng.normal(size=(40, 2)).cumsum(0)
        step = np.ptp(shape, axis=0) / 255
        series = [shape + step * rng.normal(size=shape.shape) * rng.uniform(0.1, 0.3) for _ in range(100)]
        query = (shape + step * rng.normal(size=shape.shape) * rng.choice([0, 10]))[: 40 if match == "series" else 33]
        options = {"match": match, "normalize": normalize, "k": 3, "radius": seed % 2 * 3, "p": rng.choice([1, 2, 3])}
        assert_same(
            on_tiers(series, query, **options, segments=2), naive.search(series, query, **options), options["p"]
        )


@pytest.mark.parametrize("band", [{"radius": 0}, {"radius": 5}, {"band": "itakura", "slope": 1.5}])
@pytest.mark.parametrize("match", ["series", "windows"])
def test_copies_that_are_warped_as_far_as_the_band_allows(match, band):
    """Each is at a distance of zero, at any offset from the frames, so a bound with too narrow an envelope loses it."""
    rng, levels = np.random.default_rng(0), np.array([[0.0], [9], [-4], [5]])
    query = levels.repeat(25, axis=0)
    series = [levels.repeat(25 + rng.integers(-7, 8, 4) * rng.integers(2), axis=0) for _ in range(60)]
    options = {"match": match, "normalize": "none", "k": None, "max_distance": 0.0, **band}
    expected = naive.search(series, query, **options)
    assert len(expected) > 20
    assert on_tiers(series, query, **options, segments=3) == expected


@pytest.mark.parametrize("trouble", TROUBLES)
def test_values_and_frames_are_within_their_errors(trouble):
    rng = np.random.default_rng(list(trouble.encode()))
    values = TROUBLES[trouble](rng.normal(size=(2003, 3)).cumsum(0), rng)
    tier, rows = tier_of(values, np.array([0, len(values)]), Spec("windows")), np.arange(len(values))
    decoded, errors = np.empty((2, *values.shape))
    codes.decode(tier, rows, rows + 1, decoded, errors)
    assert (np.abs(decoded - values) <= errors).all()
    means = values[:2000].reshape(-1, 8, 3).mean(axis=1).T
    is_known = np.isfinite(errors[:2000:8].T)
    assert ((tier.frames[:, 0, :250] <= means) & (means <= tier.frames[:, 1, :250]))[is_known].all()
    assert is_known.mean() > 0.7


@pytest.mark.parametrize("normalize", ["none", "center", "zscore"])
def test_a_margin_covers_the_worst_errors(normalize):
    """Every value is off by the most that it may be, in the direction that changes the distance most."""
    rng, spec, closest = np.random.default_rng(0), Spec("windows", normalize), 0
    for _ in range(60):
        decoded, query = rng.normal(size=(2, 12, 1)).cumsum(1)
        radius, p, error = int(rng.choice([0, 11])), rng.choice([1.0, 2.0, 3.0]), 0.02
        target = normalised(query, spec)
        true = decoded + error * rng.choice([-1, 1], (300, 12, 1))
        true[0] = decoded + error * np.sign(normalised(decoded, spec) - target)
        stack = naive.normalised(np.concatenate([decoded[None], true]), normalize)
        measured, *distances = naive.dtw_many(target, stack, radius, p=p)
        checked, rows = make_query(query, spec, Options(radius=radius, p=p), 1), (np.array([0]), np.array([12]))
        (relative,), (slack,) = margins.margins_of(checked, target, decoded, np.full((12, 1), error), *rows)
        closest = max(closest, np.abs(distances - measured).max() / (relative * measured + slack))
    assert 0.5 < closest <= 1


@pytest.mark.parametrize(("scale", "p"), [(1e-3, 200), (1, 400), (1e-170, 2), (1e150, 2), (1e300, 1)])
def test_sums_that_underflow_or_overflow(scale, p):
    rng = np.random.default_rng(0)
    series, query = list(rng.normal(size=(6, 300, 1)).cumsum(1) * scale), rng.normal(size=(16, 1)).cumsum(0) * scale
    options = {"match": "windows", "normalize": "none", "k": 3, "p": p, "radius": 1}
    with np.errstate(all="ignore"):
        expected = naive.search(series, query, **options)
    assert [match[:2] for match in on_tiers(series, query, **options, segments=6)] == [match[:2] for match in expected]


@pytest.mark.parametrize("normalize", NORMALISATIONS)
@pytest.mark.parametrize(("match", "shape"), [("series", (2000, 64, 2)), ("windows", (20, 6400, 2))])
def test_few_rows_are_fetched(match, shape, normalize):
    rng, fetched = np.random.default_rng(0), []
    series, query = list(rng.normal(size=shape).cumsum(1)), rng.normal(size=(64, 2)).cumsum(0)
    assert len(on_tiers(series, query, match=match, normalize=normalize, segments=4, fetched=fetched)) == 10
    assert sum(fetched) < 0.05 * 128_000
    assert len(fetched) <= 3
