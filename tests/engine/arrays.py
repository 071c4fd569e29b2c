"""Makes series that are hard to search, and turns lists of series into the parts that the planner searches."""

import numpy as np

from tsindex.search.engine import Options, Part, Spec, as_query, prepare, search

STRIDE = 1 << 40


def spiked(values, rng):
    values = values.copy()
    values[rng.random(values.shape) < 0.002] = rng.choice([1e9, -1e18, 1e30, 1e100])
    return values


def with_plateaus(values, rng, wobble=0.0):
    values = values + 1000
    start = rng.integers(len(values))
    stretch = values[start : start + rng.integers(200)]
    stretch[:] = values[start] + wobble * rng.integers(-2, 3, stretch.shape)
    return values


TROUBLES = {
    "plain": lambda values, rng: values,
    "offset": lambda values, rng: values + 1e9,
    "tiny": lambda values, rng: values * 1e-25,
    "huge": lambda values, rng: values * 1e25,
    "mixed scales": lambda values, rng: values * 10.0 ** rng.integers(-6, 7),
    "unlike channels": lambda values, rng: values * 1e10 ** np.arange(-2, 3)[np.arange(values.shape[1]) % 5],
    "spike": spiked,
    "constant": with_plateaus,
    "nearly constant": lambda values, rng: with_plateaus(values, rng, 10.0 ** rng.integers(-13, -3)),
    "ties": lambda values, rng: np.round(values / 6),
    "periodic": lambda values, rng: np.sin(np.indices(values.shape)[0] * np.pi / 8) + values * 1e-7,
}


def parts_of(series, spec, segments=1, among=None):
    """A candidate's position is `STRIDE` times the index of its series, plus its first row."""
    parts = []
    for indexes in np.array_split(np.arange(len(series)), min(segments, len(series))):
        values = np.concatenate([series[index] for index in indexes])
        offsets = np.cumsum([0] + [len(series[index]) for index in indexes])
        segment = prepare(values, offsets, spec)
        kept = np.ones(len(indexes), bool) if among is None else np.isin(indexes, among)
        parts.append(Part(lambda held=segment: held, offsets[:-1][kept], offsets[1:][kept], indexes[kept] * STRIDE))
    return parts


def matches_of(found):
    return [(*divmod(at, STRIDE), d) for at, d in zip(found.position.tolist(), found.distance.tolist(), strict=True)]


def planned(series, query, k=10, *, match="series", normalize="none", segments=1, among=None, **options):
    """The planner, called as `naive.search` is."""
    spec = Spec(match, normalize)
    parts = parts_of(series, spec, segments, among)
    return matches_of(search(parts, as_query(query, query.shape[1]), spec, Options(k, **options)))
